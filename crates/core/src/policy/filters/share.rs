//! Keeps one worker's share of the hosts, so that racing workers stop wanting the same one.

use super::require;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

/// One of `parts` even and disjoint shares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct HostPartition {
    pub part: usize,
    pub parts: usize,
}

impl Filter for HostPartition {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        require(host.view.id.index() % self.parts == self.part, "in another worker's share")
    }

    fn scope(&self, _: &Instance, key: &mut ClassKey) -> Scope {
        key.push(self);
        Scope::Profile
    }
}
