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
pub struct Dossier {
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
    pub guests: Vec<Cohort>,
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
pub struct Cohort {
    pub ids: Vec<Name>,
    pub tenure: Tenure,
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
pub enum Tenure {
    /// It is claimed, and no report has listed it yet.
    Scheduled,
    /// The same for the destination of a move.
    Arriving,
    Confirmed,
    /// A report lists it, and zonecast did not place it.
    Adopted,
}

/// Reads dossiers into a ledger that follows no journal.
#[derive(Default)]
pub struct Restorer {
    /// The index knows like hosts by their shared copy.
    platforms: HashSet<Arc<Platform>>,
}

impl Restorer {
    /// After an error, the ledger is of no use.
    pub fn restore(&mut self, dossier: Dossier, ledger: &mut Ledger) -> Result<(), String> {
        dossier.check()?;
        let platform = self.platforms.get(&dossier.platform).unwrap_or(&dossier.platform).clone();
        self.platforms.insert(platform.clone());
        ledger.restore(Dossier { platform, ..dossier })
    }
}

impl Guest {
    pub fn tenure(&self) -> Tenure {
        match self.claim {
            None => Tenure::Adopted,
            Some(_) if self.confirmed => Tenure::Confirmed,
            Some(_) if self.is_arriving() => Tenure::Arriving,
            Some(_) => Tenure::Scheduled,
        }
    }
}

impl Ledger {
    /// `aggregates` must name all the live ones that the host is in, and may name others.
    pub fn dossier(&self, id: HostId, aggregates: &[Name]) -> Dossier {
        let host = self.host(id);
        let groups = host.guests.iter().filter_map(Guest::group);
        let joined = aggregates.iter().filter_map(|name| {
            let aggregate = self.aggregate(name).filter(|it| it.hosts.contains(&*lower_case(&host.name)))?;
            Some((name.clone(), aggregate.metadata.clone()))
        });
        Dossier {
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
            guests: cohorts(host),
            reserved: host.reserved().cloned(),
            groups: groups.filter_map(|group| Some((group.clone(), self.group_policy(group)?))).collect(),
            aggregates: joined.collect(),
        }
    }

    fn restore(&mut self, dossier: Dossier) -> Result<(), String> {
        let Dossier { topic, host: name, node, silent, closed, readings, profile, platform, .. } = dossier;
        if self.fleet.find(&topic, &name, node.as_deref()).is_some_and(|id| self.host(id).node == node) {
            return Err(format!("the host {name:?} is there twice"));
        }
        self.position += 1;
        for (aggregate, metadata) in dossier.aggregates {
            let aggregate = self.open_aggregate(&aggregate);
            aggregate.hosts.insert(lower_case(&name).into());
            aggregate.metadata.extend(metadata);
        }
        dossier.groups.iter().for_each(|(group, policy)| self.groups.restore(group, *policy));
        let host = self.fleet.add_host(Host {
            node,
            silent,
            closed,
            readings,
            profile: Profile { platform, ..profile },
            disabled_for: dossier.disabled_for,
            penalty: dossier.penalty.into(),
            leased: dossier.reserved.map(|peak| Box::new(LeasedShare { peak, ..LeasedShare::default() })),
            ..Host::unheard(&topic, &name)
        });
        dossier.guests.into_iter().try_for_each(|cohort| self.restore_cohort(host, cohort))
    }

    fn restore_cohort(&mut self, host: HostId, cohort: Cohort) -> Result<(), String> {
        let Cohort { ids, tenure, deleting, building, details } = cohort;
        let status = Status::new(building.then_some("building"), []);
        let is_move = tenure == Tenure::Arriving;
        let claim = Claim {
            request: RequestKey::default(),
            position: 0,
            made_at: 0,
            attempt: 1,
            is_move,
            is_built: false,
        };
        let claim = (tenure != Tenure::Adopted).then_some(claim);
        for id in ids {
            if self.fleet.homes(&id).contains(&host) {
                return Err(format!("the instance {id:?} is twice on its host"));
            }
            if deleting {
                self.note_deletion(host, &id, self.position);
            }
            let confirmed = matches!(tenure, Tenure::Confirmed | Tenure::Adopted);
            self.add_guest(
                host,
                Guest::new(id, details.clone(), claim, confirmed).labelled(None, status.clone()),
            );
        }
        Ok(())
    }
}

impl Dossier {
    /// People edit dossiers, to ask what would happen if.
    fn check(&self) -> Result<(), String> {
        let Readings { memory_mb, vcpus, disk_gb, custom, .. } = &self.readings;
        let Readings { running_vms, num_io_ops, failed_builds, disk_available_least_gb, .. } = self.readings;
        let gauges = [memory_mb, vcpus, disk_gb].into_iter().flatten().chain(custom.values());
        let sizes = self.guests.iter().filter_map(|cohort| cohort.details.as_ref()).flat_map(|details| {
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
        } else if self.guests.iter().map(|cohort| cohort.ids.len()).sum::<usize>() > MAX_GUESTS {
            Err(format!("the host has over {MAX_GUESTS} guests"))
        } else {
            Ok(())
        }
    }
}

fn cohorts(host: &Host) -> Vec<Cohort> {
    let (mut cohorts, mut places) = (Vec::new(), HashMap::default());
    for guest in &host.guests {
        let (tenure, deleting) = (guest.tenure(), host.is_deleting(guest));
        let building = guest.confirmed && guest.is_building();
        let at = *places.entry((tenure, deleting, building, &guest.details)).or_insert_with(|| {
            cohorts.push(Cohort {
                ids: Vec::new(),
                tenure,
                deleting,
                building,
                details: guest.details.clone(),
            });
            cohorts.len() - 1
        });
        cohorts[at].ids.push(guest.id.clone());
    }
    cohorts
}
