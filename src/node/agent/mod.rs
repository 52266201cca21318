//! The agent's decisions: events and `now` in, [`Effects`] out. It does no I/O and reads no clock.

mod acting;
mod casts;
mod leasing;
mod observing;
mod reporting;
mod sizing;
mod state;
#[cfg(test)]
mod tests;
mod vetting;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::drivers::{Action, Error, Guest, Survey};
use super::{Machine, NovaSettings, Settings};
use crate::model::Name;
use leasing::Fetches;
use observing::{Sighting, Surveys};
use reporting::Reports;
pub use state::State;
use vetting::Vetting;

/// What one node is.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub host: Name,
    pub machine: Machine,
    pub node: Settings,
    pub nova: NovaSettings,
    /// Its driver only stands in for one.
    pub is_driverless: bool,
    /// Takes a build that exceeds its limits, so that an audit can see the scheduler's mistakes.
    pub is_credulous: bool,
}

pub enum Event {
    /// The host's queue is being consumed.
    Connected,
    /// It no longer is, and the last post may not have arrived.
    Disconnected,
    Cast(Bytes),
    /// The broker has confirmed the whole of the last post.
    Posted,
    /// The zone has the last post's report, if it had one, but only so many of its casts.
    PostedInPart {
        casts_taken: usize,
    },
    Surveyed {
        survey: Result<Survey, Error>,
        load: f64,
    },
    Performed {
        instance: Name,
        outcome: Result<(), Error>,
    },
    /// The agent is to start nothing more, and say goodbye.
    Stop,
}

/// What is to be done, once [`Agent::state`] has been stored.
#[derive(Default)]
pub struct Effects {
    pub survey: bool,
    pub actions: Vec<(Guest, Action)>,
    /// To be sent in order, each after the broker's confirm of the one before.
    pub post: Vec<Letter>,
}

pub enum Letter {
    Report(Bytes),
    Cast(Bytes),
}

/// The post that is on its way.
struct Posting {
    /// How much of the outbox it holds.
    casts: usize,
    has_report: bool,
}

pub struct Agent {
    config: Config,
    state: State,
    /// What each guest was doing, by the last survey or the last action that succeeded.
    sightings: BTreeMap<Name, Sighting>,
    /// The action that the driver has in hand for each guest.
    busy: BTreeMap<Name, Action>,
    /// When each guest's failed delete, or undecided migration, is tried again.
    resting: BTreeMap<Name, Duration>,
    fetches: Fetches,
    surveys: Surveys,
    reports: Reports,
    vetting: Vetting,
    posting: Option<Posting>,
    is_connected: bool,
    is_stopping: bool,
}

impl Agent {
    /// Every `now` counts from the Unix epoch, and never goes back while the agent runs.
    pub fn new(config: Config, state: State, now: Duration) -> Self {
        Self {
            reports: Reports::new(state.sequence_ceiling, now),
            vetting: Vetting::default(),
            config,
            state,
            sightings: BTreeMap::new(),
            busy: BTreeMap::new(),
            resting: BTreeMap::new(),
            fetches: Fetches::default(),
            surveys: Surveys::default(),
            posting: None,
            is_connected: false,
            is_stopping: false,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Whether it knows enough to take casts: a survey has succeeded.
    pub fn can_connect(&self) -> bool {
        self.surveys.platform.is_some() && !self.is_stopping
    }

    /// Whether the zone has had a report since the agent last connected.
    pub fn is_ready(&self) -> bool {
        self.is_connected && self.reports.is_heard
    }

    /// Whether it was told to stop, and a poll has left it with nothing to wait for.
    pub fn is_done(&self) -> bool {
        self.is_stopping && self.busy.is_empty() && self.posting.is_none()
    }

    pub fn handle(&mut self, event: Event, now: Duration) {
        // An answer that has waited out a freeze must not pass for a fresh one.
        self.notice_absence(now);
        self.reports.may_be_stale = true;
        match event {
            Event::Connected => {
                self.is_connected = true;
                self.doubt_everything();
            }
            Event::Disconnected => (self.is_connected, self.posting) = (false, None),
            Event::Cast(body) => self.take_cast(&body, now),
            Event::Posted => self.end_post(usize::MAX),
            Event::PostedInPart { casts_taken } => self.end_post(casts_taken),
            Event::Surveyed { survey, load } => self.take_survey(survey, load),
            Event::Performed { instance, outcome } if instance.is_empty() => self.fetches.end(outcome),
            Event::Performed { instance, outcome } => self.take_outcome(&instance, outcome, now),
            Event::Stop => self.is_stopping = true,
        }
    }

    /// Call it after each batch of events, and at [`Self::deadline`].
    pub fn poll(&mut self, now: Duration) -> Effects {
        self.notice_absence(now);
        let mut effects = Effects::default();
        if !self.is_stopping {
            effects.survey = self.surveys.begin(now, self.report_interval());
            effects.actions = self.begin_actions(now);
            effects.actions.extend(self.fetches.begin());
        }
        if self.can_post() {
            let casts = self.state.outbox.iter().map(|cast| Letter::Cast(cast.clone().into()));
            effects.post.extend(casts);
            let (casts, report) = (effects.post.len(), self.report(now));
            let posting = Posting { casts, has_report: report.is_some() };
            effects.post.extend(report.map(Letter::Report));
            effects.post.extend(self.question(now).map(Letter::Cast));
            self.posting = (!effects.post.is_empty()).then_some(posting);
        }
        effects
    }

    /// When a poll will next have something to do, if no event comes first.
    pub fn deadline(&self) -> Option<Duration> {
        if self.is_stopping {
            return None;
        }
        let posts = [self.next_report(), self.vetting.next_repeat()].into_iter().flatten();
        let posts = posts.filter(|_| self.can_post());
        posts.chain(self.surveys.next()).chain(self.resting.values().copied()).min()
    }

    fn end_post(&mut self, casts_taken: usize) {
        let Some(Posting { casts, has_report }) = self.posting.take() else { return };
        self.state.outbox.drain(..casts.min(casts_taken));
        self.reports.is_heard |= has_report;
    }

    fn can_post(&self) -> bool {
        self.is_connected && self.posting.is_none()
    }

    fn report_interval(&self) -> Duration {
        Duration::from_secs(self.config.nova.report_interval.into())
    }
}
