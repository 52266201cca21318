//! The node agent's state machine: an [`Input`] and `now` go in, and [`Effects`] come out.
//!
//! [`Agent`] routes each input. `casts` handles the scheduler's casts, `outcomes` the ends of the
//! driver's actions, `moves` both ends of a move, and `reconcile` what the hypervisor and the workers say
//! about the guests. `autostart` brings back those that should run, and `leftovers` guards the disks of
//! evacuees. Each other module is a part that owns its fields.

mod actions;
mod autostart;
mod casts;
mod commands;
pub mod driver;
mod hardware;
mod images;
mod leftovers;
mod moves;
mod outcomes;
mod ownership;
mod reconcile;
mod reports;
mod state;
mod surveys;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::model::{Name, Resources};
use crate::wire::Place;
use actions::Actions;
pub use autostart::AutostartConfig;
use autostart::Pace;
use driver::{Action, Cpu, Error, Guest, Survey};
use images::ImageFetches;
use ownership::Ownership;
use reports::Reports;
use state::Entry;
pub use state::State;
use surveys::Surveys;

/// Why a host without a driver is disabled, and sends builds back.
const NO_DRIVER: &str = "the node has no driver, so it cannot build";

/// Describes one host.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub host: Name,
    /// The machine's size, which a survey may override.
    pub capacity: Resources,
    /// The machine's CPU, which a survey may override.
    pub cpu: Cpu,
    pub traits: Vec<String>,
    /// The totals of countable resources.
    pub resources: BTreeMap<String, u32>,
    pub report_interval: Duration,
    /// 0 is no limit.
    pub max_concurrent_builds: u32,
    /// It changes each time that the machine boots. Without it no boot is noticed.
    pub boot_id: Option<Name>,
    pub autostart: AutostartConfig,
    pub is_driverless: bool,
    /// The host takes a build that exceeds its limits, so that an audit can see the scheduler's mistakes.
    pub ignores_limits: bool,
}

