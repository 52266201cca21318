//! The linear program in which each host takes a blend of whole patterns, by column generation.

use foldhash::HashMap;

use super::knapsack::{Knapsack, Load};
use super::simplex::{Entries, Simplex};
use super::{Column, Patterns};
use crate::solve::budget::Meter;
use crate::solve::packing::Packing;
use crate::solve::search::OWED_WEIGHT;

const MOST_ROUNDS: usize = 100;

/// What a class still lacks. The program minimises the fines for what stays lacking.
struct Need {
    class: usize,
    instances: f64,
    fine: f64,
}

pub struct Relaxation {
    needs: Vec<Need>,
    /// By class, its rows. The rows of the open blocks follow those of the needs.
    rows_of: Vec<Vec<usize>>,
    /// The open blocks, each with its hosts and their indexes in `knapsacks`.
    blocks: Vec<(usize, Vec<(usize, usize)>)>,
    knapsacks: Vec<Knapsack>,
    simplex: Simplex,
    /// By column of the program, its index in the pool.
    pooled: HashMap<usize, usize>,
    /// No completion of the packing on the open blocks leaves fewer instances out.
    pub shortfall: f64,
}

impl Relaxation {
    /// For what the packing lacks, on the blocks that are `open`.
    pub fn new(patterns: &Patterns, packing: &Packing, open: &[usize], meter: &mut Meter) -> Self {
        let classes = &packing.model.classes;
        let (mut needs, mut lacking) = (Vec::new(), Vec::new());
        let mut rows_of = vec![Vec::new(); classes.len()];
        for (index, class) in classes.iter().enumerate() {
            let placed: u64 = class.requests.iter().map(|&request| u64::from(packing.count(request))).sum();
            lacking.push(u32::try_from(class.most.saturating_sub(placed)).unwrap_or(u32::MAX));
            for (wanted, fine) in [(class.most, 1.0), (class.required, OWED_WEIGHT)] {
                if wanted > placed {
                    rows_of[index].push(needs.len());
                    needs.push(Need { class: index, instances: (wanted - placed) as f64, fine });
                }
            }
        }
        let mut distinct: HashMap<Knapsack, usize> = HashMap::default();
        let mut with_knapsack = |&host: &usize| {
            meter.charge(classes.len());
            let next = distinct.len();
            (host, *distinct.entry(patterns.knapsack(packing, host, &lacking)).or_insert(next))
        };
        let blocks: Vec<_> = (open.iter())
            .map(|&block| (block, patterns.blocks[block].iter().map(&mut with_knapsack).collect()))
            .collect();
        let mut knapsacks: Vec<_> = distinct.into_iter().collect();
        knapsacks.sort_unstable_by_key(|entry| entry.1);

        // Right-hand sides that differ a little keep the simplex from stalling on ties.
        let block_rows = (0..open.len()).map(|row| (1.0 + 1e-7 * (row as f64 + 2.0).sqrt(), 0.0));
        let mut simplex =
            Simplex::new(needs.iter().map(|need| (need.instances, need.fine)).chain(block_rows));
        for row in 0..needs.len() {
            simplex.add(vec![(row, -1.0)]);
        }
        let knapsacks = knapsacks.into_iter().map(|entry| entry.0).collect();
        let mut relaxation =
            Self { needs, rows_of, blocks, knapsacks, simplex, pooled: HashMap::default(), shortfall: 0.0 };
        for (index, column) in patterns.pool.iter().enumerate() {
            let useful = column.loads.iter().flat_map(|load| &load.1).all(|&(class, n)| n <= lacking[class]);
            if let Some(at) = open.iter().position(|&block| block == column.block).filter(|_| useful) {
                relaxation.admit(at, index, column);
            }
        }
        relaxation
    }

    /// Adds columns until none helps, or the shortfall is known to be above `enough`.
    pub fn solve(&mut self, patterns: &mut Patterns, enough: f64, most_nodes: usize, meter: &mut Meter) {
        for _ in 0..MOST_ROUNDS {
            self.simplex.solve(meter);
            let settled = self.simplex.cost() < self.shortfall + 1e-4 || self.shortfall > enough;
            if settled || self.generate(patterns, most_nodes, meter).is_none_or(|added| added == 0) {
                return;
            }
        }
    }

    /// More columns can raise `shortfall` to this, and no further.
    pub fn greatest_shortfall(&self) -> f64 {
        self.simplex.cost()
    }

    /// The columns in use, by their indexes in the pool, with their weights.
    pub fn blend(&self) -> Vec<(usize, f64)> {
        let pooled = |(column, weight)| Some((*self.pooled.get(&column)?, weight));
        self.simplex.solution().filter(|entry| entry.1 > 1e-4).filter_map(pooled).collect()
    }

    /// Finds each block's best column at today's prices. Gives how many help, if time allowed.
    fn generate(&mut self, patterns: &mut Patterns, most_nodes: usize, meter: &mut Meter) -> Option<usize> {
        // At any prices up to the fines, what is needed less what the hosts can carry is a bound.
        let mut shortfall = 0.0;
        let mut prices = vec![0.0; self.rows_of.len()];
        for (need, price) in self.needs.iter().zip(&self.simplex.prices) {
            let price = price.clamp(0.0, need.fine);
            prices[need.class] += price;
            shortfall += price * need.instances;
        }
        let load = |one: &Knapsack| {
            (!meter.is_spent()).then(|| one.best_load(&patterns.sizes, &prices, most_nodes, meter))
        };
        let loads: Vec<Load> = self.knapsacks.iter().map(load).collect::<Option<_>>()?;
        let before = patterns.pool.len();
        for at in 0..self.blocks.len() {
            let (block, hosts) = &self.blocks[at];
            meter.charge(hosts.len());
            shortfall -= hosts.iter().map(|host| loads[host.1].ceiling).sum::<f64>();
            let value: f64 = hosts.iter().map(|host| loads[host.1].value).sum();
            if value + self.simplex.prices[self.needs.len() + at] > 1e-6 {
                let loaded = hosts.iter().filter(|host| !loads[host.1].pattern.is_empty());
                let loads = loaded.map(|host| (host.0, loads[host.1].pattern.clone())).collect();
                let column = Column { block: *block, loads };
                self.admit(at, patterns.pool.len(), &column);
                patterns.pool.push(column);
            }
        }
        self.shortfall = self.shortfall.max(shortfall);
        Some(patterns.pool.len() - before)
    }

    fn admit(&mut self, open_block: usize, index: usize, column: &Column) {
        let mut entries: Entries = vec![(self.needs.len() + open_block, 1.0)];
        for &(class, count) in column.loads.iter().flat_map(|load| &load.1) {
            for &row in &self.rows_of[class] {
                match entries.iter_mut().find(|entry| entry.0 == row) {
                    Some(entry) => entry.1 += f64::from(count),
                    None => entries.push((row, count.into())),
                }
            }
        }
        self.pooled.insert(self.simplex.add(entries), index);
    }
}
