//! Chooses hosts now. One planner serves the worker, `plan` and the simulators.

mod choose;
mod cluster_view;
mod context;
mod destinations;
mod evictions;
mod explain;
pub mod explanation;
pub mod guest_state;
mod headroom;
mod index;
mod joint;
mod kept_spec;
mod lease_moves;
mod lease_spec;
mod leases;
mod losses;
mod moves;
mod needs;
mod no_pick;
mod offers;
mod picks;
mod prospects;
mod quota;
mod rebalance;
mod rebuilds;
mod resizes;
pub mod roster;
mod routes;
mod sandbox;
mod scale;
mod shortlist;
mod tally;
mod together;
mod top_k;
mod validate;
mod why;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use choose::Candidate;
pub use cluster_view::ClusterView;
pub use evictions::{EvictionOffer, Victim};
pub use headroom::{ByEviction, Headroom};
pub use joint::{JointPlan, Model, Summary, Task, solver};
pub use lease_spec::LeaseRules;
pub use leases::Admitted;
pub use losses::Loss;
pub use picks::{Pick, Plan, Purpose};
pub use rebalance::{Aim, Migration, Proposal};
pub use sandbox::Sandbox;
pub use why::Why;

use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Change, ChangeQueue, Draft, HostId, Intent, Ledger, Position, View};
use crate::model::{COMPUTE, InstanceSpec, Name, Request};
use crate::policy::{HostPartition, MembershipId, Policy, Rule};
use context::Context;
use index::Index;
use no_pick::NoPick;

/// Borrows only the fields that a view reads, so that the indexes can change meanwhile.
macro_rules! cluster_view {
    ($planner:ident, $ledger:ident) => {
        ClusterView {
            view: View { ledger: $ledger, draft: &$planner.draft },
            policy: &$planner.policy,
            memberships: &$planner.memberships,
            regrouped_at: $planner.followed.0,
        }
    };
}

/// The policy for choosing among a ledger's hosts, their index, and the plans on their way into the ledger.
///
/// Every call must pass the same ledger, until [`Self::reset`].
pub struct Planner {
    draft: Draft,
    policy: Policy,
    /// By host, to spare a look-up by name.
    memberships: Vec<MembershipId>,
    /// One for each topic that has been asked for and has hosts.
    indexes: Vec<Index>,
    /// The hosts that have changed since the indexes last read them.
    stale: ChangeQueue,
    /// Whether the indexes last read the hosts as a spot instance sees them.
    is_indexed_for_spot: bool,
    /// What [`Self::fleet_version`] said when the policy and the indexes were last made.
    followed: (Position, usize),
    rng: fastrand::Rng,
    /// Each pick comes with its [`Choice`](crate::ledger::Choice), which takes a second search.
    keeps_choices: bool,
}

impl Planner {
    pub fn new(ledger: &Ledger, policy: Policy, seed: u64) -> Self {
        Self {
            draft: Draft::default(),
            policy: policy.over(ledger),
            memberships: Vec::new(),
            indexes: Vec::new(),
            stale: ChangeQueue::default(),
            is_indexed_for_spot: false,
            followed: Self::fleet_version(ledger),
            rng: fastrand::Rng::with_seed(seed),
            keeps_choices: false,
        }
    }

    /// For a planner whose picks go to the journal.
    pub fn keeping_choices(self) -> Self {
        Self { keeps_choices: true, ..self }
    }

    pub fn view<'a>(&'a self, ledger: &'a Ledger) -> ClusterView<'a> {
        cluster_view!(self, ledger)
    }

    /// Queues hosts to be indexed again. The ledger's owner calls it after each change to the ledger.
    pub fn note_changes(&mut self, changes: impl IntoIterator<Item = (HostId, Change)>) {
        for (host, change) in changes {
            self.stale.push(host, change);
        }
    }

