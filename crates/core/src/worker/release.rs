//! Ends claims on a caller's word: a release, a delete that is done, a move that is cancelled, or a host that
//! is down.

use super::context::Context;
use super::job::{Job, Next, Proposal, State, message_id};
use super::{Destination, reply};
use crate::api::{HOST_DOWN_TIME, HostDownReply, NameAndFlavor};
use crate::ledger::{Cause, Ending, Ledger, MoveState, Op, Outcome, Verdict};
use crate::model::{Access, LabelsRef, Name, Role, is_default, plain_id};
use crate::wire::{self, Forwarder, Method};

pub fn propose(job: &Job, cause: &Cause, cx: &Context) -> Next {
    let request = job.message.key;
    if let (State::Appended, Some(outcome)) = (&job.state, cx.ledger.outcome(request)) {
        return answer(outcome, job, cx);
    }
    let earlier = cx.ledger.outcome(request).filter(|outcome| job.is_new || outcome.relayed_to().is_some());
    let mut cause = cause.clone();
    // Only a node may end a move with no context, so any other sender is held to the instance's owner.
    if let Cause::Release { instance, access: access @ Access::Unowned, .. } = &mut cause
        && job.delivery.role == Role::Api
        && cx.ledger.project_of(instance).is_some()
    {
        *access = Access::Tenant { project: None };
    }
    let ending = Ending { request, follows: earlier.map(|outcome| outcome.position), cause };
    Next::Propose(Op::End(Box::new(ending)), Proposal::Release)
}

pub fn on_verdict(job: &mut Job, verdict: Verdict, cx: &Context) -> Next {
    let outcome = match (verdict, cx.ledger.outcome(job.message.key)) {
        (Verdict::Held, Some(outcome)) => outcome,
        (Verdict::Repeat, Some(outcome)) if outcome.relayed_to().is_some() => return job.start_over(),
        (Verdict::Repeat, Some(outcome)) if !job.is_new || !outcome.has_ended() => outcome,
        _ => return job.start_over(),
    };
    job.state = State::Appended;
    answer(outcome, job, cx)
}

fn answer(outcome: &Outcome, job: &Job, cx: &Context) -> Next {
    let Method::End(cause) = &job.message.method else { unreachable!("only such a job proposes a release") };
    let request_id = &*job.message.request_id;
    if let Some(refused) = &outcome.refused {
        let mut messages = reply::messages::<()>(Err(&refused.to_error()), job, cx.config);
        if let Cause::Release { instance, .. } | Cause::CancelMove { instance, .. } = cause {
            // A cast has no other way to hear of the refusal.
            let result = wire::Outcome {
                request_id,
                unplaced: vec![instance],
                error: Some(refused.error),
                reason: Some(&refused.reason),
                ..wire::Outcome::default()
            };
            let unique_id = message_id(job.message.key, outcome.position, "/result");
            messages.insert(0, (Destination::Results, Forwarder::new(&job.body).result(&result, unique_id)));
        }
        return Next::Reply(messages);
    }
    match cause {
        Cause::Release { instance, host, .. } => {
            tracing::info!(request_id, instance = plain_id(instance), host = host.as_deref(), "released");
        }
        Cause::Deleted { instance, host, .. } => {
            tracing::info!(request_id, instance = &**instance, host = &**host, "deleted");
        }
        Cause::CancelMove { instance, .. } => {
            tracing::info!(request_id, instance = &**instance, "cancelled a move")
        }
        Cause::HostDown { host, .. } => return answer_host_down(host, outcome, job, cx),
    }
    reply::with(Ok(()), job, cx)
}

/// The other end of a move needs a moment to say whether it has the guest.
fn answer_host_down(host: &Name, outcome: &Outcome, job: &Job, cx: &Context) -> Next {
    let (mut lost, mut undecided) = (Vec::new(), Vec::new());
    for slot in &outcome.slots {
        let id = Name::from(plain_id(&slot.instance));
        let was_moving = !cx.ledger.host(slot.host).name.eq_ignore_ascii_case(host);
        let state = cx.ledger.moves().get(&id).map(|it| it.state);
        let is_deleted = cx.ledger.deleted_at(&id, &cx.ledger.host(slot.host).name).is_some();
        let is_lost = cx.ledger.failed_instance(&id).is_some() || cx.ledger.is_evacuating(&id);
        if was_moving && !is_deleted && state.is_some_and(MoveState::is_undecided) {
            undecided.push(id);
        } else if !was_moving || is_lost {
            lost.push(id);
        }
    }
    if !undecided.is_empty() && cx.now < job.arrived_at + HOST_DOWN_TIME {
        return Next::Postpone;
    }
    let request_id = &*job.message.request_id;
    tracing::warn!(request_id, host = &**host, ?lost, ?undecided, "an operator declared a host down");
    let details = lost.iter().chain(&undecided).map(|id| (id.clone(), name_and_flavor(id, cx.ledger)));
    let details = details.filter(|(_, details)| !is_default(details)).collect();
    reply::with(Ok(HostDownReply { host: host.clone(), lost, undecided, details }), job, cx)
}

fn name_and_flavor(id: &str, ledger: &Ledger) -> NameAndFlavor {
    let of_guest = || ledger.host(ledger.view().home(id, &[])?).guest(id)?.labels.as_ref();
    let failed = ledger.evacuee(id).or_else(|| ledger.failed_instance(id));
    let labels = LabelsRef::of(failed.and_then(|failed| failed.labels.as_ref()).or_else(of_guest));
    NameAndFlavor { name: labels.name.map(Name::from), flavor: labels.flavor.map(Name::from) }
}
