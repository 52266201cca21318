//! Turns each cast into steps for its guest, unless it is a repeat or has been superseded.

use std::sync::Arc;
use std::time::Duration;

use tracing::{debug, error, info, warn};

use super::driver::{Action, Guest, Launch, Migration, Power, Recall};
use super::moves::Sought;
use super::state::{Entry, Stage};
use super::{Agent, NO_DRIVER, hardware, usage};
use crate::model::hardware::Assignment;
use crate::model::{Failure, FailureClass, InstanceSpec, Labels, LabelsRef, Name, Resources};
use crate::wire::node::{self, Notice, Order, Wanted};
use crate::wire::{Limits, Place, command_of};

/// The most steps that may wait for one guest. Further commands are refused.
const MAX_STEPS: usize = 16;

impl Agent {
    pub(super) fn on_cast(&mut self, body: &[u8], now: Duration) {
        let (place, order) = match node::read_order(body) {
            Ok(read) => read,
            Err(fault) => return error!("dropped a cast that cannot be read: {fault}"),
        };
        self.reports.note_cast(place);
        // The cast may be old, or the journal may have begun anew. Only a worker can tell.
        if let Some(instance) = order.instance() {
            if self.state.guests.get(instance).is_some_and(|entry| place < entry.newest()) {
                self.ownership.recheck(instance.clone());
            }
            if Some(place) < self.state.outdated_through(instance) {
                self.ownership.recheck(instance.clone());
                let casts = self.state.seeming_old.entry(instance.clone()).or_default();
                return casts.push(String::from_utf8_lossy(body).into_owned());
            }
        }
        self.obey(order, place, body, now);
    }

    /// Handles the casts that have waited for a worker's answer about their instance.
    pub(super) fn take_up_old_casts(&mut self, instance: &Name, now: Duration) {
        for cast in self.state.seeming_old.remove(instance).into_iter().flatten() {
            if let Ok((place, order)) = node::read_order(cast.as_bytes()) {
                self.obey(order, place, cast.as_bytes(), now);
            }
        }
    }

    fn obey(&mut self, order: Order, place: Place, body: &[u8], now: Duration) {
        let cast = || String::from_utf8_lossy(body).into_owned();
        match order {
            Order::Build(wanted) => self.build(*wanted, place, cast(), now),
            Order::Resize(wanted) => self.prepare_resize(&wanted, place, &cast(), now),
            Order::Migrate { instance, copy_disks } => self.ask_to_send(&instance, place, true, copy_disks),
            Order::Command { instance, method } => self.command(&instance, place, &method),
            Order::Park { instance, is_parked } => self.park(&instance, place, is_parked),
            Order::Notice(Notice::SetLeaseEnd { instance_uuid, ends_at }) => {
                if let Some(entry) =
                    self.state.guests.get_mut(&instance_uuid).filter(|it| it.end_set_at < place)
                {
                    (entry.lease_ends_at, entry.end_set_at) = (Some(ends_at), place);
                }
            }
            Order::Report => self.reports.request(),
            Order::CacheImage { image } => self.image_fetches.add(image),
            Order::Notice(Notice::SendInstance { instance_uuid, .. }) => {
                self.ask_to_send(&instance_uuid, place, false, true)
            }
            Order::Notice(Notice::PrepareMove { instance_uuid, copy_disks }) => {
                self.prepare_move(&instance_uuid, place, copy_disks, now)
            }
            Order::Notice(Notice::StartMove {
                instance_uuid,
                dest,
                live,
                copy_disks,
                disk_gb,
                assignment,
            }) => {
                let migration = Migration { destination: dest, live, copy_disks, recall: None, assignment };
                self.send(&instance_uuid, place, migration, disk_gb);
            }
            Order::Notice(Notice::ResizeInstance { instance_uuid, spec, labels, assignment }) => {
                let guest = guest(instance_uuid, Arc::unwrap_or_clone(spec), labels.as_ref(), assignment);
                self.resize_in_place(guest, place);
            }
            Order::Notice(Notice::StopMove { instance_uuid, is_destination_down }) => {
                let recall = if is_destination_down { Recall::DestinationDown } else { Recall::Cancelled };
                self.stop_move(&instance_uuid, place, recall);
            }
            Order::Notice(Notice::FindInstance { instance_uuid, is_one_way }) => {
                self.find(instance_uuid, Sought { place, is_one_way }, now);
            }
            Order::Notice(Notice::ReceiveInstance { instance_uuid, spec, labels, assignment, arrival }) => {
                let guest = guest(instance_uuid, Arc::unwrap_or_clone(spec), labels.as_ref(), assignment);
                self.receive(guest, place, arrival);
            }
            Order::Notice(Notice::DiscardInstance { instance_uuid }) => self.delete(&instance_uuid, place),
            Order::Notice(Notice::ClearLeftover { instance_uuid, is_deleted }) => {
                self.clear_leftover(&instance_uuid, place, is_deleted);
            }
            Order::Notice(Notice::InstancesChecked { question, elsewhere, moving, fence, permits }) => {
                for instance in
                    self.on_check_answer(question, place, &elsewhere, moving.as_deref(), fence, now)
                {
                    self.on_permit(
                        &instance,
                        permits.get(&instance).copied().unwrap_or_default(),
                        place,
                        now,
                    );
                }
            }
        }
    }

