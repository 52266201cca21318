//! Plays all of a cloud but its workers: the API tier, the compute nodes and the network.
//!
//! Every call blocks, and panics with what it was waiting for. Nothing here measures time: a wait
//! ends when its condition holds, so a slow machine only makes a test slower.

pub mod broker;
mod client;
pub mod libvirt;
mod load;
mod messages;
mod outcome;
mod private_broker;
mod process;
mod proxy;
mod zone;

use std::thread;
use std::time::{Duration, Instant};

pub use client::{Client, block_on, json_properties, queue_type};
pub use load::Load;
pub use messages::{Caller, Message, SLOT_MB, boot, release, report, select_hosts, unique_id, unwrapped};
pub use outcome::{Outcome, Tally};
pub use private_broker::PrivateBroker;
pub use process::{Process, zonecast};
pub use proxy::Proxy;
pub use zone::Zone;

/// How long to wait before calling something a failure.
const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until there is an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// Asks until the answer is yes.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Checks that a text has all of these parts.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
