//! Keeps each guest's size that of the hypervisor, also when a resize fails.

use tracing::error;

use super::Agent;
use super::state::{Entry, Stage};
use crate::model::{Name, Resources};
use crate::node::drivers::{Action, Guest};

impl Entry {
    /// The size that the guest has now. That of one that has come to be resized is unknown until a survey.
    pub(super) fn present_size(&self) -> Option<&Resources> {
        match &self.resizing {
            Some(resizing) => resizing.from.as_ref(),
            None => Some(&self.guest.size),
        }
    }

    /// A guest that is being resized may end with either size, so it takes the room of both.
    pub(super) fn room(&self) -> Resources {
        let mut room = self.guest.size.clone();
        if let Some(present) = self.present_size() {
            room.raise_to(present);
        }
        room
    }

    /// Whether its resize has failed, so that it must not start before a survey has given its size.
    pub(super) fn awaits_size(&self) -> bool {
        self.is_wanted() && self.resizing.as_ref().is_some_and(|resizing| resizing.has_failed)
    }
}

impl Agent {
    /// Takes a guest's size from a survey.
    pub(super) fn take_size(&mut self, instance: &Name, found: Guest) {
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        if !matches!(entry.stage, Stage::Built) {
            return;
        }
        let size = completed(found.size, &entry.guest.size);
        match &mut entry.resizing {
            // An arrival that the previous release stored has only its step to show what the size is for.
            None if entry.steps.contains(&Action::Resize) => {}
            None => entry.guest.size = size,
            Some(resizing) if !resizing.has_failed => resizing.from = Some(size),
            Some(_) => {
                (entry.resizing, entry.has_old_size) = (None, true);
                entry.guest.size = size;
                entry.guest.flavor = found.flavor;
                self.keep_stopped_unless_it_fits(instance);
            }
        }
    }

    /// Only the new size was claimed, so the old one may not fit.
    pub(super) fn keep_stopped_unless_it_fits(&mut self, instance: &Name) {
        let taken = self.taken();
        let limits = self.state.resize_limits;
        let exceeds = |used, limit: Option<i64>| limit.is_some_and(|limit| used > limit);
        if exceeds(taken.memory_mb, limits.memory_mb) || exceeds(taken.vcpus, limits.vcpus) {
            error!(instance = &**instance, "a guest stays stopped: the host has no room for its old size");
            let entry = self.state.guests.get_mut(instance).expect("the caller found it");
            entry.steps.retain(|step| !step.leaves().is_some_and(|power| power.is_running()));
        }
    }
}

/// A driver need not know every amount, and leaves the others at zero.
fn completed(found: Resources, known: &Resources) -> Resources {
    let either = |found: i64, known: i64| if found == 0 { known } else { found };
    let mut custom = known.custom.clone();
    custom.extend(found.custom);
    Resources {
        memory_mb: either(found.memory_mb, known.memory_mb),
        vcpus: either(found.vcpus, known.vcpus),
        disk_gb: either(found.disk_gb, known.disk_gb),
        swap_gb: either(found.swap_gb, known.swap_gb),
        custom,
    }
}
