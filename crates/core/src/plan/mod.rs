//! Chooses hosts now. One planner serves the worker, `plan` and the simulators.

mod choose;
mod explain;
pub mod explanation;
mod headroom;
mod index;
mod joint;
mod leasing;
mod losses;
mod moves;
mod offers;
mod picks;
mod quota;
mod rebalance;
pub mod roster;
mod routes;
mod scale;
mod tally;
mod top_k;
mod turn;
mod vetting;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use choose::Candidate;
pub use headroom::Headroom;
pub use joint::{JointPlan, Model, Summary, Task, solver};
pub use leasing::Admitted;
pub use losses::Loss;
pub use picks::{Pick, Plan, Purpose};
pub use rebalance::{Aim, Migration, Proposal};

use crate::ledger::{Decision, Draft, HostId, Intent, Ledger, Placement, Position, Refused, Score, View};
use crate::model::{ApiError, COMPUTE, Details, ErrorClass, Name, Request, RequestKey};
use crate::policy::{Host, MembershipId, Policy, Rule, Share};
use index::Index;
use turn::{ClusterView, Turn};

/// A ledger, the plans that are on their way into it, and the policy for choosing among its hosts.
pub struct Planner {
    ledger: Ledger,
    draft: Draft,
    policy: Policy,
    /// By host, to spare a look-up by name.
    memberships: Vec<MembershipId>,
    /// One for each topic that has been asked for and has hosts.
    indexes: Vec<Index>,
    /// What [`Self::admin_changes`] said when the policy and the indexes were last made.
    followed: (Position, usize),
    rng: fastrand::Rng,
}

