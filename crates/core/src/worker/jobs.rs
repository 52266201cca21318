//! The jobs in hand. Every change of a job's state that sends or waits is made here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::context::Context;
use super::hold_waits::HoldWaits;
use super::job::{Job, JobId, Messages, Next, PendingReply, Proposal, State, message_id};
use super::journal::Waiter;
use super::outbox::{Outbox, Owner, Sent};
use super::resends::{Resends, must_arrive, recipient};
use super::tree::Sender;
use super::{Command, DeliveryTag, Destination, commit, intake, quarantine, reply};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Intent, Op};
use crate::model::{Name, plain_id};
use crate::plan::Plan;
use crate::wire::node::NodeCall;
use crate::wire::nova::NovaMessage;
use crate::wire::{Caller, Method};

const POSTPONEMENT: Duration = Duration::from_millis(100);

/// One of Nova's calls that takes longer is waiting for a service, perhaps for minutes.
const LONGEST_NOVA_TRIAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Jobs {
    by_id: BTreeMap<JobId, Box<Job>>,
    last_id: JobId,
    /// The jobs that can take a step. The oldest is first, so one that lost a race goes ahead of newer ones.
    runnable: BTreeSet<JobId>,
    postponed: BTreeSet<(Duration, JobId)>,
    /// When a caller must next hear that its call is alive.
    heartbeats: BTreeSet<(Duration, JobId)>,
    resends: Resends,
    hold_waits: HoldWaits,
}

impl Jobs {
    pub fn next_id(&mut self) -> JobId {
        self.last_id += 1;
        self.last_id
    }

