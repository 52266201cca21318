//! What the filters and the server groups say to leases.
//!
//! A lease is for another time, so rules about what a host is using at the moment do not apply. Room
//! is the calendar's affair, within the [capacity](ClusterView::leasable) that plain instances leave.

use std::cell::OnceCell;

use super::ClusterView;
use super::context::Context;
use super::tally::Tally;
use crate::ledger::fit::{Bound, Condition, Dimension, STANDARD, within};
use crate::ledger::leases::GroupRule;
use crate::ledger::{GroupView, HostId, Peers, Quota};
use crate::model::{COMPUTE, Refusal, Request, Resource};
use crate::policy::{CUSTOM_RESOURCES, ClassKey, Host, Rule, Scope};

/// A lease is seldom tried on more than a few hosts, so they are judged when first asked about, a block at a time.
const MIN_BLOCK_HOSTS: usize = 64;
/// A rule may prepare anew for each block.
const MAX_BLOCKS: usize = 32;

/// Where one lease's instances may go. Every call must pass the view that made it.
#[derive(Debug)]
pub struct Admitted {
    request: Request,
    peers: Peers,
    /// The rule of their server group, which [`Self::most_on`] applies only to its plain members.
    pub group_rule: Option<GroupRule>,
    block_hosts: usize,
    blocks: Vec<OnceCell<Block>>,
}

/// The verdicts on some hosts whose ids follow each other.
#[derive(Debug)]
struct Block {
    /// By host, how many instances it may take.
    most: Vec<u32>,
    /// The hosts that take none, by cause.
    refusals: Tally,
}

impl Admitted {
    /// How many of the instances a host may take.
    pub fn most_on(&self, view: ClusterView, host: HostId) -> u32 {
        let (number, at) = (host.index() / self.block_hosts, host.index() % self.block_hosts);
        self.block(view, number).map_or(0, |block| block.most[at])
    }

    /// Why no host takes any, if none does.
    pub fn refusal(&self, view: ClusterView) -> Option<String> {
        let mut refusals = Tally::default();
        for block in (0..).map_while(|number| self.block(view, number)) {
            if block.most.iter().any(|&most| most > 0) {
                return None;
            }
            refusals.add_all(block.refusals.clone());
        }
        Some(match refusals == Tally::default() {
            true => format!("0 hosts: no {COMPUTE} host has reported"),
            false => refusals.to_string(),
        })
    }

    fn block(&self, view: ClusterView, number: usize) -> Option<&Block> {
        Some(self.blocks.get(number)?.get_or_init(|| view.judge_block(self, number)))
    }
}

