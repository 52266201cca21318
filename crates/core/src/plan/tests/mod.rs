use serde_json::{Value, json};

use super::*;
use crate::ledger::{Decision, Op, Verdict};
use crate::model::{ApiError, RefusalCause, RequestKey};
use crate::policy::{Host, Registry, Settings};
use crate::wire::{self, Method, ReportReader};

mod against_scan;
mod beside_scan;
mod capacity;
mod cisco;
mod drivers;
mod evictions;
mod explain;
mod features;
mod filters;
mod groups;
mod hardware;
mod ignored;
mod joint;
mod kept_specs;
mod plain_fit;
mod quota;
mod racks;
mod random;
mod random_hardware;
mod rebalance;
mod weighers;

impl Sandbox {
    fn with_settings(settings: Value, registry: &Registry) -> Self {
        let settings: Settings = serde_json::from_value(settings).unwrap();
        Self::new(Ledger::default(), Policy::new(&settings, registry).unwrap(), 1)
    }

    fn with_hosts(settings: Value, hosts_mb: &[(&str, i64)]) -> Self {
        let mut planner = Self::with_settings(settings, &Registry::default());
        hosts_mb.iter().for_each(|(host, memory_mb)| {
            planner.hear(host, &json!({"memory_mb": memory_mb, "memory_mb_used": 0}))
        });
        planner
    }

    fn hear(&mut self, host: &str, capabilities: &Value) {
        let args = json!({"service_name": "compute", "host": host, "capabilities": capabilities});
        let body = json!({"method": "update_service_capabilities", "args": args}).to_string();
        ReportReader::default().fold(body.as_bytes(), &mut self.ledger).unwrap();
    }

    fn commit(&mut self, request: &Request, plan: &Plan) -> Verdict {
        let decision = self.view().decision(RequestKey::of(request.instances[0].as_bytes()), request, plan);
        self.ledger.apply(&Op::Decide(Box::new(decision)))
    }

    /// The candidates, best first, with their weights to three places.
    fn ranking(&self, request: &Request) -> Vec<(&str, f64)> {
        let ranked = |candidate: Candidate| {
            (&*self.ledger.host(candidate.host).name, (candidate.weight * 1e3).round() / 1e3)
        };
        self.view().candidates(request).into_iter().map(ranked).collect()
    }

    fn shortfall(&mut self, request: &Request) -> ApiError {
        self.plan(request, Purpose::Build, None).shortfall.expect("it is refused")
    }

    fn hosts_for(&mut self, request: &Request) -> Vec<String> {
        let plan = self.plan(request, Purpose::Build, None);
        plan.picks.iter().map(|pick| self.ledger.host(pick.host).name.to_string()).collect()
    }
}

/// Lays the members of `patch` over `base`, at any depth.
fn patched(mut base: Value, patch: &Value) -> Value {
    match (&mut base, patch) {
        (Value::Object(members), Value::Object(changes)) => {
            for (key, change) in changes {
                let merged = patched(members.remove(key).unwrap_or_default(), change);
                members.insert(key.clone(), merged);
            }
            base
        }
        _ => patch.clone(),
    }
}

/// A planner whose hosts, `h1` onwards, differ from an empty machine by these capabilities.
fn fleet(settings: Value, hosts: &[Value]) -> Sandbox {
    let mut planner = Sandbox::with_settings(settings, &Registry::default());
    let empty = json!({"memory_mb": 8192, "vcpus": 8, "local_gb": 100, "instances": []});
    for (at, host) in hosts.iter().enumerate() {
        planner.hear(&format!("h{}", at + 1), &patched(empty.clone(), host));
    }
    planner
}

/// A request that differs from one for a small instance by these arguments.
fn small(args: &Value) -> Request {
    let flavor = json!({"name": "small", "memory_mb": 512, "vcpus": 1, "root_gb": 10});
    read(&patched(json!({"request_spec": {"instance_type": flavor}}), args))
}

/// Settings with an aggregate for each rack.
fn racks(racks: &[&[&str]]) -> Value {
    let rack = |(at, hosts)| json!({"hosts": hosts, "metadata": {"rack": format!("r{at}")}});
    json!({"aggregates": racks.iter().enumerate().map(rack).collect::<Value>()})
}

fn enabling(filters: &[&str]) -> Value {
    json!({"filter_scheduler": {"enabled_filters": filters}})
}

fn specs(extra_specs: Value) -> Value {
    json!({"request_spec": {"instance_type": {"extra_specs": extra_specs}}})
}

