use super::*;

fn rehearsal(settings: Value, hosts: &[Value]) -> Sandbox {
    let Sandbox { ledger, planner } = fleet(settings, hosts);
    Sandbox::rehearsal(ledger, planner.policy)
}

fn running(guests: &[Value]) -> Value {
    json!({"instances": guests})
}

fn guest(id: &str, memory_mb: i64, group: Option<&str>) -> Value {
    json!({"uuid": id, "memory_mb": memory_mb, "group": group, "project_id": "p"})
}

fn stranded(planner: &mut Sandbox, hosts: &[usize]) -> (usize, usize) {
    let loss = planner.try_loss(&hosts.iter().map(|&at| HostId::from_index(at)).collect::<Vec<_>>());
    (loss.stranded, loss.instances)
}

#[test]
fn the_count_is_what_the_planner_places_before_it_refuses() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let host = |_| {
            json!({
                "memory_mb": rng.i64(1..20_000), "memory_mb_used": rng.i64(0..4000), "vcpus": rng.i64(0..20),
                "local_gb": rng.i64(0..400), "cpu_allocation_ratio": rng.f64() * 4.0,
                "running_vms": rng.i64(0..9), "disabled": rng.u8(0..6) == 0,
            })
        };
        let hosts: Vec<Value> = (0..8).map(host).collect();
        let filters = ["NumInstancesFilter", "AggregateRamFilter", "IoOpsFilter"];
        let settings = json!({
            "filter_scheduler": {"enabled_filters": filters, "max_instances_per_host": 16, "max_io_ops_per_host": 2},
            "aggregates": [{"name": "a", "hosts": ["h1", "h2"], "metadata": {"ram_allocation_ratio": "0.5"}}],
            "quota": {"cores": rng.i64(0..100)},
        });
        let mut planner = rehearsal(settings, &hosts);
        let spec = json!({"num_instances": 200, "min_count": 1, "instance_properties": {"project_id": "p"}});
        let request = small(&json!({"request_spec": spec}));

        let headroom = planner.headroom(&request).unwrap();

        assert_eq!(headroom.fit as usize, planner.hosts_for(&request).len(), "seed {seed}");
        let unowned = Request { project_id: None, ..request };
        assert_eq!(headroom.hosts_allow as usize, planner.hosts_for(&unowned).len(), "seed {seed}");
    }
}

#[test]
fn what_runs_out_on_most_hosts_comes_first_and_builds_under_way_are_no_limit() {
    let (off, thin) = (json!({"disabled": true}), json!({"local_gb": 30}));
    let settings =
        json!({"filter_scheduler": {"enabled_filters": ["IoOpsFilter"], "max_io_ops_per_host": 1}});
    let mut planner = rehearsal(settings, &[off.clone(), off.clone(), off, thin.clone(), thin, json!({})]);
    let stops = planner.headroom(&small(&json!({}))).unwrap().stops;
    let stops: Vec<_> = stops.iter().map(|stop| (&*stop.cause, stop.hosts, stop.fit)).collect();
    assert_eq!(stops, [("short of disk", 2, 6), ("short of vCPUs", 1, 8), ("disabled", 3, 0)]);
}

#[test]
fn a_loss_is_absorbed_only_if_each_instance_fits_whole() {
    let hosts = [
        running(&[guest("large", 5000, None), guest("little", 1000, None)]),
        running(&[guest("b", 4000, None)]),
        running(&[guest("c", 4000, None)]),
    ];
    // A project that is over its quota may still keep what it has.
    let mut planner = rehearsal(json!({"quota": {"instances": 1}}), &hosts);
    let host_snapshots =
        |planner: &Sandbox| planner.ledger.known_ids().map(|id| planner.view().host_snapshot(id)).collect();
    let before: Vec<_> = host_snapshots(&planner);
    for (lost, expected) in [(&[0][..], (1, 2)), (&[1], (0, 1)), (&[1, 2], (2, 2)), (&[2], (0, 1))] {
        assert_eq!(stranded(&mut planner, lost), expected, "{lost:?}");
    }
    assert!(host_snapshots(&planner) == before && !planner.planner.is_holding());
}

#[test]
fn a_loss_that_is_not_absorbed_calls_its_hosts_lost() {
    let mut planner = rehearsal(json!({}), &[running(&[guest("a", 1000, None)])]);
    assert_eq!(planner.try_loss(&[HostId::from_index(0)]).reason.unwrap(), "1 host: 1 lost");
}

#[test]
fn a_lost_member_of_a_group_keeps_to_its_policy() {
    for (policy, expected) in [("anti-affinity", (1, 1)), ("affinity", (0, 2))] {
        let mut planner = rehearsal(json!({}), &[json!({}), json!({})]);
        let group = json!({"instance_group": {"uuid": "g", "policy": policy}});
        let request = small(&json!({"request_spec": {"num_instances": 2}, "filter_properties": group}));
        let plan = planner.plan(&request, Purpose::Build, None);
        assert_eq!(planner.commit(&request, &plan), Verdict::Held);
        assert_eq!(stranded(&mut planner, &[plan.picks[0].host.index()]), expected, "{policy}");
    }
}

#[test]
fn guests_of_unknown_size_share_the_use_that_their_host_reports() {
    let vague =
        json!({"memory_mb_used": 7000, "running_vms": 3, "instances": ["x", guest("known", 1000, None)]});
    let mut planner = rehearsal(json!({}), &[vague, json!({"memory_mb": 4500})]);
    assert_eq!(stranded(&mut planner, &[0]), (1, 3));
}
