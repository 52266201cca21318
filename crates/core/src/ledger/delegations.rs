//! Folds in what passes between zones: hand-overs, children's answers, and the end of a hold.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::delegated::{Account, Delegated, Handover, Reach, Share, ShareState, Stage, Verb};
use super::host::Claim;
use super::whereabouts::{ChildLocation, Whereabouts};
use super::{Decision, Draft, Intent, Ledger, Position, Refused, Slot, Tick, Verdict, View, WorkerId};
use crate::model::{Name, RequestKey, is_default};

/// An order that has had no answer for this long is overdue.
const OVERDUE_TICKS: Tick = 10;

/// A hold that is older than this is stuck behind a silent zone, and not worth waiting for.
const RECENT_HOLD_TICKS: Tick = 5;

/// Tells one zone from all others, whatever their settings call them: the first worker that wrote to
/// its journal in the present epoch.
pub type ZoneId = WorkerId;

/// What a ledger knows of the tree around it, beyond the outcomes of requests.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tree {
    pub(super) id: Option<ZoneId>,
    instances: Whereabouts,
    groups: Whereabouts,
    /// The blobs that have been built, until they expire.
    spent: Vec<Spent>,
    /// The requests that have lately begun to hold room on this zone's hosts, and when.
    #[serde(skip_serializing_if = "is_default")]
    recent_holds: Vec<(RequestKey, Tick)>,
}

/// What a decision says beyond placing instances on hosts and casting them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delegation {
    #[serde(skip_serializing_if = "is_default")]
    pub handovers: Vec<Handover>,
    /// The instances that are left for a later decision.
    #[serde(skip_serializing_if = "is_default")]
    pub deferred: Vec<Name>,
    /// Nothing is to be cast yet, here or in a child.
    #[serde(skip_serializing_if = "is_default")]
    pub holds: bool,
    /// The child that had the server group had none of it left, when asked at this position.
    #[serde(skip_serializing_if = "is_default")]
    pub group_gone_at: Option<Position>,
    #[serde(skip_serializing_if = "is_default")]
    pub spends: Option<Spent>,
    /// Where its worker's ledger stood, if it starts over a request that had ended.
    #[serde(skip_serializing_if = "is_default")]
    pub renewed_at: Option<Position>,
}

/// A blob that may not be built again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Spent {
    pub expires: Tick,
    pub blob: RequestKey,
}

/// A child's answer to an order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answered {
    pub request: RequestKey,
    pub zone: Name,
    /// That of the share.
    pub position: Position,
    pub account: Account,
}

/// How a hold ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    Commit,
    /// Too little was found. All is let go, and the request starts over.
    Withdraw,
    /// All is let go, on the parent's order.
    Cancel,
}

/// The instances in one child's hands for which it owes an answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handed {
    pub waiting: usize,
    /// Those of them that have waited too long.
    pub overdue: usize,
}

/// That an instance or a server group was placed in a child, for the next epoch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CarriedDelegation {
    id: Name,
    is_group: bool,
    zone: Name,
}

impl Tree {
    pub(super) fn forget_expired(&mut self, tick: Tick) {
        self.spent.drain(..self.spent.partition_point(|spent| spent.expires < tick));
        self.recent_holds.retain(|(_, since)| tick <= since.saturating_add(RECENT_HOLD_TICKS));
    }

    pub(super) fn carried_delegations(&self) -> impl Iterator<Item = CarriedDelegation> {
        [(&self.instances, false), (&self.groups, true)].into_iter().flat_map(|(table, is_group)| {
            table.placed().map(move |(id, zone)| CarriedDelegation {
                id: id.clone(),
                is_group,
                zone: zone.clone(),
            })
        })
    }

    pub(super) fn inherit(
        &mut self,
        CarriedDelegation { id, is_group, zone }: &CarriedDelegation,
        position: Position,
    ) {
        if *is_group { &mut self.groups } else { &mut self.instances }.note_placed(id, zone, position);
    }

