//! One zone's queues and journal, as plain data.
//!
//! It does no I/O, reads no clock and iterates no hash table, so the same calls always give the
//! same answers. Whoever drives it decides who hears what when.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::bus::Error;
use crate::model::Name;
use crate::worker::{
    Command, Delivery, DeliveryTag, Destination, Entry, Event, Origin, Publication, PublicationId,
};

/// A real stream's offsets have gaps. So have these, so that no worker comes to count on them.
const OFFSET_STEP: u64 = 2;

/// How many of the latest acknowledgements a crash can undo.
const UNSYNCED_ACKNOWLEDGEMENTS: usize = 16;

/// Names a worker's session. None is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(u64);

/// The ways by which events reach a session. Each keeps its own order, and may overtake the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Confirms,
    Journal,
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
    /// A caller's replies.
    Reply { queue: Name },
    /// The requests that workers turned away. Their causes are in [`Letter::cause`].
    Rejected,
}

/// A message in a mailbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Letter {
    pub body: Bytes,
    pub cause: Option<String>,
}

/// A message of the shared queue.
struct Request {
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
    deliveries: VecDeque<Delivery>,
    confirms: VecDeque<Event>,
    /// The index of the next journal entry to deliver, once the session reads the journal.
    journal_position: Option<usize>,
}

/// A broker with one zone on it.
pub struct Broker {
    prefetch: usize,
    /// The shared queue, by arrival.
    waiting: BTreeMap<u64, Request>,
    arrivals: u64,
    /// Acknowledged, but perhaps not on disk yet. Oldest first.
    just_acknowledged: VecDeque<Request>,
    sessions: BTreeMap<SessionId, Session>,
    connections: u64,
    /// Consumers take turns, starting after this one.
    last_served: SessionId,
    journal: Vec<Entry>,
    snapshot: Option<Bytes>,
    mailboxes: BTreeMap<Mailbox, VecDeque<Letter>>,
}

