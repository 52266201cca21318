//! Takes each move from its claim to its end, and frees the room that it no longer needs.

use std::sync::Arc;

use crate::ledger::fleet::{Claim, ClaimState, HostIds};
use crate::ledger::moves::{Resize, Transition};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{EventKind, Guest, Host, HostId, Ledger, Move, MoveState, MoveStep, Position, Verdict};
use crate::model::FailureClass::{Cancelled, HostLost, HostUnreachable, InvalidState, Unknown};
use crate::model::hardware::Assignment;
use crate::model::{Access, ApiError, ErrorClass, Failure, LabelsRef, Listed, Name, Resources};

impl Ledger {
    /// Gives a move's new guest its room on `host`, which for a resize in place has it already.
    pub(super) fn claim_move(
        &mut self,
        source: Option<HostId>,
        host: HostId,
        mut guest: Guest,
        is_resize: bool,
    ) {
        let old = source.and_then(|source| self.host(source).guest(&guest.id)).cloned();
        let mut resize = None;
        if is_resize && self.host(host).profile.confirms_moves {
            let to = (guest.spec.clone().unwrap_or_default(), guest.labels.clone());
            let from = old.as_ref().and_then(|old| Some((old.spec.clone()?, old.labels.clone())));
            let from = from.unwrap_or_else(|| to.clone());
            let is_one_way = source != Some(host) && Resize::is_one_way(&from.0, &to.0);
            let both = Resize { from, to, start: None, is_one_way };
            guest.spec = Some(both.room());
            resize = Some(Box::new(both));
        }
        if source == Some(host)
            && let Some(old) = old
        {
            guest.claim =
                guest.claim.map(|claim| Claim { is_move: false, state: ClaimState::Confirmed, ..claim });
            guest.status = old.status;
            guest.assignment = Assignment::during_resize(old.assignment.as_ref(), guest.assignment.as_ref());
            self.owing_no_release(|ledger| ledger.remove_guest(host, &guest.id));
        }
        // A lease's later move waits for the one that is under way.
        if self.moves.get(&guest.id).is_none() {
            let asks_first = source.is_some_and(|source| self.host(source).profile.confirms_moves);
            let state = if asks_first { MoveState::Requested } else { MoveState::Sending };
            let keeps_off = |host: &Host| host.guest(&guest.id).is_some_and(|it| host.keeps_off(it));
            let was_stopped = source.is_some_and(|source| keeps_off(self.host(source)));
            self.moves.insert(
                guest.id.clone(),
                Move { resize, was_stopped, ..self.new_move(source, host, self.position, state) },
            );
        }
        self.fleet.add_guest(host, guest);
    }

    fn new_move(&self, source: Option<HostId>, host: HostId, position: Position, state: MoveState) -> Move {
        Move {
            position,
            source: source.map(|source| self.host(source).name.clone()),
            destination: self.host(host).name.clone(),
            state: if source.is_some() { state } else { MoveState::Departed },
            since: self.tick,
            resize: None,
            failure: None,
            is_together: false,
            left_unbuilt: false,
            was_stopped: false,
        }
    }

    pub(in crate::ledger) fn step_move(
        &mut self,
        instance: &Name,
        position: Position,
        step: &MoveStep,
    ) -> Verdict {
        if self.moves.at(instance, position).is_none() {
            return Verdict::Lost;
        }
        let has_held = match step {
            MoveStep::Begin => !self.is_deleting(instance) && self.transit(instance, Transition::Begin, None),
            MoveStep::Cancel { failure } => self.transit(instance, Transition::Cancel, Some(failure.clone())),
            MoveStep::Stay { failure } => self.transit(instance, Transition::Stay, Some(failure.clone())),
            MoveStep::Sent { start } => self.moves.note_sent(instance, *start),
            MoveStep::Miss => self.transit(instance, Transition::Miss, Some(lost_on_its_way())),
            MoveStep::Finish { kept_size, kept_assignment, failure } => {
                self.finish_move(instance, kept_size.as_ref(), kept_assignment.as_ref(), failure.clone())
            }
        };
        if has_held { Verdict::Held } else { Verdict::Lost }
    }

