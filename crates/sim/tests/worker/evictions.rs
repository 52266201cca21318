//! An eviction from its decision to the build, through crashes, dead hosts and breaks in the journal.

use super::moves::migrate;
use super::waiting::queued;
use super::*;

pub fn spot(mut request: Value) -> Value {
    request["args"]["filter_properties"]["zonecast_preemptible"] = true.into();
    request
}

fn ordinary() -> Value {
    with(run_instance(&["a"], 2048), "_unique_id", json!("a"))
}

/// The spot instance `s` fills `h`.
fn spot_zone(workers: u64, request: Value) -> Cloud {
    let mut cloud = Cloud::new(workers, &[("h", 2048)]);
    cloud.ask(&spot(request), false);
    cloud.list("h", 2048, json!(["s"]));
    cloud.wait(1);
    cloud.sent.clear();
    cloud.acknowledged.clear();
    cloud
}

/// The last worker has the request for `a` in hand, and `s` has had its notice.
fn evicting(workers: u64) -> Cloud {
    let mut cloud = spot_zone(workers, run_instance(&["s"], 2048));
    cloud.serve(workers as usize - 1, &ordinary(), false);
    assert_eq!((cloud.told("s").last(), cloud.orders()), (Some(&"evicting"), vec![]));
    cloud
}

impl Cloud {
    /// What hosts were sent, without repeats.
    fn orders(&self) -> Vec<String> {
        let mut orders = Vec::new();
        for (to, cast) in &self.sent {
            let Destination::Host { host, .. } = to else { continue };
            let id = cast["args"]["instance"]["uuid"].as_str().or(cast["args"]["instance_uuid"].as_str());
            let verb = cast["method"].as_str().unwrap().trim_end_matches("_instance");
            let order = format!("{verb} {} {host}", id.unwrap());
            if !orders.contains(&order) {
                orders.push(order);
            }
        }
        orders
    }

    fn told(&self, instance: &str) -> Vec<&str> {
        let own = self.events.iter().filter(|(_, event)| event.instance.as_deref() == Some(instance));
        own.map(|(_, event)| &*event.kind).collect()
    }

    /// Lets time pass while `h` lists these.
    fn run_listing(&mut self, seconds: u32, instances: Value) {
        for _ in 0..seconds {
            self.list("h", 2048, instances.clone());
            self.wait(1);
        }
    }

    #[track_caller]
    fn finish_eviction(&mut self) {
        self.run_listing(40, json!(["s"]));
        assert_eq!(self.orders(), ["terminate s h"]);
        self.run_listing(2, json!([]));
        assert_eq!(self.orders(), ["terminate s h", "run a h"]);
        assert_eq!(self.results().pop().unwrap()["placements"][0]["host"], "h");
        assert!(
            self.workers.iter().all(|it| it.stats().disagreements == 0 && it.ledger().evictions().is_empty())
        );
    }
}

#[test]
fn the_victim_has_its_notice_and_the_room_is_the_requesters_and_is_built_in_once_it_is_gone() {
    let mut cloud = evicting(2);
    let get =
        |cloud: &mut Cloud, id| cloud.reply_of(admin("get", json!({"instance_uuid": id})))["server"].take();
    let (victim, claimant) = (get(&mut cloud, "s"), get(&mut cloud, "a"));
    assert_eq!((&victim["preemptible"], &victim["evicted_in"]), (&json!(true), &json!(30)));
    assert_eq!((&claimant["host"], &claimant["awaits_eviction"]), (&json!("h"), &json!(true)));
    assert_eq!(cloud.ask(&run_instance(&["rival"], 2048), false)["error"], "NoValidHost");
    cloud.report("k", 1);
    for (instance, words) in [("s", "is being evicted"), ("a", "is not built until")] {
        let refusal = cloud.ask(&with(migrate(instance, None), "_context_is_admin", json!(true)), false);
        assert!(refusal["reason"].as_str().unwrap().contains(words), "{refusal}");
    }
    cloud.run_listing(30, json!(["s"]));
    assert_eq!(cloud.orders(), [""; 0]);
    cloud.finish_eviction();
    assert_eq!(
        (cloud.told("s"), cloud.acknowledged.contains(&2)),
        (vec!["active", "evicting", "gone"], true)
    );
    assert!(cloud.events.iter().any(|(_, event)| event.reason.as_deref() == Some("it was evicted")));
}

