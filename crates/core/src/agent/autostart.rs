//! Starts the guests that should run and do not, because the machine has booted or they have crashed.
//!
//! Each guest's entry stores whether it was running, so a power cut needs no last words. A start that is owed
//! waits for its turn, and then for a worker's [`Permit`], which is used at once or not at all. It lapses
//! when the agent loses touch, and takes with it even a start that is under way.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracing::{error, info, warn};

use super::Agent;
use super::driver::{Action, Power};
use super::state::{Entry, Stage};
use crate::ledger::sabotage::Sabotage;
use crate::model::{ActionResult, Failure, FailureClass, Name, RestartCause};
use crate::wire::Place;
use crate::wire::node::{NodeCall, Permit};

/// The least time between a guest's first attempt and its second. It doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// A guest that is still running this long after an attempt has its attempts back.
const STABLE_AFTER: Duration = Duration::from_secs(600);

/// How soon the agent asks again if the zone cannot yet say whether a guest may run.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default)]
pub struct AutostartConfig {
    /// Guests that stopped with their machine are started again.
    pub after_boot: bool,
    /// The most restarts in a row of a guest that crashes. With 0 it stays down.
    pub max_crash_restarts: u32,
    /// The least time between two starts on this host.
    pub interval: Duration,
}

/// Whether one guest is to run. This is a stored format.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Autostart {
    /// It was last known to be active.
    was_running: bool,
    /// Why it is to be started.
    owed: Option<RestartCause>,
    /// The place of the permit, while its step is among the guest's.
    permitted_at: Option<Place>,
    attempts: u32,
    /// When the last attempt began, in seconds since the Unix epoch.
    attempted_at_s: u64,
    /// Why the last attempt failed, if it did.
    failure: Option<Failure>,
}

/// Spaces the starts, and the questions that lead to them.
#[derive(Default)]
pub(super) struct Pace {
    next_start_at: Duration,
    ask_again_at: BTreeMap<Name, Duration>,
}

impl Autostart {
    pub fn is_owed(&self) -> bool {
        self.owed.is_some()
    }

    pub fn is_to_run(&self) -> bool {
        self.was_running || self.is_owed()
    }

    /// The guest should be running, and is started unless a survey finds that it is.
    pub fn owe_after_boot(&mut self, config: &AutostartConfig) {
        let owed = config.after_boot.then_some(RestartCause::Boot);
        *self = Self { owed, permitted_at: self.permitted_at, ..Self::default() };
    }

    fn attempted_at(&self) -> Duration {
        Duration::from_secs(self.attempted_at_s)
    }

    fn has_attempts_left(&self, config: &AutostartConfig) -> bool {
        self.attempts < config.max_crash_restarts.max(1)
    }

    /// When the next attempt may begin. Giving up waits for nothing.
    fn due(&self, config: &AutostartConfig) -> Duration {
        if self.attempts == 0 || !self.has_attempts_left(config) {
            return Duration::ZERO;
        }
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.attempts - 1));
        self.attempted_at() + backoff.min(MAX_BACKOFF)
    }
}

fn starts(step: &Action) -> bool {
    matches!(step, Action::Start | Action::Resume)
}

impl Agent {
    /// The guests that are thought to run, or are waiting to be started.
    pub fn guests_to_run(&self) -> impl Iterator<Item = &Name> {
        let built = self.state.guests.values().filter(|entry| matches!(entry.stage, Stage::Built));
        built.filter(|entry| entry.autostart.is_to_run()).map(|entry| &entry.guest.uuid)
    }

    /// Works out what the stored state means now that the agent starts, perhaps with other options.
    pub(super) fn load_autostarts(&mut self, now: Duration) {
        let before = std::mem::replace(&mut self.state.boot_id, self.config.boot_id.clone());
        let has_booted = before.is_some() && self.config.boot_id.is_some() && before != self.config.boot_id;
        let config = &self.config.autostart;
        for Entry { autostart, .. } in self.state.guests.values_mut() {
            if has_booted && autostart.is_to_run() && !Sabotage::Autostart.is_on() {
                autostart.owe_after_boot(config);
            }
            autostart.owed.take_if(|cause| match cause {
                RestartCause::Boot => !config.after_boot,
                RestartCause::Crash => config.max_crash_restarts == 0,
            });
            // The clock may have gone back.
            autostart.attempted_at_s = autostart.attempted_at_s.min(now.as_secs());
        }
    }

