//! The children's offers for some like instances, and the choice among them.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::eviction_offers::{self, Room, Seat};
use super::{Child, Silence};
use crate::ledger::{Ledger, Position};
use crate::model::{ApiError, Blob, ErrorClass, Group, Name, RefusalCause, is_default};
use crate::plan::EvictionOffer;
use crate::wire::OfferMode;

/// A reason names this many children, and says this much of each, so that it stays readable in a large tree.
const MAX_NAMED: usize = 8;
const MAX_REASON_CHARS: usize = 600;

/// A zone's offers for one request, from its whole subtree. Making them consumes nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bid {
    /// One for each instance that it has room for. Each supposes that those before it are taken.
    pub costs: Vec<f64>,
    /// One for each cost, or none.
    #[serde(skip_serializing_if = "is_default")]
    pub blobs: Vec<Option<Blob>>,
    /// One for each further instance that it could take by evicting spot instances.
    #[serde(skip_serializing_if = "is_default")]
    pub evictions: Vec<EvictionOffer>,
    /// The request's server group has members there.
    #[serde(skip_serializing_if = "is_default")]
    pub has_group: bool,
    /// A zone below it was late, so there may be more.
    #[serde(skip_serializing_if = "is_default")]
    pub is_partial: bool,
    /// Some room there is held for a request that may yet let it go.
    #[serde(skip_serializing_if = "is_default")]
    pub has_holds: bool,
    /// At most how many more instances would then fit. A zone of the released version does not say.
    #[serde(skip_serializing_if = "is_default")]
    pub held_room: Option<usize>,
    /// Some hosts there have yet to report after a break in their journal.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_reports: bool,
    /// Why it offers no more.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Option<RefusalCause>,
    /// That reason lies in the request itself, and not in a lack of room.
    #[serde(skip_serializing_if = "is_default")]
    pub is_invalid: bool,
    /// The class of that error. A zone of the released version gives none.
    #[serde(skip_serializing_if = "is_default")]
    pub invalid_as: Option<ErrorClass>,
}

/// Where an offer comes from: a child, or with `None`, the zone's own hosts.
pub type Source = Option<Name>;

/// The zone to which a server group confines a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Home {
    /// It has no group, and may be split.
    Unbound,
    /// Its group has no member yet. Any one zone will do.
    Vacant,
    In(Source),
}

/// What the children said to one request. Like requests that arrive together share a set, and each takes
/// the best that is left, so a burst is spread as it would be over the hosts of one zone.
#[derive(Debug)]
pub struct OfferSet {
    pub mode: OfferMode,
    /// How many instances are wanted.
    pub count: usize,
    /// Where the ledger stood before the children were asked.
    pub asked_at: Position,
    /// In the order in which they were named. `None` until the child has replied.
    bids: Vec<(Name, Option<Result<Bid, Silence>>)>,
    is_touched: bool,
}

impl Bid {
    /// Whether it could be the answer to a request for this many instances.
    pub fn is_sound(&self, count: usize) -> bool {
        self.costs.len() + self.evictions.len() <= count && [0, self.costs.len()].contains(&self.blobs.len())
    }
}

impl OfferSet {
    pub fn new(mode: OfferMode, asked_at: Position, children: Vec<Name>) -> Self {
        let bids = children.into_iter().map(|child| (child, None)).collect();
        Self { mode, count: 0, asked_at, bids, is_touched: false }
    }

    /// The children that have yet to reply.
    pub fn awaited(&self) -> impl Iterator<Item = &Name> {
        self.bids.iter().filter(|(_, bid)| bid.is_none()).map(|(child, _)| child)
    }

    pub fn note(&mut self, child: &Child, mut bid: Result<Bid, Silence>) {
        // JSON has no infinity, and these costs may be passed up.
        for cost in bid.iter_mut().flat_map(|bid| &mut bid.costs) {
            *cost = child.adjust(*cost).clamp(f64::MIN, f64::MAX);
        }
        if let Some((_, place)) = self.bids.iter_mut().find(|(name, _)| *name == child.name) {
            *place = Some(bid);
        }
    }

    /// Whether a child that is not offline might have had more to offer.
    pub fn is_partial(&self) -> bool {
        self.replies()
            .any(|(_, bid)| bid.as_ref().map_or_else(|why| *why == Silence::Late, |bid| bid.is_partial))
    }

    /// How many offers are left.
    pub fn room(&self) -> usize {
        self.offers().map(|(_, bid)| bid.costs.len()).sum()
    }

    /// At most how many more there would be, if the children's holds were let go.
    pub fn held_room(&self) -> usize {
        let holders = self.offers().filter(|(_, bid)| bid.has_holds);
        holders.map(|(_, bid)| bid.held_room.unwrap_or(self.count).min(self.count)).sum()
    }

    pub fn awaits_reports(&self) -> bool {
        self.offers().any(|(_, bid)| bid.awaits_reports)
    }

    /// Whether another request has taken any of its offers.
    pub fn is_touched(&self) -> bool {
        self.is_touched
    }

    /// Where the members of a group are. For a group every child is in the set, so one that is not has
    /// left the tree.
    pub fn home_of(&self, group: &Group, ledger: &Ledger, is_here: bool) -> Home {
        let may_have = |zone: &Name| {
            let mut bids = self.replies().filter(|(child, _)| *child == zone);
            bids.any(|(_, bid)| bid.as_ref().map_or(true, |bid| bid.has_group || bid.is_partial))
        };
        match ledger.group_whereabouts(group) {
            Some(location) if !location.was_settled_by(self.asked_at) || may_have(&location.zone) => {
                Home::In(Some(location.zone.clone()))
            }
            _ if is_here => Home::In(None),
            _ => self
                .offers()
                .find(|(_, bid)| bid.has_group)
                .map_or(Home::Vacant, |(child, _)| Home::In(Some(child.clone()))),
        }
    }

