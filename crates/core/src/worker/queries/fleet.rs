//! Describes hosts and aggregates to an operator.

use serde_json::value::RawValue;

use crate::api::{Busy, HostEntry, ListHosts, Location, Page};
use crate::ledger::{HostId, Ledger};
use crate::model::{ApiError, ErrorClass, Name, nearest_hint};
use crate::plan::ClusterView;
use crate::plan::roster::{HostDetail, HostState};

pub fn list_hosts(
    query: &ListHosts,
    page_bytes: usize,
    view: ClusterView,
) -> Result<Page<Box<RawValue>>, ApiError> {
    let ledger = view.ledger();
    let ids = match &query.host {
        Some(name) => ledger.known_hosts(name)?.to_vec(),
        None => ledger.known_ids().collect(),
    };
    check_aggregate(query.aggregate.as_ref(), view)?;
    let is_wanted = |&id: &HostId| {
        let host = ledger.host(id);
        // An agent whose driver fails disables its host, though nobody has asked for that.
        let is_disabled =
            host.disabled_for.is_some() || (host.is_disabled() && host.profile.driver_error.is_none());
        let has_state = |state| HostState::of(host) == state || state == HostState::Disabled && is_disabled;
        let is_in = |aggregate| view.host(id).aggregates().contains(aggregate);
        query.state.is_none_or(has_state) && query.aggregate.as_ref().is_none_or(is_in)
    };
    let entry = |id| HostEntry {
        row: view.host_row(id),
        host_snapshot: query.with_host_snapshots.then(|| view.host_snapshot(id)),
    };
    // All workers give a host the same id, until the next epoch.
    let hosts = ids.into_iter().filter(is_wanted).map(|id| (id.index(), id));
    Page::by_index(hosts, ledger.epoch().into(), query.marker.as_deref(), page_bytes, entry)
}

pub fn show_host(name: &str, view: ClusterView) -> Result<Vec<HostDetail>, ApiError> {
    Ok(view.ledger().known_hosts(name)?.iter().map(|&id| view.host_detail(id)).collect())
}

pub fn list_aggregates(
    name: Option<&Name>,
    marker: Option<&str>,
    page_bytes: usize,
    view: ClusterView,
) -> Result<Page<Box<RawValue>>, ApiError> {
    check_aggregate(name, view)?;
    let rows = view.aggregate_rows().filter(|row| name.is_none_or(|name| row.name == *name));
    Page::by_index(rows.enumerate(), view.ledger().regrouped_at(), marker, page_bytes, |row| row)
}

fn check_aggregate(name: Option<&Name>, view: ClusterView) -> Result<(), ApiError> {
    let Some(name) = name else { return Ok(()) };
    let names: Vec<Name> = view.aggregate_rows().map(|row| row.name).collect();
    if names.contains(name) {
        return Ok(());
    }
    let hint = nearest_hint(name, names.iter());
    Err(ApiError::new(ErrorClass::AggregateNotFound, format!("there is no aggregate {name:?}{hint}")))
}

pub fn locate(instance: &str, ledger: &Ledger) -> Option<Location> {
    let home = ledger.view().home(instance, &[])?;
    let host = ledger.host(home);
    let guest = host.guest(instance)?;
    let busy = match ledger.moves().get(instance) {
        Some(it) => Some(Busy::MovingTo(it.destination.clone())),
        None if matches!(HostState::of(host), HostState::Silent | HostState::Down) => None,
        None if ledger.is_leaving(home, guest) => Some(Busy::Deleting),
        None => guest.is_building().then_some(Busy::Building),
    };
    Some(Location {
        host: host.name.clone(),
        busy,
        last_move: ledger.moves().latest(instance).map(Into::into),
    })
}
