//! Carries out moves and resizes, at either end.
//!
//! Nothing is done for a move until a worker has journalled that it has begun, so one that has not can be
//! called off without this host's word. Every move that has begun ends with that word.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use tracing::{debug, warn};

use super::driver::{Action, Guest, Migration, Power, Recall};
use super::state::{Entry, Leaving, Resizing, Stage, UnreportedResize};
use super::{Agent, hardware, usage};
use crate::ledger::MoveStep;
use crate::model::FailureClass::{Cancelled, InvalidState, NoRoom, Unsupported};
use crate::model::{Failure, Name};
use crate::wire::Place;
use crate::wire::node::{Arrival, NodeCall, Wanted, instance_deleted};

/// A destination is not told that a move has failed, so it expects the guest for this long after the last sign of it.
const EXPECTED_FOR: Duration = Duration::from_secs(3600);

/// A worker's question whether a guest has come.
pub(super) struct Sought {
    pub place: Place,
    pub is_one_way: bool,
}

// The source.
impl Agent {
    /// Asks whether a move that was cast to this host may begin.
    pub(super) fn ask_to_send(&mut self, instance: &Name, place: Place, live: bool, copy_disks: bool) {
        if self.has_dealt_with(instance, place) {
            debug!(instance = &**instance, "ignored an old or repeated move");
        } else if self.state.guests.get(instance).is_some_and(Entry::is_wanted) {
            self.ask_to_begin(instance, place, live, copy_disks);
        } else {
            self.refuse_move(instance, place, not_here());
        }
    }

    /// A migration that is not live is a resize, and may come with the size that the disk is to have.
    pub(super) fn send(
        &mut self,
        instance: &Name,
        place: Place,
        migration: Migration,
        new_disk_gb: Option<i64>,
    ) {
        if self.has_dealt_with(instance, place) {
            return debug!(instance = &**instance, "ignored an old or repeated move");
        }
        // The destination goes by the size that the zone has claimed.
        let has_size = |agent: &mut Self| if migration.live { agent.catch_up(instance).err() } else { None };
        if let Some(failure) = self.obstacle(instance, place, new_disk_gb).or_else(|| has_size(self)) {
            return self.stay(instance, place, failure);
        }
        let will_run = self.will_run(instance);
        let entry = self.state.guests.get_mut(instance).expect("that would be an obstacle");
        let (resize, destination) = (!migration.live, migration.destination.clone());
        // A guest that does not run has no memory to carry.
        let arrival =
            Arrival { live: !resize && will_run, resize, start: resize && will_run, ..Arrival::default() };
        entry.steps.extend(arrival.start.then_some(Action::Stop));
        entry.steps.push_back(Action::Migrate(Migration { live: arrival.live, ..migration }));
        (entry.moved_at, entry.leaving) = (place, Some(Leaving { destination, arrival }));
    }

    /// Calls a move off. Once the driver may have begun, only the end of its migration shows where the guest is.
    pub(super) fn stop_move(&mut self, instance: &Name, place: Place, recall: Recall) {
        let (is_busy, is_old) = (self.actions.is_busy(instance), self.has_dealt_with(instance, place));
        match self.state.guests.get_mut(instance) {
            Some(entry) if entry.leaving.is_some() && entry.moved_at == place => {
                match entry.steps.front_mut() {
                    Some(Action::Migrate(migration)) => {
                        migration.recall = migration.recall.max(Some(recall));
                        self.aborts.extend(is_busy.then(|| entry.guest.clone()));
                    }
                    _ => self.abort_move(instance, &Failure::new(Cancelled, "the move was cancelled"), 1),
                }
            }
            // Its report, or the end of its delete, will show that the guest has left.
            Some(Entry { stage: Stage::Deleting { .. }, .. }) => {}
            // If the reports that listed it were lost, none that leaves it out would show that.
            None if is_old => {
                self.state.outbox.push(instance_deleted(instance, &self.config.host, place));
            }
            _ => self.stay(instance, place, Failure::new(Cancelled, "its host never began the move")),
        }
    }

