use std::sync::Arc;

use super::fit::Condition;
use super::*;
use crate::model::{
    ApiError, ErrorClass, Gauge, Group, InstanceSpec, Listed, NodeReport, Readings, Report, RequestKey,
    Resource, Resources, Tried,
};

const TOTAL_MB: i64 = 8192;

fn sized(memory_mb: i64) -> Arc<InstanceSpec> {
    Arc::new(InstanceSpec {
        size: Resources { memory_mb, ..Resources::default() },
        ..InstanceSpec::default()
    })
}

fn node(used_mb: i64, listed: Option<&[&str]>) -> NodeReport {
    let memory_mb = Some(Gauge { total: TOTAL_MB, used: used_mb, ..Gauge::default() });
    let entry = |id: &&str| Listed { id: (*id).into(), ..Listed::default() };
    NodeReport {
        readings: Readings { memory_mb, ..Readings::default() },
        instances: listed.map(|ids| ids.iter().map(entry).collect()),
        ..NodeReport::default()
    }
}

fn key(name: &str) -> RequestKey {
    RequestKey::of(name.as_bytes())
}

fn decision(request: &str, memory_mb: i64, placements: &[(&str, &str)]) -> Decision {
    let placement = |&(instance, host): &(&str, &str)| Placement {
        instance: instance.into(),
        host: host.into(),
        ..Placement::default()
    };
    Decision {
        spec: sized(memory_mb),
        placements: placements.iter().map(placement).collect(),
        request: key(request),
        topic: "compute".into(),
        attempt: 1,
        ..Decision::default()
    }
}

fn record(number: u64, after: Position) -> Record {
    Record { format: FORMAT, worker: 1, number, after, archived: 0, begins: None, ops: Vec::new() }
}

impl Ledger {
    fn with_hosts(names: &[&str]) -> Self {
        let mut ledger = Self::default();
        names.iter().for_each(|name| ledger.hear(name, node(0, Some(&[]))));
        ledger
    }

    fn hear(&mut self, host: &str, node: NodeReport) {
        self.apply_report(Report { topic: "compute".into(), host: host.into(), nodes: vec![node] }).unwrap();
    }

    fn submit(&mut self, decision: Decision) -> Verdict {
        self.apply(&Op::Decide(Box::new(decision)))
    }

    /// Claims room for one instance, under a request of the same name.
    fn claim(&mut self, instance: &str, host: &str, memory_mb: i64) -> Verdict {
        self.submit(decision(instance, memory_mb, &[(instance, host)]))
    }

    fn refuse(&mut self, request: &str, as_of: Position, firm: bool) -> Verdict {
        let refused = Refused::new(&ApiError::new(ErrorClass::NoValidHost, "full"), as_of, firm);
        self.submit(Decision { refused: Some(refused), ..decision(request, 1, &[]) })
    }

    fn apply_release(&mut self, instance: &str) -> Verdict {
        let cause = Cause::Release {
            instance: instance.into(),
            host: None,
            access: Default::default(),
            meant: Default::default(),
        };
        self.apply(&Op::End(Box::new(Ending {
            request: key(&format!("release {instance}")),
            follows: None,
            cause,
        })))
    }

    /// Says that a host has failed to build the instance `a`.
    fn fail_build(&mut self, host: &str, attempt: u32) -> Verdict {
        let host = Tried { host: host.into(), node: None };
        let image = ImageUse::default();
        self.apply(&Op::Failed {
            instance: "a".into(),
            host,
            attempt,
            image,
            of_move: false,
            position: None,
            failure: crate::model::Failure::unexplained(),
        })
    }

    fn wait(&mut self, ticks: Tick) {
        for _ in 0..ticks {
            assert_eq!(self.apply(&self.next_tick()), Verdict::Held);
        }
    }

    fn used_mb(&self, host: &str) -> i64 {
        self.view().host(self.hosts_named(host)[0]).used(&Resource::Ram)
    }
}

