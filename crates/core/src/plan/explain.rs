//! Explains a plan, by replaying one instance's search.

use super::context::Context;
use super::evictions::may_evict_for;
use super::explanation::{
    Explanation, Loss, Miss, Objection, Part, Ranked, Search, Step, UnknownHost, WhyNot,
};
use super::shortlist::Shortlist;
use super::tally::Tally;
use super::top_k::TIE;
use super::{ClusterView, Plan, Planner, Purpose};
use crate::ledger::{HostId, Ledger};
use crate::model::hardware::Misfit;
use crate::model::{self, ErrorClass, Refusal, Request, Resource, lower_case};
use crate::policy::{ClassKey, Host, Rule, Scope};

const BEST_SHOWN: usize = 5;
const NEAREST_SHOWN: usize = 3;

impl Planner {
    /// Plans as [`Self::plan`] does, and says why; also why not the host named `why_not`.
    pub fn explain(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        purpose: Purpose,
        why_not: Option<&str>,
    ) -> (Plan, Explanation) {
        // A refusal would drop the picks that led up to it, and the replay needs them. None leads
        // up to a quota's.
        let is_over_quota = self.view(ledger).cut(request, purpose).is_some_and(|cut| cut.is_refusal);
        let min_count = if is_over_quota { request.min_count } else { 0 };
        let lenient = Request { min_count, ..self.view(ledger).with_defaults(request).into_owned() };
        let mut plan = self.plan(ledger, &lenient, purpose, None);
        if plan.picks.len() < request.min_count && may_evict_for(request, ledger) {
            let evicting = self.plan_evicting(ledger, &lenient, purpose, request.min_count);
            if evicting.picks.len() >= request.min_count {
                plan = evicting;
            }
        }
        let asked =
            why_not.map_or(Ok(Vec::new()), |name| hosts_called(self.view(ledger), &request.topic, name));
        let retrace =
            |it: &mut Self| it.retrace(ledger, &lenient, &plan, asked.as_deref().unwrap_or_default());
        let search = self.as_spot(request.is_preemptible, |it| it.without_victims(ledger, &plan, retrace));

        let is_refused = plan.picks.len() < request.min_count;
        if is_refused {
            plan.picks.retain(|pick| pick.present);
        }
        let shortfall = plan.shortfall.as_ref();
        let explanation = Explanation {
            count: request.instances.len(),
            size: lenient.size.clone(),
            hosts: plan.picks.iter().map(|pick| label(ledger, pick.host)).collect(),
            victims: self.view(ledger).victims(&plan),
            error: shortfall.filter(|_| is_refused).map(|shortfall| shortfall.class),
            reason: shortfall.map(|shortfall| shortfall.reason.clone()),
            search,
            ignored: self.view(ledger).ignored(request, false).iter().map(ToString::to_string).collect(),
            unknown_host: asked.err(),
        };
        (plan, explanation)
    }

    fn retrace(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        plan: &Plan,
        asked: &[HostId],
    ) -> Option<Search> {
        self.view(ledger).vet(request).ok()?;
        let of_hosts =
            plan.shortfall.as_ref().filter(|shortfall| shortfall.class != ErrorClass::InstanceLimitExceeded);
        let Some(shortfall) = of_hosts else {
            let (at, pick) = plan.picks.iter().enumerate().find(|(_, pick)| !pick.present)?;
            return Some(self.search(ledger, request, (at, &pick.instance), &[], Some(pick.host), asked));
        };
        if shortfall.class == ErrorClass::InstanceExists {
            return None;
        }
        let at =
            plan.picks.iter().zip(&request.instances).take_while(|(pick, id)| pick.instance == **id).count();
        let failed = request.instances.get(at)?;
        let mut taken: Vec<HostId> = plan.new_picks().map(|pick| pick.host).collect();
        taken.sort_unstable();
        self.hold(ledger, plan);
        let search = self.search(ledger, request, (at, failed), &taken, None, asked);
        self.release(plan);
        Some(search)
    }

