//! Leases on the real clock, with real workers and real agents on the simulated driver.
//!
//! What must be seen to run is booked for an hour, and then cut short, so no window can be missed.

use std::process::Output;

use jiff::Timestamp;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::harness::{Process, Zone, assert_mentions, wait_for, wait_until};
use crate::node;

const SETTINGS: &str = "
ram_allocation_ratio = 1.0
[leases]
suspend_rate = 2048
resume_rate = 2048
scheduling_threshold_factor = 0
max_advance = 4_000_000_000
";

/// As large as a host.
const WHOLE: &str = "--memory 2G";

struct Cloud {
    workers: Vec<Process>,
    events: Process,
    hosts: Vec<Host>,
    zone: Zone,
}

struct Host {
    name: String,
    agent: Process,
    state: TempDir,
}

impl Cloud {
    /// The first worker leads.
    fn new(hosts: usize, workers: usize) -> Self {
        Self::with("", hosts, workers)
    }

    fn with(settings: &str, hosts: usize, workers: usize) -> Self {
        let (zone, mut leader) = Zone::serving(&format!("{SETTINGS}{settings}"));
        let mut events = Process::spawn(&mut zone.command(&["events", "--json"]));
        let host = |_| {
            let (name, state) = (node::host("h"), tempdir().unwrap());
            let agent = node::ready(node::spawn(&zone, &name, state.path(), &[("MEMORY_MB", "2048")]));
            Host { name, agent, state }
        };
        let hosts = (0..hosts).map(host).collect();
        events.logged(&["following the events"]);
        leader.logged(&["now leads the zone"]);
        Self { workers: [leader].into_iter().chain(zone.workers(workers - 1)).collect(), events, hosts, zone }
    }

    fn run(&self, line: &str) -> Output {
        let words: Vec<_> = line.split(' ').chain(["--timeout=90"]).collect();
        self.zone.command(&words).env("TZ", "UTC").output().unwrap()
    }

    /// All that a command prints.
    #[track_caller]
    fn says(&self, code: i32, line: &str) -> String {
        let Output { status, stdout, stderr } = self.run(line);
        let text = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_eq!(status.code(), Some(code), "{line}: {text}");
        text
    }

    #[track_caller]
    fn lease(&self, line: &str) -> Value {
        serde_json::from_str(&self.says(0, &format!("lease {line} --json"))).unwrap()
    }

    /// The host and the state of a lease's instance, as the hypervisors have it.
    fn guest(&self, lease: &Value) -> Option<(usize, Value)> {
        let id = lease["instances"][0]["uuid"].as_str().unwrap();
        let states = self.hosts.iter().map(|host| node::truth(host.state.path(), &host.name, id));
        states.enumerate().find(|(_, state)| !state.is_null())
    }

    /// Returns its host.
    #[track_caller]
    fn wait_for(&self, name: &str, state: &str) -> usize {
        let lease = self.lease(&format!("show {name}"));
        wait_for(&format!("{name} to be {state}"), || self.guest(&lease).filter(|guest| guest.1 == state)).0
    }

    #[track_caller]
    fn wait_gone(&self, name: &str) {
        let lease = self.lease(&format!("show {name}"));
        wait_until(&format!("{name} to be destroyed"), || self.guest(&lease).is_none());
    }

    #[track_caller]
    fn hear(&mut self, kind: &str, name: &str) {
        let id = self.lease(&format!("show {name}"))["id"].to_string();
        self.events.logged(&[&format!("\"{kind}\""), &id]);
    }

