//! The call that tells what the evacuation of a host has done, or would do.

use serde::{Deserialize, Serialize};

use crate::model::{Name, is_default};
use crate::wire::lenient;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GetEvacuation {
    #[serde(deserialize_with = "lenient::name")]
    pub host: Name,
    /// Answer as if the host were declared down and evacuated now.
    #[serde(deserialize_with = "lenient::flag")]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize)]
pub struct EvacuationReply {
    /// The highest priority comes first.
    pub instances: Vec<Evacuee>,
    /// Those that were moving, and whose other host has yet to say whether it has them.
    pub undecided: Vec<Name>,
}

/// An instance that a host has lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evacuee {
    pub id: Name,
    pub name: Option<Name>,
    pub project_id: Option<Name>,
    pub flavor: Option<Name>,
    pub priority: i32,
    pub starts_from: BootSource,
    /// The launch arguments that its build lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing: Vec<Name>,
    pub state: EvacueeState,
    pub host: Option<Name>,
    /// Why it waits, has failed, or stays lost.
    pub reason: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BootSource {
    OwnDisk,
    /// The disk that its new host has kept from an earlier stay.
    OldDisk,
    Volume,
    Image,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvacueeState {
    /// No host has been sought for it yet.
    Queued,
    /// It waits for room.
    Waiting,
    Building,
    Built,
    /// Its builds have failed.
    Failed,
    /// It has not been evacuated, or cannot be.
    Lost,
}
