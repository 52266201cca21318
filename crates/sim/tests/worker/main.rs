//! Workers over a journal that the test releases by hand, so that each race happens every time.

mod admin_changes;
mod archive;
mod availability;
mod commands;
mod counts;
mod deletes;
mod evacuations;
mod events;
mod evictions;
mod failures;
mod fencing;
mod groups;
mod health;
mod heartbeats;
mod history;
mod host_snapshots;
mod journal;
mod kept_specs;
mod leases;
mod leftovers;
mod limits;
mod listings;
mod move_ends;
mod moves;
mod nacks;
mod names;
mod nova;
mod probes;
mod quarantine;
mod reasons;
mod recovery;
mod released;
mod releases;
mod restarts;
mod roles;
mod routes;
mod solver;
mod stored;
mod tree;
mod waiting;

use bytes::Bytes;
use serde_json::{Value, json};

use std::collections::BTreeMap;
use std::time::Duration;

use zonecast_core::ledger::{Anchor, Ledger, Op, Rules};
use zonecast_core::model::{Name, Resource, Role};
use zonecast_core::policy::{Policy, Registry, Settings};
use zonecast_core::worker::*;
use zonecast_core::{wire, zones};

#[derive(Default)]
struct Cloud {
    workers: Vec<Worker>,
    journal: Vec<Entry>,
    /// How much of the journal each worker has been given.
    read: Vec<usize>,
    unconfirmed: Vec<(usize, Publication)>,
    /// What the broker has confirmed, other than records.
    sent: Vec<(Destination, Value)>,
    /// Events wait apart, so that other tests need not count them.
    unconfirmed_events: Vec<(usize, Publication)>,
    events: Vec<(usize, wire::SchedulerEvent)>,
    acknowledged: Vec<DeliveryTag>,
    without_queue: Vec<&'static str>,
    snapshot: Option<Bytes>,
    archive: Archive,
    /// How many entries retention has dropped from the start of the journal.
    trimmed: usize,
    roll_calls: usize,
    last_tag: DeliveryTag,
    now: Duration,
}

fn call(method: &str, args: Value) -> Value {
    json!({"method": method, "args": args})
}

fn admin(method: &str, args: Value) -> Value {
    with(call(method, args), "_context_is_admin", json!(true))
}

fn report(topic: &str, host: &str, capabilities: Value) -> Bytes {
    let args = json!({"service_name": topic, "host": host, "capabilities": capabilities});
    call("update_service_capabilities", args).to_string().into()
}

fn release(instance: &str) -> Value {
    call("release_instance", json!({"instance_uuid": instance}))
}

fn run_instance(instances: &[&str], memory_mb: i64) -> Value {
    let spec = json!({"instance_type": {"memory_mb": memory_mb}, "instance_uuids": instances});
    json!({"method": "run_instance", "args": {"request_spec": spec}})
}

fn with(mut message: Value, key: &str, value: Value) -> Value {
    message[key] = value;
    message
}

fn in_spec(mut message: Value, key: &str, value: Value) -> Value {
    message["args"]["request_spec"][key] = value;
    message
}

fn in_flavor(mut message: Value, key: &str, value: Value) -> Value {
    message["args"]["request_spec"]["instance_type"][key] = value;
    message
}

/// The server group of this id that the requests here join.
fn group_key(id: &str) -> zonecast_core::model::GroupKey {
    zonecast_core::model::GroupKey::new(&id.into(), Some(""))
}

fn filtered(mut message: Value, filter_properties: Value) -> Value {
    message["args"]["filter_properties"] = filter_properties;
    message
}

fn in_group(message: Value, policy: &str) -> Value {
    filtered(message, json!({"instance_group": {"uuid": "g", "policy": policy}}))
}

/// Makes a request the reschedule of its first attempt.
fn failed_on(host: &str, message: Value) -> Value {
    filtered(message, json!({"retry": {"num_attempts": 1, "hosts": [host]}}))
}

/// A zone whose one host is full with the instance `a`.
fn full_zone(workers: u64) -> Cloud {
    let mut cloud = Cloud::new(workers, &[("h", 2048)]);
    cloud.ask(&run_instance(&["a"], 2048), false);
    cloud
}

