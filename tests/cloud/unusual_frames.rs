//! What a broker passes on, and the AMQP library cannot read, does not halt a zone.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use crate::harness::{Client, Proxy, Zone, boot, json_properties, report};

/// The test's client cannot send bytes that are not UTF-8 either, so the link swaps them for this.
const STAND_IN: &str = "<not UTF-8>";

fn garble(bytes: &mut [u8]) {
    while let Some(at) = memchr::memmem::find(bytes, STAND_IN.as_bytes()) {
        bytes[at..][..STAND_IN.len()].fill(0xFF);
    }
}

fn unreadable_properties() -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(STAND_IN.into(), AMQPValue::Boolean(true));
    json_properties().with_correlation_id(STAND_IN.into()).with_headers(headers)
}

#[test]
fn messages_whose_properties_or_key_are_not_utf8_are_read_like_any_other() {
    let (zone, link) = (Zone::new(), Proxy::tapped(garble));
    let (mut worker, sender) = (zone.worker(), Client::connect(link.url()));
    let (good, bad) = (boot(&["vm"]), boot(&["bad"]).without("method"));
    zone.observe("compute.#");

    sender.publish(&zone.name("_fanout"), "", &report("h1", 1).bytes(), unreadable_properties());
    sender.publish(&zone.name("_fanout"), STAND_IN, &report("h2", 1).bytes(), json_properties());
    for request in [&good, &bad] {
        sender.publish(&zone.exchange, &zone.topic, &request.bytes(), unreadable_properties());
    }

    let mut hosts = vec![zone.outcome(&good).hosts()[0].to_owned()];
    let (rejected, _) = zone.rejected();
    assert_eq!(rejected.data, bad.bytes());
    assert_eq!(rejected.properties.correlation_id(), &Some("?".repeat(STAND_IN.len()).into()));
    assert!(!worker.log().contains("trying again"), "{}", worker.log());

    // A new worker meets the reports in the journal.
    worker.terminate();
    let _worker = zone.worker();
    hosts.extend(zone.fill());
    hosts.sort();
    assert_eq!(hosts, ["h1", "h2"]);
}