    /// Returns whether the instance has a move that the transition applies to.
    pub(super) fn transit(
        &mut self,
        instance: &str,
        transition: Transition,
        failure: Option<Failure>,
    ) -> bool {
        let Some(it) = self.moves.get(instance) else { return false };
        let has_left = match transition {
            // The source never sent a guest that it no longer has.
            Transition::Stay => it.state == MoveState::Departed && !it.left_unbuilt,
            _ => it.state.has_left(),
        };
        match it.after(transition) {
            None => return false,
            // Such a source would never answer, so its move has to run its course.
            Some(MoveState::Cancelling) if !self.can_stop(it) => return false,
            Some(MoveState::Failed) => {
                let source = it.source.as_ref().and_then(|name| self.hosts_named(name).first().copied());
                if it.left_unbuilt
                    && transition == Transition::Stay
                    && let Some((lease_id, source)) = self.lease_of(instance).cloned().zip(source)
                {
                    self.leases.note_unbuilt(&lease_id, instance, source);
                }
                self.fail_move(instance, failure, has_left);
            }
            Some(state) => self.moves.enter(instance, state, failure, self.tick),
        }
        if matches!(transition, Transition::Cancel | Transition::Stay) {
            self.cancel_fellows(instance);
        }
        true
    }

    /// Keeps together what was to move together. Once one has left, the rest had better follow it.
    fn cancel_fellows(&mut self, instance: &str) {
        let fellows = self.moves.fellows(instance);
        if fellows.iter().any(|(_, state)| state.has_left()) {
            return;
        }
        for (fellow, _) in fellows {
            let failure = Failure::new(Cancelled, "an instance that must share its host could not move");
            match self
                .moves
                .get(&fellow)
                .filter(|it| self.can_stop(it))
                .and_then(|it| it.after(Transition::Cancel))
            {
                Some(MoveState::Failed) => self.fail_move(&fellow, Some(failure), false),
                Some(state) => self.moves.enter(&fellow, state, Some(failure), self.tick),
                None => {}
            }
        }
    }

    /// Ends a move that has changed nothing, and frees what was claimed for it.
    fn fail_move(&mut self, instance: &str, failure: Option<Failure>, has_left: bool) {
        let Some(it) = self.moves.get(instance).cloned() else { return };
        let failure = it.failure.clone().or(failure).unwrap_or_else(Failure::unexplained);
        self.moves.enter(instance, MoveState::Failed, Some(failure.clone()), self.tick);
        let Some(host) = self.claimed_for(instance, &it) else { return };
        if Sabotage::MoveEnd.is_on() {
            return;
        }
        match it.resize.as_ref().filter(|_| it.is_in_place()) {
            Some(resize) => {
                self.fleet.edit_guest(host, instance, |guest| {
                    (guest.spec, guest.labels) = (Some(resize.from.0.clone()), resize.from.1.clone());
                    guest.assignment = guest.assignment.as_ref().and_then(|it| it.reverted());
                });
                self.loosen();
                self.tell_of_failure(EventKind::Failed, host, instance, &failure);
            }
            None if self.is_deleting(instance) => self.lose_guest(host, instance, "it was deleted"),
            None if has_left && self.fleet.homes(instance) == [host] => {
                self.take_new_size(host, instance, &it);
                self.end_for_good(EventKind::Gone, host, instance, lost_on_its_way())
            }
            None => {
                self.tell_of_failure(EventKind::Failed, host, instance, &failure);
                self.remove_guest(host, instance);
            }
        }
    }

    /// A resize's guest is charged for both sizes. If it is lost, it is remembered with the new one.
    pub(super) fn take_new_size(&mut self, host: HostId, instance: &str, it: &Move) {
        if let Some(resize) = it.resize.as_ref().filter(|_| self.claimed_for(instance, it) == Some(host)) {
            self.fleet.edit_guest(host, instance, |guest| guest.spec = Some(resize.to.0.clone()));
        }
    }

    /// The destination, while the move's claim stands there.
    fn claimed_for(&self, instance: &str, it: &Move) -> Option<HostId> {
        let claim_on = |&host: &HostId| self.host(host).guest(instance)?.claim;
        let mut homes = self.fleet.homes(instance).iter().copied();
        homes.find(|host| claim_on(host).is_some_and(|claim| claim.position == it.position))
    }

