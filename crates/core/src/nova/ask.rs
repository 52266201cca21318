//! What a worker asks of OpenStack's services, and what they answer. Whoever drives it does the asking.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Candidates, Catalog, Network, Query, Server, Share};
use crate::model::{Name, Profile, Readings};

/// Names an ask. A worker never uses one twice.
pub type AskId = u64;

/// Each has one answer, of the same name, or an [`Outage`].
#[derive(Debug, Clone, PartialEq)]
pub enum Ask {
    Catalog,
    Networks {
        networks: Vec<Network>,
        with_segments: bool,
    },
    /// Those of these servers that a cell has or has had.
    Servers {
        cell: Name,
        ids: Vec<Name>,
    },
    /// A cell's nodes, or those with these uuids. The lists of instances must be read after the nodes.
    Nodes {
        cell: Name,
        only: Option<Vec<Name>>,
    },
    /// Placement's candidates, or those in the trees of these providers.
    Candidates {
        query: Arc<Query>,
        only: Option<Vec<Name>>,
    },
    /// What each server holds, in order.
    Held {
        servers: Vec<Name>,
        /// The roots of trees whose providers are to be left out of [`Held::kept`].
        without: Vec<Name>,
    },
    /// Replaces the allocations of all these servers, or of none.
    Allocate(BTreeMap<Name, Consumer>),
    /// Whether Nova has buried or deleted a new server, and so waits for no host.
    IsAbandoned(Name),
    /// It has no answer.
    Notify {
        phase: Phase,
        call: Sealed,
    },
}

#[derive(Debug, Clone)]
pub enum Answer {
    Catalog(Catalog),
    Networks(NetworkNeeds),
    Servers(Vec<Server>),
    Nodes(Vec<Node>),
    Candidates(Candidates),
    Held(Vec<Held>),
    Allocate(Allocated),
    IsAbandoned(bool),
}

/// A message of Nova's, which holds secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Sealed(pub Bytes);

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sealed(***)")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Start,
    End,
}

/// A compute node, with its service and the instances of its host.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub host: Name,
    pub name: Name,
    pub profile: Profile,
    pub readings: Readings,
    pub is_silent: bool,
    pub instances: Arc<BTreeSet<Name>>,
}

/// What a request's ports and networks ask of a host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NetworkNeeds {
    pub has_remote_managed_port: bool,
    /// For each routed network, the uuids of the aggregates of its segments. It is empty if a segment has none.
    pub segments: Vec<BTreeSet<Name>>,
}

/// A server's allocations in Placement.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Held {
    pub allocations: BTreeMap<Name, Share>,
    /// `None` if it holds nothing.
    pub consumer_generation: Option<i64>,
    /// The allocations outside the trees that were named.
    #[serde(skip)]
    pub kept: BTreeMap<Name, Share>,
}

/// All that a server is to hold, in Placement's words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Consumer {
    pub allocations: BTreeMap<Name, Share>,
    pub consumer_generation: Option<i64>,
    pub project_id: Name,
    pub user_id: Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Allocated {
    Done,
    /// A provider lacks the room, or is gone.
    NoRoom,
    /// A server's generation is another, or a provider changed meanwhile.
    Conflict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Keystone,
    Placement,
    Neutron,
    Conductor,
    /// The broker of a cell, or Nova's own.
    Broker,
}

/// Why an ask got no answer. The particulars are in the log, since a tenant may read this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outage {
    pub service: Service,
    /// The ask was sent, and may yet be carried out.
    pub is_unanswered: bool,
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Keystone => "Keystone",
            Self::Placement => "Placement",
            Self::Neutron => "Neutron",
            Self::Conductor => "a conductor",
            Self::Broker => "a cell's broker",
        })
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.is_unanswered { "gets no answer from" } else { "cannot use" };
        write!(f, "The scheduler {what} {}.", self.service)
    }
}
