//! What happened in a run, gathered from the scheduler's steps.

use std::ops::Range;

use jiff::civil::DateTime;
use serde::{Serialize, Serializer};

use super::read::Job;
use super::summary::Summary;
use crate::lease::{Accepted, Action, Denial, Price, USER_RATE};
use crate::ledger::calendar::Hosts;
use crate::model::Name;
use crate::model::lease::{CPU, DiskImage, Fate, Kind, LeaseId, Seconds, Start, State};

/// Keeps the briefest leases from dominating the mean slowdown.
const SLOWDOWN_FLOOR_S: Seconds = 10;

pub struct Run {
    pub name: String,
    pub trace: String,
    pub hosts: usize,
    pub site_cpu: i64,
    /// The date at which the clock read 0.
    pub epoch: Option<DateTime>,
    /// In order of arrival.
    pub leases: Vec<Outcome>,
    pub queue: QueueLengths,
    pub summary: Summary,
}

/// Each new length, and the time from which it held.
#[derive(Default)]
pub struct QueueLengths(Vec<(Seconds, usize)>);

impl QueueLengths {
    pub fn note(&mut self, now: Seconds, length: usize) {
        self.0.pop_if(|(time, _)| *time == now);
        if self.0.last().map_or(0, |(_, last)| *last) != length {
            self.0.push((now, length));
        }
    }

    pub fn stretches(&self, end: Seconds) -> impl Iterator<Item = (Range<Seconds>, usize)> {
        let ends = self.0.iter().skip(1).map(|(time, _)| *time).chain([end]);
        self.0.iter().zip(ends).map(|(&(start, length), end)| (start..end, length))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Transfer,
    Run,
    /// A run whose work was thrown away.
    Lost,
    Suspend,
    Migrate,
    Resume,
    Shutdown,
}

#[derive(Debug, Serialize)]
pub struct Span {
    pub phase: Phase,
    pub start: Seconds,
    pub end: Seconds,
    /// Each VM's host, or where a copy goes. Kept only on request, since they are most of a long run's memory.
    #[serde(serialize_with = "counted_from_one")]
    pub hosts: Hosts,
}

fn counted_from_one<S: Serializer>(hosts: &Hosts, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(hosts.iter().map(|host| host + 1))
}

/// One lease's history.
#[derive(Debug)]
pub struct Outcome {
    pub id: LeaseId,
    pub kind: Kind,
    pub state: State,
    pub user: Option<Name>,
    pub image: Option<DiskImage>,
    pub vms: usize,
    /// Of all its VMs.
    pub cpu: f64,
    pub arrival: Seconds,
    earliest_start: Seconds,
    pub requested_s: Seconds,
    pub start: Option<Seconds>,
    pub end: Option<Seconds>,
    pub steps: Vec<Span>,
    pub kills: usize,
    pub price: Option<Price>,
    /// The most that its user would pay for it.
    pub worth: Option<f64>,
    /// Why it was rejected, or failed.
    pub reason: Option<String>,
}

impl Outcome {
    pub(super) fn new(Job { id, arrival, terms, .. }: &Job) -> Self {
        let rate = terms.attributes.get(USER_RATE).and_then(|rate| rate.parse::<f64>().ok());
        Self {
            id: *id,
            kind: terms.kind(),
            state: State::Queued,
            user: terms.user.clone(),
            image: terms.image.clone(),
            vms: terms.vm_count(),
            cpu: terms.vms.iter().map(|group| f64::from(group.count) * group.amount(CPU) as f64).sum(),
            arrival: *arrival,
            earliest_start: if let Start::At(start) = terms.start { start.max(*arrival) } else { *arrival },
            requested_s: terms.duration_s,
            start: None,
            end: None,
            steps: Vec::new(),
            kills: 0,
            price: None,
            worth: rate.map(|rate| rate * terms.vm_count() as f64 * terms.duration_s as f64 / 3600.0),
            reason: None,
        }
    }

    pub(super) fn answer(&mut self, answer: Result<Accepted, Denial>) {
        match answer {
            Ok(accepted) => self.price = accepted.price,
            Err(denial) => {
                let is_declined = matches!(denial, Denial::Declined(_));
                self.state = if is_declined { State::RejectedByUser } else { State::Rejected };
                self.reason = Some(denial.to_string());
            }
        }
    }

    pub(super) fn record(&mut self, at: Seconds, action: &Action, keeps_hosts: bool) {
        // A run's planned end may yet move either way, so it stays open until the next step.
        let (phase, hosts, end): (_, &[_], _) = match action {
            Action::Start { hosts, .. } => {
                self.start = Some(at);
                (Phase::Run, hosts, Seconds::MAX)
            }
            Action::Resumed { hosts, .. } => (Phase::Run, hosts, Seconds::MAX),
            Action::Suspend { hosts, until } => (Phase::Suspend, hosts, *until),
            Action::Resume { hosts, until } => (Phase::Resume, hosts, *until),
            Action::Stop { hosts, until } if *until > at => (Phase::Shutdown, hosts, *until),
            Action::FetchImage { hosts, until, .. } => (Phase::Transfer, hosts, *until),
            Action::Migrate { moves, until, .. } => {
                (Phase::Migrate, &moves.iter().map(|it| it.to).collect::<Vec<_>>(), *until)
            }
            Action::Kill { .. } => return self.kill(at),
            Action::End(fate) => return self.finish(at, *fate),
            Action::Stop { .. } | Action::Suspended | Action::Moved { .. } => return,
        };
        if !matches!(phase, Phase::Transfer | Phase::Migrate) {
            self.cut_at(at);
        }
        // Most leases have one step.
        self.steps.reserve_exact(usize::from(self.steps.is_empty()));
        let hosts = if keeps_hosts { hosts.into() } else { Hosts::default() };
        self.steps.push(Span { phase, start: at, end, hosts });
    }

    /// Ends whatever is under way.
    pub(super) fn cut_at(&mut self, now: Seconds) {
        self.steps.iter_mut().for_each(|step| step.end = step.end.min(now));
    }

    fn kill(&mut self, now: Seconds) {
        self.cut_at(now);
        self.steps
            .iter_mut()
            .filter(|step| step.phase == Phase::Run)
            .for_each(|step| step.phase = Phase::Lost);
        self.kills += 1;
        self.start = None;
    }

    fn finish(&mut self, now: Seconds, fate: Fate) {
        self.cut_at(now);
        (self.state, self.end) = (fate.into(), Some(now));
        if let Fate::Failed(failure) = fate {
            self.reason = Some(failure.to_string());
        }
    }

    pub fn seconds_in(&self, phase: Phase) -> Seconds {
        self.steps.iter().filter(|step| step.phase == phase).map(|step| step.end - step.start).sum()
    }

    pub fn wait(&self) -> Option<Seconds> {
        Some(self.start? - self.arrival)
    }

    pub fn slowdown(&self) -> Option<f64> {
        let end = self.end.filter(|_| self.state == State::Done)?;
        let length_s =
            if self.kind == Kind::Deadline { self.requested_s } else { self.seconds_in(Phase::Run) };
        Some(((end - self.earliest_start) as f64 / length_s.max(SLOWDOWN_FLOOR_S) as f64).max(1.0))
    }
}
