//! Writes what follows an outcome's casts: the result and the reply, or a message to another zone.

use foldhash::HashMap;

use crate::api::{CommandReply, MoveReply};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Ledger, Outcome, Remote, Waited};
use crate::model::{Failure, Name, plain_id};
use crate::plan::Purpose;
use crate::wire::{self, Forwarder, Method};
use crate::worker::context::Context;
use crate::worker::job::{Job, Messages, message_id};
use crate::worker::{Destination, reply, tree};

/// An outcome that the ledger lacks stands for a parent's order that came to nothing.
pub fn messages(is_first: bool, job: &Job, forwarder: &Forwarder, cx: &mut Context) -> Messages {
    let (request, purpose) = job.placing();
    let nothing = Outcome::default();
    let outcome = cx.ledger.outcome(job.message.key).unwrap_or(&nothing);
    if let Some(delegated) = outcome.delegated.as_deref().filter(|delegated| delegated.is_waiting()) {
        return tree::orders(delegated, job, cx);
    }
    if is_first && purpose != Purpose::Route && !outcome.slots.is_empty() {
        cx.view().log_ignored(&job.message.request_id, request, false);
    }
    let path = job.sender.relay_path();
    let (placements, mut unplaced) = locate(&request.instances, outcome, &path, cx.ledger);
    if job.sender.share().is_some() {
        return tree::answer_parent(outcome, placements, &unplaced, job);
    }

    let mut waiting = Vec::new();
    match outcome.waited {
        Some(Waited::Stayed) => return Vec::new(),
        Some(Waited::Joined) => waiting.extend(unplaced.drain(..).map(|instance| plain_id(instance))),
        Some(Waited::Cancelled) => unplaced.clear(),
        None => {}
    }
    let refused = outcome.refused.as_deref();
    let failure = refused.filter(|_| placements.len() < request.min_count && waiting.is_empty());
    let last_failure = refused.filter(|it| it.leaves_failed()).and(super::last_failure(request, outcome));
    let reason = refused.map(|refused| match &last_failure {
        Some(last) if *last != Failure::unexplained() => {
            format!("{}; the last attempt failed: {}", refused.reason, last.seen_by(job.message.is_admin))
        }
        _ => refused.reason.to_string(),
    });
    let result = wire::Outcome {
        request_id: &job.message.request_id,
        reservation_id: request.reservation_id.as_deref(),
        error: failure.map(|refused| refused.error),
        reason: reason.as_deref(),
        failure: last_failure.map(|last| last.class),
        placements: &placements,
        waiting,
        unplaced: unplaced.into_iter().map(|instance| plain_id(instance)).collect(),
    };
    if is_first && let Some(refused) = failure {
        cx.metrics.note_refusal(refused);
    }
    log(&result, is_first, &job.message.method);

    let unique_id = message_id(job.message.key, outcome.position, "/result");
    let mut messages = vec![(Destination::Results, forwarder.result(&result, unique_id))];
    messages.extend(match (failure, &job.message.method) {
        _ if job.build.has_replied => Vec::new(),
        (Some(refused), _) => reply::messages::<()>(Err(&refused.to_error()), job, cx.config),
        (None, Method::Route { cast_as: Some(_), .. }) => {
            let host = placements.first().map(|placed| placed.host.clone());
            let zone = path.last().unwrap_or(&cx.config.zones.name).clone();
            let confirmed =
                outcome.slots.iter().find(|slot| cx.ledger.host(slot.host).profile.confirms_commands);
            let position = confirmed.map(|slot| slot.position);
            reply::messages(Ok(&CommandReply { host, zone, position }), job, cx.config)
        }
        (None, Method::RunInstance(_)) if job.message.caller.is_none() => Vec::new(),
        (None, Method::RunInstance(_)) => {
            reply::messages(Ok(&forwarder.result_args(&result)), job, cx.config)
        }
        (None, _) if request.journey.as_ref().is_some_and(|journey| journey.is_together) => {
            let all = outcome.slots.iter().map(|slot| slot.instance.clone());
            let companions = all.filter(|id| !request.instances.contains(id)).collect();
            reply::messages(Ok(&MoveReply { position: outcome.position, companions }), job, cx.config)
        }
        (None, _) => reply::messages(Ok(&()), job, cx.config),
    });
    messages
}

