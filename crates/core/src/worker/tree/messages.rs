//! Reads and writes the messages between zones: orders, answers, relays and reschedules.

use bytes::Bytes;
use foldhash::HashMap;
use serde_json::value::RawValue;

use super::Sender;
use crate::ledger::{
    Account, Answered, Cause, Delegated, HandBack, Meant, Op, Outcome, Reach, Remote, Settlement, Share,
    Stage, Verb, Verdict,
};
use crate::model::{ApiError, ErrorClass, Name};
use crate::wire::{Hop, Method, OrderedShare, ZoneMessage};
use crate::worker::context::Context;
use crate::worker::job::{Job, Messages, Next, Proposal, State, derived_key};
use crate::worker::schedule::has_more_steps;
use crate::worker::{Destination, commit, reply};

/// Makes a job what another zone's message says it is. The error is why it belongs in the rejected queue.
pub fn receive(message: ZoneMessage, job: &mut Job, cx: &Context) -> Result<(), &'static str> {
    // The zone that had the failed host has noted the failure.
    job.build.has_noted_failure = true;
    job.tree.parents.clear();
    let may_be_new = std::mem::take(&mut job.is_new);
    let is_from_above =
        matches!(message, ZoneMessage::Question(_) | ZoneMessage::Order { .. } | ZoneMessage::Relay { .. });
    let mut first_step = None;
    match message {
        ZoneMessage::Question(question) => job.sender = Sender::Asker(question),
        ZoneMessage::Order { trail, verb, blob } => {
            follow_trail(trail, job)?;
            if let Method::RunInstance(request) = &mut job.message.method {
                request.blob = if request.instances.len() == 1 { blob } else { None };
            }
            if verb != Verb::Place {
                let how = if verb == Verb::Commit { Settlement::Commit } else { Settlement::Cancel };
                let settle = Op::Settle { request: job.message.key, follows: None, how };
                job.tree.ends_hold = true;
                first_step = Some(Next::Propose(settle, Proposal::Outcome(None)));
            }
        }
        ZoneMessage::Answer { mut trail, account } => {
            job.tree.held_by = trail.last().filter(|_| account.is_held).cloned();
            let is_empty = account.placements.is_empty() && account.hand_back.is_none();
            let is_of_hold = |hop: &&Hop| hop.share.as_ref().is_some_and(|share| share.is_hold);
            job.tree.lost_by = trail.last().filter(|_| is_empty).filter(is_of_hold).cloned();
            let Some(Hop { child: zone, share: Some(OrderedShare { request, position, .. }), .. }) =
                trail.pop()
            else {
                unreachable!("an answer's trail is checked as it is read")
            };
            follow_trail(trail, job)?;
            if request != job.message.key || !matches!(job.message.method, Method::RunInstance(_)) {
                return Err("it is a child zone's answer about another request than the one that it holds");
            }
            let answered = Op::Answered(Box::new(Answered { request, zone, position, account }));
            first_step = Some(Next::Propose(answered, Proposal::ChildAnswer));
        }
        ZoneMessage::Relay { trail, is_new, key, may_be_late } => {
            if may_be_late && let Method::End(Cause::Release { meant, .. }) = &mut job.message.method {
                *meant = Meant::Earlier;
            }
            follow_trail(trail, job)?;
            match key.filter(|_| !job.message.has_unique_id) {
                // Copies may overtake each other, so it is their key that tells them from a new request.
                Some(key) => job.message.key = key,
                None => job.is_new = may_be_new && is_new,
            }
            job.build.has_noted_failure = false;
        }
        ZoneMessage::RelayedReply { mut trail, results, replies } => {
            trail.pop();
            follow_trail(trail, job)?;
            let body = |raw: Box<RawValue>| Bytes::from(Box::<str>::from(raw).into_string());
            let mut messages: Messages =
                results.into_iter().map(|raw| (Destination::Results, body(raw))).collect();
            if let Some((_, to)) = reply::address(job.message.caller.as_ref(), cx.config) {
                messages.extend(replies.into_iter().map(|raw| (to.clone(), body(raw))));
            }
            first_step = Some(Next::Reply(messages));
        }
        ZoneMessage::Reschedule { parents, is_new } => {
            job.tree.parents = parents;
            job.is_new = may_be_new && is_new;
        }
    }
    job.state = State::Received { first_step: first_step.map(Box::new) };
    if is_from_above {
        job.tree.veto = check_path(&job.sender, cx).err();
    }
    Ok(())
}

