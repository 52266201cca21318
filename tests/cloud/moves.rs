//! An instance that moves holds room at both ends, and keeps to its server group.

use serde_json::{Value, json};

use crate::harness::{Message, SLOT_MB, Zone, boot, report};

pub fn resize(instance: &str, slots: usize) -> Message {
    let flavor = json!({"memory_mb": slots * SLOT_MB, "root_gb": 10});
    let args = json!({"instance": {"uuid": instance}, "instance_type": flavor});
    Message::request("prep_resize", args).with("version", "2.0")
}

fn migrate(instance: &str, dest: Option<&str>) -> Message {
    Message::request("live_migration", json!({"instance": {"uuid": instance}, "dest": dest}))
        .with("version", "2.0")
}

#[test]
fn a_resize_frees_its_source_once_the_destination_lists_it() {
    let (zone, _worker) = Zone::with_hosts([report("old", 1)]);
    zone.ask(&boot(&["vm"]));
    zone.report([report("new", 2).with("version", "2.4")]);

    let casts = zone.ask(&resize("vm", 2)).casts;

    let [cast] = &casts[..] else { panic!("{casts:?}") };
    assert_eq!((&*cast.host, &cast.body["version"]), ("new", &json!("2.20")));
    let retry = &cast.body["args"]["filter_properties"]["retry"];
    assert_eq!(*retry, json!({"num_attempts": 1, "hosts": [["new", "new"]]}));
    assert!(zone.fill().is_empty(), "both ends are held");
    zone.report([report("new", 2).running(&["vm"])]);
    assert_eq!(zone.fill(), ["old"]);
}

#[test]
fn a_live_migration_is_cast_to_the_source_and_its_caller_gets_null_or_the_failure() {
    let (zone, _worker) = Zone::with_hosts([report("old", 4), report("new", 1)]);
    zone.ask(&boot(&["vm"]));
    let (to_itself, away) = (migrate("vm", Some("old")), migrate("vm", Some("new")));

    assert_eq!(zone.call(to_itself.clone()).unwrap_err()["class"], "UnableToMigrateToSelf");
    assert!(zone.outcome(&to_itself).casts.is_empty());
    assert_eq!(zone.call(away.clone()), Ok(Value::Null));

    let casts = zone.outcome(&away).casts;
    assert_eq!((casts.len(), &*casts[0].host, &casts[0].body["args"]["dest"]), (1, "old", &json!("new")));
    assert_eq!(zone.fill(), ["old"; 3]);
}

#[test]
fn anti_affine_members_moved_at_once_by_two_workers_stay_apart() {
    const MEMBERS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
    let zone = Zone::new();
    let _workers = zone.workers(2);
    zone.report(MEMBERS.map(|member| report(&format!("old-{member}"), 1)));
    let group = json!({"uuid": "g", "policy": "anti-affinity"});
    assert_eq!(
        zone.ask(&boot(&MEMBERS).with("args.filter_properties.instance_group", group)).hosts().len(),
        6
    );
    zone.report([report("new-1", 64), report("new-2", 8)]);

    let tally = zone.burst(&MEMBERS.map(|member| migrate(member, None)));

    let mut destinations: Vec<_> =
        tally.casts.iter().map(|cast| cast.body["args"]["dest"].as_str()).collect();
    destinations.sort();
    assert_eq!((destinations, tally.refusals()), (vec![Some("new-1"), Some("new-2")], 4));
}
