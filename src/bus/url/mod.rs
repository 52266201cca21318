//! The broker's address, in AMQP's form or oslo.messaging's.

use std::{fmt, str::FromStr};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

/// `amqp://`, `amqps://` or `rabbit://`, then one or more `user:password@host:port` between
/// commas, then a virtual host.
///
/// `Debug`, `Display` and errors never show a password. Only `Serialize` does, so that settings
/// survive a round trip.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TransportUrl {
    text: String,
    scheme: Scheme,
    nodes: Vec<Node>,
    virtual_host: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Amqp,
    Amqps,
    Rabbit,
}

/// One member of the broker's cluster, and the account to use on it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Node {
    pub user: String,
    pub password: String,
    /// A name or an address. One of IPv6 keeps its brackets.
    pub host: String,
    /// The default depends on whether TLS is on, which a setting may decide.
    pub port: Option<u16>,
}

/// What is wrong with a URL. It quotes no part of it, since any part may be a misplaced password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("the broker URL must start with amqp://, amqps:// or rabbit://")]
    Scheme,
    #[error("the broker URL has a missing or malformed host; {ESCAPING}")]
    Host,
    #[error("the broker URL has a port that is not a number from 1 to 65535; {ESCAPING}")]
    Port,
    #[error("the broker URL has an `@` after its hosts; {ESCAPING}")]
    StrayAt,
    #[error("the broker URL has a %-escape that is not UTF-8; {ESCAPING}")]
    Escape,
    #[error("the broker URL has options after a `?`; set them in [oslo_messaging_rabbit] instead")]
    Query,
    #[error(
        "the broker URL names an account for only some of its hosts; repeat it before each one; {ESCAPING}"
    )]
    SomeAccounts,
    #[error("the broker URL has a virtual host of more than 255 bytes")]
    VirtualHost,
}

const ESCAPING: &str = "in a password, write `/` as %2F, `,` as %2C, `?` as %3F and `%` as %25";

/// The account that RabbitMQ starts with, which is both the name and the password.
const GUEST: &str = "guest";

const PLAIN_PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;

impl TransportUrl {
    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn virtual_host(&self) -> &str {
        &self.virtual_host
    }

    pub(crate) fn wants_tls(&self) -> bool {
        self.scheme == Scheme::Amqps
    }

    /// Whether both name the same virtual host and have a member in common, whatever the account.
    pub(crate) fn is_same_place(&self, other: &Self) -> bool {
        let port = |url: &Self, node: &Node| node.port_or_usual(url.wants_tls());
        let is_shared = |ours: &Node| {
            let is_ours = |theirs: &Node| {
                ours.host.eq_ignore_ascii_case(&theirs.host) && port(self, ours) == port(other, theirs)
            };
            other.nodes.iter().any(is_ours)
        };
        self.virtual_host == other.virtual_host && self.nodes.iter().any(is_shared)
    }
}

impl Node {
    pub fn port_or_usual(&self, has_tls: bool) -> u16 {
        self.port.unwrap_or(if has_tls { TLS_PORT } else { PLAIN_PORT })
    }
}

impl Default for TransportUrl {
    fn default() -> Self {
        "amqp://localhost".parse().expect("the default URL is well formed")
    }
}

impl FromStr for TransportUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").ok_or(UrlError::Scheme)?;
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "amqp" => Scheme::Amqp,
            "amqps" => Scheme::Amqps,
            "rabbit" => Scheme::Rabbit,
            _ => return Err(UrlError::Scheme),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if path.contains('@') || query.contains('@') {
            return Err(UrlError::StrayAt);
        }
        if !query.is_empty() {
            return Err(UrlError::Query);
        }
        if authority.contains('@') && !authority.split(',').all(|node| node.contains('@')) {
            return Err(UrlError::SomeAccounts);
        }
        let nodes = authority.split(',').map(parse_node).collect::<Result<_, _>>()?;
        // To oslo.messaging a bare trailing slash means the default virtual host. To AMQP it means
        // one with an empty name, which nobody who types it wants.
        let virtual_host = if path.is_empty() { "/".to_owned() } else { unescape(path)? };
        if virtual_host.len() > usize::from(u8::MAX) {
            return Err(UrlError::VirtualHost);
        }
        Ok(Self { text: text.to_owned(), scheme, nodes, virtual_host })
    }
}

fn parse_node(text: &str) -> Result<Node, UrlError> {
    let (account, address) = text.trim().rsplit_once('@').unwrap_or((GUEST, text.trim()));
    let (user, password) = account.split_once(':').unwrap_or((account, GUEST));
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => {
            (host, Some(port.parse().ok().filter(|&port| port != 0).ok_or(UrlError::Port)?))
        }
        _ => (address, None),
    };
    let well_formed = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    };
    if !well_formed {
        return Err(UrlError::Host);
    }
    Ok(Node { user: unescape(user)?, password: unescape(password)?, host: host.to_owned(), port })
}

fn unescape(text: &str) -> Result<String, UrlError> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| UrlError::Escape)
}

impl TryFrom<String> for TransportUrl {
    type Error = UrlError;

    fn try_from(text: String) -> Result<Self, UrlError> {
        text.parse()
    }
}

impl From<TransportUrl> for String {
    fn from(url: TransportUrl) -> Self {
        url.text
    }
}

impl fmt::Display for TransportUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = match self.scheme {
            Scheme::Amqp => "amqp://",
            Scheme::Amqps => "amqps://",
            Scheme::Rabbit => "rabbit://",
        };
        for Node { user, host, port, .. } in &self.nodes {
            write!(f, "{separator}{}:***@{host}", user.escape_debug())?;
            if let Some(port) = port {
                write!(f, ":{port}")?;
            }
            separator = ",";
        }
        match self.virtual_host.as_str() {
            "/" => Ok(()),
            name => write!(f, "/{}", name.escape_debug()),
        }
    }
}

impl fmt::Debug for TransportUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests;
