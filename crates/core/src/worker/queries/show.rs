//! Answers `show`: what the ledger and the history have on an instance, a request or a reservation.

use std::collections::{BTreeMap, BTreeSet};

use super::instances::waiting;
use crate::api::{HistoryLine, MAX_SHOWN, Server, ShowReply, Subject};
use crate::ledger::{FailedInstance, Guest, HostId, Ledger, WaitingRequest};
use crate::model::{ApiError, COMPUTE, ErrorClass, LabelsRef, Name, RequestId};
use crate::worker::context::Context;

pub fn show(id: &Name, cx: &Context) -> Result<ShowReply, ApiError> {
    match instance(id, cx).or_else(|| by_request(id, cx)) {
        Some(reply) => Ok(reply),
        None => by_name(id, cx),
    }
}

/// Finds a request or a reservation.
pub fn by_request(id: &Name, cx: &Context) -> Option<ShowReply> {
    request(id, cx).or_else(|| reservation(id, cx))
}

fn instance(id: &Name, cx: &Context) -> Option<ShowReply> {
    let history = cx.history.lines(cx.view(), |note| note.instances().any(|named| named == id));
    let child_zone = cx.ledger.whereabouts(id).map(|location| location.zone.clone());
    let failed = cx.ledger.failed_instance(id);
    let spec = cx.view().kept_spec(id).or_else(|| Some(&*cx.ledger.waiting_for(id)?.spec));
    let spec = spec.or_else(|| failed?.spec.as_deref()).cloned();
    let failed = records_of(failed.into_iter(), cx);
    let guest = cx.ledger.view().home(id, &[]).and_then(|home| cx.ledger.host(home).guest(id));
    let assignment = guest.and_then(|guest| Some(guest.assignment.as_ref()?.present().clone()));
    unless_empty(ShowReply {
        child_zone,
        spec,
        assignment,
        why: cx.view().choice_of(id).map(|choice| cx.view().why(choice)),
        failed,
        ..gather(Subject::Instance, id, [id], history, cx)
    })
}

/// A reschedule keeps its request's id, so there may be several outcomes.
fn request(id: &Name, cx: &Context) -> Option<ShowReply> {
    let request_id = RequestId::from(&**id);
    let outcomes = cx.ledger.outcomes_of(&request_id);
    let instances = outcomes.iter().flat_map(|outcome| &outcome.slots).map(|slot| &slot.instance);
    let history = cx.history.lines(cx.view(), |note| note.request_id.as_ref() == Some(&request_id));
    let last = outcomes.last().filter(|outcome| outcome.waited.is_none());
    let refusal = last.and_then(|outcome| Some(outcome.refused.as_ref()?.reason.clone()));
    let placed: BTreeSet<&Name> = instances.clone().collect();
    let is_its = |failed: &&FailedInstance| {
        placed.contains(&failed.id) || failed.request_id.as_ref() == Some(&request_id)
    };
    let failed = records_of(cx.ledger.failed_instances().filter(is_its), cx);
    let reply = ShowReply { refusal, failed, ..gather(Subject::Request, id, instances, history, cx) };
    if outcomes.is_empty() { unless_empty(reply) } else { Some(reply) }
}

fn reservation(id: &Name, cx: &Context) -> Option<ShowReply> {
    let is_it = |booked: LabelsRef| booked.reservation == Some(id);
    let instances = guests_where(is_it, cx.ledger).map(|guest| &guest.id);
    let history = cx.history.lines(cx.view(), |note| is_it(note.booked()));
    let failed = records_of(failed_where(is_it, cx.ledger), cx);
    unless_empty(ShowReply { failed, ..gather(Subject::Reservation, id, instances, history, cx) })
}

