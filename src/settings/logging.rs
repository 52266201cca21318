//! The settings of the log. `debug` and `use_json` are Nova's names.

use serde::{Deserialize, Serialize};

/// The log goes to standard error, in colour only on a terminal and without `NO_COLOR`. Warnings and errors
/// are written at once. Other lines wait up to 50 ms, so a process that is killed outright may lose its last
/// few. The AMQP client's own messages are never logged, because they can hold message bodies.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Logging {
    /// `error`, `warn`, `info`, `debug` or `trace`. It overrides `debug`.
    pub log_level: Option<Level>,
    /// Logs at `debug` level in place of `info`.
    pub debug: bool,
    /// Logs one JSON object a line, in place of text.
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
