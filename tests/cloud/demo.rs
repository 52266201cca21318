//! The demo shows a whole cloud at work, with or without a broker.

use crate::harness::{Process, assert_mentions, broker, unique_id, zonecast};

fn demo(arguments: &[&str]) -> String {
    let screen = Process::spawn(zonecast().arg("demo").args(arguments)).succeeds();
    assert_mentions(&screen, &["1000 answered", "How full", "NoValidHost", "short of", "Audit", "  ok  "]);
    assert_mentions(&screen, &["of 48 dedicated CPUs", "GPU went to one instance"]);
    assert!(!screen.contains("given 0 of") && !screen.contains("and 0 of"), "{screen}");
    assert_mentions(&screen, &["evacuating", "evicting", "back in the queue", "run again"]);
    assert!(!screen.contains("FAILED"), "{screen}");
    screen
}

#[test]
fn the_demo_needs_no_server() {
    assert_mentions(&demo(&[]), &["memory"]);
    assert_mentions(&demo(&["--zones"]), &["memory", "spread over the zones", "    east"]);
}

#[test]
fn the_demo_on_a_broker_leaves_nothing_behind() {
    let vhost = unique_id();
    broker::ctl(&["add_vhost", &vhost]);
    broker::ctl(&["set_permissions", "-p", &vhost, "guest", ".*", ".*", ".*"]);

    let url = format!("amqp://guest:guest@{}/{vhost}", broker::address());

    let screens = [demo(&["--url", &url]), demo(&["--url", &url, "--zones", "--workers", "2"])];

    screens.iter().for_each(|screen| assert_mentions(screen, &[&broker::address()]));
    for listing in ["list_queues", "list_exchanges"] {
        let names = broker::ctl(&[listing, "--silent", "-p", &vhost, "name"]);
        let left: Vec<_> = names.split_whitespace().filter(|name| !name.starts_with("amq.")).collect();
        assert!(left.is_empty(), "{left:?}");
    }
}
