//! Types of resource by number, and demands written in those numbers.

use std::collections::BTreeMap;
use std::ops::Range;

use super::timeline::Charge;
use crate::model::Name;
use crate::model::lease::Terms;

/// Gives each type of resource a number, and each instance of a type a column. The numbers depend on
/// what was seen first, so no result may depend on them.
#[derive(Debug, Clone, Default)]
pub struct Types {
    numbers: BTreeMap<Name, usize>,
    /// By type, then by instance.
    columns: Vec<Vec<usize>>,
    column_count: usize,
}

impl Types {
    pub fn find(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    pub fn intern(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            let number = self.columns.len();
            self.numbers.insert(name.into(), number);
            self.columns.push(Vec::new());
            self.column(number, 0);
            number
        })
    }

    /// The columns of a type's instances, in their order.
    pub fn columns(&self, resource: usize) -> &[usize] {
        &self.columns[resource]
    }

    /// The column of an instance, which is added if need be.
    pub fn column(&mut self, resource: usize, instance: usize) -> usize {
        while self.columns[resource].len() <= instance {
            self.columns[resource].push(self.column_count);
            self.column_count += 1;
        }
        self.columns[resource][instance]
    }
}

/// An amount that must fit inside one instance of a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub resource: usize,
    pub amount: i64,
}

/// The VMs of one group.
#[derive(Debug, Clone)]
pub struct Shape {
    pub parts: Vec<Part>,
    /// The numbers of its VMs.
    pub vms: Range<usize>,
    /// Where its VMs' entries begin in [`super::Seating::instances`].
    first_entry: usize,
}

impl Shape {
    pub fn amount(&self, resource: usize) -> i64 {
        self.parts.iter().filter(|part| part.resource == resource).map(|part| part.amount).sum()
    }

    /// Where a VM's entries lie in [`super::Seating::instances`].
    pub fn entries(&self, vm: usize) -> Range<usize> {
        let first = self.first_entry + (vm - self.vms.start) * self.parts.len();
        first..first + self.parts.len()
    }
}

/// What all the VMs of a lease take.
#[derive(Debug, Clone, Default)]
pub struct Demand {
    pub shapes: Vec<Shape>,
    /// The sum, by type.
    pub total: Vec<Charge>,
    pub vm_count: usize,
    pub entry_count: usize,
}

impl Demand {
    /// None if the terms ask for a type to which `number` gives none.
    pub fn of(terms: &Terms, mut number: impl FnMut(&str) -> Option<usize>) -> Option<Self> {
        let mut demand = Self::default();
        for group in terms.vms.iter().filter(|group| group.count > 0) {
            let mut parts = Vec::new();
            for (name, amounts) in &group.demand {
                for &amount in amounts.iter().filter(|&&amount| amount > 0) {
                    parts.push(Part { resource: number(name)?, amount });
                }
            }
            for part in &parts {
                demand.add_to_total(part.resource, part.amount.saturating_mul(group.count.into()));
            }
            let vms = demand.vm_count..demand.vm_count + group.count as usize;
            let first_entry = demand.entry_count;
            demand.vm_count = vms.end;
            demand.entry_count += parts.len() * vms.len();
            demand.shapes.push(Shape { parts, vms, first_entry });
        }
        Some(demand)
    }

    fn add_to_total(&mut self, resource: usize, amount: i64) {
        match self.total.iter_mut().find(|(counted, _)| *counted == resource) {
            Some((_, total)) => *total = total.saturating_add(amount),
            None => self.total.push((resource, amount)),
        }
    }
}
