//! The most valuable load for one host, at given prices of the classes.

use crate::solve::budget::Meter;
use crate::solve::model::times_within;

/// How many instances of which classes go on one host.
pub type Pattern = Vec<(usize, u32)>;

/// All that tells one host from another here, so that equal hosts are searched once.
#[derive(PartialEq, Eq, Hash)]
pub struct Knapsack {
    pub room: Vec<i64>,
    /// The most of each class that may come at all.
    pub caps: Pattern,
}

#[derive(Default)]
pub struct Load {
    pub pattern: Pattern,
    pub value: f64,
    /// No pattern is worth more.
    pub ceiling: f64,
}

struct Item<'a> {
    class: usize,
    cap: u32,
    price: f64,
    size: &'a [i64],
    /// The share of the room that it takes for each unit of its price.
    burden: f64,
}

struct Descent<'a> {
    items: &'a [Item<'a>],
    /// For the items from each one on: the best price of a unit of each dimension, among those that
    /// need it, and the whole worth of those that do not.
    rates: Vec<(f64, f64)>,
    room: Vec<i64>,
    chosen: Pattern,
    best: Load,
    nodes: usize,
    most_nodes: usize,
}

impl Knapsack {
    /// Past `most_nodes` it settles for what it has, and for an estimate from above.
    pub fn best_load(
        &self,
        sizes: &[Vec<i64>],
        prices: &[f64],
        most_nodes: usize,
        meter: &mut Meter,
    ) -> Load {
        let item = |&(class, cap): &(usize, u32)| {
            let (size, price) = (&sizes[class][..], prices[class]);
            let shares = size.iter().zip(&self.room).map(|(&size, &room)| size as f64 / room.max(1) as f64);
            (price > 1e-9).then(|| Item { class, cap, price, size, burden: shares.sum::<f64>() / price })
        };
        let mut items: Vec<_> = self.caps.iter().filter_map(item).collect();
        items.sort_by(|a, b| a.burden.total_cmp(&b.burden));
        let width = self.room.len();
        let mut rates = vec![(0.0_f64, 0.0); (items.len() + 1) * width];
        for (at, item) in items.iter().enumerate().rev() {
            for (dimension, &size) in item.size.iter().enumerate() {
                let (rate, gratis) = rates[(at + 1) * width + dimension];
                rates[at * width + dimension] = match size {
                    0 => (rate, gratis + item.price * f64::from(item.cap)),
                    _ => (rate.max(item.price / size as f64), gratis),
                };
            }
        }
        let (room, best) = (self.room.clone(), Load::default());
        let mut descent =
            Descent { items: &items, rates, room, chosen: Vec::new(), best, nodes: 0, most_nodes };
        descent.extend(0, 0.0);
        meter.charge(descent.nodes + self.caps.len());
        descent.best.ceiling = if descent.nodes < most_nodes {
            descent.best.value
        } else {
            descent.hope(0).min(items.iter().map(|item| item.price * f64::from(item.cap)).sum())
        };
        descent.best
    }
}

impl Descent<'_> {
    /// The most that the items from `first` on could add.
    fn hope(&self, first: usize) -> f64 {
        let mut hope = f64::INFINITY;
        for (&room, (rate, gratis)) in self.room.iter().zip(&self.rates[first * self.room.len()..]) {
            hope = hope.min(room as f64 * rate + gratis);
        }
        hope
    }

    fn extend(&mut self, first: usize, value: f64) {
        if value > self.best.value {
            self.best.value = value;
            self.best.pattern.clone_from(&self.chosen);
        }
        for (at, item) in self.items.iter().enumerate().skip(first) {
            self.nodes += 1;
            let most = times_within(item.size, &self.room).min(item.cap);
            if most > 0 && value + self.hope(at) <= self.best.value + 1e-12 {
                return;
            }
            for count in (1..=most).rev() {
                if self.nodes >= self.most_nodes {
                    return;
                }
                self.nodes += 1;
                self.take(item, count.into());
                self.chosen.push((item.class, count));
                self.extend(at + 1, value + item.price * f64::from(count));
                self.chosen.pop();
                self.take(item, -i64::from(count));
            }
        }
    }

    fn take(&mut self, item: &Item, count: i64) {
        self.room.iter_mut().zip(item.size).for_each(|(room, size)| *room -= size * count);
    }
}
