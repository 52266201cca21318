//! Reads a settings file: TOML or JSON if its name ends that way, and otherwise a `nova.conf`.

use std::collections::BTreeMap;
use std::path::Path;

use config::{FileFormat, Format, Map, Value, ValueKind};

use super::error::{Error, Origin};
use super::layers::Assignment;
use super::schema::{Key, Schema};
use super::{nova_conf, older, read_text};

/// Room for aggregates that name a million hosts.
pub const MAX_FILE_MB: u64 = 64;

pub fn read(
    path: &Path,
    is_for_client: bool,
    schema: &Schema,
    warnings: &mut Vec<String>,
) -> Result<Vec<Assignment>, Error> {
    let origin = Origin::File(path.to_owned());
    let error_at = |problem| Error::new(&origin, problem);
    let text = &read_text(path, "a settings file", MAX_FILE_MB)?;
    let in_document = |document| assignments(document, schema, &origin);
    let file = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("json") => parse_json(text).and_then(in_document).map_err(error_at)?,
        Some("toml") => with_lines(parse_toml(text).and_then(in_document).map_err(error_at)?, path, text),
        _ => nova_conf::read(path, text, is_for_client, schema, warnings)?,
    };
    older::modernise(file, &schema.aliases)
}

/// Adds to each origin the line of its key in the TOML `text`.
fn with_lines(mut file: Vec<Assignment>, path: &Path, text: &str) -> Vec<Assignment> {
    let Ok(document) = toml::de::DeTable::parse(text) else { return file };
    let start_of = |key: &Key| {
        let entries =
            |name| document.get_ref().iter().filter(move |(key, _)| key.get_ref().eq_ignore_ascii_case(name));
        let (name, _) = match &key.section {
            None => entries(&key.name).next()?,
            Some(section) => {
                (entries(section).filter_map(|(_, options)| options.get_ref().as_table()).flatten())
                    .find(|(name, _)| name.get_ref().eq_ignore_ascii_case(&key.name))?
            }
        };
        Some(name.span().start)
    };
    for assignment in &mut file {
        if let Some(start) = start_of(&assignment.key) {
            assignment.origin = Origin::Line(path.to_owned(), text[..start].split('\n').count());
        }
    }
    file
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
    let assign = |section, name: &str, value| match schema.key_or_older(section, name) {
        Some(key) => Ok(Assignment::new(key, value, origin.clone())),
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
