//! Disabling, forgetting and grouping hosts.

use super::*;

impl Cloud {
    pub(super) fn send_call(&mut self, worker: usize, method: &str, args: Value) {
        let queue = format!("reply_{}", self.last_tag);
        let call = serde_json::from_slice(&wire::admin_call(method, &args, &queue)).unwrap();
        self.deliver(worker, &call, false);
    }

    /// An operator's call to the first worker: its result, or the class and message of its failure.
    pub(super) fn operate(&mut self, method: &str, args: Value) -> Result<Value, (String, String)> {
        self.send_call(0, method, args);
        self.settle();
        let (_, reply) = self.sent.iter().rfind(|(to, _)| matches!(to, Destination::Reply { .. })).unwrap();
        let Some(failure) = reply["failure"].as_str() else { return Ok(reply["result"].clone()) };
        let failure: Value = serde_json::from_str(failure).unwrap();
        Err(["class", "message"].map(|key| failure[key].as_str().unwrap().to_owned()).into())
    }

    /// Where a worker puts a new, small instance that asks for this availability zone.
    fn host_chosen_by(&mut self, worker: usize, zone: Option<&str>) -> Value {
        let mut request = run_instance(&[&format!("vm-{}", self.last_tag)], 1);
        request["args"]["availability_zone"] = json!(zone);
        self.serve(worker, &request, false);
        let result = self.results().pop().unwrap();
        result["placements"].get(0).map_or(&result["reason"], |placed| &placed["host"]).clone()
    }

    /// Has the second worker begin an epoch, as an import does, and then replaces it.
    fn begin_epoch(&mut self, imported: Ledger) {
        self.import(self.journal.len() as u64, imported);
        self.wait(5);
        self.replace(1, Rules::default());
    }
}

fn two_hosts() -> Cloud {
    Cloud::new(2, &[("Big", 8192), ("small", 4096)])
}

fn zone_of(name: &str, host: &str) -> Value {
    json!({"name": name, "hosts": [host], "metadata": {"availability_zone": name}})
}

#[test]
fn a_disabled_host_gets_nothing_from_any_worker_until_it_is_enabled() {
    let mut cloud = two_hosts();
    assert_eq!(cloud.host_chosen_by(1, None), "Big");
    let rows = cloud.operate("disable_hosts", json!({"hosts": ["BIG"], "reason": "fan"})).unwrap();
    assert_eq!((&rows[0]["state"], &rows[0]["disabled_reason"]), (&json!("disabled"), &json!("fan")));
    let node = |name| json!({"hypervisor_hostname": name, "memory_mb": 9000, "memory_mb_used": 0});
    cloud.describe("compute", "Big", json!([node("old"), node("new")]));
    assert_eq!([0, 1].map(|worker| cloud.host_chosen_by(worker, None)), ["small"; 2]);
    cloud.operate("enable_hosts", json!({"hosts": ["big"]})).unwrap();
    assert_eq!(cloud.host_chosen_by(1, None), "Big");
}

#[test]
fn a_claim_that_races_an_admin_change_loses() {
    let admin_changes =
        [("disable_hosts", json!({"hosts": ["Big"]})), ("create_aggregate", zone_of("east", "Big"))];
    for (method, args) in admin_changes {
        let mut cloud = two_hosts();
        cloud.send_call(0, method, args);
        // Only the first worker reads on, so its admin change is in the journal and the second knows nothing.
        let entry = cloud.journal.last().unwrap().clone();
        cloud.read[0] += 1;
        cloud.tell(0, Input::Journal(entry));
        assert_eq!(cloud.host_chosen_by(1, Some("nova")), "small", "{method}");
        assert_eq!(cloud.workers[1].stats().claims_lost, 1, "{method}");
    }
}

#[test]
fn a_redelivered_admin_change_does_not_undo_a_later_one() {
    let mut cloud = two_hosts();
    let disable = json!({"method": "disable_hosts", "args": {"hosts": ["Big"]}, "_context_is_admin": true});
    cloud.serve(0, &disable, false);
    cloud.operate("enable_hosts", json!({"hosts": ["Big"]})).unwrap();
    for (redelivered, expected) in [(true, "Big"), (false, "small")] {
        cloud.serve(1, &disable, redelivered);
        assert_eq!(cloud.host_chosen_by(0, None), expected);
    }
}

#[test]
fn admin_changes_survive_a_snapshot_and_an_epoch_in_which_a_survivor_is_out_of_date() {
    let (hosts, by_ram) =
        ([("a", 9000), ("b", 8000), ("c", 7000)], json!({"weight_classes": ["RAMWeigher"]}));
    let mut cloud = Cloud::new(2, &hosts).under(json!({"filter_scheduler": by_ram}));
    cloud.operate("disable_hosts", json!({"hosts": ["b"]})).unwrap();
    cloud.operate("create_aggregate", zone_of("west", "b")).unwrap();
    let stale = cloud.workers[0].ledger().clone();
    cloud.operate("enable_hosts", json!({"hosts": ["b"]})).unwrap();
    cloud.operate("disable_hosts", json!({"hosts": ["a"]})).unwrap();
    cloud.operate("delete_aggregate", json!({"name": "west"})).unwrap();
    cloud.operate("create_aggregate", zone_of("east", "c")).unwrap();
    let choices =
        |cloud: &mut Cloud| [None, Some("nova"), Some("east")].map(|it| cloud.host_chosen_by(1, it));

    cloud.restart_from_snapshot(1);
    assert_eq!(choices(&mut cloud), ["b", "b", "c"]);

    cloud.begin_epoch(stale);
    hosts.into_iter().for_each(|(host, mb)| cloud.report(host, mb));
    assert_eq!(
        (choices(&mut cloud), cloud.workers[1].ledger().epoch()),
        (["b", "b", "c"].map(Value::from), 1)
    );
}

