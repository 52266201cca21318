//! `host_down` with `evacuate`.

use zonecast_core::zones::{Config, Key};

use super::commands::{by, command};
use super::waiting::queued;
use super::*;

/// A cloud with these instances on `dead`, which lists them. The other hosts come after those have been placed.
pub fn doomed(workers: u64, requests: &[Value], others_mb: &[(&str, i64)]) -> Cloud {
    let mut cloud = Cloud::new(workers, &[("dead", 65536)]);
    cloud.fill_dead_host(requests, others_mb);
    cloud
}

/// Like [`doomed`], with two workers that can seal launch arguments.
fn doomed_with_key(requests: &[Value], others_mb: &[(&str, i64)]) -> Cloud {
    let mut cloud = Cloud::new(2, &[("dead", 65536)]);
    for worker in &mut cloud.workers {
        worker.set_zones(Config { keys: vec![Key([7; 32])], ..Config::default() });
    }
    cloud.fill_dead_host(requests, others_mb);
    cloud
}

impl Cloud {
    fn fill_dead_host(&mut self, requests: &[Value], others_mb: &[(&str, i64)]) {
        requests.iter().for_each(|request| assert_eq!(self.ask(request, false)["error"], json!(null)));
        let ids: Vec<_> =
            self.casts().iter().map(|(_, cast)| cast["args"]["instance"]["uuid"].clone()).collect();
        self.list("dead", 65536, json!(ids));
        others_mb.iter().for_each(|(host, memory_mb)| self.report(host, *memory_mb));
        self.wait(1);
        self.sent.clear();
    }

    fn evacuate(&mut self, host: &str) {
        self.serve(0, &admin("host_down", json!({"host": host, "evacuate": true})), false);
        self.wait(2);
    }

    /// The builds that were cast, as `instance host`.
    pub fn rebuilds(&self) -> Vec<String> {
        let builds = self
            .sent
            .iter()
            .filter(|(to, body)| *to != Destination::Results && body["method"] == "run_instance");
        let words = |it: &Value| format!("{} {}", it["uuid"].as_str().unwrap(), it["host"].as_str().unwrap());
        builds.map(|(_, cast)| words(&cast["args"]["instance"])).collect()
    }

    fn evacuees(&mut self, dry_run: bool) -> Value {
        self.reply_of(admin("get_evacuation", json!({"host": "dead", "dry_run": dry_run})))["instances"]
            .take()
    }

    fn share_storage(&mut self, host: &str, memory_mb: i64, instances: Value) {
        let report = json!({"memory_mb": memory_mb, "memory_mb_used": 0, "instances": instances, "shared_storage": "nfs"});
        self.describe("compute", host, report);
        self.settle();
    }

    fn send_back_last_build(&mut self, host: &str) {
        let (_, cast) = self.sent.iter().rfind(|(_, body)| body["method"] == "run_instance").unwrap();
        let failure = zonecast_core::model::Failure::new(Default::default(), "no luck");
        let back = wire::node::send_back(&cast.to_string(), host, &failure);
        let delivery = self.delivery(back, false, Role::Node(host.into()));
        self.tell(0, delivery);
        self.wait(1);
    }
}

fn column<'a>(rows: &'a Value, key: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_str().unwrap_or("-")).collect()
}

fn ranked(instance: &str, memory_mb: i64, priority: i32) -> Value {
    let request = filtered(run_instance(&[instance], memory_mb), json!({"zonecast_priority": priority}));
    with(request, "_context_is_admin", json!(true))
}