impl ClusterView<'_> {
    /// Checks a request as a whole, and gives its server group the policy that it is to have.
    pub fn vet_for_lease(self, request: &Request) -> Result<Request, String> {
        if !request.spread_by().is_empty() {
            return Err("a lease cannot have the hint spread_by".into());
        }
        self.vet(request).map(|()| self.with_group_policy(request).into_owned())
    }

    pub fn quota_of(self, request: &Request) -> Option<Quota> {
        self.policy.quotas.of(request.project_id.as_ref()?)
    }

    /// How much of a host leases may hold at once; `None` if the resource is not enforced there.
    pub fn leasable(self, id: HostId, resources: &[Resource]) -> Vec<Option<i64>> {
        let host = self.host(id);
        self.leasable_beside(id, resources, |resource| host.view.used_without_end(resource))
    }

    /// The same, if the host had only the plain instances that are claimed there. No late report lowers this.
    pub fn leasable_at_best(self, id: HostId, resources: &[Resource]) -> Vec<Option<i64>> {
        let guests = self.ledger().host(id).guests().iter();
        let plain =
            guests.filter(|guest| guest.claim.is_some() && guest.lease_id().is_none() && !guest.is_spot());
        let specs = plain.filter_map(|guest| guest.spec.as_ref());
        self.leasable_beside(id, resources, |it| specs.clone().map(|spec| spec.size.amount(it)).sum())
    }

    fn leasable_beside(
        self,
        id: HostId,
        resources: &[Resource],
        used: impl Fn(&Resource) -> i64,
    ) -> Vec<Option<i64>> {
        let request = Request { topic: COMPUTE.into(), ..Request::default() };
        let (context, host) = (Context::new(self, &request, "", &[], None), self.host(id));
        let conditions = context.conditions(&host);
        let spared = self.ledger().leases().held_in_grace(host.view.host);
        let leasable = |resource: &Resource| {
            let tighter = conditions.iter().filter_map(|condition| match condition.bound(&host.view) {
                Bound::Load(limit) => limit.limit_of(resource),
                _ => None,
            });
            let limit = tighter.chain(host.limit(resource)).min()?;
            Some((limit - used(resource) - spared.amount(resource)).max(0))
        };
        resources.iter().map(leasable).collect()
    }

    /// What to add to the reason for refusing a plain instance, if reservations are the cause.
    pub(super) fn note_on_leases(self, request: &Request) -> &'static str {
        let resources: Vec<Resource> = request.size.resources().collect();
        let is_only_reserved = |&id: &HostId| {
            let (host, wanted) = (self.host(id), |resource| request.size.amount(resource));
            let fits = |resource, back: i64| {
                host.room(resource).is_none_or(|room| wanted(resource) <= (room + back).max(0))
            };
            resources.iter().all(|resource| fits(resource, host.view.kept_for_leases(resource)))
                && !resources.iter().all(|resource| fits(resource, 0))
        };
        let is_otherwise_right = |id: HostId| {
            let (context, host) = (Context::new(self, request, "", &[], None), [self.host(id)]);
            let mut rules = context.rules().filter(|(_, rule)| guarded_resources(rule, &context).is_none());
            rules.all(|(_, rule)| context.verdicts(rule, &host).iter().all(Result::is_ok))
        };
        match self.ledger().leases().reserved_hosts().filter(is_only_reserved).any(is_otherwise_right) {
            true => "; a host would do, but for room that leases have reserved",
            false => "",
        }
    }

    /// `peers` are the members of the request's server group that it must reckon with at any time.
    pub fn admit(self, request: &Request, peers: Peers) -> Admitted {
        let context = Context::new(self, request, "", &[], None);
        let group_rule = self.hosts_of(COMPUTE).next().and_then(|id| group_rule(&context, &self.host(id)));
        let block_hosts = MIN_BLOCK_HOSTS.max(self.ledger().hosts().len().div_ceil(MAX_BLOCKS));
        let blocks = self.ledger().hosts().chunks(block_hosts).map(|_| OnceCell::new()).collect();
        Admitted { request: request.clone(), peers, group_rule, block_hosts, blocks }
    }

    fn judge_block(self, admitted: &Admitted, number: usize) -> Block {
        let &Admitted { ref request, ref peers, block_hosts, .. } = admitted;
        let context = Context::new(self, request, "", &[], None);
        let mut block = Block { most: vec![0; block_hosts], refusals: Tally::default() };
        let ids =
            (number * block_hosts..self.ledger().hosts().len()).take(block_hosts).map(HostId::from_index);
        let compute = ids.filter(|&id| *self.ledger().host(id).topic == *COMPUTE);
        let mut hosts: Vec<(Host, i64)> = compute.map(|id| (self.host(id), i64::MAX)).collect();
        for (stage, rule) in context.rules() {
            let verdicts = context.verdicts(rule, &hosts.iter().map(|(host, _)| *host).collect::<Vec<_>>());
            let (mut verdicts, capacity) = (verdicts.into_iter(), guarded_resources(rule, &context));
            hosts.retain_mut(|(host, most)| {
                let verdict = verdicts.next().unwrap_or(Ok(()));
                let allowed = match (rule.filter.condition(host, &context.instance), &capacity) {
                    (Some(condition), _) => allowance(&condition, host, peers, verdict),
                    (None, Some(resources)) => is_large_enough(host, request, resources).map(|()| i64::MAX),
                    (None, None) => verdict.map(|()| i64::MAX),
                };
                *most = allowed
                    .unwrap_or_else(|refusal| {
                        block.refusals.add(stage, 1, refusal);
                        0
                    })
                    .min(*most);
                *most > 0
            });
        }
        for (host, most) in hosts {
            // A forced host skips the filters, but no lease starts on one that is out of service.
            if host.view.host.is_unfit_for_leases() {
                block.refusals.add(usize::MAX, 1, Refusal::because("silent, down or disabled"));
            } else {
                block.most[host.view.id.index() % block_hosts] = most.try_into().unwrap_or(u32::MAX);
            }
        }
        block
    }
}

/// A group's condition is the same on every host, so any will do.
fn group_rule(context: &Context, host: &Host) -> Option<GroupRule> {
    context.rules().find_map(|(_, rule)| {
        match rule.filter.condition(host, &context.instance)?.bound(&host.view) {
            Bound::Group(rule) => Some(rule),
            _ => None,
        }
    })
}

/// The resources whose room a rule checks, if it is one of capacity.
fn guarded_resources(rule: &Rule, context: &Context) -> Option<Vec<Resource>> {
    match rule.filter.scope(&context.instance, &mut ClassKey::default()) {
        Scope::Room(at) => Some(vec![STANDARD[at].clone()]),
        _ if *rule.name == *CUSTOM_RESOURCES => {
            Some(context.instance.request().size.custom.keys().cloned().map(Resource::Custom).collect())
        }
        _ => None,
    }
}

/// Whether one instance would fit if the host had no lease at all.
fn is_large_enough(host: &Host, request: &Request, resources: &[Resource]) -> Result<(), Refusal> {
    resources.iter().try_for_each(|resource| {
        let room = |limit: i64| host.total(resource).min(limit - host.view.used_without_end(resource));
        within(resource, request.size.amount(resource), host.limit(resource).map(room))
    })
}

/// How many instances a condition lets a host take. `now` is its verdict on one that starts now.
fn allowance(
    condition: &Condition,
    host: &Host,
    peers: &Peers,
    now: Result<(), Refusal>,
) -> Result<i64, Refusal> {
    match condition.bound(&host.view) {
        Bound::Group(rule) => rule.room(&GroupView::of(peers), host.view.id),
        Bound::Load(mut limit) if limit.dimension == Dimension::Instances => {
            limit.used -= host.view.host.leased_guests().count() as i64;
            limit.check(1).map(|()| limit.room())
        }
        // Resources are the calendar's affair, and I/O operations will be over by then.
        Bound::Load(_) | Bound::Nothing => Ok(i64::MAX),
        Bound::Neighbours => now.map(|()| i64::MAX),
        Bound::ExactlyFree(..) => now.map(|()| 1),
    }
}
