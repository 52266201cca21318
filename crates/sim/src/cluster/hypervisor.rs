//! The driver beneath each agent. Its guests are the truth by which a run is judged.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::coverage::{Fault, Outcome};
use super::hardware::Holding;
use super::layout::Host;
use super::trace::{self, DRIVERS_WORDS, Fact, GuestState};
use super::world::World;
use zonecast_core::agent::Input;
use zonecast_core::agent::driver::{Action, Error, Found, Guest, Migration, Power, Survey};
use zonecast_core::model::{Name, Resources};

pub struct Hypervisor {
    /// What a survey gives, apart from the guests.
    platform: Survey,
    pub guests: BTreeMap<Name, Found>,
    /// The actions that have begun and not ended, by number.
    under_way: BTreeMap<u64, Work>,
    begun: u64,
}

struct Work {
    guest: Guest,
    action: Action,
    /// A migration has made a place for the guest at its destination.
    has_destination: bool,
    /// A build has not found the disk that it was to start from.
    lacks_disk: bool,
    is_aborted: bool,
    is_cancelled: bool,
}

impl Hypervisor {
    pub fn new(host: &Host) -> Self {
        let [memory_mb, vcpus] = host.total;
        let platform = Survey {
            hypervisor_type: Some("fake".into()),
            capacity: Some(Resources { memory_mb, vcpus, disk_gb: 1000, ..Resources::default() }),
            shared_storage: host.storage.as_deref().map(Name::from),
            ..host.hardware.map(|hardware| hardware.survey(host.total)).unwrap_or_default()
        };
        Self { platform, guests: BTreeMap::new(), under_way: BTreeMap::new(), begun: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.is_empty()
    }

    /// An action takes effect only as it ends, so one that is cut short leaves nothing to undo.
    pub fn cancel(&mut self, instance: &Name) {
        let in_hand = self.under_way.values_mut().filter(|work| work.guest.uuid == *instance);
        in_hand.for_each(|work| work.is_cancelled = work.action.undo().is_some());
    }

    pub fn set_shutting_down(&mut self, is_shutting_down: bool) {
        self.platform.is_shutting_down = is_shutting_down;
    }

    pub fn survey(&self) -> Survey {
        Survey { guests: self.guests.values().cloned().collect(), ..self.platform.clone() }
    }
}

/// A guest leaves its CPUs, cells and devices behind.
fn as_migrated(guest: Guest, migration: &Migration) -> Guest {
    Guest { assignment: migration.assignment.clone(), pci_addresses: Vec::new(), ..guest }
}

fn failure() -> Error {
    Error::Failed(DRIVERS_WORDS.into())
}

impl World {
    pub fn begin_action(&mut self, node: usize, guest: Guest, action: Action) {
        let present = self.nodes[node].hypervisor.guests.get(&guest.uuid).cloned();
        let mut has_destination = false;
        let lacks_disk =
            matches!(&action, Action::Build(launch) if !self.attach_disk(node, &guest.uuid, launch));
        match (&action, present) {
            (Action::Build(_), None) if !lacks_disk => self.put_guest(node, guest.clone(), Power::Stopped),
            (Action::Migrate(migration), Some(found)) if migration.recall.is_none() => {
                let to = self.node_named(&migration.destination);
                let destination = &self.nodes[to];
                has_destination = !destination.is_cut_off
                    && !self.nodes[node].is_cut_off
                    // No device bears a live migration.
                    && (found.guest.pci_addresses.is_empty() || !found.state.is_running())
                    && !destination.hypervisor.guests.contains_key(&guest.uuid);
                if has_destination {
                    self.put_guest(to, as_migrated(found.guest, migration), Power::Arriving);
                }
            }
            _ => {}
        }
        let longest = match action {
            _ if self.suffers(Fault::SlowNode, node) => 4000,
            Action::Build(_) | Action::Migrate(_) => 600,
            _ => 100,
        };
        let hypervisor = &mut self.nodes[node].hypervisor;
        hypervisor.begun += 1;
        let number = hypervisor.begun;
        hypervisor.under_way.insert(
            number,
            Work { guest, action, has_destination, lacks_disk, is_aborted: false, is_cancelled: false },
        );
        self.within(longest, move |world| {
            let Some(work) = world.nodes[node].hypervisor.under_way.remove(&number) else { return };
            let instance = work.guest.uuid.clone();
            let outcome = world.end_action(node, work);
            world.drive(node, Some(Input::Performed { instance, outcome }));
        });
    }

