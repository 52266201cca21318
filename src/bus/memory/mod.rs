//! A bus inside the process: a [`Broker`] behind a lock, and the waking of those who wait on it.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};

use super::{Bus, Casts, Client, Error, Inbox, RabbitSettings, RejectedDepth, Session};
use crate::model::{COMPUTE, Name};
use crate::worker::{Command, Input};
use zonecast_sim::broker::{Broker, Lane, Mailbox, Neighbour, SessionEnded, SessionId};

impl From<SessionEnded> for Error {
    fn from(SessionEnded(reason): SessionEnded) -> Self {
        Self::Unavailable(reason)
    }
}

/// Enough for a worker that reconnects to find its last record again.
const RETAINED_ENTRIES: usize = 1000;

/// One zone in memory. Its clones reach the same zone, and it is its own client.
#[derive(Clone)]
pub struct MemoryBus {
    topic: Arc<str>,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    broker: Broker,
    listeners: u64,
    /// Each has its own lock and its own waiters. One that nobody else holds has ceased to be.
    neighbours: BTreeMap<Neighbour, Weak<Mutex<Shared>>>,
    /// Any change wakes them all, which costs little with the few dozen tasks of a demo.
    waiting: Vec<Waker>,
    /// There may be thousands of hosts, so each is woken only by its own mailbox.
    waiting_hosts: BTreeMap<Mailbox, Vec<Waker>>,
}

impl MemoryBus {
    pub fn new(topic: &str) -> Self {
        let broker = Broker::new(RabbitSettings::default().prefetch().into());
        let shared = Shared { broker, ..Shared::default() };
        Self { topic: topic.into(), shared: Arc::new(Mutex::new(shared)) }
    }

    /// Makes another zone this one's child of that name, for as long as both exist. `address` is
    /// what this zone's workers call themselves.
    pub fn attach(&self, address: &Name, name: &Name, child: &Self) {
        assert!(!Arc::ptr_eq(&self.shared, &child.shared), "a zone cannot be its own child");
        let (mut above, mut below) = (self.lock(), child.lock());
        above.broker.attach(address, name, &mut below.broker);
        above.neighbours.insert(Neighbour::Child { name: name.clone() }, Arc::downgrade(&child.shared));
        below.neighbours.insert(Neighbour::Parent { address: address.clone() }, Arc::downgrade(&self.shared));
    }

    /// Stands in for a stream's retention, in a process that runs for long.
    pub fn forget_old_entries(&self) {
        self.lock().broker.trim_read_entries(RETAINED_ENTRIES);
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        lock(&self.shared)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Broker) -> T) -> T {
        let mut shared = self.lock();
        let outcome = change(&mut shared.broker);
        let outgoing = shared.broker.take_outgoing().into_iter();
        let outgoing: Vec<_> =
            outgoing.filter_map(|(to, message)| Some((shared.neighbours[&to].upgrade()?, message))).collect();
        // Only one lock is held at a time, or a parent and its child could wait for each other.
        unlock_and_wake(shared);
        for (neighbour, message) in outgoing {
            let mut neighbour = lock(&neighbour);
            neighbour.broker.receive(message);
            unlock_and_wake(neighbour);
        }
        outcome
    }

    /// Ready with what `take` finds. Otherwise the task is woken by the next change, or if it reads a
    /// host's `mailbox`, by the next change to that.
    fn poll<T>(
        &self,
        context: &Context<'_>,
        mailbox: Option<&Mailbox>,
        take: impl FnOnce(&mut Broker) -> Option<T>,
    ) -> Poll<T> {
        let mut shared = self.lock();
        if let Some(found) = take(&mut shared.broker) {
            return Poll::Ready(found);
        }
        let waiting = match mailbox {
            Some(mailbox @ Mailbox::Host { .. }) => shared.waiting_hosts.entry(mailbox.clone()).or_default(),
            _ => &mut shared.waiting,
        };
        if !waiting.iter().any(|waker| waker.will_wake(context.waker())) {
            waiting.push(context.waker().clone());
        }
        Poll::Pending
    }

    fn inbox(&self, mailbox: Mailbox) -> Inbox {
        self.change(|broker| broker.declare(mailbox.clone()));
        let reader = Reader { bus: self.clone(), mailbox };
        stream::poll_fn(move |context| reader.poll_next(context)).boxed()
    }

    fn new_listener(&self) -> u64 {
        let mut shared = self.lock();
        shared.listeners += 1;
        shared.listeners
    }
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().expect("the broker does not panic")
}

fn unlock_and_wake(mut shared: MutexGuard<'_, Shared>) {
    let mut waiting = std::mem::take(&mut shared.waiting);
    for mailbox in shared.broker.take_changed_hosts() {
        waiting.extend(shared.waiting_hosts.remove(&mailbox).unwrap_or_default());
    }
    drop(shared);
    waiting.into_iter().for_each(Waker::wake);
}

