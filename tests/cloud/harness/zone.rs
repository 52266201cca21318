//! One test's own corner of the broker.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;
use std::thread;

use lapin::Consumer;
use lapin::message::Delivery;
use lapin::options::QueueDeclareOptions;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::client::receive;
use super::{
    Caller, Client, Message, Outcome, Process, Tally, boot, broker, json_properties, unique_id, unwrapped,
    wait_for, zonecast,
};

/// A scheduler topic and a control exchange that no other test uses.
///
/// One queue receives the results and the casts to every host that has reported. A worker
/// publishes a result after its casts, so a test that has seen the one has seen the others.
pub struct Zone {
    pub client: Client,
    pub topic: String,
    pub exchange: String,
    pub config: NamedTempFile,
    observer: RefCell<Consumer>,
}

impl Zone {
    pub fn new() -> Self {
        Self::with_settings("")
    }

    /// `settings` are lines of TOML, which continue the section `[DEFAULT]`.
    pub fn with_settings(settings: &str) -> Self {
        Self::on(&broker::url(), settings)
    }

    /// A zone with these settings, and its one worker.
    pub fn serving(settings: &str) -> (Self, Process) {
        let zone = Self::with_settings(settings);
        let worker = zone.worker();
        (zone, worker)
    }

    /// A zone in which these hosts have reported, and its one worker.
    pub fn with_hosts(reports: impl IntoIterator<Item = Message>) -> (Self, Process) {
        let (zone, worker) = Self::serving("");
        zone.report(reports);
        (zone, worker)
    }

    /// A zone whose client is on another broker. Start its workers with [`Self::spawn_worker`].
    pub fn on(url: &str, settings: &str) -> Self {
        let topic = format!("zone-{}", &unique_id()[..12]);
        let exchange = format!("{topic}-control");
        let mut config = NamedTempFile::with_suffix(".toml").unwrap();
        writeln!(config, "[DEFAULT]\nscheduler_topic = '{topic}'\ncontrol_exchange = '{exchange}'").unwrap();
        // However slow the machine is, time changes nothing unless a test asks for that.
        for timer in ["service_down_time", "settle_time"].iter().filter(|&timer| !settings.contains(timer)) {
            writeln!(config, "{timer} = 3600").unwrap();
        }
        writeln!(config, "{settings}").unwrap();

        let client = Client::connect(url);
        let observed = format!("{topic}.observed");
        client.declare_queue(&observed, QueueDeclareOptions::exclusive(), &[]);
        let observer = RefCell::new(client.consumer(&observed));
        Self { client, topic, exchange, config, observer }
    }

