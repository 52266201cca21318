//! Brings the agent's guests into line with what the hypervisor has, and with where the zone has them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracing::{error, info, warn};

use super::driver::{Action, Error, Found, Guest, Power, Survey};
use super::reports::listed;
use super::state::{Entry, Stage};
use super::surveys::Status;
use super::{Agent, hardware, usage};
use crate::model::{Name, Resources};
use crate::wire::Place;
use crate::wire::node::{self, Fence, Rival};

impl Agent {
    /// A survey that fails changes no guest: a shorter list would free room that is in use.
    pub(super) fn on_survey(&mut self, survey: Result<Survey, Error>, load: f64, now: Duration) {
        let Some(guests) = self.surveys.end(survey.and_then(listable), load) else { return };
        let mut missing: BTreeSet<Name> = self.state.guests.keys().cloned().collect();
        let mut arriving = BTreeSet::new();
        for found in guests {
            missing.remove(&found.guest.uuid);
            if found.state == Power::Arriving {
                arriving.insert(found.guest.uuid);
            } else if self.is_survey_current(&found.guest.uuid) {
                let (instance, power) = (found.guest.uuid.clone(), found.state);
                self.on_found(found);
                self.note_power(&instance, power, now);
            }
        }
        missing.retain(|instance| self.is_survey_current(instance));
        missing.iter().for_each(|instance| self.on_missing(instance, now));
        self.expected.retain(|_, expected| now < expected.until);
        arriving.iter().for_each(|instance| _ = self.expect(instance, now));
        self.answer_for_sought(&arriving);
    }

    /// Whether the survey that has just ended can be believed about a guest.
    pub(super) fn is_survey_current(&self, instance: &Name) -> bool {
        !self.actions.is_busy(instance) && !self.surveys.is_outdated(instance)
    }

    fn on_found(&mut self, Found { mut guest, state: power, fixed_ips }: Found) {
        hardware::complete(&mut guest, &self.surveys);
        let instance = guest.uuid.clone();
        self.surveys.set_status(&instance, Status { power, fixed_ips });
        if let Some(entry) = self.state.guests.get_mut(&instance) {
            entry.rebuild = None;
        }
        match self.state.guests.get_mut(&instance) {
            None => {
                info!(instance = &*instance, "adopted a guest");
                let is_parked = guest.lease_id.is_some() && power == Power::Suspended;
                self.admit(Entry { guest, is_parked, ..Entry::default() });
            }
            // It may have come back by a migration, so only the scheduler can say that it must stop.
            Some(entry) if entry.is_superseded() && power.is_running() => self.ownership.recheck(instance),
            Some(entry) if entry.since.is_none() => entry.guest = guest,
            Some(_) => self.update_size(&instance, guest),
        }
    }

    fn on_missing(&mut self, instance: &Name, now: Duration) {
        let entry = &self.state.guests[instance];
        match (&entry.stage, entry.steps.front()) {
            // The migration ended while the agent was away.
            (_, Some(Action::Migrate(_))) => self.finish_move(instance),
            (Stage::Built, None) if entry.rebuild.is_some() => {
                let cast =
                    self.state.guests.remove(instance).and_then(|entry| entry.rebuild).unwrap_or_default();
                self.surveys.forget(instance);
                self.on_cast(cast.as_bytes(), now);
            }
            (Stage::Built | Stage::Superseded, step) if step.is_none() || entry.awaits_size() => {
                warn!(instance = &**instance, "the hypervisor no longer has a guest");
                // If the reports that listed it were lost, none that leaves it out would end its claim.
                if let Some(since) = entry.since.filter(|_| !entry.is_superseded()) {
                    self.state.outbox.push(node::instance_deleted(instance, &self.config.host, since));
                }
                self.forget(instance);
            }
            _ => {}
        }
    }

    /// Takes a guest's size from a survey.
    fn update_size(&mut self, instance: &Name, found: Guest) {
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        if !matches!(entry.stage, Stage::Built) {
            return;
        }
        let size = fill_in(found.size, entry.present_size().unwrap_or(&entry.guest.size));
        match &mut entry.resizing {
            // An arrival that the previous release stored has only its step to show what the size is for.
            None if entry.owes_resize || entry.steps.contains(&Action::Resize) => {}
            None => entry.guest.size = size,
            Some(resizing) if !resizing.has_failed => resizing.from = Some(size),
            Some(resizing) => {
                entry.guest.assignment = resizing.assignment.take();
                entry.guest.pci_addresses = std::mem::take(&mut resizing.pci_addresses);
                (entry.resizing, entry.has_old_size) = (None, true);
                entry.guest.size = size;
                entry.guest.flavor = found.flavor;
                self.keep_stopped_unless_it_fits(instance);
            }
        }
    }

    /// Only the new size was claimed, so the old one may not fit.
    pub(super) fn keep_stopped_unless_it_fits(&mut self, instance: &Name) {
        if usage::exceeds_limits(&self.state, &self.surveys) {
            error!(instance = &**instance, "a guest stays stopped: the host has no room for its old size");
            self.state.guests.get_mut(instance).expect("the caller found it").keep_stopped();
        }
    }