impl Bus for MemoryBus {
    type Session = MemorySession;
    type Client = Self;

    fn topic(&self) -> &str {
        &self.topic
    }

    async fn session(&self) -> Result<MemorySession, Error> {
        Ok(MemorySession { id: self.change(Broker::connect), bus: self.clone(), failure: None })
    }

    async fn client(&self) -> Result<Self, Error> {
        Ok(self.clone())
    }

    async fn visitor(&self) -> Result<Self, Error> {
        self.client().await
    }
}

impl Client for MemoryBus {
    async fn report(&self, body: Bytes) -> Result<(), Error> {
        self.change(|broker| broker.report(body));
        Ok(())
    }

    async fn cast(&self, body: Bytes) -> Result<(), Error> {
        self.change(|broker| broker.cast(body));
        Ok(())
    }

    /// This broker has no clock, so the call waits for as long as it takes.
    async fn call(&self, body: Bytes, reply_queue: &str, _: Duration) -> Result<Inbox, Error> {
        let replies = self.inbox(Mailbox::Reply { queue: reply_queue.into() });
        self.cast(body).await.map(|()| replies)
    }

    /// This broker ends with the process, so a cast has no next consumer to wait for.
    async fn host_casts(&self, host: &str) -> Result<Casts, Error> {
        Ok(self.inbox(host_mailbox(host)).map(|body| (body, async {}.boxed())).boxed())
    }

    async fn results_inbox(&self) -> Result<Inbox, Error> {
        Ok(self.inbox(Mailbox::Results { listener: self.new_listener() }))
    }

    async fn events_inbox(&self) -> Result<Inbox, Error> {
        Ok(self.inbox(Mailbox::Events { listener: self.new_listener() }))
    }

    async fn delete_zone(&self, hosts: &[String]) -> Result<(), Error> {
        self.change(|broker| {
            broker.delete_zone();
            hosts.iter().for_each(|host| broker.delete(&host_mailbox(host)));
        });
        Ok(())
    }
}

fn host_mailbox(host: &str) -> Mailbox {
    Mailbox::Host { topic: COMPUTE.into(), host: host.into() }
}

/// A worker's session on a [`MemoryBus`].
pub struct MemorySession {
    bus: MemoryBus,
    id: SessionId,
    /// Why the first command to fail did.
    failure: Option<Error>,
}

impl Session for MemorySession {
    fn submit(&mut self, commands: Vec<Command>) {
        // Idle workers would wake each other for ever, if doing nothing counted as a change.
        if commands.is_empty() || self.failure.is_some() {
            return;
        }
        let apply =
            |broker: &mut Broker| commands.into_iter().try_for_each(|command| broker.apply(self.id, command));
        self.failure = self.bus.change(apply).err().map(Error::from);
    }

    fn poll_input(&mut self, context: &mut Context<'_>) -> Poll<Result<Input, Error>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Err(failure));
        }
        self.bus
            .poll(context, None, |broker| {
                Lane::ALL.into_iter().find_map(|lane| broker.next_input(self.id, lane).transpose())
            })
            .map_err(Error::from)
    }

    fn is_consuming(&self) -> bool {
        self.bus.lock().broker.is_consuming(self.id)
    }

    fn prefetch(&self) -> usize {
        RabbitSettings::default().prefetch().into()
    }

    /// This broker has one rejected queue, which drops nothing.
    fn rejected_depth(&self) -> Option<RejectedDepth> {
        let kept = self.bus.lock().broker.mailbox(&Mailbox::Rejected)?.len().try_into().ok()?;
        Some(RejectedDepth { bounded: 0, kept })
    }

    async fn close(self) {}
}

impl Drop for MemorySession {
    fn drop(&mut self) {
        self.bus.change(|broker| broker.disconnect(self.id));
    }
}

/// The consumer of a mailbox.
struct Reader {
    bus: MemoryBus,
    mailbox: Mailbox,
}

impl Reader {
    fn poll_next(&self, context: &Context<'_>) -> Poll<Option<Bytes>> {
        self.bus.poll(context, Some(&self.mailbox), |broker| match broker.mailbox(&self.mailbox) {
            Some(messages) => messages.pop_front().map(|message| Some(message.body)),
            None => Some(None),
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // A listener's or a caller's queue is private, while a host's outlives its node.
        if matches!(self.mailbox, Mailbox::Results { .. } | Mailbox::Events { .. } | Mailbox::Reply { .. }) {
            self.bus.change(|broker| broker.delete(&self.mailbox));
        }
    }
}
