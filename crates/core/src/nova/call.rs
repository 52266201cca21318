//! One `select_destinations`. It holds no secret.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Group, Traits};
use crate::model::{Name, Request};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Call {
    /// Its instances are the servers' uuids. Its size is left to the [`super::Demand`].
    pub request: Request,
    pub user_id: Name,
    pub destination: Destination,
    /// The groups of its ports, accelerators and devices, by suffix.
    pub groups: BTreeMap<Name, Group>,
    pub root_traits: Traits,
    pub same_subtree: Vec<Vec<Name>>,
    /// The ids of the PCI requests that are its flavor's, and not a port's.
    pub alias_request_ids: BTreeSet<Name>,
    pub disk_format: Option<Name>,
    pub is_root_on_volume: bool,
    pub networks: Vec<Network>,
    /// Nova's object, which goes back in the limits.
    pub network_metadata: Option<Value>,
    /// Where the conductor saw the members of its server group.
    pub group_hosts: BTreeSet<Name>,
    pub is_rebuild: bool,
    pub returns_objects: bool,
    pub returns_alternates: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Destination {
    pub host: Option<Name>,
    pub node: Option<Name>,
    /// The cell that the server is in. Only a move has one.
    pub cell: Option<Name>,
    pub allows_other_cells: bool,
    /// The uuids of aggregates. A host must be in one of each set.
    pub aggregates: Vec<BTreeSet<Name>>,
    pub forbidden_aggregates: BTreeSet<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Network {
    Port(Name),
    Network(Name),
}

impl Call {
    /// Whether the servers exist, and may hold allocations that are to stay.
    pub fn is_move(&self) -> bool {
        self.destination.cell.is_some() || !self.request.ignore_hosts.is_empty()
    }

    /// The host and the node that it asks for or forces.
    pub fn target(&self) -> (Option<&Name>, Option<&Name>) {
        let (Destination { host, node, .. }, request) = (&self.destination, &self.request);
        (host.as_ref().or(request.force_hosts.first()), node.as_ref().or(request.force_nodes.first()))
    }

    pub fn has_target(&self) -> bool {
        self.target() != (None, None)
    }
}
