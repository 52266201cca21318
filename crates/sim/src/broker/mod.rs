//! One zone's queues and journal, as plain data.
//!
//! It does no I/O, reads no clock and iterates no hash table, so the same calls always give the
//! same answers. Whoever drives it decides who hears what when.

mod faults;
mod links;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;

use links::{Asker, Links};
pub use links::{LinkKind, LinkMessage, Neighbour};
use zonecast_core::model::{Name, Role};
use zonecast_core::wire::limits::MAX_WAITING_QUESTIONS;
use zonecast_core::worker::{
    Archive, Command, Delivery, DeliveryTag, Destination, Entry, FIRST_OWN_TAG, Input, Origin, Publication,
};

/// A real stream's offsets have gaps. So have these, so that no worker comes to count on them.
const OFFSET_STEP: u64 = 2;

/// How many of the latest acknowledgements a crash can undo.
const UNSYNCED_ACKNOWLEDGEMENTS: usize = 16;

/// Names a worker's session. None is used twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(u64);

/// The ways by which inputs reach a session. Each keeps its own order, and may overtake the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Confirms,
    Journal,
    /// Deliveries from the shared queues, and children's replies.
    Requests,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Confirms, Self::Journal, Self::Requests];
}

/// A queue that a peer reads.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mailbox {
    /// The casts to one host.
    Host { topic: Name, host: Name },
    /// One listener's copy of the results.
    Results { listener: u64 },
    /// One listener's copy of the events.
    Events { listener: u64 },
    /// A caller's replies.
    Reply { queue: Name },
    /// The requests that workers turned away. Their causes are in [`Message::cause`].
    Rejected,
}

/// A message in a mailbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub body: Bytes,
    pub cause: Option<String>,
}

/// The queues that a zone's workers share.
#[derive(Clone, Copy)]
enum SharedQueue {
    Requests,
    Questions,
    Answers,
}

const SHARED_QUEUES: usize = 3;

/// A message of a shared queue.
struct Request {
    queue: SharedQueue,
    asker: Option<Asker>,
    /// Its place in the queue, which it gets back when it is requeued.
    arrival: u64,
    body: Bytes,
    redelivered: bool,
}

#[derive(Default)]
struct Session {
    is_consuming: bool,
    last_tag: DeliveryTag,
    unacknowledged: BTreeMap<DeliveryTag, Request>,
    /// How many of those came from each queue, and count against the prefetch.
    in_hand: [usize; SHARED_QUEUES],
    /// The last delivery before the prefetch was renewed.
    renewed_after: DeliveryTag,
    deliveries: VecDeque<Input>,
    confirms: VecDeque<Input>,
    /// The index of the next journal entry to deliver, once the session reads the journal.
    journal_position: Option<usize>,
}

/// A broker with one zone on it.
#[derive(Default)]
pub struct Broker {
    prefetch: usize,
    /// Each shared queue, by arrival.
    waiting: [BTreeMap<u64, Request>; SHARED_QUEUES],
    arrivals: u64,
    /// Acknowledged, but perhaps not on disk yet. Oldest first.
    just_acknowledged: VecDeque<Request>,
    sessions: BTreeMap<SessionId, Session>,
    connections: u64,
    /// A queue's consumers take turns, starting after this one.
    last_served: [SessionId; SHARED_QUEUES],
    journal: Vec<Entry>,
    next_offset: u64,
    /// The last to arrive.
    snapshot: Option<Bytes>,
    /// It keeps no more than a real broker must: the furthest snapshot, and the segments past it.
    archive: Archive,
    mailboxes: BTreeMap<Mailbox, VecDeque<Message>>,
    /// The hosts' mailboxes that have had a message, or been deleted, since anyone asked.
    changed_hosts: BTreeSet<Mailbox>,
    links: Links,
}

impl Broker {
    /// `prefetch` is how many unacknowledged messages a session may hold from each shared queue.
    pub fn new(prefetch: usize) -> Self {
        Self { prefetch, ..Self::default() }
    }

