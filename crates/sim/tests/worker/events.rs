//! Events, and the leader that publishes them.

use super::*;
use zonecast_core::wire::SchedulerEvent;

impl Cloud {
    /// Reports these instances, each with its state.
    pub(super) fn list_states(&mut self, host: &str, states: &[(&str, &str)]) {
        let listed: Vec<_> = states.iter().map(|(id, state)| json!({"uuid": id, "state": state})).collect();
        self.list(host, 4096, listed.into());
    }

    pub(super) fn order(&mut self, method: &str, args: Value) {
        let call = json!({"method": method, "args": args, "_context_is_admin": true, "_msg_id": "m"});
        self.serve(0, &with(call, "_unique_id", json!(self.last_tag.to_string())), false);
    }

    /// Takes the events that have been published, each as its kind, its instance and its host.
    fn news(&mut self) -> Vec<String> {
        self.settle();
        let brief = |(_, SchedulerEvent { kind, instance, host, .. })| match instance {
            Some(instance) => format!("{kind} {instance} {}", host.unwrap()),
            None => format!("{kind} {}", host.unwrap()),
        };
        std::mem::take(&mut self.events).into_iter().map(brief).collect()
    }

    fn leader(&self) -> usize {
        let leader = self.workers[0].ledger().leader();
        self.workers.iter().position(|worker| Some(worker.id()) == leader).unwrap()
    }
}

/// The instance `a` is claimed on `h`, and `k` is free.
fn with_claim(workers: u64) -> Cloud {
    let mut cloud = Cloud::new(workers, &[("h", 4096), ("k", 2048)]);
    let request = with(run_instance(&["a"], 1024), "_context_request_id", json!("req-1"));
    cloud.ask(&with(request, "_context_project_id", json!("shop")), false);
    cloud
}

#[test]
fn an_instance_is_active_once_when_it_is_first_listed_as_built_and_gone_when_it_no_longer_is() {
    let mut cloud = with_claim(3);
    cloud.list_states("h", &[("a", "building"), ("stranger", "active")]);
    assert_eq!(cloud.news(), [""; 0]);
    for state in ["active", "building", "stopped"] {
        cloud.list_states("h", &[("a", state), ("stranger", "active")]);
    }
    cloud.settle();
    let (_, event) = cloud.events[0].clone();
    let labels = [event.request_id, event.project_id, event.state].map(Option::unwrap);
    assert_eq!(labels, ["req-1", "shop", "active"].map(Name::from));
    assert_eq!(cloud.news(), ["active a h"], "one worker of three publishes, with no tick between");
    cloud.list_states("h", &[]);
    let mut gone = cloud.news();
    gone.sort();
    assert_eq!(gone, ["gone a h", "gone stranger h"]);
}

#[test]
fn a_failed_build_is_told_once_and_is_not_gone_even_if_a_report_overtakes_the_notice() {
    for is_overtaken in [false, true] {
        let mut cloud = with_claim(1);
        cloud.list_states("h", &[("a", "building")]);
        if is_overtaken {
            cloud.list_states("h", &[]);
        }
        cloud.ask(&failed_on("h", run_instance(&["a"], 1024)), false);
        cloud.ask(&failed_on("h", run_instance(&["a"], 1024)), true);
        cloud.list_states("k", &[("a", "active")]);
        assert_eq!(cloud.news(), ["failed a h", "rescheduled a k", "active a k"], "{is_overtaken}");
    }
}

#[test]
fn a_cast_that_comes_back_is_a_failure() {
    let mut cloud = Cloud::new(1, &[("h", 4096), ("k", 2048)]);
    cloud.without_queue = vec!["h"];
    cloud.ask(&run_instance(&["a"], 1024), false);
    assert_eq!(cloud.news(), ["failed a h", "rescheduled a k"]);
}

#[test]
fn a_finished_move_is_not_gone_whichever_host_reports_first() {
    let reports = [("h", &[][..]), ("k", &[("a", "active")])];
    for order in [[0, 1], [1, 0]] {
        let mut cloud = with_claim(1);
        cloud.list_states("h", &[("a", "active")]);
        cloud.order("live_migration", json!({"instance": {"uuid": "a"}, "dest": "k"}));
        order.into_iter().for_each(|at| cloud.list_states(reports[at].0, reports[at].1));
        assert_eq!(cloud.news(), ["active a h", "active a k"], "{order:?}");
    }
}

#[test]
fn each_ending_is_gone_with_its_reason() {
    let done = json!({"instance_uuid": "a", "host": "h", "position": 1000});
    let cases = [
        (vec![("release_instance", json!({"instance_uuid": "a"}))], "it was released"),
        (vec![("delete", json!({"instance_uuid": "a"})), ("instance_deleted", done)], "it was deleted"),
        (vec![("host_down", json!({"host": "h"}))], "its host was declared down"),
    ];
    for (calls, reason) in cases {
        let mut cloud = with_claim(1);
        calls.into_iter().for_each(|(method, args)| cloud.order(method, args));
        let (_, last) = cloud.events.pop().unwrap();
        assert_eq!((&*last.kind, last.reason.as_deref()), ("gone", Some(reason)));
    }
}

