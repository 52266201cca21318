//! The promises hold for a tree of zones, on two brokers, while parts of it fail.

use std::collections::BTreeMap;

use lapin::options::QueueDeclareOptions;
use serde_json::{Value, json};

use crate::harness::{
    Client, Message, PrivateBroker, Process, Tally, Zone, assert_mentions, boot, broker, report, unique_id,
    wait_for, wait_until,
};

const HOSTS: usize = 4;
const SLOTS: usize = 5;
const ZONE_SLOTS: usize = HOSTS * SLOTS;

/// With few requests in hand a burst lasts longer, and a fault finds some at every stage.
const SLOW: &str = "[oslo_messaging_rabbit]\nrabbit_qos_prefetch_count = 8\namqp_durable_queues = true";

/// How many requests a zone's two workers take at once.
const IN_HAND: usize = 16;

/// A zone and its two workers. Its casts wait in a durable queue, which outlasts the broker.
struct Site {
    workers: Vec<Process>,
    zone: Zone,
    name: &'static str,
    url: String,
}

impl Site {
    fn start(name: &'static str, url: &str, children: &[String]) -> Self {
        let (key, children) = (unique_id().repeat(2), children.concat());
        let settings =
            format!("zone_name = '{name}'\nbuild_plan_encryption_key = '{key}'\n{SLOW}\n{children}");
        let mut site =
            Self { workers: Vec::new(), zone: Zone::on(url, &settings), name, url: url.to_owned() };
        site.start_workers();
        site
    }

    fn start_workers(&mut self) {
        self.workers = (0..2).map(|_| self.zone.spawn_worker(&self.url)).collect();
        self.workers.iter_mut().for_each(Process::wait_ready);
        let Zone { client, exchange, .. } = &self.zone;
        client.declare_queue(&self.zone.name(".received"), QueueDeclareOptions::durable(), &[]);
        for key in ["compute.#", &self.zone.name("_results")] {
            client.bind(&self.zone.name(".received"), exchange, key);
        }
    }

    fn as_child(&self) -> String {
        format!("{}transport_url = '{}'\n", self.zone.as_child(self.name), self.url)
    }

    /// Adds empty hosts, whose names start with the zone's.
    fn grow(&self) {
        self.zone
            .fan_out((0..HOSTS).map(|_| report(&format!("{}-{}", self.name, unique_id()), SLOTS).bytes()));
    }

    fn receive(&self, tally: &mut Tally) {
        while let Some(delivery) = self.zone.client.take(&self.zone.name(".received")) {
            tally.add(&delivery);
        }
    }
}

/// ```text
/// world ─┬─ europe ─┬─ east
///        │          └─ west
///        ├─ asia      (may be on another broker)
///        └─ atlantis  (never has a worker)
/// ```
struct Tree {
    world: Site,
    europe: Site,
    east: Site,
    west: Site,
    asia: Site,
    _atlantis: Zone,
    sent: Vec<Message>,
    tally: Tally,
}

impl Tree {
    fn start(far_url: &str) -> Self {
        let (url, atlantis) = (broker::url(), Zone::new());
        let [east, west] = ["east", "west"].map(|name| Site::start(name, &url, &[]));
        let asia = Site::start("asia", far_url, &[]);
        let europe = Site::start("europe", &url, &[east.as_child(), west.as_child()]);
        let world =
            Site::start("world", &url, &[europe.as_child(), asia.as_child(), atlantis.as_child("atlantis")]);
        Self {
            world,
            europe,
            east,
            west,
            asia,
            _atlantis: atlantis,
            sent: Vec::new(),
            tally: Tally::default(),
        }
    }

    fn grow(&self) {
        [&self.east, &self.west, &self.asia].into_iter().for_each(Site::grow);
    }

    fn cast(&mut self, count: usize) {
        self.cast_with(count, &Value::Null);
    }

    /// Sends a build by an offer. It goes down without a question, so a zone that has just stopped is sure to be handed it.
    fn build(&mut self, offer: &Value) {
        self.cast_with(1, &offer["blob"]);
    }

    fn cast_with(&mut self, count: usize, blob: &Value) {
        let request = |_| {
            let instance = unique_id();
            boot(&[&instance])
                .spec("blob", blob.clone())
                .with("args.admin_password", format!("password of {instance}"))
                .with("args.injected_files", json!([["/etc/motd", "Grüße\n"]]))
                .with("_context_auth_token", format!("token of {instance}"))
        };
        let requests: Vec<_> = (0..count).map(request).collect();
        self.world.zone.cast(&requests);
        self.sent.extend(requests);
    }

    /// Waits until no more than this many requests lack a result at the root.
    #[track_caller]
    fn await_all_but(&mut self, pending: usize) {
        wait_until("results at the root", || {
            self.world.receive(&mut self.tally);
            self.tally.results.len() + pending >= self.sent.len()
        });
    }

