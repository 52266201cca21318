//! Takes spot instances through their eviction: the notice, the delete, and the end of the wait for their room.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::epoch::HostName;
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{
    Carryover, Decision, Draft, Event, EventKind, Eviction, EvictionState, Evictions, Guest, HostId, Intent,
    LeaseEviction, Ledger, Outcome, Placement, Position, Slot, Stage, Tick, Verdict,
};
use crate::model::{InstanceSpec, Name, RequestKey};

/// A claim waits no longer for a victim's delete. With the longest notice, that is within the time for which a
/// worker may keep a delivery.
const MAX_DELETE_TICKS: Tick = 240;

impl Ledger {
    pub fn evictions(&self) -> &Evictions {
        &self.evictions
    }

    /// The hosts that have spot instances.
    pub fn spot_hosts(&self) -> &BTreeSet<HostId> {
        self.fleet.spot_hosts()
    }

    /// One that is moving would leave a guest at the other end, and one that is only held has none yet.
    pub fn may_evict(&self, host: HostId, guest: &Guest) -> bool {
        let is_spot = guest.is_spot() || (Sabotage::SpotOnly.is_on() && guest.lease_id().is_none());
        is_spot
            && self.fleet.homes(&guest.id) == [host]
            && !self.is_moving(&guest.id)
            && !self.is_held(guest)
            && !self.is_stuck(host, &guest.id)
    }

    /// Whether a victim has outstayed its delete, so that nothing should count on its room.
    fn is_stuck(&self, host: HostId, instance: &str) -> bool {
        self.has_been_deleting_for(self.delete_patience(), host, instance)
    }

    fn has_been_deleting_for(&self, ticks: Tick, host: HostId, instance: &str) -> bool {
        self.evictions.get(host, instance).is_some_and(
            |it| matches!(it.state, EvictionState::Deleting { since, .. } if self.now().has_passed(ticks, since)),
        )
    }

    fn delete_patience(&self) -> Tick {
        self.rules.settle_time.min(MAX_DELETE_TICKS)
    }

    /// How long an eviction may take, from its decision to the end of the wait for its victim.
    pub fn longest_eviction(&self) -> Tick {
        self.rules.preemption_notice_time.saturating_add(self.delete_patience())
    }

    /// A host that lists nothing never shows that a victim has gone, so that is taken to be so a while after
    /// its delete, and before the wait for it would end.
    pub(super) fn has_victim_lapsed(&self, host: HostId, instance: &str) -> bool {
        self.has_been_deleting_for(self.delete_patience() / 2, host, instance)
    }

    /// Whether a guest is sure to go without a further decision.
    pub fn is_leaving(&self, host: HostId, guest: &Guest) -> bool {
        let is_noticed =
            self.evictions.get(host, &guest.id).is_some_and(|it| it.state != EvictionState::Held);
        (self.host(host).is_deleting(guest) || is_noticed) && !self.is_stuck(host, &guest.id)
    }