    /// The sources of the best `count` offers, best first. The zone's `own` hosts win a tie.
    pub fn choose(
        &self,
        own: &[f64],
        count: usize,
        home: &Home,
        is_shunned: impl Fn(&str) -> bool,
    ) -> Vec<Source> {
        let children = self.offers().filter(|(child, _)| !is_shunned(child));
        let children = children.map(|(child, bid)| (Some(child.clone()), &bid.costs[..]));
        let mut rows: Vec<(Source, &[f64])> = [(None, own)].into_iter().chain(children).collect();
        match home {
            Home::Unbound => {}
            Home::In(source) => rows.retain(|(other, _)| other == source),
            Home::Vacant => {
                let rank = |costs: &[f64]| {
                    (count.saturating_sub(costs.len()), costs.iter().take(count).sum::<f64>())
                };
                let best =
                    rows.into_iter().reduce(|best, row| if rank(row.1) < rank(best.1) { row } else { best });
                rows = best.into_iter().collect();
            }
        }
        // Each source's offers depend on those before them, so they are merged and never sorted.
        let next = || {
            let open = rows.iter_mut().filter(|(_, costs)| !costs.is_empty());
            let (source, costs) = open.min_by(|a, b| a.1[0].total_cmp(&b.1[0]))?;
            *costs = &costs[1..];
            Some(source.clone())
        };
        std::iter::from_fn(next).take(count).collect()
    }

    /// Like [`Self::choose`], with evictions once the free room is used up. The zone's own hosts have `own_free`.
    pub fn choose_evicting(
        &self,
        (own_free, own_evictions): (usize, &[EvictionOffer]),
        count: usize,
        home: &Home,
        is_shunned: impl Fn(&str) -> bool,
    ) -> Vec<Seat> {
        let children = self.offers().filter(|(child, _)| !is_shunned(child)).map(|(child, bid)| Room {
            source: Some(child.clone()),
            free: bid.costs.len(),
            by_eviction: &bid.evictions,
        });
        let own = Room { source: None, free: own_free, by_eviction: own_evictions };
        eviction_offers::seat([own].into_iter().chain(children).collect(), count, home)
    }

    /// Takes a child's next offer out of the set, as [`Self::choose`] named it.
    pub fn take(&mut self, child: &str) -> (f64, Option<Blob>) {
        self.is_touched = true;
        let Some((_, Some(Ok(bid)))) = self.bids.iter_mut().find(|(name, _)| **name == *child) else {
            unreachable!("only a child with offers is chosen")
        };
        (bid.costs.remove(0), if bid.blobs.is_empty() { None } else { bid.blobs.remove(0) })
    }

    /// Why there is no more room in the tree: the zone's `own` reason, if it has hosts, then each child's.
    pub fn shortfall<'a>(
        &self,
        own: Option<&ApiError>,
        home: &Home,
        shunned_for: impl Fn(&str) -> Option<&'a Name>,
    ) -> ApiError {
        let counts = |source: &Source| !matches!(home, Home::In(home) if home != source);
        let own = own.filter(|_| counts(&None));
        let mut parts: Vec<String> = own.iter().map(|own| own.reason.clone()).collect();
        let asked = || self.replies().filter(|(child, _)| counts(&Some((*child).clone())));
        let mut children = asked();
        for (child, bid) in children.by_ref().take(MAX_NAMED) {
            let why = match (shunned_for(child), bid) {
                (Some(reason), _) | (None, Ok(Bid { reason: Some(reason), .. })) => reason.to_string(),
                (None, Ok(bid)) => format!("room for {}", bid.costs.len()),
                (None, Err(silence)) => silence.to_string(),
            };
            let why: String = why.chars().filter(|c| !c.is_control()).take(MAX_REASON_CHARS).collect();
            parts.push(format!("zone {child}: [{why}]"));
        }
        let mut reason = parts.join("; ");
        if let more @ 1.. = children.count() {
            let _ = write!(reason, "; and {more} more zones");
        }
        if *home != Home::Unbound && !self.bids.is_empty() {
            reason.insert_str(0, "a server group stays within one zone; ");
        }
        // The request is at fault only if every zone that could take it says so.
        let faults = asked().map(|(_, bid)| bid.as_ref().is_ok_and(|bid| bid.is_invalid));
        let faults = faults.chain(own.map(|own| own.class.is_invalid_request()));
        if faults.reduce(|all, next| all && next) == Some(true) {
            let of_children = asked().find_map(|(_, bid)| bid.as_ref().ok()?.invalid_as);
            let class = own.map(|own| own.class).or(of_children).filter(|class| class.is_invalid_request());
            return ApiError::new(class.unwrap_or(ErrorClass::InvalidRequest), reason);
        }
        let error = own.map(|own| own.class).filter(|class| !class.is_invalid_request());
        let error = ApiError::new(error.unwrap_or(ErrorClass::NoValidHost), reason);
        let causes = asked().filter_map(|(_, bid)| bid.as_ref().ok()?.cause);
        match RefusalCause::closest(own.map(|own| own.cause).into_iter().chain(causes)) {
            Some(cause) if error.cause != RefusalCause::Quota => error.with_cause(cause),
            _ => error,
        }
    }

    fn replies(&self) -> impl Iterator<Item = (&Name, &Result<Bid, Silence>)> {
        self.bids.iter().filter_map(|(child, bid)| Some((child, bid.as_ref()?)))
    }

    fn offers(&self) -> impl Iterator<Item = (&Name, &Bid)> {
        self.replies().filter_map(|(child, bid)| Some((child, bid.as_ref().ok()?)))
    }
}
