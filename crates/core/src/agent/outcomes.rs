//! Handles the end of each of the driver's actions.

use std::mem;
use std::time::Duration;

use serde_json::json;
use tracing::{error, info, warn};

use super::Agent;
use super::driver::{Action, Error};
use super::state::Stage;
use crate::model::{Failure, FailureClass, Name};
use crate::wire::node;

impl Agent {
    pub(super) fn on_outcome(&mut self, instance: &Name, outcome: Result<(), Error>, now: Duration) {
        let Some(action) = self.actions.end(instance) else { return };
        self.cancels.retain(|cancelled| cancelled != instance);
        self.surveys.outdate(instance, now);
        let Some(entry) = self.state.guests.get_mut(instance) else { return };
        if let Err(error @ Error::Undecided(_)) = &outcome {
            warn!(instance = &**instance, "{}", error.to_failure(&json!(null)));
            self.actions.delay(instance, now);
            return;
        }
        // A delete may have replaced the steps meanwhile, and a cancel may have amended this one.
        if entry.steps.front().map(mem::discriminant) == Some(mem::discriminant(&action)) {
            entry.steps.pop_front();
        } else if matches!((&action, &entry.stage), (Action::Build(_), Stage::Building { .. })) {
            // It was the build of an earlier stay, which an evacuee has taken over.
            return;
        }
        match (outcome, &action) {
            (Ok(()), _) | (Err(Error::Unsupported { .. }), Action::Receive { .. }) => {
                info!(instance = &**instance, action = action.verb(), "done");
                self.note_outcome(instance, &action, None);
                self.answer_step(instance, &action, None);
                self.on_success(instance, &action, now);
            }
            (Err(error), _) => {
                let request = match &entry.stage {
                    Stage::Building { cast } => serde_json::from_str(cast).unwrap_or_default(),
                    _ => json!(action),
                };
                let failure = error.to_failure(&request);
                error!(instance = &**instance, "cannot {} a guest: {failure}", action.verb());
                if error == Error::Cancelled || !self.fall_back_to_power_off(instance, &action) {
                    self.note_outcome(instance, &action, Some(&failure));
                    self.answer_step(instance, &action, Some(&failure));
                    self.on_failure(instance, &action, &failure, now);
                }
            }
        }
    }

    fn on_success(&mut self, instance: &Name, action: &Action, now: Duration) {
        if let Some(power) = action.leaves() {
            self.surveys.set_power(instance, power);
        }
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        match (action, &mut entry.stage) {
            (Action::Build(_), stage @ Stage::Building { .. }) => *stage = Stage::Built,
            (Action::Migrate(_), _) => self.finish_move(instance),
            (Action::Resize, _) => (entry.resizing, entry.owes_resize) = (None, false),
            (Action::Destroy, &mut Stage::Deleting { place }) => {
                self.state.outbox.push(node::instance_deleted(instance, &self.config.host, place));
                self.state.remember(instance, place);
                self.forget(instance);
            }
            (Action::Destroy, Stage::Failed { reschedule }) => {
                self.state.outbox.push(mem::take(reschedule));
                self.reports.wait_for_reschedule(now);
                self.forget(instance);
            }
            (Action::PowerOff, Stage::Failed { reschedule }) if entry.has_old_disk => {
                self.state.outbox.push(mem::take(reschedule));
                self.reports.wait_for_reschedule(now);
                entry.become_leftover(false);
            }
            (Action::Destroy | Action::ClearLeftover, Stage::Superseded) => self.forget(instance),
            _ => {}
        }
    }

    fn on_failure(&mut self, instance: &Name, action: &Action, failure: &Failure, now: Duration) {
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        if let Some(resize) = &mut entry.unreported_resize {
            resize.failure.get_or_insert_with(|| failure.clone());
        }
        match (action, &mut entry.stage) {
            (Action::Build(_), Stage::Building { cast }) => {
                let reschedule = node::send_back(cast, &self.config.host, failure);
                let cleanup = if entry.has_old_disk { Action::PowerOff } else { Action::Destroy };
                (entry.stage, entry.steps) = (Stage::Failed { reschedule }, [cleanup].into());
                self.abort_move(instance, failure, 0);
            }
            (Action::Destroy | Action::PowerOff, Stage::Failed { reschedule }) => {
                // The request must not wait for a broken hypervisor to be repaired.
                self.state.outbox.push(mem::take(reschedule));
                self.reports.wait_for_reschedule(now);
                // The remains may run, and the next attempt may be in a zone that this one knows nothing of.
                entry.become_leftover(true);
                if entry.guest.lease_id.is_some() && !entry.has_old_disk {
                    // No other host will have this id, so the remains are only this host's to clear away.
                    let place = entry.since.unwrap_or_default();
                    (entry.stage, entry.steps) = (Stage::Deleting { place }, [Action::Destroy].into());
                    self.actions.delay(instance, now);
                }
            }
            (Action::Destroy, &mut Stage::Deleting { place }) => {
                let mut failure = failure.clone();
                if failure.class == FailureClass::Unsupported {
                    entry.stage = Stage::Built;
                } else {
                    failure = Failure::new(failure.class, &format!("{failure} (the host keeps trying)"));
                    entry.steps = [Action::Destroy].into();
                    self.actions.delay(instance, now);
                }
                if !entry.commands.knows(place) {
                    self.answer(instance, "delete", place, Some(failure));
                }
            }
            (Action::Resize, Stage::Built) if entry.owes_resize => {
                if entry.resizing.is_some() {
                    entry.fail_resize();
                }
                entry.keep_stopped();
                self.abort_move(instance, failure, 0);
            }
            (Action::Resize, Stage::Built) => entry.fail_resize(),
            // It may lack its devices, which a resize gives it too.
            (Action::Receive { live: false }, Stage::Built)
                if entry.guest.assignment.is_some() && !entry.owes_resize =>
            {
                entry.owes_resize = true;
                entry.steps.push_front(Action::Resize);
            }
            // Only a guest that is stopped can be resized.
            (Action::Stop, Stage::Built) if entry.steps.front() == Some(&Action::Resize) => {
                entry.steps.pop_front();
                entry.fail_resize();
            }
            // Any step before the migration may be one that it counts on.
            (_, Stage::Built) => self.abort_move(instance, failure, 0),
            _ => {}
        }
    }

    /// A lease's room is promised to others, so what cannot be done with a guest's memory is done
    /// without it. Returns whether there was such a way.
    fn fall_back_to_power_off(&mut self, instance: &Name, failed: &Action) -> bool {
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        let instead = match failed {
            _ if entry.guest.lease_id.is_none() || !entry.is_wanted() => return false,
            Action::Suspend if entry.is_parked => Action::PowerOff,
            Action::Resume => Action::Start,
            _ => return false,
        };
        entry.commands.substitute(failed, &instead);
        warn!(instance = &**instance, "a lease's guest keeps only its disks, and will boot afresh");
        entry.steps.push_front(instead);
        true
    }
}
