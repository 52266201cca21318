//! Adds up what the guests use. Leases share a host in time, so one guest's room passes to the next
//! only once it is free.

use super::actions::Actions;
use super::driver::{Action, Power};
use super::state::{Entry, Stage, State};
use super::surveys::Surveys;
use crate::model::{Resource, Resources};
use crate::wire::Limits;

/// A guest is charged its size for as long as it is listed. A superseded one keeps only its disks once it
/// is off, and one that `is_asleep` keeps all but its memory and CPUs.
pub fn used(state: &State, surveys: &Surveys, is_asleep: impl Fn(&Entry) -> bool) -> Resources {
    let mut used = Resources::default();
    for entry in state.guests.values() {
        let size @ &Resources { disk_gb, swap_gb, .. } = &entry.room();
        if has_only_disks(entry, surveys) {
            used.add(&Resources { disk_gb, swap_gb, ..Resources::default() }, 1);
        } else if is_asleep(entry) {
            used.add(&Resources { memory_mb: 0, vcpus: 0, pinned_vcpus: 0, ..size.clone() }, 1);
        } else {
            used.add(size, 1);
        }
    }
    used
}

pub fn has_only_disks(entry: &Entry, surveys: &Surveys) -> bool {
    entry.is_superseded() && entry.steps.is_empty() && !surveys.is_running(&entry.guest.uuid)
}

/// What the host's limits are checked against. A build that waits for room takes none yet.
pub fn taken(state: &State, surveys: &Surveys) -> Resources {
    let mut taken =
        used(state, surveys, |entry| entry.unchecked.is_none() && is_parked_and_off(entry, surveys));
    for entry in state.guests.values() {
        if entry.unchecked.is_some() && !entry.is_superseded() {
            taken.add(&entry.room(), -1);
        }
    }
    taken
}

/// Whether the guests that run, or are to, take more memory or CPUs than the host's last known limits.
pub fn exceeds_limits(state: &State, surveys: &Surveys) -> bool {
    let taken = taken(state, surveys);
    let exceeds = |used, limit: Option<i64>| limit.is_some_and(|limit| used > limit);
    exceeds(taken.memory_mb, state.limits.memory_mb)
        || exceeds(taken.amount(&Resource::Vcpu), state.limits.vcpus)
}

/// Whether a lease's guest that the driver has failed to stop is in room that others need.
pub fn is_room_withheld(state: &State, surveys: &Surveys) -> bool {
    let overstays = |entry: &Entry| {
        let is_to_leave = entry.is_parked || matches!(entry.stage, Stage::Deleting { .. });
        is_to_leave && entry.guest.lease_id.is_some() && surveys.is_running(&entry.guest.uuid)
    };
    state.guests.values().any(overstays) && exceeds_limits(state, surveys)
}

/// Says why a guest of this size does not fit beside what is `taken`.
pub fn shortage(taken: &Resources, size: &Resources, limits: Limits) -> Option<String> {
    let limits =
        [(Resource::Ram, limits.memory_mb), (Resource::Vcpu, limits.vcpus), (Resource::Disk, limits.disk_gb)];
    limits.into_iter().find_map(|(resource, limit)| {
        let wanted = size.amount(&resource);
        let free = limit?.saturating_sub(taken.amount(&resource)).max(0);
        let unit = resource.unit();
        (wanted > free)
            .then(|| format!("the host is short of {resource}: {wanted}{unit} wanted, {free}{unit} free"))
    })
}

/// Whether a guest's lease has suspended it, and it has left memory and is to stay out of it.
pub fn is_parked_and_off(entry: &Entry, surveys: &Surveys) -> bool {
    let will_run = entry.steps.iter().filter_map(Action::leaves).any(Power::is_running);
    entry.is_parked && !will_run && surveys.power(&entry.guest.uuid).is_some_and(|power| !power.is_running())
}

/// Whether a guest of unknown size is being deleted. A lease's may have arrived since the last survey.
pub fn is_unknown_guest_leaving(state: &State, actions: &Actions) -> bool {
    state.guests.iter().any(|(id, entry)| {
        matches!(entry.stage, Stage::Deleting { .. })
            && entry.guest.size == Resources::default()
            && !actions.is_delayed(id)
    })
}

/// Whether some lease's guest is on its way out of its room. One that is itself waiting for room does
/// not count, so no two guests wait for each other.
pub fn is_room_coming(state: &State, surveys: &Surveys, actions: &Actions) -> bool {
    if is_unknown_guest_leaving(state, actions) {
        return true;
    }
    state.guests.iter().any(|(id, entry)| {
        let leaves = match entry.stage {
            Stage::Deleting { .. } => entry.guest.lease_id.is_some() && !actions.is_delayed(id),
            _ => entry.is_parked && !entry.steps.is_empty() && !is_parked_and_off(entry, surveys),
        };
        leaves && (actions.is_busy(id) || !entry.needs_room())
    })
}
