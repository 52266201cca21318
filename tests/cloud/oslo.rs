//! The current oslo.messaging works with a worker, in every role.

use std::process::Command;

use crate::harness::{Process, Zone, assert_mentions, broker};

#[test]
fn oslo_messaging_reports_casts_calls_and_receives_casts() {
    let (zone, _worker) = Zone::serving("");
    let mut peer = Command::new(broker::from_runner("TEST_PYTHON"));
    peer.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oslo_peer.py"));
    peer.args([&format!("rabbit://guest:guest@{}/", broker::address()), &zone.exchange, &zone.topic]);

    assert_mentions(&Process::spawn(&mut peer).succeeds(), &["all steps passed"]);
}
