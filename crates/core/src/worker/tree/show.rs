//! Adds what the zones below know to the answer to `show`.

use std::cmp::Reverse;

use super::questions::{self, Answer};
use crate::api::{MAX_SHOWN, ShowReply};
use crate::model::{ApiError, ErrorClass, Name};
use crate::zones::Silence;

pub fn merge(own: Result<ShowReply, ApiError>, answers: &[(Name, Answer)]) -> Result<ShowReply, ApiError> {
    let mut merged = own;
    let mut unanswered = Vec::new();
    for (child, answer) in answers {
        let theirs = match questions::read(answer) {
            Ok(theirs) => below(child, theirs),
            Err(Silence::Failed { class: ErrorClass::NotFound | ErrorClass::ZoneCycle, .. }) => continue,
            Err(Silence::Failed { class: ErrorClass::InvalidRequest, reason }) => {
                return Err(ApiError::invalid(&*reason));
            }
            Err(_) => {
                unanswered.push(child.clone());
                continue;
            }
        };
        match &mut merged {
            Ok(ours) if ours.id == theirs.id => add(ours, theirs),
            Ok(ours) => {
                let reason = format!(
                    "several instances have that name; give an id, such as {} or {}",
                    ours.id, theirs.id
                );
                return Err(ApiError::invalid(reason));
            }
            Err(error) if error.class == ErrorClass::NotFound => merged = Ok(theirs),
            Err(_) => {}
        }
    }
    match &mut merged {
        Ok(reply) => reply.unanswered.extend(unanswered),
        Err(error) if error.class == ErrorClass::NotFound && !unanswered.is_empty() => {
            return Err(super::search::unavailable(&unanswered));
        }
        Err(_) => {}
    }
    merged
}

/// A child's reply, as its parent passes it on.
fn below(child: &Name, mut reply: ShowReply) -> ShowReply {
    let under_child = |zone: &Name| Name::from(format!("{child}/{zone}"));
    for servers in [&mut reply.instances, &mut reply.failed] {
        *servers = servers.drain(..).map(|server| server.below(child)).collect();
    }
    for line in &mut reply.history {
        line.zone = Some(line.zone.as_ref().map_or_else(|| child.clone(), under_child));
    }
    reply.unanswered = reply.unanswered.iter().map(under_child).collect();
    // A child's refusal only hands the instances back.
    ShowReply { child_zone: None, refusal: None, ..reply }
}

fn add(ours: &mut ShowReply, theirs: ShowReply) {
    ours.spec = theirs.spec.or(ours.spec.take());
    ours.assignment = theirs.assignment.or(ours.assignment.take());
    ours.why = theirs.why.or(ours.why.take());
    ours.instance_count = ours.instance_count.saturating_add(theirs.instance_count);
    ours.instances.extend(theirs.instances);
    ours.instances.truncate(MAX_SHOWN);
    ours.failed.extend(theirs.failed);
    ours.failed.retain(|failed| ours.instances.iter().all(|server| server.id != failed.id));
    ours.failed.truncate(MAX_SHOWN);
    ours.unanswered.extend(theirs.unanswered);
    ours.history.extend(theirs.history);
    ours.history.sort_by_key(|line| Reverse(line.age_seconds));
    ours.history.drain(..ours.history.len().saturating_sub(MAX_SHOWN));
}
