//! The accounts of `deploy/accounts.py` and `docs/security.md`: each can do its job, and nothing more.

use std::fs;
use std::io::Write;
use std::process::Command;

use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::AMQPValue;
use lapin::{BasicProperties, Channel, Connection};
use serde_json::json;

use crate::harness::{
    Caller, Client, Message, Process, assert_mentions, block_on, boot, broker, json_properties, report,
    select_hosts, unwrapped, wait_until, zonecast,
};

const MANUAL: &str = include_str!("../../docs/security.md");

fn url(user: &str) -> String {
    format!("amqp://{user}:password@{}/cloud", broker::address())
}

fn signed(user: &str) -> BasicProperties {
    json_properties().with_user_id(user.into())
}

fn make_accounts() {
    let (folder, users) =
        (tempfile::tempdir().unwrap(), ["worker", "node-h1", "node-h2", "api", "operator", "observer"]);
    for user in users {
        // An account that has a file keeps its password.
        fs::write(folder.path().join(format!("{user}.env")), url(user)).unwrap();
    }
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/accounts.py"));
    Process::spawn(script.arg(format!("amqp://{}", broker::address())).arg(folder.path()).args(users))
        .succeeds();
    broker::ctl(&["import_definitions", folder.path().join("definitions.json").to_str().unwrap()]);

    broker::ctl(&["add_vhost", "home"]);
    for line in MANUAL.lines().filter_map(|line| line.strip_prefix("rabbitmqctl ")) {
        let words: Vec<_> = line.split(' ').map(|word| word.trim_matches('\'')).collect();
        if let ["set_permissions", "-p", _, user, ..] = words[..] {
            broker::ctl(&["add_user", user, "password"]);
        }
        broker::ctl(&words);
    }
}

#[derive(Debug, Clone, Copy)]
enum Act<'a> {
    /// To an exchange, with a key.
    Publish(&'a str, &'a str),
    /// The account's own queue to an exchange, with a key.
    Bind(&'a str, &'a str),
    Consume(&'a str),
    Delete(&'a str),
}

impl Act<'_> {
    async fn attempt(self, channel: Channel, own_queue: &str) -> lapin::Result<()> {
        match self {
            Self::Publish(exchange, key) => {
                channel.confirm_select(<_>::default()).await?;
                let sent = channel.basic_publish(
                    exchange.into(),
                    key.into(),
                    <_>::default(),
                    b"{}",
                    json_properties(),
                );
                sent.await?.await.map(drop)
            }
            Self::Bind(exchange, key) => {
                channel
                    .queue_bind(own_queue.into(), exchange.into(), key.into(), <_>::default(), <_>::default())
                    .await
            }
            Self::Consume(queue) => {
                channel.basic_qos(1, <_>::default()).await?;
                let options = BasicConsumeOptions::default();
                channel.basic_consume(queue.into(), "".into(), options, <_>::default()).await.map(drop)
            }
            Self::Delete(queue) => channel.queue_delete(queue.into(), <_>::default()).await.map(drop),
        }
    }
}

fn assert_refused(user: &str, own_queue: &str, acts: &[Act]) {
    let connection = block_on("a login", Connection::connect(&url(user), <_>::default())).unwrap();
    for act in acts {
        let outcome =
            block_on("a refusal", async { act.attempt(connection.create_channel().await?, own_queue).await });
        let refusal = outcome.expect_err(&format!("{user} may {act:?}"));
        assert_mentions(&refusal.to_string(), &["ACCESS_REFUSED"]);
    }
}

/// Starts a zone in another virtual host, makes it a parent by a reload, and tries its link both ways.
fn adopt_by_reload() -> Process {
    let home = url("top").replace("/cloud", "/home");
    let mut config = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
    writeln!(config, "[DEFAULT]\nscheduler_topic = 'top'").unwrap();
    let arguments = ["worker", "--http", "127.0.0.1:0", "--url", &home, "--config"];
    let mut parent = Process::spawn(zonecast().args(arguments).arg(config.path()));
    parent.wait_ready();
    writeln!(config, "[[zones.children]]\nname = 'east'\ntransport_url = '{}'", url("parent")).unwrap();
    parent.signal("HUP");
    parent.logged(&["links to child zones have changed"]);

    // Each end rejects what the link brings it, since that is unreadable.
    let (above, below) = (Client::connect(&home), Client::connect(&url("worker")));
    let ends = [
        (&above, "top.rejected", "", "top.outbox.east"),
        (&below, "scheduler.rejected", "nova", "scheduler_answers.nova.top"),
    ];
    for ((sender, _, exchange, key), (receiver, rejected, ..)) in [(ends[0], ends[1]), (ends[1], ends[0])] {
        wait_until("a message to cross the link", || {
            // The broker nacks it while the worker is still declaring the link's queue.
            block_on("a confirm", sender.send(exchange, key, b"ferried", json_properties())).unwrap();
            std::iter::from_fn(|| receiver.take(rejected)).any(|message| message.data == b"ferried")
        });
    }
    parent
}