#[test]
fn only_an_empty_host_that_has_stopped_reporting_is_forgotten() {
    let mut cloud = two_hosts();
    cloud.operate("create_aggregate", zone_of("east", "Big")).unwrap();
    cloud.ask(&run_instance(&["a"], 512), false);
    cloud.operate("disable_hosts", json!({"hosts": ["Big"]})).unwrap();
    let forget = |cloud: &mut Cloud| cloud.operate("forget_hosts", json!({"hosts": ["big"]}));
    assert!(forget(&mut cloud).unwrap_err().1.contains("still holds 1 instance;"));
    cloud.operate("release_instance", json!({"instance_uuid": "a"})).unwrap();
    assert!(forget(&mut cloud).unwrap_err().1.contains("is still reporting"));
    cloud.wait(61);
    assert_eq!(forget(&mut cloud), Ok(json!([])));
    assert_eq!(cloud.host_chosen_by(1, None), "1 host: 1 silent for over 60 s");

    // An outcome still refers to it.
    cloud.begin_epoch(Ledger::default());
    let ledger = Ledger::load(&cloud.workers[1].ledger().snapshot(Anchor::default())).unwrap();
    assert_eq!((ledger.host_count(), ledger.forgotten_count()), (1, 1));
    cloud.report("Big", 8192);
    assert_eq!(cloud.host_chosen_by(1, Some("nova")), "Big");
}

#[test]
fn live_aggregates_count_beside_those_of_the_settings_even_for_weighers() {
    let mut cloud = two_hosts().under(json!({"aggregates": [zone_of("east", "small")]}));
    let favoured = json!({"name": "new", "hosts": ["small"], "metadata": {"ram_weight_multiplier": 5}});
    assert_eq!(cloud.host_chosen_by(1, None), "Big");
    cloud.operate("create_aggregate", favoured).unwrap();
    assert_eq!([None, Some("east")].map(|zone| cloud.host_chosen_by(1, zone)), ["small"; 2]);
    let shown = cloud.operate("show_host", json!({"host": "small"})).unwrap();
    assert_eq!(shown[0]["aggregates"], json!(["east", "new"]));

    let mut cloud = cloud.under(json!({}));
    assert_eq!(cloud.host_chosen_by(1, None), "small", "a reload keeps them");
    cloud.operate("update_aggregate", json!({"name": "new", "remove_hosts": ["SMALL"]})).unwrap();
    assert_eq!(cloud.host_chosen_by(1, None), "Big");
}

#[test]
fn a_bad_admin_change_changes_nothing_and_says_what_to_do() {
    let mut cloud = two_hosts().under(json!({"aggregates": [zone_of("east", "small")]}));
    cloud.operate("create_aggregate", zone_of("west", "Big")).unwrap();
    let before = cloud.operate("list_hosts", json!({"dossiers": true}));
    let many: BTreeMap<_, _> = (0..128).map(|key| (key.to_string(), "")).collect();
    let cases = [
        (
            "disable_hosts",
            json!({"hosts": ["Big", "smal"]}),
            "\"smal\" has not reported; the nearest name is \"small\"",
        ),
        ("disable_hosts", json!({}), "args.hosts: must name a host"),
        ("create_aggregate", json!({"name": "west"}), "exists already"),
        ("create_aggregate", json!({"name": "east"}), "is in the workers' settings"),
        ("delete_aggregate", json!({"name": "east"}), "is in the workers' settings"),
        ("delete_aggregate", json!({"name": "wset"}), "the nearest name is \"west\""),
        (
            "update_aggregate",
            json!({"name": "west", "hosts": ["small"], "remove_keys": ["zone"]}),
            "has no key",
        ),
        ("update_aggregate", json!({"name": "west", "metadata": {"a": "b\n"}}), "has a control character"),
        ("update_aggregate", json!({"name": "west", "metadata": many}), "at most 128 keys"),
        ("list_hosts", json!({"aggregate": "eats"}), "the nearest name is \"east\""),
        ("list_hosts", json!({"marker": "7/0"}), "ask for it again"),
    ];
    for (method, args, expected) in cases {
        let (_, message) = cloud.operate(method, args).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(cloud.operate("list_hosts", json!({"dossiers": true})), before);

    let tenants = json!({"method": "disable_hosts", "args": {"hosts": ["Big"]}});
    assert_eq!(
        wire::read_request(tenants.to_string().as_bytes()).unwrap_err().failure.class,
        zonecast_core::model::ErrorClass::AdminRequired
    );
}
