//! Answers `get_all`: a page of the instances in this zone, and in those below it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::job::{Job, JobId};
use super::scribe::Waiter;
use super::{Worker, asking};
use crate::api::{Server, ServerPage as Page};
use crate::ledger::{Draft, Guest, HostId, View};
use crate::model::{ApiError, Booked, COMPUTE, ErrorClass, Name, Status};
use crate::wire::{Listing, Scope};

impl Worker {
    pub(super) fn list(&mut self, id: JobId, job: &mut Job, listing: &Listing, now: Duration) {
        if !job.synced {
            return self.scribe.mark(Waiter::Job(id));
        }
        if listing.recurses && job.tour.replies.is_none() {
            let children = self.children.names().cloned().collect();
            return self.ask_children(id, job, children, &listing.for_child(), now);
        }
        let mut page = self.own_page(listing);
        for (child, heard) in job.tour.replies.take().unwrap_or_default() {
            page.add(&child, asking::read(&heard));
        }
        let ledger = self.planner.ledger();
        page.settle(listing.limit, |instance| {
            ledger.whereabouts(instance).map(|child_location| &child_location.zone)
        });
        let seeks_address = listing.fixed_ip.is_some() && !listing.recurses && listing.marker.is_none();
        let miss = (seeks_address && page.servers.is_empty()).then(|| {
            ApiError::new(
                ErrorClass::FixedIpNotFound,
                "no instance of this zone is known to have the address",
            )
        });
        self.reply(id, job, miss.as_ref().map_or(Ok(&page), Err));
    }

    /// It reads every guest, and keeps no more than a page of them. An index would cost each placement.
    fn own_page(&self, listing: &Listing) -> Page {
        let view = View { ledger: self.planner.ledger(), draft: &Draft::default() };
        let hosts = match &listing.host {
            Some(name) => view.ledger.hosts_named(name).to_vec(),
            None => (0..view.ledger.hosts().len()).map(HostId::from_index).collect(),
        };
        let mut first = BTreeMap::new();
        // The lowest id that the page has no room for.
        let mut left_out: Option<&Name> = None;
        for host in hosts.into_iter().filter(|&host| *view.ledger.host(host).topic == *COMPUTE) {
            for guest in view.ledger.host(host).guests() {
                let is_in_reach = listing.marker.as_ref().is_none_or(|marker| guest.id > *marker)
                    && left_out.is_none_or(|end| guest.id < *end);
                // While it moves, an instance is a guest of two hosts.
                if is_in_reach && is_wanted(listing, guest) && view.home(&guest.id, &[]) == Some(host) {
                    first.insert(&guest.id, (view.ledger.host(host), guest));
                    if first.len() > listing.limit {
                        left_out = first.pop_last().map(|(id, _)| id);
                    }
                }
            }
        }
        Page {
            servers: first.values().map(|(host, guest)| Server::of(&self.zones.name, host, guest)).collect(),
            next_marker: left_out.and(first.keys().next_back().copied()).cloned(),
            unanswered: Vec::new(),
        }
    }
}

fn is_wanted(listing: &Listing, guest: &Guest) -> bool {
    let booked = || Booked::of(guest.booking.as_ref());
    let is_visible = match &listing.scope {
        Scope::All => true,
        Scope::Project(project) => guest.project() == Some(project),
        Scope::User(user) => booked().user == Some(user),
    };
    is_visible
        && listing.project.as_ref().is_none_or(|project| guest.project() == Some(project))
        && listing.reservation.as_deref().is_none_or(|reservation| booked().reservation == Some(reservation))
        && listing
            .fixed_ip
            .is_none_or(|wanted| guest.status.iter().flat_map(Status::fixed_ips).any(|ip| ip == wanted))
}
