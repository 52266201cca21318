//! Simulations, which drive the real core with a virtual clock.

pub mod cluster;
pub mod trace;
