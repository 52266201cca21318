//! Finds and lists the instances of this zone's own hosts.

use std::collections::BTreeMap;

use crate::api::{Page, Server, ServerPage};
use crate::ledger::{Guest, HostId};
use crate::model::{COMPUTE, LabelsRef, Name, Status};
use crate::wire::{Listing, Lookup, Scope};
use crate::worker::context::Context;

/// Finds an instance, if the caller may see it.
pub fn get(lookup: &Lookup, cx: &Context) -> Option<Server> {
    let host = cx.ledger.host(cx.ledger.view().home(&lookup.instance, &[])?);
    let guest = host.guest(&lookup.instance)?;
    let server = || Server::of(&cx.config.zones.name, host, guest).with_move(cx.ledger, lookup.is_admin);
    may_see(lookup, guest.project())
        .then(|| server().with_actions(cx.ledger.actions_of(&guest.id), lookup.is_admin))
}

/// Finds an instance that has finally failed or was lost, if the caller wants it and may see it.
pub fn get_failed(lookup: &Lookup, cx: &Context) -> Option<Server> {
    let failed = cx.ledger.failed_instance(&lookup.instance)?;
    let is_wanted = lookup.includes_failed && may_see(lookup, failed.project());
    is_wanted.then(|| Server::of_failed(&cx.config.zones.name, failed, lookup.is_admin))
}

fn may_see(lookup: &Lookup, owner: Option<&Name>) -> bool {
    lookup.is_admin || (owner.is_some() && owner == lookup.project.as_ref())
}

/// It reads every guest, and keeps no more than a page of them. An index would cost each placement.
pub fn list(listing: &Listing, cx: &Context) -> ServerPage {
    let view = cx.ledger.view();
    let ids = match &listing.host {
        Some(name) => cx.ledger.hosts_named(name).to_vec(),
        None => (0..cx.ledger.hosts().len()).map(HostId::from_index).collect(),
    };
    // One more than the limit shows whether there is another page.
    let mut lowest: BTreeMap<&Name, _> = BTreeMap::new();
    for id in ids.into_iter().filter(|&id| *cx.ledger.host(id).topic == *COMPUTE) {
        for guest in cx.ledger.host(id).guests() {
            let is_after_marker = listing.marker.as_ref().is_none_or(|marker| guest.id > *marker);
            let is_too_high = lowest.len() > listing.limit
                && lowest.last_key_value().is_some_and(|(&last, _)| guest.id >= *last);
            // While it moves, an instance is a guest of two hosts.
            if is_after_marker
                && !is_too_high
                && is_wanted(listing, guest)
                && view.home(&guest.id, &[]) == Some(id)
            {
                lowest.insert(&guest.id, (cx.ledger.host(id), guest));
                if lowest.len() > listing.limit + 1 {
                    lowest.pop_last();
                }
            }
        }
    }
    let servers = lowest.into_values().map(|(host, guest)| {
        let actions = cx.ledger.actions_of(&guest.id);
        let last = &actions[actions.len().saturating_sub(1)..];
        let is_admin = listing.scope == Scope::All;
        Server::of(&cx.config.zones.name, host, guest)
            .with_actions(last, is_admin)
            .with_move(cx.ledger, is_admin)
    });
    Page::fill(servers, listing.limit, |_| 1, |last, _| last.id.clone()).into()
}

fn is_wanted(listing: &Listing, guest: &Guest) -> bool {
    let booked = || LabelsRef::of(guest.labels.as_ref());
    let has_address = |wanted| guest.status.iter().flat_map(Status::fixed_ips).any(|ip| ip == wanted);
    let is_visible = match &listing.scope {
        Scope::All => true,
        Scope::Project(project) => guest.project() == Some(project),
        Scope::User(user) => booked().user == Some(user),
    };
    is_visible
        && listing.project.as_ref().is_none_or(|project| guest.project() == Some(project))
        && listing.reservation.as_deref().is_none_or(|reservation| booked().reservation == Some(reservation))
        && listing.fixed_ip.is_none_or(has_address)
}
