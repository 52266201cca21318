//! Keeps a host that was declared down from running guests that have been placed elsewhere since.
//!
//! After any time out of touch, the agent asks a worker about each of its guests, and neither lists
//! nor touches one before the answer. That comes through the host's queue, and so after every cast
//! that had waited there. The guests that those bring are asked about in turn. A guest may also be
//! placed elsewhere between the answer and the report that lists it again, so one more question
//! follows that report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use tracing::{info, warn};

use super::Agent;
use super::state::{Entry, Stage};
use crate::model::Name;
use crate::node::drivers::Action;
use crate::wire::Place;
use crate::wire::node::{self, MAX_CHECKED, NodeCall, Rival};

/// A question waits for a worker in a durable queue, so it is repeated seldom, and ever more so.
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
const MAX_PATIENCE: Duration = Duration::from_secs(600);

/// After this many intervals without a report, as when the process was frozen, the agent is out of touch.
const INTERVALS_MISSED: u32 = 3;

#[derive(Default)]
pub struct Vetting {
    /// When the agent last reported or was answered, unless it has had no answer since it connected.
    in_touch_at: Option<Duration>,
    /// Nothing is reported while there are any, and nothing is done to them.
    unvetted: BTreeSet<Name>,
    /// They become suspects with the next report.
    unlisted: BTreeSet<Name>,
    /// To be asked about, while all goes on.
    suspects: BTreeSet<Name>,
    question: Option<Question>,
}

struct Question {
    number: u64,
    instances: Vec<Name>,
    /// The journal must have come this far, or it is not the one that the agent knew.
    newest: Place,
    patience: Duration,
    repeat_at: Duration,
}

impl Vetting {
    pub fn allows_reports(&self) -> bool {
        self.unvetted.is_empty()
    }

    pub fn reported(&mut self, now: Duration) {
        self.in_touch_at = self.in_touch_at.and(Some(now));
        self.suspects.append(&mut self.unlisted);
    }

    pub fn suspect(&mut self, instance: Name) {
        self.suspects.insert(instance);
    }

    pub fn next_repeat(&self) -> Option<Duration> {
        self.question.as_ref().map(|question| question.repeat_at)
    }
}

impl Agent {
    pub(super) fn doubt_everything(&mut self) {
        self.vetting =
            Vetting { unvetted: self.state.guests.keys().cloned().collect(), ..Vetting::default() };
        self.reports.begin_anew();
    }

    pub(super) fn notice_absence(&mut self, now: Duration) {
        if self.vetting.in_touch_at.is_some_and(|at| now > at + self.report_interval() * INTERVALS_MISSED) {
            self.doubt_everything();
        }
    }

    pub(super) fn is_vetted(&self, instance: &str) -> bool {
        self.is_connected && !self.vetting.unvetted.contains(instance)
    }

    /// Takes on a guest, or its new entry.
    pub(super) fn admit(&mut self, entry: Entry) {
        let instance = entry.guest.uuid.clone();
        if self.vetting.in_touch_at.is_none() {
            self.vetting.unvetted.insert(instance.clone());
        }
        self.state.guests.insert(instance, entry);
    }

    pub(super) fn question(&mut self, now: Duration) -> Option<Bytes> {
        let Vetting { in_touch_at, unvetted, suspects, question, .. } = &self.vetting;
        let is_settled = in_touch_at.is_some() && unvetted.is_empty() && suspects.is_empty();
        if self.is_stopping || question.as_ref().map_or(is_settled, |question| now < question.repeat_at) {
            return None;
        }
        let mut question = match self.vetting.question.take() {
            Some(question) => {
                warn!("no worker has answered, so the node waits; is one running?");
                Question { patience: MAX_PATIENCE.min(question.patience * 2), ..question }
            }
            None => Question {
                instances: self
                    .vetting
                    .unvetted
                    .union(&self.vetting.suspects)
                    .take(MAX_CHECKED)
                    .cloned()
                    .collect(),
                number: self.next_sequence(),
                newest: self.state.newest_place(),
                patience: FIRST_PATIENCE,
                repeat_at: now,
            },
        };
        question.repeat_at = now + question.patience;
        let (host, instances) = (self.config.host.clone(), question.instances.clone());
        let call = NodeCall::CheckInstances { host, question: question.number, instances };
        self.vetting.question = Some(question);
        Some(call.to_text().into())
    }

    pub(super) fn take_answer(
        &mut self,
        number: u64,
        place: Place,
        elsewhere: &BTreeMap<Name, Rival>,
        now: Duration,
    ) {
        let Some(question) = self.vetting.question.take_if(|question| question.number == number) else {
            return;
        };
        self.vetting.in_touch_at = Some(now);
        if place < question.newest {
            warn!("the zone's journal has begun anew, so the order of earlier casts is forgotten");
            self.state.forget_places();
        }
        for instance in question.instances {
            self.vetting.suspects.remove(&instance);
            let was_unvetted = self.vetting.unvetted.remove(&instance);
            let is_running = self.is_running(&instance);
            let Some(entry) = self.state.guests.get_mut(&instance) else { continue };
            // A guest that someone brought here by hand may be the true one, and the claim out of date.
            let is_lost = |rival: &&Rival| !rival.is_listed_here || entry.since.is_some();
            // If its own migration has brought it to the rival, the driver must finish that.
            let destination =
                entry.leaving.as_ref().filter(|_| entry.is_migrating()).map(|it| &it.destination);
            let is_unrelated = |rival: &&Rival| destination != Some(&rival.host);
            match elsewhere.get(&instance).filter(is_lost).filter(is_unrelated) {
                Some(rival) => self.supersede(&instance, &rival.host),
                None if entry.is_superseded() && is_running => {
                    info!(instance = &*instance, "a guest runs again, and no other host has its id");
                    (entry.stage, entry.since, entry.leaving) = (Stage::Built, None, None);
                }
                None if was_unvetted => _ = self.vetting.unlisted.insert(instance),
                None => {}
            }
        }
    }

    fn supersede(&mut self, instance: &Name, rival: &Name) {
        let may_run = self.is_running(instance) || self.busy.contains_key(instance);
        let entry = self.state.guests.get_mut(instance).expect("the caller found it");
        if !entry.is_superseded() || may_run {
            warn!(
                instance = &**instance,
                lives_on = &**rival,
                "a guest has been placed elsewhere, so it must not run here"
            );
        }
        if let Stage::Deleting { place } = entry.stage {
            self.state.outbox.push(node::instance_deleted(instance, &self.config.host, place));
        }
        (entry.stage, entry.steps) =
            (Stage::Superseded, may_run.then_some(Action::PowerOff).into_iter().collect());
    }
}
