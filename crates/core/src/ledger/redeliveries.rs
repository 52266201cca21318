//! Counts the times that a message has come back, across workers and their restarts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::RequestKey;

/// Far more than all workers hold at once. Only lost [`DeliveryNote::Finished`] notes can add up to it.
const MAX_COUNTED: usize = 50_000;

/// What a worker notes of a redelivered message, before it so much as reads it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryNote {
    Redelivered,
    /// It is about to be handled alone.
    Tried,
    /// It was dealt with.
    #[serde(rename = "acquitted")]
    Finished,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedeliveryCount {
    pub redeliveries: u8,
    pub trials: u8,
}

/// By the hash of the message's body.
#[derive(Debug, Clone, Default)]
pub struct Redeliveries(BTreeMap<RequestKey, RedeliveryCount>);

impl Redeliveries {
    pub fn get(&self, body: RequestKey) -> RedeliveryCount {
        self.0.get(&body).copied().unwrap_or_default()
    }

    pub fn note(&mut self, body: RequestKey, note: DeliveryNote) {
        if self.0.len() >= MAX_COUNTED {
            self.0.clear();
        }
        let count = match note {
            DeliveryNote::Redelivered => &mut self.0.entry(body).or_default().redeliveries,
            DeliveryNote::Tried => &mut self.0.entry(body).or_default().trials,
            DeliveryNote::Finished => {
                self.0.remove(&body);
                return;
            }
        };
        *count = count.saturating_add(1);
    }

    pub fn from_stored(counts: Vec<(RequestKey, RedeliveryCount)>) -> Self {
        Self(counts.into_iter().collect())
    }

    pub fn to_stored(&self) -> Vec<(RequestKey, RedeliveryCount)> {
        self.0.iter().map(|(&body, &count)| (body, count)).collect()
    }
}