    /// Repeats the search for the instance at a place in the request, after others have `taken` their hosts.
    fn search(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        (at, id): (usize, &str),
        taken: &[HostId],
        chosen: Option<HostId>,
        asked: &[HostId],
    ) -> Search {
        let Some((view, index)) = self.view_with_index(ledger, &request.topic) else {
            return Search { instance: at + 1, ..Search::default() };
        };
        let (context, considered) = (Context::new(view, request, id, taken, None), index.host_count());
        let shortlist = Shortlist::new(&context, index);
        let (refusals, mut left) = (shortlist.refusals(), considered);
        let funnel = refusals.by_stage().into_iter().map(|removed| {
            left -= removed.count;
            let rule = context.pipeline.rules[removed.stage].name.clone();
            Step { rule, removed: removed.count, left, cause: removed.to_string() }
        });

        let passes = |host: &HostId| !context.filter([*host].into_iter(), &mut Tally::default()).is_empty();
        let ranked = |host| ranked(&context, &shortlist, host, chosen);
        let others =
            shortlist.best(BEST_SHOWN).into_iter().map(|it| it.host).filter(|&it| Some(it) != chosen);
        let best: Vec<Ranked> =
            chosen.filter(passes).into_iter().chain(others).take(BEST_SHOWN).map(ranked).collect();
        let why_not = asked.iter().map(|host| match best.first() {
            Some(winner) if passes(host) => {
                let ranked = ranked(*host);
                WhyNot::Fits { loses_on: losses(&ranked, winner), ranked }
            }
            _ => WhyNot::Refused(miss(&context, *host)),
        });
        Search {
            instance: at + 1,
            considered,
            funnel: funnel.collect(),
            nearest: if best.is_empty() { nearest_misses(&context) } else { Vec::new() },
            why_not: why_not.collect(),
            best,
        }
    }
}

fn ranked(context: &Context, shortlist: &Shortlist, host: HostId, chosen: Option<HostId>) -> Ranked {
    let parts = shortlist.parts(host);
    let weight = parts.iter().fold(0.0, |sum, (_, share)| sum + share);
    Ranked {
        host: label(context.cluster_view.view.ledger, host),
        rank: 1 + shortlist.count_ahead_of(weight),
        chosen: Some(host) == chosen,
        weight,
        // Adding zero turns the -0.0 of a negative multiplier into 0.0.
        parts: (context.pipeline.weighings.iter().zip(parts))
            .map(|(weighing, (raw, share))| Part { weigher: weighing.name.clone(), raw, share: share + 0.0 })
            .collect(),
    }
}

fn losses(loser: &Ranked, winner: &Ranked) -> Vec<Loss> {
    let loss = |(own, winners): (&Part, &Part)| Loss {
        weigher: own.weigher.clone(),
        by: winners.share - own.share,
        raw: own.raw,
        winners_raw: winners.raw,
    };
    let mut losses: Vec<Loss> =
        loser.parts.iter().zip(&winner.parts).map(loss).filter(|loss| loss.by > TIE).collect();
    losses.sort_by(|a, b| b.by.total_cmp(&a.by));
    losses
}