    /// It may come too late.
    pub fn abort_migration(&mut self, node: usize, guest: &Guest) {
        let mut under_way = self.nodes[node].hypervisor.under_way.values_mut();
        if let Some(work) = under_way.find(|work| work.guest.uuid == guest.uuid) {
            work.is_aborted |= self.rng.bool();
        }
    }

    /// The agent has died. Each of its actions takes effect or does not, and nobody hears of it.
    pub fn abandon_actions(&mut self, node: usize) {
        for work in std::mem::take(&mut self.nodes[node].hypervisor.under_way).into_values() {
            if self.rng.bool() && !work.is_cancelled {
                _ = self.perform(node, &work);
            }
            self.clear_destination(&work);
        }
    }

    fn end_action(&mut self, node: usize, work: Work) -> Result<(), Error> {
        if work.is_cancelled {
            return Err(Error::Cancelled);
        }
        let fails = match &work.action {
            Action::Build(_) => self.suffers(Fault::FailingBuilds, node),
            Action::Migrate(Migration { destination, .. }) => {
                let ends = [node, self.node_named(destination)];
                ends.into_iter().any(|end| self.suffers(Fault::FailingMoves, end))
            }
            Action::Resize => {
                self.suffers(Fault::FailingMoves, node) || self.suffers(Fault::FailingActions, node)
            }
            // Cutting the power is what the agent falls back on.
            Action::PowerOff => false,
            _ => self.suffers(Fault::FailingActions, node),
        };
        let is_undecided = fails && matches!(work.action, Action::Migrate(_)) && self.one_in(4);
        let takes_effect = !fails || (is_undecided && self.rng.bool());
        let mut outcome = if takes_effect { self.perform(node, &work) } else { Err(failure()) };
        self.clear_destination(&work);
        if is_undecided {
            outcome = Err(failure().undecided());
        }
        if outcome.is_err() {
            let (host, instance) = (self.nodes[node].name.to_string(), work.guest.uuid.to_string());
            self.note(self.nodes[node].zone, Fact::DriverFailed { host, instance, verb: work.action.verb() });
        }
        outcome
    }

    fn perform(&mut self, node: usize, work: &Work) -> Result<(), Error> {
        let Work { guest, action, .. } = work;
        let present = self.nodes[node].hypervisor.guests.get(&guest.uuid).cloned();
        // A guest that is still arriving can only be destroyed, which fails its migration.
        match (action, present.filter(|found| found.state != Power::Arriving || *action == Action::Destroy)) {
            (Action::Receive { .. }, Some(found)) if !guest.pci_addresses.is_empty() => {
                let pci_addresses = guest.pci_addresses.clone();
                self.put_guest(node, Guest { pci_addresses, ..found.guest }, found.state);
            }
            (Action::FetchImage | Action::Receive { .. }, _)
            | (Action::Destroy | Action::ClearLeftover | Action::PowerOff, None) => {}
            (Action::Destroy, Some(found)) => {
                if found.state != Power::Arriving {
                    self.destroy_disk(node, &guest.uuid);
                }
                self.remove_guest(node, &guest.uuid);
            }
            (Action::ClearLeftover, Some(_)) => {
                self.coverage.count(Outcome::LeftoverCleared);
                self.remove_guest(node, &guest.uuid);
            }
            (Action::Build(_), _) if work.lacks_disk => return Err(failure()),
            (Action::Build(_), _) => {
                self.put_guest(node, guest.clone(), action.leaves().unwrap_or(Power::Active))
            }
            (Action::Migrate(migration), found) => {
                let to = self.node_named(&migration.destination);
                let there = self.nodes[to].hypervisor.guests.get(&guest.uuid).map(|found| found.state);
                let is_cut_off = self.nodes[to].is_cut_off || self.nodes[node].is_cut_off;
                let is_open = work.has_destination && !work.is_aborted && !is_cut_off;
                match (found, there) {
                    (Some(found), Some(Power::Arriving)) if is_open => {
                        self.remove_guest(node, &guest.uuid);
                        self.move_disk(node, to, &guest.uuid);
                        self.put_guest(to, as_migrated(found.guest, migration), found.state);
                    }
                    // An earlier try has moved it.
                    (None, Some(state)) if state != Power::Arriving => {}
                    _ => return Err(failure()),
                }
            }
            (Action::Resize, Some(found)) if !found.state.is_running() => {
                self.put_guest(node, guest.clone(), found.state);
            }
            (Action::Resize, _) | (_, None) => return Err(failure()),
            (_, Some(found)) => self.put_guest(node, found.guest, action.leaves().unwrap_or(found.state)),
        }
        Ok(())
    }

