//! Draws a seed's faults, each from a random stream of its own, and injects them.

use fastrand::Rng;
use serde_json::json;

use super::cloud::{Node, Operation, Spec};
use super::coverage::Fault;
use super::messages::{SECRET, call_with, cast};
use super::trace::{Fact, Millis};
use super::world::{STORM_MS, World};
use crate::cluster::stream;

/// A caller gives up after a minute of silence.
const BLACKOUT_MS: Millis = 61_000;

/// A worker goes on from its mirror once it has this many calls in hand.
const THREADS_PER_WORKER: usize = 8;

/// The faults that last.
#[derive(Default)]
pub struct Spells {
    /// Each with its cell, and its end.
    all: Vec<(Fault, usize, Millis)>,
    /// A service that is down says nothing, rather than refusing at once.
    pub are_silent: bool,
}

impl World {
    pub fn plan_faults(&mut self, seed: u64) {
        self.spells.are_silent = stream(seed, "nova outages").bool();
        for &fault in Fault::ALL {
            let mut rng = stream(seed, fault.label());
            let (percent, most) = match fault {
                Fault::Blackout | Fault::Starvation => (4, 1),
                Fault::EarlyDelete | Fault::Unreadable => (8, 1),
                Fault::PlacementDown | Fault::ConductorDown | Fault::CellDown => (15, 1),
                _ => (25, 3),
            };
            if rng.u32(..100) < percent {
                for _ in 0..rng.u32(1..=most) {
                    let (at, mut rng) = (rng.u64(..STORM_MS), rng.fork());
                    self.after(at, move |world| world.inject_when_busy(fault, rng.fork()));
                }
            }
        }
    }

    pub fn is_under(&self, fault: Fault, cell: usize) -> bool {
        self.spells.all.iter().any(|&(it, its_cell, end)| (it, its_cell) == (fault, cell) && self.now < end)
    }

    /// A worker's fault waits for a call to be under way.
    fn inject_when_busy(&mut self, fault: Fault, mut rng: Rng) {
        use Fault::*;
        let waits = matches!(fault, Crash | CrashInBatch | Pause | Disconnect | Blackout | BrokerCrash);
        if waits && self.conductor.open.is_empty() && self.now < STORM_MS {
            return self.after(40, move |world| world.inject_when_busy(fault, rng));
        }
        self.after(rng.u64(..60), move |world| world.inject(fault, &mut rng));
    }

    fn inject(&mut self, fault: Fault, rng: &mut Rng) {
        use Fault::*;
        let (slot, node) = (rng.usize(..self.processes.len()), rng.usize(..self.cloud.nodes.len()));
        let outage_ms = [rng.u64(..3000), rng.u64(..15_000), rng.u64(..15_000), 80_000][rng.usize(..4)];
        match fault {
            Crash | CrashInBatch | Pause | Disconnect => return self.inject_into_worker(fault, slot, rng),
            Blackout => self.black_out(),
            BrokerCrash => self.broker.crash(rng.usize(..6)),
            Unreadable => self.broker.cast(call_with(0, json!({"spec_obj": SECRET}))),
            PlacementDown | ConductorDown => self.begin_spell(fault, 0, outage_ms),
            CellDown if self.cloud.cells == 1 => return,
            CellDown => self.begin_spell(fault, 1, outage_ms),
            SentTwice | PlacementSlow | PlacementConflict | LostAnswer | FailedBuild | EarlyDelete => {
                self.begin_spell(fault, 0, rng.u64(2000..8000));
            }
            Starvation => {
                let threads = THREADS_PER_WORKER * self.processes.len();
                self.conductor.threads = Some(threads);
                (0..threads).for_each(|_| self.boot(Spec { memory_mb: 512, ..Spec::default() }, 1, rng));
            }
            Disable => self.toggle(node, |node| node.is_disabled ^= true, rng),
            ForceDown => self.toggle(node, |node| node.is_forced_down ^= true, rng),
            Silence => self.toggle(node, |node| node.is_silent ^= true, rng),
            Retrait => self.toggle(node, |node| node.is_fast ^= true, rng),
            Regroup => {
                self.edit(|cloud| cloud.nodes[node].zone = [None, Some(0), Some(1)][rng.usize(..3)]);
                self.fan_out(&cast("update_aggregates", json!({})));
            }
        }
        self.note_fault(fault, "the cloud");
    }

    fn begin_spell(&mut self, fault: Fault, cell: usize, length: Millis) {
        self.spells.all.push((fault, cell, self.now + length));
        self.disturb(length);
    }

    /// Half the time it is changed back.
    fn toggle(&mut self, node: usize, change: fn(&mut Node), rng: &mut Rng) {
        self.edit(|cloud| change(&mut cloud.nodes[node]));
        if rng.bool() {
            self.after(rng.u64(..4000), move |world| world.edit(|cloud| change(&mut cloud.nodes[node])));
        }
    }

    fn inject_into_worker(&mut self, fault: Fault, slot: usize, rng: &mut Rng) {
        let Some(process) = &mut self.processes[slot] else { return };
        match (fault, process.session) {
            // It is noted when it strikes.
            (Fault::CrashInBatch, _) => return process.crashes_in_batch = true,
            (Fault::Pause, _) => process.asleep_until = self.now + rng.u64(..3000),
            (Fault::Disconnect, Some(session)) => self.broker.disconnect(session),
            _ => self.end_worker(slot),
        }
        self.note_fault(fault, slot);
    }

    /// The boots that were waiting as it began are buried.
    fn black_out(&mut self) {
        self.begin_spell(Fault::Blackout, 0, BLACKOUT_MS + 2000);
        (0..self.processes.len()).for_each(|slot| self.end_worker(slot));
        let boots = self.conductor.open.values().filter(|call| call.operation == Operation::Boot);
        let ids = Vec::from_iter(boots.map(|call| call.id));
        self.after(BLACKOUT_MS, move |world| {
            for id in ids {
                world.note(Fact::GaveUp(id));
                world.stop_waiting(id);
            }
        });
    }
}
