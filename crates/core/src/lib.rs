//! zonecast's scheduler, with no I/O and no clock. The program and the simulator both drive it.
//!
//! This crate is internal: its names change in any release. The `zonecast` crate has the stable ones.

pub mod agent;
pub mod api;
pub mod lease;
pub mod ledger;
pub mod model;
pub mod nova;
pub mod plan;
pub mod policy;
pub mod solve;
pub mod wire;
pub mod worker;
pub mod zones;
