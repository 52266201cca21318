//! What workers journal of Nova and Placement. These types are a stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Aggregate, Position};
use crate::model::{Name, Platform, Profile, Readings, RequestKey, is_default};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MirrorOp {
    /// It is lost if any node was passed over, and the others stand even so.
    Nodes(NodeUpdates),
    /// `None` deletes one.
    Aggregates(Vec<(Name, Option<Aggregate>)>),
    /// Placement has the allocations of the outcome at `position`. It holds if the claims still stand.
    Allocated { request: RequestKey, position: Position, selections: Name },
    /// These claims came to nothing. It is lost if they are the request's own, and another copy of it has had them
    /// allocated meanwhile, unless Nova has abandoned their servers.
    Withdraw {
        request: RequestKey,
        claims: Vec<ClaimRef>,
        #[serde(default, skip_serializing_if = "is_default")]
        is_abandoned: bool,
    },
}

/// One claim of an instance, and no later one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimRef {
    pub instance: Name,
    /// `None` stands for the instance as a node lists it.
    pub position: Option<Position>,
}

/// What one reading of a cell has found changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeUpdates {
    /// Where the reader's ledger stood when it began. A node that has changed since is passed over, because
    /// nothing says which of the two readings is the newer.
    pub read_at: Position,
    /// A claim that a node has taken the cells of gets the fullest of the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub packs_cells: bool,
    /// The cell, if all its nodes were read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_cell: Option<Name>,
    pub platforms: Vec<Arc<Platform>>,
    pub nodes: Vec<MirroredNode>,
    /// The host and the node of each that Nova no longer has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gone: Vec<(Name, Name)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MirroredNode {
    pub host: Name,
    pub node: Name,
    /// Its place in [`NodeUpdates::platforms`].
    pub platform: usize,
    pub profile: Profile,
    pub readings: Readings,
    #[serde(skip_serializing_if = "is_default")]
    pub is_silent: bool,
    /// The instances that its host has, and that the ledger lacks there.
    #[serde(skip_serializing_if = "is_default")]
    pub arrived: Vec<Name>,
    /// The instances that have left it, and the claims on it that have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: Vec<ClaimRef>,
    /// The claims of moves that its figures now count. They last, for the sake of their server groups.
    #[serde(skip_serializing_if = "is_default")]
    pub counted: Vec<ClaimRef>,
    /// The claims that its figures may or may not count yet.
    #[serde(skip_serializing_if = "is_default")]
    pub landing: Vec<ClaimRef>,
}
