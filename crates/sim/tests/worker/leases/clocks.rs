//! Wrong clocks, and outages that look like them.

use super::*;

const DAY: i64 = 24 * 3600;
/// When each test begins, so that a clock can be a day behind.
const DAWN: i64 = 10 * DAY;

/// Whether the hosts' reports bear a time.
#[derive(Clone, Copy, PartialEq)]
enum Reports {
    Stamped,
    Plain,
}

/// A zone with one host, on which `a` runs from second 2 to second 100.
fn running(workers: u64, reports: Reports) -> Site {
    let mut site = empty(workers, reports);
    site.book(reserve("a", 4096, DAWN + 2, DAWN + 100));
    site.go_to(5);
    assert_eq!(site.timeline(), ["2 run"]);
    site
}

fn empty(workers: u64, reports: Reports) -> Site {
    let mut site = founded(workers, 0);
    site.stamps_ahead_s.extend((reports == Reports::Stamped).then_some(("h", 0)));
    site.go_to(0);
    site
}

/// A new zone whose workers have this error.
fn founded(workers: u64, ahead_s: i64) -> Site {
    let mut site = Site::new(0, &[("h", 4096)]);
    site.cloud.now = Duration::from_secs(DAWN as u64 - 20);
    for worker in 0..workers as usize {
        site.cloud.workers.push(site.new_worker());
        site.cloud.read.push(0);
        site.restart(worker, ahead_s);
    }
    site
}

impl Site {
    fn go_to(&mut self, second: i64) {
        self.run_to((DAWN + second) as u64);
    }

    /// Such as `10 run`, in true seconds since the dawn.
    fn timeline(&self) -> Vec<String> {
        self.log.iter().map(|(second, method, _)| format!("{} {method}", *second as i64 - DAWN)).collect()
    }

    fn methods(&self) -> Vec<&str> {
        self.log.iter().map(|(_, method, _)| &**method).collect()
    }

    fn step_clock(&mut self, worker: usize, ahead_s: i64) {
        let now = self.cloud.now;
        let wall = Duration::from_secs(now.as_secs().saturating_add_signed(ahead_s));
        self.cloud.workers[worker].set_wall_clock(wall, now);
    }

    fn new_worker(&self) -> Worker {
        let policy = Policy::new(&Settings::default(), &Registry::default()).unwrap();
        let mut worker =
            Worker::new(1000 + self.cloud.journal.len() as u64, "scheduler", Rules::default(), policy);
        worker.set_leases(LeaseSettings { grace_time: 60, ..settings() });
        worker
    }

    fn restart(&mut self, worker: usize, ahead_s: i64) {
        self.cloud.workers[worker] = self.new_worker();
        self.step_clock(worker, ahead_s);
        self.cloud.reconnect(worker);
    }

    /// How far ahead `status` says that each worker which it names is.
    fn named(&self) -> Vec<i64> {
        self.cloud.workers[0].status().clocks.workers_ahead.into_values().collect()
    }
}

#[test]
fn a_clock_that_nothing_bears_out_is_named_and_changes_no_lease() {
    let [step, restart]: [fn(&mut Site, usize, i64); 2] = [Site::step_clock, Site::restart];
    let cases = [
        (1, Reports::Stamped, step, &[DAY, -DAY, 60][..]),
        (1, Reports::Stamped, restart, &[DAY, -DAY, 60]),
        (2, Reports::Plain, step, &[DAY, -DAY]),
        (2, Reports::Plain, restart, &[DAY, -DAY]),
        (3, Reports::Stamped, step, &[DAY]),
    ];
    for (workers, reports, harm, errors) in cases {
        // The first worker leads, and the last takes the calls.
        for (&ahead_s, victim) in errors.iter().flat_map(|it| [(it, 0), (it, workers as usize - 1)]) {
            let mut site = running(workers, reports);
            harm(&mut site, victim, ahead_s);
            site.go_to(20);
            assert_eq!(site.named(), [ahead_s]);
            site.book(reserve("b", 4096, DAWN + 100, DAWN + 110));
            site.go_to(105);
            site.step_clock(victim, 0);
            site.go_to(120);
            assert_eq!(site.timeline(), ["2 run", "100 terminate", "100 run", "110 terminate"]);
            assert!(site.named().is_empty());
        }
    }
}

#[test]
fn a_lone_worker_that_starts_behind_does_not_take_the_time_back() {
    let mut site = running(1, Reports::Plain);
    site.restart(0, -DAY);
    site.go_to(50);
    assert_eq!(site.named().len(), 1);
    site.go_to(103);
    assert_eq!(site.methods(), ["run", "terminate"]);
}