#[test]
fn a_caller_is_answered_at_the_decision_and_only_then() {
    let mut cloud = spot_zone(1, run_instance(&["s"], 2048));
    assert_eq!(cloud.reply_of(ordinary())["placements"][0]["host"], "h");
    assert_eq!(cloud.results().len(), 0);
    cloud.finish_eviction();
    assert_eq!(cloud.sent.iter().filter(|(to, _)| matches!(to, Destination::Reply { .. })).count(), 1);
}

#[test]
fn a_worker_that_has_only_a_snapshot_takes_the_wait_over() {
    let mut cloud = evicting(1);
    cloud.run_listing(3, json!(["s"]));
    cloud.restart_from_snapshot(0);
    cloud.serve(0, &ordinary(), true);
    cloud.finish_eviction();
    assert_eq!(cloud.told("s").iter().filter(|kind| **kind == "evicting").count(), 1);
}

#[test]
fn an_eviction_outlasts_the_loss_of_the_journal() {
    let mut cloud = evicting(2);
    cloud.lose_journal();
    cloud.settle();
    cloud.run_listing(6, json!(["s"]));
    assert_eq!(cloud.workers[0].ledger().epoch(), 1);
    cloud.serve(0, &ordinary(), true);
    cloud.finish_eviction();
}

#[test]
fn a_host_that_never_reports_after_a_break_is_told_of_as_silent() {
    let (ledger, mut next) = (evicting(1).workers[0].ledger().clone(), Cloud::new(2, &[]));
    next.import(7, ledger);
    next.wait(Rules::default().service_down_time + 5);
    assert_eq!(next.events.iter().filter(|(_, event)| event.kind == "host_silent").count(), 1);
}

#[test]
fn a_request_whose_host_dies_or_never_deletes_goes_elsewhere_with_the_rest_of_its_batch() {
    let ends: [fn(&mut Cloud); 3] = [
        |cloud| cloud.serve(0, &admin("host_down", json!({"host": "h"})), false),
        |cloud| (0..62).for_each(|_| (cloud.report("k", 2048), cloud.report("new", 2048), cloud.wait(1)).2),
        |cloud| {
            for _ in 0..215 {
                ["k", "new"].into_iter().for_each(|host| cloud.report(host, 2048));
                cloud.run_listing(1, json!(["s"]));
            }
        },
    ];
    for end in ends {
        let mut cloud = spot_zone(1, run_instance(&["s"], 2048));
        cloud.report("k", 2048);
        cloud.serve(0, &run_instance(&["a", "b"], 2048), false);
        assert_eq!((cloud.orders().len(), cloud.used_mb(["h", "k"])), (0, [4096, 2048]));
        cloud.report("new", 2048);
        end(&mut cloud);
        cloud.wait(2);
        assert_eq!(cloud.rebuilds(), ["a k", "b new"]);
        assert!(cloud.told("b").iter().all(|kind| *kind != "gone"), "it was never cast, so it was not lost");
    }
}

#[test]
fn a_batch_builds_none_if_too_few_are_left_once_a_victims_host_has_died() {
    let mut cloud = spot_zone(1, run_instance(&["s"], 2048));
    cloud.report("k", 2048);
    cloud.serve(0, &run_instance(&["a", "b"], 2048), false);
    assert_eq!(cloud.used_mb(["h", "k"]), [4096, 2048]);
    cloud.serve(0, &admin("host_down", json!({"host": "h"})), false);
    cloud.wait(2);
    assert_eq!((cloud.orders(), cloud.used_mb(["k"])), (vec![], [0]));
    assert_eq!(cloud.results().pop().unwrap()["unplaced"], json!(["a", "b"]));
}