    /// Trades one account of what a request has under way for another.
    pub(super) fn replace(&mut self, old: Option<&Delegated>, new: Option<&Delegated>) {
        for (delegated, share) in unfinished(old) {
            share.instances.iter().for_each(|instance| self.instances.close(instance));
            delegated.group.iter().for_each(|group| self.groups.close(group));
        }
        unfinished(new).for_each(|(delegated, share)| self.open(share, delegated.group.as_ref()));
    }

    fn open(&mut self, share: &Share, group: Option<&Name>) {
        share.instances.iter().for_each(|instance| self.instances.open(instance, &share.zone));
        group.into_iter().for_each(|group| self.groups.open(group, &share.zone));
    }
}

fn unfinished(delegated: Option<&Delegated>) -> impl Iterator<Item = (&Delegated, &Share)> {
    let shares = delegated
        .into_iter()
        .flat_map(|delegated| delegated.shares.iter().map(move |share| (delegated, share)));
    shares.filter(|(_, share)| share.state != ShareState::Final)
}

impl Ledger {
    pub fn zone_id(&self) -> ZoneId {
        self.tree.id.unwrap_or_default()
    }

    /// The child that has an instance, or had it lately.
    pub fn whereabouts(&self, instance: &str) -> Option<&ChildLocation> {
        self.tree.instances.get(instance)
    }

    /// The child that has a server group, or had it lately.
    pub fn group_whereabouts(&self, group: &str) -> Option<&ChildLocation> {
        self.tree.groups.get(group)
    }

    /// Whether some of the room that is taken here may soon be let go.
    pub fn has_recent_hold(&self) -> bool {
        !self.tree.recent_holds.is_empty()
    }

    pub fn is_spent(&self, blob: &Spent) -> bool {
        self.tree.spent.binary_search(blob).is_ok()
    }

    /// What each child owes. It reads every outcome, so it is for an operator's question.
    pub fn handed(&self) -> BTreeMap<Name, Handed> {
        let mut by_child = BTreeMap::<Name, Handed>::new();
        let delegated_requests =
            self.outcomes.by_request.values().filter_map(|outcome| outcome.delegated.as_deref());
        for (share, _) in delegated_requests.flat_map(Delegated::orders) {
            let (handed, count) = (by_child.entry(share.zone.clone()).or_default(), share.instances.len());
            handed.waiting += count;
            handed.overdue += if self.has_passed(OVERDUE_TICKS, share.since) { count } else { 0 };
        }
        by_child
    }

    /// How many requests hold room, wait for a child, or have instances left over. It reads every outcome.
    pub fn unfinished_delegations(&self) -> usize {
        let delegated_requests =
            self.outcomes.by_request.values().filter_map(|outcome| outcome.delegated.as_deref());
        delegated_requests.filter(|delegated| !delegated.is_finished()).count()
    }

    /// Whether a decision leaves each instance and its server group in one zone, and spends no blob twice.
    pub fn keeps_zones_apart(&self, decision: &Decision) -> bool {
        let is_alone =
            decision.delegation.is_none() && self.tree.instances.is_empty() && self.tree.groups.is_empty();
        if is_alone || decision.intent != Intent::Build {
            return true;
        }
        let none = Delegation::default();
        let delegation = decision.delegation.as_deref().unwrap_or(&none);
        let view = View { ledger: self, draft: &Draft::default() };
        let claimed = || decision.placements.iter().filter(|new| !new.present);
        let may_leave = |Handover { zone, instances, .. }: &Handover| {
            instances.iter().all(|instance| {
                self.tree.instances.allows(instance, Some(zone))
                    && view.home(instance, &decision.tried).is_none()
            })
        };
        let keeps_group = |group| {
            let may_go = |zone| {
                self.tree.groups.allows(group, zone)
                    || (self.tree.groups.get(group).zip(delegation.group_gone_at))
                        .is_some_and(|(child_location, asked_at)| child_location.was_settled_by(asked_at))
            };
            (claimed().next().is_none() || may_go(None))
                && (delegation.handovers.iter()).all(|handover| {
                    let is_there = self
                        .tree
                        .groups
                        .get(group)
                        .is_some_and(|child_location| child_location.zone == handover.zone);
                    is_there || (may_go(Some(&handover.zone)) && self.groups.peers(group).is_none())
                })
        };
        let is_sound = claimed().all(|new| self.tree.instances.allows(&new.instance, None))
            && delegation.handovers.iter().all(may_leave)
            && decision.group.as_ref().is_none_or(|group| keeps_group(&group.id))
            && delegation.spends.is_none_or(|blob| blob.expires >= self.tick && !self.is_spent(&blob));
        let is_sound = is_sound || super::sabotage::Sabotage::ZoneCheck.is_on();
        is_sound
    }

