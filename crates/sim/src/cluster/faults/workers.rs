//! The faults of a worker's process, its connection and its clock, and the requests that harm it.

use fastrand::Rng;
use serde_json::json;

use crate::cluster::config::{Config, POISON_PROJECT};
use crate::cluster::coverage::Fault;
use crate::cluster::world::World;
use crate::cluster::zones::ROOT;
use zonecast_core::worker::Input;

impl World {
    pub(super) fn inject_into_worker(&mut self, fault: Fault, slot: usize, rng: &mut Rng) {
        let (zone, now) = (self.slots[slot].zone, self.now);
        let until = now + [50, 1000, 5000].map(|longest| rng.u64(..longest))[rng.usize(..3)];
        let is_spared = self.zones[zone].journal_faults.spares(slot, now);
        let Some(process) = self.slots[slot].process.as_mut().filter(|_| !is_spared) else { return };
        let victim = format!("worker {}", process.id);
        match (fault, process.link) {
            // These two are noted when they strike.
            (Fault::CrashInBatch, _) => return process.crashes_in_batch = true,
            (Fault::SwallowedRecord, Some(link)) => return self.links[link].swallows = true,
            (Fault::Crash, _) => self.end_worker(slot),
            (Fault::Pause, _) => process.asleep_until = until,
            (Fault::Reload, _) => self.reload_worker(slot, Config::draw(rng, &self.layout)),
            (Fault::Drain, Some(_)) => process.tell(Input::Drain, now),
            (Fault::Disconnect, Some(link)) => self.sever(link),
            (Fault::Stall, Some(link)) => self.stall(link, until),
            _ => return,
        }
        self.note_fault(zone, fault, victim);
    }

    /// The clock stays wrong though its worker restarts.
    pub(super) fn set_clock_wrong(&mut self, slot: usize, rng: &mut Rng) {
        let error_ms = draw_clock_error_ms(rng);
        self.slots[slot].clock_error_ms = error_ms;
        self.after(rng.u64(2000..10_000), move |world| world.slots[slot].clock_error_ms = 0);
        self.note_fault(
            self.slots[slot].zone,
            Fault::WrongClock,
            format!("machine {slot}, by {error_ms} ms"),
        );
    }

    pub(super) fn send_unreadable(&mut self, rng: &mut Rng) {
        self.note_fault(ROOT, Fault::Unreadable, "a client");
        if rng.bool() {
            self.enqueue(ROOT, None, format!("{{torn {}", self.trace.0.len()).into());
        } else {
            self.send(ROOT, "run_instance", json!({"request_spec": {"instance_type": {}}}));
        }
    }

    pub(super) fn send_poison(&mut self) {
        self.note_fault(ROOT, Fault::Poison, "a client");
        let spec = json!({
            "instance_uuids": ["vm-bad"], "instance_type": {"memory_mb": 512, "vcpus": 1},
            "instance_properties": {"project_id": POISON_PROJECT},
        });
        self.send(ROOT, "run_instance", json!({"request_spec": spec}));
    }
}

/// A minute or a day, either way.
pub(super) fn draw_clock_error_ms(rng: &mut Rng) -> i64 {
    [60_000, -60_000, 86_400_000, -86_400_000][rng.usize(..4)]
}