/// Makes it the job of whoever is at the end of a trail, and of the share that is named there.
fn follow_trail(trail: Vec<Hop>, job: &mut Job) -> Result<(), &'static str> {
    let Some(hop) = trail.last() else { return Ok(()) };
    if let Some(share) = &hop.share {
        let Method::RunInstance(request) = &mut job.message.method else {
            return Err("it is an order from another zone, and holds no run_instance");
        };
        share.narrow(request)?;
        job.message.key = share.key(&hop.child);
    }
    job.sender = Sender::Parent(trail);
    Ok(())
}

fn check_path(sender: &Sender, cx: &Context) -> Result<(), ApiError> {
    let (path, name, max_hops) = (sender.path(), &cx.config.zones.name, cx.config.zones.max_hops);
    if path.contains(&cx.ledger.zone_id()) {
        let reason =
            format!("the zones form a cycle: `{name}` is among its own descendants; mend zones.children");
        return Err(ApiError::new(ErrorClass::ZoneCycle, reason));
    }
    if path.len() > max_hops {
        let reason = format!("zone `{name}` is more than {max_hops} hops down; see zones.max_hops");
        return Err(ApiError::new(ErrorClass::ZoneHopLimit, reason));
    }
    Ok(())
}

/// Of the jobs that bring a request's answers, the one that brings the last goes on with the request.
pub fn on_answer_recorded(job: &Job, verdict: Verdict, cx: &mut Context) -> Next {
    let outcome = cx.ledger.outcome(job.message.key);
    // A commit that found nothing may have overtaken a copy of the order to hold, whose answer was then passed over.
    let has_missed_commit =
        verdict == Verdict::Held && outcome.is_some_and(|it| it.stage() == Stage::Committed);
    if let Some(hop) = job.tree.held_by.as_ref().or(job.tree.lost_by.as_ref().filter(|_| has_missed_commit)) {
        cancel_stray_hold(hop, job, cx);
    }
    match verdict {
        Verdict::Held if outcome.is_some_and(|outcome| has_more_steps(outcome, job)) => Next::Again,
        Verdict::Held if !outcome.is_some_and(Outcome::is_waiting) => {
            Next::Reply(commit::conclude(true, job, cx))
        }
        // The last worker to have it may have taken the next step, and died before all was sent.
        Verdict::Repeat if job.delivery.may_be_begun() => Next::Again,
        Verdict::Held | Verdict::Repeat => Next::Reply(Vec::new()),
        Verdict::Lost | Verdict::Diverged => {
            Next::GiveUp("it is a child zone's answer that is malformed, or is to no order of this zone")
        }
    }
}

/// A child that has lost its journal may hold room for an old order, which nothing else would ever end.
fn cancel_stray_hold(hop: &Hop, job: &Job, cx: &mut Context) {
    let Hop { child, share: Some(share), .. } = hop else { return };
    let delegated = cx.ledger.outcome(job.message.key).and_then(|outcome| outcome.delegated.as_deref());
    let is_child = cx.config.zones.children.iter().any(|it| it.name == *child);
    if is_child && !delegated.is_some_and(|delegated| delegated.is_under_way(child, share.position)) {
        let trail = job.sender.trail().iter().chain([hop]).cloned().collect();
        let order = ZoneMessage::Order { trail, verb: Verb::Cancel, blob: None };
        cx.outbox.publish(Destination::Child { name: child.clone() }, order.around(&job.body), None);
    }
}

/// Asks the journal to let a child have a message. Its copies may race, and must all go the same way.
pub fn propose_relay(zone: Name, job: &Job, cx: &Context) -> Next {
    let request = job.message.key;
    let follows = cx.ledger.outcome(request).map(|outcome| outcome.position);
    Next::Propose(Op::Relay { request, follows, zone }, Proposal::Relay)
}

pub fn on_relay_recorded(job: &mut Job, verdict: Verdict, cx: &Context) -> Next {
    match cx.ledger.outcome(job.message.key).and_then(Outcome::relayed_to) {
        Some(child) if verdict == Verdict::Held => relay(child, job, cx),
        _ => job.start_over(),
    }
}

/// Ends a job by passing its message to a child, which handles it as its own. Whatever the child would
/// publish comes back here for the caller.
pub fn relay(child: &Name, job: &Job, cx: &Context) -> Next {
    let may_be_late = match &job.message.method {
        Method::End(Cause::Release { meant: Meant::Earlier, .. }) => true,
        Method::End(Cause::Release { meant: Meant::Unnamed, instance, host: None, .. }) => {
            cx.ledger.awaits_release(instance)
        }
        _ => false,
    };
    let (request, address) = (job.message.key, cx.config.zones.address(&cx.config.topic));
    let key = cx.ledger.outcome(request).map(|outcome| derived_key(request, outcome.position, &address));
    let trail = trail_to(child, None, job, cx);
    let relay = ZoneMessage::Relay { trail, is_new: job.is_new, key, may_be_late };
    Next::Reply(vec![(Destination::Child { name: child.clone() }, relay.around(&job.body))])
}

