//! The moves and resizes that are under way, and those that have lately ended. These types are a stored format.
//!
//! Both ends of a move hold room until a host gives evidence of where the guest is. [`MoveState::after`] has
//! every transition, and `fold/moves.rs` what each does to the claims.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Now, Position, Tick};
use crate::model::hardware::Assignment;
use crate::model::{Failure, InstanceSpec, Labels, Name, Resources, is_default};

/// How long a move that has ended can still be asked about.
const ENDED_KEPT_TICKS: Tick = 600;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Move {
    /// The position of its claim on the destination, by which casts name it.
    pub position: Position,
    /// Unknown if no report lists the instance, and the caller named no host.
    pub source: Option<Name>,
    /// For a resize in place, this is the source.
    pub destination: Name,
    pub state: MoveState,
    /// When it came into its state, or one of its hosts last came back from a silence.
    pub since: Tick,
    /// Present while a destination that confirms moves has the guest's size to change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resize: Option<Box<Resize>>,
    /// Why it is being called off, or has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// The other moves of its position take instances that must share its host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_together: bool,
    /// Its source lost the guest before any report showed it as built, so a reschedule may follow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_unbuilt: bool,
    /// The guest was off when the move began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_stopped: bool,
}

/// A guest may end a resize with either size, so until then it is charged the larger of each amount.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resize {
    pub from: (Arc<InstanceSpec>, Option<Labels>),
    pub to: (Arc<InstanceSpec>, Option<Labels>),
    /// Whether the guest is to run afterwards. Its source says so once it has sent it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Option<bool>,
    /// See [`Self::is_one_way`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_one_way: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MoveState {
    /// Its hosts may do nothing before they have asked, so it can be ended without their word.
    Requested,
    /// The source may be sending the guest.
    Sending,
    /// The source is being told to stop.
    Cancelling,
    /// The source no longer lists the guest, and the destination does not yet.
    Departed,
    /// The source was declared down, so only the destination can tell whether the guest got away.
    SourceDown,
    /// The destination was declared down, so only the source can tell whether the guest is still there.
    DestinationDown,
    /// The guest is on the destination, which is changing its size.
    Resizing,
    Done,
    Failed,
}

/// What can happen to a move.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transition {
    Begin,
    Cancel,
    /// The source has not sent the guest, and never will.
    Stay,
    Depart,
    FenceSource,
    FenceDestination,
    /// The destination has the guest.
    Arrive,
    /// The destination has not got the guest, and nothing can still bring it.
    Miss,
}

impl MoveState {
    /// The next state, unless the transition means nothing in this one.
    fn after(self, transition: Transition, is_in_place: bool, resizes: bool) -> Option<Self> {
        use MoveState::*;
        use Transition::*;
        Some(match (self, transition) {
            (Requested, Begin) if is_in_place => Resizing,
            (Requested, Begin) => Sending,
            (Requested, Cancel | Stay | Depart | FenceSource | FenceDestination) => Failed,
            (Sending, Cancel) => Cancelling,
            (Sending | Cancelling, Depart) => Departed,
            (Sending | Cancelling | Departed, FenceSource) => SourceDown,
            (Sending | Cancelling, FenceDestination) => DestinationDown,
            (Sending | Cancelling | Departed | SourceDown | DestinationDown, Stay) => Failed,
            (DestinationDown, Depart | FenceSource) | (Departed | SourceDown, Miss) => Failed,
            (Requested | Sending | Cancelling | Departed | SourceDown, Arrive) if resizes => Resizing,
            (Requested | Sending | Cancelling | Departed | SourceDown, Arrive) => Done,
            _ => return None,
        })
    }

    /// Whether the guest has left its source, or may have.
    pub(super) fn has_left(self) -> bool {
        matches!(self, Self::Departed | Self::SourceDown | Self::Resizing | Self::Done)
    }

    /// Whether one end was declared down, and the other has yet to say whether it has the guest.
    pub fn is_undecided(self) -> bool {
        matches!(self, Self::SourceDown | Self::DestinationDown)
    }

    pub fn is_under_way(self) -> bool {
        !matches!(self, Self::Done | Self::Failed)
    }
}

/// A host's word of a move, or the leader's finding.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MoveStep {
    /// The hosts are ready, and ask whether they may begin.
    Begin,
    /// The move is to be called off, if that can still be done.
    Cancel { failure: Failure },
    /// The source has not sent the guest, and never will for this move.
    Stay { failure: Failure },
    /// The source has sent a guest that is to be resized. A worker records it, from `instance_moved`.
    #[schemars(skip)]
    Sent { start: bool },
    /// The destination has looked, and has no such guest.
    Miss,
    /// The destination has the guest, and has done all that it will.
    Finish {
        /// The guest's size, unless it was resized as asked.
        #[serde(default, skip_serializing_if = "is_default")]
        #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
        kept_size: Option<Resources>,
        /// With `kept_size`, the guest's cells and devices, since a resize may change nothing else.
        #[serde(default, skip_serializing_if = "is_default")]
        #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
        kept_assignment: Option<Arc<Assignment>>,
        /// What went wrong, if anything.
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
    },
}

