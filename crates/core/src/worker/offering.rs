//! Says what a zone and those below it could take: to a parent, or to a caller of `select`.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Worker;
use super::deciding::Step;
use super::job::{Job, JobId};
use super::market::{Stall, is_filled};
use super::scribe::Waiter;
use crate::ledger::{HostId, Position};
use crate::model::{ApiError, Blob, ErrorClass, Name, Request};
use crate::plan::{Plan, Purpose};
use crate::wire::{self, Method, Terms};
use crate::zones::{Bid, Home, Source, Summary, Target};

/// The summary reads every host, so a busy zone makes it no more often than this.
const SUMMARY_LIFE: Duration = Duration::from_millis(250);

/// The summary of a zone's own hosts, and when it was made.
pub type OwnSummary = Option<(Summary, Position, Duration)>;

/// A wish's offers in the whole subtree, best first.
struct Offers {
    items: Vec<(f64, Offered)>,
    /// All but the offers themselves.
    bid: Bid,
}

enum Offered {
    Host(HostId),
    Child(Name, Option<Blob>),
}

impl Worker {
    pub(super) fn tell_summary(&mut self, id: JobId, job: &mut Job, now: Duration) {
        let position = self.ledger.position();
        let is_fresh = |(_, as_of, made_at): &(_, _, _)| *as_of == position || now < *made_at + SUMMARY_LIFE;
        let own = self.own_summary.take().filter(is_fresh);
        let own = self
            .own_summary
            .insert(own.unwrap_or_else(|| (Summary::of(&mut self.planner, &self.ledger), position, now)));
        let summary = self.children.roll_up(own.0.clone());
        self.reply(id, job, Ok(&summary));
    }

    /// Answers `zone_offers` or `select`.
    pub(super) fn offer(&mut self, id: JobId, job: &mut Job) -> Step {
        let (terms, wishes): (_, Vec<Result<&Request, &ApiError>>) = match &job.message.method {
            Method::ZoneOffers { terms, wishes } => (*terms, wishes.iter().map(Result::as_ref).collect()),
            Method::Select(request) => (Terms::Sealed, vec![Ok(request)]),
            _ => unreachable!("the caller matched it"),
        };
        let requests = || wishes.iter().copied().flatten();
        if terms != Terms::Cached && !job.synced {
            self.scribe.mark(Waiter::Job(id));
            return Step::Taken;
        }
        if job.tour.stalls.is_empty() {
            job.tour.stalls = requests().map(|request| self.wish(id, &job.sender, request, terms)).collect();
            if !job.tour.stalls.iter().all(is_filled) {
                return Step::Taken;
            }
        }
        let plans: Vec<Plan> = requests()
            .map(|request| self.planner.plan(&self.ledger, request, Purpose::Advice, None))
            .collect();
        if terms != Terms::Cached
            && self.planner.is_holding()
            && plans.iter().any(|plan| plan.shortfall.is_some())
        {
            return Step::Blocked;
        }

        let mut found = std::mem::take(&mut job.tour.stalls).into_iter().zip(plans);
        let mut next = || found.next().expect("each wish that was read has a stall and a plan");
        if let Method::Select(request) = &job.message.method {
            // As in the original, the plan is not cut to the number of instances.
            let offers = self.merge(request, next(), usize::MAX);
            if offers.bid.awaits_reports {
                self.postpone(id, job);
                return Step::Taken;
            }
            let items: Vec<Value> =
                offers.items.into_iter().map(|item| self.plan_item(request, item)).collect();
            self.reply(id, job, Ok(&items));
            return Step::Taken;
        }
        let bid = |wish: &Result<&Request, &ApiError>| match *wish {
            Err(failure) => Bid { reason: Some(failure.reason.as_str().into()), ..Bid::default() },
            Ok(request) => {
                let Offers { items, mut bid } = self.merge(request, next(), request.instances.len());
                bid.costs = items.iter().map(|(cost, _)| *cost).collect();
                if terms == Terms::Sealed {
                    bid.blobs = items.iter().map(|(_, offered)| self.seal(request, offered)).collect();
                }
                bid
            }
        };
        let bids: Vec<Bid> = wishes.iter().map(bid).collect();
        self.reply(id, job, Ok(&bids));
        Step::Taken
    }

    fn merge(&mut self, request: &Request, (stall, plan): (Stall, Plan), most: usize) -> Offers {
        let offer_set = &mut stall.borrow_mut().offer_set;
        let (costs, home) =
            (self.planner.costs(&self.ledger, request, &plan), self.home_of(request, offer_set));
        let wanted = request.instances.len();
        let sources =
            offer_set.choose(&costs, if home == Home::Unbound { most } else { wanted }, &home, |_| false);
        let is_short = sources.len() < wanted;
        // No refusal rests on a hasty bid.
        let shortfall = (is_short && offer_set.terms != Terms::Cached)
            .then(|| offer_set.shortfall(self.own_shortfall(&plan), &home, |_| None));
        let bid = Bid {
            has_group: matches!(home, Home::In(_)),
            is_partial: offer_set.is_partial(),
            has_holds: is_short && (self.ledger.has_recent_hold() || offer_set.has_holds()),
            awaits_reports: is_short && (self.ledger.awaits_reports() || offer_set.awaits_reports()),
            is_invalid: shortfall
                .as_ref()
                .is_some_and(|shortfall| shortfall.class == ErrorClass::InvalidRequest),
            cause: shortfall.as_ref().map(|shortfall| shortfall.cause),
            reason: shortfall.map(|shortfall| shortfall.reason.into()),
            ..Bid::default()
        };
        let mut own = costs.into_iter().zip(&plan.picks);
        let item = |source: Source| match source {
            None => {
                own.next().map(|(cost, pick)| (cost, Offered::Host(pick.host))).expect("each pick has a cost")
            }
            Some(child) => {
                let (cost, blob) = offer_set.take(&child);
                (cost, Offered::Child(child, blob))
            }
        };
        Offers { items: sources.into_iter().map(item).collect(), bid }
    }

    fn seal(&mut self, request: &Request, offered: &Offered) -> Option<Blob> {
        let ledger = &self.ledger;
        let target = match offered {
            Offered::Host(id) => Target::Host {
                name: ledger.host(*id).name.clone(),
                node: ledger.host(*id).node_name().clone(),
            },
            Offered::Child(name, blob) => Target::Child { name: name.clone(), blob: blob.clone() },
        };
        self.sealer.seal(target, request, &self.zones, ledger)
    }

    fn plan_item(&mut self, request: &Request, (cost, offered): (f64, Offered)) -> Value {
        let (weight, blob) = (0.0 - cost, self.seal(request, &offered));
        match offered {
            Offered::Child(zone, child_blob) => {
                json!({"weight": weight, "child_zone": zone, "child_blob": child_blob, "blob": blob})
            }
            Offered::Host(id) => {
                let host = self.planner.view(&self.ledger).host(id);
                let capabilities: Map<String, Value> = wire::capabilities(&host);
                json!({"weight": weight, "hostname": host.name(), "capabilities": capabilities, "blob": blob})
            }
        }
    }
}
