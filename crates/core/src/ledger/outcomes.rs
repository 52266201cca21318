//! What became of each request, so that a redelivery can repeat it.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Delegated, HostId, Intent, Position, Refused, Stage};
use crate::model::{Name, RequestId, RequestKey, is_default};

/// How many outcomes are kept after their last claim has ended. A batch counts once for each instance.
const ENDED_KEPT: usize = 100_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// Where its latest decision stands.
    pub position: Position,
    #[serde(skip_serializing_if = "is_default")]
    pub request_id: Option<RequestId>,
    #[serde(skip_serializing_if = "is_default")]
    pub intent: Intent,
    /// The host that a move leaves.
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<HostId>,
    #[serde(skip_serializing_if = "is_default")]
    pub slots: SmallVec<[Slot; 1]>,
    #[serde(skip_serializing_if = "is_default")]
    pub refused: Option<Box<Refused>>,
    /// Slots whose cast found no queue, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub returned: Vec<Slot>,
    #[serde(skip_serializing_if = "is_default", rename = "spread")]
    pub delegated: Option<Box<Delegated>>,
    /// Where it was last given as the answer to a copy of its request, after it had ended.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) retold_at: Position,
    /// How many of its claims have not ended.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) live: u32,
}

/// One instance's host within an outcome.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub instance: Name,
    pub host: HostId,
    /// Where the decision that made it stands.
    pub position: Position,
    pub attempt: u32,
    /// Its cast may have been sent more than once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) repeated: bool,
}

impl Outcome {
    /// The slots that came back from the latest decision, and so await another.
    pub fn reopened(&self) -> impl Iterator<Item = &Slot> {
        self.returned.iter().filter(|slot| slot.position == self.position)
    }

    pub(super) fn hosts_mut(&mut self) -> impl Iterator<Item = &mut HostId> {
        self.slots.iter_mut().chain(&mut self.returned).map(|slot| &mut slot.host).chain(&mut self.source)
    }

    /// Whether some of its instances await another decision, and no child owes an answer.
    pub fn is_open(&self) -> bool {
        let has_pending = self.delegated.as_deref().is_some_and(Delegated::has_pending);
        (has_pending || self.reopened().next().is_some()) && !self.is_waiting()
    }

    /// Whether a child owes an answer.
    pub fn is_waiting(&self) -> bool {
        self.delegated.as_deref().is_some_and(Delegated::is_waiting)
    }

    /// How many of its instances have a host, here or in a child.
    pub fn placed(&self) -> usize {
        self.slots.len() + self.delegated.as_ref().map_or(0, |delegated| delegated.placements().count())
    }

    /// Whether a commit left instances over at once, and so had no casts or orders of its own.
    pub fn has_casts_behind(&self) -> bool {
        self.stage() == Stage::Committed
            && self.is_open()
            && self.returned.is_empty()
            && self.delegated.as_ref().is_some_and(|delegated| delegated.shares.is_empty())
    }

    pub fn stage(&self) -> Stage {
        self.delegated.as_ref().map_or(Stage::Plain, |delegated| delegated.stage)
    }

    pub fn has_ended(&self) -> bool {
        self.is_done() && !self.is_open()
    }

    /// Whether it has no claim here, and nothing under way in the tree.
    fn is_done(&self) -> bool {
        self.live == 0 && self.delegated.as_deref().is_none_or(Delegated::is_finished)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    /// Boxed, because a table's spare buckets would otherwise outweigh its contents.
    pub(super) by_request: HashMap<RequestKey, Box<Outcome>>,
    /// Oldest first. The position tells an outcome from a later one under the same key.
    pub(super) ended: VecDeque<(RequestKey, Position)>,
}

impl Outcomes {
    pub fn len(&self) -> usize {
        self.by_request.len()
    }

    pub fn get(&self, request: RequestKey) -> Option<&Outcome> {
        self.by_request.get(&request).map(Box::as_ref)
    }

    pub fn oldest_first(&self) -> Vec<(RequestKey, &Outcome)> {
        let mut all: Vec<_> =
            self.by_request.iter().map(|(&request, outcome)| (request, &**outcome)).collect();
        all.sort_by_cached_key(|(request, outcome)| (outcome.position, *request));
        all
    }

    pub fn get_mut(&mut self, request: RequestKey) -> Option<&mut Outcome> {
        self.by_request.get_mut(&request).map(Box::as_mut)
    }

    /// Lets `decide` write a request's outcome, starting from a blank one if the last has ended.
    pub fn record(&mut self, request: RequestKey, decide: impl FnOnce(&mut Outcome)) {
        let outcome = self.by_request.entry(request).or_default();
        if outcome.has_ended() {
            **outcome = Outcome::default();
        }
        decide(outcome);
        if outcome.is_done() {
            self.retire_if_done(request);
        }
    }

    pub fn claim_ended(&mut self, request: RequestKey) {
        let Some(outcome) = self.get_mut(request).filter(|outcome| outcome.live > 0) else { return };
        outcome.live -= 1;
        self.retire_if_done(request);
    }

    /// Puts an outcome that has just changed in line to be dropped, if that was its end.
    pub fn retire_if_done(&mut self, request: RequestKey) {
        let Some(outcome) = self.get(request).filter(|outcome| outcome.is_done()) else { return };
        let position = outcome.position;
        // However large it is, it must not push out itself, or all that its worker has yet to answer.
        let weight = outcome.placed().clamp(1, ENDED_KEPT / 10);
        self.ended.extend(std::iter::repeat_n((request, position), weight));
        while self.ended.len() > ENDED_KEPT
            && let Some((oldest, position)) = self.ended.pop_front()
        {
            if self.get(oldest).is_some_and(|outcome| outcome.position == position) {
                self.by_request.remove(&oldest);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ended_batches_are_kept_by_their_instances_and_not_by_their_number() {
        let slot = Slot {
            instance: "vm".into(),
            host: HostId::from_index(0),
            position: 0,
            attempt: 1,
            repeated: false,
        };
        let mut outcomes = Outcomes::default();
        for number in 0..30 {
            outcomes
                .record(RequestKey::of(&[number]), |outcome| outcome.slots = vec![slot.clone(); 5000].into());
        }
        assert_eq!(outcomes.len(), ENDED_KEPT / 5000);
        assert!(outcomes.get(RequestKey::of(&[29])).is_some());
    }
}
