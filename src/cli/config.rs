//! `zonecast config`: the settings in force, and where each came from.

use std::io::{self, BufWriter, Write};

use serde_json::{Map, Value, json};

use super::{BrokerArgs, ExitReason};
use crate::policy::Registry;
use crate::settings::{EffectiveOption, Origin};

/// People see this much of a list. `--json` shows it all.
const MAX_ITEMS_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  zonecast config --config /etc/zonecast/zonecast.toml")]
pub struct Args {
    #[command(flatten)]
    broker: BrokerArgs,
    /// Also show the options that are left at their defaults
    #[arg(long)]
    all: bool,
    /// Print one JSON object, with long lists in full
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, registry: &Registry) -> Result<(), ExitReason> {
    let settings = args.broker.load()?;
    settings.build_policy(registry)?;
    let mut options = settings.in_force();
    options.retain(|option| args.all || option.origin != Origin::Default);

    let mut out = BufWriter::new(io::stdout().lock());
    let written = if args.json { write_json(&mut out, options) } else { write_text(&mut out, &options) };
    written.and_then(|()| out.flush()).map_err(ExitReason::Output)
}

fn write_json(out: &mut impl Write, options: Vec<EffectiveOption>) -> io::Result<()> {
    let entry = |EffectiveOption { key, value, origin }| {
        (key.to_string(), json!({"value": value, "origin": source(&origin)}))
    };
    writeln!(out, "{:#}", Value::Object(options.into_iter().map(entry).collect::<Map<_, _>>()))
}

fn write_text(out: &mut impl Write, options: &[EffectiveOption]) -> io::Result<()> {
    if options.is_empty() {
        return writeln!(out, "Every option is at its default; --all shows them.");
    }
    for (at, section) in options.chunk_by(|a, b| a.key.section == b.key.section).enumerate() {
        if let Some(name) = &section[0].key.section {
            writeln!(out, "{}[{name}]", if at == 0 { "" } else { "\n" })?;
        }
        for EffectiveOption { key, value, origin } in section {
            writeln!(out, "{:<56}  # {}", format!("{} = {}", key.name, summary(value)), source(origin))?;
        }
    }
    Ok(())
}

fn source(origin: &Origin) -> String {
    if *origin == Origin::Default { "default".to_owned() } else { origin.to_string() }
}

fn summary(value: &Value) -> String {
    match value {
        Value::Null => "(unset)".to_owned(),
        Value::Array(items) => {
            let mut shown: Vec<_> = items.iter().take(MAX_ITEMS_SHOWN).map(summary).collect();
            if items.len() > MAX_ITEMS_SHOWN {
                shown.push(format!("and {} more", items.len() - MAX_ITEMS_SHOWN));
            }
            if items.iter().any(Value::is_object) {
                format!("[\n  {}\n]", shown.join(",\n  "))
            } else {
                format!("[{}]", shown.join(", "))
            }
        }
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| format!("{} = {}", name.escape_debug(), summary(value));
            format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        plain => plain.to_string(),
    }
}
