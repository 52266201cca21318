//! The transitions that span several parts of the ledger. [`super::Ledger::apply`] leads to each.

mod admin;
mod carryovers;
mod decisions;
mod endings;
mod evacuations;
mod evictions;
mod failures;
mod leases;
mod mirror;
mod moves;
mod releases;
mod reports;
mod waiting;

pub use evacuations::Obstacle;
