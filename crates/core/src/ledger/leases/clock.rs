//! The zone's time of day, which only leases use.
//!
//! It runs with the ticks. It can jump only by a poll of the clocks, which a worker takes and journals.

use serde::{Deserialize, Serialize};

use super::Leases;
use crate::ledger::{Now, Position, Tick, Verdict, WorkerId};
use crate::model::Name;
use crate::model::lease::{MAX_SECONDS, Seconds};

/// A clock that is further than this from the zone's time is not believed without a poll.
pub const TOLERANCE_S: Seconds = 15;

/// What a jump ends gets a grace period if the jump is longer than this. A restart is shorter.
pub const LONG_JUMP_S: Seconds = 300;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClockOp {
    /// What its writer's own clock shows. If it `asks`, the other workers answer with theirs.
    Reading { time_ms: i64, asks: bool },
    /// The leader makes up for the drift of the ticks. It holds only within the tolerance.
    Adjust(TimeAt),
    /// The result of a poll. It holds only if the last was the one at `after`.
    Set { after: Position, to: TimeAt, census: ClockCensus },
}

/// The time of day at a tick.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TimeAt {
    pub time: Seconds,
    pub tick: Tick,
}

/// How the clocks stood to the time that a poll chose.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ClockCensus {
    pub in_step: usize,
    /// Each with the seconds by which it is ahead.
    pub out_of_step: Vec<(ClockOwner, Seconds)>,
}

/// The owner of a clock.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClockOwner {
    Worker(WorkerId),
    Host(Name),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ZoneClock {
    pub base: Option<TimeAt>,
    pub polled_at: Position,
    pub census: ClockCensus,
    /// Two clocks have agreed in some poll of this epoch, and the time has not jumped on one's word since.
    pub was_confirmed: bool,
    /// How much of the time rests on jumps that no second clock has borne out.
    pub unconfirmed_s: Seconds,
    /// The last long jump forward, from and to, less what has been taken back.
    pub skipped: Option<(Seconds, Seconds)>,
    /// The tick at which that jump was made.
    pub skipped_at: Tick,
    /// The length of the last jump back.
    pub rewound_s: Seconds,
}

impl ClockCensus {
    pub fn is_confirmed(&self) -> bool {
        self.in_step > 1
    }

    pub fn ahead_s(&self, worker: WorkerId) -> Seconds {
        let listed = self.out_of_step.iter().find(|(owner, _)| *owner == ClockOwner::Worker(worker));
        listed.map_or(0, |&(_, ahead_s)| ahead_s)
    }
}

impl TimeAt {
    fn at(self, tick: Tick) -> Seconds {
        self.time + Seconds::from(tick) - Seconds::from(self.tick)
    }

    fn is_sound(self) -> bool {
        (0..=MAX_SECONDS).contains(&self.time)
    }
}

impl Leases {
    pub(in crate::ledger) fn zone_time(&self, tick: Tick) -> Option<Seconds> {
        match self.clock.base {
            Some(base) => Some(base.at(tick)),
            None => self.depend_on_time().then(|| self.calendar.now()),
        }
    }

    pub(in crate::ledger) fn is_in_step(&self, time: Seconds, tick: Tick) -> bool {
        self.zone_time(tick).is_none_or(|zone| (time - zone).abs() <= TOLERANCE_S)
    }

    pub(in crate::ledger) fn apply_clock(&mut self, op: &ClockOp, now: Now) -> Verdict {
        let is_sound = |census: &ClockCensus| {
            census.out_of_step.iter().all(|(_, ahead_s)| (-MAX_SECONDS..=MAX_SECONDS).contains(ahead_s))
        };
        match op {
            ClockOp::Reading { .. } => {}
            ClockOp::Adjust(to) if to.is_sound() && self.is_in_step(to.at(now.tick), now.tick) => {
                self.clock.base = Some(*to);
            }
            ClockOp::Set { after, to, census }
                if *after == self.clock.polled_at && to.is_sound() && is_sound(census) =>
            {
                self.set_clock(*to, census, now);
            }
            ClockOp::Adjust(_) | ClockOp::Set { .. } => return Verdict::Lost,
        }
        Verdict::Held
    }

    fn set_clock(&mut self, base: TimeAt, census: &ClockCensus, now: Now) {
        let to = base.at(now.tick);
        let from = self.zone_time(now.tick).unwrap_or(to);
        let jump_s = to - from;
        let clock = &mut self.clock;
        (clock.base, clock.polled_at, clock.census) = (Some(base), now.position, census.clone());
        clock.was_confirmed = census.is_confirmed() || (clock.was_confirmed && jump_s.abs() <= TOLERANCE_S);
        clock.unconfirmed_s = if census.is_confirmed() { 0 } else { (clock.unconfirmed_s + jump_s).max(0) };
        if jump_s > LONG_JUMP_S {
            (clock.skipped, clock.skipped_at) = (Some((from, to)), now.tick);
        } else if jump_s < -TOLERANCE_S {
            clock.skipped = clock.skipped.map(|(start, end)| (start, end.min(to)));
            clock.rewound_s = -jump_s;
        }
        // A revision that was planned by the old time must not land after this.
        if jump_s.abs() > TOLERANCE_S && !self.calendar.is_empty() {
            self.revised_at = now.position;
        }
    }
}
