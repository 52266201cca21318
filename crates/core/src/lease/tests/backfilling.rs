//! The queue, its bookings, and what follows a premature end.

use super::*;

fn backfilling(backfilling: Backfilling) -> Settings {
    Settings { backfilling, backfilling_reservations: 2, ..Settings::default() }
}

#[test]
fn each_kind_of_backfilling_protects_as_many_leases_as_it_books() {
    let cases = [
        (Backfilling::Off, [0, 100, 200, 300, 300]),
        (Backfilling::Aggressive, [0, 100, 250, 0, 100]),
        (Backfilling::Intermediate, [0, 100, 200, 300, 0]),
        (Backfilling::Conservative, [0, 100, 200, 300, 0]),
    ];
    for (kind, starts) in cases {
        let mut site = Site::new(6, backfilling(kind));
        site.accept(
            [(5, 100), (4, 100), (6, 100), (1, 250), (1, 50)].map(|(vms, time)| best_effort(vms, time)),
        );
        assert_eq!(site.finish().iter().map(|span| span.0).collect::<Vec<_>>(), starts, "{kind:?}");
    }
}

#[test]
fn after_a_premature_end_bookings_are_made_again_in_a_stated_order() {
    let cases = [
        (Rebooking::SubmissionOrder, [(10, 110), (110, 160), (160, 210)]),
        (Rebooking::ShortestFirst, [(110, 210), (10, 60), (60, 110)]),
    ];
    for (rebooking, spans) in cases {
        let mut site = Site::new(1, Settings { rebooking, ..backfilling(Backfilling::Conservative) });
        for (id, duration_s) in [(1, 1000), (9, 100), (8, 50), (7, 50)] {
            site.submit(id, best_effort(1, duration_s)).unwrap();
        }
        site.run_until(10);
        site.end_early(1);
        assert!(site.finish()[1..].iter().rev().eq(&spans), "{rebooking:?}: {:?}", site.story());
    }
}

#[test]
fn no_booking_is_delayed_by_one_that_moves_forward() {
    let mut site = Site::new(2, backfilling(Backfilling::Conservative));
    site.accept([(1, 1000), (1, 100), (2, 500), (1, 300)].map(|(vms, time)| best_effort(vms, time)));
    site.run_until(10);
    site.end_early(1);
    assert_eq!(site.finish()[2..], [(310, 810), (10, 310)]);
}

#[test]
fn a_premature_end_releases_the_shutdown_too() {
    let mut site = Site::new(1, Settings { shutdown_time: 30, ..Settings::default() });
    site.accept([best_effort(1, 100), best_effort(1, 100)]);
    site.run_until(10);
    site.end_early(1);
    assert_eq!(site.finish(), [(0, 10), (10, 140)]);
}

#[test]
fn late_binding_lets_a_lease_take_hosts_that_a_booking_can_do_without() {
    for (binding, start) in [(Binding::Early, 100), (Binding::Late, 0)] {
        let mut site = Site::new(3, Settings { binding, ..Settings::default() });
        // The booking names hosts 0 and 1, of which only 0 is free now.
        site.accept([
            with_attribute("avoid", "0", best_effort(2, 100)),
            best_effort(2, 100),
            best_effort(1, 500),
        ]);
        assert_eq!(site.finish()[1..], [(100, 200), (start, start + 500)], "{binding:?}");
    }
}

#[test]
fn late_binding_never_gives_away_the_only_host_that_suits_a_booking() {
    let hosts = vec![amounts(&[200], 640), whole(), whole()];
    let mut site =
        Site::of(hosts, Settings { binding: Binding::Late, ..Settings::default() }, Clock::Simulated);
    // By the sums, there is room for both from 100 on.
    let large = sized(amounts(&[200], 640), reservation(1, 100..200));
    site.accept([large, with_attribute("avoid", "0", best_effort(2, 50)), best_effort(1, 500)]);
    assert_eq!(site.finish(), [(100, 200), (0, 50), (50, 550)]);
}

#[test]
fn a_queued_lease_has_an_expected_start() {
    let mut site = Site::new(2, backfilling(Backfilling::Off));
    site.accept([best_effort(1, 100), best_effort(2, 50), best_effort(1, 10)]);
    assert_eq!(site.act(|moment| moment.expected_starts()), [(2, 100), (3, 150)].into());
    assert_eq!(site.finish()[1..], [(100, 150), (150, 160)]);
}

#[test]
fn a_submission_that_nobody_has_advanced_on_is_an_event() {
    let mut site = Site::new(1, Settings::default());
    site.now = 5;
    site.act(|moment| moment.submit(1, best_effort(1, 10))).unwrap();
    assert_eq!((site.state(1), site.calendar.next_event()), (State::Queued, Some(5)));
    site.advance();
    let version = site.calendar.version();
    site.sleep_until(6);
    assert_eq!(site.calendar.version(), version, "an idle turn writes nothing");
}
