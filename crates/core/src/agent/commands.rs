//! Tells the zone how each command has ended, once.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Agent;
use super::driver::Action;
use crate::model::{ActionResult, Failure, FailureClass, Name};
use crate::wire::Place;
use crate::wire::node::NodeCall;

/// So many answers are remembered, to tell a repeated cast from one that was overtaken.
const ANSWERED_KEPT: usize = 32;

/// One guest's commands. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Commands {
    /// Those whose steps have not ended, oldest first.
    open: VecDeque<(Place, Action)>,
    /// In order.
    answered: Vec<Place>,
}

impl Commands {
    pub fn open(&mut self, place: Place, step: Action) {
        self.open.push_back((place, step));
    }

    /// Whether the command that was cast at `place` has come before, as far as can be told.
    pub fn knows(&self, place: Place) -> bool {
        let is_forgotten = self.answered.len() == ANSWERED_KEPT && place < self.answered[0];
        is_forgotten || self.answered.contains(&place) || self.open.iter().any(|(open, _)| *open == place)
    }

    /// Lets another step carry out the command whose own has failed, if there is one.
    pub fn substitute(&mut self, failed: &Action, instead: &Action) {
        if let Some((_, step)) = self.open.front_mut().filter(|(_, step)| step == failed) {
            *step = instead.clone();
        }
    }

    pub fn forget_answered_after(&mut self, end: Place) {
        self.answered.retain(|&place| place <= end);
    }

    fn note_answered(&mut self, place: Place) {
        self.open.retain(|(open, _)| *open != place);
        self.answered.insert(self.answered.partition_point(|&earlier| earlier < place), place);
        self.answered.drain(..self.answered.len().saturating_sub(ANSWERED_KEPT));
    }
}

impl Agent {
    /// Tells the zone the result of what was cast at `place`.
    pub(super) fn answer(&mut self, instance: &Name, action: &str, place: Place, failure: Option<Failure>) {
        if let Some(entry) = self.state.guests.get_mut(instance) {
            entry.commands.note_answered(place);
        }
        let result = ActionResult { action: action.into(), position: place.position, failure };
        let host = self.config.host.clone();
        self.state
            .outbox
            .push(NodeCall::ActionEnded { instance_uuid: instance.clone(), host, result }.to_text());
    }

    /// Answers the command that asked for a step which has ended, if one did.
    pub(super) fn answer_step(&mut self, instance: &Name, step: &Action, failure: Option<&Failure>) {
        let oldest = self.state.guests.get(instance).and_then(|entry| entry.commands.open.front());
        if let Some(&(place, _)) = oldest.filter(|(_, asked)| asked == step) {
            self.answer(instance, step.verb(), place, failure.cloned());
        }
    }

    /// Fails the commands whose steps have been dropped, as by a delete or a failed build.
    pub(super) fn answer_dropped_commands(&mut self) {
        let mut dropped = Vec::new();
        for (instance, entry) in &self.state.guests {
            let open = entry.commands.open.iter().filter(|(_, step)| !entry.steps.contains(step));
            let open = open.filter(|_| !self.actions.is_busy(instance));
            dropped.extend(open.map(|(place, step)| (instance.clone(), *place, step.verb())));
        }
        for (instance, place, action) in dropped {
            let words = "it was dropped: the guest is being deleted, has failed or may not run here";
            self.answer(&instance, action, place, Some(Failure::new(FailureClass::Cancelled, words)));
        }
    }

    /// Fails the commands of a guest that is about to be forgotten.
    pub(super) fn answer_open_commands(&mut self, instance: &Name) {
        let open = self.state.guests.get(instance).map(|entry| entry.commands.open.clone());
        for (place, step) in open.into_iter().flatten() {
            let failure = Failure::new(FailureClass::Cancelled, "the guest left the host first");
            self.answer(instance, step.verb(), place, Some(failure));
        }
    }
}