#[test]
fn of_two_claims_on_the_last_room_the_first_holds() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    assert_eq!(ledger.claim("a", "h", 6144), Verdict::Held);
    assert_eq!(ledger.claim("b", "h", 2049), Verdict::Lost);
    assert_eq!(ledger.claim("b", "h", 2048), Verdict::Held);
    assert_eq!(ledger.used_mb("h"), TOTAL_MB);
}

#[test]
fn a_decision_holds_whole_or_not_at_all() {
    let mut ledger = Ledger::with_hosts(&["h", "k"]);
    let verdict = ledger.submit(decision("r", 5000, &[("a", "k"), ("b", "h"), ("c", "h")]));
    assert_eq!((verdict, ledger.used_mb("h"), ledger.used_mb("k")), (Verdict::Lost, 0, 0));
    assert!(ledger.outcome(key("r")).is_none());
}

#[test]
fn a_ratio_raises_the_limit_but_no_instance_exceeds_the_machine() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.apply(&Op::Rules(Box::new(Rules { ram_allocation_ratio: 1.5, ..Rules::default() })));
    assert_eq!(ledger.claim("a", "h", TOTAL_MB + 1), Verdict::Lost);
    assert_eq!(ledger.claim("a", "h", TOTAL_MB), Verdict::Held);
    assert_eq!(ledger.claim("b", "h", 4097), Verdict::Lost);
    assert_eq!(ledger.claim("b", "h", 4096), Verdict::Held);
}

#[test]
fn only_evidence_frees_a_claims_room() {
    type Reports<'a> = &'a [(i64, &'a [&'a str])];
    let cases: [(&str, Reports, i64); 6] = [
        // name, reports after the claim as (used_mb, listed), expected use
        ("a report that predates it", &[(0, &[])], 2048),
        ("other use, before it is listed", &[(1000, &[])], 3048),
        ("listed and counted", &[(2048, &["a"])], 2048),
        ("listed and understated", &[(100, &["a"])], 2048),
        ("listed beside other use", &[(3000, &["a"])], 3000),
        ("listed, then gone", &[(2048, &["a"]), (0, &[])], 0),
    ];
    for (name, reports, expected_mb) in cases {
        let mut ledger = Ledger::with_hosts(&["h"]);
        ledger.claim("a", "h", 2048);
        ledger.wait(1000);
        for (used_mb, listed) in reports {
            ledger.hear("h", node(*used_mb, Some(listed)));
        }
        assert_eq!(ledger.used_mb("h"), expected_mb, "{name}");
    }
}

#[test]
fn without_a_list_a_claim_lapses_at_the_first_report_after_settle_time() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.claim("a", "h", 2048);
    ledger.wait(180);
    ledger.hear("h", node(0, None));
    ledger.wait(1);
    assert_eq!(ledger.used_mb("h"), 2048);
    ledger.hear("h", node(0, None));
    assert_eq!(ledger.used_mb("h"), 0);
}

#[test]
fn an_older_report_counts_only_once_the_host_has_been_silent() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.claim("a", "h", 2048);
    ledger.hear("h", NodeReport { sequence: Some(7), ..node(2048, Some(&["a"])) });
    let older = NodeReport { sequence: Some(6), ..node(0, Some(&[])) };
    ledger.wait(60);
    ledger.hear("h", older.clone());
    assert_eq!((ledger.used_mb("h"), ledger.hosts()[0].silent), (2048, false));
    ledger.wait(1);
    assert!(ledger.hosts()[0].silent);
    ledger.hear("h", older);
    assert_eq!((ledger.used_mb("h"), ledger.hosts()[0].silent), (0, false));
}

