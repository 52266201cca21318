//! Availability zones, of live aggregates and of the settings.

use super::*;

fn zone(name: &str, zone: &str, hosts: &[&str]) -> Value {
    json!({"name": name, "hosts": hosts, "metadata": {"availability_zone": zone}})
}

fn boot_in(instance: &str, zone: Option<&str>) -> Value {
    let mut request = run_instance(&[instance], 512);
    request["args"]["availability_zone"] = json!(zone);
    request
}

fn three_hosts() -> Cloud {
    Cloud::new(2, &[("a", 9000), ("b", 6000), ("c", 3000)])
}

#[track_caller]
fn assert_refused(cloud: &mut Cloud, method: &str, args: Value, words: &str) {
    let before = cloud.operate("list_aggregates", json!({}));
    let (class, message) = cloud.operate(method, args).unwrap_err();
    assert!(class == "InvalidAggregateAction" && message.contains(words), "{class}: {message}");
    assert_eq!(cloud.operate("list_aggregates", json!({})), before);
}

#[test]
fn no_change_puts_a_host_in_a_second_zone() {
    let mut cloud = three_hosts().under(json!({"aggregates": [zone("file", "north", &["C"])]}));
    cloud.operate("create_aggregate", zone("e", "east", &["a"])).unwrap();
    cloud.operate("create_aggregate", zone("w", "west", &["b"])).unwrap();
    cloud.operate("create_aggregate", json!({"name": "plain", "hosts": ["c"]})).unwrap();
    for (method, args, present) in [
        ("update_aggregate", json!({"name": "w", "hosts": ["A"]}), "east"),
        ("create_aggregate", zone("new", "west", &["a"]), "east"),
        ("update_aggregate", json!({"name": "w", "hosts": ["c"]}), "north"),
        ("update_aggregate", zone("plain", "west", &[]), "north"),
    ] {
        assert_refused(&mut cloud, method, args, &format!("is in the availability zone {present:?}"));
    }
    cloud.operate("create_aggregate", zone("again", "east", &["a"])).unwrap();
    cloud.operate("update_aggregate", zone("plain", "north", &[])).unwrap();
}

#[test]
fn of_two_changes_that_race_for_a_host_one_holds() {
    let configured = json!({"aggregates": [zone("file", "north", &["c"])]});
    let races = [
        [("create_aggregate", zone("e", "east", &["a"])), ("create_aggregate", zone("w", "west", &["a"]))],
        [
            ("update_aggregate", json!({"name": "x", "hosts": ["c"]})),
            ("update_aggregate", zone("x", "west", &[])),
        ],
    ];
    for race in races {
        let mut cloud = three_hosts().under(configured.clone());
        cloud.operate("create_aggregate", json!({"name": "x"})).unwrap();
        cloud.sent.clear();
        for (worker, (method, args)) in race.into_iter().enumerate() {
            cloud.send_call(worker, method, args);
        }
        cloud.settle();
        let admin_requests =
            cloud.journal.iter().filter(|entry| str::from_utf8(&entry.body).unwrap().contains("decree"));
        assert_eq!(admin_requests.count(), 3, "each passed its worker");
        let failures = cloud.sent.iter().filter_map(|(_, reply)| reply["failure"].as_str());
        assert_eq!(failures.filter(|failure| failure.contains("InvalidAggregateAction")).count(), 1);
    }
}

#[test]
fn no_change_takes_its_zone_from_an_instance() {
    let mut cloud = three_hosts();
    cloud.operate("create_aggregate", zone("hall", "east", &["a", "b"])).unwrap();
    for (instance, zone, host) in [("bound", Some("east"), "a"), ("other", Some("nova"), "c")] {
        assert_eq!(cloud.ask(&boot_in(instance, zone), false)["placements"][0]["host"], host);
    }
    for (method, args, instance) in [
        ("update_aggregate", zone("hall", "east-1", &[]), "bound"),
        ("update_aggregate", json!({"name": "hall", "remove_keys": ["availability_zone"]}), "bound"),
        ("update_aggregate", json!({"name": "hall", "remove_hosts": ["a"]}), "bound"),
        ("delete_aggregate", json!({"name": "hall"}), "bound"),
        ("update_aggregate", json!({"name": "hall", "hosts": ["c"]}), "other"),
    ] {
        assert_refused(&mut cloud, method, args, &format!("which its instance {instance} asked for"));
    }

    // Another aggregate keeps the host in the zone, and an instance that asked for none binds nothing.
    cloud.operate("create_aggregate", zone("annex", "east", &["a"])).unwrap();
    cloud.operate("delete_aggregate", json!({"name": "hall"})).unwrap();
    cloud.operate("release_instance", json!({"instance_uuid": "bound"})).unwrap();
    assert_eq!(cloud.ask(&boot_in("free", None), false)["placements"][0]["host"], "a");
    cloud.operate("update_aggregate", zone("annex", "east-1", &[])).unwrap();
}