    /// Returns the request's spread as a decision that holds leaves it.
    pub(super) fn deal(&mut self, decision: &Decision) -> Option<Box<Delegated>> {
        let outcome = self.outcomes.get(decision.request).filter(|outcome| !outcome.has_ended());
        let earlier = outcome.and_then(|outcome| outcome.delegated.clone());
        let Some(delegation) = &decision.delegation else {
            return earlier.map(|delegated| Box::new(Delegated { pending: Vec::new(), ..*delegated }));
        };
        let mut delegated = earlier.unwrap_or_default();
        delegated.group = decision.group.as_ref().map(|group| group.id.clone());
        delegated.pending = delegation.deferred.clone();
        if delegation.holds && !(decision.placements.is_empty() && delegation.handovers.is_empty()) {
            delegated.stage = Stage::Holding;
        }
        if delegation.holds && !decision.placements.is_empty() {
            self.tree.recent_holds.push((decision.request, self.tick));
        }
        if let Some((group, asked_at)) = delegated.group.as_ref().zip(delegation.group_gone_at) {
            self.tree.groups.forget(group, asked_at);
        }
        if let Some(blob) = delegation.spends {
            self.tree.spent.insert(self.tree.spent.partition_point(|spent| *spent < blob), blob);
        }
        for Handover { zone, instances, min_count } in delegation.handovers.iter().cloned() {
            let share = Share {
                zone,
                position: self.position,
                instances,
                min_count,
                is_hold: delegation.holds,
                state: ShareState::Ordered(Verb::Place),
                since: self.tick,
                placements: Vec::new(),
            };
            self.tree.open(&share, delegated.group.as_ref());
            delegated.shares.push(share);
        }
        Some(delegated)
    }

    /// An answer to an order that is no longer awaited is a repeat. One that makes no sense is lost.
    pub(super) fn take_answer(
        &mut self,
        Answered { request, zone, position, account }: &Answered,
    ) -> Verdict {
        let Some(outcome) = self.outcomes.get_mut(*request) else { return Verdict::Lost };
        let Some(delegated) = outcome.delegated.as_deref_mut() else { return Verdict::Repeat };
        let is_awaited = |share: &Share| match share.state {
            _ if share.zone != *zone || share.position != *position => false,
            ShareState::Ordered(verb) => verb == Verb::Place || !account.is_held,
            ShareState::Held | ShareState::Final => false,
        };
        let Some(at) = delegated.shares.iter().position(is_awaited) else { return Verdict::Repeat };
        let share = &mut delegated.shares[at];
        let placed: HashSet<&Name> = account.placements.iter().map(|remote| &remote.instance).collect();
        let (kept, back): (Vec<Name>, Vec<Name>) =
            share.instances.iter().cloned().partition(|instance| placed.contains(instance));
        if kept.len() != account.placements.len() || (account.is_held && (!share.is_hold || kept.is_empty()))
        {
            return Verdict::Lost;
        }

        let is_fatal = account.hand_back.as_ref().is_some_and(|hand_back| hand_back.reach == Reach::Tree);
        for instance in &back {
            if !is_fatal {
                self.tree.instances.forget(instance, *position);
            }
            self.tree.instances.close(instance);
        }
        if !account.is_held {
            for instance in &kept {
                self.tree.instances.note_placed(instance, zone, self.position);
                self.tree.instances.close(instance);
            }
            if let Some(group) = &delegated.group {
                if !kept.is_empty() {
                    self.tree.groups.note_placed(group, zone, self.position);
                }
                self.tree.groups.close(group);
            }
        }
        share.state = if account.is_held { ShareState::Held } else { ShareState::Final };
        (share.instances, share.placements) = (kept, account.placements.clone());
        if share.instances.is_empty() {
            delegated.shares.remove(at);
        }
        delegated.answers = delegated.answers.saturating_add(1);
        match &account.hand_back {
            Some(hand_back) if is_fatal => {
                let (error, reason) =
                    (hand_back.error.clone(), format!("zone {zone}: {}", hand_back.reason).into());
                outcome.refused = Some(Box::new(Refused { error, reason, as_of: 0, firm: true }));
            }
            hand_back => {
                hand_back.iter().for_each(|hand_back| delegated.note_hand_back(zone, hand_back));
                delegated.pending.extend(back);
            }
        }
        self.outcomes.retire_if_done(*request);
        Verdict::Held
    }

