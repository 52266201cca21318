//! The time of day by which a worker runs the leases.
//!
//! A worker uses its own clock while that is near the zone's time. After an outage, or if the clock is
//! wrong, it is not. The worker then takes a [`poll`] of all clocks, and journals the [`vote`]. If it
//! was outvoted, it corrects its clock by the difference that was found.

mod poll;
mod vote;

use std::time::Duration;

use crate::ledger::leases::{ClockOp, ClockOwner, LONG_JUMP_S, TOLERANCE_S, TimeAt};
use crate::ledger::{Op, Tick, Verdict, WorkerId};
use crate::model::lease::{MAX_SECONDS, Seconds};
use crate::wire::{self, lease::Moment};
use crate::worker::scribe::Waiter;
use crate::worker::{Destination, Entry, Phase, Worker};
use poll::Poll;
use vote::Vote;

/// The leader adjusts the zone's time once the ticks have drifted this far.
const DRIFT_S: Seconds = 3;

/// While clocks differ, the leader polls again after this long, so that one which is put right is noticed.
const REVIEW_TICKS: Tick = 10;

/// How long a poll waits for hosts to report, if little is at stake.
const SHORT_POLL_ROUNDS: u32 = 12;

#[derive(Debug, Default)]
pub struct Clock {
    /// The time since 1970, and what the worker's monotonic clock showed then.
    wall: (Duration, Duration),
    /// The same, when it was last in step.
    last_in_step: Option<(Duration, Duration)>,
    session: Session,
}

#[derive(Debug, Default)]
struct Session {
    poll: Option<Poll>,
    /// A report's time gives cause for a poll.
    has_news: bool,
    review_at: Tick,
    adjusted_at: Option<Tick>,
}

impl Clock {
    pub fn abandon(&mut self) {
        self.session = Session::default();
    }
}

fn seconds(since_1970: Duration) -> Seconds {
    since_1970.as_secs().min(MAX_SECONDS as u64) as Seconds
}

impl Worker {
    /// Tells it the time of day at `now`. Only leases use that.
    pub fn set_wall_clock(&mut self, since_1970: Duration, now: Duration) {
        self.leasing.clock.wall = (since_1970, now);
    }

    pub(super) fn wall_clock(&self) -> Duration {
        let (since_1970, read_at) = self.leasing.clock.wall;
        since_1970 + self.clock.saturating_sub(read_at)
    }

    /// Its wall clock, less the error that the last poll found, if that is in step with the zone.
    fn corrected_clock(&self) -> Option<Duration> {
        let (wall, ahead_s) = (self.wall_clock(), self.ledger().leases().clock().census.ahead_s(self.id));
        let time = Duration::new((seconds(wall) - ahead_s).try_into().ok()?, wall.subsec_nanos());
        self.ledger().is_in_step(seconds(time)).then_some(time)
    }

    fn steady_time(&self) -> Option<Seconds> {
        let (since_1970, read_at) = self.leasing.clock.last_in_step?;
        Some(seconds(since_1970 + self.clock.saturating_sub(read_at)))
    }

    /// `None` until a poll has settled it.
    pub(super) fn time_of_day(&self) -> Option<Seconds> {
        let steady = || self.steady_time().filter(|&time| self.ledger().is_in_step(time));
        self.corrected_clock().map(seconds).or_else(steady)
    }

    /// Keeps the zone's time running, and polls the clocks when there is cause.
    pub(in crate::worker) fn mind_clock(&mut self) {
        if self.is_clerk {
            return;
        }
        let (time, tick) = (self.corrected_clock(), self.ledger().tick());
        let leads = self.ledger().leader() == Some(self.id);
        if let Some(time) = time {
            self.leasing.clock.last_in_step = Some((time, self.clock));
            if leads {
                self.adjust_zone_time(TimeAt { time: seconds(time), tick });
            }
        }
        let has_dissent = !self.ledger().leases().clock().census.out_of_step.is_empty();
        let session = &mut self.leasing.clock.session;
        let reviews = leads && (has_dissent || session.has_news) && tick >= session.review_at;
        if time.is_some() && !reviews {
            session.poll = None;
        } else if session.poll.get_or_insert_default().ask(tick, self.clock) {
            self.append_reading(true);
        }
    }

    fn adjust_zone_time(&mut self, to: TimeAt) {
        let ledger = self.ledger();
        let is_exact = ledger.leases().clock().base.is_some()
            && ledger.zone_time().is_some_and(|zone| (zone - to.time).abs() < DRIFT_S);
        if !is_exact && self.leasing.clock.session.adjusted_at.replace(to.tick) != Some(to.tick) {
            self.append_clock(ClockOp::Adjust(to));
        }
    }

