//! What a simulator may inspect in the broker, and the faults that it may inject.

use bytes::Bytes;

use super::{Broker, Lane, OFFSET_STEP, Session, SessionId, SharedQueue};
use zonecast_core::worker::{DeliveryTag, Entry, Input, PublicationId};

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

    /// How many inputs wait for a session on a lane.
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

    /// How many requests, orders and answers have yet to be acknowledged.
    pub fn unfinished(&self) -> usize {
        let in_hand = |queue| self.sessions.values().map(|session| session.in_hand[queue]).sum::<usize>();
        let durable = [SharedQueue::Requests as usize, SharedQueue::Answers as usize];
        durable.into_iter().map(|queue| self.waiting[queue].len() + in_hand(queue)).sum()
    }

    /// Crashes and restarts. Every session ends, the latest `acknowledgements` are undone, and each
    /// request that is recovered counts as redelivered. Questions are lost.
    pub fn crash(&mut self, acknowledgements: usize) {
        let undone = std::mem::take(&mut self.just_acknowledged).into_iter().rev().take(acknowledgements);
        let sessions = std::mem::take(&mut self.sessions).into_values();
        let in_hand = sessions.flat_map(|session| session.unacknowledged.into_values());
        undone.chain(in_hand).for_each(|request| self.requeue(request));
        self.expire_questions();
        self.waiting.iter_mut().flatten().for_each(|(_, request)| request.redelivered = true);
    }

    /// Drops the questions that no worker has taken, as the end of their lifetime would.
    pub fn expire_questions(&mut self) {
        self.waiting[SharedQueue::Questions as usize].clear();
    }

    /// Keeps only the journal's first `entries`, and ends every session. The offsets of the rest
    /// will be used again. Keeping none is deleting it.
    pub fn truncate_journal(&mut self, entries: usize) {
        self.disconnect_if(|_| true);
        self.journal.truncate(entries);
        self.next_offset = self.journal.last().map_or(0, |last| last.offset + OFFSET_STEP);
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

    /// Drops the entries that every session has read, but for the last `kept` of those.
    pub fn trim_read_entries(&mut self, kept: usize) {
        let read = self.sessions.values().filter_map(|session| session.journal_position).min();
        self.trim_journal(read.unwrap_or(0).saturating_sub(kept));
    }

    pub fn lose_snapshot(&mut self) {
        self.snapshot = None;
        let segments = std::mem::take(&mut self.archive).segments;
        self.archive.segments = segments;
    }

    pub fn lose_archive(&mut self) {
        self.archive.segments.clear();
    }

    /// Confirms a publication and drops it, as happens to one for a stream that is not there.
    pub fn swallow(&mut self, sender: SessionId, id: PublicationId) {
        if let Some(session) = self.sessions.get_mut(&sender) {
            session.confirms.push_back(Input::Confirmed { id, returned: false });
        }
    }

    fn disconnect_if(&mut self, must_end: impl Fn(&Session) -> bool) {
        let ending = self.sessions.iter().filter(|(_, session)| must_end(session)).map(|(&id, _)| id);
        ending.collect::<Vec<_>>().into_iter().for_each(|id| self.disconnect(id));
    }
}
