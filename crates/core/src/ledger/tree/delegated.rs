//! The part of a request's outcome that lies in child zones, or is held and not yet cast.
//!
//! The request itself is never here. It travels with each order to a child and comes back with each
//! answer, so it is always in some durable queue, and whoever holds it reads the next step from this.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Settlement;
use crate::ledger::{Position, Tick};
use crate::model::{ErrorClass, Name, RefusalCause, is_default};

/// A child that has handed one request back this often offers what it will not take.
const MAX_HAND_BACKS: u32 = 32;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delegated {
    #[serde(skip_serializing_if = "is_default")]
    pub stage: Stage,
    /// A share that came to nothing is dropped.
    #[serde(skip_serializing_if = "is_default")]
    pub shares: Vec<Share>,
    /// The instances that are neither placed, nor with a child, nor refused.
    #[serde(skip_serializing_if = "is_default")]
    pub pending: Vec<Name>,
    /// The attempts that children have used up on instances that they handed back.
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) group: Option<Name>,
    /// By child: how often it has handed the request back, and why it last did.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) hand_backs: BTreeMap<Name, (u32, Name)>,
    /// The child to which the whole request was passed on. That zone has the rest of the outcome.
    #[serde(skip_serializing_if = "is_default")]
    pub relayed_to: Option<Name>,
    /// How many answers children have given. It orders two accounts of the same decision.
    pub(super) answers: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// What it has placed is being built.
    #[default]
    Plain,
    /// What it has placed is claimed, and may not be cast until it is committed.
    Holding,
    Committed,
    /// The parent has taken it back.
    Cancelled,
}

/// Some of a request's instances, in one child's hands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub zone: Name,
    /// The position of the decision that handed it over.
    pub position: Position,
    pub instances: Vec<Name>,
    pub min_count: usize,
    /// The child is to claim room, and cast nothing until it is told to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_hold: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub evicts: bool,
    #[serde(rename = "standing")]
    pub state: ShareState,
    /// When its last order was decided.
    pub(super) since: Tick,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placements: Vec<Remote>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShareState {
    /// The child has yet to answer this order. Nothing else ends the wait.
    Ordered(Verb),
    Held,
    Final,
}

/// What a parent tells a child to do with a share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Place,
    Commit,
    Cancel,
}

/// An instance's host, as one zone tells another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    pub instance: Name,
    pub host: Name,
    /// The zones between the one that speaks and the host, top down. Empty for a host of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Vec<Name>,
}

/// The part of a decision that goes to one child.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub zone: Name,
    pub instances: Vec<Name>,
    pub min_count: usize,
    /// The child may evict spot instances, to reach that count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evicts: bool,
}

/// What a child says of a share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// Its placements are claimed, and not cast.
    #[serde(skip_serializing_if = "is_default")]
    pub is_held: bool,
    pub placements: Vec<Remote>,
    /// Why the share's other instances come back, unless they were cancelled.
    #[serde(skip_serializing_if = "is_default", rename = "rebuff")]
    pub hand_back: Option<HandBack>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HandBack {
    pub reach: Reach,
    pub error: ErrorClass,
    pub reason: Name,
    /// The attempts that those instances have had.
    pub attempts: u32,
    /// As in [`crate::ledger::Refused`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<RefusalCause>,
}

/// How far a child's refusal goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// The room was gone. The child may be asked again.
    Now,
    /// This child would fail the request again.
    Zone,
    /// No other zone may take the instances either.
    Tree,
}

impl Delegated {
    /// Whether any child has yet to answer.
    pub fn is_waiting(&self) -> bool {
        self.orders().next().is_some()
    }

    /// The shares that wait for an answer, each with its order.
    pub fn orders(&self) -> impl Iterator<Item = (&Share, Verb)> {
        self.shares.iter().filter_map(|share| match share.state {
            ShareState::Ordered(verb) => Some((share, verb)),
            ShareState::Held | ShareState::Final => None,
        })
    }

    /// Whether the share that a child was handed at `position` has yet to get its final answer.
    pub fn is_under_way(&self, zone: &str, position: Position) -> bool {
        let mut unfinished = self.shares.iter().filter(|share| share.state != ShareState::Final);
        unfinished.any(|share| *share.zone == *zone && share.position == position)
    }

    /// What the children have placed or hold, each with the child's name.
    pub fn placements(&self) -> impl Iterator<Item = (&Name, &Remote)> {
        self.shares.iter().flat_map(|share| share.placements.iter().map(|remote| (&share.zone, remote)))
    }

    /// Why this request is not to be offered to a child again, if it is not.
    pub fn shuns(&self, zone: &str) -> Option<&Name> {
        self.hand_backs.get(zone).filter(|(count, _)| *count >= MAX_HAND_BACKS).map(|(_, reason)| reason)
    }

    pub fn shuns_any(&self) -> bool {
        self.hand_backs.keys().any(|zone| self.shuns(zone).is_some())
    }

    pub(super) fn note_hand_back(&mut self, zone: &Name, hand_back: &HandBack) {
        let earlier = self.hand_backs.get(zone).map_or(0, |(count, _)| *count);
        let count = if hand_back.reach == Reach::Now { earlier.saturating_add(1) } else { MAX_HAND_BACKS };
        self.hand_backs.insert(zone.clone(), (count, hand_back.reason.clone()));
        self.attempts = self.attempts.max(hand_back.attempts);
    }

    /// Orders the children that hold room for the request to commit it, or to let it go.
    pub(in crate::ledger) fn settle(&mut self, how: Settlement, tick: Tick) {
        let verb = if how == Settlement::Commit { Verb::Commit } else { Verb::Cancel };
        for share in self.shares.iter_mut().filter(|share| share.state == ShareState::Held) {
            (share.state, share.since) = (ShareState::Ordered(verb), tick);
            share.placements.clear();
        }
        self.stage = match how {
            Settlement::Commit => Stage::Committed,
            Settlement::Withdraw => Stage::Plain,
            Settlement::Cancel => Stage::Cancelled,
        };
    }

    pub(in crate::ledger) fn answers(&self) -> u32 {
        self.answers
    }

    pub(in crate::ledger) fn has_pending(&self) -> bool {
        !self.pending.is_empty() && self.stage != Stage::Cancelled
    }

    pub(in crate::ledger) fn is_finished(&self) -> bool {
        self.stage != Stage::Holding && !self.is_waiting() && !self.has_pending()
    }
}
