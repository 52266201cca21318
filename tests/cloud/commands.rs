//! A command finds its instance in a child zone, or says that there is none.

use serde_json::json;

use crate::harness::{Message, Zone, boot, report, unwrapped};

fn delete(instance: &str, project: &str) -> Message {
    Message::request("delete", json!({"instance_uuid": instance})).with("_context_project_id", project)
}

#[test]
fn a_delete_is_rerouted_and_its_hosts_word_frees_the_room() {
    let child = Zone::with_settings("zone_name = 'east'");
    let parent = Zone::with_settings(&child.as_child("east"));
    let _workers = (child.worker(), parent.worker());
    child.report([report("h1", 1).capability("confirms_deletes", true)]);
    parent.ask(&boot(&["vm"]).with("_context_project_id", "ours"));
    assert_eq!(unwrapped(&child.observed().data)["method"], "run_instance");

    for missing in [delete("unknown", "ours"), delete("vm", "theirs")] {
        assert_eq!(parent.ask(&missing).result.error.as_deref(), Some("InstanceNotFound"));
    }
    assert_eq!(parent.call(delete("vm", "ours")), Ok(json!({"host": "h1", "zone": "east"})));

    let delivery = child.observed();
    let cast = unwrapped(&delivery.data);
    assert_eq!(
        (delivery.routing_key.as_str(), &cast["method"]),
        ("compute.h1", &json!("terminate_instance"))
    );
    assert!(child.fill().is_empty(), "the host may still be building it");
    let args = json!({"instance_uuid": "vm", "host": "h1", "position": cast["zonecast"]["position"]});
    child.call(Message::request("instance_deleted", args)).unwrap();
    assert_eq!(child.fill(), ["h1"]);
}
