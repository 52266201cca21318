//! Keeps why builds, moves and commands failed, and notes the events that tell of it.

use crate::ledger::{
    Decision, Event, EventKind, FailedInstance, Guest, HostId, Ledger, Move, MoveState, Verdict,
};
use crate::model::{ActionResult, Failure, FailureClass, Name, RestartCause};

impl Ledger {
    /// Takes a host's word on a command. A move's source may answer once the instance has left it.
    pub(in crate::ledger) fn end_action(
        &mut self,
        instance: &Name,
        host: &str,
        result: &ActionResult,
    ) -> Verdict {
        let homes = || self.fleet.homes(instance).iter().copied();
        let came_from_it =
            |&id: &HostId| self.host(id).guest(instance).is_some_and(|it| self.came_from(it, host));
        let home = homes().find(|&id| *self.host(id).name == *host).or_else(|| homes().find(came_from_it));
        let Some(home) = home.filter(|_| result.position < self.position) else { return Verdict::Lost };
        if let Some(cause) = result.restart_cause() {
            return self.end_restart(home, instance, cause, result);
        }
        if !self.note_action(instance, result) {
            return Verdict::Repeat;
        }
        if let Some(failure) = &result.failure
            && let Some(event) = self.guest_event(EventKind::CommandFailed, home, instance, "")
        {
            let reason = format!("{} failed: {failure}", result.action).into();
            self.tell(Event { reason, failure: Some(failure.class), ..event });
        }
        Verdict::Held
    }

    /// Takes a host's word that it has started a guest without a command, or has given that up.
    fn end_restart(
        &mut self,
        home: HostId,
        instance: &Name,
        cause: RestartCause,
        result: &ActionResult,
    ) -> Verdict {
        if !self.actions.add_restart(instance, result.position, self.tick) {
            return Verdict::Repeat;
        }
        let reason = match cause {
            RestartCause::Boot => "it had stopped with its host",
            RestartCause::Crash => "it had crashed",
        };
        let Some(mut event) = self.guest_event(EventKind::Restarted, home, instance, reason) else {
            return Verdict::Held;
        };
        if let Some(failure) = &result.failure {
            event.reason = format!("{reason}, and stays down {failure}").into();
            (event.kind, event.failure) = (EventKind::RestartGivenUp, Some(failure.class));
        }
        self.tell(event);
        Verdict::Held
    }

    /// Keeps a result for `get` and `show`, and so for a command that waits. Returns whether it is news.
    pub(super) fn note_action(&mut self, instance: &Name, result: &ActionResult) -> bool {
        self.actions.add(instance, result, self.tick)
    }

    /// Call it while the instance is still the host's guest.
    pub(super) fn tell_of_failure(&mut self, kind: EventKind, host: HostId, id: &str, failure: &Failure) {
        if let Some(event) = self.guest_event(kind, host, id, "") {
            self.tell(event.because_of(failure));
        }
    }

    /// Frees the room of a guest whose host is down, and remembers the instance if it has no other.
    pub(super) fn lose_with_host(&mut self, host: HostId, id: &str) {
        const REASON: &str = "its host was declared down";
        if self.fleet.homes(id) != [host] || self.is_deleting(id) {
            return self.lose_guest(host, id, REASON);
        }
        let failure = Failure::new(FailureClass::HostLost, REASON);
        self.end_for_good(EventKind::Gone, host, id, failure);
    }

    /// A build has vanished from its host's reports. Unless a reschedule follows, that is its end.
    pub(super) fn drop_unbuilt(&mut self, host: HostId, id: &str) {
        // It may have been built and sent between two reports. If not, its source will say so.
        let is_sent = |it: &Move| {
            it.is_from(&self.host(host).name)
                && matches!(it.state, MoveState::Sending | MoveState::Cancelling)
                && self.can_stop(it)
        };
        if self.moves.get(id).is_some_and(is_sent) {
            return self.lose_guest(host, id, "its host no longer lists it");
        }
        let failure = Failure::vanished();
        self.note_departure(host, id);
        if self.fleet.homes(id) != [host] || (self.lease_of(id).is_some() && !self.is_evacuating(id)) {
            return self.fail_guest(host, id, &failure);
        }
        self.end_for_good(EventKind::Failed, host, id, failure);
    }

    pub(super) fn end_for_good(&mut self, kind: EventKind, host: HostId, id: &str, failure: Failure) {
        self.tell_of_failure(kind, host, id, &failure);
        let remains = |guest: &Guest| FailedInstance {
            id: guest.id.clone(),
            host: self.host(host).name.clone(),
            evacuation: self.evacuation_after(host, guest, &failure),
            is_evacuating: false,
            has_old_disk: false,
            was_abandoned: false,
            failure,
            position: self.position,
            request_id: self.request_id_of(guest),
            labels: guest.labels.clone(),
            is_replaced: false,
            superseded_on: Default::default(),
            spec: guest.spec.clone(),
        };
        let failed = self.host(host).guest(id).filter(|_| self.is_told_of(host)).map(remains);
        self.remove_guest(host, id);
        self.actions.forget(id);
        if let Some(failed) = failed {
            let id = failed.id.clone();
            self.failed.insert(failed);
            self.evacuate_if_due(&id);
        }
    }

    /// Follows a decision that holds. What it refuses after a failed attempt has finally failed.
    pub(super) fn note_final_failures(&mut self, decision: &Decision) {
        for handover in decision.delegation.iter().flat_map(|delegation| &delegation.handovers) {
            handover.instances.iter().for_each(|id| self.failed.note_replacement(id, None));
        }
        if decision.hands_back {
            decision.unplaced.iter().for_each(|id| self.failed.note_replacement(id, None));
        }
        let (Some(failure), Some(refused), Some(tried)) =
            (&decision.failure, &decision.refused, decision.tried.last())
        else {
            return;
        };
        if !refused.leaves_failed() || decision.wait.is_some() {
            return;
        }
        let spec = self.spec_of(decision).cloned();
        for id in &decision.unplaced {
            if self.view().home(id, &decision.tried).is_some() {
                continue;
            }
            let event = Event {
                instance: Some(id.clone()),
                request_id: decision.request_id.clone(),
                project: spec.as_ref().and_then(|spec| spec.project.clone()),
                labels: decision.labels_of(id),
                ..Event::on(EventKind::GivenUp, tried.host.clone(), tried.node.clone(), "")
            };
            self.failed.insert(FailedInstance {
                id: id.clone(),
                host: tried.host.clone(),
                evacuation: self.evacuation_failed_on(id, decision.tried.iter().map(|tried| &tried.host)),
                is_evacuating: false,
                has_old_disk: false,
                was_abandoned: false,
                failure: failure.clone(),
                position: self.position,
                request_id: decision.request_id.clone(),
                labels: decision.labels_of(id),
                is_replaced: false,
                superseded_on: Default::default(),
                spec: spec.clone(),
            });
            self.evacuate_if_due(id);
            if !self.is_evacuating(id) {
                self.tell(event.because_of(failure));
            }
        }
    }
}
