//! The time of day by which a worker runs the leases.
//!
//! A worker uses its own clock while that is near the zone's time. After an outage, or if the clock is
//! wrong, it is not. The worker then takes a [`poll`] of all clocks, and journals the [`vote`]. If it
//! was outvoted, it corrects its clock by the difference that was found.

mod poll;
mod vote;

use std::time::Duration;

use crate::ledger::leases::{ClockOp, ClockOwner, LONG_JUMP_S, TOLERANCE_S, TimeAt};
use crate::ledger::{Ledger, Op, Tick, WorkerId};
use crate::model::lease::{MAX_SECONDS, Seconds};
use crate::wire::{self, lease::Moment};
use crate::worker::Entry;
use crate::worker::context::Context;
use crate::worker::journal::Waiter;
use poll::Poll;
use vote::Vote;

/// The leader adjusts the zone's time once the ticks have drifted this far.
const DRIFT_S: Seconds = 3;

/// While clocks differ, the leader polls again after this long, so that one which is put right is noticed.
const REVIEW_TICKS: Tick = 10;

/// How long a poll waits for hosts to report, if little is at stake.
const SHORT_POLL_ROUNDS: u32 = 12;

/// For how long a zone's only clock must keep to a new time before the zone follows it.
const LONE_DISSENT: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Clock {
    wall: Reading,
    /// The wall clock has jumped since it was first read.
    has_jumped: bool,
    /// When a poll first ended since the wall clock last jumped, or another clock was heard.
    alone_since: Option<Duration>,
    /// The last reading that was in step with the zone.
    last_in_step: Option<Reading>,
    session: Session,
}

/// The time since 1970, and what the worker's monotonic clock showed then.
#[derive(Debug, Clone, Copy, Default)]
struct Reading {
    since_1970: Duration,
    read_at: Duration,
}

#[derive(Debug, Default)]
struct Session {
    poll: Option<Poll>,
    /// A report's time gives cause for a poll.
    has_cause: bool,
    review_at: Tick,
    adjusted_at: Option<Tick>,
}

impl Reading {
    fn at(self, now: Duration) -> Duration {
        self.since_1970 + now.saturating_sub(self.read_at)
    }
}

impl Clock {
    pub fn set_wall(&mut self, since_1970: Duration, now: Duration) {
        let was_read = !self.wall.since_1970.is_zero();
        if was_read && (seconds(since_1970) - seconds(self.wall(now))).abs() > TOLERANCE_S {
            self.has_jumped = true;
            self.alone_since = None;
        }
        self.wall = Reading { since_1970, read_at: now };
    }

    pub fn wall(&self, now: Duration) -> Duration {
        self.wall.at(now)
    }

    pub fn disconnect(&mut self) {
        self.session = Session::default();
        self.alone_since = None;
    }

    /// It is `None` until a poll has settled the time.
    pub fn time_of_day(&self, worker: WorkerId, ledger: &Ledger, now: Duration) -> Option<Seconds> {
        let steady = || self.steady_time(now).filter(|&time| ledger.is_in_step(time));
        self.corrected(worker, ledger, now).map(seconds).or_else(steady)
    }

    /// The wall clock, less the error that the last poll found, if that is in step with the zone.
    fn corrected(&self, worker: WorkerId, ledger: &Ledger, now: Duration) -> Option<Duration> {
        let (wall, ahead_s) = (self.wall(now), ledger.leases().clock().census.ahead_s(worker));
        let time = Duration::new((seconds(wall) - ahead_s).try_into().ok()?, wall.subsec_nanos());
        ledger.is_in_step(seconds(time)).then_some(time)
    }

    /// What the wall clock would show, had it not jumped since it was last in step.
    fn steady_time(&self, now: Duration) -> Option<Seconds> {
        Some(seconds(self.last_in_step?.at(now)))
    }

    /// Keeps the zone's time running, and polls the clocks when there is cause.
    pub fn keep_time(&mut self, cx: &mut Context) {
        let (time, tick) = (self.corrected(cx.config.id, cx.ledger, cx.now), cx.ledger.tick());
        let is_leader = cx.ledger.leader() == Some(cx.config.id);
        if let Some(since_1970) = time {
            self.last_in_step = Some(Reading { since_1970, read_at: cx.now });
            if is_leader {
                self.adjust_zone_time(TimeAt { time: seconds(since_1970), tick }, cx);
            }
        }
        let has_dissent = !cx.ledger.leases().clock().census.out_of_step.is_empty();
        let reviews = is_leader && (has_dissent || self.session.has_cause) && tick >= self.session.review_at;
        if time.is_some() && !reviews {
            self.session.poll = None;
        } else if self.session.poll.get_or_insert_default().ask(tick, cx.now) {
            self.append_reading(true, cx);
        }
    }

    fn adjust_zone_time(&mut self, to: TimeAt, cx: &mut Context) {
        let is_exact = cx.ledger.leases().clock().base.is_some()
            && cx.ledger.zone_time().is_some_and(|zone| (zone - to.time).abs() < DRIFT_S);
        if !is_exact && self.session.adjusted_at != Some(to.tick) {
            self.session.adjusted_at = Some(to.tick);
            append(ClockOp::Adjust(to), cx);
        }
    }

