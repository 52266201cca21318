//! Judges decisions, and takes back the claims whose casts or builds failed.

use crate::ledger::fit::{self, Condition, Newcomer};
use crate::ledger::fleet::{Claim, HostIds};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::unreleased::ReleaseKey;
use crate::ledger::{
    Decision, Draft, EventKind, FailedInstance, Guest, HostId, ImageUse, Intent, Ledger, Placement, Position,
    Resize, Settlement, Slot, Stage, Usage, Verdict, View,
};
use crate::model::{Failure, Group, InstanceSpec, Name, RequestKey, Tried};

impl Ledger {
    pub(in crate::ledger) fn decide(&mut self, decision: &Decision) -> Verdict {
        let verdict = if !self.outcomes.awaits(decision.request, decision.follows) {
            self.outcomes.repeat(decision.request)
        } else if let Some(hosts) = self.judge(decision) {
            self.commit(decision, &hosts);
            return Verdict::Held;
        } else {
            Verdict::Lost
        };
        if !decision.placements.is_empty() {
            // Its worker has been planning as if this room were taken.
            self.loosen();
        }
        verdict
    }

    /// Returns the host of each placement, if the whole decision is still right.
    fn judge(&self, decision: &Decision) -> Option<HostIds> {
        let spec = self.spec_of(decision)?;
        if self.is_recovering()
            || !self.keeps_zones_apart(decision)
            || !self.is_within_quota(decision, spec)
            || self.is_overtaken(decision)
            || self.meets_another_hold(decision)
            || self.breaks_group_policy(decision)
            || !self.agrees_with_queue(decision)
        {
            return None;
        }
        if decision.intent == Intent::Delete {
            return self.judge_delete(decision);
        }
        let mut hosts = HostIds::new();
        let mut draft = Draft::default();
        draft.is_for_spot = spec.is_preemptible && decision.placements.iter().all(|it| !it.is_companion);
        for placement in &decision.placements {
            let id = self.find(decision, placement)?;
            let spec = match placement.is_companion {
                true => self.at_source(decision, placement)?.spec.as_ref()?,
                false => spec,
            };
            if !self.lift_victims(decision, spec, placement, id, &mut draft)
                || !self.may_place(decision, spec, placement, id, &draft)
            {
                return None;
            }
            hosts.push(id);
            if !placement.present && hosts.len() < decision.placements.len() {
                draft.add(self, id, &placement.instance, spec, placement.assignment.as_ref());
            }
        }
        Some(hosts)
    }

    fn at_source(&self, decision: &Decision, placement: &Placement) -> Option<&Guest> {
        self.host(self.find(decision, decision.source.as_ref()?)?).guest(&placement.instance)
    }

    /// Whether the decision's worker planned it without knowing something that it needed to.
    fn is_overtaken(&self, decision: &Decision) -> bool {
        // The worker may be gone, and its request acknowledged on the strength of the old outcome.
        // Nobody would then send its orders, and a hand-over never expires.
        let renewed_at = decision.delegation.as_ref().and_then(|delegation| delegation.renewed_at);
        let was_retold = renewed_at
            .is_some_and(|at| self.outcome(decision.request).is_some_and(|old| old.was_retold_after(at)));
        let missed_room = decision.refused.as_ref().is_some_and(|refused| {
            !refused.firm && !self.has_no_new_room_since(refused.as_of) && !Sabotage::RefusalCheck.is_on()
        });
        let missed_policy = decision
            .group
            .as_ref()
            .is_some_and(|group| group.policy.is_none() && self.is_group_outdated(group));
        was_retold || missed_room || missed_policy
    }

    /// A hold may yet be let go, so nothing may rest on it. Two holds of one instance could wait for each other.
    fn meets_another_hold(&self, decision: &Decision) -> bool {
        if !decision.heeds_holds {
            return false;
        }
        let own_hold = decision.delegation.as_ref().filter(|delegation| delegation.holds);
        let is_unsure = |id: &Name| match decision.intent {
            Intent::Build => self.is_provisional(id),
            _ => self.is_on_hold(id),
        };
        decision.placements.iter().any(|placement| placement.present && is_unsure(&placement.instance))
            || own_hold.is_some_and(|hold| self.is_held_below(&hold.handovers, decision.request))
    }

