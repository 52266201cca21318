//! Drops hosts that are marked as down. Silent and disabled ones are always dropped.

use super::require_live;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Compute;

impl Filter for Compute {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        require_live(!host.profile().forced_down, "forced down")
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
