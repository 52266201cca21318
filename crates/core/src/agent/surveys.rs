//! What the hypervisor was last known to have, and when to ask it again.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use tracing::{error, info};

use super::driver::{Error, Found, Power, Survey};
use super::hardware;
use crate::model::Name;
use crate::model::hardware::Topology;

/// How soon after an action the hypervisor is asked again. Actions within it share one survey.
const SURVEY_DELAY: Duration = Duration::from_secs(1);

pub struct Status {
    pub power: Power,
    pub fixed_ips: Vec<IpAddr>,
}

#[derive(Default)]
pub struct Surveys {
    /// The last survey that succeeded, without its guests.
    platform: Option<Survey>,
    /// Its cells and devices, with nothing in use.
    topology: Option<Topology>,
    /// What each guest was doing, by the last survey or the last action that succeeded.
    statuses: BTreeMap<Name, Status>,
    /// Why the last survey failed.
    failure: Option<Error>,
    load: f64,
    due: Duration,
    is_under_way: bool,
    /// The guests whose actions have ended since the last survey began.
    outdated: BTreeSet<Name>,
    /// How many more surveys must end before the sums can be trusted to refuse a lease's build.
    awaited: u8,
}

impl Surveys {
    /// Begins a survey if one is due.
    pub fn begin(&mut self, now: Duration, interval: Duration) -> bool {
        if self.is_under_way || now < self.due {
            return false;
        }
        self.is_under_way = true;
        self.due = now + interval;
        self.outdated.clear();
        true
    }

    /// Returns the survey's guests, unless it failed.
    pub fn end(&mut self, survey: Result<Survey, Error>, load: f64) -> Option<Vec<Found>> {
        self.is_under_way = false;
        self.awaited = self.awaited.saturating_sub(1);
        self.load = load;
        match survey.and_then(|survey| Ok((hardware::topology(&survey)?, survey))) {
            Ok((topology, mut survey)) => {
                self.topology = topology;
                if self.failure.take().is_some() {
                    info!("the hypervisor answers again");
                }
                let guests = mem::take(&mut survey.guests);
                self.platform = Some(survey);
                Some(guests)
            }
            Err(error) => {
                if self.failure.as_ref() != Some(&error) {
                    error!("cannot list the guests, so the host takes no new ones: {error}");
                }
                self.failure = Some(error);
                None
            }
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        (!self.is_under_way).then_some(self.due)
    }

    pub fn outdate(&mut self, instance: &Name, now: Duration) {
        self.outdated.insert(instance.clone());
        self.due = self.due.min(now + SURVEY_DELAY);
    }

    /// Asks for a survey that begins no sooner than now, since a guest may have gone behind the agent's back.
    pub fn doubt(&mut self, now: Duration) {
        (self.due, self.awaited) = (now, 1 + u8::from(self.is_under_way));
    }

    pub fn is_doubted(&self) -> bool {
        self.awaited > 0
    }

    pub fn is_outdated(&self, instance: &str) -> bool {
        self.outdated.contains(instance)
    }

    pub fn platform(&self) -> Option<&Survey> {
        self.platform.as_ref()
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_ref()
    }

    pub fn is_shutting_down(&self) -> bool {
        self.platform.as_ref().is_some_and(|platform| platform.is_shutting_down)
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn load(&self) -> f64 {
        self.load
    }

    pub fn status(&self, instance: &str) -> Option<&Status> {
        self.statuses.get(instance)
    }

    pub fn power(&self, instance: &str) -> Option<Power> {
        self.status(instance).map(|status| status.power)
    }

    pub fn is_running(&self, instance: &str) -> bool {
        self.power(instance).is_some_and(Power::is_running)
    }

    pub fn set_status(&mut self, instance: &Name, status: Status) {
        let power = status.power;
        if self.statuses.insert(instance.clone(), status).is_some_and(|before| before.power != power) {
            info!(instance = &**instance, state = ?power, "a guest has changed by itself");
        }
    }

    pub fn set_power(&mut self, instance: &Name, power: Power) {
        self.statuses.entry(instance.clone()).or_insert(Status { power, fixed_ips: Vec::new() }).power =
            power;
    }

    pub fn forget(&mut self, instance: &str) {
        self.statuses.remove(instance);
    }
}
