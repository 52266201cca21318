//! Reads options from `ZONECAST_*` variables.

use super::error::Origin;
use super::layers::Assignment;
use super::nova_names;
use super::schema::{DEFAULT, Key, Schema};
use crate::model::{Tolerance, suggest};

const PREFIX: &str = "ZONECAST_";

/// Names the settings file, so it is no option itself.
pub const FILE_VARIABLE: &str = "ZONECAST_CONFIG";

/// The options that variables set, and a warning for each variable that names none. That is no
/// error, because Kubernetes sets `ZONECAST_PORT` and the like for any service called zonecast.
pub fn read(variables: &[(String, String)], schema: &Schema) -> (Vec<Assignment>, Vec<String>) {
    let (mut assignments, mut warnings) = (Vec::new(), Vec::new());
    for (name, value) in variables {
        // Compose files and templates leave a variable empty when they have no value for it.
        let Some(typed) = name.strip_prefix(PREFIX).filter(|_| name != FILE_VARIABLE && !value.is_empty())
        else {
            continue;
        };
        match option_named(typed, schema) {
            Some(key) => assignments.push(Assignment::new(
                key.clone(),
                value.as_str().into(),
                Origin::Variable(name.clone()),
            )),
            None => warnings.push(ignored(typed, schema)),
        }
    }
    (assignments, warnings)
}

/// What follows the prefix in an option's variable.
fn usual_name(key: &Key) -> String {
    match key.section.as_deref() {
        None | Some(DEFAULT) => key.name.to_uppercase(),
        Some(section) => format!("{section}__{}", key.name).to_uppercase(),
    }
}

/// An option's usual name wins. Failing that, one underscore after the section will do, if only
/// one option reads that way.
fn option_named<'a>(typed: &str, schema: &'a Schema) -> Option<&'a Key> {
    schema.keys().find(|key| usual_name(key).eq_ignore_ascii_case(typed)).or_else(|| {
        let typed = typed.replace("__", "_");
        let mut keys =
            schema.keys().filter(|key| key.to_string().replace('.', "_").eq_ignore_ascii_case(&typed));
        keys.next().filter(|_| keys.next().is_none())
    })
}

fn ignored(typed: &str, schema: &Schema) -> String {
    if nova_names::options().any(|key| usual_name(key).eq_ignore_ascii_case(typed)) {
        return format!("{PREFIX}{typed} is ignored, as its option is Nova's and is not read");
    }
    let spellings = schema.keys().flat_map(|key| [(key, usual_name(key)), (key, key.name.clone())]);
    let meant = suggest(typed, spellings, Tolerance::Similar);
    let advice = meant.map(|key| format!("; did you mean {PREFIX}{}?", usual_name(key)));
    format!("{PREFIX}{typed} is ignored, as it names no option{}", advice.unwrap_or_default())
}
