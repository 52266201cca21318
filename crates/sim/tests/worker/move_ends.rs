//! How a move ends, whatever its hosts do, and resizes in place.

use zonecast_core::ledger::MoveState::{self, *};

use super::commands::{by, command};
use super::moves::{migrate, resize};
use super::*;

/// The instance `a` of the project `ours` has 2048 MB on `s`. Each of `s` and `d` has 8192 MB.
struct Pair {
    cloud: Cloud,
    confirms_moves: bool,
}

impl Pair {
    fn new(confirms_moves: bool) -> Self {
        let mut pair = Self { cloud: Cloud::new(2, &[("s", 8192)]), confirms_moves };
        pair.cloud.ask(&by("ours", run_instance(&["a"], 2048)), false);
        pair.report("s", &["a"], 0);
        pair.report("d", &[], 0);
        pair.cloud.sent.clear();
        pair
    }

    /// With a live migration that both hosts have asked to begin.
    fn sending() -> Self {
        let mut pair = Self::new(true);
        pair.ask(migrate("a", None));
        assert_eq!(pair.begin("s", true), ["d prepare_move"]);
        assert_eq!((pair.begin("d", true), pair.state()), (vec!["s start_move".into()], Sending));
        pair
    }

    fn report(&mut self, host: &str, instances: &[&str], num_io_ops: u32) {
        let report = json!({
            "memory_mb": 8192, "memory_mb_used": 0, "instances": instances, "num_io_ops": num_io_ops,
            "confirms_moves": self.confirms_moves,
        });
        self.cloud.describe("compute", host, report);
        self.cloud.settle();
    }

    /// Lets time pass, while these hosts report what they list and their operations.
    fn pass(&mut self, seconds: u32, reports: &[(&str, &[&str], u32)]) {
        for _ in 0..seconds / 20 {
            self.cloud.wait(20);
            reports.iter().for_each(|(host, instances, ops)| self.report(host, instances, *ops));
        }
        self.cloud.wait(2);
    }

    fn ask(&mut self, message: Value) -> Value {
        self.cloud.ask(&by("ours", message), false)
    }

    /// The reply to an admin's call, which may take some seconds.
    fn call(&mut self, method: &str, args: Value, meanwhile: impl FnOnce(&mut Self)) -> Value {
        let id = format!("{method} {}", self.cloud.last_tag);
        self.cloud.serve(
            0,
            &with(with(admin(method, args), "_msg_id", json!(id)), "_timeout", json!(null)),
            false,
        );
        meanwhile(self);
        self.cloud.wait(6);
        let is_reply = |(to, _): &&(Destination, Value)| matches!(to, Destination::Reply { .. });
        self.cloud.sent.iter().rfind(is_reply).unwrap().1.clone()
    }

    fn cancel(&mut self) -> Value {
        self.call("cancel_move", json!({"instance_uuid": "a"}), |_| ())["failure"].take()
    }

    fn ledger(&self) -> &Ledger {
        self.cloud.workers[0].ledger()
    }

    fn state(&self) -> MoveState {
        self.ledger().moves().latest("a").unwrap().state
    }

    fn reason(&self) -> String {
        self.ledger().moves().latest("a").unwrap().failure.as_ref().unwrap().to_string()
    }

    fn used_mb(&self) -> [i64; 2] {
        self.cloud.used_mb(["s", "d"])
    }

    /// The casts to hosts since the last look, such as `s stop_move`, without repeats.
    fn casts(&mut self) -> Vec<String> {
        let cast = |(to, body): &(Destination, Value)| match to {
            Destination::Host { host, .. } => Some(format!("{host} {}", body["method"].as_str()?)),
            _ => None,
        };
        let mut casts: Vec<_> = self.cloud.sent.iter().filter_map(cast).collect();
        self.cloud.sent.retain(|(to, _)| !matches!(to, Destination::Host { .. }));
        casts.dedup();
        casts
    }

