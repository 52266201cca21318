//! A whole cloud from one seed: real workers and real agents on the memory broker, and an audit.
//!
//! A run has two halves that meet only in its [`Trace`]. The [`world`] acts, and notes each message
//! that passes a broker and each change to a guest. The [`audit`] then reads those, and nothing else.
//!
//! A seed draws any mix of [`features`] and [`faults`], each from a random stream of its own.

mod audit;
mod clients;
mod config;
mod coverage;
mod disks;
mod faults;
mod features;
mod hardware;
mod hypervisor;
mod layout;
mod network;
mod nodes;
mod rest;
mod trace;
mod workers;
mod world;
mod zones;

#[cfg(test)]
mod tests;

use std::panic::{self, AssertUnwindSafe};

pub use audit::Violation;
pub use coverage::Coverage;
pub(crate) use coverage::labelled;
pub use trace::Trace;
pub(crate) use world::stream;

use trace::Fact;
use world::World;
use zones::ROOT;

/// What one seed came to.
pub struct Run {
    pub trace: Trace,
    pub coverage: Coverage,
    /// Earliest first. Empty if every promise held.
    pub violations: Vec<Violation>,
}

/// The name of every feature that a seed may draw.
pub fn feature_names() -> impl Iterator<Item = &'static str> {
    features::ALL.iter().map(|feature| feature.name)
}

/// Whether a seed draws the feature of this name, or the fault of this label.
pub fn draws(seed: u64, name: &str) -> bool {
    features::draw(seed).any(|(feature, _)| feature.name == name)
        || faults::draw(seed).any(|(fault, _)| fault.label() == name)
}

/// The same seed gives the same run, byte for byte, in the same release.
pub fn run(seed: u64) -> Run {
    let mut world = World::new(seed);
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| world.run())) {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or_default();
        world.note(ROOT, Fact::Alarm(format!("a panic: {text}")));
    }
    let World { trace, mut coverage, .. } = world;
    let violations = audit::audit(&trace, &mut coverage);
    Run { trace, coverage, violations }
}
