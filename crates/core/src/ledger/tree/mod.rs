//! What passes between zones: hand-overs, children's answers, and the end of a hold.

mod delegated;
mod whereabouts;

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

pub use delegated::{Account, Delegated, HandBack, Handover, Reach, Remote, Share, Stage, Verb};
pub use whereabouts::ChildLocation;

use super::fleet::Groups;
use super::{Decision, Intent, Now, Outcome, Position, Refused, Tick, Verdict, WorkerId};
use crate::model::{GroupKey, Name, RequestKey, is_default};
use delegated::ShareState;
use whereabouts::Whereabouts;

/// An order that has had no answer for this long is overdue.
const OVERDUE_TICKS: Tick = 10;

/// Tells one zone from all others, whatever their settings call them: the first worker that wrote to
/// its journal in the present epoch.
pub type ZoneId = WorkerId;

/// What a ledger knows of the tree around it, beyond the outcomes of requests.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tree {
    id: Option<ZoneId>,
    instances: Whereabouts,
    groups: Whereabouts,
    /// The blobs that have been built, until they expire.
    spent: Vec<Spent>,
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
    /// The position of the share that it answers for.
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
    pub fn forget_expired(&mut self, tick: Tick) {
        self.spent.drain(..self.spent.partition_point(|spent| spent.expires < tick));
    }

    pub fn carried_delegations(&self) -> impl Iterator<Item = CarriedDelegation> {
        [(&self.instances, false), (&self.groups, true)].into_iter().flat_map(|(table, is_group)| {
            table.placed().map(move |(id, zone)| CarriedDelegation {
                id: id.clone(),
                is_group,
                zone: zone.clone(),
            })
        })
    }

    pub fn inherit(
        &mut self,
        CarriedDelegation { id, is_group, zone }: &CarriedDelegation,
        position: Position,
    ) {
        if *is_group { &mut self.groups } else { &mut self.instances }.note_placed(id, zone, position);
    }

    /// Trades one account of what a request has under way for another.
    pub fn replace(&mut self, old: Option<&Delegated>, new: Option<&Delegated>) {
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

    pub fn id(&self) -> ZoneId {
        self.id.unwrap_or_default()
    }

    pub fn note_writer(&mut self, worker: WorkerId) {
        self.id.get_or_insert(worker);
    }

    pub fn instance(&self, id: &str) -> Option<&ChildLocation> {
        self.instances.get(id)
    }

    pub fn group(&self, group: &GroupKey) -> Option<&ChildLocation> {
        self.groups.get(&self.name_of(group))
    }

    /// What a group is remembered under. One whose owner was not known when it left keeps its bare id.
    fn name_of(&self, group: &GroupKey) -> Name {
        match self.groups.get(group.as_name()).is_none() && self.groups.get(group.id()).is_some() {
            true => group.id().into(),
            false => group.as_name().clone(),
        }
    }

    pub fn is_spent(&self, blob: &Spent) -> bool {
        self.spent.binary_search(blob).is_ok()
    }

    /// `has_home` says whether an instance is on a host of this zone.
    pub fn keeps_zones_apart(
        &self,
        decision: &Decision,
        groups: &Groups,
        has_home: impl Fn(&str) -> bool,
        tick: Tick,
    ) -> bool {
        let is_alone = decision.delegation.is_none() && self.instances.is_empty() && self.groups.is_empty();
        if is_alone || decision.intent != Intent::Build {
            return true;
        }
        let none = Delegation::default();
        let delegation = decision.delegation.as_deref().unwrap_or(&none);
        let claimed = || decision.placements.iter().filter(|new| !new.present);
        let may_leave = |Handover { zone, instances, .. }: &Handover| {
            instances
                .iter()
                .all(|instance| self.instances.allows(instance, Some(zone)) && !has_home(instance))
        };
        let keeps_group = |key: GroupKey| {
            let group = &self.name_of(&key);
            let may_go = |zone| {
                self.groups.allows(group, zone)
                    || (self.groups.get(group).zip(delegation.group_gone_at))
                        .is_some_and(|(location, asked_at)| location.was_settled_by(asked_at))
            };
            (claimed().next().is_none() || may_go(None))
                && (delegation.handovers.iter()).all(|handover| {
                    let is_there =
                        self.groups.get(group).is_some_and(|location| location.zone == handover.zone);
                    is_there || (may_go(Some(&handover.zone)) && groups.peers(&key).is_empty())
                })
        };
        claimed().all(|new| self.instances.allows(&new.instance, None))
            && delegation.handovers.iter().all(may_leave)
            && decision.group.as_ref().is_none_or(|group| keeps_group(group.key()))
            && delegation.spends.is_none_or(|blob| blob.expires >= tick && !self.is_spent(&blob))
    }

    /// Takes in a decision that holds, and returns what its request has then delegated.
    pub fn delegate(
        &mut self,
        decision: &Decision,
        outcome: Option<&Outcome>,
        now: Now,
    ) -> Option<Box<Delegated>> {
        let outcome = outcome.filter(|outcome| !outcome.has_ended());
        let earlier = outcome.and_then(|outcome| outcome.delegated.clone());
        let Some(delegation) = &decision.delegation else {
            return earlier.map(|delegated| Box::new(Delegated { pending: Vec::new(), ..*delegated }));
        };
        let mut delegated = earlier.unwrap_or_default();
        delegated.group = decision.group.as_ref().map(|group| self.name_of(&group.key()));
        delegated.pending = delegation.deferred.clone();
        if delegation.holds && !(decision.placements.is_empty() && delegation.handovers.is_empty()) {
            delegated.stage = Stage::Holding;
        }
        if let Some((group, asked_at)) = delegated.group.as_ref().zip(delegation.group_gone_at) {
            self.groups.forget(group, asked_at);
        }
        if let Some(blob) = delegation.spends {
            self.spent.insert(self.spent.partition_point(|spent| *spent < blob), blob);
        }
        for Handover { zone, instances, min_count, evicts } in delegation.handovers.iter().cloned() {
            let share = Share {
                zone,
                position: now.position,
                instances,
                min_count,
                is_hold: delegation.holds,
                evicts,
                state: ShareState::Ordered(Verb::Place),
                since: now.tick,
                placements: Vec::new(),
            };
            self.open(&share, delegated.group.as_ref());
            delegated.shares.push(share);
        }
        Some(delegated)
    }

    /// An answer to an order that is no longer awaited is a repeat. One that makes no sense is lost.
    pub fn take_answer(
        &mut self,
        Answered { zone, position, account, .. }: &Answered,
        outcome: &mut Outcome,
        now: Now,
    ) -> Verdict {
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
                self.instances.forget(instance, *position);
            }
            self.instances.close(instance);
        }
        if !account.is_held {
            for instance in &kept {
                self.instances.note_placed(instance, zone, now.position);
                self.instances.close(instance);
            }
            if let Some(group) = &delegated.group {
                if !kept.is_empty() {
                    self.groups.note_placed(group, zone, now.position);
                }
                self.groups.close(group);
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
                let HandBack { error, cause, .. } = *hand_back;
                let reason = format!("zone {zone}: {}", hand_back.reason).into();
                outcome.refused = Some(Box::new(Refused {
                    error,
                    reason,
                    as_of: 0,
                    firm: true,
                    cause,
                    could_start_at: None,
                }));
            }
            hand_back => {
                hand_back.iter().for_each(|hand_back| delegated.note_hand_back(zone, hand_back));
                delegated.pending.extend(back);
            }
        }
        Verdict::Held
    }
}

fn unfinished(delegated: Option<&Delegated>) -> impl Iterator<Item = (&Delegated, &Share)> {
    let shares = delegated
        .into_iter()
        .flat_map(|delegated| delegated.shares.iter().map(move |share| (delegated, share)));
    shares.filter(|(_, share)| share.state != ShareState::Final)
}

/// What each child owes for these outcomes. An order to evict has `eviction_ticks` more.
pub fn handed<'a>(
    outcomes: impl Iterator<Item = &'a Outcome>,
    eviction_ticks: Tick,
    now: Now,
) -> BTreeMap<Name, Handed> {
    let mut by_child = BTreeMap::<Name, Handed>::new();
    for (share, _) in outcomes.filter_map(|outcome| outcome.delegated.as_deref()).flat_map(Delegated::orders)
    {
        let handed = by_child.entry(share.zone.clone()).or_default();
        handed.waiting += share.instances.len();
        if now.has_passed(OVERDUE_TICKS + if share.evicts { eviction_ticks } else { 0 }, share.since) {
            handed.overdue += share.instances.len();
        }
    }
    by_child
}
