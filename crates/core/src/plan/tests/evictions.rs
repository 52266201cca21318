//! Which spot instances an ordinary build evicts.

use super::*;

fn sized(ids: &[&str], memory_mb: i64, vcpus: i64) -> Request {
    let flavor = json!({"memory_mb": memory_mb, "vcpus": vcpus, "root_gb": 0});
    small(&json!({"request_spec": {"instance_type": flavor, "instance_uuids": ids}}))
}

fn grouped(request: Request, policy: &str) -> Request {
    let group =
        small(&json!({"filter_properties": {"instance_group": {"uuid": "g", "policy": policy}}})).group;
    Request { group, ..request }
}

impl Sandbox {
    pub(super) fn put(&mut self, host: &str, request: Request) {
        let request = Request { force_hosts: vec![host.into()], ..request };
        let plan = self.plan(&request, Purpose::Build, None);
        assert_eq!((&plan.shortfall, self.commit(&request, &plan)), (&None, Verdict::Held));
    }

    fn put_spot(&mut self, host: &str, id: &str, memory_mb: i64, priority: i32) {
        self.put(host, Request { is_preemptible: true, priority, ..sized(&[id], memory_mb, 0) });
    }

    /// Has the fold accept the plan, and returns its new victims in order of their ids.
    #[track_caller]
    pub(super) fn evict_for(&mut self, request: &Request) -> Vec<String> {
        let plan = self.plan_as_worker(request, Purpose::Build);
        assert!(plan.picks.len() >= request.min_count, "{:?}", plan.shortfall);
        let mut victims: Vec<_> =
            self.view().victims(&plan).iter().map(|it| it.instance.to_string()).collect();
        assert_eq!(self.commit(request, &plan), Verdict::Held);
        victims.sort();
        victims
    }

    #[track_caller]
    fn evicts_nothing_for(&mut self, request: &Request) {
        let plan = self.plan_as_worker(request, Purpose::Build);
        assert_eq!((plan.picks.len(), plan.shortfall.is_some()), (0, true));
    }
}

/// Hosts of 8192 MB, with spot instances that are given oldest first by host, id, memory and priority.
fn with_spot(hosts: usize, spot: &[(&str, &str, i64, i32)]) -> Sandbox {
    let mut planner = fleet(
        enabling(&["ServerGroupAffinityFilter", "ServerGroupAntiAffinityFilter"]),
        &vec![json!({}); hosts],
    );
    spot.iter().for_each(|&(host, id, memory_mb, priority)| planner.put_spot(host, id, memory_mb, priority));
    planner
}

#[test]
fn the_fewest_go_and_of_those_the_lowest_priority_and_then_the_youngest() {
    let spot =
        [("h1", "low", 2048, -1), ("h1", "old", 2048, 0), ("h1", "young", 2048, 0), ("h1", "high", 2048, 1)];
    assert_eq!(with_spot(1, &spot).evict_for(&sized(&["a"], 2048, 0)), ["low"]);
    assert_eq!(with_spot(1, &spot).evict_for(&sized(&["a"], 4096, 0)), ["low", "young"]);
    let mut planner = with_spot(2, &[&spot[..], &[("h2", "large", 8192, 9)]].concat());
    assert_eq!(planner.evict_for(&sized(&["a"], 4096, 0)), ["large"]);
}

#[test]
fn the_room_of_a_victim_that_is_leaving_is_used_before_another_is_evicted() {
    let mut planner =
        with_spot(2, &[("h1", "large", 8192, 0), ("h2", "low", 4096, -1), ("h2", "other", 4096, 0)]);
    assert_eq!(planner.evict_for(&sized(&["a"], 6144, 0)), ["large"]);
    assert_eq!(planner.evict_for(&sized(&["b"], 2048, 0)), [""; 0]);
    assert!(planner.ledger.evictions().delay(HostId::from_index(0), "b"));
    assert_eq!(planner.evict_for(&sized(&["c"], 2048, 0)), ["low"]);
}