    /// With one host, which `first` fills until the time that is returned, when `second` takes over.
    /// `meanwhile` is done before that.
    fn back_to_back(workers: usize, meanwhile: impl Fn(&mut Self)) -> (Self, Timestamp) {
        let make = || {
            let cloud = Self::new(1, workers);
            cloud.lease(&format!("create first {WHOLE} --start now --duration 1h"));
            cloud.wait_for("first", "active");
            cloud
        };
        ahead_of_time(make, |cloud, at| {
            let lines = [
                format!("update first --end {at}"),
                format!("create second {WHOLE} --start {at} --duration 1h"),
            ];
            let outputs = lines.map(|line| cloud.run(&format!("lease {line}")));
            meanwhile(cloud);
            outputs.into()
        })
    }

    #[track_caller]
    fn assert_handed_over(&mut self) {
        self.wait_for("second", "active");
        assert_eq!(self.guest(&self.lease("show first")), None);
        assert_eq!(self.lease("show first")["state"], "done");
        self.hear("lease_ended", "first");
        self.hear("lease_started", "second");
        assert!(!self.hosts[0].agent.log().contains("sent back"), "{}", self.hosts[0].agent.log());
    }
}

/// Arranges something for a time a few seconds ahead. If a slow machine lets that time come too near
/// meanwhile, it begins again with more.
fn ahead_of_time(
    make: impl Fn() -> Cloud,
    arrange: impl Fn(&mut Cloud, Timestamp) -> Vec<Output>,
) -> (Cloud, Timestamp) {
    for lead_s in [5, 15, 45] {
        let mut cloud = make();
        let at = Timestamp::from_second(Timestamp::now().as_second() + lead_s).unwrap();
        let outputs = arrange(&mut cloud, at);
        if Timestamp::now().as_second() + 3 <= at.as_second() {
            outputs.iter().for_each(|output| assert!(output.status.success(), "{output:?}"));
            return (cloud, at);
        }
    }
    panic!("a few commands took over 40 seconds");
}

