//! Requests that wait for room.
//!
//! Any worker lets a request join the queue, or cancels it, as a step of that message's own job: see [`steps`]. The
//! leader goes through the queue in turn, and tries each request as an ordinary build: see [`starter`].

mod starter;
mod steps;

pub use starter::{Starter, rebuild};
pub use steps::{Review, Reviewed, cancel, follow_request};
