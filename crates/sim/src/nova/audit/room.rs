//! A refusal is false if the servers had room throughout the call.

use std::collections::BTreeSet;

use super::hosts::{free, rules};
use super::{Audit, Exchange, Excuse, Outcome, Promise};
use crate::nova::cloud::{Group, MIGRATION, Spec};

/// How long a refusal waits for a claim that Placement has yet to see.
const RIVAL_MS: u64 = 5000;

/// The other servers of some sort that were on a node, or bound for it, at any moment of the call.
fn occupants(exchange: &Exchange, at: usize, is_it: impl Fn(&Spec) -> bool) -> BTreeSet<usize> {
    let mut all = BTreeSet::new();
    for cloud in &exchange.states {
        let holders =
            cloud.consumers.iter().filter(|(_, (_, shares))| shares.contains_key(&(at, "MEMORY_MB")));
        let holders = holders.map(|(consumer, _)| consumer % MIGRATION);
        let guests = cloud.nodes[at].saved.iter().map(|guest| guest.server);
        all.extend(
            holders.chain(guests).chain(cloud.servers_on(at)).filter(|&it| is_it(&cloud.servers[it].spec)),
        );
    }
    all.retain(|server| !exchange.call.servers.contains(server));
    all
}

/// How many of the call's servers a node certainly had room for, leaving their group aside.
fn room(exchange: &Exchange, at: usize) -> usize {
    let (call, spec) = (exchange.call, exchange.call.spec);
    let mut room = call.servers.len();
    for cloud in &exchange.states {
        if rules(call, cloud, at).iter().any(|(_, passes)| !passes) {
            return 0;
        }
        for ((_, class), amount) in spec.shares_on(at) {
            room = room.min((free(call, cloud, at, class).max(0) / amount) as usize);
        }
    }
    match exchange.states[0].nodes[at].slots_for(spec.kind) {
        Some([first, second]) => room
            .min((first + second).saturating_sub(occupants(exchange, at, |it| it.kind == spec.kind).len())),
        None => room,
    }
}

impl Audit<'_> {
    pub(super) fn check_refusal(&mut self, exchange: &Exchange) {
        let (call, end, nodes) = (exchange.call, exchange.moments.end, 0..exchange.states[0].nodes.len());
        let has_peers = |at| !occupants(exchange, at, |it| it.group == call.spec.group).is_empty();
        let rooms = Vec::from_iter(nodes.clone().map(|at| room(exchange, at)));
        let certain = match call.spec.group {
            None => rooms.iter().sum(),
            Some(Group::Apart) => nodes.filter(|&at| rooms[at] > 0 && !has_peers(at)).count(),
            Some(Group::Together) => {
                let is_only_home = |&at: &usize| nodes.clone().all(|other| other == at || !has_peers(other));
                nodes.clone().filter(is_only_home).map(|at| rooms[at]).max().unwrap_or(0)
            }
        };
        self.count_if(Outcome::Refused, certain < call.servers.len());
        if certain >= call.servers.len() {
            let excuse = self.starvation(exchange).or(self.slow_rival(exchange));
            let detail = format!("call {} is refused, though the nodes had room for {rooms:?}", call.id);
            self.fail_unless(excuse, Promise::TrueRefusal, end, detail);
        }
    }

    fn slow_rival(&self, exchange: &Exchange) -> Option<Excuse> {
        let overlap = |other: &Exchange| {
            let start = other.moments.start.max(exchange.moments.start);
            self.time(other.moments.end.min(exchange.moments.end)).saturating_sub(self.time(start))
        };
        let mut others = self.exchanges.iter().filter(|other| other.call.id != exchange.call.id);
        others.any(|other| overlap(other) >= RIVAL_MS).then_some(Excuse::SlowRival)
    }
}