#[test]
fn a_lone_clock_that_jumps_for_under_a_minute_is_named_and_changes_no_lease() {
    for ahead_s in [DAY, -DAY, 60] {
        let mut site = running(1, Reports::Plain);
        site.book(reserve("b", 4096, DAWN + 100, DAWN + 110));
        for second in [5, 56] {
            site.go_to(second);
            site.step_clock(0, ahead_s);
            site.go_to(second + 50);
            assert_eq!(site.named(), [ahead_s]);
            site.step_clock(0, 0);
        }
        site.go_to(120);
        assert_eq!(site.timeline(), ["2 run", "100 terminate", "100 run", "110 terminate"]);
    }
}

#[test]
fn a_clock_that_is_left_alone_does_not_overrule_a_time_that_another_had_borne_out() {
    let mut site = running(1, Reports::Stamped);
    site.stamps_ahead_s.clear();
    site.step_clock(0, DAY);
    site.go_to(95);
    assert_eq!(site.named(), [DAY]);
    site.go_to(105);
    assert_eq!(site.timeline(), ["2 run", "100 terminate"]);
}

#[test]
fn a_zone_that_took_its_time_from_a_lone_wrong_clock_follows_when_that_is_put_right() {
    for ahead_s in [-DAY, DAY] {
        let mut site = founded(1, ahead_s);
        site.go_to(0);
        site.book(reserve("far", 4096, DAWN + 2 * DAY, DAWN + 3 * DAY));
        site.step_clock(0, 0);
        site.go_to(50);
        assert_eq!((site.named(), site.cloud.workers[0].status().clocks.in_step), (vec![-ahead_s], 0));

        site.go_to(85);
        site.book(reserve("a", 4096, DAWN + 90, DAWN + 100));
        site.go_to(105);

        assert_eq!(site.timeline(), ["90 run", "100 terminate"]);
        assert!(site.named().is_empty());
    }
}

#[test]
fn instances_are_placed_while_a_lease_call_waits_for_the_time() {
    let mut site = empty(1, Reports::Stamped);
    site.restart(0, DAY);
    let call = site.as_call(reserve("a", 1024, DAWN + 30, DAWN + 40));
    site.cloud.deliver(0, &call, false);
    site.book(run_instance(&["vm"], 1024));
    assert!(site.cloud.workers[0].ledger().leases().all().is_empty());
    site.go_to(10);
    assert_eq!(site.reply_to(&call).unwrap()["start"], at(DAWN + 30));
}

#[test]
fn hosts_alone_do_not_move_the_time_forward() {
    let mut site = running(1, Reports::Stamped);
    site.live.extend([("k", 1), ("m", 1)]);
    site.stamps_ahead_s.extend([("h", DAY), ("k", DAY), ("m", DAY)]);
    site.go_to(101);
    assert_eq!(site.timeline(), ["2 run", "100 terminate"]);
    assert_eq!((site.named().len(), site.cloud.workers[0].status().clocks.hosts_ahead.len()), (0, 3));
}

#[test]
fn the_hosts_put_right_a_zone_whose_first_worker_was_ahead() {
    let mut site = founded(1, DAY);
    site.go_to(0);
    site.refuses(reserve("a", 1, DAWN + 30, DAWN + 40), "its start is past");
    site.stamps_ahead_s.insert("h", 0);
    site.go_to(20);
    site.book(reserve("a", 1, DAWN + 30, DAWN + 40));
    assert_eq!(site.named(), [DAY]);
}

#[test]
fn after_a_true_outage_what_is_overdue_is_suspended_at_once_and_destroyed_after_the_grace_period() {
    for reports in [Reports::Stamped, Reports::Plain] {
        let mut site = running(1, reports);
        site.book(reserve("missed", 4096, DAWN + 200, DAWN + 300));
        site.book(reserve("late", 4096, DAWN + 300, DAWN + DAY + 30));
        site.cloud.now += Duration::from_secs(DAY as u64 - 5);
        site.restart(0, 0);
        site.go_to(DAY + 10);
        assert_eq!(site.methods(), ["run", "suspend", "run"]);
        assert_says(site.lease("a")["reason"].as_str().unwrap(), "destroyed 60 s later");
        assert_eq!((&site.lease("missed")["state"], site.named().len()), (&json!("failed"), 0));

        // A lease that ends in the ordinary way gets no grace.
        site.go_to(DAY + 55);
        assert_eq!((site.methods()[3..].to_vec(), site.guests.len()), (vec!["terminate"], 1));
        site.go_to(DAY + 75);
        assert_eq!((site.guests.len(), site.cloud.used_mb(["h"])), (0, [0]));
    }
}

/// A lone worker has started a day ahead, and no clock was there to gainsay it.
fn misled(site: &mut Site) {
    site.restart(0, DAY);
    site.go_to(20);
    assert_eq!(site.methods()[..2], ["run", "suspend"]);
}

