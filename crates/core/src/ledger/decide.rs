//! Judges decisions, and takes back the claims whose casts or builds failed.

use super::fit::{self, Newcomer};
use super::fleet::HostIds;
use super::host::{Claim, Guest};
use super::{
    Decision, Draft, EventKind, HostId, ImageUse, Intent, Ledger, Placement, Position, Slot, Verdict, View,
};
use crate::model::{Group, Name, RequestKey, Tried};

impl Ledger {
    pub(super) fn decide(&mut self, decision: &Decision) -> Verdict {
        let verdict = if !self.awaits(decision.request, decision.follows) {
            self.repeat(decision.request)
        } else if let Some(hosts) = self.judge(decision) {
            self.commit(decision, &hosts);
            return Verdict::Held;
        } else {
            Verdict::Lost
        };
        if !decision.placements.is_empty() {
            // Its worker has been planning as if this room were taken.
            self.loosened_at = self.position;
        }
        verdict
    }

    /// A request's first outcome wins. Only a decision that knew of it may follow it.
    pub(super) fn awaits(&self, request: RequestKey, follows: Option<Position>) -> bool {
        self.outcome(request).is_none_or(|outcome| {
            follows == Some(outcome.position) && (outcome.is_open() || outcome.has_ended())
        })
    }

    /// Returns the host of each placement, if the whole decision is still right.
    fn judge(&self, decision: &Decision) -> Option<HostIds> {
        if self.is_recovering() || !self.keeps_zones_apart(decision) || !self.is_within_quota(decision) {
            return None;
        }
        // Its worker may be gone, and its request acknowledged on the strength of the old outcome.
        // Nobody would then send its orders, and a hand-over never expires.
        let renewed_at = decision.delegation.as_ref().and_then(|delegation| delegation.renewed_at);
        if renewed_at.zip(self.outcome(decision.request)).is_some_and(|(at, outcome)| at < outcome.retold_at)
        {
            return None;
        }
        let refused = decision.refused.as_ref();
        let is_overtaken =
            refused.is_some_and(|refused| !refused.firm && !self.is_no_looser_than(refused.as_of));
        let is_overtaken = is_overtaken && !super::sabotage::Sabotage::RefusalCheck.is_on();
        if is_overtaken {
            return None;
        }
        if let Some(Group { id, policy: None, .. }) = &decision.group
            && self.group_policy(id).is_some()
        {
            // It was planned before its worker had learnt what the group demands.
            return None;
        }
        if self.breaks_group_policy(decision) {
            return None;
        }
        if decision.intent == Intent::Delete {
            return self.judge_delete(decision);
        }
        let mut hosts = HostIds::new();
        let mut draft = Draft::default();
        for placement in &decision.placements {
            let view = View { ledger: self, draft: &draft };
            let id = self.find(decision, placement)?;
            hosts.push(id);
            let home = view.home(&placement.instance, &decision.tried);
            if placement.present {
                let is_barred = decision.intent == Intent::Visit && self.is_dormant(&placement.instance);
                (home == Some(id) && !is_barred).then_some(())?;
                continue;
            }
            let host = view.host(id).sharing_disk(placement.shared_disk);
            // Only a move may find its instance anywhere, and then only where it expects to.
            let source = decision.source.as_ref().filter(|source| source.present);
            if host.host.closed
                || host.host.disabled_for.is_some()
                || decision.regrouped_at < self.regrouped_at()
                || home != source.and_then(|source| self.find(decision, source))
                || view.homes(&placement.instance).any(|home| home == id)
                || (decision.intent == Intent::Move
                    && (self.is_moving(&placement.instance) || self.is_deleting(&placement.instance)))
            {
                return None;
            }
            let peers = decision.group.as_ref().map(|group| view.peers(group)).unwrap_or_default();
            let newcomer = Newcomer {
                id: &placement.instance,
                size: &decision.details.size,
                peers: &peers,
                apart_from: &decision.apart_from,
                view,
            };
            let fits = fit::check(&host, newcomer, &placement.conditions).is_ok();
            let fits = fits || super::sabotage::Sabotage::ClaimCheck.is_on();
            fits.then_some(())?;
            if hosts.len() < decision.placements.len() {
                draft.add(id, &placement.instance, &decision.details);
            }
        }
        Some(hosts)
    }

    pub(super) fn find(&self, decision: &Decision, placement: &Placement) -> Option<HostId> {
        placement.id.or_else(|| self.fleet.find(&decision.topic, &placement.host, placement.node.as_deref()))
    }