#[test]
fn a_described_adopted_guest_holds_room_until_it_is_no_longer_listed() {
    let mut ledger = Ledger::with_hosts(&["h", "k"]);
    let instances = Some(vec![Listed { id: "x".into(), spec: Some(sized(4096)), ..Listed::default() }]);
    ledger.hear("h", NodeReport { instances, ..node(0, None) });
    assert_eq!((ledger.used_mb("h"), ledger.claim("x", "k", 1)), (4096, Verdict::Lost));
    ledger.hear("h", node(0, Some(&[])));
    assert_eq!((ledger.used_mb("h"), ledger.claim("x", "k", 1)), (0, Verdict::Held));
}

#[test]
fn a_host_that_reports_only_free_memory_counts_each_guest_once() {
    let free = |free_mb, listed| {
        let mut report = node(0, Some(listed));
        report.readings.memory_mb = Some(Gauge { total: free_mb, free_only: true, ..Gauge::default() });
        report
    };
    let mut ledger = Ledger::default();
    ledger.hear("h", free(4096, &[]));
    ledger.claim("a", "h", 2048);
    ledger.hear("h", free(2048, &["a"]));
    assert_eq!((ledger.claim("b", "h", 2049), ledger.claim("b", "h", 2048)), (Verdict::Lost, Verdict::Held));
}

#[test]
fn claims_stay_with_a_host_that_starts_to_name_its_node() {
    let named = |name: &str| NodeReport { node: Some(name.into()), ..node(0, Some(&[])) };
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.claim("a", "h", TOTAL_MB);
    ledger.hear("h", named("h.example"));
    ledger.hear("h", node(0, Some(&[])));
    assert_eq!((ledger.hosts().len(), ledger.used_mb("h")), (1, TOTAL_MB));
    ledger.hear("h", named("second"));
    assert_eq!(ledger.hosts().len(), 2);
}

#[test]
fn a_requests_first_outcome_stands_even_after_a_release() {
    let mut ledger = Ledger::with_hosts(&["h", "k"]);
    ledger.claim("a", "h", 2048);
    assert_eq!(ledger.claim("a", "k", 2048), Verdict::Repeat);
    assert_eq!((ledger.apply_release("a"), ledger.used_mb("h")), (Verdict::Held, 0));
    assert_eq!(ledger.claim("a", "k", 2048), Verdict::Repeat);

    let follows = ledger.outcome(key("a")).map(|outcome| outcome.position);
    let afresh = Decision { follows, ..decision("a", 2048, &[("a", "k")]) };
    assert_eq!((ledger.submit(afresh.clone()), ledger.submit(afresh)), (Verdict::Held, Verdict::Repeat));
    assert_eq!((ledger.used_mb("h"), ledger.used_mb("k")), (0, 2048));
}

#[test]
fn ended_outcomes_are_forgotten_oldest_first_and_live_ones_never() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.claim("live", "h", 1);
    for number in 0..=100_000 {
        ledger.refuse(&number.to_string(), 0, true);
    }
    let is_known = ["live", "0", "1"].map(|request| ledger.outcome(key(request)).is_some());
    assert_eq!(is_known, [true, false, true]);
}

#[test]
fn a_refusal_that_is_not_firm_is_void_once_room_may_have_appeared() {
    type Event = fn(&mut Ledger);
    let cases: [(&str, Event, Verdict); 7] = [
        ("a tick", |ledger| ledger.wait(1), Verdict::Held),
        ("the same report again", |ledger| ledger.hear("h", node(0, Some(&[]))), Verdict::Held),
        ("a claim that held", |ledger| assert_eq!(ledger.claim("b", "h", 1), Verdict::Held), Verdict::Held),
        (
            "a claim that lost",
            |ledger| assert_eq!(ledger.claim("b", "h", 9000), Verdict::Lost),
            Verdict::Lost,
        ),
        ("a release", |ledger| assert_eq!(ledger.apply_release("a"), Verdict::Held), Verdict::Lost),
        ("a new host", |ledger| ledger.hear("k", node(0, None)), Verdict::Lost),
        (
            "a record that never arrived",
            |ledger| assert_eq!(ledger.open_record(&record(2, 0)), Admission::Current),
            Verdict::Lost,
        ),
    ];
    for (name, event, expected) in cases {
        let mut ledger = Ledger::with_hosts(&["h"]);
        ledger.claim("a", "h", 4096);
        let as_of = ledger.position();
        event(&mut ledger);
        assert_eq!(ledger.refuse("r", as_of, false), expected, "{name}");
        assert_eq!(ledger.refuse("s", as_of, true), Verdict::Held, "{name}");
    }
}