    /// The destination's word may overtake reports that do not list the guest yet, so it confirms no claim.
    fn finish_move(
        &mut self,
        instance: &str,
        kept_size: Option<&Resources>,
        kept_assignment: Option<&Arc<Assignment>>,
        failure: Option<Failure>,
    ) -> bool {
        let it = self.moves.get(instance).filter(|it| it.state != MoveState::Requested);
        let Some(host) = it.and_then(|it| self.claimed_for(instance, it)) else { return false };
        if let Some(guest) = self.host(host).guest(instance).filter(|guest| guest.is_arriving()) {
            // It will be discarded, perhaps before any report lists it, and then only a miss can free its room.
            if self.host(host).is_deleting(guest) {
                return false;
            }
            self.note_arrival(host, instance);
            self.fleet.edit_guest(host, instance, |guest| {
                guest.claim = guest.claim.map(|claim| Claim { state: ClaimState::Scheduled, ..claim });
            });
        }
        let Some(it) = self.moves.get(instance) else { return true };
        let (is_in_place, Some(Resize { from, to, is_one_way, .. })) =
            (it.is_in_place(), it.resize.as_deref().cloned())
        else {
            return false;
        };
        let claimed = self.host(host).guest(instance).and_then(|guest| guest.assignment.as_ref());
        let has_claimed =
            !is_in_place || claimed.and_then(|it| it.without_former()).as_ref() == kept_assignment;
        let is_resized = |size: &Resources| *size == to.0.size && has_claimed && failure.is_none();
        let kept_size = kept_size.filter(|size| !is_one_way && !is_resized(size));
        let (mut spec, labels) = if kept_size.is_some() { from } else { to };
        if let Some(size) = kept_size {
            Arc::make_mut(&mut spec).size = size.clone();
        }
        self.fleet.edit_guest(host, instance, |guest| {
            (guest.spec, guest.labels) = (Some(spec), labels);
            let settled = if kept_size.is_some() { Assignment::reverted } else { Assignment::without_former };
            guest.assignment = guest.assignment.as_deref().and_then(settled);
        });
        self.loosen();
        match failure
            .or(kept_size.map(|_| Failure::new(HostUnreachable, "its host was never told the new size")))
        {
            Some(failure) => {
                self.tell_of_failure(EventKind::Failed, host, instance, &failure);
                self.moves.enter(instance, MoveState::Failed, Some(failure), self.tick);
            }
            None => {
                if is_in_place {
                    self.tell_of_guest(EventKind::Active, host, instance, "its host has resized it");
                }
                self.moves.enter(instance, MoveState::Done, None, self.tick);
            }
        }
        true
    }

    /// Takes the destination's evidence that it has the guest, and frees the source.
    pub(super) fn note_arrival(&mut self, host: HostId, instance: &str) {
        if self.moves.get(instance).is_some_and(|it| self.claimed_for(instance, it) == Some(host)) {
            if self.moves.get(instance).is_some_and(|it| it.state == MoveState::SourceDown) {
                self.supersede_dead_end(instance);
            }
            self.transit(instance, Transition::Arrive, None);
        }
        for left in HostIds::from_slice(self.fleet.homes(instance)).into_iter().filter(|&home| home != host) {
            self.remove_guest(left, instance);
        }
    }

    /// The end of a move that is down may return with the guest, when the instance has long been deleted.
    pub(super) fn supersede_dead_end(&mut self, instance: &str) {
        let dead = self.moves.get(instance).and_then(|it| match it.state {
            MoveState::SourceDown => it.source.as_ref(),
            MoveState::DestinationDown => Some(&it.destination),
            _ => None,
        });
        if let Some(dead) = dead {
            self.failed.supersede_on(instance, dead, self.position);
        }
    }

    /// Gives a claim the size and the flavor that its guest really has, so that a later move makes room for those.
    pub(super) fn undo_resize(&mut self, host: HostId, entry: &Listed) {
        // The host will say itself how the resize in hand has ended.
        if self.moves.get(&entry.id).is_some_and(|it| it.resize.is_some()) {
            return;
        }
        self.fleet.edit_guest(host, &entry.id, |guest| {
            let size = entry.spec.as_ref().map(|spec| spec.size.clone());
            Arc::make_mut(guest.spec.get_or_insert_default()).size = size.unwrap_or_default();
            let flavor = LabelsRef::of(entry.labels.as_ref()).flavor;
            guest.labels = LabelsRef { flavor, ..LabelsRef::of(guest.labels.as_ref()) }.pack();
        });
        self.tell_of_guest(EventKind::Failed, host, &entry.id, "its host could not resize it");
    }