/// Answers a caller before the result, which may be minutes away. The instances that a child has yet to answer
/// for are said to wait.
pub fn early_reply(outcome: &Outcome, job: &Job, cx: &Context) -> Messages {
    const REASON: &str = "preemptible instances are leaving the room that it has been given";
    let (request, _) = job.placing();
    let (placements, rest) = locate(&request.instances, outcome, &[], cx.ledger);
    let mut result = wire::Outcome {
        request_id: &job.message.request_id,
        reservation_id: request.reservation_id.as_deref(),
        placements: &placements,
        ..wire::Outcome::default()
    };
    let rest = rest.into_iter().map(|instance| plain_id(instance)).collect();
    if outcome.is_waiting() {
        (result.waiting, result.reason) = (rest, Some(REASON));
    } else {
        (result.unplaced, result.reason) = (rest, outcome.refused.as_ref().map(|refused| &*refused.reason));
    }
    reply::messages(Ok(&Forwarder::new(&job.body).result_args(&result)), job, cx.config)
}

/// Divides instances into those that have a host, here or in a child zone, and those that have none.
/// `path` leads from the caller's zone to this one.
fn locate<'a>(
    instances: &'a [Name],
    outcome: &Outcome,
    path: &[Name],
    ledger: &Ledger,
) -> (Vec<Remote>, Vec<&'a Name>) {
    let mut homes: HashMap<&Name, (&Name, Vec<Name>)> = HashMap::default();
    // This goes backwards, so that of a delete's two hosts the instance's home is the one named.
    for slot in outcome.slots.iter().rev() {
        homes.insert(&slot.instance, (&ledger.host(slot.host).name, path.to_vec()));
    }
    for (zone, remote) in outcome.delegated.iter().flat_map(|delegated| delegated.placements()) {
        let path = [zone].into_iter().chain(&remote.path).skip(Sabotage::ZonePath.is_on().into());
        homes.insert(&remote.instance, (&remote.host, path.cloned().collect()));
    }
    let (mut placements, mut unplaced) = (Vec::new(), Vec::new());
    for instance in instances {
        match homes.remove(instance) {
            Some((host, path)) => {
                placements.push(Remote { instance: instance.clone(), host: host.clone(), path })
            }
            None => unplaced.push(instance),
        }
    }
    (placements, unplaced)
}

fn log(result: &wire::Outcome, is_first: bool, method: &Method) {
    let (request_id, repeated) = (result.request_id, (!is_first).then_some(true));
    let (placed, unplaced) = (result.placements.len(), result.unplaced.len());
    match (result.reason, result.placements) {
        (Some(reason), []) if !result.waiting.is_empty() => {
            tracing::info!(request_id, repeated, "waiting: {reason}")
        }
        (Some(reason), []) => tracing::info!(request_id, repeated, "refused: {reason}"),
        (Some(reason), _) => {
            tracing::info!(request_id, repeated, placed, unplaced, "placed in part: {reason}")
        }
        (None, [Remote { instance, host, path }]) => {
            let (instance, host, zone) = (plain_id(instance), &**host, path.last().map(|zone| &**zone));
            match method {
                Method::Route { cast_as: Some(method), .. } => {
                    tracing::info!(request_id, repeated, instance, host, "sent {method}")
                }
                _ => tracing::info!(request_id, repeated, instance, host, zone, "placed"),
            }
        }
        (None, _) => tracing::info!(request_id, repeated, placed, "placed"),
    }
}