    /// Takes a survey's word on what a guest is doing.
    pub(super) fn note_power(&mut self, instance: &Name, power: Power, now: Duration) {
        let is_shutting_down = self.surveys.is_shutting_down();
        let Some(entry) = self.state.guests.get_mut(instance) else { return };
        let (autostart, config) = (&mut entry.autostart, &self.config.autostart);
        let was_running = std::mem::replace(&mut autostart.was_running, power == Power::Active);
        if was_running && now >= autostart.attempted_at() + STABLE_AFTER {
            (autostart.attempts, autostart.attempted_at_s) = (0, 0);
        }
        if was_running && is_shutting_down && power != Power::Active {
            // The hypervisor is stopping or saving its guests, and may pause them on the way.
            autostart.owe_after_boot(config);
        } else if was_running && power == Power::Error && config.max_crash_restarts > 0 {
            warn!(instance = &**instance, "a guest has crashed");
            autostart.owed = Some(RestartCause::Crash);
        } else if power == Power::Active || (power == Power::Paused && !is_shutting_down) {
            // The last agent may have died just as its start took effect.
            let permitted_at = withdraw(entry);
            self.settle_start(instance, permitted_at);
        }
    }

    /// Takes the end of one of the driver's actions.
    pub(super) fn note_outcome(&mut self, instance: &Name, action: &Action, failure: Option<&Failure>) {
        let Some(Entry { autostart, guest, .. }) = self.state.guests.get_mut(instance) else { return };
        let permitted_at = autostart.permitted_at.take_if(|_| starts(action));
        match (action.leaves(), failure) {
            // If it has arrived stopped after all, it has not been given its devices.
            (_, Some(_)) if matches!(action, Action::Receive { .. }) && !guest.pci_addresses.is_empty() => {
                autostart.owed = None;
            }
            // The driver does not look whether the guest has come alive.
            _ if matches!(action, Action::Receive { .. }) => {}
            (None, _) => {}
            (Some(Power::Active), None) if permitted_at.is_some() => {
                autostart.was_running = true;
                self.settle_start(instance, permitted_at);
            }
            (Some(Power::Active), None) => {
                *autostart = Autostart { was_running: true, ..Autostart::default() }
            }
            (Some(Power::Active), Some(failure))
                if permitted_at.is_some() && failure.class == FailureClass::Cancelled =>
            {
                autostart.attempts = autostart.attempts.saturating_sub(1);
            }
            (Some(Power::Active), Some(_)) if permitted_at.is_some() => autostart.failure = failure.cloned(),
            (Some(Power::Active), Some(_)) => {}
            // Someone wants it not to run. If it runs all the same, the next survey says so.
            (Some(_), _) => *autostart = Autostart::default(),
        }
    }

    /// The guest runs, so no start is owed. The zone is told if that was the agent's doing.
    fn settle_start(&mut self, instance: &Name, permitted_at: Option<Place>) {
        let autostart = &mut self.state.guests.get_mut(instance).expect("the caller found it").autostart;
        let Some(cause) = autostart.owed.take() else { return };
        autostart.failure = None;
        if cause == RestartCause::Boot {
            (autostart.attempts, autostart.attempted_at_s) = (0, 0);
        }
        if let Some(place) = permitted_at {
            self.tell_of_restart(instance, cause, place, None);
        }
    }

    /// A permit is good only while the agent stays in touch, so the starts that have not ended are asked for anew.
    pub(super) fn withdraw_starts(&mut self) {
        let permitted = self.state.guests.iter().filter(|(_, entry)| entry.autostart.permitted_at.is_some());
        for instance in Vec::from_iter(permitted.map(|(instance, _)| instance.clone())) {
            self.withdraw_start(&instance);
        }
    }

    fn withdraw_start(&mut self, instance: &Name) {
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        if self.actions.in_hand(instance).is_some_and(starts) {
            self.cancels.push(instance.clone());
        } else if withdraw(entry).is_some() {
            entry.autostart.attempts = entry.autostart.attempts.saturating_sub(1);
        }
    }

    /// Asks about the guest whose turn has come.
    pub(super) fn ask_for_permit(&mut self, now: Duration) {
        for (instance, entry) in &mut self.state.guests {
            // Its step may have been dropped, and a command's must not be taken for it.
            if !entry.steps.iter().any(starts) && !self.actions.is_busy(instance) {
                entry.autostart.permitted_at = None;
            }
        }
        self.pace.ask_again_at.retain(|_, at| now < *at);
        if let Some((_, instance)) = self.next_start().filter(|(due, _)| *due <= now) {
            self.ownership.recheck(instance.clone());
        }
    }