#[expect(clippy::large_enum_variant, reason = "an input is handled at once, and never stored")]
pub enum Input {
    /// The host's queue is being consumed.
    Connected,
    /// The connection is lost, and the last messages may not have arrived.
    Disconnected,
    Cast(Bytes),
    /// The broker has confirmed the last poll's report, if it had one, and so many of its casts.
    Sent {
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
    /// The agent is to start nothing more, and report the host as down.
    Stop,
}

/// What the runner must do, once it has stored [`Agent::state`].
#[derive(Default)]
pub struct Effects {
    pub survey: bool,
    pub actions: Vec<(Guest, Action)>,
    /// Each gets [`Action::AbortMigration`] beside the action in hand, and no [`Input::Performed`] follows.
    pub aborts: Vec<Guest>,
    /// The action in hand for each of these is cut short, and its [`Action::undo`] is performed. It then ends with
    /// [`Error::Cancelled`], unless it had ended already.
    pub cancels: Vec<Name>,
    /// These go out in order, each after the broker's confirm of the one before.
    pub messages: Vec<Message>,
}

pub enum Message {
    Report(Bytes),
    Cast(Bytes),
}

/// The messages that await the broker's confirms.
struct Unconfirmed {
    /// How many of them are from the outbox.
    casts: usize,
    has_report: bool,
}

#[derive(Default)]
pub struct Agent {
    config: Config,
    state: State,
    actions: Actions,
    image_fetches: ImageFetches,
    surveys: Surveys,
    reports: Reports,
    ownership: Ownership,
    pace: Pace,
    aborts: Vec<Guest>,
    cancels: Vec<Name>,
    /// The guests that a worker has asked about, until a survey shows whether they have come.
    sought: BTreeMap<Name, moves::Sought>,
    expected: BTreeMap<Name, moves::Expected>,
    unconfirmed: Option<Unconfirmed>,
    is_connected: bool,
    is_stopping: bool,
}

impl Agent {
    /// Every `now` counts from the Unix epoch, and never goes back while the agent runs.
    pub fn new(config: Config, state: State, now: Duration) -> Self {
        let mut agent = Self { reports: Reports::new(&state, now), config, state, ..Self::default() };
        agent.load_autostarts(now);
        agent
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The sum of the guests' disks.
    pub fn used_disk_gb(&self) -> i64 {
        let used = usage::used(&self.state, &self.surveys, |_| false);
        used.disk_gb + used.swap_gb
    }

    /// Whether the agent knows enough to take casts: a survey has succeeded.
    pub fn can_connect(&self) -> bool {
        self.surveys.platform().is_some() && !self.is_stopping
    }

    /// Whether the zone has had a report since the agent last connected.
    pub fn is_ready(&self) -> bool {
        self.is_connected && self.reports.is_confirmed()
    }

    /// Whether the agent was told to stop, and a poll has left it with nothing to wait for.
    pub fn is_done(&self) -> bool {
        self.is_stopping && self.actions.is_idle() && self.unconfirmed.is_none()
    }

    pub fn handle(&mut self, input: Input, now: Duration) {
        // An answer that has waited out a freeze must not pass for a fresh one.
        self.resync_if_out_of_touch(now);
        self.reports.mark_stale();
        match input {
            Input::Connected => {
                self.is_connected = true;
                self.resync();
            }
            Input::Disconnected => {
                self.is_connected = false;
                self.unconfirmed = None;
                self.withdraw_starts();
            }
            Input::Cast(body) => self.on_cast(&body, now),
            Input::Sent { casts_taken } => self.on_sent(casts_taken),
            Input::Surveyed { survey, load } => self.on_survey(survey, load, now),
            Input::Performed { instance, outcome } if instance.is_empty() => self.image_fetches.end(outcome),
            Input::Performed { instance, outcome } => self.on_outcome(&instance, outcome, now),
            Input::Stop => self.is_stopping = true,
        }
    }

    /// Call it after each batch of inputs, and at [`Self::deadline`].
    pub fn poll(&mut self, now: Duration) -> Effects {
        self.resync_if_out_of_touch(now);
        self.answer_dropped_commands();
        self.report_resizes();
        let (aborts, cancels) = (std::mem::take(&mut self.aborts), std::mem::take(&mut self.cancels));
        let mut effects = Effects { aborts, cancels, ..Effects::default() };
        if !self.is_stopping {
            effects.survey = self.surveys.begin(now, self.config.report_interval);
            self.ask_for_permit(now);
            effects.actions = self.begin_actions(now);
            effects.actions.extend(self.image_fetches.begin());
        }
        if self.can_send() {
            effects.messages = self.begin_sending(now);
        }
        effects
    }

    /// When a poll will next have something to do, if no input comes first.
    pub fn deadline(&self) -> Option<Duration> {
        if self.is_stopping {
            return None;
        }
        let mut deadlines = vec![self.surveys.deadline(), self.actions.deadline()];
        if self.can_send() {
            deadlines.push(self.ownership.deadline());
            deadlines.push(self.next_start().map(|(due, _)| due));
            deadlines.push(self.ownership.allows_reports().then(|| self.reports.deadline()));
        }
        deadlines.into_iter().flatten().min()
    }

    fn begin_actions(&mut self, now: Duration) -> Vec<(Guest, Action)> {
        self.actions.end_delays(now);
        self.check_waiting_builds(now);
        if !self.is_connected {
            return Vec::new();
        }
        let may_act = |entry: &&Entry| self.ownership.is_verified(&entry.guest.uuid) && !entry.awaits_size();
        let mut ready: Vec<_> = self.state.guests.values().filter(may_act).collect();
        if ready.iter().any(|entry| entry.needs_room())
            && (self.surveys.is_doubted()
                || self.is_room_coming()
                || usage::is_room_withheld(&self.state, &self.surveys))
        {
            ready.retain(|entry| !entry.needs_room());
        }
        let begun = self.actions.begin(ready, self.config.max_concurrent_builds).into_iter();
        begun
            .map(|(guest, action)| (hardware::with_shared_cpus(guest, &self.config, &self.surveys), action))
            .collect()
    }

    fn is_room_coming(&self) -> bool {
        usage::is_room_coming(&self.state, &self.surveys, &self.actions)
    }

    /// Whether a build may seem to fit, and yet need the room that a lease's guest is leaving. The sums know
    /// nothing of a guest that is on its way here, and may count one that has gone since the last survey.
    fn may_misjudge_room(&self) -> bool {
        self.surveys.is_doubted()
            || usage::is_unknown_guest_leaving(&self.state, &self.actions)
            || (!self.expected.is_empty() && self.is_room_coming())
    }

    fn can_send(&self) -> bool {
        self.is_connected && self.unconfirmed.is_none()
    }

    fn begin_sending(&mut self, now: Duration) -> Vec<Message> {
        let casts = self.state.outbox.iter().map(|cast| Message::Cast(cast.clone().into()));
        let mut messages: Vec<_> = casts.collect();
        let mut unconfirmed = Unconfirmed { casts: messages.len(), has_report: false };
        if self.ownership.allows_reports()
            && let Some(report) =
                self.reports.next(&self.config, &mut self.state, &self.surveys, self.is_stopping, now)
        {
            self.ownership.on_report(now);
            unconfirmed.has_report = true;
            messages.push(Message::Report(report));
        }
        if !self.is_stopping && self.ownership.is_question_due(now) {
            let number_and_place =
                || (self.reports.next_sequence(&mut self.state), self.state.newest_place());
            messages.push(Message::Cast(self.ownership.ask(&self.config.host, number_and_place, now)));
        }
        if !messages.is_empty() {
            self.unconfirmed = Some(unconfirmed);
        }
        messages
    }

    fn on_sent(&mut self, casts_taken: usize) {
        let Some(Unconfirmed { casts, has_report }) = self.unconfirmed.take() else { return };
        self.state.outbox.drain(..casts.min(casts_taken));
        if has_report {
            self.reports.on_confirm();
        }
    }

    /// Asks again who owns each guest, and then reports at once.
    fn resync(&mut self) {
        self.ownership = Ownership::unverified(self.state.guests.keys().cloned().collect());
        self.state.seeming_old.keys().for_each(|instance| self.ownership.recheck(instance.clone()));
        self.withdraw_starts();
        self.reports.restart();
    }

    fn resync_if_out_of_touch(&mut self, now: Duration) {
        if self.ownership.is_out_of_touch(now, self.config.report_interval) {
            self.resync();
        }
    }

    /// Returns whether a cast is older than the host's `host down`, as one from a frozen worker can be. The
    /// journal may also have begun anew, so a worker is asked again.
    fn resync_if_void(&mut self, place: Place) -> bool {
        let is_void = self.ownership.is_void(place);
        if is_void {
            self.resync();
        }
        is_void
    }

    /// Adds a guest, or replaces its entry.
    fn admit(&mut self, entry: Entry) {
        self.ownership.on_admit(&entry.guest.uuid);
        self.expected.remove(&entry.guest.uuid);
        self.state.guests.insert(entry.guest.uuid.clone(), entry);
    }

    fn forget(&mut self, instance: &Name) {
        self.answer_open_commands(instance);
        self.state.end(instance);
        self.surveys.forget(instance);
    }
}