/// The hosts that fail the fewest rules, and then by the least. The index knows only the first rule that a
/// host fails, so this asks them all.
fn nearest_misses(context: &Context) -> Vec<Miss> {
    /// Small batches of hosts stay within the cache. But a rule may prepare anew for each, so they are few.
    const MIN_BATCH_HOSTS: usize = 128;
    const MAX_BATCHES: usize = 16;

    let can_fail = |rule: &&Rule| match rule.filter.scope(&context.instance, &mut ClassKey::default()) {
        Scope::Nothing => false,
        Scope::Except(hosts) => !hosts.is_empty(),
        _ => true,
    };
    let rules: Vec<&Rule> = context.rules().map(|(_, rule)| rule).filter(can_fail).collect();
    let ids: Vec<HostId> = context.cluster_view.hosts_of(&context.instance.request().topic).collect();
    // Each has the number of rules that it fails, and the sum of its shortages.
    let mut nearest: Vec<(usize, f64, HostId)> = Vec::new();
    for ids in ids.chunks(MIN_BATCH_HOSTS.max(ids.len().div_ceil(MAX_BATCHES))) {
        let hosts: Vec<Host> = ids.iter().map(|&id| context.cluster_view.host(id)).collect();
        let mut scores: Vec<_> = ids.iter().map(|&id| (0, 0.0, id)).collect();
        for rule in &rules {
            for ((fails, gap, _), verdict) in scores.iter_mut().zip(context.verdicts(rule, &hosts)) {
                if let Err(refusal) = verdict {
                    *fails += 1;
                    *gap += shortage(&refusal);
                }
            }
        }
        for score in scores {
            nearest.insert(nearest.partition_point(|ahead| *ahead < score), score);
            nearest.truncate(NEAREST_SHOWN);
        }
    }
    nearest.into_iter().map(|(.., host)| miss(context, host)).collect()
}

fn miss(context: &Context, host: HostId) -> Miss {
    let hosts = [context.cluster_view.host(host)];
    let objection = |(_, rule): (usize, &Rule)| {
        let refusal = context.verdicts(rule, &hosts).pop()?.err()?;
        Some(Objection { rule: rule.name.clone(), problem: refusal.to_string(), needs: remedy(&refusal) })
    };
    Miss {
        host: label(context.cluster_view.view.ledger, host),
        fails: context.rules().filter_map(objection).collect(),
    }
}

/// The fraction of what was wanted that is missing. A refusal without numbers misses it all.
fn shortage(refusal: &Refusal) -> f64 {
    match *refusal {
        Refusal::Misfit(ref misfit) if misfit.lack.is_lasting() => 1.0,
        Refusal::Short { wanted, free, .. } | Refusal::Misfit(Misfit { wanted, free, .. })
            if wanted > free =>
        {
            (wanted - free) as f64 / wanted as f64
        }
        _ => 1.0,
    }
}

fn remedy(refusal: &Refusal) -> Option<String> {
    let Refusal::Short { resource, wanted, free } = refusal else { return None };
    match (wanted - free, resource) {
        (..=0, _) => None,
        (1, Resource::Vcpu) => Some("1 more vCPU".into()),
        (missing, _) => Some(format!("{missing}{} more {resource}", resource.unit())),
    }
}

/// The hosts of a topic that have this name, node or label, in any letter case.
fn hosts_called(cluster_view: ClusterView, topic: &str, name: &str) -> Result<Vec<HostId>, UnknownHost> {
    let (ledger, wanted) = (cluster_view.view.ledger, lower_case(name.trim()));
    let is_label = wanted.contains('/');
    let is_called = |&id: &HostId| {
        let host = ledger.host(id);
        [&*host.name, host.node_name()].iter().any(|own| own.eq_ignore_ascii_case(&wanted))
            || (is_label && label(ledger, id).eq_ignore_ascii_case(&wanted))
    };
    let found: Vec<HostId> = cluster_view.hosts_of(topic).filter(is_called).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let names = cluster_view.hosts_of(topic).map(|id| &ledger.host(id).name);
    Err(UnknownHost { name: name.into(), nearest: model::nearest(name, names).cloned() })
}

/// A host's name, with its node's if it has several.
fn label(ledger: &Ledger, id: HostId) -> String {
    let host = ledger.host(id);
    let is_sibling = |&other: &HostId| other != id && ledger.host(other).topic == host.topic;
    match ledger.hosts_named(&host.name).iter().any(is_sibling) {
        true => format!("{}/{}", host.name, host.node_name()),
        false => host.name.to_string(),
    }
}
