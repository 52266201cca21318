//! A small linear program that takes new columns between solves: least cost, with `A x = b`, `x >= 0`.
//!
//! The library behind the integer program cannot add a column to a solved program. Nothing rests
//! on the accuracy of this one: its prices are only a guess, from which a bound is worked out anew.

use crate::solve::budget::Meter;

const TOLERANCE: f64 = 1e-7;

/// The (row, coefficient) entries of a column that are not zero.
pub type Entries = Vec<(usize, f64)>;

pub struct Simplex {
    columns: Vec<(f64, Entries)>,
    /// By row: the basic column, its value, and that row of the inverse of the basis.
    basis: Vec<usize>,
    values: Vec<f64>,
    inverse: Vec<Vec<f64>>,
    pub prices: Vec<f64>,
}

impl Simplex {
    /// Takes each row's right-hand side, and the cost of its slack. The slacks are the first columns.
    pub fn new(rows: impl Iterator<Item = (f64, f64)>) -> Self {
        let (values, prices): (Vec<f64>, Vec<f64>) = rows.unzip();
        let unit = |row| (0..values.len()).map(|other| f64::from(other == row)).collect();
        Self {
            columns: prices.iter().enumerate().map(|(row, &cost)| (cost, vec![(row, 1.0)])).collect(),
            basis: (0..values.len()).collect(),
            inverse: (0..values.len()).map(unit).collect(),
            values,
            prices,
        }
    }

    /// Adds a column that costs nothing, and gives its index.
    pub fn add(&mut self, entries: Entries) -> usize {
        self.columns.push((0.0, entries));
        self.columns.len() - 1
    }

    /// Each basic column, with its value.
    pub fn solution(&self) -> impl Iterator<Item = (usize, f64)> {
        self.basis.iter().copied().zip(self.values.iter().copied())
    }

    pub fn cost(&self) -> f64 {
        self.solution().map(|(column, value)| self.columns[column].0 * value).sum()
    }

    pub fn solve(&mut self, meter: &mut Meter) {
        // The limit ends any cycle.
        for _ in 0..20 * self.basis.len() {
            meter.charge(self.columns.len() / 4 + self.basis.len().pow(2) / 32);
            let Some((column, reduced_cost)) = self.entering() else { return };
            if meter.is_spent() || self.pivot(column, reduced_cost).is_none() {
                return;
            }
        }
    }

    fn entering(&self) -> Option<(usize, f64)> {
        let (mut best, mut least) = (None, -TOLERANCE);
        for (column, (cost, entries)) in self.columns.iter().enumerate() {
            let reduced_cost = cost - dot(entries, &self.prices);
            if reduced_cost < least {
                (best, least) = (Some(column), reduced_cost);
            }
        }
        Some((best?, least))
    }

    fn pivot(&mut self, column: usize, reduced_cost: f64) -> Option<()> {
        let direction: Vec<_> = self.inverse.iter().map(|row| dot(&self.columns[column].1, row)).collect();
        let ratios = direction.iter().zip(&self.values).enumerate().filter(|(_, pair)| *pair.0 > TOLERANCE);
        let ratios = ratios.map(|(row, (rate, value))| (row, value.max(0.0) / rate));
        let (leaving, step) = ratios.min_by(|a, b| a.1.total_cmp(&b.1))?;
        let pivot_row: Entries = (self.inverse[leaving].iter().enumerate())
            .filter(|(_, entry)| entry.abs() > 1e-12)
            .map(|(at, entry)| (at, entry / direction[leaving]))
            .collect();
        self.inverse[leaving].fill(0.0);
        for (row, &rate) in direction.iter().enumerate().filter(|(_, rate)| rate.abs() > 1e-12) {
            let factor = if row == leaving { 1.0 } else { -rate };
            add_scaled(&mut self.inverse[row], factor, &pivot_row);
            self.values[row] -= rate * step;
        }
        add_scaled(&mut self.prices, reduced_cost, &pivot_row);
        (self.basis[leaving], self.values[leaving]) = (column, step);
        Some(())
    }
}

fn dot(sparse: &Entries, dense: &[f64]) -> f64 {
    let mut sum = 0.0;
    for &(at, entry) in sparse {
        sum += entry * dense[at];
    }
    sum
}

fn add_scaled(dense: &mut [f64], factor: f64, sparse: &Entries) {
    for &(at, entry) in sparse {
        dense[at] += factor * entry;
    }
}
