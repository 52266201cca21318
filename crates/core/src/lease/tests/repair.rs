//! Lost hosts, shrinking hosts, and a scheduler that was away.

use super::*;

#[test]
fn the_plans_of_a_lost_host_move_or_fail() {
    let mut site = Site::new(2, Settings::default());
    site.accept([reservation(1, 100..200), reservation(2, 300..400)]);
    site.lose(0);
    assert_eq!(site.story(), ["0 1 Moved", "0 2 End"]);
    assert_eq!((site.hosts(1), site.fate(2)), (&[1][..], Some(Fate::Failed(Failure::HostLost))));
    assert_eq!(site.finish()[0], (100, 200));
}

#[test]
fn a_migrating_disk_counts_as_there_only_when_it_has_arrived() {
    let lease_preparation = Preparation::Imagetransfer;
    let mut site =
        Site::new(2, Settings { migration: MigrationMode::Yes, lease_preparation, ..suspending() });
    site.accept([
        with_image("x", best_effort(1, 500)),
        with_attribute("avoid", "1", reservation(1, 200..900)),
    ]);
    for (time, copies) in [(219, &[0][..]), (220, &[0, 1])] {
        site.run_until(time);
        assert_eq!((site.state(1), &site.lease(1).copies[..]), (State::Migrating, copies));
    }
}

#[test]
fn a_reservation_on_a_shrunken_host_waits_for_the_room_until_it_is_due() {
    let mut site = Site::new(1, Settings::default());
    site.accept([reservation(1, 100..200), reservation(1, 300..400)]);
    site.set_capacity(0, amounts(&[50], 320));
    site.run_until(250);
    site.set_capacity(0, whole());
    assert_eq!(site.finish(), [(100, 100), (300, 400)]);
    assert_eq!(site.fate(1), Some(Fate::Failed(Failure::NoRoom)));
}

#[test]
fn an_overfull_host_hides_no_room_elsewhere() {
    let mut site = Site::new(2, Settings::default());
    site.accept([immediate(1, 100)]);
    site.set_capacity(0, Amounts::new());
    assert!(site.submit(2, immediate(1, 100)).is_ok());
}

#[test]
fn a_lease_that_has_become_too_large_holds_up_nobody() {
    let mut site = Site::new(2, Settings { backfilling: Backfilling::Off, ..Settings::default() });
    site.accept([best_effort(1, 100), best_effort(2, 100), best_effort(1, 100)]);
    site.lose(1);
    site.run_until(500);
    site.set_capacity(1, whole());
    site.advance();
    assert_eq!(site.finish(), [(0, 100), (500, 600), (100, 200)]);
}

#[test]
fn after_an_outage_stops_come_first_and_a_reservation_gets_what_is_left() {
    let mut site = Site::new(1, Settings::default());
    site.accept([reservation(1, 200..300), reservation(1, 100..200), reservation(1, 0..100)]);
    site.sleep_until(250);
    assert_eq!(site.story()[1..], ["250 3 Stop", "250 3 End", "250 2 End", "250 1 Start"]);
    assert_eq!((site.fate(2), site.finish()[0]), (Some(Fate::Failed(Failure::Missed)), (250, 300)));
}

#[test]
fn a_late_best_effort_lease_gets_all_its_time_unless_that_would_cost_it_its_place() {
    // name, the start of a reservation behind it, when the scheduler returns, the lease's span
    let cases = [
        ("room to shift", 900, 150, (150, 350)),
        ("a moment late", 300, 101, (101, 300)),
        ("much too late", 300, 250, (1000, 1200)),
        ("missed whole", 900, 500, (500, 700)),
    ];
    for (name, blocked_from, back_at, span) in cases {
        let mut site = Site::new(1, Settings::default());
        site.accept([best_effort(1, 100), best_effort(1, 200), reservation(1, blocked_from..1000)]);
        site.sleep_until(back_at);
        assert_eq!(site.finish()[1], span, "{name}");
    }
}

#[test]
fn a_missed_transfer_is_made_before_the_late_start() {
    let mut site = Site::new(1, sending(Mechanism::Unicast));
    site.accept([with_image("x", reservation(1, 100..200))]);
    site.sleep_until(150);
    assert_eq!(site.story(), ["150 1 FetchImage", "150 1 Start"]);
}

#[test]
fn a_clock_that_goes_back_stands_still() {
    let mut site = Site::new(2, Settings::default());
    site.run_until(100);
    site.accept([immediate(1, 10)]);
    site.now = 40;
    site.accept([immediate(1, 10)]);
    assert_eq!(site.finish(), [(100, 110); 2]);
}

#[test]
fn a_lease_whose_vm_failed_gives_up_the_others() {
    let mut site = Site::new(2, Settings::default());
    site.accept([immediate(2, 10)]);
    site.auditor.note_outage();
    site.act(|moment| moment.fail(1, Failure::VmFailed)).unwrap();
    assert_eq!((&*site.story()[1], site.state(1)), ("0 1 Kill", State::Failed));
}

#[test]
fn a_damaged_record_is_refused_or_does_no_harm() {
    fn numbers(value: &serde_json::Value, path: String, found: &mut Vec<String>) {
        use serde_json::Value::{Array, Number, Object};
        match value {
            Array(all) => {
                all.iter().enumerate().for_each(|(key, it)| numbers(it, format!("{path}/{key}"), found))
            }
            Object(all) => all.iter().for_each(|(key, it)| numbers(it, format!("{path}/{key}"), found)),
            Number(_) => found.push(path),
            _ => {}
        }
    }
    let settings = Settings {
        migration: MigrationMode::Yes,
        lease_preparation: Preparation::Imagetransfer,
        diskimage_reuse: Reuse::ImageCaches,
        ..suspending()
    };
    let hosts = vec![amounts(&[100, 100], 640); 2];
    let mut site = Site::of(hosts.clone(), settings, Clock::Simulated);
    let usurper = with_attribute("avoid", "1", reservation(2, 200..2000));
    site.accept([best_effort(2, 500), usurper, by_deadline(1, 50, 900..5000)].map(|it| with_image("x", it)));
    site.accept([with_image("y", reservation(1, 3000..3100))]);
    site.run_until(210);
    let (sound, mut paths) = (serde_json::to_value(&site.calendar).unwrap(), Vec::new());
    numbers(&sound, String::new(), &mut paths);

    let mut refused = 0;
    for (path, number) in paths.iter().flat_map(|path| [-1, 0, 7, 1 << 49, i64::MAX].map(|it| (path, it))) {
        let mut damaged = sound.clone();
        *damaged.pointer_mut(path).unwrap() = number.into();
        let Ok(mut calendar) = serde_json::from_value::<Calendar>(damaged) else {
            refused += 1;
            continue;
        };
        (0..).zip(&hosts).for_each(|(host, capacity)| calendar.set_capacity(host, capacity));
        for now in [210, 300, 1000, 5000] {
            let mut moment = site.scheduler.at(now, &mut calendar, &AnyHost);
            moment.submit(now as LeaseId, with_image("x", reservation(3, now + 90..now + 200))).ok();
            moment.advance();
        }
    }
    assert!(refused > paths.len(), "only {refused} were refused");
}
