//! Each filter's verdicts on all hosts, kept for each class of request and updated host by host.

use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;

use super::shape::{HostSet, Shape, Slot};
use crate::ledger::Change;

/// The most that the classes take together, apart from their keys. That is 10,000 classes of 10,000 hosts.
const MAX_CLASS_BYTES: usize = 18 << 20;

/// About what a class takes besides its set and its key.
const OVERHEAD_BYTES: usize = 128;

/// There is room for this many classes however large the zone is.
const MIN_CLASSES: usize = 1024;

/// A class is kept for this many look-ups after its last, since the search under way may hold its id.
const SAFE_LOOKUPS: u64 = MIN_CLASSES as u64 / 2;

/// The most that their keys take together. A key can be as large as the request that it comes from.
const MAX_KEY_BYTES: usize = 16 << 20;

/// The place of a class among those kept.
pub type ClassId = usize;

pub struct Verdicts {
    shape: Shape,
    by_key: HashMap<Arc<[u8]>, ClassId>,
    key_bytes: usize,
    classes: Vec<Class>,
    max_classes: usize,
    pub usage_changes: Changes,
    profile_changes: Changes,
    lookups: u64,
    /// Draws the class to drop. If it were the idlest, classes that take turns would all miss as soon as
    /// they were one too many.
    rng: Rng,
}

struct Class {
    /// `None` once it can no longer be found.
    key: Option<Arc<[u8]>>,
    passing: HostSet,
    /// How many changes it has taken in; `None` before the first scan.
    seen: Option<usize>,
    last_lookup: u64,
}

/// The hosts that changed, in order. Updating waits until a class is next used, so a change costs
/// the same however many classes there are.
#[derive(Default)]
pub struct Changes {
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

    /// The changes after the first `seen`, unless they are not known. From then on, all count as seen.
    pub fn catch_up(&self, seen: &mut Option<usize>) -> Option<&[Slot]> {
        let before = seen.replace(self.forgotten + self.recent.len())?;
        Some(&self.recent[before.checked_sub(self.forgotten)?..])
    }
}

impl Verdicts {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            by_key: HashMap::default(),
            key_bytes: 0,
            classes: Vec::new(),
            max_classes: (MAX_CLASS_BYTES / (shape.nodes() + OVERHEAD_BYTES)).max(MIN_CLASSES),
            usage_changes: Changes::default(),
            profile_changes: Changes::default(),
            lookups: 0,
            rng: Rng::with_seed(0),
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
        /// In a longer list of changes, it pays to look for hosts that come more than once.
        const SHORT_LIST: usize = 16;

