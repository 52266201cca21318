//! Answers an operator's calls about hosts and aggregates, and takes admin changes to the journal.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::Worker;
use super::job::{Job, JobId};
use super::scribe::Waiter;
use crate::api::{AmendedAggregate, Busy, HostEntry, ListHosts as HostQuery, Location, Page, PolicyInForce};
use crate::ledger::{AdminChange, AdminRequest, Amendment, ConfiguredZones, Draft, HostId, Op, View};
use crate::model::{
    AVAILABILITY_ZONE, ApiError, ErrorClass, Name, check_zone_name, lower_case, nearest_hint,
};
use crate::plan::roster::HostState;
use crate::wire::fleet::FleetCall;

type Answer = Result<Box<RawValue>, ApiError>;

impl Worker {
    pub(super) fn govern(&mut self, id: JobId, job: &mut Job, call: &FleetCall) {
        if !job.synced {
            return self.scribe.mark(Waiter::Job(id));
        }
        let answer = match call {
            FleetCall::Change(admin_change) => {
                let Some(answer) = self.admin_request(id, job, admin_change) else { return };
                answer
            }
            FleetCall::ListHosts(query) => self.list_hosts(query),
            FleetCall::ShowHost { host } => self.show_host(host),
            FleetCall::ProbeHost { host } => {
                let Some(probed) = self.probe(id, job, host).transpose() else { return };
                probed.map(|probed| raw(&probed)).map_err(ApiError::from)
            }
            FleetCall::ListAggregates { name, marker } => {
                self.list_aggregates(name.as_ref(), marker.as_deref())
            }
            FleetCall::GetPolicy => Ok(raw(&PolicyInForce {
                rules: self.ledger().rules().clone(),
                settings: self.planner.policy().settings().clone(),
            })),
            FleetCall::Locate { instance } => Ok(raw(&self.locate(instance))),
        };
        self.reply(id, job, answer.as_ref());
    }

    /// `None` if the admin change is on its way to the journal. The job then runs again.
    fn admin_request(&mut self, id: JobId, job: &mut Job, admin_change: &AdminChange) -> Option<Answer> {
        let (request, request_id) = (job.message.key, &*job.message.request_id);
        let outcome = self.planner.ledger().outcome(request);
        if let Some(outcome) = outcome.filter(|_| !job.afresh) {
            if let Some(refused) = &outcome.refused {
                return Some(Err(ApiError::new(refused.error, &*refused.reason)));
            }
            tracing::info!(request_id, admin_change = %json!(admin_change), "an operator changed the fleet");
            return Some(Ok(self.aftermath(admin_change)));
        }
        if let Err(objection) = check_zone_in(admin_change).and_then(|()| self.check_settings(admin_change)) {
            return Some(Err(objection.into()));
        }
        let follows = outcome.map(|it| it.position);
        let admin_request = AdminRequest {
            request,
            follows,
            admin_change: admin_change.clone(),
            zones: self.configured_zones(admin_change),
        };
        self.scribe.append(&Op::AdminRequest(Box::new(admin_request)), Waiter::Job(id));
        job.afresh = false;
        None
    }

    /// The ledger knows nothing of the aggregates in the settings.
    fn check_settings(&self, admin_change: &AdminChange) -> Result<(), ApiError> {
        let (class, name) = match admin_change {
            AdminChange::CreateAggregate(Amendment { name, .. }) => (ErrorClass::AggregateNameExists, name),
            AdminChange::AmendAggregate(Amendment { name, .. }) | AdminChange::DeleteAggregate { name } => {
                (ErrorClass::InvalidAggregateAction, name)
            }
            _ => return Ok(()),
        };
        let is_settled =
            self.planner.policy().settings().aggregates.iter().any(|it| it.name.trim() == &**name);
        if is_settled && self.ledger().aggregate(name).is_none() {
            let cure = "change it there and send the workers SIGHUP, or use a live one of another name";
            return Err(ApiError::new(
                class,
                format!("the aggregate {name:?} is in the workers' settings; {cure}"),
            ));
        }
        Ok(())
    }

    /// What the fold needs of the settings, to judge a change to an aggregate.
    fn configured_zones(&self, admin_change: &AdminChange) -> Option<ConfiguredZones> {
        let (name, added) = match admin_change {
            AdminChange::CreateAggregate(amendment) | AdminChange::AmendAggregate(amendment) => {
                (&amendment.name, &amendment.add[..])
            }
            AdminChange::DeleteAggregate { name } => (name, &[][..]),
            AdminChange::Disable { .. } | AdminChange::Enable { .. } | AdminChange::Forget { .. } => {
                return None;
            }
        };
        let (policy, ledger) = (self.planner.policy(), self.ledger());
        let hosts = ledger.aggregate(name).into_iter().flat_map(|aggregate| &aggregate.hosts).chain(added);
        let configured = hosts.filter_map(|host| policy.configured_zones.get_key_value(&*lower_case(host)));
        let by_host: BTreeMap<_, _> = configured.map(|(host, zone)| (host.clone(), zone.clone())).collect();
        Some(ConfiguredZones {
            default: policy.settings().general.default_availability_zone.trim().into(),
            as_of: (by_host.len() < policy.configured_zones.len()).then(|| ledger.regrouped_at()),
            by_host,
        })
    }