#[test]
fn an_instance_is_built_again_as_it_was_asked_for_whatever_its_quota() {
    let properties = json!({"project_id": "ours", "display_name": "web", "key_data": "ssh-ed25519 AAAA"});
    let request =
        in_spec(in_group(run_instance(&["a"], 2048), "anti-affinity"), "instance_properties", properties);
    let request = in_flavor(request, "extra_specs", json!({"trait:CUSTOM_FAST": "forbidden"}));
    let mut cloud = doomed_with_key(&[request], &[("slow", 4096)]).under(json!({"quota": {"ram": 1}}));
    let fast = json!({"memory_mb": 65536, "memory_mb_used": 0, "traits": ["CUSTOM_FAST"]});
    cloud.describe("compute", "fast", fast);
    let spec = cloud.workers[0].view().kept_spec("a").cloned();

    cloud.evacuate("dead");

    assert_eq!(
        (cloud.rebuilds(), cloud.workers[1].view().kept_spec("a")),
        (vec!["a slow".into()], spec.as_ref())
    );
    let args = &cloud.casts()[0].1["args"];
    let sent = ["project_id", "display_name", "key_data"].map(|key| args["instance"][key].as_str().unwrap());
    assert_eq!(sent, ["ours", "web", "ssh-ed25519 AAAA"]);
    assert_eq!(args["filter_properties"]["zonecast_evacuation"], json!({"from": "dead"}));
    assert!(cloud.events.iter().any(|(_, it)| it.kind == "evacuating" && it.host.as_deref() == Some("dead")));
    assert_eq!(column(&cloud.evacuees(false), "state"), ["building"]);
    cloud.list("slow", 4096, json!(["a"]));
    assert_eq!(column(&cloud.evacuees(false), "state"), ["built"]);
}

#[test]
fn the_highest_priority_goes_first_and_the_rest_wait_for_as_long_as_it_takes() {
    let requests = [ranked("low", 2048, -1), ranked("plain", 2048, 0), ranked("high", 2048, 5)];
    let mut cloud = doomed(2, &requests, &[("h", 2048)]);
    let before = cloud.workers[0].ledger().unpublished().end();
    let rehearsed = cloud.evacuees(true);
    assert_eq!((cloud.used_mb(["dead"]), cloud.workers[0].ledger().unpublished().end()), ([6144], before));

    cloud.evacuate("dead");
    let rows = cloud.evacuees(false);
    assert_eq!(
        (column(&rows, "id"), column(&rows, "host")),
        (vec!["high", "plain", "low"], vec!["h", "-", "-"])
    );
    assert_eq!(column(&rehearsed, "host"), column(&rows, "host"));
    assert!(column(&rows, "reason")[1..].iter().all(|reason| reason.contains("short of RAM")), "{rows}");

    cloud.restart_from_snapshot(0);
    cloud.wait(70);
    cloud.evacuate("dead");
    cloud.report("k", 2048);
    cloud.wait(2);
    assert_eq!(cloud.rebuilds(), ["high h", "plain k"]);
}

#[test]
fn an_evacuee_takes_room_that_is_kept_for_a_request_that_waits() {
    let mut cloud = doomed(1, &[run_instance(&["a"], 1024)], &[("h", 4096)]);
    let only_h = |request| filtered(request, json!({"ignore_hosts": ["dead"]}));
    cloud.ask(&only_h(run_instance(&["b"], 2048)), false);
    assert_eq!(
        cloud.ask(&queued(only_h(run_instance(&["large"], 4096)), 50, 9), false)["waiting"][0],
        "large"
    );
    cloud.evacuate("dead");
    assert_eq!(cloud.rebuilds(), ["b h", "a h"]);
}

#[test]
fn it_may_follow_a_plain_host_down_and_brings_back_nothing_deleted_or_lost_long_ago() {
    let mut cloud = doomed(1, &[run_instance(&["old"], 512)], &[]);
    cloud.serve(0, &admin("host_down", json!({"host": "dead"})), false);
    cloud.report("dead", 65536);
    let requests = ["kept", "deleted"].map(|id| by("ours", run_instance(&[id], 512)));
    cloud.fill_dead_host(&requests, &[("h", 4096)]);
    cloud.serve(0, &admin("host_down", json!({"host": "dead"})), false);
    assert_eq!(cloud.ask(&by("theirs", command("delete", "kept")), false)["error"], "InstanceNotFound");
    assert_eq!(cloud.ask(&by("ours", command("delete", "deleted")), false)["error"], json!(null));

    (0..2).for_each(|_| cloud.evacuate("dead"));

    assert_eq!(cloud.rebuilds(), ["kept h"]);
    assert!(cloud.workers[0].ledger().failed_instance("old").is_some());
}