    /// Returns the guests that were asked about, unless the answer is to an earlier question.
    pub(super) fn on_check_answer(
        &mut self,
        number: u64,
        place: Place,
        elsewhere: &BTreeMap<Name, Rival>,
        moving: Option<&[Name]>,
        fence: Option<Fence>,
        now: Duration,
    ) -> Vec<Name> {
        let void_before = fence.as_ref().map_or_else(Place::default, |fence| Place::at(fence.position));
        let Some(question) = self.ownership.on_answer(number, void_before, now) else { return Vec::new() };
        if place < question.newest {
            warn!("the zone's journal has begun anew, so the order of earlier casts is forgotten");
            self.state.forget_places_after(place);
        }
        for instance in question.instances.clone() {
            let was_unverified = self.ownership.verify(&instance);
            let since = self.state.guests.get(&instance).and_then(|entry| entry.since);
            let is_void = since.is_some_and(|since| self.ownership.is_void(since));
            if is_void {
                self.drop_build_unless_begun(&instance);
            }
            // An instance that was lost with two hosts in turn stays on the first to return.
            let adopter = fence.as_ref().and_then(|fence| fence.adopted_elsewhere.get(&instance));
            let adopter = adopter.filter(|_| is_void);
            if moving.is_some_and(|moving| !moving.contains(&instance)) {
                let has_rival = elsewhere.contains_key(&instance) || adopter.is_some();
                self.drop_stale_move(&instance, place, has_rival);
            }
            let is_running = self.surveys.is_running(&instance);
            let Some(entry) = self.state.guests.get_mut(&instance) else { continue };
            // A guest that someone brought here by hand may be the true one, and the claim out of date.
            let is_lost = |rival: &&Rival| !rival.is_listed_here || entry.since.is_some();
            // If its own migration has brought it to the rival, the driver must finish that.
            let destination =
                entry.leaving.as_ref().filter(|_| entry.is_migrating()).map(|it| &it.destination);
            let rival = elsewhere.get(&instance).filter(is_lost).map(|rival| &rival.host).or(adopter);
            match rival.filter(|&rival| destination != Some(rival)) {
                // The answer is about an earlier stay, and was overtaken by the cast that brings it back.
                Some(_) if !entry.is_superseded() && entry.since > Some(place) => {
                    self.ownership.recheck(instance)
                }
                Some(rival) => self.supersede(&instance, rival),
                None if entry.is_superseded() && is_running && entry.steps.is_empty() => {
                    info!(instance = &*instance, "a guest runs again, and no other host has its id");
                    (entry.stage, entry.since, entry.leaving) = (Stage::Built, None, None);
                }
                None if was_unverified || fence.as_ref().is_some_and(|fence| fence.is_closed) => {
                    self.ownership.recheck_after_report(instance)
                }
                None => {}
            }
        }
        question.instances.iter().for_each(|instance| self.take_up_old_casts(instance, now));
        question.instances
    }

    /// The room of a void build may have been given away. One that has begun is listed, and so adopted,
    /// unless it is an evacuee's, whose disk another host may be taking by now.
    fn drop_build_unless_begun(&mut self, instance: &Name) {
        let entry = &self.state.guests[instance];
        let has_begun = self.has_begun_build(instance);
        if matches!(entry.stage, Stage::Building { .. }) && (entry.has_old_disk || !has_begun) {
            warn!(instance = &**instance, "dropped a build from before the host was declared down");
            self.drop_build(instance);
        }
    }

    fn supersede(&mut self, instance: &Name, rival: &Name) {
        let may_run = self.surveys.is_running(instance) || self.actions.is_busy(instance);
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        if !entry.is_superseded() || may_run {
            warn!(
                instance = &**instance,
                lives_on = &**rival,
                "a guest has been placed elsewhere, so it must not run here"
            );
        }
        if let Stage::Deleting { place } = entry.stage {
            self.state.outbox.push(node::instance_deleted(instance, &self.config.host, place));
        }
        entry.become_leftover(may_run);
    }
}

/// Fails a survey of which no report could be made.
fn listable(survey: Survey) -> Result<Survey, Error> {
    if let Some(storage) = &survey.shared_storage {
        node::check_storage_name(storage)
            .map_err(|problem| Error::Failed(format!("the name of the shared storage {problem}")))?;
    }
    let entries = survey.guests.iter().map(|found| listed(&found.guest, None)).collect();
    let checked = node::check_instances(&entries);
    checked.map(|()| survey).map_err(|fault| Error::Failed(format!("the driver's list is bad: {fault}")))
}

/// A driver need not know every amount, and leaves the others at zero.
fn fill_in(found: Resources, known: &Resources) -> Resources {
    let either = |found: i64, known: i64| if found == 0 { known } else { found };
    let mut custom = known.custom.clone();
    custom.extend(found.custom);
    Resources {
        memory_mb: either(found.memory_mb, known.memory_mb),
        vcpus: either(found.vcpus, known.vcpus),
        pinned_vcpus: known.pinned_vcpus.min(either(found.vcpus, known.vcpus)),
        disk_gb: either(found.disk_gb, known.disk_gb),
        swap_gb: either(found.swap_gb, known.swap_gb),
        custom,
    }
}
