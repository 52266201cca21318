//! Rates and latency over the last hour, so that a page that has just opened has a past.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::worker::Latencies;

pub const INTERVAL: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 1800;

/// A worker's running totals at one moment.
#[derive(Clone, Copy)]
pub struct Reading {
    pub at: Instant,
    /// These three are the whole zone's.
    pub placed: u64,
    pub refused: u64,
    pub gone: u64,
    pub latencies: Latencies,
}

/// What happened between two readings.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Sample {
    time_ms: i64,
    placed_per_second: f32,
    refused_per_second: f32,
    gone_per_second: f32,
    p50_seconds: Option<f32>,
    p99_seconds: Option<f32>,
}

#[derive(Default)]
pub struct Series {
    samples: VecDeque<Sample>,
    last: Option<Reading>,
}

impl Series {
    /// `None` stands for a worker that is not ready. What it then replays is old, and makes no rate. A parent
    /// does not see its children's instances go, so it gives the rate `gone_in_tree`.
    pub fn add(&mut self, reading: Option<Reading>, gone_in_tree: Option<f32>, time_ms: i64) {
        let Some((earlier, later)) = std::mem::replace(&mut self.last, reading).zip(reading) else { return };
        let rate = |total: fn(&Reading) -> u64| {
            total(&later).saturating_sub(total(&earlier)) as f32 / (later.at - earlier.at).as_secs_f32()
        };
        let quantile = |share| later.latencies.since(&earlier.latencies).quantile(share).map(|it| it as f32);
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample {
            time_ms,
            placed_per_second: rate(|reading| reading.placed),
            refused_per_second: rate(|reading| reading.refused),
            gone_per_second: gone_in_tree.unwrap_or_else(|| rate(|reading| reading.gone)),
            p50_seconds: quantile(0.5),
            p99_seconds: quantile(0.99),
        });
    }

    /// Oldest first.
    pub fn after(&self, time_ms: i64) -> Vec<Sample> {
        self.samples.iter().filter(|sample| sample.time_ms > time_ms).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A series of readings of `placed`, two seconds apart.
    fn series(totals: impl IntoIterator<Item = Option<u64>>) -> Series {
        let (mut series, start) = (Series::default(), Instant::now());
        for (step, placed) in (0..).zip(totals) {
            let (at, latencies) = (start + INTERVAL * step, Latencies::default());
            series.add(
                placed.map(|placed| Reading { at, placed, refused: 0, gone: 0, latencies }),
                None,
                step.into(),
            );
        }
        series
    }

    #[test]
    fn what_a_worker_replays_makes_no_rate() {
        let samples = series([None, Some(900), Some(910), None, Some(5000), Some(5001)]).after(0);
        let rates: Vec<_> = samples.iter().map(|it| (it.time_ms, it.placed_per_second)).collect();
        assert_eq!(rates, [(2, 5.0), (5, 0.5)]);
    }

    #[test]
    fn only_the_last_hour_is_kept() {
        let series = series((0..=2000).map(Some));
        assert_eq!([series.after(0).len(), series.after(1990).len()], [MAX_SAMPLES, 10]);
    }
}
