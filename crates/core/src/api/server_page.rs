//! One page of a listing, and how the pages of a zone and its children become one.
//!
//! Every zone lists in order of id. So one id is a marker for the whole tree, and no zone has to
//! remember a listing between its pages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Page, Server};
use crate::model::{ErrorClass, Name};
use crate::zones::Silence;

/// The reply to `get_all`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ServerPage {
    /// The instances, in order of id.
    pub servers: Vec<Server>,
    /// Where the next page starts, if there is one.
    pub next_marker: Option<Name>,
    /// The zones whose instances are missing, with those of all zones below them.
    pub unanswered: Vec<UnansweredZone>,
    /// Says so, if an admin asks for a host that none of the zones has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown_host: Option<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnansweredZone {
    /// The children that lead to it, from the zone that was called.
    pub zone_path: Vec<Name>,
    pub problem: String,
}

impl From<Page<Server>> for ServerPage {
    fn from(page: Page<Server>) -> Self {
        Self { servers: page.items, next_marker: page.next_marker, ..Self::default() }
    }
}

impl ServerPage {
    /// Takes in a child's page, or its silence. [`Self::settle`] must follow.
    pub fn add(&mut self, child: &Name, answer: Result<Self, Silence>) {
        let theirs = match answer {
            Ok(page) => page,
            // A zone that closes a cycle is listed already.
            Err(Silence::Failed { class: ErrorClass::ZoneCycle, .. }) => return,
            Err(silence) => {
                let unanswered = vec![UnansweredZone { zone_path: Vec::new(), problem: silence.to_string() }];
                Self { unanswered, ..Self::default() }
            }
        };
        if theirs.unknown_host.is_none() {
            self.unknown_host = None;
        }
        self.servers.extend(theirs.servers.into_iter().map(|server| server.below(child)));
        self.unanswered.extend(theirs.unanswered.into_iter().map(|mut zone| {
            zone.zone_path.insert(0, child.clone());
            zone
        }));
        // Beyond the first marker, some zone has instances that it has not sent.
        self.next_marker = self.next_marker.take().into_iter().chain(theirs.next_marker).min();
    }

    /// Orders the page, and cuts it to `limit` ids. `handed_to` names the child that was last given an instance.
    pub fn settle<'a>(&mut self, limit: usize, handed_to: impl Fn(&str) -> Option<&'a Name>) {
        let mut by_id = BTreeMap::<Name, Vec<Server>>::new();
        for server in self.servers.drain(..) {
            if self.next_marker.as_ref().is_none_or(|marker| server.id <= *marker) {
                by_id.entry(server.id.clone()).or_default().push(server);
            }
        }
        let page = Page::fill(by_id, limit, |_| 1, |(last_id, _), _| last_id.clone());
        self.next_marker = page.next_marker.or(self.next_marker.take());
        self.servers
            .extend(page.items.into_iter().flat_map(|(id, records)| distinct(records, handed_to(&id))));
    }
}

/// Keeps one record for each different instance, among records that share an id.
///
/// Zones answer at different moments, and a host may still list a build that it failed, so one
/// instance can show in two zones. But zones that are also used directly may each have an instance 7.
fn distinct(mut records: Vec<Server>, handed_to: Option<&Name>) -> Vec<Server> {
    if records.iter().any(|record| record.failure.is_none()) {
        records.retain(|record| record.failure.is_none());
    }
    let is_there = |record: &Server| handed_to.is_some() && record.zone_path.first() == handed_to;
    if records.iter().any(is_there) {
        records.retain(is_there);
    }
    let mut kept: Vec<Server> = Vec::new();
    for record in records {
        let is_new = !kept.iter().any(|other| other.zone == record.zone && other.host == record.host);
        if kept.is_empty() || record.confirmed && is_new {
            kept.push(record);
        }
    }
    kept
}
