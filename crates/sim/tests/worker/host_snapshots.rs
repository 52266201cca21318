//! Hosts that are listed in pages, and then planned on in another process.

use super::*;
use zonecast_core::ledger::Restorer;
use zonecast_core::plan::{Purpose, Sandbox};

fn all_hosts(cloud: &mut Cloud, mut args: Value) -> (Vec<Value>, usize) {
    let (mut hosts, mut pages) = (Vec::new(), 0);
    while pages == 0 || !args["marker"].is_null() {
        let page = cloud.operate("list_hosts", args.clone()).unwrap();
        hosts.extend(page["items"].as_array().unwrap().iter().cloned());
        (args["marker"], pages) = (page["next_marker"].clone(), pages + 1);
    }
    (hosts, pages)
}

fn random_boot(rng: &mut fastrand::Rng, number: usize, states_policy: bool) -> Value {
    let mut request = run_instance(&[&format!("vm-{number}")], rng.i64(1..3000));
    let (group, policy) = *rng.choice(&[("a", "anti-affinity"), ("b", "soft-affinity"), ("", "")]).unwrap();
    let args = &mut request["args"];
    args["request_spec"]["instance_type"]["swap"] = json!(rng.i64(0..3000));
    args["availability_zone"] = json!(rng.choice([None, None, Some("east"), Some("west")]).unwrap());
    args["filter_properties"]["instance_group"] =
        json!({"uuid": group, "policy": states_policy.then_some(policy)});
    with(request, "_context_project_id", json!(rng.choice(["p", "q"])))
}

/// It has listed, unlisted, adopted and moving guests, and hosts in every state.
fn busy_zone(rng: &mut fastrand::Rng, settings: &Value) -> Cloud {
    let mut cloud = Cloud::new(1, &[("h0", 65536)]).under(settings.clone());
    cloud.wait(61);
    let report = |cloud: &mut Cloud, number: i64, used_mb: i64, listed: Value| {
        let capabilities = json!({
            "memory_mb": 16_000 + 701 * number, "memory_mb_used": used_mb, "local_gb": 40, "local_gb_used": 0,
            "hypervisor_version": number % 3, "instances": listed,
        });
        cloud.describe("compute", &format!("h{number}"), capabilities);
    };
    (1..12).for_each(|number| report(&mut cloud, number, 0, json!([])));
    let metadata = json!({"availability_zone": "east", "cpu_weight_multiplier": 3, "shared_disk": true});
    let east = json!({"name": "east", "hosts": ["h1", "h2", "h3", "h4"], "metadata": metadata});
    cloud.operate("create_aggregate", east).unwrap();
    (0..30).for_each(|number| drop(cloud.ask(&random_boot(rng, number, true), false)));
    for number in (1..12).step_by(2) {
        let ledger = cloud.workers[0].ledger();
        let guests = ledger.host(ledger.hosts_named(&format!("h{number}"))[0]).guests().iter().skip(1);
        let stranger = json!({"uuid": format!("stranger-{number}"), "memory_mb": 300, "project_id": "p"});
        let listed = guests.map(|guest| json!(guest.id)).chain([stranger]).collect();
        report(&mut cloud, number, rng.i64(0..6000), listed);
    }
    cloud.operate("live_migration", json!({"instance_id": "stranger-1"})).unwrap();
    cloud.operate("disable_hosts", json!({"hosts": ["h11"]})).unwrap();
    cloud.operate("host_down", json!({"host": "h10"})).unwrap();
    cloud
}

