//! The figures of small runs, worked out from the rules.

use super::{request, run, text_trace, xml_trace};
use crate::model::lease::State;
use crate::replay::{Phase, Run};

const SUSPEND: &str =
    "policy-preemption = ar-preempts-everything, suspension = all, suspend-rate = 32, resume-rate = 32";

/// A lease of both hosts that needs 600 s, and a reservation of both from 400 to 500, made at 200.
fn interrupted() -> String {
    text_trace(&[[0, -1, 1000, 600, 2], [200, 400, 100, 100, 2]])
}

fn times(run: &Run) -> Vec<(Option<i64>, Option<i64>)> {
    run.leases.iter().map(|lease| (lease.start, lease.end)).collect()
}

#[test]
fn a_resumed_lease_keeps_its_start_and_ends_when_it_has_run_its_real_duration() {
    let run = run(&interrupted(), SUSPEND);
    let steps: Vec<_> = run.leases[0].steps.iter().map(|step| (step.phase, step.start, step.end)).collect();
    let expected =
        [(Phase::Run, 0, 368), (Phase::Suspend, 368, 400), (Phase::Resume, 500, 532), (Phase::Run, 532, 764)];
    assert_eq!(steps, expected);
    assert_eq!(times(&run), [(Some(0), Some(764)), (Some(400), Some(500))]);
    assert_eq!((run.summary.suspensions, run.summary.mean_wait), (1, 0.0));
}

#[test]
fn overheads_hold_hosts_but_are_no_use() {
    let summary = run(&interrupted(), &format!("{SUSPEND}, shutdown-time = 10")).summary;
    assert_eq!((summary.makespan, summary.utilisation), (774, 700.0 / 774.0));
    assert_eq!(summary.utilisation_with_lost_work, summary.utilisation);
}

#[test]
fn a_restart_replaces_the_start_and_its_lost_work_is_counted_apart() {
    let run = run(&interrupted(), "policy-preemption = ar-preempts-everything");
    assert_eq!(times(&run)[0], (Some(500), Some(1100)));
    assert_eq!((run.summary.killed_runs, run.summary.mean_wait), (1, 500.0));
    assert_eq!(run.summary.utilisation, 700.0 / 1100.0);
    assert!((run.summary.utilisation_with_lost_work - 900.0 / 1100.0).abs() < 1e-12);
}

#[test]
fn slowdown_is_at_least_one_and_brief_leases_count_as_ten_seconds() {
    let run = run(&text_trace(&[[0, -1, 5, 5, 2], [0, -1, 95, 95, 2], [0, -1, 2, 2, 2]]), "");
    let slowdowns: Vec<_> = run.leases.iter().filter_map(|lease| lease.slowdown()).collect();
    assert_eq!(slowdowns, [1.0, 100.0 / 95.0, 10.2]);
    assert_eq!((run.summary.longest_queue, run.summary.p95_wait), (1, 100));
    assert_eq!(run.summary.mean_queue_length, 5.0 / 102.0);
}

#[test]
fn a_deadline_leases_slowdown_counts_from_its_earliest_start() {
    let lease = request("", "<start><exact time='01:00:00'/></start><deadline time='09:00:00'/>");
    let run = run(&xml_trace(&[lease.clone(), lease]), "resources = 1");
    assert_eq!(run.summary.mean_deadline_slowdown, 1.5);
}

#[test]
fn a_reservation_that_does_not_fit_counts_only_as_rejected() {
    let summary = run(&text_trace(&[[0, 10, 50, 50, 2], [0, 20, 50, 50, 1]]), "").summary;
    assert_eq!((summary.reservations_accepted, summary.reservations_rejected), (1, 1));
    assert_eq!((summary.leases, summary.completed, summary.rejected, summary.unfinished), (2, 1, 1, 0));
}

#[test]
fn a_lease_that_cannot_be_scheduled_gets_a_reason_and_the_run_goes_on() {
    let leases = [
        [0, -1, 9, 9, 3],
        [0, -1, 9, 9, 999_999_999],
        [0, -1, 0, 0, 1],
        [0, -1, 9, 9, 0],
        [5, 1, 9, 9, 1],
        [6, -1, 9, 9, 1],
    ];
    let run = run(&text_trace(&leases), "backfilling = off");
    let (last, bad) = run.leases.split_last().unwrap();
    assert!(bad.iter().all(|lease| lease.state == State::Rejected && lease.reason.is_some()), "{bad:?}");
    assert_eq!((last.state, last.start, run.summary.rejected), (State::Done, Some(6), 5));
}

#[test]
fn revenue_is_what_was_paid_and_the_rest_of_what_users_would_pay_is_missed() {
    let paying = |rate| {
        request(
            "",
            &format!("<start><now/></start><extra><attr name='simul_userrate' value='{rate}'/></extra>"),
        )
    };
    let run = run(&xml_trace(&[paying(3.0), paying(0.5)]), "policy-pricing = constant, rate = 2");
    assert_eq!(
        (run.leases[1].state, run.summary.revenue, run.summary.missed_revenue),
        (State::RejectedByUser, 2.0, 1.5)
    );
}

#[test]
fn a_hosts_disk_holds_its_cache_and_a_copy_for_each_vm() {
    let options = "resources = 1 CPU:200,Memory:2048, lease-preparation = imagetransfer, \
                   transfer-mechanism = multicast, diskimage-reuse = image-caches";
    let summary =
        run(&text_trace(&[[0, -1, 50, 50, 1], [0, -1, 50, 50, 1], [500, -1, 50, 50, 1]]), options).summary;
    assert_eq!((summary.transfers, summary.peak_disk_mb), (1, 300));
}

#[test]
fn stop_when_cuts_the_run_short_and_counts_what_has_run() {
    let trace = text_trace(&[[0, -1, 100, 100, 1], [0, 0, 400, 400, 1], [50, -1, 100, 100, 1]]);
    let cases = [
        ("all-leases-done", 400, 0, 0.75),
        ("besteffort-submitted", 50, 3, 1.0),
        ("besteffort-done", 200, 1, 1.0),
        ("exact, stop-when-time = 00:04:10", 250, 1, 0.9),
        ("exact, starttime = 2027-03-01 09:00:00, stop-when-time = 2027-03-01 09:04:10", 250, 1, 0.9),
    ];
    for (stop, makespan, unfinished, utilisation) in cases {
        let summary = run(&trace, &format!("stop-when = {stop}")).summary;
        assert_eq!(
            (summary.makespan, summary.unfinished, summary.utilisation),
            (makespan, unfinished, utilisation),
            "{stop}"
        );
    }
}
