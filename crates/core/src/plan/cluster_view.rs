//! The zone as the rules see it: a ledger, the plans in flight, and the policy.

use std::sync::Arc;

use super::choose::Ranking;
use super::context::Context;
use super::{Candidate, Pick, Plan};
use crate::ledger::{Decision, HostId, Intent, Ledger, Placement, Position, Refused, View};
use crate::model::{InstanceSpec, Name, Request, RequestKey, Tie};
use crate::policy::{Host, MembershipId, Policy};

/// Answers every question that needs no search of the index. [`super::Planner::view`] returns one.
#[derive(Clone, Copy)]
pub struct ClusterView<'a> {
    pub(super) view: View<'a>,
    pub(super) policy: &'a Policy,
    /// By host, for all but the newest.
    pub(super) memberships: &'a [MembershipId],
    /// Where the live aggregates had last changed when the policy took them in.
    pub(super) regrouped_at: Position,
}

impl<'a> ClusterView<'a> {
    pub fn ledger(self) -> &'a Ledger {
        self.view.ledger
    }

    pub fn policy(self) -> &'a Policy {
        self.policy
    }

    /// The zone without this worker's claims in flight, which may yet lose.
    pub fn without_draft(self) -> Self {
        Self { view: self.ledger().view(), ..self }
    }

    pub fn host(&self, id: HostId) -> Host<'a> {
        let view = self.view.host(id);
        let known = self.memberships.get(id.index()).copied();
        self.policy.host(view, known.unwrap_or_else(|| self.policy.membership_of(&view.host.name)))
    }

    pub(super) fn hosts_of(self, topic: &str) -> impl Iterator<Item = HostId> {
        let hosts = self.ledger().hosts().iter().enumerate();
        hosts.filter(move |(_, host)| *host.topic == *topic).map(|(at, _)| HostId::from_index(at))
    }

    /// The hosts of a topic that are up, and take new work.
    pub fn hosts_in_service(self, topic: &str) -> impl Iterator<Item = Host<'a>> {
        let up = self.hosts_of(topic).filter(move |&id| self.is_up(id));
        up.map(move |id| self.host(id)).filter(|host| !host.view.host.is_disabled())
    }

    /// Whether any member of the request's server group is on a host of this zone, or on its way to one.
    pub fn has_group_of(self, request: &Request) -> bool {
        request.group.as_ref().is_some_and(|group| {
            let mut evacuees = self.ledger().wait_queue().evacuees_with(&Tie::Group(group.key()));
            !self.view.group(group).is_empty() || evacuees.next().is_some()
        })
    }

    /// Whether the request's server group must stay in this zone. A lost member may yet be evacuated here, unless
    /// the request replaces it.
    pub fn keeps_group_of(self, request: &Request) -> bool {
        let has_lost = |key| self.ledger().lost_members(&key).any(|id| !request.instances.contains(id));
        self.has_group_of(request) || request.group.as_ref().is_some_and(|group| has_lost(group.key()))
    }

    /// Whether an instance has a host, or is on its way to one.
    pub fn is_placed(self, instance: &str) -> bool {
        self.view.homes(instance).next().is_some()
    }

    /// Ranks every host that could take the request's first instance, best first.
    pub fn candidates(self, request: &Request) -> Vec<Candidate> {
        let request = &*self.with_defaults(request);
        match request.instances.first() {
            Some(id) if self.vet(request).is_ok() => {
                Ranking::new(&Context::new(self, request, id, &[], None)).candidates
            }
            _ => Vec::new(),
        }
    }

    /// The record that would make a plan real, as of the ledger now. Its refusal is not firm.
    pub fn decision(self, key: RequestKey, request: &Request, plan: &Plan) -> Decision {
        let placement = |pick: &Pick| {
            let host = self.ledger().host(pick.host);
            Placement {
                instance: pick.instance.clone(),
                host: host.name.clone(),
                node: host.node.clone(),
                id: Some(pick.host),
                conditions: pick.conditions.clone(),
                assignment: pick.assignment.clone(),
                shared_disk: pick.shared_disk,
                victims: pick.victims.clone(),
                present: pick.present,
                is_companion: pick.companion.is_some(),
                choice: pick.choice,
            }
        };
        let spec_id = if plan.intent.claims() { self.ledger().spec_id(&plan.spec) } else { None };
        // Of a decision that claims nothing, only the history and the quota read the spec.
        let spec = match spec_id {
            Some(_) => Arc::default(),
            None if plan.new_picks().next().is_some() => plan.spec.clone(),
            None => Arc::new(InstanceSpec { project: plan.spec.project.clone(), ..InstanceSpec::default() }),
        };
        let is_apart_as_kept = plan.apart_from == plan.spec.hint("different_host");
        Decision {
            request: key,
            follows: None,
            delegation: None,
            request_id: None,
            call: None,
            unplaced: Vec::new(),
            failure: request.failure.clone(),
            intent: plan.intent,
            source: plan.source.as_ref().map(|source| Box::new(placement(source))),
            is_resize: request.journey.as_ref().is_some_and(|journey| !journey.is_live),
            is_move_request: request.journey.is_some() && plan.picks.is_empty(),
            topic: request.topic.clone(),
            spec,
            spec_id,
            labels: match plan.intent {
                Intent::Move => self.labels_after_move(request, plan),
                _ => request.labels.clone(),
            },
            numbers: request.numbers.only(&request.instances),
            group: plan.group.clone(),
            heeds_holds: plan.picks.iter().any(|pick| pick.present),
            keeps_group_policy: plan.group.is_some(),
            hands_back: false,
            wait: None,
            victims_as_of: if plan.evicts() { self.ledger().position() } else { 0 },
            launch: None,
            is_rebuild: request.is_rebuild(),
            quota: plan.quota,
            counts_lease_peak: plan.quota.is_some(),
            skips_capacity: request.narrowing.as_ref().is_some_and(|it| it.skips_capacity),
            regrouped_at: self.regrouped_at,
            apart_from: if is_apart_as_kept { Vec::new() } else { plan.apart_from.clone() },
            attempt: request.retry.attempts.saturating_add(1),
            tried: request.retry.hosts.clone(),
            placements: plan.picks.iter().map(placement).collect(),
            refused: plan
                .shortfall
                .as_ref()
                .map(|shortfall| Refused::new(shortfall, self.ledger().position(), false)),
        }
    }

    pub(super) fn where_present(self, request: &Request, id: &Name) -> Option<Pick> {
        self.view.home(id, &request.retry.hosts).map(|host| Pick::present(id, host))
    }

    pub(super) fn is_up(self, id: HostId) -> bool {
        let host = self.ledger().host(id);
        !host.silent && !host.profile.forced_down
    }
}
