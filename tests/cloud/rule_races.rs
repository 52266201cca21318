//! Server groups, per-host limits, quotas and countable resources hold while four workers race.

use serde_json::{Value, json};

use crate::harness::{Message, Process, Tally, Zone, boot, report};

/// Packing makes every worker want the same host.
const SETTINGS: &str = "use_json = true
[filter_scheduler]
weight_classes = ['RAMWeigher']
ram_weight_multiplier = -1.0";

const GROUP_FILTERS: &str =
    "enabled_filters = ['ServerGroupAffinityFilter', 'ServerGroupAntiAffinityFilter']";

struct Race {
    workers: Vec<Process>,
    zone: Zone,
}

impl Race {
    /// Each host has memory for 50 instances, and two of `VGPU`.
    fn new(options: &str, hosts: usize) -> Self {
        let zone = Zone::with_settings(&format!("{SETTINGS}\n{options}"));
        let workers = zone.workers(4);
        zone.report((0..hosts).map(|n| report(&format!("host-{n}"), 50).capability("resources.VGPU", 2)));
        Self { workers, zone }
    }

    /// Sends the requests at once.
    fn tally(mut self, requests: &[Message]) -> Tally {
        let tally = self.zone.burst(requests);
        self.workers.iter_mut().for_each(Process::terminate);
        let racers = self.workers.iter().filter(|worker| worker.final_count("claims") > 0).count();
        assert!(racers >= 2, "one worker did it all, so nothing raced");
        tally
    }

    /// Checks that no host took more than `most` of the requests. Returns the numbers of hosts used,
    /// instances placed and requests refused.
    fn run(self, count: usize, most: usize, request: impl Fn(usize) -> Message) -> (usize, usize, usize) {
        let tally = self.tally(&(0..count).map(request).collect::<Vec<_>>());
        let guests = tally.audit(most);
        (guests.len(), guests.values().flatten().count(), tally.refusals())
    }
}

fn vm(n: usize) -> Message {
    boot(&[&format!("vm-{n}")])
}

fn member(n: usize, group: Value) -> Message {
    vm(n).with("args.filter_properties.instance_group", group)
}

#[test]
fn forty_members_of_an_anti_affinity_group_fill_exactly_thirty_hosts() {
    let request = |n| member(n, json!({"uuid": "g", "policy": "anti-affinity"}));
    assert_eq!(Race::new(GROUP_FILTERS, 30).run(40, 1, request), (30, 30, 10));
}

#[test]
fn a_group_holds_when_requests_name_only_its_id() {
    let by_hint: fn(usize) -> Message = |n| vm(n).with("args.filter_properties.scheduler_hints.group", "g");
    for request in [by_hint, |n| member(n, json!({"uuid": "g"}))] {
        let race = Race::new(GROUP_FILTERS, 30);
        let founder = race.zone.ask(&member(99, json!({"uuid": "g", "policy": "anti-affinity"})));
        assert_eq!(founder.hosts().len(), 1);
        assert_eq!(race.run(39, 1, request), (29, 29, 10));
    }
}

#[test]
fn max_server_per_host_holds() {
    let request =
        |n| member(n, json!({"uuid": "g", "policy": "anti-affinity", "rules": {"max_server_per_host": 3}}));
    assert_eq!(Race::new(GROUP_FILTERS, 10).run(40, 3, request), (10, 30, 10));
}

#[test]
fn an_affinity_group_stays_on_one_host() {
    // Each worker draws its own first host, so only the journal can keep them together.
    let race = Race::new(&format!("{GROUP_FILTERS}\nhost_subset_size = 30"), 30);
    assert_eq!(race.run(60, 50, |n| member(n, json!({"uuid": "g", "policy": "affinity"}))), (1, 50, 10));
}

#[test]
fn limits_of_instances_and_of_io_operations_hold() {
    for (filter, option) in
        [("NumInstancesFilter", "max_instances_per_host"), ("IoOpsFilter", "max_io_ops_per_host")]
    {
        let race = Race::new(&format!("enabled_filters = ['{filter}']\n{option} = 3"), 10);
        assert_eq!(race.run(40, 3, vm), (10, 30, 10), "{filter}");
    }
}

#[test]
fn different_host_holds() {
    let others =
        |n| (0..40).filter(|other| *other != n).map(|other| format!("vm-{other}")).collect::<Vec<_>>();
    let request = |n| vm(n).with("args.filter_properties.scheduler_hints.different_host", others(n));
    assert_eq!(Race::new("enabled_filters = ['DifferentHostFilter']", 30).run(40, 1, request), (30, 30, 10));
}

#[test]
fn a_countable_resource_is_not_overbooked() {
    let request = |n| vm(n).flavor("extra_specs.resources:VGPU", "1");
    assert_eq!(Race::new("", 15).run(40, 2, request), (15, 30, 10));
}

#[test]
fn each_project_gets_exactly_its_quota() {
    let race = Race::new("[quota]\ninstances = 12\nprojects.large = { instances = 25 }", 30);
    let project = |n: usize| ["small", "large"][n % 2];
    let requests: Vec<_> =
        (0..80).map(|n| vm(n).spec("instance_properties", json!({"project_id": project(n)}))).collect();
    let tally = race.tally(&requests);
    let guests = tally.audit(50);
    let owners = guests.values().flatten().map(|id| project(id["vm-".len()..].parse().unwrap()));
    let (small, large): (Vec<_>, Vec<_>) = owners.partition(|owner| *owner == "small");
    assert_eq!((small.len(), large.len()), (12, 25));
    let errors: Vec<_> = tally.results.values().filter_map(|result| result.error.as_deref()).collect();
    assert_eq!(errors, ["InstanceLimitExceeded"; 80 - 37]);
}
