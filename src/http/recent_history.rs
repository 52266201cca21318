//! The newest of a worker's history, under each of a few filters, so that rare entries are not drowned.

use serde::Deserialize;

use crate::api::HistoryLine;
use crate::ledger::EventKind::{Active, Gone, LeaseEnded, LeaseEnding, LeaseResumed, LeaseStarted};
use crate::worker::{HistoryKind, Worker};

const LINES_PER_FILTER: usize = 50;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HistoryFilter {
    #[default]
    All,
    Decisions,
    Refusals,
    /// Failed builds, and hosts that go and come.
    Trouble,
}

impl HistoryFilter {
    /// In the order of their declaration.
    const ALL: [Self; 4] = [Self::All, Self::Decisions, Self::Refusals, Self::Trouble];

    fn covers(self, kind: HistoryKind) -> bool {
        use HistoryKind::{Command, Event, HandedBack, HandedOver, LostRace, Refused};
        match self {
            Self::All => true,
            // The child's answer follows a hand-over, and has the host too.
            Self::Decisions => !matches!(kind, Command | HandedOver | LostRace | Event(_)),
            Self::Refusals => matches!(kind, Refused | HandedBack),
            Self::Trouble => {
                matches!(kind, Event(event) if !matches!(event, Active | Gone | LeaseStarted | LeaseResumed | LeaseEnding | LeaseEnded))
            }
        }
    }
}

pub struct RecentHistory([Vec<HistoryLine>; HistoryFilter::ALL.len()]);

impl RecentHistory {
    pub fn of(worker: &Worker) -> Self {
        let newest = |filter: HistoryFilter| {
            worker.history().of_kinds(worker.view(), move |kind| filter.covers(kind)).rev()
        };
        Self(HistoryFilter::ALL.map(|filter| newest(filter).take(LINES_PER_FILTER).collect()))
    }

    /// Newest first.
    pub fn about(&self, filter: HistoryFilter) -> &[HistoryLine] {
        &self.0[filter as usize]
    }
}