#[test]
fn nothing_is_evicted_unless_the_request_then_fits_whole_and_never_for_a_spot_instance() {
    let mut planner = with_spot(2, &[("h1", "s1", 4096, 0), ("h2", "s2", 8192, 0)]);
    planner.put("h1", sized(&["ordinary"], 4096, 0));
    planner.evicts_nothing_for(&sized(&["a", "b"], 8192, 0));
    planner.evicts_nothing_for(&Request { is_preemptible: true, priority: 9, ..sized(&["a"], 1024, 0) });
    let some = Request { min_count: 1, ..sized(&["a", "b", "c"], 4096, 0) };
    assert_eq!(planner.evict_for(&some), ["s2"]);
    assert_eq!(
        planner.ledger.host(HostId::from_index(1)).guests().len(),
        3,
        "the second fits in what is left"
    );
}

#[test]
fn nothing_is_evicted_for_a_request_that_lacks_quota() {
    let mut planner = fleet(json!({"quota": {"instances": 1}}), &[json!({})]);
    let owned = |id| Request { project_id: Some("red".into()), ..sized(&[id], 8192, 0) };
    planner.put("h1", Request { is_preemptible: true, ..owned("spot") });
    planner.evicts_nothing_for(&owned("a"));
    assert_eq!(planner.evict_for(&sized(&["b"], 8192, 0)), ["spot"]);
}

#[test]
fn a_server_group_decides_which_hosts_are_cleared() {
    let spot = [("h1", "a1", 4096, 0), ("h1", "a2", 4096, 0), ("h2", "b", 6144, 0), ("h3", "c", 8192, 1)];
    let pair = |policy| grouped(sized(&["x", "y"], 4096, 0), policy);
    assert_eq!(with_spot(3, &spot).evict_for(&pair("anti-affinity")), ["a2", "b"]);
    let mut planner = with_spot(3, &spot[..3]);
    // It has room for one, and would be chosen for the first.
    planner.put("h3", sized(&["ordinary"], 4096, 0));
    assert_eq!(planner.evict_for(&pair("affinity")), ["b"]);
}

#[test]
fn a_batch_with_a_hint_or_a_group_evicts_no_more_than_one_without() {
    let spot = [("h2", "large", 8192, 0), ("h1", "young", 4096, 0)];
    let hints = small(&json!({"filter_properties": {"scheduler_hints": {"different_host": ["x"]}}})).hints;
    let mut planner = fleet(enabling(&["DifferentHostFilter"]), &vec![json!({}); 3]);
    spot.into_iter()
        .for_each(|(host, id, memory_mb, priority)| planner.put_spot(host, id, memory_mb, priority));
    planner.put("h1", sized(&["ordinary"], 4096, 0));
    planner.put("h3", sized(&["x"], 8192, 0));
    assert_eq!(planner.evict_for(&Request { hints, ..sized(&["a", "b"], 4096, 0) }), ["large"]);

    let mut planner = with_spot(1, &[("h1", "large", 4096, 0), ("h1", "young", 2048, 0)]);
    planner.put("h1", grouped(sized(&["first"], 2048, 0), "affinity"));
    assert_eq!(planner.evict_for(&grouped(sized(&["a", "b"], 2048, 0), "affinity")), ["large"]);
}

#[test]
fn a_new_affinity_group_evicts_nothing_while_a_host_has_room_for_all() {
    let hosts =
        [json!({"vcpus": 64, "local_gb": 1000}), json!({"memory_mb": 16384}), json!({"memory_mb": 20480})];
    let mut planner = fleet(enabling(&["ServerGroupAffinityFilter"]), &hosts);
    planner.put_spot("h2", "s", 512, 0);
    let request = grouped(sized(&["a", "b", "c"], 4096, 0), "affinity");
    assert!(planner.plan(&request, Purpose::Build, None).picks.is_empty());
    planner.evicts_nothing_for(&request);
    let on_h3 = Request { force_hosts: vec!["h3".into()], ..request };
    assert_eq!(planner.plan_as_worker(&on_h3, Purpose::Build).picks.len(), 3);
}

