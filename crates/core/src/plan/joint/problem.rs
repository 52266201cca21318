//! States a batch as a packing problem.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::kinds::{self, HostCost};
use super::rooms;
use super::size::{self, MOST_PAIRS_FOR_COST, MOST_PAIRS_LIVE, MOST_PAIRS_OFFLINE, STEPS_PER_PAIR};
use super::ties::Ties;
use super::{Aim, Model, Part, Seat};
use crate::ledger::fit::Dimension;
use crate::ledger::{HostId, Ledger, Usage};
use crate::model::{Name, Request};
use crate::plan::context::Context;
use crate::plan::{ClusterView, Pick, Plan, Planner, Purpose};
use crate::solve::{self, Assignment, Budget, Kind, Offer, Problem};

/// A host whose cells take this many guests of one kind is held only to its sums.
const MOST_COUNTED_IN_CELLS: usize = 16;

/// A request that the solver is to place.
pub struct BatchMember<'a> {
    /// Its place in the batch.
    pub at: usize,
    pub request: &'a Request,
    /// How many of its instances its quota leaves to it.
    count: usize,
    kind: usize,
}

impl Planner {
    /// `greedy` has the plans of the requests in turn. There is no model if the budget runs out first.
    pub(super) fn model(
        &mut self,
        ledger: &Ledger,
        requests: &[&Request],
        greedy: &[Plan],
        aim: Aim,
        budget: &dyn Budget,
    ) -> Option<Model> {
        if budget.left(0).is_zero() {
            return None;
        }
        let most_pairs = size::affordable_pairs(
            budget,
            if aim == Aim::Most { MOST_PAIRS_OFFLINE } else { MOST_PAIRS_LIVE },
        );
        let is_for_cost = aim == Aim::Fair && !self.could_place_more(ledger, requests, greedy);
        let sampled_pairs = if is_for_cost { MOST_PAIRS_FOR_COST } else { most_pairs };
        let requests: Vec<Cow<Request>> =
            requests.iter().map(|request| self.view(ledger).with_defaults(request)).collect();
        let (mut members, is_complete) = self.members(ledger, &requests, greedy);
        let member_count = members.len();
        self.view(ledger).narrow(&mut members, greedy, most_pairs);
        let is_narrowed = members.len() < member_count;
        let is_fixed =
            |(at, _): &(usize, &Plan)| members.binary_search_by_key(at, |member| member.at).is_err();
        let fixed: Vec<&Plan> = greedy.iter().enumerate().filter(is_fixed).map(|(_, plan)| plan).collect();
        let chosen: Vec<HostId> =
            members.iter().flat_map(|it| &greedy[it.at].picks).map(|it| it.host).collect();

        fixed.iter().for_each(|plan| self.hold(ledger, plan));
        let mut rng = self.rng.fork();
        let model = self.view(ledger).frame(members, greedy, aim, budget, |kinds| {
            size::sample(ledger.hosts().len(), sampled_pairs / kinds.max(1), chosen.into_iter(), &mut rng)
        });
        fixed.iter().for_each(|plan| self.release(plan));
        model.map(|it| Model {
            is_complete: it.is_complete && is_complete && !is_narrowed,
            is_narrowed,
            ..it
        })
    }

    /// Whether any request got less than it could have had alone, in whole or in part.
    fn could_place_more(&mut self, ledger: &Ledger, requests: &[&Request], greedy: &[Plan]) -> bool {
        let mut short = requests.iter().zip(greedy).filter(|(_, plan)| plan.shortfall.is_some());
        short.any(|(&request, plan)| {
            self.plan(ledger, &Request { min_count: 0, ..request.clone() }, Purpose::Build, None).picks.len()
                > plan.picks.len()
        })
    }

    /// The requests for new instances that are not refused outright, and whether that loses no plan.
    ///
    /// A quota spans hosts, so the solver knows none. Each request keeps what greedy gave it of its
    /// project's quota, and what remains is dealt out in turn.
    fn members<'a>(
        &mut self,
        ledger: &Ledger,
        requests: &'a [Cow<Request>],
        greedy: &[Plan],
    ) -> (Vec<BatchMember<'a>>, bool) {
        let (mut members, mut is_complete) = (Vec::new(), true);
        let mut seen: HashSet<&Name> = HashSet::default();
        for (at, request) in requests.iter().enumerate() {
            let is_new = |id: &&'a Name| seen.insert(id) && self.view(ledger).view.homes(id).next().is_none();
            let count = request.instances.iter().filter(is_new).count();
            if count < request.instances.len() {
                is_complete &= greedy[at].shortfall.is_none() && greedy[at].new_picks().next().is_none();
            } else if count > 0 && self.view(ledger).vet(request).is_ok() {
                members.push(BatchMember { at, request, count, kind: 0 });
            }
        }

        greedy.iter().for_each(|plan| self.hold(ledger, plan));
        let mut usages: HashMap<&Name, Usage> = HashMap::default();
        for BatchMember { at, request, count, .. } in &mut members {
            let quota = self.view(ledger).quota_for(request, Purpose::Build);
            let Some((quota, project)) = quota.zip(request.project_id.as_ref()) else { continue };
            let used = usages.entry(project).or_insert_with(|| self.view(ledger).view.usage(project));
            let (placed, of) = (greedy[*at].picks.len(), |more| Usage::of_many(&request.size, more));
            let more = (1..=*count - placed).take_while(|&more| quota.check(*used, of(more)).is_ok()).count();
            is_complete &= placed + more == *count;
            *count = if placed + more < request.min_count { 0 } else { placed + more };
            *used = used.plus(of(count.saturating_sub(placed)));
        }
        greedy.iter().for_each(|plan| self.release(plan));
        members.retain(|member| member.count > 0);
        (members, is_complete)
    }
}

