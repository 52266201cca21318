//! What others may ask of a ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::leases::Leases;
use super::sabotage::Sabotage;
use super::tree::{self, ChildLocation};
use super::unreleased::ReleaseKey;
use super::{
    About, Aggregate, Decision, Draft, Epoch, FailedInstance, Guest, Handed, Handover, Host, HostId, Intent,
    KeptLaunch, Ledger, Move, MoveState, Moves, Op, Outcome, Peers, Position, RedeliveryCount, Resize, Rules,
    Slot, Spent, Stage, Term, Tick, Unpublished, Usage, Usages, WorkerId, ZoneId,
};
use crate::model::hardware::Assignment;
use crate::model::lease::Seconds;
use crate::model::{
    ActionResult, ApiError, COMPUTE, ErrorClass, Group, GroupKey, GroupPolicy, InstanceSpec, Labels, Name,
    Request, RequestId, RequestKey, SpecId, nearest_hint,
};

impl Ledger {
    // The journal and its workers

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn tick(&self) -> Tick {
        self.tick
    }

    /// The operation that would move time on.
    pub fn next_tick(&self) -> Op {
        Op::Tick { number: self.tick + 1, digest: self.digest }
    }

    /// Whether nothing has happened since `position` that could make room.
    pub fn has_no_new_room_since(&self, position: Position) -> bool {
        self.loosened_at <= position
    }

    pub fn epoch(&self) -> u32 {
        Epoch::of(self.position)
    }

    /// Whether carryovers may still be on their way, so that no decision can hold.
    pub fn is_recovering(&self) -> bool {
        self.tick < self.recovered_at
    }

    /// Whether the last tick ended the recovery.
    pub fn is_newly_recovered(&self) -> bool {
        self.recovered_at > 0 && self.tick == self.recovered_at
    }

    /// Whether a host that the break closed still has time to report again.
    pub fn awaits_report(&self, host: &Host) -> bool {
        self.is_in_reporting_period() && host.is_unheard()
    }

    /// Whether the wait for a host's first report since a break ends with this tick.
    pub(super) fn is_first_missed(&self, host: &Host) -> bool {
        self.epoch() > 0 && self.tick == self.rules.service_down_time.saturating_add(1) && host.is_unheard()
    }

    /// Whether any host is awaited, so that a refusal would rest on hosts that are about to be back.
    pub fn awaits_reports(&self) -> bool {
        self.is_in_reporting_period() && self.known_ids().any(|id| self.awaits_report(self.host(id)))
    }

    fn is_in_reporting_period(&self) -> bool {
        self.epoch() > 0 && self.tick <= self.rules.service_down_time
    }

