//! One test for each invariant. The auditor checks most of them in every other test as well.

use super::*;

#[test]
fn first_fit_is_the_earliest_fit_whatever_the_order_of_booking() {
    let gaps = [100..200, 300..400, 500..600];
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let mut site = Site::new(1, Settings::default());
        site.accept([best_effort(1, 100)]);
        site.accept(order.map(|index| reservation(1, gaps[index].clone())));
        site.accept([best_effort(1, 100)]);
        assert_eq!(site.run(5).begin, 200, "{order:?}");
    }
}

#[test]
fn simultaneous_arrivals_keep_their_order_whatever_their_ids() {
    let mut site = Site::new(1, Settings::default());
    site.act(|moment| [30, 10, 20].map(|id| moment.submit(id, best_effort(1, 10)).unwrap()));
    assert_eq!(site.finish(), [(10, 20), (20, 30), (0, 10)]);
}

#[test]
fn a_failed_attempt_leaves_every_record_as_it_was() {
    let mut site = Site::new(2, Settings { lease_preparation: Preparation::Imagetransfer, ..suspending() });
    site.accept([best_effort(2, 500)]);
    site.run_until(100);
    let (before, step_count) = (site.calendar.clone(), site.steps.len());
    // It gets as far as killing or suspending its victim before the image proves late.
    let denial = site.submit(2, with_image("x", reservation(2, 105..200))).unwrap_err();
    assert_eq!(denial, Denial::ImageLate { could_start: Some(500) });
    assert_eq!((&site.calendar, site.steps.len()), (&before, step_count));
}

#[test]
fn planning_never_edits_the_time_that_a_lease_has_run() {
    let mut site = Site::new(1, suspending());
    site.accept([best_effort(1, 500), reservation(1, 100..200)]);
    assert_eq!((site.lease(1).worked_s, site.run(1).stop), (0, 90));
    site.run_until(150);
    assert_eq!((site.lease(1).worked_s, site.state(1)), (90, State::SuspendedScheduled));
}

#[test]
fn any_number_of_instances_behaves_alike() {
    for cores in [2, 3, 64] {
        let mut site = Site::of(vec![amounts(&vec![100; cores], 320)], Settings::default(), Clock::Simulated);
        let vms = |count| sized(amounts(&[60], 1), immediate(count, 10));
        assert_eq!(site.submit(1, vms(cores as u32 + 1)), Err(Denial::TooLarge));
        site.accept([vms(cores as u32), sized(amounts(&vec![40; cores], 1), immediate(1, 10))]);
        assert_eq!(site.calendar.peak(0, CPU), 100 * cores as i64);
    }
}

#[test]
fn availability_is_the_minimum_of_each_instance_and_never_rises() {
    let mut site = Site::of(vec![amounts(&[100, 100], 320)], Settings::default(), Clock::Simulated);
    let cpu = |amount, terms| sized(amounts(&[amount], 1), terms);
    // The first core is busy early and the second late, so at every instant one of them is free.
    site.accept([cpu(100, reservation(1, 0..100)), cpu(100, reservation(1, 90..200))]);
    site.update(2, Revision { duration_s: Some(120), ..Revision::default() }).unwrap();
    site.update(1, Revision { duration_s: Some(80), ..Revision::default() }).unwrap();
    assert!(matches!(site.submit(3, cpu(50, reservation(1, 50..150))), Err(Denial::NoRoom { .. })));
    site.accept([cpu(50, reservation(1, 50..90))]);
}

#[test]
fn every_derived_time_follows_the_memory_of_each_vm() {
    let mut site = Site::new(2, Settings { suspendresume_exclusion: Exclusion::Global, ..suspending() });
    let vms = [64, 160].map(|memory_mb| VmGroup { count: 1, demand: amounts(&[100], memory_mb) }).to_vec();
    site.accept([Terms { vms, ..best_effort(2, 500) }, reservation(2, 100..200)]);
    assert_eq!(site.finish()[0], (0, 500 + 100 + 2 * (2 + 5)));
}

#[test]
fn an_image_of_another_size_is_another_image() {
    let mut site =
        Site::new(1, Settings { diskimage_reuse: Reuse::ImageCaches, ..sending(Mechanism::Multicast) });
    let larger = Terms { image: Some(DiskImage { id: "x".into(), size_mb: 500 }), ..best_effort(1, 100) };
    site.accept([with_image("x", best_effort(1, 100)), larger]);
    site.finish();
    assert_eq!(site.fetches(), [(1, 0..20), (2, 20..60)]);
}

