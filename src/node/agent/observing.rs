//! Holds what the hypervisor has against what the agent has taken on.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use tracing::{error, info, warn};

use super::Agent;
use super::reporting::listed;
use super::state::{Entry, Stage};
use crate::model::Name;
use crate::node::drivers::{Action, Error, Found, Power, Survey};
use crate::wire;

/// How soon after an action the hypervisor is asked again. Actions within it share one survey.
const SURVEY_DELAY: Duration = Duration::from_secs(1);

pub struct Sighting {
    pub power: Power,
    pub fixed_ips: Vec<IpAddr>,
}

#[derive(Default)]
pub struct Surveys {
    /// The last survey that succeeded, without its guests.
    pub platform: Option<Survey>,
    /// Why the last one failed.
    pub failure: Option<Error>,
    pub load: f64,
    due: Duration,
    is_under_way: bool,
    /// The guests whose actions have ended since it began, and of which it may say what was.
    outdated: BTreeSet<Name>,
}

impl Surveys {
    pub fn begin(&mut self, now: Duration, interval: Duration) -> bool {
        let begins = self.next().is_some_and(|due| due <= now);
        if begins {
            (self.due, self.is_under_way) = (now + interval, true);
            self.outdated.clear();
        }
        begins
    }

    pub fn next(&self) -> Option<Duration> {
        (!self.is_under_way).then_some(self.due)
    }

    pub fn outdate(&mut self, instance: &Name, now: Duration) {
        self.outdated.insert(instance.clone());
        self.due = self.due.min(now + SURVEY_DELAY);
    }
}

impl Agent {
    /// A survey that fails changes no guest: a shorter list would free room that is in use.
    pub(super) fn take_survey(&mut self, survey: Result<Survey, Error>, load: f64) {
        (self.surveys.is_under_way, self.surveys.load) = (false, load);
        let mut survey = match survey.and_then(listable) {
            Ok(survey) => survey,
            Err(error) => {
                if self.surveys.failure.as_ref() != Some(&error) {
                    error!("cannot list the guests, so the host takes no new ones: {error}");
                }
                return self.surveys.failure = Some(error);
            }
        };
        if self.surveys.failure.take().is_some() {
            info!("the hypervisor answers again");
        }
        let mut missing: BTreeSet<Name> = self.state.guests.keys().cloned().collect();
        for found in survey.guests.drain(..) {
            missing.remove(&found.guest.uuid);
            if self.is_settled(&found.guest.uuid) && found.state != Power::Arriving {
                self.find(found);
            }
        }
        missing.retain(|instance| self.is_settled(instance));
        missing.iter().for_each(|instance| self.miss(instance));
        self.surveys.platform = Some(survey);
    }

    /// Whether the survey that has just ended can be believed about a guest.
    fn is_settled(&self, instance: &Name) -> bool {
        !self.busy.contains_key(instance) && !self.surveys.outdated.contains(instance)
    }

    fn find(&mut self, Found { guest, state: power, fixed_ips }: Found) {
        let instance = guest.uuid.clone();
        let before = self.sightings.insert(instance.clone(), Sighting { power, fixed_ips });
        if before.is_some_and(|before| before.power != power) {
            info!(instance = &*instance, state = ?power, "a guest has changed by itself");
        }
        match self.state.guests.get_mut(&instance) {
            None => {
                info!(instance = &*instance, "adopted a guest");
                let is_parked = guest.lease_id.is_some() && power == Power::Suspended;
                self.admit(Entry { guest, is_parked, ..Entry::default() });
            }
            // It may have come back by a migration, so only the scheduler can say that it must stop.
            Some(entry) if entry.is_superseded() && power.is_running() => self.vetting.suspect(instance),
            Some(entry) if entry.since.is_none() => entry.guest = guest,
            Some(_) => self.take_size(&instance, guest),
        }
    }

    fn miss(&mut self, instance: &Name) {
        let entry = &self.state.guests[instance];
        match (&entry.stage, entry.steps.front()) {
            // The migration ended while the agent was away.
            (_, Some(Action::Migrate(_))) => self.depart(instance),
            (Stage::Built | Stage::Superseded, step) if step.is_none() || entry.awaits_size() => {
                warn!(instance = &**instance, "the hypervisor no longer has a guest");
                self.forget(instance);
            }
            _ => {}
        }
    }

    pub(super) fn sight(&mut self, instance: &Name, power: Power) {
        let unseen = Sighting { power, fixed_ips: Vec::new() };
        self.sightings.entry(instance.clone()).or_insert(unseen).power = power;
    }

    pub(super) fn is_suspended(&self, instance: &str) -> bool {
        self.sightings.get(instance).is_some_and(|sighting| sighting.power == Power::Suspended)
    }

    pub(super) fn is_running(&self, instance: &str) -> bool {
        self.sightings.get(instance).is_some_and(|sighting| sighting.power.is_running())
    }
}

/// Fails a survey of which no report could be made.
fn listable(survey: Survey) -> Result<Survey, Error> {
    let entries = survey.guests.iter().map(|found| listed(&found.guest, None)).collect();
    let checked = wire::node::check_instances(&entries);
    checked.map(|()| survey).map_err(|fault| Error::Failed(format!("the driver's list is bad: {fault}")))
}
