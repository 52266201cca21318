//! Victims, suspension and migration.

use super::*;

const DAY_S: Seconds = 86_400;

#[test]
fn a_suspension_ends_when_the_room_is_needed_and_progress_is_kept() {
    let mut site = Site::new(1, suspending());
    site.accept([best_effort(1, 500), reservation(1, 100..200)]);
    site.finish();
    let story = "0 1 Start, 90 1 Suspend, 100 1 Suspended, 100 2 Start, 200 2 Stop, 200 2 End, \
                 200 1 Resume, 210 1 Resumed, 620 1 Stop, 620 1 End";
    assert_eq!(site.story().join(", "), story);
}

#[test]
fn without_suspension_or_a_forced_threshold_a_victim_is_killed_and_starts_again() {
    for (kill_victims, kill) in [(KillVictims::AtOnce, "50 1 Kill"), (KillVictims::WhenNeeded, "100 1 Kill")]
    {
        let mut site = Site::new(1, Settings { kill_victims, ..requeueing() });
        site.accept([best_effort(1, 500)]);
        site.run_until(50);
        site.accept([reservation(1, 100..200)]);
        assert_eq!(site.finish(), [(200, 700), (100, 200)]);
        assert_eq!(site.story()[1], kill);
    }
}

#[test]
fn the_youngest_preemptible_lease_goes_first() {
    let mut site = Site::new(3, requeueing());
    for preemptible in [true, true, false] {
        site.accept([Terms { preemptible, ..best_effort(1, 500) }]);
        site.run_until(site.now + 10);
    }
    site.accept([reservation(1, 100..200)]);
    assert_eq!(site.finish()[..3], [(0, 500), (200, 700), (20, 520)]);
}

#[test]
fn a_victim_whose_room_goes_unused_is_spared() {
    let mut site = Site::new(3, requeueing());
    site.accept([best_effort(2, 500)]);
    site.run_until(10);
    site.accept([best_effort(1, 500), reservation(2, 100..200)]);
    assert_eq!(site.finish()[..2], [(200, 700), (10, 510)]);
}

#[test]
fn at_seven_days_a_lease_is_immune() {
    for (start, is_accepted) in [(7 * DAY_S - 1, true), (7 * DAY_S, false)] {
        let mut site = Site::new(1, suspending());
        site.accept([best_effort(1, 8 * DAY_S)]);
        assert_eq!(site.submit(2, reservation(1, start..start + 10)).is_ok(), is_accepted);
    }
}

#[test]
fn a_suspension_that_would_have_to_start_in_the_past_becomes_a_kill() {
    for (start, step) in [(110, "100 1 Suspend"), (109, "100 1 Kill")] {
        let mut site = Site::new(1, suspending());
        site.accept([best_effort(1, 500)]);
        site.run_until(100);
        site.accept([reservation(1, start..200)]);
        assert_eq!(site.story()[1], step);
    }
}

#[test]
fn a_vm_that_waits_its_turn_to_suspend_or_resume_holds_its_room() {
    let mut site = Site::new(2, Settings { suspendresume_exclusion: Exclusion::Global, ..suspending() });
    site.accept([best_effort(2, 500), reservation(2, 100..200)]);
    for time in [80, 95, 200, 215] {
        site.run_until(time);
        assert!(site.submit(3, immediate(1, 1)).is_err(), "at {time}");
    }
    assert_eq!(site.finish()[0], (0, 640));
}

#[test]
fn vms_on_one_host_suspend_in_turn_and_an_override_applies_to_each() {
    let settings = Settings { override_resume_time: Some(50), enactment_overhead: 1, ..suspending() };
    let mut site = Site::of(vec![amounts(&[200], 640); 2], settings, Clock::Simulated);
    site.accept([best_effort(3, 500), reservation(4, 200..300)]);
    assert_eq!(site.run(1).stop, 200 - (10 + 2) - (10 + 1));
    site.run_until(250);
    assert_eq!(site.run(1).start - site.run(1).begin, (50 + 2) + (50 + 1));
}

#[test]
fn a_lease_migrates_only_if_it_may_and_as_soon_as_it_can() {
    for (migration, resumes_at) in
        [(MigrationMode::No, 1000), (MigrationMode::Yes, 126), (MigrationMode::YesNotransfer, 100)]
    {
        let mut site = Site::new(2, Settings { migration, ..suspending() });
        site.accept([best_effort(1, 500), with_attribute("avoid", "1", reservation(1, 100..1000))]);
        assert_eq!(site.finish()[0], (0, resumes_at + 10 + 410), "{migration:?}");
    }
}

#[test]
fn a_lease_that_stays_where_it_is_does_not_wait_for_a_migration() {
    let mut site = Site::new(1, Settings { migration: MigrationMode::Yes, ..suspending() });
    site.accept([best_effort(1, 500), reservation(1, 100..101)]);
    assert_eq!(site.finish()[0], (0, 521));
}

#[test]
fn disks_move_before_memory_in_rounds_that_use_each_host_once() {
    let settings = Settings {
        migration: MigrationMode::Yes,
        lease_preparation: Preparation::Imagetransfer,
        ..suspending()
    };
    let mut site = Site::of(vec![amounts(&[200], 640); 2], settings, Clock::Simulated);
    site.accept([
        with_image("x", best_effort(2, 500)),
        with_attribute("avoid", "1", reservation(2, 200..2000)),
    ]);
    site.finish();
    let moves: Vec<_> =
        site.story().into_iter().filter(|it| it.contains("Migrate") || it.ends_with("Resume")).collect();
    assert_eq!(moves, ["200 1 Migrate", "220 1 Migrate", "240 1 Migrate", "266 1 Migrate", "292 1 Resume"]);
}
