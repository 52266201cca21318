//! What is done about a dead host: by an operator, or by the leader's fence program.

use fastrand::Rng;
use serde_json::json;

use crate::cluster::coverage::{Fault, Outcome};
use crate::cluster::nodes::LATEST_REPORT_MS;
use crate::cluster::trace::Millis;
use crate::cluster::world::{STORM_MS, World};
use crate::cluster::zones::ROOT;
use zonecast_core::worker::Input;

/// A host that is left to the leader's fencing is silent for up to this long.
const LONGEST_SILENCE_MS: Millis = 22_000;

impl World {
    /// Cuts its power, or else only its network and storage, so that its guests are still there to run on.
    pub(super) fn fence(&mut self, node: usize, rng: &mut Rng) {
        if rng.bool() {
            self.cut_power(node);
        } else {
            self.nodes[node].is_cut_off = true;
            self.disconnect_agent(node);
        }
        self.declare_down_after(0, node, rng);
    }

    /// A host that only loses its way to the broker still runs its guests, on their disks.
    pub fn lose_host(&mut self, node: usize, rng: &mut Rng) {
        let (zone, name) = (self.nodes[node].zone, self.nodes[node].name.clone());
        let lasts_ms = rng.u64(LONGEST_SILENCE_MS / 2..LONGEST_SILENCE_MS);
        if !self.layout.has_fencing || rng.u8(..4) == 0 {
            self.note_fault(zone, Fault::Fence, &*name);
            self.fence(node, rng);
        } else if rng.bool() {
            self.note_fault(zone, Fault::Fence, &*name);
            self.cut_power(node);
            self.declare_down_after(lasts_ms, node, rng);
        } else {
            self.note_fault(zone, Fault::NodeDisconnect, &*name);
            self.spells.0.push((Fault::NodeDisconnect, node, self.now + lasts_ms));
            self.take_offline(node, lasts_ms);
        }
    }

    /// Runs the fence program for a worker. It is killed if the worker's session ends first.
    pub fn start_fences(&mut self, slot: usize, link: usize) {
        for fence in self.process(slot).worker.take_fences() {
            let node = self.node_named(&fence.host);
            self.within(1500, move |world| {
                let is_running = world.slots[slot].process.as_ref().is_some_and(|it| it.link == Some(link));
                // A run must come to rest, so in the end the program hangs.
                if is_running && world.now < STORM_MS + LONGEST_SILENCE_MS {
                    let result = world.power_off(node);
                    world.tell_worker(slot, Input::Fenced { host: fence.host, result });
                }
            });
        }
    }

    fn power_off(&mut self, node: usize) -> Result<(), String> {
        // A host that is about to be switched on again cannot be kept off.
        if self.one_in(3) || self.suffers(Fault::PowerCut, node) {
            return Err("its BMC does not answer".into());
        }
        let is_cut_off = self.nodes[node].is_cut_off;
        self.note_fault(self.nodes[node].zone, Fault::Fence, &*self.nodes[node].name.clone());
        self.cut_power(node);
        if !is_cut_off {
            let mut rng = self.rng.fork();
            self.declare_down_after(rng.u64(..6000), node, &mut rng);
        }
        Ok(())
    }

    fn declare_down_after(&mut self, least_ms: Millis, node: usize, rng: &mut Rng) {
        let returns_in_ms = rng.bool().then(|| rng.u64(..3000));
        // By then its last reports are in.
        let is_late = self.spells.0.iter().any(|spell| (spell.0, spell.1) == (Fault::LateReports, node));
        let delay = least_ms + rng.u64(..2000) + if is_late { LATEST_REPORT_MS + 1 } else { 0 };
        self.spells.0.push((Fault::Fence, node, self.now + delay + 1));
        self.after(delay, move |world| {
            let calls: &[bool] = match world.layout.evacuates {
                true => [&[true][..], &[false, true], &[true, true]][world.rng.usize(..3)],
                false => &[false],
            };
            world.declare_down(node, calls, returns_in_ms)
        });
    }

    /// Makes one call after another, each with whether it evacuates. Without evacuation, the operator asks again
    /// for the instances that were lost.
    fn declare_down(&mut self, node: usize, calls: &'static [bool], returns_in_ms: Option<Millis>) {
        let Some((evacuate, later_calls)) = calls.split_first() else {
            if let Some(delay) = returns_in_ms {
                self.coverage.count(Outcome::HostReturned);
                self.restore_after(delay, node);
            }
            return;
        };
        let (zone, args) =
            (self.nodes[node].zone, json!({"host": self.nodes[node].name, "evacuate": evacuate}));
        self.call(zone, "host_down", args, move |world, reply| {
            let Some(lost) = reply["result"]["lost"].as_array() else { return };
            let asks_again = !world.layout.evacuates;
            for instance in lost.iter().filter_map(|id| id.as_str()).filter(|_| asks_again) {
                if let Some(mut args) =
                    world.clients.builds.get(instance).cloned().filter(|_| world.rng.bool())
                {
                    args["request_spec"]["instance_uuids"] = json!([instance]);
                    world.send(ROOT, "run_instance", args);
                    world.coverage.count(Outcome::Replaced);
                }
            }
            world.declare_down(node, later_calls, returns_in_ms);
        });
    }
}
