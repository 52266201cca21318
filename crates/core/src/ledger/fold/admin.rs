//! Judges and carries out an operator's changes to the fleet.

use crate::ledger::fleet::HostIds;
use crate::ledger::{
    AdminChange, AdminRequest, Aggregate, Amendment, ConfiguredZones, Ledger, Refused, Verdict,
};
use crate::model::{ApiError, ErrorClass, Name, lower_case, nearest_hint};

const MAX_AGGREGATES: usize = 10_000;

/// These two limits keep an aggregate within one record and one reply.
const MAX_MEMBERS: usize = 20_000;
const MAX_METADATA_KEYS: usize = 128;

impl Ledger {
    pub(in crate::ledger) fn apply_admin_request(&mut self, request: &AdminRequest) -> Verdict {
        if !self.outcomes.awaits(request.request, request.follows) {
            return Verdict::Repeat;
        }
        let result = self.apply_admin_change(&request.admin_change, request.zones.as_ref());
        let refused = result.err().map(|error| Refused::firm(error, self.position));
        self.outcomes.record_call(request.request, self.position, refused, None);
        Verdict::Held
    }

    fn apply_admin_change(
        &mut self,
        admin_change: &AdminChange,
        zones: Option<&ConfiguredZones>,
    ) -> Result<(), ApiError> {
        match admin_change {
            AdminChange::Disable { hosts, reason } => {
                self.check_known(hosts)?;
                hosts.iter().for_each(|host| self.set_disabled(host, Some(reason.clone())));
            }
            AdminChange::Enable { hosts } => {
                self.check_known(hosts)?;
                hosts.iter().for_each(|host| self.set_disabled(host, None));
            }
            AdminChange::Forget { hosts } => {
                hosts.iter().try_for_each(|host| self.check_retired(host))?;
                hosts.iter().for_each(|host| self.forget(host));
            }
            AdminChange::CreateAggregate(amendment) => {
                if self.aggregate(&amendment.name).is_some() {
                    let reason = format!("the aggregate {:?} exists already", amendment.name);
                    return Err(ApiError::new(ErrorClass::AggregateNameExists, reason));
                }
                check_limit(self.aggregates().count() + 1, MAX_AGGREGATES, "live aggregates in a zone")?;
                let aggregate = self.amended(Aggregate::default(), amendment)?;
                self.replace_aggregate(&amendment.name, Some(aggregate), zones)?;
            }
            AdminChange::AmendAggregate(amendment) => {
                let aggregate = self.amended(self.live_aggregate(&amendment.name)?.clone(), amendment)?;
                self.replace_aggregate(&amendment.name, Some(aggregate), zones)?;
            }
            AdminChange::DeleteAggregate { name } => {
                self.live_aggregate(name)?;
                self.replace_aggregate(name, None, zones)?;
            }
        }
        Ok(())
    }

    fn check_known(&self, hosts: &[Name]) -> Result<(), ApiError> {
        hosts.iter().try_for_each(|host| self.known_hosts(host).map(drop))
    }

    fn check_retired(&self, name: &str) -> Result<(), ApiError> {
        let nodes = self.known_hosts(name)?.iter().map(|&id| self.host(id));
        let guests: usize = nodes.clone().map(|node| node.guests().len()).sum();
        let problem = if guests > 0 {
            let noun = if guests == 1 { "instance" } else { "instances" };
            format!(
                "still holds {guests} {noun}; empty it with `zonecast host drain`, or if it is dead and \
                 fenced, with `zonecast host down`"
            )
        } else if nodes.clone().any(|node| !node.silent && !node.profile.forced_down) {
            let seconds = self.rules.service_down_time;
            format!(
                "is still reporting; stop its node, and wait until it is down or silent (at most {seconds} s)"
            )
        } else {
            return Ok(());
        };
        Err(ApiError::new(ErrorClass::ComputeServiceInUse, format!("{name:?} {problem}")))
    }

    /// `None` enables the host.
    fn set_disabled(&mut self, name: &str, reason: Option<Name>) {
        self.fleet_config.set_disabled(name, reason, self.position);
        self.fleet.set_disabled(name, self.fleet_config.disabled_for(name));
        self.loosen();
    }

    /// If the host reports again, it is a new one: enabled, and in no live aggregate.
    fn forget(&mut self, name: &str) {
        self.set_disabled(name, None);
        self.fleet_config.remove_from_aggregates(name, self.position);
        for id in HostIds::from_slice(self.hosts_named(name)) {
            self.fleet.forget(id);
            // Its reservations stand until the leader has moved them.
            self.leases.copy_peaks([id], &mut self.fleet);
        }
    }

    fn live_aggregate(&self, name: &str) -> Result<&Aggregate, ApiError> {
        self.aggregate(name).ok_or_else(|| {
            let hint = nearest_hint(name, self.aggregates().map(|(name, _)| name));
            ApiError::new(ErrorClass::AggregateNotFound, format!("there is no live aggregate {name:?}{hint}"))
        })
    }

    /// `None` deletes the aggregate.
    fn replace_aggregate(
        &mut self,
        name: &Name,
        aggregate: Option<Aggregate>,
        zones: Option<&ConfiguredZones>,
    ) -> Result<(), ApiError> {
        if let Some(zones) = zones {
            self.check_zones(name, aggregate.as_ref().unwrap_or(&Aggregate::default()), zones)?;
        }
        self.fleet_config.set_aggregate(name, aggregate, self.position);
        self.loosen();
        Ok(())
    }

    fn amended(&self, mut aggregate: Aggregate, amendment: &Amendment) -> Result<Aggregate, ApiError> {
        let Amendment { name, add, remove, set, unset } = amendment;
        self.check_known(add)?;
        if let Some(key) = unset.iter().find(|key| !aggregate.metadata.contains_key(*key)) {
            let hint = nearest_hint(key, aggregate.metadata.keys());
            let reason = format!("{name:?} has no key {key:?}{hint}");
            return Err(ApiError::new(ErrorClass::AggregateMetadataNotFound, reason));
        }
        for host in remove {
            if !aggregate.hosts.remove(&*lower_case(host)) {
                self.known_hosts(host)?;
            }
        }
        aggregate.hosts.extend(add.iter().map(|host| lower_case(host).into()));
        aggregate.metadata.retain(|key, _| !unset.contains(key));
        aggregate.metadata.extend(set.clone());
        check_limit(aggregate.hosts.len(), MAX_MEMBERS, "hosts in a live aggregate")?;
        check_limit(aggregate.metadata.len(), MAX_METADATA_KEYS, "keys in a live aggregate")?;
        Ok(aggregate)
    }
}

fn check_limit(count: usize, most: usize, what: &str) -> Result<(), ApiError> {
    if count > most {
        return Err(ApiError::invalid(format!("there may be at most {most} {what}")));
    }
    Ok(())
}
