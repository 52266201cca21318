//! Who the zone's workers are. No verdict depends on it.

use serde::{Deserialize, Serialize};

use super::{Ledger, Tick, WorkerId};
use crate::model::Name;

/// What a worker tells operators of itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct About {
    pub machine: Name,
    pub version: Name,
}

impl Ledger {
    /// The workers that have introduced themselves and not left, each with the ticks since it was heard.
    pub fn members(&self) -> impl Iterator<Item = (WorkerId, &About, Tick)> {
        let writers = self.writers.iter();
        writers.filter_map(|(&id, writer)| {
            Some((id, writer.about.as_ref()?, self.tick.saturating_sub(writer.seen_at)))
        })
    }

    pub(super) fn register(&mut self, worker: WorkerId, about: Option<&About>) {
        if let Some(writer) = self.writers.get_mut(&worker) {
            writer.about = about.cloned();
        }
    }
}
