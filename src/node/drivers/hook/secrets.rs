//! Takes a launch's secrets out of what a hook has said, as when it traces its input.

use std::cmp::Reverse;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::node::drivers::Launch;

/// Shorter pieces, such as a script's `fi`, are in any message by chance.
const MIN_PIECE_BYTES: usize = 4;
/// Each piece costs a pass over the text, and the tenant chooses how many there are.
const MAX_SEARCHED_BYTES: usize = 64 << 20;

pub fn conceal(text: String, launch: &Launch) -> String {
    let mut secrets = Vec::new();
    gather(&launch.admin_password, &mut secrets);
    gather(&launch.injected_files, &mut secrets);
    for key in ["user_data", "key_data", "metadata"] {
        gather(&launch.instance_properties[key], &mut secrets);
    }
    let lines = secrets.iter().flat_map(|secret| secret.lines()).map(str::trim);
    let mut pieces: Vec<_> = lines.filter(|line| line.len() >= MIN_PIECE_BYTES).collect();
    pieces.extend(launch.admin_password.as_str().filter(|password| !password.is_empty()));
    if pieces.len().saturating_mul(text.len()) > MAX_SEARCHED_BYTES {
        return "(too long to search for secrets)".to_owned();
    }
    // A short piece must not break up a longer one that holds it.
    pieces.sort_by_key(|piece| Reverse(piece.len()));
    // NUL stands in, so that no later piece can match the mask and make the text grow.
    let holed = pieces.into_iter().fold(text, |text, piece| text.replace(piece, "\0"));
    holed.replace('\0', "***")
}

/// Adds each string as it is, as JSON spells it, and decoded if it is Base64.
fn gather(value: &Value, secrets: &mut Vec<String>) {
    match value {
        Value::String(secret) => {
            let quoted = value.to_string();
            secrets.extend([secret.clone(), quoted[1..quoted.len() - 1].to_owned()]);
            secrets
                .extend(BASE64_STANDARD.decode(secret).ok().and_then(|bytes| String::from_utf8(bytes).ok()));
        }
        Value::Array(values) => values.iter().for_each(|value| gather(value, secrets)),
        Value::Object(values) => values.values().for_each(|value| gather(value, secrets)),
        _ => {}
    }
}
