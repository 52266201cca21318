//! An operator's changes to the fleet, as the journal stores them.

use serde::{Deserialize, Serialize};

use super::{ConfiguredZones, Position};
use crate::model::{Name, Properties, RequestKey, is_default};

/// A request that carries an admin change. It has an outcome like any other, or its redelivery could undo
/// a later admin change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AdminRequest {
    pub request: RequestKey,
    /// See [`super::Decision::follows`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: Option<Position>,
    #[serde(rename = "edict")]
    pub admin_change: AdminChange,
    /// If present, a change to an aggregate holds only if it keeps the availability zones sound.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zones: Option<ConfiguredZones>,
}

/// All of it holds, or none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminChange {
    /// The reason may be empty.
    Disable {
        hosts: Vec<Name>,
        reason: Name,
    },
    Enable {
        hosts: Vec<Name>,
    },
    Forget {
        hosts: Vec<Name>,
    },
    CreateAggregate(Amendment),
    AmendAggregate(Amendment),
    DeleteAggregate {
        name: Name,
    },
}

/// Changes to one aggregate's hosts and metadata.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Amendment {
    pub name: Name,
    pub add: Vec<Name>,
    pub remove: Vec<Name>,
    pub set: Properties,
    pub unset: Vec<Name>,
}
