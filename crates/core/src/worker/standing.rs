//! How the zone stands, as one worker sees it: the reply to `status`.

use std::collections::BTreeMap;

use crate::api::{Clocks, Member, Overdue, ZoneStatus as Standing};

use super::Worker;
use super::scribe::Waiter;
use crate::ledger::leases::Witness;
use crate::ledger::{About, Op};
use crate::model::{COMPUTE, plain_id};
use crate::plan::roster::HostState;

/// The most hosts or claims that a list names.
const MAX_NAMED: usize = 1000;

impl Worker {
    /// Has it tell the zone who it is, for as long as it serves.
    pub fn register(&mut self, about: About) {
        self.about = Some(about);
    }

    /// Tells the journal that it has begun or ceased to serve, unless that is known.
    pub(super) fn tell_members(&mut self) {
        let listed =
            self.planner.ledger().members().find(|(id, ..)| *id == self.id).map(|(_, about, _)| about);
        let about = self.about.as_ref().filter(|_| !self.draining);
        if listed != about {
            self.scribe.append(&Op::Register { worker: self.id, about: about.cloned() }, Waiter::Nobody);
        }
    }

    fn clocks(&self) -> Clocks {
        let census = &self.ledger().leases().clock().census;
        let mut clocks = Clocks { in_step: census.in_step, ..Clocks::default() };
        for (witness, ahead_s) in &census.out_of_step {
            match witness {
                Witness::Worker(id) => clocks.workers_ahead.insert(format!("{id:016x}"), *ahead_s),
                Witness::Host(name) => clocks.hosts_ahead.insert(name.clone(), *ahead_s),
            };
        }
        clocks
    }

    pub fn standing(&self) -> Standing {
        let ledger = self.planner.ledger();
        let member = |(id, about, heard_seconds_ago): (_, &About, _)| Member {
            id: format!("{id:016x}"),
            about: about.clone(),
            heard_seconds_ago,
        };
        let mut hosts: Vec<_> = ledger.hosts().iter().filter(|host| *host.topic == *COMPUTE).collect();
        let mut hosts_by_state = BTreeMap::new();
        hosts.iter().for_each(|host| *hosts_by_state.entry(HostState::of(host)).or_default() += 1);
        let instances =
            hosts.iter().flat_map(|host| host.guests()).filter(|guest| !guest.is_arriving()).count();
        hosts.sort_by_cached_key(|host| {
            (HostState::of(host) != HostState::Silent, host.guests().iter().all(|guest| guest.confirmed))
        });
        let mut overdue: Vec<_> = ledger.overdue_claims().collect();
        overdue.sort_by_key(|&(.., age)| std::cmp::Reverse(age));
        Standing {
            workers: ledger.members().map(member).collect(),
            disagreed_seconds_ago: self.disagreed_at.map(|at| ledger.tick().saturating_sub(at)),
            hosts_by_state,
            some_hosts: hosts
                .iter()
                .take(MAX_NAMED)
                .map(|host| (host.name.clone(), HostState::of(host)))
                .collect(),
            instances,
            clocks: self.clocks(),
            overdue_claims: overdue.len(),
            overdue_moves: overdue.iter().filter(|(_, guest, _)| guest.is_arriving()).count(),
            some_overdue: (overdue.iter().take(MAX_NAMED))
                .map(|&(host, guest, age_seconds)| Overdue {
                    instance: plain_id(&guest.id).into(),
                    host: host.name.clone(),
                    age_seconds,
                    is_move: guest.is_arriving(),
                })
                .collect(),
        }
    }
}
