//! Random workloads under random mixes of policies. `LEASE_SEEDS=0..100000` tries more than CI does.

use fastrand::Rng;

use super::*;
use crate::model::lease::{NET_IN, NET_OUT};

fn for_each_seed(count: u64, test: impl Fn(&mut Rng)) {
    /// Names the seed if a panic passes.
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("to repeat this: LEASE_SEEDS={}..{}", self.0, self.0 + 1);
            }
        }
    }
    let chosen = std::env::var("LEASE_SEEDS").ok().map(|range| {
        let (first, end) = range.split_once("..").expect("LEASE_SEEDS is like 0..1000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in chosen.unwrap_or(0..count).map(Seed) {
        test(&mut Rng::with_seed(seed.0));
    }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn settings(rng: &mut Rng) -> Settings {
    use {Backfilling::*, PreemptionPolicy::*, PricingPolicy::*};
    Settings {
        backfilling: pick(rng, &[Off, Aggressive, Intermediate, Conservative]),
        backfilling_reservations: rng.u32(..4),
        rebooking: pick(rng, &[Rebooking::ShortestFirst, Rebooking::SubmissionOrder]),
        binding: pick(rng, &[Binding::Early, Binding::Late]),
        policy_preemption: pick(
            rng,
            &[NoPreemption, ArPreemptsEverything, ArPreemptsEverything, Deadline, Deadline],
        ),
        policy_host_selection: pick(rng, &[HostSelectionPolicy::Greedy, HostSelectionPolicy::NoPolicy]),
        policy_pricing: pick(rng, &[Free, Constant, Random, Maximum, Adaptive]),
        kill_victims: pick(rng, &[KillVictims::AtOnce, KillVictims::WhenNeeded]),
        suspension: pick(rng, &[Suspension::None, Suspension::SerialOnly, Suspension::All, Suspension::All]),
        suspend_rate: pick(rng, &[32.0, 200.0]),
        suspendresume_exclusion: pick(rng, &[Exclusion::Local, Exclusion::Global]),
        override_suspend_time: pick(rng, &[None, None, Some(0), Some(7)]),
        override_resume_time: pick(rng, &[None, None, Some(0), Some(9)]),
        scheduling_threshold_factor: pick(rng, &[0.0, 1.0]),
        force_scheduling_threshold: pick(rng, &[None, None, Some(0)]),
        migration: pick(rng, &[MigrationMode::No, MigrationMode::Yes, MigrationMode::YesNotransfer]),
        shutdown_time: pick(rng, &[0, 0, 15]),
        enactment_overhead: pick(rng, &[0, 0, 2]),
        lease_preparation: pick(rng, &[Preparation::Unmanaged, Preparation::Imagetransfer]),
        transfer_mechanism: pick(rng, &[Mechanism::Unicast, Mechanism::Multicast]),
        avoid_redundant_transfers: rng.bool(),
        diskimage_reuse: pick(rng, &[Reuse::None, Reuse::ImageCaches]),
        diskimage_cache_size: pick(rng, &[-1, 100, 500]),
        force_imagetransfer_time: pick(rng, &[None, None, None, Some(0)]),
        ..Settings::default()
    }
}

fn hosts(rng: &mut Rng) -> Vec<Amounts> {
    let mut wired = amounts(&[200], 640);
    wired.extend([(NET_IN.into(), vec![100]), (NET_OUT.into(), vec![150])]);
    let kinds = [whole(), wired.clone(), wired, amounts(&[100, 100], 640), amounts(&[100, 60, 100], 1000)];
    let kinds = &kinds[..rng.usize(1..=kinds.len())];
    (0..rng.usize(2..6)).map(|_| pick(rng, kinds)).collect()
}

fn terms(rng: &mut Rng, now: Seconds) -> Terms {
    let (count, duration_s) = (pick(rng, &[1, 1, 2, 3]), pick(rng, &[1, 10, 10]) * rng.i64(1..60));
    let start = now + pick(rng, &[1, 10]) * rng.i64(0..40);
    let mut terms = match rng.u8(..10) {
        0..4 => best_effort(count, duration_s),
        4..6 => reservation(count, start..start + duration_s),
        6 => immediate(count, duration_s),
        _ => by_deadline(count, duration_s, start..start + duration_s * rng.i64(1..6) + rng.i64(0..60)),
    };
    let sizes = [whole(), whole(), amounts(&[60], 100), amounts(&[40], 0), amounts(&[30, 50], 160)];
    terms.vms[0].demand = pick(rng, &sizes);
    if rng.u8(..5) == 0 {
        terms.vms.push(VmGroup { count: rng.u32(..3), demand: pick(rng, &sizes) });
    }
    terms.preemptible = rng.u8(..6) > 0;
    terms.user = Some(pick(rng, &["a", "b", "c"]).into());
    let attribute = [("avoid", "0"), ("spread", ""), ("together", ""), (USER_RATE, "0.3"), (USER_RATE, "2")];
    if let Some((name, value)) = attribute.get(rng.usize(..12)) {
        terms = with_attribute(name, value, terms);
    }
    if rng.u8(..5) > 0 { with_image(pick(rng, &["x", "y", "z"]), terms) } else { terms }
}

/// What an owner may do. A refusal must leave no trace.
fn request(rng: &mut Rng, site: &mut Site, id: LeaseId) {
    let before = site.calendar.clone();
    let unfinished = before.leases().filter(|lease| lease.ended.is_none()).map(|lease| lease.id);
    let (other, now) = (rng.choice(unfinished.collect::<Vec<_>>()).unwrap_or(0), site.now);
    let outcome = match rng.u8(..14) {
        0 => site.act(|moment| moment.cancel(other)),
        1 | 2 => {
            site.auditor.excuse(other);
            site.act(|moment| moment.end_early(other))
        }
        3 | 4 => {
            let mut maybe = |odds, range: Range<Seconds>| (rng.u8(..odds) == 0).then(|| rng.i64(range));
            let duration_s = maybe(1, 1..600);
            let revision =
                Revision { duration_s, start: maybe(3, now..now + 400), deadline: maybe(6, now..now + 2000) };
            if before.lease(other).is_some_and(|lease| Some(lease.worked_so_far(now)) >= duration_s) {
                site.auditor.excuse(other);
            }
            site.act(|moment| moment.update(other, revision)).map(drop)
        }
        5 => {
            site.act(|moment| moment.expected_starts());
            Err(Denial::Unknown)
        }
        _ => site.act(|moment| moment.submit(id, terms(rng, now))).map(drop),
    };
    if outcome.is_err_and(|denial| !matches!(denial, Denial::Declined(_))) {
        assert_eq!(site.calendar, before);
    }
}

fn mishap(rng: &mut Rng, site: &mut Site, hosts: &[Amounts]) {
    let host = rng.u32(..hosts.len() as u32);
    match rng.u8(..12) {
        0 => site.lose(host),
        1 => site.set_capacity(host, amounts(&[rng.i64(0..=100)], rng.i64(0..=320))),
        2 | 3 => site.set_capacity(host, hosts[host as usize].clone()),
        4 => site.sleep_until(site.now + pick(rng, &[1, 30, 400])),
        5 => {
            // A worker that does not lead serves a request before the leader has caught up.
            site.auditor.note_outage();
            site.now += pick(rng, &[1, 30, 400]);
        }
        _ => {}
    }
}

/// Plays a workload to its end, and calls `around` to make each move.
fn play(
    rng: &mut Rng,
    has_mishaps: bool,
    mut around: impl FnMut(&mut Site, &mut dyn FnMut(&mut Site)),
) -> Site {
    let hosts = hosts(rng);
    let mut site = Site::of(hosts.clone(), settings(rng), pick(rng, &[Clock::Simulated, Clock::Real]));
    let pace = pick(rng, &[10, 40, 120]);
    for id in 1..=30 {
        around(&mut site, &mut |site| {
            if has_mishaps {
                mishap(rng, site, &hosts);
            }
            request(rng, site, id);
            site.advance();
            site.run_until(site.now + rng.i64(0..pace));
        });
    }
    if has_mishaps {
        (0..).zip(hosts).for_each(|(host, capacity)| site.set_capacity(host, capacity));
        site.advance();
    }
    site.finish();
    assert!(site.calendar.transfers().is_empty() && site.calendar.table().changes_after(0).next().is_none());
    site
}

#[test]
fn the_invariants_hold_under_every_mix_of_policies() {
    for_each_seed(300, |rng| drop(play(rng, false, |site, play| play(site))));
}

#[test]
fn the_invariants_hold_through_outages_and_lost_hosts() {
    for_each_seed(300, |rng| drop(play(rng, true, |site, play| play(site))));
}

/// What is derived from the records, as far as it can be seen.
fn derived(calendar: &Calendar) -> impl PartialEq + std::fmt::Debug + use<> {
    let ids = |entries: &mut dyn Iterator<Item = &Entry>| entries.map(|it| it.lease.id).collect::<Vec<_>>();
    let lists = [ids(&mut calendar.queued(None)), ids(&mut calendar.planned()), ids(&mut calendar.booked())];
    let peaks: Vec<_> = (0..6).map(|host| [CPU, MEMORY, NET_IN].map(|it| calendar.peak(host, it))).collect();
    (lists, peaks, calendar.next_event(), calendar.table().changes_after(0).collect::<Vec<_>>())
}

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

#[test]
fn a_roll_back_restores_exactly_and_replicas_stay_equal() {
    for_each_seed(40, |rng| {
        let mut replica = Calendar::default();
        play(rng, true, |site, play| {
            // A replica misses nothing between two moves.
            assert_eq!(replica, site.calendar);
            let mark = site.calendar.mark();
            play(site);
            let (changes, after) = (site.calendar.changes_since(&mark), site.calendar.clone());
            site.calendar.roll_back(mark);
            assert_eq!((&site.calendar, derived(&site.calendar)), (&replica, derived(&replica)));

            site.calendar.apply(&changes).unwrap();
            replica.apply(&through_json(&changes)).unwrap();
            for copy in [&site.calendar, &replica, &through_json(&after)] {
                assert_eq!((copy, derived(copy)), (&after, derived(&after)));
            }
        });
    });
}

#[test]
fn no_result_depends_on_the_order_in_which_the_table_met_its_types() {
    for_each_seed(30, |rng| {
        let plain = play(&mut rng.clone(), false, |site, play| play(site));
        let mut is_first = true;
        let shuffled = play(rng, false, |site, play| {
            if std::mem::take(&mut is_first) {
                site.calendar = Calendar::default();
                site.calendar.set_capacity(0, &Amounts::from([(MEMORY.into(), vec![1, 1, 1])]));
                for (host, capacity) in site.auditor.capacities().iter().enumerate().rev() {
                    site.calendar.set_capacity(host as HostNumber, capacity);
                }
            }
            play(site);
        });
        assert_eq!(plain.steps, shuffled.steps);
    });
}

/// Textbook EASY, which counts free hosts. Jobs are (arrival, hosts, requested, real); returns starts.
fn easy(host_count: u32, jobs: &[(Seconds, u32, Seconds, Seconds)]) -> Vec<Seconds> {
    let mut starts: Vec<Option<Seconds>> = vec![None; jobs.len()];
    let mut now = 0;
    while starts.contains(&None) {
        let mut head = None;
        for (index, &(arrival, count, requested_s, _)) in jobs.iter().enumerate() {
            let begun = jobs.iter().zip(&starts).filter_map(|(job, start)| Some((job, (*start)?)));
            let running: Vec<_> = begun
                .filter(|(job, start)| start + job.3 > now)
                .map(|(job, at)| (at + job.2, job.1))
                .collect();
            let free_at =
                |time| host_count - running.iter().filter(|it| it.0 > time).map(|it| it.1).sum::<u32>();
            let spares_head = |(at, needed)| now + requested_s <= at || free_at(at) >= needed + count;
            if arrival > now || starts[index].is_some() {
                continue;
            } else if free_at(now) >= count && head.is_none_or(spares_head) {
                starts[index] = Some(now);
            } else if head.is_none() {
                head = running
                    .iter()
                    .map(|it| it.0)
                    .filter(|&end| free_at(end) >= count)
                    .min()
                    .map(|at| (at, count));
            }
        }
        now += 1;
    }
    starts.into_iter().flatten().collect()
}

#[test]
fn late_binding_is_textbook_easy_on_like_hosts() {
    for_each_seed(30, |rng| {
        let job = |arrival| {
            let requested_s = rng.i64(1..20);
            (arrival, pick(rng, &[1, 1, 2, 3, 5, 7]), requested_s, rng.i64(1..30).min(requested_s))
        };
        let jobs: Vec<_> = (0..25).map(job).collect();
        let mut site = Site::new(8, Settings { binding: Binding::Late, ..Settings::default() });
        (0..jobs.len()).for_each(|id| site.auditor.excuse(id as LeaseId));
        while site.now < 25 || site.calendar.next_event().is_some() {
            let now = site.now;
            site.act(|moment| {
                for (id, &(arrival, count, requested_s, real_s)) in (0..).zip(&jobs) {
                    if moment.calendar.lease(id).and_then(|it| it.started_at) == Some(now - real_s) {
                        moment.end_early(id).unwrap();
                    } else if arrival == now {
                        moment.submit(id, best_effort(count, requested_s)).unwrap();
                    }
                }
                moment.advance();
            });
            site.now += 1;
        }
        let starts: Vec<_> = site.finish().into_iter().map(|(start, _)| start).collect();
        assert_eq!(starts, easy(8, &jobs));
    });
}
