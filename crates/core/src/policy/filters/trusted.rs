//! Keeps the hosts whose level of trust is the one in the extra spec `trust:trusted_host`.
//!
//! A host's own claim to be trusted proves nothing, so the level comes from its aggregates and not from its
//! report.

use super::quote;
use crate::model::{Name, Refusal};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Trusted;

fn wanted<'a>(instance: &Instance<'a>) -> Option<&'a Name> {
    instance.request().flavor.extra_specs.get("trust:trusted_host").filter(|level| !level.trim().is_empty())
}

impl Filter for Trusted {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let Some(wanted) = wanted(instance) else { return Ok(()) };
        let is_wanted = |level: &str| level.eq_ignore_ascii_case(wanted.trim());
        let mut levels = host.metadata("trusted_host").peekable();
        let passes = if levels.peek().is_none() { is_wanted("unknown") } else { levels.all(is_wanted) };
        if passes { Ok(()) } else { Err(Refusal::because(format!("not attested as {}", quote([wanted])))) }
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, wanted(instance))
    }
}
