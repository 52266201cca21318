//! Turns each cast into steps for its guest, unless it is a repeat or has been superseded.

use std::time::Duration;

use tracing::{debug, error, info, warn};

use super::driver::{Action, Guest, Launch, Migration, Power};
use super::state::{Entry, Leaving, Resizing, Stage};
use super::{Agent, NO_DRIVER, usage};
use crate::model::{Details, Failure, FailureClass, Labels, LabelsRef, Name, Resources};
use crate::wire::node::{self, Arrival, NodeCall, Notice, Order, Wanted};
use crate::wire::{Limits, Place, command_of};

/// The most steps that may wait for one guest. Further commands are refused.
const MAX_STEPS: usize = 16;

impl Agent {
    pub(super) fn on_cast(&mut self, body: &[u8], now: Duration) {
        let (place, order) = match node::read_order(body) {
            Ok(read) => read,
            Err(fault) => return error!("dropped a cast that cannot be read: {fault}"),
        };
        let cast = || String::from_utf8_lossy(body).into_owned();
        match order {
            Order::Build(wanted) => self.build(*wanted, place, cast()),
            Order::Resize(wanted) => self.prepare_resize(&wanted, place, &cast()),
            Order::Migrate { instance, destination, copy_disks } => {
                self.begin_move(&instance, place, Migration { destination, live: true, copy_disks }, None);
            }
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
            Order::Notice(Notice::SendInstance { instance_uuid, dest, disk_gb }) => {
                let migration = Migration { destination: dest, live: false, copy_disks: true };
                self.begin_move(&instance_uuid, place, migration, disk_gb);
            }
            Order::Notice(Notice::ReceiveInstance { instance_uuid, details, labels, arrival }) => {
                self.receive(guest(instance_uuid, details, labels.as_ref()), place, arrival);
            }
            Order::Notice(Notice::DiscardInstance { instance_uuid }) => self.delete(&instance_uuid, place),
            Order::Notice(Notice::InstancesChecked { question, elsewhere }) => {
                self.on_check_answer(question, place, &elsewhere, now);
            }
        }
    }

    fn build(&mut self, wanted: Wanted, place: Place, cast: String) {
        let instance = wanted.instance.clone();
        if self.state.is_outdated(&instance, place) {
            return debug!(instance = &*instance, "ignored an old or repeated build");
        }
        if let Some(entry) = self.state.guests.get_mut(&instance).filter(|entry| entry.is_wanted()) {
            entry.since = Some(place);
            if let Stage::Building { cast: older } = &mut entry.stage {
                *older = cast;
            }
            return info!(instance = &*instance, "the guest is here already");
        }
        if let Some(objection) = self.objection(&instance) {
            return self.refuse(&instance, place, &cast, &objection);
        }
        let unchecked = match self.shortage(&wanted.request.size, wanted.limits) {
            None => None,
            Some(_) if self.is_room_coming() => Some(wanted.limits),
            Some(shortage) => return self.refuse(&instance, place, &cast, &shortage),
        };
        let Wanted { request, mut args, .. } = wanted;
        let launch = Launch {
            admin_password: args["admin_password"].take(),
            injected_files: args["injected_files"].take(),
            requested_networks: args["requested_networks"].take(),
            instance_properties: args["request_spec"]["instance_properties"].take(),
            extra_specs: request.flavor.extra_specs.clone(),
        };
        let entry = Entry {
            guest: guest(instance, Details::of(&request), request.labels.as_ref()),
            stage: Stage::Building { cast },
            since: Some(place),
            steps: [Action::Build(launch)].into(),
            unchecked,
            ..Entry::default()
        };
        self.admit(entry);
    }

    /// The destination reserves nothing for a resize: its claim holds the room until the guest arrives.
    fn prepare_resize(&mut self, wanted: &Wanted, place: Place, cast: &str) {
        let instance = &wanted.instance;
        if self.state.is_outdated(instance, place)
            || self.state.guests.get(instance).is_some_and(Entry::is_wanted)
        {
            return debug!(instance = &**instance, "ignored an old or repeated resize");
        }
        if let Some(objection) =
            self.objection(instance).or_else(|| self.shortage(&wanted.request.size, wanted.limits))
        {
            return self.refuse(instance, place, cast, &objection);
        }
        self.state.resize_limits = wanted.limits;
        let fetch =
            NodeCall::FetchInstance { instance_uuid: instance.clone(), host: self.config.host.clone() };
        self.state.outbox.push(fetch.to_text());
    }

    /// Why this host cannot take an instance of any size.
    fn objection(&self, instance: &Name) -> Option<Failure> {
        if self.config.is_driverless {
            return Some(Failure::new(FailureClass::Unsupported, NO_DRIVER));
        }
        self.state.guests.contains_key(instance).then(|| {
            Failure::new(FailureClass::InvalidState, "the host still has an earlier guest with this id")
        })
    }

    fn shortage(&self, size: &Resources, limits: Limits) -> Option<Failure> {
        if self.config.ignores_limits {
            return None;
        }
        let shortage = usage::shortage(&usage::taken(&self.state, &self.surveys), size, limits)?;
        Some(Failure::new(FailureClass::NoRoom, &shortage))
    }

