//! Keeps the best few hosts seen, and draws the winner from them.

use smallvec::SmallVec;

use super::Candidate;
use crate::policy::Pipeline;

/// Weights this close are a tie. Without it, rounding would send the index through every one of a
/// thousand equal hosts in search of the last bit.
pub const TIE: f64 = 1e-9;

pub struct TopK {
    places: usize,
    /// All that tie for first are kept, however many.
    shuffles: bool,
    /// Best first.
    best: SmallVec<[Candidate; 2]>,
}

impl TopK {
    pub fn new(pipeline: &Pipeline) -> Self {
        Self { places: pipeline.subset_size, shuffles: pipeline.shuffles_ties, best: SmallVec::new() }
    }

    /// The weight that a host must exceed to matter.
    pub fn bar(&self) -> f64 {
        match self.best.get(self.places - 1) {
            None => f64::NEG_INFINITY,
            Some(last) if self.shuffles && self.ties_for_first(last) => self.best[0].weight - TIE,
            Some(last) => last.weight + TIE,
        }
    }

    pub fn offer(&mut self, candidate: Candidate) {
        if candidate.weight <= self.bar() {
            return;
        }
        let place = self.best.partition_point(|ahead| ahead.weight >= candidate.weight);
        self.best.insert(place, candidate);
        while let Some(last) = self.best[self.places.min(self.best.len())..].last()
            && !(self.shuffles && self.ties_for_first(last))
        {
            self.best.pop();
        }
    }

    pub fn draw(&self, rng: &mut fastrand::Rng) -> Option<Candidate> {
        rng.choice(&self.best).copied()
    }

    fn ties_for_first(&self, candidate: &Candidate) -> bool {
        candidate.weight > self.best[0].weight - TIE
    }
}