fn image(properties: Value) -> Value {
    json!({"request_spec": {"image": {"id": "img", "properties": properties}}})
}

fn hints(hints: Value) -> Value {
    json!({"filter_properties": {"scheduler_hints": hints}})
}

fn read(args: &Value) -> Request {
    let body = json!({"method": "run_instance", "args": args}).to_string();
    match wire::read_request(body.as_bytes()).unwrap().method {
        Method::RunInstance(request) => request,
        other => panic!("{other:?}"),
    }
}

fn instances(count: usize, memory_mb: i64) -> Request {
    read(&json!({"request_spec": {"instance_type": {"memory_mb": memory_mb}, "num_instances": count}}))
}

#[test]
fn each_pick_sees_the_ones_before() {
    let hosts = [("h1", 1024), ("h2", 2100), ("h3", 3072)];
    for (multiplier, expected) in [(1.0, ["h3", "h2", "h3"]), (-1.0, ["h1", "h2", "h2"])] {
        let settings = json!({"filter_scheduler": {"weight_classes": ["RAMWeigher"], "ram_weight_multiplier": multiplier}});
        assert_eq!(Sandbox::with_hosts(settings, &hosts).hosts_for(&instances(3, 1024)), expected);
    }
}

#[test]
fn a_request_that_does_not_fit_whole_takes_nothing() {
    let mut planner = Sandbox::with_hosts(json!({}), &[("h", 4096)]);
    let plan = planner.plan(&instances(5, 1024), Purpose::Build, None);
    let reason =
        "only 4 of 5 instances fit; for the next, 1 host: 1 short of RAM (wanted 1024 MB, most free 0)";
    assert_eq!((plan.picks.len(), plan.shortfall.unwrap().reason.as_str()), (0, reason));
    assert_eq!(planner.hosts_for(&instances(4, 1024)).len(), 4);
}

#[test]
fn min_count_allows_fewer() {
    let mut planner = Sandbox::with_hosts(json!({}), &[("h", 4096)]);
    for (min_count, expected) in [(4, 4), (5, 0)] {
        assert_eq!(planner.hosts_for(&Request { min_count, ..instances(6, 1024) }).len(), expected);
    }
}

#[test]
fn a_share_is_preferred_but_causes_no_refusal() {
    let mut planner = Sandbox::with_hosts(json!({}), &[("large", 8192), ("small", 2048)]);
    let share = Some(HostPartition { part: 1, parts: 2 });
    for (memory_mb, expected) in [(1024, "small"), (4096, "large")] {
        let plan = planner.plan(&instances(1, memory_mb), Purpose::Build, share);
        assert_eq!(&*planner.ledger.host(plan.picks[0].host).name, expected);
    }
}

#[test]
fn a_list_that_was_seen_before_is_read_again_after_a_release() {
    let report = json!({"memory_mb": 4096, "instances": [{"uuid": "a", "memory_mb": 4096}]});
    let mut planner = Sandbox::with_hosts(json!({}), &[]);
    planner.hear("h", &report);
    planner.hear("h", &report);
    assert!(planner.hosts_for(&instances(1, 1)).is_empty());
    planner.ledger.release("a", None);
    assert_eq!(planner.hosts_for(&instances(1, 1)), ["h"]);
    planner.hear("h", &report);
    assert!(planner.hosts_for(&instances(1, 1)).is_empty());
}

#[test]
fn a_refusals_cause_is_that_of_the_hosts_that_came_closest() {
    let (down, no_ram, no_disk) =
        (json!({"forced_down": true}), json!({"memory_mb": 1}), json!({"local_gb": 1}));
    for (hosts, expected) in [
        (vec![], RefusalCause::NoLiveHost),
        (vec![down.clone(), json!({"disabled": true})], RefusalCause::NoLiveHost),
        (vec![down.clone(), down, no_ram.clone()], RefusalCause::Ram),
        (vec![no_ram, no_disk.clone(), no_disk], RefusalCause::Disk),
    ] {
        assert_eq!(fleet(json!({}), &hosts).shortfall(&small(&json!({}))).cause, expected, "{hosts:?}");
    }
    let mut planner = fleet(json!({}), &[json!({})]);
    let mut request = small(&specs(json!({"trait:CUSTOM_X": "required"})));
    assert_eq!(planner.shortfall(&request).cause, RefusalCause::Filter);
    request.retry.attempts = 100;
    assert_eq!(planner.shortfall(&request).cause, RefusalCause::Attempts);
}