    fn say(&mut self, host: &str, method: &str, mut args: Value) -> Vec<String> {
        self.casts();
        let position = self.ledger().moves().latest("a").unwrap().position;
        (args["instance_uuid"], args["host"], args["position"]) = (json!("a"), json!(host), json!(position));
        let delivery = self.cloud.delivery(call(method, args), false, Role::Node(host.into()));
        self.cloud.tell(1, delivery);
        self.cloud.settle();
        self.casts()
    }

    fn begin(&mut self, host: &str, live: bool) -> Vec<String> {
        self.say(host, "begin_move", json!({"live": live, "copy_disks": true}))
    }

    /// Deletes `a`, and returns the position of the casts.
    fn delete(&mut self) -> Value {
        assert_eq!(self.ask(command("delete", "a"))["error"], json!(null));
        assert_eq!(self.casts(), ["s terminate_instance", "d terminate_instance"]);
        json!(self.ledger().deleted_at("a", "d").unwrap())
    }

    fn confirm_delete(&mut self, host: &str, position: &Value) {
        let args = json!({"instance_uuid": "a", "host": host, "position": position});
        self.cloud.serve(0, &json!({"method": "instance_deleted", "args": args}), false);
    }

    fn tell(&mut self, host: &str, step: Value) {
        self.say(host, "report_move", json!({"step": step}));
    }
}

fn stay() -> Value {
    json!({"stay": {"failure": {"class": "driver_error", "message": "vg7 is full"}}})
}

fn kept(memory_mb: i64) -> Value {
    let failure = json!({"class": "driver_error", "message": "vg7 is full"});
    json!({"finish": {"kept_size": {"memory_mb": memory_mb}, "failure": failure}})
}

#[test]
fn a_failed_migration_ends_on_its_sources_word_alone_and_a_tenant_sees_only_the_class() {
    let mut pair = Pair::sending();
    pair.tell("d", stay());
    pair.tell("s", json!("miss"));
    assert_eq!(
        pair.cloud.ask(&call("release_instance", json!({"instance_uuid": "a", "host": "d"})), false)["error"],
        "InstanceNotFound"
    );
    assert_eq!((pair.state(), pair.used_mb()), (Sending, [2048, 2048]));

    pair.tell("s", stay());

    assert_eq!((pair.state(), pair.used_mb(), &*pair.reason()), (Failed, [2048, 0], "vg7 is full"));
    pair.cloud.sent.clear();
    pair.cloud.serve(0, &with(command("get", "a"), "_msg_id", json!("m")), false);
    let shown = &pair.cloud.sent[0].1["result"]["server"]["last_move"];
    assert_eq!(shown["failure"]["class"], "driver_error");
    assert!(!shown.to_string().contains("vg7"), "{shown}");
}

#[test]
fn a_list_from_before_its_host_heard_of_a_move_does_not_end_that_move() {
    let mut pair = Pair::sending();
    let position = pair.ledger().moves().latest("a").unwrap().position;
    for (heard, state) in [(position - 1, Sending), (position, Done)] {
        let report = json!({"memory_mb": 8192, "instances": ["a"], "confirms_moves": true, "zonecast_position": heard});
        pair.cloud.describe("compute", "d", report);
        pair.cloud.settle();
        assert_eq!(pair.state(), state);
    }
}

