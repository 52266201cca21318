//! Picks our options out of a `nova.conf`, most of which is meant for Nova's other services.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::error::{Error, Origin, quoted};
use super::ini::{self, Expander, Fault, Setting};
use super::layers::Assignment;
use super::older::URL_PARTS;
use super::schema::{DEFAULT, Key, RABBIT_SECTION, Schema};
use super::{nova_names, repeated, unsupported};
use crate::model::{Tolerance, suggest};

const LOOKS_LIKE_TOML: &str = "this looks like TOML, which is read only from a file whose name ends in .toml";
const LOOKS_LIKE_JSON: &str = "this looks like JSON, which is read only from a file whose name ends in .json";

/// A value as its lines, each with its number in the file. It has at least one.
type Lines = Vec<(usize, String)>;

pub fn read(
    path: &Path,
    text: &str,
    is_for_client: bool,
    schema: &Schema,
    warnings: &mut Vec<String>,
) -> Result<Vec<Assignment>, Error> {
    let at = |line| Origin::Line(path.to_owned(), line);
    let settings = parse(text).map_err(|(line, problem)| Error::new(&at(line), problem))?;
    pick(
        &settings,
        |setting| !is_for_client || unsupported::warning(setting).is_none(),
        &at,
        schema,
        warnings,
    )
}

/// Takes our options from those that `is_read`. They may refer to any. `at` says where a line is.
pub fn pick(
    settings: &[Setting],
    is_read: impl Fn(&Setting) -> bool,
    at: &dyn Fn(usize) -> Origin,
    schema: &Schema,
    warnings: &mut Vec<String>,
) -> Result<Vec<Assignment>, Error> {
    let error_at = |(line, problem): Fault| Error::new(&at(line), problem);
    let mut ours: BTreeMap<Key, Vec<&Setting>> = BTreeMap::new();
    let mut other_sections = BTreeSet::new();
    for setting in settings.iter().filter(|setting| is_read(setting)) {
        let Setting { line, section_line, name, .. } = *setting;
        let mut warn = |line, advice: Option<String>| {
            warnings.extend(advice.map(|advice| format!("{}: {advice}", at(line))));
        };
        warn(line, unsupported::warning(setting));
        let Some(section) = schema.section(setting.section) else {
            if other_sections.insert(setting.section) {
                warn(section_line, near_section(setting.section, schema));
            }
            continue;
        };
        if let Some(key) = schema.key_or_older(Some(section), name) {
            let is_repeatable =
                name.ends_with("available_filters") || repeated::counter(&key, schema).is_some();
            let repeats = ours.entry(key).or_default();
            if !is_repeatable {
                repeats.clear();
            }
            repeats.push(setting);
        } else if is_cost_weight(name) {
            return Err(Error::new(&at(line), schema.unknown_option(Some(section), name)));
        } else {
            warn(line, near_option(section, name, schema));
        }
    }

    let mut expander = Expander::new(settings);
    let mut found = BTreeMap::new();
    for (key, repeats) in ours {
        if let Some(count) = repeated::counter(&key, schema) {
            let mut texts = Vec::new();
            for setting in repeats {
                texts.push((joined(&expander.expand(setting).map_err(error_at)?), at(setting.line)));
            }
            found.insert(key.clone(), repeated::gather(key, texts, count)?);
            continue;
        }
        let mut values = Vec::new();
        for setting in repeats {
            check(setting, &key).map_err(error_at)?;
            values.push(expander.expand(setting).map_err(error_at)?);
        }
        let text = Vec::from_iter(values.iter().map(joined)).join(",");
        if !means_unset(&key, &text, schema.default_of(&key)) {
            let lines = values.concat();
            let entries = entries(&lines).map(|(line, entry)| (entry.to_owned(), at(line))).collect();
            found
                .insert(key.clone(), Assignment { key, value: text.into(), origin: at(lines[0].0), entries });
        }
    }
    split_url(&mut found, schema);
    Ok(found.into_values().collect())
}

/// The file's settings. A file in another format is refused as such.
pub fn parse(text: &str) -> Result<Vec<Setting<'_>>, Fault> {
    let mut lines = (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty());
    if let Some((line, _)) = lines.clone().next().filter(|(_, text)| text.trim_start().starts_with('{')) {
        return Err((line, LOOKS_LIKE_JSON));
    }
    if let Some((line, _)) = lines.find(|(_, text)| text.starts_with("--")) {
        return Err((line, "this is a flag file; put [DEFAULT] at the top, and drop each leading --"));
    }
    let settings = ini::parse(text).map_err(|(line, problem)| {
        let is_toml = toml::de::DeTable::parse(text).is_ok() && text.contains("= [");
        (line, if is_toml { LOOKS_LIKE_TOML } else { problem })
    })?;
    let is_table = |section: &str| {
        ["[", "topics.", "flavors.", "quota.", "zones."].iter().any(|start| section.starts_with(start))
    };
    match settings.iter().find(|setting| is_table(setting.section)) {
        Some(setting) => Err((setting.section_line, LOOKS_LIKE_TOML)),
        None => Ok(settings),
    }
}