#[test]
fn a_second_request_for_an_instance_that_awaits_victims_is_answered_only_once_that_is_cast() {
    let mut cloud = evicting(1);
    cloud.serve(0, &with(ordinary(), "_unique_id", json!("again")), false);
    assert!(cloud.results().is_empty());
    cloud.finish_eviction();
    assert_eq!(cloud.results().len(), 2);
}

#[test]
fn a_request_that_is_deleted_while_it_waits_is_never_built() {
    let mut cloud = evicting(1);
    let stop = cloud.ask(&admin("stop", json!({"instance_uuid": "a"})), false);
    assert!(stop["reason"].as_str().unwrap().contains("not built until preemptible instances have left"));
    cloud.serve(0, &admin("delete", json!({"instance_uuid": "a"})), false);
    assert_eq!(cloud.orders(), ["terminate a h"], "the delete does not wait for the victim");
    cloud.run_listing(2, json!([]));
    assert_eq!((cloud.orders(), cloud.acknowledged.len()), (vec!["terminate a h".to_owned()], 3));
}

#[test]
fn a_victim_that_was_queued_waits_again_each_time_unless_its_owner_deleted_it() {
    let mut cloud = spot_zone(2, queued(run_instance(&["s"], 2048), 500, 0));
    for round in ["a", "b"] {
        cloud.serve(0, &run_instance(&[round], 2048), false);
        cloud.run_listing(32, json!(["s"]));
        cloud.run_listing(2, json!([]));
        assert_eq!((cloud.told("s").last(), cloud.workers[0].status().waiting), (Some(&"waiting"), 1));
        cloud.run_listing(1, json!([round]));
        cloud.run_listing(2, json!([]));
        assert_eq!(cloud.rebuilds().last().unwrap(), "s h");
        cloud.run_listing(1, json!(["s"]));
    }
    cloud.serve(0, &run_instance(&["c"], 2048), false);
    cloud.serve(0, &admin("delete", json!({"instance_uuid": "s"})), false);
    cloud.run_listing(2, json!([]));
    assert_eq!((cloud.rebuilds().pop().unwrap(), cloud.workers[0].status().waiting), ("c h".into(), 0));
}

#[test]
fn a_waiting_request_evicts_ahead_of_spot_instances_that_have_waited_longer() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    cloud.ask(&spot(run_instance(&["s"], 1024)), false);
    cloud.ask(&run_instance(&["blocker"], 1024), false);
    cloud.ask(&spot(queued(run_instance(&["patient"], 2048), 500, 9)), false);
    assert_eq!(cloud.ask(&queued(run_instance(&["a"], 2048), 500, 0), false)["waiting"], json!(["a"]));
    cloud.run_listing(2, json!(["blocker", "s"]));
    assert_eq!(cloud.told("s"), ["active"]);
    cloud.sent.clear();
    cloud.finish_eviction();
    assert_eq!(cloud.workers[0].status().waiting, 1);
}

#[test]
fn evacuees_evict_and_those_of_an_affinity_group_clear_one_host() {
    let member = |id| in_group(run_instance(&[id], 1024), "affinity");
    let mut cloud = super::evacuations::doomed(1, &[member("a"), member("b")], &[("h", 2048), ("k", 1024)]);
    for (id, host, memory_mb) in [("s", "h", 2048), ("low", "k", 1024)] {
        cloud.ask(&spot(filtered(run_instance(&[id], memory_mb), json!({"force_hosts": [host]}))), false);
    }
    cloud.sent.clear();
    cloud.serve(0, &admin("host_down", json!({"host": "dead", "evacuate": true})), false);
    cloud.run_listing(35, json!(["s"]));
    cloud.run_listing(2, json!([]));
    let mut orders = cloud.orders();
    orders.sort();
    assert_eq!(orders, ["run a h", "run b h", "terminate s h"]);
}

