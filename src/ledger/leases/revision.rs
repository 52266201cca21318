//! Judges and folds in a change to the leases.
//!
//! The scheduler does not run here, since a verdict may not depend on a worker's settings or clock.
//! A revision brings the new records. It holds if no other came first, if no plain instance has
//! taken what it counted on, and if it keeps the rules of server groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Contract, Deed, Errand, GroupRule, Standing, Tenancy, host_id};
use crate::ledger::calendar::Changes;
use crate::ledger::host::Claim;
use crate::ledger::{
    Guest, Happening, HappeningKind, Host, HostId, Intent, Ledger, Peers, Position, Quota, Refused, Verdict,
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
    pub signed: Option<(Arc<Contract>, Option<Quota>)>,
    /// The new lease holds only under the policy that its server group has.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_group_policy: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub standings: Vec<(Name, Standing)>,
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
    #[serde(skip_serializing_if = "is_default")]
    pub errands: Vec<Errand>,
    #[serde(skip_serializing_if = "is_default")]
    pub news: Vec<News>,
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
pub struct News {
    pub lease_id: Name,
    pub kind: HappeningKind,
    pub reason: String,
}

impl Revision {
    /// Whether it leaves the leases as they are.
    pub fn is_idle(&self) -> bool {
        self.changes.is_none() && self.standings.is_empty() && self.errands.is_empty()
    }
}

impl Ledger {
    pub(in crate::ledger) fn revise(&mut self, revision: &Revision) -> Verdict {
        if revision.receipt.as_ref().is_some_and(|receipt| !self.awaits(receipt.request, receipt.follows)) {
            return Verdict::Repeat;
        }
        let group = revision.signed.as_ref().and_then(|(contract, _)| contract.request.group.as_ref());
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
            self.adopt_standings(revision);
            revision.errands.iter().for_each(|errand| self.assign(errand));
            revision.news.iter().for_each(|news| self.tell_of_lease(news));
            revision.forgotten.iter().for_each(|id| _ = self.take_tenancy(id));
        }
        Verdict::Held
    }

    fn is_as_planned(&self, revision: &Revision) -> bool {
        let is_known = |host: &mut HostId| host.index() < self.hosts().len();
        let is_within_quota = |(contract, quota): &(Arc<Contract>, Option<Quota>)| {
            let limited = contract.usage().zip(*quota);
            limited.is_none_or(|((project, wanted), quota)| quota.check(self.usage(project), wanted).is_ok())
        };
        let can_be_run = |errand: &Errand| {
            errand.clone().hosts_mut().all(is_known)
                && (errand.deed != Deed::Start || self.fleet.homes(&errand.instance).is_empty())
        };
        let mut plans = revision.changes.iter().flat_map(Changes::leases).filter_map(|(_, plan)| plan);
        !self.is_mending()
            && revision.after == self.leases.revised_at
            && revision.signed.as_ref().is_none_or(is_within_quota)
            && revision.peers.iter().all(|(group, peers)| self.plain_peers(group) == *peers)
            && revision.errands.iter().all(can_be_run)
            && revision.standings.iter().all(|(_, it)| it.clone().hosts_mut().all(is_known))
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

    fn adopt_standings(&mut self, revision: &Revision) {
        if let Some(group) =
            revision.signed.as_ref().and_then(|(contract, _)| contract.request.group.as_ref())
        {
            self.learn_group(group);
        }
        for (id, standing) in revision.standings.iter().cloned() {
            let old = self.take_tenancy(&id);
            let is_same_start = |old: &&Tenancy| {
                old.standing.number == standing.number && old.standing.starts == standing.starts
            };
            let unbuilt_on = old.as_ref().filter(is_same_start).and_then(|old| old.unbuilt_on);
            let signed =
                revision.signed.as_ref().map(|(contract, _)| contract.clone()).filter(|it| it.id == id);
            let Some(mut contract) = signed.or(old.map(|old| old.contract)) else { continue };
            if standing.ended_at.is_some() && standing.grace.is_none() {
                Arc::make_mut(&mut contract).launch = None;
            }
            self.put_tenancy(Tenancy { contract, standing, unbuilt_on });
        }
        // A plan may change though the standing does not.
        for (number, _) in revision.changes.iter().flat_map(Changes::leases) {
            if let Some(tenancy) = self.leases.id_of(number).cloned().and_then(|id| self.take_tenancy(&id)) {
                self.put_tenancy(tenancy);
            }
        }
    }

    /// Queues a cast, and notes what it will do to the host's guests.
    fn assign(&mut self, errand: &Errand) {
        self.position += 1;
        let Errand { instance, host, .. } = errand;
        match errand.deed {
            Deed::Start => self.lodge(errand, *host, false),
            Deed::MigrateTo(destination) if self.host(*host).guest(instance).is_some() => {
                self.lodge(errand, destination, true);
            }
            // One that waits for its guest to arrive would otherwise be cast after its time.
            Deed::Suspend => {
                self.leases.errands.retain(|_, it| it.deed != Deed::Resume || it.instance != *instance)
            }
            Deed::Stop => self.note_deletion(*host, instance, self.position),
            Deed::Fetch | Deed::Resume | Deed::MigrateTo(_) => {}
        }
        self.leases.errands.insert(self.position, errand.clone());
    }

    fn lodge(&mut self, errand: &Errand, host: HostId, is_move: bool) {
        let Some(Tenancy { contract, .. }) = self.leases.get(&errand.lease_id) else { return };
        if self.host(host).guest(&errand.instance).is_none() {
            let (request, position) = (RequestKey::default(), self.position);
            let claim = Claim { request, position, made_at: self.tick, attempt: 1, is_move, is_built: false };
            let guest =
                Guest::new(errand.instance.clone(), Some(Arc::new(contract.details())), Some(claim), false);
            let guest = guest.labelled(contract.request.booking.clone(), None);
            self.forget_deletion(host, &errand.instance);
            self.add_guest(host, guest);
        }
    }

    fn tell_of_lease(&mut self, news: &News) {
        let Some(Tenancy { contract, standing, .. }) = self.leases.get(&news.lease_id) else { return };
        let booked =
            Booked { name: standing.name.as_deref(), ..Booked::of(contract.request.booking.as_ref()) };
        self.tell(Happening {
            reason: news.reason.clone().into(),
            lease_id: Some(contract.id.clone()),
            request_id: Some(contract.request_id.clone()),
            project: contract.request.project_id.clone(),
            booking: booked.pack(),
            ..Happening::new(news.kind, &Host::default(), "")
        });
    }
}
