//! The builds that have ended, and for which a `release_instance` may still be on its way.
//!
//! A release need not say which build of an id it means. While an earlier one is listed here, the release
//! may be that one's, and must free no other. The builds that failed are listed too, under keys of their own,
//! so that no late report brings them back.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Carryover;

/// An instance that ends takes two places, so this covers as many as there are ended outcomes.
const MAX_KEPT: usize = 200_000;
const PER_CARRYOVER: usize = 4096;

/// A hash of an instance's id, alone or with a host's name. Keys are stored, so the hash may never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReleaseKey(u64);

impl ReleaseKey {
    pub fn of(instance: &str, host: Option<&str>) -> Self {
        let id = xxh3_64(instance.as_bytes());
        Self(host.map_or(id, |host| xxh3_64_with_seed(host.as_bytes(), id)))
    }

    /// The key of a build that its host has failed. It stands until the id is placed there again.
    pub fn of_failed(instance: &str, host: &str) -> Self {
        Self(Self::of(instance, Some(host)).0 ^ 1)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Unreleased {
    /// Snapshots of format 1 have no list. Workers would disagree if they kept one before the last of those.
    is_kept: bool,
    oldest_first: VecDeque<ReleaseKey>,
    counts: HashMap<ReleaseKey, Count>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Count {
    /// Its places in the queue.
    queued: u32,
    unreleased: u32,
}

/// The queue, each key with its count of unreleased builds.
#[derive(Serialize, Deserialize)]
struct Stored(bool, Vec<(ReleaseKey, u32)>);

impl Unreleased {
    pub fn start_keeping(&mut self) {
        self.is_kept = true;
    }

    pub fn contains(&self, key: ReleaseKey) -> bool {
        self.count(key) > 0
    }

    fn count(&self, key: ReleaseKey) -> u32 {
        self.counts.get(&key).map_or(0, |count| count.unreleased)
    }

    pub fn add(&mut self, key: ReleaseKey) {
        if !self.is_kept {
            return;
        }
        let count = self.counts.entry(key).or_default();
        (count.queued, count.unreleased) = (count.queued + 1, count.unreleased + 1);
        self.oldest_first.push_back(key);
        if self.oldest_first.len() > MAX_KEPT
            && let Some(oldest) = self.oldest_first.pop_front()
            && let Some(count) = self.counts.get_mut(&oldest)
        {
            count.queued -= 1;
            count.unreleased = count.unreleased.min(count.queued);
            if count.queued == 0 {
                self.counts.remove(&oldest);
            }
        }
    }

    /// Notes that one build's release has come.
    pub fn remove_one(&mut self, key: ReleaseKey) {
        if let Some(count) = self.counts.get_mut(&key) {
            count.unreleased = count.unreleased.saturating_sub(1);
        }
    }

    fn entries(&self) -> impl Iterator<Item = (ReleaseKey, u32)> {
        self.oldest_first.iter().map(|&key| (key, self.count(key)))
    }

    pub fn carryovers(&self) -> Vec<Carryover> {
        let entries: Vec<_> = self.entries().filter(|&(_, count)| count > 0).collect();
        entries.chunks(PER_CARRYOVER).map(|chunk| Carryover::Unreleased(chunk.to_vec())).collect()
    }

    /// Every survivor carries over much the same, so the highest count stands. A key comes once for each build.
    pub fn inherit(&mut self, entries: &[(ReleaseKey, u32)]) {
        self.start_keeping();
        for &(key, count) in entries {
            if self.count(key) < count {
                self.add(key);
            }
        }
    }
}

impl From<Unreleased> for Stored {
    fn from(unreleased: Unreleased) -> Self {
        Self(unreleased.is_kept, unreleased.entries().collect())
    }
}

impl From<Stored> for Unreleased {
    fn from(Stored(is_kept, entries): Stored) -> Self {
        let mut restored = Self { is_kept, ..Self::default() };
        for (key, unreleased) in entries {
            let count = restored.counts.entry(key).or_default();
            count.queued += 1;
            count.unreleased = unreleased.min(count.queued);
            restored.oldest_first.push_back(key);
        }
        restored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_builds_are_forgotten_one_by_one() {
        let (twice, mut unreleased) = (ReleaseKey(0), Unreleased::default());
        unreleased.start_keeping();
        [twice, twice]
            .into_iter()
            .chain((2..MAX_KEPT as u64).map(ReleaseKey))
            .for_each(|key| unreleased.add(key));
        let mut unreleased = Unreleased::from(Stored::from(unreleased));
        for left in [2, 1, 0] {
            assert_eq!(unreleased.count(twice), left);
            unreleased.add(ReleaseKey(1));
        }
        assert_eq!(unreleased.oldest_first.len(), MAX_KEPT);
    }
}
