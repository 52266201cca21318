//! A change to the leases.
//!
//! The scheduler does not run here, since a verdict may not depend on a worker's settings or clock.
//! A revision brings the new records. It holds if no other came first, if no plain instance has
//! taken what it counted on, and if it keeps quotas and the rules of server groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GroupRule, HostAction, HostCommand, LeaseRecord, LeaseSpec, LeaseStatus, Leases, host_id};
use crate::ledger::calendar::{Changes, Lease};
use crate::ledger::fleet::Fleet;
use crate::ledger::{EventKind, HostId, Peers, Position, Quota, Refused, Rules};
use crate::model::lease::LeaseId;
use crate::model::{GroupKey, Name, RequestKey, is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revision {
    /// Where the leases had last been revised when it was planned.
    pub after: Position,
    /// The ledger that it was planned on. Format 1 does not say, and has no spot instances.
    #[serde(skip_serializing_if = "is_default")]
    pub planned_at: Position,
    #[serde(skip_serializing_if = "is_default")]
    pub receipt: Option<Receipt>,
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Option<Changes>,
    /// A new lease. Only format 1 has a quota here, under which all its project's leases counted at once.
    #[serde(skip_serializing_if = "is_default")]
    pub signed: Option<(Arc<LeaseSpec>, Option<Quota>)>,
    /// The limits of the projects that it planned for.
    #[serde(skip_serializing_if = "is_default")]
    pub quotas: Vec<(Name, Quota)>,
    /// The new lease holds only under the policy that its server group has.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_group_policy: bool,
    /// It claims room, and holds only if none of those hosts has been declared down. Format 1 never says so.
    #[serde(skip_serializing_if = "is_default")]
    pub heeds_host_down: bool,
    #[serde(skip_serializing_if = "is_default", rename = "standings")]
    pub statuses: Vec<(Name, LeaseStatus)>,
    #[serde(skip_serializing_if = "is_default")]
    pub forgotten: Vec<Name>,
    /// Where the plain members were of the server groups that it planned for.
    #[serde(skip_serializing_if = "is_default")]
    pub peers: Vec<(GroupKey, Peers)>,
    /// The rules of those groups that it was planned under.
    #[serde(skip_serializing_if = "is_default")]
    pub group_rules: Vec<(GroupKey, GroupRule)>,
    /// Those of its hosts whose disks are shared storage, and are not checked.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_disks: Vec<HostId>,
    #[serde(skip_serializing_if = "is_default", rename = "errands")]
    pub host_commands: Vec<HostCommand>,
    #[serde(skip_serializing_if = "is_default")]
    pub news: Vec<LeaseEvent>,
}

/// The call that a revision answers. It gets an outcome, so that a redelivery changes nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub request: RequestKey,
    /// See [`crate::ledger::Decision::follows`].
    pub follows: Option<Position>,
    pub refused: Option<Refused>,
}

/// What a lease's owner is to be told.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseEvent {
    pub lease_id: Name,
    pub kind: EventKind,
    pub reason: String,
}

impl Revision {
    /// Whether it leaves the leases as they are.
    pub fn is_idle(&self) -> bool {
        self.changes.is_none() && self.statuses.is_empty() && self.host_commands.is_empty()
    }
}

impl Leases {
    /// Whether the leases and the fleet are still as the revision found them.
    pub(in crate::ledger) fn is_as_planned(&self, revision: &Revision, fleet: &Fleet) -> bool {
        let is_known = |host: &mut HostId| fleet.has(*host);
        let can_be_run = |command: &HostCommand| {
            command.clone().hosts_mut().all(is_known)
                && (command.action != HostAction::Start || fleet.homes(&command.instance).is_empty())
        };
        let claims_dead_host = |command: &HostCommand| {
            command.claimed_host().is_some_and(|id| fleet.host(id).is_declared_down())
        };
        let plans = revision.changes.iter().flat_map(Changes::leases).filter_map(|(_, plan)| plan);
        revision.after == self.revised_at
            && revision.peers.iter().all(|(group, peers)| fleet.plain_peers(group) == *peers)
            && revision.host_commands.iter().all(can_be_run)
            && !(revision.heeds_host_down && revision.host_commands.iter().any(claims_dead_host))
            && revision.statuses.iter().all(|(_, it)| it.clone().hosts_mut().all(is_known))
            && plans.flat_map(Lease::named_hosts).all(|host| fleet.has(host_id(host)))
            && self.keeps_group_rules(revision, fleet)
    }

    /// The leases that have not ended or that a revision changes, under their numbers before it and after it.
    pub(super) fn specs_with<'a>(&'a self, revision: &'a Revision) -> BTreeMap<LeaseId, &'a LeaseSpec> {
        let signed = revision.signed.as_ref().map(|(spec, _)| spec);
        let known = self.live().map(|(_, record)| (record.status.number, &*record.spec));
        let revised = revision.statuses.iter().filter_map(|(id, status)| {
            let spec = signed.filter(|it| it.id == *id).or(self.get(id).map(|it| &it.spec))?;
            Some((status.number, &**spec))
        });
        known.chain(revised).collect()
    }

    /// Applies the calendar's changes, unless they need room that is gone.
    pub(in crate::ledger) fn adopt_plans(
        &mut self,
        revision: &Revision,
        fleet: &mut Fleet,
        rules: &Rules,
    ) -> bool {
        let Some(changes) = &revision.changes else { return true };
        let hosts: Vec<HostId> = self.calendar.hosts_touched_by(changes).into_iter().map(host_id).collect();
        let mark = self.calendar.mark();
        if self.calendar.apply(changes).is_err() || !self.has_room_for_peaks(&hosts, revision, fleet, rules) {
            self.calendar.roll_back(mark);
            return false;
        }
        self.calendar.commit(mark);
        self.copy_peaks(hosts, fleet);
        true
    }

    pub(in crate::ledger) fn adopt_statuses(&mut self, revision: &Revision, position: Position) {
        self.revised_at = position;
        for (id, status) in revision.statuses.iter().cloned() {
            let old = self.remove(&id);
            let is_same_start =
                |old: &&LeaseRecord| old.status.number == status.number && old.status.starts == status.starts;
            let unbuilt_on = old.as_ref().filter(is_same_start).and_then(|old| old.unbuilt_on);
            let moving = old.as_ref().map(|old| old.moving.clone()).unwrap_or_default();
            let signed = revision.signed.as_ref().map(|(spec, _)| spec.clone()).filter(|it| it.id == id);
            let Some(mut spec) = signed.or(old.map(|old| old.spec)) else { continue };
            if status.ended_at.is_some() && status.grace.is_none() {
                Arc::make_mut(&mut spec).launch = None;
            }
            self.insert(LeaseRecord { spec, status, unbuilt_on, moving });
        }
        // A plan may change though the status does not.
        for (number, _) in revision.changes.iter().flat_map(Changes::leases) {
            if let Some(record) = self.id_of(number).cloned().and_then(|id| self.remove(&id)) {
                self.insert(record);
            }
        }
    }

    pub(in crate::ledger) fn queue_command(&mut self, command: &HostCommand, position: Position) {
        if command.action == HostAction::Suspend {
            // A resume that waits for its guest to arrive would otherwise be cast after its time.
            self.host_commands
                .retain(|_, it| it.action != HostAction::Resume || it.instance != command.instance);
        }
        self.host_commands.insert(position, command.clone());
    }
}