#[test]
fn a_delete_ends_the_wait_of_an_evacuee_for_good() {
    let mut cloud = doomed(1, &[by("ours", run_instance(&["a"], 2048))], &[]);
    cloud.evacuate("dead");
    assert_eq!(column(&cloud.evacuees(false), "state"), ["waiting"]);
    assert_eq!(cloud.ask(&by("ours", command("delete", "a")), false)["error"], json!(null));
    cloud.report("h", 4096);
    cloud.evacuate("dead");
    assert_eq!((cloud.rebuilds().len(), cloud.evacuees(false)), (0, json!([])));
    assert!(cloud.workers[0].ledger().is_superseded("a", "dead"));
}

#[test]
fn secrets_are_kept_only_sealed_and_are_otherwise_said_to_be_missing() {
    for has_key in [true, false] {
        let mut cloud = Cloud::new(1, &[("dead", 65536)]);
        let keys = if has_key { vec![Key([7; 32])] } else { Vec::new() };
        cloud.workers[0].set_zones(Config { keys, ..Config::default() });
        let properties = json!({"user_data": "aHVudGVyMg==", "key_data": "public", "hostname": "web"});
        let request = in_spec(run_instance(&["a"], 512), "instance_properties", properties);
        cloud.fill_dead_host(&[request], &[("h", 4096)]);
        let missing = cloud.evacuees(true)[0]["missing"].take();
        cloud.serve(0, &admin("host_down", json!({"host": "dead"})), false);
        cloud.wait(59);
        cloud.report("h", 4096);
        cloud.evacuate("dead");

        let instance = &cloud.casts()[0].1["args"]["instance"];
        let expected = match has_key {
            true => json!(["aHVudGVyMg==", "public", "web", null]),
            false => json!([null, null, "web", ["user_data", "key_data"]]),
        };
        assert_eq!(
            json!([instance["user_data"], instance["key_data"], instance["hostname"], missing]),
            expected
        );
        assert!(
            cloud.journal.iter().all(|entry| !str::from_utf8(&entry.body).unwrap().contains("aHVudGVyMg"))
        );

        cloud.serve(
            0,
            &admin("release_instance", json!({"instance_uuid": "a", "position": "999999"})),
            false,
        );
        assert!(cloud.workers[0].ledger().launch_of("a").is_some());
        cloud.wait(60);
        assert_eq!(cloud.workers[0].ledger().launch_of("a"), None);
    }
}

#[test]
fn a_guest_on_shared_storage_goes_only_where_its_disk_is_even_if_that_host_dies_too() {
    let mut cloud = doomed(1, &[run_instance(&["a"], 2048)], &[("local", 65536)]);
    cloud.share_storage("dead", 65536, json!([{"uuid": "a", "state": "stopped"}]));
    cloud.share_storage("h", 8192, json!([]));
    cloud.share_storage("k", 4096, json!([]));
    assert_eq!(column(&cloud.evacuees(true), "starts_from"), ["own_disk"]);
    ["dead", "h"].into_iter().for_each(|host| cloud.evacuate(host));

    assert_eq!(cloud.rebuilds(), ["a h", "a k"]);
    let evacuation = &cloud.casts()[1].1["args"]["filter_properties"]["zonecast_evacuation"];
    assert_eq!(*evacuation, json!({"from": "h", "storage": "nfs", "stopped": true}));
}

