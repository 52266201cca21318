//! Folds in a host's report: its figures, and what its list says of the claims on it.

use std::sync::Arc;

use super::fleet::HostIds;
use super::host::Guest;
use super::{Change, EventKind, Host, HostId, Ledger, Tick};
use crate::model::{
    Booked, COMPUTE, Details, Gauge, Listed, Name, NodeReport, Report, Resources, Status, scoped_id,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the zone has its limit of {0} hosts; raise max_hosts")]
pub struct TooManyHosts(u32);

/// What a report's list shows about one instance.
enum Finding<'a> {
    /// It is claimed, and listed for the first time.
    Arrived(&'a Name),
    /// It was listed, and no longer is.
    Left(Name),
    /// It is not claimed, and is listed for the first time.
    Stranger(&'a Listed),
    /// It is not claimed, and the list says something new of it.
    Redescribed(Listed),
    /// It is claimed with the size of a resize, and has kept another.
    NotResized(&'a Listed),
    /// Its state, its addresses or its names have changed.
    Relabelled(&'a Listed),
    /// It is claimed, and for the first time is listed as anything but `building`.
    Built(&'a Name),
}

impl Ledger {
    pub fn apply_report(&mut self, report: Report) -> Result<(), TooManyHosts> {
        if self.host_count() + report.nodes.len() > self.rules.max_hosts as usize {
            let is_new = |node: &&NodeReport| {
                self.fleet.find(&report.topic, &report.host, node.node.as_deref()).is_none()
            };
            let new = report.nodes.iter().filter(is_new).count();
            if new > 0 && self.host_count() + new > self.rules.max_hosts as usize {
                return Err(TooManyHosts(self.rules.max_hosts));
            }
        }
        self.position += 1;
        for mut node in report.nodes {
            if *report.topic != *COMPUTE {
                for entry in node.instances.iter_mut().flatten() {
                    entry.id = scoped_id(&report.topic, entry.id.clone());
                }
            }
            let found = self.fleet.find(&report.topic, &report.host, node.node.as_deref());
            let id = found.unwrap_or_else(|| self.add_host(Host::unheard(&report.topic, &report.host)));
            self.apply_node(id, node);
        }
        Ok(())
    }

    fn apply_node(&mut self, id: HostId, mut report: NodeReport) {
        let last = self.last_sequence(id);
        let host = self.fleet.host_mut(id);
        let is_stale = report.sequence.zip(last).is_some_and(|(new, last)| new < last);
        let is_stale = is_stale && !super::sabotage::Sabotage::StaleReports.is_on();
        if is_stale {
            return;
        }
        let (was_silent, was_down) = (host.silent, host.profile.forced_down);
        host.heard_at = self.tick;
        host.sequence = report.sequence;
        host.lists_instances = report.instances.is_some() || report.list_hash.is_some();
        recall_total(&mut report.readings.memory_mb, host.readings.memory_mb);
        recall_total(&mut report.readings.disk_gb, host.readings.disk_gb);

        let mut change = None;
        if host.silent || host.readings != report.readings {
            (host.silent, host.closed, host.readings) = (false, false, report.readings);
            change = Some(Change::Usage);
        }
        let node = report.node.or_else(|| host.node.clone());
        if host.node != node || host.profile != report.profile {
            (host.node, host.profile) = (node, report.profile);
            change = Some(Change::Profile);
        }
        if let Some(change) = change {
            self.note_change(id, change);
            match (was_down, self.host(id).profile.forced_down) {
                (false, true) => self.tell_of_host(EventKind::HostDown, id, "it reported that it is down"),
                (_, false) if was_down || was_silent => {
                    self.tell_of_host(EventKind::HostUp, id, "it reported")
                }
                _ => {}
            }
        }
        match (&report.instances, report.list_hash) {
            (Some(listed), _) => self.reconcile(id, listed),
            (None, Some(_)) => {}
            (None, None) => self.lapse_settled(id),
        }
        self.age_deletions(id, was_silent);
        self.fleet.host_mut(id).list_hash = report.list_hash;
    }

    /// What a host's next report must not fall below. One that fell silent may have come back with
    /// its counter reset.
    pub(super) fn last_sequence(&self, id: HostId) -> Option<u64> {
        let host = self.host(id);
        host.sequence.filter(|_| !self.has_passed(self.rules.service_down_time, host.heard_at))
    }

    /// The ticks since a host's last report, unless that no longer counts.
    pub fn report_age(&self, id: HostId) -> Option<Tick> {
        let host = self.host(id);
        (!host.closed).then(|| self.tick.saturating_sub(host.heard_at))
    }

    /// The hash of a list of instances that need not be read, since it would change nothing.
    pub fn known_list(&self, topic: &str, host: &str, node: Option<&str>) -> Option<u64> {
        self.host(self.fleet.find(topic, host, node)?).list_hash
    }

    fn note_change(&mut self, id: HostId, change: Change) {
        self.fleet.touch(id, change);
        self.loosened_at = self.position;
    }

    fn reconcile(&mut self, id: HostId, listed: &[Listed]) {
        for finding in compare(self.host(id), listed) {
            match finding {
                Finding::Arrived(instance) => self.arrive(id, instance),
                Finding::Left(instance) => self.leave(id, &instance),
                Finding::Stranger(entry) => self.add_guest(id, Guest::stranger(entry)),
                Finding::Redescribed(entry) => {
                    self.remove_guest(id, &entry.id);
                    self.add_guest(id, Guest::stranger(&entry));
                }
                Finding::NotResized(entry) => self.undo_resize(id, entry),
                Finding::Relabelled(entry) => {
                    // It makes no room, so it must void no refusal.
                    self.fleet.host_mut(id).relabel(entry);
                    if self.host(id).leased.is_some() {
                        self.fleet.touch(id, Change::Usage);
                    }
                    continue;
                }
                Finding::Built(instance) => {
                    self.fleet.host_mut(id).note_built(instance);
                    self.tell_of_guest(EventKind::Active, id, instance, "its host lists it");
                    continue;
                }
            }
            self.note_change(id, Change::Usage);
        }
    }

    /// Confirms a claim. If it is a move's, the move is over, and the source's room is free.
    fn arrive(&mut self, id: HostId, instance: &str) {
        if self.host(id).guest(instance).is_some_and(Guest::is_arriving) {
            for left in HostIds::from_slice(self.fleet.homes(instance)).into_iter().filter(|&home| home != id)
            {
                self.remove_guest(left, instance);
            }
        }
        self.fleet.host_mut(id).confirm(instance);
        if let Some(details) = self.host(id).guest(instance).and_then(|guest| guest.details.clone()) {
            self.note_built_image(&details);
        }
    }

    /// Gives a claim the size and the flavor that its guest really has, so that a later move makes room for those.
    fn undo_resize(&mut self, id: HostId, entry: &Listed) {
        let Some(mut guest) = self.fleet.remove_guest(id, &entry.id) else { return };
        self.refund_project(id, &guest);
        let (size, claimed) = (size_of(&entry.details).cloned(), guest.details.as_deref().cloned());
        guest.details =
            Some(Arc::new(Details { size: size.unwrap_or_default(), ..claimed.unwrap_or_default() }));
        let flavor = Booked::of(entry.booking.as_ref()).flavor;
        guest.booking = Booked { flavor, ..Booked::of(guest.booking.as_ref()) }.pack();
        self.charge_project(id, &guest);
        self.fleet.add_guest(id, guest);
        self.tell_of_guest(EventKind::Failed, id, &entry.id, "its host could not resize it");
    }

    /// A report can overtake the notice of a failed build, so an instance that was never built is not gone.
    fn leave(&mut self, id: HostId, instance: &str) {
        if self.is_deleting(instance) {
            self.lose_guest(id, instance, "it was deleted");
        } else if self.host(id).guest(instance).is_some_and(Guest::is_unbuilt) {
            self.fail_guest(id, instance, "the host stopped listing it before it was built");
        } else {
            self.lose_guest(id, instance, "its host no longer lists it");
        }
    }

    /// A host that lists nothing gives no evidence, so its own figures take over after a time.
    /// Strangers go at once: only the list vouched for them.
    fn lapse_settled(&mut self, id: HostId) {
        let guests = self.host(id).guests.iter();
        let settled: Vec<Name> = guests
            // Its lease says when it goes.
            .filter(|guest| guest.lease_id().is_none() || self.host(id).is_deleting(guest))
            .filter(|guest| {
                guest.claim.is_none_or(|claim| self.has_passed(self.rules.settle_time, claim.made_at))
            })
            .map(|guest| guest.id.clone())
            .collect();
        for instance in settled {
            // Otherwise nothing says that it has stopped running.
            match self.is_deleting(&instance) {
                true => self.lose_guest(id, &instance, "it was deleted"),
                false => self.remove_guest(id, &instance),
            }
        }
    }
}

/// Where a report gives only what is free, the most that was ever free stands in for the total.
/// Otherwise a running guest would count twice: in the figure, and as a claim.
fn recall_total(new: &mut Option<Gauge>, last: Option<Gauge>) {
    if let (Some(new), Some(last)) = (new, last)
        && new.free_only
    {
        let free = new.total - new.used;
        new.total = new.total.max(last.total);
        new.used = new.total - free;
    }
}

fn size_of(details: &Option<Arc<Details>>) -> Option<&Resources> {
    details.as_ref().map(|details| &details.size)
}

/// Holds the host's guests against the report's list, which is sorted by id.
fn compare<'a>(host: &Host, listed: &'a [Listed]) -> Vec<Finding<'a>> {
    let mut findings = Vec::new();
    let mut is_known = vec![false; listed.len()];
    for guest in &host.guests {
        let Ok(at) = listed.binary_search_by(|entry| entry.id.cmp(&guest.id)) else {
            findings.extend(guest.confirmed.then(|| Finding::Left(guest.id.clone())));
            continue;
        };
        let entry = &listed[at];
        is_known[at] = true;
        if !guest.confirmed {
            findings.push(Finding::Arrived(&entry.id));
        } else if let Some(listed) =
            entry.details.as_ref().filter(|_| guest.claim.is_none() && entry.details != guest.details)
        {
            // Its group may be known from a request, and not to its host.
            let details =
                Details { group: listed.group.clone().or(guest.group().cloned()), ..Details::clone(listed) };
            if guest.details.as_deref() != Some(&details) {
                findings.push(Finding::Redescribed(Listed {
                    id: entry.id.clone(),
                    details: Some(details.into()),
                    booking: guest.booking.clone(),
                    status: guest.status.clone(),
                    resize_failed: false,
                }));
            }
        }
        if entry.resize_failed
            && guest.claim.is_some()
            && entry.details.is_some()
            && size_of(&entry.details) != size_of(&guest.details)
        {
            findings.push(Finding::NotResized(entry));
        }
        if !guest.is_labelled_as(entry) {
            findings.push(Finding::Relabelled(entry));
        }
        if guest.is_unbuilt() && !entry.status.as_ref().is_some_and(Status::is_building) {
            findings.push(Finding::Built(&entry.id));
        }
    }
    let strangers = listed.iter().zip(is_known).filter(|(_, is_known)| !is_known);
    findings.extend(strangers.map(|(entry, _)| Finding::Stranger(entry)));
    findings
}
