//! The faults of a host, its agent and its driver, and what an operator does about a dead one.

use fastrand::Rng;
use serde_json::json;

use super::workers::draw_clock_error_ms;
use crate::cluster::config::LONGEST_SHUTDOWN_MS;
use crate::cluster::coverage::{Fault, Outcome};
use crate::cluster::nodes::LATEST_REPORT_MS;
use crate::cluster::trace::{Fact, Millis};
use crate::cluster::world::World;
use crate::cluster::zones::ROOT;
use zonecast_core::agent::driver::Power;

impl World {
    pub(super) fn inject_into_host(&mut self, fault: Fault, rng: &mut Rng) {
        let mut node = rng.usize(..self.nodes.len());
        if rng.bool() {
            // A host that is at work has the most to lose.
            let is_busy = |&node: &usize| !self.nodes[node].hypervisor.is_idle();
            node = (node..self.nodes.len()).chain(0..node).find(is_busy).unwrap_or(node);
        }
        if self.nodes[node].is_cut_off {
            return;
        }
        self.note_fault(self.nodes[node].zone, fault, &*self.nodes[node].name.clone());
        let lasts_ms = [500, 3000, 12_000].map(|longest| rng.u64(..longest))[rng.usize(..3)];
        match fault {
            Fault::NodeDisconnect => self.take_offline(node, lasts_ms),
            Fault::NoQueue => {
                self.delete_queue(node);
                self.take_offline(node, lasts_ms);
            }
            Fault::AgentCrash => {
                self.kill_agent(node);
                self.nodes[node].clock_error_ms = if rng.bool() { 0 } else { draw_clock_error_ms(rng) };
                self.after(lasts_ms, move |world| world.start_agent(node));
            }
            Fault::PowerCut => {
                self.cut_power(node);
                self.restore_after(lasts_ms, node);
            }
            Fault::Reboot => self.reboot(node, lasts_ms, rng),
            Fault::GuestCrash => self.halt_any_guest(node, Power::Error, rng),
            Fault::GuestShutdown => self.halt_any_guest(node, Power::Stopped, rng),
            Fault::Fence => self.fence(node, rng),
            _ => self.begin_spell(fault, node, lasts_ms.max(rng.u64(..8000))),
        }
    }

    fn take_offline(&mut self, node: usize, lasts_ms: Millis) {
        self.nodes[node].offline_until = self.now + lasts_ms;
        self.disconnect_agent(node);
    }

    fn delete_queue(&mut self, node: usize) {
        let (zone, mailbox) = (self.nodes[node].zone, self.nodes[node].mailbox());
        let lost = self.zones[zone].broker.mailbox(&mailbox).map(std::mem::take).unwrap_or_default();
        lost.into_iter().for_each(|cast| self.note(zone, Fact::CastLost(cast.body)));
        self.zones[zone].broker.delete(&mailbox);
    }

    fn cut_power(&mut self, node: usize) {
        self.kill_agent(node);
        self.nodes[node].is_cut_off = true;
        self.stop_all_guests(node);
        self.nodes[node].hypervisor.set_shutting_down(false);
        self.nodes[node].boots += 1;
    }

    /// The guests stop while the agent still looks on. To the agent, the other order is a power cut.
    fn reboot(&mut self, node: usize, lasts_ms: Millis, rng: &mut Rng) {
        self.nodes[node].hypervisor.set_shutting_down(true);
        self.stop_all_guests(node);
        let delay = rng.u64(..LONGEST_SHUTDOWN_MS);
        self.spells.0.push((Fault::Reboot, node, self.now + delay + 1));
        self.after(delay, move |world| {
            // Whatever has cut it off meanwhile decides when it returns.
            let is_cut_off = world.nodes[node].is_cut_off;
            world.cut_power(node);
            if !is_cut_off {
                world.restore_after(lasts_ms, node);
            }
        });
    }

    fn restore_after(&mut self, delay: Millis, node: usize) {
        // The run is not over while the host is yet to return.
        self.spells.0.push((Fault::PowerCut, node, self.now + delay + 1));
        self.after(delay, move |world| {
            world.nodes[node].is_cut_off = false;
            world.start_agent(node);
        });
    }

    /// Cuts its power, or else only its network and storage, so that its guests are still there to run on.
    fn fence(&mut self, node: usize, rng: &mut Rng) {
        if rng.bool() {
            self.cut_power(node);
        } else {
            self.nodes[node].is_cut_off = true;
            self.disconnect_agent(node);
        }
        let returns_in_ms = rng.bool().then(|| rng.u64(..3000));
        // By then its last reports are in.
        let is_late = self.spells.0.iter().any(|spell| (spell.0, spell.1) == (Fault::LateReports, node));
        let delay = rng.u64(..2000) + if is_late { LATEST_REPORT_MS + 1 } else { 0 };
        self.spells.0.push((Fault::Fence, node, self.now + delay + 1));
        self.after(delay, move |world| world.declare_down(node, returns_in_ms));
    }

    /// The operator asks again for the instances that were lost with it.
    fn declare_down(&mut self, node: usize, returns_in_ms: Option<Millis>) {
        let (zone, args) = (self.nodes[node].zone, json!({"host": self.nodes[node].name}));
        self.call(zone, "host_down", args, move |world, reply| {
            let Some(lost) = reply["result"]["lost"].as_array() else { return };
            for instance in lost.iter().filter_map(|id| id.as_str()) {
                if let Some(mut args) =
                    world.clients.builds.get(instance).cloned().filter(|_| world.rng.bool())
                {
                    args["request_spec"]["instance_uuids"] = json!([instance]);
                    world.send(ROOT, "run_instance", args);
                    world.coverage.count(Outcome::Replaced);
                }
            }
            if let Some(delay) = returns_in_ms {
                world.coverage.count(Outcome::HostReturned);
                world.restore_after(delay, node);
            }
        });
    }
}
