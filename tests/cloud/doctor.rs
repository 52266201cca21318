//! `zonecast status` and `zonecast doctor`, and every command in a zone without a worker.

use lapin::options::QueueDeclareOptions;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::harness::{
    Process, Zone, assert_mentions, boot, broker, queue_type, report, wait_for, wait_until,
};
use crate::node;
use crate::zone_commands::ZONE_COMMANDS;

fn status(zone: &Zone) -> (Option<i32>, Value) {
    let output = zone.command(&["status", "--json", "--timeout", "90"]).output().unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap())
}

fn doctor(zone: &Zone) -> String {
    zone.operate(&["doctor", "--timeout", "90", "--listen", "2"]).1
}

#[test]
fn status_names_workers_and_overdue_claims_even_after_the_last_worker_has_gone() {
    let zone = Zone::with_settings("settle_time = 1");
    let mut workers = zone.workers(2);
    zone.report([report("h", 4)]);
    let (code, healthy) = status(&zone);
    assert_eq!((code, &healthy["ledger"]["hosts_by_state"]), (Some(0), &json!({"up": 1})), "{healthy}");
    assert_eq!(healthy["ledger"]["workers"][1]["version"], env!("CARGO_PKG_VERSION"));

    zone.ask(&boot(&["stuck"]));
    wait_until("the claim to be overdue", || status(&zone).0 == Some(5));
    workers.iter_mut().for_each(Process::terminate);
    zone.unfinished_requests();
    zone.cast([&boot(&["waiting"])]);

    let text = zone.says(5, "status");
    assert_mentions(&text, &["no worker takes requests", "1 waiting, 0 consumers", "stuck", "1 up", "agree"]);
}

#[test]
fn doctor_passes_a_sound_zone_and_finds_unread_casts_without_taking_them() {
    let zone = Zone::new();
    let text = zone.says(5, "doctor --listen 2");
    assert_mentions(&text, &["the broker has no zone"]);
    assert!(!zone.client.has_exchange(&zone.exchange));

    let _worker = zone.worker();
    let (host, queue) = (&zone.topic, format!("compute.{}", zone.topic));
    zone.client.declare_queue(&queue, QueueDeclareOptions::durable(), &[]);
    zone.report([report(host, 4).capability("disabled", true)]);
    wait_until("a zone with no host up to be ill", || doctor(&zone).contains("no host is up"));
    let state = tempdir().unwrap();
    let _agent = node::ready(node::spawn(&zone, &node::host("h"), state.path(), &[]));
    wait_until("the agent's host to be up", || !doctor(&zone).contains("no host is up"));
    let text =
        wait_for("a worker's clock", || Some(doctor(&zone)).filter(|text| text.contains("the 1 worker")));
    assert_mentions(&text, &["logged in to RabbitMQ", "0 problems, 0 warnings"]);
    assert!(!text.contains("unknown version"), "{text}");

    zone.client.publish_all("", &queue, [b"{}".to_vec()]);
    zone.client.publish_all("", &zone.name(".rejected"), [b"{}".to_vec()]);
    let text = zone.says(5, "doctor --listen 2");
    assert_mentions(&text, &[&format!("casts wait unread for {host} (1)"), "rejected queue holds 1 message"]);
    for queue in [&queue, &zone.name(".rejected")] {
        assert!(!zone.client.take(queue).unwrap().redelivered);
    }
    zone.client.delete_queue(&queue);
}

#[test]
fn doctor_names_each_flaw_of_an_adopted_queue() {
    let zone = Zone::new();
    let flags = QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::durable() };
    zone.client.declare_queue(&zone.topic, flags, &[]);
    let durable = QueueDeclareOptions::durable();
    zone.client.declare_queue(&zone.name(".questions"), durable, &[queue_type("quorum")]);
    zone.client.declare_queue(&zone.name(".journal"), durable, &[queue_type("stream")]);
    zone.client.declare_queue(&zone.name(".snapshots"), durable, &[]);

    let text = zone.says(5, "doctor --listen 2");
    let flaws =
        ["auto_delete = true", "that expires is dropped", "grows for ever", "snapshots` is not a stream"];
    assert_mentions(&text, &flaws);
    assert_mentions(
        &text,
        &["rabbitmqctl set_policy", "nobody reads queue", "the broker lacks", "20 deliveries"],
    );
}

