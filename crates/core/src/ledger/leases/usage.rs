//! What each project's leases count against its quota.
//!
//! A lease counts for as long as a run of it holds room. A plain instance has no end, so it must fit
//! beside the most that the project's leases will use at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;

use super::{LeaseRecord, LeaseSpec, Leases, Revision, host_id};
use crate::ledger::calendar::{Changes, Lease, Run};
use crate::ledger::fleet::Fleet;
use crate::ledger::{Excess, HostId, Quota, Usage};
use crate::model::Name;
use crate::model::lease::Seconds;

/// What one run counts, and when.
type TimedUsage = (Range<Seconds>, Usage);

/// The leases of one project that have runs.
#[derive(Debug, Clone, Default)]
pub(super) struct ProjectLeases {
    by_lease: BTreeMap<Name, Booked>,
    peak: OnceLock<Usage>,
    hosts: OnceLock<BTreeSet<HostId>>,
}

#[derive(Debug, Clone)]
struct Booked {
    usage: Usage,
    runs: Vec<Run>,
}

impl ProjectLeases {
    fn timed(&self) -> Vec<TimedUsage> {
        self.by_lease.values().flat_map(|booked| timed(&booked.runs, booked.usage)).collect()
    }

    fn peak(&self) -> Usage {
        let peak =
            || sweep([self.timed()]).into_iter().fold(Usage::default(), |peak, (_, [it])| peak.most(it));
        *self.peak.get_or_init(peak)
    }

    fn is_booked_on(&self, host: HostId) -> bool {
        let runs = self.by_lease.values().flat_map(|booked| &booked.runs);
        let hosts = || runs.flat_map(|run| run.seating.hosts.iter().copied().map(host_id)).collect();
        self.hosts.get_or_init(hosts).contains(&host)
    }

    fn edit(&mut self) -> &mut BTreeMap<Name, Booked> {
        (self.peak, self.hosts) = Default::default();
        &mut self.by_lease
    }
}

impl Leases {
    /// The most that a project's leases will use at once.
    pub fn peak_usage(&self, project: &str) -> Usage {
        self.by_project.get(project).map(ProjectLeases::peak).unwrap_or_default()
    }

    pub(in crate::ledger) fn peak_usages(&self) -> impl Iterator<Item = (&Name, Usage)> {
        self.by_project.iter().map(|(project, leases)| (project, leases.peak()))
    }

    /// The peaks, over all hosts, of the projects that have room booked on this one.
    pub(in crate::ledger) fn peak_usages_on(&self, host: HostId) -> BTreeMap<Name, Usage> {
        let here = self.by_project.iter().filter(|(_, leases)| leases.is_booked_on(host));
        here.map(|(project, leases)| (project.clone(), leases.peak())).collect()
    }

    /// For a copy of the zone that has no calendar.
    pub(in crate::ledger) fn restore_peak_usage(&mut self, project: Name, peak: Usage) {
        self.by_project.insert(project, ProjectLeases { peak: peak.into(), ..ProjectLeases::default() });
    }

    /// What format 1 counted: every lease that has not ended, whenever it runs.
    pub(in crate::ledger) fn summed_usage(&self, project: &str) -> Usage {
        let own =
            self.live().filter_map(|(_, record)| record.spec.usage()).filter(|(it, _)| ***it == *project);
        own.map(|(_, usage)| usage).fold(Usage::default(), Usage::plus)
    }

    pub(super) fn count_usage(&mut self, record: &LeaseRecord) {
        let Some((project, usage)) = record.spec.usage() else { return };
        if let Some(runs) = self.plan_of(record).map(|plan| plan.runs.clone()).filter(|runs| !runs.is_empty())
        {
            let leases = self.by_project.entry(project.clone()).or_default();
            leases.edit().insert(record.spec.id.clone(), Booked { usage, runs });
        }
    }

    pub(super) fn uncount_usage(&mut self, record: &LeaseRecord) {
        let Some((project, _)) = record.spec.usage() else { return };
        let Some(leases) = self.by_project.get_mut(project) else { return };
        leases.edit().remove(&record.spec.id);
        if leases.by_lease.is_empty() {
            self.by_project.remove(project);
        }
    }

