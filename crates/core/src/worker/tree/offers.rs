//! Says what a zone and those below it could take: to a parent, or to a caller of `select`.

use super::delegation::{home_of, own_shortfall};
use super::offer_batcher::{OfferBatcher, SharedRequest};
use crate::api::SelectItem;
use crate::ledger::HostId;
use crate::model::{ApiError, Blob, Name, Request};
use crate::plan::{Plan, Purpose};
use crate::wire::{self, Method, OfferMode};
use crate::worker::context::Context;
use crate::worker::job::{Job, Next};
use crate::worker::reply;
use crate::zones::{Bid, Children, Home, Source, Target};

/// One instance's place, and its cost.
type Offer = (f64, Offered);

enum Offered {
    Host(HostId),
    Child(Name, Option<Blob>),
}

pub fn answer(job: &mut Job, children: &Children, batcher: &mut OfferBatcher, cx: &mut Context) -> Next {
    let (mode, asked): (_, Vec<Result<&Request, &ApiError>>) = match &job.message.method {
        Method::ZoneOffers { mode, requests } => (*mode, requests.iter().map(Result::as_ref).collect()),
        Method::Select(request) => (OfferMode::Sealed, vec![Ok(request)]),
        _ => unreachable!("the router matched the method"),
    };
    let readable = || asked.iter().copied().flatten();
    if job.tree.offers.is_empty() {
        job.tree.offers =
            readable().map(|it| batcher.request((job.id, &job.sender), it, mode, children, cx)).collect();
        if !job.tree.has_all_offers() {
            return Next::Wait;
        }
    }
    let plans: Vec<Plan> =
        readable().map(|it| cx.planner.plan(cx.ledger, it, Purpose::Advice, None)).collect();
    if mode != OfferMode::Cached
        && cx.planner.is_holding()
        && plans.iter().any(|plan| plan.shortfall.is_some())
    {
        return Next::Blocked;
    }

    let mut found = std::mem::take(&mut job.tree.offers).into_iter().zip(plans);
    let mut next_found = || found.next().expect("each readable request has offers and a plan");
    if let Method::Select(request) = &job.message.method {
        // As in Nova, the list is not cut to the number of instances.
        let (offers, bid) = merge(request, next_found(), usize::MAX, children, cx);
        if bid.awaits_reports {
            return Next::Postpone;
        }
        let items: Vec<_> = offers.into_iter().map(|offer| select_item(request, offer, cx)).collect();
        return reply::with(Ok(items), job, cx);
    }
    let mut bids = Vec::new();
    for request in asked {
        bids.push(match request {
            Err(error) => Bid { reason: Some(error.reason.as_str().into()), ..Bid::default() },
            Ok(request) => {
                let (offers, mut bid) = merge(request, next_found(), request.instances.len(), children, cx);
                bid.costs = offers.iter().map(|(cost, _)| *cost).collect();
                if mode == OfferMode::Sealed {
                    bid.blobs = offers.iter().map(|(_, offered)| seal(request, offered, cx)).collect();
                }
                bid
            }
        });
    }
    reply::with(Ok(bids), job, cx)
}

/// Merges the children's offers with the zone's own, best first. The bid has all but the offers themselves.
fn merge(
    request: &Request,
    (from_children, plan): (SharedRequest, Plan),
    most: usize,
    children: &Children,
    cx: &mut Context,
) -> (Vec<Offer>, Bid) {
    let offers = &mut from_children.offers_mut();
    let costs = cx.planner.costs(cx.ledger, request, &plan);
    let home = home_of(request, offers, cx);
    let wanted = request.instances.len();
    let sources = offers.choose(&costs, if home == Home::Unbound { most } else { wanted }, &home, |_| false);
    let is_short = sources.len() < wanted;
    // No refusal rests on a cached bid.
    let shortfall = (is_short && offers.mode != OfferMode::Cached)
        .then(|| offers.shortfall(own_shortfall(&plan, children, cx.ledger), &home, |_| None));
    let held_room = if shortfall.is_some() { cx.view().held_room(request) + offers.held_room() } else { 0 };
    let mut evictions = Vec::new();
    if shortfall.is_some() && offers.mode == OfferMode::Synced {
        let own = cx.planner.eviction_offers(cx.ledger, request, Purpose::Advice, &plan);
        let seats = offers.choose_evicting((costs.len(), &own), wanted, &home, |_| false);
        evictions.extend(seats.into_iter().skip(sources.len()).map(|(_, offer)| offer.unwrap_or_default()));
    }
    let bid = Bid {
        has_group: matches!(home, Home::In(_)),
        evictions,
        is_partial: offers.is_partial(),
        has_holds: held_room > 0,
        held_room: (held_room > 0).then_some(held_room),
        awaits_reports: is_short && (cx.ledger.awaits_reports() || offers.awaits_reports()),
        is_invalid: shortfall.as_ref().is_some_and(|error| error.class.is_invalid_request()),
        invalid_as: shortfall.as_ref().map(|error| error.class).filter(|class| class.is_invalid_request()),
        cause: shortfall.as_ref().map(|error| error.cause),
        reason: shortfall.map(|error| error.reason.into()),
        ..Bid::default()
    };
    let mut own = costs.into_iter().zip(&plan.picks).map(|(cost, pick)| (cost, Offered::Host(pick.host)));
    let offer = |source: Source| match source {
        None => own.next().expect("each pick has a cost"),
        Some(child) => {
            let (cost, blob) = offers.take(&child);
            (cost, Offered::Child(child, blob))
        }
    };
    (sources.into_iter().map(offer).collect(), bid)
}

fn seal(request: &Request, offered: &Offered, cx: &mut Context) -> Option<Blob> {
    let target = match offered {
        Offered::Host(id) => {
            let host = cx.ledger.host(*id);
            Target::Host { name: host.name.clone(), node: host.node_name().clone() }
        }
        Offered::Child(name, blob) => Target::Child { name: name.clone(), blob: blob.clone() },
    };
    cx.sealer.seal(target, request, &cx.config.zones, cx.ledger)
}

fn select_item(request: &Request, (cost, offered): Offer, cx: &mut Context) -> SelectItem {
    // Plain negation would turn a cost of 0 into a weight of -0.
    let weight = 0.0 - cost;
    let blob = seal(request, &offered, cx);
    match offered {
        Offered::Child(child_zone, child_blob) => SelectItem::Child { blob, child_blob, child_zone, weight },
        Offered::Host(id) => {
            let capabilities = wire::capabilities(&cx.view().host(id));
            SelectItem::Host { blob, capabilities, hostname: cx.ledger.host(id).name.clone(), weight }
        }
    }
}