#[test]
fn overheads_hold_room_but_are_not_running_time() {
    let mut site = Site::new(1, Settings { shutdown_time: 5, enactment_overhead: 1, ..suspending() });
    site.accept([best_effort(1, 500), reservation(1, 100..200)]);
    assert!(matches!(site.submit(3, immediate(1, 1)), Err(Denial::NoRoom { could_start: Some(206) })));
    assert_eq!(site.finish(), [(0, 206 + 11 + 411 + 6), (100, 206)]);
    assert_eq!(site.lease(1).worked_s, 500);
}

#[test]
fn the_instance_of_each_vm_is_stored_and_survives_a_reload() {
    let host = amounts(&[100, 100], 320);
    let mut site = Site::of(vec![host.clone()], Settings::default(), Clock::Simulated);
    // First fit in the order of the ids would put 40 and 40 together, and leave no room for a 60.
    for (id, cpu) in [(3, 60), (4, 60), (1, 40), (2, 40)] {
        site.submit(id, sized(amounts(&[cpu], 1), immediate(1, 100))).unwrap();
    }
    site.calendar = serde_json::from_value(serde_json::to_value(&site.calendar).unwrap()).unwrap();
    site.calendar.set_capacity(0, &host);
    assert!(!site.calendar.table().has_overbooked_hosts());
    assert_eq!(site.finish(), [(0, 100); 4]);
}

#[test]
fn an_accepted_reservation_starts_on_time_and_runs_unbroken() {
    let mut site = Site::new(2, suspending());
    site.accept([Terms { preemptible: true, ..reservation(2, 100..200) }, best_effort(2, 1000)]);
    assert_eq!(site.submit(3, reservation(1, 150..160)), Err(Denial::NoRoom { could_start: Some(200) }));
    assert_eq!(site.finish()[0], (100, 200));
}

#[test]
fn one_bad_request_never_stops_the_scheduler() {
    let mut site = Site::new(2, Settings { backfilling: Backfilling::Off, ..Settings::default() });
    let exotic = Amounts::from([("FPGA".into(), vec![1])]);
    for terms in
        [best_effort(3, 10), sized(amounts(&[101], 1), best_effort(1, 10)), sized(exotic, best_effort(1, 10))]
    {
        assert_eq!(site.submit(9, terms), Err(Denial::TooLarge));
    }
    let negative = sized(amounts(&[-1], 1), best_effort(1, 10));
    let endless = [best_effort(1, Seconds::MAX), by_deadline(1, 1, Seconds::MIN..Seconds::MAX)];
    for terms in [best_effort(0, 10), best_effort(u32::MAX, 10), best_effort(1, 0), negative]
        .into_iter()
        .chain(endless)
    {
        assert!(matches!(site.submit(9, terms), Err(Denial::Invalid(_))));
    }
    site.accept([best_effort(2, 10)]);
    assert_eq!(site.submit(1, best_effort(1, 10)), Err(Denial::Duplicate));
    assert_eq!(site.finish(), [(0, 10)]);
}

#[test]
fn the_largest_settings_and_terms_overflow_nothing() {
    let (time, slow) = (Some(MAX_SECONDS), f64::MIN_POSITIVE);
    let settings = Settings {
        suspend_rate: slow,
        override_resume_time: time,
        force_imagetransfer_time: time,
        shutdown_time: MAX_SECONDS,
        enactment_overhead: MAX_SECONDS,
        scheduling_threshold_factor: 1e9,
        lease_preparation: Preparation::Imagetransfer,
        ..suspending()
    };
    let mut site = Site::new(2, settings);
    site.accept([reservation(2, MAX_SECONDS..2 * MAX_SECONDS), with_image("x", best_effort(2, MAX_SECONDS))]);
    assert_eq!(site.run(2).window(), 3 * MAX_SECONDS..5 * MAX_SECONDS);
    let sprawling = sized(amounts(&[1; 4096], 1), best_effort(1 << 20, 10));
    assert!(matches!(site.submit(3, sprawling), Err(Denial::Invalid(_))));
}

#[test]
fn nothing_is_planned_in_the_past_or_too_soon_for_a_real_clock() {
    let mut site = Site::of(vec![whole(); 2], Settings::default(), Clock::Real);
    site.run_until(100);
    for start in [50, 109] {
        assert_eq!(
            site.submit(1, reservation(1, start..200)),
            Err(Denial::TooSoon { could_start: Some(110) })
        );
    }
    site.accept([immediate(1, 10), best_effort(1, 10)]);
    assert_eq!(site.finish(), [(110, 120); 2]);
}

#[test]
fn a_setting_out_of_range_is_named() {
    let fault =
        Scheduler::new(Settings { resume_rate: 0.0, ..Settings::default() }, Clock::Real).unwrap_err();
    assert_eq!(fault.to_string(), "`resume_rate` must be above 0");
}
