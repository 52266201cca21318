//! What the new host of an instance is told of the dead host that it replaces.

use serde::{Deserialize, Serialize};

use super::{Name, is_default};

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
}