#[test]
fn a_priority_is_checked_without_a_queue_too() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    let request = filtered(run_instance(&["a"], 512), json!({"zonecast_priority": 1}));
    let tenants = with(with(request, "_context_project_id", json!("red")), "_context_is_admin", json!(false));
    assert_eq!(cloud.ask(&tenants, false)["error"], "Forbidden");
    assert_eq!(cloud.ask(&with(tenants, "_context_is_admin", json!(true)), false)["error"], json!(null));
    assert_eq!(cloud.workers[0].view().kept_spec("a").unwrap().priority, 1);
}

#[test]
fn a_request_that_may_wait_does_so_if_its_victims_host_dies_and_there_is_no_other() {
    for has_waited in [false, true] {
        let mut cloud = Cloud::new(1, &[("h", 2048)]);
        cloud.ask(&spot(run_instance(&["s"], 1024)), false);
        has_waited.then(|| cloud.ask(&run_instance(&["blocker"], 1024), false));
        cloud.serve(0, &queued(run_instance(&["a"], 2048), 500, 0), false);
        cloud.run_listing(1, json!(["blocker", "s"]));
        cloud.run_listing(2, json!(["s"]));
        assert!(cloud.told("s").contains(&"evicting"));
        cloud.sent.clear();

        cloud.serve(0, &admin("host_down", json!({"host": "h"})), false);
        cloud.wait(2);
        assert_eq!((cloud.told("a"), cloud.workers[0].status().waiting), (vec!["waiting"], 1));
        cloud.report("new", 2048);
        cloud.wait(2);
        assert_eq!(cloud.rebuilds(), ["a new"]);
    }
}

#[test]
fn nothing_counts_on_the_room_of_a_victim_that_its_host_never_deletes() {
    let mut cloud = evicting(1);
    cloud.run_listing(215, json!(["s"]));
    assert_eq!(cloud.results().pop().unwrap()["error"], "NoValidHost");
    cloud.report("k", 2048);
    cloud.ask(&spot(run_instance(&["other"], 2048)), false);
    assert_eq!(cloud.reply_of(run_instance(&["b"], 2048))["placements"][0]["host"], "k");
}

#[test]
fn a_victim_on_a_host_that_lists_nothing_is_deleted_before_its_room_is_built_in() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    let report = json!({"memory_mb": 2048, "memory_mb_used": 0});
    let run = |cloud: &mut Cloud, seconds| {
        (0..seconds).for_each(|_| (cloud.describe("compute", "h", report.clone()), cloud.wait(1)).1)
    };
    cloud.ask(&spot(run_instance(&["s"], 2048)), false);
    run(&mut cloud, 170);
    cloud.sent.clear();
    cloud.serve(0, &ordinary(), false);
    run(&mut cloud, 40);
    assert_eq!(cloud.orders(), ["terminate s h"]);
    run(&mut cloud, 90);
    assert_eq!(cloud.orders(), ["terminate s h", "run a h"]);
}

#[test]
fn many_waiting_requests_that_evict_do_not_stop_the_rest() {
    let mut cloud = Cloud::new(1, &[("h", 301)]);
    cloud.ask(&run_instance(&["blocker"], 301), false);
    for n in 0..300 {
        cloud.serve(0, &queued(run_instance(&[&format!("vm{n}")], 1), 500, 0), false);
    }
    cloud.report("k", 300);
    cloud.serve(0, &spot(run_instance(&["s"], 300)), false);
    cloud.wait(5);
    assert_eq!((cloud.told("s").last(), cloud.used_mb(["k"])), (Some(&"evicting"), [600]));
}

#[test]
fn a_request_is_not_refused_for_the_room_of_a_spot_instance_whose_claim_is_in_flight() {
    let mut cloud = Cloud::new(1, &[("h", 2048)]);
    for request in [spot(run_instance(&["s"], 2048)), ordinary()] {
        let delivery = cloud.delivery(request, false, Role::Trusted);
        cloud.tell(0, delivery);
    }
    cloud.wait(2);
    assert_eq!(cloud.told("s"), ["evicting"]);
}
