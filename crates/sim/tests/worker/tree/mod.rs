//! Trees of zones on memory brokers, run step by step.

mod blobs;
mod evictions;
mod holds;
mod lists;
mod lost_hosts;
mod outages;
mod placement;
mod reasons;
mod rejections;
mod relays;
mod releases;
mod rules;
mod spreading;
mod surveys;
mod waiting;

use super::*;
use zonecast_core::zones::{Child, Config, Key};
use zonecast_sim::broker::{Broker, Lane, LinkKind, LinkMessage, Mailbox, Neighbour, SessionId};

const PREFETCH: usize = 256;

/// Zones, each with one worker. The first is the root.
#[derive(Default)]
struct Tree {
    zones: Vec<Zone>,
    now: Duration,
    /// Orders to this zone are kept back, in `held_back`.
    slow_link: Option<&'static str>,
    held_back: Vec<(usize, LinkMessage)>,
    /// This zone's worker is given no entries of its journal.
    slow_journal: Option<&'static str>,
    /// Every message that was bound for another zone, with that zone's name.
    carried: Vec<(Name, LinkMessage)>,
    started: u64,
    /// That of the workers that start from now on. Without one, no host falls silent within a test.
    service_down_time: Option<u32>,
}

struct Zone {
    config: Config,
    broker: Broker,
    /// `None` while it is down.
    worker: Option<(Worker, SessionId)>,
    hosts: Vec<Name>,
}