#[test]
fn what_a_wrong_clock_ended_comes_back_when_the_time_is_put_right() {
    let cures: [fn(&mut Site); 3] = [
        |site| site.step_clock(0, 0),
        |site| site.restart(0, 0),
        |site| _ = site.stamps_ahead_s.insert("h", 0),
    ];
    for cure in cures {
        let mut site = running(1, Reports::Plain);
        site.book(reserve("missed", 4096, DAWN + 100, DAWN + 110));
        let guests: Vec<_> = site.guests.keys().cloned().collect();
        misled(&mut site);
        cure(&mut site);
        site.go_to(40);
        assert_eq!(site.lease("a")["state"], "active");
        assert_eq!(Vec::from_iter(site.guests.keys().cloned()), guests);
        site.book(reserve("new", 4096, DAWN + 110, DAWN + 120));
        site.go_to(125);
        assert_eq!(site.methods()[..3], ["run", "suspend", "resume"]);
        assert_eq!(
            site.timeline()[3..],
            ["100 terminate", "100 run", "110 terminate", "110 run", "120 terminate"]
        );
    }
}

#[test]
fn a_reservation_that_a_wrong_clock_started_early_makes_way_until_its_time() {
    let mut site = running(1, Reports::Plain);
    site.book(reserve("early", 4096, DAWN + 100, DAWN + 2 * DAY));
    misled(&mut site);
    site.step_clock(0, 0);
    site.go_to(101);
    assert_eq!(site.methods(), ["run", "suspend", "run", "suspend", "resume", "terminate", "resume"]);
    assert_eq!(site.timeline()[5..], ["100 terminate", "100 resume"]);
    assert_eq!(site.lease("early")["end"], at(DAWN + 2 * DAY));
}

#[test]
fn leases_that_have_only_a_duration_get_all_of_it_and_no_more() {
    let mut site = empty(1, Reports::Plain);
    site.book(best_effort("before", 2048, 50));
    site.go_to(5);
    misled(&mut site);
    site.book(create("during", 1, 2048, json!({"start": "now", "duration": 30})));
    site.go_to(25);
    site.step_clock(0, 0);
    site.go_to(48);
    assert_eq!([&site.lease("before")["state"], &site.lease("during")["state"]], ["active"; 2]);
    site.go_to(54);
    assert_eq!([&site.lease("before")["state"], &site.lease("during")["state"]], ["active", "done"]);
    site.go_to(80);
    assert_eq!(
        (site.methods(), site.guests.len()),
        (vec!["run", "suspend", "run", "resume", "terminate", "terminate"], 0)
    );
}

#[test]
fn a_grace_period_outlasts_a_second_jump_and_a_new_epoch_but_not_a_cancellation() {
    let mut site = running(1, Reports::Plain);
    misled(&mut site);
    site.restart(0, 9 * DAY);
    site.go_to(30);
    site.cloud.read = vec![0];
    site.cloud.lose_journal();
    site.go_to(70);
    assert_eq!((site.cloud.workers[0].ledger().epoch(), site.methods()), (1, vec!["run", "suspend"]));
    site.book(about("cancel_lease", "a"));
    assert!(site.guests.is_empty());
}

#[test]
fn reports_that_a_paused_worker_reads_late_do_not_put_the_time_back() {
    let mut site = running(1, Reports::Stamped);
    site.live.push(("k", 1));
    site.stamps_ahead_s.insert("k", 0);
    site.go_to(6);
    site.step_clock(0, DAY);
    site.go_to(7);
    for host in ["h", "k"] {
        site.cloud.describe("compute", host, json!({"memory_mb": 4096, "memory_mb_used": 0}));
        site.cloud.journal.last_mut().unwrap().stamp_s = Some(DAWN as u64 + 7);
    }
    site.cloud.now += Duration::from_secs(60);
    site.settle();
    site.go_to(101);
    assert_eq!(
        (site.timeline(), site.named()),
        (vec!["2 run".to_owned(), "100 terminate".into()], vec![DAY])
    );
}

#[test]
fn a_lease_that_a_jump_only_brings_nearer_to_its_end_gets_the_grace_period_too() {
    let mut site = empty(1, Reports::Plain);
    site.book(reserve("a", 4096, DAWN + 2, DAWN + DAY + 30));
    site.go_to(5);
    site.restart(0, DAY);
    site.go_to(20);
    assert_eq!(site.methods(), ["run"]);
    site.go_to(35);
    assert_eq!(site.methods(), ["run", "suspend"]);
    site.step_clock(0, 0);
    site.go_to(120);
    assert_eq!((site.methods(), site.guests.len()), (vec!["run", "suspend", "resume"], 1));
}

#[test]
fn the_disk_of_a_guest_in_its_grace_period_is_not_booked_again() {
    let with_disk = |name, start, end| in_flavor(reserve(name, 1024, start, end), "root_gb", 60.into());
    let mut site = empty(1, Reports::Plain);
    site.disk_gb = Some(100);
    site.go_to(1);
    site.book(with_disk("a", DAWN + 2, DAWN + 100));
    site.go_to(5);
    misled(&mut site);
    let later = |name| with_disk(name, DAWN + DAY + 30, DAWN + DAY + 40);
    assert!(site.call(later("refused")).is_err());
    site.book(about("cancel_lease", "a"));
    site.go_to(22);
    site.book(later("booked"));
}
