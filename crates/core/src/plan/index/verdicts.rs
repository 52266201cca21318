//! Each filter's verdicts on all hosts, kept for each class of request and updated host by host.

use foldhash::HashMap;

use super::shape::{HostSet, Shape, Slot};
use crate::ledger::Change;

/// The most classes kept. Past it, the one unused for longest is dropped, and costs one scan if it
/// comes back.
pub const MAX_CLASSES: usize = 1024;

/// The most that their keys take together. A key can be as large as the request that it comes from.
const MAX_KEY_BYTES: usize = 16 << 20;

/// The place of a class among those kept.
pub type ClassId = usize;

pub struct Verdicts {
    shape: Shape,
    by_key: HashMap<Box<[u8]>, ClassId>,
    classes: Vec<Class>,
    usage_changes: Changes,
    profile_changes: Changes,
    lookups: u64,
}

struct Class {
    passing: HostSet,
    /// How many changes it has taken in; `None` before the first scan.
    seen: Option<usize>,
    last_lookup: u64,
}

/// The hosts that changed, in order. Updating waits until a class is next used, so a change costs
/// the same however many classes there are.
#[derive(Default)]
struct Changes {
    forgotten: usize,
    recent: Vec<Slot>,
}

impl Changes {
    fn push(&mut self, slot: Slot, hosts: usize) {
        // A class that is further behind than this is as quickly scanned afresh.
        if self.recent.len() >= 2 * hosts {
            self.recent.drain(..hosts);
            self.forgotten += hosts;
        }
        self.recent.push(slot);
    }
}

impl Verdicts {
    pub fn new(shape: Shape) -> Self {
        let (usage_changes, profile_changes) = Default::default();
        Self {
            shape,
            by_key: HashMap::default(),
            classes: Vec::new(),
            usage_changes,
            profile_changes,
            lookups: 0,
        }
    }

    pub fn note(&mut self, slot: Slot, change: Change, hosts: usize) {
        self.usage_changes.push(slot, hosts);
        if change == Change::Profile {
            self.profile_changes.push(slot, hosts);
        }
    }

    pub fn passing(&self, class: ClassId) -> &HostSet {
        &self.classes[class].passing
    }

    /// Finds a class that minds changes of this kind, and brings it up to date by having `judge`
    /// say which of some hosts pass.
    pub fn lookup(
        &mut self,
        key: &[u8],
        minds: Change,
        hosts: usize,
        mut judge: impl FnMut(&[Slot]) -> Vec<bool>,
    ) -> ClassId {
        /// Hosts are judged this many at a time, to stay within the cache.
        const BATCH: usize = 512;

        let id = self.by_key.get(key).copied().unwrap_or_else(|| self.admit(key));
        let changes = if minds == Change::Profile { &self.profile_changes } else { &self.usage_changes };
        let class = &mut self.classes[id];
        self.lookups += 1;
        class.last_lookup = self.lookups;

        let everyone: Vec<Slot>;
        let stale = match class.seen.and_then(|seen| seen.checked_sub(changes.forgotten)) {
            Some(seen) => &changes.recent[seen..],
            None => {
                everyone = (0..hosts).collect();
                &everyone
            }
        };
        for slots in stale.chunks(BATCH) {
            for (&slot, passes) in slots.iter().zip(judge(slots)) {
                class.passing.set(self.shape, slot, passes);
            }
        }
        class.seen = Some(changes.forgotten + changes.recent.len());
        id
    }

    fn admit(&mut self, key: &[u8]) -> ClassId {
        if self.by_key.keys().map(|key| key.len()).sum::<usize>() + key.len() > MAX_KEY_BYTES {
            // The classes stay until they are the idlest, since the search under way may hold their ids.
            self.by_key.clear();
        }
        let class = Class { passing: HostSet::empty(self.shape), seen: None, last_lookup: 0 };
        let id = if self.classes.len() < MAX_CLASSES {
            self.classes.push(class);
            self.classes.len() - 1
        } else {
            let idlest =
                (0..MAX_CLASSES).min_by_key(|&id| self.classes[id].last_lookup).expect("there are some");
            self.by_key.retain(|_, id| *id != idlest);
            self.classes[idlest] = class;
            idlest
        };
        self.by_key.insert(key.into(), id);
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_many_keys_nor_large_ones_grow_it_without_end() {
        for (keys, key_bytes) in [(2 * MAX_CLASSES, 8), (20, 1 << 20)] {
            let mut verdicts = Verdicts::new(Shape::holding(1));
            for number in 0..keys {
                let mut key = vec![0; key_bytes];
                key[..4].copy_from_slice(&(number as u32).to_le_bytes());
                verdicts.lookup(&key, Change::Usage, 1, |slots| vec![true; slots.len()]);
            }
            assert!(verdicts.classes.len() <= MAX_CLASSES && verdicts.by_key.len() <= MAX_CLASSES);
            assert!(verdicts.by_key.len() * key_bytes <= MAX_KEY_BYTES);
        }
    }
}
