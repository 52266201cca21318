//! Keeps a change to a live aggregate from putting a host in two availability zones, or from taking
//! a zone away from the instances and leases that asked for it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::leases::{LeaseRecord, host_id};
use super::{Aggregate, Ledger, Position};
use crate::model::{AVAILABILITY_ZONE, ApiError, ErrorClass, Name, is_default};

/// What a worker's settings say of availability zones. The fold may read no settings, so a change
/// to an aggregate carries this.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfiguredZones {
    /// The zone of a host that no aggregate puts in one.
    pub default: Name,
    /// The zones of the aggregate's present and new hosts, by their names in lower case.
    #[serde(skip_serializing_if = "is_default")]
    pub by_host: BTreeMap<Name, Name>,
    /// Where the live aggregates had last changed, if `by_host` leaves out any host of the settings.
    #[serde(skip_serializing_if = "is_default")]
    pub as_of: Option<Position>,
}

/// An aggregate of an earlier release may name several.
fn zones_of(aggregate: &Aggregate) -> BTreeSet<&str> {
    aggregate
        .metadata
        .get(AVAILABILITY_ZONE)
        .iter()
        .flat_map(|zones| zones.split(','))
        .map(str::trim)
        .collect()
}

impl Ledger {
    /// Checks that the live aggregate of this name may become `new`.
    pub(super) fn check_zones(
        &self,
        name: &Name,
        new: &Aggregate,
        configured: &ConfiguredZones,
    ) -> Result<(), ApiError> {
        let refuse = |reason| Err(ApiError::new(ErrorClass::InvalidAggregateAction, reason));
        let empty = Aggregate::default();
        let old = self.aggregate(name).unwrap_or(&empty);
        let (old_zones, new_zones) = (zones_of(old), zones_of(new));
        if old_zones.is_empty() && new_zones.is_empty() {
            return Ok(());
        }
        let is_rezoned = old_zones != new_zones;
        if is_rezoned
            && configured.as_of.is_some_and(|as_of| as_of < self.fleet_config.aggregate_changed_at(name))
        {
            return refuse(format!("the aggregate {name:?} was changed at the same moment; try again"));
        }
        let others = self.aggregates().filter(|(other, _)| *other != name);
        let others: Vec<_> = others
            .map(|(_, other)| (&other.hosts, zones_of(other)))
            .filter(|(_, zones)| !zones.is_empty())
            .collect();
        let mut losses: BTreeMap<&str, BTreeSet<&Name>> = BTreeMap::new();
        for host in old.hosts.union(&new.hosts) {
            let (was_in, is_in) = (old.hosts.contains(host), new.hosts.contains(host));
            if was_in == is_in && !is_rezoned {
                continue;
            }
            let joined = others.iter().filter(|(hosts, _)| hosts.contains(host));
            let mut before: BTreeSet<&str> = joined.flat_map(|(_, zones)| zones).copied().collect();
            before.extend(configured.by_host.get(host).map(|zone| &**zone));
            let mut after = before.clone();
            if is_in {
                if let Some((zone, other)) = new_zones.first().zip(before.difference(&new_zones).next()) {
                    return refuse(format!(
                        "the host {host:?} is in the availability zone {other:?}, so it cannot also be in \
                         {zone:?}; take it out of the other zone's aggregate first"
                    ));
                }
                after.extend(&new_zones);
            }
            if was_in {
                before.extend(&old_zones);
            }
            for zones in [&mut before, &mut after].into_iter().filter(|zones| zones.is_empty()) {
                zones.insert(&configured.default);
            }
            for &lost in before.difference(&after) {
                losses.entry(lost).or_default().insert(host);
            }
        }
        for (zone, hosts) in &losses {
            if let Some((host, instance)) = self.instance_bound_to(zone, hosts) {
                return refuse(format!(
                    "the host {host:?} would leave the availability zone {zone:?}, which its instance \
                     {instance} asked for; move or delete such instances first"
                ));
            }
            if let Some(lease) = self.lease_bound_to(zone, hosts, is_rezoned && old_zones.contains(zone)) {
                return refuse(format!(
                    "the lease {lease} asked for the availability zone {zone:?}, and would lose its hosts; \
                     cancel it, or wait until it has ended"
                ));
            }
        }
        Ok(())
    }

    /// An instance on one of these hosts that asked for the zone, and its host.
    fn instance_bound_to(&self, zone: &str, hosts: &BTreeSet<&Name>) -> Option<(&Name, &Name)> {
        hosts.iter().flat_map(|host| self.fleet.named(host)).find_map(|&id| {
            let host = self.fleet.host(id);
            let mut guests = host.guests().iter();
            let guest = guests
                .find(|guest| guest.spec.as_ref().is_some_and(|it| it.zone.as_deref() == Some(zone)))?;
            Some((&host.name, &guest.id))
        })
    }

    /// A lease that asked for the zone, and is booked on one of these hosts. One that still waits
    /// for hosts counts if the aggregate gives the zone up altogether.
    fn lease_bound_to(&self, zone: &str, hosts: &BTreeSet<&Name>, is_given_up: bool) -> Option<&Name> {
        let leaving: BTreeSet<_> = hosts.iter().flat_map(|host| self.fleet.named(host)).collect();
        let is_bound = |record: &LeaseRecord| {
            let plan = self.leases.plan_of(record);
            let booked: Vec<_> = plan.into_iter().flat_map(|plan| plan.named_hosts()).map(host_id).collect();
            if booked.is_empty() { is_given_up } else { booked.iter().any(|host| leaving.contains(host)) }
        };
        let asked = |record: &LeaseRecord| record.spec.request.availability_zone.as_deref() == Some(zone);
        self.leases.live().find(|(_, record)| asked(record) && is_bound(record)).map(|(id, _)| id)
    }
}
