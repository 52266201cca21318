//! Writes the messages that carry out a decision which the journal has accepted.

mod result;
mod victims;

use bytes::Bytes;
use foldhash::HashMap;

use super::Destination;
use super::context::Context;
use super::job::{Job, Messages, Next, PendingReply, message_id};
use crate::ledger::{Intent, Ledger, Op, Outcome, Slot};
use crate::model::{ActionResult, COMPUTE, Failure, FailureClass, Name, Request, Tried, plain_id};
use crate::plan::ClusterView;
use crate::wire::{self, Cast, Forwarder, Limits, Method, Place};
pub use victims::{VictimWait, cast_when_clear, resume};

/// Writes an outcome's casts and its reply. Unless it `is_first`, a worker may have sent them before.
fn cast(outcome: &Outcome, is_first: bool, job: &mut Job, cx: &mut Context) -> Next {
    let (request, _) = job.placing();
    let (ledger, forwarder) = (cx.ledger, Forwarder::new(&job.body));
    let places: HashMap<&Name, usize> = request.instances.iter().zip(0..).collect();
    let mut casts = Vec::new();
    let mut overtaken = Vec::new();
    for slot in &outcome.slots {
        // The request of a move does not name the instances that go along.
        let of_companion = (outcome.intent == Intent::Move).then_some(&0);
        let Some(&at) = places.get(&slot.instance).or(of_companion) else { continue };
        let is_from_earlier_attempt = is_first && slot.position != outcome.position && !job.build.owes_casts;
        if is_from_earlier_attempt {
            continue;
        }
        if !ledger.may_cast(outcome, slot) {
            overtaken.extend(fail_overtaken_command(job, &slot.instance, ledger));
            continue;
        }
        // A running guest is sent on its way by the host that has it.
        let is_live = request.journey.as_ref().is_some_and(|journey| journey.is_live);
        let actor = ledger.host(if is_live { outcome.source.unwrap_or(slot.host) } else { slot.host });
        let to = Destination::Host { topic: actor.topic.clone(), host: actor.name.clone() };
        let body = cast_body(slot, job.launch_index(at), outcome, job, &forwarder, cx.view());
        casts.push((slot.instance.clone(), to, body));
    }
    if is_first {
        cx.metrics.stats.placed += casts.len() as u64;
    }
    let messages = result::messages(is_first, job, &forwarder, cx);
    job.is_new = false;
    job.build.owes_casts = false;
    let reply =
        PendingReply { position: outcome.position, is_first, returned: Vec::new(), overtaken, messages };
    Next::Cast(casts, reply)
}

/// A command that a move has overtaken is not cast again, and may never have been. Unless its host has
/// answered, its owner is told that it failed, as that host would have said.
pub fn fail_overtaken_command(job: &Job, instance: &Name, ledger: &Ledger) -> Option<Op> {
    let Method::Route { cast_as: Some(method), .. } = job.message.method else { return None };
    let outcome = ledger.outcome(job.message.key)?;
    let slot = outcome.slots.iter().find(|slot| slot.instance == *instance)?;
    let position = slot.position;
    let home = ledger.view().home(instance, &[])?;
    let is_unanswered = outcome.intent == Intent::Forward
        && ledger.host(slot.host).profile.confirms_commands
        && ledger.actions_of(instance).iter().all(|result| result.position != position);
    if !is_unanswered || ledger.was_built_after(instance, position) {
        return None;
    }
    let failure = Failure::new(FailureClass::InvalidState, "the instance moved before its host had answered");
    let result = ActionResult { action: wire::command_of(method).into(), position, failure: Some(failure) };
    Some(Op::ActionEnded {
        instance: instance.clone(),
        host: ledger.host(home).name.clone(),
        result: Box::new(result),
    })
}

/// Writes the last messages of a job whose outcome has no cast left to send.
pub fn conclude(is_first: bool, job: &Job, cx: &mut Context) -> Messages {
    result::messages(is_first, job, &Forwarder::new(&job.body), cx)
}

/// Whether a nacked cast's claim has ended, or its host has shown that it got the cast after all.
pub fn is_cast_void(job: &Job, instance: &Name, ledger: &Ledger) -> bool {
    let Some(outcome) = ledger.outcome(job.message.key) else { return false };
    let is_built = |slot: &Slot| {
        outcome.intent == Intent::Build
            && ledger.host(slot.host).guest(instance).is_some_and(|guest| guest.is_listed())
    };
    let mut slots = outcome.slots.iter().filter(|slot| slot.instance == *instance);
    slots.all(|slot| !ledger.may_cast(outcome, slot) || is_built(slot))
}

/// Why the last attempt at a build or a move failed, if one has.
pub fn last_failure(request: &Request, outcome: &Outcome) -> Option<Failure> {
    let is_routed = request.names_subject || *request.topic != *COMPUTE;
    match outcome.returned.last().filter(|_| !is_routed) {
        None => request.failure.clone(),
        Some(slot) if slot.was_withdrawn => Some(Failure::new(
            FailureClass::HostUnreachable,
            "its host did not delete the instances that it evicted",
        )),
        Some(_) => Some(Failure::no_queue()),
    }
}

/// Lists the hosts of these slots, each once.
pub fn tried_hosts<'a>(slots: impl Iterator<Item = &'a Slot>, ledger: &Ledger) -> Vec<Tried> {
    let mut hosts: Vec<_> = slots.map(|slot| slot.host).collect();
    hosts.sort_unstable();
    hosts.dedup();
    hosts.into_iter().map(|host| ledger.host(host).as_tried()).collect()
}

fn cast_body(
    slot: &Slot,
    index: usize,
    outcome: &Outcome,
    job: &Job,
    forwarder: &Forwarder,
    view: ClusterView,
) -> Bytes {
    let host = view.ledger().host(slot.host);
    let returned_before = outcome.returned.iter().filter(|returned| returned.position < slot.position);
    let mut retry = job.placing().0.retry.clone();
    retry.attempts = slot.attempt;
    retry.hosts.extend(tried_hosts(returned_before, view.ledger()));
    retry.hosts.push(host.as_tried());
    let parents: Vec<&str> = job.sender.trail().iter().map(|hop| &*hop.address).collect();
    let batch = job.placing().0.spread_batch();
    let guest = host.guest(&slot.instance).filter(|_| outcome.intent.claims());
    let assignment = guest.and_then(|guest| guest.assignment.as_ref()?.without_former());
    let cast = Cast {
        assignment: assignment.as_deref(),
        batch: batch.as_deref(),
        parents: &parents,
        instance: plain_id(&slot.instance),
        index,
        host: &host.name,
        node: host.profile.accepts_node.then(|| &**host.node_name()),
        limits: Limits::of(&view.host(slot.host)),
        retry: (view.policy().max_attempts > 1).then_some(&retry),
        place: Place::at(slot.position),
        unique_id: message_id(job.message.key, slot.position, &slot.instance),
    };
    match &job.message.method {
        Method::RunInstance(Request { lease_id: Some(lease_id), .. }) => {
            wire::lease::with_lease_id(&forwarder.run_instance(&cast), lease_id)
        }
        Method::RunInstance(_) => forwarder.run_instance(&cast),
        other => wire::relay(&job.body, other, &cast),
    }
}