#[test]
fn a_user_books_changes_and_cancels_leases_in_their_own_time_zone() {
    let cloud = Cloud::new(1, 1);
    let booked =
        cloud.says(0, &format!("lease create exam {WHOLE} --at 2097-03-01T09:00 --for 3h --tz Asia/Tokyo"));
    assert_mentions(&booked, &["reservation", "2097-03-01 09:00 JST", "2097-03-01 12:00 JST"]);

    let rival = format!("lease create rival {WHOLE} --start 2097-03-01T01:00Z --duration 1h");
    assert_mentions(
        &cloud.says(3, &format!("{rival} --tz Asia/Tokyo")),
        &["could start at 2097-03-01 12:00 JST"],
    );
    assert_mentions(
        &cloud.says(3, &format!("{rival} --json")),
        &[r#""could_start_at":"2097-03-01T03:00:00Z""#],
    );

    assert_eq!(cloud.lease("update exam --extend 30m")["end"], "2097-03-01T03:30:00Z");
    assert_eq!(cloud.lease("update exam --shorten 150m")["end"], "2097-03-01T01:00:00Z");
    cloud.says(0, &rival);
    cloud.says(3, "lease update exam --extend 1s");
    assert_eq!(cloud.lease("show exam")["end"], "2097-03-01T01:00:00Z");
    assert_eq!(cloud.lease("update exam --start 2097-03-02")["end"], "2097-03-02T01:00:00Z");

    assert_eq!(cloud.lease("cancel rival")["state"], "cancelled");
    let listed = cloud.says(0, "lease list");
    assert!(listed.contains("2097-03-02 00:00 UTC") && !listed.contains("rival"), "{listed}");
    assert_mentions(&cloud.says(0, "lease list --all"), &["rival", "cancelled"]);
    cloud.says(2, "lease show nothing");
    assert_mentions(&cloud.says(2, "lease create --memory 1G --for 1h --deadline +30m"), &["leaves 30m"]);
    assert_mentions(&cloud.says(2, "lease update exam --start 2001-01-01"), &["is past"]);
    assert_mentions(&cloud.says(2, "lease create --memory 1G --duration 90"), &["with its unit"]);
}

#[test]
fn queued_leases_show_their_expected_starts_and_run_when_room_is_given_up() {
    let cloud = Cloud::new(1, 1);
    for name in ["first", "second", "third"] {
        cloud.lease(&format!("create {name} {WHOLE} --duration 1h"));
    }
    cloud.wait_for("first", "active");
    let (second, third) = (cloud.lease("show second"), cloud.lease("show third"));
    assert_eq!((&third["state"], &third["expected_start"]), (&"queued".into(), &second["end"]));
    assert_mentions(&cloud.says(0, "lease show third"), &["expected start"]);

    cloud.lease("cancel first");

    cloud.wait_for("second", "active");
    cloud.wait_gone("first");
}

#[test]
fn back_to_back_reservations_on_one_host_both_run() {
    let (mut cloud, at) = Cloud::back_to_back(1, |_| ());
    cloud.assert_handed_over();
    assert!(Timestamp::now() >= at, "it started early");
    cloud.hear("lease_ending", "first");
}

#[test]
fn another_worker_takes_over_from_the_one_that_drove_the_leases() {
    let (mut cloud, _) = Cloud::back_to_back(2, |cloud| drop(cloud.workers.remove(0)));
    cloud.workers[0].logged(&["now leads the zone"]);
    cloud.assert_handed_over();
}

#[test]
fn steps_that_were_missed_while_all_workers_were_dead_are_caught_up() {
    let (mut cloud, at) = Cloud::back_to_back(2, |cloud| cloud.workers.clear());
    wait_until("the time to be past", || Timestamp::now().as_second() > at.as_second());

    cloud.workers.push(cloud.zone.worker());

    cloud.assert_handed_over();
}

#[test]
fn a_plain_instance_leaves_the_room_that_a_reservation_will_need() {
    let cloud = Cloud::new(1, 2);
    cloud.lease("create later --memory 1G --start +1d --duration 1h");

    cloud.says(0, "boot beside --memory 1G");
    assert_mentions(&cloud.says(3, "boot instead --memory 1G"), &["lease"]);
    cloud.says(3, &format!("lease create {WHOLE} --start +2d --duration 1h"));

    cloud.lease("cancel later");
    cloud.says(0, "boot instead --memory 1G");
}

/// With a best-effort lease `batch` that a reservation `urgent` has suspended. Returns their host.
fn preempted(settings: &str, hosts: usize) -> (Cloud, usize) {
    let make = || {
        let cloud = Cloud::with(settings, hosts, 1);
        for number in 1..hosts {
            cloud.lease(&format!("create other-{number} {WHOLE} --start now --duration 1d"));
        }
        cloud.lease(&format!("create batch {WHOLE} --duration 1h"));
        cloud.wait_for("batch", "active");
        cloud
    };
    let book = |cloud: &mut Cloud, at| {
        vec![cloud.run(&format!("lease create urgent {WHOLE} --start {at} --for 1h"))]
    };
    let (cloud, _) = ahead_of_time(make, book);
    let host = cloud.wait_for("urgent", "active");
    assert_eq!(cloud.guest(&cloud.lease("show batch")), Some((host, "suspended".into())));
    (cloud, host)
}

#[test]
fn a_reservation_suspends_a_best_effort_lease_which_resumes_after_it() {
    let (mut cloud, host) = preempted("", 1);
    let mut follower = Process::spawn(&mut cloud.zone.command(&["events", "--lease", "batch"]));
    follower.logged(&["following the events"]);

    cloud.lease("cancel urgent");

    assert_eq!(cloud.wait_for("batch", "active"), host);
    cloud.wait_gone("urgent");
    cloud.hear("lease_suspended", "batch");
    follower.logged(&["lease_resumed", "batch ("]);
    assert!(!follower.log().contains("urgent"));
}

#[test]
fn a_suspended_lease_migrates_to_a_host_that_becomes_free() {
    let (cloud, host) = preempted("migration = 'yes'\nimagetransfer_bandwidth = 100000", 2);

    cloud.lease("cancel other-1");

    assert_eq!(cloud.wait_for("batch", "active"), 1 - host);
    cloud.lease("cancel batch");
    cloud.wait_gone("batch");
}

#[test]
fn the_reservations_of_a_host_that_is_declared_down_move_or_fail() {
    let mut cloud = Cloud::new(2, 1);
    let host_of = |lease: &Value| lease["instances"][0]["host"].as_str().unwrap().to_owned();
    let dead = host_of(&cloud.lease(&format!("create narrow {WHOLE} --start +1d --duration 1h")));
    cloud.lease(&format!("create wide {WHOLE} --count 2 --start +2d --duration 1h"));

    cloud.hosts.retain(|host| host.name != dead);
    cloud.says(0, &format!("host down {dead}"));

    cloud.hear("lease_moved", "narrow");
    cloud.hear("lease_failed", "wide");
    assert_eq!(host_of(&cloud.lease("show narrow")), cloud.hosts[0].name);
    assert_mentions(&cloud.says(0, "lease show wide"), &["failed", "host"]);
}

#[test]
fn capacity_boot_and_a_refusal_agree_on_what_a_projects_leases_use() {
    let cloud = Cloud::with("[quota]\ninstances = 2", 1, 1);
    for week in 1..=3 {
        cloud.lease(&format!("create --project p --memory 512M --count 2 --start +{week}w --duration 3h"));
    }

    assert_mentions(&cloud.says(3, "boot vm --project p --memory 512M"), &["uses 2 of its 2 instances"]);
    let refusal = cloud.says(3, "lease create --project p --memory 512M --start +1w --duration 1h --json");
    assert_mentions(&refusal, &["uses 2 of its 2 instances", r#""could_start_at":"2"#]);
    let capacity = cloud.says(0, "capacity --project p --memory 512M --quick");
    assert_mentions(&capacity, &["Room for 0 more", "2/2"]);
}

#[test]
fn a_host_is_drained_of_a_lease_which_then_ends_where_it_went() {
    let cloud = Cloud::new(2, 1);
    cloud.lease(&format!("create class {WHOLE} --start now --duration 1h"));
    let source = cloud.wait_for("class", "active");
    cloud.lease(&format!("create later {WHOLE} --count 2 --start +2h --duration 1h"));

    cloud.says(0, &format!("host drain {}", cloud.hosts[source].name));

    assert_eq!(cloud.wait_for("class", "active"), 1 - source);
    assert_eq!(cloud.lease("show class")["instances"][0]["host"], *cloud.hosts[1 - source].name);
    cloud.lease("cancel class");
    cloud.wait_gone("class");
}

#[test]
fn a_merge_is_refused_until_the_zones_lease_is_out_of_the_way_and_then_keeps_both_sides() {
    let (mut old, folder) = (Cloud::new(1, 1), tempdir().unwrap());
    let file = folder.path().join("zone.state").display().to_string();
    old.lease(&format!("create theirs {WHOLE} --start +1d --duration 2h"));
    old.says(0, &format!("state export {file}"));
    let mut new = Cloud::new(0, 1);
    let Host { name, mut agent, state } = old.hosts.remove(0);
    agent.terminate();
    let agent = node::ready(node::spawn(&new.zone, &name, state.path(), &[("MEMORY_MB", "2048")]));
    new.hosts.push(Host { name, agent, state });
    new.lease(&format!("create ours {WHOLE} --start +1d --duration 2h"));

    assert_mentions(&new.says(2, &format!("state import {file}")), &["1 lease", "--merge"]);
    assert_mentions(&new.says(3, &format!("state import {file} --merge")), &["theirs", "ours", "RAM"]);
    new.lease("update ours --start +2d");
    new.says(0, &format!("state import {file} --merge"));

    assert_mentions(&new.says(0, "lease list"), &["theirs", "ours"]);
}
