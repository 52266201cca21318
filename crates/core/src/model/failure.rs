//! Why a host did not do what it was told.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, mask_credentials};

/// A longer message loses its middle: the start says what failed, and the end says why.
const MAX_MESSAGE_BYTES: usize = 1024;
const HEAD_BYTES: usize = 128;

/// The kind of a failure. It says nothing of a host, so a tenant may see it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureClass {
    DriverError,
    Unsupported,
    NoRoom,
    InvalidState,
    Cancelled,
    HostUnreachable,
    HostLost,
    /// The host gave no class, or one that a newer release has added.
    #[default]
    #[serde(other)]
    Unknown,
}

impl FailureClass {
    fn description(self) -> &'static str {
        match self {
            Self::DriverError => "the hypervisor reported an error",
            Self::Unsupported => "the host cannot do that",
            Self::NoRoom => "the host had no room",
            Self::InvalidState => "the instance's state did not allow it",
            Self::Cancelled => "it was cancelled",
            Self::HostUnreachable => "the host could not be reached",
            Self::HostLost => "its host was lost",
            Self::Unknown => "the host failed it",
        }
    }
}

/// A failure's class for programs, and its message for operators.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    #[serde(default)]
    pub class: FailureClass,
    /// One line of at most 1,024 bytes.
    #[serde(default)]
    message: Name,
}

impl Failure {
    /// Makes `words` one short line of plain text, and masks what looks like a credential. A caller that
    /// knows a request's secrets must [`super::conceal`] them first.
    pub fn new(class: FailureClass, words: &str) -> Self {
        let line = one_line(&mask_credentials(words));
        let message = if line.is_empty() { class.description().into() } else { shorten(line).into() };
        Self { class, message }
    }

    pub fn no_queue() -> Self {
        Self::new(FailureClass::HostUnreachable, "its cast came back: the host has no queue")
    }

    pub fn vanished() -> Self {
        Self::new(FailureClass::Unknown, "the host stopped listing it before it was built")
    }

    /// Stands in for the words of a node that sends none.
    pub fn unexplained() -> Self {
        Self::new(FailureClass::Unknown, "the host failed it, and gave no reason")
    }

    pub fn message(&self) -> &Name {
        &self.message
    }

    /// What a caller may see. A host's words can name its disks and addresses, so only an admin gets them.
    pub fn seen_by(&self, is_admin: bool) -> Self {
        if is_admin { self.clone() } else { Self::new(self.class, "") }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// How a command ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ActionResult {
    /// The command, such as `reboot`.
    pub action: Name,
    /// That of the cast which asked for it.
    pub position: u64,
    /// Null if it succeeded.
    #[serde(default)]
    pub failure: Option<Failure>,
}

/// Why a host starts a guest without a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestartCause {
    Boot,
    Crash,
}

impl RestartCause {
    /// The `action` under which a host tells of such a start. No command has this name.
    pub fn action(self) -> &'static str {
        match self {
            Self::Boot => "autostart",
            Self::Crash => "crash_restart",
        }
    }
}

impl ActionResult {
    /// `None` for the result of a command or a move.
    pub fn restart_cause(&self) -> Option<RestartCause> {
        [RestartCause::Boot, RestartCause::Crash].into_iter().find(|cause| *cause.action() == *self.action)
    }

    pub fn seen_by(&self, is_admin: bool) -> Self {
        Self { failure: self.failure.as_ref().map(|failure| failure.seen_by(is_admin)), ..self.clone() }
    }
}

/// Whatever could steer a terminal, or begin a line of a log, becomes a space.
fn one_line(text: &str) -> String {
    let is_gap = |c: char| {
        let turns_text_round = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        c.is_whitespace() || c.is_control() || turns_text_round
    };
    text.split(is_gap).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn shorten(line: String) -> String {
    if line.len() <= MAX_MESSAGE_BYTES {
        return line;
    }
    let tail_bytes = MAX_MESSAGE_BYTES - HEAD_BYTES - '…'.len_utf8();
    let is_boundary = |&at: &usize| line.is_char_boundary(at);
    let head_end = (0..=HEAD_BYTES).rfind(is_boundary).unwrap_or(0);
    let tail_start = (line.len() - tail_bytes..).find(is_boundary).unwrap_or(line.len());
    format!("{}…{}", &line[..head_end], &line[tail_start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(words: &str) -> String {
        Failure::new(FailureClass::DriverError, words).to_string()
    }

    #[test]
    fn a_message_is_one_short_line_of_text() {
        assert_eq!(message(" vg7\r\n\x1b[2Jis\u{202e}\u{2028}full\0"), "vg7 [2Jis full");
        assert_eq!(message("\n"), "the hypervisor reported an error");
        let long = message(&format!("lvcreate: {} vg7 is full", "é".repeat(5000)));
        assert!(long.starts_with("lvcreate: é") && long.ends_with("é vg7 is full"), "{long}");
        assert!(long.len() <= MAX_MESSAGE_BYTES && message(&long) == long);
    }
}
