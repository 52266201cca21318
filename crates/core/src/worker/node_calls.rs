//! Serves the node agents: answers their checks, and carries word between the two ends of a move.

use super::Destination;
use super::context::Context;
use super::job::{Next, State};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Ledger, Move, MoveState, MoveStep, Op, Position};
use crate::model::{COMPUTE, Name, RequestKey};
use crate::wire::Place;
use crate::wire::node::{Arrival, Fence, NodeCall, Notice, Permit, Rival};

/// A call that changes the ledger is answered once it is in the journal.
pub fn answer(call: &NodeCall, state: &mut State, cx: &Context) -> Next {
    if !matches!(state, State::Appended)
        && let Some(op) = operation(cx.ledger, call)
    {
        *state = State::Appended;
        return Next::Append(op);
    }
    let Some((host, position, notice)) = notice(cx.ledger, call) else {
        tracing::debug!(?call, "a node's call needs no answer");
        return Next::Reply(Vec::new());
    };
    let to = Destination::Host { topic: COMPUTE.into(), host: host.clone() };
    Next::Reply(vec![(to, notice.cast_at(Place::at(position)))])
}

/// What a call adds to the journal. Each end of a move is believed only about its own part.
fn operation(ledger: &Ledger, call: &NodeCall) -> Option<Op> {
    let (instance, position, step) = match call {
        NodeCall::ActionEnded { instance_uuid, host, result } => {
            let (instance, host, result) = (instance_uuid.clone(), host.clone(), Box::new(result.clone()));
            return Some(Op::ActionEnded { instance, host, result });
        }
        NodeCall::BeginMove { instance_uuid, host, position, live, .. } => {
            let it = ledger.moves().at(instance_uuid, *position)?;
            let is_due = it.state == MoveState::Requested && last_to_ask(ledger, it, *live) == Some(host);
            (instance_uuid, position, is_due.then_some(MoveStep::Begin)?)
        }
        NodeCall::ReportMove { instance_uuid, host, position, step } => {
            let it = ledger.moves().at(instance_uuid, *position)?;
            let is_own_part = match step {
                MoveStep::Begin | MoveStep::Sent { .. } => false,
                MoveStep::Cancel { .. } => it.is_from(host) || it.destination == *host,
                MoveStep::Stay { .. } => it.is_from(host),
                MoveStep::Miss | MoveStep::Finish { .. } => it.destination == *host,
            };
            (instance_uuid, position, is_own_part.then(|| step.clone())?)
        }
        // The leader repeats the cast that follows, which is lost if the destination's queue is.
        NodeCall::InstanceMoved { instance_uuid, host, arrival } if arrival.resize => {
            let it = ledger.moves().get(instance_uuid).filter(|it| it.destination == *host)?;
            let is_due = it.resize.is_some() && it.state != MoveState::Requested && !it.is_in_place();
            (instance_uuid, &it.position, is_due.then_some(MoveStep::Sent { start: arrival.start })?)
        }
        _ => return None,
    };
    Some(Op::Move { instance: instance.clone(), position: *position, step })
}

/// The host whose `begin_move` shows that both ends are there. A resize is cast to its destination, and a
/// live migration to its source, so it is the other one.
fn last_to_ask<'a>(ledger: &Ledger, it: &'a Move, live: bool) -> Option<&'a Name> {
    let can_be_asked = ledger.compute_host(&it.destination).is_some_and(|host| host.profile.confirms_moves);
    if live && can_be_asked { Some(&it.destination) } else { it.source.as_ref() }
}

