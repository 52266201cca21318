//! Ends claims, and notes the events that tell of it.

use crate::ledger::fleet::HostIds;
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{
    Cause, Ending, Event, EventKind, Fencing, Guest, Host, HostId, Ledger, Move, MoveState, Position,
    Refused, Verdict,
};
use crate::model::{Access, ApiError, COMPUTE, Failure, Name, RequestId, RequestKey};

impl Ledger {
    pub(in crate::ledger) fn end(&mut self, ending: &Ending) -> Verdict {
        if !self.outcomes.awaits(ending.request, ending.follows) {
            return Verdict::Repeat;
        }
        let (mut lost, mut error) = (Vec::new(), None);
        match &ending.cause {
            Cause::Release { instance, host, access, meant } => {
                if self.may_release(instance, host.as_deref(), access) {
                    error = self.release_meant(instance, host.as_deref(), *meant).err();
                } else {
                    error = Some(ApiError::instance_not_found());
                }
            }
            Cause::Deleted { instance, host, position } => self.confirm_deletion(instance, host, *position),
            Cause::CancelMove { instance, access } => error = self.cancel_move(instance, access).err(),
            Cause::HostDown { host, evacuate } => {
                error = self.known_hosts(host).err();
                for host in HostIds::from_slice(self.hosts_named(host)) {
                    self.tell_of_host(EventKind::HostDown, host, "an operator declared it down");
                    lost.extend(self.close(host));
                }
                lost.extend(self.still_lost(ending.request));
                lost.sort();
                lost.dedup();
                if *evacuate {
                    self.evacuate(host);
                }
            }
        }
        let refused = error.map(|error| Refused::firm(error, self.position));
        self.outcomes.record_call(ending.request, self.position, refused, Some(lost));
        Verdict::Held
    }

    /// What an earlier sending of a declaration lost, since its answer may never have arrived.
    fn still_lost(&self, request: RequestKey) -> Vec<(Name, HostId)> {
        let slots = self.outcome(request).into_iter().flat_map(|outcome| &outcome.slots);
        let is_homeless = |id: &Name| self.evacuee(id).is_some() && self.fleet.homes(id).is_empty();
        slots
            .filter(|slot| is_homeless(&slot.instance))
            .map(|slot| (slot.instance.clone(), slot.host))
            .collect()
    }

    /// A host that has been declared down meanwhile, by an operator or an earlier leader, is left as it is.
    pub(in crate::ledger) fn fence(&mut self, fencing: &Fencing) -> Verdict {
        let mut nodes = HostIds::from_slice(self.hosts_named(&fencing.host));
        nodes.retain(|id| self.host(*id).name == fencing.host && *self.host(*id).topic == *COMPUTE);
        let is_unchanged = |host: &Host| host.heard_at() <= fencing.heard_at && !host.is_declared_down();
        if self.is_recovering() || !nodes.iter().all(|&id| is_unchanged(self.host(id))) {
            return Verdict::Lost;
        }
        for id in nodes {
            if let Some(failure) = &fencing.failure {
                self.tell(Event::new(EventKind::FenceFailed, self.host(id), "").because_of(failure));
                continue;
            }
            self.tell_of_host(EventKind::HostFenced, id, "the fence program has powered it off");
            self.tell_of_host(EventKind::HostDown, id, "it was fenced");
            self.close(id);
        }
        if fencing.failure.is_none() {
            self.evacuate(&fencing.host);
        }
        Verdict::Held
    }

    /// A node has no context, and its word that a move has failed frees only room where nothing runs.
    /// A source that confirms moves has a better way to say so, and one that has sent the guest cannot.
    fn may_release(&self, instance: &str, host_name: Option<&str>, access: &Access) -> bool {
        let is_given_up = |guest: &Guest| {
            let may_fail = |it: &Move| it.state == MoveState::Sending && !self.can_stop(it);
            guest.is_arriving() && self.moves.get(instance).is_none_or(may_fail)
        };
        let frees_no_guest = |name| self.guest_on(instance, name).is_none_or(is_given_up);
        access.covers(self.project_of(instance))
            || (*access == Access::Unowned && host_name.is_some_and(frees_no_guest))
    }

