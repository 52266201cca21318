//! An operator's call to clear away what a host has kept of the instances that it lost.

use serde::{Deserialize, Serialize};

use crate::model::Name;
use crate::wire::lenient;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClearLeftovers {
    #[serde(deserialize_with = "lenient::name")]
    pub host: Name,
    #[serde(deserialize_with = "lenient::flag")]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Leftover {
    pub id: Name,
    pub fate: LeftoverFate,
    /// The host that now has the instance, if that is in this zone.
    pub lives_on: Option<Name>,
}

/// What has become of a leftover's instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftoverFate {
    Elsewhere,
    Deleted,
    /// It was released, or has vanished from its host. Its shared disk stays.
    Released,
    /// It waits for room.
    Waiting,
    /// It is lost or has failed, and no host has it.
    Lost,
    /// It is being built or moved, its host is out of touch, or the zone is recovering.
    Unsettled,
}

impl LeftoverFate {
    /// In the other cases the leftover may be the instance's last disk.
    pub fn allows_clearing(self) -> bool {
        matches!(self, Self::Elsewhere | Self::Deleted | Self::Released)
    }
}
