//! The faults of a host, its agent and its driver.

use fastrand::Rng;

use super::workers::draw_clock_error_ms;
use crate::cluster::config::LONGEST_SHUTDOWN_MS;
use crate::cluster::coverage::Fault;
use crate::cluster::trace::{Fact, Millis};
use crate::cluster::world::World;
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

    pub(super) fn take_offline(&mut self, node: usize, lasts_ms: Millis) {
        self.nodes[node].offline_until = self.now + lasts_ms;
        self.disconnect_agent(node);
    }

    fn delete_queue(&mut self, node: usize) {
        let (zone, mailbox) = (self.nodes[node].zone, self.nodes[node].mailbox());
        let lost = self.zones[zone].broker.mailbox(&mailbox).map(std::mem::take).unwrap_or_default();
        lost.into_iter().for_each(|cast| self.note(zone, Fact::CastLost(cast.body)));
        self.zones[zone].broker.delete(&mailbox);
    }

    pub(super) fn cut_power(&mut self, node: usize) {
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

    pub(super) fn restore_after(&mut self, delay: Millis, node: usize) {
        // The run is not over while the host is yet to return.
        self.spells.0.push((Fault::PowerCut, node, self.now + delay + 1));
        self.after(delay, move |world| {
            world.nodes[node].is_cut_off = false;
            world.start_agent(node);
        });
    }
}
