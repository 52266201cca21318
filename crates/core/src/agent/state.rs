//! The agent's guests and its outbox. These types are a stored format.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};

use super::autostart::Autostart;
use super::commands::Commands;
use super::driver::{Action, Guest, Power};
use crate::ledger::format_of;
use crate::model::hardware::Assignment;
use crate::model::{Failure, Name, Resources, is_default};
use crate::wire::lease::Moment;
use crate::wire::node::Arrival;
use crate::wire::{Limits, Place};

/// The format must rise with any change that an older release would misread.
const FORMAT: u32 = 1;

/// How many instances that have ended are remembered. A worker repeats no cast whose claim has
/// ended, so only one that was on its way already can come late.
const ENDED_KEPT: usize = 1000;

/// The state holds the secrets of builds that have not ended, and so has no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct State {
    format: u32,
    /// No report has had a greater `sequence`, even if the clock has gone back since.
    pub(super) sequence_ceiling: u64,
    pub(super) guests: BTreeMap<Name, Entry>,
    /// The newest cast for each instance that is no longer here.
    pub(super) ended: BTreeMap<Name, Place>,
    /// Casts that seem outdated. They wait until a worker has shown whether the journal has begun anew.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) seeming_old: BTreeMap<Name, Vec<String>>,
    /// Casts to the scheduler that the broker has not confirmed, oldest first.
    pub(super) outbox: Vec<String>,
    /// The host's limits, as the last resize or lease's build gave them.
    #[serde(default, rename = "resize_limits")]
    pub(super) limits: Limits,
    /// The machine's boot in which the state was last used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) boot_id: Option<Name>,
}

/// One guest. Casts can overtake each other, and each kind is held only against its own: a `stop`
/// must not outdate the delete or the move that it overtook.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub guest: Guest,
    pub stage: Stage,
    /// The cast that brought it here. `None` for a guest that a survey found.
    pub since: Option<Place>,
    pub commanded_at: Place,
    pub commands: Commands,
    pub moved_at: Place,
    /// What is still to be done to it. The first stays until it has ended, so a crash repeats it.
    pub steps: VecDeque<Action>,
    pub leaving: Option<Leaving>,
    /// Its move here was ended without its source's word, which may still come and say that it is to run.
    pub is_unannounced: bool,
    /// While it is set, `guest` has the size that is wanted.
    pub resizing: Option<Resizing>,
    pub unreported_resize: Option<UnreportedResize>,
    /// Its last resize failed, so the zone must charge it the size that is listed.
    pub has_old_size: bool,
    /// The driver has yet to give it the size and the assignment that `guest` has, and it may not run without them.
    #[serde(skip_serializing_if = "is_default")]
    pub owes_resize: bool,
    /// It was evacuated onto a disk that it had before, so a build that fails must remove nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub has_old_disk: bool,
    /// The last step of its lease was to suspend it.
    pub is_parked: bool,
    pub parked_at: Place,
    /// When its lease is to end. The zone goes by this only if it loses the lease.
    pub lease_ends_at: Option<Moment>,
    pub end_set_at: Place,
    /// The limits of a build that waits for a lease's guest to leave its room.
    pub unchecked: Option<Limits>,
    /// A build that was cast for the guest after it was built. It is carried out if a survey finds the guest gone.
    pub rebuild: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub autostart: Autostart,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// The cast is kept in order to send it back.
    Building {
        cast: String,
    },
    /// Its build failed. The request goes out once the remains are cleared away.
    Failed {
        reschedule: String,
    },
    #[default]
    Built,
    Deleting {
        place: Place,
    },
    /// Its id belongs to a guest on another host. It is a leftover, whose disks stay until it is cleared.
    Superseded,
}

/// A move away from this host, which has not ended.
#[derive(Serialize, Deserialize)]
pub(super) struct Leaving {
    pub destination: Name,
    pub arrival: Arrival,
}

/// A resize whose end the zone is to be told of, once the guest has no step left.
#[derive(Serialize, Deserialize)]
pub(super) struct UnreportedResize {
    pub place: Place,
    /// Why the first of its steps to fail did so.
    pub failure: Option<Failure>,
}

/// A resize of a guest on this host.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Resizing {
    /// The guest's size by the last survey, if one has found it.
    pub from: Option<Resources>,
    /// What it had before a resize in place, and keeps if that fails.
    pub assignment: Option<Arc<Assignment>>,
    pub pci_addresses: Vec<Name>,
    pub has_failed: bool,
}

impl Default for State {
    fn default() -> Self {
        let (guests, ended, seeming_old, outbox, limits, boot_id) = Default::default();
        Self { format: FORMAT, sequence_ceiling: 0, guests, ended, seeming_old, outbox, limits, boot_id }
    }
}

impl State {
    pub fn read(bytes: &[u8]) -> anyhow::Result<Self> {
        let format = format_of(bytes).unwrap_or(FORMAT);
        ensure!(format <= FORMAT, "it has format {format}, and this release reads up to {FORMAT}; upgrade");
        match serde_json::from_slice(bytes) {
            Ok(state) => Ok(state),
            // The parser's own words could quote a secret.
            Err(error) => bail!(
                "it is damaged at byte {}; move it away, and the agent adopts the guests that it finds",
                error.column()
            ),
        }
    }

