//! Finds and lists the instances of this zone's own hosts.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{Page, Server, ServerPage};
use crate::ledger::{FailedInstance, Guest, HostId, WaitingRequest};
use crate::model::{COMPUTE, InstanceSpec, Labels, LabelsRef, Name, Status};
use crate::plan::guest_state::{GuestState, SCHEDULED, Task};
use crate::wire::{Listing, Lookup, Scope};
use crate::worker::context::Context;

/// Finds an instance, if the caller may see it.
pub fn get(lookup: &Lookup, cx: &Context) -> Option<Server> {
    if let Some(request) = cx.ledger.waiting_for(&lookup.instance) {
        let found = waiting(|_, id| *id == lookup.instance, 1, cx).pop();
        return found.filter(|_| may_see(lookup, request.spec.project.as_ref()));
    }
    let host = cx.ledger.host(cx.ledger.view().home(&lookup.instance, &[])?);
    let guest = host.guest(&lookup.instance)?;
    let server = || Server::of(&cx.config.zones.name, host, guest).with_progress(cx.ledger, lookup.is_admin);
    may_see(lookup, guest.project())
        .then(|| server().with_actions(cx.ledger.actions_of(&guest.id), lookup.is_admin))
}

/// Finds an instance that has finally failed or was lost, if the caller wants it and may see it.
pub fn get_failed(lookup: &Lookup, cx: &Context) -> Option<Server> {
    let failed = cx.ledger.failed_instance(&lookup.instance)?;
    let is_wanted = lookup.includes_failed && may_see(lookup, failed.project());
    is_wanted.then(|| Server::of_failed(&cx.config.zones.name, failed, lookup.is_admin))
}

/// Of the wanted instances that wait, or are on their way to a child zone after waiting, those with the lowest ids.
pub fn waiting(
    is_wanted: impl Fn(&WaitingRequest, &Name) -> bool,
    limit: usize,
    cx: &Context,
) -> Vec<Server> {
    let ledger = cx.ledger;
    let is_refused = |request: &WaitingRequest| {
        !ledger.is_waiting(request) && ledger.outcome(request.key()).is_some_and(|it| it.has_ended())
    };
    let mut lowest = BTreeMap::new();
    for (request, place) in ledger.wait_queue().iter().filter(|it| !is_refused(it)).zip(1..) {
        for id in request.instances.iter().filter(|id| is_wanted(request, id)) {
            if ledger.view().homes(id).next().is_none() {
                lowest.insert(id, (request, place));
            }
            if lowest.len() > limit {
                lowest.pop_last();
            }
        }
    }
    let server =
        |(id, (request, place))| Server::of_waiting(&cx.config.zones.name, id, request, place, ledger.tick());
    lowest.into_iter().map(server).collect()
}

fn may_see(lookup: &Lookup, owner: Option<&Name>) -> bool {
    lookup.is_admin || (owner.is_some() && owner == lookup.project.as_ref())
}

/// It reads every guest, and keeps no more than a page of them. An index would cost each placement.
pub fn list(listing: &Listing, cx: &Context) -> ServerPage {
    let view = cx.ledger.view();
    let ids = match &listing.host {
        Some(name) => cx.ledger.hosts_named(name).to_vec(),
        None if !listing.instances.is_empty() => listing
            .instances
            .iter()
            .flat_map(|id| view.homes(id))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect(),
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
                && is_wanted(
                    listing,
                    &guest.id,
                    guest.spec.as_deref(),
                    guest.labels.as_ref(),
                    guest.status.as_ref(),
                )
                && listing.state.as_ref().is_none_or(|state| is_in_state(guest, id, state, cx))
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
            .with_progress(cx.ledger, is_admin)
    });
    let is_listed = |request: &WaitingRequest, id: &Name| {
        listing.host.is_none()
            && listing.state.as_deref().is_none_or(|state| state.eq_ignore_ascii_case(Server::WAITING))
            && listing.marker.as_ref().is_none_or(|marker| id > marker)
            && is_wanted(listing, id, Some(&request.spec), request.labels_of(id).as_ref(), None)
    };
    let mut servers: Vec<Server> = servers.chain(waiting(is_listed, listing.limit + 1, cx)).collect();
    if listing.includes_failed {
        servers.extend(failed(listing, cx));
    }
    servers.sort_by(|one, other| one.id.cmp(&other.id));
    let mut page: ServerPage = Page::fill(servers, listing.limit, |_| 1, |last, _| last.id.clone()).into();
    // A tenant is not told which hosts there are.
    if let (Some(host), Scope::All, []) = (&listing.host, &listing.scope, &page.servers[..]) {
        page.unknown_host = cx.ledger.known_hosts(host).err().map(|error| error.reason);
    }
    page
}

/// The first of the wanted instances that have finally failed or were lost.
fn failed(listing: &Listing, cx: &Context) -> Vec<Server> {
    let is_admin = listing.scope == Scope::All;
    let is_listed = |failed: &&FailedInstance| {
        listing.marker.as_ref().is_none_or(|marker| failed.id > *marker)
            && listing.host.as_ref().is_none_or(|host| is_admin && host.eq_ignore_ascii_case(&failed.host))
            && listing
                .state
                .as_ref()
                .is_none_or(|it| it.eq_ignore_ascii_case(Server::state_of_failed(failed)))
            && is_wanted(listing, &failed.id, failed.spec.as_deref(), failed.labels.as_ref(), None)
    };
    let listed = cx.ledger.failed_instances().filter(is_listed).take(listing.limit + 1);
    listed.map(|failed| Server::of_failed(&cx.config.zones.name, failed, is_admin)).collect()
}

fn is_in_state(guest: &Guest, host: HostId, wanted: &str, cx: &Context) -> bool {
    let GuestState { state, task } = GuestState::of(guest, host, cx.ledger);
    let state = state.or((!guest.is_listed()).then_some(SCHEDULED));
    state.into_iter().chain(task.map(Task::name)).any(|own| own.eq_ignore_ascii_case(wanted))
}

fn is_wanted(
    listing: &Listing,
    id: &Name,
    spec: Option<&InstanceSpec>,
    labels: Option<&Labels>,
    status: Option<&Status>,
) -> bool {
    let booked = || LabelsRef::of(labels);
    let owner = spec.and_then(|spec| spec.project.as_ref());
    let group = spec.and_then(|spec| spec.group.as_ref());
    let has_address = |wanted| status.into_iter().flat_map(Status::fixed_ips).any(|ip| ip == wanted);
    let has_name = |wanted| booked().name == Some(wanted) || booked().base_name == Some(wanted);
    let has_flavor = |wanted| booked().flavor.is_some_and(|own| own.eq_ignore_ascii_case(wanted));
    let is_visible = match &listing.scope {
        Scope::All => true,
        Scope::Project(project) => owner == Some(project),
        Scope::User(user) => booked().user == Some(user),
    };
    is_visible
        && (listing.instances.is_empty() || listing.instances.contains(id))
        && listing.project.as_ref().is_none_or(|project| owner == Some(project))
        && listing.reservation.as_deref().is_none_or(|reservation| booked().reservation == Some(reservation))
        && listing.fixed_ip.is_none_or(has_address)
        && listing.name.as_deref().is_none_or(has_name)
        && listing.flavor.as_deref().is_none_or(has_flavor)
        && listing.group.as_ref().is_none_or(|wanted| group == Some(wanted))
        && (!listing.in_any_group || group.is_some())
}