impl Move {
    pub fn is_one_way(&self) -> bool {
        self.resize.as_ref().is_some_and(|resize| resize.is_one_way)
    }

    pub fn is_in_place(&self) -> bool {
        self.source.as_ref() == Some(&self.destination)
    }

    pub fn is_from(&self, host: &str) -> bool {
        self.source.as_deref() == Some(host)
    }

    /// The state that a transition would lead to, if any.
    pub fn after(&self, transition: Transition) -> Option<MoveState> {
        self.state.after(transition, self.is_in_place(), self.resize.is_some())
    }
}

impl Resize {
    /// Whether a guest that leaves its host to be resized can never run with its old size again. Its old cells and
    /// devices stay behind, and the host of a pinned flavor may have no CPU for a shared one. So only the new size
    /// is claimed, and if the resize fails the guest stays stopped until its host has given it that.
    pub fn is_one_way(from: &InstanceSpec, to: &InstanceSpec) -> bool {
        from.needs.is_some() || to.needs.is_some()
    }

    /// The spec that the guest is charged until the resize ends.
    pub(super) fn room(&self) -> Arc<InstanceSpec> {
        let mut room = self.to.0.clone();
        if !self.is_one_way {
            Arc::make_mut(&mut room).size.raise_to(&self.from.0.size);
        }
        room
    }
}

/// Each instance's latest move.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Moves(BTreeMap<Name, Move>);

impl Moves {
    pub fn latest(&self, instance: &str) -> Option<&Move> {
        self.0.get(instance)
    }

    /// An instance's move, if that is under way.
    pub fn get(&self, instance: &str) -> Option<&Move> {
        self.latest(instance).filter(|it| it.state.is_under_way())
    }

    /// The move that a cast of this position is about, if it is under way.
    pub fn at(&self, instance: &str, position: Position) -> Option<&Move> {
        self.get(instance).filter(|it| it.position == position)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Name, &Move)> {
        self.0.iter()
    }

    pub fn under_way(&self) -> impl Iterator<Item = (&Name, &Move)> {
        self.0.iter().filter(|(_, it)| it.state.is_under_way())
    }

    pub(super) fn insert(&mut self, instance: Name, new: Move) {
        self.0.insert(instance, new);
    }

    /// Marks the moves of a position as those of instances that must share a host.
    pub(super) fn tie(&mut self, position: Position) {
        self.0.values_mut().filter(|it| it.position == position).for_each(|it| it.is_together = true);
    }

    /// The moves that go together with an instance's, whether or not they have ended.
    pub(super) fn fellows(&self, instance: &str) -> Vec<(Name, MoveState)> {
        let Some(own) = self.latest(instance).filter(|it| it.is_together) else { return Vec::new() };
        let others = self.0.iter().filter(|(id, it)| it.position == own.position && ***id != *instance);
        others.map(|(id, it)| (id.clone(), it.state)).collect()
    }

    /// Returns whether the instance has a resize under way.
    pub(super) fn note_sent(&mut self, instance: &str, start: bool) -> bool {
        let Some(resize) = self.0.get_mut(instance).and_then(|it| it.resize.as_mut()) else { return false };
        resize.start = Some(start);
        true
    }

    pub(super) fn note_left_unbuilt(&mut self, instance: &str) {
        self.0.get_mut(instance).into_iter().for_each(|it| it.left_unbuilt = true);
    }

    pub(super) fn forget(&mut self, instance: &str) {
        self.0.remove(instance);
    }

    /// The first reason stands, since the later ones follow from it.
    pub(super) fn enter(&mut self, instance: &str, state: MoveState, failure: Option<Failure>, tick: Tick) {
        let Some(it) = self.0.get_mut(instance) else { return };
        (it.state, it.since) = (state, tick);
        it.failure = match state {
            MoveState::Cancelling | MoveState::DestinationDown | MoveState::Failed => {
                it.failure.take().or(failure)
            }
            _ => None,
        };
        if !state.is_under_way() {
            it.resize = None;
        }
    }

    /// A host's casts may have waited in its queue while it was silent, so that time does not count.
    pub(super) fn restart_waits(&mut self, host: &str, tick: Tick) {
        let under_way = self.0.values_mut().filter(|it| it.state.is_under_way());
        under_way.filter(|it| it.is_from(host) || *it.destination == *host).for_each(|it| it.since = tick);
    }

    pub(super) fn forget_old(&mut self, now: Now) {
        self.0.retain(|_, it| it.state.is_under_way() || !now.has_passed(ENDED_KEPT_TICKS, it.since));
    }
}
