//! Answers an operator's calls about hosts and aggregates, and takes edicts to the journal.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::Worker;
use super::job::{Job, JobId};
use super::scribe::Waiter;
use crate::ledger::{
    AGGREGATE_EXISTS, AGGREGATE_NOT_FOUND, Amendment, ConfiguredZones, Decree, Draft, Edict, HostId,
    INVALID_AGGREGATE_ACTION, Objection, Op, View,
};
use crate::model::{AVAILABILITY_ZONE, Name, check_zone_name, lower_case, nearest_hint};
use crate::plan::roster::HostState;
use crate::wire::Failure;
use crate::wire::fleet::{
    AmendedAggregate, Busy, FleetCall, HostEntry, HostQuery, Location, PolicyInForce, Sheet,
};

/// A page ends once it is this large, so that no reply holds up requests for long.
const FULL_PAGE_BYTES: usize = if cfg!(test) { 2 << 10 } else { 1 << 20 };

type Answer = Result<Box<RawValue>, Failure>;

impl From<Objection> for Failure {
    fn from(Objection(class, reason): Objection) -> Self {
        Self::nova(class, &reason)
    }
}

impl Worker {
    pub(super) fn govern(&mut self, id: JobId, job: &mut Job, call: &FleetCall) {
        if !job.synced {
            return self.scribe.mark(Waiter::Job(id));
        }
        let answer = match call {
            FleetCall::Change(edict) => {
                let Some(answer) = self.decree(id, job, edict) else { return };
                answer
            }
            FleetCall::ListHosts(query) => self.list_hosts(query),
            FleetCall::ShowHost { host } => self.show_host(host),
            FleetCall::ProbeHost { host } => {
                let Some(probed) = self.probe(id, job, host).transpose() else { return };
                probed.map(|probed| raw(&probed)).map_err(Failure::from)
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

    /// `None` if the edict is on its way to the journal. The job then runs again.
    fn decree(&mut self, id: JobId, job: &mut Job, edict: &Edict) -> Option<Answer> {
        let (request, request_id) = (job.message.key, &*job.message.request_id);
        let outcome = self.planner.ledger().outcome(request);
        if let Some(outcome) = outcome.filter(|_| !job.afresh) {
            if let Some(refused) = &outcome.refused {
                return Some(Err(Failure::nova(&refused.error, &refused.reason)));
            }
            tracing::info!(request_id, edict = %json!(edict), "an operator changed the fleet");
            return Some(Ok(self.aftermath(edict)));
        }
        if let Err(objection) = check_zone_in(edict).and_then(|()| self.check_settings(edict)) {
            return Some(Err(objection.into()));
        }
        let follows = outcome.map(|it| it.position);
        let decree = Decree { request, follows, edict: edict.clone(), zones: self.configured_zones(edict) };
        self.scribe.append(&Op::Decree(Box::new(decree)), Waiter::Job(id));
        job.afresh = false;
        None
    }

    /// The ledger knows nothing of the aggregates in the settings.
    fn check_settings(&self, edict: &Edict) -> Result<(), Objection> {
        let (class, name) = match edict {
            Edict::CreateAggregate(Amendment { name, .. }) => (AGGREGATE_EXISTS, name),
            Edict::AmendAggregate(Amendment { name, .. }) | Edict::DeleteAggregate { name } => {
                (INVALID_AGGREGATE_ACTION, name)
            }
            _ => return Ok(()),
        };
        let is_settled =
            self.planner.policy().settings().aggregates.iter().any(|it| it.name.trim() == &**name);
        if is_settled && self.ledger().aggregate(name).is_none() {
            let cure = "change it there and send the workers SIGHUP, or use a live one of another name";
            return Err(Objection(
                class,
                format!("the aggregate {name:?} is in the workers' settings; {cure}"),
            ));
        }
        Ok(())
    }

    /// What the fold needs of the settings, to judge a change to an aggregate.
    fn configured_zones(&self, edict: &Edict) -> Option<ConfiguredZones> {
        let (name, added) = match edict {
            Edict::CreateAggregate(amendment) | Edict::AmendAggregate(amendment) => {
                (&amendment.name, &amendment.add[..])
            }
            Edict::DeleteAggregate { name } => (name, &[][..]),
            Edict::Disable { .. } | Edict::Enable { .. } | Edict::Forget { .. } => return None,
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

    /// What an edict named, as it is now.
    fn aftermath(&self, edict: &Edict) -> Box<RawValue> {
        match edict {
            Edict::Disable { hosts, .. } | Edict::Enable { hosts } | Edict::Forget { hosts } => {
                let nodes = hosts.iter().flat_map(|host| self.ledger().hosts_named(host));
                raw(&nodes.map(|&id| self.planner.host_row(id)).collect::<Vec<_>>())
            }
            Edict::CreateAggregate(Amendment { name, set, .. })
            | Edict::AmendAggregate(Amendment { name, set, .. }) => {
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
            Edict::DeleteAggregate { name } => {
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
            dossier: query.with_dossiers.then(|| self.planner.dossier(id)),
        };
        // All workers give a host the same id, until the next epoch.
        let places = ids.into_iter().filter(is_wanted).map(|id| (id.index(), id));
        sheet(ledger.epoch().into(), query.marker.as_deref(), places, entry)
    }

    fn show_host(&self, name: &str) -> Answer {
        let nodes = self.ledger().known_hosts(name)?.iter();
        Ok(raw(&nodes.map(|&id| self.planner.host_detail(id)).collect::<Vec<_>>()))
    }

    fn list_aggregates(&self, name: Option<&Name>, marker: Option<&str>) -> Answer {
        name.iter().try_for_each(|name| self.check_aggregate(name))?;
        let rows = self.planner.aggregate_rows().filter(|row| name.is_none_or(|name| row.name == *name));
        sheet(self.ledger().regrouped_at(), marker, rows.enumerate(), |row| row)
    }

    fn check_aggregate(&self, name: &Name) -> Result<(), Objection> {
        let names: Vec<Name> = self.planner.aggregate_rows().map(|row| row.name).collect();
        if !names.contains(name) {
            let hint = nearest_hint(name, names.iter());
            return Err(Objection(AGGREGATE_NOT_FOUND, format!("there is no aggregate {name:?}{hint}")));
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
fn check_zone_in(edict: &Edict) -> Result<(), Objection> {
    let (Edict::CreateAggregate(amendment) | Edict::AmendAggregate(amendment)) = edict else { return Ok(()) };
    let Some(zone) = amendment.set.get(AVAILABILITY_ZONE) else { return Ok(()) };
    check_zone_name(zone).map_err(|bad| Objection(INVALID_AGGREGATE_ACTION, bad.to_string()))
}

/// One page of a list whose items keep their places for as long as its `edition` stays the same.
fn sheet<T, Shown: Serialize>(
    edition: u64,
    marker: Option<&str>,
    list: impl Iterator<Item = (usize, T)>,
    show: impl Fn(T) -> Shown,
) -> Answer {
    let place = |marker: &str| marker.strip_prefix(&format!("{edition}/"))?.parse().ok();
    let start: usize = marker.map_or(Some(0), place).ok_or_else(|| {
        Failure::nova("MarkerNotFound", "the list changed while it was being read; ask for it again")
    })?;
    let (mut sheet, mut bytes) = (Sheet { items: Vec::new(), next_marker: None }, 0);
    for (place, item) in list.filter(|(place, _)| *place >= start) {
        if bytes >= FULL_PAGE_BYTES {
            sheet.next_marker = Some(format!("{edition}/{place}").into());
            break;
        }
        let item = raw(&show(item));
        bytes += item.get().len();
        sheet.items.push(item);
    }
    Ok(raw(&sheet))
}

fn raw(reply: &impl Serialize) -> Box<RawValue> {
    to_raw_value(reply).expect("a reply is plain JSON")
}
