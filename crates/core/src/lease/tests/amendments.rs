//! Extending, shortening, moving and cancelling.

use super::*;

fn lasting(duration_s: Seconds) -> Revision {
    Revision { duration_s: Some(duration_s), ..Revision::default() }
}

fn starting(start: Seconds) -> Revision {
    Revision { start: Some(start), ..Revision::default() }
}

#[test]
fn a_running_lease_is_extended_only_as_far_as_its_hosts_are_free() {
    let mut site = Site::new(1, Settings::default());
    site.accept([reservation(1, 0..100), reservation(1, 150..200)]);
    site.run_until(50);
    assert_eq!(site.update(1, lasting(151)), Err(Denial::NoRoom { could_start: None }));
    assert_eq!(site.update(1, starting(60)), Err(Denial::Begun));
    site.update(1, lasting(150)).unwrap();
    assert_eq!(site.finish(), [(0, 150), (150, 200)]);
    assert_eq!(
        (site.update(1, lasting(9)), site.update(7, lasting(9))),
        (Err(Denial::Ended), Err(Denial::Unknown))
    );
}

#[test]
fn an_extension_may_preempt_as_a_new_reservation_would() {
    let mut site = Site::new(1, requeueing());
    site.accept([reservation(1, 0..100), best_effort(1, 100)]);
    site.update(1, lasting(150)).unwrap();
    assert_eq!(site.finish(), [(0, 150), (150, 250)]);
}

#[test]
fn shortening_brings_the_queue_forward_and_may_end_a_lease_at_once() {
    for (duration_s, end) in [(70, 70), (20, 50)] {
        let mut site = Site::new(1, Settings::default());
        site.accept([best_effort(1, 100), best_effort(1, 100)]);
        site.run_until(50);
        site.auditor.excuse(1);
        site.update(1, lasting(duration_s)).unwrap();
        assert_eq!(site.finish(), [(0, end), (end, end + 100)]);
    }
}

#[test]
fn a_move_may_overlap_the_old_time_and_a_refused_one_keeps_it() {
    let mut site = Site::new(1, Settings::default());
    site.accept([reservation(1, 100..200), reservation(1, 300..400)]);
    assert_eq!(site.update(1, starting(150)).unwrap().start, Some(150));
    assert_eq!(site.update(1, starting(250)), Err(Denial::NoRoom { could_start: Some(400) }));
    assert_eq!(site.finish(), [(150, 250), (300, 400)]);
}

#[test]
fn an_extension_that_comes_after_the_end_cannot_reach_back_over_another_lease() {
    let mut site = Site::new(1, Settings::default());
    site.accept([reservation(1, 0..100), reservation(1, 100..110)]);
    site.now = 120;
    assert!(site.act(|moment| moment.update(1, lasting(200))).is_err());
}

#[test]
fn a_suspended_lease_can_be_extended() {
    let mut site = Site::new(1, suspending());
    site.accept([best_effort(1, 500), reservation(1, 100..200)]);
    site.run_until(150);
    site.update(1, lasting(600)).unwrap();
    assert_eq!(site.finish()[0], (0, 720));
}

#[test]
fn cancelling_stops_the_vms_that_exist() {
    let mut site = Site::new(1, suspending());
    site.accept([best_effort(1, 500), reservation(1, 100..200), reservation(1, 900..950)]);
    site.run_until(150);
    site.steps.clear();
    [1, 2, 3].into_iter().for_each(|id| site.cancel(id));
    assert_eq!(site.story(), ["150 1 Stop", "150 1 End", "150 2 Stop", "150 2 End", "150 3 End"]);
    assert_eq!((site.state(3), site.calendar.peak(0, CPU)), (State::Cancelled, 0));
}

#[test]
fn a_victim_runs_on_if_the_reservation_is_cancelled_in_time() {
    for settings in [suspending(), Settings { kill_victims: KillVictims::WhenNeeded, ..requeueing() }] {
        let mut site = Site::new(1, settings);
        site.accept([best_effort(1, 500), reservation(1, 100..200)]);
        site.cancel(2);
        assert_eq!(site.finish()[0], (0, 500));
    }
}
