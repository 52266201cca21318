//! Replays a trace of leases through the lease scheduler, on a clock that jumps from event to event.
//!
//! [`Options`] become a [`Setup`], which loads a workload. [`replay`] turns that into a [`Run`].

pub mod chart;
mod disks;
mod event_loop;
mod options;
mod outcome;
mod read;
mod setup;
mod source;
mod summary;
#[cfg(test)]
mod tests;
pub mod values;
mod workload;

pub use event_loop::replay;
pub use options::Options;
pub use outcome::{Outcome, Phase, Run, Span};
pub use setup::Setup;
pub use summary::{Summary, side_by_side};
