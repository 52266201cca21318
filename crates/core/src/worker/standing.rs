//! How the zone stands, as one worker sees it: the reply to `status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Worker;
use super::scribe::Waiter;
use crate::ledger::leases::ClockOwner;
use crate::ledger::{About, Op, Tick};
use crate::model::lease::Seconds;
use crate::model::{COMPUTE, Name, plain_id};
use crate::plan::roster::HostState;

/// The most hosts or claims that a list names.
const MAX_NAMED: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Standing {
    pub workers: Vec<Member>,
    /// The seconds since its ledger last differed from another's, if it ever has.
    pub disagreed_seconds_ago: Option<Tick>,
    pub hosts_by_state: BTreeMap<HostState, usize>,
    /// Compute hosts, with the likeliest to have unread casts first: the silent, then those that are building.
    pub some_hosts: Vec<(Name, HostState)>,
    pub instances: usize,
    pub overdue_claims: usize,
    /// Those of them that are for the destination of a move.
    #[serde(default)]
    pub overdue_moves: usize,
    /// Oldest first.
    pub some_overdue: Vec<Overdue>,
    #[serde(default)]
    pub clocks: Clocks,
}

/// The clocks that the last poll found to differ from the zone's time, and the number that did not.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Clocks {
    pub in_step: usize,
    /// By id, each with the seconds by which it is ahead.
    pub workers_ahead: BTreeMap<String, Seconds>,
    pub hosts_ahead: BTreeMap<Name, Seconds>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    #[serde(flatten)]
    pub about: About,
    pub heard_seconds_ago: Tick,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overdue {
    pub instance: Name,
    pub host: Name,
    pub age_seconds: Tick,
    /// The instance is on another host, and is to move to this one.
    #[serde(default)]
    pub is_move: bool,
}

impl Worker {
    /// Has it tell the zone who it is, for as long as it serves.
    pub fn register(&mut self, about: About) {
        self.about = Some(about);
    }

    /// Tells the journal that it has begun or ceased to serve, unless that is known.
    pub(super) fn tell_members(&mut self) {
        let listed = self.ledger.members().find(|(id, ..)| *id == self.id).map(|(_, about, _)| about);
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
                ClockOwner::Worker(id) => clocks.workers_ahead.insert(format!("{id:016x}"), *ahead_s),
                ClockOwner::Host(name) => clocks.hosts_ahead.insert(name.clone(), *ahead_s),
            };
        }
        clocks
    }

    pub fn standing(&self) -> Standing {
        let ledger = &self.ledger;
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
