//! Why a command did not succeed, and the exit code that says so.

use std::io;
use std::process::ExitCode;

use super::render::remark;
use crate::{bus, settings};

/// The end of `--help`.
pub const EXIT_CODES: &str = "\
Exit codes:
  0  success
  1  failure, such as a broker that refuses the login
  2  bad usage, input or settings
  3  a request was refused
  4  time ran out, and what was asked may still happen
  5  status or doctor found a problem";

/// How a command ends when it does not succeed.
#[derive(Debug)]
pub enum ExitReason {
    /// The work could not be done.
    Failed(anyhow::Error),
    /// A file, a setting or a flag is wrong.
    BadInput(anyhow::Error),
    /// No host could take a request. The command's output has said why.
    Refused,
    /// A request was refused, and the command's output has not said why.
    RefusedFor(String),
    /// The command gave up waiting for something that it had set going.
    Unfinished(anyhow::Error),
    /// The command's output has named a problem of the zone.
    Unhealthy,
    /// Standard output could not be written.
    Output(io::Error),
}

impl From<anyhow::Error> for ExitReason {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<bus::Error> for ExitReason {
    fn from(error: bus::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<settings::Error> for ExitReason {
    fn from(error: settings::Error) -> Self {
        Self::BadInput(error.into())
    }
}

impl ExitReason {
    /// What a failure to ask about a change means, once that change has been made.
    pub fn after_change(self) -> Self {
        match self {
            Self::Failed(error) => {
                Self::Unfinished(error.context("the change goes on, but cannot be followed"))
            }
            other => other,
        }
    }

    /// Tells the user, and gives the exit code.
    pub fn report(self) -> ExitCode {
        let (code, error) = match self {
            // The reader has seen enough, as `head` does.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Self::Output(error) => (1, anyhow::Error::new(error).context("cannot write the output")),
            Self::Failed(error) => (1, error),
            Self::BadInput(error) => (2, error),
            Self::Refused => return ExitCode::from(3),
            Self::RefusedFor(reason) => (3, anyhow::Error::msg(reason)),
            Self::Unfinished(error) => (4, error),
            Self::Unhealthy => return ExitCode::from(5),
        };
        remark(format_args!("error: {error:#}"));
        ExitCode::from(code)
    }
}
