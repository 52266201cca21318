//! Tracks what the driver is doing to each guest, and limits how much it does at once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::driver::{Action, Guest};
use super::state::Entry;
use crate::model::Name;

/// The most actions at once that are not builds. Each may be a process.
const MAX_OTHER_ACTIONS: usize = 32;

const RETRY_DELAY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Actions {
    under_way: BTreeMap<Name, Action>,
    /// When each guest's failed delete, or undecided migration, is tried again.
    retry_at: BTreeMap<Name, Duration>,
}

impl Actions {
    /// Begins the next step of as many of these guests as the limits allow, in the order of their casts.
    pub fn begin(&mut self, mut entries: Vec<&Entry>, max_builds: u32) -> Vec<(Guest, Action)> {
        entries.retain(|entry| !self.is_busy(&entry.guest.uuid) && !self.is_delayed(&entry.guest.uuid));
        entries.sort_by_key(|entry| entry.since);
        let steps = entries.into_iter().filter_map(|entry| Some((&entry.guest, entry.steps.front()?)));

        let max_builds = if max_builds == 0 { usize::MAX } else { max_builds as usize };
        let is_build = |action: &Action| matches!(action, Action::Build(_));
        let builds = self.under_way.values().filter(|action| is_build(action)).count();
        let (new_builds, others): (Vec<_>, Vec<_>) = steps.partition(|(_, action)| is_build(action));
        let new_builds = new_builds.into_iter().take(max_builds - builds);
        let others = others.into_iter().take(MAX_OTHER_ACTIONS - (self.under_way.len() - builds));

        let mut begun = Vec::new();
        for (guest, action) in new_builds.chain(others) {
            self.under_way.insert(guest.uuid.clone(), action.clone());
            begun.push((guest.clone(), action.clone()));
        }
        begun
    }

    pub fn end(&mut self, instance: &str) -> Option<Action> {
        self.under_way.remove(instance)
    }

    pub fn in_hand(&self, instance: &str) -> Option<&Action> {
        self.under_way.get(instance)
    }

    pub fn is_busy(&self, instance: &str) -> bool {
        self.under_way.contains_key(instance)
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.is_empty()
    }

    pub fn delay(&mut self, instance: &Name, now: Duration) {
        self.retry_at.insert(instance.clone(), now + RETRY_DELAY);
    }

    pub fn is_delayed(&self, instance: &str) -> bool {
        self.retry_at.contains_key(instance)
    }

    pub fn end_delays(&mut self, now: Duration) {
        self.retry_at.retain(|_, at| now < *at);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.retry_at.values().copied().min()
    }
}