#[test]
fn a_planner_that_is_given_the_host_snapshots_ranks_and_refuses_as_the_zone_does() {
    let west = json!({"name": "west", "hosts": ["h5", "h6"], "metadata": {"availability_zone": "west"}});
    let settings = json!({"aggregates": [west], "quota": {"projects": {"p": {"instances": 40}}}});
    for seed in 0..5 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut cloud = busy_zone(rng, &settings);
        let (mut ledger, mut restorer) = (Ledger::default(), Restorer::default());
        for line in all_hosts(&mut cloud, json!({"dossiers": true})).0 {
            let host_snapshot =
                wire::fleet::read_host_snapshot(line.to_string().as_bytes()).unwrap().unwrap();
            restorer.restore(host_snapshot, &mut ledger).unwrap();
        }
        assert!(ledger.is_moving("stranger-1"));
        let policy = Policy::new(&serde_json::from_value(settings.clone()).unwrap(), &Registry::default());
        let policy = policy.unwrap();
        let mut of_worker = Sandbox::new(cloud.workers[0].ledger().clone(), policy.clone(), seed);
        let mut offline = Sandbox::new(ledger, policy, seed);

        let mut refusals = 0;
        for number in 100..180 {
            // Host snapshots have the policies only of groups with members, so a boot into another states its own.
            let probe =
                wire::read_request(random_boot(&mut rng.clone(), number, false).to_string().as_bytes());
            let group = probe.unwrap().method.placing().unwrap().0.group.clone();
            let is_empty =
                group.is_some_and(|group| cloud.workers[0].ledger().view().peers(&group).is_empty());
            let body = random_boot(rng, number, is_empty).to_string();
            let message = wire::read_request(body.as_bytes()).unwrap();
            let (request, _) = message.method.placing().unwrap();
            let [live, copy] = [&mut of_worker, &mut offline].map(|planner| {
                let (ranking, plan) =
                    (planner.view().candidates(request), planner.plan(request, Purpose::Build, None));
                planner.hold(&plan);
                (ranking, plan.picks, plan.shortfall)
            });
            assert_eq!(live, copy, "seed {seed}, {body}");
            refusals += usize::from(live.2.is_some());
        }
        assert!((1..70).contains(&refusals), "seed {seed}: {refusals} refusals");
    }
}

#[test]
fn pages_hold_each_wanted_host_once() {
    let mut cloud = busy_zone(&mut fastrand::Rng::with_seed(0), &json!({}));
    let mut names = |args| {
        let (hosts, pages) = all_hosts(&mut cloud, args);
        (hosts.iter().map(|row| row["host"].as_str().unwrap()).collect::<Vec<_>>().join(" "), pages > 1)
    };
    assert_eq!(names(json!({})), ("h0 h1 h2 h3 h4 h5 h6 h7 h8 h9 h10 h11".into(), true));
    assert_eq!(names(json!({"aggregate": "east", "dossiers": true})), ("h1 h2 h3 h4".into(), true));
    for (state, expected) in [("silent", "h0"), ("down", "h10"), ("disabled", "h11")] {
        assert_eq!(names(json!({"state": state})).0, expected);
    }
}

#[test]
fn a_host_snapshot_that_was_edited_badly_is_refused() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    cloud.ask(&run_instance(&["a"], 512), false);
    let line = all_hosts(&mut cloud, json!({"dossiers": true})).0.remove(0);
    let cases = [
        ("/dossier/readings/memory_mb/total", json!(i64::MIN), "an amount is over"),
        ("/dossier/guests/0/ids", json!(["a", "a"]), "\"a\" is twice on its host"),
        ("/dossier/topic", json!(""), "is empty"),
        ("/dossier/guests/0/tenure", json!(1), "dossier.guests[0].tenure"),
        ("/state", json!("up"), "\"h\" is there twice"),
    ];
    for (path, value, expected) in cases {
        let (mut line, mut ledger) = (line.clone(), Ledger::default());
        *line.pointer_mut(path).unwrap() = value;
        let problem = (0..2).find_map(|_| {
            let read = wire::fleet::read_host_snapshot(line.to_string().as_bytes()).unwrap();
            let restore = |host_snapshot| Restorer::default().restore(host_snapshot, &mut ledger);
            read.map_err(|fault| fault.to_string()).and_then(restore).err()
        });
        assert!(problem.as_ref().is_some_and(|it| it.contains(expected)), "{path}: {problem:?}");
    }
}