    /// Empties a host and closes it until it reports again. Returns the instances that now have no host and
    /// were neither being deleted nor only held, and those that a move may have saved, each with the host to ask.
    fn close(&mut self, id: HostId) -> Vec<(Name, HostId)> {
        self.give_up_waits_on(id);
        self.fleet.declare_down(id, self.position);
        let mut lost = self.fence_moves(id);
        lost.retain(|(instance, _)| !self.is_deleting(instance));
        let guests: Vec<Name> = self.host(id).guests().iter().map(|guest| guest.id.clone()).collect();
        for instance in guests.into_iter().rev() {
            let was_deleted = self.is_deleting(&instance);
            // The request that held it places it again, or tells its owner that it could not.
            let was_held = self.host(id).guest(&instance).is_some_and(|guest| self.is_held(guest));
            self.drop_late_listings(id, &instance);
            self.lose_with_host(id, &instance);
            let is_lost = !was_deleted && !was_held && self.fleet.homes(&instance).is_empty();
            if is_lost && !Sabotage::LostList.is_on() {
                lost.push((instance, id));
            }
        }
        lost.sort();
        lost
    }

    /// A late report may list a guest on a host that it has left, and would hide its loss from its real `home`.
    /// Only a host that has come back from being down can have a real copy of it.
    fn drop_late_listings(&mut self, home: HostId, instance: &str) {
        if !self.host(home).guest(instance).is_some_and(|guest| guest.claim.is_some() && guest.is_listed()) {
            return;
        }
        for other in HostIds::from_slice(self.fleet.homes(instance)) {
            let host = self.host(other);
            if host.declared_down.is_none() && host.guest(instance).is_some_and(|guest| guest.claim.is_none())
            {
                self.remove_guest(other, instance);
            }
        }
    }

    /// Takes a host's word that it has carried out the delete that was cast at `position`, or no longer has the
    /// guest whose build or move was cast there.
    fn confirm_deletion(&mut self, instance: &str, host_name: &str, position: Position) {
        for id in HostIds::from_slice(self.fleet.homes(instance)) {
            let host = self.host(id);
            // Until a report leaves it out, a lease's guest would pass for use that has no end, and a victim's room
            // for taken.
            let is_victim = self.evictions.get(id, instance).is_some();
            let is_reported = |guest: &Guest| guest.is_listed() && (guest.lease_id().is_some() || is_victim);
            let is_meant = |guest: &Guest| {
                host.is_deleting(guest)
                    && guest.predates(position)
                    && !is_reported(guest)
                    && !self.may_outlive_delete(guest)
            };
            let Some(guest) = host.guest(instance).filter(|_| *host.name == *host_name) else { continue };
            let is_named = guest.claim.is_some_and(|claim| claim.position == position)
                || self.moves.at(instance, position).is_some_and(|it| it.is_from(host_name));
            if is_meant(guest) {
                self.lose_guest(id, instance, "it was deleted");
            } else if !guest.is_listed() && is_named {
                // The word stands for the reports that were lost.
                self.arrive(id, instance);
                self.leave(id, instance);
            }
        }
    }

    /// Frees an instance's room on one host. Every claim ends here.
    pub(super) fn remove_guest(&mut self, host: HostId, id: &str) {
        let Some(guest) = self.fleet.remove_guest(host, id) else { return };
        self.await_release(host, &guest);
        self.evictions.forget(host, id);
        if let Some(claim) = guest.claim {
            self.outcomes.claim_ended(claim.request);
            // An earlier instance with its id must not be shown in its place.
            let name = self.host(host).name.clone();
            self.failed.note_replacement(id, Some(&name));
            self.end_move_with_claim(id, &claim, "its destination no longer holds room for it");
        }
        self.loosen();
    }

    pub(super) fn tell_of_host(&mut self, kind: EventKind, host: HostId, reason: &'static str) {
        if self.is_told_of(host) {
            self.tell(Event::new(kind, self.host(host), reason));
        }
    }

