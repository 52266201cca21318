//! What each column of the tree holds, and how a weight is a linear function of them.

use smallvec::SmallVec;

use super::tree::Term;
use crate::ledger::fit::STANDARD;
use crate::plan::scale::Scale;
use crate::policy::{Host, Instance, Pipeline, Scope};

pub type Row = SmallVec<[f64; 16]>;
pub type TermList = SmallVec<[Term; 8]>;

/// The room of a host on which a resource is not enforced.
const UNLIMITED: f64 = 1e18;

/// The room for each standard resource comes first, then the weighings' columns, then the guide.
pub struct Columns {
    weighings: Vec<Sources>,
    /// The place of the guide's column.
    pub guide: usize,
}

/// One weighing's columns.
struct Sources {
    /// Its raw value, if that depends on the host alone.
    raw: Option<usize>,
    /// In place of `raw`, the value that all hosts have.
    shared: Option<f64>,
    /// Its multiplier, if aggregates vary it. With `raw`, the next column holds their product.
    multiplier: Option<usize>,
}

impl Columns {
    pub fn new<'a>(
        pipeline: &Pipeline,
        hosts: impl Iterator<Item = Host<'a>> + Clone,
        blank: &Instance,
    ) -> Self {
        let mut next = STANDARD.len();
        let mut take = |wanted: bool| {
            next += usize::from(wanted);
            wanted.then_some(next - 1)
        };
        let mut weighings = Vec::new();
        for weighing in &pipeline.weighings {
            let usual = weighing.multiplier.uniform().and(weighing.weigher.usual());
            let shared = usual.filter(|&usual| hosts.clone().all(|host| weighing.raw(&host, blank) == usual));
            let raw = take(shared.is_none() && weighing.weigher.scope(blank) == Scope::Host);
            let multiplier = take(weighing.multiplier.uniform().is_none());
            take(raw.is_some() && multiplier.is_some());
            weighings.push(Sources { raw, shared, multiplier });
        }
        Self { weighings, guide: next }
    }

    pub fn raw(&self, weighing: usize) -> Option<usize> {
        self.weighings[weighing].raw
    }

    /// Every host's raw value, for a weighing that has no column.
    pub fn flat(&self, weighing: usize) -> f64 {
        self.weighings[weighing].shared.unwrap_or(0.0)
    }

    /// Whether a host has the values that all hosts are taken to share.
    pub fn suit(&self, pipeline: &Pipeline, host: &Host, blank: &Instance) -> bool {
        let mut weighings = pipeline.weighings.iter().zip(&self.weighings);
        weighings.all(|(weighing, sources)| sources.shared.is_none_or(|it| weighing.raw(host, blank) == it))
    }

    /// A host's values, up to the guide.
    pub fn row(&self, pipeline: &Pipeline, host: &Host, blank: &Instance) -> Row {
        let mut row = Row::new();
        for resource in &STANDARD {
            row.push(host.room(resource).map_or(UNLIMITED, |room| room as f64));
        }
        for (weighing, sources) in pipeline.weighings.iter().zip(&self.weighings) {
            let raw = sources.raw.map(|_| weighing.raw(host, blank));
            row.extend(raw);
            if sources.multiplier.is_some() {
                let multiplier = weighing.multiplier.on(host);
                row.push(multiplier);
                row.extend(raw.map(|raw| raw * multiplier));
            }
        }
        row
    }

    /// The weight of a host as a constant and terms. A term without slope says that all candidates
    /// have the value `origin` in its column.
    pub fn weight(&self, pipeline: &Pipeline, scales: &[Scale]) -> (f64, TermList) {
        let (mut constant, mut terms) = (0.0, TermList::new());
        for ((weighing, sources), scale) in pipeline.weighings.iter().zip(&self.weighings).zip(scales) {
            let Scale { origin, factor } = *scale;
            let mut add = |column, slope, origin| terms.push(Term { column, slope, origin });
            let uniform = weighing.multiplier.uniform().unwrap_or_default();
            match *sources {
                Sources { raw: Some(raw), multiplier: None, .. } => add(raw, uniform * factor, origin),
                Sources { raw: None, multiplier: None, shared } => {
                    constant += uniform * scale.apply(shared.unwrap_or(0.0));
                }
                Sources { raw, multiplier: Some(multiplier), .. } => {
                    // m * (raw - origin) * factor, multiplied out, is linear in m and in m * raw.
                    if origin * factor != 0.0 {
                        add(multiplier, -origin * factor, 0.0);
                    }
                    if raw.is_some() && factor != 0.0 {
                        add(multiplier + 1, factor, 0.0);
                    }
                }
            }
        }
        (constant, terms)
    }
}