    /// Takes away what a migration that did not end has left at its destination.
    fn clear_destination(&mut self, work: &Work) {
        let Action::Migrate(migration) = &work.action else { return };
        let to = self.node_named(&migration.destination);
        let there = self.nodes[to].hypervisor.guests.get(&work.guest.uuid);
        if work.has_destination && there.is_some_and(|found| found.state == Power::Arriving) {
            self.remove_guest(to, &work.guest.uuid);
        }
    }

    pub fn stop_all_guests(&mut self, node: usize) {
        for found in self.nodes[node].hypervisor.guests.clone().into_values() {
            if found.state.is_running() {
                self.halt_guest(node, found, Power::Stopped, false);
            }
        }
    }

    /// One of a host's active guests crashes, or shuts itself down.
    pub fn halt_any_guest(&mut self, node: usize, state: Power, rng: &mut Rng) {
        let guests = self.nodes[node].hypervisor.guests.values();
        let active: Vec<_> = guests.filter(|found| found.state == Power::Active).cloned().collect();
        if let Some(found) = rng.choice(active) {
            self.halt_guest(node, found, state, state == Power::Stopped);
        }
    }

    fn halt_guest(&mut self, node: usize, found: Found, state: Power, is_own_wish: bool) {
        if found.state == Power::Active {
            let (host, instance) = (self.nodes[node].name.to_string(), found.guest.uuid.to_string());
            self.note(self.nodes[node].zone, Fact::Halted { host, instance, is_own_wish });
        }
        self.put_guest(node, found.guest, state);
    }

    fn put_guest(&mut self, node: usize, guest: Guest, state: Power) {
        let power = match state {
            Power::Active => trace::Power::Running,
            Power::Paused => trace::Power::Paused,
            // A guest that is sent while it runs takes memory at both ends.
            Power::Arriving if self.running_guests().any(|(_, it)| it.uuid == guest.uuid) => {
                trace::Power::Paused
            }
            Power::Arriving | Power::Suspended | Power::Stopped | Power::Error => trace::Power::Off,
        };
        let (size, holding) = ([guest.size.memory_mb, guest.size.vcpus], Holding::of_guest(&guest));
        self.note_guest(
            node,
            &guest.uuid,
            Some(GuestState { size, holding, power, is_arriving: state == Power::Arriving }),
        );
        let found = Found { guest, state, fixed_ips: Vec::new() };
        self.nodes[node].hypervisor.guests.insert(found.guest.uuid.clone(), found);
    }

    pub fn remove_guest(&mut self, node: usize, instance: &str) {
        self.nodes[node].hypervisor.guests.remove(instance);
        self.note_guest(node, instance, None);
    }

    fn note_guest(&mut self, node: usize, instance: &str, state: Option<GuestState>) {
        let (zone, host) = (self.nodes[node].zone, self.nodes[node].name.to_string());
        self.note(zone, Fact::Guest { host, instance: instance.into(), state });
    }

    /// The host whose hypervisor has an instance, and runs it if any does.
    pub fn host_of(&self, instance: &str) -> Option<usize> {
        let state = |node: usize| Some(self.nodes[node].hypervisor.guests.get(instance)?.state);
        let hosts = (0..self.nodes.len()).filter(|&node| state(node).is_some_and(|it| it != Power::Arriving));
        hosts.max_by_key(|&node| state(node).is_some_and(Power::is_running))
    }

    /// The guests that run, each with its host.
    pub fn running_guests(&self) -> impl Iterator<Item = (usize, &Guest)> {
        self.nodes.iter().enumerate().flat_map(|(at, node)| {
            let running = node.hypervisor.guests.values().filter(|found| found.state.is_running());
            running.map(move |found| (at, &found.guest))
        })
    }
}
