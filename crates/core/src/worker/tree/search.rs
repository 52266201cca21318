//! Looks for an instance in the zones below.

use serde_json::json;

use super::questions::{self, Answer};
use crate::api::{GetReply, Server};
use crate::ledger::Cause;
use crate::model::{ApiError, COMPUTE, ErrorClass, Name, plain_id};
use crate::wire::{Lookup, Method};
use crate::zones::Silence;

/// What the children say of an instance.
pub enum Search {
    Found {
        child: Name,
        server: Box<Server>,
    },
    Absent,
    /// None has it, except perhaps these.
    Unanswered(Vec<Name>),
}

impl Search {
    pub fn of(answers: &[(Name, Answer)]) -> Self {
        let mut unanswered = Vec::new();
        let mut failed = None;
        for (child, answer) in answers {
            match questions::read(answer) {
                // Another child may have built it again.
                Ok(GetReply { server }) if server.failure.is_some() => {
                    failed = Some(Self::Found { child: child.clone(), server: Box::new(server) });
                }
                Ok(GetReply { server }) => {
                    return Self::Found { child: child.clone(), server: Box::new(server) };
                }
                // A zone that closes a cycle has been searched already.
                Err(Silence::Failed {
                    class: ErrorClass::InstanceNotFound | ErrorClass::ZoneCycle, ..
                }) => {}
                Err(_) => unanswered.push(child.clone()),
            }
        }
        if unanswered.is_empty() { failed.unwrap_or(Self::Absent) } else { Self::Unanswered(unanswered) }
    }
}

/// Writes a `get` in the name of the original caller.
pub fn question(lookup: &Lookup) -> Vec<u8> {
    let question = json!({
        "method": "get", "args": {"instance_uuid": lookup.instance, "include_failed": lookup.includes_failed},
        "_context_project_id": lookup.project, "_context_is_admin": lookup.is_admin,
    });
    question.to_string().into_bytes()
}

/// The existing instance that a method acts on. A volume's id is scoped, and is no instance's.
pub fn subject(method: &Method) -> Option<&Name> {
    match method {
        Method::Move(request) => request.instances.first(),
        Method::Route { request, .. } if request.names_subject && *request.topic == *COMPUTE => {
            request.instances.first()
        }
        Method::End(Cause::Release { instance, .. }) if plain_id(instance) == &**instance => Some(instance),
        Method::End(Cause::CancelMove { instance, .. }) => Some(instance),
        _ => None,
    }
}

pub fn unavailable(children: &[Name]) -> ApiError {
    let reason = format!("the instance may be in a zone that did not answer: {}", children.join(", "));
    ApiError::new(ErrorClass::ZoneUnavailable, reason)
}
