//! Leases among the plain instances: who books them, and what nodes do for them.

use std::time::Duration;

use serde_json::{Value, json};

use super::config::Config;
use super::coverage::Fault;
use super::nodes::Task;
use super::trace::{Fact, Millis};
use super::world::{Action, STORM_MS, World};
use zonecast_core::model::Name;
use zonecast_core::wire::lease::Moment;
use zonecast_core::worker::Input;

/// The wall clock's reading, in seconds, when a run begins.
const START_S: u64 = 1_800_000_000;
const DAY_MS: Millis = 24 * 3600 * 1000;
/// A best-effort lease may wait for ever behind plain instances, so its owner gives up at this time.
const CANCEL_AT_MS: Millis = STORM_MS + 12_000;

pub fn wall_clock(now: Millis) -> Duration {
    Duration::from_secs(START_S) + Duration::from_millis(now)
}

impl World {
    /// Its auditor knows of one allocation ratio, so all workers have the same settings.
    pub fn allow_leases(&mut self) {
        (self.has_leases, self.common_config) = (true, Some(Config::draw(&mut self.rng, self.has_quotas)));
    }

    /// The clock stays wrong though its worker restarts.
    pub fn set_clock_ahead(&mut self) {
        let slot = self.rng.usize(..self.slots.len());
        self.slots[slot].clock_ahead_until = self.now + self.rng.u64(2000..12_000);
        self.note_fault(Fault::WrongClock, format!("seat {slot}"));
    }

    pub fn clock_error_ms(&self, slot: usize) -> Millis {
        if self.now < self.slots[slot].clock_ahead_until { DAY_MS } else { 0 }
    }

    /// In a zone with an even number of nodes, their reports bear the true time. In the rest they bear none.
    pub fn stamp(&self, input: &mut Input) {
        if let Input::Journal(entry) = input
            && self.has_leases
            && self.nodes.len().is_multiple_of(2)
        {
            entry.stamp_s = Some(wall_clock(self.now).as_secs());
        }
    }

    pub fn plan_leases(&mut self) {
        for number in 0..self.rng.usize(4..12) {
            let (at, name) = (self.around_a_burst().max(1500), format!("lease{number}"));
            let time = |seconds: u64| Moment((START_S + at / 1000 + seconds) as i64);
            let mut lease = json!({"name": name, "duration": self.rng.u8(1..=6)});
            match self.rng.u8(..8) {
                0..=3 => lease["start"] = json!(time(self.rng.u64(2..8))),
                4 => lease["start"] = "now".into(),
                5 => lease["deadline"] = json!(time(self.rng.u64(6..14))),
                _ => {
                    lease["duration"] = self.rng.u8(3..=12).into();
                    self.send(CANCEL_AT_MS, "cancel_lease", json!({"lease_id": name}), true);
                }
            }
            let size = json!({"memory_mb": 1024 << self.rng.u8(..3), "vcpus": self.rng.u8(1..=3)});
            let mut spec = json!({"instance_type": size, "num_instances": self.rng.u8(1..=4)});
            if self.one_in(4) {
                (spec["image"], lease["image_size_mb"]) = (json!({"id": "image"}), 10.into());
            }
            let group = self.one_in(5).then(|| json!({"uuid": "apart", "policy": "anti-affinity"}));
            let filters = json!({"instance_group": group});
            let args = json!({"lease": lease, "request_spec": spec, "filter_properties": filters});
            self.send(at, "create_lease", args, true);

            let later = at + self.rng.u64(..6000);
            let (method, args) = match self.rng.u8(..8) {
                0 => ("cancel_lease", json!({"lease_id": name})),
                1 => ("update_lease", json!({"lease_id": name, "extend_by": self.rng.i8(-2..=3)})),
                2 => ("update_lease", json!({"lease_id": name, "start": time(self.rng.u64(4..10))})),
                _ => continue,
            };
            self.send(later, method, args, true);
        }
    }

    /// A node carries out one of a lease's casts at once, and without looking whether it has room.
    pub fn serve_lease(&mut self, node: usize, cast: Value) {
        let args = &cast["args"];
        let Some(instance) = args["instance"]["uuid"].as_str().or(args["instance_uuid"].as_str()) else {
            return;
        };
        if !self.nodes[node].accepts_cast(instance, &cast) {
            return;
        }
        let (instance, method) = (instance.to_owned(), cast["method"].as_str().unwrap_or_default());
        match (method, self.nodes[node].guests.get_mut(&instance)) {
            ("run_instance", _) => {
                let (size, group) = (&args["instance"], &args["filter_properties"]["instance_group"]["uuid"]);
                let guest = json!({
                    "uuid": instance, "memory_mb": size["memory_mb"], "vcpus": size["vcpus"], "group": group,
                    "lease_id": cast["lease_id"],
                });
                self.nodes[node].guests.insert(instance.clone(), guest);
                // Only a build that fails has more to do.
                self.soon(Action::Node { node, task: Task::Finish { instance, cast } });
            }
            ("terminate_instance", _) => {
                self.destroy(node, &instance);
                let (host, position) = (&self.nodes[node].name, &cast["zonecast"]["position"]);
                let done = json!({"instance_uuid": instance, "host": host, "position": position});
                self.send(0, "instance_deleted", done, false);
            }
            ("suspend_instance", Some(guest)) => guest["state"] = "suspended".into(),
            ("resume_instance", Some(guest)) => guest["state"] = "active".into(),
            ("live_migration", Some(guest)) => {
                let guest = guest.clone();
                let destination =
                    self.node_named(args["dest"].as_str().expect("a migration has a destination"));
                self.destroy(node, &instance);
                if self.nodes[destination].accepts_cast(&instance, &cast) {
                    self.nodes[destination].guests.insert(instance, guest);
                    self.note_change(destination);
                }
            }
            _ => {}
        }
        self.note_change(node);
    }

    /// Whether some worker has a lease yet to end, or a guest of one yet to be rid of.
    pub fn has_live_leases(&self) -> bool {
        self.slots.iter().flat_map(|slot| &slot.process).filter(|_| self.has_leases).any(|process| {
            let (ledger, leases) = (process.worker.ledger(), process.worker.ledger().leases());
            // A silent host keeps its claims, and a break may have lost the word that it is down.
            let mut guests = ledger.hosts().iter().filter(|host| !host.silent).flat_map(|host| host.guests());
            // The guests of a lease that a break has made it forget run on.
            let is_known = |id: &Name| leases.get(id).is_some();
            leases.live().next().is_some()
                || !leases.host_commands().is_empty()
                || guests.any(|guest| guest.details.iter().flat_map(|it| &it.lease_id).any(is_known))
        })
    }

    pub fn note_guests(&mut self, node: usize) {
        let guests = self.nodes[node].guests.values().cloned().collect();
        self.note(Fact::Hosting { host: self.nodes[node].name.clone(), guests });
    }
}