#[test]
fn those_that_must_share_a_host_go_where_all_fit() {
    let member = |id, memory_mb| in_group(run_instance(&[id], memory_mb), "affinity");
    let follower = filtered(run_instance(&["b"], 1024), json!({"scheduler_hints": {"same_host": ["a"]}}));
    let leader = filtered(run_instance(&["b"], 3072), json!({"scheduler_hints": {"same_host": ["a"]}}));
    let cases = [
        [member("a", 3072), member("b", 1024)],
        [run_instance(&["a"], 3072), follower],
        [run_instance(&["a"], 1024), leader],
    ];
    for requests in cases {
        let filters = ["ServerGroupAffinityFilter", "SameHostFilter"];
        let packing =
            json!({"filter_scheduler": {"enabled_filters": filters, "ram_weight_multiplier": -1.0}});
        let mut cloud = Cloud::new(1, &[("dead", 65536)]).under(packing);
        cloud.fill_dead_host(&requests, &[("small", 3072)]);
        cloud.evacuate("dead");
        assert!(
            cloud.evacuees(false)[0]["reason"].as_str().unwrap().contains("2 instances must share a host")
        );
        cloud.report("wide", 4096);
        cloud.wait(2);
        assert_eq!(cloud.used_mb(["small", "wide"]), [0, 4096]);
    }
}

#[test]
fn a_host_that_returns_may_not_run_what_waits_until_that_is_placed_on_it() {
    let mut cloud = doomed(1, &[run_instance(&["a"], 2048)], &[]);
    cloud.evacuate("dead");
    cloud.list("dead", 1024, json!(["a"]));
    cloud.wait(2);
    assert_eq!((cloud.permit("dead", "a").0, cloud.workers[0].status().waiting), (json!("denied"), 1));
    cloud.report("dead", 65536);
    cloud.wait(2);
    assert_eq!(cloud.rebuilds(), ["a dead"]);
    assert!(!cloud.workers[0].ledger().is_superseded("a", "dead"));
}

#[test]
fn an_evacuee_that_hosts_have_failed_waits_for_another_and_a_repeat_tries_them_again() {
    let mut cloud = doomed(1, &[ranked("a", 2048, 3)], &[("h", 8192), ("k", 4096)]);
    let spec = cloud.workers[0].view().kept_spec("a").cloned();
    cloud.evacuate("dead");
    cloud.send_back_last_build("h");
    assert_eq!(cloud.workers[0].view().kept_spec("a"), spec.as_ref());
    cloud.send_back_last_build("k");
    cloud.wait(2);
    let rows = cloud.evacuees(false);
    assert_eq!((column(&rows, "state"), column(&rows, "reason")), (vec!["failed"], vec!["no luck"]));
    assert_eq!((cloud.rebuilds().len(), cloud.workers[0].status().waiting), (2, 1));

    cloud.evacuate("dead");
    assert_eq!(cloud.rebuilds(), ["a h", "a k", "a h"]);
}

#[test]
fn an_evacuee_that_a_host_has_failed_still_needs_its_cell() {
    let mut cloud = Cloud::new(1, &[]);
    let describe = |cloud: &mut Cloud, host, instances: Value| {
        let cell = json!({"id": 0, "cpuset": [0], "pcpuset": [1], "memory": 4096});
        let report = json!({"memory_mb": 4096, "numa_topology": {"cells": [cell]}, "instances": instances});
        cloud.describe("compute", host, report);
        cloud.settle();
    };
    describe(&mut cloud, "dead", json!([]));
    let mut request = run_instance(&["a"], 2048);
    request["args"]["request_spec"]["instance_type"] =
        json!({"memory_mb": 2048, "vcpus": 1, "extra_specs": {"hw:cpu_policy": "dedicated"}});
    assert_eq!(cloud.ask(&request, false)["reason"], json!(null));
    describe(&mut cloud, "dead", json!(["a"]));
    describe(&mut cloud, "h", json!([]));
    cloud.evacuate("dead");
    cloud.send_back_last_build("h");
    assert_eq!(cloud.workers[0].status().waiting, 1);

    describe(&mut cloud, "k", json!([]));
    cloud.wait(2);
    assert_eq!(cloud.rebuilds().last().unwrap(), "a k");
    assert!(cloud.casts().last().unwrap().1["zonecast_assignment"].is_object());
}