    fn append_reading(&mut self, asks: bool) {
        let time_ms = self.wall_clock().as_millis().try_into().unwrap_or(i64::MAX);
        self.append_clock(ClockOp::Reading { time_ms, asks });
    }

    fn append_clock(&mut self, op: ClockOp) {
        self.scribe.append(&Op::Clock(Box::new(op)), Waiter::Nobody);
    }

    /// Takes the time on a report that the ledger has accepted.
    pub(in crate::worker) fn hear_host_clock(&mut self, report: &Entry) {
        let Some(stamp) = report.stamp_s.filter(|_| self.phase == Phase::Serving) else { return };
        let (ledger, time) = (&self.ledger, seconds(Duration::from_secs(stamp)));
        let session = &mut self.leasing.clock.session;
        session.has_news |= !ledger.leases().clock().census.is_confirmed() || !ledger.is_in_step(time);
        if let Some(poll) = &mut session.poll
            && let Some(host) = wire::sender_of(&report.body)
        {
            // A stamp is cut to its second.
            poll.hear(ClockOwner::Host(host), time * 1000 + 500, self.clock);
        }
    }

    /// Takes an operation that the ledger has just folded.
    pub(in crate::worker) fn hear_worker_clock(&mut self, writer: WorkerId, op: &ClockOp, verdict: Verdict) {
        if self.phase != Phase::Serving || self.is_clerk || verdict != Verdict::Held {
            return;
        }
        match *op {
            ClockOp::Reading { asks: true, .. } if writer == self.id => self.end_round(),
            ClockOp::Reading { time_ms, asks } if writer != self.id => {
                if let Some(poll) = &mut self.leasing.clock.session.poll {
                    poll.hear(ClockOwner::Worker(writer), time_ms, self.clock);
                } else if asks {
                    self.append_reading(false);
                }
            }
            ClockOp::Set { ref census, .. } => {
                let review_at = self.ledger().tick() + REVIEW_TICKS;
                self.leasing.clock.session = Session { review_at, ..Session::default() };
                let ahead_s = census.ahead_s(self.id);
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

    fn end_round(&mut self) {
        let (tick, is_in_doubt) = (self.ledger().tick(), self.corrected_clock().is_none());
        let Some(poll) = &mut self.leasing.clock.session.poll else { return };
        if !poll.end_round(tick, self.clock) {
            if poll.rounds == 0 && is_in_doubt {
                let unique_id = u128::from(self.id) << 64 | u128::from(self.ledger().position());
                self.outbox.publish(
                    Destination::AllNodes,
                    wire::publish_service_capabilities(unique_id),
                    None,
                );
            }
            return;
        }
        let (began_at, rounds) = (poll.began_at, poll.rounds);
        let others = poll.clocks(self.clock).collect();
        let vote = self.vote(others);
        let (time, ledger) = (vote.time(), self.ledger());
        let is_short = (time - vote.kept).abs() <= LONG_JUMP_S && rounds >= SHORT_POLL_ROUNDS;
        let has_had_its_say = |id| match ledger.host(id) {
            host if host.silent => !ledger.awaits_report(host),
            host => host.profile.forced_down || ledger.report_age(id) < Some(tick - began_at),
        };
        let have_all_reported = ledger.known_ids().all(has_had_its_say);
        // A worker that needs the time need not hear every host. The leader's review will.
        let will_do = is_short || vote.is_clear(time) || vote.keeps_time(time);
        if !(have_all_reported || is_in_doubt && will_do) {
            return;
        }
        let census = vote.census(time);
        if (time - vote.kept).abs() > TOLERANCE_S {
            let (from, to) = (Moment(vote.kept), Moment(time));
            tracing::warn!(%from, %to, clocks_in_step = census.in_step, "the leases' time jumps");
        }
        let after = ledger.leases().clock().polled_at;
        self.append_clock(ClockOp::Set { after, to: TimeAt { time, tick }, census });
    }

    fn vote(&self, others: Vec<(ClockOwner, Seconds)>) -> Vote {
        let (ledger, own) = (self.ledger(), seconds(self.wall_clock()));
        let (clock, has_leases) = (ledger.leases().clock(), ledger.leases().depend_on_time());
        let kept = ledger.zone_time().unwrap_or(own);
        // The time that the zone's first worker brought has nothing to show for it yet.
        let is_hearsay = !clock.was_confirmed && !has_leases;
        Vote {
            own,
            clocks: [(ClockOwner::Worker(self.id), own)].into_iter().chain(others).collect(),
            kept,
            floor: if is_hearsay { 0 } else { kept - clock.unconfirmed_s },
            steady: self.steady_time(),
            has_leases,
        }
    }
}