/// Sends what the broker lets through, and what workers and agents must therefore turn away.
fn assert_workers_hold_each_account_to_its_role(worker: &mut Process) {
    let run_as = |user: &str, words: &str| {
        Process::spawn(zonecast().args(words.split(' ')).args(["--timeout=90", "--url", &url(user)]))
    };
    let state = tempfile::tempdir().unwrap();
    let arguments =
        ["node", "--driver", "simulated", "--host", "h2", "--url", &url("node-h2"), "--state-dir"];
    let mut agent = Process::spawn(zonecast().args(arguments).arg(state.path()));
    agent.logged(&["ready"]);
    run_as("operator", "boot kept --memory 1G --zone :h2 --project ours").succeeds();

    let (node, api) = (Client::connect(&url("node-h1")), Client::connect(&url("api")));
    let emptied = report("h2", 0).bytes();
    node.publish("scheduler.nodes", "report", &emptied, signed("node-h1"));
    worker.logged(&["ignored a bad report", "whose account sent the report"]);
    node.publish("scheduler.nodes", "report", &emptied, json_properties());
    worker.logged(&["skipped a journal entry"]);
    let down = Message::request("host_down", json!({"host": "h2"})).with("_context_is_admin", true).bytes();
    node.publish("scheduler.nodes", "request", &down, signed("node-h1"));
    worker.logged(&["only of its own host"]);
    node.publish("scheduler.nodes", "request", &down, json_properties());
    worker.logged(&["lacks a node's user_id"]);
    assert_mentions(&run_as("api", "host down h2 --force").fails(), &["for operators"]);
    let trail = json!([{"zone": 1, "address": "nova.top", "child": "east"}]);
    let note = json!({"echo": {"trail": trail, "results": [{"method": "schedule_result"}], "replies": []}});
    let echo = format!(r#"{{"zonecast_post":{note},"message":{{"method":"zone_summary"}}}}"#);
    api.publish("nova", "scheduler", echo.as_bytes(), json_properties());
    worker.logged(&["only a linked zone"]);

    // The broker checks no key of a dead letter.
    let text = |text: &str| AMQPValue::LongString(text.into());
    let detour = [
        ("x-message-ttl", AMQPValue::LongInt(0)),
        ("x-dead-letter-exchange", text("nova")),
        ("x-dead-letter-routing-key", text("compute.h2")),
    ];
    api.declare_queue("reply_detour", QueueDeclareOptions::exclusive(), &detour);
    api.declare_exchange("reply_detour", lapin::ExchangeKind::Fanout, <_>::default());
    api.bind("reply_detour", "reply_detour", "");
    api.publish("reply_detour", "compute.h2", b"{}", json_properties());
    agent.logged(&["as a dead letter"]);

    // Nor does it check one that an account's own exchange passes on.
    api.declare_exchange("reply_relay", lapin::ExchangeKind::Fanout, <_>::default());
    api.bind_exchange("nova", "reply_relay");
    api.publish("reply_relay", "scheduler.questions", &down, json_properties());
    worker.logged(&["Unknown", "a way that its sender may not use"]);
    let stop = Message::request("stop_instance", json!({"instance_uuid": "kept"}));
    api.publish("reply_relay", "compute.h2", &stop.bytes(), json_properties());
    agent.logged(&["by another exchange"]);
    node.declare_exchange("compute.h1", lapin::ExchangeKind::Fanout, <_>::default());
    node.bind_exchange("scheduler.nodes", "compute.h1");
    node.publish("compute.h1", "request", &boot(&["relayed"]).bytes(), json_properties());
    wait_until("the node's boot to be rejected", || {
        run_as("operator", "rejected list").succeeds().contains("run_instance")
    });

    let disable = Message::request("disable_hosts", json!({"hosts": ["h2"]})).with("_context_is_admin", true);
    api.publish("nova", "scheduler", &disable.bytes(), json_properties());
    wait_until("the call to be rejected", || {
        run_as("operator", "rejected list").succeeds().contains("disable_hosts")
    });
    assert!(!run_as("operator", "rejected retry --all --json").succeeds().contains("disable_hosts"));

    assert_mentions(&run_as("operator", "host down h2").fails(), &["h2 is alive", "--force"]);
    assert_mentions(&run_as("operator", "list").succeeds(), &["kept", "active"]);
    run_as("operator", "delete kept").succeeds();
    agent.terminate();
}

#[test]
fn the_documented_permissions_allow_each_job_and_no_more() {
    use Act::{Bind, Consume, Delete, Publish};
    make_accounts();
    let settings = [("ZONECAST_SNAPSHOT_ENTRIES", "1"), ("ZONECAST_SERVICE_DOWN_TIME", "3600")];
    let arguments = ["worker", "--log-level", "debug", "--http", "127.0.0.1:0", "--url", &url("worker")];
    let mut worker = Process::spawn(zonecast().args(arguments).envs(settings));
    worker.wait_ready();
    let (node, api) = (Client::connect(&url("node-h1")), Client::connect(&url("api")));
    let send = |client: &Client, body: Vec<u8>| client.publish("nova", "scheduler", &body, json_properties());

    node.declare_queue("compute.h1", QueueDeclareOptions { durable: true, ..<_>::default() }, &[]);
    node.bind("compute.h1", "nova", "compute.h1");
    let mut casts = node.consume("compute.h1");
    node.publish("scheduler.nodes", "report", &report("h1", 2).bytes(), signed("node-h1"));
    let (mut results, mut replies) = (api.inbox("scheduler_results_1"), api.inbox("reply_1"));
    api.bind("scheduler_results_1", "nova", "scheduler_results");
    let mut events = api.inbox("scheduler_events_1");
    api.bind("scheduler_events_1", "nova", "scheduler_events");

    send(&api, boot(&["vm"]).bytes());
    let cast = unwrapped(&casts.receive().data);
    assert_eq!(unwrapped(&results.receive().data)["args"]["placements"][0]["host"], "h1");
    let sent_back = boot(&["vm"]).with("args", cast["args"].clone());
    node.publish("scheduler.nodes", "request", &sent_back.bytes(), signed("node-h1"));
    assert_mentions(&unwrapped(&results.receive().data).to_string(), &["already tried"]);
    while unwrapped(&events.receive().data)["args"]["kind"] != "failed" {}
    send(&api, b"unreadable".to_vec());
    send(&api, select_hosts(1).called_by(Caller::Oslo, "reply_1").bytes());
    assert_eq!(unwrapped(&replies.receive().data)["result"][0], "h1");
    worker.logged(&["took a snapshot"]);
    let operate = |words: &str| {
        Process::spawn(zonecast().args(words.split(' ')).args(["--url", &url("operator")])).succeeds()
    };
    assert_mentions(&operate("explain --timeout 90 --memory 1G"), &["h1"]);
    Process::spawn(zonecast().args(["events", "--url", &url("observer")])).logged(&["following the events"]);

    assert_workers_hold_each_account_to_its_role(&mut worker);
    let mut parent = adopt_by_reload();

    let zone_queues = [
        "scheduler",
        "scheduler.questions",
        "scheduler.journal",
        "scheduler.snapshots",
        "scheduler.archive",
        "scheduler.rejected",
    ];
    let mut forbidden = vec![
        Bind("scheduler_fanout", ""),
        Publish("nova", "compute.h2"),
        Publish("nova", "scheduler_results"),
        Publish("nova", "scheduler_events"),
        Publish("nova", "scheduler.questions"),
        Publish("nova", "scheduler_answers.nova.top"),
        Bind("nova", "scheduler_answers.nova.top"),
    ];
    forbidden.extend(["scheduler", "#", "*", "compute.*", "compute.h2"].map(|key| Bind("nova", key)));
    forbidden
        .extend(zone_queues.iter().flat_map(|queue| [Consume(queue), Delete(queue), Publish("", queue)]));
    forbidden
        .extend(zone_queues[2..].iter().flat_map(|exchange| [Publish(exchange, ""), Bind(exchange, "")]));
    let as_node = |acts: &[Act]| assert_refused("node-h1", "compute.h1", acts);
    as_node(&forbidden);
    as_node(&[Consume("compute.h2"), Bind("nova", "scheduler_results")]);
    as_node(&[Bind("nova", "scheduler_events"), Bind("scheduler.nodes", "request")]);
    as_node(&[Publish("nova", "scheduler"), Publish("scheduler_fanout", "")]);
    let as_api = |acts: &[Act]| assert_refused("api", "reply_2", acts);
    as_api(&[Publish("scheduler.nodes", "report"), Bind("scheduler.nodes", "request")]);
    as_api(&forbidden);
    as_api(&[Publish("scheduler_fanout", ""), Consume("compute.h1")]);
    let observer = Client::connect(&url("observer"));
    let _events = observer.inbox("scheduler_events_3");
    observer.bind("scheduler_events_3", "nova", "scheduler_events");
    forbidden.extend([
        Publish("nova", "scheduler"),
        Publish("scheduler_fanout", ""),
        Bind("nova", "scheduler_results"),
    ]);
    assert_refused("observer", "scheduler_events_2", &forbidden);

    for process in [&mut parent, &mut worker] {
        process.terminate();
        assert!(!process.log().contains("ACCESS_REFUSED"), "a worker lacked a permission");
    }
}