#[test]
fn a_failure_ends_only_the_claim_of_its_own_host_and_attempt() {
    let mut ledger = Ledger::with_hosts(&["h", "k"]);
    ledger.claim("a", "h", 2048);
    let mut fail = |host, attempt| ledger.fail_build(host, attempt);
    assert_eq!([fail("k", 1), fail("h", 2), fail("h", 1)], [Verdict::Lost, Verdict::Lost, Verdict::Held]);
    assert_eq!(ledger.used_mb("h"), 0);
}

#[test]
fn a_host_that_failed_an_instance_is_its_home_only_if_it_has_been_claimed_there_again() {
    let tried = [Tried { host: "h".into(), node: None }];
    let has_home = |ledger: &Ledger| ledger.view().home("a", &tried).is_some();
    let (mut listed, mut claimed) = (Ledger::with_hosts(&["h"]), Ledger::with_hosts(&["h"]));
    listed.hear("h", node(2048, Some(&["a"])));
    claimed.claim("a", "h", 2048);
    assert_eq!([has_home(&listed), has_home(&claimed)], [false, true]);
}

#[test]
fn a_returned_cast_stays_with_its_host_if_it_was_repeated_or_is_of_an_earlier_decision() {
    for (repeated, is_late, expected) in [
        (false, false, (Verdict::Held, 0)),
        (true, false, (Verdict::Lost, 2048)),
        (false, true, (Verdict::Lost, 2048)),
    ] {
        let mut ledger = Ledger::with_hosts(&["h"]);
        ledger.claim("a", "h", 2048);
        let position = ledger.position() - u64::from(is_late);
        if repeated {
            ledger.apply(&Op::Repeat { request: key("a") });
        }
        let verdict =
            ledger.apply(&Op::Returned { request: key("a"), position, instance: "a".into(), reached: None });
        assert_eq!((verdict, ledger.used_mb("h")), expected);
    }
}

#[test]
fn a_failure_counts_against_its_host_even_if_a_report_ended_the_claim_first() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.claim("a", "h", 2048);
    ledger.hear("h", node(2048, Some(&["a"])));
    ledger.hear("h", node(0, Some(&[])));
    ledger.fail_build("h", 1);
    assert_eq!(ledger.hosts()[0].penalty, 1);
}

