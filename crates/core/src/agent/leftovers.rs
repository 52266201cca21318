//! Guards the disks of evacuated instances, at the new host and at the old one.
//!
//! A host that returns keeps each guest that it has lost as a leftover, powered off. The leftover goes when the
//! zone says so, or serves again if its instance is evacuated back here.

use tracing::{debug, info};

use super::Agent;
use super::driver::Action;
use super::state::{Entry, Stage};
use crate::model::{Evacuation, Failure, FailureClass, Name};
use crate::wire::Place;
use crate::wire::node::Wanted;

impl Agent {
    /// Says why an evacuee cannot reach its disk from this host.
    pub(super) fn lack_of_storage(&self, evacuation: Option<&Evacuation>) -> Option<Failure> {
        let needed = evacuation?.storage.as_ref()?;
        let own = self.surveys.platform().and_then(|platform| platform.shared_storage.as_ref());
        let words = format!("its disk is on the shared storage {needed}, which this host does not have");
        (own != Some(needed)).then(|| Failure::new(FailureClass::InvalidState, &words))
    }

    /// Takes out the entry that an evacuee has from an earlier stay, so that it does not stand in its own way.
    pub(super) fn take_leftover(&mut self, wanted: &Wanted, place: Place) -> Option<Entry> {
        let evacuation = wanted.request.evacuation.as_ref()?;
        let entry = self.state.guests.get(&wanted.instance)?;
        let is_leftover = match entry.stage {
            Stage::Superseded => !entry.is_being_cleared(),
            // The host came back before the zone could tell it that the guest was lost.
            Stage::Built => evacuation.from == self.config.host && entry.leaving.is_none(),
            // That build was lost with this host, and its CPUs and devices may be another's by now.
            Stage::Building { .. } if entry.since < Some(place) => {
                if !entry.has_old_disk && !self.has_begun_build(&wanted.instance) {
                    self.forget(&wanted.instance);
                    return None;
                }
                true
            }
            _ => false,
        };
        // Another project may have used the id since, and must not get this disk.
        if !is_leftover || entry.guest.project_id != wanted.request.project_id {
            return None;
        }
        self.state.guests.remove(&wanted.instance)
    }

    pub(super) fn has_begun_build(&self, instance: &str) -> bool {
        self.actions.is_busy(instance) || self.surveys.status(instance).is_some()
    }

    /// Gives up a build that the driver has not begun. What it took over is a leftover again.
    pub(super) fn drop_build(&mut self, instance: &Name) {
        match self.state.guests.get_mut(instance).filter(|entry| entry.has_old_disk) {
            Some(entry) => entry.become_leftover(true),
            None => self.forget(instance),
        }
    }

    pub(super) fn clear_leftover(&mut self, instance: &Name, place: Place, is_deleted: bool) {
        let is_meant = |entry: &&mut Entry| entry.is_superseded() && entry.newest() <= place;
        // While the order waited for this host, the leftover may have become its instance's last disk.
        let is_void = self.ownership.is_void(place) || !self.ownership.is_verified(instance);
        match self.state.guests.get_mut(instance).filter(is_meant) {
            Some(entry) if !is_void && !entry.is_being_cleared() => {
                info!(instance = &**instance, "clearing a leftover");
                entry.steps.push_back(if is_deleted { Action::Destroy } else { Action::ClearLeftover });
            }
            _ => debug!(instance = &**instance, "ignored an old or repeated order to clear a leftover"),
        }
    }
}

impl Entry {
    /// The leftover's memory is of no use, since another host may have written to its disk.
    pub fn take_over(&mut self, leftover: Entry) {
        self.steps.push_front(Action::PowerOff);
        (self.has_old_disk, self.commands) = (true, leftover.commands);
    }

    pub fn become_leftover(&mut self, may_run: bool) {
        self.stage = Stage::Superseded;
        self.steps = may_run.then_some(Action::PowerOff).into_iter().collect();
    }

    fn is_being_cleared(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Action::Destroy | Action::ClearLeftover))
    }
}
