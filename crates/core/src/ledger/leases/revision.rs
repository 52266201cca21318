//! Judges and folds in a change to the leases.
//!
//! The scheduler does not run here, since a verdict may not depend on a worker's settings or clock.
//! A revision brings the new records. It holds if no other came first, if no plain instance has
//! taken what it counted on, and if it keeps the rules of server groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GroupRule, HostAction, HostCommand, LeaseRecord, LeaseSpec, LeaseStatus, host_id};
use crate::ledger::calendar::Changes;
use crate::ledger::host::Claim;
use crate::ledger::{
    Event, EventKind, Guest, Host, HostId, Intent, Ledger, Peers, Position, Quota, Refused, Verdict,
};
use crate::model::{Booked, Name, RequestKey, is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revision {
    /// Where the leases had last been revised when it was planned.
    pub after: Position,
    #[serde(skip_serializing_if = "is_default")]
    pub receipt: Option<Receipt>,
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Option<Changes>,
    /// A new lease, and the limits of its project that it was accepted under.
    #[serde(skip_serializing_if = "is_default")]
    pub signed: Option<(Arc<LeaseSpec>, Option<Quota>)>,
    /// The new lease holds only under the policy that its server group has.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_group_policy: bool,
    #[serde(skip_serializing_if = "is_default", rename = "standings")]
    pub statuses: Vec<(Name, LeaseStatus)>,
    #[serde(skip_serializing_if = "is_default")]
    pub forgotten: Vec<Name>,
    /// Where the plain members were of the server groups that it planned for.
    #[serde(skip_serializing_if = "is_default")]
    pub peers: Vec<(Name, Peers)>,
    /// The rules of those groups that it was planned under.
    #[serde(skip_serializing_if = "is_default")]
    pub group_rules: Vec<(Name, GroupRule)>,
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
    /// As for a decision.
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

impl Ledger {
    pub(in crate::ledger) fn revise(&mut self, revision: &Revision) -> Verdict {
        if revision.receipt.as_ref().is_some_and(|receipt| !self.awaits(receipt.request, receipt.follows)) {
            return Verdict::Repeat;
        }
        let group = revision.signed.as_ref().and_then(|(spec, _)| spec.request.group.as_ref());
        if revision.keeps_group_policy && group.is_some_and(|group| self.is_group_outdated(group)) {
            return Verdict::Lost;
        }
        if !self.is_as_planned(revision) || !self.adopt_plans(revision) {
            return Verdict::Lost;
        }
        if let Some(Receipt { request, refused, .. }) = revision.receipt.clone() {
            let position = self.position;
            self.outcomes.record(request, |outcome| {
                (outcome.position, outcome.intent, outcome.refused) =
                    (position, Intent::Errand, refused.map(Box::new));
            });
        }
        if !revision.is_idle() {
            (self.leases.revised_at, self.loosened_at) = (self.position, self.position);
            self.adopt_statuses(revision);
            revision.host_commands.iter().for_each(|host_command| self.assign(host_command));
            revision.news.iter().for_each(|news| self.tell_of_lease(news));
            revision.forgotten.iter().for_each(|id| _ = self.take_lease_record(id));
        }
        Verdict::Held
    }

    fn is_as_planned(&self, revision: &Revision) -> bool {
        let is_known = |host: &mut HostId| host.index() < self.hosts().len();
        let is_within_quota = |(spec, quota): &(Arc<LeaseSpec>, Option<Quota>)| {
            let limited = spec.usage().zip(*quota);
            limited.is_none_or(|((project, wanted), quota)| quota.check(self.usage(project), wanted).is_ok())
        };
        let can_be_run = |host_command: &HostCommand| {
            host_command.clone().hosts_mut().all(is_known)
                && (host_command.action != HostAction::Start
                    || self.fleet.homes(&host_command.instance).is_empty())
        };
        let mut plans = revision.changes.iter().flat_map(Changes::leases).filter_map(|(_, plan)| plan);
        !self.is_recovering()
            && revision.after == self.leases.revised_at
            && revision.signed.as_ref().is_none_or(is_within_quota)
            && revision.peers.iter().all(|(group, peers)| self.plain_peers(group) == *peers)
            && revision.host_commands.iter().all(can_be_run)
            && revision.statuses.iter().all(|(_, it)| it.clone().hosts_mut().all(is_known))
            && plans.all(|plan| self.knows_hosts_of(plan))
            && self.keeps_group_rules(revision)
    }

    /// Applies the calendar's changes, unless they need room that is gone.
    fn adopt_plans(&mut self, revision: &Revision) -> bool {
        let Some(changes) = &revision.changes else { return true };
        let hosts: BTreeSet<HostId> =
            self.leases.calendar.hosts_touched_by(changes).into_iter().map(host_id).collect();
        let mark = self.leases.calendar.mark();
        if self.leases.calendar.apply(changes).is_err()
            || !self.has_room_for_peaks(&hosts, &revision.shared_disks)
        {
            self.leases.calendar.roll_back(mark);
            return false;
        }
        self.leases.calendar.commit(mark);
        self.recount_peaks(hosts);
        true
    }

    fn adopt_statuses(&mut self, revision: &Revision) {
        if let Some(group) = revision.signed.as_ref().and_then(|(spec, _)| spec.request.group.as_ref()) {
            self.learn_group(group);
        }
        for (id, status) in revision.statuses.iter().cloned() {
            let old = self.take_lease_record(&id);
            let is_same_start =
                |old: &&LeaseRecord| old.status.number == status.number && old.status.starts == status.starts;
            let unbuilt_on = old.as_ref().filter(is_same_start).and_then(|old| old.unbuilt_on);
            let signed = revision.signed.as_ref().map(|(spec, _)| spec.clone()).filter(|it| it.id == id);
            let Some(mut spec) = signed.or(old.map(|old| old.spec)) else { continue };
            if status.ended_at.is_some() && status.grace.is_none() {
                Arc::make_mut(&mut spec).launch = None;
            }
            self.put_lease_record(LeaseRecord { spec, status, unbuilt_on });
        }
        // A plan may change though the standing does not.
        for (number, _) in revision.changes.iter().flat_map(Changes::leases) {
            if let Some(lease_record) =
                self.leases.id_of(number).cloned().and_then(|id| self.take_lease_record(&id))
            {
                self.put_lease_record(lease_record);
            }
        }
    }

    /// Queues a cast, and notes what it will do to the host's guests.
    fn assign(&mut self, host_command: &HostCommand) {
        self.position += 1;
        let HostCommand { instance, host, .. } = host_command;
        match host_command.action {
            HostAction::Start => self.lodge(host_command, *host, false),
            HostAction::MigrateTo(destination) if self.host(*host).guest(instance).is_some() => {
                self.lodge(host_command, destination, true);
            }
            // One that waits for its guest to arrive would otherwise be cast after its time.
            HostAction::Suspend => self
                .leases
                .host_commands
                .retain(|_, it| it.action != HostAction::Resume || it.instance != *instance),
            HostAction::Stop => self.note_deletion(*host, instance, self.position),
            HostAction::Fetch | HostAction::Resume | HostAction::MigrateTo(_) => {}
        }
        self.leases.host_commands.insert(self.position, host_command.clone());
    }

    fn lodge(&mut self, host_command: &HostCommand, host: HostId, is_move: bool) {
        let Some(LeaseRecord { spec, .. }) = self.leases.get(&host_command.lease_id) else { return };
        if self.host(host).guest(&host_command.instance).is_none() {
            let (request, position) = (RequestKey::default(), self.position);
            let claim = Claim { request, position, made_at: self.tick, attempt: 1, is_move, is_built: false };
            let guest =
                Guest::new(host_command.instance.clone(), Some(Arc::new(spec.details())), Some(claim), false);
            let guest = guest.labelled(spec.request.booking.clone(), None);
            self.forget_deletion(host, &host_command.instance);
            self.add_guest(host, guest);
        }
    }

    fn tell_of_lease(&mut self, news: &LeaseEvent) {
        let Some(LeaseRecord { spec, status, .. }) = self.leases.get(&news.lease_id) else { return };
        let booked = Booked { name: status.name.as_deref(), ..Booked::of(spec.request.booking.as_ref()) };
        self.tell(Event {
            reason: news.reason.clone().into(),
            lease_id: Some(spec.id.clone()),
            request_id: Some(spec.request_id.clone()),
            project: spec.request.project_id.clone(),
            booking: booked.pack(),
            ..Event::new(news.kind, &Host::default(), "")
        });
    }
}
