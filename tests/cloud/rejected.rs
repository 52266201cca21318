//! `zonecast rejected`.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};

use crate::harness::{
    Caller, Message, Zone, assert_mentions, boot, json_properties, report, wait_for, wait_until,
};

fn list(zone: &Zone) -> Vec<Value> {
    zone.says(0, "rejected list --json").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The ids in the queue, once it has this many messages.
fn ids(zone: &Zone, count: usize) -> Vec<String> {
    let lines = wait_for("the rejected messages", || Some(list(zone)).filter(|lines| lines.len() == count));
    lines.iter().map(|line| line["id"].as_str().unwrap().to_owned()).collect()
}

/// A zone with no worker, whose rejected queue has these messages.
fn zone_with(settings: &str, messages: &[Message]) -> Zone {
    let zone = Zone::with_settings(settings);
    zone.worker().terminate();
    zone.client.publish_all("", &zone.name(".rejected"), messages.iter().map(Message::bytes));
    zone
}

#[test]
fn a_list_names_each_cause_and_shows_no_secret_or_control_character() {
    let (zone, _worker) = Zone::serving("");
    let unreadable =
        boot(&["vm"]).flavor("vcpus", "hunter2").with("args.admin_password", "hunter2").enveloped();
    zone.cast([&unreadable]);
    ids(&zone, 1);

    let dying = zone.name(".dying");
    let dead_letters = [("x-dead-letter-exchange", AMQPValue::LongString(zone.name(".rejected").into()))];
    zone.client.declare_queue(&dying, QueueDeclareOptions::exclusive(), &dead_letters);
    zone.client.publish("", &dying, &boot(&["late"]).bytes(), json_properties().with_expiration("0".into()));
    ids(&zone, 2);

    let mut headers = FieldTable::default();
    headers.insert("x-zonecast-error".into(), AMQPValue::LongString("\x1b[2J\u{9b}\nforged".into()));
    zone.client.publish("", &zone.name(".rejected"), b"hunter2\xff", json_properties().with_headers(headers));

    let lines = wait_for("the dead letter to be sorted", || {
        Some(list(&zone)).filter(|it| it[0]["cause"] == "expired")
    });
    assert_eq!(
        (&lines[1]["method"], &lines[1]["request_id"], &lines[1]["bytes"]),
        (&json!("run_instance"), &json!(unreadable.request_id()), &json!(unreadable.bytes().len()))
    );
    assert_eq!(
        lines.iter().map(|line| line["age_seconds"].is_u64()).collect::<Vec<_>>(),
        [true, true, false]
    );
    for flag in ["--json", "--log-level=info"] {
        let (_, text) = zone.operate(&["rejected", "list", flag, "--timeout=90"]);
        assert_mentions(&text, &["instance_type.vcpus", "expired", "forged"]);
        assert!(
            !text.contains("hunter2") && !text.contains(['\x1b', '\u{9b}']) && !text.contains("\nforged")
        );
    }
}

#[test]
fn listing_often_neither_consumes_nor_reorders() {
    for settings in ["", "[oslo_messaging_rabbit]\nrabbit_quorum_queue = false"] {
        let messages: Vec<_> = (0..100).map(|n| boot(&[&format!("vm-{n}")])).collect();
        let zone = zone_with(settings, &messages);
        let mut expected = ids(&zone, 100);
        assert_eq!(zone.operate(&["rejected", "drop", &expected.remove(7), "--timeout=90"]).0, Some(0));
        // By default a quorum queue of RabbitMQ 4 delivers a message 20 times.
        for _ in 0..22 {
            assert_eq!(ids(&zone, 99), expected, "{settings}");
        }
    }
}

#[test]
fn retry_and_drop_touch_only_what_they_name() {
    let down = Message::request("host_down", json!({"host": "h1"})).with("_context_is_admin", true);
    let messages = [boot(&["a"]), boot(&["b"]), down, boot(&["c"])];
    let zone = zone_with("", &messages);
    let all = ids(&zone, 4);
    let rejected = |arguments: &[&str]| zone.operate(&[&["rejected"], arguments, &["--timeout=90"]].concat());

    assert_eq!(rejected(&["drop"]).0, Some(2));
    assert_eq!(rejected(&["drop", &all[0], "0123456789ab"]).0, Some(2));
    assert_mentions(&rejected(&["retry", &all[1].to_uppercase()]).1, &["Retried 1 message."]);
    assert_eq!(zone.client.take(&zone.topic).unwrap().data, messages[1].bytes());
    assert_mentions(&rejected(&["drop", &all[0]]).1, &["Dropped 1 message."]);
    assert_eq!(ids(&zone, 2), all[2..]);

    let _worker = zone.worker();
    zone.report([report("h1", 1)]);
    assert_mentions(&rejected(&["retry", "--all"]).1, &["Retried 1 message.", "left a host_down call alone"]);
    assert_eq!(zone.outcome(&messages[3]).hosts(), ["h1"]);
    assert_mentions(&rejected(&["drop", "--all"]).1, &[&all[2]]);
    assert!(list(&zone).is_empty());
}

#[test]
fn a_retry_that_the_shared_queue_does_not_take_loses_nothing() {
    let zone = zone_with("", &[boot(&["a"]), boot(&["b"])]);
    let before = ids(&zone, 2);
    zone.client.unbind(&zone.topic, &zone.exchange, &zone.topic);

    assert_mentions(&zone.says(1, "rejected retry --all"), &["did not take a message"]);
    assert_eq!(ids(&zone, 2), before);
}

#[test]
fn junk_pushes_out_only_junk_also_in_a_zone_that_was_declared_with_one_rejected_queue() {
    for settings in ["", "[oslo_messaging_rabbit]\nrabbit_quorum_queue = true"] {
        let zone = Zone::with_settings(settings);
        let name = zone.name(".rejected");
        let durable = ExchangeDeclareOptions { durable: true, ..<_>::default() };
        zone.client.declare_exchange(&name, ExchangeKind::Fanout, durable);
        zone.client.declare_queue(
            &name,
            QueueDeclareOptions::durable(),
            &[("x-max-length", AMQPValue::LongInt(5))],
        );
        zone.client.bind(&name, &name, "");
        zone.worker().terminate();
        assert_eq!(zone.unfinished_requests(), 0);
        let cast = boot(&["late"]);
        zone.cast_expiring(&Message::request("get_all", json!({})).called_by(Caller::Oslo, "reply_gone"));
        zone.cast_expiring(&cast);
        let unsorted = || zone.client.inspect(&zone.name(".rejected.unsorted")).message_count();
        wait_until("both to expire", || unsorted() == 2);
        assert_eq!((list(&zone).len(), zone.client.inspect(&name).message_count()), (1, 0));

        let mut worker = zone.worker();
        zone.client.publish_all(
            &zone.exchange,
            &zone.topic,
            (0..20).map(|n| format!("junk {n}").into_bytes()),
        );
        zone.catch_up();

        wait_until("the depths to be exported", || {
            let metrics = worker.http_get("/metrics");
            metrics.contains("zonecast_rejected_messages{queue=\"bounded\"} 5\n")
                && metrics.contains("zonecast_rejected_messages{queue=\"kept\"} 1\n")
        });
        let lines = list(&zone);
        assert_eq!((lines.len(), unsorted()), (6, 0));
        assert_eq!(
            (&lines[0]["request_id"], &lines[0]["cause"]),
            (&json!(cast.request_id()), &json!("expired"))
        );
    }
}

#[test]
fn retry_all_leaves_alone_what_its_sender_has_given_up() {
    let zone = zone_with("", &[boot(&["called"]).called_by(Caller::Oslo, "reply_gone")]);
    assert_eq!(zone.unfinished_requests(), 0);
    let late = boot(&["late"]);
    zone.cast_expiring(&late);
    ids(&zone, 2);
    let retry = |choice: &str| zone.operate(&["rejected", "retry", choice, "--timeout=90"]).1;
    assert_mentions(&retry("--all"), &["Retried 0 messages", "stopped waiting"]);

    let _worker = zone.worker();
    zone.report([report("h1", 2)]);
    wait_until("the sorting", || zone.client.inspect(&zone.name(".rejected.kept")).message_count() == 1);
    assert_mentions(&retry("--all"), &["Retried 0 messages", "stopped waiting"]);

    assert_mentions(&retry(&ids(&zone, 2)[0]), &["Retried 1 message"]);
    assert_eq!(zone.outcome(&late).hosts(), ["h1"]);
    assert_eq!(zone.fill(), ["h1"]);
}

#[test]
fn messages_have_subjects_and_are_chosen_by_cause_method_and_age() {
    let (zone, _worker) = Zone::serving("");
    let unknown = Message::request("frobnicate", json!({"host": "kvm-7"}));
    zone.cast([&boot(&["vm-1", "vm-2"]).flavor("vcpus", "many"), &unknown]);
    ids(&zone, 2);
    let subjects = |filters: &str| {
        let text = zone.says(0, &format!("rejected list --json {filters}"));
        text.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["subject"].take())
            .collect::<Vec<_>>()
    };
    assert_eq!(subjects("--method run_instance --newer-than 1h"), ["vm-1, vm-2"]);
    assert_eq!(subjects("--cause UNKNOWN"), ["kvm-7"]);
    assert!(subjects("--older-than 1h").is_empty());
    zone.says(2, "rejected drop --cause unknown");
    assert_mentions(&zone.says(0, "rejected drop --all --cause unknown"), &["Dropped 1 message", "kvm-7"]);
    assert_eq!(subjects("--newer-than 1h"), ["vm-1, vm-2"]);
}