#[test]
fn an_instance_can_still_move_once_the_settings_have_renamed_its_zone() {
    let named = |name| json!({"aggregates": [zone("hall", name, &["b", "c"])]});
    let mut cloud = three_hosts().under(named("east"));
    assert_eq!(cloud.ask(&boot_in("vm", Some("east")), false)["placements"][0]["host"], "b");
    let mut cloud = cloud.under(named("east-1"));
    cloud.operate("live_migration", json!({"instance_id": "vm"})).unwrap();
    assert_eq!(cloud.used_mb(["a", "b", "c"]), [0, 512, 512]);
}

#[test]
fn a_host_that_the_settings_put_in_a_second_zone_serves_neither() {
    let mut cloud = three_hosts();
    cloud.operate("create_aggregate", zone("e", "east", &["a", "b"])).unwrap();
    let mut cloud = cloud.under(json!({"aggregates": [zone("w", "west", &["a", "c"])]}));
    for (zone, host) in [("east", "b"), ("west", "c")] {
        assert_eq!(cloud.ask(&boot_in(zone, Some(zone)), false)["placements"][0]["host"], host);
    }
    cloud.operate("update_aggregate", json!({"name": "e", "remove_hosts": ["a"]})).unwrap();
    assert_eq!(cloud.ask(&boot_in("later", Some("west")), false)["placements"][0]["host"], "a");
}

#[test]
fn a_zone_that_no_request_could_name_is_refused_live_and_in_the_settings() {
    let problem = |settings: Value| {
        let policy = Policy::new(&serde_json::from_value(settings).unwrap(), &Registry::default());
        policy.err().expect("the settings are refused").to_string()
    };
    let mut cloud = three_hosts();
    for (name, words) in
        [("dc1:row2", "colon"), ("a,b", "comma"), (" ", "empty"), (&"z".repeat(256), "255 bytes")]
    {
        assert_refused(&mut cloud, "create_aggregate", zone("x", name, &["a"]), words);
        assert!(problem(json!({"aggregates": [zone("x", name, &["a"])]})).contains(words));
        assert!(problem(json!({"DEFAULT": {"default_availability_zone": name}})).contains(words));
    }
    let both = problem(json!({"aggregates": [zone("e", "east", &["a"]), zone("w", "west", &["A"])]}));
    assert!(both.starts_with("aggregates[1].hosts: \"A\" is in the availability zone \"east\""), "{both}");
}

#[test]
fn a_request_without_a_zone_gets_the_default_and_an_unknown_zone_is_refused_as_such() {
    let settings =
        json!({"DEFAULT": {"default_schedule_zone": "main"}, "aggregates": [zone("m", "main", &["c"])]});
    let mut cloud = three_hosts();
    assert_eq!(cloud.ask(&boot_in("early", None), false)["placements"][0]["host"], "a");
    let mut cloud = cloud.under(settings);
    assert_eq!(cloud.ask(&boot_in("plain", None), false)["placements"][0]["host"], "c");
    cloud.operate("live_migration", json!({"instance_id": "early"})).unwrap();
    assert_eq!(cloud.used_mb(["b"]), [512], "an older instance stays free");
    assert!(cloud.operate("live_migration", json!({"instance_id": "plain"})).is_err());

    let result = cloud.ask(&boot_in("lost", Some("mian")), false);
    assert_eq!(result["error"], "NoValidHost");
    assert!(result["reason"].as_str().unwrap().starts_with("the availability zone mian does not exist"));
}
