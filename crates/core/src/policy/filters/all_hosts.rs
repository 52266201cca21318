//! Passes every host.

use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct AllHosts;

impl Filter for AllHosts {
    fn check(&self, _: &Host, _: &Instance) -> Result<(), Refusal> {
        Ok(())
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Nothing
    }
}