    /// The name of one of the zone's objects, such as `.journal` or `_fanout`.
    pub fn name(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.topic)
    }

    /// Lines of TOML that make this zone a child of one on the same broker.
    pub fn as_child(&self, name: &str) -> String {
        let Self { topic, exchange, .. } = self;
        format!(
            "[[zones.children]]\nname = '{name}'\nscheduler_topic = '{topic}'\ncontrol_exchange = '{exchange}'\n"
        )
    }

    /// Appends lines to the settings, for the workers that start from now on.
    pub fn add_settings(&mut self, settings: &str) {
        writeln!(self.config, "{settings}").unwrap();
    }

    /// Starts a worker, and waits until it is ready.
    pub fn worker(&self) -> Process {
        self.ready(self.spawn_worker(&broker::url()))
    }

    /// Starts several workers at once, and waits until all are ready.
    pub fn workers(&self, count: usize) -> Vec<Process> {
        let starting: Vec<_> = (0..count).map(|_| self.spawn_worker(&broker::url())).collect();
        starting.into_iter().map(|worker| self.ready(worker)).collect()
    }

    pub fn spawn_worker(&self, url: &str) -> Process {
        Process::spawn(&mut self.command_via(url, &["worker", "--http", "127.0.0.1:0"]))
    }

    /// A command that talks to this zone.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_via(&broker::url(), arguments)
    }

    pub fn command_via(&self, url: &str, arguments: &[&str]) -> Command {
        let mut command = zonecast();
        command.args(arguments).args(["--url", url, "--config"]).arg(self.config.path());
        command
    }

    /// Runs such a command, and returns its exit code and all that it printed.
    pub fn operate(&self, arguments: &[&str]) -> (Option<i32>, String) {
        let output = self.command(arguments).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// Runs a command line with a long timeout, checks its exit code, and returns all that it printed.
    #[track_caller]
    pub fn says(&self, code: i32, line: &str) -> String {
        let (got, text) = self.operate(&line.split(' ').chain(["--timeout=90"]).collect::<Vec<_>>());
        assert_eq!(got, Some(code), "{line}: {text}");
        text
    }

    /// Starts a command line with a long timeout.
    pub fn start(&self, line: &str) -> Process {
        Process::spawn(self.command(&line.split(' ').collect::<Vec<_>>()).arg("--timeout=90"))
    }

    /// Waits until a worker is ready, and listens for results on the exchange that it declared.
    pub fn ready(&self, mut worker: Process) -> Process {
        worker.wait_ready();
        self.observe(&self.name("_results"));
        worker
    }

    /// Receives what is published under this key of the control exchange.
    pub fn observe(&self, key: &str) {
        self.client.bind(&self.name(".observed"), &self.exchange, key);
    }

    /// Takes a host's queue away, so that casts to it come back.
    pub fn unplug(&self, host: &str) {
        self.client.unbind(&self.name(".observed"), &self.exchange, &format!("compute.{host}"));
    }

    /// Gives each host a queue, and returns once the reports are in the journal.
    pub fn report(&self, reports: impl IntoIterator<Item = Message>) {
        let bodies: Vec<_> = reports.into_iter().map(|report| report.bytes()).collect();
        for body in &bodies {
            self.observe(&format!("compute.{}", unwrapped(body)["args"]["host"].as_str().expect("a host")));
        }
        self.fan_out(bodies);
    }

    pub fn fan_out(&self, bodies: impl IntoIterator<Item = Vec<u8>>) {
        self.client.publish_all(&self.name("_fanout"), "", bodies);
    }

    /// Casts without waiting for confirms, which may come only after the requests have been served.
    pub fn send(&self, requests: &[Message]) {
        for request in requests {
            self.client.send(&self.exchange, &self.topic, &request.bytes(), json_properties());
        }
    }

    /// Returns once the requests are on the shared queue.
    pub fn cast<'a>(&self, requests: impl IntoIterator<Item = &'a Message>) {
        self.client.publish_all(&self.exchange, &self.topic, requests.into_iter().map(Message::bytes));
    }

    /// Casts a request that expires after a millisecond.
    pub fn cast_expiring(&self, request: &Message) {
        let properties = json_properties().with_expiration("1".into());
        self.client.publish(&self.exchange, &self.topic, &request.bytes(), properties);
    }

    /// The arguments of the next cast of this method.
    pub fn next_cast(&self, method: &str) -> Value {
        let mut casts = std::iter::repeat_with(|| unwrapped(&self.observed().data));
        casts.find(|cast| cast["method"] == method).unwrap()["args"].take()
    }

    /// The next cast or result, unread.
    #[track_caller]
    pub fn observed(&self) -> Delivery {
        receive(&mut self.observer.borrow_mut(), "a cast or a result")
    }

    /// Adds the next cast or result to a tally.
    #[track_caller]
    pub fn tally_next(&self, tally: &mut Tally) {
        tally.add(&self.observed());
    }

    /// Goes on with a tally until each of these requests has a result.
    #[track_caller]
    pub fn tally_all(&self, mut tally: Tally, requests: &[Message]) -> Tally {
        for id in requests.iter().map(Message::request_id).collect::<BTreeSet<_>>() {
            while !tally.results.contains_key(&id) {
                self.tally_next(&mut tally);
            }
        }
        tally
    }

    /// Casts requests back to back, and waits for all their results.
    #[track_caller]
    pub fn burst(&self, requests: &[Message]) -> Tally {
        self.cast(requests);
        self.tally_all(Tally::default(), requests)
    }

    /// Waits for the result of a request that has been sent.
    #[track_caller]
    pub fn outcome(&self, request: &Message) -> Outcome {
        let Tally { mut results, casts } = self.tally_all(Tally::default(), std::slice::from_ref(request));
        Outcome { result: results.remove(&request.request_id()).unwrap(), casts }
    }

    /// Casts a request, and waits for its result.
    #[track_caller]
    pub fn ask(&self, request: &Message) -> Outcome {
        self.send(std::slice::from_ref(request));
        self.outcome(request)
    }

    /// Boots one instance after another until one is refused, and returns their hosts, sorted.
    #[track_caller]
    pub fn fill(&self) -> Vec<String> {
        let mut hosts = Vec::new();
        loop {
            let outcome = self.ask(&boot(&[&unique_id()]));
            match outcome.hosts().first() {
                Some(&host) => hosts.push(host.to_owned()),
                None => {
                    outcome.refusal();
                    hosts.sort();
                    return hosts;
                }
            }
            assert!(hosts.len() <= 100, "the cloud never fills");
        }
    }

    /// Returns once a lone worker has read all that the journal holds, and checks that it has cast
    /// nothing meanwhile. A refusal shows that, since the worker reads it back before it answers.
    #[track_caller]
    pub fn catch_up(&self) {
        self.ask(&boot(&[&unique_id()]).flavor("memory_mb", 10_000_000)).refusal();
    }

    /// Calls as oslo.messaging does, and returns the result or the decoded failure.
    #[track_caller]
    pub fn call(&self, request: Message) -> Result<Value, Value> {
        let queue = format!("reply_{}", unique_id());
        let mut replies = self.client.inbox(&queue);
        self.cast([&request.called_by(Caller::Oslo, &queue)]);
        let mut reply = unwrapped(&replies.receive().data);
        self.client.delete_queue(&queue);
        match reply["failure"].as_str() {
            Some(failure) => Err(serde_json::from_str(failure).expect("JSON inside the failure")),
            None => Ok(reply["result"].take()),
        }
    }

    /// Takes the next message of either rejected queue, and its cause.
    #[track_caller]
    pub fn rejected(&self) -> (Delivery, String) {
        let take = |suffix| self.client.take(&self.name(suffix));
        let delivery =
            wait_for("a rejected message", || take(".rejected").or_else(|| take(".rejected.kept")));
        let headers = delivery.properties.headers().clone().unwrap_or_default();
        let cause = headers.inner().get("x-zonecast-error").and_then(|cause| cause.as_long_string());
        (delivery, cause.expect("a cause in x-zonecast-error").to_string())
    }

    /// The requests that no worker has acknowledged. It waits for the broker to see all workers go.
    pub fn unfinished_requests(&self) -> u32 {
        let idle = || Some(self.client.inspect(&self.topic)).filter(|queue| queue.consumer_count() == 0);
        wait_for("the workers to leave the queue", idle).message_count()
    }
}

impl Drop for Zone {
    fn drop(&mut self) {
        // After a failure the channel may be closed, and a second panic would abort every test.
        if !thread::panicking() {
            self.client.delete_queue(&self.name(".rejected.kept"));
            self.client.delete_queue(&self.name(".rejected.unsorted"));
            for name in
                ["", ".questions", ".answers", ".journal", ".snapshots", ".archive", ".rejected", "-control"]
                    .map(|suffix| self.name(suffix))
            {
                self.client.delete_queue(&name);
                self.client.delete_exchange(&name);
            }
        }
    }
}