#[test]
fn a_guest_that_is_listed_only_by_its_id_counts_except_against_a_stored_limit() {
    for (condition, verdict) in [
        (r#"{"guests_below": 2}"#, Verdict::Lost),
        (r#"{"guests_below": 3}"#, Verdict::Held),
        (r#"{"instances_below": 1}"#, Verdict::Held),
    ] {
        let mut ledger = Ledger::default();
        ledger.hear("h", node(0, Some(&["x", "y"])));
        let mut claim = decision("a", 1, &[("a", "h")]);
        claim.placements[0].conditions = vec![serde_json::from_str(condition).unwrap()];
        assert_eq!(ledger.submit(claim), verdict, "{condition}");
    }
}

#[test]
fn a_claim_is_judged_under_the_conditions_that_it_carries() {
    let cases = [
        // condition, verdict beside the first member, verdict on another host
        (Condition::PeersBelow(1), Verdict::Lost, Verdict::Held),
        (Condition::PeersBelow(2), Verdict::Held, Verdict::Held),
        (Condition::WithPeers, Verdict::Held, Verdict::Lost),
        (Condition::InstancesBelow(1), Verdict::Lost, Verdict::Held),
        (Condition::IoOpsBelow(1), Verdict::Lost, Verdict::Held),
        (Condition::Ratio(Resource::Ram, 0.25), Verdict::Lost, Verdict::Held),
        (Condition::UseAtMost(Resource::Ram, 4095), Verdict::Lost, Verdict::Held),
    ];
    let member = |instance: &str, host: &str, conditions| {
        let mut member = decision(instance, 0, &[(instance, host)]);
        member.spec = Arc::new(InstanceSpec { group: Some("g".into()), ..InstanceSpec::clone(&sized(2048)) });
        member.group = Some(Group { id: "g".into(), ..Group::default() });
        member.placements[0].conditions = conditions;
        member
    };
    for (condition, beside, apart) in cases {
        let mut ledger = Ledger::with_hosts(&["h", "k"]);
        ledger.submit(member("a", "h", Vec::new()));
        let on = |host| ledger.clone().submit(member("b", host, vec![condition.clone()]));
        assert_eq!((on("h"), on("k")), (beside, apart), "{condition:?}");
    }
}

#[test]
fn a_tick_counts_once_and_shows_a_differing_ledger() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    let mut other = ledger.clone();
    ledger.claim("a", "h", 2048);
    other.claim("a", "h", 1024);
    let tick = ledger.next_tick();
    assert_eq!([ledger.apply(&tick), ledger.apply(&tick)], [Verdict::Held, Verdict::Lost]);
    other.apply(&tick);
    assert_eq!(other.apply(&ledger.next_tick()), Verdict::Diverged);
}

#[test]
fn raising_service_down_time_ends_a_silence_that_is_now_too_short() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.wait(61);
    assert!(ledger.hosts()[0].silent);
    ledger.apply(&Op::Rules(Box::new(Rules { service_down_time: 61, ..Rules::default() })));
    assert!(!ledger.hosts()[0].silent);
}

#[test]
fn usage_that_is_kept_in_step_equals_a_fresh_count() {
    let (mut ledger, mut rng) = (Ledger::with_hosts(&["h", "k", "l"]), fastrand::Rng::with_seed(1));
    let owned = |rng: &mut fastrand::Rng| {
        let size = Resources { memory_mb: rng.i64(0..4), vcpus: rng.i64(0..4), ..Resources::default() };
        let project = [None, Some("p".into()), Some("q".into())][rng.usize(..3)].clone();
        Arc::new(InstanceSpec { size, project, ..InstanceSpec::default() })
    };
    let mut most = 0;
    for step in 0..2000 {
        let (host, id) = (["h", "k", "l"][rng.usize(..3)], ["a", "b", "c", "d"][rng.usize(..4)]);
        match rng.u8(..3) {
            0 => _ = ledger.release(id, None),
            1 => {
                let claim = decision(&step.to_string(), 0, &[(id, host)]);
                ledger.submit(Decision { spec: owned(&mut rng), ..claim });
            }
            _ => {
                let listed = vec![Listed { id: id.into(), spec: Some(owned(&mut rng)), ..Listed::default() }];
                ledger.hear(host, NodeReport { instances: Some(listed), ..node(0, None) });
            }
        }
        ledger.assert_invariants();
        most = most.max(ledger.usage("p").instances);
    }
    assert!(most > 1);
}

#[test]
#[should_panic = "live claims are miscounted"]
fn a_claim_that_ends_behind_its_outcomes_back_trips_an_invariant() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.claim("a", "h", 1);
    ledger.trial().take_out(HostId::from_index(0));
    ledger.assert_invariants();
}

#[test]
fn a_snapshot_with_wrong_counts_trips_no_invariant() {
    let mut ledger = Ledger::with_hosts(&["h"]);
    ledger.claim("a", "h", 1);
    ledger.trial().take_out(HostId::from_index(0));
    Ledger::load(&ledger.snapshot(Anchor::default())).unwrap().wait(2);
}
