//! Which rules of a pipeline apply to one of Nova's requests.

use super::Rule;
use super::filters::{CUSTOM_RESOURCES, Placement, Zone};
use crate::model::Narrowing;

/// The only filters that Nova asks about a rebuild. They apply although its host is forced.
const OF_A_REBUILD: [&str; 3] =
    ["ImagePropertiesFilter", "AggregateImagePropertiesIsolation", "IsolatedHostsFilter"];

#[derive(Clone, Copy)]
pub struct UnderNova {
    is_rebuild: bool,
    skips_capacity: bool,
}

impl UnderNova {
    pub fn of(narrowing: &Narrowing) -> Self {
        Self { is_rebuild: narrowing.is_rebuild, skips_capacity: narrowing.skips_capacity }
    }

    pub fn applies(self, rule: &Rule, is_forced: bool) -> bool {
        match &*rule.name {
            Placement::NAME | "closed" | "force_hosts" | "ignore_hosts" => true,
            name if self.is_rebuild => OF_A_REBUILD.contains(&name),
            // Placement answers for the first two, and Nova knows nothing of the others.
            Zone::NAME | "traits" | "spread_by" | "unsupported" => false,
            CUSTOM_RESOURCES | "RAM" | "vCPUs" | "disk" => !self.skips_capacity,
            "liveness" => !is_forced,
            _ => rule.always || !is_forced,
        }
    }
}
