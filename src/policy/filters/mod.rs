//! The built-in filters.

mod capacity;
mod disabled;
mod force_hosts;
mod ignore_hosts;
mod retry;
mod share;
mod silent;

pub use share::Share;

use super::Rule;
use crate::ledger::fit::STANDARD;
use crate::model::Refusal;

/// The checks that no setting turns off, other than capacity.
pub fn always_first() -> Vec<Rule> {
    vec![
        Rule::always("liveness", silent::Silent),
        Rule::always("disabled", disabled::Disabled),
        Rule::always("ignore_hosts", ignore_hosts::IgnoreHosts),
        Rule::always("force_hosts", force_hosts::ForceHosts),
        Rule::always("retry", retry::Retry),
    ]
}

/// Capacity comes last, so that "most free" in a reason speaks of hosts that were otherwise right.
pub fn always_last() -> Vec<Rule> {
    let mut rules = vec![Rule::always("custom resources", capacity::Custom)];
    rules.extend(
        (0..STANDARD.len()).map(|at| Rule::always(&STANDARD[at].to_string(), capacity::Standard(at))),
    );
    rules
}

/// Passes a host if `passes`, or else refuses it for a cause that has no figures.
fn require(passes: bool, cause: &'static str) -> Result<(), Refusal> {
    if passes { Ok(()) } else { Err(Refusal::because(cause)) }
}
