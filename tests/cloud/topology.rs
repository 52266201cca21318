//! What a worker declares, and how it treats what is there already.

use futures_util::{StreamExt, future};
use lapin::options::{BasicNackOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::AMQPValue;
use lapin::{Connection, ExchangeKind};
use tempfile::tempdir;

use crate::harness::{
    Zone, assert_mentions, block_on, boot, broker, queue_type, report, unique_id, wait_for, wait_until,
};
use crate::node;

#[test]
fn a_durable_oslo_client_can_declare_the_exchanges_after_a_worker() {
    let (zone, _worker) = Zone::serving("");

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
        let late = boot(&["late"]);
        zone.cast_expiring(&late);
        let dead_letter = wait_for("a dead letter", || zone.client.take(&zone.name(".rejected.unsorted")));
        assert_eq!(dead_letter.data, late.bytes());
    }
}

#[test]
fn queues_are_quorum_queues_unless_the_settings_ask_for_what_those_cannot_be() {
    let cases = [
        ("", "quorum"),
        ("rabbit_quorum_queue = false", "classic"),
        ("amqp_auto_delete = true", "classic"),
        ("amqp_durable_queues = false\nrabbit_quorum_queue = true", "quorum"),
    ];
    let zones = cases.map(|(lines, _)| Zone::with_settings(&format!("[oslo_messaging_rabbit]\n{lines}")));
    let _workers = zones.each_ref().map(Zone::worker);

    let queues = broker::ctl(&["list_queues", "name", "type"]);
    for (zone, (_, expected)) in zones.iter().zip(cases) {
        for suffix in ["", ".questions", ".rejected"] {
            assert_mentions(&queues, &[&format!("{}\t{expected}", zone.name(suffix))]);
        }
        zone.report([report("h1", 2)]);
        assert_eq!(zone.fill(), ["h1"; 2]);
    }
}

#[test]
fn a_virtual_hosts_default_type_neither_changes_a_queue_nor_limits_its_deliveries() {
    let vhost = unique_id();
    broker::ctl(&["add_vhost", &vhost, "--default-queue-type", "quorum"]);
    broker::ctl(&["set_permissions", "-p", &vhost, "guest", ".*", ".*", ".*"]);
    let url = format!("amqp://guest:guest@{}/{vhost}", broker::address());
    let zones =
        ["", "[oslo_messaging_rabbit]\nrabbit_quorum_queue = false"].map(|lines| Zone::on(&url, lines));
    zones[0].client.declare_queue("plain", QueueDeclareOptions::durable(), &[]);
    for zone in &zones {
        zone.spawn_worker(&url).wait_ready();
    }

    let queues = broker::ctl(&["list_queues", "-p", &vhost, "name", "type", "arguments"]);
    let row = |name: &str| queues.lines().find(|line| line.starts_with(&format!("{name}\t"))).expect(name);
    assert_mentions(row("plain"), &["\tquorum\t"]);
    for suffix in ["", ".questions", ".rejected"] {
        assert_mentions(row(&zones[0].name(suffix)), &["\tquorum\t", "x-delivery-limit"]);
        assert_mentions(row(&zones[1].name(suffix)), &["\tclassic\t"]);
    }
}

#[test]
fn a_hosts_quorum_queue_has_one_agent_and_keeps_a_cast_however_often_it_is_delivered() {
    let (zone, states, host) = (Zone::new(), [(); 2].map(|()| tempdir().unwrap()), node::host("h"));
    let (_worker, queue) = (zone.worker(), format!("compute.{host}"));
    let agent = node::ready(node::spawn(&zone, &host, states[0].path(), &[]));
    // The broker refuses this unless the agent chose the same.
    let arguments = [
        queue_type("quorum"),
        ("x-delivery-limit", AMQPValue::LongInt(i32::MAX)),
        ("x-single-active-consumer", AMQPValue::Boolean(true)),
    ];
    zone.client.declare_queue(&queue, QueueDeclareOptions::durable(), &arguments);

    let mut twin = node::spawn(&zone, &host, states[1].path(), &[]);
    twin.logged(&["another agent is running as host"]);
    let instances = ["a", "b", "c", "d"];
    zone.call(boot(&instances)).unwrap();
    wait_until("the first agent to build all", || {
        instances.iter().all(|instance| node::truth(states[0].path(), &host, instance) == "active")
    });
    assert!(!twin.log().contains("ready"), "{}", twin.log());

    drop(agent);
    twin.logged(&["INFO", "connected"]);
    drop(twin);
    wait_until("the consumers to leave", || zone.client.inspect(&queue).consumer_count() == 0);

    zone.client.publish_all("", &queue, [b"{}".to_vec()]);
    block_on("25 deliveries of the cast", async {
        let connection = Connection::connect(&broker::url(), <_>::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        let consumer =
            channel.basic_consume(queue.as_str().into(), "".into(), <_>::default(), <_>::default());
        let casts = consumer.await.unwrap().map(Result::unwrap).filter(|it| future::ready(it.data == b"{}"));
        let requeue = BasicNackOptions { requeue: true, multiple: false };
        let requeued = casts.take(25).then(async |cast| cast.nack(requeue).await.unwrap());
        assert_eq!(requeued.count().await, 25);
    });
    zone.client.delete_queue(&queue);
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
