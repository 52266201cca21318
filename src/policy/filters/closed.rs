//! Drops hosts whose last report no longer counts: after a break in the journal, or `host down`.

use super::require;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Closed;

impl Filter for Closed {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        require(!host.view.host.closed, "closed until they report again")
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
