//! Carries out what the journal has decided: the casts, then the result and the reply, then the
//! acknowledgement. Each waits for the broker to confirm the one before, so a crash can repeat a
//! message but never lose one, and no result names a host that its cast did not reach.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::deciding::detours;
use super::job::{Answer, Job, JobId, Sender, message_id};
use super::outbox::Owner;
use super::permissions::Denial;
use super::relaying::readdress;
use super::scribe::Waiter;
use super::{Command, Delivery, DeliveryTag, Destination, RejectedQueue, Worker};
use crate::ledger::{Cause, Op, Outcome, Slot};
use crate::model::{ApiError, ErrorClass, Name, Request, RequestKey, plain_id};
use crate::wire::{self, Caller, Cast, Forwarder, Limits, Method, Place, Unreadable, ZoneMessage};

pub type Messages = Vec<(Destination, Bytes)>;

impl Worker {
    /// Sends the casts of a job's outcome, and prepares its answer.
    pub(super) fn cast(&mut self, id: JobId, job: &mut Job, is_first: bool) {
        let (request, _) = job.message.method.placing().expect("only such a job has a verdict");
        let ledger = &self.ledger;
        let outcome = ledger.outcome(job.message.key).expect("its verdict was just given");
        let forwarder = Forwarder::new(&job.body);
        let places: HashMap<&Name, usize> = request.instances.iter().zip(0..).collect();
        let placed = outcome.slots.iter().filter_map(|slot| Some((*places.get(&slot.instance)?, slot)));
        for (at, slot) in placed.filter(|(_, slot)| ledger.warrants(outcome, slot)) {
            // An earlier attempt's casts are out.
            if !is_first || slot.position == outcome.position || job.tour.owes_casts {
                let body = self.cast_body(&forwarder, job, request, outcome, (job.launch_index(at), slot));
                // A running guest is sent on its way by the host that has it.
                let is_live = request.journey.as_ref().is_some_and(|journey| journey.is_live);
                let actor = ledger.host(outcome.source.filter(|_| is_live).unwrap_or(slot.host));
                let to = Destination::Host { topic: actor.topic.clone(), host: actor.name.clone() };
                self.outbox.publish(to, body, Some(Owner::Cast { job: id, instance: slot.instance.clone() }));
                self.stats.placed += u64::from(is_first);
                job.unconfirmed += 1;
            }
        }
        let position = outcome.position;
        let messages = self.conclusion(job, &forwarder, is_first);
        (job.afresh, job.tour.owes_casts) = (false, false);
        if job.unconfirmed == 0 {
            self.send_answer(id, job, messages);
        } else {
            job.answer = Some(Answer { position, is_first, returned: Vec::new(), messages });
        }
    }