    /// Starts a worker's session.
    pub fn connect(&mut self) -> SessionId {
        self.declare(Mailbox::Rejected);
        self.connections += 1;
        let id = SessionId(self.connections);
        self.sessions.insert(id, Session::default());
        id
    }

    /// Ends a session, and requeues the requests that it had not acknowledged.
    pub fn disconnect(&mut self, id: SessionId) {
        let Some(session) = self.sessions.remove(&id) else { return };
        for request in session.unacknowledged.into_values() {
            self.requeue(request);
        }
        self.dispatch();
    }

    /// Carries out a worker's command. A command that makes no sense ends the session, as it would
    /// close a real channel.
    pub fn apply(&mut self, id: SessionId, command: Command) -> Result<(), SessionEnded> {
        let outcome = self.try_apply(id, command);
        match outcome {
            Ok(()) => self.dispatch(),
            Err(_) => self.disconnect(id),
        }
        outcome
    }

    /// Takes the session's next input on a lane.
    pub fn next_input(&mut self, id: SessionId, lane: Lane) -> Result<Option<Input>, SessionEnded> {
        let session = self.sessions.get_mut(&id).ok_or_else(ended)?;
        Ok(match lane {
            Lane::Confirms => session.confirms.pop_front(),
            Lane::Requests => session.deliveries.pop_front(),
            Lane::Journal => session.journal_position.as_mut().and_then(|position| {
                let entry = self.journal.get(*position)?;
                *position += 1;
                Some(Input::Journal(entry.clone()))
            }),
        })
    }

    pub fn is_consuming(&self, id: SessionId) -> bool {
        self.sessions.get(&id).is_some_and(|session| session.is_consuming)
    }

    /// Publishes on the fanout.
    pub fn report(&mut self, body: Bytes) {
        self.append(Origin::Fanout, body);
    }

    /// Publishes to the shared queue.
    pub fn cast(&mut self, body: Bytes) {
        self.enqueue(SharedQueue::Requests, body, None);
    }

    /// Makes `child` this zone's child of that name. It answers to `address`.
    pub fn attach(&mut self, address: &Name, name: &Name, child: &mut Self) {
        self.links.address = address.clone();
        self.links.neighbours.insert(Neighbour::Child { name: name.clone() });
        child.links.neighbours.insert(Neighbour::Parent { address: address.clone() });
    }

    /// Takes what is bound for other zones, oldest first. It has been confirmed already.
    pub fn take_outgoing(&mut self) -> Vec<(Neighbour, LinkMessage)> {
        std::mem::take(&mut self.links.outgoing)
    }

    /// Takes in what another zone's broker handed out for this one.
    pub fn receive(&mut self, LinkMessage { kind, body }: LinkMessage) {
        match kind {
            LinkKind::Order => self.cast(body),
            LinkKind::Answer => self.enqueue(SharedQueue::Answers, body, None),
            LinkKind::Question { asker } => {
                let questions = &mut self.waiting[SharedQueue::Questions as usize];
                if questions.len() >= MAX_WAITING_QUESTIONS {
                    questions.pop_first();
                }
                self.enqueue(SharedQueue::Questions, body, Some(asker));
            }
            LinkKind::Reply { session } => {
                if let Some(session) = self.sessions.get_mut(&session) {
                    session.deliveries.push_back(Input::Reply(body));
                }
            }
        }
    }

    /// Makes a mailbox, unless it exists. Until then, what is sent to it is returned or dropped.
    pub fn declare(&mut self, mailbox: Mailbox) {
        self.mailboxes.entry(mailbox).or_default();
    }

    pub fn delete(&mut self, mailbox: &Mailbox) {
        self.mark_changed(mailbox);
        self.mailboxes.remove(mailbox);
    }

    pub fn take_changed_hosts(&mut self) -> BTreeSet<Mailbox> {
        std::mem::take(&mut self.changed_hosts)
    }

