//! Keeps the hosts of the availability zone that was asked for.

use super::quote;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Zone {
    /// The zone of a host that no aggregate puts in one.
    pub default: String,
}

impl Filter for Zone {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let Some(wanted) = instance.request().availability_zone.as_deref() else { return Ok(()) };
        let mut zones = host.metadata("availability_zone").peekable();
        let passes =
            if zones.peek().is_none() { self.default == wanted } else { zones.any(|zone| zone == wanted) };
        if passes {
            Ok(())
        } else {
            Err(Refusal::because(format!("outside the availability zone {}", quote([wanted]))))
        }
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, instance.request().availability_zone.as_ref())
    }
}
