//! Takes secrets out of what a driver or a node has said, as when a hook traces its input.

use std::cmp::Reverse;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

const MASK: &str = "***";

/// Shorter pieces, such as a script's `fi`, are in any message by chance.
const MIN_PIECE_BYTES: usize = 4;
/// Each piece costs a pass over the text, and the tenant chooses how many there are.
const MAX_SEARCHED_BYTES: usize = 64 << 20;

/// A name that ends in one of these is that of a credential.
const CREDENTIALS: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "token",
    "secret",
    "api_key",
    "apikey",
    "access_key",
    "signature",
    "authorization",
];

/// The fields of a request that hold a tenant's private data.
const PRIVATE_FIELDS: [&str; 5] = ["injected_files", "user_data", "key_data", "metadata", "connection_info"];

/// Masks each secret of a request, or of a part of one, wherever `text` repeats it.
pub fn conceal(text: &str, request: &Value) -> String {
    let mut pieces = Vec::new();
    find_secrets(request, &mut pieces);
    // A short piece must not break up a longer one that holds it.
    pieces.sort_unstable_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
    pieces.dedup();
    if pieces.len().saturating_mul(text.len()) > MAX_SEARCHED_BYTES {
        return "(too long to search for secrets)".to_owned();
    }
    // NUL stands in, so that no later piece can match the mask and make the text grow.
    let holed = pieces.iter().fold(text.to_owned(), |text, piece| text.replace(piece, "\0"));
    holed.replace('\0', MASK)
}

fn find_secrets(value: &Value, pieces: &mut Vec<String>) {
    match value {
        Value::Array(values) => values.iter().for_each(|value| find_secrets(value, pieces)),
        Value::Object(fields) => {
            for (key, value) in fields {
                if key == "admin_password" {
                    gather(value, 1, pieces);
                } else if PRIVATE_FIELDS.contains(&&**key) || CREDENTIALS.iter().any(|it| key.ends_with(it)) {
                    gather(value, MIN_PIECE_BYTES, pieces);
                } else {
                    find_secrets(value, pieces);
                }
            }
        }
        _ => {}
    }
}

/// Adds the lines of each string as it is, as JSON spells it, and decoded if it is Base64.
fn gather(value: &Value, min_bytes: usize, pieces: &mut Vec<String>) {
    match value {
        Value::String(secret) => {
            let quoted = value.to_string();
            let decoded = String::from_utf8(BASE64_STANDARD.decode(secret).unwrap_or_default());
            for spelling in [secret, &quoted[1..quoted.len() - 1], &decoded.unwrap_or_default()] {
                let lines = spelling.lines().map(str::trim);
                pieces.extend(lines.filter(|line| line.len() >= min_bytes).map(str::to_owned));
            }
        }
        Value::Array(values) => values.iter().for_each(|value| gather(value, min_bytes, pieces)),
        Value::Object(values) => values.values().for_each(|value| gather(value, min_bytes, pieces)),
        _ => {}
    }
}

/// Masks what is a credential by its look: a URL's password, and the value of `token=…` or the like.
pub fn mask_credentials(text: &str) -> String {
    let text: String = text.split_inclusive(char::is_whitespace).map(mask_url_password).collect();
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let mut masked = String::new();
    let mut rest = text.as_str();
    while let Some(start) = rest.find(is_in_name) {
        let end = rest[start..].find(|c| !is_in_name(c)).map_or(rest.len(), |length| start + length);
        let name = &rest[start..end];
        masked += &rest[..end];
        rest = &rest[end..];
        if let Some(value) = credential_after(name, rest) {
            let (quote, length) = measure_value(value);
            masked += &rest[..rest.len() - value.len() + quote];
            masked += if length > 0 { MASK } else { "" };
            rest = &value[quote + length..];
        }
    }
    masked + rest
}

/// A password may hold any character, so all up to the word's last `@` goes.
fn mask_url_password(word: &str) -> String {
    let masked = || {
        let (scheme, rest) = word.split_once("://")?;
        let (account, host) = rest.rsplit_once('@')?;
        let (user, _) = account.split_once(':')?;
        Some(format!("{scheme}://{user}:{MASK}@{host}"))
    };
    masked().unwrap_or_else(|| word.to_owned())
}

/// The text from a credential's value on, if `name` and the start of `rest` introduce one.
fn credential_after<'a>(name: &str, rest: &'a str) -> Option<&'a str> {
    let is_option = name.starts_with("--");
    let name = name.to_ascii_lowercase().replace('-', "_");
    let is_scheme = name == "bearer";
    if !is_scheme && !name.ends_with("user_data") && !CREDENTIALS.iter().any(|it| name.ends_with(it)) {
        return None;
    }
    let value = match rest.trim_start_matches(['"', '\'', '\\', ' ']).strip_prefix(['=', ':']) {
        Some(value) => value,
        None if is_option || is_scheme => rest.strip_prefix(' ')?,
        None => return None,
    };
    let value = value.trim_start_matches(' ');
    if value.starts_with("null,") || value.starts_with("null}") {
        return None;
    }
    Some(["Bearer ", "Basic "].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value))
}

/// The bytes of a value's opening quote, and of the value within.
fn measure_value(text: &str) -> (usize, usize) {
    let Some(quote) = text.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        return (0, text.find(char::is_whitespace).unwrap_or(text.len()));
    };
    let mut is_escaped = false;
    let closes = |c: char| {
        let closes = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        closes
    };
    (1, text[1..].find(closes).unwrap_or(text.len() - 1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_looks_like_a_credential_is_masked_and_nothing_else() {
        let cases = [
            ("GET https://me:p@s/s@images/a failed", "GET https://me:***@images/a failed"),
            ("rabbit://a:b@h1,a:c@h2/x", "rabbit://a:***@h2/x"),
            ("http://images/a?X-Auth-Token=abc&b=c is gone", "http://images/a?X-Auth-Token=*** is gone"),
            (r#"{"admin_password": "a \" b", "é": 1}"#, r#"{"admin_password": "***", "é": 1}"#),
            ("mysql --password hunter2 db", "mysql --password *** db"),
            ("Authorization: Bearer abc.def (401)", "Authorization: Bearer *** (401)"),
            ("OS_PASSWORD='never closed", "OS_PASSWORD='***"),
            ("secret=", "secret="),
            (r#"{"token":null,"secret":"a"}"#, r#"{"token":null,"secret":"***"}"#),
            ("the token has expired at ssh://root@h:22", "the token has expired at ssh://root@h:22"),
            ("volume group vg7 is full", "volume group vg7 is full"),
        ];
        for (text, masked) in cases {
            assert_eq!(mask_credentials(text), masked);
            assert_eq!(mask_credentials(masked), masked);
        }
    }

    #[test]
    fn a_requests_secrets_are_masked_in_any_spelling() {
        let properties = json!({"user_data": "IyEKc2VjcmV0LWxpbmUK", "display_name": "vg7 is full"});
        let args = json!({"admin_password": "p\"w", "request_spec": {"instance_properties": properties}});
        let request = json!({"_context_auth_token": "gAAAAB", "args": args});
        let said = r#"p"w p\"w gAAAAB secret-line IyEKc2VjcmV0LWxpbmUK: vg7 is full"#;
        assert_eq!(conceal(said, &request), "*** *** *** *** ***: vg7 is full");
    }
}