    /// Starts afresh on another ledger. No plan may be held.
    pub fn reset(&mut self, ledger: &Ledger) {
        assert!(!self.is_holding(), "a held plan names the hosts of the old ledger");
        self.stale = ChangeQueue::default();
        self.set_policy(ledger, self.policy.clone());
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Later plans follow `policy`. Those that are held stay held.
    pub fn set_policy(&mut self, ledger: &Ledger, policy: Policy) {
        (self.policy, self.followed) = (policy.over(ledger), Self::fleet_version(ledger));
        self.memberships.clear();
        self.indexes.clear();
    }

    /// Follows the changes to the ledger that the index cannot follow host by host.
    pub fn follow_admin_changes(&mut self, ledger: &Ledger) {
        if self.followed != Self::fleet_version(ledger) {
            self.set_policy(ledger, self.policy.clone());
        }
    }

    fn fleet_version(ledger: &Ledger) -> (Position, usize) {
        (ledger.regrouped_at(), ledger.forgotten_count())
    }

    /// Indexes the compute hosts now, so that the first request need not wait for it.
    pub fn warm_up(&mut self, ledger: &Ledger) {
        self.index_of(ledger, &COMPUTE.into());
    }

    /// The compute hosts that have changed since the last call, or `None` if any may have.
    pub fn take_changed_hosts(&mut self, ledger: &Ledger) -> Option<Vec<HostId>> {
        self.view_with_index(ledger, &COMPUTE.into())?.1.take_changed()
    }

    /// Whether any plan is held.
    pub fn is_holding(&self) -> bool {
        !self.draft.is_empty()
    }

    /// Makes later plans count this one as taken, while its claim travels to the journal.
    pub fn hold(&mut self, ledger: &Ledger, plan: &Plan) {
        for pick in plan.new_picks() {
            self.draft_pick(ledger, pick, pick.companion.as_ref().unwrap_or(&plan.spec));
        }
    }

    /// Undoes [`Self::hold`].
    pub fn release(&mut self, plan: &Plan) {
        for pick in plan.new_picks() {
            self.undraft_pick(pick);
        }
    }

    /// Picks a host for each instance in turn, and leaves everything as it was. With a `share`, it
    /// prefers the hosts in it, and still searches all the others before it refuses.
    pub fn plan(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        purpose: Purpose,
        share: Option<HostPartition>,
    ) -> Plan {
        if request.journey.is_some() {
            let request = &*self.view(ledger).with_companions(request);
            let journey = request.journey.as_deref().expect("it is a move");
            let plan = |planner: &mut Self| planner.plan_move(ledger, request, journey);
            let kept = self.view(ledger).kept_spec(&request.instances[0]);
            let is_spot = journey.companions.is_empty() && kept.is_some_and(|spec| spec.is_preemptible);
            let planned = self.as_spot(is_spot, |it| it.during_lease(ledger, request, journey, plan));
            return planned.unwrap_or_else(Plan::refused);
        }
        if purpose == Purpose::Route {
            return self.plan_route(ledger, request).unwrap_or_else(Plan::refused);
        }
        if request.is_rebuild() {
            return self.plan_rebuild(ledger, request, false).unwrap_or_else(Plan::refused);
        }
        let request = &*self.view(ledger).with_defaults(request);
        let share = share.map(|share| [Rule::new("share", share)]);
        let mut plan = self.plan_within(ledger, request, purpose, share.as_ref().map(|rules| &rules[..]));
        if share.is_some() && plan.shortfall.is_some() {
            plan = self.plan_within(ledger, request, purpose, None);
        }
        plan
    }

    /// Plans among the hosts that pass some more rules, if `only` is given.
    fn plan_within(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        purpose: Purpose,
        only: Option<&[Rule]>,
    ) -> Plan {
        self.as_spot(request.is_preemptible && request.journey.is_none(), |planner| {
            planner.plan_by(ledger, request, purpose, |planner, id, taken| {
                planner.pick(ledger, request, id, taken, only)
            })
        })
    }

    /// Plans with `pick` to find each new instance a host, given the hosts of those before it.
    fn plan_by(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        purpose: Purpose,
        mut pick: impl FnMut(&mut Self, &Name, &[HostId]) -> Result<Pick, NoPick>,
    ) -> Plan {
        let mut plan = Plan {
            picks: Vec::new(),
            shortfall: None,
            intent: Intent::Build,
            source: None,
            spec: Arc::new(InstanceSpec::of(request)),
            group: request.group.clone(),
            apart_from: request.apart_from().to_vec(),
            quota: self.view(ledger).quota_for(request, purpose),
        };
        let cut = plan.quota.and_then(|_| self.view(ledger).cut(request, purpose));
        let mut failure = self.view(ledger).validate(request, false).err().map(NoPick::Rejected);
        let mut taken: Vec<HostId> = Vec::new();
        let mut drafted = 0;
        let mut clash = None;
        for (at, id) in request.instances.iter().enumerate() {
            if let Some(pick) =
                self.view(ledger).where_present(request, id).filter(|_| purpose == Purpose::Build)
            {
                clash = self.view(ledger).clash(request, id, pick.host).or(clash);
                plan.picks.push(pick);
            } else if failure.is_none() && cut.as_ref().is_none_or(|cut| at < cut.at) {
                // The instances are alike, so after one failure the rest need no search.
                match pick(self, id, &taken) {
                    Err(no_pick) => failure = Some(no_pick),
                    Ok(pick) if at + 1 == request.instances.len() => plan.picks.push(pick),
                    Ok(pick) => {
                        self.draft_pick(ledger, &pick, &plan.spec);
                        drafted += 1;
                        if let Err(place) = taken.binary_search(&pick.host) {
                            taken.insert(place, pick.host);
                        }
                        plan.picks.push(pick);
                    }
                }
            }
        }
        for pick in plan.new_picks().take(drafted) {
            self.undraft_pick(pick);
        }

        let placed = plan.picks.len();
        if clash.is_some() {
            plan.picks.clear();
            plan.shortfall = clash;
        } else if placed < request.instances.len()
            && let Some(no_pick) = failure
        {
            plan.shortfall = Some(self.view(ledger).shortfall(request, placed, no_pick));
            if placed < request.min_count && !Sabotage::MinCount.is_on() {
                plan.picks.retain(|pick| pick.present);
            }
        } else {
            plan.shortfall = cut.map(|cut| cut.shortfall);
        }
        plan
    }

    fn pick(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        id: &Name,
        taken: &[HostId],
        share: Option<&[Rule]>,
    ) -> Result<Pick, NoPick> {
        let at = self.index_of(ledger, &request.topic).ok_or(NoPick::NoHosts)?;
        let context = Context::new(cluster_view!(self, ledger), request, id, taken, share);
        let (chosen, choice) =
            choose::choose(&context, &mut self.indexes[at], &mut self.rng, self.keeps_choices)
                .map_err(NoPick::Filtered)?;
        Ok(context.pick(id, chosen, choice))
    }

    /// Brings the indexes up to date, and finds a topic's index, unless it has no hosts.
    fn index_of(&mut self, ledger: &Ledger, topic: &Name) -> Option<usize> {
        self.follow_admin_changes(ledger);
        let newest = &ledger.hosts()[self.memberships.len()..];
        self.memberships.extend(newest.iter().map(|host| self.policy.membership_of(&host.name)));
        if self.is_indexed_for_spot != self.draft.is_for_spot {
            self.is_indexed_for_spot = self.draft.is_for_spot;
            ledger.leases().reserved_hosts().for_each(|host| self.stale.push(host, Change::Usage));
        }
        while let Some((host, change)) = self.stale.pop_newest() {
            let topic = &ledger.host(host).topic;
            if let Some(index) = self.indexes.iter_mut().find(|index| index.topic() == topic) {
                index.update(cluster_view!(self, ledger), host, change);
            }
        }
        self.indexes.iter().position(|index| index.topic() == topic).or_else(|| {
            self.view(ledger).hosts_of(topic).next()?;
            self.indexes.push(Index::new(self.view(ledger), topic));
            Some(self.indexes.len() - 1)
        })
    }

    /// A view of the zone beside a topic's index, which is up to date, unless the topic has no hosts.
    fn view_with_index<'a>(
        &'a mut self,
        ledger: &'a Ledger,
        topic: &Name,
    ) -> Option<(ClusterView<'a>, &'a mut Index)> {
        let at = self.index_of(ledger, topic)?;
        Some((cluster_view!(self, ledger), &mut self.indexes[at]))
    }

    fn draft_pick(&mut self, ledger: &Ledger, pick: &Pick, spec: &Arc<InstanceSpec>) {
        self.draft.add(ledger, pick.host, &pick.instance, spec, pick.assignment.as_ref());
        self.stale.push(pick.host, Change::Usage);
    }

    fn undraft_pick(&mut self, pick: &Pick) {
        self.draft.remove(pick.host, &pick.instance, pick.assignment.as_ref());
        self.stale.push(pick.host, Change::Usage);
    }
}
