//! Drops hosts that ask for no new work, or that an operator has disabled.

use super::require_live;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Disabled;

impl Filter for Disabled {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        require_live(!host.view.host.is_disabled(), "disabled")
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
