//! All that a plan depends on of one host, so that another process can plan as the zone would.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::fleet::{Claim, Fleet};
use super::fleet_config::FleetConfig;
use super::{ClaimState, Guest, Host, HostId, Ledger, Position, Usage};
use crate::model::hardware::Assignment;
use crate::model::{
    GroupKey, GroupPolicy, InstanceSpec, Name, Platform, Profile, Properties, Readings, Resources, Status,
    is_default, lower_case,
};

/// Above any amount that reports lead to, and small enough that a host's sums cannot overflow.
const MAX_AMOUNT: u64 = 1 << 42;
const MAX_GUESTS: usize = 1 << 19;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostSnapshot {
    pub topic: Name,
    pub host: Name,
    node: Option<Name>,
    silent: bool,
    closed: bool,
    disabled_for: Option<Name>,
    penalty: u32,
    readings: Readings,
    profile: Profile,
    platform: Arc<Platform>,
    pub guests: Vec<InstanceSet>,
    /// The most that leases will hold at once.
    #[serde(default, skip_serializing_if = "is_default")]
    reserved: Option<Resources>,
    /// The part of that which no spot instance may use.
    #[serde(default, skip_serializing_if = "is_default")]
    reserved_soon: Option<Resources>,
    /// All that is reserved is for runs that have begun.
    #[serde(default, skip_serializing_if = "is_default")]
    has_only_current_runs: bool,
    /// For each project that has room booked here, the most that its leases will use at once on all hosts.
    #[serde(default, skip_serializing_if = "is_default")]
    leased_by_project: BTreeMap<Name, Usage>,
    /// The policies of its guests' server groups. A key names the project only where the id is not enough.
    groups: BTreeMap<GroupKey, GroupPolicy>,
    /// The metadata of the live aggregates that it is in.
    aggregates: BTreeMap<Name, Properties>,
}

/// Guests that differ only in their ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstanceSet {
    pub ids: Vec<Name>,
    #[serde(rename = "tenure")]
    pub claim_state: ClaimState,
    #[serde(default, skip_serializing_if = "is_default")]
    deleting: bool,
    /// Their host lists them as `building`.
    #[serde(default, skip_serializing_if = "is_default")]
    building: bool,
    /// They are a lease's, and their host lists them as `suspended`.
    #[serde(default, skip_serializing_if = "is_default")]
    asleep: bool,
    #[serde(rename = "details")]
    pub spec: Option<Arc<InstanceSpec>>,
    #[serde(default, skip_serializing_if = "is_default")]
    assignment: Option<Arc<Assignment>>,
}

/// Reads host snapshots into a ledger that follows no journal.
#[derive(Default)]
pub struct Restorer {
    /// The index knows like hosts by their shared copy.
    platforms: HashSet<Arc<Platform>>,
}

impl Restorer {
    /// After an error, the ledger is of no use.
    pub fn restore(&mut self, mut snapshot: HostSnapshot, ledger: &mut Ledger) -> Result<(), String> {
        snapshot.check()?;
        snapshot.platform = self.platforms.get(&snapshot.platform).unwrap_or(&snapshot.platform).clone();
        self.platforms.insert(snapshot.platform.clone());
        ledger.position += 1;
        ledger.loosen();
        if snapshot.reserved.is_some() && !snapshot.has_only_current_runs {
            ledger.leases.restore_booked_ahead(HostId::from_index(ledger.hosts().len()));
        }
        for (project, peak) in std::mem::take(&mut snapshot.leased_by_project) {
            ledger.leases.restore_peak_usage(project, peak);
        }
        snapshot.restore(&mut ledger.fleet, &mut ledger.fleet_config, ledger.position)
    }
}

impl InstanceSet {
    fn restore(self, host: HostId, fleet: &mut Fleet, position: Position) -> Result<(), String> {
        let status =
            Status::new(self.building.then_some("building").or(self.asleep.then_some("suspended")), []);
        let claim = Claim::without_request(0, 0, self.claim_state == ClaimState::Arriving);
        let claim = (self.claim_state != ClaimState::Adopted).then_some(claim);
        let confirmed = self.claim_state.is_listed();
        for id in self.ids {
            if fleet.homes(&id).contains(&host) {
                return Err(format!("the instance {id:?} is twice on its host"));
            }
            if self.deleting {
                fleet.note_deletion(host, &id, position, 0);
            }
            let guest = Guest::new(id, self.spec.clone(), claim, confirmed).assigned(self.assignment.clone());
            fleet.add_guest(host, guest.labelled(None, status.clone()));
        }
        Ok(())
    }
}

impl Ledger {
    /// `aggregates` must name all the live ones that the host is in, and may name others.
    pub fn host_snapshot(&self, id: HostId, aggregates: &[Name]) -> HostSnapshot {
        let host = self.host(id);
        let joined = aggregates.iter().filter_map(|name| {
            let aggregate = self.aggregate(name).filter(|it| it.hosts.contains(&*lower_case(&host.name)))?;
            Some((name.clone(), aggregate.metadata.clone()))
        });
        HostSnapshot {
            topic: host.topic.clone(),
            host: host.name.clone(),
            node: host.node.clone(),
            silent: host.silent,
            closed: host.closed,
            disabled_for: host.disabled_for.clone(),
            penalty: host.penalty.try_into().unwrap_or_default(),
            readings: host.readings.clone(),
            profile: host.profile.clone(),
            platform: host.profile.platform.clone(),
            guests: instance_sets(host, |guest| self.is_leaving(id, guest)),
            reserved: host.reserved().cloned(),
            reserved_soon: host.reserved_soon().cloned(),
            has_only_current_runs: host.reserved().is_some() && !self.leases.is_booked_ahead(id),
            leased_by_project: self.leases.peak_usages_on(id),
            groups: self.group_policies_on(host),
            aggregates: joined.collect(),
        }
    }

