//! What is wrong with a message, in words that are safe to log.

use std::fmt;

use super::limits::MAX_EXCERPT_CHARS;
use crate::model::{ApiError, ErrorClass};

/// A field and its problem. It never holds a field's value, which might be a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldError {
    class: ErrorClass,
    field: String,
    problem: String,
}

impl FieldError {
    /// A problem of the whole value at hand.
    pub fn new(problem: impl Into<String>) -> Self {
        Self { class: ErrorClass::InvalidRequest, field: String::new(), problem: problem.into() }
    }

    pub fn at(field: &str, problem: impl Into<String>) -> Self {
        Self::new(problem).under(field)
    }

    pub fn missing(field: &str) -> Self {
        Self::at(field, "is missing")
    }

    /// The same error, as seen from the object that holds `parent`.
    pub fn under(mut self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{parent}{dot}{}", self.field);
        self
    }

    /// The same error, as seen from inside `parent`. It undoes [`Self::under`].
    pub fn inside(mut self, parent: &str) -> Self {
        if let Some(field) = self.field.strip_prefix(parent).and_then(|rest| rest.strip_prefix('.')) {
            self.field = field.into();
        }
        self
    }

    /// Sets the exception that the caller gets, in place of `InvalidRequest`.
    pub fn with_class(self, class: ErrorClass) -> Self {
        Self { class, ..self }
    }

    /// Restates serde's error without the value that it quotes.
    pub fn from_json(field: &str, error: &serde_json::Error) -> Self {
        let text = error.to_string();
        if !error.is_data() {
            return Self::at(field, format!("not JSON: {text}"));
        }
        let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
        match text.rsplit_once(", expected ") {
            Some((_, expected)) => Self::at(field, format!("must be {expected}")),
            None => Self::at(field, text),
        }
    }
}

impl From<FieldError> for ApiError {
    fn from(error: FieldError) -> Self {
        Self::new(error.class, error.to_string())
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "{}: ", excerpt(&self.field))?;
        }
        f.write_str(&self.problem)
    }
}

/// The start of a sender's text, on one line.
pub fn excerpt(text: &str) -> String {
    let mut escaped = text.escape_debug();
    let mut start: String = escaped.by_ref().take(MAX_EXCERPT_CHARS).collect();
    if escaped.next().is_some() {
        start.push_str("...");
    }
    start
}
