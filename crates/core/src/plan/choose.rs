//! Chooses one instance's host.
//!
//! The index answers for the hosts that the request does not single out. The few that it does, or
//! all of them if a rule cannot be indexed, take the plain scan. The two are weighed on one scale.

use smallvec::SmallVec;

use super::context::Context;
use super::index::{Index, Search};
use super::scale::{Scale, Span};
use super::tally::Tally;
use super::top_k::TopK;
use crate::ledger::HostId;
use crate::policy::Host;

/// A host that passed the filters.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    pub host: HostId,
    pub weight: f64,
}

/// Also says how many hosts passed the filters, at least: the index stops counting at two.
pub fn choose(
    context: &Context,
    index: &mut Index,
    rng: &mut fastrand::Rng,
) -> Result<(Candidate, usize), Tally> {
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
    Ok((chosen, indexed + scanned.hosts.len()))
}

/// The plain scan of all hosts, with its working. It is what the index is held to.
pub struct Ranking<'a> {
    /// Best first.
    pub candidates: Vec<Candidate>,
    pub tally: Tally,
    scanned: Scanned<'a>,
    scales: SmallVec<[Scale; 10]>,
}

impl<'a> Ranking<'a> {
    pub fn new(context: &Context<'a>) -> Self {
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
        Self { candidates, tally, scanned, scales }
    }

    /// For each weighing, a candidate's raw value and what that adds to its weight.
    pub fn parts(&self, context: &Context, host: HostId) -> Vec<(f64, f64)> {
        let at = self.scanned.hosts.iter().position(|candidate| candidate.view.id == host);
        at.into_iter().flat_map(|at| self.scanned.parts(context, &self.scales, at)).collect()
    }
}

/// The survivors of the plain scan, with their raw values.
struct Scanned<'a> {
    hosts: Vec<Host<'a>>,
    /// For each weighing, one for each host. Empty if there are no hosts.
    raws: Vec<Vec<f64>>,
}

impl<'a> Scanned<'a> {
    fn new(context: &Context, hosts: Vec<Host<'a>>) -> Self {
        let weighings = if hosts.is_empty() { &[][..] } else { &context.pipeline.weighings };
        let raws = weighings.iter().map(|weighing| weighing.raws(&hosts, &context.instance)).collect();
        Self { hosts, raws }
    }

    /// Each weighing's scale, over these hosts and whatever `others` adds to its span.
    fn scales(&self, context: &Context, mut others: impl FnMut(usize) -> Span) -> SmallVec<[Scale; 10]> {
        let scale = |(at, weighing)| {
            let span = self.raws.get(at).map_or(Span::EMPTY, |raws: &Vec<f64>| Span::of(raws));
            Scale::new(weighing, span.join(others(at)))
        };
        context.pipeline.weighings.iter().enumerate().map(scale).collect()
    }

    fn candidates(&self, context: &Context, scales: &[Scale]) -> impl Iterator<Item = Candidate> {
        self.hosts.iter().enumerate().map(move |(at, host)| {
            let weight = self.parts(context, scales, at).fold(0.0, |sum, (_, share)| sum + share);
            Candidate { host: host.view.id, weight }
        })
    }

    fn parts(&self, context: &Context, scales: &[Scale], at: usize) -> impl Iterator<Item = (f64, f64)> {
        context.pipeline.weighings.iter().zip(scales).zip(&self.raws).map(move |((weighing, scale), raws)| {
            (raws[at], weighing.multiplier.on(&self.hosts[at]) * scale.apply(raws[at]))
        })
    }
}