    fn build(&mut self, wanted: Wanted, place: Place, cast: String, now: Duration) {
        let instance = wanted.instance.clone();
        if self.state.is_outdated(&instance, place) {
            return debug!(instance = &*instance, "ignored an old or repeated build");
        }
        self.resync_if_void(place);
        let leftover = self.take_leftover(&wanted, place);
        if let Some(entry) = self.state.guests.get_mut(&instance).filter(|entry| entry.is_wanted()) {
            entry.since = Some(place);
            if let Stage::Building { cast: older } = &mut entry.stage {
                *older = cast;
            } else {
                entry.rebuild = Some(cast);
                self.surveys.outdate(&instance, now);
            }
            return info!(instance = &*instance, "the guest is here already");
        }
        match self.plan_build(wanted, place, &cast, now) {
            Ok(mut entry) => {
                leftover.into_iter().for_each(|leftover| entry.take_over(leftover));
                self.admit(entry);
            }
            Err(objection) => {
                self.state.guests.extend(leftover.map(|leftover| (instance.clone(), leftover)));
                self.refuse(&instance, place, &cast, &objection);
            }
        }
    }

    /// The entry of a guest that is to be built, or why the host cannot take it.
    fn plan_build(
        &mut self,
        wanted: Wanted,
        place: Place,
        cast: &str,
        now: Duration,
    ) -> Result<Entry, Failure> {
        let Wanted { instance, request, limits, assignment, mut args } = wanted;
        let evacuation = request.evacuation.as_deref().cloned();
        let objection = self.objection(&instance).or_else(|| self.lack_of_storage(evacuation.as_ref()));
        if let Some(objection) = objection.or_else(|| self.clash(&instance, assignment.as_deref())) {
            return Err(objection);
        }
        let spec = InstanceSpec::of(&request);
        if spec.lease_id.is_some() {
            self.state.limits = limits;
        }
        let may_be_short = spec.lease_id.is_some() && self.may_misjudge_room();
        let size = hardware::charge(&request.size, assignment.as_ref());
        let unchecked = match self.shortage(&size, limits) {
            None if may_be_short => Some(limits),
            None => None,
            Some(_) if self.is_room_coming() => Some(limits),
            // The zone has promised this room, and a lease has no other host to try.
            Some(_) if spec.lease_id.is_some() => {
                self.surveys.doubt(now);
                Some(limits)
            }
            Some(shortage) => return Err(shortage),
        };
        let mut guest = guest(instance, spec, request.labels.as_ref(), assignment);
        self.choose_devices(&mut guest);
        if guest.lacks_devices() {
            return Err(hardware::devices_taken());
        }
        let launch = Launch {
            admin_password: args["admin_password"].take(),
            injected_files: args["injected_files"].take(),
            requested_networks: args["requested_networks"].take(),
            instance_properties: args["request_spec"]["instance_properties"].take(),
            extra_specs: request.flavor.extra_specs.clone(),
            evacuation,
        };
        Ok(Entry {
            guest,
            stage: Stage::Building { cast: cast.to_owned() },
            since: Some(place),
            has_old_disk: launch.storage().is_some(),
            steps: [Action::Build(launch)].into(),
            unchecked,
            ..Entry::default()
        })
    }