#[test]
fn an_evacuee_that_three_hosts_have_failed_waits_for_its_own_and_is_given_up_only_if_that_fails_too() {
    let others = [("h", 8192), ("k", 6144), ("l", 4096), ("m", 2048)];
    let mut cloud = doomed(1, &[run_instance(&["a"], 2048)], &others);
    cloud.evacuate("dead");
    ["h", "k", "l"].into_iter().for_each(|host| cloud.send_back_last_build(host));
    cloud.wait(2);
    assert_eq!(cloud.rebuilds().len(), 3);
    let is_given_up = |cloud: &Cloud| cloud.events.iter().any(|(_, it)| it.kind == "given_up");
    assert!(!is_given_up(&cloud));

    cloud.report("dead", 65536);
    cloud.wait(2);
    assert_eq!(cloud.rebuilds()[3..], ["a dead"]);
    cloud.send_back_last_build("dead");
    cloud.wait(2);
    assert!(is_given_up(&cloud) && cloud.workers[0].status().waiting == 0);
}

#[test]
fn an_evacuee_whose_cast_comes_back_waits_and_tries_that_host_again_later() {
    let mut cloud = doomed(1, &[run_instance(&["a"], 2048)], &[("h", 8192)]);
    cloud.without_queue = vec!["h"];
    cloud.evacuate("dead");
    assert_eq!(column(&cloud.evacuees(false), "state"), ["failed"]);
    cloud.without_queue.clear();
    let mut used_mb_after = |minutes| {
        (0..2 * minutes).for_each(|_| (cloud.report("h", 8192), cloud.wait(30)).1);
        cloud.used_mb(["h"])
    };
    assert_eq!([used_mb_after(9), used_mb_after(2)], [[0], [2048]]);
}

#[test]
fn an_evacuee_that_vanishes_is_built_once_more_even_if_its_host_then_sends_it_back() {
    let mut cloud = doomed(1, &[run_instance(&["a"], 2048)], &[("h", 8192), ("k", 4096), ("l", 2048)]);
    cloud.evacuate("dead");
    let failure = zonecast_core::model::Failure::unexplained();
    let back = wire::node::send_back(&cloud.casts()[0].1.to_string(), "h", &failure);
    cloud.list("h", 8192, json!([{"uuid": "a", "state": "building"}]));
    cloud.list("h", 8192, json!([]));
    cloud.wait(2);
    assert_eq!(cloud.ask(&serde_json::from_str(&back).unwrap(), false)["error"], "InstanceExists");
    assert_eq!((cloud.rebuilds(), cloud.used_mb(["k", "l"])), (vec!["a h".into(), "a k".into()], [2048, 0]));
}

#[test]
fn instances_tied_by_same_host_follow_each_other_so_that_no_other_takes_their_room() {
    let beside = filtered(run_instance(&["b"], 1024), json!({"scheduler_hints": {"same_host": ["a"]}}));
    let requests = [run_instance(&["a"], 3072), beside, run_instance(&["c"], 2048)];
    let settings = json!({"filter_scheduler": {"enabled_filters": ["SameHostFilter"]}});
    let mut cloud = Cloud::new(1, &[("dead", 65536)]).under(settings);
    cloud.fill_dead_host(&requests, &[("h", 5120)]);
    cloud.evacuate("dead");
    assert_eq!(cloud.rebuilds(), ["a h", "b h"]);
}

#[test]
fn one_attempt_tells_what_all_like_evacuees_lack() {
    let ids: Vec<_> = (0..40).map(|n| format!("vm{n}")).collect();
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    let mut cloud = doomed(1, &[run_instance(&ids, 1024)], &[("h", 512)]);
    let before = cloud.journal.len();
    cloud.evacuate("dead");
    assert_eq!(column(&cloud.evacuees(false), "state"), ["waiting"; 40]);
    assert!(cloud.journal.len() - before < 20);
}