fn carried_over(ledger: &Ledger, mut heir: Ledger) -> Ledger {
    for carryover in ledger.carryovers() {
        heir.apply(&Op::Carryover(Box::new(carryover)));
    }
    heir
}

impl Cloud {
    fn new(workers: u64, hosts_mb: &[(&str, i64)]) -> Self {
        let policy = Policy::new(&Settings::default(), &Registry::default()).unwrap();
        let worker = |id| {
            let mut worker = Worker::new(id, "scheduler", Rules::default(), policy.clone());
            worker.set_page_size(PageSize { bytes: 2 << 10, lease_instances: 4 });
            worker
        };
        let mut cloud = Self {
            workers: (0..workers).map(worker).collect(),
            read: vec![0; workers as usize],
            ..Self::default()
        };
        hosts_mb.iter().for_each(|(host, memory_mb)| cloud.report(host, *memory_mb));
        (0..workers as usize).for_each(|worker| cloud.tell(worker, Input::Connected));
        cloud.settle();
        cloud
    }

    fn append(&mut self, origin: Origin, body: Bytes) {
        self.journal.push(Entry { offset: self.journal.len() as u64, origin, stamp_s: None, body });
    }

    fn report(&mut self, host: &str, memory_mb: i64) {
        self.list(host, memory_mb, json!([]));
    }

    fn list(&mut self, host: &str, memory_mb: i64, instances: Value) {
        let capabilities = json!({"memory_mb": memory_mb, "memory_mb_used": 0, "instances": instances});
        self.describe("compute", host, capabilities);
    }

    fn describe(&mut self, topic: &str, host: &str, capabilities: Value) {
        self.append(Origin::Fanout, report(topic, host, capabilities));
    }

    fn deliver(&mut self, worker: usize, message: &Value, redelivered: bool) {
        let delivery = self.delivery(message, redelivered, Role::Trusted);
        self.tell(worker, delivery);
    }

    fn delivery(&mut self, body: impl ToString, redelivered: bool, role: Role) -> Input {
        self.last_tag += 1;
        Input::Request(Delivery { tag: self.last_tag, body: body.to_string().into(), redelivered, role })
    }

    /// Delivers a message, and lets all that follows from it happen.
    fn serve(&mut self, worker: usize, message: &Value, redelivered: bool) {
        self.deliver(worker, message, redelivered);
        self.settle();
    }

    /// Why a message is rejected. That must be all that has been sent.
    fn rejection_of(&mut self, message: &Value) -> String {
        self.serve(0, message, false);
        let [(Destination::Rejected { cause, .. }, _)] = &self.sent[..] else {
            panic!("{message} got through")
        };
        cause.clone()
    }

    /// Gives every worker these settings of placement.
    fn under(mut self, settings: Value) -> Self {
        let policy = Policy::new(&serde_json::from_value(settings).unwrap(), &Registry::default()).unwrap();
        self.workers.iter_mut().for_each(|worker| worker.set_policy(policy.clone()));
        self
    }

    fn tell(&mut self, worker: usize, input: Input) {
        self.workers[worker].handle(input, self.now);
        self.advance(worker);
    }

    fn advance(&mut self, worker: usize) {
        let mut copies = Vec::new();
        for command in self.workers[worker].advance(self.now) {
            match command {
                Command::Publish(Publication { to: Destination::Journal, body, .. }) => {
                    self.append(Origin::Worker, body)
                }
                Command::Publish(Publication { to: Destination::AllNodes, .. }) => self.roll_calls += 1,
                Command::Publish(Publication { to: Destination::Snapshots, body, id }) => {
                    self.archive.offer_snapshot(body.clone());
                    self.snapshot = Some(body);
                    copies.push(id);
                }
                Command::Publish(Publication { to: Destination::Archive, body, id }) => {
                    self.archive.offer_segment(body);
                    copies.push(id);
                }
                Command::ReadArchive { .. } => self.tell(worker, Input::Archive(self.archive.clone())),
                Command::ReadSnapshot => self.tell(worker, Input::Snapshot(self.snapshot.clone())),
                Command::Reconnect(_) => self.restart_session(worker),
                Command::Publish(event @ Publication { to: Destination::Events, .. }) => {
                    self.unconfirmed_events.push((worker, event))
                }
                Command::Publish(publication) => self.unconfirmed.push((worker, publication)),
                Command::Acknowledge(tag) => self.acknowledged.push(tag),
                Command::ReadJournal { from } => {
                    self.read[worker] = (from.unwrap_or(0) as usize).clamp(self.trimmed, self.journal.len())
                }
                _ => {}
            }
        }
        copies.into_iter().for_each(|id| self.tell(worker, Input::Confirmed { id, returned: false }));
    }

