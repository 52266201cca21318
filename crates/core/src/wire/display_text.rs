//! Values that are only shown to people. Whatever they hold, they fail no request and no report.

use std::borrow::Cow;
use std::net::IpAddr;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json;
use super::limits::{MAX_FIXED_IPS, MAX_NAME_BYTES};
use super::scalar::Scalar;

/// A line of text, such as a display name.
#[derive(Default, Clone, Copy, Deserialize)]
#[serde(transparent)]
pub struct DisplayText<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> DisplayText<'a> {
    /// Cut to the length of a name, with a space for each control character.
    pub fn get(self) -> Option<Cow<'a, str>> {
        let text = match serde_json::from_str(self.0?.get()).ok()? {
            Scalar::Text(text) => text,
            Scalar::Integer(number) => number.to_string().into(),
            _ => return None,
        };
        if text.len() <= MAX_NAME_BYTES && !text.contains(char::is_control) {
            return Some(text);
        }
        let end = (0..=MAX_NAME_BYTES).rfind(|&at| text.is_char_boundary(at))?;
        Some(text[..end].replace(char::is_control, " ").into())
    }
}

/// An address, or a list of them.
#[derive(Default, Clone, Copy, Deserialize)]
#[serde(transparent)]
pub struct Addresses<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl Addresses<'_> {
    /// The first of those that are addresses.
    pub fn get(self) -> impl Iterator<Item = IpAddr> {
        let items = self.0.map(|given| match given.get() {
            list if list.starts_with('[') => json::parse(list).unwrap_or_default(),
            _ => vec![DisplayText(Some(given))],
        });
        items.into_iter().flatten().filter_map(|item| item.get()?.trim().parse().ok()).take(MAX_FIXED_IPS)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_display_text_is_one_short_line_or_nothing() {
        let cases = [
            (json!("web"), Some("web".to_owned())),
            (json!(7), Some("7".into())),
            (json!("two\nlines"), Some("two lines".into())),
            (json!("é".repeat(255)), Some("é".repeat(127))),
            (json!(""), None),
            (json!(null), None),
            (json!({"a": 1}), None),
        ];
        for (given, expected) in cases {
            let text = given.to_string();
            assert_eq!(
                json::parse::<DisplayText<'_>>(&text).unwrap().get().as_deref(),
                expected.as_deref(),
                "{given}"
            );
        }
    }

    #[test]
    fn what_is_no_address_is_left_out() {
        let cases = [
            (json!("10.0.0.1"), vec!["10.0.0.1"]),
            (json!(["FD00:0::1", "web", 4, {}, " 10.0.0.2"]), vec!["fd00::1", "10.0.0.2"]),
            (json!(vec!["::1"; 100]), vec!["::1"; MAX_FIXED_IPS]),
            (json!({"private": []}), vec![]),
        ];
        for (given, expected) in cases {
            let text = given.to_string();
            let read = json::parse::<Addresses<'_>>(&text).unwrap().get().map(|address| address.to_string());
            assert_eq!(read.collect::<Vec<_>>(), expected, "{given}");
        }
    }
}