#[test]
fn a_host_is_up_silent_or_down_once_for_each_change() {
    let mut cloud = Cloud::new(2, &[]);
    cloud.report("h", 4096);
    cloud.report("h", 8192);
    cloud.describe("volume", "store", json!({"total_capacity_gb": 1, "free_capacity_gb": 1}));
    cloud.wait(63);
    cloud.report("h", 4096);
    cloud.order("host_down", json!({"host": "h"}));
    cloud.report("h", 4096);
    cloud.describe("compute", "h", json!({"memory_mb": 4096, "memory_mb_used": 0, "forced_down": true}));
    cloud.wait(63);
    cloud.report("h", 4096);
    let kinds = ["up", "silent", "up", "down", "up", "down", "up"];
    assert_eq!(cloud.news(), kinds.map(|kind| format!("host_{kind} h")));
}

#[test]
fn an_idle_leader_keeps_its_term() {
    let mut cloud = Cloud::new(3, &[]);
    cloud.wait(20);
    assert_eq!(cloud.workers[0].ledger().term(), 1);
}

#[test]
fn a_successor_repeats_unchanged_only_what_was_not_journalled_as_published() {
    let mut cloud = with_claim(2);
    cloud.report("published", 1024);
    cloud.wait(2);
    cloud.events.clear();
    cloud.list_states("h", &[("a", "active")]);
    cloud.read_journal();
    let (_, unconfirmed) = cloud.unconfirmed_events[0].clone();
    cloud.replace(cloud.leader(), Rules::default());
    cloud.wait(5);
    let events: Vec<_> = cloud.events.iter().map(|(_, event)| event.clone()).collect();
    assert_eq!(events, [SchedulerEvent::read(&unconfirmed.body).unwrap()]);
}

#[test]
fn a_leader_that_drains_hands_over_at_once() {
    let mut cloud = with_claim(2);
    let leader = cloud.leader();
    cloud.tell(leader, Input::Drain);
    cloud.list_states("h", &[("a", "active")]);
    cloud.settle();
    assert_eq!(cloud.events.iter().map(|(worker, _)| *worker).collect::<Vec<_>>(), [1 - leader]);
}

#[test]
fn a_step_of_an_earlier_term_and_a_bid_against_a_live_leader_change_nothing() {
    use zonecast_core::ledger::{Lead, Verdict};
    let mut cloud = with_claim(1);
    cloud.list_states("h", &[("a", "active")]);
    cloud.read_journal();
    let mut ledger = cloud.workers[0].ledger().clone();
    for (term, step) in [(0, Lead::Published(9)), (0, Lead::Resign), (1, Lead::Take(7)), (2, Lead::Take(7))] {
        assert_eq!(ledger.apply(&Op::Lead { term, step }), Verdict::Lost);
    }
    assert_eq!((ledger.leader(), ledger.unpublished().since(0).count()), (Some(0), 1));
}

#[test]
fn an_event_outlives_every_worker_and_its_journal_in_a_snapshot() {
    let mut cloud = with_claim(1);
    cloud.list_states("h", &[("a", "active")]);
    cloud.restart_from_snapshot(0);
    cloud.wait(5);
    assert_eq!(cloud.news(), ["active a h"]);
}

#[test]
fn an_event_outlives_a_break_in_the_journal_and_two_survivors_do_not_double_it() {
    let mut cloud = with_claim(2);
    cloud.list_states("h", &[("a", "active")]);
    cloud.read_journal();
    cloud.lose_journal();
    cloud.wait(6);
    assert_eq!(cloud.workers[0].ledger().epoch(), 1);
    cloud.list_states("h", &[("a", "active")]);
    assert_eq!(cloud.news(), ["active a h", "host_up h"]);
}

#[test]
fn a_backlog_goes_out_in_order_a_window_at_a_time() {
    let mut cloud = Cloud::new(1, &[]);
    (0..300).for_each(|number| cloud.report(&format!("h{number}"), 1024));
    cloud.read_journal();
    assert_eq!(cloud.unconfirmed_events.len(), 256);
    assert_eq!(cloud.news(), (0..300).map(|number| format!("host_up h{number}")).collect::<Vec<_>>());
    cloud.wait(1);
    assert_eq!(cloud.workers[0].ledger().unpublished().start(), 300);
}

#[test]
fn a_new_worker_makes_up_no_event_from_what_is_left_of_a_trimmed_journal() {
    let mut cloud = Cloud::new(2, &[("h", 4096)]);
    // A worker's first record builds on nothing, so it does not show that anything came before it.
    let first_record = cloud.journal.len();
    let policy = cloud.workers[1].view().policy().clone();
    cloud.workers[1] = Worker::new(7, "scheduler", Rules::default(), policy);
    cloud.restart_session(1);
    cloud.report("h", 4096);
    cloud.news();
    (cloud.trimmed, cloud.archive) = (first_record, Archive::default());
    cloud.replace(0, Rules::default());
    cloud.wait(10);
    let made_up: Vec<_> = cloud.events.iter().filter(|(_, event)| event.epoch == 0).collect();
    assert_eq!((cloud.workers[0].ledger().epoch(), made_up), (1, vec![]));
}