    fn append_reading(&self, asks: bool, cx: &mut Context) {
        let time_ms = self.wall(cx.now).as_millis().try_into().unwrap_or(i64::MAX);
        append(ClockOp::Reading { time_ms, asks }, cx);
    }

    /// Takes the time on a report that the ledger has accepted.
    pub fn hear_host(&mut self, report: &Entry, ledger: &Ledger, now: Duration) {
        let Some(stamp_s) = report.stamp_s else { return };
        self.alone_since = None;
        let time = seconds(Duration::from_secs(stamp_s));
        self.session.has_cause |= !ledger.leases().clock().census.is_confirmed() || !ledger.is_in_step(time);
        if let Some(poll) = &mut self.session.poll
            && let Some(host) = wire::sender_of(&report.body)
        {
            // A stamp is cut to its second.
            poll.hear(ClockOwner::Host(host), time * 1000 + 500, now);
        }
    }

    /// Takes an operation that has just held.
    pub fn hear_worker(&mut self, writer: WorkerId, op: &ClockOp, cx: &mut Context) {
        if writer != cx.config.id {
            self.alone_since = None;
        }
        match *op {
            ClockOp::Reading { asks: true, .. } if writer == cx.config.id => self.end_round(cx),
            ClockOp::Reading { time_ms, asks } if writer != cx.config.id => {
                if let Some(poll) = &mut self.session.poll {
                    poll.hear(ClockOwner::Worker(writer), time_ms, cx.now);
                } else if asks {
                    self.append_reading(false, cx);
                }
            }
            ClockOp::Set { ref census, .. } => {
                self.session = Session { review_at: cx.ledger.tick() + REVIEW_TICKS, ..Session::default() };
                let ahead_s = census.ahead_s(cx.config.id);
                if ahead_s != 0 {
                    tracing::warn!(
                        ahead_s,
                        "this worker's clock is out of step; leases go by the zone's time"
                    );
                }
            }
            ClockOp::Reading { .. } | ClockOp::Adjust(_) => {}
        }
    }

    fn end_round(&mut self, cx: &mut Context) {
        let (ledger, tick) = (cx.ledger, cx.ledger.tick());
        let is_in_doubt = self.corrected(cx.config.id, ledger, cx.now).is_none();
        let Some(poll) = &mut self.session.poll else { return };
        if !poll.end_round(tick, cx.now) {
            if poll.rounds == 0 && is_in_doubt {
                cx.ask_all_nodes_to_report();
            }
            return;
        }
        let (began_at, rounds) = (poll.began_at, poll.rounds);
        let others = poll.clocks(cx.now).collect();
        self.alone_since.get_or_insert(cx.now);
        let vote = self.vote(others, cx);
        let time = vote.time();
        let has_had_its_say = |id| match ledger.host(id) {
            host if host.silent => !ledger.awaits_report(host),
            host => host.profile.forced_down || ledger.report_age(id) < Some(tick - began_at),
        };
        // A worker that needs the time need not hear every host. The leader's review will.
        let is_short = (time - vote.kept).abs() <= LONG_JUMP_S && rounds >= SHORT_POLL_ROUNDS;
        let will_do = is_in_doubt && (is_short || vote.is_clear(time) || vote.keeps_time(time));
        if !will_do && !ledger.known_ids().all(has_had_its_say) {
            return;
        }
        let census = vote.census(time);
        if (time - vote.kept).abs() > TOLERANCE_S {
            let (from, to) = (Moment(vote.kept), Moment(time));
            tracing::warn!(%from, %to, clocks_in_step = census.in_step, "the leases' time jumps");
        }
        append(
            ClockOp::Set { after: ledger.leases().clock().polled_at, to: TimeAt { time, tick }, census },
            cx,
        );
    }

    fn vote(&self, others: Vec<(ClockOwner, Seconds)>, cx: &Context) -> Vote {
        let own = seconds(self.wall(cx.now));
        let (clock, has_leases) = (cx.ledger.leases().clock(), cx.ledger.leases().depend_on_time());
        let kept = cx.ledger.zone_time().unwrap_or(own);
        // The time that the zone's first worker brought has nothing to show for it yet.
        let is_unproven = !clock.was_confirmed && !has_leases;
        let is_long_alone = self.alone_since.is_some_and(|since| cx.now >= since + LONE_DISSENT);
        // A clock that has been behind since the worker started was more likely lost than put right.
        let is_overruled = is_long_alone && !clock.was_confirmed && (own > kept || self.has_jumped);
        Vote {
            own,
            clocks: [(ClockOwner::Worker(cx.config.id), own)].into_iter().chain(others).collect(),
            kept,
            floor: if is_unproven { 0 } else { kept - clock.unconfirmed_s },
            steady: self.steady_time(cx.now),
            has_leases,
            is_overruled,
        }
    }
}

fn append(op: ClockOp, cx: &mut Context) {
    cx.journal.append(&Op::Clock(Box::new(op)), Waiter::Nobody);
}

fn seconds(since_1970: Duration) -> Seconds {
    since_1970.as_secs().min(MAX_SECONDS as u64) as Seconds
}
