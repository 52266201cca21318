//! Counts how many more like instances a zone could take.
//!
//! Outside a server group, what one host takes does not bear on another. So each host is asked, under
//! every rule, and nothing need be weighed or placed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::context::Context;
use super::{ClusterView, Purpose, Sandbox, Victim};
use crate::ledger::{Draft, HostId, Usage, View};
use crate::model::hardware::Assignment;
use crate::model::{Refusal, Request};

/// No count goes higher, for one host or under one quota. An instance of no size fits without end.
const MOST_COUNTED: i64 = 1 << 20;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Headroom {
    /// The lower of the next two.
    pub fit: i64,
    pub hosts_allow: i64,
    /// `None` if no quota limits the project.
    pub quota_allows: Option<i64>,
    /// Present if evictions would let more fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_eviction: Option<ByEviction>,
    /// What stops the hosts from taking more. First is what runs out on the most hosts.
    pub stops: Vec<Stop>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct ByEviction {
    /// How many would fit in all.
    pub fit: i64,
    /// The fewest spot instances that would leave for that many.
    pub victims: Vec<Victim>,
}

/// The hosts that refuse a further instance for one cause.
#[derive(Debug, PartialEq, Serialize)]
pub struct Stop {
    pub cause: String,
    /// Otherwise they are no place for such an instance, however empty.
    pub runs_out: bool,
    pub hosts: usize,
    /// How many they take before that.
    pub fit: i64,
}

impl Sandbox {
    /// It fails with the reason if the request is refused outright. Its server group is not counted.
    pub fn headroom(&mut self, request: &Request) -> Result<Headroom, String> {
        let request = &*self.view().with_defaults(request);
        self.view().vet(request)?;
        self.warm_up();
        let view = self.view();
        let mut stops = BTreeMap::new();
        let draft = &mut Draft::settled();
        draft.is_for_spot = request.is_preemptible;
        for host in view.hosts_of(&request.topic) {
            let mut filling = Filling::new(view, draft, request, host);
            let fit = filling.fit();
            let (cause, is_short) = match filling.refusal_after(fit) {
                Some(Refusal::Misfit(misfit)) => (misfit.lack.to_string(), !misfit.lack.is_lasting()),
                Some(Refusal::Short { resource, .. }) => (format!("short of {resource}"), true),
                Some(Refusal::Other { cause, .. }) => (cause.into_owned(), false),
                None => ("past counting".into(), false),
            };
            let stop =
                stops.entry(cause.clone()).or_insert(Stop { cause, runs_out: false, hosts: 0, fit: 0 });
            stop.runs_out |= is_short || fit > 0;
            stop.hosts += 1;
            stop.fit += fit;
        }
        let mut stops: Vec<Stop> = stops.into_values().collect();
        stops.sort_by_key(|stop| Reverse((stop.runs_out, stop.hosts)));
        let (hosts_allow, quota_allows) =
            (stops.iter().map(|stop| stop.fit).sum(), view.quota_allows(request));
        let most = quota_allows.unwrap_or(i64::MAX);
        let fit = most.min(hosts_allow);
        let (more, victims) = self.planner.room_by_eviction(&self.ledger, request, most - fit);
        Ok(Headroom {
            fit,
            by_eviction: (more > 0).then_some(ByEviction { fit: fit + more, victims }),
            hosts_allow,
            quota_allows,
            stops,
        })
    }
}

impl ClusterView<'_> {
    /// How many more of the request's instances one host would take.
    pub(super) fn fit_on(self, request: &Request, host: HostId) -> i64 {
        Filling::new(self, &Draft::settled(), request, host).fit()
    }

    /// At most how many more of the request's instances would fit, if the holds that may soon end were let go.
    pub fn held_room(self, request: &Request) -> usize {
        let drafts = self.ledger().without_recent_holds();
        if drafts.is_empty() {
            return 0;
        }
        // A group or a hint may bar a host only because of an instance that is held.
        let free = Request { group: None, hints: Default::default(), ..request.clone() };
        let free = &*self.with_defaults(&free);
        let fits = drafts.iter().map(|(&host, draft)| Filling::new(self, draft, free, host).fit());
        fits.sum::<i64>().min(request.instances.len() as i64) as usize
    }

    fn quota_allows(self, request: &Request) -> Option<i64> {
        let quota = self.quota_for(request, Purpose::Build)?;
        let (used, size) = (self.ledger().usage(request.project_id.as_ref()?), &request.size);
        let wanted =
            |count| Usage { instances: count, cores: size.vcpus * count, ram_mb: size.memory_mb * count };
        Some(first_failing(|more| quota.check(used, wanted(more + 1)).is_ok()))
    }
}

/// One host, as it would take a request's instances one after another.
struct Filling<'a> {
    cluster_view: ClusterView<'a>,
    request: &'a Request,
    host: HostId,
    /// Those of the first instances, as far as they have been asked for.
    assignments: Vec<Arc<Assignment>>,
    later_assignments: Box<dyn Iterator<Item = Arc<Assignment>> + 'a>,
}

impl<'a> Filling<'a> {
    /// `draft` takes the place of the view's own.
    fn new(cluster_view: ClusterView<'a>, draft: &'a Draft, request: &'a Request, host: HostId) -> Self {
        let cluster_view = ClusterView { view: View { draft, ..cluster_view.view }, ..cluster_view };
        let later_assignments = Box::new(cluster_view.assignments(request.needs.as_deref(), host));
        Self { cluster_view, request, host, assignments: Vec::new(), later_assignments }
    }

    fn fit(&mut self) -> i64 {
        first_failing(|more| self.refusal_after(more).is_none())
    }

    /// Why the host would refuse the instance, once it had built this many `more` of them.
    fn refusal_after(&mut self, more: i64) -> Option<Refusal> {
        let (request, host, count) = (self.request, self.host, more as usize);
        self.assignments
            .extend(self.later_assignments.by_ref().take(count.saturating_sub(self.assignments.len())));
        let assignments = &self.assignments[..count.min(self.assignments.len())];
        let draft = &self.cluster_view.view.draft.supposing(host, &request.size, more, assignments);
        let cluster_view =
            ClusterView { view: View { draft, ..self.cluster_view.view }, ..self.cluster_view };
        let (context, host) = (Context::new(cluster_view, request, "", &[], None), [cluster_view.host(host)]);
        context.rules().find_map(|(_, rule)| context.verdicts(rule, &host).pop()?.err())
    }
}

/// The lowest number that fails a test which all below it pass, and all above it fail.
pub(super) fn first_failing(mut passes: impl FnMut(i64) -> bool) -> i64 {
    let (mut low, mut high) = (0, 0);
    while high < MOST_COUNTED && passes(high) {
        (low, high) = (high + 1, (high * 4 + 3).min(MOST_COUNTED));
    }
    while low < high {
        let middle = low.midpoint(high);
        if passes(middle) { low = middle + 1 } else { high = middle }
    }
    low
}
