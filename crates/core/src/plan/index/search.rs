//! One instance's questions to the index.

use smallvec::SmallVec;

use super::Index;
use super::columns::TermList;
use super::shape::{Bits, FAN, Slot, slots_in};
use super::tree::{Linear, Selection};
use super::verdicts::{ClassId, Verdicts};
use crate::ledger::fit::STANDARD;
use crate::ledger::{Change, HostId};
use crate::model::{Group, Refusal, plain_id};
use crate::plan::Candidate;
use crate::plan::context::Context;
use crate::plan::scale::{Scale, Span};
use crate::plan::tally::Tally;
use crate::plan::top_k::{TIE, TopK};
use crate::policy::{Rule, Scope};

/// How the index applies one rule to the hosts that are not left to the scan.
#[derive(Clone, Copy)]
enum Test {
    /// The host is in the passing set of this class.
    Class(ClassId),
    /// The host has at least this much in this column.
    Minimum(usize, f64),
    Nobody,
}

/// What the index knows of the hosts that pass.
pub struct Survey {
    /// How many they are, counting no further than two.
    pub count: usize,
    /// If there are any, each weighing's span over them, as far as its scale depends on it.
    pub spans: SmallVec<[Span; 10]>,
}

pub struct Search<'a> {
    index: &'a mut Index,
    context: &'a Context<'a>,
    tests: SmallVec<[(usize, &'a Rule, Test); 8]>,
    /// Mostly differs where the cached classes among the tests do.
    class: usize,
    /// Sorted: the hosts that some rule singles out.
    singled_out: Vec<Slot>,
    /// Some rule cannot be indexed.
    scans_all: bool,
}

impl<'a> Search<'a> {
    pub fn new(index: &'a mut Index, context: &'a Context<'a>) -> Self {
        let mut search = Self {
            index,
            context,
            tests: SmallVec::new(),
            class: 0,
            singled_out: Vec::new(),
            scans_all: false,
        };
        for weighing in &context.pipeline.weighings {
            match weighing.weigher.scope(&context.instance) {
                Scope::Nothing | Scope::Host => {}
                Scope::Except(hosts) => search.single_out(&hosts),
                _ => search.scans_all = true,
            }
        }
        for (stage, rule) in context.rules() {
            if let Some(test) = search.test_for(stage, rule) {
                search.tests.push((stage, rule, test));
                if let Test::Class(id) = test {
                    search.class = search.class.wrapping_mul(11).wrapping_add(id + 1);
                }
            }
        }
        search.singled_out.sort_unstable();
        search.singled_out.dedup();
        search
    }

    /// The hosts that the index does not answer for.
    pub fn left_to_scan(&self) -> impl Iterator<Item = HostId> {
        let (all, some) =
            if self.scans_all { (&self.index.hosts[..], &[][..]) } else { (&[][..], &self.singled_out[..]) };
        all.iter().copied().chain(some.iter().map(|&slot| self.index.hosts[slot]))
    }

    /// Looks over the hosts that pass, of those that the index answers for.
    pub fn survey(&mut self) -> Survey {
        let weighings = &self.context.pipeline.weighings;
        let mut survey = Survey { count: 0, spans: SmallVec::from_elem(Span::EMPTY, weighings.len()) };
        if self.answers_for_none() {
            return survey;
        }
        let Index { tree, verdicts, columns, extremes, .. } = &mut *self.index;
        let selection = selection(&self.tests, verdicts, &self.singled_out);
        let extremes = extremes.of(self.class);
        let mut first = None;
        for (at, (weighing, span)) in weighings.iter().zip(&mut survey.spans).enumerate() {
            let Some(column) = columns.raw(at) else {
                *span = Span { lo: columns.flat(at), hi: columns.flat(at) };
                continue;
            };
            let (needs_lo, needs_hi) = weighing.scaling.needs();
            for (side, is_needed, sign, end) in
                [(0, needs_lo, -1.0, &mut span.lo), (1, needs_hi, 1.0, &mut span.hi)]
            {
                if !is_needed {
                    continue;
                }
                let guess = &mut extremes[column][side];
                let Some((holder, value)) = tree.extreme(&selection, column, sign, *guess) else {
                    return Survey { count: 0, spans: SmallVec::new() };
                };
                (*guess, *end) = (holder, value);
                if *first.get_or_insert(holder) != holder {
                    survey.count = 2;
                }
            }
        }
        if survey.count < 2 {
            tree.search(
                &selection,
                (Linear { constant: 0.0, terms: &[] }, None),
                f64::NEG_INFINITY,
                |_, _| {
                    survey.count += 1;
                    if survey.count < 2 { f64::NEG_INFINITY } else { f64::INFINITY }
                },
            );
        }
        survey
    }

    /// Offers the top k every host that passes and could be among them.
    pub fn offer_best(&mut self, scales: &[Scale], top_k: &mut TopK) {
        let (constant, terms) = self.index.columns.weight(self.context.pipeline, scales);
        let weight = Linear { constant, terms: &terms };
        let opened = self.search_by(weight, top_k.bar(), |candidate| {
            top_k.offer(candidate);
            top_k.bar()
        });
        self.index.guide.learn(&mut self.index.tree, weight, opened);
    }

    /// The best host that passes, apart from one.
    pub fn best_but(&self, taken: HostId, scales: &[Scale]) -> Option<Candidate> {
        let (constant, terms) = self.index.columns.weight(self.context.pipeline, scales);
        let mut best: Option<Candidate> = None;
        self.search_by(Linear { constant, terms: &terms }, f64::NEG_INFINITY, |candidate| {
            if candidate.host != taken {
                best = Some(candidate);
            }
            best.map_or(f64::NEG_INFINITY, |best| best.weight + TIE)
        });
        best
    }

    /// Hands `found` every host that passes and weighs more than the bar. `found` returns the new bar.
    pub fn visit(&self, scales: &[Scale], bar: f64, found: impl FnMut(Candidate) -> f64) {
        if !self.answers_for_none() {
            let (constant, terms) = self.index.columns.weight(self.context.pipeline, scales);
            self.search_by(Linear { constant, terms: &terms }, bar, found);
        }
    }

    /// How many hosts pass, of those that the index answers for. It may stop once it has `enough`.
    pub fn count(&self, enough: usize) -> usize {
        if self.answers_for_none() {
            return 0;
        }
        self.index.tree.count(&selection(&self.tests, &self.index.verdicts, &self.singled_out), enough)
    }

    fn answers_for_none(&self) -> bool {
        self.scans_all || self.tests.iter().any(|(.., test)| matches!(test, Test::Nobody))
    }

    /// Returns how many nodes it opened.
    fn search_by(&self, weight: Linear, bar: f64, mut found: impl FnMut(Candidate) -> f64) -> usize {
        let sloped: TermList = weight.terms.iter().filter(|term| term.slope != 0.0).copied().collect();
        let (twin_constant, twin_terms) = self.index.guide.restate(weight);
        let goals = (
            Linear { constant: weight.constant, terms: &sloped },
            Some(Linear { constant: twin_constant, terms: &twin_terms }),
        );
        let selection = selection(&self.tests, &self.index.verdicts, &self.singled_out);
        let hosts = &self.index.hosts;
        self.index
            .tree
            .search(&selection, goals, bar, |slot, weight| found(Candidate { host: hosts[slot], weight }))
    }

    /// Counts each host that the index answers for under the first rule that it fails.
    pub fn count_refusals(&self, tally: &mut Tally) {
        if self.scans_all {
            return;
        }
        let hosts = self.index.hosts.len();
        let mut left: Vec<Bits> = vec![Bits::MAX; hosts.div_ceil(FAN)];
        for slot in (hosts..left.len() * FAN).chain(self.singled_out.iter().copied()) {
            left[slot / FAN] &= !(1 << (slot % FAN));
        }
        self.count_barred(&mut left, tally);
        for &(stage, rule, test) in &self.tests {
            let passing = match test {
                Test::Minimum(column, minimum) => {
                    if let Some((count, roomiest)) = self.index.tree.take_below(column, minimum, &mut left) {
                        tally.add(stage, count, self.refusal(rule, roomiest));
                    }
                    continue;
                }
                Test::Class(class) => self.index.verdicts.passing(class).bits(),
                Test::Nobody => &vec![0; left.len()],
            };
            let failing: Vec<Bits> =
                left.iter().zip(passing).map(|(left, passing)| left & !passing).collect();
            left.iter_mut().zip(passing).for_each(|(left, passing)| *left &= passing);
            self.count_failing(stage, rule, &failing, tally);
        }
    }

    fn count_barred(&self, left: &mut [Bits], tally: &mut Tally) {
        let live = self.index.tree.live.bits();
        let rules = self.context.rules().filter(|(stage, _)| self.index.gates.contains(stage));
        let mut barred: SmallVec<[_; 8]> = rules.map(|(stage, rule)| (stage, rule, 0, 0)).collect();
        for (leaf, bits) in left.iter_mut().enumerate() {
            for slot in slots_in(leaf, *bits & !live[leaf]) {
                // A gate that this request skips leaves its hosts to the later rules.
                if let Some((_, _, count, example)) =
                    barred.iter_mut().find(|gate| gate.0 == self.index.barred_by[slot])
                {
                    (*count, *example) = (*count + 1, slot);
                    *bits &= !(1 << (slot % FAN));
                }
            }
        }
        for (stage, rule, count, example) in barred.into_iter().filter(|gate| gate.2 > 0) {
            tally.add(stage, count, self.refusal(rule, example));
        }
    }

    fn count_failing(&self, stage: usize, rule: &Rule, failing: &[Bits], tally: &mut Tally) {
        let mut slots = failing.iter().enumerate().flat_map(|(leaf, &bits)| slots_in(leaf, bits));
        let Some(first) = slots.next() else { return };
        let refusal = self.refusal(rule, first);
        if !refusal.is_measured() {
            tally.add(stage, failing.iter().map(|bits| bits.count_ones() as usize).sum(), refusal);
            return;
        }
        // Only asking each host can tell which has most free.
        tally.add(stage, 1, refusal);
        slots.for_each(|slot| tally.add(stage, 1, self.refusal(rule, slot)));
    }

    fn refusal(&self, rule: &Rule, slot: Slot) -> Refusal {
        let verdict = rule
            .filter
            .check(&self.context.cluster_view.host(self.index.hosts[slot]), &self.context.instance);
        debug_assert!(verdict.is_err(), "the index and {} disagree", rule.name);
        verdict.err().unwrap_or_else(|| Refusal::because(format!("refused by {}", rule.name)))
    }

    fn test_for(&mut self, stage: usize, rule: &Rule) -> Option<Test> {
        let instance = &self.context.instance;
        self.index.key.clear();
        match rule.filter.scope(instance, &mut self.index.key) {
            Scope::Nothing | Scope::Host => {}
            Scope::Anything => self.scans_all = true,
            Scope::Except(hosts) => self.single_out(&hosts),
            Scope::Only(hosts) => {
                self.single_out(&hosts);
                return Some(Test::Nobody);
            }
            Scope::Room(column) => {
                let wanted = instance.request().size.amount(&STANDARD[column]);
                return (wanted > 0).then_some(Test::Minimum(column, wanted as f64));
            }
            Scope::PeersBelow(limit) => return Some(self.group_test(stage, limit)),
            scope @ (Scope::Kind | Scope::Profile) => return Some(self.class_test(stage, rule, &scope)),
            Scope::Usage => {
                if rule.once {
                    self.single_out(self.context.taken);
                }
                return Some(self.class_test(stage, rule, &Scope::Usage));
            }
        }
        None
    }

    fn class_test(&mut self, stage: usize, rule: &Rule, scope: &Scope) -> Test {
        let Index { key, hosts, kinds, verdicts, .. } = &mut *self.index;
        let context = self.context;
        let minds = if *scope == Scope::Usage { Change::Usage } else { Change::Profile };
        key.push((stage, minds == Change::Usage));
        Test::Class(verdicts.lookup(key.as_bytes(), minds, hosts.len(), |slots| {
            // Like hosts lie together, and the first of a run can answer for the rest.
            let runs = slots.chunk_by(|&a, &b| *scope == Scope::Kind && kinds[a] == kinds[b]);
            let firsts: Vec<_> = runs.clone().map(|run| context.cluster_view.host(hosts[run[0]])).collect();
            let verdicts = rule.filter.passes_all(&firsts, &context.instance);
            runs.zip(verdicts).flat_map(|(run, passes)| std::iter::repeat_n(passes, run.len())).collect()
        }))
    }

    fn group_test(&mut self, stage: usize, limit: u32) -> Test {
        let (instance, view) = (&self.context.instance, self.context.cluster_view.view);
        self.single_out(&Vec::from_iter(view.homes(plain_id(instance.id()))));
        let Index { key, hosts, slots, verdicts, .. } = &mut *self.index;
        let peers = instance.newcomer().peers;
        key.push((instance.request().group.as_ref().map(Group::key), &peers.others, limit, stage, true));
        let suspects = peers.possible_hosts().filter_map(|id| Some((*slots.get(id.index())?)? as Slot));
        let passes = |slot: Slot| peers.on(hosts[slot]) < limit.into();
        Test::Class(verdicts.lookup_among(key.as_bytes(), suspects, peers.most_hosts(), passes))
    }

    fn single_out(&mut self, hosts: &[HostId]) {
        self.singled_out.extend(hosts.iter().filter_map(|&id| self.index.slot(id)));
    }
}

fn selection<'a>(
    tests: &[(usize, &Rule, Test)],
    verdicts: &'a Verdicts,
    except: &'a [Slot],
) -> Selection<'a> {
    let mut selection = Selection { except, ..Selection::default() };
    for &(.., test) in tests {
        match test {
            Test::Class(class) => selection.sets.push(verdicts.passing(class).bits()),
            Test::Minimum(column, minimum) => selection.minimums.push((column, minimum)),
            Test::Nobody => {}
        }
    }
    selection
}
