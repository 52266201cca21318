//! Chooses one instance's host.
//!
//! The index answers for the hosts that the request does not single out. The few that it does, or
//! all of them if a rule cannot be indexed, take the plain scan. The two are weighed on one scale.

use smallvec::SmallVec;

use super::context::Context;
use super::index::{Index, Search};
use super::scale::{Scale, Span};
use super::tally::Tally;
use super::top_k::{TIE, TopK};
use crate::ledger::{Choice, HostId, MAX_COUNTED, Manner, WeigherTag};
use crate::policy::{Host, Weighing};

/// A host that passed the filters.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    pub host: HostId,
    pub weight: f64,
}

pub fn choose(
    context: &Context,
    index: &mut Index,
    rng: &mut fastrand::Rng,
    keeps_choice: bool,
) -> Result<(Candidate, Option<Choice>), Tally> {
    let mut tally = Tally::default();
    let mut search = Search::new(index, context);
    let scanned = Scanned::new(context, context.filter(search.left_to_scan(), &mut tally));
    let survey = search.survey();
    let indexed = survey.count;
    if indexed + scanned.hosts.len() == 0 {
        search.count_refusals(&mut tally);
        return Err(tally);
    }

    let scales =
        scanned.scales(context, |weighing| if indexed > 0 { survey.spans[weighing] } else { Span::EMPTY });
    let mut top_k = TopK::new(context.pipeline);
    scanned.candidates(context, &scales).for_each(|candidate| top_k.offer(candidate));
    if indexed > 0 {
        search.offer_best(&scales, &mut top_k);
    }
    let mut chosen = top_k.draw(rng).expect("weights are finite, so some host is in the top k");
    if indexed + scanned.hosts.len() == 1 && !context.pipeline.weighs_sole_host {
        chosen.weight = 0.0;
    }
    Ok((chosen, keeps_choice.then(|| choice(chosen, context, &search, &scanned, &scales))))
}

/// Searches again, so that keeping the runner-up changes no choice.
fn choice(
    chosen: Candidate,
    context: &Context,
    search: &Search,
    scanned: &Scanned,
    scales: &[Scale],
) -> Choice {
    let indexed = search.count(MAX_COUNTED.into());
    let others = scanned.candidates(context, scales).filter(|it| it.host != chosen.host);
    let of_index = (indexed > 0).then(|| search.best_but(chosen.host, scales)).flatten();
    let runner_up = others.chain(of_index).reduce(|best, it| if it.weight > best.weight { it } else { best });

    let mut gains: SmallVec<[(f64, &str); 10]> = SmallVec::new();
    if let Some(other) = runner_up {
        let [ours, theirs] = [chosen, other].map(|it| scanned.shares(context, scales, it.host));
        let names = context.pipeline.weighings.iter().map(|weighing| &*weighing.name);
        gains.extend(
            ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs).zip(names).filter(|it| it.0 > TIE),
        );
        gains.sort_by(|a, b| b.0.total_cmp(&a.0));
    }
    Choice {
        passed: (indexed + scanned.hosts.len()).min(MAX_COUNTED.into()) as u16,
        manner: if context.is_among_some() { Manner::Some } else { Manner::All },
        runner_up: runner_up.map(|it| it.host),
        lead_milli: runner_up.map_or(0, |it| ((chosen.weight - it.weight) * 1e3).round() as i32),
        weighers: [0, 1].map(|at| gains.get(at).map(|(_, name)| WeigherTag::of(name)).unwrap_or_default()),
    }
}

/// The plain scan of all hosts. It is what the index is held to.
pub struct Ranking {
    /// Best first.
    pub candidates: Vec<Candidate>,
}

impl Ranking {
    pub fn new(context: &Context) -> Self {
        let mut tally = Tally::default();
        let hosts =
            context.filter(context.cluster_view.hosts_of(&context.instance.request().topic), &mut tally);
        let scanned = Scanned::new(context, hosts);
        let mut scales = scanned.scales(context, |_| Span::EMPTY);
        if scanned.hosts.len() == 1 && !context.pipeline.weighs_sole_host {
            scales.fill(Scale { origin: 0.0, factor: 0.0 });
        }
        let mut candidates: Vec<Candidate> = scanned.candidates(context, &scales).collect();
        candidates.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        Self { candidates }
    }
}

/// The survivors of the plain scan, with their raw values.
pub struct Scanned<'a> {
    pub hosts: Vec<Host<'a>>,
    /// For each weighing, one for each host. Empty if there are no hosts.
    raws: Vec<Vec<f64>>,
}

impl<'a> Scanned<'a> {
    pub fn new(context: &Context, hosts: Vec<Host<'a>>) -> Self {
        let weighings = if hosts.is_empty() { &[][..] } else { &context.pipeline.weighings };
        let raws = weighings.iter().map(|weighing| weighing.raws(&hosts, &context.instance)).collect();
        Self { hosts, raws }
    }

    /// Each weighing's scale, over these hosts and whatever `others` adds to its span.
    pub fn scales(&self, context: &Context, mut others: impl FnMut(usize) -> Span) -> SmallVec<[Scale; 10]> {
        let scale = |(at, weighing)| {
            let span = self.raws.get(at).map_or(Span::EMPTY, |raws: &Vec<f64>| Span::of(raws));
            Scale::new(weighing, span.join(others(at)))
        };
        context.pipeline.weighings.iter().enumerate().map(scale).collect()
    }

    pub fn candidates(&self, context: &Context, scales: &[Scale]) -> impl Iterator<Item = Candidate> {
        self.hosts.iter().enumerate().map(move |(at, host)| {
            let weight = self.parts(context, scales, at).fold(0.0, |sum, (_, share)| sum + share);
            Candidate { host: host.view.id, weight }
        })
    }

    /// What each weighing adds to the weight of a host that has passed, here or in the index.
    fn shares(&self, context: &Context, scales: &[Scale], id: HostId) -> SmallVec<[f64; 10]> {
        if let Some(at) = self.hosts.iter().position(|host| host.view.id == id) {
            return self.parts(context, scales, at).map(|(_, share)| share).collect();
        }
        let host = context.cluster_view.host(id);
        let share = |(weighing, scale): (&Weighing, &Scale)| match scale.factor {
            0.0 => 0.0,
            _ => weighing.multiplier.on(&host) * scale.apply(weighing.raw(&host, &context.instance)),
        };
        context.pipeline.weighings.iter().zip(scales).map(share).collect()
    }

    /// For each weighing, a host's raw value and what that adds to its weight.
    pub fn parts(&self, context: &Context, scales: &[Scale], at: usize) -> impl Iterator<Item = (f64, f64)> {
        context.pipeline.weighings.iter().zip(scales).zip(&self.raws).map(move |((weighing, scale), raws)| {
            (raws[at], weighing.multiplier.on(&self.hosts[at]) * scale.apply(raws[at]))
        })
    }
}