    /// Call it just before a host loses a guest on evidence.
    pub(super) fn note_departure(&mut self, host: HostId, instance: &str) {
        let is_source = |it: &Move| it.is_from(&self.host(host).name) && !it.is_in_place();
        let Some(it) = self.moves.get(instance).filter(|it| is_source(it)) else { return };
        let went_to_dead_host = it.state == MoveState::DestinationDown;
        if self.host(host).guest(instance).is_some_and(Guest::is_unbuilt) {
            self.moves.note_left_unbuilt(instance);
        }
        self.transit(
            instance,
            Transition::Depart,
            Some(Failure::new(InvalidState, "its source no longer has it")),
        );
        if went_to_dead_host && self.fleet.homes(instance) == [host] && !self.is_deleting(instance) {
            self.end_for_good(EventKind::Gone, host, instance, lost_on_its_way());
        }
    }

    /// A move cannot outlive its claim, unless its source has yet to hear that the destination is down.
    pub(super) fn end_move_with_claim(&mut self, instance: &str, claim: &Claim, words: &str) {
        if self.moves.at(instance, claim.position).is_some_and(|it| it.state != MoveState::DestinationDown) {
            self.moves.enter(instance, MoveState::Failed, Some(Failure::new(Unknown, words)), self.tick);
        }
    }

    /// A destination that lists nothing never shows how a move has ended, so it is not said to have failed.
    pub(super) fn forget_move_to(&mut self, host: HostId, instance: &str) {
        if self.moves.get(instance).is_some_and(|it| self.claimed_for(instance, it) == Some(host)) {
            self.moves.forget(instance);
        }
    }

    /// Whether a move may have brought this guest after its host carried out a delete, or still may.
    pub(super) fn may_outlive_delete(&self, guest: &Guest) -> bool {
        let is_own = |it: &&Move| guest.claim.is_some_and(|claim| claim.position == it.position);
        let Some(it) = self.moves.latest(&guest.id).filter(is_own) else { return false };
        let is_seen_later = guest.is_arriving() || guest.is_listed();
        is_seen_later && it.state != MoveState::Requested && !it.is_in_place() && self.can_stop(it)
    }

    /// Tells the moves from and to a host that it is down. Returns the instances whose fate is still open,
    /// each with the host that may have it.
    pub(super) fn fence_moves(&mut self, host: HostId) -> Vec<(Name, HostId)> {
        let name = self.host(host).name.clone();
        let touched = self.moves.under_way().filter(|(_, it)| it.is_from(&name) || it.destination == name);
        let touched: Vec<_> = touched.map(|(instance, it)| (instance.clone(), it.clone())).collect();
        let mut undecided = Vec::new();
        for (instance, it) in touched {
            self.take_new_size(host, &instance, &it);
            if it.is_in_place() {
                continue;
            }
            if it.is_from(&name) {
                self.transit(
                    &instance,
                    Transition::FenceSource,
                    Some(Failure::new(HostLost, "its source was declared down")),
                );
            } else if it.state != MoveState::DestinationDown {
                let failure = Some(Failure::new(HostLost, "its destination was declared down"));
                if !self.can_stop(&it)
                    || !self.transit(&instance, Transition::FenceDestination, failure.clone())
                {
                    self.moves.enter(&instance, MoveState::Failed, failure, self.tick);
                }
            }
            if self.moves.get(&instance).is_some_and(|it| it.state.is_undecided()) {
                let other = self.fleet.homes(&instance).iter().find(|&&home| self.host(home).name != name);
                undecided.extend(other.map(|&other| (instance.clone(), other)));
            }
        }
        undecided
    }

