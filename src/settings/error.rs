//! What is wrong with a setting, and where it was given.

use std::fmt;
use std::path::PathBuf;

use crate::model::{Tolerance, suggest};

/// Where an option's value came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Default,
    File(PathBuf),
    Line(PathBuf, usize),
    Variable(String),
    Flag(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the default settings"),
            Self::File(path) => path.display().fmt(f),
            Self::Line(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Variable(name) => f.write_str(name),
            Self::Flag(name) => f.write_str(name),
        }
    }
}

/// A source that cannot be read, or a bad setting in it.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct Error {
    origin: Origin,
    problem: String,
}

impl Error {
    pub fn new(origin: &Origin, problem: impl fmt::Display) -> Self {
        Self { origin: origin.clone(), problem: problem.to_string() }
    }

    pub fn at(origin: &Origin, key: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::new(origin, format_args!("{key}: {problem}"))
    }
}

/// A user's word as a message may show it. Anything but a short plain word is withheld, since it
/// could be a URL or a key that was pasted into the wrong place.
pub(super) fn quoted(text: &str) -> String {
    const MAX_BYTES: usize = 56;
    let is_plain = |c: char| c.is_alphanumeric() || " _-+.,%".contains(c);
    match text {
        "" => "empty text".to_owned(),
        _ if text.len() <= MAX_BYTES && text.chars().all(is_plain) => format!("`{text}`"),
        _ => "(text not shown)".to_owned(),
    }
}

/// What to tell someone whose word is none of `known`: the nearest, or else all of them.
pub(super) fn advice(typed: &str, known: &[&str]) -> String {
    match suggest(typed, known.iter().map(|name| (name, name)), Tolerance::Similar) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of: {}", known.join(", ")),
    }
}