/// An instance that exists outranks those that had the name before it.
fn by_name(name: &Name, cx: &Context) -> Result<ShowReply, ApiError> {
    let is_it = |booked: LabelsRef| [booked.name, booked.base_name].contains(&Some(name));
    let mut ids: BTreeSet<&Name> = guests_where(is_it, cx.ledger).map(|guest| &guest.id).collect();
    for request in cx.ledger.wait_queue().iter() {
        ids.extend(
            request.instances.iter().filter(|id| is_it(LabelsRef::of(request.labels_of(id).as_ref()))),
        );
    }
    if ids.is_empty() {
        ids.extend(failed_where(is_it, cx.ledger).map(|failed| &failed.id));
        ids.extend(cx.history.notes().filter(|note| is_it(note.booked())).flat_map(|note| note.instances()));
    }
    if ids.len() > 1 {
        let some: Vec<&str> = ids.iter().take(3).map(|id| &***id).collect();
        let reason =
            format!("{} instances have that name; give an id, such as {}", ids.len(), some.join(" or "));
        return Err(ApiError::invalid(reason));
    }
    let reply = ids.first().and_then(|id| instance(id, cx));
    reply
        .ok_or_else(|| ApiError::new(ErrorClass::NotFound, "no instance, request or reservation has that id"))
}

/// It reads every guest. An index would cost each placement.
fn guests_where(is_it: impl Fn(LabelsRef) -> bool, ledger: &Ledger) -> impl Iterator<Item = &Guest> {
    let hosts = ledger.hosts().iter().filter(|host| *host.topic == *COMPUTE);
    hosts.flat_map(|host| host.guests()).filter(move |guest| is_it(LabelsRef::of(guest.labels.as_ref())))
}

fn failed_where(is_it: impl Fn(LabelsRef) -> bool, ledger: &Ledger) -> impl Iterator<Item = &FailedInstance> {
    ledger.failed_instances().filter(move |failed| is_it(LabelsRef::of(failed.labels.as_ref())))
}

fn records_of<'a>(failed: impl Iterator<Item = &'a FailedInstance>, cx: &Context) -> Vec<Server> {
    failed.take(MAX_SHOWN).map(|failed| Server::of_failed(&cx.config.zones.name, failed, true)).collect()
}

fn gather<'a>(
    subject: Subject,
    id: &Name,
    instances: impl IntoIterator<Item = &'a Name>,
    history: impl DoubleEndedIterator<Item = HistoryLine>,
    cx: &Context,
) -> ShowReply {
    let view = cx.ledger.view();
    let homes: BTreeMap<&Name, HostId> =
        instances.into_iter().filter_map(|id| Some((id, view.home(id, &[])?))).collect();
    let server = |(id, &host): (&&Name, _)| {
        let host = cx.ledger.host(host);
        Some(
            Server::of(&cx.config.zones.name, host, host.guest(id)?)
                .with_actions(cx.ledger.actions_of(id), true)
                .with_progress(cx.ledger, true),
        )
    };
    let mut history: Vec<_> = history.rev().take(MAX_SHOWN).collect();
    history.reverse();
    let is_its = |request: &WaitingRequest, instance: &Name| match subject {
        Subject::Instance => instance == id,
        Subject::Request => request.request_id == RequestId::from(&**id),
        Subject::Reservation => LabelsRef::of(request.labels.as_ref()).reservation == Some(id),
    };
    let waiting = waiting(is_its, usize::MAX, cx);
    ShowReply {
        subject,
        id: id.clone(),
        instance_count: homes.len() + waiting.len(),
        instances: homes.iter().filter_map(server).chain(waiting).take(MAX_SHOWN).collect(),
        spec: None,
        assignment: None,
        why: None,
        failed: Vec::new(),
        unanswered: Vec::new(),
        child_zone: None,
        refusal: None,
        history,
    }
}

fn unless_empty(reply: ShowReply) -> Option<ShowReply> {
    let has_instances = reply.instance_count > 0 || !reply.failed.is_empty();
    (has_instances || reply.child_zone.is_some() || !reply.history.is_empty()).then_some(reply)
}
