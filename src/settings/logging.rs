//! The settings of the log. `debug` and `use_json` are Nova's names.

use serde::{Deserialize, Serialize};

/// What is logged, and in what form.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Logging {
    /// When set, it overrides `debug`.
    pub log_level: Option<Level>,
    pub debug: bool,
    /// One JSON object a line, in place of text.
    pub use_json: bool,
}

/// The least severe kind of message that is logged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    #[serde(alias = "warning")]
    Warn,
    Info,
    Debug,
    Trace,
}

impl Logging {
    pub fn level(&self) -> Level {
        self.log_level.unwrap_or(if self.debug { Level::Debug } else { Level::Info })
    }
}