    fn read_journal(&mut self) {
        while let Some(worker) = self.read.iter().position(|&read| read < self.journal.len()) {
            self.read_entry(worker);
        }
    }

    fn read_entry(&mut self, worker: usize) {
        let entry = self.journal[self.read[worker]].clone();
        self.read[worker] += 1;
        self.tell(worker, Input::Journal(entry));
    }

    fn confirm(&mut self) {
        for (worker, Publication { id, body, .. }) in std::mem::take(&mut self.unconfirmed_events) {
            self.events.push((worker, wire::SchedulerEvent::read(&body).unwrap()));
            self.tell(worker, Input::Confirmed { id, returned: false });
        }
        for (worker, Publication { id, to, body }) in std::mem::take(&mut self.unconfirmed) {
            let returned =
                matches!(&to, Destination::Host { host, .. } if self.without_queue.contains(&&**host));
            if !returned {
                self.sent.push((to, serde_json::from_slice(&body).unwrap()));
            }
            self.tell(worker, Input::Confirmed { id, returned });
        }
    }

    fn settle(&mut self) {
        self.read_journal();
        while !self.unconfirmed.is_empty() || !self.unconfirmed_events.is_empty() {
            self.confirm();
            self.read_journal();
        }
    }

    fn ask(&mut self, message: &Value, redelivered: bool) -> Value {
        self.serve(0, message, redelivered);
        self.results().pop().unwrap()
    }

    fn restart_session(&mut self, worker: usize) {
        self.unconfirmed.retain(|(owner, _)| *owner != worker);
        self.unconfirmed_events.retain(|(owner, _)| *owner != worker);
        self.tell(worker, Input::Disconnected);
        self.tell(worker, Input::Connected);
    }

    fn lose_journal(&mut self) {
        self.journal.clear();
        (0..self.workers.len()).for_each(|worker| self.restart_session(worker));
    }

    /// Puts an import of this ledger in the second worker's place.
    fn import(&mut self, id: u64, ledger: Ledger) {
        let policy = self.workers[1].view().policy().clone();
        self.workers[1] = Worker::for_transfer(id, "scheduler", policy, Some(ledger));
        self.reconnect(1);
    }

    fn reconnect(&mut self, worker: usize) {
        self.restart_session(worker);
        self.read_journal();
    }

    /// Puts a new process in a worker's place.
    fn replace(&mut self, worker: usize, rules: Rules) {
        let policy = self.workers[worker].view().policy().clone();
        self.workers[worker] = Worker::new(1000 + self.journal.len() as u64, "scheduler", rules, policy);
        self.reconnect(worker);
    }

    /// Puts a new process in a worker's place, which has only a snapshot of its ledger to go by.
    fn restart_from_snapshot(&mut self, worker: usize) {
        self.read_journal();
        self.snapshot = Some(self.workers[worker].snapshot().into());
        self.trimmed = self.journal.len() - 1;
        self.replace(worker, Rules::default());
    }

    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now += TICK;
            (0..self.workers.len()).for_each(|worker| self.advance(worker));
            self.settle();
        }
    }

    fn casts(&self) -> Vec<(&str, &Value)> {
        let casts = self.sent.iter().filter(|(to, _)| matches!(to, Destination::Host { .. }));
        casts.map(|(_, body)| (body["args"]["instance"]["host"].as_str().unwrap(), body)).collect()
    }

    fn cast_hosts(&self) -> Vec<&str> {
        self.casts().into_iter().map(|(host, _)| host).collect()
    }

    /// The routing key of each cast.
    fn keys(&self) -> Vec<String> {
        let key = |(to, _): &(Destination, Value)| match to {
            Destination::Host { topic, host } => Some(format!("{topic}.{host}")),
            _ => None,
        };
        self.sent.iter().filter_map(key).collect()
    }

    fn used_mb<const N: usize>(&self, hosts: [&str; N]) -> [i64; N] {
        let planner = self.workers[0].view();
        hosts.map(|name| planner.host(planner.ledger().hosts_named(name)[0]).used(&Resource::Ram))
    }

    /// The first unplaced instance of each result that has one.
    fn refused(&self) -> Vec<Value> {
        self.results().iter().filter_map(|result| result["unplaced"].get(0).cloned()).collect()
    }

    fn results(&self) -> Vec<Value> {
        let results = self.sent.iter().filter(|(to, _)| *to == Destination::Results);
        results.map(|(_, body)| body["args"].clone()).collect()
    }
}

