//! Collects what the clocks of workers and hosts show.
//!
//! A message that waited makes its sender's clock seem slow. So a worker asks once a tick, and keeps
//! what it read between two of its questions only if both came back promptly.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::ledger::Tick;
use crate::ledger::leases::ClockOwner;
use crate::model::lease::{MAX_SECONDS, Seconds};

/// The longest time from asking one question to reading the next.
const LONGEST_ROUND: Duration = Duration::from_secs(5);

/// Time enough for every worker to answer.
const LEAST_ROUNDS: u32 = 2;

#[derive(Debug, Default)]
pub struct Poll {
    /// The tick at which its first round began, and the number of rounds since.
    pub began_at: Tick,
    pub rounds: u32,
    asked_at_tick: Option<Tick>,
    /// When it sent the question that is on its way, and the one that last came back.
    in_flight_since: Option<Duration>,
    round_since: Option<Duration>,
    /// By how many milliseconds each clock leads this worker's monotonic one.
    of_this_round: BTreeMap<ClockOwner, i64>,
    leads_ms: BTreeMap<ClockOwner, i64>,
}

impl Poll {
    /// Whether to ask now. If so, the question counts as sent.
    pub fn ask(&mut self, tick: Tick, now: Duration) -> bool {
        let is_due = self.in_flight_since.is_none() && self.asked_at_tick != Some(tick);
        if is_due {
            (self.in_flight_since, self.asked_at_tick) = (Some(now), Some(tick));
        }
        is_due
    }

    pub fn hear(&mut self, owner: ClockOwner, time_ms: i64, now: Duration) {
        if (0..=MAX_SECONDS * 1000).contains(&time_ms) {
            self.of_this_round.insert(owner, time_ms - now.as_millis() as i64);
        }
    }

    /// Its own question has come back. Returns whether enough has been heard to count.
    pub fn end_round(&mut self, tick: Tick, now: Duration) -> bool {
        let heard = std::mem::take(&mut self.of_this_round);
        let since = std::mem::replace(&mut self.round_since, self.in_flight_since.take());
        if since.is_some_and(|since| now.saturating_sub(since) <= LONGEST_ROUND) {
            self.leads_ms.extend(heard);
            self.rounds += 1;
        } else {
            self.leads_ms.clear();
            (self.began_at, self.rounds) = (tick, 0);
        }
        self.rounds >= LEAST_ROUNDS
    }

    /// What each clock shows now, with the workers first.
    pub fn clocks(&self, now: Duration) -> impl Iterator<Item = (ClockOwner, Seconds)> {
        let shown = move |lead_ms: i64| (lead_ms + now.as_millis() as i64) / 1000;
        self.leads_ms.iter().map(move |(owner, &lead_ms)| (owner.clone(), shown(lead_ms)))
    }
}
