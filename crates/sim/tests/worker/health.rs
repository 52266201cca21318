//! The problems that `status` finds, and how instances are counted.

use zonecast_core::api::ProblemKind::{self, *};

use super::moves::migrate;
use super::*;

impl Cloud {
    pub fn problems(&self) -> Vec<(ProblemKind, String)> {
        let problems = self.workers[0].status().problems;
        assert!(problems.iter().all(|it| !it.cure.is_empty() && !it.cure.contains("delete")));
        problems.into_iter().map(|it| (it.kind, it.what)).collect()
    }

    /// Has `h` report its guest `a`, and more.
    fn report_with(&mut self, more: Value) {
        let mut report = json!({"memory_mb": 4096, "memory_mb_used": 0, "instances": ["a"]});
        report.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.describe("compute", "h", report);
        self.settle();
    }
}

/// `a` runs on `h`, and `k` is empty.
fn healthy() -> Cloud {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.ask(&run_instance(&["a"], 1024), false);
    cloud.report_with(json!({}));
    cloud.list("k", 4096, json!([]));
    assert_eq!(cloud.problems(), []);
    cloud
}

#[test]
fn what_a_host_reports_is_a_problem_only_if_it_needs_an_operator_and_only_while_it_lasts() {
    let cases = [
        (json!({"forced_down": true}), Some((HostsDown, "down, with guests: h"))),
        (json!({"forced_down": true, "instances": []}), None),
        (json!({"disabled": true}), None),
        (
            json!({"disabled": true, "driver_error": "no socket"}),
            Some((DriversFailing, "the driver fails its surveys: h (no socket)")),
        ),
        (json!({"instances": [{"uuid": "a", "state": "error"}]}), Some((GuestsCrashed, "crashed: a on h"))),
        (json!({"instances": [{"uuid": "a", "state": "stopped"}]}), None),
    ];
    for (report, problem) in cases {
        let mut cloud = healthy();
        cloud.report_with(report.clone());
        assert_eq!(
            cloud.problems(),
            Vec::from_iter(problem.map(|(kind, what)| (kind, what.into()))),
            "{report}"
        );
        cloud.report_with(json!({}));
        assert_eq!(cloud.problems(), [], "{report}");
    }
}

#[test]
fn each_crash_is_one_event() {
    let mut cloud = healthy();
    for state in ["error", "error", "active", "error"] {
        cloud.list_states("h", &[("a", state)]);
        cloud.wait(1);
    }
    assert_eq!(cloud.events.iter().filter(|(_, event)| event.kind == "crashed").count(), 2);
}

#[test]
fn a_stuck_move_is_told_from_an_overdue_build_and_its_instance_counts_once() {
    let mut cloud = healthy();
    cloud.serve(0, &migrate("a", None), false);
    cloud.ask(&run_instance(&["b"], 1024), false);
    assert_eq!((cloud.problems(), cloud.workers[0].status().instances), (vec![], 2));
    for _ in 0..Rules::default().settle_time + 2 {
        cloud.report_with(json!({"num_io_ops": 1}));
        cloud.list("k", 4096, json!([]));
        cloud.wait(1);
    }
    let problems = cloud.problems();
    assert_eq!((problems.len(), problems[0].0), (2, ClaimsOverdue));
    assert_eq!(problems[1], (MovesStuck, "a move did not end within settle_time: a to k".into()));

    let view = cloud.workers[0].view();
    assert_eq!(view.ledger().known_ids().map(|id| view.host_row(id).instances).sum::<i64>(), 2);
}

#[test]
fn many_silent_hosts_are_one_problem() {
    let mut cloud = Cloud::new(1, &["a", "b", "c", "d", "e"].map(|host| (host, 1024)));
    cloud.wait(Rules::default().service_down_time + 2);
    let expected = [(NoHostUp, "no host is up".into()), (HostsSilent, "silent: a, b, c and 2 more".into())];
    assert_eq!(cloud.problems(), expected);
}