    fn group_policies_on(&self, host: &Host) -> BTreeMap<GroupKey, GroupPolicy> {
        let mut by_id: BTreeMap<&Name, BTreeMap<GroupKey, Option<GroupPolicy>>> = BTreeMap::new();
        for (id, key) in host.guests().iter().filter_map(|guest| guest.group().zip(guest.group_key())) {
            let policies = by_id.entry(id).or_default();
            policies.extend(self.fleet.groups().policies_over(&key).map(|(key, policy)| (key, Some(policy))));
            policies.entry(key).or_default();
        }
        let entries = by_id.into_iter().flat_map(|(id, policies)| {
            let bare = (policies.len() == 1).then(|| GroupKey::new(id, None));
            policies.into_iter().filter_map(move |(key, policy)| Some((bare.clone().unwrap_or(key), policy?)))
        });
        entries.collect()
    }
}

impl HostSnapshot {
    fn restore(self, fleet: &mut Fleet, config: &mut FleetConfig, position: Position) -> Result<(), String> {
        if fleet
            .find(&self.topic, &self.host, self.node.as_deref())
            .is_some_and(|id| fleet.host(id).node == self.node)
        {
            return Err(format!("the host {:?} is there twice", self.host));
        }
        for (name, metadata) in self.aggregates {
            let aggregate = config.aggregate_mut(&name, position);
            aggregate.hosts.insert(lower_case(&self.host).into());
            aggregate.metadata.extend(metadata);
        }
        let own_keys: Vec<_> = self.guests.iter().filter_map(|set| set.spec.as_ref()?.group_key()).collect();
        for (key, policy) in &self.groups {
            let meant: Vec<_> = own_keys
                .iter()
                .filter(|own| own.id() == &**key.as_name() && !self.groups.contains_key(*own))
                .collect();
            let keys = if meant.is_empty() { vec![key] } else { meant };
            keys.into_iter().for_each(|key| fleet.restore_group_policy(key, *policy));
        }
        let mut host = Host::unheard(&self.topic, &self.host);
        (host.silent, host.closed) = (self.silent, self.closed);
        host.node = self.node;
        host.readings = self.readings;
        host.profile = Profile { platform: self.platform, ..self.profile };
        host.disabled_for = self.disabled_for;
        host.penalty = self.penalty.into();
        let id = fleet.add_host(host);
        fleet.set_reserved(id, self.reserved.unwrap_or_default());
        fleet.set_reserved_soon(id, self.reserved_soon.unwrap_or_default());
        self.guests.into_iter().try_for_each(|set| set.restore(id, fleet, position))
    }

    /// People edit host snapshots, to ask what would happen if.
    fn check(&self) -> Result<(), String> {
        let Readings { memory_mb, vcpus, disk_gb, custom, .. } = &self.readings;
        let Readings { running_vms, num_io_ops, failed_builds, disk_available_least_gb, .. } = self.readings;
        let gauges = [memory_mb, vcpus, disk_gb].into_iter().flatten().chain(custom.values());
        let sizes = self.guests.iter().filter_map(|set| set.spec.as_ref()).flat_map(|spec| {
            let size = &spec.size;
            [size.memory_mb, size.vcpus, size.pinned_vcpus, size.disk_gb, size.swap_gb]
                .into_iter()
                .chain(size.custom.values().copied())
        });
        let mut amounts = (gauges.flat_map(|gauge| [gauge.total, gauge.used]))
            .chain([running_vms, num_io_ops, failed_builds, disk_available_least_gb.unwrap_or(0)])
            .chain([self.readings.vcpus_pinned])
            .chain(self.leased_by_project.values().flat_map(|it| [it.instances, it.cores, it.ram_mb]))
            .chain(sizes);
        if self.topic.is_empty() || self.host.is_empty() {
            Err("the topic or the host is empty".into())
        } else if amounts.any(|amount| amount.unsigned_abs() > MAX_AMOUNT) {
            Err(format!("an amount is over {MAX_AMOUNT}"))
        } else if self.guests.iter().map(|set| set.ids.len()).sum::<usize>() > MAX_GUESTS {
            Err(format!("the host has over {MAX_GUESTS} guests"))
        } else {
            Ok(())
        }
    }
}

fn instance_sets(host: &Host, is_leaving: impl Fn(&Guest) -> bool) -> Vec<InstanceSet> {
    let (mut sets, mut places) = (Vec::new(), HashMap::default());
    for guest in host.guests() {
        let (claim_state, deleting) = (guest.claim_state().as_shown(), is_leaving(guest));
        let (building, asleep) = (guest.is_listed() && guest.is_building(), guest.is_asleep());
        let likeness = (claim_state, deleting, building, asleep, &guest.spec, &guest.assignment);
        let at = *places.entry(likeness).or_insert_with(|| {
            sets.push(InstanceSet {
                ids: Vec::new(),
                claim_state,
                deleting,
                building,
                asleep,
                spec: guest.spec.clone(),
                assignment: guest.assignment.clone(),
            });
            sets.len() - 1
        });
        sets[at].ids.push(guest.id.clone());
    }
    sets
}
