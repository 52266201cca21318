//! Failed builds, and hosts that are down.

use super::*;

fn boot(id: &str, project: &str) -> Value {
    in_spec(run_instance(&[id], 1), "instance_properties", json!({"project_id": project}))
}

impl Cloud {
    /// Boots an instance, with the hosts for which `fails` holds rescheduling it. Returns where it was sent.
    fn build(&mut self, id: &str, project: &str, fails: impl Fn(&str) -> bool) -> Vec<String> {
        let (mut message, mut hosts) = (boot(id, project), Vec::new());
        while self.ask(&message, false)["error"].is_null() {
            let (host, cast) = self.casts().pop().unwrap();
            hosts.push(host.to_owned());
            if !fails(host) {
                break;
            }
            message = json!({"method": "run_instance", "args": cast["args"]});
        }
        hosts
    }

    fn penalties(&self) -> Vec<i64> {
        self.workers[0].ledger().hosts().iter().map(|host| host.penalty).collect()
    }
}

const HOSTS: [(&str, i64); 4] = [("h1", 1 << 20), ("h2", 1 << 16), ("h3", 1 << 14), ("h4", 1 << 12)];

#[test]
fn a_host_that_fails_every_build_stops_attracting_work_until_its_penalty_fades() {
    let mut cloud = Cloud::new(1, &HOSTS);
    let tries: usize =
        (0..100).map(|at| cloud.build(&format!("vm-{at}"), "p", |host| host == "h1").len()).sum();
    assert_eq!((tries, cloud.penalties()), (101, vec![1, 0, 0, 0]));
    cloud.wait(301);
    assert_eq!(cloud.penalties(), [0; 4]);
}

#[test]
fn a_bad_image_stops_at_the_limit_of_attempts_and_penalises_nobody() {
    let mut cloud = Cloud::new(1, &HOSTS);
    for id in ["a", "b", "c"] {
        assert_eq!(cloud.build(id, "careless", |_| true), ["h1", "h2", "h3"]);
    }
    assert_eq!(
        (cloud.penalties(), cloud.build("d", "other", |_| false)),
        (vec![0; 4], vec!["h1".to_owned()])
    );
}

#[test]
fn two_broken_hosts_are_penalised_once_the_image_builds_elsewhere_or_another_project_fails() {
    let is_broken = |host: &str| host < "h3";
    let mut cloud = Cloud::new(1, &HOSTS);
    assert_eq!((cloud.build("a", "p", is_broken).len(), cloud.penalties()), (3, vec![0; 4]));
    cloud.describe("compute", "h3", json!({"memory_mb": 1 << 14, "instances": ["a"]}));
    cloud.settle();
    assert_eq!(cloud.penalties(), [1, 1, 0, 0]);

    let mut cloud = Cloud::new(1, &HOSTS);
    cloud.build("a", "p", is_broken);
    cloud.build("b", "q", is_broken);
    assert_eq!(cloud.penalties(), [2, 2, 0, 0]);
}

#[test]
fn a_dead_host_keeps_its_claims_until_an_operator_says_that_it_is_down() {
    let mut cloud = Cloud::new(1, &[("dead", 8192)]);
    let request = run_instance(&["a", "b"], 2048);
    cloud.ask(&request, false);
    cloud.wait(1000);
    cloud.report("spare", 4096);
    assert_eq!(cloud.ask(&request, false)["placements"][0]["host"], "dead");

    let down = |host, is_admin| json!({"method": "host_down", "args": {"host": host}, "_msg_id": "m", "_timeout": null, "_context_is_admin": is_admin});
    let mut call = |message: Value, redelivered| {
        cloud.serve(0, &message, redelivered);
        cloud.sent.iter().rfind(|(to, _)| matches!(to, Destination::Reply { .. })).unwrap().1.clone()
    };
    assert!(call(down("dead", false), false)["failure"].as_str().unwrap().contains("AdminRequired"));
    assert!(call(down("typo", true), false)["failure"].as_str().unwrap().contains("ComputeHostNotFound"));
    for redelivered in [false, true] {
        assert_eq!(
            call(down("dead", true), redelivered)["result"],
            json!({"host": "dead", "lost": ["a", "b"]})
        );
    }
    assert_eq!(cloud.ask(&request, false)["placements"][1]["host"], "spare");
}

#[test]
fn hosts_past_the_limit_are_ignored_and_the_others_still_report() {
    let mut cloud = Cloud::new(1, &[("h", 1)]);
    cloud.replace(0, Rules { max_hosts: 1, ..Rules::default() });
    cloud.report("extra", 8192);
    cloud.report("h", 2048);
    assert_eq!(cloud.ask(&run_instance(&["a"], 512), false)["placements"][0]["host"], "h");
    assert_eq!((cloud.workers[0].stats().hosts, cloud.workers[0].stats().bad_reports), (1, 1));
}

#[test]
fn a_late_reschedule_leaves_alone_the_claim_of_the_same_body_sent_afresh() {
    for (names_its_cast, expected) in [(true, &["h", "h"][..]), (false, &["h", "h", "k"])] {
        let mut cloud = Cloud::new(1, &[("h", 8192), ("k", 4096)]);
        let request = run_instance(&["a"], 1024);
        cloud.ask(&request, false);
        let mut reschedule = json!({"method": "run_instance", "args": cloud.casts()[0].1["args"]});
        if !names_its_cast {
            reschedule["args"]["filter_properties"]["zonecast_position"].take();
        }
        // Its host's reports end the claim before the reschedule comes.
        for instances in [json!(["a"]), json!([])] {
            cloud.list("h", 8192, instances);
        }
        cloud.settle();
        cloud.ask(&request, false);

        let result = cloud.ask(&reschedule, false);

        assert_eq!(cloud.cast_hosts(), expected);
        assert_eq!(result["placements"][0]["host"], expected[expected.len() - 1]);
    }
}

/// `h1` has failed `a`, `h2` has the next attempt, and a late report of `h1` lists `a` in this state.
fn listed_after_failing(state: &str) -> Cloud {
    let mut cloud = Cloud::new(1, &HOSTS[..2]);
    assert_eq!(cloud.build("a", "red", |host| host == "h1"), ["h1", "h2"]);
    cloud.list("h1", HOSTS[0].1, json!([{"uuid": "a", "state": state}]));
    cloud.settle();
    cloud
}

#[test]
fn a_late_listing_of_a_failed_build_does_not_hide_the_loss_of_the_next_attempt() {
    let mut cloud = listed_after_failing("building");
    cloud.serve(0, &admin("host_down", json!({"host": "h2"})), false);
    assert!(cloud.workers[0].ledger().failed_instance("a").is_some_and(|failed| failed.is_lost()));

    cloud.ask(&with(boot("a", "red"), "_unique_id", json!("again")), false);
    assert_eq!(cloud.cast_hosts(), ["h1", "h2", "h1"]);
}

#[test]
fn a_failed_build_that_runs_after_all_is_adopted() {
    assert!(listed_after_failing("active").workers[0].ledger().guest_on("a", "h1").is_some());
}