    /// The workers that have appended something lately, in an order that all agree on.
    pub fn busy_workers(&self) -> impl Iterator<Item = WorkerId> + '_ {
        self.writers.busy(self.now())
    }

    /// Whether a worker has appended anything within this many ticks.
    pub fn has_heard(&self, worker: WorkerId, ticks: Tick) -> bool {
        self.writers.has_heard(worker, ticks, self.now())
    }

    /// The workers that have registered and not left, each with the ticks since it was heard.
    pub fn members(&self) -> impl Iterator<Item = (WorkerId, &About, Tick)> {
        self.writers.members(self.now())
    }

    pub fn term(&self) -> Term {
        self.leadership.term()
    }

    /// `None` while the lead is there for the taking.
    pub fn leader(&self) -> Option<WorkerId> {
        self.leadership.leader(&self.writers, self.now())
    }

    pub fn unpublished(&self) -> &Unpublished {
        &self.unpublished
    }

    /// How often a message with this body has come back without being dealt with.
    pub fn redelivery_count(&self, body: RequestKey) -> RedeliveryCount {
        self.redeliveries.get(body)
    }

    // Hosts and aggregates

    /// By id. Those that were forgotten keep their places, and have no topic.
    pub fn hosts(&self) -> &[Host] {
        self.fleet.hosts()
    }

    /// The hosts that have not been forgotten.
    pub fn known_ids(&self) -> impl Iterator<Item = HostId> + '_ {
        self.fleet.known_ids()
    }

    /// How many hosts have not been forgotten.
    pub fn host_count(&self) -> usize {
        self.hosts().len() - self.forgotten_count()
    }

    pub fn forgotten_count(&self) -> usize {
        self.fleet.forgotten_count()
    }

    pub fn host(&self, id: HostId) -> &Host {
        self.fleet.host(id)
    }

    /// The nodes of every topic that go by this host name, in any letter case.
    pub fn hosts_named(&self, name: &str) -> &[HostId] {
        self.fleet.named(name)
    }

    /// The first node of the compute host that has just this name.
    pub fn compute_host(&self, name: &str) -> Option<&Host> {
        let mut hosts = self.hosts_named(name).iter().map(|&id| self.host(id));
        hosts.find(|host| *host.name == *name && *host.topic == *COMPUTE)
    }

    /// The nodes of a host that an operator names.
    pub fn known_hosts(&self, name: &str) -> Result<&[HostId], ApiError> {
        let named = self.hosts_named(name);
        if named.is_empty() {
            let hint = nearest_hint(name, self.known_ids().map(|id| &self.host(id).name));
            let reason = format!("{name:?} has not reported{hint}");
            return Err(ApiError::new(ErrorClass::ComputeHostNotFound, reason));
        }
        Ok(named)
    }

    /// The ticks since a host's last report, unless that no longer counts.
    pub fn report_age(&self, id: HostId) -> Option<Tick> {
        let host = self.host(id);
        (!host.closed).then(|| self.now().age(host.heard_at()))
    }

    /// The hash of a list of instances that need not be read, since it would change nothing.
    pub fn known_list(&self, topic: &str, host: &str, node: Option<&str>) -> Option<u64> {
        self.fleet.known_list(topic, host, node)
    }

    /// The live aggregates, by name.
    pub fn aggregates(&self) -> impl Iterator<Item = (&Name, &Aggregate)> {
        self.fleet_config.aggregates()
    }

    pub fn aggregate(&self, name: &str) -> Option<&Aggregate> {
        self.fleet_config.aggregate(name)
    }

    /// Where the live aggregates last changed; 0 if they never have.
    pub fn regrouped_at(&self) -> Position {
        self.fleet_config.regrouped_at()
    }

    // Instances

    /// An instance on the host of this name.
    pub fn guest_on(&self, instance: &str, host_name: &str) -> Option<&Guest> {
        self.fleet.guests_named(instance).find(|(host, _)| *host.name == *host_name).map(|(_, guest)| guest)
    }

    /// An instance's project, if that is known.
    pub fn project_of(&self, instance: &str) -> Option<&Name> {
        // What it was placed for outweighs what a host says of it.
        let known = self.fleet.guests_named(instance).filter(|(_, guest)| guest.project().is_some());
        known.min_by_key(|(_, guest)| guest.claim.is_none())?.1.project()
    }

    pub fn moves(&self) -> &Moves {
        &self.moves
    }

    /// Whether a move or a resize of an instance is under way.
    pub fn is_moving(&self, instance: &str) -> bool {
        self.moves.get(instance).is_some() || self.destination_of(instance).is_some()
    }

    /// Whether a move's source can be told to stop, and says so when it has.
    pub fn can_stop(&self, it: &Move) -> bool {
        let source = it.source.as_ref().and_then(|name| self.compute_host(name));
        source.is_some_and(|host| host.profile.confirms_moves)
    }

    /// What an instance is to be on the destination of its move.
    pub fn arriving_as(
        &self,
        instance: &str,
        host_name: &str,
    ) -> Option<(&Arc<InstanceSpec>, Option<&Labels>)> {
        let guest = self.guest_on(instance, host_name)?;
        match self.moves.get(instance).and_then(|it| it.resize.as_deref()) {
            Some(Resize { to: (spec, labels), .. }) => Some((spec, labels.as_ref())),
            None => Some((guest.spec.as_ref()?, guest.labels.as_ref())),
        }
    }

    /// What an instance is to have on a host, once any resize has succeeded.
    pub fn assignment_on(&self, instance: &str, host_name: &str) -> Option<Arc<Assignment>> {
        self.guest_on(instance, host_name)?.assignment.as_ref()?.without_former()
    }

    pub fn destination_of(&self, instance: &str) -> Option<&Host> {
        self.fleet.guests_named(instance).find(|(_, guest)| guest.is_arriving()).map(|(host, _)| host)
    }

    /// Whether a guest has moved, or is moving, from this host.
    pub fn came_from(&self, guest: &Guest, host_name: &str) -> bool {
        let Some(claim) = guest.claim.filter(|claim| claim.is_move) else { return false };
        match self.outcome(claim.request).and_then(|outcome| outcome.source) {
            Some(source) => *self.host(source).name == *host_name,
            // A lease's move has no outcome, so its source is known only until the guest has arrived.
            None => {
                !guest.is_arriving()
                    || self.guest_on(&guest.id, host_name).is_some_and(|it| it.claim.is_some())
            }
        }
    }

    /// The host on which an instance has been placed, unless that is `asker`.
    ///
    /// Only a claim counts, since two hosts may both list a guest that zonecast never placed. A
    /// destination that still awaits the instance does not count: the asker may be its source.
    pub fn placed_elsewhere(&self, instance: &str, asker: &str) -> Option<&Host> {
        if self.guest_on(instance, asker).is_some_and(|guest| guest.claim.is_some()) {
            return None;
        }
        let mut homes = self.fleet.guests_named(instance);
        homes.find(|(_, guest)| guest.claim.is_some() && !guest.is_arriving()).map(|(host, _)| host)
    }

    /// Another host that lists an instance for which no host has a claim.
    pub fn adopted_elsewhere(&self, instance: &str, asker: &str) -> Option<&Host> {
        if self.fleet.guests_named(instance).any(|(_, guest)| guest.claim.is_some()) {
            return None;
        }
        self.fleet.guests_named(instance).map(|(host, _)| host).find(|host| *host.name != *asker)
    }

    /// Whether a build of the instance, or a move, was given this host. If that claim has ended, it
    /// reads every outcome.
    pub fn was_claimed_on(&self, instance: &str, host_name: &str, is_move: bool) -> bool {
        let claim = self.guest_on(instance, host_name).and_then(|guest| guest.claim);
        let intent = if is_move { Intent::Move } else { Intent::Build };
        let outcomes = self.outcomes.all().filter(|outcome| outcome.intent == intent);
        let mut slots = outcomes.flat_map(|outcome| &outcome.slots);
        claim.is_some_and(|claim| claim.is_move == is_move)
            || slots.any(|slot| *slot.instance == *instance && *self.host(slot.host).name == *host_name)
    }

    /// Whether a build of the instance was claimed after `position`. It reads every outcome.
    pub fn was_built_after(&self, instance: &str, position: Position) -> bool {
        let builds = self.outcomes.all().filter(|outcome| outcome.intent == Intent::Build);
        let mut slots = builds.flat_map(|outcome| &outcome.slots);
        slots.any(|slot| *slot.instance == *instance && slot.position > position && !slot.was_present)
    }

    /// The claims that no report has listed within `settle_time`, each with its age.
    pub fn overdue_claims(&self) -> impl Iterator<Item = (&Host, &Guest, Tick)> {
        self.fleet.overdue_claims(self.rules.settle_time, self.now())
    }

    /// The moves and resizes that have been under way for longer than `settle_time`, each at its destination.
    pub fn stuck_moves(&self) -> impl Iterator<Item = (&Host, &Guest)> {
        self.moves.under_way().filter_map(|(id, it)| {
            let (host, guest) = self.fleet.guests_named(id).find(|(host, _)| host.name == it.destination)?;
            let claimed_at = guest.claim.filter(|_| guest.is_arriving()).map(|claim| claim.made_at);
            self.now()
                .has_passed(self.rules.settle_time, claimed_at.unwrap_or(it.since))
                .then_some((host, guest))
        })
    }

    /// How many instances a host has, as every view counts them. One that two hosts hold room for counts at its
    /// home. A host that lists none is taken at its word.
    pub fn instance_count_on(&self, host: &Host) -> usize {
        let is_at_home = |guest: &&Guest| {
            !guest.may_live_elsewhere()
                || self.view().home(&guest.id, &[]).is_some_and(|home| std::ptr::eq(self.host(home), host))
        };
        let guests = host.guests();
        let named = if host.unsure == 0 { guests.len() } else { guests.iter().filter(is_at_home).count() };
        let is_blind = !host.lists_instances && !host.is_declared_down();
        if is_blind { named.max(usize::try_from(host.readings.running_vms).unwrap_or(0)) } else { named }
    }

    /// Whether an instance still holds room on a host that has been told to delete it.
    pub fn is_deleting(&self, instance: &str) -> bool {
        self.fleet.guests_named(instance).any(|(host, guest)| host.is_deleting(guest))
    }

    /// Whether a request is a reschedule from a host that was told to delete its instances.
    pub fn is_deleted(&self, request: &Request) -> bool {
        request.retry.hosts.last().is_some_and(|tried| {
            let mut hosts = self.hosts_named(&tried.host).iter().map(|&id| self.host(id));
            hosts
                .any(|host| host.was(tried) && request.instances.iter().all(|id| host.was_told_to_delete(id)))
        })
    }

    /// Where the newest delete of an instance was cast to this host, if that was lately.
    pub fn deleted_at(&self, instance: &str, host_name: &str) -> Option<Position> {
        let deletions =
            self.hosts_named(host_name).iter().filter_map(|&id| self.host(id).deleted_at(instance));
        deletions.max()
    }

    /// Whether an instance's room is held for a build that is yet to be cast, and so would follow a delete.
    pub fn is_on_hold(&self, instance: &str) -> bool {
        self.fleet.guests_named(instance).any(|(_, guest)| self.is_held(guest))
    }

    /// Whether an instance's claim may be given up before any host has heard of it.
    pub fn is_provisional(&self, instance: &str) -> bool {
        self.is_on_hold(instance)
            || self.fleet.homes(instance).iter().any(|&host| self.is_uncast(host, instance))
    }

    pub(super) fn is_held(&self, guest: &Guest) -> bool {
        let outcome = guest.claim.and_then(|claim| self.outcome(claim.request));
        outcome.is_some_and(|outcome| outcome.stage() == Stage::Holding)
    }

    /// Whether another request has had a child hold any of these instances. If one is under way in a
    /// child, it reads every outcome.
    pub fn is_held_below(&self, handovers: &[Handover], request: RequestKey) -> bool {
        let handed = handovers.iter().flat_map(|handover| &handover.instances);
        let under_way: HashSet<&Name> =
            handed.filter(|id| self.whereabouts(id).is_some_and(ChildLocation::is_under_way)).collect();
        if under_way.is_empty() {
            return false;
        }
        let others = self
            .outcomes
            .iter()
            .filter(|&(key, outcome)| key != request && outcome.stage() == Stage::Holding);
        let mut shares = others.flat_map(|(_, outcome)| &outcome.delegated).flat_map(|it| &it.shares);
        shares.any(|share| share.instances.iter().any(|id| under_way.contains(id)))
    }

    /// Whether an earlier build of this id has ended, and may yet be released.
    pub fn awaits_release(&self, instance: &str) -> bool {
        self.unreleased.contains(ReleaseKey::of(instance, None))
    }

    /// The id by which a decision can name this spec, if some guest has it.
    pub fn spec_id(&self, spec: &InstanceSpec) -> Option<SpecId> {
        self.fleet.specs().id_of(spec)
    }

    /// A decision's spec, unless it only names one that no guest has any longer.
    pub fn spec_of<'a>(&'a self, decision: &'a Decision) -> Option<&'a Arc<InstanceSpec>> {
        decision.spec_id.map_or(Some(&decision.spec), |id| self.fleet.specs().get(id))
    }

    /// An instance that has finally failed or was lost, unless a host has its id again, or it waits for one.
    pub fn failed_instance(&self, id: &str) -> Option<&FailedInstance> {
        let is_homeless = || self.fleet.homes(id).is_empty() && self.waiting_for(id).is_none();
        self.failed.get(id).filter(|failed| !failed.is_replaced && is_homeless())
    }

    /// All of those, by id.
    pub fn failed_instances(&self) -> impl Iterator<Item = &FailedInstance> {
        self.failed.iter().filter_map(|failed| self.failed_instance(&failed.id))
    }

    pub fn launch_of(&self, id: &str) -> Option<&KeptLaunch> {
        self.launches.get(id)
    }

    /// Whether an instance that was lost with this host has since been placed again, in any zone.
    pub fn is_superseded(&self, id: &str, host: &str) -> bool {
        let is_claimed = self.guest_on(id, host).is_some_and(|guest| guest.claim.is_some());
        !is_claimed && self.failed.get(id).is_some_and(|failed| failed.superseded_on.contains(host))
    }

    /// How an instance's latest commands and moves ended, oldest first.
    pub fn actions_of(&self, instance: &str) -> &[ActionResult] {
        self.actions.of(instance)
    }

    /// Whether a lease lets its instance move now. A copy of the zone knows only whether the guest sleeps.
    pub fn may_move_in_lease(&self, lease_id: &str, instance: &str) -> bool {
        let is_asleep = || self.fleet.guests_named(instance).any(|(_, guest)| guest.is_asleep());
        self.leases.may_move(lease_id, instance) && (self.leases.get(lease_id).is_some() || !is_asleep())
    }

    // Server groups and projects

    /// The policy under which a server group's members were placed.
    pub fn group_policy(&self, group: &GroupKey) -> Option<GroupPolicy> {
        self.fleet.groups().policy(group)
    }

    /// The group's policy, if a request states another. Only a group without members may get a new one.
    pub fn conflicting_policy(&self, group: &Group) -> Option<GroupPolicy> {
        let key = group.key();
        let (stated, known) = (group.policy?, self.fleet.groups().policy(&key)?);
        let has_members = || {
            !self.fleet.groups().peers(&key).is_empty()
                || self.leases.live().any(|(_, record)| record.is_in(&key))
        };
        (stated != known && has_members()).then_some(known)
    }

    /// The members of a server group that no lease started.
    pub fn plain_peers(&self, group: &GroupKey) -> Peers {
        self.fleet.plain_peers(group)
    }

    /// The members that a lease must reckon with at any time: the plain ones, and those that it lists.
    pub fn peers_of_leases(&self, group: &Group) -> Peers {
        let key = group.key();
        let mut peers = self.plain_peers(&key);
        for member in &group.members {
            let homes = self.fleet.homes(member).iter().copied();
            let is_uncounted =
                |&host: &HostId| !self.host(host).guest(member).is_some_and(|guest| guest.is_in(&key));
            homes.filter(is_uncounted).for_each(|host| peers.add(host, 1));
        }
        peers
    }

    /// What counts against a project's quota: its plain instances on this zone's compute hosts, whether claimed
    /// or adopted, and the most that its leases will use at once.
    pub fn usage(&self, project: &str) -> Usage {
        self.fleet.usages().get(project).plus(self.leases.peak_usage(project))
    }

    /// What a project used by the rule of format 1, whose records must keep their verdicts.
    pub(super) fn summed_usage(&self, project: &str) -> Usage {
        self.fleet.usages().get(project).plus(self.leases.summed_usage(project))
    }

    pub fn usage_by_project(&self) -> Usages {
        let mut usages = self.fleet.usages().clone();
        self.leases.peak_usages().for_each(|(project, usage)| usages.count(project, usage, 1));
        usages
    }

    /// What it would add to its project's usage if an instance held room with this spec too.
    pub fn growth(&self, instance: &str, spec: &InstanceSpec) -> Usage {
        self.fleet.growth(instance, spec)
    }

    // Requests

    pub fn outcome(&self, request: RequestKey) -> Option<&Outcome> {
        self.outcomes.get(request)
    }

    /// How many of the claims that a request holds in this zone have ended before it could cast them.
    pub fn lost_holds(&self, outcome: &Outcome) -> usize {
        let held = outcome.slots.iter().filter(|slot| !slot.was_present);
        held.filter(|slot| self.host(slot.host).guest(&slot.instance).is_none()).count()
    }

    /// The outcomes of the requests with this id, oldest first. It reads every outcome.
    pub fn outcomes_of(&self, id: &RequestId) -> Vec<&Outcome> {
        let mut found: Vec<_> =
            self.outcomes.all().filter(|outcome| outcome.request_id.as_ref() == Some(id)).collect();
        found.sort_by_key(|outcome| outcome.position);
        found
    }

    /// Whether a slot's cast may still be sent. A claim that has ended gives no right to build.
    pub fn may_cast(&self, outcome: &Outcome, slot: &Slot) -> bool {
        let wanted = || self.fleet.claimed(slot).filter(|guest| !self.host(slot.host).is_deleting(guest));
        match outcome.intent {
            _ if outcome.stage() == Stage::Holding => false,
            Intent::Build => wanted().is_some(),
            Intent::Move => {
                let is_requested = |it: &Move| it.state == MoveState::Requested;
                let is_due = self.moves.at(&slot.instance, slot.position).is_some_and(is_requested);
                wanted().is_some_and(|guest| is_due || guest.is_arriving())
            }
            Intent::Forward | Intent::Delete => {
                self.host(slot.host).guest(&slot.instance).is_some_and(|guest| guest.predates(slot.position))
            }
            Intent::NoClaim => true,
        }
    }

    // The tree of zones

    pub fn zone_id(&self) -> ZoneId {
        self.tree.id()
    }

    /// The child that has an instance, or had it lately.
    pub fn whereabouts(&self, instance: &str) -> Option<&ChildLocation> {
        self.tree.instance(instance)
    }

    /// The child that has a server group, or had it lately.
    pub fn group_whereabouts(&self, group: &Group) -> Option<&ChildLocation> {
        self.tree.group(&group.key())
    }

    /// For each host with room that may soon be let go, a draft in which it is. A hold that has outlasted
    /// `service_down_time` is stuck behind a zone that is down or has lost its journal, and may never end.
    pub fn without_recent_holds(&self) -> BTreeMap<HostId, Draft> {
        let is_recent = |guest: &&Guest| {
            guest.claim.is_some_and(|it| !self.now().has_passed(self.rules.service_down_time, it.made_at))
        };
        let mut drafts = BTreeMap::new();
        for slot in self.outcomes.holding().flat_map(|outcome| &outcome.slots) {
            if let Some(guest) = self.fleet.claimed(slot).filter(is_recent) {
                drafts.entry(slot.host).or_insert_with(Draft::settled).cancel(slot.host, guest);
            }
        }
        drafts
    }

    pub fn is_spent(&self, blob: &Spent) -> bool {
        self.tree.is_spent(blob)
    }

    /// What each child owes. It reads every outcome, so it is for an operator's question.
    pub fn handed(&self) -> BTreeMap<Name, Handed> {
        tree::handed(self.outcomes.all(), self.longest_eviction(), self.now())
    }

    /// How many requests hold room, wait for a child, or have instances left over. It reads every outcome.
    pub fn unfinished_delegations(&self) -> usize {
        self.outcomes
            .all()
            .filter_map(|outcome| outcome.delegated.as_deref())
            .filter(|it| !it.is_finished())
            .count()
    }

    /// Whether a decision leaves each instance and its server group in one zone, and spends no blob twice.
    pub fn keeps_zones_apart(&self, decision: &Decision) -> bool {
        let has_home = |instance: &str| self.view().home(instance, &decision.tried).is_some();
        self.tree.keeps_zones_apart(decision, self.fleet.groups(), has_home, self.tick)
            || Sabotage::ZoneCheck.is_on()
    }

    // Leases

    pub fn leases(&self) -> &Leases {
        &self.leases
    }

    /// The lease that started an instance.
    pub fn lease_of(&self, instance: &str) -> Option<&Name> {
        self.fleet.guests_named(instance).find_map(|(_, guest)| guest.lease_id())
    }

    /// The host on which a lease's instance is, and not merely awaited.
    pub fn home_in_lease(&self, instance: &str, lease_id: &Name) -> Option<HostId> {
        let is_there = |guest: &Guest| guest.lease_id() == Some(lease_id) && !guest.is_arriving();
        self.fleet
            .homes(instance)
            .iter()
            .copied()
            .find(|&host| self.host(host).guest(instance).is_some_and(is_there))
    }

    /// Whether an instance is a lease's, and has no room reserved to run in now.
    pub fn is_dormant(&self, instance: &str) -> bool {
        self.lease_of(instance).is_some_and(|id| !self.leases.has_room_to_run(id, instance))
    }

    /// The time of day, were it not for outages. Until an epoch's is set, its leases show how late it is at least.
    pub fn zone_time(&self) -> Option<Seconds> {
        self.leases.zone_time(self.tick)
    }

    /// Whether a clock that shows this time may be believed.
    pub fn is_in_step(&self, time: Seconds) -> bool {
        self.leases.is_in_step(time, self.tick)
    }
}
