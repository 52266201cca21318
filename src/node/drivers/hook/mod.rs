//! Leaves every action to the operator's own program. docs/drivers.md gives the protocol.

mod protocol;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::program::{Exit, Program, seconds};
use super::{Action, Driver, Error, Guest, Survey};
use crate::model::{Name, conceal};

/// The exit code for an action that the hook does not have. Interpreters use 1 and 2 for their own faults.
const UNSUPPORTED: i32 = 3;

/// The [hook driver](drivers.md#hook).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The program, then its arguments, as a list.
    pub command: Vec<String>,
    /// Seconds that an action may take.
    pub timeout: NonZeroU32,
    /// Seconds that a survey may take.
    pub survey_timeout: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            timeout: const { NonZeroU32::new(600).unwrap() },
            survey_timeout: const { NonZeroU32::new(30).unwrap() },
        }
    }
}

pub struct Hook {
    settings: Settings,
    host: Name,
}

impl Hook {
    pub fn new(settings: &Settings, host: Name) -> Result<Self, Error> {
        if settings.command.is_empty() {
            return Err(failed!("the hook driver needs a program; set `command` in section [hook]"));
        }
        Ok(Self { settings: settings.clone(), host })
    }

    async fn call(&self, request: Value, limit: Duration) -> Result<Exit, Error> {
        let command = &self.settings.command;
        let program = Program::new("the hook", &command[0]).args(&command[1..]);
        program.run(format!("{request}\n").as_bytes(), limit).await
    }
}

impl Driver for Hook {
    fn survey(&self) -> BoxFuture<'_, Result<Survey, Error>> {
        Box::pin(async {
            let exit = self.call(protocol::survey(&self.host), seconds(self.settings.survey_timeout)).await?;
            protocol::read_survey(&exit.output()?)
                .map_err(|problem| failed!("the hook's survey is unreadable: {problem}"))
        })
    }

    fn perform<'a>(&'a self, guest: &'a Guest, action: &'a Action) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let request = protocol::action(&self.host, guest, action);
            let mut exit = self.call(request, seconds(self.settings.timeout)).await?;
            match exit.status.code() {
                Some(0) => Ok(()),
                Some(UNSUPPORTED) => Err(Error::Unsupported { driver: "hook", verb: action.verb() }),
                _ => {
                    // The excerpt could cut a secret in two, and the agent would then not find it.
                    exit.stderr = conceal(&exit.stderr, &json!(action));
                    Err(exit.failure())
                }
            }
        })
    }
}