impl Broker {
    /// `prefetch` is how many unacknowledged requests a session may hold.
    pub fn new(prefetch: usize) -> Self {
        Self {
            prefetch,
            waiting: BTreeMap::new(),
            arrivals: 0,
            just_acknowledged: VecDeque::new(),
            sessions: BTreeMap::new(),
            connections: 0,
            last_served: SessionId(0),
            journal: Vec::new(),
            snapshot: None,
            mailboxes: BTreeMap::new(),
        }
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
            self.waiting.insert(request.arrival, Request { redelivered: true, ..request });
        }
        self.dispatch();
    }

    /// Carries out a worker's command. A command that makes no sense ends the session, as it would
    /// close a real channel.
    pub fn apply(&mut self, id: SessionId, command: Command) -> Result<(), Error> {
        let outcome = self.try_apply(id, command);
        match outcome {
            Ok(()) => self.dispatch(),
            Err(_) => self.disconnect(id),
        }
        outcome
    }

    /// Takes the session's next event on a lane.
    pub fn next_event(&mut self, id: SessionId, lane: Lane) -> Result<Option<Event>, Error> {
        let session = self.sessions.get_mut(&id).ok_or_else(ended)?;
        Ok(match lane {
            Lane::Confirms => session.confirms.pop_front(),
            Lane::Requests => session.deliveries.pop_front().map(Event::Request),
            Lane::Journal => session.journal_position.as_mut().and_then(|position| {
                let entry = self.journal.get(*position)?;
                *position += 1;
                Some(Event::Journal(entry.clone()))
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
        self.arrivals += 1;
        self.waiting.insert(self.arrivals, Request { arrival: self.arrivals, body, redelivered: false });
        self.dispatch();
    }

    /// Makes a mailbox, unless it exists. Until then, what is sent to it is returned or dropped.
    pub fn declare(&mut self, mailbox: Mailbox) {
        self.mailboxes.entry(mailbox).or_default();
    }

    pub fn delete(&mut self, mailbox: &Mailbox) {
        self.mailboxes.remove(mailbox);
    }

    /// A mailbox's messages, oldest first, if it exists.
    pub fn mailbox(&mut self, mailbox: &Mailbox) -> Option<&mut VecDeque<Letter>> {
        self.mailboxes.get_mut(mailbox)
    }

    /// Deletes the shared queue, the journal and the rejected queue, which ends every session.
    pub fn delete_zone(&mut self) {
        self.sessions.clear();
        self.waiting.clear();
        self.just_acknowledged.clear();
        self.journal.clear();
        self.snapshot = None;
        self.delete(&Mailbox::Rejected);
    }

    fn try_apply(&mut self, id: SessionId, command: Command) -> Result<(), Error> {
        let session = self.sessions.get_mut(&id).ok_or_else(ended)?;
        match command {
            Command::Publish(publication) => return self.publish(id, publication),
            Command::Acknowledge(tag) => {
                let request = session.unacknowledged.remove(&tag).ok_or_else(|| unknown(tag))?;
                if self.just_acknowledged.len() == UNSYNCED_ACKNOWLEDGEMENTS {
                    self.just_acknowledged.pop_front();
                }
                self.just_acknowledged.push_back(request);
            }
            Command::ReadJournal { from } => {
                let is_skipped = |entry: &Entry| from.is_some_and(|offset| entry.offset < offset);
                session.journal_position = Some(self.journal.partition_point(is_skipped));
            }
            Command::ReadSnapshot => session.confirms.push_back(Event::Snapshot(self.snapshot.clone())),
            Command::Reconnect(reason) => return Err(Error::Unavailable(reason)),
            Command::Consume => session.is_consuming = true,
            Command::StopConsuming => session.is_consuming = false,
        }
        Ok(())
    }

    fn publish(&mut self, sender: SessionId, Publication { id, to, body }: Publication) -> Result<(), Error> {
        if let Destination::Rejected { delivery, .. } = to {
            self.session(sender)?.unacknowledged.get(&delivery).ok_or_else(|| unknown(delivery))?;
        }
        let returned = self.route(to, body);
        self.session(sender)?.confirms.push_back(Event::Confirmed { id, returned });
        Ok(())
    }

    /// Takes a message to where it goes, with no confirm, as befalls one that outlives its session.
    /// Returns whether it was a cast that found no queue.
    pub fn route(&mut self, to: Destination, body: Bytes) -> bool {
        let mut returned = false;
        match to {
            Destination::Journal => self.append(Origin::Worker, body),
            Destination::Host { topic, host } => {
                returned = !self.post(&Mailbox::Host { topic, host }, body, None)
            }
            Destination::Snapshots => self.snapshot = Some(body),
            Destination::AllNodes
            | Destination::Child { .. }
            | Destination::Parent { .. }
            | Destination::Question { .. }
            | Destination::Asker { .. } => {}
            Destination::Results => {
                let listeners = Mailbox::Results { listener: 0 }..=Mailbox::Results { listener: u64::MAX };
                for (_, letters) in self.mailboxes.range_mut(listeners) {
                    letters.push_back(Letter { body: body.clone(), cause: None });
                }
            }
            Destination::Reply { queue } => drop(self.post(&Mailbox::Reply { queue }, body, None)),
            Destination::Rejected { cause, .. } => drop(self.post(&Mailbox::Rejected, body, Some(cause))),
        }
        returned
    }

    /// Returns whether the mailbox exists.
    fn post(&mut self, mailbox: &Mailbox, body: Bytes, cause: Option<String>) -> bool {
        self.mailbox(mailbox).map(|letters| letters.push_back(Letter { body, cause })).is_some()
    }

    fn append(&mut self, origin: Origin, body: Bytes) {
        let offset = self.journal.last().map_or(0, |last| last.offset + OFFSET_STEP);
        self.journal.push(Entry { offset, origin, body });
    }

    /// Hands waiting requests to the consumers that have room, in turn.
    fn dispatch(&mut self) {
        while let Some(next) = self.waiting.first_entry() {
            let consumer = self
                .sessions
                .iter_mut()
                .filter(|(_, session)| session.is_consuming && session.unacknowledged.len() < self.prefetch)
                .min_by_key(|(id, _)| (**id <= self.last_served, **id));
            let Some((&id, session)) = consumer else { return };
            let request = next.remove();
            session.last_tag += 1;
            let tag = session.last_tag;
            session.deliveries.push_back(Delivery {
                tag,
                body: request.body.clone(),
                redelivered: request.redelivered,
            });
            session.unacknowledged.insert(tag, request);
            self.last_served = id;
        }
    }

    fn session(&mut self, id: SessionId) -> Result<&mut Session, Error> {
        self.sessions.get_mut(&id).ok_or_else(ended)
    }
}

/// What a simulator looks at, and the harm that it does.
impl Broker {
    pub fn journal(&self) -> &[Entry] {
        &self.journal
    }

    pub fn snapshot(&self) -> Option<&Bytes> {
        self.snapshot.as_ref()
    }

    pub fn is_connected(&self, id: SessionId) -> bool {
        self.sessions.contains_key(&id)
    }

    /// How many events wait for a session on a lane.
    pub fn backlog(&self, id: SessionId, lane: Lane) -> usize {
        self.sessions.get(&id).map_or(0, |session| match lane {
            Lane::Confirms => session.confirms.len(),
            Lane::Requests => session.deliveries.len(),
            Lane::Journal => session.journal_position.map_or(0, |position| self.journal.len() - position),
        })
    }

    /// The body of a delivery that awaits its acknowledgement.
    pub fn delivered(&self, id: SessionId, tag: DeliveryTag) -> Option<&Bytes> {
        Some(&self.sessions.get(&id)?.unacknowledged.get(&tag)?.body)
    }

    /// How many requests have yet to be acknowledged.
    pub fn unfinished(&self) -> usize {
        self.waiting.len() + self.sessions.values().map(|session| session.unacknowledged.len()).sum::<usize>()
    }

    /// Crashes and restarts. Every session ends, the latest `acknowledgements` are undone, and each
    /// request that is recovered counts as redelivered.
    pub fn crash(&mut self, acknowledgements: usize) {
        let undone = std::mem::take(&mut self.just_acknowledged).into_iter().rev().take(acknowledgements);
        let sessions = std::mem::take(&mut self.sessions).into_values();
        let in_hand = sessions.flat_map(|session| session.unacknowledged.into_values());
        self.waiting.extend(undone.chain(in_hand).map(|request| (request.arrival, request)));
        self.waiting.values_mut().for_each(|request| request.redelivered = true);
    }

    /// Keeps only the journal's first `entries`, and ends every session. The offsets of the rest
    /// will be used again. Keeping none is deleting it.
    pub fn truncate_journal(&mut self, entries: usize) {
        self.disconnect_if(|_| true);
        self.journal.truncate(entries);
    }

    /// Drops the journal's first `entries`, as retention does, and ends the sessions that had yet
    /// to read any of them.
    pub fn trim_journal(&mut self, entries: usize) {
        self.disconnect_if(|session| session.journal_position.is_some_and(|position| position < entries));
        self.journal.drain(..entries);
        for position in self.sessions.values_mut().filter_map(|session| session.journal_position.as_mut()) {
            *position -= entries;
        }
    }

    pub fn lose_snapshot(&mut self) {
        self.snapshot = None;
    }

    /// Confirms a publication and drops it, as happens to one for a stream that is not there.
    pub fn swallow(&mut self, sender: SessionId, id: PublicationId) {
        if let Some(session) = self.sessions.get_mut(&sender) {
            session.confirms.push_back(Event::Confirmed { id, returned: false });
        }
    }

    fn disconnect_if(&mut self, is_doomed: impl Fn(&Session) -> bool) {
        let doomed = self.sessions.iter().filter(|(_, session)| is_doomed(session)).map(|(&id, _)| id);
        doomed.collect::<Vec<_>>().into_iter().for_each(|id| self.disconnect(id));
    }
}

fn ended() -> Error {
    Error::Unavailable("the session has ended".to_owned())
}

fn unknown(tag: DeliveryTag) -> Error {
    Error::Unavailable(format!("delivery {tag} is not awaiting an acknowledgement"))
}