#[test]
fn doctor_finds_classic_queues_and_deleting_them_converts_them() {
    let (zone, state, host) = (Zone::new(), tempdir().unwrap(), node::host("h"));
    let mut classic = zone.command(&["worker"]);
    let classic = classic.env("ZONECAST_OSLO_MESSAGING_RABBIT__RABBIT_QUORUM_QUEUE", "false");
    Process::spawn(classic).logged(&["INFO", "ready"]);
    let mut queues = vec![format!("compute.{host}")];
    queues.extend(
        ["", ".questions", ".rejected", ".rejected.kept", ".rejected.unsorted"].map(|it| zone.name(it)),
    );
    zone.client.declare_queue(&queues[0], QueueDeclareOptions::durable(), &[]);
    let _worker = zone.worker();
    let _agent = node::ready(node::spawn(&zone, &host, state.path(), &[]));
    let is_built = |instance: &str| node::truth(state.path(), &host, instance) == "active";
    zone.call(boot(&["before"])).unwrap();
    wait_until("a build through the adopted queues", || is_built("before"));

    let text = zone.says(0, "doctor --listen 2");
    let classic: Vec<_> = text.lines().filter(|line| line.contains("classic queues are lost")).collect();
    for queue in &queues[..3] {
        assert_mentions(&classic.concat(), &[&format!("`{queue}`")]);
    }
    assert!(!text.contains("unlike the settings"), "{text}");

    for queue in &queues {
        broker::ctl(&["delete_queue", "--if-empty", queue]);
    }
    let is_converted = |text: String| text.contains("0 problems, 0 warnings") && !text.contains("classic");
    wait_until("the queues to be converted", || is_converted(doctor(&zone)));
    zone.call(boot(&["after"])).unwrap();
    wait_until("a build through the new queues", || is_built("after"));
}

#[test]
fn no_command_waits_for_good_when_no_worker_answers() {
    let zone = Zone::new();
    zone.worker().terminate();
    let start = |line: &&str| {
        Process::spawn(zone.command(&line.split(' ').collect::<Vec<_>>()).args(["--timeout", "1"]))
    };
    for (line, mut process) in ZONE_COMMANDS.iter().zip(ZONE_COMMANDS.iter().map(start).collect::<Vec<_>>()) {
        let code = wait_for(line, || process.exit_status()).code();
        let needs_no_worker = line.starts_with("rejected") || line.starts_with("state");
        assert!(matches!(code, Some(1 | 4 | 5)) || needs_no_worker, "{line}: {code:?}: {}", process.log());
    }
}

#[test]
fn an_operators_calls_do_not_wait_in_the_queue_of_requests() {
    let (zone, _worker) = Zone::with_hosts([report("h", 4)]);
    // No request gets through from now on, as behind a backlog without end.
    zone.client.unbind(&zone.topic, &zone.exchange, &zone.topic);
    assert_mentions(&zone.says(0, "status"), &["healthy"]);
    zone.says(0, "host disable h");
    assert_mentions(&zone.says(0, "hosts"), &["disabled"]);
}

#[test]
fn status_and_doctor_name_a_stopped_node_that_has_guests() {
    let stopped = report("h", 4).capability("instances", json!(["a"])).capability("forced_down", true);
    let (zone, _worker) = Zone::with_hosts([stopped, report("k", 4)]);
    for command in ["status", "doctor"] {
        assert_mentions(&zone.says(5, command), &["down, with guests: h", "start the node's agent"]);
    }
}
