//! A whole zone from one seed: real workers on the memory broker, with faults, and an audit.
//!
//! A run has two halves that meet only in its [`Trace`]. The [`world`] acts, and notes each message
//! that passes the broker. The [`audit`] then reads those messages, and nothing else.
//!
//! Some seeds run a [`tree`] of such zones.
//!
//! To bring a new kind of peer or request in, give it an `Action` in the world, its messages a
//! place in the audit's history, and its faults and outcomes a name in [`coverage`].

mod audit;
mod clients;
mod config;
mod coverage;
mod faults;
mod leases;
mod network;
mod nodes;
mod trace;
mod tree;
mod workers;
mod world;

#[cfg(test)]
mod tests;

use std::panic::{self, AssertUnwindSafe};

pub use audit::Violation;
pub use coverage::Coverage;
pub use trace::Trace;

use trace::Fact;
use tree::Tree;
use world::World;

/// What one seed came to.
pub struct Run {
    pub trace: Trace,
    pub coverage: Coverage,
    /// Earliest first. Empty if every promise held.
    pub violations: Vec<Violation>,
}

/// One seed in seven runs a tree of zones.
pub fn is_tree(seed: u64) -> bool {
    seed % 7 == 2
}

/// Of the others, one in eleven has leases.
pub fn has_leases(seed: u64) -> bool {
    seed % 11 == 9 && !is_tree(seed)
}

/// The same seed gives the same run, byte for byte, in the same release.
pub fn run(seed: u64) -> Run {
    if is_tree(seed) {
        return run_tree(Tree::new(seed));
    }
    let mut world = World::new(seed);
    if has_leases(seed) {
        world.allow_leases();
    }
    if let Some(alarm) = alarm_on_panic(|| world.run()) {
        world.note(alarm);
    }
    let World { trace, mut coverage, .. } = world;
    let audit = if has_leases(seed) { audit::audit_leases } else { audit::audit };
    let violations = audit(&trace, &mut coverage);
    Run { trace, coverage, violations }
}

fn run_tree(mut tree: Tree) -> Run {
    let alarm = alarm_on_panic(|| tree.run());
    let (trace, mut coverage) = tree.finish(alarm);
    let violations = audit::audit_tree(&trace, &mut coverage);
    Run { trace, coverage, violations }
}

fn alarm_on_panic(work: impl FnOnce()) -> Option<Fact> {
    let payload = panic::catch_unwind(AssertUnwindSafe(work)).err()?;
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or_default();
    Some(Fact::Alarm(format!("a panic: {text}")))
}