    /// Checks every cast and result so far, and that this many instances have been placed.
    #[track_caller]
    fn audit(&mut self, placed: usize) {
        self.await_all_but(0);
        let mut paths = BTreeMap::new();
        for (site, path) in [
            (&self.europe, &["europe"][..]),
            (&self.east, &["europe", "east"]),
            (&self.west, &["europe", "west"]),
            (&self.asia, &["asia"]),
        ] {
            let mut below = Tally::default();
            site.receive(&mut below);
            assert!(below.results.is_empty(), "only the root publishes results: {below:?}");
            assert!(below.casts.iter().all(|cast| cast.host.starts_with(site.name)), "{below:?}");
            self.tally.casts.extend(below.casts);
            paths.insert(site.name, path);
        }
        assert_eq!(self.tally.audit(SLOTS).values().flatten().count(), placed);
        assert_eq!(self.tally.refusals(), self.sent.len() - placed);
        for placement in self.tally.results.values().flat_map(|result| &result.placements) {
            let zone = placement.host.split('-').next().unwrap();
            assert_eq!(placement.zone.as_deref(), Some(zone));
            assert_eq!(placement.zone_path, paths[zone]);
        }
        for cast in &self.tally.casts {
            let is_its =
                |sent: &&Message| sent.0["args"]["request_spec"]["instance_uuids"][0] == cast.instance();
            let request = &self.sent.iter().find(is_its).expect("a cast has a request").0;
            for field in ["/args/admin_password", "/args/injected_files", "/_context_auth_token"] {
                let [got, sent] =
                    [&cast.body, request].map(|body| body.pointer(field).unwrap_or(&Value::Null));
                assert_eq!(got, sent, "{field}");
            }
        }
    }
}

// One test, since a broker is slow to start.
#[test]
fn a_tree_on_two_brokers_is_filled_exactly_whatever_fails() {
    let far = PrivateBroker::start();
    let mut tree = Tree::start(&far.urls[0]);

    tree.grow();
    tree.cast(70);
    tree.audit(60);
    let refusal = tree.tally.results.values().find_map(|result| result.reason.as_deref()).unwrap();
    assert_mentions(refusal, &["zone europe", "zone east", "zone asia", "zone atlantis"]);

    // The workers of a leaf, and then those of the zone in the middle, die in the midst of a burst.
    let victims: [fn(&mut Tree) -> &mut Site; 2] = [|tree| &mut tree.east, |tree| &mut tree.europe];
    for (round, victim) in victims.into_iter().enumerate() {
        tree.east.grow();
        let offer = select(&tree.world.zone).remove(0);
        [&tree.west, &tree.asia].into_iter().for_each(Site::grow);
        tree.cast(IN_HAND - 1);
        tree.await_all_but(IN_HAND - 2);
        victim(&mut tree).workers.clear();
        tree.build(&offer);
        wait_until("an order that no worker has finished", || {
            victim(&mut tree).zone.unfinished_requests() > 0
        });
        tree.cast(70 - IN_HAND);
        victim(&mut tree).start_workers();
        tree.audit(60 * (round + 2));
    }

    // All the room is in asia when its broker dies. Then room for every request appears elsewhere.
    tree.asia.grow();
    let offer = select(&tree.world.zone).remove(0);
    tree.cast(IN_HAND - 1);
    tree.await_all_but(IN_HAND - 2);
    tree.asia.workers.iter().for_each(|worker| worker.signal("STOP"));
    tree.build(&offer);
    (0..2).for_each(|_| tree.west.grow());
    wait_until("a hand-over that asia has not answered", || {
        let survey = tree.world.zone.call(Message::request("zone_tree", json!({}))).expect("a survey");
        let asia = survey["children"].as_array().unwrap().iter().find(|child| child["name"] == "asia");
        asia.unwrap()["handed"]["waiting"].as_u64() > Some(0)
    });
    far.kill(0);
    tree.asia.workers.iter().for_each(|worker| worker.signal("CONT"));
    tree.cast(ZONE_SLOTS);
    wait_until("the requests that came after the outage began", || {
        tree.world.receive(&mut tree.tally);
        tree.sent
            .iter()
            .rev()
            .take(ZONE_SLOTS)
            .all(|sent| tree.tally.results.contains_key(&sent.request_id()))
    });
    far.revive(0);
    tree.asia.zone.client = Client::connect(&far.urls[0]);
    tree.audit(3 * 60 + IN_HAND + ZONE_SLOTS);
}

fn select(zone: &Zone) -> Vec<Value> {
    wait_for("an offer", || {
        let plan = zone.call(boot(&["any"]).with("method", "select")).expect("a plan");
        plan.as_array().filter(|items| !items.is_empty()).cloned()
    })
}

#[test]
fn a_blob_is_built_once_three_levels_down() {
    let mut tree = Tree::start(&broker::url());
    tree.east.grow();
    let offer = select(&tree.world.zone).remove(0);
    assert_eq!(offer["child_zone"], "europe");
    // Better room appears, so only the blob can lead to east.
    tree.asia.zone.fan_out([report("asia-large", 100 * SLOTS).bytes()]);
    let build = |instance| boot(&[instance]).spec("blob", offer["blob"].clone());

    tree.sent.push(build("first"));
    tree.world.zone.cast(&tree.sent);

    tree.audit(1);
    assert_mentions(&tree.tally.casts[0].host, &["east-"]);
    let replay = tree.world.zone.call(build("second")).unwrap_err();
    assert_mentions(&replay.to_string(), &["InvalidBlob", "built already"]);
}