        let id = self.find(key);
        let changes = if minds == Change::Profile { &self.profile_changes } else { &self.usage_changes };
        let class = &mut self.classes[id];
        let mut listed: Vec<Slot>;
        let stale = match changes.catch_up(&mut class.seen) {
            Some(stale) if stale.len() <= SHORT_LIST => stale,
            Some(stale) if stale.len() < hosts => {
                listed = stale.to_vec();
                listed.sort_unstable();
                listed.dedup();
                &listed
            }
            _ => {
                listed = (0..hosts).collect();
                &listed
            }
        };
        for slots in stale.chunks(BATCH) {
            for (&slot, passes) in slots.iter().zip(judge(slots)) {
                class.passing.set(self.shape, slot, passes);
            }
        }
        id
    }

    /// Like [`Self::lookup`], for a class that minds usage, and that only some `suspects` can fail. It judges
    /// those or the hosts that have changed, whichever are fewer.
    pub fn lookup_among(
        &mut self,
        key: &[u8],
        suspects: impl Iterator<Item = Slot>,
        suspect_count: usize,
        passes: impl Fn(Slot) -> bool,
    ) -> ClassId {
        let id = self.find(key);
        let Class { passing, seen, .. } = &mut self.classes[id];
        match self.usage_changes.catch_up(seen) {
            Some(stale) if stale.len() <= suspect_count => {
                stale.iter().for_each(|&slot| _ = passing.set(self.shape, slot, passes(slot)));
            }
            _ => {
                *passing = HostSet::full(self.shape);
                suspects.for_each(|slot| _ = passing.set(self.shape, slot, passes(slot)));
            }
        }
        id
    }

    fn find(&mut self, key: &[u8]) -> ClassId {
        let id = self.by_key.get(key).copied().unwrap_or_else(|| self.admit(key));
        self.lookups += 1;
        self.classes[id].last_lookup = self.lookups;
        id
    }

    fn admit(&mut self, key: &[u8]) -> ClassId {
        while self.key_bytes > 0 && self.key_bytes + key.len() > MAX_KEY_BYTES {
            let id = self.rng.usize(..self.classes.len());
            self.forget_key(id);
        }
        let key: Arc<[u8]> = key.into();
        let class =
            Class { key: Some(key.clone()), passing: HostSet::empty(self.shape), seen: None, last_lookup: 0 };
        let id = if self.classes.len() < self.max_classes {
            self.classes.push(class);
            self.classes.len() - 1
        } else {
            let id = self.draw_idle();
            self.forget_key(id);
            self.classes[id] = class;
            id
        };
        self.key_bytes += key.len();
        self.by_key.insert(key, id);
        id
    }

    /// At least half of a full cache is idle, so this takes two draws on average.
    fn draw_idle(&mut self) -> ClassId {
        loop {
            let id = self.rng.usize(..self.classes.len());
            if self.classes[id].last_lookup + SAFE_LOOKUPS <= self.lookups {
                return id;
            }
        }
    }

    fn forget_key(&mut self, id: ClassId) {
        if let Some(key) = self.classes[id].key.take() {
            self.key_bytes -= key.len();
            self.by_key.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn smallest() -> Verdicts {
        Verdicts { max_classes: MIN_CLASSES, ..Verdicts::new(Shape::holding(1)) }
    }

    #[test]
    fn neither_many_keys_nor_large_ones_grow_it_without_end() {
        for (keys, key_bytes) in [(2 * MIN_CLASSES, 8), (20, 1 << 20)] {
            let mut verdicts = smallest();
            for number in 0..keys {
                let mut key = vec![0; key_bytes];
                key[..4].copy_from_slice(&(number as u32).to_le_bytes());
                verdicts.lookup(&key, Change::Usage, 1, |slots| vec![true; slots.len()]);
            }
            assert!(verdicts.classes.len() <= MIN_CLASSES && verdicts.by_key.len() <= MIN_CLASSES);
            assert!(verdicts.by_key.len() * key_bytes <= MAX_KEY_BYTES);
        }
    }

    #[test]
    fn a_few_classes_too_many_cause_few_misses_and_no_wrong_verdict() {
        let (mut verdicts, classes, mut misses) = (smallest(), MIN_CLASSES + MIN_CLASSES / 20, 0);
        for number in (0..classes).cycle().take(11 * classes) {
            let id = verdicts.lookup(&number.to_le_bytes(), Change::Profile, 1, |_| {
                misses += 1;
                vec![number % 2 == 0]
            });
            assert_eq!(verdicts.passing(id).contains(0), number % 2 == 0);
        }
        assert!(misses - classes < 2 * classes, "{misses} misses in ten rounds of {classes}");
    }

    #[test]
    fn a_growing_group_costs_one_verdict_for_each_new_member() {
        let (mut verdicts, judged) = (Verdicts::new(Shape::holding(1000)), std::cell::Cell::new(0));
        for members in 1..=500 {
            verdicts.note(members - 1, Change::Usage, 1000);
            let id = verdicts.lookup_among(b"group", 0..members, members, |slot| {
                judged.set(judged.get() + 1);
                slot >= members
            });
            assert!(!verdicts.passing(id).contains(members - 1) && verdicts.passing(id).contains(members));
        }
        assert_eq!(judged.get(), 500);
    }
}
