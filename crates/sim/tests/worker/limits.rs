//! Large but legal requests make neither a record nor the casts in memory grow without end.

use super::*;

fn batch(name: &str, instances: usize, id_bytes: usize) -> Value {
    let ids: Vec<_> = (0..instances).map(|number| format!("{name}{number:0id_bytes$}")).collect();
    run_instance(&ids.iter().map(String::as_str).collect::<Vec<_>>(), 1)
}

#[test]
fn operations_that_cannot_wait_for_room_are_spread_over_records() {
    let mut cloud = Cloud::new(1, &[("h", 1 << 20)]);
    let mut rescheduled = batch("vm", 10_000, 8);
    let failed_on = ["h".repeat(200), "n".repeat(200)];
    rescheduled["args"]["filter_properties"] = json!({"retry": {"num_attempts": 3, "hosts": [failed_on]}});

    assert_eq!(cloud.ask(&rescheduled, false)["error"], "NoValidHost");

    let sizes = || cloud.journal.iter().map(|entry| entry.body.len());
    assert!(sizes().sum::<usize>() > 4 << 20 && sizes().all(|bytes| bytes < 2 << 20));
}

#[test]
fn a_carryover_holds_the_spec_of_a_batch_once() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    let mut request = batch("vm", 50, 2);
    request["args"]["request_spec"]["image"] = json!({"properties": {"notes": "x".repeat(10_000)}});
    cloud.ask(&request, false);

    let carryovers: Vec<_> = cloud.workers[0].ledger().carryovers().collect();

    assert!(serde_json::to_vec(&carryovers).unwrap().len() < 20_000);
    let heir = carried_over(cloud.workers[0].ledger(), Ledger::default());
    let sizes = heir.hosts()[0].guests().iter().map(|guest| guest.spec.as_ref().unwrap().size.memory_mb);
    assert_eq!(sizes.sum::<i64>(), 50);
}

#[test]
fn bulky_batches_take_turns_at_casting() {
    let mut cloud = Cloud::new(1, &[("h", 4096)]);
    for name in ["a", "b", "c"] {
        cloud.deliver(0, &with(batch(name, 20, 2), "padding", json!("x".repeat(900_000))), false);
    }

    cloud.read_journal();
    assert_eq!(cloud.unconfirmed.len(), 40);

    cloud.settle();
    assert_eq!((cloud.casts().len(), cloud.acknowledged.len()), (60, 3));
}
