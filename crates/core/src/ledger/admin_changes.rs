//! Judges and carries out an operator's changes to the fleet.

use serde::{Deserialize, Serialize};

use super::fleet::HostIds;
use super::{Aggregate, ConfiguredZones, HostId, Intent, Ledger, Position, Refused, Verdict};
use crate::model::{
    ApiError, ErrorClass, Name, Properties, RequestKey, is_default, lower_case, nearest_hint,
};

const MAX_AGGREGATES: usize = 10_000;

/// With the next, it keeps an aggregate within one record and one reply.
const MAX_MEMBERS: usize = 20_000;
const MAX_METADATA_KEYS: usize = 128;

/// A request that carries an admin change. It has an outcome like any other, or its redelivery could undo
/// a later admin change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AdminRequest {
    pub request: RequestKey,
    /// As for a decision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: Option<Position>,
    #[serde(rename = "edict")]
    pub admin_change: AdminChange,
    /// If present, a change to an aggregate holds only if it keeps the availability zones sound.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zones: Option<ConfiguredZones>,
}

/// All of it holds, or none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminChange {
    /// The reason may be empty.
    Disable {
        hosts: Vec<Name>,
        reason: Name,
    },
    Enable {
        hosts: Vec<Name>,
    },
    Forget {
        hosts: Vec<Name>,
    },
    CreateAggregate(Amendment),
    AmendAggregate(Amendment),
    DeleteAggregate {
        name: Name,
    },
}

/// Changes to one aggregate's hosts and metadata.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Amendment {
    pub name: Name,
    pub add: Vec<Name>,
    pub remove: Vec<Name>,
    pub set: Properties,
    pub unset: Vec<Name>,
}

impl Ledger {
    /// The nodes of a host that an operator names.
    pub fn known_hosts(&self, name: &str) -> Result<&[HostId], ApiError> {
        let named = self.hosts_named(name);
        if named.is_empty() {
            let hint = nearest_hint(name, self.known_ids().map(|id| &self.host(id).name));
            return Err(ApiError::new(
                ErrorClass::ComputeHostNotFound,
                format!("{name:?} has not reported{hint}"),
            ));
        }
        Ok(named)
    }

    pub(super) fn admin_request(&mut self, admin_request: &AdminRequest) -> Verdict {
        if !self.awaits(admin_request.request, admin_request.follows) {
            return Verdict::Repeat;
        }
        let position = self.position;
        let refused = self
            .obey(&admin_request.admin_change, admin_request.zones.as_ref())
            .err()
            .map(|error| Box::new(Refused::firm(error, position)));
        self.outcomes.record(admin_request.request, |outcome| {
            (outcome.position, outcome.intent, outcome.refused) = (position, Intent::Errand, refused);
        });
        Verdict::Held
    }

    fn obey(&mut self, admin_change: &AdminChange, zones: Option<&ConfiguredZones>) -> Result<(), ApiError> {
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
        let guests: usize = nodes.clone().map(|node| node.guests.len()).sum();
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

    /// If the host reports again, it is a new one: enabled, and in no live aggregate.
    fn forget(&mut self, name: &str) {
        self.set_disabled(name, None);
        let member = &*lower_case(name);
        let joined = self.aggregates().filter(|(_, aggregate)| aggregate.hosts.contains(member));
        for aggregate in joined.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.open_aggregate(&aggregate).hosts.remove(member);
        }
        for id in HostIds::from_slice(self.hosts_named(name)) {
            self.fleet.forget(id);
            // Its reservations stand until the leader has moved them.
            self.recount_peaks([id].into());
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
        self.set_aggregate(name, aggregate);
        Ok(())
    }

    fn amended(&self, mut aggregate: Aggregate, amendment: &Amendment) -> Result<Aggregate, ApiError> {
        let Amendment { name, add, remove, set, unset } = amendment;
        self.check_known(add)?;
        if let Some(key) = unset.iter().find(|key| !aggregate.metadata.contains_key(*key)) {
            let hint = nearest_hint(key, aggregate.metadata.keys());
            return Err(ApiError::new(
                ErrorClass::AggregateMetadataNotFound,
                format!("{name:?} has no key {key:?}{hint}"),
            ));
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
