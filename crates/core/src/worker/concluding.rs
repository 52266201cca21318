//! What follows an outcome's casts: orders to children, an answer to the parent, or the result.

use foldhash::HashMap;
use serde_json::json;

use super::answering::Messages;
use super::job::{Job, message_id};
use super::{Destination, Worker};
use crate::ledger::{Account, Delegated, HandBack, Outcome, Reach, Remote, Stage};
use crate::model::{ApiError, ErrorClass, Name, Request, plain_id};
use crate::plan::Purpose;
use crate::wire::{self, Forwarder, Method, OrderedShare, ZoneMessage};

impl Worker {
    /// An outcome that the ledger does not have stands for a share that came to nothing.
    pub(super) fn conclusion(&mut self, job: &Job, forwarder: &Forwarder, is_first: bool) -> Messages {
        let (request, purpose) = job.message.method.placing().expect("only such a job has an outcome");
        let (ledger, nothing) = (&self.ledger, Outcome::default());
        let outcome = ledger.outcome(job.message.key).unwrap_or(&nothing);
        if let Some(delegated) = outcome.delegated.as_deref().filter(|delegated| delegated.is_waiting()) {
            return self.orders(job, request, delegated);
        }

        if is_first && purpose != Purpose::Route && !outcome.slots.is_empty() {
            self.planner.view(&self.ledger).log_ignored(&job.message.request_id, request, false);
        }

        // A parent adds the way to a child's account, but passes on the result of a relay as it is.
        let relayed_by = job.sender.trail().iter().filter(|_| job.sender.ordered_share().is_none());
        let way: Vec<Name> = relayed_by.map(|hop| hop.child.clone()).collect();
        // Backwards, so that of a delete's two hosts the instance's home is the one named.
        let own = outcome.slots.iter().rev();
        let own = own.map(|slot| (&slot.instance, (&ledger.host(slot.host).name, way.clone())));
        let abroad =
            outcome.delegated.iter().flat_map(|delegated| delegated.placements()).map(|(zone, remote)| {
                (&remote.instance, (&remote.host, [zone].into_iter().chain(&remote.path).cloned().collect()))
            });
        let mut homes: HashMap<&Name, (&Name, Vec<Name>)> = own.chain(abroad).collect();
        let (mut placements, mut unplaced) = (Vec::new(), Vec::new());
        for instance in &request.instances {
            match homes.remove(instance) {
                Some((host, path)) => {
                    placements.push(Remote { instance: instance.clone(), host: host.clone(), path })
                }
                None => unplaced.push(instance),
            }
        }
        if let Some(hop) = job.sender.trail().last().filter(|hop| hop.share.is_some()) {
            let is_held = outcome.stage() == Stage::Holding;
            let account = Account { is_held, placements, hand_back: hand_back(outcome, &unplaced) };
            log_account(&job.message.request_id, &account);
            let answer = ZoneMessage::Answer { trail: job.sender.trail().to_vec(), account };
            return vec![(Destination::Parent { address: hop.address.clone() }, answer.around(&job.body))];
        }

        let refused = outcome.refused.as_ref();
        let result = wire::Outcome {
            request_id: &job.message.request_id,
            reservation_id: request.reservation_id.as_deref(),
            error: refused.filter(|_| placements.len() < request.min_count).map(|refused| refused.error),
            reason: refused.map(|refused| &*refused.reason),
            placements: &placements,
            unplaced: unplaced.into_iter().map(|instance| plain_id(instance)).collect(),
        };
        if let Some(refused) = refused.filter(|_| is_first && result.error.is_some()) {
            self.stats.refused += 1;
            self.refusals[refused.cause() as usize] += 1;
        }
        let is_command = matches!(job.message.method, Method::Route { cast_as: Some(_), .. });
        log_result(&result, is_first, &job.message.method);
        let unique_id = message_id(job.message.key, outcome.position, "/result");
        let mut messages = vec![(Destination::Results, forwarder.result(&result, unique_id))];
        messages.extend(match result.error.zip(result.reason) {
            Some((error, reason)) => self.replies::<()>(job, Err(&ApiError::new(error, reason))),
            None if is_command => {
                let host = placements.first().map(|placed| &placed.host);
                self.replies(job, Ok(&json!({"host": host, "zone": way.last().unwrap_or(&self.zones.name)})))
            }
            None if purpose != Purpose::Build => self.replies(job, Ok(&())),
            None if job.message.caller.is_some() => self.replies(job, Ok(&forwarder.result_args(&result))),
            None => Vec::new(),
        });
        messages
    }

