//! Holds moves, explanations and large groups to a second planner, which a rule of its own keeps from the index.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::kept_specs::call;
use super::random::one_of;
use super::*;
use crate::model::Refusal;
use crate::plan::explanation::{Ranked, Search, WhyNot};
use crate::policy::{Filter, Instance};

/// It passes every host, but the index cannot know that.
struct Opaque;

impl Filter for Opaque {
    fn check(&self, _: &Host, _: &Instance) -> Result<(), Refusal> {
        Ok(())
    }
}

struct Zone {
    indexed: Sandbox,
    scanning: Policy,
    label: String,
}

impl Zone {
    fn new(rng: &mut Rng, hosts: usize) -> Self {
        let mut settings = random::settings(rng, hosts);
        settings["DEFAULT"]["scheduler_driver"] = json!("filter");
        settings["filter_scheduler"]["host_subset_size"] = json!(1);
        let needed = ["ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter", "DifferentHostFilter"];
        let filters = settings["filter_scheduler"]["enabled_filters"].as_array_mut().unwrap();
        filters.retain(|name| !needed.iter().any(|it| name == it));
        filters.extend(needed.map(Value::from));
        settings["filter_scheduler"]["max_instances_per_host"] = json!(12);
        let indexed = Sandbox::with_settings(settings.clone(), &Registry::default());
        settings["filter_scheduler"]["enabled_filters"].as_array_mut().unwrap().push(json!("Opaque"));
        let scanning = Sandbox::with_settings(settings, &Registry::default().filter("Opaque", Opaque));
        let mut zone = Self { indexed, scanning: scanning.policy().clone(), label: String::new() };
        (0..hosts).for_each(|host| zone.report(rng, host));
        zone
    }

    /// The host lists all that it has been given, so that those guests can move.
    fn report(&mut self, rng: &mut Rng, host: usize) {
        let (name, ledger) = (random::host_name(host), &self.indexed.ledger);
        let guests = ledger.hosts_named(&name).iter().flat_map(|&id| ledger.host(id).guests());
        let own = json!({
            "instances": guests.map(|guest| &guest.id).collect::<Vec<_>>(),
            "hypervisor_type": one_of(rng, ["QEMU", "QEMU", "QEMU", "QEMU", "QEMU", "xen"]),
            "confirms_moves": rng.bool(),
        });
        self.indexed.hear(&name, &patched(random::capabilities(rng, host), &own));
    }

    fn scanner(&self) -> Planner {
        let mut planner = Planner::new(&self.indexed.ledger, self.scanning.clone(), 1);
        planner.draft = self.indexed.planner.draft.clone();
        planner
    }

    fn plan(&mut self, request: &Request, purpose: Purpose) -> Plan {
        let plan = self.indexed.plan(request, purpose, None);
        let expected = self.scanner().plan(&self.indexed.ledger, request, purpose, None);
        let outcome = |plan: &Plan| {
            let weight = plan.picks.first().map(|pick| rounded(pick.weight));
            (plan.picks.len(), weight, plan.shortfall.as_ref().map(|it| (it.class, words(&it.reason))))
        };
        assert_eq!(outcome(&plan), outcome(&expected), "{}", self.label);
        plan
    }

    fn explain(&mut self, request: &Request, why_not: &str) {
        let (_, found) = self.indexed.explain(request, Purpose::Build, Some(why_not));
        let (_, expected) =
            self.scanner().explain(&self.indexed.ledger, request, Purpose::Build, Some(why_not));
        let place = |ranked: &Ranked| (ranked.rank, rounded(ranked.weight));
        let facts = |search: Search| {
            let funnel: BTreeMap<_, _> =
                search.funnel.into_iter().map(|step| ((step.rule, step.cause), step.removed)).collect();
            let why_not = search.why_not.into_iter().map(|why_not| match why_not {
                WhyNot::Refused(miss) => Err(miss),
                WhyNot::Fits { ranked, .. } => {
                    Ok((place(&ranked), Vec::from_iter(ranked.parts.iter().map(|it| rounded(it.share)))))
                }
            });
            let best: Vec<_> = search.best.iter().map(place).collect();
            (search.considered, funnel, best, search.nearest, Vec::from_iter(why_not))
        };
        assert_eq!(found.search.map(facts), expected.search.map(facts), "{}", self.label);
    }
}

/// The offset keeps round weights away from the edge between two results.
fn rounded(weight: f64) -> i64 {
    (weight * 1e5 + 0.123).floor() as i64
}

/// Causes of one rule that are as common as each other come in no defined order.
fn words(reason: &str) -> Vec<String> {
    let mut words: Vec<String> = reason.split([' ', ',']).map(String::from).collect();
    words.sort();
    words
}

fn boot(rng: &mut Rng, step: usize, hosts: usize, known: &[Name]) -> Request {
    let id = json!({"request_spec": {"instance_uuids": [format!("vm-{step}-0")]}});
    let group = |group: Value| patched(id.clone(), &json!({"filter_properties": {"instance_group": group}}));
    match rng.u8(..12) {
        0..5 => {
            let (most, listed) =
                (rng.u8(1..3), Vec::from_iter(rng.choice(known).filter(|_| rng.u8(..4) == 0)));
            let rules = json!({"max_server_per_host": most});
            let id = format!("apart-{most}");
            small(&group(json!({"uuid": id, "policy": "anti-affinity", "rules": rules, "members": listed})))
        }
        5..8 => small(&group(json!({"uuid": format!("together-{}", step / 25), "policy": "affinity"}))),
        8 | 9 => {
            let hint = one_of(rng, ["different_host", "different_rack", "same_host", "same_rack"]);
            small(&patched(id, &hints(json!({hint: Vec::from_iter(rng.choice(known))}))))
        }
        _ => read(&patched(random::request(rng, step, hosts, known), &id)),
    }
}

