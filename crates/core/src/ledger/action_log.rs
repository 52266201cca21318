//! How each instance's latest commands and moves ended, for whoever waits for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Carryover, Now, Position, Tick};
use crate::model::{ActionResult, Name};

/// As many as an agent lets wait for one guest.
const KEPT_PER_INSTANCE: usize = 16;

/// After this long without news of an instance, only a failure that was its last result is kept.
const KEPT_TICKS: Tick = 600;
const SWEEP_TICKS: Tick = 60;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ActionLog {
    by_instance: BTreeMap<Name, Results>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Results {
    oldest_first: Vec<ActionResult>,
    changed_at: Tick,
    /// The permits of the restarts that have been told of. One may have the position of a command.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    restarts: Vec<Position>,
}

impl ActionLog {
    /// Oldest first.
    pub fn of(&self, instance: &str) -> &[ActionResult] {
        self.by_instance.get(instance).map_or(&[], |results| &results.oldest_first)
    }

    /// An action's first result stands. Returns whether this is it.
    pub fn add(&mut self, instance: &Name, result: &ActionResult, tick: Tick) -> bool {
        let Results { oldest_first, changed_at, .. } = self.by_instance.entry(instance.clone()).or_default();
        let Err(at) = oldest_first.binary_search_by_key(&result.position, |known| known.position) else {
            return false;
        };
        oldest_first.insert(at, result.clone());
        if oldest_first.len() > KEPT_PER_INSTANCE {
            oldest_first.remove(0);
        }
        *changed_at = tick;
        true
    }

    /// Returns whether this is the first word of the restart that was permitted at `position`.
    pub fn add_restart(&mut self, instance: &Name, position: Position, tick: Tick) -> bool {
        let Results { restarts, changed_at, .. } = self.by_instance.entry(instance.clone()).or_default();
        if restarts.contains(&position) {
            return false;
        }
        restarts.push(position);
        restarts.drain(..restarts.len().saturating_sub(KEPT_PER_INSTANCE));
        *changed_at = tick;
        true
    }

    pub fn forget(&mut self, instance: &str) {
        self.by_instance.remove(instance);
    }

    /// Call it at each tick.
    pub fn forget_old(&mut self, exists: impl Fn(&str) -> bool, now: Now) {
        if !now.tick.is_multiple_of(SWEEP_TICKS) {
            return;
        }
        self.by_instance.retain(|instance, Results { oldest_first, changed_at, .. }| {
            if !now.has_passed(KEPT_TICKS, *changed_at) {
                return true;
            }
            oldest_first.drain(..oldest_first.len().saturating_sub(1));
            exists(instance) && oldest_first.iter().any(|last| last.failure.is_some())
        });
    }

    pub fn carryovers(&self) -> impl Iterator<Item = Carryover> + '_ {
        let all = self.by_instance.iter();
        all.map(|(instance, results)| Carryover::Actions(instance.clone(), results.oldest_first.clone()))
    }
}