/// Ends a reschedule's job by passing it up. The root plans it, so that it may change zones, and so that
/// its result reaches whoever heard the first.
pub fn reschedule_above(job: &Job) -> Next {
    let mut parents = job.tree.parents.clone();
    let address = parents.pop().expect("the caller saw that it has a parent");
    let body = ZoneMessage::Reschedule { parents, is_new: job.is_new }.around(&job.body);
    Next::Reply(vec![(Destination::Parent { address }, body)])
}

/// Writes the orders that children have yet to answer.
pub fn orders(delegated: &Delegated, job: &Job, cx: &Context) -> Messages {
    let (request, _) = job.placing();
    let places: HashMap<&Name, usize> =
        request.instances.iter().enumerate().map(|(at, instance)| (instance, job.launch_index(at))).collect();
    let returned = cx.ledger.outcome(job.message.key).into_iter().flat_map(|outcome| &outcome.returned);
    let own_attempts = returned.map(|slot| slot.attempt).max().unwrap_or(0);
    let order = |(share, verb): (&Share, _)| {
        if !cx.config.zones.children.iter().any(|child| child.name == share.zone) {
            let zone = &share.zone;
            return job
                .rejection(format!("it was handed to zone `{zone}`, which is no longer in zones.children"));
        }
        let mut indices: Vec<usize> =
            share.instances.iter().filter_map(|id| places.get(id).copied()).collect();
        indices.sort_unstable();
        let ordered = OrderedShare {
            request: job.message.key,
            position: share.position,
            indices,
            min_count: share.min_count,
            is_hold: share.is_hold,
            evicts: share.evicts,
            attempts: own_attempts.max(delegated.attempts).max(request.retry.attempts),
        };
        let trail = trail_to(&share.zone, Some(ordered), job, cx);
        let order = ZoneMessage::Order { trail, verb, blob: job.tree.child_blob.clone() };
        (Destination::Child { name: share.zone.clone() }, order.around(&job.body))
    };
    delegated.orders().map(order).collect()
}

/// Writes the answer to the parent's order.
pub fn answer_parent(outcome: &Outcome, placements: Vec<Remote>, unplaced: &[&Name], job: &Job) -> Messages {
    let (request_id, trail) = (&*job.message.request_id, job.sender.trail().to_vec());
    let is_held = outcome.stage() == Stage::Holding;
    let (placed, held) = (placements.len(), is_held.then_some(true));
    let hand_back = hand_back(outcome, unplaced);
    match &hand_back {
        Some(it) => tracing::info!(request_id, placed, held, "handed back to the parent: {}", it.reason),
        None => tracing::info!(request_id, placed, held, "answered the parent"),
    }
    let address = trail.last().expect("an order has a trail").address.clone();
    let answer = ZoneMessage::Answer { trail, account: Account { is_held, placements, hand_back } };
    vec![(Destination::Parent { address }, answer.around(&job.body))]
}

/// Says why instances go back to the parent, and what it may still try.
fn hand_back(outcome: &Outcome, unplaced: &[&Name]) -> Option<HandBack> {
    let refused = outcome.refused.as_ref().filter(|_| !unplaced.is_empty())?;
    let returned = outcome.returned.iter().filter(|slot| unplaced.contains(&&slot.instance));
    let below = outcome.delegated.iter().map(|delegated| delegated.attempts);
    let attempts = returned.map(|slot| slot.attempt).chain(below).max().unwrap_or(0);
    let reach = match refused.error {
        ErrorClass::InstanceExists | ErrorClass::InvalidBlob => Reach::Tree,
        // This zone would offer that child's room again, and each level would multiply the rounds.
        _ if outcome.delegated.as_deref().is_some_and(Delegated::shuns_any) => Reach::Zone,
        // A host without a queue would be offered again, and use up the attempts that are left.
        ErrorClass::NoValidHost | ErrorClass::InstanceLimitExceeded if attempts == 0 => Reach::Now,
        _ => Reach::Zone,
    };
    Some(HandBack {
        reach,
        error: refused.error,
        reason: refused.reason.clone(),
        attempts,
        cause: refused.cause,
    })
}

/// The job's own way here, and one hop more.
fn trail_to(child: &Name, share: Option<OrderedShare>, job: &Job, cx: &Context) -> Vec<Hop> {
    let (zone, address) = (cx.ledger.zone_id(), cx.config.zones.address(&cx.config.topic));
    let mut trail = job.sender.trail().to_vec();
    trail.push(Hop { zone, address, child: child.clone(), share });
    trail
}