/// Who is to be told what, and the place in the journal that it rests on.
fn notice<'a>(ledger: &'a Ledger, call: &'a NodeCall) -> Option<(&'a Name, Position, Notice)> {
    match call {
        NodeCall::CheckInstances { host, question, instances } => {
            let rival = |instance: &Name| {
                if Sabotage::Ownership.is_on() {
                    return None;
                }
                let is_listed_here = ledger.guest_on(instance, host).is_some();
                let unknown = || ledger.is_superseded(instance, host).then(|| "another host".into());
                let host =
                    ledger.placed_elsewhere(instance, host).map(|it| it.name.clone()).or_else(unknown)?;
                Some((instance.clone(), Rival { host, is_listed_here }))
            };
            let elsewhere = instances.iter().filter_map(rival).collect();
            let is_sent = |instance: &&Name| {
                ledger.moves().latest(instance).is_some_and(|it| {
                    it.is_from(host) && !matches!(it.state, MoveState::Failed | MoveState::SourceDown)
                })
            };
            let moving = Some(instances.iter().filter(is_sent).cloned().collect());
            let adopted =
                |id: &Name| ledger.adopted_elsewhere(id, host).map(|other| (id.clone(), other.name.clone()));
            let fence = ledger.compute_host(host).and_then(|host| host.void_before()).map(|position| Fence {
                position,
                adopted_elsewhere: instances.iter().filter_map(adopted).collect(),
                is_closed: ledger.compute_host(host).is_some_and(|host| host.is_declared_down()),
            });
            let permits = instances.iter().map(|id| (id.clone(), permit(ledger, id, host))).collect();
            let answer = Notice::InstancesChecked { question: *question, elsewhere, moving, fence, permits };
            Some((host, ledger.position(), answer))
        }
        NodeCall::FetchInstance { instance_uuid, host } => {
            let it = ledger
                .moves()
                .get(instance_uuid)
                .filter(|it| it.destination == *host && !it.is_in_place())?;
            let source = it
                .source
                .as_ref()
                .filter(|_| matches!(it.state, MoveState::Requested | MoveState::Sending))?;
            let disk_gb = ledger.arriving_as(instance_uuid, host).map(|(spec, _)| spec.size.disk_gb);
            let send =
                Notice::SendInstance { instance_uuid: instance_uuid.clone(), dest: host.clone(), disk_gb };
            Some((source, it.position, send))
        }
        &NodeCall::BeginMove { ref instance_uuid, ref host, position, live, copy_disks } => {
            let it = ledger.moves().at(instance_uuid, position)?;
            let (spec, labels) = ledger.arriving_as(instance_uuid, &it.destination)?;
            let (instance_uuid, dest) = (instance_uuid.clone(), it.destination.clone());
            let assignment = ledger.assignment_on(&instance_uuid, &dest);
            let is_last = last_to_ask(ledger, it, live) == Some(host);
            let (to, notice) = match it.state {
                MoveState::Requested if !is_last && it.is_from(host) => {
                    (&it.destination, Notice::PrepareMove { instance_uuid, copy_disks })
                }
                MoveState::Resizing if it.is_in_place() && is_last => {
                    let (spec, labels) = (spec.clone(), labels.cloned());
                    (&it.destination, Notice::ResizeInstance { instance_uuid, spec, labels, assignment })
                }
                MoveState::Sending if is_last || it.is_from(host) => {
                    let disk_gb = (!live).then_some(spec.size.disk_gb);
                    let assignment = assignment.filter(|_| live);
                    (
                        it.source.as_ref()?,
                        Notice::StartMove { instance_uuid, dest, live, copy_disks, disk_gb, assignment },
                    )
                }
                _ => return None,
            };
            Some((to, position, notice))
        }
        NodeCall::InstanceMoved { instance_uuid, host, arrival } => {
            let (position, notice) = arrival_notice(ledger, instance_uuid, host, *arrival)?;
            Some((host, position, notice))
        }
        NodeCall::ActionEnded { .. } | NodeCall::ReportMove { .. } => None,
    }
}

/// Whether a host may start a guest without a command.
fn permit(ledger: &Ledger, instance: &Name, host: &str) -> Permit {
    if Sabotage::Ownership.is_on() {
        return Permit::Granted;
    }
    let Some(guest) = ledger.guest_on(instance, host) else {
        // The owner of a lost instance may be building it again. Any other guest is adopted with the next report.
        let is_lost = ledger.compute_host(host).is_some_and(|host| host.void_before().is_some());
        let is_deleted = ledger.deleted_at(instance, host).is_some();
        return if is_lost || is_deleted { Permit::Denied } else { Permit::Deferred };
    };
    if ledger.is_deleting(instance) {
        return Permit::Denied;
    }
    if ledger.moves().get(instance).is_some() {
        return Permit::Deferred;
    }
    let has_rival = guest.claim.is_none()
        && (ledger.placed_elsewhere(instance, host).is_some()
            || ledger.adopted_elsewhere(instance, host).is_some());
    // Without a claim, a lease's guest has no room booked.
    let has_lost_lease = guest.claim.is_none() && guest.spec.as_ref().is_some_and(|it| it.lease_id.is_some());
    if has_rival || has_lost_lease || ledger.is_dormant(instance) { Permit::Denied } else { Permit::Granted }
}

/// What a host is to do with a guest that has been sent to it, and the place in the journal that this rests on.
pub fn arrival_notice(
    ledger: &Ledger,
    instance: &Name,
    host: &str,
    arrival: Arrival,
) -> Option<(Position, Notice)> {
    let instance_uuid = instance.clone();
    if let Some(position) = ledger.deleted_at(instance, host) {
        return Some((position, Notice::DiscardInstance { instance_uuid }));
    }
    let claim = ledger.guest_on(instance, host)?.claim.filter(|claim| claim.is_move)?;
    let (spec, labels) = ledger.arriving_as(instance, host)?;
    let (spec, labels) = (spec.clone(), labels.cloned());
    // Only a lease's own migration has no request.
    let is_unparked = spec.lease_id.is_some() && claim.request != RequestKey::default();
    let is_one_way = ledger.moves().get(instance).is_some_and(Move::is_one_way);
    let (arrival, assignment) =
        (Arrival { is_unparked, is_one_way, ..arrival }, ledger.assignment_on(instance, host));
    Some((claim.position, Notice::ReceiveInstance { instance_uuid, spec, labels, assignment, arrival }))
}
