//! A zone's place in a tree, as its worker needs to know it.

use std::fmt;
use std::time::Duration;

use crate::model::{Name, Properties};

/// Checked settings. How to reach each child is the bus's affair.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub name: Name,
    /// What the operator says of the zone, for its parent's list.
    pub capabilities: Properties,
    /// The first seals blobs, and any opens them.
    pub keys: Vec<Key>,
    /// Seconds for which a blob can be built.
    pub blob_lifetime: u32,
    /// How long a child may take to reply to a question.
    pub offer_timeout: Duration,
    /// A child that leaves this many polls in a row unanswered is offline.
    pub failures_to_offline: u32,
    /// How many zones a request may pass through before it reaches this one.
    pub max_hops: usize,
    /// How many children are asked at first. All are asked before a refusal.
    pub asked_first: usize,
    /// Whether a command on an instance that is not here is passed to the child that has it.
    pub reroutes: bool,
    pub children: Vec<Child>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Child {
    pub name: Name,
    pub weight_offset: f64,
    pub weight_scale: f64,
}

/// A secret that a zone's workers share.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(pub [u8; 32]);

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "nova".into(),
            capabilities: Properties::new(),
            keys: Vec::new(),
            blob_lifetime: 300,
            offer_timeout: Duration::from_secs(2),
            failures_to_offline: 3,
            max_hops: 8,
            asked_first: 8,
            reroutes: true,
            children: Vec::new(),
        }
    }
}

impl Config {
    /// What this zone's children call it when they answer. The bus listens under the same name.
    pub fn address(&self, topic: &str) -> Name {
        format!("{}.{topic}", self.name).into()
    }
}

impl Child {
    /// One whose offers count as they are.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), weight_offset: 0.0, weight_scale: 1.0 }
    }

    /// What one of its offers costs in its parent's eyes.
    pub fn adjust(&self, cost: f64) -> f64 {
        self.weight_offset + self.weight_scale * cost
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(***)")
    }
}
