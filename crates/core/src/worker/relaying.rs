//! Makes a job of a post from another zone, and passes on the messages that are not this zone's to answer.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::answering::Messages;
use super::job::{Job, JobId, Opening, Sender};
use super::outbox::Owner;
use super::{Delivery, Destination, RejectedQueue, Worker};
use crate::ledger::{Answered, Op, Settlement, Verb};
use crate::model::{ApiError, ErrorClass, Name};
use crate::wire::{Hop, Method, OrderedShare, Reply, ZoneMessage};

impl Worker {
    /// The error is why the post belongs in the rejected queue.
    pub(super) fn receive(&self, post: ZoneMessage, job: &mut Job) -> Result<(), &'static str> {
        // The zone that had the failed host has noted the failure.
        (job.failure_noted, job.tour.parents) = (true, Vec::new());
        let may_be_afresh = std::mem::take(&mut job.afresh);
        let is_descending =
            matches!(post, ZoneMessage::Question(_) | ZoneMessage::Order { .. } | ZoneMessage::Relay { .. });
        match post {
            ZoneMessage::Question(question) => job.sender = Sender::Asker(question),
            ZoneMessage::Order { trail, verb, blob } => {
                job.come_by(trail)?;
                if let Method::RunInstance(request) = &mut job.message.method {
                    request.blob = blob.filter(|_| request.instances.len() == 1);
                }
                let settle = |how| Opening::Note(Op::Settle { request: job.message.key, follows: None, how });
                job.tour.opening = match verb {
                    Verb::Place => None,
                    Verb::Commit => Some(settle(Settlement::Commit)),
                    Verb::Cancel => Some(settle(Settlement::Cancel)),
                };
            }
            ZoneMessage::Answer { mut trail, account } => {
                let Some(Hop { child: zone, share: Some(OrderedShare { request, position, .. }), .. }) =
                    trail.pop()
                else {
                    unreachable!("a post's trail is checked as it is read")
                };
                job.come_by(trail)?;
                if request != job.message.key || !matches!(job.message.method, Method::RunInstance(_)) {
                    return Err(
                        "it is a child zone's answer about another request than the one that it holds",
                    );
                }
                let answered = Answered { request, zone, position, account };
                job.tour.opening = Some(Opening::Note(Op::Answered(Box::new(answered))));
            }
            ZoneMessage::Relay { trail, is_afresh } => {
                job.come_by(trail)?;
                (job.afresh, job.failure_noted) = (may_be_afresh && is_afresh, false);
            }
            ZoneMessage::RelayedReply { mut trail, results, replies } => {
                trail.pop();
                job.come_by(trail)?;
                let body = |raw: Box<RawValue>| Bytes::from(Box::<str>::from(raw).into_string());
                let mut messages: Messages =
                    results.into_iter().map(|raw| (Destination::Results, body(raw))).collect();
                if let Some((_, to)) = self.reachable(job.message.caller.as_ref()) {
                    messages.extend(replies.into_iter().map(|raw| (to.clone(), body(raw))));
                }
                job.tour.opening = Some(Opening::RelayedReply(messages));
            }
            ZoneMessage::Reschedule { parents, is_afresh } => {
                (job.tour.parents, job.afresh) = (parents, may_be_afresh && is_afresh);
            }
        }
        job.tour.veto = self.veto(&job.sender).filter(|_| is_descending);
        Ok(())
    }

    /// Deals with a post that cannot be read, or whose message cannot. Only a question may be dropped.
    pub(super) fn turn_away_post(
        &mut self,
        delivery: Delivery,
        post: Option<ZoneMessage>,
        failure: &ApiError,
    ) {
        let Some(ZoneMessage::Question(question)) = post else {
            tracing::error!("rejected a message from another zone: {}", failure.reason.as_str());
            let queue = if ZoneMessage::is_awaited(&delivery.body) {
                RejectedQueue::Kept
            } else {
                RejectedQueue::Bounded
            };
            return self.send_to_rejected(delivery, failure.reason.as_str().into(), queue);
        };
        let reply = Reply::to(&question, Err::<&(), _>(failure));
        self.acquit(&delivery);
        self.outbox.publish(
            Destination::Asker { delivery: delivery.tag },
            reply,
            Some(Owner::Rejection(delivery.tag)),
        );
    }

    fn veto(&self, sender: &Sender) -> Option<ApiError> {
        let (path, name) = (sender.path(), &self.zones.name);
        if path.contains(&self.ledger.zone_id()) {
            let reason =
                format!("the zones form a cycle: `{name}` is among its own descendants; mend zones.children");
            return Some(ApiError::new(ErrorClass::ZoneCycle, reason));
        }
        let most = self.zones.max_hops;
        (path.len() > most).then(|| {
            ApiError::new(
                ErrorClass::ZoneHopLimit,
                format!("zone `{name}` is more than {most} hops down; see zones.max_hops"),
            )
        })
    }

    /// Ends a job by passing its message to a child, which handles it as its own. Whatever the child
    /// would publish comes back here for the caller.
    pub(super) fn relay_to(&mut self, id: JobId, job: &mut Job, child: &Name) {
        let post = ZoneMessage::Relay { trail: self.trail_to(job, child, None), is_afresh: job.afresh };
        self.send_answer(id, job, vec![(Destination::Child { name: child.clone() }, post.around(&job.body))]);
    }

    /// Ends a reschedule's job by passing it up. The root plans it, so that it may change zones, and so
    /// that its result reaches whoever heard the first.
    pub(super) fn rebound(&mut self, id: JobId, job: &mut Job) {
        let mut parents = job.tour.parents.clone();
        let address = parents.pop().expect("the caller saw that it has a parent");
        let body = ZoneMessage::Reschedule { parents, is_afresh: job.afresh }.around(&job.body);
        self.send_answer(id, job, vec![(Destination::Parent { address }, body)]);
    }

    /// The job's own way here, and one leg more.
    pub(super) fn trail_to(&self, job: &Job, child: &Name, share: Option<OrderedShare>) -> Vec<Hop> {
        let (zone, address) = (self.ledger.zone_id(), self.zones.address(&self.topic));
        job.sender
            .trail()
            .iter()
            .cloned()
            .chain([Hop { zone, address, child: child.clone(), share }])
            .collect()
    }
}

/// Sends what is meant for a message's caller back the way that the message came.
pub fn readdress(job: &Job, mut messages: Messages) -> Messages {
    let is_for_caller = |to: &Destination| matches!(to, Destination::Results | Destination::Reply { .. });
    if job.sender == Sender::Caller {
        return messages;
    }
    let (mut results, mut replies) = (Vec::new(), Vec::new());
    for (to, body) in messages.extract_if(.., |(to, _)| is_for_caller(to)) {
        let list = if to == Destination::Results { &mut results } else { &mut replies };
        list.extend(serde_json::from_slice::<Box<RawValue>>(&body));
    }
    let trail = job.sender.trail();
    if let Some(hop) = trail.last().filter(|_| !results.is_empty() || !replies.is_empty()) {
        let echo = ZoneMessage::RelayedReply { trail: trail.to_vec(), results, replies };
        messages.push((Destination::Parent { address: hop.address.clone() }, echo.around(&job.body)));
    }
    messages
}