#[test]
fn a_bad_blob_is_explained_and_its_request_kept() {
    let keyed = |key: &str| {
        Zone::with_settings(&format!("build_plan_encryption_key = '{key}'\n[zones]\nblob_lifetime = 1"))
    };
    let key = unique_id().repeat(2);
    let zones = [keyed(&key), keyed(&key), keyed(&unique_id().repeat(2))];
    let _workers = zones.each_ref().map(Zone::worker);
    let [own, same_key, other_key] = zones.each_ref().map(|zone| {
        zone.report([report("h1", 1)]);
        select(zone)[0]["blob"].as_str().expect("a blob").to_owned()
    });
    let zone = &zones[0];
    let forged: String = own.chars().rev().collect();
    // With no room, the tries that come before it expires do not spend it.
    zone.report([report("h1", 1).running(&["squatter"])]);
    zone.catch_up();
    let build = |blob: &str| boot(&["vm"]).spec("blob", blob);
    wait_until("the blob to expire", || zone.call(build(&own)).unwrap_err().to_string().contains("expired"));
    zone.rejected();

    for (blob, word) in
        [(forged, "forged"), (other_key, "forged"), (same_key, "another zone"), (own, "expired")]
    {
        let failure = zone.call(build(&blob)).unwrap_err();

        assert_mentions(&failure.to_string(), &["InvalidBlob", word]);
        let (rejected, cause) = zone.rejected();
        assert_mentions(&cause, &["blob", word]);
        assert_mentions(str::from_utf8(&rejected.data).unwrap(), &[&blob]);
    }
}

#[test]
fn a_cycle_is_named_and_stops_nothing_that_fits() {
    let (mut upper, mut lower) =
        (Zone::with_settings("zone_name = 'upper'"), Zone::with_settings("zone_name = 'lower'"));
    upper.add_settings(&lower.as_child("lower"));
    lower.add_settings(&upper.as_child("upper"));
    let (_upper_worker, mut lower_worker) = (upper.worker(), lower.worker());
    lower.report([report("h1", 1)]);

    let tally = upper.burst(&[boot(&["a"]), boot(&["b"])]);

    let hosts: Vec<_> =
        tally.results.values().flat_map(|result| &result.placements).map(|p| &p.host).collect();
    assert_eq!(hosts, ["h1"]);
    let refusal = tally.results.values().find_map(|result| result.reason.as_deref()).unwrap();
    assert_mentions(refusal, &["cycle", "zones.children"]);
    lower_worker.logged(&["cycle"]);
}

#[test]
fn a_malformed_answer_is_kept_with_its_cause_and_harms_no_request() {
    let child = Zone::new();
    let parent = Zone::with_settings(&child.as_child("child"));
    let _workers = (child.worker(), parent.worker());
    child.report([report("h1", 1)]);
    let answer = |note: Value| format!(r#"{{"zonecast_post":{note},"message":{}}}"#, boot(&["stray"]).0);
    let cases = [
        ("not an answer".to_owned(), "JSON"),
        (answer(json!({"answer": {"trail": "east"}})), "malformed"),
        (answer(json!({"answer": {"trail": [], "account": {"placements": []}}})), "malformed"),
    ];
    for (body, word) in cases {
        parent.client.publish_all("", &parent.name(".answers"), [body.clone().into_bytes()]);

        let (rejected, cause) = parent.rejected();

        assert_eq!(rejected.data, body.as_bytes());
        assert_mentions(&cause, &[word]);
    }
    assert_eq!(parent.ask(&boot(&["vm"])).result.placements[0].host, "h1");
}

#[test]
fn a_rejected_answer_is_spared_by_drop_all_and_marked_when_it_is_retried() {
    let (zone, _worker) = Zone::serving("");
    let share = json!({"request": [1, 2], "position": 3, "indices": [0], "min_count": 1});
    let trail = json!([{"zone": 1, "address": "above", "child": "east", "share": share}]);
    let note = json!({"answer": {"trail": trail, "account": {}}});
    let members = format!(r#"{{"zonecast_post":{note},"message":{}"#, boot(&["stray"]).0);
    zone.client.publish_all("", &zone.topic, [format!("{members}}}").into_bytes()]);
    let operate = |words: &[&str]| zone.operate(&[&["rejected"], words].concat()).1;
    wait_until("the answer to be rejected", || {
        zone.client.inspect(&zone.name(".rejected.kept")).message_count() == 1
    });

    assert_mentions(&operate(&["list"]), &["run_instance", "hand-over between zones"]);
    assert_mentions(&operate(&["drop", "--all"]), &["Dropped 0 messages", "left a message alone"]);
    assert_mentions(&operate(&["retry", "--all"]), &["Retried 1 message"]);

    // It answers no order, so it comes straight back.
    assert_eq!(zone.rejected().0.data, format!(r#"{members},"resent":true}}"#).as_bytes());
}