    /// The next guest to ask about, and when. There is none while an answer about one is awaited.
    pub(super) fn next_start(&self) -> Option<(Duration, &Name)> {
        let waiting = || self.state.guests.values().filter_map(|entry| Some((self.start_due(entry)?, entry)));
        if waiting().any(|(_, entry)| self.ownership.is_in_question(&entry.guest.uuid)) {
            return None;
        }
        waiting().min_by_key(|(due, entry)| (*due, entry.since)).map(|(due, entry)| (due, &entry.guest.uuid))
    }

    /// When a guest may be started, if it is owed that and nothing else is being done to it.
    fn start_due(&self, entry: &Entry) -> Option<Duration> {
        let instance = &entry.guest.uuid;
        let is_ready = entry.autostart.is_owed()
            && matches!(entry.stage, Stage::Built)
            && entry.steps.is_empty()
            && entry.resizing.is_none()
            && !entry.is_parked
            && self.surveys.power(instance).is_some_and(|power| !power.is_running())
            && !self.surveys.is_shutting_down()
            && !self.surveys.has_failed()
            && !self.actions.is_busy(instance);
        is_ready.then(|| {
            let ask_again_at = self.pace.ask_again_at.get(instance).copied().unwrap_or_default();
            entry.autostart.due(&self.config.autostart).max(self.pace.next_start_at).max(ask_again_at)
        })
    }

    /// Takes what a worker has answered at `place` about a guest.
    pub(super) fn on_permit(&mut self, instance: &Name, permit: Permit, place: Place, now: Duration) {
        let is_due = |entry| self.start_due(entry).is_some_and(|due| due <= now);
        let is_due = self.state.guests.get(instance).is_some_and(is_due);
        let Some(entry) = self.state.guests.get_mut(instance) else { return };
        // It may have crashed before the denial, and a survey be yet to show that.
        entry.autostart.was_running &= permit != Permit::Denied;
        let Some(cause) = entry.autostart.owed else { return };
        match permit {
            Permit::Denied if self.actions.is_busy(instance) && entry.autostart.permitted_at.is_some() => {
                entry.autostart.owed = None;
                self.withdraw_start(instance);
            }
            Permit::Denied => {
                warn!(
                    instance = &**instance,
                    "a guest stays stopped: the zone no longer has it running here"
                );
                withdraw(entry);
                entry.autostart = Autostart::default();
            }
            _ if !is_due => {}
            Permit::Deferred => _ = self.pace.ask_again_at.insert(instance.clone(), now + ASK_AGAIN_AFTER),
            Permit::Granted if entry.autostart.has_attempts_left(&self.config.autostart) => {
                self.begin_start(instance, place, now);
            }
            Permit::Granted => {
                let Autostart { attempts, failure, .. } = std::mem::take(&mut entry.autostart);
                let crashed = || Failure::new(FailureClass::DriverError, "it crashed again");
                let last = failure.unwrap_or_else(crashed);
                let failure = Failure::new(last.class, &format!("after attempt {attempts}: {last}"));
                error!(instance = &**instance, "gave up restarting a guest {failure}");
                self.tell_of_restart(instance, cause, place, Some(failure));
            }
        }
    }

    fn begin_start(&mut self, instance: &Name, place: Place, now: Duration) {
        info!(instance = &**instance, "starting a guest that should be running");
        self.pace.next_start_at = now + self.config.autostart.interval;
        let failure = self.catch_up(instance).err();
        let is_saved = self.surveys.power(instance) == Some(Power::Suspended);
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        if failure.is_none() {
            entry.steps.push_back(if is_saved { Action::Resume } else { Action::Start });
            entry.autostart.permitted_at = Some(place);
        }
        entry.autostart.attempts += 1;
        (entry.autostart.attempted_at_s, entry.autostart.failure) = (now.as_secs(), failure);
        if entry.has_old_size {
            self.keep_stopped_unless_it_fits(instance);
        }
    }

    fn tell_of_restart(
        &mut self,
        instance: &Name,
        cause: RestartCause,
        place: Place,
        failure: Option<Failure>,
    ) {
        let result = ActionResult { action: cause.action().into(), position: place.position, failure };
        let (instance_uuid, host) = (instance.clone(), self.config.host.clone());
        self.state.outbox.push(NodeCall::ActionEnded { instance_uuid, host, result }.to_text());
    }
}

/// Takes back a guest's permitted start, and returns the place of the permit. Any command's step comes after it.
fn withdraw(entry: &mut Entry) -> Option<Place> {
    let place = entry.autostart.permitted_at.take()?;
    entry.steps.remove(entry.steps.iter().position(starts)?);
    Some(place)
}
