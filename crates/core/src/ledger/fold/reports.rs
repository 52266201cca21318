//! Folds in a host's report, or its silence: what that says of the host, and of the claims on it.

use crate::ledger::fleet::{ListChange, compare_list};
use crate::ledger::unreleased::ReleaseKey;
use crate::ledger::{Epoch, EventKind, Guest, Host, HostId, Ledger};
use crate::model::{COMPUTE, Heartbeat, Listed, Name, NodeReport, Report, scoped_id};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the zone has its limit of {0} hosts; raise max_hosts")]
pub struct TooManyHosts(u32);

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
        self.follow_moves_of_leases();
        Ok(())
    }

    /// Returns whether the host should be asked for a whole report. No verdict may rest on that answer, since a
    /// ledger from a snapshot does not know which lists it has had.
    pub fn apply_heartbeat(&mut self, heartbeat: Heartbeat) -> bool {
        self.position += 1;
        let since = heartbeat.since;
        let Some(id) = self.fleet.find(COMPUTE, &heartbeat.host, None) else { return true };
        let Some(report) = self.fleet.report_behind(id, heartbeat) else { return true };
        let needs_list = self.fleet.needs_list(id);
        self.apply_node(id, report);
        self.fleet.note_heartbeat(id, since);
        if needs_list {
            self.fleet.remember_list(id, None);
        }
        self.follow_moves_of_leases();
        needs_list
    }

    /// A new node of a disabled host is disabled too.
    pub(super) fn add_host(&mut self, mut host: Host) -> HostId {
        host.disabled_for = self.fleet_config.disabled_for(&host.name).cloned();
        self.fleet.add_host(host)
    }

    /// A host may also cease to be silent, if `service_down_time` is raised.
    pub(in crate::ledger) fn note_silence(&mut self) {
        for id in self.fleet.ids() {
            let host = self.host(id);
            if host.profile.mirrored.is_some() {
                // Its heartbeats go to Nova.
                continue;
            }
            let silent = host.closed || self.now().has_passed(self.rules.service_down_time, host.heard_at());
            if self.is_first_missed(host) {
                self.tell_of_host(EventKind::HostSilent, id, "it has not reported since the journal's break");
                continue;
            }
            if silent == host.silent {
                continue;
            }
            // A host that said that it was going down is not missed.
            match (host.profile.forced_down, silent) {
                (true, _) => {}
                (false, true) => self.tell_of_host(EventKind::HostSilent, id, "it has stopped reporting"),
                (false, false) => self.tell_of_host(EventKind::HostUp, id, "service_down_time was raised"),
            }
            self.fleet.set_silent(id, silent);
        }
    }

    fn apply_node(&mut self, id: HostId, mut report: NodeReport) {
        let now = self.now();
        let Some(heard) = self.fleet.take_figures(id, &mut report, &self.rules, now) else { return };
        if heard.was_silent {
            self.moves.restart_waits(&self.fleet.host(id).name, now.tick);
        }
        if heard.has_changed {
            self.loosen();
            let is_down = self.host(id).profile.forced_down;
            if is_down && !heard.was_down {
                self.tell_of_host(EventKind::HostDown, id, "it reported that it is down");
            } else if !is_down && (heard.was_down || heard.was_silent) {
                self.tell_of_host(EventKind::HostUp, id, "it reported");
            }
        }
        self.drop_earlier_stays(id, &mut report);
        match (&report.instances, report.list_hash) {
            (Some(listed), _) => self.reconcile(id, listed),
            (None, Some(_)) => {}
            (None, None) => self.lapse_settled(id),
        }
        for instance in self.fleet.age_deletions(id, heard.was_silent, self.rules.settle_time, now) {
            self.lapse_deleted(id, &instance);
        }
        self.fleet.remember_list(id, report.list_hash);
    }

    /// A host that lists a guest before it has heard of the move that brings it speaks of an earlier stay.
    fn drop_earlier_stays(&self, id: HostId, report: &mut NodeReport) {
        let Some((heard, listed)) = report.position.zip(report.instances.as_mut()) else { return };
        let is_later = |position| heard < position && Epoch::of(heard) == Epoch::of(position);
        for guest in self.host(id).guests().iter().filter(|guest| !guest.is_listed()) {
            if guest.claim.is_some_and(|claim| claim.is_move && is_later(claim.position))
                && let Ok(at) = listed.binary_search_by(|entry| entry.id.cmp(&guest.id))
            {
                listed.remove(at);
                // The same list may come again, and then be true.
                report.list_hash = None;
            }
        }
    }

    fn reconcile(&mut self, id: HostId, listed: &[Listed]) {
        for change in compare_list(self.host(id), listed) {
            // These two make no room, so they must void no refusal.
            if !matches!(change, ListChange::Relabelled(_) | ListChange::Built(_)) {
                self.loosen();
            }
            match change {
                ListChange::Arrived(instance) => self.arrive(id, instance),
                ListChange::Left(instance) => self.leave(id, &instance),
                ListChange::Adopted(entry) if self.is_failed_build(id, entry) => {}
                ListChange::Adopted(entry) if self.is_evacuated_from(id, &entry.id) => {}
                ListChange::Adopted(entry) => {
                    // A host may list a failed build for a while, but a lost instance has been found.
                    if self.failed.get(&entry.id).is_some_and(|it| it.is_lost()) {
                        self.failed.forget(&entry.id);
                    }
                    self.fleet.add_guest(id, Guest::adopted(entry));
                }
                ListChange::Redescribed(entry) => {
                    self.remove_guest(id, &entry.id);
                    self.fleet.add_guest(id, Guest::adopted(&entry));
                }
                ListChange::NotResized(entry) => self.undo_resize(id, entry),
                ListChange::Relabelled(entry) => self.relabel(id, entry),
                ListChange::Built(instance) => {
                    self.fleet.note_built(id, instance);
                    self.failed.end_evacuation(instance);
                    self.tell_of_guest(EventKind::Active, id, instance, "its host lists it");
                }
            }
        }
        self.leases.note_list(id, listed);
    }

    fn relabel(&mut self, id: HostId, entry: &Listed) {
        let has_crashed = |ledger: &Self| ledger.host(id).guest(&entry.id).is_some_and(Guest::has_crashed);
        let had_crashed = has_crashed(self);
        self.fleet.relabel(id, entry);
        if has_crashed(self) && !had_crashed {
            self.tell_of_guest(EventKind::Crashed, id, &entry.id, "its host lists it as crashed");
        }
    }

    /// A report may be older than the notice of a failure. Were its entry adopted, it would pass for the
    /// instance's home, and hide the loss of a later attempt.
    fn is_failed_build(&self, id: HostId, entry: &Listed) -> bool {
        entry.status.as_ref().is_some_and(|status| status.is_building())
            && self.unreleased.contains(ReleaseKey::of_failed(&entry.id, &self.host(id).name))
    }

    /// Confirms a claim. If it is a move's, the move is over, and the source's room is free.
    pub(super) fn arrive(&mut self, id: HostId, instance: &str) {
        if self.host(id).guest(instance).is_some_and(Guest::is_arriving) {
            self.note_arrival(id, instance);
        }
        self.fleet.confirm(id, instance);
        if let Some(spec) = self.host(id).guest(instance).and_then(|guest| guest.spec.clone()) {
            self.fleet.set_penalties(self.build_failures.note_success(&spec));
        }
    }

    /// A report can overtake the notice of a failed build, so an instance that was never built is not gone.
    pub(super) fn leave(&mut self, id: HostId, instance: &str) {
        if self.is_deleting(instance) {
            self.lose_guest(id, instance, "it was deleted");
        } else if self.host(id).guest(instance).is_some_and(Guest::is_unbuilt) {
            self.drop_unbuilt(id, instance);
        } else {
            self.lose_guest(id, instance, "its host no longer lists it");
        }
    }

    /// A host that lists nothing gives no evidence, so its own figures take over after a time.
    /// Adopted guests go at once, since only the list showed that they exist.
    fn lapse_settled(&mut self, id: HostId) {
        let guests = self.host(id).guests().iter();
        let settled: Vec<Name> = guests
            // Its lease says when it goes.
            .filter(|guest| guest.lease_id().is_none() || self.host(id).is_deleting(guest))
            .filter(|guest| match self.evictions.get(id, &guest.id) {
                Some(_) => self.has_victim_lapsed(id, &guest.id),
                None => guest
                    .claim
                    .is_none_or(|claim| self.now().has_passed(self.rules.settle_time, claim.made_at)),
            })
            .map(|guest| guest.id.clone())
            .collect();
        for instance in settled {
            // Otherwise nothing says that it has stopped running.
            match self.is_deleting(&instance) {
                true => self.lose_guest(id, &instance, "it was deleted"),
                false => {
                    self.forget_move_to(id, &instance);
                    self.failed.end_evacuation(&instance);
                    self.remove_guest(id, &instance);
                }
            }
        }
    }
}