impl ClusterView<'_> {
    fn frame(
        self,
        mut members: Vec<BatchMember>,
        greedy: &[Plan],
        aim: Aim,
        budget: &dyn Budget,
        hosts_for_kinds: impl FnOnce(usize) -> Vec<HostId>,
    ) -> Option<Model> {
        let ties = Ties::new(self, &members);
        let loosened: Vec<Cow<Request>> = members.iter().map(|member| ties.loosen(member)).collect();
        let (mut numbers, mut contexts) = (HashMap::default(), Vec::new());
        for (member, request) in members.iter_mut().zip(&loosened) {
            let context = Context::new(self, request, &request.instances[0], &[], None);
            member.kind = *numbers.entry(kinds::likeness(&context)).or_insert_with(|| {
                contexts.push(context);
                contexts.len() - 1
            });
        }
        let searched = hosts_for_kinds(contexts.len());
        let (mut prices, mut draft) = (Vec::new(), self.view.draft.clone());
        for context in &contexts {
            prices.push(kinds::prices(context, &searched, &mut draft));
            if budget.left(STEPS_PER_PAIR * searched.len() as u64).is_zero() {
                return None;
            }
        }
        members.retain(|member| !prices[member.kind].is_empty() || !greedy[member.at].picks.is_empty());

        let mut hosts: Vec<HostId> = prices.iter().flatten().map(|price| price.host).collect();
        hosts.sort();
        hosts.dedup();
        let (mut problem, binds_forced) = self.packing(&hosts, &contexts, &prices, budget)?;
        problem.constraints = ties.constraints(&members, &hosts);

        let seat = |pick: &Pick| Seat { host: pick.host, weight: pick.weight, choice: pick.choice };
        let mut parts: Vec<_> =
            greedy.iter().map(|plan| Part::Fixed(plan.new_picks().map(seat).collect())).collect();
        let mut start = Assignment::default();
        for BatchMember { at, request, count, kind } in members {
            parts[at] = Part::Solved(problem.requests.len());
            let picks = &greedy[at].picks;
            start.hosts.push(picks.iter().filter_map(|pick| hosts.binary_search(&pick.host).ok()).collect());
            let (count, min_count) = (count as u32, request.min_count.min(count) as u32);
            let required = if aim == Aim::Fair { picks.len() as u32 } else { 0 };
            problem.requests.push(solve::Request { kind, count, min_count, required });
        }
        let has_nodes =
            |it: &Context| it.instance.request().needs.iter().any(|needs| !needs.nodes.is_empty());
        let is_complete = searched.len() == self.ledger().hosts().len()
            && !binds_forced
            && ties.is_complete()
            && !contexts.iter().any(has_nodes);
        Some(Model { problem: Arc::new(problem), start, hosts, parts, is_complete, is_narrowed: false })
    }

    /// The hosts and kinds of a problem, and whether it holds a forced request to limits that it may pass.
    fn packing(
        self,
        hosts: &[HostId],
        contexts: &[Context],
        prices: &[Vec<HostCost>],
        budget: &dyn Budget,
    ) -> Option<(Problem, bool)> {
        let number =
            |price: &HostCost| hosts.binary_search(&price.host).expect("every priced host is among them");
        let is_forced = |context: &Context| context.instance.request().is_forced();
        // These limits are the same for every kind that is subject to them, so one is asked.
        let mut limits: Vec<Option<Vec<(Dimension, i64)>>> = vec![None; hosts.len()];
        for (context, prices) in contexts.iter().zip(prices).filter(|(context, _)| !is_forced(context)) {
            for price in prices {
                limits[number(price)].get_or_insert_with(|| {
                    let host = self.host(price.host);
                    context
                        .conditions(&host)
                        .iter()
                        .filter_map(|condition| rooms::limit(condition, &host.view))
                        .collect()
                });
            }
        }
        let mut dimensions: BTreeSet<_> =
            limits.iter().flatten().flatten().map(|limit| limit.0.clone()).collect();
        let binds_forced = !dimensions.is_empty() && contexts.iter().any(is_forced);
        dimensions.extend(contexts.iter().flat_map(|context| Dimension::all_of(context.instance.request())));

        let room = |(&host, limits): (&HostId, &Option<Vec<_>>)| {
            let (host, limits) = (self.host(host), limits.as_deref().unwrap_or_default());
            dimensions.iter().map(|dimension| dimension.room(&host.view, limits)).collect()
        };
        // Cells divide a host's room, so it takes fewer guests with nodes than its sums allow.
        let cap = |context: &Context, host| {
            let needs = context.instance.request().needs.as_deref().filter(|needs| !needs.nodes.is_empty());
            let fitting = self.assignments(needs, host).take(MOST_COUNTED_IN_CELLS).count();
            if needs.is_some() && fitting < MOST_COUNTED_IN_CELLS { fitting as u32 } else { u32::MAX }
        };
        let offer = |context: &Context, price: &HostCost| Offer {
            host: number(price),
            cap: cap(context, price.host),
            cost: price.cost,
            step: price.step,
        };
        let kind = |(context, prices): (&Context, &Vec<HostCost>)| {
            let size =
                dimensions.iter().map(|dimension| dimension.size(context.instance.request())).collect();
            let offers = prices.iter().map(|price| offer(context, price)).collect();
            (!budget.left(prices.len() as u64).is_zero()).then_some(Kind { size, offers })
        };
        let problem = Problem {
            dimensions: dimensions.iter().map(Dimension::name).collect(),
            rooms: hosts.iter().zip(&limits).map(room).collect(),
            kinds: contexts.iter().zip(prices).map(kind).collect::<Option<_>>()?,
            ..Problem::default()
        };
        Some((problem, binds_forced))
    }
}
