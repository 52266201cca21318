//! Keeps a problem to the size that its budget can pay for. That size is in pairs of a kind and a host.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::kinds;
use super::problem::BatchMember;
use crate::ledger::HostId;
use crate::plan::context::Context;
use crate::plan::{ClusterView, Plan};
use crate::policy::{ClassKey, Limit};
use crate::solve::Budget;

/// The limit however long the budget is, which bounds the memory.
pub const MOST_PAIRS_OFFLINE: usize = 2_000_000;
/// The limit on a worker's thread.
pub const MOST_PAIRS_LIVE: usize = 50_000;
/// The limit on a worker's thread when greedy leaves nothing to gain but a lower cost.
pub const MOST_PAIRS_FOR_COST: usize = 2_000;

/// What it takes to filter and weigh one pair, in the steps of a budget.
pub const STEPS_PER_PAIR: u64 = 10;

/// At this rate, stating a problem takes a quarter of its budget.
const PAIRS_PER_SECOND: f64 = 250_000.0;

/// How many pairs a budget can pay for, up to `most`.
pub fn affordable_pairs(budget: &dyn Budget, most: usize) -> usize {
    ((budget.left(0).as_secs_f64() * PAIRS_PER_SECOND) as usize).max(MOST_PAIRS_FOR_COST).min(most)
}

/// All of `count` hosts, or else those `chosen` by greedy and about `most` others; sorted.
pub fn sample(
    count: usize,
    most: usize,
    chosen: impl Iterator<Item = HostId>,
    rng: &mut fastrand::Rng,
) -> Vec<HostId> {
    if count <= most {
        return (0..count).map(HostId::from_index).collect();
    }
    let others = (0..most).map(|_| HostId::from_index(rng.usize(..count)));
    chosen.chain(others).collect::<BTreeSet<_>>().into_iter().collect()
}

impl ClusterView<'_> {
    /// Keeps as many members as make `most_pairs` with the hosts that greedy gave them. The smallest that it
    /// left short and the largest that it placed take turns, since most is gained by exchanging those.
    pub(super) fn narrow(self, members: &mut Vec<BatchMember>, greedy: &[Plan], most_pairs: usize) {
        let is_short = |member: &BatchMember| greedy[member.at].shortfall.is_some();
        members.sort_by_key(|it| {
            if is_short(it) { it.request.size.memory_mb } else { -it.request.size.memory_mb }
        });
        let mut turns = [0, 0];
        let mut turn = |member: &BatchMember| {
            let turn = &mut turns[usize::from(is_short(member))];
            *turn += 1;
            (*turn, member.at)
        };
        let mut order: Vec<_> = members.drain(..).map(|member| (turn(&member), member)).collect();
        order.sort_unstable_by_key(|(turn, _)| *turn);
        members.extend(order.into_iter().map(|(_, member)| member));
        let (mut rows, mut hosts) = (HashSet::default(), HashSet::default());
        let fits = |member: &&BatchMember| {
            rows.insert(row(&Context::new(self, member.request, &member.request.instances[0], &[], None)));
            hosts.extend(greedy[member.at].picks.iter().map(|pick| pick.host));
            rows.len() * hosts.len().max(1) <= most_pairs
        };
        let kept = members.iter().take_while(fits).count();
        members.truncate(kept);
        members.sort_unstable_by_key(|member| member.at);
    }
}

/// A key that is equal for requests that share the solver's figures for each host: those of their kind, and of
/// their constraints.
fn row(context: &Context) -> Vec<u8> {
    let mut key = ClassKey::default();
    key.push(kinds::likeness(context));
    for relation in context.rules().filter_map(|(_, rule)| rule.filter.relation(&context.instance)) {
        // Each request that keeps apart from others has a constraint of its own.
        key.push((relation, (relation.limit == Limit::Apart).then(|| context.instance.id())));
    }
    key.as_bytes().to_vec()
}
