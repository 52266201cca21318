//! How long a worker's requests take, from their delivery to their acknowledgement.

use std::time::Duration;

/// The upper bound of each bucket. One more bucket holds what took longer.
const BOUNDS_SECONDS: [f64; 16] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// A histogram.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Latencies {
    counts: [u64; BOUNDS_SECONDS.len() + 1],
    pub sum: Duration,
}

impl Latencies {
    pub(in crate::worker) fn add(&mut self, took: Duration) {
        self.counts[BOUNDS_SECONDS.partition_point(|&bound| bound < took.as_secs_f64())] += 1;
        self.sum += took;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bucket's upper bound in seconds, and its own count. The last bound is `f64::MAX`.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> + use<> {
        BOUNDS_SECONDS.into_iter().chain([f64::MAX]).zip(self.counts)
    }

    /// Those that were added after `earlier` was copied.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|at| self.counts[at] - earlier.counts[at]),
            sum: self.sum - earlier.sum,
        }
    }

    /// The seconds within which this share ended, estimated as Prometheus does. `None` if it is empty.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let (mut rank, mut lower) = (share * self.count() as f64, 0.0);
        for (upper, count) in self.buckets() {
            let count = count as f64;
            if count > 0.0 && rank <= count {
                return Some(if upper == f64::MAX { lower } else { lower + (upper - lower) * rank / count });
            }
            (rank, lower) = (rank - count, upper);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_found_within_its_bucket() {
        let cases: [(&str, &[u64], f64, Option<f64>); 5] = [
            // name, milliseconds, share, expected seconds
            ("nothing", &[], 0.5, None),
            ("a bound belongs to the bucket below it", &[1000], 1.0, Some(1.0)),
            ("half way through a bucket", &[600, 900], 0.5, Some(0.75)),
            ("past an empty bucket", &[1, 1, 1, 5000], 1.0, Some(5.0)),
            ("beyond the last bound", &[60_000], 0.5, Some(10.0)),
        ];
        for (name, milliseconds, share, expected) in cases {
            let mut latencies = Latencies::default();
            latencies.add(Duration::from_secs(3));
            let earlier = latencies;
            milliseconds.iter().for_each(|&took| latencies.add(Duration::from_millis(took)));
            assert_eq!(latencies.since(&earlier).quantile(share), expected, "{name}");
        }
    }
}
