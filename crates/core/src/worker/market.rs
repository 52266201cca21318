//! Gathers the wishes of all the jobs that are ready, and asks each child about them in one question.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde_json::value::RawValue;

use super::Worker;
use super::asking::{self, Heard, Inquirer, Via};
use super::job::{JobId, Sender};
use crate::model::{Name, Request};
use crate::wire::limits::{MAX_INSTANCES, MAX_REQUEST_BYTES};
use crate::wire::{self, OfferMode};
use crate::zones::{Bid, Child, OfferSet, Silence};

/// A lot, shared by the jobs that draw on it and the questions that fill it. It goes with the last of them.
pub type Stall = Rc<RefCell<Trade>>;

pub struct Trade {
    pub offer_set: OfferSet,
    wish: Box<RawValue>,
    jobs: Vec<JobId>,
}

/// The wishes that no child has been asked about yet.
#[derive(Default)]
pub struct Market {
    unsent: Vec<(Via, Stall)>,
    /// The places of those that like requests may join.
    joinable: BTreeMap<(String, OfferMode, Via), usize>,
}

pub fn is_filled(stall: &Stall) -> bool {
    stall.borrow().offer_set.awaited().next().is_none()
}

impl Worker {
    /// Wishes for a request's instances. The job runs again when all its stalls are filled, unless they
    /// are so at once.
    pub(super) fn wish(&mut self, id: JobId, sender: &Sender, request: &Request, terms: OfferMode) -> Stall {
        if self.children.is_empty() {
            let (offer_set, wish) = (self.new_lot(request, terms), RawValue::NULL.to_owned());
            return Rc::new(RefCell::new(Trade { offer_set, wish, jobs: Vec::new() }));
        }
        let (wish, via, count) =
            (wire::offer_request(request, terms), self.via(sender), request.instances.len());
        // Offers for a group or by a hint depend on the instances before, and a question takes none.
        let is_plain = request.group.is_none() && request.hints.is_empty() && request.retry.attempts == 0;
        let is_shared = is_plain && terms != OfferMode::Sealed && !matches!(sender, Sender::Asker(_));
        let key = is_shared.then(|| (wish.get().to_owned(), terms, via.clone()));
        let like =
            key.as_ref().and_then(|key| self.market.joinable.get(key)).map(|&at| &self.market.unsent[at].1);
        let stall = match like.filter(|stall| stall.borrow().offer_set.count + count <= MAX_INSTANCES) {
            Some(stall) => stall.clone(),
            None => {
                let stall = Rc::new(RefCell::new(Trade {
                    offer_set: self.new_lot(request, terms),
                    wish,
                    jobs: Vec::new(),
                }));
                self.market.joinable.extend(key.map(|key| (key, self.market.unsent.len())));
                self.market.unsent.push((via, stall.clone()));
                stall
            }
        };
        stall.borrow_mut().offer_set.count += count;
        stall.borrow_mut().jobs.push(id);
        stall
    }

    fn new_lot(&self, request: &Request, terms: OfferMode) -> OfferSet {
        // Any child might have members of a group.
        let children: Vec<Name> = match terms {
            OfferMode::Cached if request.group.is_none() => {
                self.children.likely(&request.size).into_iter().take(self.zones.asked_first).collect()
            }
            _ => self.children.names().cloned().collect(),
        };
        let mut offer_set = OfferSet::new(terms, self.planner.ledger().position(), children.clone());
        for child in children.iter().filter(|child| !self.children.is_live(child)) {
            offer_set.note(&Child::named(child), Err(Silence::Offline));
        }
        offer_set
    }

    pub(super) fn send_wishes(&mut self, now: Duration) {
        let mut questions: BTreeMap<(Name, OfferMode, Via), Vec<Stall>> = BTreeMap::new();
        for (via, stall) in std::mem::take(&mut self.market).unsent {
            let offer_set = &stall.borrow().offer_set;
            for child in offer_set.awaited() {
                questions
                    .entry((child.clone(), offer_set.terms, via.clone()))
                    .or_default()
                    .push(stall.clone());
            }
        }
        for ((child, terms, via), mut stalls) in questions {
            while !stalls.is_empty() {
                let batch: Vec<Stall> = stalls.drain(..one_question(&stalls)).collect();
                let trades: Vec<_> = batch.iter().map(|stall| stall.borrow()).collect();
                let call = wire::offers_call(
                    terms,
                    trades.iter().map(|trade| (&*trade.wish, trade.offer_set.count)),
                );
                drop(trades);
                self.ask(&child, &via, &call, Inquirer::Stalls(batch), now);
            }
        }
    }

    pub(super) fn take_bids(&mut self, name: &Name, stalls: &[Stall], heard: &Heard) {
        // It may have been taken out of the settings since it was asked.
        let child = self.children.get(name).cloned();
        let bids = child.as_ref().ok_or(Silence::Offline).and_then(|_| asking::read::<Vec<Bid>>(heard));
        let bids = bids.and_then(|bids| {
            let suits = |(bid, stall): (&Bid, &Stall)| bid.is_sound(stall.borrow().offer_set.count);
            let is_sound = bids.len() == stalls.len() && bids.iter().zip(stalls).all(suits);
            is_sound
                .then_some(bids)
                .ok_or_else(|| Silence::Malformed("its offers are not those asked for".into()))
        });
        let bids: Vec<_> = match bids {
            Ok(bids) => bids.into_iter().map(Ok).collect(),
            Err(silence) => {
                self.complain(name, &silence);
                vec![Err(silence); stalls.len()]
            }
        };
        let child = child.unwrap_or_else(|| Child::named(name));
        for (stall, bid) in stalls.iter().zip(bids) {
            stall.borrow_mut().offer_set.note(&child, bid);
        }
        for stall in stalls.iter().filter(|stall| is_filled(stall)) {
            let is_ready =
                |id: &&JobId| self.jobs.get(id).is_some_and(|job| job.tour.stalls.iter().all(is_filled));
            self.runnable.extend(stall.borrow().jobs.iter().filter(is_ready));
        }
    }
}

/// How many of these wishes fit in one question. One always does.
fn one_question(stalls: &[Stall]) -> usize {
    let (mut count, mut bytes) = (0, 0);
    let fits = |stall: &&Stall| {
        let trade = stall.borrow();
        (count, bytes) = (count + trade.offer_set.count, bytes + trade.wish.get().len());
        count <= MAX_INSTANCES && bytes <= MAX_REQUEST_BYTES / 2
    };
    stalls.iter().take_while(fits).count().max(1)
}
