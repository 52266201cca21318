//! Under Nova, prefers the cell that an instance is in, for a move that may leave it.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct CrossCell;

fn home_cell<'a>(instance: &Instance<'a>) -> Option<&'a str> {
    instance.request().narrowing.as_ref()?.home_cell.as_deref()
}

impl Weigher for CrossCell {
    fn weigh(&self, host: &Host, instance: &Instance) -> f64 {
        match home_cell(instance).zip(host.profile().mirrored.as_ref()) {
            Some((home, node)) if *home == *node.cell => 1.0,
            Some(_) => -1.0,
            None => 0.0,
        }
    }

    fn scope(&self, instance: &Instance) -> Scope {
        if home_cell(instance).is_some() { Scope::Anything } else { Scope::Nothing }
    }
}