    /// Why this host cannot take an instance of any size.
    pub(super) fn objection(&self, instance: &Name) -> Option<Failure> {
        if self.config.is_driverless {
            return Some(Failure::new(FailureClass::Unsupported, NO_DRIVER));
        }
        self.state.guests.contains_key(instance).then(|| {
            Failure::new(FailureClass::InvalidState, "the host still has an earlier guest with this id")
        })
    }

    pub(super) fn shortage(&self, size: &Resources, limits: Limits) -> Option<Failure> {
        if self.config.ignores_limits {
            return None;
        }
        let shortage = usage::shortage(&usage::taken(&self.state, &self.surveys), size, limits)?;
        Some(Failure::new(FailureClass::NoRoom, &shortage))
    }

    /// Lets each build that has waited for room go on if it now fits, or sends it back if it never will.
    pub(super) fn check_waiting_builds(&mut self, now: Duration) {
        if self.may_misjudge_room() {
            return;
        }
        let waiting = self.state.guests.values().filter(|entry| entry.is_wanted());
        let mut waiting: Vec<(_, Name, Limits)> = waiting
            .filter_map(|entry| Some((entry.since, entry.guest.uuid.clone(), entry.unchecked?)))
            .collect();
        waiting.sort_by_key(|&(since, ..)| since);
        for (since, instance, limits) in waiting {
            let entry = &self.state.guests[&instance];
            match (self.shortage(&entry.room(), limits), &entry.stage) {
                (Some(_), _) if self.is_room_coming() => {}
                (Some(shortage), Stage::Building { cast }) => {
                    self.refuse(&instance, since.unwrap_or_default(), &cast.clone(), &shortage);
                    self.reports.wait_for_reschedule(now);
                    self.drop_build(&instance);
                }
                _ => self.state.guests.get_mut(&instance).expect("it was just found").unchecked = None,
            }
        }
    }

    pub(super) fn refuse(&mut self, instance: &Name, place: Place, cast: &str, objection: &Failure) {
        warn!(instance = &**instance, "sent back: {objection}");
        self.state.outbox.push(node::send_back(cast, &self.config.host, objection));
        self.state.remember(instance, place);
    }

    fn command(&mut self, instance: &Name, place: Place, method: &str) {
        let action = match method {
            "terminate_instance" => return self.delete(instance, place),
            "stop_instance" => Action::Stop,
            "start_instance" => Action::Start,
            "reboot_instance" => Action::Reboot,
            "pause_instance" => Action::Pause,
            "unpause_instance" => Action::Unpause,
            "suspend_instance" => Action::Suspend,
            "resume_instance" => Action::Resume,
            _ => {
                let failure = Failure::new(FailureClass::Unsupported, "the agent does not have this command");
                return self.refuse_command(instance, place, method, failure);
            }
        };
        let refuse = |agent: &mut Self, words: &str| {
            agent.refuse_command(instance, place, method, Failure::new(FailureClass::InvalidState, words));
        };
        match self.state.guests.get_mut(instance).filter(|entry| entry.is_wanted()) {
            // A move may have overtaken the command. If it is only a repeat, the ledger keeps the first answer.
            None => refuse(self, "the guest is not here"),
            Some(entry)
                if Some(place) <= entry.since
                    || entry.commands.knows(place)
                    || place == entry.commanded_at =>
            {
                debug!(instance = &**instance, "ignored an old or repeated {method}");
            }
            Some(entry) if place < entry.commanded_at => refuse(self, "a later command has overtaken it"),
            Some(entry) if entry.is_parked => refuse(self, "the guest's lease has suspended it"),
            Some(entry) if entry.steps.len() >= MAX_STEPS => {
                refuse(self, &format!("{MAX_STEPS} steps are waiting already"));
            }
            Some(entry) => {
                entry.commanded_at = place;
                if action.leaves().is_some_and(Power::is_running)
                    && let Err(failure) = self.catch_up(instance)
                {
                    return self.refuse_command(instance, place, method, failure);
                }
                let entry = self.state.guests.get_mut(instance).expect("it was just found");
                entry.commands.open(place, action.clone());
                entry.steps.push_back(action);
                if entry.has_old_size && !self.surveys.is_running(instance) {
                    self.keep_stopped_unless_it_fits(instance);
                }
            }
        }
    }

