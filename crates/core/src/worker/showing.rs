//! Answers `show`: what the ledger and the history have on an instance, a request or a reservation.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{HistoryLine, Server, ShowReply as Story, Subject};

use super::Worker;
use super::job::{Job, JobId};
use super::scribe::Waiter;
use crate::ledger::{Draft, Guest, HostId, View};
use crate::model::{ApiError, Booked, COMPUTE, ErrorClass, Name, RequestId};

/// The most instances, and the most entries of history, in one answer.
const MAX_SHOWN: usize = 500;

impl Worker {
    pub(super) fn show(&mut self, id: JobId, job: &mut Job, wanted: &Name) {
        if !job.synced {
            return self.scribe.mark(Waiter::Job(id));
        }
        let found = self.instance_story(wanted).or_else(|| self.request_story(wanted));
        let found = found.or_else(|| self.reservation_story(wanted)).map_or_else(|| self.named(wanted), Ok);
        self.reply(id, job, found.as_ref());
    }

    fn instance_story(&self, id: &Name) -> Option<Story> {
        let history = self.history().lines(|note| note.instances().any(|named| named == id));
        let child_zone = self.ledger().whereabouts(id).map(|child_location| child_location.zone.clone());
        Story { child_zone, ..self.story(Subject::Instance, id, [id], history) }.if_any()
    }

    /// A reschedule keeps its request's id, so there may be several outcomes.
    fn request_story(&self, id: &Name) -> Option<Story> {
        let request_id = RequestId::from(&**id);
        let outcomes = self.ledger().outcomes_of(&request_id);
        let instances = outcomes.iter().flat_map(|outcome| &outcome.slots).map(|slot| &slot.instance);
        let history = self.history().lines(|note| note.request_id.as_ref() == Some(&request_id));
        let refusal = outcomes.last().and_then(|outcome| Some(outcome.refused.as_ref()?.reason.clone()));
        let story = Story { refusal, ..self.story(Subject::Request, id, instances, history) };
        if outcomes.is_empty() { story.if_any() } else { Some(story) }
    }

    fn reservation_story(&self, id: &Name) -> Option<Story> {
        let is_it = |booked: Booked| booked.reservation == Some(id);
        let instances = self.guests_booked(is_it).map(|guest| &guest.id);
        let history = self.history().lines(|note| is_it(note.booked()));
        self.story(Subject::Reservation, id, instances, history).if_any()
    }

    /// An instance that exists outranks those that had the name before it.
    fn named(&self, name: &Name) -> Result<Story, ApiError> {
        let is_it = |booked: Booked| booked.name == Some(name);
        let mut ids: BTreeSet<&Name> = self.guests_booked(is_it).map(|guest| &guest.id).collect();
        if ids.is_empty() {
            ids.extend(
                self.history().notes().filter(|note| is_it(note.booked())).flat_map(|note| note.instances()),
            );
        }
        if ids.len() > 1 {
            let some: Vec<&str> = ids.iter().take(3).map(|id| &***id).collect();
            let reason =
                format!("{} instances have that name; give an id, such as {}", ids.len(), some.join(" or "));
            return Err(ApiError::invalid(&reason));
        }
        let story = ids.first().and_then(|id| self.instance_story(id));
        story.ok_or_else(|| {
            ApiError::new(ErrorClass::NotFound, "no instance, request or reservation has that id")
        })
    }

    /// It reads every guest. An index would cost each placement.
    fn guests_booked(&self, is_it: impl Fn(Booked) -> bool) -> impl Iterator<Item = &Guest> {
        let hosts = self.ledger().hosts().iter().filter(|host| *host.topic == *COMPUTE);
        hosts.flat_map(|host| host.guests()).filter(move |guest| is_it(Booked::of(guest.booking.as_ref())))
    }

    fn story<'a>(
        &self,
        subject: Subject,
        id: &Name,
        instances: impl IntoIterator<Item = &'a Name>,
        history: impl DoubleEndedIterator<Item = HistoryLine>,
    ) -> Story {
        let view = View { ledger: self.ledger(), draft: &Draft::default() };
        let homes: BTreeMap<&Name, HostId> =
            instances.into_iter().filter_map(|id| Some((id, view.home(id, &[])?))).collect();
        let server = |(id, &host): (&&Name, _)| {
            let host = view.ledger.host(host);
            Some(Server::of(&self.zones.name, host, host.guest(id)?))
        };
        let mut history: Vec<_> = history.rev().take(MAX_SHOWN).collect();
        history.reverse();
        Story {
            subject,
            id: id.clone(),
            instances: homes.iter().take(MAX_SHOWN).filter_map(server).collect(),
            instance_count: homes.len(),
            child_zone: None,
            refusal: None,
            history,
        }
    }
}

impl Story {
    fn if_any(self) -> Option<Self> {
        (self.instance_count > 0 || self.child_zone.is_some() || !self.history.is_empty()).then_some(self)
    }
}