    /// What an admin change named, as it is now.
    fn aftermath(&self, admin_change: &AdminChange) -> Box<RawValue> {
        match admin_change {
            AdminChange::Disable { hosts, .. }
            | AdminChange::Enable { hosts }
            | AdminChange::Forget { hosts } => {
                let nodes = hosts.iter().flat_map(|host| self.ledger().hosts_named(host));
                raw(&nodes.map(|&id| self.planner.host_row(id)).collect::<Vec<_>>())
            }
            AdminChange::CreateAggregate(Amendment { name, set, .. })
            | AdminChange::AmendAggregate(Amendment { name, set, .. }) => {
                let ignored =
                    set.iter().filter_map(|(key, value)| self.planner.policy().ignored_metadata(key, value));
                let ignored: Vec<String> = ignored.map(|ignored| ignored.to_string()).collect();
                let rows = self.planner.aggregate_rows().filter(|row| row.name == *name);
                let amended = rows.map(|row| {
                    let ignored = if row.live { ignored.clone() } else { Vec::new() };
                    AmendedAggregate { row, ignored }
                });
                raw(&amended.collect::<Vec<_>>())
            }
            AdminChange::DeleteAggregate { name } => {
                raw(&self.planner.aggregate_rows().filter(|row| row.name == *name).collect::<Vec<_>>())
            }
        }
    }

    fn list_hosts(&self, query: &HostQuery) -> Answer {
        let ledger = self.ledger();
        let ids = match &query.host {
            Some(name) => ledger.known_hosts(name)?.to_vec(),
            None => ledger.known_ids().collect(),
        };
        query.aggregate.iter().try_for_each(|name| self.check_aggregate(name))?;
        let is_wanted = |&id: &HostId| {
            let host = ledger.host(id);
            let has_state =
                |state| HostState::of(host) == state || state == HostState::Disabled && host.is_disabled();
            query.state.is_none_or(has_state)
                && query
                    .aggregate
                    .as_ref()
                    .is_none_or(|name| self.planner.host(id).aggregates().contains(name))
        };
        let entry = |id| HostEntry {
            row: self.planner.host_row(id),
            host_snapshot: query.with_host_snapshots.then(|| self.planner.host_snapshot(id)),
        };
        // All workers give a host the same id, until the next epoch.
        let places = ids.into_iter().filter(is_wanted).map(|id| (id.index(), id));
        Ok(raw(&Page::by_index(
            places,
            ledger.epoch().into(),
            query.marker.as_deref(),
            self.page_size.bytes,
            entry,
        )?))
    }

    fn show_host(&self, name: &str) -> Answer {
        let nodes = self.ledger().known_hosts(name)?.iter();
        Ok(raw(&nodes.map(|&id| self.planner.host_detail(id)).collect::<Vec<_>>()))
    }

    fn list_aggregates(&self, name: Option<&Name>, marker: Option<&str>) -> Answer {
        name.iter().try_for_each(|name| self.check_aggregate(name))?;
        let rows = self.planner.aggregate_rows().filter(|row| name.is_none_or(|name| row.name == *name));
        Ok(raw(&Page::by_index(
            rows.enumerate(),
            self.ledger().regrouped_at(),
            marker,
            self.page_size.bytes,
            |row| row,
        )?))
    }

    fn check_aggregate(&self, name: &Name) -> Result<(), ApiError> {
        let names: Vec<Name> = self.planner.aggregate_rows().map(|row| row.name).collect();
        if !names.contains(name) {
            let hint = nearest_hint(name, names.iter());
            return Err(ApiError::new(
                ErrorClass::AggregateNotFound,
                format!("there is no aggregate {name:?}{hint}"),
            ));
        }
        Ok(())
    }

    fn locate(&self, instance: &str) -> Option<Location> {
        let ledger = self.ledger();
        let host = ledger.host(View { ledger, draft: &Draft::default() }.home(instance, &[])?);
        let guest = host.guest(instance)?;
        let busy = match ledger.destination_of(instance) {
            Some(destination) => Some(Busy::MovingTo(destination.name.clone())),
            None if matches!(HostState::of(host), HostState::Silent | HostState::Down) => None,
            None if host.is_deleting(guest) => Some(Busy::Deleting),
            None => guest.is_building().then_some(Busy::Building),
        };
        Some(Location { host: host.name.clone(), busy })
    }
}

/// Refuses to make an availability zone that no request could name.
fn check_zone_in(admin_change: &AdminChange) -> Result<(), ApiError> {
    let (AdminChange::CreateAggregate(amendment) | AdminChange::AmendAggregate(amendment)) = admin_change
    else {
        return Ok(());
    };
    let Some(zone) = amendment.set.get(AVAILABILITY_ZONE) else { return Ok(()) };
    check_zone_name(zone).map_err(|bad| ApiError::new(ErrorClass::InvalidAggregateAction, bad.to_string()))
}

fn raw(reply: &impl Serialize) -> Box<RawValue> {
    to_raw_value(reply).expect("a reply is plain JSON")
}
