//! Gathers the requests for offers of all the jobs that are ready, and asks each child about them at once.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::value::RawValue;

use super::Sender;
use super::questions::{self, Answer, Asker, Questions, Scope};
use crate::model::{Name, Request};
use crate::wire::limits::{MAX_INSTANCES, MAX_REQUEST_BYTES};
use crate::wire::{self, OfferMode};
use crate::worker::context::Context;
use crate::worker::job::JobId;
use crate::worker::jobs::Jobs;
use crate::zones::{Bid, Child, Children, OfferSet, Silence};

/// A request for offers, shared by the jobs that draw on it and the questions that fill it.
#[derive(Clone)]
pub struct SharedRequest(Rc<RefCell<OfferRequest>>);

struct OfferRequest {
    offers: OfferSet,
    encoded: Box<RawValue>,
    jobs: Vec<JobId>,
}

impl SharedRequest {
    fn new(
        request: &Request,
        mode: OfferMode,
        encoded: Box<RawValue>,
        children: &Children,
        cx: &Context,
    ) -> Self {
        // Any child might have members of a group.
        let asked: Vec<Name> = if mode == OfferMode::Cached && request.group.is_none() {
            children.likely(&request.size).into_iter().take(cx.config.zones.asked_first).collect()
        } else {
            children.names().cloned().collect()
        };
        let mut offers = OfferSet::new(mode, cx.ledger.position(), asked.clone());
        for child in asked.iter().filter(|child| !children.is_live(child)) {
            offers.note(&Child::named(child), Err(Silence::Offline));
        }
        Self(Rc::new(RefCell::new(OfferRequest { offers, encoded, jobs: Vec::new() })))
    }

    pub fn offers(&self) -> Ref<'_, OfferSet> {
        Ref::map(self.0.borrow(), |request| &request.offers)
    }

    pub fn offers_mut(&self) -> RefMut<'_, OfferSet> {
        RefMut::map(self.0.borrow_mut(), |request| &mut request.offers)
    }

    pub fn is_answered(&self) -> bool {
        self.offers().awaited().next().is_none()
    }
}

/// The requests that no child has been asked about yet.
#[derive(Default)]
pub struct OfferBatcher {
    unsent: Vec<(Scope, SharedRequest)>,
    /// The places in `unsent` of those that like requests may join.
    joinable: BTreeMap<(String, OfferMode, Scope), usize>,
}

impl OfferBatcher {
    /// Requests offers for a job's instances. The job is woken once all its requests are answered, unless
    /// they are so at once.
    pub fn request(
        &mut self,
        (job, sender): (JobId, &Sender),
        request: &Request,
        mode: OfferMode,
        children: &Children,
        cx: &Context,
    ) -> SharedRequest {
        if children.is_empty() {
            return SharedRequest::new(request, mode, RawValue::NULL.to_owned(), children, cx);
        }
        let (encoded, scope) = (wire::offer_request(request, mode), Scope::of(sender, cx));
        let count = request.instances.len();
        // Offers for a group or by a hint depend on the instances before, and a question takes none.
        let is_plain = request.group.is_none() && request.hints.is_empty() && request.retry.attempts == 0;
        let may_join = is_plain && mode != OfferMode::Sealed && !matches!(sender, Sender::Asker(_));
        let key = may_join.then(|| (encoded.get().to_owned(), mode, scope.clone()));
        let like = key.as_ref().and_then(|key| self.joinable.get(key)).map(|&at| &self.unsent[at].1);
        let shared = match like.filter(|like| like.offers().count + count <= MAX_INSTANCES) {
            Some(like) => like.clone(),
            None => {
                let new = SharedRequest::new(request, mode, encoded, children, cx);
                self.joinable.extend(key.map(|key| (key, self.unsent.len())));
                self.unsent.push((scope, new.clone()));
                new
            }
        };
        shared.offers_mut().count += count;
        shared.0.borrow_mut().jobs.push(job);
        shared
    }

    pub fn send(&mut self, questions: &mut Questions, cx: &mut Context) {
        let mut by_child: BTreeMap<(Name, OfferMode, Scope), Vec<SharedRequest>> = BTreeMap::new();
        for (scope, request) in std::mem::take(self).unsent {
            let offers = request.offers();
            for child in offers.awaited() {
                by_child
                    .entry((child.clone(), offers.mode, scope.clone()))
                    .or_default()
                    .push(request.clone());
            }
        }
        for ((child, mode, scope), mut requests) in by_child {
            while !requests.is_empty() {
                let batch: Vec<_> = requests.drain(..fitting_in_one_question(&requests)).collect();
                let borrowed: Vec<_> = batch.iter().map(|request| request.0.borrow()).collect();
                let call = wire::offers_call(mode, borrowed.iter().map(|it| (&*it.encoded, it.offers.count)));
                drop(borrowed);
                questions.ask(&child, &call, &scope, Asker::Offers(batch), cx);
            }
        }
    }
}

/// Takes a child's answer to these requests, and wakes the jobs that now have all their offers.
pub fn take_bids(
    name: &Name,
    requests: &[SharedRequest],
    answer: &Answer,
    children: &mut Children,
    jobs: &mut Jobs,
) {
    // The child may have been taken out of the settings since it was asked.
    let child = children.get(name).cloned();
    let bids = if child.is_some() { read_bids(answer, requests) } else { Err(Silence::Offline) };
    let bids: Vec<_> = match bids {
        Ok(bids) => bids.into_iter().map(Ok).collect(),
        Err(silence) => {
            children.log_fault(name, &silence);
            vec![Err(silence); requests.len()]
        }
    };
    let child = child.unwrap_or_else(|| Child::named(name));
    for (request, bid) in requests.iter().zip(bids) {
        request.offers_mut().note(&child, bid);
    }
    for request in requests.iter().filter(|request| request.is_answered()) {
        for &id in &request.0.borrow().jobs {
            if jobs.get(id).is_some_and(|job| job.tree.has_all_offers()) {
                jobs.wake(id);
            }
        }
    }
}

fn read_bids(answer: &Answer, requests: &[SharedRequest]) -> Result<Vec<Bid>, Silence> {
    let bids: Vec<Bid> = questions::read(answer)?;
    let suits = |(bid, request): (&Bid, &SharedRequest)| bid.is_sound(request.offers().count);
    if bids.len() != requests.len() || !bids.iter().zip(requests).all(suits) {
        return Err(Silence::Malformed("its offers are not those asked for".into()));
    }
    Ok(bids)
}

/// Counts how many of these requests fit in one question. One always does.
fn fitting_in_one_question(requests: &[SharedRequest]) -> usize {
    let (mut instances, mut bytes) = (0, 0);
    let fits = |request: &&SharedRequest| {
        instances += request.offers().count;
        bytes += request.0.borrow().encoded.get().len();
        instances <= MAX_INSTANCES && bytes <= MAX_REQUEST_BYTES / 2
    };
    requests.iter().take_while(fits).count().max(1)
}
