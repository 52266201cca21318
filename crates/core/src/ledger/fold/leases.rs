//! Folds in a revision of the leases, with the guests and events that it leads to, and the end of a move of
//! a lease's instance.

use crate::ledger::fleet::Claim;
use crate::ledger::leases::{HostAction, HostCommand, LeaseEvent, LeaseRecord, Receipt, Revision};
use crate::ledger::moves::Transition;
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Event, Host, HostId, Ledger, Verdict};
use crate::model::{Failure, FailureClass, LabelsRef};

impl Ledger {
    pub(in crate::ledger) fn revise(&mut self, revision: &Revision) -> Verdict {
        if revision
            .receipt
            .as_ref()
            .is_some_and(|receipt| !self.outcomes.awaits(receipt.request, receipt.follows))
        {
            return Verdict::Repeat;
        }
        if self.is_recovering()
            || !self.may_sign(revision)
            || !self.leases.is_as_planned(revision, &self.fleet)
            || !(self.leases.keeps_quotas(revision, &self.fleet) || Sabotage::QuotaCheck.is_on())
            || !self.leases.adopt_plans(revision, &mut self.fleet, &self.rules)
        {
            return Verdict::Lost;
        }
        if let Some(Receipt { request, refused, .. }) = revision.receipt.clone() {
            self.outcomes.record_call(request, self.position, refused, None);
        }
        if !revision.is_idle() {
            self.loosen();
            if let Some(group) = revision.signed.as_ref().and_then(|(spec, _)| spec.request.group.as_ref()) {
                self.fleet.learn_group(group);
            }
            self.leases.adopt_statuses(revision, self.position);
            revision.host_commands.iter().for_each(|command| self.queue_host_command(command));
            revision.news.iter().for_each(|news| self.tell_of_lease(news));
            revision.forgotten.iter().for_each(|id| _ = self.leases.remove(id));
        }
        Verdict::Held
    }

    /// Whether the revision's new lease, if it has one, keeps its group's policy and its project's quota.
    fn may_sign(&self, revision: &Revision) -> bool {
        let Some((spec, quota)) = &revision.signed else { return true };
        if revision.keeps_group_policy
            && spec.request.group.as_ref().is_some_and(|group| self.is_group_outdated(group))
        {
            return false;
        }
        spec.usage()
            .zip(*quota)
            .is_none_or(|((project, wanted), quota)| quota.check(self.summed_usage(project), wanted).is_ok())
    }

    /// Queues a cast, and notes what it will do to the host's guests.
    fn queue_host_command(&mut self, command: &HostCommand) {
        self.position += 1;
        let HostCommand { instance, host, .. } = command;
        match command.action {
            HostAction::Start => self.claim_for_lease(command, *host, None),
            HostAction::MigrateTo(destination) if self.host(*host).guest(instance).is_some() => {
                self.claim_for_lease(command, destination, Some(*host));
            }
            HostAction::Stop => {
                if self.is_uncast(*host, instance) {
                    self.give_up_wait(*host, instance);
                }
                self.fleet.note_deletion(*host, instance, self.position, self.tick);
            }
            // Its room is promised to others, at both ends.
            HostAction::Suspend if self.leases.note_suspension(&command.lease_id, instance) => {
                let failure = Failure::new(FailureClass::Cancelled, "its lease is suspending it");
                self.transit(instance, Transition::Cancel, Some(failure));
            }
            _ => {}
        }
        self.leases.queue_command(command, self.position);
    }

    /// Follows every record and report, since a move may end in many ways.
    pub(in crate::ledger) fn follow_moves_of_leases(&mut self) {
        let ended =
            self.leases.moving().filter(|(_, instance)| !self.is_recovering() && !self.is_moving(instance));
        for (lease_id, instance) in ended.map(|(lease, it)| (lease.clone(), it.clone())).collect::<Vec<_>>() {
            let home = self.home_in_lease(&instance, &lease_id);
            let was_suspended =
                self.leases.end_move(&lease_id, &instance, home, &mut self.fleet, self.position);
            self.loosen();
            let Some(host) = home.filter(|_| !self.is_deleting(&instance)) else { continue };
            // What was cast to the source may have been dropped as the guest left.
            let step = if self.is_dormant(&instance) { HostAction::Suspend } else { HostAction::Resume };
            let end = self.leases.get(&lease_id).and_then(|record| record.status.told_end);
            let end = end.filter(|_| self.host(host).profile.keeps_lease_ends).map(HostAction::SetEnd);
            for action in was_suspended.then_some(step).into_iter().chain(end) {
                let (lease_id, instance) = (lease_id.clone(), instance.clone());
                self.queue_host_command(&HostCommand { lease_id, instance, host, action });
            }
        }
    }

    fn claim_for_lease(&mut self, command: &HostCommand, host: HostId, source: Option<HostId>) {
        let Some(record) = self.leases.get(&command.lease_id) else { return };
        if self.host(host).guest(&command.instance).is_none() {
            let claim = Claim::without_request(self.position, self.tick, source.is_some());
            self.fleet.forget_deletion(host, &command.instance);
            let guest = record.guest(command.instance.clone(), Some(claim));
            match source {
                Some(_) => self.claim_move(source, host, guest, false),
                None => self.fleet.add_guest(host, guest),
            }
        }
    }

    fn tell_of_lease(&mut self, news: &LeaseEvent) {
        let Some(LeaseRecord { spec, status, .. }) = self.leases.get(&news.lease_id) else { return };
        let booked =
            LabelsRef { name: status.name.as_deref(), ..LabelsRef::of(spec.request.labels.as_ref()) };
        self.tell(Event {
            failure: None,
            reason: news.reason.clone().into(),
            lease_id: Some(spec.id.clone()),
            request_id: Some(spec.request_id.clone()),
            project: spec.request.project_id.clone(),
            labels: booked.pack(),
            ..Event::new(news.kind, &Host::default(), "")
        });
    }
}