#[test]
fn each_step_waits_for_the_one_before() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.deliver(0, &run_instance(&["a"], 2048), false);
    assert!(cloud.unconfirmed.is_empty(), "no cast before the claim is read back");
    cloud.read_journal();
    cloud.confirm();
    assert_eq!((cloud.cast_hosts(), cloud.results().len(), cloud.acknowledged.len()), (vec!["h"], 0, 0));
    cloud.confirm();
    assert_eq!((cloud.results().len(), cloud.acknowledged.as_slice()), (1, &[1][..]));
}

#[test]
fn the_loser_of_a_race_goes_elsewhere() {
    let mut cloud = Cloud::new(2, &[("big", 3072), ("small", 2048)]);
    cloud.deliver(0, &run_instance(&["a"], 2048), false);
    cloud.serve(1, &run_instance(&["b"], 2048), false);
    assert_eq!((cloud.cast_hosts(), cloud.workers[1].stats().claims_lost), (vec!["big", "small"], 1));
}

#[test]
fn a_claim_in_flight_that_loses_refuses_nobody() {
    let mut cloud = Cloud::new(2, &[("h", 4096)]);
    cloud.deliver(0, &run_instance(&["rival"], 1024), false);
    cloud.deliver(1, &run_instance(&["large"], 4096), false);
    cloud.serve(1, &run_instance(&["small"], 2048), false);
    assert_eq!((cloud.refused(), cloud.casts().len()), (vec![json!("large")], 2));
}

#[test]
fn a_request_that_overtakes_a_report_is_not_refused() {
    let mut cloud = Cloud::new(1, &[]);
    cloud.report("h", 4096);
    assert_eq!(cloud.ask(&run_instance(&["a"], 2048), false)["placements"][0]["host"], "h");
}

#[test]
fn a_refusal_gives_its_numbers() {
    let mut cloud = Cloud::new(1, &[("old", 65536)]);
    cloud.wait(61);
    cloud.report("h", 6144);
    cloud.report("k", 1024);
    let reason = "3 hosts: 2 short of RAM (wanted 8192 MB, most free 6144), 1 silent for over 60 s";
    assert_eq!(cloud.ask(&run_instance(&["a"], 8192), false)["reason"], reason);
}

#[test]
fn a_redelivery_repeats_the_same_bytes_though_a_better_host_has_appeared() {
    let mut cloud = Cloud::new(2, &[("h", 4096)]);
    let request = run_instance(&["a"], 2048);
    cloud.ask(&request, false);
    cloud.report("better", 65536);
    cloud.serve(1, &request, true);
    assert_eq!((cloud.sent.len(), &cloud.sent[..2]), (4, &cloud.sent[2..]));
}

#[test]
fn a_refusal_repeats_for_a_redelivery_but_not_for_the_same_body_sent_afresh() {
    let mut cloud = Cloud::new(1, &[("h", 1024)]);
    let (plain, tagged) =
        (run_instance(&["a"], 2048), with(run_instance(&["b"], 2048), "_unique_id", json!("1")));
    cloud.ask(&plain, false);
    cloud.ask(&tagged, false);
    cloud.report("k", 8192);
    let errors = [(&plain, true), (&tagged, false), (&plain, false)]
        .map(|(request, redelivered)| cloud.ask(request, redelivered)["error"].clone());
    assert_eq!(errors, [json!("NoValidHost"), json!("NoValidHost"), json!(null)]);
}

