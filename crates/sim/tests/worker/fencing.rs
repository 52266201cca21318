//! The leader's fencing of silent hosts.

use super::evacuations::doomed;
use super::*;

/// The instance `a` is on `dead`, which reports no more. The other hosts have no guests.
struct Rack {
    cloud: Cloud,
    live: Vec<&'static str>,
    /// The runs of the fence program, each with its worker and the second in which it began.
    runs: Vec<(usize, u64, FenceRun)>,
}

impl Rack {
    fn new(workers: u64, live: &[&'static str]) -> Self {
        let mut cloud = doomed(workers, &[run_instance(&["a"], 512)], &[]);
        let command = vec!["fence".into(), "--plug={host}".into()];
        let settings = FenceSettings { command, ..FenceSettings::default() };
        cloud.workers.iter_mut().for_each(|worker| worker.set_fencing(settings.clone()));
        Self { cloud, live: live.to_vec(), runs: Vec::new() }
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            if self.cloud.now.as_secs() % 10 == 1 {
                self.live.iter().for_each(|host| self.cloud.report(host, 4096));
            }
            self.cloud.wait(1);
            for (at, worker) in self.cloud.workers.iter_mut().enumerate() {
                self.runs
                    .extend(worker.take_fences().into_iter().map(|it| (at, self.cloud.now.as_secs(), it)));
            }
        }
    }

    fn end_run(&mut self, run: usize, result: Result<(), String>) {
        let (worker, _, fence) = &self.runs[run];
        self.cloud.tell(*worker, Input::Fenced { host: fence.host.clone(), result });
        self.pass(2);
    }

    fn told(&self, kind: &str) -> Vec<&str> {
        let events = self.cloud.events.iter().filter(|(_, event)| event.kind == kind);
        events.map(|(_, event)| event.reason.as_deref().unwrap()).collect()
    }
}

#[test]
fn a_silent_host_is_evacuated_only_once_the_program_has_succeeded() {
    let mut rack = Rack::new(2, &["h"]);
    rack.pass(115);
    assert_eq!(rack.runs.len(), 0);
    rack.pass(200);
    assert_eq!((rack.runs.len(), rack.runs[0].2.command.join(" ")), (1, "fence --plug=dead".into()));
    rack.end_run(0, Err("no route to its BMC".into()));
    assert_eq!((rack.told("fence_failed"), rack.cloud.rebuilds().len()), (vec!["no route to its BMC"], 0));

    rack.end_run(1, Ok(()));
    rack.pass(300);
    assert_eq!((rack.runs.len(), rack.told("host_fenced").len()), (2, 1));
    assert_eq!(rack.cloud.rebuilds(), ["a h"]);
}

#[test]
fn nothing_is_fenced_by_default_nor_a_host_that_an_operator_has_taken_charge_of() {
    let cases: [fn(&mut Cloud); 4] = [
        |cloud| cloud.workers[0].set_fencing(FenceSettings::default()),
        |cloud| cloud.serve(0, &admin("disable_hosts", json!({"hosts": ["dead"]})), false),
        |cloud| cloud.serve(0, &admin("host_down", json!({"host": "dead"})), false),
        |cloud| {
            cloud.describe(
                "compute",
                "dead",
                json!({"memory_mb": 65536, "memory_mb_used": 0, "forced_down": true, "instances": ["a"]}),
            )
        },
    ];
    for (row, arrange) in cases.into_iter().enumerate() {
        let mut rack = Rack::new(1, &["h"]);
        arrange(&mut rack.cloud);
        rack.pass(130);
        assert_eq!((rack.runs.len(), rack.cloud.workers[0].stats().bad_reports), (0, 0), "row {row}");
    }
}

#[test]
fn of_hosts_that_fell_silent_together_none_is_fenced_until_the_others_have_long_been_back() {
    let mut rack = Rack::new(1, &["h", "i", "j", "k", "l"]);
    rack.pass(20);
    let cut_off = rack.live.split_off(3);
    rack.pass(300);
    assert_eq!(rack.told("fence_failed"), ["it is not fenced: 3 of 6 hosts fell silent together"]);
    rack.live.extend(cut_off);
    rack.pass(115);
    assert_eq!(rack.runs.len(), 0);
    rack.pass(10);
    assert_eq!(rack.runs.len(), 1);
}

#[test]
fn no_host_is_fenced_while_most_are_silent() {
    let mut rack = Rack::new(1, &["h"]);
    rack.pass(20);
    rack.live.clear();
    rack.pass(300);
    assert_eq!((rack.runs.len(), rack.told("fence_failed").len()), (0, 1));
}

#[test]
fn after_an_outage_of_the_broker_hosts_have_the_whole_time_again() {
    let outages: [fn(&mut Cloud); 2] = [|cloud| cloud.reconnect(0), |cloud| cloud.now += 30 * TICK];
    for outage in outages {
        let mut rack = Rack::new(1, &["h"]);
        rack.pass(110);
        outage(&mut rack.cloud);
        let ended_at = rack.cloud.now.as_secs();
        rack.pass(130);
        assert!(matches!(rack.runs[..], [(_, began_at, _)] if began_at >= ended_at + 120));
    }
}

#[test]
fn a_host_that_has_reported_since_the_program_began_is_not_evacuated() {
    let mut rack = Rack::new(1, &["h"]);
    rack.pass(130);
    rack.cloud.list("dead", 65536, json!(["a"]));
    rack.end_run(0, Ok(()));
    assert_eq!((rack.told("host_fenced").len(), rack.cloud.used_mb(["dead", "h"])), (0, [512, 0]));
}

#[test]
fn two_leaders_that_both_fence_a_host_evacuate_it_once() {
    let mut rack = Rack::new(2, &["h"]);
    rack.pass(130);
    rack.cloud.tell(0, Input::Drain);
    rack.pass(130);
    assert_eq!(rack.runs.iter().map(|(worker, ..)| *worker).collect::<Vec<_>>(), [0, 1]);
    [1, 0].into_iter().for_each(|run| rack.end_run(run, Ok(())));
    assert_eq!((rack.told("evacuating").len(), rack.cloud.rebuilds().len()), (1, 1));
}

#[test]
fn a_name_that_could_pass_for_an_option_is_never_given_to_the_program() {
    let mut rack = Rack::new(1, &["h", "i"]);
    rack.cloud.list("--all", 4096, json!(["stranger"]));
    rack.pass(130);
    assert!(rack.runs.iter().all(|(.., fence)| &*fence.host == "dead"));
    assert_eq!(rack.told("fence_failed"), ["it is not fenced: its name is no plain host name"]);
}