    /// Lets each build that has waited for room go on if it now fits, or sends it back if it never will.
    pub(super) fn check_waiting_builds(&mut self, now: Duration) {
        let waiting = self.state.guests.values().filter(|entry| entry.is_wanted());
        let mut waiting: Vec<(_, Name, Limits)> = waiting
            .filter_map(|entry| Some((entry.since, entry.guest.uuid.clone(), entry.unchecked?)))
            .collect();
        waiting.sort_by_key(|&(since, ..)| since);
        for (since, instance, limits) in waiting {
            let entry = &self.state.guests[&instance];
            match (self.shortage(&entry.guest.size, limits), &entry.stage) {
                (Some(_), _) if self.is_room_coming() => {}
                (Some(shortage), Stage::Building { cast }) => {
                    self.refuse(&instance, since.unwrap_or_default(), &cast.clone(), &shortage);
                    self.reports.wait_for_reschedule(now);
                    self.forget(&instance);
                }
                _ => self.state.guests.get_mut(&instance).expect("it was just found").unchecked = None,
            }
        }
    }

    fn refuse(&mut self, instance: &Name, place: Place, cast: &str, objection: &Failure) {
        warn!(instance = &**instance, "sent back: {objection}");
        self.state.outbox.push(node::send_back(cast, place, &self.config.host, objection));
        self.state.remember(instance, place);
    }

    /// A migration that is not live is a resize, and may come with the size that the disk is to have.
    fn begin_move(&mut self, instance: &Name, place: Place, migration: Migration, new_disk_gb: Option<i64>) {
        let moved_at = self.state.guests.get(instance).map(|entry| entry.moved_at);
        if self.state.is_outdated(instance, place) || Some(place) <= moved_at {
            return debug!(instance = &**instance, "ignored an old or repeated move");
        }
        let destination = migration.destination.clone();
        let entry = self.state.guests.get_mut(instance);
        let Some(entry) = entry.filter(|entry| entry.is_wanted() && entry.leaving.is_none()) else {
            warn!(instance = &**instance, "cannot move a guest that is not here, or is leaving already");
            return self.state.outbox.push(node::release_destination(instance, &destination, place));
        };
        let disk_gb = entry.guest.size.disk_gb;
        if let Some(new_disk_gb) = new_disk_gb.filter(|&new_disk_gb| new_disk_gb < disk_gb) {
            error!(
                instance = &**instance,
                "refused a resize: a disk of {disk_gb} GB cannot shrink to {new_disk_gb} GB"
            );
            entry.moved_at = place;
            return self.state.outbox.push(node::release_destination(instance, &destination, place));
        }
        let seen = self.surveys.power(instance);
        let will_run =
            entry.steps.iter().rev().find_map(Action::leaves).or(seen).is_some_and(Power::is_running);
        let resize = !migration.live;
        // A guest that does not run has no memory to carry.
        let arrival = Arrival { live: !resize && will_run, resize, start: resize && will_run };
        entry.steps.extend(arrival.start.then_some(Action::Stop));
        entry.steps.push_back(Action::Migrate(Migration { live: arrival.live, ..migration }));
        (entry.moved_at, entry.leaving) = (place, Some(Leaving { destination, arrival }));
    }

    fn receive(&mut self, guest: Guest, place: Place, Arrival { live, resize, start }: Arrival) {
        if self.state.is_outdated(&guest.uuid, place) {
            return debug!(instance = &*guest.uuid, "ignored an old or repeated arrival");
        }
        // A survey may have found it first, and commands may have followed.
        let mut entry = self.state.guests.remove(&guest.uuid).filter(Entry::is_wanted).unwrap_or_default();
        if resize {
            let from = self.surveys.status(&guest.uuid).is_some().then(|| entry.guest.size.clone());
            entry.resizing = Some(Resizing { from, has_failed: false });
        }
        let finish = [
            Some(Action::Receive { live }),
            resize.then_some(Action::Resize),
            start.then_some(Action::Start),
        ];
        let in_hand = usize::from(self.actions.is_busy(&guest.uuid)).min(entry.steps.len());
        let later = entry.steps.split_off(in_hand);
        entry.steps.extend(finish.into_iter().flatten().chain(later));
        if self.surveys.status(&guest.uuid).is_none() {
            self.surveys.set_power(&guest.uuid, if live { Power::Active } else { Power::Stopped });
        }
        // A lease moves its guests while they are suspended. A later step of the lease stands.
        entry.is_parked |= guest.lease_id.is_some() && !live && !start && entry.parked_at == Place::default();
        self.admit(Entry { guest, since: Some(place), ..entry });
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
        let has_ended = Some(place) <= self.state.ended.get(instance).copied();
        let refuse = |agent: &mut Self, words: &str| {
            agent.refuse_command(instance, place, method, Failure::new(FailureClass::InvalidState, words));
        };
        match self.state.guests.get_mut(instance).filter(|entry| entry.is_wanted()) {
            None if has_ended => debug!(instance = &**instance, "ignored an old {method}"),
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
        let migration = entry.steps.front().filter(|step| matches!(step, Action::Migrate(_))).cloned();
        let steps = migration.into_iter().chain([Action::Destroy]).collect();
        self.admit(Entry { stage: Stage::Deleting { place }, steps, ..entry });
    }
}

fn guest(uuid: Name, details: Details, labels: Option<&Labels>) -> Guest {
    let booked = LabelsRef::of(labels);
    Guest {
        uuid,
        size: details.size,
        display_name: booked.name.map(Name::from),
        flavor: booked.flavor.map(Name::from),
        image_ref: details.image,
        image_properties: details.image_properties,
        project_id: details.project,
        user_id: booked.user.map(Name::from),
        reservation_id: booked.reservation.map(Name::from),
        group: details.group,
        lease_id: details.lease_id,
    }
}
