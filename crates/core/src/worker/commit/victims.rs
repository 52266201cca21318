//! Keeps a job's casts back until its victims are gone.
//!
//! The delivery stays in hand meanwhile, as the only copy of the request's secrets. If the worker goes, the next one
//! finds the outcome, and waits on.

use crate::ledger::{Outcome, Position, Stage};
use crate::worker::context::Context;
use crate::worker::job::{Job, Next};
use crate::worker::tree::Sender;

/// The outcome whose casts a job is keeping back.
#[derive(Debug, Clone, Copy)]
pub struct VictimWait {
    position: Position,
    is_first: bool,
}

/// Casts an outcome, unless that must wait.
pub fn cast_when_clear(outcome: &Outcome, is_first: bool, job: &mut Job, cx: &mut Context) -> Next {
    let must_wait = cx.ledger.awaits_victims(outcome);
    let mut orders = outcome.delegated.iter().flat_map(|delegated| delegated.orders());
    let will_take_long =
        must_wait || (outcome.stage() != Stage::Holding && orders.any(|(share, _)| share.evicts));
    if will_take_long && job.sender == Sender::Caller && !std::mem::replace(&mut job.build.has_replied, true)
    {
        for (to, body) in super::result::early_reply(outcome, job, cx) {
            cx.outbox.publish(to, body, None);
        }
    }
    if !must_wait {
        return super::cast(outcome, is_first, job, cx);
    }
    job.is_new = false;
    job.build.victim_wait = Some(VictimWait { position: outcome.position, is_first });
    Next::AwaitHold
}

/// Takes the step of a job that has been waiting. Returns `None` if its outcome has changed meanwhile.
pub fn resume(job: &mut Job, cx: &mut Context) -> Option<Next> {
    let VictimWait { position, is_first } = job.build.victim_wait.take()?;
    match cx.ledger.outcome(job.message.key).filter(|it| it.position == position && !it.is_open()) {
        Some(outcome) => Some(cast_when_clear(outcome, is_first, job, cx)),
        None => {
            job.build.owes_casts = true;
            None
        }
    }
}