    fn orders(&self, job: &Job, request: &Request, delegated: &Delegated) -> Messages {
        let places: HashMap<&Name, usize> = request
            .instances
            .iter()
            .enumerate()
            .map(|(at, instance)| (instance, job.launch_index(at)))
            .collect();
        let order = |(share, verb): (&crate::ledger::Share, _)| {
            if self.children.get(&share.zone).is_none() {
                let cause =
                    format!("it was handed to zone `{}`, which is no longer in zones.children", share.zone);
                return job.rejection(cause);
            }
            let mut indices: Vec<usize> =
                share.instances.iter().filter_map(|id| places.get(id).copied()).collect();
            indices.sort_unstable();
            let (position, min_count, is_hold) = (share.position, share.min_count, share.is_hold);
            let attempts = delegated.attempts.max(request.retry.attempts);
            let ordered_share =
                OrderedShare { request: job.message.key, position, indices, min_count, is_hold, attempts };
            let trail = self.trail_to(job, &share.zone, Some(ordered_share));
            let post = ZoneMessage::Order { trail, verb, blob: job.tour.child_blob.clone() };
            (Destination::Child { name: share.zone.clone() }, post.around(&job.body))
        };
        delegated.orders().map(order).collect()
    }
}

/// Why instances go back to the parent, and what it may still try.
fn hand_back(outcome: &Outcome, unplaced: &[&Name]) -> Option<HandBack> {
    let refused = outcome.refused.as_ref().filter(|_| !unplaced.is_empty())?;
    let bounced = outcome.returned.iter().filter(|slot| unplaced.contains(&&slot.instance));
    let below = outcome.delegated.iter().map(|delegated| delegated.attempts);
    let attempts = bounced.map(|slot| slot.attempt).chain(below).max().unwrap_or(0);
    let reach = match refused.error {
        ErrorClass::InstanceExists | ErrorClass::InvalidBlob => Reach::Tree,
        // A host without a queue would be offered again, and use up the attempts that are left.
        ErrorClass::NoValidHost | ErrorClass::InstanceLimitExceeded if attempts == 0 => Reach::Now,
        _ => Reach::Zone,
    };
    Some(HandBack {
        reach,
        error: refused.error.clone(),
        reason: refused.reason.clone(),
        attempts,
        cause: refused.cause,
    })
}

fn log_account(request_id: &str, account: &Account) {
    let (placed, held) = (account.placements.len(), account.is_held.then_some(true));
    match &account.hand_back {
        Some(hand_back) => {
            tracing::info!(request_id, placed, held, "handed back to the parent: {}", hand_back.reason)
        }
        None => tracing::info!(request_id, placed, held, "answered the parent"),
    }
}

fn log_result(result: &wire::Outcome, is_first: bool, method: &Method) {
    let (request_id, repeated) = (result.request_id, (!is_first).then_some(true));
    let (placed, unplaced) = (result.placements.len(), result.unplaced.len());
    match (result.reason, result.placements) {
        (Some(reason), []) => tracing::info!(request_id, repeated, "refused: {reason}"),
        (Some(reason), _) => {
            tracing::info!(request_id, repeated, placed, unplaced, "placed in part: {reason}")
        }
        (None, [Remote { instance, host, path }]) => {
            let (instance, host, zone) = (plain_id(instance), &**host, path.last().map(|zone| &**zone));
            match method {
                Method::Route { cast_as: Some(method), .. } => {
                    tracing::info!(request_id, repeated, instance, host, "sent {method}")
                }
                _ => tracing::info!(request_id, repeated, instance, host, zone, "placed"),
            }
        }
        (None, _) => tracing::info!(request_id, repeated, placed, "placed"),
    }
}
