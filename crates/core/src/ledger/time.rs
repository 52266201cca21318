//! The ledger's two counters. Ticks run only while a worker does, so an outage silences no host,
//! and no machine's clock can skew them.

/// The epoch, and how many reports, records and operations have been folded in since it began. It
/// orders everything in the journal.
pub type Position = u64;

/// About a second.
pub type Tick = u32;

/// Where the fold stands, for the parts of the ledger that stamp or age what they hold.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub position: Position,
    pub tick: Tick,
}

impl Now {
    pub fn age(self, since: Tick) -> Tick {
        self.tick.saturating_sub(since)
    }

    /// Strictly more ticks must have passed, since `since` may have been nearly over when it was noted.
    pub fn has_passed(self, ticks: Tick, since: Tick) -> bool {
        self.age(since) > ticks
    }
}