    /// Ends a hold. A zone's own settlement names the outcome that it `follows`; its parent's does not.
    pub(super) fn settle(
        &mut self,
        request: RequestKey,
        follows: Option<Position>,
        how: Settlement,
    ) -> Verdict {
        let Some(outcome) = self.outcome(request) else { return Verdict::Lost };
        let is_due = |delegated: &&Delegated| delegated.stage == Stage::Holding && !delegated.is_waiting();
        let delegated = outcome.delegated.as_deref().filter(is_due);
        let Some(mut delegated) =
            delegated.filter(|_| follows.is_none_or(|at| at == outcome.position)).cloned()
        else {
            return self.repeat(request);
        };
        let mut slots = outcome.slots.clone();
        self.tree.recent_holds.retain(|(holder, _)| *holder != request);
        slots.retain(|slot| {
            let stands = self.settle_slot(slot, how == Settlement::Commit);
            delegated.pending.extend((!stands).then(|| slot.instance.clone()));
            stands
        });
        let verb = if how == Settlement::Commit { Verb::Commit } else { Verb::Cancel };
        for share in delegated.shares.iter_mut().filter(|share| share.state == ShareState::Held) {
            (share.state, share.since) = (ShareState::Ordered(verb), self.tick);
            share.placements.clear();
        }
        delegated.stage = match how {
            Settlement::Commit => Stage::Committed,
            Settlement::Withdraw => Stage::Plain,
            Settlement::Cancel => Stage::Cancelled,
        };
        let outcome = self.outcomes.get_mut(request).expect("an outcome that holds is never dropped");
        (outcome.position, outcome.slots, outcome.delegated) =
            (self.position, slots, Some(Box::new(delegated)));
        self.outcomes.retire_if_done(request);
        Verdict::Held
    }

    /// Makes a held claim this operation's own, to be cast for the first time, or else ends it.
    /// Returns whether the instance is on the slot's host after that.
    fn settle_slot(&mut self, slot: &mut Slot, commits: bool) -> bool {
        match self.claimed(slot).cloned() {
            Some(mut guest) if commits => {
                (slot.position, slot.repeated) = (self.position, false);
                guest.claim =
                    guest.claim.map(|claim| Claim { position: self.position, made_at: self.tick, ..claim });
                self.fleet.remove_guest(slot.host, &slot.instance);
                self.fleet.add_guest(slot.host, guest);
            }
            Some(_) => self.remove_guest(slot.host, &slot.instance),
            // It was there before the request came, or the claim has ended while it was held.
            None => {}
        }
        self.host(slot.host).guest(&slot.instance).is_some()
    }
}
