//! Hosts and aggregates, as commands and the dashboard show them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ClusterView;
use super::guest_state::{GuestState, Task};
use crate::ledger::{ClaimState, Guest, HostId, HostSnapshot, Ledger};
use crate::model::hardware::{Assignment, Topology};
use crate::model::{AVAILABILITY_ZONE, LabelsRef, Name, Platform, Properties, Resource, Resources};
use crate::policy::Host;

/// Whether a host takes work. Of several that are true, the last counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Up,
    /// By an operator, or by its own report.
    Disabled,
    /// Its driver cannot list its guests.
    Failing,
    Silent,
    /// It has said so, or it is closed until it reports again.
    Down,
}

/// One resource of a host, with the claims on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    pub used: i64,
    /// The physical amount.
    pub total: i64,
    /// The total under its allocation ratio; `None` for disk on shared storage.
    pub limit: Option<i64>,
}

/// One hypervisor, in brief. A resource that it does not report is `None`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostRow {
    pub host: Name,
    pub node: Option<Name>,
    pub topic: Name,
    pub state: HostState,
    /// Whatever its state.
    pub disabled: bool,
    /// Present, though perhaps empty, if an operator disabled it.
    pub disabled_reason: Option<Name>,
    /// Why its driver cannot list its guests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver_error: Option<Name>,
    /// Seconds since its last report, counted while a worker ran; `None` if it is closed.
    pub report_age_s: Option<u32>,
    pub instances: i64,
    pub memory_mb: Option<Meter>,
    pub vcpus: Option<Meter>,
    pub disk_gb: Option<Meter>,
    pub aggregates: Vec<Name>,
    /// A host that is in several by mistake has them all here, between commas.
    #[serde(default)]
    pub availability_zone: Name,
}

/// One hypervisor, in full.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostDetail {
    #[serde(flatten)]
    pub row: HostRow,
    pub host_ip: Option<Name>,
    /// Hosts with the same name here keep their guests' disks in one place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_storage: Option<Name>,
    pub platform: Platform,
    /// Its countable resources.
    pub resources: BTreeMap<Name, Meter>,
    /// Its cells and its pools of devices, with every claim counted as in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
    /// The values that its aggregates give for each key.
    pub metadata: BTreeMap<Name, Vec<Name>>,
    pub failed_builds: i64,
    pub io_ops: i64,
    /// In order of id.
    pub guests: Vec<GuestRow>,
    /// The instances that it has lost to other hosts, and still keeps a guest or a disk of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GuestRow {
    pub id: Name,
    pub name: Option<Name>,
    pub project_id: Option<Name>,
    pub group: Option<Name>,
    pub flavor: Option<Name>,
    pub size: Option<Resources>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Arc<Assignment>>,
    /// As its host last reported it, or `unknown` while that is silent or down.
    pub state: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    #[serde(rename = "tenure")]
    pub claim_state: ClaimState,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AggregateRow {
    pub name: Name,
    /// Otherwise it is in the worker's settings.
    pub live: bool,
    pub hosts: Vec<Name>,
    pub metadata: Properties,
}

impl HostState {
    pub const ALL: [Self; 5] = [Self::Up, Self::Disabled, Self::Failing, Self::Silent, Self::Down];

    pub fn of(host: &crate::ledger::Host) -> Self {
        match host {
            _ if host.closed || host.profile.forced_down => Self::Down,
            _ if host.silent => Self::Silent,
            _ if host.profile.driver_error.is_some() => Self::Failing,
            _ if host.is_disabled() => Self::Disabled,
            _ => Self::Up,
        }
    }
}

impl fmt::Display for HostState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Meter {
    fn of(host: &Host, resource: &Resource) -> Option<Self> {
        let total = host.readings().gauge(resource)?.total;
        Some(Self { used: host.used(resource), total, limit: host.limit(resource) })
    }
}

impl GuestRow {
    fn of(guest: &Guest, host: HostId, ledger: &Ledger) -> Self {
        let GuestState { state, task } = GuestState::of(guest, host, ledger);
        let booked = LabelsRef::of(guest.labels.as_ref());
        Self {
            id: guest.id.clone(),
            name: booked.name.map(Name::from),
            project_id: guest.project().cloned(),
            group: guest.group().cloned(),
            flavor: booked.flavor.map(Name::from),
            size: guest.spec.as_ref().map(|spec| spec.size.clone()),
            assignment: guest.assignment.clone(),
            state: state.map(Name::from),
            task,
            claim_state: guest.claim_state().as_shown(),
        }
    }
}

impl ClusterView<'_> {
    pub fn host_row(self, id: HostId) -> HostRow {
        let (host, account) = (self.host(id), self.ledger().host(id));
        HostRow {
            host: account.name.clone(),
            node: account.node.clone(),
            topic: account.topic.clone(),
            state: HostState::of(account),
            disabled: account.is_disabled(),
            disabled_reason: account.disabled_for.clone(),
            driver_error: account.profile.driver_error.clone(),
            report_age_s: self.ledger().report_age(id),
            instances: self.ledger().instance_count_on(account) as i64,
            memory_mb: Meter::of(&host, &Resource::Ram),
            vcpus: Meter::of(&host, &Resource::Vcpu),
            disk_gb: Meter::of(&host, &Resource::Disk),
            aggregates: host.aggregates().to_vec(),
            availability_zone: match host.all_metadata().get(AVAILABILITY_ZONE) {
                Some(zones) => zones.join(",").into(),
                None => self.policy.settings().general.default_availability_zone.trim().into(),
            },
        }
    }

    pub fn host_detail(self, id: HostId) -> HostDetail {
        let host = self.host(id);
        let meter = |name: &Name| Some((name.clone(), Meter::of(&host, &Resource::Custom(name.clone()))?));
        let mut guests: Vec<_> = self
            .ledger()
            .host(id)
            .guests()
            .iter()
            .map(|guest| GuestRow::of(guest, id, self.ledger()))
            .collect();
        guests.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        HostDetail {
            row: self.host_row(id),
            host_ip: host.profile().host_ip.clone(),
            shared_storage: host.profile().shared_storage.clone(),
            platform: host.platform().clone(),
            resources: host.readings().custom.keys().filter_map(meter).collect(),
            topology: host.readings().topology.is_some().then(|| host.view.vacancy().as_topology()),
            metadata: host.all_metadata().clone(),
            failed_builds: host.failed_builds(),
            io_ops: host.num_io_ops(),
            guests,
            leftovers: host.profile().leftovers.clone(),
        }
    }

    pub fn host_snapshot(self, id: HostId) -> HostSnapshot {
        self.ledger().host_snapshot(id, self.host(id).aggregates())
    }

    /// Those of the settings, and then the live ones.
    pub fn aggregate_rows(self) -> impl Iterator<Item = AggregateRow> {
        let settled = self.policy.settings().aggregates.iter().map(|aggregate| AggregateRow {
            name: aggregate.name.trim().into(),
            live: false,
            hosts: aggregate.hosts.iter().map(|host| host.trim().into()).collect(),
            metadata: aggregate.metadata.iter().map(|(key, it)| ((**key).into(), (**it).into())).collect(),
        });
        settled.chain(self.ledger().aggregates().map(|(name, aggregate)| AggregateRow {
            name: name.clone(),
            live: true,
            hosts: aggregate.hosts.iter().cloned().collect(),
            metadata: aggregate.metadata.clone(),
        }))
    }
}
