//! The agent that makes a machine a compute node.

#[allow(dead_code, reason = "the agent that calls the drivers is being written")]
pub mod drivers;