#[test]
fn of_two_evictions_that_race_the_second_is_planned_again() {
    let mut planner = with_spot(2, &[("h1", "s1", 8192, 0), ("h2", "s2", 8192, 0)]);
    let requests = [("a", "h1"), ("b", "h2")]
        .map(|(id, host)| Request { force_hosts: vec![host.into()], ..sized(&[id], 1024, 0) });
    let decisions = requests.each_ref().map(|request| {
        let plan = planner.plan_as_worker(request, Purpose::Build);
        Op::Decide(Box::new(planner.view().decision(
            RequestKey::of(request.instances[0].as_bytes()),
            request,
            &plan,
        )))
    });
    assert_eq!(decisions.map(|op| planner.ledger.apply(&op)), [Verdict::Held, Verdict::Lost]);
}

#[test]
fn the_fold_evicts_no_ordinary_instance_whatever_a_decision_says() {
    let mut planner = with_spot(1, &[("h1", "spot", 4096, 0)]);
    planner.put("h1", sized(&["ordinary"], 4096, 0));
    let request = sized(&["a"], 4096, 0);
    let mut plan = planner.plan_as_worker(&request, Purpose::Build);
    for victims in [&["ordinary"][..], &["nobody"], &["spot", "spot"], &[]] {
        plan.picks[0].victims = victims.iter().map(|&id| id.into()).collect();
        assert_eq!(planner.commit(&request, &plan), Verdict::Lost, "{victims:?}");
    }
}

#[test]
fn explain_and_capacity_name_the_victims_and_evict_none() {
    let mut planner = with_spot(2, &[("h1", "s1", 4096, 0), ("h1", "tiny", 512, 0), ("h2", "s2", 8192, 1)]);
    let request = sized(&["a"], 3584, 0);
    let headroom = planner.headroom(&request).unwrap();
    let by_eviction = headroom.by_eviction.unwrap();
    let victims: Vec<_> = by_eviction.victims.iter().map(|it| &*it.instance).collect();
    assert_eq!((headroom.fit, by_eviction.fit, victims), (1, 4, vec!["s1", "s2"]));

    let (_, explanation) = planner.explain(&sized(&["a"], 8192, 0), Purpose::Advice, None);
    assert_eq!((explanation.error, &*explanation.victims[0].instance), (None, "s2"));
    assert_eq!(explanation.search.unwrap().best[0].host, "h2");
    assert!(planner.ledger.evictions().is_empty() && !planner.planner.is_holding());
}

#[test]
fn a_batch_evicts_as_few_as_a_search_of_all_sets_finds() {
    let mut evicting_runs = 0;
    for seed in 0..150 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let settings = json!({"filter_scheduler": {"enabled_filters": []}});
        let mut planner = fleet(settings, &vec![json!({"cpu_allocation_ratio": 1}); 3]);
        let (mut free, mut spot) = ([[8192, 8]; 3], Vec::new());
        for number in 0..14 {
            let (host, size) = (rng.usize(..3), [1024 * rng.i64(1..5), rng.i64(1..4)]);
            if size[0] <= free[host][0] && size[1] <= free[host][1] {
                free[host] = [free[host][0] - size[0], free[host][1] - size[1]];
                let is_preemptible = rng.u8(..4) > 0;
                let request = sized(&[&format!("vm{number}")], size[0], size[1]);
                planner.put(
                    &format!("h{}", host + 1),
                    Request { is_preemptible, priority: rng.i32(-1..2), ..request },
                );
                spot.extend(is_preemptible.then_some((host, size)));
            }
        }
        let (count, size) = (rng.usize(1..5), [1024 * rng.i64(1..6), rng.i64(1..5)]);
        let fits = |set: &u32| {
            let mut room = free;
            for (_, (host, freed)) in spot.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1) {
                room[*host] = [room[*host][0] + freed[0], room[*host][1] + freed[1]];
            }
            room.iter().map(|it| (it[0] / size[0]).min(it[1] / size[1])).sum::<i64>() >= count as i64
        };
        let request = sized(&["a", "b", "c", "d"][..count], size[0], size[1]);
        match (0..1 << spot.len()).filter(fits).map(u32::count_ones).min() {
            Some(fewest) => {
                assert_eq!(planner.evict_for(&request).len(), fewest as usize, "seed {seed}");
                evicting_runs += usize::from(fewest > 1);
            }
            None => planner.evicts_nothing_for(&request),
        }
    }
    assert!(evicting_runs > 20, "{evicting_runs}");
}
