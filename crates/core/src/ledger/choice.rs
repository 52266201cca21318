//! How a host came to be chosen. It is for people, and no verdict depends on it. This type is a stored format.
//!
//! Every placement has one, for as long as its instance lives, so it holds only numbers.

use serde::{Deserialize, Serialize};

use super::HostId;

/// Hosts that pass are counted no further than this.
pub const MAX_COUNTED: u16 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Choice {
    /// How many hosts passed the filters.
    pub passed: u16,
    pub manner: Manner,
    /// The best of the others.
    pub runner_up: Option<HostId>,
    /// By how many thousandths its weight was ahead. It is behind if it was drawn from the best few.
    pub lead_milli: i32,
    /// The weighers that did most for that lead.
    pub weighers: [WeigherTag; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    /// Every host was tried.
    All,
    /// Only some were: a worker's share of them, or those that an eviction could clear.
    Some,
    /// A solver chose for a whole batch.
    Solver,
}

impl Choice {
    pub fn of_solver(passed: u32) -> Self {
        let passed = passed.min(MAX_COUNTED.into()) as u16;
        Self { passed, manner: Manner::Solver, runner_up: None, lead_milli: 0, weighers: Default::default() }
    }
}

/// A short hash of a weigher's name. The default stands for none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WeigherTag(u16);

impl WeigherTag {
    pub fn of(name: &str) -> Self {
        Self((xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u16).max(1))
    }
}

type Stored = (u16, Manner, Option<HostId>, i32, WeigherTag, WeigherTag);

impl From<Stored> for Choice {
    fn from((passed, manner, runner_up, lead_milli, first, second): Stored) -> Self {
        Self { passed, manner, runner_up, lead_milli, weighers: [first, second] }
    }
}

impl From<Choice> for Stored {
    fn from(Choice { passed, manner, runner_up, lead_milli, weighers }: Choice) -> Self {
        (passed, manner, runner_up, lead_milli, weighers[0], weighers[1])
    }
}
