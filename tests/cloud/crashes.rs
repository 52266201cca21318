//! The promises hold when workers or brokers die, or a broker runs short of memory.

use std::collections::BTreeSet;
use std::fs;

use lapin::options::QueueDeclareOptions;
use tempfile::tempdir;

use crate::harness::{
    Caller, Client, Load, PrivateBroker, Process, Zone, assert_mentions, boot, broker, report, select_hosts,
    unwrapped, wait_for, wait_until,
};
use crate::node;

fn doctor(zone: &Zone, url: &str) -> (Option<i32>, String) {
    let output = zone.command_via(url, &["doctor", "--timeout", "90", "--listen", "1"]).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn workers_killed_under_load_lose_nothing_and_overbook_nothing() {
    let mut load = Load::start(&broker::url(), &broker::url(), "");

    // Dropping a process sends it SIGKILL.
    load.strike_mid_wave(|load| drop(load.workers.pop()));
    load.add_workers(1);
    load.settle();
    load.strike_mid_wave(|load| load.workers.clear());
    load.add_workers(2);

    load.audit();
}

#[test]
fn a_broker_killed_under_load_loses_nothing_and_calls_whose_callers_went_with_it_hold_nothing_up() {
    let broker = PrivateBroker::start();
    let url = &broker.urls[0];
    let mut load = Load::start(url, url, "");
    broker.save_names();

    load.strike_mid_wave(|Load { zone, .. }| {
        let queues: Vec<_> = (0..10).map(|n| format!("reply_{n}")).collect();
        let _callers: Vec<_> = queues.iter().map(|queue| zone.client.inbox(queue)).collect();
        let call = |queue: &String| select_hosts(1).called_by(Caller::Oslo, queue);
        zone.cast(&queues.iter().cycle().take(500).map(call).collect::<Vec<_>>());
        broker.kill(0);
    });
    load.all_logged(&["cannot reach the broker"]);
    broker.revive(0);
    load.zone.client = Client::connect(url);

    // This call is behind the 500. Waiting even a second on each lost queue would outlast the harness.
    load.wait_ready();
    load.report();
    let mut replies = load.zone.client.inbox("reply_new");
    load.zone.cast([&select_hosts(1).called_by(Caller::Oslo, "reply_new")]);
    assert!(unwrapped(&replies.receive().data)["result"][0].is_string());
    load.audit();
}

#[test]
fn the_doctors_cure_starts_the_streams_that_a_kill_left_down_and_keeps_the_journal() {
    let broker = PrivateBroker::start();
    if !broker.ctl(&["version"]).starts_with("3.10.") {
        return eprintln!("skipped: the damage is that of RabbitMQ 3.10");
    }
    let url = &broker.urls[0];
    let mut load = Load::start(url, url, "");
    let journal = load.zone.name(".journal");
    let lose_coordinator = || fs::remove_file(broker.data_path(&["coordination", "", "names.dets"])).unwrap();
    let folder = broker.data_path(&["stream", &format!("__{}_journal", load.zone.topic)]);
    let begin_segment = || fs::write(folder.join("00000000000001000000.index"), b"OSII\0\0\0\x01").unwrap();
    let cases: [(&dyn Fn(), _); 2] =
        [(&lose_coordinator, "is down or inaccessible"), (&begin_segment, "replica on the local node")];

    for (damage, symptom) in cases {
        let first_entry = load.zone.client.read_stream(&journal).remove(0).data;
        broker.save_names();
        load.strike_mid_wave(|_| broker.kill(0));
        damage();
        broker.revive(0);
        load.zone.client = Client::connect(url);
        load.all_logged(&[symptom]);

        let (code, text) = doctor(&load.zone, url);
        assert_eq!(code, Some(5), "{text}");
        assert_mentions(&text, &[&journal, "but down"]);
        assert!(!text.contains("the broker lacks"), "{text}");
        let (_, cure) = text.split_once("rabbitmqctl eval '").expect(&text);
        broker.ctl(&["eval", cure.split('\'').next().unwrap()]);

        load.wait_ready();
        load.settle();
        assert_eq!(load.zone.client.read_stream(&journal)[0].data, first_entry);
    }
    load.audit();
}

#[test]
fn by_default_workers_and_agents_go_on_when_a_cluster_loses_the_leader_of_all_their_queues() {
    let cluster = PrivateBroker::cluster_of_three();
    let (url, survivor) = (cluster.transport_url(), &cluster.urls[2]);
    // Workers try the first member first, and a queue's leader is where it was declared.
    let mut load = Load::start(survivor, &url, "");

    // A second zone has an agent, and a node that declares a plain durable queue.
    let (zone, state) = (Zone::on(survivor, ""), tempdir().unwrap());
    let mut worker = zone.spawn_worker(&url);
    worker.wait_ready();
    let mut agent = zone.command_via(&url, &["node", "--driver", "simulated", "--host", "new"]);
    let _agent = node::ready(Process::spawn(agent.arg("--state-dir").arg(state.path())));
    Client::connect(&cluster.urls[0]).declare_queue("compute.old", QueueDeclareOptions::durable(), &[]);
    zone.report([report("old", 1).capability("disabled", true)]);
    let (code, text) = doctor(&zone, &url);
    assert_eq!(code, Some(5), "{text}");
    assert_mentions(&text, &["lost with the member that holds them: queue `compute.old`\n", "1 problem"]);

    let queues = cluster.ctl(&["list_queues", "name", "leader", "members"]);
    let own = ["", ".questions", ".rejected", ".journal", ".snapshots"].map(|suffix| load.zone.name(suffix));
    for name in own.iter().map(String::as_str).chain(["compute.new"]) {
        let led = format!("{name}\t{}\t", cluster.node_name(0));
        let members = queues.lines().find_map(|line| line.strip_prefix(&led));
        assert_eq!(members.map(|members| members.matches('@').count()), Some(3), "{name} in\n{queues}");
    }

    load.strike_mid_wave(|_| cluster.kill(0));

    load.all_logged(&["trying again"]);
    load.add_workers(1);
    load.audit();
    zone.call(boot(&["vm"])).unwrap();
    wait_until("the agent to build", || node::truth(state.path(), "new", "vm") == "active");
    let text =
        wait_for("a queue to be down", || Some(doctor(&zone, &url).1).filter(|it| it.contains("but down")));
    assert_mentions(&text, &["a worker answered", "has queue `compute.old`, but down", "1 problem"]);
}

#[test]
fn a_memory_alarm_only_delays_requests() {
    let broker = PrivateBroker::start();
    let mut load = Load::start(&broker.urls[0], &broker.urls[0], "");

    load.strike_mid_wave(|_| _ = broker.ctl(&["set_vm_memory_high_watermark", "absolute", "1MB"]));
    load.all_logged(&["blocked publishers"]);
    broker.ctl(&["set_vm_memory_high_watermark", "0.6"]);

    load.all_logged(&["alarm has cleared"]);
    load.audit();
}

#[test]
fn twenty_killed_workers_leave_no_queue_behind_to_fill() {
    let mut load = Load::start(&broker::url(), &broker::url(), "");
    let bound_to_the_zone = |load: &Load| -> BTreeSet<String> {
        let bindings = broker::ctl(&["list_bindings", "source_name", "destination_name"]);
        bindings.lines().filter(|line| line.contains(&load.zone.topic)).map(str::to_owned).collect()
    };
    let before = bound_to_the_zone(&load);
    assert!(before.contains(&format!("{}\t{}", load.zone.name("_fanout"), load.zone.name(".journal"))));

    for _ in 0..10 {
        load.report();
        load.cast(10);
        load.workers.clear();
        load.add_workers(2);
        load.settle();
    }

    assert_eq!(bound_to_the_zone(&load), before);
    let Load { zone, .. } = &load;
    wait_until("only the live workers to be left, and no request", || {
        let queue = zone.client.inspect(&zone.topic);
        (queue.consumer_count(), queue.message_count()) == (2, 0)
    });
    load.audit();
}
