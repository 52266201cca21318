//! The call `inquire`, by which a dashboard reads the zones below its own.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::LeaseView;
use crate::model::Name;
use crate::plan::roster::HostDetail;
use crate::wire::lease::Moment;

/// The most matches of each kind, and the most leases, in one reply.
pub const MAX_MATCHES: usize = 20;
pub const MAX_LEASES_SHOWN: usize = 200;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "about", rename_all = "snake_case")]
pub enum Inquiry {
    /// The hosts, instances and requests that a text names, or is part of the name of.
    Matches { text: Name },
    /// Every hypervisor of the hosts of this name.
    Host { host: Name },
    /// The leases that start first.
    Leases,
    /// How fast instances have lately been going.
    #[default]
    Departures,
}

/// What a zone and those below it have. Only the part that was asked for is filled.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The closest come first.
    pub matches: Vec<InZone<Match>>,
    pub nodes: Vec<InZone<BookedHost>>,
    pub leases: Vec<InZone<Booking>>,
    /// How many matches or leases there are, of which the lists may be only the first.
    pub total: usize,
    pub gone_per_second: f32,
    /// The zones below that did not answer.
    pub unanswered: Vec<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InZone<T> {
    /// The children that lead to it, from the zone that was asked.
    pub zone_path: Vec<Name>,
    #[serde(flatten)]
    pub item: T,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Match {
    pub kind: MatchKind,
    /// A host's is its name.
    pub id: Name,
    pub name: Option<Name>,
    pub host: Option<Name>,
    /// The text is its whole name or id.
    pub is_exact: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MatchKind {
    Host,
    Instance,
    /// A request or a reservation.
    Request,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BookedHost {
    #[serde(flatten)]
    pub detail: HostDetail,
    /// The first to start of the leases that it has room booked for.
    pub bookings: Vec<Booking>,
}

/// A lease, as a calendar shows it. Its size does not grow with its instances.
#[derive(Debug, Serialize, Deserialize)]
pub struct Booking {
    id: Name,
    name: Option<Name>,
    project_id: Option<Name>,
    kind: Name,
    state: Name,
    at_risk: bool,
    count: usize,
    flavor: Option<Name>,
    hosts: BTreeSet<Name>,
    duration: i64,
    expected_start: Option<Moment>,
    periods: Vec<Span>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Span {
    start: Moment,
    end: Moment,
}

impl From<LeaseView> for Booking {
    fn from(lease: LeaseView) -> Self {
        let seats = lease.instances.iter().flat_map(|seat| &seat.host);
        Self {
            hosts: seats.chain(lease.periods.iter().flat_map(|run| &run.hosts)).cloned().collect(),
            periods: lease.periods.iter().map(|run| Span { start: run.start, end: run.end }).collect(),
            count: lease.instances.len(),
            id: lease.id,
            name: lease.name,
            project_id: lease.project_id,
            kind: lease.kind,
            state: lease.state,
            at_risk: lease.at_risk,
            flavor: lease.flavor,
            duration: lease.duration,
            expected_start: lease.expected_start,
        }
    }
}

impl<T> InZone<T> {
    pub fn here(item: T) -> Self {
        Self { zone_path: Vec::new(), item }
    }

    fn below(mut self, child: &Name) -> Self {
        self.zone_path.insert(0, child.clone());
        self
    }
}

impl Findings {
    pub fn add(&mut self, child: &Name, mut theirs: Self) {
        // Every zone that a request has passed through knows it.
        let is_request = |it: &InZone<Match>| it.item.kind == MatchKind::Request;
        if self.matches.iter().any(is_request) && theirs.matches.iter().any(is_request) {
            theirs.matches.retain(|it| !is_request(it));
            theirs.total = theirs.total.saturating_sub(1);
        }
        self.matches.extend(theirs.matches.into_iter().map(|it| it.below(child)));
        self.nodes.extend(theirs.nodes.into_iter().map(|it| it.below(child)));
        self.leases.extend(theirs.leases.into_iter().map(|it| it.below(child)));
        self.total = self.total.saturating_add(theirs.total);
        self.gone_per_second += theirs.gone_per_second;
        self.unanswered.extend(theirs.unanswered.iter().map(|zone| Name::from(format!("{child}/{zone}"))));
        self.keep_first();
    }

    pub fn keep_first(&mut self) {
        self.matches.sort_by_key(|it| (!it.item.is_exact, it.item.kind));
        let mut counts = BTreeMap::new();
        self.matches.retain(|it| {
            *counts.entry(it.item.kind).and_modify(|count| *count += 1).or_insert(1) <= MAX_MATCHES
        });
        let next_start = |lease: &Booking| lease.periods.first().map_or(i64::MAX, |run| run.start.0);
        self.leases.sort_by_key(|it| next_start(&it.item));
        self.leases.truncate(MAX_LEASES_SHOWN);
    }
}
