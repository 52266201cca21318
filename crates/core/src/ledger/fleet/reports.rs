//! Takes in a host's reported figures, and compares its list with its guests.

use std::sync::Arc;

use super::{Change, Fleet, Host, HostId};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Now, Rules};
use crate::model::{
    Gauge, Heartbeat, InstanceSpec, Listed, Name, NodeReport, Profile, Readings, Resources, Status,
};

/// What a report's list shows about one instance.
pub enum ListChange<'a> {
    /// It is claimed, and listed for the first time.
    Arrived(&'a Name),
    /// It was listed, and no longer is.
    Left(Name),
    /// It is not claimed, and is listed for the first time.
    Adopted(&'a Listed),
    /// It is not claimed, and the list says something new of it.
    Redescribed(Listed),
    /// It is claimed with the size of a resize, and has kept another.
    NotResized(&'a Listed),
    /// Its state, its addresses or its names have changed.
    Relabelled(&'a Listed),
    /// It is claimed, and for the first time is listed as anything but `building`.
    Built(&'a Name),
}

/// A host's state before a report that counted.
pub struct Heard {
    pub was_silent: bool,
    pub was_down: bool,
    /// The report changed the host's figures, profile or liveness.
    pub has_changed: bool,
}

impl Fleet {
    /// Takes the figures out of a report, and leaves its list. Returns `None` if the report is stale.
    pub fn take_figures(
        &mut self,
        id: HostId,
        report: &mut NodeReport,
        rules: &Rules,
        now: Now,
    ) -> Option<Heard> {
        let host = self.host_mut(id);
        let is_stale =
            report.sequence.zip(host.last_sequence(rules, now)).is_some_and(|(new, last)| new < last);
        if is_stale && !Sabotage::StaleReports.is_on() {
            return None;
        }
        let (was_silent, was_down) = (host.silent, host.profile.forced_down);
        host.heard_at = now.tick;
        (host.sequence, host.whole_sequence) = (report.sequence, None);
        host.lists_instances = report.instances.is_some() || report.list_hash.is_some();
        recall_total(&mut report.readings.memory_mb, host.readings.memory_mb);
        recall_total(&mut report.readings.disk_gb, host.readings.disk_gb);
        host.recall_device_totals(&mut report.readings.topology);

        let mut change = None;
        if host.silent || host.readings != report.readings {
            (host.silent, host.closed) = (false, false);
            if let Some(down) = &mut host.declared_down {
                down.has_returned = true;
            }
            std::mem::swap(&mut host.readings, &mut report.readings);
            host.forget_topology_use();
            change = Some(Change::Usage);
        }
        let node = report.node.take().or_else(|| host.node.clone());
        if host.node != node || host.profile != report.profile {
            host.node = node;
            std::mem::swap(&mut host.profile, &mut report.profile);
            change = Some(Change::Profile);
        }
        if let Some(change) = change {
            self.changes.push(id, change);
        }
        Some(Heard { was_silent, was_down, has_changed: change.is_some() })
    }

    /// The report that a heartbeat stands for, unless the ledger lacks it. Its list is left out.
    pub fn report_behind(&self, id: HostId, heartbeat: Heartbeat) -> Option<NodeReport> {
        let host = self.host(id);
        // A node whose counter has restarted may give a new report the number of an old one.
        let has_restarted = Some(heartbeat.sequence) < host.sequence;
        if host.closed || has_restarted || host.whole_sequence.or(host.sequence) != Some(heartbeat.since) {
            return None;
        }
        let mut readings = host.readings.clone();
        readings.metrics = heartbeat.metrics.unwrap_or(readings.metrics);
        Some(NodeReport {
            sequence: Some(heartbeat.sequence),
            profile: host.profile.clone(),
            readings,
            list_hash: host.lists_instances.then_some(host.list_hash.unwrap_or_default()),
            ..NodeReport::default()
        })
    }

    pub fn note_heartbeat(&mut self, id: HostId, since: u64) {
        self.host_mut(id).whole_sequence = Some(since);
    }

    /// Whether the host's last list, if it came again, might change the ledger.
    pub fn needs_list(&self, id: HostId) -> bool {
        self.host(id).lists_instances && self.host(id).list_hash.is_none()
    }

    /// Takes in what an earlier epoch had last heard from a host, unless the host has reported since.
    pub fn inherit_figures(
        &mut self,
        id: HostId,
        sequence: Option<u64>,
        readings: &Readings,
        profile: Profile,
    ) {
        let host = self.host_mut(id);
        host.sequence = host.sequence.max(sequence);
        if host.closed && host.readings == Readings::default() {
            (host.readings, host.profile) = (readings.clone(), profile);
            host.forget_topology_use();
            self.changes.push(id, Change::Profile);
        }
    }

    pub fn known_list(&self, topic: &str, host: &str, node: Option<&str>) -> Option<u64> {
        self.host(self.find(topic, host, node)?).list_hash
    }

    pub fn remember_list(&mut self, id: HostId, hash: Option<u64>) {
        self.host_mut(id).list_hash = hash;
    }

    pub fn confirm(&mut self, id: HostId, instance: &str) {
        let host = self.host_mut(id);
        if let Some(mut guest) = host.remove(instance) {
            guest.note_listed();
            host.insert(guest);
        }
        self.changes.push(id, Change::Usage);
    }

    pub fn note_built(&mut self, id: HostId, instance: &str) {
        self.host_mut(id).note_built(instance);
    }

    pub fn relabel(&mut self, id: HostId, entry: &Listed) {
        self.host_mut(id).relabel(entry);
        // A suspended guest of a lease gives its memory back.
        if self.host(id).leased.is_some() {
            self.changes.push(id, Change::Usage);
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

fn size_of(spec: &Option<Arc<InstanceSpec>>) -> Option<&Resources> {
    spec.as_ref().map(|spec| &spec.size)
}

/// Holds the host's guests against the report's list, which is sorted by id.
pub fn compare_list<'a>(host: &Host, listed: &'a [Listed]) -> Vec<ListChange<'a>> {
    let mut changes = Vec::new();
    let mut is_known = vec![false; listed.len()];
    for guest in &host.guests {
        let Ok(at) = listed.binary_search_by(|entry| entry.id.cmp(&guest.id)) else {
            changes.extend(guest.is_listed().then(|| ListChange::Left(guest.id.clone())));
            continue;
        };
        let entry = &listed[at];
        is_known[at] = true;
        if !guest.is_listed() {
            changes.push(ListChange::Arrived(&entry.id));
        } else if let Some(listed) = entry.spec.as_ref()
            && guest.claim.is_none()
            && (entry.spec != guest.spec || entry.assignment != guest.assignment)
        {
            // Its group may be known from a request, and not to its host.
            let spec = InstanceSpec {
                group: listed.group.clone().or(guest.group().cloned()),
                ..InstanceSpec::clone(listed)
            };
            if guest.spec.as_deref() != Some(&spec) || entry.assignment != guest.assignment {
                changes.push(ListChange::Redescribed(Listed {
                    id: entry.id.clone(),
                    spec: Some(spec.into()),
                    assignment: entry.assignment.clone(),
                    labels: guest.labels.clone(),
                    status: guest.status.clone(),
                    ..Listed::default()
                }));
            }
        }
        if entry.resize_failed
            && guest.claim.is_some()
            && entry.spec.is_some()
            && size_of(&entry.spec) != size_of(&guest.spec)
        {
            changes.push(ListChange::NotResized(entry));
        }
        if !guest.is_labelled_as(entry) {
            changes.push(ListChange::Relabelled(entry));
        }
        if guest.is_unbuilt() && !entry.status.as_ref().is_some_and(Status::is_building) {
            changes.push(ListChange::Built(&entry.id));
        }
    }
    let unclaimed = listed.iter().zip(is_known).filter(|(_, is_known)| !is_known);
    changes.extend(unclaimed.map(|(entry, _)| ListChange::Adopted(entry)));
    changes
}
