//! Answers `get_evacuation`: what has become of the instances that a host lost, or what would.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::api::{BootSource, EvacuationReply, Evacuee, EvacueeState, GetEvacuation};
use crate::ledger::{Cause, Ending, FailedInstance, Ledger, Op, WaitingRequest};
use crate::model::{ApiError, Evacuation, LabelsRef, Name, RequestKey};
use crate::plan::{Purpose, Sandbox};
use crate::wire::launch::LaunchArguments;
use crate::worker::context::Context;
use crate::worker::{launch, waiting};

pub fn answer(call: &GetEvacuation, key: RequestKey, cx: &Context) -> Result<EvacuationReply, ApiError> {
    cx.ledger.known_hosts(&call.host)?;
    Ok(if call.dry_run { rehearse(&call.host, key, cx) } else { describe(&call.host, cx.ledger, cx) })
}

/// Evacuates the host in a copy of the ledger, and plans each evacuee in its turn.
fn rehearse(host: &Name, request: RequestKey, cx: &Context) -> EvacuationReply {
    let mut ledger = cx.ledger.clone();
    let cause = Cause::HostDown { host: host.clone(), evacuate: true };
    ledger.apply(&Op::End(Box::new(Ending { request, follows: None, cause })));
    let mut reply = describe(host, &ledger, cx);
    let is_due = |it: &&WaitingRequest| it.evacuation.is_some() && ledger.is_waiting(it);
    let queue: Vec<WaitingRequest> = ledger.wait_queue().iter().filter(is_due).cloned().collect();

    let mut rows: HashMap<Name, &mut Evacuee> =
        reply.instances.iter_mut().map(|it| (it.id.clone(), it)).collect();
    let mut sandbox = Sandbox::rehearsal(ledger, cx.planner.policy().clone());
    let mut lacks: HashMap<RequestKey, Name> = HashMap::default();
    for waiting in &queue {
        let known_lack = lacks.get(&waiting.class).cloned();
        let found = known_lack.map_or_else(|| hold_room(waiting, &mut sandbox), Err);
        lacks.extend(found.clone().err().map(|lack| (waiting.class, lack)));
        let Some(row) = rows.get_mut(&waiting.instances[0]) else { continue };
        row.state = if found.is_ok() { EvacueeState::Built } else { EvacueeState::Waiting };
        (row.host, row.reason) = (found.clone().ok(), found.err());
        let host = row.host.as_ref().and_then(|name| cx.ledger.compute_host(name));
        if row.starts_from == BootSource::Image
            && host.is_some_and(|it| it.profile.leftovers.contains(&row.id))
        {
            row.starts_from = BootSource::OldDisk;
        }
    }
    reply
}

/// Returns the evacuee's host, or what it lacks.
fn hold_room(waiting: &WaitingRequest, sandbox: &mut Sandbox) -> Result<Name, Name> {
    let (_, message) =
        waiting::rebuild(waiting, &LaunchArguments::default()).ok_or("its spec is unreadable")?;
    let (request, _) = message.method.placing().expect("it is a build");
    let plan = sandbox.plan_as_worker(request, Purpose::Build);
    sandbox.hold(&plan);
    let host = plan.picks.first().map(|pick| sandbox.ledger().host(pick.host).name.clone());
    host.ok_or_else(|| plan.shortfall.map(|error| error.reason).unwrap_or_default().into())
}

fn describe(host: &Name, ledger: &Ledger, cx: &Context) -> EvacuationReply {
    let row = |(failed, evacuation)| evacuee(failed, evacuation, ledger, cx);
    let mut instances: Vec<Evacuee> = ledger.evacuees_of(host).filter_map(row).collect();
    instances.sort_by(|a, b| (Reverse(a.priority), &a.name).cmp(&(Reverse(b.priority), &b.name)));
    let is_its = |name: &Name| name.eq_ignore_ascii_case(host);
    let moves =
        ledger.moves().under_way().filter(|(_, it)| it.source.iter().chain([&it.destination]).any(is_its));
    let undecided = moves.filter(|(_, it)| it.state.is_undecided()).map(|(id, _)| id.clone()).collect();
    EvacuationReply { instances, undecided }
}

/// `None` if the instance has ended since.
fn evacuee(
    failed: &FailedInstance,
    evacuation: &Evacuation,
    ledger: &Ledger,
    cx: &Context,
) -> Option<Evacuee> {
    let (id, spec) = (&failed.id, failed.spec.as_deref());
    let home = ledger.view().home(id, &[]).map(|home| ledger.host(home));
    let (state, reason) = match (home.and_then(|host| host.guest(id)), ledger.waiting_for(id)) {
        (Some(guest), _) if guest.is_building() => (EvacueeState::Building, None),
        (Some(_), _) => (EvacueeState::Built, None),
        (None, Some(request)) if request.is_untried => (EvacueeState::Queued, None),
        (None, Some(request)) if request.has_failed() => {
            (EvacueeState::Failed, Some(failed.failure.message().clone()))
        }
        (None, Some(request)) => (EvacueeState::Waiting, Some(request.lacks.reason.clone())),
        (None, None) if failed.is_evacuating => (EvacueeState::Building, None),
        (None, None) if failed.is_replaced => return None,
        (None, None) if failed.is_lost() => {
            let obstacle = ledger.obstacle_to(failed, evacuation).map(|it| it.to_string().into());
            (EvacueeState::Lost, obstacle.or(Some(failed.failure.message().clone())))
        }
        (None, None) => (EvacueeState::Failed, Some(failed.failure.message().clone())),
    };
    let is_back = home.is_some_and(|host| host.name == evacuation.from);
    let starts_from = match spec {
        Some(spec) if spec.root_on_volume => BootSource::Volume,
        _ if evacuation.storage.is_some() || is_back => BootSource::OwnDisk,
        _ if home.is_some() && failed.has_old_disk => BootSource::OldDisk,
        _ => BootSource::Image,
    };
    let labels = LabelsRef::of(failed.labels.as_ref());
    Some(Evacuee {
        id: id.clone(),
        name: labels.name.map(Name::from),
        project_id: failed.project().cloned(),
        flavor: labels.flavor.map(Name::from),
        priority: spec.map_or(0, |spec| spec.priority),
        starts_from,
        missing: spec.map(|spec| launch::missing(id, spec, cx)).unwrap_or_default(),
        state,
        host: home.map(|host| host.name.clone()),
        reason,
    })
}
