//! A worker outlasts a broker that is away, and explains one that turns it down.

use std::net::TcpListener;

use crate::harness::{
    Process, Proxy, Tally, Zone, assert_mentions, boot, broker, report, unique_id, wait_until,
};

#[test]
fn a_worker_waits_for_a_broker_that_is_not_up_yet() {
    let (zone, link) = (Zone::new(), Proxy::start());
    link.cut();

    let mut worker = zone.spawn_worker(link.url());
    wait_until("three attempts to connect", || link.turned_away() >= 3);
    assert_eq!([worker.http_status("/healthz"), worker.http_status("/readyz")], [200, 503]);

    link.mend();
    let _worker = zone.ready(worker);
    zone.report([report("h1", 1)]);
    assert_eq!(zone.fill(), ["h1"]);
}

#[test]
fn a_worker_that_is_waiting_for_its_broker_stops_on_sigterm() {
    let (zone, link) = (Zone::new(), Proxy::start());
    link.cut();
    let mut worker = zone.spawn_worker(link.url());
    wait_until("an attempt to connect", || link.turned_away() > 0);

    worker.terminate();
}

#[test]
fn a_worker_reconnects_declares_everything_again_and_keeps_its_claims() {
    let (zone, link) = (Zone::new(), Proxy::start());
    let mut worker = zone.ready(zone.spawn_worker(link.url()));
    zone.report([report("h1", 2)]);
    assert_eq!(zone.ask(&boot(&["vm"])).hosts(), ["h1"]);
    zone.catch_up();

    link.cut();
    wait_until("/readyz to answer 503", || worker.http_status("/readyz") == 503);
    assert_eq!(worker.http_status("/healthz"), 200);
    zone.report([report("while-away", 1)]);
    zone.client.delete_exchange(&zone.name("_fanout"));
    zone.client.delete_exchange(&zone.exchange);
    zone.client.delete_queue(&zone.topic);
    zone.client.delete_queue(&zone.name(".rejected"));
    link.mend();

    let _worker = zone.ready(worker);
    zone.observe("compute.#");
    zone.report([report("afterwards", 1)]);
    assert_eq!(zone.fill(), ["afterwards", "h1", "while-away"]);
    zone.cast([&boot(&["bad"]).without("method")]);
    zone.rejected();
}

#[test]
fn links_that_break_under_load_lose_nothing_and_overbook_nothing() {
    let (zone, link) = (Zone::new(), Proxy::start());
    let _workers = [(); 2].map(|()| zone.ready(zone.spawn_worker(link.url())));
    zone.report((0..100).map(|n| report(&format!("host-{n}"), 4)));
    let requests: Vec<_> = (0..450).map(|n| boot(&[&format!("vm-{n}")])).collect();

    let mut tally = Tally::default();
    for wave in requests.chunks(150) {
        zone.send(wave);
        let first = wave[0].request_id();
        while !tally.results.contains_key(&first) {
            zone.tally_next(&mut tally);
        }
        link.cut();
        link.mend();
    }
    let tally = zone.tally_all(tally, &requests);

    assert_eq!(tally.audit(4).values().flatten().count(), 400);
    assert_eq!(tally.refusals(), 50);
}

#[test]
fn a_member_that_never_answers_gives_way_to_the_next() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://{},{}", silent.local_addr().unwrap(), broker::address());
    let zone = Zone::new();

    let worker = zone.ready(zone.spawn_worker(&url));

    silent.set_nonblocking(true).unwrap();
    assert!(silent.accept().is_ok(), "the silent member was tried");
    assert!(!worker.log().contains("trying again"), "{}", worker.log());
}

#[test]
fn a_node_asks_for_heartbeats_that_let_it_move_before_it_falls_silent() {
    let (zone, state) = (Zone::with_settings("service_down_time = 60"), tempfile::tempdir().unwrap());
    let _worker = zone.worker();
    let (tuned, heartbeats) = std::sync::mpsc::channel();
    let link = Proxy::tapped(move |bytes| {
        // The frame of connection.tune-ok ends with the heartbeat.
        let start = [1, 0, 0, 0, 0, 0, 12, 0, 10, 0, 31];
        if let Some(frame) = bytes.windows(start.len() + 8).find(|it| it.starts_with(&start)) {
            tuned.send(u16::from_be_bytes([frame[17], frame[18]])).unwrap();
        }
    });
    let host = crate::node::host("h1");
    let mut command = zone.command_via(link.url(), &["node", "--driver", "simulated", "--host", &host]);
    command.arg("--state-dir").arg(state.path());

    let _node = crate::node::ready(Process::spawn(&mut command));

    // lapin needs up to two and a half of these to notice, which makes half of service_down_time.
    assert_eq!(heartbeats.try_recv(), Ok(12));
    zone.client.delete_queue(&format!("compute.{host}"));
}

#[test]
fn a_wrong_password_is_named_and_not_shown() {
    let url = format!("amqp://guest:not-the-real-one@{}", broker::address());

    let complaint = Zone::new().spawn_worker(&url).fails();

    assert_mentions(&complaint, &["guest", "password", "transport_url"]);
    assert!(!complaint.contains("not-the-real-one"), "{complaint}");
}

#[test]
fn a_missing_virtual_host_is_named() {
    let url = format!("amqp://guest:guest@{}/not-there", broker::address());

    assert_mentions(&Zone::new().spawn_worker(&url).fails(), &["not-there", "virtual host"]);
}

#[test]
fn a_missing_permission_is_named_with_its_cure() {
    let user = format!("user-{}", unique_id());
    broker::ctl(&["add_user", &user, "secret"]);
    let url = format!("amqp://{user}:secret@{}", broker::address());
    let cases =
        [("configure", ["^$", ".*", ".*"]), ("write", [".*", "^$", ".*"]), ("read", [".*", ".*", "^$"])];
    for (missing, [configure, write, read]) in cases {
        broker::ctl(&["set_permissions", &user, configure, write, read]);
        let zone = Zone::new();

        let complaint = zone.spawn_worker(&url).fails();

        assert_mentions(&complaint, &[&user, &zone.topic, missing, "permission"]);
    }
}
