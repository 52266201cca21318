//! Builds that wait together, with the solve in the test's hands.

use super::*;
use zonecast_core::solve::Steps;

const GB: i64 = 1024;

fn solving(workers: u64, hosts_mb: &[(&str, i64)]) -> Cloud {
    Cloud::new(workers, hosts_mb).under(json!({"solver_scheduler": {"scheduler_host_solver": "fast"}}))
}

/// Greedy would refuse the last.
fn with_a_batch_out(workers: u64) -> (Cloud, Input) {
    let mut cloud = solving(workers, &[("h", 8 * GB), ("k", 6 * GB)]);
    let answer = cloud.deliver_together(&[("a", 3), ("b", 5), ("c", 6)]);
    (cloud, answer)
}

impl Cloud {
    /// Gives the first worker builds of so many GB at once, and returns the answer to its solve.
    fn deliver_together(&mut self, builds: &[(&str, i64)]) -> Input {
        for (id, gb) in builds {
            let delivery = self.delivery(run_instance(&[id], gb * GB), false, Role::Trusted);
            self.workers[0].handle(delivery, self.now);
        }
        self.advance(0);
        self.solve().expect("it asks for a solve")
    }

    fn solve(&mut self) -> Option<Input> {
        Some(Input::Solved(Box::new(self.workers[0].take_solve()?.run(&Steps::new(100_000)))))
    }

    fn answer(&mut self, answer: Input) {
        self.tell(0, answer);
        self.settle();
    }
}

#[test]
fn builds_that_wait_together_are_placed_together() {
    let (mut cloud, answer) = with_a_batch_out(1);
    cloud.settle();
    assert!(cloud.casts().is_empty() && !cloud.workers[0].has_claims_in_flight());
    cloud.answer(answer);
    assert_eq!((cloud.cast_hosts(), cloud.acknowledged.len()), (vec!["h", "h", "k"], 3));
}

#[test]
fn a_lone_build_waits_for_no_solve() {
    let mut cloud = solving(1, &[("h", GB)]);
    cloud.deliver(0, &run_instance(&["a"], GB), false);
    assert!(cloud.workers[0].has_claims_in_flight() && cloud.solve().is_none());
}

#[test]
fn a_build_that_fits_in_its_turn_is_not_dropped_for_more_small_ones() {
    let mut cloud = solving(1, &[("h", 4 * GB)]);
    let answer = cloud.deliver_together(&[("large", 4), ("x", 1), ("y", 1)]);
    cloud.answer(answer);
    assert_eq!((cloud.refused(), cloud.casts().len()), (vec![json!("x"), json!("y")], 1));
}

#[test]
fn during_a_solve_calls_are_served_and_newer_builds_wait_their_turn() {
    let (mut cloud, answer) = with_a_batch_out(1);
    cloud.deliver(0, &run_instance(&["newer"], 6 * GB), false);
    cloud.serve(0, &release("x"), false);
    assert_eq!((cloud.acknowledged.as_slice(), cloud.casts().len()), (&[5][..], 0));
    cloud.answer(answer);
    assert_eq!((cloud.refused(), cloud.casts().len()), (vec![json!("newer")], 3));
}

#[test]
fn an_answer_is_checked_against_what_rivals_have_claimed_since() {
    for has_read_rival in [true, false] {
        let (mut cloud, answer) = with_a_batch_out(2);
        cloud.deliver(1, &run_instance(&["rival"], 4 * GB), false);
        if has_read_rival {
            cloud.settle();
        }
        cloud.answer(answer);
        let [h, k] = cloud.used_mb(["h", "k"]);
        assert!(h == 7 * GB && k <= 6 * GB, "{h} and {k}");
        assert_eq!((cloud.refused().len(), cloud.acknowledged.len()), (1, 4));
    }
}

#[test]
fn a_build_that_another_worker_has_decided_meanwhile_keeps_that_outcome() {
    let (mut cloud, answer) = with_a_batch_out(2);
    cloud.serve(1, &run_instance(&["a"], 3 * GB), false);
    cloud.answer(answer);
    assert_eq!((cloud.used_mb(["h", "k"]), cloud.acknowledged.len()), ([8 * GB, 6 * GB], 4));
}

#[test]
fn a_late_solver_or_a_drain_leaves_the_batch_to_be_planned_in_turn() {
    let ends: [fn(&mut Cloud); 2] = [|cloud| cloud.wait(2), |cloud| cloud.tell(0, Input::Drain)];
    for end in ends {
        let (mut cloud, answer) = with_a_batch_out(1);
        end(&mut cloud);
        cloud.settle();
        assert_eq!((cloud.refused(), cloud.acknowledged.len()), (vec![json!("c")], 3));
        cloud.answer(answer);
        assert_eq!(cloud.casts().len(), 2);
    }
}

#[test]
fn an_answer_from_before_a_disconnect_is_not_taken_for_the_next() {
    let (mut cloud, stale) = with_a_batch_out(1);
    cloud.reconnect(0);
    let answer = cloud.deliver_together(&[("c", 6), ("a", 3), ("b", 5)]);
    cloud.answer(stale);
    assert!(cloud.casts().is_empty());
    cloud.answer(answer);
    assert_eq!(cloud.cast_hosts(), ["k", "h", "h"]);
}

#[test]
fn a_lone_build_that_greedy_would_refuse_is_solved() {
    let packing = json!({"solver_scheduler": {"scheduler_host_solver": "fast", "scheduler_solver_costs": ["RamCost"], "ram_cost_multiplier": -1}});
    let mut cloud = Cloud::new(1, &[("h", GB), ("k", 2 * GB)]).under(packing);
    cloud.deliver(0, &in_group(run_instance(&["a", "b"], GB), "affinity"), false);
    let answer = cloud.solve().expect("it asks for a solve");
    cloud.answer(answer);
    assert_eq!(cloud.cast_hosts(), ["k", "k"]);
}