#[test]
fn many_kinds_of_evacuee_that_wait_do_not_stop_the_queue() {
    let requests: Vec<_> = (0..33).map(|n| run_instance(&[&format!("vm{n}")], 1500 + n)).collect();
    let mut cloud = doomed(1, &requests, &[("small", 1024)]);
    cloud.evacuate("dead");
    cloud.ask(&queued(run_instance(&["late"], 512), 50, 0), false);
    cloud.wait(3);
    assert_eq!(cloud.rebuilds(), ["late small"]);
}

#[test]
fn a_guest_that_its_host_was_yet_to_start_is_started() {
    let mut cloud = doomed(1, &[run_instance(&["a"], 2048)], &[("h", 4096)]);
    let listed = json!([{"uuid": "a", "state": "stopped"}]);
    let report = json!({"memory_mb": 65536, "memory_mb_used": 0, "instances": listed, "to_start": ["a"]});
    cloud.describe("compute", "dead", report);
    cloud.evacuate("dead");
    assert_eq!(
        cloud.casts()[0].1["args"]["filter_properties"]["zonecast_evacuation"],
        json!({"from": "dead"})
    );
}

#[test]
fn a_build_that_the_dead_host_had_sent_back_is_not_placed_a_second_time() {
    let mut cloud = Cloud::new(1, &[("dead", 65536), ("h", 4096)]);
    cloud.ask(&by("ours", run_instance(&["a"], 2048)), false);
    let failure = zonecast_core::model::Failure::unexplained();
    let back = wire::node::send_back(&cloud.casts()[0].1.to_string(), "dead", &failure);
    cloud.evacuate("dead");
    cloud.serve(0, &admin("release_instance", json!({"instance_uuid": "a", "position": "999999"})), false);
    assert_eq!(cloud.ask(&serde_json::from_str(&back).unwrap(), false)["error"], "InstanceExists");
    assert_eq!((cloud.rebuilds(), cloud.used_mb(["h"])), (vec!["a dead".into(), "a h".into()], [0]));
}

#[test]
fn what_was_adopted_is_built_again_only_if_enough_is_known_of_it() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.list("dead", 65536, json!(["bare", {"uuid": "sized", "memory_mb": 512}]));
    cloud.settle();
    let reasons = [
        "its host never said what size it is",
        "its image is not known, and its disk is not on shared storage",
    ];
    assert_eq!(column(&cloud.evacuees(true), "reason"), reasons);

    cloud.share_storage("dead", 65536, json!([{"uuid": "sized", "memory_mb": 512}]));
    cloud.share_storage("h", 4096, json!([]));
    cloud.evacuate("dead");
    assert_eq!((cloud.rebuilds(), cloud.used_mb(["h"])), (vec!["sized h".into()], [512]));
}

#[test]
fn an_evacuation_outlasts_the_journal() {
    let request = in_spec(run_instance(&["a"], 2048), "instance_properties", json!({"key_data": "public"}));
    let mut cloud = doomed_with_key(&[request], &[]);
    cloud.evacuate("dead");
    cloud.lose_journal();
    cloud.wait(6);
    cloud.report("h", 4096);
    cloud.wait(2);
    assert_eq!((cloud.workers[0].ledger().epoch(), cloud.rebuilds()), (1, vec!["a h".into()]));
    assert_eq!(cloud.casts()[0].1["args"]["instance"]["key_data"], "public");
}

#[test]
fn no_caller_can_pass_a_build_off_as_an_evacuation() {
    let request =
        filtered(run_instance(&["a"], 512), json!({"zonecast_evacuation": {"from": "h", "storage": "nfs"}}));
    assert!(Cloud::new(1, &[("h", 4096)]).rejection_of(&request).contains("zonecast_evacuation"));
}
