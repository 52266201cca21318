//! What all of a zone's workers have lately decided, and what came of it, as one worker read it in the
//! journal. It is for people: no verdict depends on it, and it is in no snapshot.

mod cause;
mod line;
mod recording;

use std::collections::{BTreeMap, VecDeque};

pub use cause::RefusalCause;
pub use line::{HistoryKind, HistoryLine};

use crate::ledger::Tick;
use line::Note;

/// About 10,000 entries. A name counts in full, though the ledger mostly shares it.
const MAX_BYTES: usize = 3 << 20;

#[derive(Debug, Default)]
pub struct History {
    /// Oldest first.
    notes: VecDeque<Note>,
    bytes: usize,
    /// How many entries there have been.
    cursor: u64,
    /// Unlike the ledger's tick, it goes on counting in a new epoch.
    tick: Tick,
    ledger_tick: Tick,
    totals: BTreeMap<HistoryKind, u64>,
    refusals: [u64; RefusalCause::ALL.len()],
}

#[cfg_attr(not(test), expect(dead_code, reason = "the totals and the cursor are for the dashboard"))]
impl History {
    /// The number of the newest entry. They count from 1.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// The entries after a cursor that are still kept, oldest first. For the newest few, use `.rev().take(n)`.
    pub fn since(&self, cursor: u64) -> impl DoubleEndedIterator<Item = HistoryLine> + '_ {
        let new = self.cursor.saturating_sub(cursor).min(self.notes.len() as u64) as usize;
        self.notes.range(self.notes.len() - new..).map(|note| note.line(self.tick))
    }

    /// How many there have been of a kind, since the snapshot from which this worker started.
    /// Refusals and lost races count requests, and other decisions count instances.
    pub fn total(&self, kind: HistoryKind) -> u64 {
        self.totals.get(&kind).copied().unwrap_or(0)
    }

    /// Likewise the refusals, for every cause.
    pub fn refusals(&self) -> impl Iterator<Item = (RefusalCause, u64)> {
        RefusalCause::ALL.into_iter().zip(self.refusals)
    }

    /// The entries of some kinds, oldest first.
    pub fn of_kinds(
        &self,
        is_wanted: impl Fn(HistoryKind) -> bool,
    ) -> impl DoubleEndedIterator<Item = HistoryLine> {
        self.lines(move |note| is_wanted(note.kind))
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter()
    }

    pub(super) fn lines(
        &self,
        is_wanted: impl Fn(&Note) -> bool,
    ) -> impl DoubleEndedIterator<Item = HistoryLine> {
        self.notes.iter().filter(move |note| is_wanted(note)).map(|note| note.line(self.tick))
    }

    fn keep_time(&mut self, ledger_tick: Tick) {
        let passed = ledger_tick.saturating_sub(std::mem::replace(&mut self.ledger_tick, ledger_tick));
        self.tick = self.tick.saturating_add(passed);
    }

    fn push(&mut self, note: Note) {
        let is_of_request = matches!(note.kind, HistoryKind::Refused | HistoryKind::LostRace);
        *self.totals.entry(note.kind).or_default() += if is_of_request { 1 } else { note.count.into() };
        if let Some(cause) = note.cause {
            self.refusals[cause as usize] += 1;
        }
        self.cursor += 1;
        self.bytes += note.bytes();
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.notes.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
        self.notes.push_back(Note { number: self.cursor, tick: self.tick, ..note });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_entries_make_way_and_the_totals_and_the_cursor_go_on() {
        let mut history = History::default();
        let reason = Some("x".repeat(MAX_BYTES / 10).into());
        (0..25).for_each(|_| {
            history.push(Note { reason: reason.clone(), ..Note::new(HistoryKind::HandedBack) })
        });
        let numbers = |cursor| history.since(cursor).map(|line| line.number).collect::<Vec<_>>();
        assert_eq!(numbers(0), (17..=25).collect::<Vec<_>>());
        assert_eq!((numbers(23), numbers(25), numbers(99)), (vec![24, 25], vec![], vec![]));
        assert_eq!((history.cursor(), history.total(HistoryKind::HandedBack)), (25, 25));
    }

    #[test]
    fn an_age_goes_on_growing_in_a_new_epoch() {
        let mut history = History::default();
        history.keep_time(500);
        history.push(Note::new(HistoryKind::Placed));
        [503, 0, 2].into_iter().for_each(|tick| history.keep_time(tick));
        assert_eq!(history.since(0).next().unwrap().age_seconds, 5);
    }
}