    /// Serves `cancel_move`.
    pub(super) fn cancel_move(&mut self, instance: &str, access: &Access) -> Result<(), ApiError> {
        if self.fleet.homes(instance).is_empty() || !access.covers(self.project_of(instance)) {
            return Err(ApiError::instance_not_found());
        }
        let problem = match self.moves.get(instance) {
            None => "the instance is not moving",
            Some(it) => match it.state {
                MoveState::Cancelling | MoveState::DestinationDown => return Ok(()),
                MoveState::Resizing => "it is too late: the instance is being given its new size",
                MoveState::Departed | MoveState::SourceDown => {
                    "it is too late: the instance has left its host"
                }
                _ if self.moves.fellows(instance).iter().any(|(_, state)| state.has_left()) => {
                    "it is too late: an instance that must share its host has left"
                }
                MoveState::Sending if !self.can_stop(it) => {
                    "its host's agent cannot cancel a move; one that it has given up ends after move_timeout"
                }
                _ => {
                    self.transit(
                        instance,
                        Transition::Cancel,
                        Some(Failure::new(Cancelled, "the move was cancelled")),
                    );
                    return Ok(());
                }
            },
        };
        Err(ApiError::new(ErrorClass::MigrationError, problem))
    }

    /// A release of a destination is no evidence while the source can be asked, so it only cancels the move.
    /// Returns whether that was so.
    pub(super) fn cancel_for_release(&mut self, instance: &str, host_name: &str) -> bool {
        let is_sent = |it: &Move| {
            matches!(it.state, MoveState::Sending | MoveState::Cancelling)
                && *it.destination == *host_name
                && self.can_stop(it)
        };
        if !self.moves.get(instance).is_some_and(is_sent) {
            return false;
        }
        self.transit(
            instance,
            Transition::Cancel,
            Some(Failure::new(Cancelled, "its destination was released")),
        );
        true
    }

    /// Ends a move whose cast found no queue, or that its destination has sent back. Returns whether the
    /// claim is now the caller's to end, for another attempt.
    pub(super) fn take_back_move(&mut self, instance: &str, position: Position) -> bool {
        let Some(it) = self.moves.at(instance, position) else { return true };
        if it.is_in_place() {
            self.transit(instance, Transition::Cancel, Some(Failure::no_queue()));
            return false;
        }
        if it.state != MoveState::Requested && self.can_stop(it) {
            self.transit(
                instance,
                Transition::Cancel,
                Some(Failure::new(Unknown, "its destination has refused it")),
            );
            return false;
        }
        self.moves.forget(instance);
        true
    }

    /// The move may have begun in a record that its carrier never read.
    pub(super) fn inherit_move(&mut self, instance: &Name, theirs: &Move) {
        if self.moves.get(instance).is_none_or(|ours| ours.position < theirs.position) {
            let state = theirs.after(Transition::Begin).unwrap_or(theirs.state);
            self.moves.insert(instance.clone(), Move { state, since: self.tick, ..theirs.clone() });
        }
    }

    /// Makes the moves agree with the claims, once those have come from format 1 or from an earlier epoch.
    pub(in crate::ledger) fn match_moves_to_claims(&mut self) {
        let moves: Vec<_> = self.moves.under_way().map(|(id, it)| (id.clone(), it.clone())).collect();
        for (instance, it) in moves {
            match self.claimed_for(&instance, &it) {
                None if it.state == MoveState::DestinationDown => {}
                None => self.moves.forget(&instance),
                Some(host) if self.host(host).guest(&instance).is_some_and(Guest::is_arriving) => {}
                Some(_) if it.is_in_place() || it.after(Transition::Arrive).is_none() => {}
                // Its destination listed it before its claim was carried over.
                Some(host) => self.note_arrival(host, &instance),
            }
        }
        let unrecorded = |(host, guest): (HostId, &Guest)| {
            let claim = guest.claim.filter(|_| guest.is_arriving() && self.moves.get(&guest.id).is_none())?;
            let other = self.fleet.homes(&guest.id).iter().copied().find(|&home| home != host);
            let source = self.outcome(claim.request).and_then(|outcome| outcome.source).or(other);
            let state = if other.is_some() { MoveState::Sending } else { MoveState::Departed };
            Some((guest.id.clone(), self.new_move(source, host, claim.position, state)))
        };
        let found: Vec<_> = self.fleet.guests().filter_map(unrecorded).collect();
        found.into_iter().for_each(|(instance, it)| self.moves.insert(instance, it));
    }
}

fn lost_on_its_way() -> Failure {
    Failure::new(HostLost, "it was lost in a move: it never reached its destination, or that host is down")
}
