//! Simulates zonecast's zones on a virtual clock, with faults, and audits what they sent.
//!
//! This crate is internal: its names change in any release. Run it with `zonecast torture`.

pub mod broker;
pub mod cluster;
pub mod corpus;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod nova;
