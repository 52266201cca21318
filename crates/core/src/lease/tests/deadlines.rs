//! Deadline leases.

use super::*;

fn settings(suspension: Suspension) -> Settings {
    Settings { policy_preemption: PreemptionPolicy::Deadline, suspension, ..Settings::default() }
}

#[test]
fn a_tight_lease_preempts_and_its_victim_is_replanned_at_once() {
    for (suspension, victim) in [(Suspension::All, (0, 620)), (Suspension::None, (200, 700))] {
        let mut site = Site::new(1, settings(suspension));
        site.accept([by_deadline(1, 500, 0..2000), by_deadline(1, 100, 100..250)]);
        assert_eq!(site.lease(1).planned_stop(), Some(victim.1));
        assert_eq!(site.finish(), [victim, (100, 200)]);
    }
}

#[test]
fn a_victim_that_would_miss_its_deadline_is_left_alone() {
    let mut site = Site::new(1, settings(Suspension::All));
    // By the policy's sums it could yield, but the reservation leaves it nowhere to finish.
    site.accept([by_deadline(1, 500, 0..1100), reservation(1, 550..1100)]);
    assert_eq!(
        site.submit(3, by_deadline(1, 100, 100..250)),
        Err(Denial::Deadline { could_start: Some(1100) })
    );
    assert_eq!(site.finish()[0], (0, 500));
}

#[test]
fn the_victim_with_most_slack_goes_first() {
    let mut site = Site::new(2, settings(Suspension::All));
    site.accept([by_deadline(1, 500, 0..9000), by_deadline(1, 500, 0..2000), by_deadline(1, 100, 100..200)]);
    assert_eq!(site.finish()[..2], [(0, 620), (0, 500)]);
}

#[test]
fn push_back_orders_by_slack_and_leaves_the_unaffected_in_place() {
    let mut site = Site::new(1, Settings::default());
    site.accept([
        by_deadline(1, 300, 100..5000),
        by_deadline(1, 100, 1000..9000),
        by_deadline(1, 100, 100..450),
    ]);
    assert_eq!(site.finish(), [(200, 500), (1000, 1100), (100, 200)]);
}

#[test]
fn a_push_back_that_breaks_a_deadline_is_undone() {
    let mut site = Site::new(1, Settings::default());
    site.accept([by_deadline(1, 300, 100..450)]);
    let before = site.calendar.clone();
    assert!(matches!(site.submit(2, by_deadline(1, 100, 100..450)), Err(Denial::Deadline { .. })));
    assert_eq!(site.calendar, before);
}

#[test]
fn after_a_premature_end_leases_move_forward_least_slack_first() {
    let mut site = Site::new(1, Settings::default());
    site.accept([by_deadline(1, 1000, 0..1000), by_deadline(1, 100, 0..9000), by_deadline(1, 100, 0..2000)]);
    site.run_until(10);
    site.end_early(1);
    assert_eq!(site.finish()[1..], [(110, 210), (10, 110)]);
}

#[test]
fn the_shutdown_must_be_over_by_the_deadline() {
    let mut site = Site::new(1, Settings { shutdown_time: 10, ..Settings::default() });
    assert!(site.submit(1, by_deadline(1, 100, 0..109)).is_err());
    assert!(site.submit(1, by_deadline(1, 100, 0..110)).is_ok());
}

#[test]
fn deadline_leases_mix_with_other_kinds_and_with_image_transfers() {
    let mut site =
        Site::new(1, Settings { lease_preparation: Preparation::Imagetransfer, ..settings(Suspension::All) });
    site.accept([best_effort(1, 100), reservation(1, 150..200)]);
    assert!(site.submit(3, by_deadline(1, 60, 50..160)).is_err());
    site.accept([
        with_image("x", by_deadline(1, 60, 50..900)),
        with_image("y", by_deadline(1, 50, 200..250)),
    ]);
    assert_eq!(site.finish(), [(0, 100), (150, 200), (250, 310), (200, 250)]);
}
