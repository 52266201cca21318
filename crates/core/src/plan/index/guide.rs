//! A recent weight, kept as a column of its own, to make the tree's bounds tight.
//!
//! Bounding a weight column by column credits a node with one host's RAM and another's disk. Once
//! spreading has levelled a fleet, that estimate beats the true best almost everywhere, and prunes
//! little. But the scales drift slowly, so today's weight is a recent one plus a small correction.
//! The tree bounds the recent one exactly, and only the correction column by column.

use super::columns::TermList;
use super::tree::{Linear, Term, Tree};

/// How many nodes searches may open, for each leaf of the tree, before the guide is renewed.
/// Renewing costs about one per leaf.
const MAX_WASTE_PER_LEAF: usize = 4;

/// Scales differ from one class of request to another, so the guide is the median of this many weights.
const SAMPLES: usize = 9;

pub struct Guide {
    column: usize,
    /// One for each column before its own.
    terms: Vec<Term>,
    /// Nodes opened since it was renewed, beyond what a perfect guide would need.
    waste: usize,
    /// By column, the terms of the last few weights.
    samples: Vec<Vec<Term>>,
}

impl Guide {
    pub fn new(column: usize) -> Self {
        let terms = (0..column).map(|column| Term { column, slope: 0.0, origin: 0.0 }).collect();
        Self { column, terms, waste: 0, samples: vec![Vec::new(); column] }
    }

    /// Its value for a host.
    pub fn value(&self, row: &[f64]) -> f64 {
        self.terms.iter().zip(row).fold(0.0, |sum, (term, value)| sum + (value - term.origin) * term.slope)
    }

    /// Rewrites a weight, whose terms are in the order of their columns, as the guide plus a correction.
    pub fn restate(&self, weight: Linear) -> (f64, TermList) {
        let mut constant = weight.constant;
        let mut terms = TermList::from_slice(&[Term { column: self.column, slope: 1.0, origin: 0.0 }]);
        let mut weights = weight.terms.iter().peekable();
        for guide in &self.terms {
            let mut slope = -guide.slope;
            match weights.next_if(|term| term.column == guide.column) {
                Some(term) if term.slope == 0.0 => {
                    // The candidates are all alike here, whatever the other hosts are.
                    constant += slope * (term.origin - guide.origin);
                    continue;
                }
                Some(term) => {
                    constant += term.slope * (guide.origin - term.origin);
                    slope += term.slope;
                }
                None => {}
            }
            if slope != 0.0 {
                terms.push(Term { slope, ..*guide });
            }
        }
        (constant, terms)
    }

    /// Takes note of a search, and renews the guide if that would have paid for itself by now.
    pub fn learn(&mut self, tree: &mut Tree, weight: Linear, opened: usize) {
        self.waste += opened.saturating_sub(2 * tree.shape.levels);
        if self.waste < MAX_WASTE_PER_LEAF * tree.shape.leaves() {
            return;
        }
        for term in weight.terms.iter().filter(|term| term.slope != 0.0) {
            self.samples[term.column].push(*term);
        }
        if self.samples.iter().all(|samples| samples.len() < SAMPLES) {
            return;
        }
        self.waste = 0;
        for (term, samples) in self.terms.iter_mut().zip(&mut self.samples) {
            samples.sort_by(|a, b| a.slope.total_cmp(&b.slope));
            *term = samples.get(samples.len() / 2).copied().unwrap_or(*term);
            samples.clear();
        }
        let terms: TermList = self.terms.iter().filter(|term| term.slope != 0.0).copied().collect();
        tree.fill(self.column, Linear { constant: 0.0, terms: &terms });
    }
}
