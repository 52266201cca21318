//! Chooses the zone's time from what the clocks show.

use std::cmp::Reverse;

use crate::ledger::leases::{ClockCensus, ClockOwner, TOLERANCE_S};
use crate::model::lease::Seconds;

/// Two clocks that are this close bear each other out.
const AGREEMENT_S: Seconds = 5;

/// The most clocks that a census names. The workers come first.
const MAX_NAMED: usize = 100;

/// What a poll has found, all as of one instant.
pub struct Vote {
    /// What the polling worker's clock shows.
    pub own: Seconds,
    /// Every clock, that worker's too, with the workers first.
    pub clocks: Vec<(ClockOwner, Seconds)>,
    /// The zone's time.
    pub kept: Seconds,
    /// It is known to be no earlier than this.
    pub floor: Seconds,
    /// The time by the polling worker's monotonic clock, if that worker has ever been in step.
    pub steady: Option<Seconds>,
    pub has_leases: bool,
    /// The zone's time rests on a single clock, and the polling worker's has long been the only one to ask.
    pub is_overruled: bool,
}

impl Vote {
    pub fn time(&self) -> Seconds {
        if self.clocks.len() == 1 { self.time_alone() } else { self.time_of_most() }
    }

    /// With nobody to ask, a clock is believed unless it has been seen to jump or to go back. An outage
    /// could otherwise never end. A jump that lasts is believed too, since it may have put the clock right.
    fn time_alone(&self) -> Seconds {
        let is_possible = self.own >= self.floor - TOLERANCE_S;
        let takes_jump_back = is_possible && self.own < self.kept;
        match self.steady {
            _ if !self.has_leases || takes_jump_back || self.is_overruled => self.own,
            Some(steady) if (steady - self.own).abs() > TOLERANCE_S => steady,
            _ if is_possible => self.own,
            _ => self.kept,
        }
    }

    /// The time that most clocks show. Of several, the earliest that is possible wins, since it ends least.
    fn time_of_most(&self) -> Seconds {
        let mut times: Vec<_> = self.clocks.iter().map(|&(_, time)| time).collect();
        times.sort_unstable();
        let support = |time: Seconds| {
            times.partition_point(|&it| it <= time + AGREEMENT_S)
                - times.partition_point(|&it| it < time - AGREEMENT_S)
        };
        // Hosts alone take the time no further than a worker that may be right.
        let of_workers = self.clocks.iter().filter(|(owner, _)| matches!(owner, ClockOwner::Worker(_)));
        let latest = of_workers.map(|&(_, time)| time).max().filter(|&time| time >= self.kept - TOLERANCE_S);
        let candidates = times.iter().filter(|&&time| latest.is_none_or(|it| time <= it + AGREEMENT_S));
        let rank = |&&time: &&Seconds| {
            let is_possible = time >= self.floor - TOLERANCE_S;
            (support(time), is_possible, Reverse((time - self.floor).abs()))
        };
        match candidates.max_by_key(rank) {
            // Its own clock is the one that it can read exactly.
            Some(&time) if (time - self.own).abs() > AGREEMENT_S => time,
            _ => self.own,
        }
    }

    pub fn census(&self, time: Seconds) -> ClockCensus {
        let leads = self.clocks.iter().map(|(owner, shown)| (owner.clone(), shown - time));
        let mut out_of_step: Vec<_> = leads.filter(|(_, ahead_s)| ahead_s.abs() > AGREEMENT_S).collect();
        let in_step = self.clocks.len() - out_of_step.len();
        out_of_step.truncate(MAX_NAMED);
        ClockCensus { in_step, out_of_step }
    }

    /// Whether this time is no jump, and some clock shows it.
    pub fn keeps_time(&self, time: Seconds) -> bool {
        (time - self.kept).abs() <= TOLERANCE_S && (self.clocks.len() > 1 || self.steady.is_some())
    }

    /// Whether most of the clocks show this time, and a host's is among them.
    pub fn is_clear(&self, time: Seconds) -> bool {
        let agreeing = || self.clocks.iter().filter(|(_, shown)| (shown - time).abs() <= AGREEMENT_S);
        agreeing().count() * 2 > self.clocks.len()
            && agreeing().any(|(it, _)| matches!(it, ClockOwner::Host(_)))
    }
}