    /// The times at which a quota has no room for a lease, in order. `plain` is what its project uses without
    /// end, and `others` are the project's other leases, as they are being planned.
    ///
    /// A lease may keep the times that it has booked, even if the quota has been lowered since.
    pub fn times_over_quota<'a>(
        &self,
        spec: &LeaseSpec,
        quota: Quota,
        plain: Usage,
        others: impl Iterator<Item = (&'a Lease, Usage)>,
    ) -> Vec<(Range<Seconds>, Excess)> {
        let Some((project, wanted)) = spec.usage() else { return Vec::new() };
        let booked = self.by_project.get(project);
        let own = booked.and_then(|leases| leases.by_lease.get(&spec.id));
        let layers = [
            others.flat_map(|(plan, usage)| timed(&plan.runs, usage)).collect(),
            booked.map(ProjectLeases::timed).unwrap_or_default(),
            own.into_iter().flat_map(|own| timed(&own.runs, own.usage)).collect(),
        ];
        let over = |(window, [others, before, own]): (_, [Usage; 3])| {
            let excess = quota.check(plain.plus(others), wanted).err()?;
            let is_kept = own.instances > 0 && allows_change(quota, plain, before, others.plus(wanted));
            (!is_kept).then_some((window, excess))
        };
        sweep(layers).into_iter().filter_map(over).collect()
    }

    /// Whether a revision's plans keep the quotas that it names.
    pub(in crate::ledger) fn keeps_quotas(&self, revision: &Revision, fleet: &Fleet) -> bool {
        revision.quotas.iter().all(|(project, quota)| {
            let before = self.by_project.get(project).map(ProjectLeases::timed).unwrap_or_default();
            let (after, plain) = (self.timed_after(revision, project), fleet.usages().get(project));
            let mut steps = sweep([before, after]).into_iter();
            steps.all(|(_, [before, after])| allows_change(*quota, plain, before, after))
        })
    }

    fn timed_after(&self, revision: &Revision, project: &Name) -> Vec<TimedUsage> {
        let changed: BTreeMap<_, _> = revision.changes.iter().flat_map(Changes::leases).collect();
        let mut all = Vec::new();
        for (number, spec) in self.specs_with(revision) {
            let Some((_, usage)) = spec.usage().filter(|(own, _)| *own == project) else { continue };
            let plan = changed.get(&number).copied().unwrap_or_else(|| self.calendar.lease(number));
            all.extend(plan.into_iter().flat_map(|plan| timed(&plan.runs, usage)));
        }
        all
    }
}

/// Only a rise is judged, so that lowering a quota ends nothing.
fn allows_change(quota: Quota, plain: Usage, before: Usage, after: Usage) -> bool {
    quota.check(plain.plus(before), after.beyond(before)).is_ok()
}

fn timed(runs: &[Run], usage: Usage) -> impl Iterator<Item = TimedUsage> {
    runs.iter().map(move |run| (run.window(), usage))
}

/// Cuts all time into the stretches in which no layer changes, and sums each layer there.
fn sweep<const N: usize>(layers: [Vec<TimedUsage>; N]) -> Vec<(Range<Seconds>, [Usage; N])> {
    let mut edges = Vec::new();
    for (layer, runs) in layers.into_iter().enumerate() {
        for (window, usage) in runs.into_iter().filter(|(window, _)| !window.is_empty()) {
            edges.extend([(window.start, true, layer, usage), (window.end, false, layer, usage)]);
        }
    }
    edges.sort_unstable_by_key(|&(at, begins, ..)| (at, begins));
    let (mut steps, mut sums, mut since) = (Vec::new(), [Usage::default(); N], Seconds::MIN);
    for (at, begins, layer, usage) in edges {
        if since < at {
            steps.push((since..at, sums));
            since = at;
        }
        sums[layer] = if begins { sums[layer].plus(usage) } else { sums[layer].beyond(usage) };
    }
    steps.push((since..Seconds::MAX, sums));
    steps
}