    fn mark_changed(&mut self, mailbox: &Mailbox) {
        if matches!(mailbox, Mailbox::Host { .. }) {
            self.changed_hosts.insert(mailbox.clone());
        }
    }

    /// A mailbox's messages, oldest first, if it exists.
    pub fn mailbox(&mut self, mailbox: &Mailbox) -> Option<&mut VecDeque<Message>> {
        self.mailboxes.get_mut(mailbox)
    }

    /// Deletes the shared queues, the journal and the rejected queue, which ends every session.
    pub fn delete_zone(&mut self) {
        self.sessions.clear();
        self.waiting = Default::default();
        self.just_acknowledged.clear();
        self.journal.clear();
        self.next_offset = 0;
        self.snapshot = None;
        self.archive = Archive::default();
        self.delete(&Mailbox::Rejected);
    }

    fn try_apply(&mut self, id: SessionId, command: Command) -> Result<(), SessionEnded> {
        let session = self.sessions.get_mut(&id).ok_or_else(ended)?;
        match command {
            Command::Publish(publication) => return self.publish(id, publication),
            Command::Acknowledge(tag) => {
                let request = session.unacknowledged.remove(&tag).ok_or_else(|| unknown(tag))?;
                session.in_hand[request.queue as usize] -= usize::from(tag > session.renewed_after);
                if self.just_acknowledged.len() == UNSYNCED_ACKNOWLEDGEMENTS {
                    self.just_acknowledged.pop_front();
                }
                self.just_acknowledged.push_back(request);
            }
            Command::ReadJournal { from } => {
                let is_skipped = |entry: &Entry| from.is_some_and(|offset| entry.offset < offset);
                session.journal_position = Some(self.journal.partition_point(is_skipped));
            }
            Command::ReadSnapshot => session.confirms.push_back(Input::Snapshot(self.snapshot.clone())),
            Command::ReadArchive { .. } => session.confirms.push_back(Input::Archive(self.archive.clone())),
            Command::Reconnect(reason) => return Err(SessionEnded(reason)),
            Command::Consume => session.is_consuming = true,
            Command::StopConsuming => session.is_consuming = false,
            Command::RenewPrefetch => {
                session.in_hand = Default::default();
                session.renewed_after = session.last_tag;
            }
        }
        Ok(())
    }

    fn publish(
        &mut self,
        sender: SessionId,
        Publication { id, to, body }: Publication,
    ) -> Result<(), SessionEnded> {
        let session = self.sessions.get(&sender).ok_or_else(ended)?;
        let mut returned = false;
        match to {
            Destination::Rejected { delivery: delivery @ ..FIRST_OWN_TAG, .. }
                if !session.unacknowledged.contains_key(&delivery) =>
            {
                return Err(unknown(delivery));
            }
            Destination::Child { name } => {
                if !self.links.send(Neighbour::Child { name: name.clone() }, LinkKind::Order, body) {
                    return Err(SessionEnded(format!(
                        "there is no link to a child zone `{}`",
                        name.escape_debug()
                    )));
                }
            }
            Destination::Question { child: name, .. } => {
                let asker = Asker { address: self.links.address.clone(), session: sender };
                self.links.send(Neighbour::Child { name }, LinkKind::Question { asker }, body);
            }
            Destination::Asker { delivery } => {
                let asker = session.unacknowledged.get(&delivery).and_then(|question| question.asker.clone());
                if let Some(Asker { address, session }) = asker {
                    self.links.send(Neighbour::Parent { address }, LinkKind::Reply { session }, body);
                }
            }
            to => returned = self.route(to, body),
        }
        let session = self.sessions.get_mut(&sender).ok_or_else(ended)?;
        session.confirms.push_back(Input::Confirmed { id, returned });
        Ok(())
    }

