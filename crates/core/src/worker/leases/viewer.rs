//! Describes leases to callers and to the dashboard.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::Leases;
use super::transaction::Transaction;
use crate::api::{LeaseInstance, LeaseView, ListLeases, Page, Period};
use crate::ledger::calendar::Lease;
use crate::ledger::leases::{LeaseRecord, host_id, host_number};
use crate::ledger::{HostId, Ledger};
use crate::model::lease::{HostNumber, LeaseId, Seconds};
use crate::model::{Access, LabelsRef, Name};
use crate::plan::ClusterView;
use crate::wire::lease::Moment;
use crate::worker::context::Config;

pub struct Viewer<'a> {
    pub leases: &'a Leases,
    pub view: ClusterView<'a>,
    pub config: &'a Config,
    /// The time of day, if that is settled.
    pub time: Option<Seconds>,
}

impl Viewer<'_> {
    /// The first `count` to start of those that have not ended, perhaps only of those with room on one host.
    pub fn first(&self, count: usize, host: Option<HostId>) -> Vec<LeaseView> {
        let leases = self.view.ledger().leases();
        let mut live: Vec<_> = leases.live().map(|(_, record)| record).collect();
        if let Some(host) = host.map(host_number) {
            live.retain(|record| {
                leases.plan_of(record).is_some_and(|it| it.named_hosts().any(|it| it == host))
            });
        }
        live.sort_by_cached_key(|record| {
            let next_run = leases.plan_of(record).and_then(|plan| plan.runs.first());
            (next_run.map_or(Seconds::MAX, |run| run.start), record.status.number)
        });
        self.describe(live.into_iter().take(count))
    }

    pub fn page(&self, query: &ListLeases, access: &Access) -> Page<LeaseView> {
        let (ledger, leases) = (self.view.ledger(), self.view.ledger().leases());
        let is_on = |plan: &Lease, name| {
            ledger.hosts_named(name).iter().any(|&id| plan.named_hosts().any(|host| host == host_number(id)))
        };
        let is_wanted = |record: &&LeaseRecord| {
            let project = record.spec.request.project_id.as_ref();
            access.covers(project)
                && (query.all || !record.has_ended())
                && query.project_id.as_ref().is_none_or(|wanted| project == Some(wanted))
                && query
                    .host
                    .as_ref()
                    .is_none_or(|name| leases.plan_of(record).is_some_and(|plan| is_on(plan, name)))
        };
        let rest =
            leases.all().range::<Name, _>((query.marker.as_ref().map_or(Unbounded, Excluded), Unbounded));
        let wanted = rest.map(|(_, it)| it).filter(is_wanted);
        let page = Page::fill(
            wanted,
            self.config.page_size.lease_instances,
            |it| it.status.instances.len(),
            |last, _| last.spec.id.clone(),
        );
        Page { items: self.describe(page.items), next_marker: page.next_marker }
    }

    pub fn describe<'a>(&self, records: impl IntoIterator<Item = &'a LeaseRecord>) -> Vec<LeaseView> {
        let (ledger, mut expected) = (self.view.ledger(), None);
        let describe = |record: &LeaseRecord| {
            let plan = ledger.leases().plan_of(record)?;
            let starts = plan.is_queued().then(|| &*expected.get_or_insert_with(|| self.expected_starts()));
            let expected_start = starts.and_then(|starts| starts.get(&plan.id).copied()).map(Moment);
            Some(LeaseView { expected_start, ..lease_view(ledger, record, plan) })
        };
        records.into_iter().filter_map(describe).collect()
    }

    fn expected_starts(&self) -> BTreeMap<LeaseId, Seconds> {
        let mut calendar = self.view.ledger().leases().calendar().clone();
        let now = self.time.unwrap_or(calendar.now());
        let mut transaction = Transaction::new(self.view, self.leases, &mut calendar, None, now);
        transaction.act(|moment| moment.expected_starts()).into_iter().collect()
    }
}

fn lease_view(ledger: &Ledger, record: &LeaseRecord, plan: &Lease) -> LeaseView {
    let LeaseRecord { spec, status, .. } = record;
    let (request, name) = (&spec.request, |&host: &HostNumber| ledger.host(host_id(host)).name.clone());
    let hosts = plan.hosts().or(plan.runs.first().map(|run| &run.seating.hosts));
    let seat = |(at, uuid): (usize, &Name)| LeaseInstance {
        uuid: uuid.clone(),
        host: hosts.and_then(|it| it.get(at)).map(name),
    };
    let periods = plan.runs.iter().map(|run| Period {
        start: Moment(run.start),
        end: Moment(run.stop),
        hosts: run.seating.hosts.iter().map(name).collect(),
    });
    let begun = plan.started_at.filter(|_| plan.hosts().is_some() || plan.ended.is_some());
    LeaseView {
        id: spec.id.clone(),
        name: status.name.clone(),
        project_id: request.project_id.clone(),
        user_id: LabelsRef::of(request.labels.as_ref()).user.map(Name::from),
        reservation_id: request.reservation_id.clone(),
        // One that had to start again was planned anew as another kind.
        kind: if status.shunned.is_empty() { plan.terms.kind() } else { spec.kind }.to_string().into(),
        state: plan.state().to_string().into(),
        has_ended: plan.ended.is_some(),
        at_risk: plan.ended.is_none() && record.is_at_risk(),
        reason: status.reason.clone(),
        preemptible: plan.terms.preemptible,
        flavor: request.flavor.name.clone(),
        size: request.size.clone(),
        image: request.image.id.clone(),
        group: request.group.as_ref().map(|group| group.id.clone()),
        group_policy: request.group.as_ref().and_then(|group| Some(group.policy?.to_string().into())),
        instances: status.instances.iter().enumerate().map(seat).collect(),
        created_at: Moment(spec.created_at),
        duration: plan.terms.duration_s,
        start: begun.or(plan.runs.first().map(|run| run.start)).map(Moment),
        end: plan.ended.map(|(at, _)| at).or(plan.planned_stop()).map(Moment),
        deadline: plan.terms.deadline.map(Moment),
        expected_start: None,
        periods: periods.collect(),
    }
}
