//! Tries the loss of each host, or of each set of hosts that fail together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::cli::render::progress;
use crate::ledger::HostId;
use crate::model::COMPUTE;
use crate::plan::{Loss, Sandbox};

const WORST_KEPT: usize = 5;

/// Sets of hosts, by name.
pub type Domains = BTreeMap<String, Vec<HostId>>;

#[derive(Serialize)]
pub struct Resilience {
    /// `host`, or a key of the aggregates' metadata.
    pub by: String,
    pub tried: usize,
    pub not_absorbed: usize,
    /// Those that strand most, and then those that displace most memory.
    pub worst: Vec<Case>,
}

#[derive(Serialize)]
pub struct Case {
    pub name: String,
    #[serde(flatten)]
    pub loss: Loss,
}

impl Resilience {
    pub fn of(planner: &mut Sandbox, by: &str, domains: &Domains) -> Self {
        let bar = progress::bar("trying losses", domains.len());
        let try_one = |(name, hosts): (&String, &Vec<HostId>)| {
            bar.inc(1);
            Case { name: name.clone(), loss: planner.try_loss(hosts) }
        };
        let mut worst: Vec<Case> = domains.iter().map(try_one).collect();
        let not_absorbed = worst.iter().filter(|case| case.loss.stranded > 0).count();
        worst.sort_by_key(|case| Reverse((case.loss.stranded, case.loss.memory_mb)));
        worst.truncate(WORST_KEPT);
        Self { by: by.into(), tried: domains.len(), not_absorbed, worst }
    }
}

/// Each compute host, with all its hypervisors.
pub fn hosts(planner: &Sandbox) -> Domains {
    gather(planner, |id| [planner.view().host(id).name()])
}

/// The compute hosts that have each value of a key.
pub fn sharing(planner: &Sandbox, key: &str) -> Domains {
    gather(planner, |id| planner.view().host(id).metadata(key))
}

fn gather<'a, I: IntoIterator<Item = &'a str>>(planner: &Sandbox, names: impl Fn(HostId) -> I) -> Domains {
    let (ledger, mut domains) = (planner.ledger(), Domains::new());
    for id in ledger.known_ids().filter(|&id| *ledger.host(id).topic == *COMPUTE) {
        for name in names(id) {
            let hosts = domains.entry(name.into()).or_default();
            // Two of its aggregates may give the same value.
            hosts.extend((hosts.last() != Some(&id)).then_some(id));
        }
    }
    domains
}