    pub fn add(&mut self, job: Box<Job>) {
        if job.sender == Sender::Caller
            && let Some(period) = job.message.caller.as_ref().and_then(Caller::heartbeat_every)
        {
            self.heartbeats.insert((job.arrived_at + period, job.id));
        }
        self.runnable.insert(job.id);
        self.by_id.insert(job.id, job);
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: JobId) -> Option<&mut Job> {
        self.by_id.get_mut(&id).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Job> {
        self.by_id.values().map(Box::as_ref)
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Whether nothing is in hand but what waits for a full queue, which may take minutes, or for the end of
    /// a hold, which may take a message that has yet to be let in.
    pub fn is_idle(&self, outbox: &Outbox) -> bool {
        self.iter().all(|job| self.is_parked(job)) && !outbox.is_rejecting()
    }

    /// Whether a message may now be tried as if alone. Those that wait their turn get no heartbeats, and Nova's
    /// may hold the very threads of the conductor that the call in hand waits for.
    pub fn allows_trial(&self, cx: &Context) -> bool {
        let is_slow_call = |job: &Job| {
            matches!(job.message.method, Method::Nova(_)) && cx.now >= job.arrived_at + LONGEST_NOVA_TRIAL
        };
        self.iter().all(|job| self.is_parked(job) || is_slow_call(job)) && !cx.outbox.is_rejecting()
    }

    fn is_parked(&self, job: &Job) -> bool {
        self.resends.has(job.delivery.tag) || self.awaits_hold(job)
    }

    fn awaits_hold(&self, job: &Job) -> bool {
        self.hold_waits.has(job.id) && matches!(job.state, State::Ready)
    }

    /// Whether a job that lacks room may put off its refusal.
    pub fn may_await_hold(&self, job: &Job, cx: &Context) -> bool {
        self.hold_waits.allows(job.id, cx.config.prefetch, cx.now)
    }

    /// Estimates the size of the casts of the jobs that wait for the journal or for confirms.
    pub fn cast_bytes_in_flight(&self) -> usize {
        let in_flight = self.iter().filter(|job| !self.runnable.contains(&job.id) && !self.awaits_hold(job));
        in_flight.map(Job::cast_bytes).sum()
    }

    /// Ends all jobs, and returns the plans that the planner holds for them.
    pub fn into_claims(self) -> impl Iterator<Item = Box<Plan>> {
        self.by_id.into_values().filter_map(|job| match job.state {
            State::Proposing(Proposal::Outcome(claim)) => claim,
            _ => None,
        })
    }

    pub fn wake(&mut self, id: JobId) {
        self.runnable.insert(id);
    }

    /// Wakes a job now that the ledger has caught up with what it appended.
    pub fn wake_synced(&mut self, id: JobId) {
        if let Some(job) = self.by_id.get_mut(&id) {
            job.is_synced = true;
            self.runnable.insert(id);
        }
    }

    pub fn oldest_runnable(&self) -> Option<JobId> {
        self.runnable.first().copied()
    }

    pub fn pop_runnable(&mut self) -> Option<Box<Job>> {
        let id = self.runnable.pop_first()?;
        Some(self.by_id.remove(&id).expect("a runnable job is in hand"))
    }

    /// Takes a job out to be worked on. [`Self::proceed`] puts it back.
    pub fn take(&mut self, id: JobId) -> Option<Box<Job>> {
        self.runnable.remove(&id);
        self.by_id.remove(&id)
    }

    /// Takes out a job whose verdict has come, with what it had proposed.
    pub fn take_proposer(&mut self, id: JobId) -> Option<(Box<Job>, Proposal)> {
        let mut job = self.by_id.remove(&id)?;
        let State::Proposing(proposal) = std::mem::replace(&mut job.state, State::Ready) else {
            unreachable!("only a job that has proposed waits for a verdict")
        };
        Some((job, proposal))
    }

    /// Does what a job's step asks for, and puts the job back unless it is done.
    pub fn proceed(&mut self, mut job: Box<Job>, next: Next, cx: &mut Context) {
        let id = job.id;
        let has_replied = matches!((&job.state, &next), (State::Replying { .. }, Next::Wait));
        match next {
            Next::Again | Next::Blocked => self.wake(id),
            Next::Sync => cx.journal.sync(Waiter::Job(id)),
            Next::Append(op) => cx.journal.append(&op, Waiter::Job(id)),
            Next::Postpone => {
                job.tree.forget_offers();
                self.postponed.insert((cx.now + POSTPONEMENT, id));
            }
            Next::AwaitHold => self.await_hold(&mut job, cx),
            Next::Wait => {}
            Next::Propose(op, proposal) => {
                cx.journal.append(&op, Waiter::Verdict(id));
                job.state = State::Proposing(proposal);
            }
            Next::Cast(casts, reply) if casts.is_empty() => {
                let next = after_casts(&mut job, reply, cx);
                return self.proceed(job, next, cx);
            }
            Next::Cast(casts, reply) => {
                job.state = State::Casting { unconfirmed: casts.len(), reply };
                for (instance, to, body) in casts {
                    let Destination::Host { host, .. } = to.clone() else {
                        unreachable!("a cast is for a host")
                    };
                    cx.outbox.publish(to, body, Some(Owner::Cast { job: id, instance, host }));
                }
            }
            Next::Reply(messages) => send_reply(&mut job, messages, cx),
            Next::Reject(error) if job.sender == Sender::Caller => {
                self.hold_waits.forget(id);
                return intake::reject(job.delivery, job.message.turned_away(error), cx);
            }
            Next::Reject(error) => {
                // The caller is in another zone.
                let replies = reply::messages::<()>(Err(&error), &job, cx.config);
                send_reply(&mut job, replies, cx);
                if matches!(job.state, State::Replying { unconfirmed: 0 }) {
                    give_up(&mut job, &error.reason, cx);
                }
            }
            Next::GiveUp(cause) => give_up(&mut job, cause, cx),
            Next::Forbid(denial) => {
                return intake::forbid(job.delivery, job.message.caller.as_ref(), &denial, cx);
            }
        }
        match job.state {
            State::Replying { unconfirmed } if unconfirmed == 0 || Sabotage::WaitForConfirms.is_on() => {
                self.finish(&job, has_replied, cx);
            }
            _ => drop(self.by_id.insert(id, job)),
        }
    }

    fn await_hold(&mut self, job: &mut Job, cx: &mut Context) {
        if !self.hold_waits.has(job.id) {
            // Other messages go on beside it from now on, so a crash must count as no trial of this one.
            quarantine::clear_count(&job.delivery, cx);
            if self.hold_waits.add(job.id, cx.config.prefetch, cx.now) {
                cx.outbox.push(Command::RenewPrefetch);
            }
        }
        job.tree.forget_offers();
        self.postponed.insert((cx.now + self.hold_waits.pause(job.id, cx.now), job.id));
    }

    fn finish(&mut self, job: &Job, has_replied: bool, cx: &mut Context) {
        self.hold_waits.forget(job.id);
        let method = &job.message.method;
        if method.placing().is_some() || matches!(method, Method::Nova(NovaMessage::Select(_))) {
            cx.metrics.latencies.add(cx.now.saturating_sub(job.arrived_at));
        }
        quarantine::clear_count(&job.delivery, cx);
        if job.build.has_sent_result && cx.ledger.wait_queue().get(job.message.key).is_some() {
            cx.journal.append(&Op::WaitEnded(job.message.key), Waiter::Nobody);
        }
        if has_replied {
            // The archive was confirmed before the reply was.
            return self.acknowledge(job.delivery.tag, cx);
        }
        self.resends.forget(job.delivery.tag);
        cx.outbox.defer_acknowledgement(job.delivery.tag);
    }

    pub fn acknowledge(&mut self, tag: DeliveryTag, cx: &mut Context) {
        self.resends.forget(tag);
        cx.outbox.push(Command::Acknowledge(tag));
    }

    /// `returned` is the instance and the host of a cast that found no queue.
    pub fn on_cast_confirmed(&mut self, id: JobId, returned: Option<(Name, Name)>, cx: &mut Context) {
        let Some(job) = self.by_id.get_mut(&id) else { return };
        let State::Casting { unconfirmed, reply } = &mut job.state else {
            unreachable!("a job casts until its last cast is confirmed")
        };
        *unconfirmed -= 1;
        if let Some((instance, host)) = returned {
            let request_id = &*job.message.request_id;
            tracing::warn!(
                request_id,
                instance = plain_id(&instance),
                "a cast came back: its host has no queue"
            );
            reply.returned.extend(reply.is_first.then_some((instance, host)));
        }
        if *unconfirmed == 0
            && let State::Casting { reply, .. } = std::mem::replace(&mut job.state, State::Ready)
            && let Some(mut job) = self.by_id.remove(&id)
        {
            let next = after_casts(&mut job, reply, cx);
            self.proceed(job, next, cx);
        }
    }

    /// Only a message to the parent or to a node can be returned.
    pub fn on_reply_confirmed(&mut self, id: JobId, returned: bool, cx: &mut Context) {
        let Some(mut job) = self.by_id.remove(&id) else { return };
        if let State::Replying { unconfirmed } = &mut job.state {
            *unconfirmed -= 1;
        }
        // A node that has lost its queue asks again when it has a new one.
        let next = if !returned || matches!(job.message.method, Method::Node(_)) {
            Next::Wait
        } else if job.tree.forget_parents() {
            let request_id = &*job.message.request_id;
            tracing::warn!(request_id, "no parent listens, so a reschedule stays in this zone");
            job.state = State::Ready;
            Next::Again
        } else {
            Next::GiveUp("it came from a parent zone that has no queue for the answer")
        };
        self.proceed(job, next, cx);
    }

    /// Keeps a message that must arrive, to be sent again. Returns the owner of any other.
    pub fn on_nack(&mut self, sent: Sent, cx: &mut Context) -> Option<Owner> {
        self.resends.warn(&sent.to, cx.now);
        match sent.owner {
            Owner::Cast { job, .. } | Owner::Reply(job) if must_arrive(&sent.to) => {
                self.resend_later(job, sent, cx)
            }
            Owner::Rejection(tag) if must_arrive(&sent.to) => self.resends.add(tag, sent, cx.now),
            owner => return Some(owner),
        }
        None
    }

    fn resend_later(&mut self, id: JobId, sent: Sent, cx: &mut Context) {
        let Some(job) = self.by_id.get(&id) else { return };
        if matches!(job.message.method, Method::Node(NodeCall::CheckInstances { .. })) {
            // The node asks again.
            return self.on_reply_confirmed(id, false, cx);
        }
        let tag = job.delivery.tag;
        let is_rejection = matches!(sent.to, Destination::Rejected { .. });
        if !is_rejection && self.resends.is_overdue(tag, cx.config.prefetch, cx.now) {
            return self.give_up_resending(id, &sent.to, cx);
        }
        if !self.resends.has(tag) {
            // The job has got this far without a crash, so a restart while it waits must count as no trial.
            quarantine::clear_count(&job.delivery, cx);
        }
        self.resends.add(tag, sent, cx.now);
    }

    /// The job's claims stand, so that `rejected retry` repeats the same casts and orders.
    fn give_up_resending(&mut self, id: JobId, to: &Destination, cx: &mut Context) {
        let Some(job) = self.by_id.get_mut(&id) else { return };
        let is_rejected = matches!(&job.state, State::Casting { reply, .. }
            if matches!(reply.messages[..], [(Destination::Rejected { .. }, _)]));
        let mut rejection = None;
        if !is_rejected {
            cx.metrics.stats.rejected += 1;
            rejection =
                Some(job.rejection(format!("a queue kept refusing its message for {}", recipient(to))));
        }
        match (&mut job.state, rejection) {
            (State::Casting { reply, .. }, rejection) => {
                if let Some(rejection) = rejection {
                    reply.messages = vec![rejection];
                }
                // If another cast came back, the job is planned again, and this cast must go with the new ones.
                job.build.owes_casts = true;
                self.on_cast_confirmed(id, None, cx);
            }
            // The rejection takes the refused message's place among the unconfirmed.
            (_, Some((to, body))) => cx.outbox.publish(to, body, Some(Owner::Reply(id))),
            (_, None) => {}
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        let timers = [self.heartbeats.first(), self.postponed.first()];
        timers.into_iter().flatten().map(|&(due, _)| due).chain(self.resends.deadline()).min()
    }

    pub fn wake_postponed(&mut self, now: Duration) {
        while let Some(&(due, id)) = self.postponed.first()
            && due <= now
        {
            self.postponed.pop_first();
            self.wake(id);
        }
    }

    /// Sends the heartbeats that are due, and the messages that were nacked.
    pub fn send_due(&mut self, cx: &mut Context) {
        self.send_heartbeats(cx);
        while let Some(messages) = self.resends.take_due(cx.now) {
            for sent in messages {
                match &sent.owner {
                    Owner::Cast { job: id, instance, .. }
                        if self
                            .get(*id)
                            .is_some_and(|job| commit::is_cast_void(job, instance, cx.ledger)) =>
                    {
                        self.drop_void_cast(*id, instance, cx);
                    }
                    _ => cx.outbox.resend(sent),
                }
            }
        }
    }

    fn drop_void_cast(&mut self, id: JobId, instance: &Name, cx: &mut Context) {
        let Some(job) = self.by_id.get_mut(&id) else { return };
        let failure = commit::fail_overtaken_command(job, instance, cx.ledger);
        if let State::Casting { reply, .. } = &mut job.state {
            reply.overtaken.extend(failure);
        }
        self.on_cast_confirmed(id, None, cx);
    }

    fn send_heartbeats(&mut self, cx: &mut Context) {
        while let Some(&(due, id)) = self.heartbeats.first() {
            let waiting = self.by_id.get(&id).filter(|job| !matches!(job.state, State::Replying { .. }));
            if waiting.is_some() && due > cx.now {
                break;
            }
            self.heartbeats.pop_first();
            if let Some(job) = waiting
                && let Some((caller, to)) = reply::address(job.message.caller.as_ref(), cx.config)
            {
                let unique_id = message_id(job.message.key, cx.now.as_millis() as u64, "/heartbeat");
                cx.outbox.publish(to, caller.heartbeat(unique_id), None);
                self.heartbeats.extend(caller.heartbeat_every().map(|period| (cx.now + period, id)));
            }
        }
    }
}

/// No result may name a host that its cast did not reach, so returned casts go to the journal first. So do
/// overtaken commands, of which nothing else would tell once the delivery is acknowledged.
fn after_casts(job: &mut Job, mut reply: PendingReply, cx: &mut Context) -> Next {
    if reply.returned.is_empty() && reply.overtaken.is_empty() {
        return Next::Reply(reply.messages);
    }
    for failure in reply.overtaken.drain(..) {
        cx.journal.append(&failure, Waiter::Nobody);
    }
    let request = job.message.key;
    let delete = cx.ledger.outcome(request).filter(|outcome| outcome.intent == Intent::Delete);
    let reached: Option<Vec<Name>> = delete.map(|outcome| {
        let ends = outcome.slots.iter().map(|slot| cx.ledger.host(slot.host).name.clone());
        ends.filter(|end| reply.returned.iter().all(|(_, host)| host != end)).collect()
    });
    for (instance, _) in reply.returned.drain(..) {
        cx.metrics.stats.placed -= 1;
        let returned = Op::Returned { request, position: reply.position, instance, reached: reached.clone() };
        cx.journal.append(&returned, Waiter::Nobody);
    }
    job.state = State::Retracting(reply);
    Next::Sync
}

fn send_reply(job: &mut Job, messages: Messages, cx: &mut Context) {
    let messages = job.sender.route_back(messages, &job.body);
    let earlier = if let State::Replying { unconfirmed } = job.state { unconfirmed } else { 0 };
    job.state = State::Replying { unconfirmed: earlier + messages.len() };
    for (to, body) in messages {
        job.build.has_sent_result |= to == Destination::Results;
        cx.outbox.publish(to, body, Some(Owner::Reply(job.id)));
    }
}

fn give_up(job: &mut Job, cause: &str, cx: &mut Context) {
    cx.metrics.stats.rejected += 1;
    send_reply(job, vec![job.rejection(cause.into())], cx);
}
