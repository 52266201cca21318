//! What all of a zone's workers have lately decided, and what came of it, as one worker read it in the
//! journal. It is for people: no verdict depends on it, and it is in no snapshot.

mod line;
mod notes;

use std::collections::{BTreeMap, VecDeque};

use crate::api::HistoryLine;
pub use line::HistoryKind;

use crate::ledger::Tick;
use crate::model::RefusalCause;
use crate::plan::ClusterView;
use line::Note;

/// About 10,000 entries. A name counts in full, though the ledger mostly shares it.
const MAX_BYTES: usize = 3 << 20;

#[derive(Debug, Default)]
pub struct History {
    /// Oldest first.
    notes: VecDeque<Note>,
    bytes: usize,
    /// How many entries there have been.
    count: u64,
    /// Unlike the ledger's tick, it goes on counting in a new epoch.
    tick: Tick,
    ledger_tick: Tick,
    totals: BTreeMap<HistoryKind, u64>,
    refusals: [u64; RefusalCause::ALL.len()],
}

impl History {
    /// How many there have been of a kind, since the snapshot from which this worker started.
    /// Refusals and lost races count requests, and other decisions count instances.
    pub fn total(&self, kind: HistoryKind) -> u64 {
        self.totals.get(&kind).copied().unwrap_or(0)
    }

    /// How many refusals there have been for each cause, over the same time.
    pub fn refusals(&self) -> impl Iterator<Item = (RefusalCause, u64)> {
        RefusalCause::ALL.into_iter().zip(self.refusals)
    }

    /// The entries of some kinds, oldest first.
    pub fn of_kinds(
        &self,
        view: ClusterView<'_>,
        is_wanted: impl Fn(HistoryKind) -> bool,
    ) -> impl DoubleEndedIterator<Item = HistoryLine> {
        self.lines(view, move |note| is_wanted(note.kind))
    }

    /// How many entries of a kind the last whole ticks have had.
    pub fn count_within(&self, kind: HistoryKind, ticks: Tick) -> usize {
        let recent = self.notes.iter().rev().take_while(|note| self.tick - note.tick <= ticks);
        recent.filter(|note| note.kind == kind && note.tick < self.tick).count()
    }

    pub(in crate::worker) fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter()
    }

    pub(in crate::worker) fn lines(
        &self,
        view: ClusterView<'_>,
        is_wanted: impl Fn(&Note) -> bool,
    ) -> impl DoubleEndedIterator<Item = HistoryLine> {
        self.notes.iter().filter(move |note| is_wanted(note)).map(move |note| note.line(self.tick, view))
    }

    fn keep_time(&mut self, ledger_tick: Tick) {
        if ledger_tick < self.ledger_tick {
            // A new epoch numbers its hosts anew.
            self.notes.iter_mut().flat_map(|note| &mut note.choice).for_each(|it| it.runner_up = None);
        }
        let passed = ledger_tick.saturating_sub(std::mem::replace(&mut self.ledger_tick, ledger_tick));
        self.tick = self.tick.saturating_add(passed);
    }

    fn push(&mut self, note: Note) {
        let is_of_request = matches!(note.kind, HistoryKind::Refused | HistoryKind::LostRace);
        *self.totals.entry(note.kind).or_default() += if is_of_request { 1 } else { note.count.into() };
        if let Some(cause) = note.cause {
            self.refusals[cause as usize] += 1;
        }
        self.count += 1;
        self.bytes += note.bytes();
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.notes.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
        self.notes.push_back(Note { number: self.count, tick: self.tick, ..note });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_entries_make_way_and_the_totals_and_the_numbers_go_on() {
        let mut history = History::default();
        let reason = Some("x".repeat(MAX_BYTES / 10).into());
        (0..25).for_each(|_| {
            history.push(Note { reason: reason.clone(), ..Note::new(HistoryKind::HandedBack) })
        });
        let numbers: Vec<_> = history.notes().map(|note| note.number).collect();
        assert_eq!(numbers, Vec::from_iter(17..=25));
        assert_eq!(history.total(HistoryKind::HandedBack), 25);
    }

    #[test]
    fn an_age_goes_on_growing_in_a_new_epoch() {
        let mut history = History::default();
        history.keep_time(500);
        history.push(Note::new(HistoryKind::Placed));
        [503, 0, 2].into_iter().for_each(|tick| history.keep_time(tick));
        assert_eq!(history.tick - history.notes[0].tick, 5);
    }
}