#[test]
fn a_move_that_has_not_begun_ends_without_its_hosts_and_then_cannot_begin() {
    type Case = (&'static str, fn(&mut Pair));
    let cases: [Case; 5] = [
        ("cancelled", |pair| assert_eq!(pair.cancel(), json!(null))),
        ("its host went down", |pair| pair.pass(80, &[("d", &[], 0)])),
        ("its destination went down", |pair| pair.pass(80, &[("s", &["a"], 0)])),
        ("did not begin", |pair| pair.pass(200, &[("s", &["a"], 0), ("d", &[], 0)])),
        ("no room", |pair| pair.tell("d", json!({"cancel": {"failure": {"message": "no room"}}}))),
    ];
    for (words, befall) in cases {
        let mut pair = Pair::new(true);
        pair.ask(migrate("a", None));
        assert_eq!((pair.state(), pair.used_mb()), (Requested, [2048, 2048]));
        befall(&mut pair);
        assert_eq!((pair.state(), pair.used_mb()), (Failed, [2048, 0]), "{words}");
        assert!(pair.reason().contains(words), "{}", pair.reason());
        assert_eq!([pair.begin("s", true), pair.begin("d", true)], [[""; 0]; 2]);
    }
}

#[test]
fn a_move_that_has_begun_keeps_both_rooms_until_its_source_has_stopped() {
    let cases: [fn(&mut Pair); 5] = [
        |pair| assert_eq!(pair.cancel(), json!(null)),
        |pair| _ = pair.call("release_instance", json!({"instance_uuid": "a", "host": "d"}), |_| ()),
        |pair| pair.pass(80, &[("s", &["a"], 1)]),
        |pair| pair.pass(200, &[("s", &["a"], 0), ("d", &[], 0)]),
        |pair| pair.pass(3620, &[("s", &["a"], 1), ("d", &[], 0)]),
    ];
    for (row, befall) in cases.into_iter().enumerate() {
        let mut pair = Pair::sending();
        befall(&mut pair);
        assert_eq!((pair.state(), pair.used_mb()), (Cancelling, [2048, 2048]), "row {row}");
        assert_eq!(pair.casts(), ["s stop_move"]);
        pair.cloud.restart_from_snapshot(0);
        pair.cloud.wait(11);
        assert_eq!(pair.casts(), ["s stop_move"], "the question is repeated");
        pair.tell("s", stay());
        assert_eq!((pair.state(), pair.used_mb()), (Failed, [2048, 0]), "row {row}");
    }
}

#[test]
fn a_cancel_that_comes_too_late_leaves_the_instance_on_its_destination() {
    let mut pair = Pair::sending();
    pair.cancel();
    pair.report("s", &[], 0);
    assert!(pair.cancel().to_string().contains("too late"));
    pair.report("d", &["a"], 0);
    assert_eq!((pair.state(), pair.used_mb()), (Done, [0, 2048]));
    assert!(pair.cancel().to_string().contains("not moving"));
}

#[test]
fn host_down_lists_a_moving_instance_once_the_other_end_has_spoken() {
    type Case = (&'static str, fn(&mut Pair), &'static str, [i64; 2]);
    let cases: [Case; 6] = [
        // the host that is down, what the other does, the list that has the instance, the room in use
        ("s", |pair| pair.tell("d", json!("miss")), "lost", [0, 0]),
        ("s", |pair| pair.report("d", &["a"], 0), "", [0, 2048]),
        ("s", |_| (), "undecided", [0, 2048]),
        ("d", |pair| pair.tell("s", stay()), "", [2048, 0]),
        ("d", |pair| pair.report("s", &[], 0), "lost", [0, 0]),
        ("d", |_| (), "undecided", [2048, 0]),
    ];
    for (row, (host, answer, list, used_mb)) in cases.into_iter().enumerate() {
        let mut pair = Pair::sending();
        let reply = pair.call("host_down", json!({"host": host}), |pair| {
            pair.cloud.wait(2);
            assert_eq!(pair.casts(), [if host == "s" { "d find_instance" } else { "s stop_move" }]);
            answer(pair);
        });
        let has = |key: &&str| reply["result"][key] == json!(["a"]);
        assert_eq!(
            (["lost", "undecided"].into_iter().filter(has).collect::<String>(), pair.used_mb()),
            (list.into(), used_mb),
            "row {row}"
        );
        assert_eq!(pair.state().is_under_way(), list == "undecided", "row {row}");
        assert_eq!(pair.ledger().failed_instance("a").is_some(), list == "lost", "row {row}");
    }
}

#[test]
fn a_source_that_never_listed_its_guest_can_say_that_it_has_left() {
    let mut pair = Pair { cloud: Cloud::new(2, &[("s", 8192)]), confirms_moves: true };
    pair.report("s", &[], 0);
    pair.cloud.ask(&by("ours", run_instance(&["a"], 2048)), false);
    pair.report("d", &[], 0);
    pair.ask(migrate("a", None));
    ["s", "d"].into_iter().for_each(|host| _ = pair.begin(host, true));
    pair.call("host_down", json!({"host": "d"}), |_| ());
    assert_eq!((pair.state(), pair.used_mb()), (DestinationDown, [2048, 0]));

    pair.say("s", "instance_deleted", json!({}));

    assert_eq!((pair.state(), pair.used_mb()), (Failed, [0, 0]));
}

#[test]
fn host_down_lists_an_instance_though_a_late_report_of_its_last_host_has_it() {
    let mut pair = Pair::sending();
    pair.report("d", &["a"], 0);
    pair.report("s", &["a"], 1);
    assert_eq!((pair.state(), pair.ledger().view().homes("a").count()), (Done, 2));

    let reply = pair.call("host_down", json!({"host": "d"}), |_| ());

    assert_eq!(reply["result"]["lost"], json!(["a"]));
}

#[test]
fn host_down_ends_a_move_that_has_not_begun_at_once() {
    for (host, lost, used_mb) in [("s", json!(["a"]), [0, 0]), ("d", json!([]), [2048, 0])] {
        let mut pair = Pair::new(true);
        pair.ask(migrate("a", None));
        let reply = pair.call("host_down", json!({"host": host}), |pair| assert_eq!(pair.state(), Failed));
        assert_eq!((&reply["result"]["lost"], pair.used_mb()), (&lost, used_mb));
    }
}

#[test]
fn a_guest_that_left_and_never_came_is_sought_and_then_lost() {
    let mut pair = Pair::sending();
    pair.pass(220, &[("s", &[], 0), ("d", &[], 0)]);
    assert_eq!(
        (pair.state(), pair.casts(), pair.used_mb()),
        (Departed, vec!["d find_instance".into()], [0, 2048])
    );
    pair.tell("d", json!("miss"));
    assert_eq!((pair.state(), pair.used_mb()), (Failed, [0, 0]));
}

#[test]
fn the_move_of_a_node_that_confirms_none_lapses_only_once_that_node_has_been_there_and_is_idle() {
    let mut pair = Pair::new(false);
    pair.ask(migrate("a", None));
    assert!(pair.cancel().to_string().contains("cannot cancel"));
    pair.cloud.wait(3700);
    pair.pass(40, &[("s", &["a"], 0)]);
    pair.pass(3620, &[("s", &["a"], 1)]);
    assert_eq!(
        (pair.state(), pair.used_mb(), pair.casts()),
        (Sending, [2048, 2048], vec!["s live_migration".into()])
    );
    pair.pass(20, &[("s", &["a"], 0)]);
    assert_eq!((pair.state(), pair.used_mb()), (Failed, [2048, 0]));
}

#[test]
fn a_destination_that_cannot_be_asked_has_settle_time_to_list_the_guest_of_a_dead_source() {
    let mut pair = Pair::new(false);
    pair.ask(migrate("a", None));
    assert_eq!(pair.call("host_down", json!({"host": "s"}), |_| ())["result"]["undecided"], json!(["a"]));
    pair.cloud.ask(&call("release_instance", json!({"instance_uuid": "a", "host": "d"})), false);
    pair.pass(160, &[("d", &[], 0)]);
    assert_eq!(pair.used_mb(), [0, 2048]);
    pair.pass(40, &[("d", &[], 0)]);
    assert_eq!((pair.state(), pair.used_mb()), (Failed, [0, 0]));
}

#[test]
fn a_command_is_refused_during_a_move_even_if_it_was_planned_before() {
    let mut pair = Pair::new(true);
    pair.cloud.deliver(0, &by("ours", migrate("a", None)), true);
    pair.cloud.serve(1, &command("stop", "a"), true);
    assert!(pair.cloud.results().iter().any(|result| result["error"] == "InstanceInvalidState"));
    assert_eq!(pair.casts(), ["s live_migration"]);
    pair.cancel();
    assert_eq!(pair.ask(command("stop", "a"))["error"], json!(null));
}

#[test]
fn after_a_break_in_the_journal_a_move_is_taken_to_have_begun() {
    let mut pair = Pair::new(true);
    pair.ask(migrate("a", None));
    pair.cloud.lose_journal();
    pair.cloud.wait(5);
    pair.pass(20, &[("s", &["a"], 0), ("d", &[], 0)]);
    assert_eq!((pair.ledger().epoch(), pair.state(), pair.used_mb()), (1, Sending, [2048, 2048]));
    pair.tell("s", stay());
    assert_eq!(pair.used_mb(), [2048, 0]);
}

#[test]
fn a_guest_that_is_listed_on_its_destination_before_its_claim_is_carried_over_frees_its_source() {
    let mut pair = Pair::sending();
    let cloud = &mut pair.cloud;
    cloud.lose_journal();
    while !cloud.journal.iter().any(|entry| String::from_utf8_lossy(&entry.body).contains("\"begins\"")) {
        let worker = cloud.read.iter().position(|&read| read < cloud.journal.len()).unwrap();
        cloud.read_entry(worker);
    }
    pair.report("d", &["a"], 0);
    assert!(pair.ledger().guest_on("a", "d").unwrap().is_listed());
    assert_eq!((pair.state(), pair.used_mb()), (Sending, [2048, 2048]));

    pair.cloud.wait(5);

    assert_eq!((pair.state(), pair.used_mb()), (Done, [0, 2048]));
}

#[test]
fn a_resize_in_place_holds_the_larger_size_until_its_host_says_which_the_guest_has() {
    let done = json!({"finish": {}});
    let cases =
        [(8192, done.clone(), 8192), (8192, kept(2048), 2048), (512, done, 512), (512, kept(2048), 2048)];
    for (wanted_mb, step, final_mb) in cases {
        let mut pair = Pair::new(true);
        pair.ask(resize("a", wanted_mb));
        assert_eq!(pair.casts(), ["s prep_resize"]);
        assert_eq!(pair.begin("s", false), ["s resize_instance"]);
        pair.report("s", &["a"], 0);
        pair.cloud.restart_from_snapshot(0);
        assert_eq!((pair.state(), pair.used_mb()), (Resizing, [wanted_mb.max(2048), 0]));
        pair.tell("s", step);
        assert_eq!((pair.state() == Done, pair.used_mb()), (final_mb == wanted_mb, [final_mb, 0]));
    }
}

#[test]
fn a_resize_in_place_of_cells_alone_is_done_only_if_the_guest_has_its_new_ones() {
    for has_them in [true, false] {
        let mut pair = Pair::new(true);
        let report = json!({
            "memory_mb": 8192, "memory_mb_used": 0, "instances": ["a"], "confirms_moves": true,
            "numa_topology": {"cells": [{"id": 0, "cpuset": [0, 1], "memory": 8192}]},
        });
        pair.cloud.describe("compute", "s", report);
        pair.cloud.settle();
        let mut request = resize("a", 2048);
        request["args"]["instance_type"] =
            json!({"memory_mb": 2048, "vcpus": 1, "extra_specs": {"hw:numa_nodes": "1"}});
        assert_eq!(pair.ask(request)["reason"], json!(null));
        pair.begin("s", false);
        let assignment = |pair: &Pair| pair.ledger().hosts()[0].guests()[0].assignment.clone();
        let wanted = assignment(&pair).unwrap().without_former().filter(|_| has_them);
        let size = json!(pair.ledger().hosts()[0].guests()[0].spec.as_ref().unwrap().size);
        pair.tell("s", json!({"finish": {"kept_size": size, "kept_assignment": wanted}}));
        assert_eq!((pair.state(), assignment(&pair)), (if has_them { Done } else { Failed }, wanted));
    }
}

#[test]
fn a_resize_in_place_that_never_begins_keeps_the_instance() {
    for has_queue in [true, false] {
        let mut pair = Pair::new(true);
        pair.cloud.without_queue = if has_queue { vec![] } else { vec!["s"] };
        pair.ask(resize("a", 4096));
        pair.cancel();
        assert_eq!((pair.state(), pair.used_mb()), (Failed, [2048, 0]));
    }
}

#[test]
fn a_resize_goes_elsewhere_if_its_host_is_full_or_the_settings_or_the_flavor_say_so() {
    let mut full = Pair::new(true);
    full.cloud.ask(&filtered(run_instance(&["b"], 4096), json!({"force_hosts": ["s"]})), false);
    full.ask(resize("a", 6144));
    assert_eq!(full.used_mb(), [6144, 6144]);

    let mut forbidden = Pair::new(true);
    forbidden.cloud = forbidden.cloud.under(json!({"DEFAULT": {"allow_resize_to_same_host": false}}));
    forbidden.ask(resize("a", 4096));
    assert_eq!(forbidden.used_mb(), [2048, 4096]);

    let mut unchanged = Pair::new(true);
    unchanged.ask(resize("a", 2048));
    assert_eq!(unchanged.used_mb(), [2048, 2048]);

    let reason = Pair::new(true).ask(resize("a", 9000))["reason"].to_string();
    assert!(reason.contains("2 short of RAM"), "{reason}");
}

#[test]
fn a_guest_that_shrinks_elsewhere_needs_room_there_for_its_old_size() {
    let mut pair = Pair::new(true);
    pair.cloud = pair.cloud.under(json!({"DEFAULT": {"allow_resize_to_same_host": false}}));
    pair.cloud.ask(&filtered(run_instance(&["b"], 7000), json!({"force_hosts": ["d"]})), false);
    assert_eq!(pair.ask(resize("a", 512))["error"], "NoValidHost");
    pair.cloud.serve(0, &admin("release_instance", json!({"instance_uuid": "b"})), false);

    pair.ask(resize("a", 512));
    assert_eq!(pair.say("d", "fetch_instance", json!({})), ["s send_instance"]);
    assert_eq!(pair.begin("s", false), ["s start_move"]);
    pair.report("d", &["a"], 0);
    assert_eq!((pair.state(), pair.used_mb()), (Resizing, [0, 2048]));
    pair.tell("d", kept(2048));
    assert_eq!((pair.state(), pair.used_mb()), (Failed, [0, 2048]));
}

#[test]
fn a_member_of_a_group_is_resized_in_place_under_either_policy() {
    for policy in ["affinity", "anti-affinity"] {
        let mut pair = Pair::new(true);
        let host =
            pair.cloud.ask(&in_group(run_instance(&["m"], 512), policy), false)["placements"][0]["host"]
                .take();
        assert_eq!(host, "d");
        pair.report("d", &["m"], 0);
        assert_eq!(pair.cloud.ask(&resize("m", 1024), false)["placements"][0]["host"], host, "{policy}");
    }
}

#[test]
fn an_api_with_no_context_cannot_free_the_destination_of_any_move() {
    let mut pair = Pair::new(false);
    pair.ask(migrate("a", None));
    for (role, used_mb) in [(Role::Api, 2048), (Role::Node("s".into()), 0)] {
        let release = call("release_instance", json!({"instance_uuid": "a", "host": "d"}));
        let delivery = pair.cloud.delivery(release, false, role);
        pair.cloud.tell(0, delivery);
        pair.cloud.settle();
        assert_eq!(pair.used_mb(), [2048, used_mb]);
    }
}

#[test]
fn a_move_to_a_host_that_lists_nothing_is_not_said_to_have_failed() {
    let mut pair = Pair::new(false);
    pair.ask(migrate("a", None));
    pair.cloud.wait(200);
    pair.cloud.describe("compute", "d", json!({"memory_mb": 8192, "memory_mb_used": 2048}));
    pair.cloud.settle();
    assert_eq!((pair.ledger().is_moving("a"), pair.ledger().moves().latest("a")), (false, None));
}

#[test]
fn a_host_that_has_not_reported_since_a_break_is_not_taken_to_hide_an_instance() {
    let mut pair = Pair::new(true);
    pair.cloud.lose_journal();
    pair.pass(80, &[("d", &[], 0)]);
    assert!(pair.ledger().compute_host("s").unwrap().closed);
    assert_eq!(pair.ask(resize("nowhere", 512))["error"], "InstanceNotFound");
}

#[test]
fn a_second_host_down_of_the_destination_still_waits_for_the_source() {
    let mut pair = Pair::sending();
    for _ in 0..2 {
        let reply = pair.call("host_down", json!({"host": "d"}), |_| ());
        assert_eq!((&reply["result"]["undecided"], pair.state()), (&json!(["a"]), DestinationDown));
    }
}

#[test]
fn a_build_that_fails_during_its_move_is_built_again_even_if_a_report_overtakes_the_notice() {
    for (confirms_moves, is_overtaken) in [(true, false), (true, true), (false, false), (false, true)] {
        let mut pair = Pair::new(confirms_moves);
        pair.ask(migrate("a", None));
        pair.begin("s", true);
        pair.begin("d", true);
        assert_eq!(pair.state(), Sending);
        if is_overtaken {
            pair.report("s", &[], 0);
        }
        pair.casts();
        pair.ask(failed_on("s", run_instance(&["a"], 2048)));
        assert_eq!((pair.state(), pair.casts()), (Failed, vec!["d run_instance".into()]));
        pair.tell("s", stay());
        assert_eq!(pair.used_mb(), [0, 2048]);
    }
}

#[test]
fn the_destination_of_a_deleted_instance_keeps_its_room_until_nothing_can_bring_the_guest() {
    let mut pair = Pair::sending();
    let position = pair.delete();
    pair.confirm_delete("d", &position);
    assert_eq!(pair.used_mb(), [2048, 2048]);
    pair.confirm_delete("s", &position);
    pair.cloud.wait(2);
    assert_eq!((pair.casts(), pair.used_mb()), (vec!["d find_instance".into()], [0, 2048]));
    pair.tell("d", json!("miss"));
    assert_eq!((pair.used_mb(), pair.ledger().failed_instance("a")), ([0, 0], None));
}

#[test]
fn a_guest_that_arrives_after_its_delete_is_discarded_without_its_sources_word() {
    let mut pair = Pair::sending();
    let position = pair.delete();
    pair.report("d", &["a"], 0);
    pair.confirm_delete("d", &position);
    pair.cloud.wait(2);
    assert_eq!((pair.casts(), pair.used_mb()), (vec!["d discard_instance".into()], [0, 2048]));
    pair.report("d", &[], 0);
    assert_eq!(pair.used_mb(), [0, 0]);
}

#[test]
fn a_report_that_the_end_of_a_move_has_overtaken_does_not_end_the_claim() {
    let mut pair = Pair::sending();
    pair.tell("d", json!({"finish": {}}));
    pair.report("d", &[], 1);
    assert_eq!((pair.state(), pair.used_mb()), (Done, [0, 2048]));
    pair.report("d", &["a"], 0);
    pair.report("d", &[], 0);
    assert_eq!(pair.used_mb(), [0, 0]);
}

#[test]
fn a_built_guest_that_its_source_loses_and_never_sent_is_lost() {
    let mut pair = Pair::sending();
    pair.report("s", &[], 0);
    pair.tell("s", stay());
    assert_eq!(pair.used_mb(), [0, 0]);
    assert!(pair.ledger().failed_instance("a").unwrap().is_lost());
}

#[test]
fn the_destination_of_a_resize_is_told_again_what_to_do_with_the_guest() {
    let mut pair = Pair::new(true);
    pair.ask(resize("a", 2048));
    assert_eq!(pair.begin("s", false), ["s start_move"]);
    let arrival = json!({"live": false, "resize": true, "start": true});
    let moved = call("instance_moved", json!({"instance_uuid": "a", "host": "d", "arrival": arrival}));
    pair.cloud.serve(0, &moved, false);
    let first = pair.cloud.sent.last().unwrap().1.clone();
    assert_eq!(pair.casts(), ["d receive_instance"]);

    pair.pass(220, &[("s", &[], 0), ("d", &["a"], 0)]);

    assert!(pair.cloud.sent.iter().any(|(_, body)| *body == first));
    assert_eq!(pair.casts()[..2], ["d receive_instance", "d find_instance"]);
}

#[test]
fn a_source_that_has_not_reported_since_a_break_is_still_waited_for() {
    let mut pair = Pair::sending();
    pair.cloud.lose_journal();
    pair.cloud.wait(5);
    assert!(pair.ledger().compute_host("s").unwrap().closed);
    let reply = pair.call("host_down", json!({"host": "d"}), |_| ());
    assert_eq!((&reply["result"]["undecided"], pair.state()), (&json!(["a"]), DestinationDown));
}

#[test]
fn an_instance_that_was_moving_is_evacuated_only_once_the_other_end_lacks_it() {
    type Case = (&'static str, fn(&mut Pair), bool);
    let cases: [Case; 4] = [
        ("s", |pair| pair.tell("d", json!("miss")), true),
        ("s", |pair| pair.report("d", &["a"], 0), false),
        ("d", |pair| pair.report("s", &[], 0), true),
        ("d", |pair| pair.tell("s", stay()), false),
    ];
    for (row, (host, answer, is_evacuated)) in cases.into_iter().enumerate() {
        let mut pair = Pair::sending();
        pair.call("host_down", json!({"host": host, "evacuate": true}), |_| ());
        assert!(pair.state().is_undecided() && pair.ledger().wait_queue().is_empty(), "row {row}");
        answer(&mut pair);
        pair.cloud.wait(2);
        let fate = (pair.ledger().is_evacuating("a"), pair.ledger().is_superseded("a", host));
        assert_eq!(fate, (is_evacuated, is_evacuated || host == "s"), "row {row}");
        assert_eq!(pair.used_mb().iter().sum::<i64>(), 2048, "row {row}");
    }
}

#[test]
fn an_instance_that_was_moving_is_evacuated_as_it_was_on_its_dead_source() {
    let mut pair = Pair::new(true);
    let listed = json!([{"uuid": "a", "state": "stopped"}]);
    let report = json!({
        "memory_mb": 8192, "memory_mb_used": 0, "instances": listed, "confirms_moves": true, "shared_storage": "nfs",
    });
    pair.cloud.describe("compute", "s", report);
    pair.cloud.settle();
    pair.ask(migrate("a", None));
    ["s", "d"].into_iter().for_each(|host| _ = pair.begin(host, false));
    pair.call("host_down", json!({"host": "s", "evacuate": true}), |_| ());
    assert!(pair.state().is_undecided());
    pair.tell("d", json!("miss"));

    let evacuation = json!(pair.ledger().evacuee("a").unwrap().evacuation);
    assert_eq!(evacuation, json!({"from": "s", "storage": "nfs", "stopped": true}));
}

#[test]
fn a_dead_source_may_not_run_a_guest_that_has_arrived_or_was_deleted_meanwhile() {
    for is_deleted in [true, false] {
        let mut pair = Pair::sending();
        let reply = pair.call("host_down", json!({"host": "s"}), |pair| {
            assert_eq!(pair.state(), SourceDown);
            if is_deleted {
                pair.cloud.serve(0, &admin("delete", json!({"instance_uuid": "a"})), false);
                pair.tell("d", json!("miss"));
            } else {
                pair.report("d", &["a"], 0);
            }
        });
        assert_eq!((&reply["result"]["lost"], pair.ledger().is_superseded("a", "s")), (&json!([]), true));
        assert!(pair.ledger().failed_instance("a").is_none());
    }
}

#[test]
fn an_instance_that_is_released_while_its_fate_is_open_is_not_listed_as_lost() {
    let mut pair = Pair::sending();
    let reply = pair.call("host_down", json!({"host": "s"}), |pair| {
        assert_eq!(pair.state(), SourceDown);
        pair.cloud.serve(0, &admin("release_instance", json!({"instance_uuid": "a"})), false);
    });
    assert_eq!((&reply["result"]["lost"], pair.used_mb()), (&json!([]), [0, 0]));
}
