//! Tries whether the instances of some hosts would find room on the others.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;

use super::kept_spec::Replan;
use super::{Plan, Purpose, Sandbox};
use crate::ledger::HostId;
use crate::ledger::fit::STANDARD;
use crate::model::{COMPUTE, InstanceSpec, Journey, Name, Request, Resources};
use crate::policy::Closed;

/// A report may count any number of guests. No more than this are made up for it.
const MOST_UNLISTED: i64 = 1000;

/// What would come of losing some hosts.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Loss {
    pub instances: usize,
    pub memory_mb: i64,
    /// Those of them that would find no host.
    pub stranded: usize,
    /// Why the largest of those would not.
    pub reason: Option<String>,
}

impl Sandbox {
    /// Places the hosts' instances elsewhere, largest first, and leaves everything as it was.
    pub fn try_loss(&mut self, hosts: &[HostId]) -> Loss {
        let (mut taken_out, mut homeless) = (Vec::new(), Vec::new());
        for &id in hosts {
            let guests = self.sized_guests(id);
            taken_out.push((id, self.ledger.trial().take_out(id)));
            // One that is moving may still have its other end.
            homeless.extend(guests.into_iter().filter(|(id, _)| self.view().view.homes(id).next().is_none()));
        }
        let mut seen = HashSet::default();
        homeless.retain(|(id, _)| seen.insert(id.clone()));
        // One that must be beside another goes after it.
        let follows =
            |spec: &InstanceSpec| !spec.hint("same_host").is_empty() || !spec.hint("same_rack").is_empty();
        homeless.sort_by_cached_key(|(_, it)| {
            (follows(it), Reverse((it.size.memory_mb, it.size.vcpus)), it.group_key())
        });

        let (mut loss, mut plans) = (Loss::default(), Vec::new());
        for alike in homeless.chunk_by(|(_, a), (_, b)| a == b) {
            let spec = &alike[0].1;
            let plan = self.plan_again(alike.iter().map(|(id, _)| id.clone()).collect(), spec);
            self.hold(&plan);
            loss.instances += alike.len();
            loss.memory_mb = loss.memory_mb.saturating_add(spec.size.memory_mb * alike.len() as i64);
            loss.stranded += alike.len() - plan.picks.len();
            // The hosts that were taken out are closed, but no report will bring them back.
            let reason = || Some(plan.shortfall.as_ref()?.reason.replace(Closed::CAUSE, "lost"));
            loss.reason = loss.reason.or_else(reason);
            plans.push(plan);
        }
        plans.iter().for_each(|plan| self.release(plan));
        taken_out.into_iter().for_each(|(id, host)| self.ledger.trial().put_back(id, host));
        loss
    }

    fn plan_again(&mut self, instances: Vec<Name>, kept: &InstanceSpec) -> Plan {
        let blank = Request { topic: COMPUTE.into(), instances, ..Request::default() };
        // With a journey, no quota applies.
        let request = Request { journey: Some(Box::default()), ..blank };
        match self.view().replan(&request, &Journey::default(), Some(kept)) {
            Ok(Replan { request, spec }) => {
                let (planner, ledger) = self.parts();
                Plan { spec, ..planner.plan_within(ledger, &request, Purpose::Move, None) }
            }
            Err(shortfall) => Plan::refused(shortfall),
        }
    }

    /// The instances whose sizes nobody gave, listed or only counted, share the use that the others
    /// do not explain.
    fn sized_guests(&self, id: HostId) -> Vec<(Name, Arc<InstanceSpec>)> {
        let (host, guests) = (self.view().host(id), self.ledger.host(id).guests());
        let (mut sized, mut vague, mut explained) = (Vec::new(), Vec::new(), Resources::default());
        for guest in guests {
            match guest.spec.clone().unwrap_or_default() {
                spec if spec.size.memory_mb == 0 => vague.push((guest.id.clone(), spec)),
                spec => {
                    explained.add(&spec.size, 1);
                    sized.push((guest.id.clone(), spec));
                }
            }
        }
        let unlisted = guests.len() as i64..host.num_instances().min(MOST_UNLISTED);
        vague.extend(unlisted.map(|number| (format!("{}#{number}", id.index()).into(), Arc::default())));

        let mut share = Resources::default();
        for resource in &STANDARD {
            let rest =
                (host.used(resource) - host.view.kept_for_leases(resource) - explained.amount(resource))
                    .max(0);
            share.set(resource, rest / vague.len().max(1) as i64);
        }
        share.memory_mb = share.memory_mb.max(1);
        let estimate = |spec: &InstanceSpec| Arc::new(InstanceSpec { size: share.clone(), ..spec.clone() });
        sized.extend(vague.into_iter().map(|(id, spec)| (id, estimate(&spec))));
        sized
    }
}
