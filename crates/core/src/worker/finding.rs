//! Finds an instance in this zone or below it, and passes a command on to the child that has it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::deciding::Step;
use super::job::{Job, JobId};
use super::scribe::Waiter;
use super::{Worker, asking};
use crate::api::Server;
use crate::ledger::{Cause, Draft, View};
use crate::model::{ApiError, COMPUTE, ErrorClass, Name, plain_id};
use crate::wire::{Lookup, Method};
use crate::zones::Silence;

/// The reply to `get`.
#[derive(Serialize, Deserialize)]
struct Record {
    server: Server,
}

/// What the children say of an instance.
enum Search {
    /// They have been asked, and the job will run again.
    Begun,
    Found {
        child: Name,
        record: Box<Record>,
    },
    /// None has it, except perhaps these.
    Unheard(Vec<Name>),
}

impl Worker {
    /// Answers `get`.
    pub(super) fn get(&mut self, id: JobId, job: &mut Job, lookup: &Lookup, now: Duration) {
        if !job.synced {
            return self.scribe.mark(Waiter::Job(id));
        }
        let result = match self.record_of(lookup) {
            Some(record) => Ok(record),
            None if !self.zones.reroutes => Err(not_found(&[])),
            None => match self.search(id, job, lookup, now) {
                Search::Begun => return,
                Search::Found { child, record } => Ok(Record { server: record.server.below(&child) }),
                Search::Unheard(children) => Err(not_found(&children)),
            },
        };
        self.reply(id, job, result.as_ref());
    }

    /// Takes the job's step if its instance is, or may be, in a child. `None` leaves it to this zone.
    pub(super) fn reroute(&mut self, id: JobId, job: &mut Job, now: Duration) -> Option<Step> {
        if self.children.is_empty() || !self.zones.reroutes {
            return None;
        }
        // The zone that has the instance checks the caller's project, which travels with the message.
        let lookup =
            Lookup { instance: subject(&job.message.method)?.clone(), project: None, is_admin: true };
        if !job.synced {
            self.scribe.mark(Waiter::Job(id));
            return Some(Step::Taken);
        }
        let ledger = self.planner.ledger();
        let is_repeat =
            !job.afresh && ledger.outcome(job.message.key).is_some_and(|done| done.refused.is_none());
        if is_repeat || self.record_of(&lookup).is_some() {
            return None;
        }
        let child = match ledger.whereabouts(&lookup.instance).cloned() {
            Some(child_location) if child_location.is_under_way() => child_location.zone,
            hint => match (self.search(id, job, &lookup, now), hint) {
                (Search::Begun, _) => return Some(Step::Taken),
                (Search::Found { child, .. }, _) => child,
                // It may be gone because of this very message, and only that zone has the outcome to repeat.
                (Search::Unheard(children), Some(child_location))
                    if children.is_empty()
                        && !job.afresh
                        && self.children.get(&child_location.zone).is_some() =>
                {
                    child_location.zone
                }
                (Search::Unheard(children), _) if children.is_empty() => return None,
                (Search::Unheard(children), Some(child_location))
                    if children.contains(&child_location.zone) =>
                {
                    child_location.zone
                }
                (Search::Unheard(children), _) => return Some(Step::TurnedAway(not_found(&children))),
            },
        };
        self.relay_to(id, job, &child);
        Some(Step::Taken)
    }

    fn search(&mut self, id: JobId, job: &mut Job, lookup: &Lookup, now: Duration) -> Search {
        let Some(replies) = &job.tour.replies else {
            let question = json!({
                "method": "get", "args": {"instance_uuid": lookup.instance},
                "_context_project_id": lookup.project, "_context_is_admin": lookup.is_admin,
            });
            let children = self.children.names().cloned().collect();
            self.ask_children(id, job, children, question.to_string().as_bytes(), now);
            return Search::Begun;
        };
        let mut unheard = Vec::new();
        for (child, heard) in replies {
            match asking::read(heard) {
                Ok(record) => return Search::Found { child: child.clone(), record },
                // A zone that closes a cycle has been searched already.
                Err(Silence::Failed { class, .. })
                    if [ErrorClass::InstanceNotFound, ErrorClass::ZoneCycle].contains(&class) => {}
                Err(_) => unheard.push(child.clone()),
            }
        }
        Search::Unheard(unheard)
    }

    /// Of an instance in this zone, if the caller may see it.
    fn record_of(&self, lookup: &Lookup) -> Option<Record> {
        let view = View { ledger: self.planner.ledger(), draft: &Draft::default() };
        let host = view.ledger.host(view.home(&lookup.instance, &[])?);
        let guest = host.guest(&lookup.instance)?;
        let is_own = guest.project().is_some() && guest.project() == lookup.project.as_ref();
        (lookup.is_admin || is_own).then(|| Record { server: Server::of(&self.zones.name, host, guest) })
    }
}

/// The existing instance that a method acts on. A volume's id is scoped, and is no instance's.
fn subject(method: &Method) -> Option<&Name> {
    match method {
        Method::Move(request) => request.instances.first(),
        Method::Route { request, .. } if request.names_subject && *request.topic == *COMPUTE => {
            request.instances.first()
        }
        Method::End(Cause::Release { instance, .. }) if plain_id(instance) == &**instance => Some(instance),
        _ => None,
    }
}

fn not_found(unheard: &[Name]) -> ApiError {
    if unheard.is_empty() {
        return ApiError::instance_not_found();
    }
    let reason = format!("the instance may be in a zone that did not answer: {}", unheard.join(", "));
    ApiError::new(ErrorClass::ZoneUnavailable, &reason)
}
