//! Lets leases share a host in time: one guest's room passes to the next only once it is free.

use std::time::Duration;

use tracing::{debug, warn};

use super::Agent;
use super::state::{Entry, Stage};
use crate::model::{Name, Resources};
use crate::node::drivers::{Action, Error, Guest};
use crate::wire::{Limits, Place};

/// The most images that may wait. Further ones are dropped.
const MAX_FETCHES: usize = 1000;

/// The images to fetch, the one in hand first. They are not stored, since a build fetches its own.
#[derive(Default)]
pub struct Fetches {
    images: Vec<Name>,
    is_under_way: bool,
}

impl Fetches {
    pub fn add(&mut self, image: Name) {
        if !self.images.contains(&image) && self.images.len() < MAX_FETCHES {
            self.images.push(image);
        }
    }

    /// One at a time, for a guest that has no id.
    pub fn begin(&mut self) -> Option<(Guest, Action)> {
        let image = self.images.first().filter(|_| !self.is_under_way)?;
        self.is_under_way = true;
        Some((Guest { image_ref: Some(image.clone()), ..Guest::default() }, Action::FetchImage))
    }

    pub fn end(&mut self, outcome: Result<(), Error>) {
        self.is_under_way = false;
        let image = self.images.remove(0);
        match outcome {
            Ok(()) | Err(Error::Unsupported { .. }) => debug!(image = &*image, "fetched an image"),
            Err(error) => warn!(image = &*image, "cannot fetch an image ahead of its lease: {error}"),
        }
    }
}

impl Agent {
    /// Whether its lease has set it aside, and it has left memory and is to stay out of it.
    pub(super) fn is_aside(&self, entry: &Entry) -> bool {
        let will_run = entry.steps.iter().filter_map(Action::leaves).any(|power| power.is_running());
        let sighting = self.sightings.get(&entry.guest.uuid);
        entry.is_parked && !will_run && sighting.is_some_and(|sighting| !sighting.power.is_running())
    }

    /// What the limits are held against.
    pub(super) fn taken(&self) -> Resources {
        let mut taken = self.used(|entry| entry.unchecked.is_none() && self.is_aside(entry));
        for entry in self.state.guests.values().filter(|entry| !entry.is_superseded()) {
            if entry.unchecked.is_some() {
                taken.add(&entry.guest.size, -1);
            }
        }
        taken
    }

    /// Whether some lease's guest is on its way out of its room. One that is itself waiting for room
    /// does not count, so no two guests wait for each other.
    pub(super) fn is_room_coming(&self) -> bool {
        self.state.guests.iter().any(|(id, entry)| {
            let leaves = match entry.stage {
                Stage::Deleting { .. } => entry.guest.lease_id.is_some() && !self.resting.contains_key(id),
                _ => entry.is_parked && !entry.steps.is_empty() && !self.is_aside(entry),
            };
            leaves && (self.busy.contains_key(id) || !entry.needs_room())
        })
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
                    self.reports.give_way(now);
                    self.forget(&instance);
                }
                _ => self.state.guests.get_mut(&instance).expect("it was just found").unchecked = None,
            }
        }
    }

    /// A lease's own suspension or resumption.
    pub(super) fn park(&mut self, instance: &Name, place: Place, is_parked: bool) {
        if Some(place) <= self.state.ended.get(instance).copied() {
            return debug!(instance = &**instance, "ignored an old step of a lease");
        }
        match self.state.guests.get_mut(instance).filter(|entry| entry.is_wanted()) {
            Some(entry) if place <= entry.parked_at => {
                debug!(instance = &**instance, "ignored a repeated step of a lease");
            }
            Some(entry) => {
                (entry.is_parked, entry.parked_at) = (is_parked, place);
                // Only the last word matters, so one that is not yet in hand gives way to it.
                let in_hand = usize::from(self.busy.contains_key(instance));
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

    /// A lease's room is promised to others, so what cannot be done with a guest's memory is done
    /// without it. Says whether there was such a way.
    pub(super) fn do_without_memory(&mut self, instance: &Name, failed: &Action, error: &Error) -> bool {
        let is_saved = self.is_suspended(instance);
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        let instead = match (failed, error) {
            _ if entry.guest.lease_id.is_none() || !entry.is_wanted() => return false,
            (Action::Suspend, _) if entry.is_parked => vec![Action::PowerOff],
            (Action::Resume, _) => vec![Action::Start],
            (Action::Migrate(_), Error::Unsupported { .. }) if is_saved => {
                vec![Action::PowerOff, failed.clone()]
            }
            _ => return false,
        };
        warn!(instance = &**instance, "a lease's guest keeps only its disks, and will boot afresh");
        instead.into_iter().rev().for_each(|step| entry.steps.push_front(step));
        true
    }
}

impl Entry {
    /// Whether its next step takes room that a lease's guest may still be leaving.
    pub(super) fn needs_room(&self) -> bool {
        match self.steps.front() {
            Some(Action::Build(_)) => self.unchecked.is_some(),
            Some(Action::Resume) => self.guest.lease_id.is_some(),
            _ => false,
        }
    }
}
