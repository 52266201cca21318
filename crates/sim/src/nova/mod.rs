//! An OpenStack cloud from one seed: real workers that stand in for nova-scheduler, a fake Nova and a fake
//! Placement around them, and an audit.
//!
//! As in [`crate::cluster`], the world acts and the audit reads only its [`Trace`]. That has each state of the
//! [`Cloud`], and each message between it and the workers.

mod audit;
mod cloud;
mod conductor;
mod coverage;
mod faults;
mod hosts;
mod layout;
mod messages;
mod network;
mod placement;
mod services;
mod trace;
mod workers;
mod world;

#[cfg(test)]
mod tests;

use std::panic::{self, AssertUnwindSafe};

pub use audit::Violation;
pub use cloud::{Call, Cloud, Group, Guest, Kind, Node, Operation, Row, Server, Spec};
pub use coverage::sections;
pub use layout::new_worker;
pub use messages::{REPLY_QUEUE, Reply, read_reply, select_destinations};
pub use services::Services;
pub use trace::Trace;

use crate::cluster::Coverage;
use trace::Fact;
use world::World;

/// What one seed came to.
pub struct Run {
    pub trace: Trace,
    pub coverage: Coverage,
    /// Earliest first. Empty if every promise held.
    pub violations: Vec<Violation>,
}

/// The same seed gives the same run, byte for byte, in the same release.
pub fn run(seed: u64) -> Run {
    let mut world = World::new(seed);
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| world.run())) {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or_default();
        world.note(Fact::Alarm(format!("a panic: {text}")));
    }
    let World { trace, mut coverage, .. } = world;
    let violations = audit::audit(&trace, &mut coverage);
    Run { trace, coverage, violations }
}
