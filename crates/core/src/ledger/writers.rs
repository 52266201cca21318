//! The workers that have lately written to the journal.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Now, Tick, WorkerId};
use crate::model::Name;

/// A worker that has appended nothing for this many ticks is not competing for hosts.
const BUSY_TICKS: Tick = 2;

/// A worker that has appended nothing for this many ticks is forgotten.
const FORGOTTEN_TICKS: Tick = 600;

/// What a worker tells operators of itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct About {
    pub machine: Name,
    pub version: Name,
}

/// A worker, as the journal knows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Writer {
    last_record: u64,
    seen_at: Tick,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    about: Option<About>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Writers(BTreeMap<WorkerId, Writer>);

impl Writers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_heard(&self, worker: WorkerId, ticks: Tick, now: Now) -> bool {
        self.0.get(&worker).is_some_and(|writer| !now.has_passed(ticks, writer.seen_at))
    }

    pub fn busy(&self, now: Now) -> impl Iterator<Item = WorkerId> {
        self.0
            .iter()
            .filter(move |(_, writer)| !now.has_passed(BUSY_TICKS, writer.seen_at))
            .map(|(&id, _)| id)
    }

    pub fn members(&self, now: Now) -> impl Iterator<Item = (WorkerId, &About, Tick)> {
        self.0
            .iter()
            .filter_map(move |(&id, writer)| Some((id, writer.about.as_ref()?, now.age(writer.seen_at))))
    }

    /// Returns whether the record directly follows its worker's last one.
    pub fn note_record(&mut self, worker: WorkerId, number: u64, tick: Tick) -> bool {
        let writer = self.0.entry(worker).or_default();
        let is_next = number == writer.last_record.wrapping_add(1);
        (writer.last_record, writer.seen_at) = (number, tick);
        is_next
    }

    pub fn register(&mut self, worker: WorkerId, about: Option<&About>) {
        if let Some(writer) = self.0.get_mut(&worker) {
            writer.about = about.cloned();
        }
    }

    pub fn forget_silent(&mut self, now: Now) {
        self.0.retain(|_, writer| !now.has_passed(FORGOTTEN_TICKS, writer.seen_at));
    }
}
