//! The files that the released program left in a run of `tests/upgrade`.

use super::*;
use zonecast_core::agent::State;
use zonecast_core::model::{GroupKey, GroupPolicy};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../tests/fixtures/format-1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn its_export_opens_whole_and_can_be_imported() {
    let exported = Ledger::load(&fixture("export")).unwrap();
    let mut cloud = Cloud::new(2, &[]);
    cloud.import(7, exported.clone());
    for ledger in [&exported, cloud.workers[0].ledger()] {
        let guests: Vec<_> = ledger.hosts().iter().flat_map(|host| host.guests()).collect();
        // The instance that moves counts at both ends.
        assert_eq!((ledger.host_count(), guests.len(), ledger.leases().live().count()), (7, 11, 2));
        assert_eq!(guests.iter().filter(|guest| ledger.is_moving(&guest.id)).count(), 2);
        assert_eq!(ledger.aggregate("rack").unwrap().hosts.len(), 2);
        assert_eq!(ledger.host(ledger.hosts_named("off")[0]).disabled_for.as_deref(), Some("unplugged"));
        for project in ["red", "blue"] {
            let group = GroupKey::new(&"db".into(), Some(project));
            assert!(
                matches!(ledger.group_policy(&group), Some(GroupPolicy::AntiAffinity { .. })),
                "{project}"
            );
            assert_eq!(guests.iter().filter(|guest| guest.group_key().as_ref() == Some(&group)).count(), 2);
        }
    }
}

#[track_caller]
fn assert_has_all_of(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(old) => {
            old.iter().for_each(|(key, old)| assert_has_all_of(&new[key], old, &format!("{path}.{key}")));
        }
        Value::Array(old) if !old.is_empty() => {
            old.iter().enumerate().for_each(|(at, old)| assert_has_all_of(&new[at], old, path));
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn its_agents_states_open_whole() {
    for (name, guests) in [("agent.json", 3), ("agent-moving.json", 1)] {
        let stored = fixture(name);
        let old: Value = serde_json::from_slice(&stored).unwrap();
        let new = json!(State::read(&stored).unwrap());
        assert_eq!(new["guests"].as_object().unwrap().len(), guests);
        for key in ["guests", "ended", "outbox", "sequence_ceiling"] {
            assert_has_all_of(&new[key], &old[key], key);
        }
    }
}