#[test]
fn a_released_instance_is_not_cast_again() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    let request = run_instance(&["a"], 2048);
    let first = cloud.ask(&request, false);
    cloud.deliver(0, &release("a"), false);
    assert_eq!((cloud.ask(&request, true), cloud.cast_hosts()), (first, vec!["h"]));
}

#[test]
fn another_request_for_a_placed_instance_leaves_it_where_it_is() {
    let mut cloud = Cloud::new(1, &[("h", 4096), ("k", 4000)]);
    cloud.ask(&run_instance(&["a"], 2048), false);
    let again = cloud.ask(&with(run_instance(&["a"], 2048), "_unique_id", json!("2")), false);
    let resized = cloud.ask(&run_instance(&["a"], 1024), false);
    assert_eq!((&again["placements"][0]["host"], &resized["error"]), (&json!("h"), &json!("InstanceExists")));
    assert_eq!(cloud.cast_hosts(), ["h"]);
}

#[test]
fn a_first_cast_that_comes_back_goes_elsewhere_until_the_attempts_run_out() {
    let hosts = [("h1", 9000), ("h2", 8000), ("h3", 7000), ("h4", 6000)];
    let mut cloud = Cloud::new(1, &hosts);
    cloud.without_queue = vec!["h1", "h2"];
    assert_eq!(cloud.ask(&run_instance(&["a"], 512), false)["placements"][0]["host"], "h3");
    let retry = &cloud.casts()[0].1["args"]["filter_properties"]["retry"];
    assert_eq!(*retry, json!({"num_attempts": 3, "hosts": ["h1", "h2", "h3"]}));

    let mut cloud = Cloud::new(1, &hosts);
    cloud.without_queue = vec!["h1", "h2", "h3"];
    assert_eq!(cloud.ask(&run_instance(&["a"], 512), false)["error"], "NoValidHost");
    assert_eq!((cloud.casts().len(), cloud.results().len(), cloud.acknowledged.len()), (0, 1, 1));
}

#[test]
fn a_repeated_cast_that_comes_back_stays_with_its_host() {
    let mut cloud = Cloud::new(1, &[("h", 8192), ("k", 4096)]);
    let request = run_instance(&["a"], 2048);
    cloud.ask(&request, false);
    cloud.without_queue = vec!["h"];
    assert_eq!(cloud.ask(&request, true)["placements"][0]["host"], "h");
    assert_eq!(cloud.cast_hosts(), ["h"]);
}

#[test]
fn a_claim_that_lands_after_its_session_ended_is_cast_once_by_the_redelivery() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    let request = run_instance(&["a"], 2048);
    cloud.deliver(0, &request, false);
    cloud.reconnect(0);
    assert!(cloud.unconfirmed.is_empty() && !cloud.workers[0].has_claims_in_flight());
    cloud.ask(&request, true);
    assert_eq!((cloud.cast_hosts(), cloud.acknowledged.as_slice()), (vec!["h"], &[2][..]));
}

#[test]
fn a_call_that_waits_gets_heartbeats_only_if_it_asked_for_them() {
    for (timeout, expected) in [(json!(4), 2), (json!(null), 0)] {
        let mut cloud = Cloud::new(1, &[("h", 4096)]);
        let call = with(with(run_instance(&["a"], 512), "_msg_id", json!("m")), "_timeout", timeout);
        cloud.deliver(0, &call, false);
        for _ in 0..5 {
            cloud.now += Duration::from_secs(1);
            cloud.advance(0);
        }
        assert_eq!(cloud.unconfirmed.len(), expected);
    }
}

#[test]
fn a_drain_finishes_the_requests_in_hand() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.deliver(0, &run_instance(&["a"], 2048), false);
    cloud.deliver(0, &json!("unreadable"), false);
    cloud.tell(0, Input::Drain);
    assert!(!cloud.workers[0].is_ready() && !cloud.workers[0].is_drained());
    cloud.settle();
    assert!(cloud.workers[0].is_drained());
    assert_eq!(cloud.acknowledged, [2, 1]);
}

#[test]
fn only_a_worker_that_finds_no_host_asks_the_nodes_to_report() {
    assert_eq!((Cloud::new(1, &[]).roll_calls, Cloud::new(1, &[("h", 1)]).roll_calls), (1, 0));
}