    /// `draft` has the decision's earlier placements.
    fn may_place(
        &self,
        decision: &Decision,
        spec: &InstanceSpec,
        placement: &Placement,
        id: HostId,
        draft: &Draft,
    ) -> bool {
        let view = View { ledger: self, draft };
        let instance = &placement.instance;
        let home = view.home(instance, &decision.tried);
        if placement.present {
            // Format 1 let commands through during a move, and no host of its time could stop one.
            let is_moving = || self.moves.get(instance).is_some_and(|it| self.can_stop(it));
            let is_unready = decision.intent == Intent::Forward && (self.is_dormant(instance) || is_moving());
            return home == Some(id) && !is_unready;
        }
        let resized = home.filter(|_| decision.is_resize).and_then(|home| self.host(home).guest(instance));
        let lifted = resized.filter(|_| home == Some(id)).map(|guest| draft.without(id, guest));
        let view = View { draft: lifted.as_ref().unwrap_or(draft), ..view };
        let lease_id = match decision.intent {
            Intent::Move => self.lease_of(instance),
            _ => spec.lease_id.as_ref().filter(|_| decision.is_rebuild),
        };
        if lease_id.is_some_and(|lease_id| !self.leases.may_move(lease_id, instance)) {
            return false;
        }
        let booked = lease_id
            .map(|lease_id| view.draft.with_peaks(self.leases.peaks_beside(lease_id, instance, [id])));
        let view = View { draft: booked.as_ref().unwrap_or(view.draft), ..view };
        let host = view.host(id).sharing_disk(placement.shared_disk);
        // Only a move may find its instance anywhere, and then only where it expects to.
        let source = decision.source.as_ref().filter(|source| source.present);
        if host.host.closed
            || host.host.disabled_for.is_some()
            || decision.regrouped_at < self.regrouped_at()
            || home != source.and_then(|source| self.find(decision, source))
            || (lifted.is_none() && view.homes(instance).any(|home| home == id))
            || (decision.intent == Intent::Move && (self.is_moving(instance) || self.is_deleting(instance)))
            || (decision.intent == Intent::Move && self.eviction_bars_move(instance).is_some())
        {
            return false;
        }
        let own_group = placement.is_companion.then(|| spec.server_group());
        let group = own_group.as_ref().unwrap_or(&decision.group).as_ref();
        // Format 1 moved no affinity group, and its groups have no owner.
        let is_moving = |group: &Group| group.owner.is_some() && view.is_group_moving(group);
        if placement.conditions.contains(&Condition::WithPeers) && group.is_some_and(is_moving) {
            return false;
        }
        let peers = &group.map(|group| view.group(group)).unwrap_or_default();
        let newcomer = Newcomer {
            id: instance,
            size: &spec.size,
            needs: spec.needs.as_deref(),
            peers,
            apart_from: if decision.apart_from.is_empty() || placement.is_companion {
                spec.hint("different_host")
            } else {
                &decision.apart_from
            },
            view,
        };
        let old = resized.filter(|_| lifted.is_none()).and_then(|guest| guest.spec.as_deref());
        let old = old.filter(|old| !Resize::is_one_way(old, spec));
        let has_old_room = old.map_or(Ok(()), |old| fit::room_for_old_size(&host, &old.size));
        let check = if decision.skips_capacity { fit::meets } else { fit::check };
        let has_room = check(&host, newcomer, &placement.conditions).and(has_old_room).is_ok();
        let has_assignment = fit::has_assignment(&host, spec, placement.assignment.as_deref());
        (has_room && (has_assignment || Sabotage::AssignmentCheck.is_on())) || Sabotage::ClaimCheck.is_on()
    }

