//! Hands each guest's next step to the driver, and draws the consequences of its outcome.

use std::mem;
use std::time::Duration;

use tracing::{error, info, warn};

use super::Agent;
use super::state::{Leaving, Resizing, Stage};
use crate::model::Name;
use crate::node::drivers::{Action, Error, Guest};
use crate::wire::node::{self, NodeCall};

/// The most actions at once that are not builds. Each may be a process.
const MAX_OTHER_ACTIONS: usize = 32;

/// How long a failed delete or an undecided migration rests.
const RETRY_DELAY: Duration = Duration::from_secs(10);

impl Agent {
    pub(super) fn begin_actions(&mut self, now: Duration) -> Vec<(Guest, Action)> {
        self.resting.retain(|_, until| now < *until);
        self.check_waiting_builds(now);
        let is_free =
            |id: &Name| self.is_vetted(id) && !self.busy.contains_key(id) && !self.resting.contains_key(id);
        let waiting = self.state.guests.values().filter_map(|entry| Some((entry, entry.steps.front()?)));
        let mut waiting: Vec<_> =
            waiting.filter(|(entry, _)| is_free(&entry.guest.uuid) && !entry.awaits_size()).collect();
        if waiting.iter().any(|(entry, _)| entry.needs_room()) && self.is_room_coming() {
            waiting.retain(|(entry, _)| !entry.needs_room());
        }
        waiting.sort_by_key(|(entry, _)| entry.since);

        let most_builds = match self.config.nova.max_concurrent_builds {
            0 => usize::MAX,
            most => most as usize,
        };
        let is_build = |action: &Action| matches!(action, Action::Build(_));
        let builds = self.busy.values().filter(|action| is_build(action)).count();
        let (new_builds, others): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|(_, action)| is_build(action));
        let new_builds = new_builds.into_iter().take(most_builds - builds);
        let others = others.into_iter().take(MAX_OTHER_ACTIONS - (self.busy.len() - builds));

        let begun: Vec<_> =
            new_builds.chain(others).map(|(entry, action)| (entry.guest.clone(), action.clone())).collect();
        self.busy.extend(begun.iter().map(|(guest, action)| (guest.uuid.clone(), action.clone())));
        begun
    }

    pub(super) fn take_outcome(&mut self, instance: &Name, outcome: Result<(), Error>, now: Duration) {
        let Some(action) = self.busy.remove(instance) else { return };
        self.surveys.outdate(instance, now);
        let Some(entry) = self.state.guests.get_mut(instance) else { return };
        if let Err(error @ Error::Undecided(_)) = &outcome {
            warn!(instance = &**instance, "{error}");
            self.resting.insert(instance.clone(), now + RETRY_DELAY);
            return;
        }
        // A delete may have replaced the steps meanwhile.
        if entry.steps.front() == Some(&action) {
            entry.steps.pop_front();
        }
        match (outcome, &action) {
            (Ok(()), _) | (Err(Error::Unsupported { .. }), Action::Receive { .. }) => {
                info!(instance = &**instance, action = action.verb(), "done");
                self.succeed(instance, &action, now);
            }
            (Err(error), _) => {
                error!(instance = &**instance, "cannot {} a guest: {error}", action.verb());
                if !self.do_without_memory(instance, &action, &error) {
                    self.fail(instance, &action, &error, now);
                }
            }
        }
    }

    fn succeed(&mut self, instance: &Name, action: &Action, now: Duration) {
        if let Some(power) = action.leaves() {
            self.sight(instance, power);
        }
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        match (action, &mut entry.stage) {
            (Action::Build(_), stage @ Stage::Building { .. }) => *stage = Stage::Built,
            (Action::Migrate(_), _) => self.depart(instance),
            (Action::Resize, _) => entry.resizing = None,
            (Action::Destroy, &mut Stage::Deleting { place }) => {
                self.state.outbox.push(node::instance_deleted(instance, &self.config.host, place));
                self.state.remember(instance, place);
                self.forget(instance);
            }
            (Action::Destroy, Stage::Failed { reschedule }) => {
                self.state.outbox.push(mem::take(reschedule));
                self.reports.give_way(now);
                self.forget(instance);
            }
            _ => {}
        }
    }

    fn fail(&mut self, instance: &Name, action: &Action, error: &Error, now: Duration) {
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        match (action, &mut entry.stage) {
            (Action::Build(_), Stage::Building { cast }) => {
                let place = entry.since.unwrap_or_default();
                let reschedule = node::send_back(cast, place, &self.config.host, &error.to_string());
                (entry.stage, entry.steps) = (Stage::Failed { reschedule }, [Action::Destroy].into());
                self.stay(instance);
            }
            (Action::Destroy, Stage::Failed { reschedule }) => {
                // The request must not wait for a broken hypervisor to be mended.
                self.state.outbox.push(mem::take(reschedule));
                self.reports.give_way(now);
                entry.stage = Stage::Superseded;
            }
            (Action::Destroy, Stage::Deleting { .. }) if matches!(error, Error::Unsupported { .. }) => {
                entry.stage = Stage::Built;
            }
            (Action::Destroy, Stage::Deleting { .. }) => {
                entry.steps = [Action::Destroy].into();
                self.resting.insert(instance.clone(), now + RETRY_DELAY);
            }
            (Action::Resize, Stage::Built) => {
                let from = entry.present_size().cloned();
                entry.resizing = Some(Resizing { from, has_failed: true });
            }
            // Any step before the migration may be one that it counts on.
            (_, Stage::Built) => self.stay(instance),
            _ => {}
        }
    }

    /// The guest has left for its destination, which a worker will tell.
    pub(super) fn depart(&mut self, instance: &Name) {
        let Some(entry) = self.state.guests.get_mut(instance) else { return };
        let Some(Leaving { destination, arrival }) = entry.leaving.take() else { return };
        let moved = NodeCall::InstanceMoved { instance_uuid: instance.clone(), host: destination, arrival };
        entry.steps.retain(|step| !matches!(step, Action::Migrate(_)));
        self.state.outbox.push(moved.to_text());
        if !matches!(entry.stage, Stage::Deleting { .. }) {
            self.forget(instance);
        }
    }

    /// Gives up the guest's move, if it has one: frees the destination, and undoes the stop.
    fn stay(&mut self, instance: &Name) {
        let Some(entry) = self.state.guests.get_mut(instance) else { return };
        let Some(Leaving { destination, arrival }) = entry.leaving.take() else { return };
        warn!(
            instance = &**instance,
            destination = &*destination,
            "the move has failed, and the guest stays"
        );
        self.state.outbox.push(node::release_destination(instance, &destination, entry.moved_at));
        // If the link broke at the hand-over, the destination may run the guest and have listed it.
        self.vetting.suspect(instance.clone());
        if entry.is_wanted() {
            let migration = entry.steps.iter().position(|step| matches!(step, Action::Migrate(_)));
            let at = migration.and_then(|at| entry.steps.remove(at).and(Some(at))).unwrap_or(0);
            match at.checked_sub(1) {
                _ if !arrival.start => {}
                // The stop that comes just before the migration has not begun.
                Some(stop) => _ = entry.steps.remove(stop),
                None => entry.steps.push_front(Action::Start),
            }
        }
    }

    pub(super) fn forget(&mut self, instance: &Name) {
        self.state.end(instance);
        self.sightings.remove(instance);
    }
}
