//! How much is held at each time, as a step function that is edited in place.

use std::ops::Range;

use crate::model::lease::Seconds;

/// A column of a timeline, and an amount in it.
pub type Charge = (usize, i64);

#[derive(Debug, Clone, Copy)]
struct Point {
    at: Seconds,
    /// How many holds start or end here. The point goes with the last of them.
    edges: i32,
    /// How many holds cover the time from here to the next point.
    holds: i32,
}

#[derive(Debug, Clone, Default)]
pub struct Timeline {
    points: Vec<Point>,
    /// A row of `width` columns for each point: what is held from there to the next.
    rows: Vec<i64>,
    width: usize,
}

impl Timeline {
    /// Adds a hold (`sign` 1), or takes away one that was added (`sign` -1).
    pub fn change(&mut self, window: &Range<Seconds>, charges: &[Charge], sign: i32) {
        if window.is_empty() {
            return;
        }
        self.widen(charges.iter().map(|&(column, _)| column + 1).max().unwrap_or(0));
        let (first, last) = (self.split(window.start), self.split(window.end));
        for index in first..last {
            self.points[index].holds += sign;
            for &(column, amount) in charges {
                // Only a damaged record can overflow, and wrapping lets it be taken away again.
                let held = &mut self.rows[index * self.width + column];
                *held = held.wrapping_add(amount.wrapping_mul(sign.into()));
            }
        }
        for index in [last, first] {
            self.points[index].edges += sign;
            if self.points[index].edges == 0 {
                self.points.remove(index);
                self.rows.drain(index * self.width..(index + 1) * self.width);
            }
        }
    }

    /// The rows that apply at some time in `window`. Where none does, nothing is held.
    pub fn rows(&self, window: &Range<Seconds>) -> impl Iterator<Item = &[i64]> {
        let (first, end) = (self.after(window.start).saturating_sub(1), window.end);
        let points = self.points[first..].iter().take_while(move |point| point.at < end);
        points.zip(first..).map(|(_, index)| self.row(index))
    }

    /// The end of the first stretch in `window` whose row is `too_full`.
    #[inline]
    pub fn blocked_until(
        &self,
        window: &Range<Seconds>,
        too_full: impl Fn(&[i64]) -> bool,
    ) -> Option<Seconds> {
        let mut index = self.after(window.start).saturating_sub(1);
        // The last row is all zeros.
        while index + 1 < self.points.len() && self.points[index].at < window.end {
            if too_full(self.row(index)) {
                return Some(self.points[index + 1].at);
            }
            index += 1;
        }
        None
    }

    /// How many holds cover `time`, and the next time at which anything changes.
    pub fn outlook(&self, time: Seconds) -> (u32, Option<Seconds>) {
        let next = self.after(time);
        let holds = next.checked_sub(1).map_or(0, |index| self.points[index].holds.unsigned_abs());
        (holds, self.points.get(next).map(|point| point.at))
    }

    /// The times after `time` at which a hold starts or ends, in order.
    pub fn changes_after(&self, time: Seconds) -> impl Iterator<Item = Seconds> {
        self.points[self.after(time)..].iter().map(|point| point.at)
    }

    /// The first time after `time` at which a hold ends.
    pub fn end_after(&self, time: Seconds) -> Option<Seconds> {
        // Were all the edges at a point starts, the holds would rise by their number.
        let has_end = |pair: &&[Point]| pair[1].holds - pair[0].holds < pair[1].edges;
        self.points[self.after(time).saturating_sub(1)..].windows(2).find(has_end).map(|pair| pair[1].at)
    }

    pub fn has_start_after(&self, time: Seconds) -> bool {
        // Were all the edges at a point ends, the holds would fall by their number.
        (self.after(time)..self.points.len()).any(|index| {
            let before = index.checked_sub(1).map_or(0, |before| self.points[before].holds);
            before - self.points[index].holds < self.points[index].edges
        })
    }

    fn row(&self, index: usize) -> &[i64] {
        &self.rows[index * self.width..][..self.width]
    }

    fn after(&self, time: Seconds) -> usize {
        self.points.partition_point(|point| point.at <= time)
    }

    /// The index of the point at `time`, which is added if need be.
    fn split(&mut self, time: Seconds) -> usize {
        let (index, width) = (self.after(time), self.width);
        let before = index.checked_sub(1).map(|before| self.points[before]);
        if before.is_some_and(|point| point.at == time) {
            return index - 1;
        }
        self.points.insert(index, Point { at: time, edges: 0, holds: before.map_or(0, |point| point.holds) });
        let length = self.rows.len();
        self.rows.resize(length + width, 0);
        // Shifting from the row before leaves a copy of that row in the gap.
        let from = index.saturating_sub(1) * width;
        self.rows.copy_within(from..length, from + width);
        if before.is_none() {
            self.rows[..width].fill(0);
        }
        index
    }

    fn widen(&mut self, width: usize) {
        if width > self.width {
            let mut rows = vec![0; self.points.len() * width];
            for (index, row) in rows.chunks_mut(width).enumerate() {
                row[..self.width].copy_from_slice(self.row(index));
            }
            (self.rows, self.width) = (rows, width);
        }
    }
}

/// A row's amount in a column. Rows are only as wide as they have needed to be.
pub fn cell(row: &[i64], column: usize) -> i64 {
    row.get(column).copied().unwrap_or(0)
}
