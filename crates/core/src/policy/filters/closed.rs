//! Drops hosts whose last report no longer counts: after a break in the journal, or `host down`.

use super::require_live;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Closed;

impl Closed {
    pub const CAUSE: &str = "closed until they report again";
}

impl Filter for Closed {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        require_live(!host.view.host.closed, Self::CAUSE)
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
