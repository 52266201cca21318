//! Compute nodes, which build what they are sent without looking, and report when they like.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::coverage::Fault;
use super::trace::{Fact, Millis};
use super::world::{Action, STORM_MS, World};
use crate::broker::Mailbox;
use zonecast_core::model::COMPUTE;

const REPORT_PERIOD_MS: Millis = 2500;

/// It is well below `service_down_time`, after which a report's `sequence` is not looked at.
const LATEST_REPORT_MS: Millis = 3000;

pub enum Task {
    /// Report, and plan the next.
    Heartbeat,
    Report,
    DeclareQueue,
    TakeCast,
    /// A build ends, well or badly. It holds the cast's arguments.
    Finish {
        instance: String,
        cast: Value,
    },
    /// The owner does something with a running instance.
    OwnerActs {
        instance: String,
    },
    /// An operator declares the fenced host down.
    DeclareDown,
}

pub struct Node {
    pub name: String,
    memory_mb: i64,
    vcpus: i64,
    /// It reports only half of the memory that its guests were given.
    understates: bool,
    /// It lists its guests with their sizes, groups and projects, and not by id alone.
    describes: bool,
    /// It reports on every change, as well as each period.
    is_eager: bool,
    /// The entries of its `instances`.
    pub guests: BTreeMap<String, Value>,
    /// The place of the newest cast for each instance.
    newest: BTreeMap<String, u64>,
    sequence: u64,
    is_fenced: bool,
    /// The faults that it has had, and when each ends.
    faults: Vec<(Fault, Millis)>,
}

impl Node {
    pub fn draw(index: usize, rng: &mut Rng) -> Self {
        Self {
            name: format!("h{index}"),
            memory_mb: rng.i64(4..=16) * 1024,
            vcpus: rng.i64(4..=16),
            understates: rng.u8(..3) == 0,
            describes: rng.bool(),
            is_eager: rng.bool(),
            guests: BTreeMap::new(),
            newest: BTreeMap::new(),
            sequence: 0,
            is_fenced: false,
            faults: Vec::new(),
        }
    }

    fn has_fault(&self, fault: Fault, now: Millis) -> bool {
        self.faults.iter().any(|&(active, until)| active == fault && now < until)
    }

    /// Whether a cast is the newest for its instance, which it then stays.
    pub fn accepts_cast(&mut self, instance: &str, cast: &Value) -> bool {
        let position = cast["zonecast"]["position"].as_u64().expect("a cast has its place");
        let newest = self.newest.entry(instance.into()).or_default();
        std::mem::replace(newest, position.max(*newest)) < position
    }

    fn mailbox(&self) -> Mailbox {
        Mailbox::Host { topic: COMPUTE.into(), host: self.name.as_str().into() }
    }

    fn report(&mut self) -> Value {
        self.sequence += 1;
        let awake = || self.guests.values().filter(|guest| guest["state"] != "suspended");
        let used = |key| awake().filter_map(|guest| guest[key].as_i64()).sum::<i64>();
        let entry = |guest: &Value| if self.describes { guest.clone() } else { guest["uuid"].clone() };
        let capabilities = json!({
            "memory_mb": self.memory_mb,
            "memory_mb_used": used("memory_mb") / if self.understates { 2 } else { 1 },
            "vcpus": self.vcpus,
            "vcpus_used": used("vcpus"),
            "sequence": self.sequence,
            "instances": self.guests.values().map(entry).collect::<Vec<_>>(),
        });
        let args = json!({"service_name": COMPUTE, "host": self.name, "capabilities": capabilities});
        json!({"method": "update_service_capabilities", "args": args})
    }
}

impl World {
    pub fn start_nodes(&mut self) {
        for node in 0..self.nodes.len() {
            self.run_task(node, Task::DeclareQueue);
            self.within(1000, Action::Node { node, task: Task::Heartbeat });
        }
    }

    pub fn ask_nodes_to_report(&mut self) {
        for node in 0..self.nodes.len() {
            self.within(200, Action::Node { node, task: Task::Report });
        }
    }

    /// Has a node look into its queue before long.
    pub fn wake_node(&mut self, host: &str) {
        let node = self.node_named(host);
        let longest = if self.nodes[node].has_fault(Fault::SlowNode, self.now) { 6000 } else { 50 };
        self.within(longest, Action::Node { node, task: Task::TakeCast });
    }