    /// Takes a message to where it goes, with no confirm, as happens to one that outlives its session.
    /// Returns whether it was a cast or an answer that found no queue.
    pub fn route(&mut self, to: Destination, body: Bytes) -> bool {
        let mut returned = false;
        match to {
            Destination::Journal => self.append(Origin::Worker, body),
            Destination::Host { topic, host } => {
                returned = !self.push(&Mailbox::Host { topic, host }, body, None)
            }
            Destination::Snapshots => {
                self.archive.offer_snapshot(body.clone());
                self.snapshot = Some(body);
            }
            Destination::Archive => self.archive.offer_segment(body),
            Destination::Child { name } => {
                self.links.send(Neighbour::Child { name }, LinkKind::Order, body);
            }
            Destination::Parent { address } => {
                returned = !self.links.send(Neighbour::Parent { address }, LinkKind::Answer, body);
            }
            // A question and its reply mean nothing without their sessions.
            Destination::AllNodes | Destination::Question { .. } | Destination::Asker { .. } => {}
            Destination::Results => self.push_to_all(|listener| Mailbox::Results { listener }, &body),
            Destination::Events => self.push_to_all(|listener| Mailbox::Events { listener }, &body),
            Destination::Reply { queue } => drop(self.push(&Mailbox::Reply { queue }, body, None)),
            Destination::Rejected { cause, .. } => drop(self.push(&Mailbox::Rejected, body, Some(cause))),
        }
        returned
    }

    fn push_to_all(&mut self, mailbox_of: fn(u64) -> Mailbox, body: &Bytes) {
        for (_, messages) in self.mailboxes.range_mut(mailbox_of(0)..=mailbox_of(u64::MAX)) {
            messages.push_back(Message { body: body.clone(), cause: None });
        }
    }

    /// Returns whether the mailbox exists.
    fn push(&mut self, mailbox: &Mailbox, body: Bytes, cause: Option<String>) -> bool {
        self.mark_changed(mailbox);
        self.mailbox(mailbox).map(|messages| messages.push_back(Message { body, cause })).is_some()
    }

    fn append(&mut self, origin: Origin, body: Bytes) {
        let offset = self.next_offset;
        self.next_offset += OFFSET_STEP;
        self.journal.push(Entry { offset, origin, stamp_s: None, body });
    }

    fn enqueue(&mut self, queue: SharedQueue, body: Bytes, asker: Option<Asker>) {
        self.arrivals += 1;
        let request = Request { queue, asker, arrival: self.arrivals, body, redelivered: false };
        self.waiting[queue as usize].insert(request.arrival, request);
        self.dispatch();
    }

    fn requeue(&mut self, request: Request) {
        self.waiting[request.queue as usize]
            .insert(request.arrival, Request { redelivered: true, ..request });
    }

    /// Hands waiting messages to the consumers that have room, in turn.
    fn dispatch(&mut self) {
        for (queue, (waiting, last_served)) in self.waiting.iter_mut().zip(&mut self.last_served).enumerate()
        {
            while let Some(next) = waiting.first_entry() {
                let consumer = self
                    .sessions
                    .iter_mut()
                    .filter(|(_, session)| session.is_consuming && session.in_hand[queue] < self.prefetch)
                    .min_by_key(|(id, _)| (**id <= *last_served, **id));
                let Some((&id, session)) = consumer else { break };
                let request = next.remove();
                session.last_tag += 1;
                let (tag, body) = (session.last_tag, request.body.clone());
                let delivery = Delivery { tag, body, redelivered: request.redelivered, role: Role::Trusted };
                session.deliveries.push_back(Input::Request(delivery));
                session.unacknowledged.insert(tag, request);
                session.in_hand[queue] += 1;
                *last_served = id;
            }
        }
    }
}

/// Why the broker has ended a session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SessionEnded(pub String);

fn ended() -> SessionEnded {
    SessionEnded("the session has ended".to_owned())
}

fn unknown(tag: DeliveryTag) -> SessionEnded {
    SessionEnded(format!("delivery {tag} is not awaiting an acknowledgement"))
}
