//! Addresses and writes the reply to a call.

use serde::Serialize;

use super::Destination;
use super::context::{Config, Context};
use super::job::{Job, Messages, Next, message_id};
use super::tree::Sender;
use crate::model::ApiError;
use crate::wire::{self, Caller};

/// Ends a job that casts nothing, with a reply if it was a call.
pub fn with(result: Result<impl Serialize, ApiError>, job: &Job, cx: &Context) -> Next {
    Next::Reply(messages(result.as_ref(), job, cx.config))
}

pub fn messages<T: Serialize>(result: Result<&T, &ApiError>, job: &Job, config: &Config) -> Messages {
    if let Sender::Asker(question) = &job.sender {
        return vec![(Destination::Asker { delivery: job.delivery.tag }, wire::Reply::to(question, result))];
    }
    let Some((caller, to)) = address(job.message.caller.as_ref(), config) else { return Vec::new() };
    let unique_id = message_id(job.message.key, 0, "/reply");
    let bodies = match result {
        Ok(result) => caller.success(result, unique_id),
        Err(error) => vec![caller.failure(error, unique_id)],
    };
    bodies.into_iter().map(|body| (to.clone(), body)).collect()
}

/// Says where a caller's replies go. They never go to one of the zone's own queues, or a caller could
/// write where it has no permission.
pub fn address<'a>(caller: Option<&'a Caller>, config: &Config) -> Option<(&'a Caller, Destination)> {
    let caller = caller.filter(|caller| !config.owns(caller.queue()))?;
    Some((caller, Destination::Reply { queue: caller.queue().clone() }))
}