    /// Calls off a move that the zone had given up by `place`, as it does when this host is declared down.
    pub(super) fn drop_stale_move(&mut self, instance: &Name, place: Place, has_rival: bool) {
        let Some(entry) = self.state.guests.get_mut(instance).filter(|entry| entry.moved_at <= place) else {
            return;
        };
        let Some(leaving) = &mut entry.leaving else { return };
        // A guest that was stopped for the move must not start again beside its rival.
        leaving.arrival.start &= !has_rival;
        let moved_at = entry.moved_at;
        self.stop_move(instance, moved_at, Recall::Cancelled);
    }

    /// Tells a worker that the guest has left, so that it tells the destination.
    pub(super) fn finish_move(&mut self, instance: &Name) {
        let Some(entry) = self.state.guests.get_mut(instance) else { return };
        let Some(Leaving { destination, mut arrival }) = entry.leaving.take() else { return };
        // The start that this host owed it is now the destination's to make. After a restart no survey has seen it.
        let has_left_stopped =
            !arrival.live || self.surveys.power(instance).is_some_and(|power| !power.is_running());
        arrival.start |= entry.autostart.is_owed() && has_left_stopped && !entry.is_parked;
        arrival.is_paused = arrival.live && !entry.autostart.is_to_run();
        let moved = NodeCall::InstanceMoved { instance_uuid: instance.clone(), host: destination, arrival };
        entry.steps.retain(|step| !matches!(step, Action::Migrate(_)));
        self.state.outbox.push(moved.to_text());
        if !matches!(entry.stage, Stage::Deleting { .. }) {
            self.forget(instance);
        }
    }

    /// Gives up the guest's move, if it has one, and undoes the stop. Its first `begun` steps cannot be taken back.
    pub(super) fn abort_move(&mut self, instance: &Name, failure: &Failure, begun: usize) {
        let Some(entry) = self.state.guests.get_mut(instance) else { return };
        let Some(Leaving { arrival, .. }) = entry.leaving.take() else { return };
        if entry.is_wanted() {
            let migration = entry.steps.iter().position(|step| matches!(step, Action::Migrate(_)));
            let at = migration.and_then(|at| entry.steps.remove(at).and(Some(at))).unwrap_or(0);
            if arrival.start && at > begun {
                // The stop comes just before the migration.
                entry.steps.remove(at - 1);
            } else if arrival.start {
                entry.steps.insert(at, Action::Start);
            }
        }
        let place = entry.moved_at;
        self.stay(instance, place, failure.clone());
        // If the link broke at the hand-over, the destination may run the guest and have listed it.
        self.ownership.recheck(instance.clone());
    }

    /// Promises never to send the guest for this move.
    fn stay(&mut self, instance: &Name, place: Place, failure: Failure) {
        warn!(instance = &**instance, "a move has failed: {failure}");
        self.state.remember(instance, place);
        self.tell_of_move(instance, place, MoveStep::Stay { failure });
    }
}

/// A guest that may be moving here.
#[derive(Default)]
pub(super) struct Expected {
    pub until: Duration,
    /// The resize for which this host has asked for it.
    fetched_at: Option<Place>,
}

// The destination.
impl Agent {
    pub(super) fn expect(&mut self, instance: &Name, now: Duration) -> &mut Expected {
        let expected = self.expected.entry(instance.clone()).or_default();
        expected.until = now + EXPECTED_FOR;
        expected
    }

    /// Shows that this host is there to take a live migration.
    pub(super) fn prepare_move(&mut self, instance: &Name, place: Place, copy_disks: bool, now: Duration) {
        if self.state.is_outdated(instance, place) {
            return debug!(instance = &**instance, "ignored an old or repeated move");
        }
        match self.objection(instance) {
            Some(objection) => self.refuse_move(instance, place, objection),
            None => {
                self.expect(instance, now);
                self.ask_to_begin(instance, place, true, copy_disks);
            }
        }
    }

