//! Ends the guests of a lease that was lost with the journal, by the end that their hosts were told.
//!
//! The lease may yet be imported, and a host may have missed its extension. So at that end a guest is
//! only stopped, and it is destroyed a grace period later.

use std::collections::BTreeMap;

use super::LeaseSettings;
use super::transaction::Transaction;
use crate::api::UpdateLease;
use crate::ledger::calendar::Lease;
use crate::ledger::leases::{HostAction, HostCommand, ListedGuest};
use crate::ledger::{EventKind, HostId, Ledger};
use crate::model::lease::Seconds;
use crate::model::{Name, Status};
use crate::wire::lease::Moment;

impl Transaction<'_> {
    /// Tells a lease's hosts of its end, if it has instances and that end is news.
    pub fn tell_hosts_of_end(&mut self, plan: &Lease) {
        let (Some(hosts), Some(last)) = (plan.hosts(), plan.runs.last()) else { return };
        let Some(record) = self.rules.lease_record(plan.id).cloned() else { return };
        let work_left_s = || plan.terms.duration_s - plan.worked_by(Seconds::MAX);
        let end = plan.planned_stop().unwrap_or_else(|| last.stop + work_left_s());
        if record.status.told_end == Some(end) {
            return;
        }
        let ledger = self.ledger();
        let mut commands = self.commands_wherever(&record, hosts, HostAction::SetEnd(end));
        commands.retain(|command| ledger.host(command.host).profile.keeps_lease_ends);
        if !commands.is_empty() {
            self.revision.host_commands.append(&mut commands);
            self.amend(plan.id, |it| {
                (it.told_end, it.furthest_end) = (Some(end), it.furthest_end.max(Some(end)))
            });
        }
    }

    /// Extends again the leases that were imported from a backup older than their extension.
    pub fn restore_extensions(&mut self) {
        let mut ends = BTreeMap::new();
        for (record, end) in self.ledger().leases().lost_extensions() {
            let furthest = ends.entry(record.status.number).or_insert(end);
            *furthest = end.max(*furthest);
        }
        for (number, end) in ends {
            self.amend(number, |status| status.furthest_end = Some(end));
            let Some(plan) = self.calendar.lease(number).filter(|_| end > self.now) else { continue };
            let Some(stop) = plan.planned_stop().filter(|&stop| stop < end) else { continue };
            let change = UpdateLease { extend_by: Some(end - stop), ..UpdateLease::default() };
            if let Err(error) = self.update(number, &change) {
                let reason =
                    format!("its extension to {} was lost with the journal: {}", Moment(end), error.reason);
                self.explain(number, EventKind::LeaseEnding, &reason);
            }
        }
    }
}

/// What is due to be done to the guests of lost leases.
pub fn overdue(now: Seconds, ledger: &Ledger, settings: &LeaseSettings) -> Vec<HostCommand> {
    let leases = ledger.leases();
    let mut ends: BTreeMap<&Name, Option<Seconds>> = BTreeMap::new();
    for (_, guest) in leases.guests_of_lost_leases() {
        let end = ends.entry(&guest.lease_id).or_default();
        *end = guest.ends_at.max(*end);
    }
    // A lease is lost only as an epoch begins, and no jump in time can hasten the ticks since then.
    let has_waited = ledger.tick() >= settings.grace_time;
    let is_time_sure = ledger.tick().saturating_sub(leases.clock().skipped_at) >= settings.grace_time;
    let command = |(host, ListedGuest { id, lease_id, .. }): (HostId, &ListedGuest)| {
        let guest = ledger.host(host).guest(id).filter(|guest| guest.claim.is_none())?;
        let is_off = matches!(guest.status.as_ref().and_then(Status::state), Some("stopped" | "suspended"));
        let action = match ends[lease_id] {
            Some(end) if is_time_sure && now >= end + Seconds::from(settings.grace_time) => HostAction::Stop,
            Some(end) if now >= end && !is_off => HostAction::PowerOff,
            None if has_waited && !is_off => HostAction::PowerOff,
            _ => return None,
        };
        Some(HostCommand { lease_id: lease_id.clone(), instance: id.clone(), host, action })
    };
    leases.guests_of_lost_leases().filter_map(command).collect()
}