fn joined(lines: &Lines) -> String {
    Vec::from_iter(lines.iter().map(|(_, text)| text.as_str())).join("\n")
}

/// What a value would hold as a list, with the line of each entry.
fn entries(lines: &Lines) -> impl Iterator<Item = (usize, &str)> {
    let all = lines.iter().flat_map(|(line, text)| text.split(',').map(|entry| (*line, entry.trim())));
    all.filter(|(_, entry)| !entry.is_empty())
}

pub fn is_cost_weight(name: &str) -> bool {
    name.to_lowercase().ends_with("_fn_weight")
}

/// Refuses a value that would be misread, or that would carry another line's secret into a message.
fn check(setting: &Setting, key: &Key) -> Result<(), Fault> {
    let Setting { line, value, .. } = setting;
    // The broker's address and account may hold any character.
    if key.name == "transport_url" || URL_PARTS.contains(&&*key.name) {
        return Ok(());
    }
    if value.starts_with('[') {
        return Err((*line, LOOKS_LIKE_TOML));
    }
    let mut awaits_entry = true;
    for (number, text) in setting.lines() {
        let is_continued = number > *line;
        if is_continued && text.starts_with(['#', ';']) {
            return Err((number, "an indented comment continues the value above it; remove the indent"));
        }
        if [" #", "\t#", " ;", "\t;"].iter().any(|mark| text.contains(mark)) {
            return Err((number, "a comment needs a line of its own"));
        }
        let is_stray = text.contains("://") || text.contains("password");
        if is_continued && (is_stray || !(awaits_entry || text.starts_with(','))) {
            return Err((
                number,
                "this indented line continues the value above it; remove the indent, or put a comma between them",
            ));
        }
        awaits_entry = text.is_empty() || text.ends_with(',');
    }
    Ok(())
}

fn means_unset(key: &Key, text: &str, default: Option<&serde_json::Value>) -> bool {
    if key.name == "transport_url" {
        // oslo.messaging's default is a scheme alone.
        return matches!(text, "" | "rabbit://");
    }
    if key.name == "scheduler_driver" && text.ends_with("MultiScheduler") {
        // It only handed over to `compute_scheduler_driver`.
        return true;
    }
    let can_be_empty = default.is_some_and(|it| it.is_array() || it.is_string());
    // Nova's default ratio was long 0.0, which left the choice to each compute node.
    (text.is_empty() && !can_be_empty) || (key.name.ends_with("_allocation_ratio") && text.parse() == Ok(0.0))
}

/// To oslo.messaging, `?ssl=1` after the URL overrides that option of `[oslo_messaging_rabbit]`.
fn split_url(found: &mut BTreeMap<Key, Assignment>, schema: &Schema) {
    let Some(assignment) = found.get_mut(&Key::new(Some(DEFAULT), "transport_url")) else { return };
    let mut url = assignment.value.to_string();
    if let Some(rest) = url.strip_prefix("kombu://") {
        url = format!("rabbit://{rest}");
    }
    // With an `@` after it, the `?` is in a password, which the URL's own reader explains.
    let start = url.find('?').filter(|&start| !url[start..].contains('@'));
    let query = url.split_off(start.unwrap_or(url.len()));
    assignment.value = url.into();
    let origin = assignment.origin.clone();
    for (name, value) in query.trim_start_matches('?').split('&').filter_map(|pair| pair.split_once('=')) {
        let Some(key) = schema.key(Some(RABBIT_SECTION), name) else { continue };
        let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned();
        found.insert(key.clone(), Assignment::new(key.clone(), value.into(), origin.clone()));
    }
}

/// The warning for an option that is nearly one of ours, unless it is nearer to one of Nova's.
fn near_option(section: &str, typed: &str, schema: &Schema) -> Option<String> {
    if nova_names::has_option(Some(section), typed) {
        return None;
    }
    // Only a typo counts, since Nova has hundreds of options and many resemble ours.
    let ours = schema.keys().chain(schema.aliases.keys()).filter(|key| key.section.is_some());
    suggest(typed, ours.map(|key| (key, &key.name)), Tolerance::Typo)?;
    let meant = schema.meant_by(Some(section), typed)?;
    schema.reads(meant).then(|| format!("ignored {}", schema.unknown_option(Some(section), typed)))
}

fn near_section(typed: &str, schema: &Schema) -> Option<String> {
    if nova_names::has_section(typed) {
        return None;
    }
    let advice = if typed.to_lowercase().starts_with("aggregate") {
        "give aggregates in a TOML or JSON file, with a second --config".to_owned()
    } else {
        let sections = schema.keys().filter_map(|key| key.section.as_deref());
        let near = suggest(typed, sections.map(|name| (name, name)), Tolerance::Typo)?;
        format!("did you mean [{near}]?")
    };
    Some(format!("ignored section {}; {advice}", quoted(typed)))
}
