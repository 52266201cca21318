//! Replays a trace of leases through the lease scheduler, on a clock that jumps from event to event.
//!
//! [`Options`] become a [`Setup`], which loads a workload. [`replay`] turns that into a [`Run`].

mod account;
pub mod chart;
mod disks;
mod options;
mod read;
mod run;
mod setup;
mod source;
mod summary;
#[cfg(test)]
mod tests;
pub mod values;
mod workload;

pub use account::{Outcome, Phase, Run, Span};
pub use options::Options;
pub use run::replay;
pub use setup::Setup;
pub use summary::{Summary, side_by_side};
