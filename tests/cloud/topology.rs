//! What a worker declares, and how it treats what is there already.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::AMQPValue;

use crate::harness::{Zone, assert_mentions, boot, broker, json_properties, report, wait_for};

fn queue_type(name: &str) -> (&'static str, AMQPValue) {
    ("x-queue-type", AMQPValue::LongString(name.into()))
}

#[test]
fn a_durable_oslo_client_can_declare_the_exchanges_after_a_worker() {
    let zone = Zone::new();
    let _worker = zone.worker();

    // The broker fails each of these unless the worker chose the same flags.
    let durable = ExchangeDeclareOptions { durable: true, ..<_>::default() };
    let auto_delete = ExchangeDeclareOptions { auto_delete: true, ..<_>::default() };
    zone.client.declare_exchange(&zone.exchange, ExchangeKind::Topic, durable);
    zone.client.declare_exchange(&zone.name("_fanout"), ExchangeKind::Fanout, auto_delete);

    zone.report([report("h1", 1)]);
    assert_eq!(zone.fill(), ["h1"]);
}

#[test]
fn objects_that_exist_with_other_flags_are_adopted_with_their_requests() {
    let cases = [vec![], vec![queue_type("quorum")], vec![("x-max-length", AMQPValue::LongInt(1000))]];
    for arguments in cases {
        let zone = Zone::new();
        zone.client.declare_exchange(&zone.exchange, ExchangeKind::Topic, <_>::default());
        zone.client.declare_exchange(&zone.name("_fanout"), ExchangeKind::Fanout, <_>::default());
        zone.client.declare_queue(&zone.topic, QueueDeclareOptions::durable(), &arguments);
        zone.client.bind(&zone.topic, &zone.exchange, &zone.topic);
        zone.observe(&zone.name("_results"));
        let waiting = boot(&["early"]);
        zone.cast([&waiting]);

        let _worker = zone.worker();

        zone.outcome(&waiting).refusal();
        zone.report([report("h1", 1)]);
        assert_eq!(zone.fill(), ["h1"], "{arguments:?}");
    }
}

#[test]
fn a_request_that_expires_in_the_queue_goes_to_the_rejected_queue() {
    for quorum in [false, true] {
        let zone = Zone::with_settings(&format!("[oslo_messaging_rabbit]\nrabbit_quorum_queue = {quorum}"));
        zone.worker().terminate();
        assert_eq!(zone.unfinished_requests(), 0);
        let body = boot(&["late"]).bytes();

        zone.client.publish(
            &zone.exchange,
            &zone.topic,
            &body,
            json_properties().with_expiration("1".into()),
        );

        assert_eq!(
            wait_for("a dead letter", || zone.client.take(&zone.name(".rejected.unsorted"))).data,
            body
        );
    }
}

#[test]
fn rabbit_quorum_queue_gives_a_shared_queue_that_works() {
    let zone = Zone::with_settings("[oslo_messaging_rabbit]\nrabbit_quorum_queue = true");
    let _worker = zone.worker();
    zone.report([report("h1", 2)]);

    assert_eq!(zone.fill(), ["h1"; 2]);
    assert_mentions(&broker::ctl(&["list_queues", "name", "type"]), &[&format!("{}\tquorum", zone.topic)]);
}

#[test]
fn a_queue_that_cannot_be_adopted_is_named_with_its_cure() {
    let cases = [
        // the queue, its flags, a word of the message
        ("", QueueDeclareOptions::exclusive(), "exclusive"),
        (".journal", QueueDeclareOptions::durable(), "stream"),
    ];
    for (suffix, flags, word) in cases {
        let zone = Zone::new();
        zone.client.declare_queue(&zone.name(suffix), flags, &[]);

        let complaint = zone.spawn_worker(&broker::url()).fails();

        assert_mentions(&complaint, &[&zone.name(suffix), word, "scheduler_topic"]);
    }
}
