//! The promises hold when workers or brokers die, or a broker runs short of memory.

use std::collections::BTreeSet;

use crate::harness::{Caller, Client, Load, PrivateBroker, broker, select_hosts, unwrapped, wait_until};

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
#[ignore = "run it alone: on a busy machine, RabbitMQ 3.10 may never recover a stream after a kill"]
fn a_broker_killed_under_load_loses_nothing_and_calls_whose_callers_went_with_it_hold_nothing_up() {
    let broker = PrivateBroker::start();
    let url = &broker.urls[0];
    let mut load = Load::start(url, url, "");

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
fn workers_fail_over_when_a_cluster_loses_the_leader_of_their_queue_and_journal() {
    let cluster = PrivateBroker::cluster_of_three();
    // Workers try the first member first, and a queue's leader is where it was declared.
    let mut load = Load::start(&cluster.urls[2], &cluster.transport_url(), "rabbit_quorum_queue = true");
    let queues = cluster.ctl(&["list_queues", "name", "leader", "members"]);
    for name in ["", ".journal", ".snapshots"].map(|suffix| load.zone.name(suffix)) {
        let led = format!("{name}\t{}\t", cluster.node_name(0));
        let members = queues.lines().find_map(|line| line.strip_prefix(&led));
        assert_eq!(members.map(|members| members.matches('@').count()), Some(3), "{name} in\n{queues}");
    }

    load.strike_mid_wave(|_| cluster.kill(0));

    load.all_logged(&["trying again"]);
    load.audit();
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