    pub fn node_named(&self, host: &str) -> usize {
        self.nodes.iter().position(|node| node.name == host).expect("only these hosts have reported")
    }

    pub fn inject_into_node(&mut self, fault: Fault) {
        let node = self.rng.usize(..self.nodes.len());
        let lasts_ms =
            if fault == Fault::SilentNode { self.rng.u64(6000..14_000) } else { self.rng.u64(..8000) };
        match fault {
            Fault::NoQueue => {
                self.broker.delete(&self.nodes[node].mailbox());
                self.after(lasts_ms, Action::Node { node, task: Task::DeclareQueue });
            }
            Fault::Fence => {
                self.nodes[node].is_fenced = true;
                // By then its last reports are in.
                self.after(LATEST_REPORT_MS + 1, Action::Node { node, task: Task::DeclareDown });
            }
            _ => self.nodes[node].faults.push((fault, (self.now + lasts_ms).min(STORM_MS))),
        }
        self.note_fault(fault, self.nodes[node].name.clone());
    }

    pub fn run_task(&mut self, node: usize, task: Task) {
        match task {
            Task::DeclareDown => self.declare_down(node),
            _ if self.nodes[node].is_fenced => {}
            Task::Heartbeat => {
                self.report(node);
                self.after(REPORT_PERIOD_MS, Action::Node { node, task: Task::Heartbeat });
            }
            Task::Report => self.report(node),
            Task::DeclareQueue => self.broker.declare(self.nodes[node].mailbox()),
            Task::TakeCast => self.take_cast(node),
            Task::Finish { instance, cast } => self.finish(node, instance, cast),
            Task::OwnerActs { instance } => self.act_as_owner(node, &instance),
        }
    }

    fn report(&mut self, node: usize) {
        let (node, now) = (&mut self.nodes[node], self.now);
        if !node.has_fault(Fault::SilentNode, now) {
            let longest = if node.has_fault(Fault::LateReports, now) { LATEST_REPORT_MS } else { 3 };
            let report = node.report().to_string();
            self.within(longest, Action::Report(report.into()));
        }
    }

    fn take_cast(&mut self, taker: usize) {
        let Some(message) =
            self.broker.mailbox(&self.nodes[taker].mailbox()).and_then(|queue| queue.pop_front())
        else {
            return;
        };
        let cast: Value = serde_json::from_slice(&message.body).expect("a cast is JSON");
        if cast["lease_id"].is_string() {
            return self.serve_lease(taker, cast);
        }
        let args = &cast["args"];
        let instance = args["instance"]["uuid"].as_str().expect("a cast names its instance").to_owned();
        let node = args["dest"].as_str().map_or(taker, |dest| self.node_named(dest));
        if !self.nodes[node].accepts_cast(&instance, &cast) {
            return;
        }
        let size = args.get("instance_type").unwrap_or(&args["instance"]);
        let (group, project) = (self.clients.group_of(&instance), self.clients.project_of(&instance));
        let guest = json!({
            "uuid": instance, "memory_mb": size["memory_mb"], "vcpus": size["vcpus"],
            "group": group, "project_id": project,
        });
        self.nodes[node].guests.insert(instance.clone(), guest);
        self.note_change(node);
        self.within(800, Action::Node { node, task: Task::Finish { instance, cast } });
    }

    fn finish(&mut self, node: usize, instance: String, cast: Value) {
        if cast["method"] != "run_instance" {
            let sources: Vec<usize> = (0..self.nodes.len()).filter(|&other| other != node).collect();
            sources.into_iter().for_each(|source| self.destroy(source, &instance));
        } else if self.nodes[node].has_fault(Fault::FailingNode, self.now) {
            self.destroy(node, &instance);
            self.reschedule(&cast["args"]);
        } else if cast["lease_id"].is_null() {
            self.within(5000, Action::Node { node, task: Task::OwnerActs { instance } });
        }
    }

    pub fn destroy(&mut self, node: usize, instance: &str) {
        if self.nodes[node].guests.remove(instance).is_some() {
            if self.site.is_some() {
                self.note(Fact::Vacated { host: self.nodes[node].name.clone(), instance: instance.into() });
            }
            self.note_change(node);
        }
    }

    pub fn note_change(&mut self, node: usize) {
        if self.has_leases {
            self.note_guests(node);
        }
        if self.nodes[node].is_eager {
            self.soon(Action::Node { node, task: Task::Report });
        }
    }
}
