//! Turns the scheduler's steps into commands for hosts, and events for owners.

use std::collections::BTreeSet;

use super::transaction::{Transaction, derived_id};
use crate::lease::{Action, Step};
use crate::ledger::EventKind;
use crate::ledger::calendar::Payload;
use crate::ledger::leases::{HostAction, HostCommand, LeaseRecord, host_id};
use crate::model::Name;
use crate::model::lease::{Fate, HostNumber, LeaseId};
use crate::wire::lease;

impl Transaction<'_> {
    /// `None` if the lease has no owner to tell.
    pub fn follow(&mut self, Step { at, lease: number, action }: Step) -> Option<()> {
        use EventKind::*;
        let until = |time| format!("it runs until {}", lease::Moment(time));
        if matches!(action, Action::Start { .. }) {
            self.name_instances(number)?;
        }
        let record = self.rules.lease_record(number)?.clone();
        match action {
            Action::FetchImage { hosts, shared: false, .. } => {
                let lease_id = &record.spec.id;
                let fetch = |host| HostCommand {
                    lease_id: lease_id.clone(),
                    instance: Name::default(),
                    host,
                    action: HostAction::Fetch,
                };
                self.revision
                    .host_commands
                    .extend(BTreeSet::from_iter(hosts).into_iter().map(host_id).map(fetch));
            }
            Action::Start { hosts, until: stop } => {
                self.send(&record, &hosts, HostAction::Start);
                self.tell(number, LeaseStarted, until(stop));
            }
            Action::Suspend { hosts, .. } => {
                self.send(&record, &hosts, HostAction::Suspend);
                self.tell(number, LeaseSuspended, "another lease needs its room");
            }
            Action::Resume { hosts, .. } => {
                self.send(&record, &hosts, HostAction::Resume);
                if record.status.is_pinned {
                    self.amend(number, |status| (status.is_pinned, status.reason) = (false, None));
                }
            }
            Action::Resumed { until: stop, .. } => self.tell(number, LeaseResumed, until(stop)),
            Action::Migrate { payload: Payload::Memory, moves, .. } => {
                for it in moves {
                    let (lease_id, instance) =
                        (record.spec.id.clone(), record.status.instances.get(it.vm as usize)?.clone());
                    // An earlier move has yet to end. The lease will then resume wherever that leaves it.
                    if record.moving.contains_key(&instance) || self.ledger().is_moving(&instance) {
                        continue;
                    }
                    let (host, action) = (host_id(it.from), HostAction::MigrateTo(host_id(it.to)));
                    self.revision.host_commands.push(HostCommand { lease_id, instance, host, action });
                }
            }
            Action::Stop { hosts, .. } => self.stop(&record, &hosts),
            Action::Kill { hosts } => {
                self.amend(number, |status| status.is_pinned = false);
                self.stop(&record, &hosts);
                if self.calendar.lease(number)?.ended.is_none() {
                    self.explain(
                        number,
                        LeaseRequeued,
                        "its instances were destroyed, and it is to start again",
                    );
                }
            }
            Action::Moved { start, .. } => {
                self.explain(
                    number,
                    LeaseMoved,
                    &format!("it has a new plan, from {}", lease::Moment(start)),
                );
            }
            Action::End(fate) => {
                self.spare(&record, &[]);
                self.amend(number, |status| {
                    (status.ended_at, status.reason, status.is_at_risk) = (Some(at), None, false)
                });
                let is_spared = record.status.grace.as_ref().is_some_and(|it| !it.guests.is_empty());
                match fate {
                    Fate::Done if is_spared => {
                        let reason = format!(
                            "the zone's time jumped past its end; its instances are destroyed {} s later",
                            self.settings.grace_time
                        );
                        self.explain(number, LeaseEnded, &reason);
                    }
                    Fate::Failed(failure) => self.explain(number, LeaseFailed, &failure.to_string()),
                    Fate::Cancelled => self.tell(number, LeaseEnded, "it was cancelled"),
                    _ => self.tell(number, LeaseEnded, "it is done"),
                }
            }
            // A disk travels with its guest.
            Action::FetchImage { .. } | Action::Migrate { .. } | Action::Suspended => {}
        }
        Some(())
    }

    /// The first start uses the caller's ids, unless they have been taken since.
    fn name_instances(&mut self, number: LeaseId) -> Option<()> {
        let LeaseRecord { spec, status, .. } = self.rules.lease_record(number)?.clone();
        let view = self.ledger().view();
        let mut instances = status.instances;
        for (index, id) in instances.iter_mut().enumerate() {
            let mut is_used = status.starts > 0;
            while std::mem::take(&mut is_used)
                || view.homes(id).next().is_some()
                || !self.started.insert(id.clone())
            {
                *id = derived_id(&format!("{} {index} {id}", spec.id));
            }
        }
        self.amend(number, |it| {
            (it.instances, it.starts) = (instances, it.starts.saturating_add(1));
            (it.reason, it.is_at_risk, it.is_pinned, it.told_end) = Default::default();
        });
        Some(())
    }

    pub fn send(&mut self, record: &LeaseRecord, hosts: &[HostNumber], action: HostAction) {
        for (instance, &host) in record.status.instances.iter().zip(hosts) {
            let (lease_id, instance) = (record.spec.id.clone(), instance.clone());
            self.revision.host_commands.push(HostCommand { lease_id, instance, host: host_id(host), action });
        }
    }

    fn stop(&mut self, record: &LeaseRecord, hosts: &[HostNumber]) {
        if !self.spare(record, hosts) {
            let mut stops = self.commands_wherever(record, hosts, HostAction::Stop);
            self.revision.host_commands.append(&mut stops);
        }
    }

    /// A guest whose migration has not ended, or has failed, is not only where the calendar has it.
    pub fn commands_wherever(
        &self,
        record: &LeaseRecord,
        hosts: &[HostNumber],
        action: HostAction,
    ) -> Vec<HostCommand> {
        let (view, mut commands) = (self.ledger().view(), Vec::new());
        for (instance, &planned) in record.status.instances.iter().zip(hosts) {
            for host in BTreeSet::from_iter(view.homes(instance).chain([host_id(planned)])) {
                let (lease_id, instance) = (record.spec.id.clone(), instance.clone());
                commands.push(HostCommand { lease_id, instance, host, action });
            }
        }
        commands
    }
}
