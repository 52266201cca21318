//! The asks that wait for the driver, and who waits for each answer.

use foldhash::HashMap;

use super::LaneId;
use crate::nova::{Ask, AskId};
use crate::worker::job::JobId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Call(JobId),
    Catalog,
    Lane(LaneId),
    /// The leader, which wants Placement's summary of every node.
    Sweep,
}

#[derive(Default)]
pub struct Asks {
    last_id: AskId,
    unsent: Vec<(AskId, Ask)>,
    askers: HashMap<AskId, Asker>,
}

impl Asks {
    pub fn send(&mut self, ask: Ask, asker: Option<Asker>) {
        self.last_id += 1;
        self.askers.extend(asker.map(|asker| (self.last_id, asker)));
        self.unsent.push((self.last_id, ask));
    }

    pub fn take(&mut self) -> Vec<(AskId, Ask)> {
        std::mem::take(&mut self.unsent)
    }

    pub fn take_asker(&mut self, id: AskId) -> Option<Asker> {
        self.askers.remove(&id)
    }

    /// Drops the answers that are yet to come for an asker.
    pub fn forget(&mut self, asker: Asker) {
        self.askers.retain(|_, other| *other != asker);
    }

    pub fn disconnect(&mut self) {
        self.unsent.clear();
        self.askers.clear();
    }
}
