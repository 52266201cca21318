//! The calls that only read. The router has applied the read barrier before any of them runs.

mod advice;
pub mod evacuation;
pub mod fleet;
pub mod health;
pub mod inquiries;
pub mod instances;
pub mod quotas;
mod show;
mod status;

pub use advice::{explain, select_hosts};
pub use show::show;
pub use status::status;
