//! Makes a job of a delivery, or puts it in a rejected queue.

use super::context::Context;
use super::job::{Job, Next, message_id};
use super::jobs::Jobs;
use super::outbox::Owner;
use super::permissions::{Denial, check_zone_message};
use super::{Delivery, Destination, RejectedQueue, quarantine, reply, tree};
use crate::model::{ApiError, ErrorClass, RequestKey, Role};
use crate::policy::Policy;
use crate::wire::{self, Caller, Message, Reply, Unreadable, ZoneMessage};

pub fn accept(delivery: Delivery, jobs: &mut Jobs, cx: &mut Context) {
    if delivery.role == Role::Nova {
        return accept_from_nova(delivery, jobs, cx);
    }
    let (from_zone, body) = match ZoneMessage::open(&delivery.body) {
        Ok(parts) => parts,
        Err(cause) => return reject_from_zone(delivery, None, &ApiError::invalid(cause), cx),
    };
    if let Err(denial) = check_zone_message(&delivery.role, from_zone.as_ref()) {
        return forbid(delivery, None, &denial, cx);
    }
    let message = match read(&body, cx.planner.policy()) {
        Ok(message) => message,
        Err(unreadable) if from_zone.is_none() => return reject(delivery, *unreadable, cx),
        Err(unreadable) => return reject_from_zone(delivery, from_zone, &unreadable.failure, cx),
    };
    let mut job = Box::new(Job::new(jobs.next_id(), delivery, body, message, cx.now));
    match from_zone.map_or(Ok(()), |from_zone| tree::receive(from_zone, &mut job, cx)) {
        Ok(()) => jobs.add(job),
        Err(cause) => jobs.proceed(job, Next::GiveUp(cause), cx),
    }
}

fn accept_from_nova(delivery: Delivery, jobs: &mut Jobs, cx: &mut Context) {
    // A shadow has copies, which are nova-scheduler's to answer.
    let answerable = |caller: Option<Caller>| caller.filter(|_| !cx.config.is_shadow);
    match wire::nova::read_message(&delivery.body) {
        Ok(message) => {
            let (id, body) = (jobs.next_id(), delivery.body.clone());
            let message = Message { caller: answerable(message.caller), ..message };
            jobs.add(Box::new(Job::new(id, delivery, body, message, cx.now)));
        }
        Err(unreadable) => {
            reject(delivery, Unreadable { caller: answerable(unreadable.caller), ..unreadable }, cx)
        }
    }
}

fn read(body: &[u8], policy: &Policy) -> Result<Message, Box<Unreadable>> {
    let mut message = wire::read_request(body)?;
    match message.measure(body, policy) {
        Ok(()) => Ok(message),
        Err(error) => Err(Box::new(message.turned_away(error))),
    }
}

pub fn reject(delivery: Delivery, unreadable: Unreadable, cx: &mut Context) {
    tracing::warn!(request_id = unreadable.request_id.as_deref(), "rejected a request: {}", unreadable.cause);
    tell_caller(&delivery, unreadable.caller.as_ref(), &unreadable.failure, cx);
    send_to_rejected(delivery, unreadable.cause, RejectedQueue::Bounded, cx);
}

/// Rejects a message that its sender may not send.
pub fn forbid(delivery: Delivery, caller: Option<&Caller>, denial: &Denial, cx: &mut Context) {
    let cause = denial.to_string();
    tracing::warn!(role = ?delivery.role, "rejected a message that its sender may not send: {cause}");
    tell_caller(&delivery, caller, &ApiError::new(ErrorClass::Forbidden, &*cause), cx);
    let queue = queue_for(&delivery);
    let to = Destination::Rejected { delivery: delivery.tag, cause, queue, is_forbidden: true };
    publish_rejection(delivery, to, cx);
}

/// Rejects another zone's message that cannot be read. Only a question may be dropped.
fn reject_from_zone(delivery: Delivery, from_zone: Option<ZoneMessage>, error: &ApiError, cx: &mut Context) {
    let Some(ZoneMessage::Question(question)) = from_zone else {
        tracing::error!("rejected a message from another zone: {}", error.reason);
        let queue = queue_for(&delivery);
        return send_to_rejected(delivery, error.reason.clone(), queue, cx);
    };
    quarantine::clear_count(&delivery, cx);
    let (to, reply) =
        (Destination::Asker { delivery: delivery.tag }, Reply::to(&question, Err::<&(), _>(error)));
    cx.outbox.publish(to, reply, Some(Owner::Rejection(delivery.tag)));
}

/// A zone that waits for an order or an answer does not send it again, so those are kept.
fn queue_for(delivery: &Delivery) -> RejectedQueue {
    if ZoneMessage::is_awaited(&delivery.body) { RejectedQueue::Kept } else { RejectedQueue::Bounded }
}

fn tell_caller(delivery: &Delivery, caller: Option<&Caller>, error: &ApiError, cx: &mut Context) {
    if let Some((caller, to)) = reply::address(caller, cx.config) {
        let unique_id = message_id(RequestKey::of(&delivery.body), 0, "/reply");
        cx.outbox.publish(to, caller.failure(error, unique_id), None);
    }
}

pub fn send_to_rejected(delivery: Delivery, cause: String, queue: RejectedQueue, cx: &mut Context) {
    let to = Destination::Rejected { delivery: delivery.tag, cause, queue, is_forbidden: false };
    publish_rejection(delivery, to, cx);
}

fn publish_rejection(delivery: Delivery, to: Destination, cx: &mut Context) {
    cx.metrics.stats.rejected += 1;
    quarantine::clear_count(&delivery, cx);
    cx.outbox.publish(to, delivery.body_to_keep(), Some(Owner::Rejection(delivery.tag)));
}
