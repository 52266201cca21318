//! A server group keeps its policy, whatever later requests say.

use super::*;
use zonecast_core::model::GroupPolicy;

const APART: Option<GroupPolicy> = Some(GroupPolicy::AntiAffinity { max_server_per_host: 1 });

fn member(instance: &str, memory_mb: i64, policy: Option<&str>) -> Value {
    filtered(run_instance(&[instance], memory_mb), json!({"instance_group": {"uuid": "g", "policy": policy}}))
}

fn two_hosts() -> Cloud {
    Cloud::new(2, &[("big", 65536), ("small", 4096)])
}

#[test]
fn another_policy_is_an_error_until_the_group_is_empty() {
    let mut cloud = two_hosts();
    cloud.ask(&member("a", 512, Some("anti-affinity")), false);
    for memory_mb in [512, 1 << 23] {
        let result = cloud.ask(&member("b", memory_mb, Some("affinity")), false);
        assert_eq!(result["error"], "InvalidRequest");
        assert!(result["reason"].as_str().unwrap().contains("has the policy anti-affinity"));
    }
    let group = json!({"instance_group": {"uuid": "g", "policy": "soft-affinity"}});
    let resize =
        json!({"instance": {"uuid": "a"}, "instance_type": {"memory_mb": 1024}, "filter_properties": group});
    assert_eq!(cloud.operate("prep_resize", resize).unwrap_err().0, "InvalidRequest");
    // This one claims nothing, since its instance is there already.
    assert_eq!(cloud.ask(&member("a", 512, Some("affinity")), false)["placements"][0]["host"], "big");
    assert_eq!(cloud.ask(&member("c", 512, None), false)["placements"][0]["host"], "small");

    for instance in ["a", "c"] {
        cloud.operate("release_instance", json!({"instance_uuid": instance})).unwrap();
    }
    assert_eq!(cloud.ask(&member("d", 1 << 23, Some("affinity")), false)["error"], "NoValidHost");
    assert_eq!(cloud.workers[1].ledger().group_policy(&group_key("g")), APART);
    cloud.ask(&member("e", 512, Some("affinity")), false);
    assert_eq!(cloud.workers[1].ledger().group_policy(&group_key("g")), Some(GroupPolicy::Affinity));
}

#[test]
fn of_two_policies_that_race_the_first_stands() {
    for rival in [0, 1] {
        let mut cloud = two_hosts();
        cloud.deliver(0, &member("a", 512, Some("anti-affinity")), false);
        cloud.serve(rival, &member("b", 512, Some("affinity")), false);
        assert_eq!((cloud.cast_hosts(), cloud.workers[rival].stats().claims_lost), (vec!["big"], 1));
        assert!(cloud.results().iter().any(|result| result["error"] == "InvalidRequest"));
        assert_eq!(cloud.workers[1].ledger().group_policy(&group_key("g")), APART);
    }
}
