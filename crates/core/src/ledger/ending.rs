//! The calls that end claims, as the journal stores them.

use serde::{Deserialize, Serialize};

use super::{Position, Tick};
use crate::model::{Access, Failure, Name, RequestKey, is_default};

/// A request that ends claims. It has an outcome like any other, or its redelivery could end the
/// claims of instances that were made again since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub request: RequestKey,
    /// See [`super::Decision::follows`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: Option<Position>,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// An instance is gone from one host, or from all.
    Release {
        instance: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        host: Option<Name>,
        #[serde(default, skip_serializing_if = "is_default")]
        access: Access,
        #[serde(default, skip_serializing_if = "is_default")]
        meant: Meant,
    },
    /// A host has carried out the delete that was cast at `position`, or has lost the guest that was cast there.
    Deleted { instance: Name, host: Name, position: Position },
    /// A move is to be called off.
    CancelMove {
        instance: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        access: Access,
    },
    /// An operator has made sure that a host runs nothing. The outcome's slots are what was lost, and
    /// what was moving and may be, each with the other end of its move.
    HostDown {
        host: Name,
        /// What it has lost is to be built again.
        #[serde(default, skip_serializing_if = "is_default")]
        evacuate: bool,
    },
}

/// What came of the leader's fencing of a host. It counts only if the host has been silent since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fencing {
    pub host: Name,
    /// The tick of its last report.
    pub heard_at: Tick,
    /// Absent if the host is off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
}

/// Which build of its id a release is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meant {
    /// Whichever has the id, as in a record of format 1.
    #[default]
    Any,
    /// The caller does not say. It is an earlier one, if that has had no release.
    Unnamed,
    /// The caller does not say, and a parent zone knows of such an earlier one.
    Earlier,
    /// One that was cast at this position, or before it.
    UpTo(Position),
}
