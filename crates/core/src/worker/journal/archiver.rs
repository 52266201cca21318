//! Copies the journal to the archive, where reports cannot push it out.
//!
//! The broker trims the journal whether or not anyone has read it. Only workers write to the archive, so
//! it stands still in an outage. Nothing leaves a worker ahead of the copy of the records behind it, so
//! the newest snapshot and the archive always lead to a ledger that has all that was accepted.

use std::collections::VecDeque;

use super::segment::{self, Place};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Anchor, Header, Ledger, Position};
use crate::worker::outbox::{Outbox, Owner};
use crate::worker::{Command, DeliveryTag, Destination, Entry, Origin};

/// The size past which the broker trims the archive.
pub const ARCHIVE_MAX_MB: u32 = 128;

/// What all workers together may add to the archive between two snapshots. It leaves room for a snapshot
/// that is announced and never arrives.
const BYTES_PER_SNAPSHOT: usize = (ARCHIVE_MAX_MB as usize) << 20 >> 2;

/// About what a message costs beyond its body, on the broker's disk or in a worker's memory.
const OVERHEAD_BYTES: usize = 256;

/// A worker that is further than this ahead of the archive writes a snapshot instead.
const MAX_PENDING_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Archiver {
    /// The entries that were folded last, each with the place that it follows.
    pending: VecDeque<(Place, Entry)>,
    pending_bytes: usize,
    /// The snapshots and the archive are known to reach this far.
    confirmed: Position,
    /// They will reach this far once the broker has what this session has sent.
    sent: Position,
    /// Where the last operation ended that no report could bring back.
    changed_at: Position,
    /// The archive must reach this far, whether or not anything is about to leave the worker.
    required: Position,
    /// Each waits until the archive reaches its position.
    acknowledgements: VecDeque<(Position, DeliveryTag)>,
    bytes_since_snapshot: usize,
}

impl Archiver {
    /// For a ledger that came from the snapshots or the archive.
    pub fn at(position: Position) -> Self {
        Self { confirmed: position, sent: position, ..Self::default() }
    }

    pub fn confirmed(&self) -> Position {
        self.confirmed
    }

    pub fn is_settled(&self) -> bool {
        self.required <= self.confirmed
    }

    pub fn note_entry(&mut self, follows: Place, entry: &Entry) {
        self.pending.push_back((follows, entry.clone()));
        self.pending_bytes += entry.body.len() + OVERHEAD_BYTES;
        while self.pending_bytes > MAX_PENDING_BYTES {
            self.drop_oldest();
        }
    }

    pub fn note_change(&mut self, position: Position) {
        self.changed_at = position;
    }

    pub fn note_snapshot(&mut self) {
        self.bytes_since_snapshot = 0;
    }

    /// The last entries may not follow from those before them, so none is copied.
    pub fn note_break(&mut self) {
        self.pending.clear();
        self.pending_bytes = 0;
    }

    /// Notes that the snapshots and the archive reach this far, through any worker's doing.
    pub fn note_archived(&mut self, position: Position) {
        self.confirmed = self.confirmed.max(position);
        self.sent = self.sent.max(position);
        while self.pending.front().is_some_and(|(follows, _)| follows.position < position) {
            self.drop_oldest();
        }
    }

    /// Has every change so far copied by the next flush.
    pub fn require_changes(&mut self) {
        self.required = self.required.max(self.changed_at);
    }

    /// Has the reports copied too, so that no request has to wait for many of them.
    pub fn require_reports(&mut self) {
        self.require_changes();
        if let Some((follows, _)) = self.pending.iter().rfind(|(_, entry)| entry.origin != Origin::Worker) {
            self.required = self.required.max(follows.position + 1);
        }
    }

    /// Says whether a segment or a snapshot must go ahead of what the outbox holds.
    pub fn is_due(&mut self, outbox: &mut Outbox) -> bool {
        let changed_at = self.changed_at;
        let waiting = outbox.take_deferred_acknowledgements();
        if !waiting.is_empty() || outbox.has_outward_publications() {
            self.require_changes();
        }
        self.acknowledgements.extend(waiting.into_iter().map(|tag| (changed_at, tag)));
        self.required > self.sent
    }

    /// Returns `false` if only a snapshot will do.
    pub fn send_segment(&mut self, ledger: &Ledger, anchor: Anchor, outbox: &mut Outbox) -> bool {
        if Sabotage::Archive.is_on() {
            self.note_archived(ledger.position());
            return true;
        }
        let unsent = self.pending.partition_point(|(follows, _)| follows.position < self.sent);
        if self.pending.get(unsent).is_none_or(|(follows, _)| follows.position != self.sent) {
            return false;
        }
        let header = Header::new(ledger.position(), anchor);
        let segment =
            segment::encode(&header, self.pending.range(unsent..)).expect("it is written to memory");
        self.bytes_since_snapshot += segment.len() + OVERHEAD_BYTES;
        if self.bytes_since_snapshot > BYTES_PER_SNAPSHOT / ledger.members().count().max(1) {
            return false;
        }
        self.send(Destination::Archive, segment, ledger.position(), outbox);
        true
    }

    /// Sends a segment or a snapshot that reaches `position`.
    pub fn send(&mut self, to: Destination, body: Vec<u8>, position: Position, outbox: &mut Outbox) {
        outbox.publish_first(to, body.into(), Owner::Archive(position));
        self.sent = position;
    }

    /// An acknowledgement travels on another connection, and so has to wait for the confirm.
    pub fn release_acknowledgements(&mut self, outbox: &mut Outbox) {
        while let Some(&(position, tag)) = self.acknowledgements.front()
            && position <= self.confirmed
        {
            self.acknowledgements.pop_front();
            outbox.push(Command::Acknowledge(tag));
        }
    }

    pub fn holds_acknowledgements(&self) -> bool {
        !self.acknowledgements.is_empty()
    }

    /// What was on its way is sent again in the next session.
    pub fn disconnect(&mut self) {
        self.sent = self.confirmed;
        self.acknowledgements.clear();
    }

    fn drop_oldest(&mut self) {
        if let Some((_, entry)) = self.pending.pop_front() {
            self.pending_bytes -= entry.body.len() + OVERHEAD_BYTES;
        }
    }
}
