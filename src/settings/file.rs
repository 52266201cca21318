//! Reads a settings file: JSON if its name ends in `.json`, and TOML otherwise.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use config::{FileFormat, Format, Map, Value, ValueKind};

use super::error::{Error, Origin};
use super::given::Assignment;
use super::schema::Schema;

/// Room for aggregates that name a million hosts. It also ends a read of an endless device.
const MAX_FILE_MB: u64 = 64;

pub fn read(path: &Path, schema: &Schema) -> Result<Vec<Assignment>, Error> {
    let origin = Origin::File(path.to_owned());
    let text = read_text(path).map_err(|error| Error::new(&origin, format!("cannot be read: {error}")))?;
    let text = text.trim_start_matches('\u{feff}');
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let document = if is_json { parse_json(text) } else { parse_toml(text) };
    document
        .and_then(|document| assignments(document, schema, &origin))
        .map_err(|problem| Error::new(&origin, problem))
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_FILE_MB << 20);
    let text = io::read_to_string(&mut file)?;
    if file.limit() == 0 {
        return Err(io::Error::other(format!("a settings file must be smaller than {MAX_FILE_MB} MB")));
    }
    Ok(text)
}

fn parse_json(text: &str) -> Result<Map<String, Value>, String> {
    FileFormat::Json.parse(None, text).map_err(|error| match error.downcast_ref::<serde_json::Error>() {
        Some(error) => format!("not valid JSON: {error}"),
        None => "expected a JSON object of sections".to_owned(),
    })
}

fn parse_toml(text: &str) -> Result<Map<String, Value>, String> {
    FileFormat::Toml.parse(None, text).map_err(|error| match error.downcast_ref::<toml::de::Error>() {
        // The parser's own report shows the offending line, which may hold a password.
        Some(error) => {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or(text);
            let line = before.split('\n').count();
            let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
            format!("not valid TOML: {} at line {line} column {column}", error.message())
        }
        None => format!("not valid TOML: {error}"),
    })
}

/// Every name in the document must be known: a misspelt option would otherwise do nothing, silently.
fn assignments(
    document: Map<String, Value>,
    schema: &Schema,
    origin: &Origin,
) -> Result<Vec<Assignment>, String> {
    let assign = |section, name: &str, value| match schema.key(section, name) {
        Some(key) => Ok(Assignment { key: key.clone(), value, origin: origin.clone() }),
        None => Err(schema.unknown_option(section, name)),
    };
    let mut assignments = Vec::new();
    for (name, value) in BTreeMap::from_iter(document) {
        match (schema.section(&name), value.kind) {
            (Some(section), ValueKind::Table(options)) => {
                for (name, value) in BTreeMap::from_iter(options) {
                    assignments.push(assign(Some(section), &name, value)?);
                }
            }
            (Some(section), _) => return Err(format!("[{section}] is a section, so it must hold options")),
            (None, ValueKind::Table(_)) if schema.key(None, &name).is_none() => {
                return Err(schema.unknown_section(&name));
            }
            (None, kind) => assignments.push(assign(None, &name, Value::new(None, kind))?),
        }
    }
    Ok(assignments)
}
