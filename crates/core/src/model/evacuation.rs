//! What the new host of an instance is told of the dead host that it replaces.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Name, is_default};

/// After this many hosts have failed to build it, the fault is likely its own, and it waits for its old host.
const MAX_FAILED_HOSTS: usize = 3;

/// Marks a build as that of an instance whose host was declared down.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evacuation {
    /// The host that had the instance.
    pub from: Name,
    /// The shared storage that holds its disk. Without it, the guest is built from its image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: Option<Name>,
    /// The guest was off, and stays so.
    #[serde(rename = "stopped", default, skip_serializing_if = "is_default")]
    pub is_stopped: bool,
    /// The hosts that have failed to build it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_on: BTreeSet<Name>,
}

impl Evacuation {
    /// Whether only the host that still has its disk may be tried.
    pub fn awaits_old_host(&self) -> bool {
        self.failed_on.len() >= MAX_FAILED_HOSTS
    }

    pub fn may_try(&self, host: &str) -> bool {
        !self.failed_on.contains(host) && (!self.awaits_old_host() || *host == *self.from)
    }

    pub fn has_hosts_to_try(&self) -> bool {
        !self.awaits_old_host() || self.may_try(&self.from)
    }
}