    /// A delete holds if it goes to exactly the hosts on which its instance holds room.
    fn judge_delete(&self, decision: &Decision) -> Option<HostIds> {
        let instance = &decision.placements.first()?.instance;
        let hosts: HostIds =
            decision.placements.iter().map(|end| self.find(decision, end)).collect::<Option<_>>()?;
        let homes = self.fleet.homes(instance);
        let is_whole = hosts.len() == homes.len() && homes.iter().all(|home| hosts.contains(home));
        (is_whole && !self.is_on_hold(instance)).then_some(hosts)
    }

    fn is_within_quota(&self, decision: &Decision, spec: &InstanceSpec) -> bool {
        let Decision { quota: Some(quota), placements, .. } = decision else { return true };
        let Some(project) = &spec.project else { return true };
        let new = placements.iter().filter(|placement| !placement.present && !placement.is_companion);
        let wanted = new.map(|new| self.growth(&new.instance, spec)).fold(Usage::default(), Usage::plus);
        let used = if decision.counts_lease_peak { self.usage(project) } else { self.summed_usage(project) };
        quota.check(used, wanted).is_ok() || Sabotage::QuotaCheck.is_on()
    }

    /// Whether a plan for this group was made before a rival gave it its policy.
    pub(super) fn is_group_outdated(&self, group: &Group) -> bool {
        match group.policy {
            Some(_) => self.conflicting_policy(group).is_some(),
            None => self.group_policy(&group.key()).is_some(),
        }
    }

    /// Whether a decision would add members under another policy than their group's.
    fn breaks_group_policy(&self, decision: &Decision) -> bool {
        decision.keeps_group_policy
            && adds_members(decision)
            && decision.group.as_ref().is_some_and(|group| self.is_group_outdated(group))
    }

