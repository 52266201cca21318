//! Generates docs/settings.md from the settings types' defaults and doc comments.
//!
//! The comments are read from the source files. Deriving a schema for them would lengthen every build.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::manual::{assert_current, table};
use crate::settings::schema::{DEFAULT, Key, Part, Schema};
use crate::settings::{Settings, older, schema};

const INTRODUCTION: &str = "
[Configuring](configuring.md) covers files, variables and reloading. [`config/zonecast.toml`](../config/zonecast.toml)
has every option at its default.

Sections and options may be in any letter case. Numbers and booleans may be in quotes, and a boolean may also be `yes`,
`no`, `on`, `off`, `1` or `0`. A list may be one string with commas. Empty text unsets an option that has no default.
";

const OLDER_NAMES: &str = "
## Older names

These work in every kind of file. If one file has both names, today's wins.
";

/// A struct, as its source file has it.
struct Struct {
    doc: String,
    fields: Vec<Field>,
}

struct Field {
    /// The name that serde uses.
    name: String,
    type_name: String,
    doc: String,
}

/// The source file of a module such as `zonecast_core::ledger::rules`.
fn file_of(module: &str) -> PathBuf {
    let path =
        module.replace("zonecast_core", "crates/core/src").replace("zonecast", "src").replace("::", "/");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if path.is_dir() { path.join("mod.rs") } else { path.with_extension("rs") }
}

/// Reads a struct from `file`, or else from a file beside it.
fn find_struct(file: &Path, name: &str) -> Struct {
    let siblings = fs::read_dir(file.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let mut sources =
        [file.to_owned()].into_iter().chain(siblings).filter_map(|it| fs::read_to_string(it).ok());
    let found = sources.find_map(|source| parse_struct(&source, name));
    found.unwrap_or_else(|| panic!("struct {name} is not in or beside {}", file.display()))
}

/// Relies on rustfmt's layout, in which each field and each attribute has its own line.
fn parse_struct(source: &str, name: &str) -> Option<Struct> {
    let (before, after) = source.split_once(&format!("struct {name} {{\n"))?;
    let (mut fields, mut preamble) = (Vec::new(), Vec::new());
    for line in after.lines().take_while(|line| *line != "}").map(str::trim) {
        if line.starts_with(['/', '#']) {
            preamble.push(line);
        } else if preamble.contains(&"#[serde(skip)]") {
            preamble.clear();
        } else if let Some((declaration, type_name)) = line.split_once(": ") {
            let renamed =
                preamble.iter().find_map(|line| line.split_once("rename = \"")?.1.split('"').next());
            let name = renamed.or(declaration.rsplit(' ').next())?.into();
            let type_name = type_name.trim_end_matches(',').into();
            fields.push(Field { name, type_name, doc: doc_comment(preamble.drain(..)) });
        }
    }
    Some(Struct { doc: doc_comment(before.rsplit("\n\n").next()?.lines()), fields })
}

fn doc_comment<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(lines.filter_map(|line| line.strip_prefix("/// "))).join(" ")
}

fn show_default(value: &Value) -> String {
    match value {
        Value::Null => "unset".into(),
        Value::String(text) if !text.is_empty() => format!("`{text}`"),
        Value::Array(items) if !items.is_empty() => Vec::from_iter(items.iter().map(show_default)).join(", "),
        Value::String(_) | Value::Array(_) | Value::Object(_) => "empty".into(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

struct Page {
    schema: Schema,
    /// The text under each section's heading.
    sections: BTreeMap<String, String>,
    top_level: Vec<[String; 3]>,
    listed: BTreeSet<Key>,
}

impl Page {
    fn add_part(&mut self, part: Part, type_path: &str) {
        let (module, name) = type_path.rsplit_once("::").unwrap();
        let file = file_of(module);
        let settings = find_struct(&file, name);
        if let Some(section) = part.within {
            return self.add_table(section, &settings, part);
        }
        for field in &settings.fields {
            if self.schema.section(&field.name).is_some() {
                self.add_table(&field.name, &find_struct(&file, &field.type_name), part);
            } else {
                let row = self.row(None, field);
                self.top_level.push(row);
            }
        }
    }

    fn add_table(&mut self, section: &str, settings: &Struct, part: Part) {
        let rows = settings.fields.iter().map(|field| self.row(Some(section), field));
        let table = table(["Option", "Default", "Meaning"], rows);
        let restart = if part.needs_restart { " A change needs a restart." } else { "" };
        *self.sections.entry(section.into()).or_default() += &format!("\n{}{restart}\n{table}", settings.doc);
    }

    fn row(&mut self, section: Option<&str>, field: &Field) -> [String; 3] {
        let key = Key::new(section, &field.name);
        assert!(!field.doc.is_empty(), "{key} needs a doc comment");
        let default = show_default(self.schema.default_of(&key).unwrap());
        self.listed.insert(key);
        [format!("`{}`", field.name), default, field.doc.clone()]
    }
}

fn older_names() -> String {
    let show = |key: &Key| format!("`[{}] {}`", key.section.as_deref().unwrap_or(DEFAULT), key.name);
    let mut by_option: BTreeMap<Key, Vec<String>> = BTreeMap::new();
    for (older, today) in older::aliases() {
        by_option.entry(today).or_default().push(show(&older));
    }
    table(["Option", "Older names"], by_option.iter().map(|(today, older)| [show(today), older.join(", ")]))
}

#[test]
fn the_settings_reference_is_current() {
    let mut page =
        Page { schema: schema(), sections: BTreeMap::new(), top_level: Vec::new(), listed: BTreeSet::new() };
    for (part, type_path) in Settings::part_types() {
        page.add_part(part, type_path);
    }
    for key in page.schema.keys() {
        assert!(page.listed.contains(key), "the manual lacks {key}");
    }
    let mut body = INTRODUCTION.to_owned();
    for (section, text) in &page.sections {
        body += &format!("\n## `[{section}]`\n{text}");
    }
    body += "\n## Outside any section\n\nOnly a [TOML or JSON file](configuring.md#files) can hold these.\n";
    body += &table(["Option", "Default", "Meaning"], page.top_level);
    body += OLDER_NAMES;
    body += &older_names();
    assert_current("settings.md", "Settings", &body);
}
