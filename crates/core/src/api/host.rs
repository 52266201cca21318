//! An operator's calls about hosts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::HostSnapshot;
use crate::model::Name;
use crate::plan::roster::{HostRow, HostState};
use crate::wire::lenient;

/// `probe_host` waits until the host's last report is this old, since a node that ignores the question
/// still reports by itself, every ten seconds by default.
pub const PROBE_TIME: Duration = Duration::from_secs(15);

/// Asks for one page of hosts. A host must meet every filter that is given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListHosts {
    #[serde(deserialize_with = "lenient::optional_name")]
    pub host: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub aggregate: Option<Name>,
    pub state: Option<HostState>,
    #[serde(rename = "dossiers", deserialize_with = "lenient::flag")]
    pub with_host_snapshots: bool,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub marker: Option<Name>,
}

/// An item of the reply to `list_hosts`, and a line of `hosts --json`.
#[derive(Serialize, Deserialize)]
pub struct HostEntry {
    #[serde(flatten)]
    pub row: HostRow,
    #[serde(skip_serializing_if = "Option::is_none", rename = "dossier")]
    pub host_snapshot: Option<HostSnapshot>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ShowHost {
    #[serde(deserialize_with = "lenient::name")]
    pub host: Name,
}

/// Asks a host for a report, and says whether one came.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeHost {
    #[serde(deserialize_with = "lenient::name")]
    pub host: Name,
}

#[derive(Serialize, Deserialize)]
pub struct ProbeReply {
    pub answered: bool,
}

/// Ends the claims of a host that has been fenced.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostDown {
    /// A worker reads it by itself.
    #[serde(skip_deserializing)]
    pub host: Name,
    /// Build what it has lost again, on other hosts.
    #[serde(deserialize_with = "lenient::flag")]
    pub evacuate: bool,
}

/// How long `host_down` waits to learn the fate of the instances that were moving.
pub const HOST_DOWN_TIME: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct HostDownReply {
    pub host: Name,
    /// The ids of the instances that it had, and that no other host has.
    pub lost: Vec<Name>,
    /// Those that were moving, and whose other host has yet to say whether it has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undecided: Vec<Name>,
    /// By id, for those of both lists that have a name or a flavor.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<Name, NameAndFlavor>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NameAndFlavor {
    pub name: Option<Name>,
    pub flavor: Option<Name>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DisableHosts {
    #[serde(deserialize_with = "lenient::names")]
    pub hosts: Vec<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub reason: Option<Name>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EnableHosts {
    #[serde(deserialize_with = "lenient::names")]
    pub hosts: Vec<Name>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ForgetHosts {
    #[serde(deserialize_with = "lenient::names")]
    pub hosts: Vec<Name>,
}
