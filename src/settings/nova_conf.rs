//! Picks our options out of a `nova.conf`, most of which is meant for Nova's other services.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::error::{Error, Origin, quoted};
use super::given::Assignment;
use super::ini::{self, Expander, Fault, Setting};
use super::older::URL_PARTS;
use super::schema::{DEFAULT, Key, RABBIT_SECTION, Schema};

const LOOKS_LIKE_TOML: &str = "this looks like TOML, which is read only from a file whose name ends in .toml";
const LOOKS_LIKE_JSON: &str = "this looks like JSON, which is read only from a file whose name ends in .json";

/// Options that zonecast lacks, and what to do instead.
const UNHEEDED: [(&str, &str); 4] = [
    ("limit_tenants_to_placement_aggregate", "enable AggregateMultiTenancyIsolation"),
    ("placement_aggregate_required_for_tenants", "give every host an aggregate with filter_tenant_id"),
    ("enable_isolated_aggregate_filtering", "keep those hosts apart with an aggregate filter"),
    ("allow_resize_to_same_host", "a resize always goes to another host"),
];

/// The text of each option, and the line that set it.
type Found = BTreeMap<Key, (String, usize)>;

pub fn read(
    path: &Path,
    text: &str,
    schema: &Schema,
    warnings: &mut Vec<String>,
) -> Result<Vec<Assignment>, Error> {
    let at = |line| Origin::Line(path.to_owned(), line);
    let blame = |(line, problem): Fault| Error::new(&at(line), problem);
    if text.trim_start().starts_with('{') {
        return Err(blame((1, LOOKS_LIKE_JSON)));
    }
    if let Some(line) = text.lines().position(|line| line.starts_with("--")) {
        return Err(blame((
            line + 1,
            "this is a flag file; put [DEFAULT] at the top, and drop each leading --",
        )));
    }
    let settings = ini::parse(text).map_err(|(line, problem)| {
        let is_toml = toml::de::DeTable::parse(text).is_ok() && text.contains("= [");
        blame((line, if is_toml { LOOKS_LIKE_TOML } else { problem }))
    })?;

    let mut ours: BTreeMap<Key, Vec<&Setting>> = BTreeMap::new();
    let mut other_sections = BTreeSet::new();
    for setting in &settings {
        let Setting { line, name, .. } = *setting;
        if ["[", "topics.", "flavors.", "quota.", "zones."]
            .iter()
            .any(|start| setting.section.starts_with(start))
        {
            return Err(blame((line, LOOKS_LIKE_TOML)));
        }
        let Some(section) = schema.section(setting.section) else {
            let advice =
                other_sections.insert(setting.section).then(|| near_section(setting.section, schema));
            warnings.extend(advice.flatten().map(|advice| format!("{}: {advice}", at(line))));
            continue;
        };
        if let Some(key) = schema.key_or_older(Some(section), name) {
            let repeats = ours.entry(key).or_default();
            if !name.ends_with("available_filters") {
                repeats.clear();
            }
            repeats.push(setting);
        } else if let Some((_, instead)) =
            UNHEEDED.iter().find(|(option, _)| option.eq_ignore_ascii_case(name))
        {
            if !["", "0", "false", "no", "off"].iter().any(|off| setting.value.eq_ignore_ascii_case(off)) {
                warnings.push(format!(
                    "{}: ignored {}, which changes Nova's choice; {instead}",
                    at(line),
                    quoted(name)
                ));
            }
        } else if is_cost_weight(name) {
            return Err(Error::new(&at(line), schema.unknown_option(Some(section), name)));
        } else if schema.keys().any(|key| key.section.is_some() && is_slip(name, &key.name)) {
            warnings.push(format!("{}: ignored {}", at(line), schema.unknown_option(Some(section), name)));
        }
    }

    let mut expander = Expander::new(&settings);
    let mut found = Found::new();
    for (key, repeats) in ours {
        let default = schema.default_of(&key);
        let expand = |setting: &&Setting| check(setting, &key).and_then(|()| expander.expand(setting));
        let text = repeats.iter().map(expand).collect::<Result<Vec<_>, _>>().map_err(blame)?.join(",");
        if !means_unset(&key, &text, default) {
            found.insert(key, (text, repeats[0].line));
        }
    }
    split_url(&mut found, schema);
    let assign =
        |(key, (text, line)): (Key, (String, _))| Assignment { key, value: text.into(), origin: at(line) };
    Ok(found.into_iter().map(assign).collect())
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
    if [" #", "\t#", " ;", "\t;"].iter().any(|mark| value.contains(mark)) {
        return Err((*line, "a comment needs a line of its own"));
    }
    let is_stray =
        |text: &str| text.starts_with(['#', ';']) || text.contains("://") || text.contains("password");
    let swallows_line = value.lines().skip(1).any(is_stray);
    if swallows_line || value.split(',').any(|item| item.trim().contains('\n')) {
        return Err((
            *line,
            "the indented lines below continue this value; add a comma, or remove the indent",
        ));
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
fn split_url(found: &mut Found, schema: &Schema) {
    let Some((url, line)) = found.get_mut(&Key::new(Some(DEFAULT), "transport_url")) else { return };
    if let Some(rest) = url.strip_prefix("kombu://") {
        *url = format!("rabbit://{rest}");
    }
    // With an `@` after it, the `?` is in a password, which the URL's own reader explains.
    let Some(start) = url.find('?').filter(|&start| !url[start..].contains('@')) else { return };
    let (query, line) = (url.split_off(start), *line);
    for (name, value) in query[1..].split('&').filter_map(|pair| pair.split_once('=')) {
        let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy().into();
        found.extend(schema.key(Some(RABBIT_SECTION), name).map(|key| (key.clone(), (value, line))));
    }
}

/// Strict, since Nova has hundreds of options and many resemble ours.
fn is_slip(typed: &str, name: &str) -> bool {
    let most = if name.len() < 12 { 1 } else { 2 };
    typed.len().abs_diff(name.len()) <= most
        && strsim::damerau_levenshtein(&typed.to_lowercase(), &name.to_lowercase()) <= most
}

fn near_section(typed: &str, schema: &Schema) -> Option<String> {
    let advice = if typed.to_lowercase().starts_with("aggregate") {
        "give aggregates in a TOML or JSON file, with a second --config".to_owned()
    } else {
        let near =
            schema.keys().filter_map(|key| key.section.as_deref()).find(|name| is_slip(typed, name))?;
        format!("did you mean [{near}]?")
    };
    Some(format!("ignored section {}; {advice}", quoted(typed)))
}
