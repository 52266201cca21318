//! Where the server listens, and the token that it asks for.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize, Serializer};
use subtle::ConstantTimeEq;

const MAX_TOKEN_BYTES: usize = 512;

/// The server of the [dashboard](dashboard.md).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// What the [API and `/metrics`](dashboard.md#access) ask for: up to 512 ASCII characters, without
    /// spaces.
    pub token: Option<Token>,
}

/// A secret, which is neither shown nor serialised.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Token(String);

impl Token {
    /// The time that this takes tells nothing of the token but its length.
    pub fn matches(&self, given: &str) -> bool {
        self.0.as_bytes().ct_eq(given.as_bytes()).into()
    }
}

impl TryFrom<String> for Token {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // One that was read from a file often ends in a newline.
        let token = text.trim();
        let fits_a_header =
            (1..=MAX_TOKEN_BYTES).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic());
        fits_a_header.then(|| Self(token.to_owned())).ok_or(
            "a token must be 1 to 512 ASCII characters without spaces; make one with `openssl rand -hex 32`",
        )
    }
}

impl Serialize for Token {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("***")
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// Reads the value of `--http`. Without an IP address it is loopback.
pub fn read_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse::<u16>().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    on_loopback
        .or(text.parse())
        .map_err(|_| "must be a port, such as 8080, or an IP address and a port, such as 0.0.0.0:8080")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_loopback_unless_it_says_otherwise() {
        let cases = [
            ("8080", Some("127.0.0.1:8080")),
            (":8080", Some("127.0.0.1:8080")),
            ("localhost:8080", Some("127.0.0.1:8080")),
            ("0.0.0.0:80", Some("0.0.0.0:80")),
            ("[::1]:80", Some("[::1]:80")),
            ("65536", None),
            ("127.0.0.1", None),
            ("example.org:80", None),
            ("", None),
        ];
        for (text, expected) in cases {
            assert_eq!(
                read_address(text).ok().map(|address| address.to_string()).as_deref(),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_token_must_fit_a_header_and_is_never_shown() {
        for bad in [" ", "two words", "caf\u{e9}", &"x".repeat(513)] {
            assert!(Token::try_from(bad.to_owned()).is_err(), "{bad}");
        }
        let token = Token::try_from("sesame\n".to_owned()).unwrap();
        assert_eq!(
            ["sesame", "sesam", "sesamE", ""].map(|given| token.matches(given)),
            [true, false, false, false]
        );
        assert_eq!(format!("{token:?} {}", serde_json::json!(token)), r#"*** "***""#);
    }
}