    /// The destination reserves nothing for a resize: its claim holds the room.
    pub(super) fn prepare_resize(&mut self, wanted: &Wanted, place: Place, cast: &str, now: Duration) {
        let instance = &wanted.instance;
        if self.has_dealt_with(instance, place) {
            return debug!(instance = &**instance, "ignored an old or repeated resize");
        }
        self.state.limits = wanted.limits;
        let size = hardware::charge(&wanted.request.size, wanted.assignment.as_ref());
        let clash = self.clash(instance, wanted.assignment.as_deref());
        if let Some(entry) = self.state.guests.get(instance).filter(|entry| entry.is_wanted()) {
            let mut others = usage::taken(&self.state, &self.surveys);
            others.add(&entry.room(), -1);
            let shortage = usage::shortage(&others, &size, wanted.limits);
            let shortage =
                shortage.filter(|_| !self.config.ignores_limits).map(|it| Failure::new(NoRoom, &it));
            return match shortage.or(clash) {
                Some(failure) => self.refuse_move(instance, place, failure),
                None => self.ask_to_begin(instance, place, false, false),
            };
        }
        // The guest may be on its way by the time that a cast is repeated, so it is too late to refuse.
        let is_repeat = self.expected.get(instance).is_some_and(|it| it.fetched_at == Some(place));
        if !is_repeat
            && let Some(objection) =
                self.objection(instance).or_else(|| self.shortage(&size, wanted.limits)).or(clash)
        {
            return self.refuse(instance, place, cast, &objection);
        }
        self.expect(instance, now).fetched_at = Some(place);
        let fetch =
            NodeCall::FetchInstance { instance_uuid: instance.clone(), host: self.config.host.clone() };
        self.state.outbox.push(fetch.to_text());
    }

    pub(super) fn resize_in_place(&mut self, mut wanted: Guest, place: Place) {
        let instance = &wanted.uuid.clone();
        if self.has_dealt_with(instance, place) {
            return debug!(instance = &**instance, "ignored an old or repeated resize");
        }
        wanted
            .pci_addresses
            .extend(self.state.guests.get(instance).into_iter().flat_map(Entry::held_addresses).cloned());
        self.choose_devices(&mut wanted);
        let lack = wanted.lacks_devices().then(hardware::devices_taken);
        if let Some(failure) = self.obstacle(instance, place, Some(wanted.size.disk_gb)).or(lack) {
            // The claim of a guest that is not here ends with the next report.
            let Some(entry) = self.state.guests.get(instance) else { return };
            let step = finish(Some(&entry.guest), Some(failure));
            self.state.remember(instance, place);
            return self.tell_of_move(instance, place, step);
        }
        let will_run = self.will_run(instance);
        let entry = self.state.guests.get_mut(instance).expect("that would be an obstacle");
        entry.guest.flavor = wanted.flavor;
        entry.resizing = Some(Resizing {
            from: Some(mem::replace(&mut entry.guest.size, wanted.size)),
            assignment: mem::replace(&mut entry.guest.assignment, wanted.assignment),
            pci_addresses: mem::replace(&mut entry.guest.pci_addresses, wanted.pci_addresses),
            has_failed: false,
        });
        entry.unreported_resize = Some(UnreportedResize { place, failure: None });
        // From now on a survey does not describe it, even if it was adopted.
        (entry.since, entry.moved_at) = (entry.since.or(Some(Place::default())), place);
        entry.has_old_size = false;
        let steps =
            [will_run.then_some(Action::Stop), Some(Action::Resize), will_run.then_some(Action::Start)];
        entry.steps.extend(steps.into_iter().flatten());
    }