    /// Drops an instance, and from now on ignores the casts that it has had.
    pub(super) fn end(&mut self, instance: &Name) {
        if let Some(entry) = self.guests.remove(instance) {
            self.remember(instance, entry.newest());
        }
    }

    /// From now on, no cast up to `place` brings the instance here.
    pub(super) fn remember(&mut self, instance: &Name, place: Place) {
        let newest = self.ended.entry(instance.clone()).or_default();
        *newest = place.max(*newest);
        if self.ended.len() > ENDED_KEPT
            && let Some((oldest, _)) = self.ended.iter().min_by_key(|&(_, place)| place)
        {
            self.ended.remove(&oldest.clone());
        }
    }

    /// Whether a cast that would bring an instance here is a repeat, or has been superseded.
    pub(super) fn is_outdated(&self, instance: &str, place: Place) -> bool {
        Some(place) <= self.outdated_through(instance)
    }

    /// The place of the last cast that brought the instance here, or ended its stay.
    pub(super) fn outdated_through(&self, instance: &str) -> Option<Place> {
        let own = self.guests.get(instance).and_then(|entry| match entry.stage {
            Stage::Deleting { place } => Some(place),
            _ => entry.since,
        });
        own.max(self.ended.get(instance).copied())
    }

    pub(super) fn newest_place(&self) -> Place {
        self.guests.values().map(Entry::newest).chain(self.ended.values().copied()).max().unwrap_or_default()
    }

    /// Forgets the places past the `end` of a journal that counts from the start again. The others may be
    /// that journal's own, and outdate none of its later casts.
    pub(super) fn forget_places_after(&mut self, end: Place) {
        self.ended.retain(|_, place| *place <= end);
        for entry in self.guests.values_mut() {
            entry.commands.forget_answered_after(end);
            let others =
                [&mut entry.commanded_at, &mut entry.moved_at, &mut entry.parked_at, &mut entry.end_set_at];
            for place in entry.since.iter_mut().chain(others).filter(|place| **place > end) {
                *place = Place::default();
            }
        }
    }
}

impl Entry {
    pub fn newest(&self) -> Place {
        let of_lease = self.parked_at.max(self.end_set_at);
        self.since.unwrap_or_default().max(self.commanded_at).max(self.moved_at).max(of_lease)
    }

    /// Whether it is here to stay, and takes commands.
    pub fn is_wanted(&self) -> bool {
        matches!(self.stage, Stage::Building { .. } | Stage::Built)
    }

    /// Whether it weighs on the host's disks and network, as Nova's `num_io_ops` counts.
    pub fn is_doing_io(&self) -> bool {
        matches!(self.stage, Stage::Building { .. }) || (self.leaving.is_some() && !self.is_superseded())
    }

    /// Whether the driver may have begun to migrate it.
    pub fn is_migrating(&self) -> bool {
        matches!(self.steps.front(), Some(Action::Migrate(_)))
    }

    pub fn is_superseded(&self) -> bool {
        matches!(self.stage, Stage::Superseded)
    }

    /// Whether the guest will run once its steps and its move are done, and any start that it is owed.
    pub fn is_meant_to_run(&self) -> bool {
        let after_steps = self.steps.iter().rev().find_map(Action::leaves).map(Power::is_running);
        let after_move = self.leaving.as_ref().is_some_and(|leaving| leaving.arrival.start);
        self.is_wanted() && (after_move || after_steps.unwrap_or(self.autostart.is_to_run()))
    }

    /// Whether its next step takes room that a lease's guest may still be leaving.
    pub fn needs_room(&self) -> bool {
        match self.steps.front() {
            Some(Action::Build(_)) => self.unchecked.is_some(),
            Some(Action::Resume) => self.guest.lease_id.is_some(),
            _ => false,
        }
    }

    /// The size that the guest has now. If it has come to be resized, only a survey can tell.
    pub fn present_size(&self) -> Option<&Resources> {
        match &self.resizing {
            Some(resizing) => resizing.from.as_ref(),
            None => Some(&self.guest.size),
        }
    }

    pub fn present_assignment(&self) -> Option<&Arc<Assignment>> {
        self.resizing.as_ref().map_or(&self.guest.assignment, |resizing| &resizing.assignment).as_ref()
    }

    /// The devices that it has, or may end a resize with.
    pub fn held_addresses(&self) -> impl Iterator<Item = &Name> {
        self.guest
            .pci_addresses
            .iter()
            .chain(self.resizing.iter().flat_map(|resizing| &resizing.pci_addresses))
    }

    /// Drops the steps that would have it run.
    pub fn keep_stopped(&mut self) {
        self.steps.retain(|step| !step.leaves().is_some_and(Power::is_running));
    }

    /// A guest that is being resized may end with either size, so it takes the room of both.
    pub fn room(&self) -> Resources {
        let mut room = super::hardware::charge(&self.guest.size, self.guest.assignment.as_ref());
        if let Some(present) = self.present_size() {
            room.raise_to(&super::hardware::charge(present, self.present_assignment()));
        }
        room
    }

    pub fn fail_resize(&mut self) {
        let from = self.present_size().cloned();
        self.resizing = Some(Resizing { from, has_failed: true, ..self.resizing.take().unwrap_or_default() });
    }

    /// Whether its resize has failed, so that it must not start before a survey has given its size.
    pub fn awaits_size(&self) -> bool {
        self.is_wanted() && self.resizing.as_ref().is_some_and(|resizing| resizing.has_failed)
    }
}
