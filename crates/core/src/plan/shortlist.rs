//! Ranks the best hosts for one instance through the index, where more than the winner is wanted.

use smallvec::SmallVec;

use super::choose::{Candidate, Scanned};
use super::context::Context;
use super::index::{Index, Search};
use super::scale::{Scale, Span};
use super::tally::Tally;
use super::top_k::TIE;
use crate::ledger::HostId;

/// It gives the plain scan's answers, apart from the order of a tie that does not fit in the list.
pub struct Shortlist<'a> {
    context: &'a Context<'a>,
    search: Search<'a>,
    /// Whether any host passes that the index answers for.
    has_indexed: bool,
    /// The hosts that pass, of those that are left to the scan.
    scanned: Vec<Candidate>,
    /// The raw values of those, in the same order.
    working: Scanned<'a>,
    /// The scan's refusals.
    tally: Tally,
    scales: SmallVec<[Scale; 10]>,
}

impl<'a> Shortlist<'a> {
    pub fn new(context: &'a Context<'a>, index: &'a mut Index) -> Self {
        let (mut search, mut tally) = (Search::new(index, context), Tally::default());
        let mut left: Vec<HostId> = search.left_to_scan().collect();
        left.sort_unstable();
        let working = Scanned::new(context, context.filter(left.into_iter(), &mut tally));
        let survey = search.survey();
        let has_indexed = survey.count > 0;
        let mut scales =
            working.scales(context, |at| if has_indexed { survey.spans[at] } else { Span::EMPTY });
        if survey.count + working.hosts.len() == 1 && !context.pipeline.weighs_sole_host {
            scales.fill(Scale { origin: 0.0, factor: 0.0 });
        }
        let scanned = working.candidates(context, &scales).collect();
        Self { context, search, has_indexed, scanned, tally, scales, working }
    }

    /// Up to `most` of the hosts that pass, best first.
    pub fn best(&self, most: usize) -> Vec<Candidate> {
        let heaviest_first = |a: &Candidate, b: &Candidate| b.weight.total_cmp(&a.weight);
        let mut best = Vec::new();
        if self.has_indexed {
            let mut bar = f64::NEG_INFINITY;
            self.search.visit(&self.scales, bar, |candidate| {
                best.push(candidate);
                if best.len() / 2 > most {
                    bar = best.select_nth_unstable_by(most, heaviest_first).1.weight + TIE;
                    best.truncate(most);
                }
                bar
            });
            // The index rounds in its own way, and the parts of a weight must add up to it.
            let hosts = best.iter().map(|it| self.context.cluster_view.host(it.host)).collect();
            best = Scanned::new(self.context, hosts).candidates(self.context, &self.scales).collect();
        }
        best.extend(&self.scanned);
        if self.has_indexed {
            best.sort_unstable_by_key(|candidate| candidate.host);
        }
        best.sort_by(heaviest_first);
        best.truncate(most);
        best
    }

    /// For each weighing, the raw value of a host that passes, and what that adds to its weight.
    pub fn parts(&self, host: HostId) -> Vec<(f64, f64)> {
        match self.scanned.iter().position(|candidate| candidate.host == host) {
            Some(at) => self.working.parts(self.context, &self.scales, at).collect(),
            None => {
                let alone = Scanned::new(self.context, vec![self.context.cluster_view.host(host)]);
                alone.parts(self.context, &self.scales, 0).collect()
            }
        }
    }

    /// How many hosts pass, and weigh more than this.
    pub fn count_ahead_of(&self, weight: f64) -> usize {
        let bar = weight + TIE;
        let mut count = self.scanned.iter().filter(|candidate| candidate.weight > bar).count();
        if self.has_indexed {
            self.search.visit(&self.scales, bar, |_| {
                count += 1;
                bar
            });
        }
        count
    }

    /// Counts each host that does not pass under the first rule that it fails.
    pub fn refusals(&self) -> Tally {
        let mut tally = self.tally.clone();
        self.search.count_refusals(&mut tally);
        tally
    }
}
