//! Splits a file into its JSON messages.

use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use serde::de::IgnoredAny;

pub struct Input {
    name: String,
    text: String,
}

impl Input {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (name, text) = match path == Path::new("-") {
            true => ("standard input".into(), io::read_to_string(io::stdin())),
            false => (path.display().to_string(), fs::read_to_string(path)),
        };
        let text = text.with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, text })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Each message, whether it takes one line or is spread over many.
    pub fn messages(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.text.trim_start_matches('\u{feff}').as_bytes();
        std::iter::from_fn(move || {
            rest = rest.trim_ascii_start();
            let message = rest.split_off(..message_len(rest))?;
            (!message.is_empty()).then_some(message)
        })
    }

    /// The file and line at which one of its messages starts.
    pub fn locate(&self, message: &[u8]) -> String {
        let start = message.as_ptr().addr() - self.text.as_ptr().addr();
        format!("{}:{}", self.name, 1 + memchr::memchr_iter(b'\n', &self.text.as_bytes()[..start]).count())
    }
}

/// The length of the message that `text` starts with. A broken one runs up to the next line that
/// starts with a brace, so it spoils no other.
fn message_len(text: &[u8]) -> usize {
    let line = &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())];
    // The usual case needs no parsing.
    if line.trim_ascii_end().ends_with(b"}") && text[line.len()..].get(1).is_none_or(|&next| next == b'{') {
        return line.len();
    }
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) if text.starts_with(b"{") => values.byte_offset(),
        _ => memchr::memmem::find(text, b"\n{").unwrap_or(text.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_found_however_the_file_is_laid_out() {
        let cases = [
            ("one a line", "{\"a\":1}\n{\"b\":2}\n", vec![(1, "{\"a\":1}"), (2, "{\"b\":2}")]),
            ("mark, CRLF and blank lines", "\u{feff}{}\r\n\r\n  {}\r\n\r\n", vec![(1, "{}"), (3, "{}")]),
            ("spread", "{\"a\": {}\n}\n{\n}", vec![(1, "{\"a\": {}\n}"), (3, "{\n}")]),
            ("cut short", "{\"a\":\"b\n{}\n", vec![(1, "{\"a\":\"b"), (2, "{}")]),
            ("a title", "12 hosts\n{}", vec![(1, "12 hosts"), (2, "{}")]),
            ("empty", " \n", vec![]),
        ];
        for (name, text, expected) in cases {
            let input = Input { name: "f".into(), text: text.into() };
            let found: Vec<_> =
                input.messages().map(|body| (input.locate(body), body.trim_ascii())).collect();
            let expected: Vec<_> =
                expected.iter().map(|(line, body)| (format!("f:{line}"), body.as_bytes())).collect();
            assert_eq!(found, expected, "{name}");
        }
    }
}
