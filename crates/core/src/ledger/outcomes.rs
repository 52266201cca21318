//! What became of each request, so that a redelivery can repeat it.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::fleet::Fleet;
use super::{Choice, Decision, Delegated, HostId, Intent, Position, Refused, Stage, Verdict, Waited};
use crate::model::{Name, RequestId, RequestKey, is_default};

/// How many outcomes are kept after their last claim has ended. A batch counts once for each instance.
const ENDED_KEPT: usize = 100_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// The position of its latest decision.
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
    #[serde(skip_serializing_if = "is_default")]
    pub waited: Option<Waited>,
    /// Placement has its allocations, and Nova may have been told.
    #[serde(skip_serializing_if = "is_default")]
    pub is_allocated: bool,
    /// What Nova was told, as JSON, for as long as any of its claims lasts.
    #[serde(skip_serializing_if = "is_default")]
    pub selections: Option<Name>,
    /// Where it was last given as the answer to a copy of its request, after it had ended.
    #[serde(skip_serializing_if = "is_default")]
    retold_at: Position,
    /// How many of its claims have not ended.
    #[serde(skip_serializing_if = "is_default")]
    live: u32,
}

/// One instance's host within an outcome.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub instance: Name,
    pub host: HostId,
    /// The position of the decision that made it.
    pub position: Position,
    pub attempt: u32,
    /// Its cast may have been sent more than once.
    #[serde(default, skip_serializing_if = "is_default")]
    repeated: bool,
    /// Another request had cast the instance already, so this one has no claim on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) was_present: bool,
    /// Its victims did not leave, so it was given up before any cast of its request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_withdrawn: bool,
    #[serde(default, skip_serializing_if = "is_default", rename = "why")]
    pub choice: Option<Choice>,
}

impl Slot {
    pub(super) fn new(instance: Name, host: HostId, position: Position, attempt: u32) -> Self {
        Self {
            instance,
            host,
            position,
            attempt,
            repeated: false,
            was_present: false,
            was_withdrawn: false,
            choice: None,
        }
    }

    pub(super) fn is_repeated(&self) -> bool {
        self.repeated
    }
}

impl Outcome {
    /// The slots that came back from the latest decision, and so await another.
    pub fn reopened(&self) -> impl Iterator<Item = &Slot> {
        self.returned.iter().filter(|slot| slot.position == self.position)
    }

