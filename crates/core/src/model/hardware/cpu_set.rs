//! A set of a host's CPUs, or of a guest's vCPUs.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

/// Every CPU's id is below this, which is twice what Linux allows.
pub const MAX_CPUS: u32 = 16_384;

/// It is stored as a list of ids, and displayed as in `0-3,8`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct CpuSet {
    /// The last is never zero, so equal sets have equal words.
    words: SmallVec<[u64; 4]>,
}

impl CpuSet {
    /// The ids from `first` up to but not including `end`.
    pub fn span(first: u32, end: u32) -> Self {
        let mut set = Self::default();
        let end = end.min(MAX_CPUS + 1);
        if first < end {
            set.words.resize(end.div_ceil(64) as usize, u64::MAX);
            set.words[..first as usize / 64].fill(0);
            set.words[first as usize / 64] &= u64::MAX << (first % 64);
            set.words[(end - 1) as usize / 64] &= u64::MAX >> (63 - (end - 1) % 64);
        }
        set
    }

    /// Reads a list such as `0-7,^2,12`. Exclusions apply last. The error is the item at fault.
    ///
    /// [`MAX_CPUS`] stands for every id from there up, so that the caller can refuse it as out of range.
    pub fn parse(text: &str) -> Result<Self, &str> {
        let (mut included, mut excluded) = (Self::default(), Self::default());
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (set, range) = match item.strip_prefix('^') {
                Some(range) => (&mut excluded, range),
                None => (&mut included, item),
            };
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let [Ok(first), Ok(last)] = [first, last].map(|id| id.trim().parse::<u32>()) else {
                return Err(item);
            };
            if first > last {
                return Err(item);
            }
            set.add_all(&Self::span(first.min(MAX_CPUS), last.saturating_add(1)));
        }
        Ok(included.without(&excluded))
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn count(&self) -> i64 {
        self.words.iter().map(|word| i64::from(word.count_ones())).sum()
    }

    /// How many of its ids `other` lacks.
    pub fn count_without(&self, other: &Self) -> i64 {
        let words = self.words.iter().enumerate();
        words.map(|(at, word)| i64::from((word & !other.word(at)).count_ones())).sum()
    }

    pub fn contains(&self, id: u32) -> bool {
        self.word(id as usize / 64) >> (id % 64) & 1 == 1
    }

    /// Returns whether the id is new.
    pub fn insert(&mut self, id: u32) -> bool {
        let id = id.min(MAX_CPUS);
        let (is_new, at) = (!self.contains(id), id as usize / 64);
        if at >= self.words.len() {
            self.words.resize(at + 1, 0);
        }
        self.words[at] |= 1 << (id % 64);
        is_new
    }

    pub fn add_all(&mut self, other: &Self) {
        if other.words.len() > self.words.len() {
            self.words.resize(other.words.len(), 0);
        }
        self.words.iter_mut().zip(&other.words).for_each(|(own, other)| *own |= other);
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        self.combined(other, |own, other| own & !other)
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.combined(other, |own, other| own & other)
    }

    /// Lowest first.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.words.iter().zip((0..).step_by(64)).flat_map(|(&word, first)| {
            let rests = std::iter::successors(Some(word), |&rest| Some(rest & rest.checked_sub(1)?));
            rests.take_while(|&rest| rest != 0).map(move |rest| first + rest.trailing_zeros())
        })
    }

    fn word(&self, at: usize) -> u64 {
        self.words.get(at).copied().unwrap_or(0)
    }

    fn combined(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let mut words = self.words.clone();
        words.iter_mut().enumerate().for_each(|(at, word)| *word = combine(*word, other.word(at)));
        while words.last() == Some(&0) {
            words.pop();
        }
        Self { words }
    }
}

impl Extend<u32> for CpuSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, ids: I) {
        ids.into_iter().for_each(|id| _ = self.insert(id));
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        let mut set = Self::default();
        set.extend(ids);
        set
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids: Vec<u32> = self.iter().collect();
        for (at, run) in ids.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if at == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl Serialize for CpuSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for CpuSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ids = Option::<Vec<u32>>::deserialize(deserializer)?.unwrap_or_default();
        if ids.iter().any(|&id| id >= MAX_CPUS) {
            return Err(D::Error::custom(format!("has a CPU whose id is not below {MAX_CPUS}")));
        }
        Ok(ids.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_ids_ranges_and_exclusions_which_apply_last() {
        let cases = [
            ("3", Ok("3")),
            ("^2, 0-5,", Ok("0-1,3-5")),
            ("60-130,^63-128", Ok("60-62,129-130")),
            ("0-63,^0-63", Ok("")),
            ("4,0-4000000000,^1-4000000000", Ok("0")),
            ("4000000000", Ok("16384")),
            ("0,x", Err("x")),
            ("3-1", Err("3-1")),
            ("-1", Err("-1")),
        ];
        for (text, expected) in cases {
            assert_eq!(CpuSet::parse(text).map(|set| set.to_string()), expected.map(String::from), "{text}");
        }
        assert_eq!(CpuSet::parse("1,300,^300"), Ok(CpuSet::span(1, 2)));
    }
}
