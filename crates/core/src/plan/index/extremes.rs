//! Which host last held each column's lowest and highest value. They are only guesses.

use super::shape::Slot;

/// Classes of request share this many sets of guesses.
const SETS: usize = 127;

pub struct LastExtremes {
    columns: usize,
    slots: Vec<[Slot; 2]>,
}

impl LastExtremes {
    pub fn new(columns: usize) -> Self {
        Self { columns, slots: vec![[0; 2]; SETS * columns] }
    }

    /// By column, the holders of the lowest and the highest value.
    pub fn of(&mut self, class: usize) -> &mut [[Slot; 2]] {
        &mut self.slots[class % SETS * self.columns..][..self.columns]
    }
}