    /// The group to learn from a decision that holds. One that goes to a child zone is learnt there.
    fn group_defined_by<'d>(&self, decision: &'d Decision) -> Option<&'d Group> {
        let group = decision.group.as_ref()?;
        let is_served =
            adds_members(decision) || (decision.refused.is_none() && !decision.placements.is_empty());
        let defines = is_served && self.conflicting_policy(group).is_none();
        (defines || !decision.keeps_group_policy).then_some(group)
    }

    fn find(&self, decision: &Decision, placement: &Placement) -> Option<HostId> {
        placement.id.or_else(|| self.fleet.find(&decision.topic, &placement.host, placement.node.as_deref()))
    }

    fn commit(&mut self, decision: &Decision, hosts: &HostIds) {
        let now = self.now();
        let spec = self.spec_of(decision).expect("it was judged").clone();
        let group = self.group_defined_by(decision);
        let source = decision.source.as_ref().and_then(|source| self.find(decision, source));
        let host_count = self.hosts().len();
        let slot = |(placement, host): (&Placement, HostId)| {
            let mut slot = Slot::new(placement.instance.clone(), host, now.position, decision.attempt);
            slot.was_present = placement.present && decision.heeds_holds && decision.intent == Intent::Build;
            slot.choice = placement.choice.filter(|it| it.runner_up.is_none_or(|id| id.index() < host_count));
            slot
        };
        let placements = decision.placements.iter().zip(hosts.iter().copied());
        let claiming = placements.clone().filter(|(placement, _)| decision.claims(placement));
        for (placement, host) in claiming.clone() {
            let slot = slot((placement, host));
            let (spec, labels) = match self.at_source(decision, placement).filter(|_| placement.is_companion)
            {
                Some(old) => (old.spec.clone(), old.labels.clone()),
                None => (Some(spec.clone()), decision.labels_of(&placement.instance)),
            };
            let claim = Claim::of_slot(decision.request, decision.intent, &slot, now.tick);
            self.fleet.forget_deletion(slot.host, &slot.instance);
            self.unreleased.remove_one(ReleaseKey::of_failed(&slot.instance, &self.fleet.host(host).name));
            let guest = Guest::new(slot.instance, spec, Some(claim), false);
            let guest = guest.labelled(labels, None).assigned(placement.assignment.clone());
            if let Some(lease_id) = guest.lease_id() {
                self.leases.begin_move(lease_id, &guest.id, slot.host, &mut self.fleet, now.position);
            }
            if decision.intent == Intent::Build && !decision.is_rebuild {
                self.launches.set(&guest.id, decision.launch.as_ref());
            }
            if decision.is_rebuild {
                self.failed.note_disk(&guest.id, self.fleet.host(host).profile.leftovers.contains(&guest.id));
            }
            match decision.intent {
                Intent::Move => self.claim_move(source, slot.host, guest, decision.is_resize),
                _ => self.fleet.add_guest(slot.host, guest),
            }
        }
        // A refusal that did not know of a spot instance could not count on evicting it.
        if spec.is_preemptible && decision.intent == Intent::Build && !hosts.is_empty() {
            self.loosen();
        }
        if decision.placements.iter().any(|placement| placement.is_companion) {
            self.moves.tie(now.position);
        }
        if decision.intent == Intent::Delete {
            for (end, host) in placements.clone() {
                self.fleet.note_deletion(host, &end.instance, now.position, now.tick);
                self.evictions.note_unwanted(host, &end.instance);
                self.supersede_dead_end(&end.instance);
            }
        }
        if let Some(group) = group {
            self.fleet.learn_group(group);
        }
        let delegated = self.tree.delegate(decision, self.outcomes.get(decision.request), now);
        self.outcomes.record_decision(decision, now.position, placements.map(slot), source, delegated);
        self.evict_for(decision, hosts);
        self.note_final_failures(decision);
        self.take_wait_step(decision);
        if decision.attempt > 1 {
            for (placement, host) in claiming {
                let (kind, instance) = (EventKind::Rescheduled, &placement.instance);
                if let Some(mut event) = self.guest_event(kind, host, instance, "an earlier attempt failed") {
                    if let Some(failure) = &decision.failure {
                        event.reason = format!("{}: {failure}", event.reason).into();
                    }
                    self.tell(event);
                }
            }
        }
    }

    /// Ends a hold. A zone's own settlement names the outcome that it `follows`; its parent's does not.
    pub(in crate::ledger) fn settle(
        &mut self,
        request: RequestKey,
        follows: Option<Position>,
        how: Settlement,
    ) -> Verdict {
        let Some(outcome) = self.outcome(request) else { return Verdict::Lost };
        if outcome.stage() != Stage::Holding
            || outcome.is_waiting()
            || follows.is_some_and(|at| at != outcome.position)
        {
            return self.outcomes.repeat(request);
        }
        let mut slots = outcome.slots.clone();
        let mut pending = Vec::new();
        slots.retain(|slot| {
            let stands = self.settle_slot(slot, how == Settlement::Commit);
            if !stands {
                pending.push(slot.instance.clone());
            }
            stands
        });
        self.outcomes.update(request, |outcome| {
            (outcome.position, outcome.slots) = (self.position, slots);
            let delegated = outcome.delegated.as_deref_mut().expect("it is holding");
            delegated.pending.extend(pending);
            delegated.settle(how, self.tick);
            Verdict::Held
        })
    }

    /// Makes a held claim this operation's own, to be cast for the first time, or else ends it.
    /// Returns whether the instance counts as placed after that.
    fn settle_slot(&mut self, slot: &mut Slot, commits: bool) -> bool {
        match self.fleet.claimed(slot) {
            Some(_) if commits => {
                let choice = slot.choice;
                *slot = Slot::new(slot.instance.clone(), slot.host, self.position, slot.attempt);
                slot.choice = choice;
                self.fleet.edit_guest(slot.host, &slot.instance, |guest| {
                    guest.claim = guest.claim.map(|claim| Claim {
                        position: self.position,
                        made_at: self.tick,
                        ..claim
                    });
                });
                self.evict_for_slot(slot);
            }
            Some(_) => self.remove_guest(slot.host, &slot.instance),
            // It was placed, and the others are being cast on the strength of that. What has befallen it
            // since is its own request's affair, as it would be a moment later.
            None if commits && slot.was_present => return true,
            // It was there before the request came, or the claim has ended while it was held.
            None => {}
        }
        self.host(slot.host).guest(&slot.instance).is_some()
    }

    /// A cast that came back reached nobody, unless another copy of it got through.
    pub(in crate::ledger) fn take_back(
        &mut self,
        request: RequestKey,
        position: Position,
        instance: &Name,
        reached: Option<&[Name]>,
    ) -> Verdict {
        let Some(outcome) = self.outcome(request).filter(|outcome| outcome.position == position) else {
            return Verdict::Lost;
        };
        let is_returned = |slot: &Slot| {
            slot.instance == *instance
                && slot.position == position
                && !slot.is_repeated()
                && self.may_cast(outcome, slot)
        };
        let Some(at) = outcome.slots.iter().position(is_returned) else { return Verdict::Lost };
        let (intent, slot_count) = (outcome.intent, outcome.slots.len());
        if intent == Intent::Delete {
            // The request fails as a whole, but a host that got this cast or another's will act on it.
            for host in self.outcomes.return_slots(request, 0..slot_count) {
                let stands = |reached: &[Name]| {
                    reached.contains(&self.host(host).name) || self.has_delete_for(host, instance)
                };
                if !reached.is_some_and(stands) {
                    self.fleet.forget_deletion(host, instance);
                }
            }
            return Verdict::Held;
        }
        if intent == Intent::Move && !self.take_back_move(instance, position) {
            return Verdict::Held;
        }
        let host = self.outcomes.return_slots(request, at..at + 1)[0];
        self.note_failure(host, None, false);
        if intent.claims() {
            self.owing_no_release(|ledger| ledger.fail_guest(host, instance, &Failure::no_queue()));
        }
        Verdict::Held
    }

    /// Whether some request's delete of this guest has not come back. It reads every outcome.
    fn has_delete_for(&self, host: HostId, instance: &Name) -> bool {
        let guest = self.host(host).guest(instance);
        let deletes = self.outcomes.all().filter(|outcome| outcome.intent == Intent::Delete);
        let mut slots = deletes.flat_map(|outcome| &outcome.slots);
        slots.any(|slot| {
            slot.host == host
                && slot.instance == *instance
                && guest.is_none_or(|it| it.predates(slot.position))
        })
    }

    fn note_failure(&mut self, host: HostId, image: Option<ImageUse>, was_listed: bool) {
        self.fleet.set_penalties(self.build_failures.note_failure(host, image, was_listed, self.tick));
    }

    /// Naming the claim makes a late or repeated notice harmless. Host and attempt alone do not
    /// quite name it: a request that is sent afresh counts its attempts from 1 again.
    pub(in crate::ledger) fn fail(
        &mut self,
        instance: &str,
        tried: &Tried,
        image: &ImageUse,
        attempt: (u32, bool),
        position: Option<Position>,
        failure: &Failure,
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
            if let Some(claim) = claim_on(host).filter(|claim| claim.is_move)
                && !self.take_back_move(instance, claim.position)
            {
                return Verdict::Held;
            }
            let was_listed = self.host(host).guest(instance).is_some_and(Guest::is_listed);
            self.note_failure(host, Some(image.clone()), was_listed);
            if self.host(host).guest(instance).is_some_and(|it| !it.is_arriving() && it.lease_id().is_none())
            {
                self.unreleased.add(ReleaseKey::of_failed(instance, &self.fleet.host(host).name));
            }
            self.fail_guest(host, instance, failure);
            return Verdict::Held;
        }
        // A report that ceased to list the instance may have overtaken the notice.
        let named = self.hosts_named(&tried.host).iter().copied().find(|&id| self.host(id).was(tried));
        if let Some(host) = named.filter(|_| homes.all(|id| claim_on(id).is_none())) {
            self.note_failure(host, Some(image.clone()), true);
            // That was not its end after all, since a reschedule follows this notice.
            let is_overtaken =
                |ended: &FailedInstance| ended.failure == Failure::vanished() && ended.evacuation.is_none();
            if self.failed.get(instance).is_some_and(is_overtaken) {
                self.failed.forget(instance);
            }
        }
        Verdict::Lost
    }
}

fn adds_members(decision: &Decision) -> bool {
    decision.placements.iter().any(|placement| !placement.present)
}
