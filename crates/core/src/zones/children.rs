//! Which children answer, as one worker sees it. Nothing here is journalled: a worker's link to a
//! child is its own, and no verdict rests on it.

use std::time::Duration;

use super::{Child, Config, Summary};
use crate::model::{ErrorClass, Name, Resources};

/// Why a child gave no result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Silence {
    #[error("offline")]
    Offline,
    #[error("did not answer in time")]
    Late,
    /// It answered with an exception.
    #[error("{reason}")]
    Failed { class: ErrorClass, reason: Name },
    #[error("its answer is malformed: {0}")]
    Malformed(String),
}

#[derive(Debug, Default)]
pub struct Children {
    /// In the order of the settings.
    known: Vec<Known>,
    failures_to_offline: u32,
}

#[derive(Debug)]
struct Known {
    child: Child,
    summary: Option<Summary>,
    /// Deadlines that it has missed, one after another.
    misses: u32,
    /// When it was last heard, or last found missing. What was asked before then is no further news.
    judged_at: Duration,
    /// What was last logged of it, so that a lasting fault is logged once.
    logged_fault: Option<Silence>,
}

impl Children {
    /// Takes a new list. A child that stays keeps its record, and a new one counts as up.
    pub fn configure(&mut self, config: &Config) {
        let mut earlier = std::mem::take(&mut self.known);
        for child in config.children.iter().cloned() {
            self.known.push(match earlier.iter().position(|known| known.child.name == child.name) {
                Some(at) => Known { child, ..earlier.swap_remove(at) },
                None => {
                    Known { child, summary: None, misses: 0, judged_at: Duration::ZERO, logged_fault: None }
                }
            });
        }
        self.failures_to_offline = config.failures_to_offline.max(1);
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.known.iter().map(|known| &known.child.name)
    }

    pub fn get(&self, name: &str) -> Option<&Child> {
        self.find(name).map(|known| &known.child)
    }

    pub fn is_live(&self, name: &str) -> bool {
        self.find(name).is_some_and(|known| known.misses < self.failures_to_offline)
    }

    /// The children that have missed nothing and might have room, the cheapest first.
    pub fn likely(&self, size: &Resources) -> Vec<Name> {
        let might_fit = |known: &&Known| known.summary.as_ref().is_none_or(|summary| summary.might_fit(size));
        let cost = |known: &Known| {
            known
                .summary
                .as_ref()
                .and_then(Summary::cost)
                .map_or(f64::INFINITY, |cost| known.child.adjust(cost))
        };
        let mut likely: Vec<&Known> =
            self.known.iter().filter(|known| known.misses == 0).filter(might_fit).collect();
        likely.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        likely.into_iter().map(|known| known.child.name.clone()).collect()
    }

    pub fn might_ever_fit(&self, size: &Resources) -> bool {
        self.known
            .iter()
            .any(|known| known.summary.as_ref().is_none_or(|summary| summary.might_ever_fit(size)))
    }

    /// Adds the live children to a zone's own summary.
    pub fn roll_up(&self, mut own: Summary) -> Summary {
        for known in self.known.iter().filter(|known| known.misses < self.failures_to_offline) {
            known.summary.iter().for_each(|summary| own.include(summary, |cost| known.child.adjust(cost)));
        }
        own
    }

    pub fn note_summary(&mut self, name: &str, summary: Summary) {
        if let Some(known) = self.find_mut(name) {
            known.summary = Some(summary);
        }
    }

    /// Returns whether the child was offline until now.
    pub fn note_reply(&mut self, name: &str, now: Duration) -> bool {
        let limit = self.failures_to_offline;
        self.find_mut(name).is_some_and(|known| {
            known.judged_at = now;
            std::mem::take(&mut known.misses) >= limit
        })
    }

    /// Returns whether this puts the child offline.
    pub fn note_miss(&mut self, name: &str, asked_at: Duration, now: Duration) -> bool {
        let limit = self.failures_to_offline;
        self.find_mut(name).filter(|known| asked_at >= known.judged_at).is_some_and(|known| {
            (known.misses, known.judged_at) = (known.misses.saturating_add(1), now);
            known.misses == limit
        })
    }

    /// Logs a silence that an operator must cure.
    pub fn log_fault(&mut self, name: &str, silence: &Silence) {
        let is_fault = matches!(silence, Silence::Failed { .. } | Silence::Malformed(_));
        if let Some(known) =
            self.find_mut(name).filter(|known| is_fault && known.logged_fault.as_ref() != Some(silence))
        {
            known.logged_fault = Some(silence.clone());
            tracing::error!(zone = name, cause = silence.to_string(), "a child zone can make no offers");
        }
    }

    fn find(&self, name: &str) -> Option<&Known> {
        self.known.iter().find(|known| *known.child.name == *name)
    }

    fn find_mut(&mut self, name: &str) -> Option<&mut Known> {
        self.known.iter_mut().find(|known| *known.child.name == *name)
    }
}