    pub(super) fn hosts_mut(&mut self) -> impl Iterator<Item = &mut HostId> {
        let slots = self.slots.iter_mut().chain(&mut self.returned);
        let of_slots = slots.flat_map(|slot| {
            [&mut slot.host].into_iter().chain(slot.choice.as_mut().and_then(|it| it.runner_up.as_mut()))
        });
        of_slots.chain(&mut self.source)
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

    /// Whether a commit or a withdrawal left some instances unplanned, so that its casts must go with the next
    /// decision's.
    pub fn has_casts_behind(&self) -> bool {
        if self.reopened().any(|slot| slot.was_withdrawn) {
            return true;
        }
        self.stage() == Stage::Committed
            && self.is_open()
            && self.returned.is_empty()
            && self.delegated.as_ref().is_some_and(|delegated| delegated.shares.is_empty())
    }

    pub fn stage(&self) -> Stage {
        self.delegated.as_ref().map_or(Stage::Plain, |delegated| delegated.stage)
    }

    pub fn relayed_to(&self) -> Option<&Name> {
        self.delegated.as_ref()?.relayed_to.as_ref()
    }

    pub fn has_ended(&self) -> bool {
        self.is_done() && !self.is_open()
    }

    /// Whether it was given as an answer again after `position`.
    pub(super) fn was_retold_after(&self, position: Position) -> bool {
        position < self.retold_at
    }

    /// Orders two accounts of one request.
    pub(super) fn progress(&self) -> (Position, usize, u32) {
        (self.position, self.returned.len(), self.delegated.as_deref().map_or(0, Delegated::answers))
    }

    /// Whether it has no claim here, and nothing under way in the tree.
    fn is_done(&self) -> bool {
        self.live == 0 && self.delegated.as_deref().is_none_or(Delegated::is_finished)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    /// Boxed, because a table's spare buckets would otherwise outweigh its contents.
    by_request: HashMap<RequestKey, Box<Outcome>>,
    /// Oldest first. The position tells an outcome from a later one under the same key.
    ended: VecDeque<(RequestKey, Position)>,
    /// The requests whose outcomes hold room that is yet to be committed.
    holding: BTreeSet<RequestKey>,
    /// Counts of live claims have come from a snapshot or a carryover, and are not yet known to be right.
    has_unchecked_counts: bool,
}

impl Outcomes {
    pub fn len(&self) -> usize {
        self.by_request.len()
    }

    pub fn get(&self, request: RequestKey) -> Option<&Outcome> {
        self.by_request.get(&request).map(Box::as_ref)
    }

    /// In no fixed order.
    pub fn all(&self) -> impl Iterator<Item = &Outcome> {
        self.by_request.values().map(Box::as_ref)
    }

    /// Each with its request, in no fixed order.
    pub fn iter(&self) -> impl Iterator<Item = (RequestKey, &Outcome)> {
        self.by_request.iter().map(|(&request, outcome)| (request, &**outcome))
    }

    pub fn holding(&self) -> impl Iterator<Item = &Outcome> {
        self.holding.iter().filter_map(|&request| self.get(request))
    }

    pub fn ended(&self) -> Vec<(RequestKey, Position)> {
        self.ended.iter().copied().collect()
    }

    /// Returns `None` if an outcome names a host that the fleet lacks.
    pub fn from_stored(
        stored: Vec<(RequestKey, Box<Outcome>)>,
        ended: Vec<(RequestKey, Position)>,
        fleet: &Fleet,
    ) -> Option<Self> {
        let mut by_request = HashMap::default();
        let mut holding = BTreeSet::new();
        for (request, mut outcome) in stored {
            if !outcome.hosts_mut().all(|host| fleet.has(*host)) {
                return None;
            }
            for slot in &mut outcome.slots {
                // The slot and its guest share one copy of the id, as they did before.
                if let Some(id) = fleet.shared_id(&slot.instance) {
                    slot.instance = id;
                }
            }
            note_stage(&mut holding, request, outcome.stage());
            by_request.insert(request, outcome);
        }
        Some(Self { by_request, holding, ended: ended.into(), has_unchecked_counts: true })
    }

    /// A request's first outcome wins. Only a decision that knew of it may follow it.
    pub fn awaits(&self, request: RequestKey, follows: Option<Position>) -> bool {
        self.get(request).is_none_or(|outcome| {
            follows == Some(outcome.position) && (outcome.is_open() || outcome.has_ended())
        })
    }

    pub fn oldest_first(&self) -> Vec<(RequestKey, &Outcome)> {
        let mut all: Vec<_> = self.iter().collect();
        all.sort_by_cached_key(|(request, outcome)| (outcome.position, *request));
        all
    }

    fn get_mut(&mut self, request: RequestKey) -> Option<&mut Outcome> {
        self.by_request.get_mut(&request).map(Box::as_mut)
    }

    /// Lets `decide` write a request's outcome, starting from a blank one if the last has ended.
    fn record(&mut self, request: RequestKey, decide: impl FnOnce(&mut Outcome)) {
        let outcome = self.by_request.entry(request).or_default();
        if outcome.has_ended() {
            **outcome = Outcome::default();
        }
        decide(outcome);
        note_stage(&mut self.holding, request, outcome.stage());
        if outcome.is_done() {
            self.retire_if_done(request);
        }
    }

    /// Records a decision that holds. `slots` has one for each of its placements.
    pub fn record_decision(
        &mut self,
        decision: &Decision,
        position: Position,
        slots: impl Iterator<Item = Slot>,
        source: Option<HostId>,
        delegated: Option<Box<Delegated>>,
    ) {
        self.record(decision.request, |outcome| {
            (outcome.position, outcome.intent) = (position, decision.intent);
            (outcome.source, outcome.delegated) = (source, delegated);
            outcome.request_id = decision.request_id.clone();
            outcome.waited = decision.wait.as_ref().map(|step| step.waited());
            if let Some(refused) = &decision.refused {
                outcome.refused = Some(Box::new(refused.clone()));
            }
            outcome.slots.extend(slots);
            outcome.live += decision.placements.iter().filter(|new| decision.claims(new)).count() as u32;
        });
    }

    /// Records a call that claims nothing. `lost` lists the instances that it left without a host.
    pub fn record_call(
        &mut self,
        request: RequestKey,
        position: Position,
        refused: Option<Refused>,
        lost: Option<Vec<(Name, HostId)>>,
    ) {
        self.record(request, |outcome| {
            (outcome.position, outcome.intent) = (position, Intent::NoClaim);
            outcome.refused = refused.map(Box::new);
            if let Some(lost) = lost {
                let slot =
                    |(instance, host)| Slot { repeated: true, ..Slot::new(instance, host, position, 0) };
                outcome.slots = lost.into_iter().map(slot).collect();
            }
        });
    }

    /// Records that a request waits on, though not as it was.
    pub fn record_stay(&mut self, request: RequestKey, position: Position) {
        self.record(request, |outcome| (outcome.position, outcome.waited) = (position, Some(Waited::Stayed)));
    }

    /// Records that a request is passed on to a child, unless another copy of it has had an outcome first.
    pub fn record_relay(
        &mut self,
        request: RequestKey,
        follows: Option<Position>,
        zone: &Name,
        position: Position,
    ) -> Verdict {
        if self.get(request).is_some_and(|outcome| follows != Some(outcome.position) || !outcome.has_ended())
        {
            return Verdict::Repeat;
        }
        self.record(request, |outcome| {
            (outcome.position, outcome.intent) = (position, Intent::NoClaim);
            outcome.delegated.get_or_insert_default().relayed_to = Some(zone.clone());
        });
        Verdict::Held
    }

    /// Replaces an outcome with one from an earlier epoch, of whose claims `live` were restored.
    pub fn inherit(&mut self, request: RequestKey, theirs: Outcome, live: u32) {
        self.record(request, |outcome| {
            *outcome = Outcome { live, ..theirs };
            // Whether a cast was sent before the break, nobody can say now.
            outcome.slots.iter_mut().for_each(|slot| slot.repeated = true);
        });
    }

    /// Notes that a request's casts may be sent again.
    pub fn repeat(&mut self, request: RequestKey) -> Verdict {
        let Some(outcome) = self.get_mut(request) else { return Verdict::Lost };
        outcome.slots.iter_mut().for_each(|slot| slot.repeated = true);
        Verdict::Repeat
    }

    /// Like [`Self::repeat`], for a worker that answers a copy of the request at `position`.
    pub fn retell(&mut self, request: RequestKey, position: Position) -> Verdict {
        if let Some(outcome) = self.get_mut(request).filter(|outcome| outcome.has_ended()) {
            outcome.retold_at = position;
        }
        self.repeat(request)
    }

    /// Moves some of a request's slots to those whose casts came back, and returns their hosts.
    pub fn return_slots(&mut self, request: RequestKey, slots: Range<usize>) -> Vec<HostId> {
        let outcome = self.get_mut(request).expect("the caller has found the slots");
        let hosts = outcome.slots[slots.clone()].iter().map(|slot| slot.host).collect();
        outcome.returned.extend(outcome.slots.drain(slots));
        hosts
    }

    /// Reopens a slot that was never cast, whichever decision made it.
    pub fn withdraw_slot(&mut self, request: RequestKey, at: usize) {
        let outcome = self.get_mut(request).expect("the caller has found the slot");
        let slot = outcome.slots.remove(at);
        outcome.returned.push(Slot { position: outcome.position, was_withdrawn: true, ..slot });
    }

    /// Lets `change` edit an outcome, if there is one. The outcome may have ended if that holds.
    pub fn update(&mut self, request: RequestKey, change: impl FnOnce(&mut Outcome) -> Verdict) -> Verdict {
        let Some(outcome) = self.by_request.get_mut(&request) else { return Verdict::Lost };
        let verdict = change(outcome);
        note_stage(&mut self.holding, request, outcome.stage());
        if verdict == Verdict::Held {
            self.retire_if_done(request);
        }
        verdict
    }

    /// Notes that claims have come from outside the fold, and may be damaged.
    pub fn distrust_counts(&mut self) {
        self.has_unchecked_counts = true;
    }

    /// Panics if the fold has let an outcome's count of live claims differ from the guests that have them.
    pub fn assert_invariants(&mut self, fleet: &Fleet) {
        let mut excess: HashMap<RequestKey, i64> = HashMap::default();
        for claim in fleet.guests().filter_map(|(_, guest)| guest.claim) {
            *excess.entry(claim.request).or_default() -= 1;
        }
        for (&request, outcome) in self.by_request.iter().filter(|(_, outcome)| outcome.live > 0) {
            *excess.entry(request).or_default() += i64::from(outcome.live);
        }
        // The claims of leases have the default key, and no outcome.
        excess.retain(|request, excess| *excess != 0 && *request != RequestKey::default());
        assert!(excess.is_empty() || self.has_unchecked_counts, "live claims are miscounted: {excess:?}");
        self.has_unchecked_counts = !excess.is_empty();
    }

    pub fn claim_ended(&mut self, request: RequestKey) {
        let Some(outcome) = self.get_mut(request).filter(|outcome| outcome.live > 0) else { return };
        outcome.live -= 1;
        if outcome.live == 0 {
            outcome.selections = None;
        }
        self.retire_if_done(request);
    }

    /// Puts an outcome that has just changed in line to be dropped, if that was its end.
    fn retire_if_done(&mut self, request: RequestKey) {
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

fn note_stage(holding: &mut BTreeSet<RequestKey>, request: RequestKey, stage: Stage) {
    if stage == Stage::Holding {
        holding.insert(request);
    } else if !holding.is_empty() {
        holding.remove(&request);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ended_batches_are_kept_by_their_instances_and_not_by_their_number() {
        let slot = Slot::new("vm".into(), HostId::from_index(0), 0, 1);
        let mut outcomes = Outcomes::default();
        for number in 0..30 {
            outcomes
                .record(RequestKey::of(&[number]), |outcome| outcome.slots = vec![slot.clone(); 5000].into());
        }
        assert_eq!(outcomes.len(), ENDED_KEPT / 5000);
        assert!(outcomes.get(RequestKey::of(&[29])).is_some());
    }
}
