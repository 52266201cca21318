//! Puts into words why an instance is on its host.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ClusterView;
use crate::ledger::{Choice, MAX_COUNTED, Manner, WeigherTag};
use crate::model::{COMPUTE, Name};

/// A [`Choice`], with its names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Why {
    /// How many hosts passed the filters. Counting stops at 1,000.
    pub passed: u16,
    pub manner: Manner,
    pub runner_up: Option<Name>,
    /// By how much its weight was ahead of the runner-up's.
    pub lead: f64,
    /// Those that did most for that lead, as far as they are still in use.
    pub weighers: Vec<Name>,
}

impl ClusterView<'_> {
    pub fn why(self, choice: Choice) -> Why {
        let weighings = &self.policy.pipeline(COMPUTE).weighings;
        let name_of = |tag: &WeigherTag| {
            weighings.iter().find(|it| WeigherTag::of(&it.name) == *tag).map(|it| Name::from(&*it.name))
        };
        let runner_up = choice.runner_up.and_then(|id| self.ledger().hosts().get(id.index()));
        Why {
            passed: choice.passed,
            manner: choice.manner,
            runner_up: runner_up.filter(|host| !host.is_forgotten()).map(|host| host.name.clone()),
            lead: f64::from(choice.lead_milli) / 1e3,
            weighers: choice.weighers.iter().filter_map(name_of).collect(),
        }
    }

    /// The choice that brought an instance to the host that has it now, if one did.
    pub fn choice_of(self, instance: &str) -> Option<Choice> {
        let ledger = self.ledger();
        let home = ledger.view().home(instance, &[])?;
        let outcome = ledger.outcome(ledger.host(home).guest(instance)?.claim?.request)?;
        outcome.slots.iter().find(|slot| slot.host == home && *slot.instance == *instance)?.choice
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tried = match self.manner {
            Manner::All => "",
            Manner::Some => ", of those that were tried first",
            Manner::Solver => return write!(f, "a solver chose it, for a batch of requests as a whole"),
        };
        match self.passed {
            ..=1 => return write!(f, "it was the only host that passed{tried}"),
            MAX_COUNTED.. => write!(f, "{MAX_COUNTED} hosts or more passed{tried}")?,
            passed => write!(f, "{passed} hosts passed{tried}")?,
        }
        let other = self.runner_up.as_deref().unwrap_or("the next best");
        if self.lead < 0.0 {
            write!(f, "; it was drawn from the best few, {:.3} behind {other}", -self.lead)
        } else if self.lead == 0.0 && self.weighers.is_empty() {
            write!(f, "; it tied with {other}")
        } else {
            match self.lead {
                0.0 => write!(f, "; it was ahead of {other} by under 0.001")?,
                lead => write!(f, "; it was ahead of {other} by {lead:.3}")?,
            }
            if self.weighers.is_empty() {
                Ok(())
            } else {
                write!(f, ", through {}", self.weighers.join(" and "))
            }
        }
    }
}