impl Planner {
    pub fn new(ledger: Ledger, policy: Policy, seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let (policy, followed) = (policy.over(&ledger), Self::admin_changes(&ledger));
        Self {
            ledger,
            draft: Draft::default(),
            policy,
            memberships: Vec::new(),
            indexes: Vec::new(),
            followed,
            rng,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Later plans follow `policy`. Those that are held stay held.
    pub fn set_policy(&mut self, policy: Policy) {
        (self.policy, self.followed) = (policy.over(&self.ledger), Self::admin_changes(&self.ledger));
        self.memberships.clear();
        self.indexes.clear();
    }

    /// Follows the changes to the ledger that cannot be mended host by host.
    pub fn follow_admin_changes(&mut self) {
        if self.followed != Self::admin_changes(&self.ledger) {
            self.set_policy(self.policy.clone());
        }
    }

    fn admin_changes(ledger: &Ledger) -> (Position, usize) {
        (ledger.regrouped_at(), ledger.forgotten_count())
    }

    /// Starts afresh on another ledger. No plan may be held.
    pub fn replace_ledger(&mut self, ledger: Ledger) {
        assert!(!self.is_holding(), "a held plan names the hosts of the old ledger");
        self.ledger = ledger;
        self.set_policy(self.policy.clone());
    }

    /// Indexes the compute hosts now, so that the first request need not wait for it.
    pub fn warm_up(&mut self) {
        self.index_of(&COMPUTE.into());
    }

    /// A host as the rules see it now.
    pub fn host(&self, id: HostId) -> Host<'_> {
        self.cluster_view().host(id)
    }

    /// Whether any plan is held.
    pub fn is_holding(&self) -> bool {
        !self.draft.is_empty()
    }

    /// Makes later plans count this one as taken, while its claim travels to the journal.
    pub fn hold(&mut self, plan: &Plan) {
        for pick in plan.new_picks() {
            self.draft_pick(pick, &plan.details);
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
    pub fn plan(&mut self, request: &Request, purpose: Purpose, share: Option<Share>) -> Plan {
        if let Some(journey) = &request.journey {
            return self.plan_move(request, journey).unwrap_or_else(Plan::refused);
        }
        if purpose == Purpose::Route {
            return self.plan_route(request).unwrap_or_else(Plan::refused);
        }
        let request = &*self.with_defaults(request);
        let share = share.map(|share| Rule::new("share", share));
        let mut plan = self.plan_within(request, purpose, share.as_ref());
        if share.is_some() && plan.shortfall.is_some() {
            plan = self.plan_within(request, purpose, None);
        }
        plan
    }

    /// Ranks every host that could take the request's first instance, best first.
    pub fn candidates(&self, request: &Request) -> Vec<Candidate> {
        let request = &*self.with_defaults(request);
        match request.instances.first() {
            Some(id) if self.vet(request).is_ok() => {
                choose::rank(&Turn::new(self.cluster_view(), request, id, &[], None))
            }
            _ => Vec::new(),
        }
    }

    /// The record that would make a plan real, as of the ledger now. Its refusal is not firm.
    pub fn decision(&self, key: RequestKey, request: &Request, plan: &Plan) -> Decision {
        let placement = |pick: &Pick| {
            let host = self.ledger.host(pick.host);
            Placement {
                instance: pick.instance.clone(),
                host: host.name.clone(),
                node: host.node.clone(),
                id: Some(pick.host),
                conditions: pick.conditions.clone(),
                shared_disk: pick.shared_disk,
                present: pick.present,
                score: (pick.candidates > 0).then_some(Score {
                    weight_milli: (pick.weight * 1e3) as i32,
                    candidates: pick.candidates,
                }),
            }
        };
        Decision {
            request: key,
            follows: None,
            delegation: None,
            request_id: None,
            call: None,
            unplaced: Vec::new(),
            intent: plan.intent,
            source: plan.source.as_ref().map(|source| Box::new(placement(source))),
            topic: request.topic.clone(),
            details: plan.details.clone(),
            booking: match plan.intent {
                Intent::Move => self.booking_after_move(request, plan),
                _ => request.booking.clone(),
            },
            group: plan.group.clone(),
            keeps_group_policy: plan.group.is_some(),
            quota: plan.quota,
            regrouped_at: self.followed.0,
            apart_from: request.apart_from().to_vec(),
            attempt: request.retry.attempts.saturating_add(1),
            tried: request.retry.hosts.clone(),
            placements: plan.picks.iter().map(placement).collect(),
            refused: plan.shortfall.as_ref().map(|shortfall| Refused {
                error: shortfall.class.into(),
                reason: shortfall.reason.as_str().into(),
                as_of: self.ledger.position(),
                firm: false,
            }),
        }
    }

    /// Plans among the hosts that pass one more rule, if `only` is given.
    fn plan_within(&mut self, request: &Request, purpose: Purpose, only: Option<&Rule>) -> Plan {
        self.plan_by(request, purpose, |planner, id, taken| planner.pick(request, id, taken, only))
    }

    /// Plans with `pick` to find each new instance a host, given the hosts of those before it.
    fn plan_by(
        &mut self,
        request: &Request,
        purpose: Purpose,
        mut pick: impl FnMut(&mut Self, &Name, &[HostId]) -> Result<Pick, String>,
    ) -> Plan {
        let mut plan = Plan {
            picks: Vec::new(),
            shortfall: None,
            intent: Intent::Build,
            source: None,
            details: Arc::new(Details::of(request)),
            group: request.group.clone(),
            quota: self.quota_for(request, purpose),
        };
        let cut = plan.quota.and_then(|_| self.cut(request, purpose));
        let objection = self.judge(request, false).err();
        let is_invalid = objection.as_ref().is_some_and(|it| it.class == ErrorClass::InvalidRequest);
        let mut failure = objection.map(|it| it.reason);
        let mut taken: Vec<HostId> = Vec::new();
        let mut drafted = 0;
        let mut clash = None;
        for (at, id) in request.instances.iter().enumerate() {
            if let Some(pick) = self.where_present(request, id).filter(|_| purpose == Purpose::Build) {
                let details = self.view().host(pick.host).details_of(id);
                let owner = details.and_then(|details| details.project.as_ref());
                if owner.is_some() && owner != request.project_id.as_ref() {
                    clash = Some(format!("the id {id} is taken"));
                } else if details.is_some_and(|details| details.size.memory_mb != request.size.memory_mb) {
                    clash = Some(format!("instance {id} exists already, with another size"));
                } else if self.ledger.is_deleting(id) {
                    clash = Some(format!("instance {id} is still being deleted"));
                }
                plan.picks.push(pick);
            } else if failure.is_none() && cut.as_ref().is_none_or(|cut| at < cut.at) {
                // The instances are alike, so after one failure the rest need no search.
                match pick(self, id, &taken) {
                    Err(reason) => failure = Some(reason),
                    Ok(pick) if at + 1 == request.instances.len() => plan.picks.push(pick),
                    Ok(pick) => {
                        self.draft_pick(&pick, &plan.details);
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

        let (placed, wanted) = (plan.picks.len(), request.instances.len());
        if let Some(reason) = clash {
            plan.picks.clear();
            plan.shortfall = Some(ApiError { class: ErrorClass::InstanceExists, reason });
        } else if let Some(reason) = failure.take_if(|_| is_invalid && placed < wanted) {
            plan.shortfall = Some(ApiError { class: ErrorClass::InvalidRequest, reason });
        } else if let Some(mut reason) = failure.filter(|_| placed < wanted) {
            if placed > 0 {
                reason = format!("only {placed} of {wanted} instances fit; for the next, {reason}");
            }
            reason += self.blame_on_leases(request);
            if placed < request.min_count {
                plan.picks.retain(|pick| pick.present);
            }
            let error =
                self.policy.pipeline(&request.topic).error_for(request).unwrap_or(ErrorClass::NoValidHost);
            plan.shortfall = Some(ApiError { class: error, reason });
        } else {
            plan.shortfall = cut.map(|cut| cut.shortfall);
        }
        plan
    }

    fn where_present(&self, request: &Request, id: &Name) -> Option<Pick> {
        self.view().home(id, &request.retry.hosts).map(|host| Pick::present(id, host))
    }

    fn is_up(&self, id: HostId) -> bool {
        let host = self.ledger.host(id);
        !host.silent && !host.profile.forced_down
    }

    fn pick(
        &mut self,
        request: &Request,
        id: &Name,
        taken: &[HostId],
        share: Option<&Rule>,
    ) -> Result<Pick, String> {
        let at = self
            .index_of(&request.topic)
            .ok_or_else(|| format!("0 hosts: no {} host has reported", request.topic))?;
        let view = View { ledger: &self.ledger, draft: &self.draft };
        let cluster_view = ClusterView { view, policy: &self.policy, memberships: &self.memberships };
        let turn = Turn::new(cluster_view, request, id, taken, share);
        let (chosen, candidates) =
            choose::choose(&turn, &mut self.indexes[at], &mut self.rng).map_err(|tally| tally.to_string())?;
        Ok(turn.pick(id, chosen, candidates as u32))
    }

    /// Brings the indexes up to date, and finds that of a topic, unless it has no hosts.
    fn index_of(&mut self, topic: &Name) -> Option<usize> {
        self.follow_admin_changes();
        let newest = &self.ledger.hosts()[self.memberships.len()..];
        self.memberships.extend(newest.iter().map(|host| self.policy.membership_of(&host.name)));
        while let Some((host, change)) = self.ledger.pop_change() {
            let topic = &self.ledger.host(host).topic;
            if let Some(index) = self.indexes.iter_mut().find(|index| index.topic() == topic) {
                let view = View { ledger: &self.ledger, draft: &self.draft };
                index.mend(
                    ClusterView { view, policy: &self.policy, memberships: &self.memberships },
                    host,
                    change,
                );
            }
        }
        self.indexes.iter().position(|index| index.topic() == topic).or_else(|| {
            self.cluster_view().hosts_of(topic).next()?;
            self.indexes.push(Index::new(self.cluster_view(), topic));
            Some(self.indexes.len() - 1)
        })
    }

    fn draft_pick(&mut self, pick: &Pick, details: &Arc<Details>) {
        self.draft.add(pick.host, &pick.instance, details);
        self.ledger.touch(pick.host);
    }

    fn undraft_pick(&mut self, pick: &Pick) {
        self.draft.remove(pick.host, &pick.instance);
        self.ledger.touch(pick.host);
    }

    fn view(&self) -> View<'_> {
        View { ledger: &self.ledger, draft: &self.draft }
    }

    fn cluster_view(&self) -> ClusterView<'_> {
        ClusterView { view: self.view(), policy: &self.policy, memberships: &self.memberships }
    }
}