    fn commit(&mut self, decision: &Decision, hosts: &HostIds) {
        let (position, attempt) = (self.position, decision.attempt);
        let group = self.group_defined_by(decision);
        let slot = |placement: &Placement, host| Slot {
            instance: placement.instance.clone(),
            host,
            position,
            attempt,
            repeated: false,
        };
        let claims = |placement: &Placement| decision.intent.claims() && !placement.present;
        let source = decision.source.as_ref().and_then(|source| self.find(decision, source));
        let placements = decision.placements.iter().zip(hosts.iter().copied());
        for (placement, host) in placements.clone().filter(|(placement, _)| claims(placement)) {
            let slot = slot(placement, host);
            let claim = Claim::behind(decision.request, decision.intent, &slot, self.tick);
            self.forget_deletion(host, &slot.instance);
            let guest = Guest::new(slot.instance, Some(decision.details.clone()), Some(claim), false);
            self.add_guest(host, guest.labelled(decision.booking.clone(), None));
        }
        if decision.intent == Intent::Delete {
            placements.clone().for_each(|(end, host)| self.note_deletion(host, &end.instance, position));
        }
        if let Some(group) = group {
            self.learn_group(group);
        }
        let delegated = self.deal(decision);
        self.outcomes.record(decision.request, |outcome| {
            (outcome.delegated, outcome.request_id) = (delegated, decision.request_id.clone());
            (outcome.position, outcome.intent, outcome.source) = (position, decision.intent, source);
            if let Some(refused) = &decision.refused {
                outcome.refused = Some(Box::new(refused.clone()));
            }
            for (placement, host) in placements.clone() {
                outcome.slots.push(slot(placement, host));
                outcome.live += u32::from(claims(placement));
            }
        });
        for (placement, host) in placements.filter(|(placement, _)| attempt > 1 && claims(placement)) {
            self.tell_of_guest(
                EventKind::Rescheduled,
                host,
                &placement.instance,
                "an earlier attempt failed",
            );
        }
    }

    pub(super) fn retell(&mut self, request: RequestKey) -> Verdict {
        if let Some(outcome) = self.outcomes.get_mut(request).filter(|outcome| outcome.has_ended()) {
            outcome.retold_at = self.position;
        }
        self.repeat(request)
    }

    pub(super) fn repeat(&mut self, request: RequestKey) -> Verdict {
        let Some(outcome) = self.outcomes.get_mut(request) else { return Verdict::Lost };
        for slot in &mut outcome.slots {
            slot.repeated = true;
        }
        Verdict::Repeat
    }

    /// A cast that came back reached nobody, unless another copy of it got through.
    pub(super) fn take_back(&mut self, request: RequestKey, position: Position, instance: &Name) -> Verdict {
        let Some(at) =
            self.outcome(request).filter(|outcome| outcome.position == position).and_then(|outcome| {
                outcome.slots.iter().position(|slot| {
                    slot.instance == *instance
                        && slot.position == outcome.position
                        && !slot.repeated
                        && self.warrants(outcome, slot)
                })
            })
        else {
            return Verdict::Lost;
        };
        let outcome = self.outcomes.get_mut(request).expect("it was just found");
        if outcome.intent == Intent::Delete {
            // Nothing tells which end of a move the cast was for, so the delete is void at both.
            let ends = std::mem::take(&mut outcome.slots);
            outcome.returned.extend(ends.iter().cloned());
            ends.iter().for_each(|end| self.forget_deletion(end.host, instance));
            return Verdict::Held;
        }
        let slot = outcome.slots.remove(at);
        let (host, was_claimed) = (slot.host, outcome.intent.claims());
        outcome.returned.push(slot);
        self.failure(host, None, false);
        if was_claimed {
            self.fail_guest(host, instance, "its cast came back: the host has no queue");
        }
        Verdict::Held
    }

    /// Naming the claim makes a late or repeated notice harmless. Host and attempt alone do not
    /// quite name it: a request that is sent afresh counts its attempts from 1 again.
    pub(super) fn fail(
        &mut self,
        instance: &str,
        tried: &Tried,
        image: &ImageUse,
        attempt: (u32, bool),
        position: Option<Position>,
    ) -> Verdict {
        let claim_on = |id: HostId| self.host(id).guest(instance)?.claim;
        let mut homes = self.fleet.homes(instance).iter().copied();
        let is_failed = |&id: &HostId| {
            self.host(id).was(tried)
                && claim_on(id).is_some_and(|claim| {
                    (claim.attempt, claim.is_move) == attempt
                        && position.is_none_or(|at| at == claim.position)
                })
        };
        if let Some(host) = homes.clone().find(is_failed) {
            let was_listed = self.host(host).guest(instance).is_some_and(|guest| guest.confirmed);
            self.failure(host, Some(image.clone()), was_listed);
            let (_, of_move) = attempt;
            let reason =
                if of_move { "the host failed to take it in" } else { "the host failed to build it" };
            self.fail_guest(host, instance, reason);
            return Verdict::Held;
        }
        // A report that ceased to list the instance may have overtaken the notice.
        let named = self.hosts_named(&tried.host).iter().copied().find(|&id| self.host(id).was(tried));
        if let Some(host) = named.filter(|_| homes.all(|id| claim_on(id).is_none())) {
            self.failure(host, Some(image.clone()), true);
        }
        Verdict::Lost
    }
}