    pub(super) fn receive(
        &mut self,
        mut guest: Guest,
        place: Place,
        Arrival { live, resize, start, is_paused, is_unparked, is_one_way }: Arrival,
    ) {
        if let Some(entry) = self.state.guests.get_mut(&guest.uuid).filter(|entry| entry.since == Some(place))
            && (start || !is_one_way)
            && mem::take(&mut entry.is_unannounced)
        {
            // The zone has been told its size, so only the stop for the move is left to undo.
            let is_untouched =
                entry.is_wanted() && entry.commanded_at.max(entry.moved_at).max(entry.parked_at) < place;
            if is_untouched && (start || is_unparked) {
                entry.is_parked = false;
                if start && self.catch_up(&guest.uuid).is_ok() {
                    self.state
                        .guests
                        .entry(guest.uuid.clone())
                        .and_modify(|it| it.steps.push_back(Action::Start));
                }
            }
        }
        if self.state.is_outdated(&guest.uuid, place) {
            return debug!(instance = &*guest.uuid, "ignored an old or repeated arrival");
        }
        // A survey may have found it first, and commands may have followed.
        let mut entry = self.state.guests.remove(&guest.uuid).filter(Entry::is_wanted).unwrap_or_default();
        guest.pci_addresses = entry.guest.pci_addresses.clone();
        self.choose_devices(&mut guest);
        let failure = guest.lacks_devices().then(hardware::devices_taken);
        if resize && is_one_way {
            // The leader may have sent this in place of the source's word, which may yet say that it is to run.
            (entry.owes_resize, entry.is_unannounced) = (true, !start);
        } else if resize {
            let from = self.surveys.status(&guest.uuid).is_some().then(|| entry.guest.size.clone());
            entry.resizing = Some(Resizing { from, ..Resizing::default() });
        }
        entry.unreported_resize =
            resize.then_some(UnreportedResize { place, failure }).or(entry.unreported_resize);
        let (resize, start) = (resize && !guest.lacks_devices(), start && !guest.lacks_devices());
        let first_steps = [
            Some(Action::Receive { live }),
            resize.then_some(Action::Resize),
            start.then_some(Action::Start),
        ];
        let in_hand = usize::from(self.actions.is_busy(&guest.uuid)).min(entry.steps.len());
        let later = entry.steps.split_off(in_hand);
        entry.steps.extend(first_steps.into_iter().flatten().chain(later));
        // Either machine may go down before a survey here has seen the guest run.
        let is_to_run = live && !is_paused && entry.commanded_at.max(entry.parked_at) < place;
        if is_to_run && !self.surveys.is_running(&guest.uuid) {
            entry.autostart.owe_after_boot(&self.config.autostart);
        }
        if self.surveys.status(&guest.uuid).is_none() {
            self.surveys.set_power(&guest.uuid, if live { Power::Active } else { Power::Stopped });
        }
        // A lease moves its guests while they are suspended. A later step of the lease stands.
        let is_off = !live && !start && !is_unparked;
        entry.is_parked |= guest.lease_id.is_some() && is_off && entry.parked_at == Place::default();
        self.admit(Entry { guest, since: Some(place), ..entry });
    }

    /// Tells of each resize whose last step has ended.
    pub(super) fn report_resizes(&mut self) {
        let mut ended = Vec::new();
        for (instance, entry) in &mut self.state.guests {
            if entry.resizing.is_none()
                && entry.steps.is_empty()
                && let Some(UnreportedResize { place, failure }) = entry.unreported_resize.take()
            {
                let step = finish(entry.has_old_size.then_some(&entry.guest), failure);
                ended.push((instance.clone(), place, step));
            }
        }
        ended.into_iter().for_each(|(instance, place, step)| self.tell_of_move(&instance, place, step));
    }

    /// Only a survey that begins after the question can show that a guest has not come.
    pub(super) fn find(&mut self, instance: Name, sought: Sought, now: Duration) {
        self.surveys.outdate(&instance, now);
        self.sought.insert(instance, sought);
    }

