//! All that a plan depends on of one host, so that another process can plan as the zone would.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::host::{Claim, Guest};
use super::leases::LeasedShare;
use super::{Host, HostId, Ledger};
use crate::model::{
    Details, GroupPolicy, Name, Platform, Profile, Properties, Readings, RequestKey, Resources, Status,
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
    /// The policies of its guests' server groups.
    groups: BTreeMap<Name, GroupPolicy>,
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
    pub details: Option<Arc<Details>>,
}

/// By what right a guest holds its room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimState {
    /// It is claimed, and no report has listed it yet.
    Scheduled,
    /// The same for the destination of a move.
    Arriving,
    Confirmed,
    /// A report lists it, and zonecast did not place it.
    Adopted,
}

/// Reads host snapshots into a ledger that follows no journal.
#[derive(Default)]
pub struct Restorer {
    /// The index knows like hosts by their shared copy.
    platforms: HashSet<Arc<Platform>>,
}

impl Restorer {
    /// After an error, the ledger is of no use.
    pub fn restore(&mut self, host_snapshot: HostSnapshot, ledger: &mut Ledger) -> Result<(), String> {
        host_snapshot.check()?;
        let platform = self.platforms.get(&host_snapshot.platform).unwrap_or(&host_snapshot.platform).clone();
        self.platforms.insert(platform.clone());
        ledger.restore(HostSnapshot { platform, ..host_snapshot })
    }
}

impl Guest {
    pub fn claim_state(&self) -> ClaimState {
        match self.claim {
            None => ClaimState::Adopted,
            Some(_) if self.confirmed => ClaimState::Confirmed,
            Some(_) if self.is_arriving() => ClaimState::Arriving,
            Some(_) => ClaimState::Scheduled,
        }
    }
}

impl Ledger {
    /// `aggregates` must name all the live ones that the host is in, and may name others.
    pub fn host_snapshot(&self, id: HostId, aggregates: &[Name]) -> HostSnapshot {
        let host = self.host(id);
        let groups = host.guests.iter().filter_map(Guest::group);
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
            guests: instance_sets(host),
            reserved: host.reserved().cloned(),
            groups: groups.filter_map(|group| Some((group.clone(), self.group_policy(group)?))).collect(),
            aggregates: joined.collect(),
        }
    }

    fn restore(&mut self, host_snapshot: HostSnapshot) -> Result<(), String> {
        let HostSnapshot { topic, host: name, node, silent, closed, readings, profile, platform, .. } =
            host_snapshot;
        if self.fleet.find(&topic, &name, node.as_deref()).is_some_and(|id| self.host(id).node == node) {
            return Err(format!("the host {name:?} is there twice"));
        }
        self.position += 1;
        for (aggregate, metadata) in host_snapshot.aggregates {
            let aggregate = self.open_aggregate(&aggregate);
            aggregate.hosts.insert(lower_case(&name).into());
            aggregate.metadata.extend(metadata);
        }
        host_snapshot.groups.iter().for_each(|(group, policy)| self.groups.restore(group, *policy));
        let host = self.fleet.add_host(Host {
            node,
            silent,
            closed,
            readings,
            profile: Profile { platform, ..profile },
            disabled_for: host_snapshot.disabled_for,
            penalty: host_snapshot.penalty.into(),
            leased: host_snapshot
                .reserved
                .map(|peak| Box::new(LeasedShare { peak, ..LeasedShare::default() })),
            ..Host::unheard(&topic, &name)
        });
        host_snapshot
            .guests
            .into_iter()
            .try_for_each(|instance_set| self.restore_instance_set(host, instance_set))
    }

    fn restore_instance_set(&mut self, host: HostId, instance_set: InstanceSet) -> Result<(), String> {
        let InstanceSet { ids, claim_state, deleting, building, details } = instance_set;
        let status = Status::new(building.then_some("building"), []);
        let is_move = claim_state == ClaimState::Arriving;
        let claim = Claim {
            request: RequestKey::default(),
            position: 0,
            made_at: 0,
            attempt: 1,
            is_move,
            is_built: false,
        };
        let claim = (claim_state != ClaimState::Adopted).then_some(claim);
        for id in ids {
            if self.fleet.homes(&id).contains(&host) {
                return Err(format!("the instance {id:?} is twice on its host"));
            }
            if deleting {
                self.note_deletion(host, &id, self.position);
            }
            let confirmed = matches!(claim_state, ClaimState::Confirmed | ClaimState::Adopted);
            self.add_guest(
                host,
                Guest::new(id, details.clone(), claim, confirmed).labelled(None, status.clone()),
            );
        }
        Ok(())
    }
}

impl HostSnapshot {
    /// People edit host snapshots, to ask what would happen if.
    fn check(&self) -> Result<(), String> {
        let Readings { memory_mb, vcpus, disk_gb, custom, .. } = &self.readings;
        let Readings { running_vms, num_io_ops, failed_builds, disk_available_least_gb, .. } = self.readings;
        let gauges = [memory_mb, vcpus, disk_gb].into_iter().flatten().chain(custom.values());
        let sizes =
            self.guests.iter().filter_map(|instance_set| instance_set.details.as_ref()).flat_map(|details| {
                let size = &details.size;
                [size.memory_mb, size.vcpus, size.disk_gb, size.swap_gb]
                    .into_iter()
                    .chain(size.custom.values().copied())
            });
        let mut amounts = (gauges.flat_map(|gauge| [gauge.total, gauge.used]))
            .chain([running_vms, num_io_ops, failed_builds, disk_available_least_gb.unwrap_or(0)])
            .chain(sizes);
        if self.topic.is_empty() || self.host.is_empty() {
            Err("the topic or the host is empty".into())
        } else if amounts.any(|amount| amount.unsigned_abs() > MAX_AMOUNT) {
            Err(format!("an amount is over {MAX_AMOUNT}"))
        } else if self.guests.iter().map(|instance_set| instance_set.ids.len()).sum::<usize>() > MAX_GUESTS {
            Err(format!("the host has over {MAX_GUESTS} guests"))
        } else {
            Ok(())
        }
    }
}

fn instance_sets(host: &Host) -> Vec<InstanceSet> {
    let (mut instance_sets, mut places) = (Vec::new(), HashMap::default());
    for guest in &host.guests {
        let (claim_state, deleting) = (guest.claim_state(), host.is_deleting(guest));
        let building = guest.confirmed && guest.is_building();
        let at = *places.entry((claim_state, deleting, building, &guest.details)).or_insert_with(|| {
            instance_sets.push(InstanceSet {
                ids: Vec::new(),
                claim_state,
                deleting,
                building,
                details: guest.details.clone(),
            });
            instance_sets.len() - 1
        });
        instance_sets[at].ids.push(guest.id.clone());
    }
    instance_sets
}
