//! An operator's commands, in a zone whose hosts and instances are Nova's.

use std::sync::Arc;

use super::choosing::oldest_service;
use super::mirror::Mirror;
use crate::ledger::{AdminChange, Cause};
use crate::model::{ApiError, ErrorClass, Narrowing, Request};
use crate::nova::{Call, Demand, NetworkNeeds, Settings};
use crate::plan::Purpose;
use crate::wire::fleet::FleetCall;
use crate::wire::{Method, command_of};
use crate::worker::context::Context;
use crate::worker::job::{Job, Next};
use crate::worker::reply;

/// Explains a request as the mirror has it, under the pre-filters.
pub fn explain(
    request: &Request,
    why_not: Option<&str>,
    job: &Job,
    mirror: &Mirror,
    settings: &Settings,
    cx: &mut Context,
) -> Next {
    let call =
        Call { request: request.clone(), is_root_on_volume: request.is_root_on_volume(), ..Call::default() };
    let catalog = mirror.catalog.get().cloned().unwrap_or_default();
    let demand = Demand::new(&call, &NetworkNeeds::default(), &catalog, oldest_service(cx.ledger), settings);
    let explanation = demand.map(|demand| {
        let narrowing = Some(Arc::new(Narrowing { gives_needs: false, ..demand.narrowing }));
        cx.planner.explain(cx.ledger, &Request { narrowing, ..call.request }, Purpose::Advice, why_not).1
    });
    reply::with(explanation, job, cx)
}

/// Turns away what would change Nova's state, or would need a node of zonecast's.
pub fn refuse_change(method: &Method, job: &Job, cx: &Context) -> Option<Next> {
    let instead = match method {
        Method::RunInstance(_) | Method::Select(_) | Method::SelectHosts(_) => {
            "openstack server create".into()
        }
        Method::Move(request) if request.journey.as_ref().is_some_and(|journey| journey.is_live) => {
            "openstack server migrate --live-migration".into()
        }
        Method::Move(_) => "openstack server resize".into(),
        Method::Route { cast_as, .. } => match cast_as.map(command_of) {
            None | Some("diagnostics") => "openstack server show".into(),
            Some(command) => format!("openstack server {command}"),
        },
        Method::End(Cause::HostDown { .. }) | Method::Fleet(FleetCall::ProbeHost { .. }) => {
            "openstack compute service set --down HOST nova-compute".into()
        }
        Method::End(Cause::CancelMove { .. }) => "openstack server migration abort".into(),
        Method::End(_) | Method::Node(_) => "openstack server delete".into(),
        Method::Fleet(FleetCall::Change(change)) => for_change(change).to_owned(),
        Method::Lease { .. } => "openstack reservation lease, of Blazar".into(),
        Method::ZoneOffers { .. } => "openstack server create".into(),
        _ => return None,
    };
    let reason =
        format!("this zone only schedules for Nova, which owns its hosts and servers; use `{instead}`");
    let error = ApiError::new(ErrorClass::Forbidden, reason);
    Some(if job.message.caller.is_some() {
        reply::with(Err::<(), _>(error), job, cx)
    } else {
        Next::Reject(error)
    })
}

fn for_change(change: &AdminChange) -> &'static str {
    match change {
        AdminChange::Disable { .. } => "openstack compute service set --disable HOST nova-compute",
        AdminChange::Enable { .. } => "openstack compute service set --enable HOST nova-compute",
        AdminChange::Forget { .. } => "openstack compute service delete",
        AdminChange::CreateAggregate(_) => "openstack aggregate create",
        AdminChange::AmendAggregate(it) if !it.add.is_empty() => "openstack aggregate add host",
        AdminChange::AmendAggregate(it) if !it.remove.is_empty() => "openstack aggregate remove host",
        AdminChange::AmendAggregate(it) if !it.unset.is_empty() => "openstack aggregate unset",
        AdminChange::AmendAggregate(_) => "openstack aggregate set",
        AdminChange::DeleteAggregate { .. } => "openstack aggregate delete",
    }
}
