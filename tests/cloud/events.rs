//! Events on the broker, `zonecast events` and `zonecast show`.

use std::collections::BTreeMap;
use std::process::Stdio;

use serde_json::Value;

use crate::harness::{Process, Proxy, Zone, assert_mentions, boot, report, unwrapped, wait_for};

const LEADS: &str = "now leads the zone";

#[test]
fn no_event_is_lost_when_the_publishing_worker_is_killed() {
    let zone = Zone::new();
    let proxy = Proxy::start();
    let mut leader = zone.ready(zone.spawn_worker(proxy.url()));
    leader.logged(&[LEADS]);
    let mut successor = zone.worker();
    let mut events = zone.client.inbox(&zone.name("-listener"));
    zone.client.bind(&zone.name("-listener"), &zone.exchange, &zone.name("_events"));

    // The leader dies with some events published, and others that it never saw.
    let hosts = |range: std::ops::Range<usize>| range.map(|number| report(&format!("h{number}"), 1).bytes());
    zone.fan_out(hosts(0..300));
    let mut next = || unwrapped(&events.receive().data)["args"].clone();
    let first = next();
    proxy.freeze();
    zone.fan_out(hosts(300..400));
    leader.signal("KILL");

    let mut by_host = BTreeMap::from([(first["host"].to_string(), first)]);
    while by_host.len() < 400 {
        let event = next();
        assert_eq!(event["kind"], "host_up");
        assert_eq!(
            *by_host.entry(event["host"].to_string()).or_insert(event.clone()),
            event,
            "a repeat differs"
        );
    }
    successor.logged(&[LEADS]);
}

#[test]
fn an_operator_follows_an_instance_across_a_lost_connection_and_then_looks_it_up() {
    let (zone, _worker) = Zone::serving("");
    let proxy = Proxy::start();
    let arguments = ["events", "--json", "--kind", "active,gone", "--instance", "a"];
    let mut follower = Process::spawn(&mut zone.command_via(proxy.url(), &arguments));
    let mut plain = Process::spawn(&mut zone.command(&["events"]));
    [&mut follower, &mut plain].into_iter().for_each(|process| _ = process.logged(&["following the events"]));

    zone.report([report("h1", 2)]);
    let request = boot(&["a", "b"]);
    zone.ask(&request);
    zone.report([report("h1", 2).running(&["a", "b"])]);
    follower.logged(&["\"active\"", &request.request_id()]);
    plain.logged(&["active", "b on h1: its host lists it"]);
    proxy.cut();
    follower.logged(&["lost the broker"]);
    proxy.mend();
    follower.logged(&["the broker is back"]);
    zone.report([report("h1", 2).running(&["b"])]);
    follower.logged(&["\"gone\""]);
    follower.signal("INT");
    assert_eq!(follower.succeeds().lines().filter(|line| line.starts_with('{')).count(), 2);

    let text = zone.says(0, "show a");
    assert_mentions(
        &text,
        &["Instance a", "holds no room", "the only host that passed", "no longer lists it"],
    );
    let (_, text) = zone.operate(&["show", &request.request_id(), "--json", "--timeout=90"]);
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["instances"][0]["id"], "b");
    assert_eq!(zone.operate(&["show", "nothing", "--timeout=90"]).0, Some(2));
}

#[test]
fn following_ends_when_the_reader_leaves_though_nothing_happens() {
    let (zone, _worker) = Zone::serving("");
    let mut follower =
        zone.command(&["events"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(follower.stdout.take());
    assert!(wait_for("it to exit", || follower.try_wait().unwrap()).success());
}