    /// Why an instance can take no part in a move, if an eviction is the cause.
    pub fn eviction_bars_move(&self, instance: &str) -> Option<&'static str> {
        self.fleet.homes(instance).iter().find_map(|&host| {
            if self.evictions.get(host, instance).is_some() {
                return Some("is being evicted");
            }
            self.is_uncast(host, instance).then_some("is not built until preemptible instances have left")
        })
    }

    /// Whether a request's casts must wait, since a victim is still in the room of one of its instances.
    pub fn awaits_victims(&self, outcome: &Outcome) -> bool {
        let is_delayed =
            |slot: &Slot| self.evictions.delay(slot.host, &slot.instance) && self.may_cast(outcome, slot);
        !self.evictions.is_empty()
            && outcome.intent == Intent::Build
            && outcome.slots.iter().any(is_delayed)
            && !Sabotage::AwaitVictims.is_on()
    }

    /// Whether an instance's build is kept back for the victims of its request.
    pub fn is_uncast(&self, host: HostId, instance: &str) -> bool {
        if self.evictions.is_empty() {
            return false;
        }
        let claim =
            self.host(host).guest(instance).filter(|guest| !guest.is_listed()).and_then(|it| it.claim);
        claim.and_then(|claim| self.outcome(claim.request)).is_some_and(|it| self.awaits_victims(it))
    }

    /// Takes a placement's victims out of `draft`. Returns false if any may not be evicted.
    pub(super) fn lift_victims(
        &self,
        decision: &Decision,
        spec: &InstanceSpec,
        placement: &Placement,
        host: HostId,
        draft: &mut Draft,
    ) -> bool {
        if placement.victims.is_empty() {
            return true;
        }
        if spec.is_preemptible
            || decision.intent != Intent::Build
            || placement.present
            || decision.victims_as_of < self.evictions.decided_at()
        {
            return false;
        }
        placement.victims.iter().all(|id| {
            let victim = self.host(host).guest(id).filter(|guest| self.may_evict(host, guest));
            victim.is_some_and(|victim| draft.evict(host, victim))
        })
    }

    /// Follows a decision that holds. Each of its instances waits for all victims on its host.
    pub(super) fn evict_for(&mut self, decision: &Decision, hosts: &[HostId]) {
        let placements = || decision.placements.iter().zip(hosts.iter().copied());
        let evicting = || placements().filter(|(placement, _)| !placement.victims.is_empty());
        let mut claimed_on: BTreeMap<HostId, Vec<Name>> =
            evicting().map(|(_, host)| (host, Vec::new())).collect();
        for (placement, host) in placements().filter(|(placement, _)| decision.claims(placement)) {
            claimed_on.entry(host).and_modify(|ids| ids.push(placement.instance.clone()));
        }
        for (placement, host) in evicting() {
            let is_held = self.outcome(decision.request).is_some_and(|it| it.stage() == Stage::Holding);
            for victim in &placement.victims {
                self.mark_victim(host, victim, claimed_on[&host].clone());
                if !is_held {
                    self.give_notice(host, victim, "an ordinary instance");
                }
            }
        }
    }

    /// Follows the commit of a hold.
    pub(super) fn evict_for_slot(&mut self, slot: &Slot) {
        let awaited = self.evictions.on(slot.host).iter().filter(|it| it.awaited_by.contains(&slot.instance));
        for victim in awaited.map(|eviction| eviction.instance.clone()).collect::<Vec<_>>() {
            self.give_notice(slot.host, &victim, "an ordinary instance");
        }
    }

    pub(in crate::ledger) fn evict_for_leases(&mut self, eviction: &LeaseEviction) -> Verdict {
        let LeaseEviction { host, ref victims, planned_at } = *eviction;
        let may_evict = |id: &Name| self.host(host).guest(id).is_some_and(|it| self.may_evict(host, it));
        if self.is_recovering()
            || !self.fleet.has(host)
            || self.leases.revised_at() > planned_at
            || self
                .evictions
                .on(host)
                .iter()
                .any(|it| victims.contains(&it.instance) && it.state != EvictionState::Held)
            || !victims.iter().all(may_evict)
        {
            return Verdict::Lost;
        }
        for victim in victims {
            self.mark_victim(host, victim, Vec::new());
            self.give_notice(host, victim, "a lease");
        }
        Verdict::Held
    }

    fn mark_victim(&mut self, host: HostId, instance: &Name, awaited_by: Vec<Name>) {
        let Some(guest) = self.host(host).guest(instance) else { return };
        let eviction = Eviction {
            instance: instance.clone(),
            claimed_at: guest.claim.map_or(0, |claim| claim.position),
            state: EvictionState::Held,
            awaited_by,
            is_unwanted: self.evictions.get(host, instance).is_none() && self.host(host).is_deleting(guest),
        };
        self.evictions.merge(host, eviction);
        self.evictions.note_decision(self.position);
    }

    /// `claimant` words who needs the room. It names nobody, since that may be another project.
    fn give_notice(&mut self, host: HostId, instance: &Name, claimant: &str) {
        let (now, notice_s) = (self.now(), self.rules.preemption_notice_time);
        let Some(eviction) = self.evictions.get_mut(host, instance) else { return };
        if eviction.state != EvictionState::Held {
            return;
        }
        eviction.state = EvictionState::Noticed { until: now.tick.saturating_add(notice_s) };
        let is_unwanted = eviction.is_unwanted;
        if !is_unwanted && let Some(event) = self.guest_event(EventKind::Evicting, host, instance, "") {
            let reason =
                format!("it is preemptible, and {claimant} needs its room; it is deleted in {notice_s} s");
            self.tell(Event { reason: reason.into(), ..event });
        }
        if is_unwanted || notice_s == 0 {
            self.delete_victim(host, instance);
        }
    }

    fn delete_victim(&mut self, host: HostId, instance: &Name) {
        let now = self.now();
        if let Some(eviction) = self.evictions.get_mut(host, instance) {
            eviction.state = EvictionState::Deleting { position: now.position, since: now.tick };
            self.fleet.note_deletion(host, instance, now.position, now.tick);
        }
    }

    /// Follows each tick.
    pub(in crate::ledger) fn advance_evictions(&mut self) {
        let now = self.now();
        let evictions: Vec<_> = self.evictions.iter().map(|(host, it)| (host, it.clone())).collect();
        let mut delayed = BTreeSet::new();
        for (id, eviction) in evictions {
            let is_silent = self.host(id).silent && !self.awaits_report(self.host(id));
            let is_in_vain = is_silent || self.is_stuck(id, &eviction.instance);
            match eviction.state {
                EvictionState::Noticed { until } if now.tick > until => {
                    self.delete_victim(id, &eviction.instance)
                }
                EvictionState::Deleting { position, .. } => {
                    // The note of a delete is dropped after a while, or if its owner's own delete came back.
                    self.fleet.note_deletion(id, &eviction.instance, position, now.tick);
                }
                EvictionState::Held | EvictionState::Noticed { .. } => {}
            }
            for instance in &eviction.awaited_by {
                if is_in_vain {
                    self.give_up_wait(id, instance);
                }
                delayed.extend(self.host(id).guest(instance).and_then(|it| Some(it.claim?.request)));
            }
        }
        delayed.into_iter().for_each(|request| self.renew_claims(request));
    }

    /// A claim's `settle_time` runs from its cast.
    fn renew_claims(&mut self, request: RequestKey) {
        for slot in self.outcomes.get(request).into_iter().flat_map(|outcome| &outcome.slots) {
            self.fleet.renew_claim(slot, self.tick);
        }
    }

    /// Gives up all waits on a host that is declared down. They were never cast, so they are not lost with it.
    pub(super) fn give_up_waits_on(&mut self, host: HostId) {
        let waiting: Vec<Name> =
            self.evictions.on(host).iter().flat_map(|it| it.awaited_by.clone()).collect();
        waiting.iter().for_each(|instance| self.give_up_wait(host, instance));
    }

    /// Gives up the rest of a request of which nothing has been cast, since too few of it can now be placed.
    pub(in crate::ledger) fn unclaim(&mut self, request: RequestKey, follows: Position) -> Verdict {
        let Some(outcome) = self.outcome(request).filter(|it| it.position == follows && it.is_open()) else {
            return Verdict::Lost;
        };
        for slot in outcome.slots.clone() {
            self.give_up_wait(slot.host, &slot.instance);
        }
        Verdict::Held
    }

    /// Whether an outcome has claims that were kept back with one that was then given up.
    pub fn has_uncast_rest(&self, outcome: &Outcome) -> bool {
        let is_claimed = |slot: &Slot| {
            self.may_cast(outcome, slot)
                && self
                    .host(slot.host)
                    .guest(&slot.instance)
                    .is_some_and(|it| it.claim.is_some() && !it.is_listed())
        };
        outcome.is_open()
            && outcome.delegated.is_none()
            && outcome.returned.iter().all(|slot| slot.was_withdrawn)
            && outcome.slots.iter().any(is_claimed)
    }

    /// Ends a claim that waits for a victim, so that its request plans it again elsewhere.
    pub(super) fn give_up_wait(&mut self, host: HostId, instance: &Name) {
        let unlisted = self.host(host).guest(instance).filter(|guest| !guest.is_listed());
        let Some(claim) = unlisted.and_then(|guest| guest.claim) else { return };
        let Some(outcome) = self.outcome(claim.request) else { return };
        let is_it =
            |slot: &Slot| slot.host == host && slot.instance == *instance && self.may_cast(outcome, slot);
        if let Some(at) = outcome.slots.iter().position(is_it) {
            self.outcomes.withdraw_slot(claim.request, at);
            self.owing_no_release(|ledger| ledger.remove_guest(host, instance));
        }
    }

    /// Whether the zone has had a guest deleted that its owner still wants.
    pub(super) fn is_evicted(&self, host: HostId, instance: &str) -> bool {
        let eviction = self.evictions.get(host, instance);
        eviction.is_some_and(|it| matches!(it.state, EvictionState::Deleting { .. }) && !it.is_unwanted)
    }

    /// Follows the end of a guest that was evicted.
    pub(super) fn requeue(&mut self, victim: Guest) {
        let Some(spec) = victim.spec.filter(|spec| spec.requeue_seconds > 0) else { return };
        if self.fleet.homes(&victim.id).is_empty() {
            let seconds = spec.requeue_seconds;
            self.wait_again(
                &victim.id,
                spec,
                victim.labels,
                seconds,
                "it was evicted, and waits for room again",
            );
        }
    }

    pub(super) fn eviction_carryovers(&self) -> impl Iterator<Item = Carryover> {
        self.evictions.iter().map(|(host, eviction)| {
            let eviction = Eviction { state: eviction.state.rebased(self.tick, 0), ..eviction.clone() };
            Carryover::Eviction(HostName::of(self.host(host)), Box::new(eviction))
        })
    }

    /// The claims came first. A victim whose claim some survivor saw end has gone.
    pub(super) fn inherit_eviction(&mut self, host: HostId, theirs: &Eviction) {
        let claim_of = |id: &Name| self.host(host).guest(id).and_then(|guest| guest.claim);
        if claim_of(&theirs.instance).is_none_or(|claim| claim.position != theirs.claimed_at) {
            return;
        }
        let mut eviction = Eviction { state: theirs.state.rebased(0, self.tick), ..theirs.clone() };
        eviction.awaited_by.retain(|id| claim_of(id).is_some_and(|claim| !claim.state.is_listed()));
        if eviction.state != EvictionState::Held || !eviction.awaited_by.is_empty() {
            self.evictions.merge(host, eviction);
        }
    }
}