    fn refuse_command(&mut self, instance: &Name, place: Place, method: &str, failure: Failure) {
        warn!(instance = &**instance, "refused {method}: {failure}");
        self.answer(instance, command_of(method), place, Some(failure));
    }

    /// Suspends or resumes a guest for its lease.
    fn park(&mut self, instance: &Name, place: Place, is_parked: bool) {
        if Some(place) <= self.state.ended.get(instance).copied() {
            return debug!(instance = &**instance, "ignored an old step of a lease");
        }
        match self.state.guests.get_mut(instance).filter(|entry| entry.is_wanted()) {
            Some(entry) if place <= entry.parked_at => {
                debug!(instance = &**instance, "ignored a repeated step of a lease");
            }
            Some(entry) => {
                (entry.is_parked, entry.parked_at) = (is_parked, place);
                // Only the last step matters, so it replaces one that has not begun.
                let in_hand = usize::from(self.actions.is_busy(instance));
                if entry.steps.len() > in_hand
                    && matches!(entry.steps.back(), Some(Action::Suspend | Action::Resume))
                {
                    entry.steps.pop_back();
                }
                entry.steps.push_back(if is_parked { Action::Suspend } else { Action::Resume });
            }
            None => warn!(instance = &**instance, "dropped a step of a lease: the guest is not here"),
        }
    }

    fn delete(&mut self, instance: &Name, mut place: Place) {
        let is_another = |entry: &Entry| entry.is_superseded() || Some(place) < entry.since;
        if self.state.guests.get(instance).is_some_and(is_another) {
            self.state.remember(instance, place);
            return self.state.outbox.push(node::instance_deleted(instance, &self.config.host, place));
        }
        // Even an unknown guest is destroyed, since it may have arrived after the last survey.
        let unknown =
            || Entry { guest: Guest { uuid: instance.clone(), ..Guest::default() }, ..Entry::default() };
        let entry = self.state.guests.remove(instance).unwrap_or_else(unknown);
        if let Stage::Deleting { place: other } = entry.stage {
            place = place.max(other);
        }
        // Only the end of a migration that has begun shows which host has the guest to destroy.
        let mut migration = entry.steps.front().filter(|step| matches!(step, Action::Migrate(_))).cloned();
        if let Some(Action::Migrate(migration)) = &mut migration {
            migration.recall.get_or_insert(Recall::Cancelled);
            self.aborts.extend(self.actions.is_busy(instance).then(|| entry.guest.clone()));
        }
        let steps = migration.into_iter().chain([Action::Destroy]).collect();
        self.admit(Entry { stage: Stage::Deleting { place }, steps, ..entry });
    }
}

fn guest(
    uuid: Name,
    spec: InstanceSpec,
    labels: Option<&Labels>,
    assignment: Option<Arc<Assignment>>,
) -> Guest {
    let booked = LabelsRef::of(labels);
    Guest {
        uuid,
        size: spec.size,
        display_name: booked.name.map(Name::from),
        flavor: booked.flavor.map(Name::from),
        image_ref: spec.image,
        image_properties: spec.image_properties,
        project_id: spec.project,
        user_id: booked.user.map(Name::from),
        reservation_id: booked.reservation.map(Name::from),
        group: spec.group,
        lease_id: spec.lease_id,
        assignment,
        ..Guest::default()
    }
}