    /// Call it while the instance is still the host's guest.
    pub(super) fn tell_of_guest(&mut self, kind: EventKind, host: HostId, id: &str, reason: &'static str) {
        if let Some(event) = self.guest_event(kind, host, id, reason) {
            self.tell(event);
        }
    }

    pub(super) fn guest_event(
        &self,
        kind: EventKind,
        host: HostId,
        id: &str,
        reason: &'static str,
    ) -> Option<Event> {
        let guest = self.host(host).guest(id).filter(|_| self.is_told_of(host))?;
        Some(Event {
            instance: Some(guest.id.clone()),
            request_id: self.request_id_of(guest),
            project: guest.project().cloned(),
            labels: guest.labels.clone(),
            status: guest.status.clone(),
            lease_id: guest.lease_id().cloned(),
            ..Event::new(kind, self.host(host), reason)
        })
    }

    pub(super) fn request_id_of(&self, guest: &Guest) -> Option<RequestId> {
        self.outcome(guest.claim?.request)?.request_id.clone()
    }

    /// Frees the room of an instance that a host no longer has. It is gone once no host has it.
    pub(super) fn lose_guest(&mut self, host: HostId, id: &str, reason: &'static str) {
        self.end_guest(host, id, reason, self.is_deleting(id));
    }

    /// Frees the room of a deleted instance that its host never listed. If it was moving there, and its
    /// source no longer knows of the delete, the move has failed.
    pub(super) fn lapse_deleted(&mut self, host: HostId, id: &str) {
        let mut others = self.fleet.homes(id).iter().filter(|&&other| other != host).map(|&it| self.host(it));
        let is_deleted = others.any(|other| other.guest(id).is_some_and(|guest| other.is_deleting(guest)));
        self.end_guest(host, id, "it was deleted", is_deleted);
    }

    fn end_guest(&mut self, host: HostId, id: &str, reason: &'static str, is_deleted: bool) {
        let victim = self.host(host).guest(id).filter(|_| self.is_evicted(host, id)).cloned();
        let reason = if victim.is_some() { "it was evicted" } else { reason };
        self.note_departure(host, id);
        if let Some(claim) = self.host(host).guest(id).and_then(|guest| guest.claim) {
            self.end_move_with_claim(id, &claim, reason);
        }
        let is_awaited = |guest: &Guest| guest.is_arriving() && !is_deleted;
        if self.fleet.homes(id) == [host] {
            self.tell_of_guest(EventKind::Gone, host, id, reason);
            self.actions.forget(id);
            self.failed.note_end(id, is_deleted);
        } else if self.host(host).guest(id).is_some_and(is_awaited) {
            self.tell_of_guest(EventKind::Failed, host, id, reason);
        }
        self.remove_guest(host, id);
        victim.into_iter().for_each(|victim| self.requeue(victim));
    }

    /// Frees the room of an attempt that came to nothing. Another may follow.
    pub(super) fn fail_guest(&mut self, host: HostId, id: &str, failure: &Failure) {
        if self.is_deleting(id) {
            return self.lose_guest(host, id, "it was deleted");
        }
        self.note_departure(host, id);
        if let Some(lease_id) =
            self.fleet.host(host).guest(id).filter(|it| !it.is_arriving()).and_then(Guest::lease_id)
            && !self.is_evacuating(id)
        {
            self.leases.note_unbuilt(lease_id, id, host);
            // No reschedule will carry the reason, since the lease starts all its instances again.
            return self.end_for_good(EventKind::Failed, host, id, failure.clone());
        }
        self.tell_of_failure(EventKind::Failed, host, id, failure);
        self.remove_guest(host, id);
    }

    /// A ledger that no worker has written to is an offline planner's, and nobody would publish.
    pub(super) fn is_told_of(&self, host: HostId) -> bool {
        !self.writers.is_empty() && *self.host(host).topic == *COMPUTE
    }

    pub(super) fn tell(&mut self, event: Event) {
        self.unpublished.add(event, self.tree.id(), self.position);
    }
}
