//! The leader's part in evictions. It makes room for the leases that are about to begin, and has each victim
//! deleted once its notice has run out.

use std::collections::BTreeMap;

use super::Destination;
use super::context::Context;
use super::job::message_id;
use super::journal::Waiter;
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{EvictionState, LeaseEviction, Op, Position, Tick};
use crate::model::{COMPUTE, Name, RequestKey};
use crate::wire::{self, Place};

/// Nothing waits for the broker's confirm of a delete, so it is repeated until the victim is gone.
const REPEAT_TICKS: Tick = 5;

#[derive(Debug, Default)]
pub struct Evictor {
    /// The tick of the last look, and where evictions had last been decided by then.
    looked_at: Option<(Tick, Position)>,
    /// When this session last cast each delete.
    cast_at: BTreeMap<(Position, Name), Tick>,
}

impl Evictor {
    pub fn run(&mut self, cx: &mut Context) {
        let ledger = cx.ledger;
        if ledger.spot_hosts().is_empty() && ledger.evictions().is_empty() {
            return;
        }
        let look = (ledger.tick(), ledger.evictions().decided_at());
        if cx.is_draining || self.looked_at == Some(look) {
            return;
        }
        let is_new_tick = self.looked_at.replace(look).is_none_or(|(tick, _)| tick != look.0);
        self.cast_deletes(cx);
        if is_new_tick && !Sabotage::LeaveInTime.is_on() {
            make_room_for_leases(cx);
        }
    }

    fn cast_deletes(&mut self, cx: &mut Context) {
        let (ledger, tick) = (cx.ledger, cx.ledger.tick());
        self.cast_at.retain(|_, at| tick.saturating_sub(*at) < REPEAT_TICKS);
        for (host, eviction) in ledger.evictions().iter() {
            let EvictionState::Deleting { position, .. } = eviction.state else { continue };
            let (host, key) = (ledger.host(host), (position, eviction.instance.clone()));
            // Deletes must not pile up in the queue of a host that is down.
            if host.silent || self.cast_at.contains_key(&key) {
                continue;
            }
            let unique_id = message_id(RequestKey::default(), position, &eviction.instance);
            let body = wire::eviction::delete(&eviction.instance, Place::at(position), unique_id);
            cx.outbox.publish(
                Destination::Host { topic: COMPUTE.into(), host: host.name.clone() },
                body,
                None,
            );
            self.cast_at.insert(key, tick);
        }
    }
}

fn make_room_for_leases(cx: &mut Context) {
    let ledger = cx.ledger;
    for host in ledger.leases().reserved_hosts().filter(|host| ledger.spot_hosts().contains(host)) {
        // No lease will start on a host that is away, and its figures may be old.
        if ledger.host(host).silent {
            continue;
        }
        let victims = cx.view().without_draft().victims_for_leases(host);
        if !victims.is_empty() {
            let eviction = LeaseEviction { host, victims, planned_at: ledger.position() };
            cx.journal.append(&Op::Evict(Box::new(eviction)), Waiter::Nobody);
        }
    }
}