    /// Answers from the survey that has just ended. The leader asks again about a guest that is still `arriving`.
    pub(super) fn answer_for_sought(&mut self, arriving: &BTreeSet<Name>) {
        for (instance, Sought { place, is_one_way }) in mem::take(&mut self.sought) {
            if !self.is_survey_current(&instance) {
                self.sought.insert(instance, Sought { place, is_one_way });
                continue;
            }
            let step = match self.state.guests.get(&instance).filter(|entry| !entry.is_superseded()) {
                _ if arriving.contains(&instance) => continue,
                None => MoveStep::Miss,
                Some(entry) if !entry.is_wanted() || entry.unreported_resize.is_some() => continue,
                Some(entry) if is_one_way && entry.since.is_none() => continue,
                Some(entry) => {
                    let guest = entry.guest.clone();
                    let step = finish(Some(&guest), None);
                    if entry.since.is_none() {
                        let live = self.surveys.is_running(&instance);
                        self.receive(guest, place, Arrival { live, ..Arrival::default() });
                        self.state
                            .guests
                            .entry(instance.clone())
                            .and_modify(|entry| entry.is_unannounced = true);
                    }
                    step
                }
            };
            self.state.remember(&instance, place);
            self.tell_of_move(&instance, place, step);
        }
    }
}

/// `kept` is the guest, unless it is known to have been resized as asked.
fn finish(kept: Option<&Guest>, failure: Option<Failure>) -> MoveStep {
    MoveStep::Finish {
        kept_size: kept.map(|guest| guest.size.clone()),
        kept_assignment: kept.and_then(|guest| guest.assignment.clone()),
        failure,
    }
}

// Either end.
impl Agent {
    fn has_dealt_with(&self, instance: &str, place: Place) -> bool {
        let moved_at = self.state.guests.get(instance).map(|entry| entry.moved_at);
        self.state.is_outdated(instance, place) || Some(place) <= moved_at
    }

    /// Why a guest can neither leave nor be resized.
    fn obstacle(&mut self, instance: &str, place: Place, new_disk_gb: Option<i64>) -> Option<Failure> {
        if self.resync_if_void(place) {
            return Some(Failure::new(Cancelled, "its host has been declared down since"));
        }
        let Some(entry) = self.state.guests.get(instance).filter(|entry| entry.is_wanted()) else {
            return Some(not_here());
        };
        if entry.leaving.is_some() || entry.resizing.is_some() {
            return Some(Failure::new(InvalidState, "its host is still busy with an earlier move"));
        }
        let disk_gb = entry.guest.size.disk_gb;
        let new_disk_gb = new_disk_gb.filter(|&new_disk_gb| new_disk_gb < disk_gb)?;
        Some(Failure::new(Unsupported, &format!("a disk of {disk_gb} GB cannot shrink to {new_disk_gb} GB")))
    }

    /// Whether a guest will be in memory once its steps so far have been taken.
    fn will_run(&self, instance: &str) -> bool {
        let steps = self.state.guests.get(instance).into_iter().flat_map(|entry| &entry.steps);
        steps.rev().find_map(Action::leaves).or(self.surveys.power(instance)).is_some_and(Power::is_running)
    }

    fn ask_to_begin(&mut self, instance: &Name, place: Place, live: bool, copy_disks: bool) {
        let (instance_uuid, host) = (instance.clone(), self.config.host.clone());
        let call = NodeCall::BeginMove { instance_uuid, host, position: place.position, live, copy_disks };
        self.state.outbox.push(call.to_text());
    }

    fn refuse_move(&mut self, instance: &Name, place: Place, failure: Failure) {
        warn!(instance = &**instance, "refused a move: {failure}");
        self.tell_of_move(instance, place, MoveStep::Cancel { failure });
    }

    fn tell_of_move(&mut self, instance: &Name, place: Place, step: MoveStep) {
        let (instance_uuid, host) = (instance.clone(), self.config.host.clone());
        let call = NodeCall::ReportMove { instance_uuid, host, position: place.position, step };
        self.state.outbox.push(call.to_text());
    }
}

fn not_here() -> Failure {
    Failure::new(InvalidState, "its host does not have it")
}
