//! A worker outlasts a link that fails without a word, and a broker that changes under its feet.

use std::sync::mpsc;

use crate::harness::{Client, Load, Proxy, Tally, Zone, boot, broker, report, wait_until};

#[test]
fn heartbeats_end_a_frozen_connection_and_its_requests_are_served_on_the_next() {
    let link = Proxy::start();
    let mut load = Load::start(&broker::url(), link.url(), "heartbeat_timeout_threshold = 8");

    load.strike_mid_wave(|_| link.freeze());

    load.all_logged(&["trying again"]);
    load.audit();
}

#[test]
fn reports_resume_while_the_broker_still_holds_the_old_connection() {
    let (zone, link) = (Zone::new(), Proxy::start());
    let _worker = zone.ready(zone.spawn_worker(link.url()));

    link.strand();
    wait_until("a second consumer beside the dead one", || {
        zone.client.inspect(&zone.topic).consumer_count() == 2
    });
    zone.report([report("afterwards", 2)]);
    // The broker deals one of them to the dead consumer, which holds it until its socket closes.
    let requests = [boot(&["a"]), boot(&["b"])];
    zone.cast(&requests);

    let mut tally = Tally::default();
    zone.tally_next(&mut tally);
    assert_eq!(tally.casts[0].host, "afterwards");
    link.mend();
    assert_eq!(zone.tally_all(tally, &requests).audit(2)["afterwards"], ["a", "b"]);
}

#[test]
fn a_fanout_that_vanishes_between_declaring_and_binding_is_declared_again() {
    let zone = Zone::new();
    let (fanout, (deleted, deletions)) = (zone.name("_fanout"), mpsc::channel());
    // Only the binding names both.
    let names = [zone.name(".journal"), fanout.clone()];
    let mut meddler = Some(Client::connect(&broker::url()));
    let link = Proxy::tapped(move |bytes| {
        let is_binding = names.iter().all(|name| String::from_utf8_lossy(bytes).contains(name));
        if let Some(meddler) = meddler.take_if(|_| is_binding) {
            let was_there = meddler.has_exchange(&fanout);
            meddler.delete_exchange(&fanout);
            deleted.send(was_there).unwrap();
        }
    });

    let worker = zone.ready(zone.spawn_worker(link.url()));

    assert_eq!(deletions.try_recv(), Ok(true));
    zone.report([report("h1", 1)]);
    assert_eq!(zone.fill(), ["h1"]);
    assert!(!worker.log().contains("trying again"), "{}", worker.log());
}
