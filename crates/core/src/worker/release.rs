//! Ends claims on a caller's word: a release, a delete that is done, or a host that is down.

use super::context::Context;
use super::job::{Job, Next, Proposal, message_id};
use super::{Destination, reply};
use crate::api::HostDownReply;
use crate::ledger::{Cause, Ending, Op, Outcome, Verdict};
use crate::model::{Name, plain_id};
use crate::wire::{self, Forwarder, Method};

pub fn propose(job: &Job, cause: &Cause, cx: &Context) -> Next {
    let request = job.message.key;
    let earlier = if job.is_new { cx.ledger.outcome(request) } else { None };
    let ending = Ending { request, follows: earlier.map(|outcome| outcome.position), cause: cause.clone() };
    Next::Propose(Op::End(Box::new(ending)), Proposal::Release)
}

pub fn on_verdict(job: &mut Job, verdict: Verdict, cx: &Context) -> Next {
    match (verdict, cx.ledger.outcome(job.message.key)) {
        (Verdict::Held, Some(outcome)) => answer(outcome, job, cx),
        (Verdict::Repeat, Some(outcome)) if !job.is_new || !outcome.has_ended() => answer(outcome, job, cx),
        _ => job.start_over(),
    }
}

fn answer(outcome: &Outcome, job: &Job, cx: &Context) -> Next {
    let Method::End(cause) = &job.message.method else { unreachable!("only such a job proposes a release") };
    let request_id = &*job.message.request_id;
    if let Some(refused) = &outcome.refused {
        let mut messages = reply::messages::<()>(Err(&refused.to_error()), job, cx.config);
        if let Cause::Release { instance, .. } = cause {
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
        Cause::HostDown { host } => {
            let lost: Vec<Name> = outcome.slots.iter().map(|slot| plain_id(&slot.instance).into()).collect();
            tracing::warn!(request_id, host = &**host, ?lost, "an operator declared a host down");
            return reply::with(Ok(HostDownReply { host: host.clone(), lost }), job, cx);
        }
    }
    reply::with(Ok(()), job, cx)
}
