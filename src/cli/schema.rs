//! `zonecast schema`: the JSON Schema of a kind of message.

use std::io::{self, Write};

use clap::builder::{PossibleValue, PossibleValuesParser};

use super::ExitReason;
use crate::wire::schema::KINDS;

/// Print the JSON Schema of a kind of message
#[derive(clap::Args)]
#[command(after_help = "Example:\n  zonecast schema request > request.json")]
pub struct Args {
    /// The kind of message
    #[arg(value_parser = PossibleValuesParser::new(KINDS.map(|kind| PossibleValue::new(kind.name).help(kind.description))))]
    kind: String,
}

pub fn run(args: Args) -> Result<(), ExitReason> {
    let kind = KINDS.iter().find(|kind| kind.name == args.kind).expect("clap has checked the name");
    let text = serde_json::to_string_pretty(&kind.schema()).expect("a schema is plain JSON");
    writeln!(io::stdout(), "{text}").map_err(ExitReason::Output)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_published_schemas_are_current() {
        for kind in KINDS {
            let path = format!("{}/docs/schemas/{}.json", env!("CARGO_MANIFEST_DIR"), kind.name);
            let published: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            assert!(kind.schema() == published, "run: cargo run -- schema {} > {path}", kind.name);
        }
    }
}
