//! Serves an operator's calls about hosts and aggregates, and takes their changes to the journal.

use std::collections::BTreeMap;

use super::context::Context;
use super::job::{Job, Next};
use super::queries::{evacuation, fleet, quotas};
use super::{leftovers, probe, reply};
use crate::api::{AmendedAggregate, PolicyInForce};
use crate::ledger::{AdminChange, AdminRequest, Amendment, ConfiguredZones, Op};
use crate::model::{AVAILABILITY_ZONE, ApiError, ErrorClass, Name, check_zone_name, lower_case};
use crate::plan::ClusterView;
use crate::wire::fleet::FleetCall;

pub fn serve(call: &FleetCall, job: &mut Job, cx: &mut Context) -> Next {
    let (view, page_bytes) = (cx.view(), cx.config.page_size.bytes);
    match call {
        FleetCall::Change(change) => step_change(change, job, cx),
        FleetCall::ProbeHost { host } => probe::step(host, job, cx),
        FleetCall::ClearLeftovers(call) => leftovers::clear(call, job, cx),
        FleetCall::ListHosts(query) => reply::with(fleet::list_hosts(query, page_bytes, view), job, cx),
        FleetCall::ListQuotas(query) => reply::with(Ok(quotas::list(query, page_bytes, view)), job, cx),
        FleetCall::ShowHost { host } => reply::with(fleet::show_host(host, view), job, cx),
        FleetCall::ListAggregates { name, marker } => {
            reply::with(fleet::list_aggregates(name.as_ref(), marker.as_deref(), page_bytes, view), job, cx)
        }
        FleetCall::Locate { instance } => reply::with(Ok(fleet::locate(instance, cx.ledger)), job, cx),
        FleetCall::GetEvacuation(call) => reply::with(evacuation::answer(call, job.message.key, cx), job, cx),
        FleetCall::GetPolicy => {
            let policy = PolicyInForce {
                rules: cx.ledger.rules().clone(),
                settings: view.policy().settings().clone(),
            };
            reply::with(Ok(policy), job, cx)
        }
    }
}

/// The first step appends the change, and clears `is_new`. The second finds its outcome.
fn step_change(change: &AdminChange, job: &mut Job, cx: &Context) -> Next {
    let (request, view) = (job.message.key, cx.view());
    let outcome = cx.ledger.outcome(request);
    if !job.is_new
        && let Some(outcome) = outcome
    {
        if let Some(refused) = &outcome.refused {
            return reply::with(Err::<(), _>(refused.to_error()), job, cx);
        }
        let request_id = &*job.message.request_id;
        tracing::info!(request_id, change = %serde_json::json!(change), "an operator changed the fleet");
        return show_changed(change, job, cx);
    }
    if let Err(error) = check(change, view) {
        return reply::with(Err::<(), _>(error), job, cx);
    }
    job.is_new = false;
    Next::Append(Op::AdminRequest(Box::new(AdminRequest {
        request,
        follows: outcome.map(|outcome| outcome.position),
        admin_change: change.clone(),
        zones: configured_zones(change, view),
    })))
}

/// Makes the checks that the fold cannot, since the ledger knows nothing of the aggregates in the settings.
fn check(change: &AdminChange, view: ClusterView) -> Result<(), ApiError> {
    let (class, name, metadata) = match change {
        AdminChange::CreateAggregate(it) => (ErrorClass::AggregateNameExists, &it.name, Some(&it.set)),
        AdminChange::AmendAggregate(it) => (ErrorClass::InvalidAggregateAction, &it.name, Some(&it.set)),
        AdminChange::DeleteAggregate { name } => (ErrorClass::InvalidAggregateAction, name, None),
        AdminChange::Disable { .. } | AdminChange::Enable { .. } | AdminChange::Forget { .. } => {
            return Ok(());
        }
    };
    if let Some(zone) = metadata.and_then(|metadata| metadata.get(AVAILABILITY_ZONE)) {
        check_zone_name(zone)
            .map_err(|bad| ApiError::new(ErrorClass::InvalidAggregateAction, bad.to_string()))?;
    }
    let is_in_settings = view.policy().settings().aggregates.iter().any(|it| it.name.trim() == &**name);
    if is_in_settings && view.ledger().aggregate(name).is_none() {
        let cure = "change it there and send the workers SIGHUP, or use a live one of another name";
        return Err(ApiError::new(
            class,
            format!("the aggregate {name:?} is in the workers' settings; {cure}"),
        ));
    }
    Ok(())
}

/// Gathers what the fold needs of the settings, to judge a change to an aggregate.
fn configured_zones(change: &AdminChange, view: ClusterView) -> Option<ConfiguredZones> {
    let (name, added) = match change {
        AdminChange::CreateAggregate(it) | AdminChange::AmendAggregate(it) => (&it.name, &it.add[..]),
        AdminChange::DeleteAggregate { name } => (name, &[][..]),
        AdminChange::Disable { .. } | AdminChange::Enable { .. } | AdminChange::Forget { .. } => return None,
    };
    let (policy, ledger) = (view.policy(), view.ledger());
    let hosts = ledger.aggregate(name).into_iter().flat_map(|aggregate| &aggregate.hosts).chain(added);
    let configured = hosts.filter_map(|host| policy.configured_zones.get_key_value(&*lower_case(host)));
    let by_host: BTreeMap<_, _> = configured.map(|(host, zone)| (host.clone(), zone.clone())).collect();
    Some(ConfiguredZones {
        default: policy.settings().general.default_availability_zone.trim().into(),
        as_of: (by_host.len() < policy.configured_zones.len()).then(|| ledger.regrouped_at()),
        by_host,
    })
}

/// Replies with what a change named, as it is now.
fn show_changed(change: &AdminChange, job: &Job, cx: &Context) -> Next {
    let view = cx.view();
    let rows_named = |name: &Name| view.aggregate_rows().filter(|row| row.name == *name).collect::<Vec<_>>();
    match change {
        AdminChange::Disable { hosts, .. }
        | AdminChange::Enable { hosts }
        | AdminChange::Forget { hosts } => {
            let nodes = hosts.iter().flat_map(|host| cx.ledger.hosts_named(host));
            reply::with(Ok(nodes.map(|&id| view.host_row(id)).collect::<Vec<_>>()), job, cx)
        }
        AdminChange::CreateAggregate(Amendment { name, set, .. })
        | AdminChange::AmendAggregate(Amendment { name, set, .. }) => {
            let ignored = set.iter().filter_map(|(key, value)| view.policy().ignored_metadata(key, value));
            let ignored: Vec<String> = ignored.map(|ignored| ignored.to_string()).collect();
            let amended = rows_named(name).into_iter().map(|row| {
                let ignored = if row.live { ignored.clone() } else { Vec::new() };
                AmendedAggregate { row, ignored }
            });
            reply::with(Ok(amended.collect::<Vec<_>>()), job, cx)
        }
        AdminChange::DeleteAggregate { name } => reply::with(Ok(rows_named(name)), job, cx),
    }
}
