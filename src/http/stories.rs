//! The newest of a worker's history, under each of a few subjects, so that rare entries are not drowned.

use serde::Deserialize;

use crate::api::HistoryLine;
use crate::ledger::EventKind::{Active, Gone, LeaseEnded, LeaseEnding, LeaseResumed, LeaseStarted};
use crate::worker::{History, HistoryKind};

const LINES_PER_SUBJECT: usize = 50;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    #[default]
    All,
    Decisions,
    Refusals,
    /// Failed builds, and hosts that go and come.
    Trouble,
}

impl Subject {
    /// In the order of their declaration.
    const ALL: [Self; 4] = [Self::All, Self::Decisions, Self::Refusals, Self::Trouble];

    fn covers(self, kind: HistoryKind) -> bool {
        use HistoryKind::{Command, Event, HandedBack, LostRace, Refused};
        match self {
            Self::All => true,
            Self::Decisions => !matches!(kind, Command | LostRace | Event(_)),
            Self::Refusals => matches!(kind, Refused | HandedBack),
            Self::Trouble => {
                matches!(kind, Event(event) if !matches!(event, Active | Gone | LeaseStarted | LeaseResumed | LeaseEnding | LeaseEnded))
            }
        }
    }
}

pub struct Stories([Vec<HistoryLine>; Subject::ALL.len()]);

impl Stories {
    pub fn of(history: &History) -> Self {
        let newest = |subject: Subject| history.of_kinds(move |kind| subject.covers(kind)).rev();
        Self(Subject::ALL.map(|subject| newest(subject).take(LINES_PER_SUBJECT).collect()))
    }

    /// Newest first.
    pub fn about(&self, subject: Subject) -> &[HistoryLine] {
        &self.0[subject as usize]
    }
}