fn move_of(rng: &mut Rng, instance: &Name) -> Request {
    let (method, args) = match rng.u8(..3) {
        0 => ("prep_resize", json!({"instance_type": {"memory_mb": 256, "vcpus": 1, "root_gb": 160}})),
        _ => ("live_migration", json!({"together": true})),
    };
    call(method, &patched(args, &json!({"instance": {"uuid": instance}})))
}

/// Counts what it has seen in `seen`.
fn run(seed: u64, hosts: usize, seen: &mut BTreeMap<&str, usize>) {
    let rng = &mut Rng::with_seed(seed);
    let (mut zone, mut known, mut held) = (Zone::new(rng, hosts), Vec::new(), Vec::new());
    for step in 0..250 {
        zone.label = format!("seed {seed}, step {step}");
        let mut note = |what| *seen.entry(what).or_default() += 1;
        match (rng.u8(..20), rng.choice(&known)) {
            (0, _) => {
                let host = rng.usize(..hosts);
                zone.report(rng, host);
            }
            (1, Some::<&Name>(instance)) => _ = zone.indexed.ledger.release(instance, None),
            (2..5, _) => held.drain(..).for_each(|plan| zone.indexed.release(&plan)),
            (5..7, _) => {
                zone.explain(&boot(rng, step, hosts, &known), &random::host_name(rng.usize(..hosts)))
            }
            (7..12, Some(instance)) => {
                let plan = zone.plan(&move_of(rng, instance), Purpose::Move);
                note(["refused moves", "moves", "moves together"][plan.picks.len().min(2)]);
            }
            _ => {
                let request = boot(rng, step, hosts, &known);
                let plan = zone.plan(&request, Purpose::Build);
                let Some(pick) = plan.picks.first() else { continue };
                if plan.group.as_ref().is_some_and(|it| zone.indexed.view().view.group(it).most_hosts() > 8) {
                    note("members of large groups");
                }
                if held.is_empty() && rng.u8(..8) > 0 {
                    assert_eq!(zone.indexed.commit(&request, &plan), Verdict::Held, "{}", zone.label);
                    known.push(pick.instance.clone());
                    zone.report(rng, pick.host.index());
                } else {
                    zone.indexed.hold(&plan);
                    held.push(plan);
                }
            }
        }
    }
}

#[test]
fn moves_explanations_and_large_groups_get_the_scans_answers() {
    let mut seen = BTreeMap::new();
    (0..24).for_each(|seed| run(seed, [3, 20, 70, 150][seed as usize % 4], &mut seen));
    assert!(seen.len() == 4 && seen.values().all(|&count| count > 20), "{seen:?} proves little");
}

#[test]
fn a_group_moves_to_the_one_host_with_room_however_many_rank_above_it() {
    let packing = json!({"weight_classes": ["RAMWeigher"], "ram_weight_multiplier": -1.0});
    let mut hosts = vec![json!({"memory_mb": 600, "ram_allocation_ratio": 1.0}); 300];
    hosts[0] = json!({});
    let mut zone = fleet(json!({"filter_scheduler": packing}), &hosts);
    for id in ["a", "b"] {
        let properties =
            json!({"force_hosts": ["h1"], "instance_group": {"uuid": "g", "policy": "affinity"}});
        let request =
            small(&json!({"request_spec": {"instance_uuids": [id]}, "filter_properties": properties}));
        let plan = zone.plan(&request, Purpose::Build, None);
        assert_eq!(zone.commit(&request, &plan), Verdict::Held);
    }
    zone.hear("h1", &json!({"memory_mb": 8192, "instances": ["a", "b"]}));
    let request = call("live_migration", &json!({"instance": {"uuid": "a"}, "together": true}));
    let reason = zone.plan(&request, Purpose::Move, None).shortfall.unwrap().reason;
    assert!(reason.contains("300 hosts: 299 short of RAM"), "{reason}");
    zone.hear("large", &json!({"memory_mb": 8192}));
    let picks = zone.plan(&request, Purpose::Move, None).picks;
    assert_eq!(Vec::from_iter(picks.iter().map(|pick| &*zone.ledger.host(pick.host).name)), ["large"; 2]);
}

#[test]
fn a_lease_is_admitted_on_any_host_of_a_large_zone_and_refused_by_all() {
    let mut hosts = vec![json!({"memory_mb": 256}); 150];
    let refusal =
        |zone: &Sandbox| zone.view().admit(&small(&json!({})), Default::default()).refusal(zone.view());
    let expected = "150 hosts: 150 short of RAM (wanted 512 MB, most free 256)";
    assert_eq!(refusal(&fleet(json!({}), &hosts)).as_deref(), Some(expected));
    hosts[140] = json!({});
    let zone = fleet(json!({}), &hosts);
    let admitted = zone.view().admit(&small(&json!({})), Default::default());
    let open = (0..200).filter(|&at| admitted.most_on(zone.view(), HostId::from_index(at)) > 0);
    assert_eq!((refusal(&zone), Vec::from_iter(open)), (None, vec![140]));
}
