//! The settings that differ between a zone's workers, and those that never do.

use fastrand::Rng;

use super::trace::Millis;

/// It is short, so that a host can fall silent within a run.
pub const SERVICE_DOWN_SECONDS: u32 = 8;

/// A worker's clock runs fast or slow by at most this much.
pub const MAX_DRIFT_PERCENT: u64 = 10;

/// A survivor is spared for this long after an epoch begins, which is time enough to carry over.
pub const RESCUE_MS: Millis = 4000;

/// A worker crashes when it plans a request of this project.
pub const POISON_PROJECT: &str = "poison";

/// One seed in this many has projects, and quotas for them.
pub const QUOTA_PERIOD: u64 = 6;

/// One seed in ten has its workers solve waiting requests together.
pub fn has_solver(seed: u64) -> bool {
    seed % 10 == 3
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Config {
    /// The ratio applies to memory and to vCPUs.
    pub allocation_ratio: f64,
    /// It prefers the host with the least free memory, rather than the most.
    pub packs: bool,
    pub solves: bool,
    pub max_instances_per_host: Option<u32>,
    pub max_attempts: u32,
    pub snapshot_entries: u32,
    /// Every project's limits: instances, memory in MB, and vCPUs.
    pub quota: Option<[i64; 3]>,
}

impl Config {
    pub fn draw(rng: &mut Rng, has_quotas: bool) -> Self {
        Self {
            allocation_ratio: [1.0, 1.0, 1.5][rng.usize(..3)],
            packs: rng.bool(),
            solves: false,
            max_instances_per_host: (rng.u8(..4) == 0).then(|| rng.u32(2..6)),
            max_attempts: rng.u32(2..=3),
            snapshot_entries: [8, 40, 15_000][rng.usize(..3)],
            quota: has_quotas.then(|| [rng.i64(2..8), rng.i64(4..12) * 1024, rng.i64(3..12)]),
        }
    }
}
