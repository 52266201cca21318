//! Tells when a run is over, and then asks each zone what it has.
//!
//! It looks into the workers, but only to learn whether waiting longer could help. The audit judges.

use std::collections::BTreeSet;

use serde_json::json;

use super::config::SERVICE_DOWN_SECONDS;
use super::trace::{Fact, Millis};
use super::world::{STORM_MS, World};
use super::zones::ROOT;
use zonecast_core::agent::driver::Power;
use zonecast_core::ledger::Ledger;

/// How long the zones have to finish their work after the storm.
const PATIENCE_MS: Millis = 120_000;

/// How long they must stay at rest, so that ticks compare the workers' last ledgers.
const REST_MS: Millis = 2000;

const LOOK_EVERY_MS: Millis = 250;

/// No run takes nearly so many steps, unless it is going round in circles.
const MAX_STEPS: usize = 300_000;

impl World {
    pub fn run_to_rest(&mut self) {
        let mut steps_left = MAX_STEPS;
        self.run_until(STORM_MS, &mut steps_left);
        let mut unsettled_at = self.now;
        while self.now < (unsettled_at + REST_MS).min(STORM_MS + PATIENCE_MS) && steps_left > 0 {
            let noted = self.trace.0.len();
            self.run_until(self.now + LOOK_EVERY_MS, &mut steps_left);
            let has_acted =
                self.trace.0[noted..].iter().any(|entry| matches!(entry.fact, Fact::Guest { .. }));
            if has_acted || self.unfinished_work().is_some() || !self.is_settled() {
                unsettled_at = self.now;
            }
        }
        if let Some(work) =
            self.unfinished_work().or_else(|| (steps_left == 0).then(|| "no end of steps".into()))
        {
            return self.note(ROOT, Fact::Alarm(format!("no rest: {work}")));
        }
        for zone in 0..self.zones.len() {
            let most = self.ledgers(zone).map(Ledger::unfinished_delegations).max();
            self.note(zone, Fact::AtRest { open_delegations: most.unwrap_or(0) });
        }
        for node in 0..self.nodes.len() {
            self.call(self.nodes[node].zone, "show_host", json!({"host": self.nodes[node].name}), |_, _| {});
        }
        if self.layout.evacuates {
            for zone in BTreeSet::from_iter(self.nodes.iter().map(|node| node.zone)) {
                self.call(zone, "get_all", json!({}), |_, _| {});
            }
        }
        let deadline = self.now + PATIENCE_MS;
        while self.unfinished_work().is_some() && self.now < deadline && steps_left > 0 {
            self.run_until(self.now + 20, &mut steps_left);
        }
    }

    fn run_until(&mut self, time: Millis, steps_left: &mut usize) {
        while self.now < time && *steps_left > 0 {
            *steps_left -= 1;
            self.step();
        }
    }

    fn ledgers(&self, zone: usize) -> impl Iterator<Item = &Ledger> {
        let slots = self.slots.iter().filter(move |slot| slot.zone == zone);
        slots.flat_map(|slot| &slot.process).map(|process| process.worker.ledger())
    }

    fn unfinished_work(&self) -> Option<String> {
        let messages: usize =
            self.zones.iter().map(|zone| zone.messages_due + zone.broker.unfinished()).sum();
        let mut processes = self.slots.iter().flat_map(|slot| &slot.process);
        let reasons = [
            (messages > 0, "a request is unfinished"),
            (self.clients.awaits_replies(), "a call has no reply"),
            (self.slots.iter().any(|slot| !slot.is_ready()), "a worker is not ready"),
            (processes.any(|process| process.unpublished().next().is_some()), "an event is unpublished"),
            (self.nodes.iter().any(|node| !node.is_cut_off && !node.is_ready()), "an agent is not ready"),
            (self.spells.any_after(self.now), "a fault goes on"),
        ];
        reasons.into_iter().find(|(holds, _)| *holds).map(|(_, reason)| reason.into())
    }

    /// Whether the hosts are idle, every lease, move, eviction and timed wait has ended, and each zone's ledger has what its hosts have.
    fn is_settled(&mut self) -> bool {
        let live: Vec<usize> = (0..self.nodes.len()).filter(|&node| !self.nodes[node].is_cut_off).collect();
        if live.iter().any(|&node| self.has_casts(node) || !self.nodes[node].hypervisor.is_idle()) {
            return false;
        }
        if live.iter().any(|&node| self.nodes[node].has_guest_to_start()) {
            return false;
        }
        let is_busy = |ledger: &Ledger| {
            ledger.leases().live().next().is_some()
                || ledger.moves().under_way().next().is_some()
                || !ledger.evictions().is_empty()
                || ledger.wait_queue().iter().any(|request| request.evacuation.is_none())
        };
        let is_true = |&node: &usize| {
            let node = &self.nodes[node];
            let Some(ledger) = self.ledgers(node.zone).next() else { return false };
            let Some(id) = ledger.known_ids().find(|&id| ledger.host(id).name == node.name) else {
                return false;
            };
            let (host, guests) = (ledger.host(id), &node.hypervisor.guests);
            let is_counted = |id: &str, state: Power| !state.is_running() || host.guest(id).is_some();
            // A host whose reports were lost must not fall silent just as the zone is asked about it.
            let is_heard = ledger.report_age(id).is_some_and(|age| age + 2 < SERVICE_DOWN_SECONDS);
            !host.silent
                && is_heard
                && host
                    .guests()
                    .iter()
                    .all(|guest| !host.is_deleting(guest) && guests.contains_key(&guest.id))
                && guests
                    .iter()
                    .all(|(id, found)| is_counted(id, found.state) && found.guest.lease_id.is_none())
        };
        !(0..self.zones.len()).any(|zone| self.ledgers(zone).any(is_busy) || self.awaits_leader(zone))
            && live.iter().all(is_true)
    }

    /// Only a leader starts an evacuee that waits, and the last one may have crashed.
    fn awaits_leader(&self, zone: usize) -> bool {
        let mut processes = self.slots.iter().filter(|slot| slot.zone == zone).flat_map(|slot| &slot.process);
        self.ledgers(zone).any(|ledger| !ledger.wait_queue().is_empty())
            && processes.all(|it| it.worker.ledger().leader() != Some(it.worker.id()))
    }
}
