//! Batches, their counts, and quotas.

use super::*;

fn batch(mut spec: Value, memory_mb: i64) -> Value {
    spec["instance_type"] = json!({"memory_mb": memory_mb});
    json!({"method": "run_instance", "args": {"topic": "compute", "request_spec": spec}, "_context_project": "p"})
}

#[test]
fn each_instance_of_a_batch_is_cast_under_its_own_id() {
    for first in [json!(null), json!(7)] {
        let (mut cloud, mut request) =
            (Cloud::new(1, &[("h", 4096)]), batch(json!({"num_instances": 3}), 512));
        request["args"]["instance_id"] = first;
        let result = cloud.ask(&request, false);
        let ids: Vec<_> = cloud.sent[..3].iter().map(|(_, cast)| &cast["args"]["instance_id"]).collect();
        assert!(ids[0] != ids[1] && ids[1] != ids[2] && ids[0] != ids[2], "{ids:?}");
        assert_eq!(ids, [0, 1, 2].map(|at| &result["placements"][at]["instance"]));
    }
}

#[test]
fn a_short_plan_accounts_for_every_instance_and_says_why() {
    let cases = [
        // quota, min_count, placed, error, in the reason
        (-1, 2, 3, None, "short of RAM"),
        (-1, 4, 0, Some("NoValidHost"), "short of RAM"),
        (2, 2, 2, None, "0 of its 2 instances"),
        (2, 3, 0, Some("InstanceLimitExceeded"), "0 of its 2 instances"),
    ];
    for (quota, min_count, placed, error, reason) in cases {
        let mut cloud = Cloud::new(1, &[("h", 3072)]).under(json!({"quota": {"instances": quota}}));
        let result = cloud.ask(&batch(json!({"min_count": min_count, "max_count": 5}), 1024), false);
        let count = |list: &str| result[list].as_array().unwrap().len();
        assert_eq!(
            (cloud.keys().len(), count("placements"), count("unplaced")),
            (placed, placed, 5 - placed)
        );
        assert_eq!(result["error"].as_str(), error);
        assert!(result["reason"].as_str().unwrap().contains(reason), "{result}");
    }
}

#[test]
fn a_claim_in_flight_that_loses_uses_up_no_quota() {
    let mut cloud = Cloud::new(2, &[("h", 4096)]).under(json!({"quota": {"instances": 1}}));
    cloud.deliver(0, &run_instance(&["rival"], 1024), false);
    cloud.deliver(1, &batch(json!({"instance_uuids": ["large"]}), 4096), false);
    cloud.serve(1, &batch(json!({"instance_uuids": ["small"]}), 2048), false);
    assert_eq!((cloud.refused(), cloud.keys().len()), (vec![json!("large")], 2));
}

#[test]
fn a_volume_neither_needs_quota_nor_uses_it() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]).under(json!({"quota": {"instances": 1}}));
    cloud.describe("volume", "store", json!({"total_capacity_gb": 9, "free_capacity_gb": 9}));
    let volume = |id| json!({"method": "create_volume", "args": {"volume_id": id, "size": 1}, "_context_project": "p"});
    for request in [volume(1), batch(json!({}), 512), volume(2)] {
        cloud.ask(&request, false);
    }
    assert_eq!(cloud.keys(), ["volume.store", "compute.h", "volume.store"]);
}
