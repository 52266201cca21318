//! What goes into a worker and what comes out. Whoever drives it does the I/O.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Solved;
use crate::ledger::{Header, Rank};
use crate::model::{Name, Role};
use crate::nova::{Answer, AskId, Outage};

/// Something that happened on the bus or to the process.
#[derive(Debug, Clone)]
pub enum Input {
    /// A new session began, and the topology is declared.
    Connected,
    /// The session ended. The broker will deliver its unacknowledged requests again, and no event
    /// of that session follows.
    Disconnected,
    /// A message from one of the queues that a zone's workers share: a request or a parent's order,
    /// a parent's question, or a child's answer. Each queue has its own limit on messages in hand.
    Request(Delivery),
    /// A child's reply to one of this worker's questions.
    Reply(Bytes),
    /// The next message of the journal.
    Journal(Entry),
    /// The answer to [`Command::ReadSnapshot`].
    Snapshot(Option<Bytes>),
    /// The answer to [`Command::ReadArchive`].
    Archive(Archive),
    /// The broker has taken responsibility for a publication.
    Confirmed {
        id: PublicationId,
        /// It was mandatory, and no queue took it.
        returned: bool,
    },
    /// Some queue refused a publication. Any others that it was routed to may have it.
    Nacked { id: PublicationId },
    /// The answer to what [`super::Worker::take_solve`] gave.
    Solved(Box<Solved>),
    /// The answer to one of [`super::Worker::take_asks`].
    Answer { id: AskId, answer: Box<Result<Answer, Outage>> },
    /// How one of [`super::Worker::take_fences`] has ended. The error is what the program said.
    Fenced { host: Name, result: Result<(), String> },
    /// Take no more requests, and finish those in hand.
    Drain,
}

/// A message from the shared queue, which stays the broker's until it is acknowledged.
#[derive(Debug, Clone)]
pub struct Delivery {
    pub tag: DeliveryTag,
    pub body: Bytes,
    pub redelivered: bool,
    pub role: Role,
}

/// A message of a stream.
#[derive(Debug, Clone)]
pub struct Entry {
    /// Where to resume reading. Offsets have gaps, and prove nothing about what was missed.
    pub offset: u64,
    pub origin: Origin,
    /// Its AMQP timestamp: what its sender's clock showed. No verdict may depend on it.
    pub stamp_s: Option<u64>,
    pub body: Bytes,
}

/// What the snapshots and the archive hold past some rank.
#[derive(Debug, Clone, Default)]
pub struct Archive {
    /// The snapshot that reaches furthest. A slow worker may have sent an older one after it.
    pub snapshot: Option<Bytes>,
    /// The segments that reach further still, oldest first.
    pub segments: Vec<Bytes>,
    after: Rank,
}

impl Archive {
    pub fn after(rank: Rank) -> Self {
        Self { after: rank, ..Self::default() }
    }

    pub fn offer_snapshot(&mut self, snapshot: Bytes) {
        if let Ok((header, _)) = Header::split(&snapshot)
            && header.rank() > self.after
        {
            (self.after, self.snapshot) = (header.rank(), Some(snapshot));
            std::mem::take(&mut self.segments).into_iter().for_each(|segment| self.offer_segment(segment));
        }
    }

    /// One that cannot be read is kept, for the worker to complain of.
    pub fn offer_segment(&mut self, segment: Bytes) {
        if !Header::split(&segment).is_ok_and(|(header, _)| header.rank() <= self.after) {
            self.segments.push(segment);
        }
    }
}

/// The exchange through which an entry came, which a publisher cannot fake.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The fanout: a report.
    Fanout,
    /// The stream's own exchange: a worker's record.
    Worker,
    /// Any other. It counts for nothing.
    Unknown,
    /// The nodes' exchange: a report from this host's account.
    Node(Name),
}

/// Names a delivery within its session.
pub type DeliveryTag = u64;

/// The tags from here on name the messages that a worker writes for itself. No broker has those.
pub const FIRST_OWN_TAG: DeliveryTag = 1 << 63;

/// Names a publication. A worker never uses one twice.
pub type PublicationId = u64;

/// Something for the driver to do, in the order given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    /// Publish, and answer with [`Input::Confirmed`] or [`Input::Nacked`].
    Publish(Publication),
    Acknowledge(DeliveryTag),
    /// Read the journal from this offset, or from its first entry, in place of any earlier reading.
    ReadJournal {
        from: Option<u64>,
    },
    /// Find the newest whole snapshot, if there is one, and answer with [`Input::Snapshot`].
    ReadSnapshot,
    /// Read all the snapshots and all of the archive, and answer with [`Input::Archive`].
    ReadArchive {
        after: Rank,
    },
    /// End the session, for this reason, and begin another.
    Reconnect(String),
    /// Start taking requests from the shared queue.
    Consume,
    /// Stop taking requests. Some that were already on their way may still arrive.
    StopConsuming,
    /// Let the deliveries that are in hand count against the prefetch no longer.
    RenewPrefetch,
}

/// A JSON message to send, persistent and with a confirm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Publication {
    pub id: PublicationId,
    pub to: Destination,
    pub body: Bytes,
}

/// Where a publication goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Destination {
    /// The journal, through its own exchange.
    Journal,
    /// The stream of snapshots. No later publication, other than a record, may arrive or be confirmed first.
    Snapshots,
    /// The stream of segments, which are copies of the journal. They keep their place as snapshots do.
    Archive,
    /// The key `<topic>.<host>` on the control exchange. Mandatory.
    Host { topic: Name, host: Name },
    /// Every compute node that listens on `compute_fanout`, if that exists. It is confirmed at
    /// once, and may be lost.
    AllNodes,
    /// The zone's results key on the control exchange.
    Results,
    /// The zone's events key on the control exchange.
    Events,
    /// A caller's queue, through the default exchange.
    Reply { queue: Name },
    /// A child zone's shared queue. It is confirmed once it is safe on this zone's own broker, so a
    /// child's broker that is away holds up nothing.
    Child { name: Name },
    /// The answers of the parent that has this address. Mandatory.
    Parent { address: Name },
    /// A child's queue of questions. It is confirmed at once, may be lost, and is dropped if no
    /// worker has taken it within its lifetime. The reply is an [`Input::Reply`].
    Question { child: Name, lifetime: Duration },
    /// The worker that sent the question in this delivery. It may be lost.
    Asker { delivery: DeliveryTag },
    /// A rejected queue, with the properties of the delivery that is being turned away.
    Rejected {
        delivery: DeliveryTag,
        cause: String,
        queue: RejectedQueue,
        /// Its sender may not send it, so it must not be retried in an operator's name unseen.
        is_forbidden: bool,
    },
}

/// Rejected messages wait in two queues, so that junk cannot push out what matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RejectedQueue {
    /// For a message that is itself at fault, or whose caller has seen it fail. It drops its oldest.
    Bounded,
    /// For a message that nobody would send again. It drops nothing.
    Kept,
}