/// A zone's name, its parent's, and the memory of each of its hosts, which are `<zone>1`, `<zone>2`, ...
type Plot = (&'static str, &'static str, &'static [i64]);

impl Tree {
    fn new(plots: &[Plot]) -> Self {
        let zone = |(at, (name, ..)): (usize, &Plot)| {
            let config =
                Config { name: (*name).into(), keys: vec![Key([at as u8; 32])], ..Config::default() };
            let mut broker = Broker::new(PREFETCH);
            broker.declare(Mailbox::Results { listener: 0 });
            broker.declare(Mailbox::Reply { queue: "caller".into() });
            Zone { config, broker, worker: None, hosts: Vec::new() }
        };
        let mut tree = Self { zones: plots.iter().enumerate().map(zone).collect(), ..Self::default() };
        for (name, parent, hosts_mb) in plots {
            if !parent.is_empty() {
                tree.link(parent, name);
            }
            hosts_mb.iter().for_each(|memory_mb| tree.add_host(name, *memory_mb));
        }
        plots.iter().rev().for_each(|(name, ..)| tree.start(name));
        tree
    }

    fn place_of(&self, name: &str) -> usize {
        self.zones.iter().position(|zone| *zone.config.name == *name).unwrap()
    }

    fn zone(&mut self, name: &str) -> &mut Zone {
        let at = self.place_of(name);
        &mut self.zones[at]
    }

    fn link(&mut self, parent: &str, child: &str) {
        let places = [parent, child].map(|name| self.place_of(name));
        let [above, below] = self.zones.get_disjoint_mut(places).unwrap();
        above.broker.attach(&above.config.address("scheduler"), &below.config.name, &mut below.broker);
        self.configure(parent, |config| config.children.push(Child::named(child)));
    }

    fn configure(&mut self, name: &str, change: impl FnOnce(&mut Config)) {
        let zone = self.zone(name);
        change(&mut zone.config);
        zone.worker.iter_mut().for_each(|(worker, _)| worker.set_zones(zone.config.clone()));
    }

    /// By default the builds under way on a host count too, and on hosts this small they outweigh memory.
    fn weighing_memory_alone(mut self) -> Self {
        let mut settings = Settings::default();
        settings.filter_scheduler.io_ops_weight_multiplier = 0.0;
        let policy = Policy::new(&settings, &Registry::default()).unwrap();
        for (worker, _) in self.zones.iter_mut().flat_map(|zone| &mut zone.worker) {
            worker.set_policy(policy.clone());
        }
        self
    }

    fn add_host(&mut self, name: &str, memory_mb: i64) {
        let zone = self.zone(name);
        let host: Name = format!("{name}{}", zone.hosts.len() + 1).into();
        zone.broker.declare(mailbox(&host));
        zone.hosts.push(host.clone());
        self.report(name, &host, json!({"memory_mb": memory_mb, "memory_mb_used": 0, "instances": []}));
    }

    fn report(&mut self, name: &str, host: &str, capabilities: Value) {
        self.zone(name).broker.report(report("compute", host, capabilities));
    }

    fn start(&mut self, name: &str) {
        self.boot(name);
        self.settle();
    }

    /// Gives a zone a worker that has yet to take a step.
    fn boot(&mut self, name: &str) {
        self.started += 1;
        let policy = Policy::new(&Settings::default(), &Registry::default()).unwrap();
        let rules = Rules { service_down_time: self.service_down_time.unwrap_or(3600), ..Rules::default() };
        let (mut worker, now) = (Worker::new(self.started, "scheduler", rules, policy), self.now);
        let zone = self.zone(name);
        worker.set_zones(zone.config.clone());
        worker.set_prefetch(PREFETCH);
        worker.handle(Input::Connected, now);
        zone.worker = Some((worker, zone.broker.connect()));
    }

    fn kill(&mut self, name: &str) {
        let zone = self.zone(name);
        zone.broker.disconnect(zone.worker.take().unwrap().1);
    }

    /// Gives each worker one turn, and says whether anything happened.
    fn step(&mut self) -> bool {
        let mut is_busy = false;
        for at in 0..self.zones.len() {
            let reads_journal = self.slow_journal != Some(&*self.zones[at].config.name);
            let Zone { broker, worker: Some((worker, session)), .. } = &mut self.zones[at] else { continue };
            for lane in Lane::ALL.into_iter().filter(|lane| reads_journal || *lane != Lane::Journal) {
                while let Some(input) = broker.next_input(*session, lane).unwrap() {
                    worker.handle(input, self.now);
                    is_busy = true;
                }
            }
            for command in worker.advance(self.now) {
                broker.apply(*session, command).unwrap();
                is_busy = true;
            }
            for (to, message) in broker.take_outgoing() {
                let (Neighbour::Child { name } | Neighbour::Parent { address: name }) = &to;
                let name = name.trim_end_matches(".scheduler");
                let to = self.place_of(name);
                self.carried.push((name.into(), message.clone()));
                match message.kind {
                    LinkKind::Order if self.slow_link == Some(name) => self.held_back.push((to, message)),
                    _ => self.zones[to].broker.receive(message),
                }
            }
        }
        is_busy
    }

    /// Runs until all is quiet, with the clock stopped.
    fn settle(&mut self) {
        assert!((0..10_000).any(|_| !self.step()), "the tree never comes to rest");
    }

    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds * 4 {
            self.now += TICK / 4;
            self.settle();
        }
    }

    fn free_slow_link(&mut self) {
        self.slow_link = None;
        for (to, message) in std::mem::take(&mut self.held_back) {
            self.zones[to].broker.receive(message);
        }
        self.settle();
    }

    fn send(&mut self, name: &str, message: &Value) {
        self.zone(name).broker.cast(message.to_string().into());
    }

    fn serve(&mut self, name: &str, message: &Value) {
        self.send(name, message);
        self.settle();
    }

    /// Casts to the root, and holds back the orders that then go to the zone `slow_link`.
    fn serve_up_to(&mut self, slow_link: &'static str, message: &Value) {
        self.slow_link = Some(slow_link);
        self.serve("root", message);
    }

    /// Casts to the root, and returns the one result that follows at once.
    fn ask(&mut self, message: &Value) -> Value {
        self.zones[0].broker.cast(message.to_string().into());
        self.settle();
        self.result()
    }

    /// Calls a zone, and returns the result, or else the exception.
    fn call(&mut self, name: &str, message: &Value) -> Result<Value, Value> {
        self.serve(name, &with(with(message.clone(), "_msg_id", json!("caller")), "_timeout", json!(null)));
        let reply = self.take(name, &Mailbox::Reply { queue: "caller".into() }).pop().expect("a reply");
        match &reply["failure"] {
            Value::String(exception) => Err(serde_json::from_str(exception).unwrap()),
            _ => Ok(reply["result"].clone()),
        }
    }

    fn take(&mut self, name: &str, mailbox: &Mailbox) -> Vec<Value> {
        let messages = self.zone(name).broker.mailbox(mailbox).map(std::mem::take).unwrap_or_default();
        messages.iter().map(|message| serde_json::from_slice(&message.body).unwrap()).collect()
    }

    /// Takes the root's results.
    fn results(&mut self) -> Vec<Value> {
        let root = self.zones[0].config.name.clone();
        self.take(&root, &Mailbox::Results { listener: 0 })
            .iter()
            .map(|result| result["args"].clone())
            .collect()
    }

    fn result(&mut self) -> Value {
        let [result] = self.results().try_into().expect("exactly one result");
        result
    }

    /// Takes the casts of every host that has any.
    fn casts(&mut self) -> BTreeMap<String, Vec<Value>> {
        let hosts = self
            .zones
            .iter()
            .flat_map(|zone| zone.hosts.iter().map(|host| (zone.config.name.clone(), host.clone())));
        let hosts: Vec<_> = hosts.collect();
        let casts =
            hosts.into_iter().map(|(zone, host)| (host.to_string(), self.take(&zone, &mailbox(&host))));
        casts.filter(|(_, casts)| !casts.is_empty()).collect()
    }

    /// Takes the casts, as `host:instance`.
    fn builds(&mut self) -> Vec<String> {
        let build = |host: &str, cast: &Value| {
            format!("{host}:{}", cast["args"]["instance"]["uuid"].as_str().unwrap())
        };
        self.casts()
            .iter()
            .flat_map(|(host, casts)| casts.iter().map(move |cast| build(host, cast)))
            .collect()
    }

    /// Takes the causes in a zone's rejected queue.
    fn rejections(&mut self, name: &str) -> Vec<String> {
        let messages = self.zone(name).broker.mailbox(&Mailbox::Rejected).unwrap();
        messages.drain(..).filter_map(|message| message.cause).collect()
    }

    fn ledger(&mut self, name: &str) -> &Ledger {
        self.zone(name).worker.as_ref().unwrap().0.ledger()
    }

    /// How many instances hold room in the zones that are up.
    fn claims(&self) -> usize {
        let ledgers = self.zones.iter().filter_map(|zone| Some(zone.worker.as_ref()?.0.ledger()));
        ledgers.flat_map(Ledger::hosts).map(|host| host.guests().len()).sum()
    }
}

fn mailbox(host: &str) -> Mailbox {
    Mailbox::Host { topic: "compute".into(), host: host.into() }
}

/// A result's hosts, in the request's order.
fn hosts(result: &Value) -> Vec<&str> {
    result["placements"].as_array().unwrap().iter().map(|placed| placed["host"].as_str().unwrap()).collect()
}

fn assert_says(text: &Value, words: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(words)), "{text} lacks `{words}`");
}