    pub(super) fn cast_confirmed(&mut self, id: JobId, returned: Option<Name>) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        job.unconfirmed -= 1;
        let mut answer = job.answer.take().expect("a job with casts out has its answer ready");
        if let Some(instance) = returned {
            let request_id = &*job.message.request_id;
            tracing::warn!(
                request_id,
                instance = plain_id(&instance),
                "a cast came back: its host has no queue"
            );
            answer.returned.extend(answer.is_first.then_some(instance));
        }
        if job.unconfirmed > 0 {
            job.answer = Some(answer);
        } else if answer.returned.is_empty() {
            self.send_answer(id, &mut job, answer.messages);
        } else {
            for instance in answer.returned.drain(..) {
                self.stats.placed -= 1;
                self.scribe.append(
                    &Op::Returned { request: job.message.key, position: answer.position, instance },
                    Waiter::Nobody,
                );
            }
            self.scribe.mark(Waiter::Job(id));
            job.answer = Some(answer);
        }
        self.keep_or_finish(id, job);
    }

    /// Tells of a release or a delete, or of what was lost with a host.
    pub(super) fn tell_ending(&mut self, id: JobId, job: &mut Job) {
        let Method::End(cause) = &job.message.method else { unreachable!("the caller matched it") };
        let request_id = &*job.message.request_id;
        let outcome = self.ledger.outcome(job.message.key).expect("its verdict was just given");
        let result = match (cause, &outcome.refused) {
            (_, Some(refused)) => Err(ApiError::new(refused.error, &*refused.reason)),
            (Cause::Release { instance, host, .. }, None) => {
                tracing::info!(request_id, instance = plain_id(instance), host = host.as_deref(), "released");
                Ok(Value::Null)
            }
            (Cause::Deleted { instance, host, .. }, None) => {
                tracing::info!(request_id, instance = &**instance, host = &**host, "deleted");
                Ok(Value::Null)
            }
            (Cause::HostDown { host }, None) => {
                let lost: Vec<&str> = outcome.slots.iter().map(|slot| plain_id(&slot.instance)).collect();
                tracing::warn!(request_id, host = &**host, ?lost, "an operator declared a host down");
                Ok(json!({"host": host, "lost": lost}))
            }
        };
        let mut messages = self.replies(job, result.as_ref());
        if let (Cause::Release { instance, .. }, Err(failure)) = (cause, &result) {
            // A cast has no other way to hear of it.
            let refusal = wire::Outcome {
                request_id,
                unplaced: vec![instance],
                error: Some(failure.class),
                reason: Some(failure.reason.as_str()),
                ..wire::Outcome::default()
            };
            let unique_id = message_id(job.message.key, outcome.position, "/result");
            messages.insert(0, (Destination::Results, Forwarder::new(&job.body).result(&refusal, unique_id)));
        }
        self.send_answer(id, job, messages);
    }

    /// Ends a job that casts nothing, with a reply if it was a call.
    pub(super) fn reply<T: Serialize>(&mut self, id: JobId, job: &mut Job, result: Result<&T, &ApiError>) {
        let replies = self.replies(job, result);
        self.send_answer(id, job, replies);
    }

    pub(super) fn send_answer(&mut self, id: JobId, job: &mut Job, messages: Messages) {
        job.is_answered = true;
        for (to, body) in readdress(job, messages) {
            self.outbox.publish(to, body, Some(Owner::Answer(id)));
            job.unconfirmed += 1;
        }
    }

    /// Only a message to the parent or to a node can come back.
    pub(super) fn answer_confirmed(&mut self, id: JobId, returned: bool) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        job.unconfirmed -= 1;
        // A node that has lost its queue asks again when it has a new one.
        let returned = returned && !matches!(job.message.method, Method::Node(_));
        if returned && !std::mem::take(&mut job.tour.parents).is_empty() {
            tracing::warn!(
                request_id = &*job.message.request_id,
                "no parent listens, so a reschedule stays in this zone"
            );
            job.is_answered = false;
            self.runnable.insert(id);
        } else if returned {
            self.give_up(id, &mut job, "it came from a parent zone that has no queue for the answer");
        }
        self.keep_or_finish(id, job);
    }

    /// Ends a job in the rejected queue, and tells nobody: another copy of its request may yet be answered.
    pub(super) fn give_up(&mut self, id: JobId, job: &mut Job, cause: &str) {
        self.stats.rejected += 1;
        self.send_answer(id, job, vec![job.rejection(cause.into())]);
    }

    /// Puts back a job that was taken out to be worked on, or acknowledges it if all is done.
    pub(super) fn keep_or_finish(&mut self, id: JobId, job: Box<Job>) {
        let is_confirmed = job.unconfirmed == 0;
        let is_confirmed = is_confirmed || crate::ledger::sabotage::Sabotage::WaitForConfirms.is_on();
        if job.is_answered && is_confirmed {
            if job.message.method.placing().is_some() {
                self.latencies.add(self.clock.saturating_sub(job.arrived_at));
            }
            self.acquit(&job.delivery);
            self.acknowledge(job.delivery.tag);
        } else {
            self.jobs.insert(id, job);
        }
    }

    pub(super) fn acknowledge(&mut self, tag: DeliveryTag) {
        self.resends.forget(tag);
        self.outbox.push(Command::Acknowledge(tag));
    }

    pub(super) fn reject(&mut self, delivery: Delivery, unreadable: Unreadable) {
        tracing::warn!(
            request_id = unreadable.request_id.as_deref(),
            "rejected a request: {}",
            unreadable.cause
        );
        self.tell_failure(&delivery, unreadable.caller.as_ref(), &unreadable.failure);
        self.send_to_rejected(delivery, unreadable.cause, RejectedQueue::Bounded);
    }

    /// Turns away a message that its sender may not send.
    pub(super) fn forbid(&mut self, delivery: Delivery, caller: Option<&Caller>, denial: &Denial) {
        let cause = denial.to_string();
        tracing::warn!(role = ?delivery.role, "rejected a message that its sender may not send: {cause}");
        self.tell_failure(&delivery, caller, &ApiError::new(ErrorClass::Forbidden, &cause));
        // A parent whose account is misnamed would not send its order again.
        let queue = if ZoneMessage::is_awaited(&delivery.body) {
            RejectedQueue::Kept
        } else {
            RejectedQueue::Bounded
        };
        let to = Destination::Rejected { delivery: delivery.tag, cause, queue, is_forbidden: true };
        self.publish_rejection(delivery, to);
    }

    fn tell_failure(&mut self, delivery: &Delivery, caller: Option<&Caller>, failure: &ApiError) {
        if let Some((caller, to)) = self.reachable(caller) {
            let unique_id = message_id(RequestKey::of(&delivery.body), 0, "/reply");
            self.outbox.publish(to, caller.failure(failure, unique_id), None);
        }
    }

    pub(super) fn send_to_rejected(&mut self, delivery: Delivery, cause: String, queue: RejectedQueue) {
        let to = Destination::Rejected { delivery: delivery.tag, cause, queue, is_forbidden: false };
        self.publish_rejection(delivery, to);
    }

    fn publish_rejection(&mut self, delivery: Delivery, to: Destination) {
        self.stats.rejected += 1;
        self.acquit(&delivery);
        self.outbox.publish(to, delivery.body, Some(Owner::Rejection(delivery.tag)));
    }

    pub(super) fn send_heartbeats(&mut self, now: Duration) {
        while let Some(&(due, id)) = self.heartbeats.first() {
            let waiting = self.jobs.get(&id).filter(|job| !job.is_answered);
            if waiting.is_some() && due > now {
                break;
            }
            self.heartbeats.pop_first();
            if let Some(job) = waiting
                && let Some((caller, to)) = self.reachable(job.message.caller.as_ref())
            {
                let unique_id = message_id(job.message.key, now.as_millis() as u64, "/heartbeat");
                self.outbox.publish(to, caller.heartbeat(unique_id), None);
                self.heartbeats.extend(caller.heartbeat_every().map(|every| (now + every, id)));
            }
        }
    }

    fn cast_body(
        &self,
        forwarder: &Forwarder,
        job: &Job,
        request: &Request,
        outcome: &Outcome,
        (index, slot): (usize, &Slot),
    ) -> Bytes {
        let ledger = &self.ledger;
        let view = self.planner.view(&self.ledger).host(slot.host);
        let host = view.view.host;
        let mut retry = request.retry.clone();
        retry.attempts = slot.attempt;
        retry
            .hosts
            .extend(detours(ledger, outcome.returned.iter().filter(|back| back.position < slot.position)));
        retry.hosts.push(host.as_tried());
        let parents: Vec<&str> = job.sender.trail().iter().map(|hop| &*hop.address).collect();
        let cast = Cast {
            parents: &parents,
            instance: plain_id(&slot.instance),
            index,
            host: &host.name,
            node: host.profile.accepts_node.then(|| &**host.node_name()),
            limits: Limits::of(&view),
            retry: (self.planner.policy().max_attempts > 1).then_some(&retry),
            place: Place::at(slot.position),
            unique_id: message_id(job.message.key, slot.position, &slot.instance),
        };
        match &job.message.method {
            Method::RunInstance(_) => forwarder.run_instance(&cast),
            other => wire::relay(&job.body, other, &cast),
        }
    }

    pub(super) fn replies<T: Serialize>(&self, job: &Job, result: Result<&T, &ApiError>) -> Messages {
        if let Sender::Asker(question) = &job.sender {
            return vec![(
                Destination::Asker { delivery: job.delivery.tag },
                wire::Reply::to(question, result),
            )];
        }
        let Some((caller, to)) = self.reachable(job.message.caller.as_ref()) else { return Vec::new() };
        let unique_id = message_id(job.message.key, 0, "/reply");
        let bodies = match result {
            Ok(result) => caller.success(result, unique_id),
            Err(failure) => vec![caller.failure(failure, unique_id)],
        };
        bodies.into_iter().map(|body| (to.clone(), body)).collect()
    }

    /// Where a caller's replies go. Never to one of the zone's own queues: a caller could use that
    /// to write where it has no permission.
    pub(super) fn reachable<'a>(&self, caller: Option<&'a Caller>) -> Option<(&'a Caller, Destination)> {
        let caller = caller?;
        let queue = caller.queue();
        (!self.is_ours(queue)).then(|| (caller, Destination::Reply { queue: queue.clone() }))
    }

    /// Whether a name is the zone's topic, or lies under it.
    pub(super) fn is_ours(&self, name: &str) -> bool {
        name.strip_prefix(&*self.topic).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}
