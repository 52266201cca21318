//! Messages captured from real Nova and oslo.messaging clients are understood, and ours look like theirs.
//!
//! The samples are not part of the project. `.ci/run` names their folder in `TEST_WIRE_SAMPLES`,
//! and runs these tests, which are ignored otherwise.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use serde_json::{Value, json};

use crate::generations::assert_room;
use crate::harness::{Message, Zone, report, unique_id, unwrapped};

/// Each report, with its host's free memory in MB and free disk in GB.
const REPORTS: &[(&str, u64, u64)] = &[
    ("a_capabilities_xen_bytes", 12_288, 640),
    ("b_capabilities_hyperv_2013_xen_keys_in_mib", 20_480, 720),
    ("b_capabilities_libvirt_2012_mib_gib", 40_960, 1380),
    ("b_capabilities_libvirt_2013_list", 40_960, 1380),
    ("b_capabilities_vmware_2013_disk_in_mib", 61_440, 1536),
    ("c_capabilities_compute_nodes_fields_envelope", 163_840, 2600),
    ("c_capabilities_compute_nodes_fields_inner", 163_840, 2600),
];

/// Each request, with the hosts that it gets when `kvm-21` is best, `kvm-07` next and `spare` last.
const REQUESTS: &[(&str, &[&str])] = &[
    ("a_run_instance_multi_no_instance_id", &["kvm-21"; 3]),
    ("a_run_instance_single", &["kvm-21"]),
    ("b_run_instance_forced_host", &["kvm-07"]),
    ("b_run_instance_multi", &["kvm-21"; 3]),
    ("b_run_instance_reschedule_2012_host_names", &["kvm-21"]),
    ("b_run_instance_reschedule_2013_host_node_pairs", &["kvm-21"]),
    ("b_run_instance_single", &["kvm-21"]),
    ("c_run_instance_reschedule_envelope", &["kvm-07"]),
    ("c_run_instance_single_envelope", &["kvm-21"]),
    ("c_run_instance_single_inner", &["kvm-21"]),
];

/// Requests with the hints `query`, `different_host` and `group`, and their numbers of instances.
const HINTED_REQUESTS: &[(&str, usize)] =
    &[("b_run_instance_with_hints", 1), ("c_run_instance_multi_with_hints_envelope", 2)];

/// Each cast that Nova's scheduler made, with the request that caused it.
const CASTS: &[(&str, &str)] = &[
    ("a_compute_cast_run_instance", "a_run_instance_single"),
    ("b_compute_cast_run_instance_2013", "b_run_instance_single"),
];

/// Each call, with the only host (if any) and the replies that Nova gave.
const CALLS: &[(&str, Option<&str>, &[&str])] = &[
    ("a_run_instance_single", None, &["a_failure_reply_no_valid_host"]),
    (
        "b_select_hosts_call",
        Some("kvm-07"),
        &["b_select_hosts_reply_1_result", "b_select_hosts_reply_2_ending"],
    ),
    ("b_select_hosts_call", None, &["b_failure_reply_no_valid_host"]),
    ("c_select_hosts_call_envelope", Some("kvm-21"), &["c_select_hosts_reply_envelope"]),
    ("c_select_hosts_call_envelope", None, &["c_failure_reply_no_valid_host_envelope"]),
    ("c_select_hosts_call_inner", Some("kvm-21"), &["c_select_hosts_reply_inner"]),
    ("c_select_hosts_call_inner", None, &["c_failure_reply_no_valid_host_inner"]),
];

const PING: &str = "c_ping_call_with_namespace_envelope";

const CREATE_VOLUME: &str = "a_create_volume_generic_fallback";

/// A `select`, its two replies, and the build of one of its offers.
const SELECT: [&str; 4] =
    ["a_select_call", "a_select_reply_1_result", "a_select_reply_2_terminator", "a_run_instance_with_blob"];

/// The replies to `get_zone_capabilities` and `get_zone_list`.
const SURVEYS: [&str; 2] = ["a_get_zone_capabilities_reply_1_result", "a_get_zone_list_reply_1_result"];

const NOT_YET_COVERED: &[&str] = &[
    // A worker asks for no reports, since the journal has them.
    "b_publish_service_capabilities_fanout",
    // Heartbeats, which only a call that lasts half its deadline gets.
    "c_call_heartbeat_envelope",
];

/// Some requests ask for this availability zone.
const IN_EAST: &str = "default_availability_zone = 'east'";

fn folder() -> PathBuf {
    env::var_os("TEST_WIRE_SAMPLES").expect("TEST_WIRE_SAMPLES must name the folder of samples").into()
}

fn bytes(name: &str) -> Vec<u8> {
    fs::read(folder().join(format!("{name}.json"))).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn sample(name: &str) -> Message {
    Message(serde_json::from_slice(&bytes(name)).unwrap())
}

fn host(name: &str, slots: usize) -> Message {
    report(name, slots)
        .with("version", "2.4")
        .capability("hypervisor_hostname", format!("{name}.example.org"))
        .capability("supported_instances", json!([["x86_64", "kvm", "hvm"]]))
}

/// Sends a sample's own bytes to a fresh cloud. Returns the hosts chosen, and the casts' bodies.
fn place(name: &str, hosts: &[(&str, usize)]) -> (Vec<String>, Vec<Value>) {
    let (zone, _worker) =
        Zone::serving(&format!("{IN_EAST}\n[filter_scheduler]\nweight_classes = ['RAMWeigher']"));
    zone.report(hosts.iter().map(|&(name, slots)| host(name, slots)));
    zone.catch_up();
    zone.client.publish_all(&zone.exchange, &zone.topic, [bytes(name)]);
    let outcome = zone.outcome(&sample(name));

    let request = unwrapped(&bytes(name));
    let context = request.as_object().unwrap().iter().filter(|(key, _)| key.starts_with("_context_"));
    for (key, value) in context {
        assert!(outcome.casts.iter().all(|cast| cast.body.get(key) == Some(value)), "{name}: {key}");
    }
    let hosts = outcome.hosts().into_iter().map(str::to_owned).collect();
    (hosts, outcome.casts.into_iter().map(|cast| cast.body).collect())
}

const CLOUD: &[(&str, usize)] = &[("kvm-21", 256), ("kvm-07", 96), ("spare", 8)];

#[test]
#[ignore = "needs the samples"]
fn every_sample_is_checked_or_listed_as_not_yet_covered() {
    let mut listed = BTreeSet::from([PING, CREATE_VOLUME]);
    listed.extend(REPORTS.iter().map(|row| row.0));
    listed.extend(REQUESTS.iter().map(|row| row.0));
    listed.extend(HINTED_REQUESTS.iter().map(|row| row.0));
    listed.extend(CASTS.iter().map(|row| row.0));
    listed.extend(CALLS.iter().flat_map(|(call, _, replies)| replies.iter().chain([call])));
    listed.extend(SELECT);
    listed.extend(SURVEYS);
    listed.extend(NOT_YET_COVERED);
    let listed: BTreeSet<_> = listed.into_iter().map(|name| format!("{name}.json")).collect();

    let files = fs::read_dir(folder()).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());

    let unmatched = &files.collect::<BTreeSet<_>>() ^ &listed;
    assert!(unmatched.is_empty(), "in the folder or in the tables, but not in both: {unmatched:?}");
}

#[test]
#[ignore = "needs the samples"]
fn reports_give_their_hosts_the_right_room() {
    for &(name, memory_mb, disk_gb) in REPORTS {
        let (zone, _worker) = Zone::serving(IN_EAST);

        zone.fan_out([bytes(name)]);

        assert_room(&zone, name, memory_mb, disk_gb);
    }
}

#[test]
#[ignore = "needs the samples"]
fn requests_are_placed() {
    for &(name, expected) in REQUESTS {
        assert_eq!(place(name, CLOUD).0, expected, "{name}");
    }
    for &(name, count) in HINTED_REQUESTS {
        let (_, casts) = place(name, CLOUD);

        let hints = |message: &Value| message["args"]["filter_properties"]["scheduler_hints"].clone();
        assert_eq!(casts.iter().map(hints).collect::<Vec<_>>(), vec![hints(&unwrapped(&bytes(name))); count]);
    }
}

#[test]
#[ignore = "needs the samples"]
fn hints_are_obeyed() {
    const SETTINGS: &str = "default_group_policy = 'anti-affinity'
        [filter_scheduler]
        enabled_filters = ['JsonFilter', 'DifferentHostFilter', 'ServerGroupAntiAffinityFilter']
        weight_classes = ['RAMWeigher']
        ram_weight_multiplier = -1.0";
    for &(name, count) in HINTED_REQUESTS {
        let (zone, _worker) = Zone::serving(&format!("{IN_EAST}\n{SETTINGS}"));
        let request = unwrapped(&bytes(name));
        let rival = request["args"]["filter_properties"]["scheduler_hints"]["different_host"][0].as_str();
        // Packing would take these in order, and stay on one.
        let shunned = host("shunned", 8).running(&[rival.unwrap()]);
        zone.report([host("below-the-query", 3), shunned, host("first", 16), host("second", 32)]);
        zone.catch_up();

        assert_eq!(zone.ask(&sample(name)).hosts(), ["first", "second"][..count], "{name}");
    }
}

#[test]
#[ignore = "needs the samples"]
fn a_volume_goes_to_a_volume_host_without_its_topic() {
    let (zone, _worker) = Zone::with_hosts([report("kvm-07", 4)]);
    zone.observe("volume.store-1");
    zone.fan_out([report("store-1", 4).with("args.service_name", "volume").bytes()]);

    zone.client.publish_all(&zone.exchange, &zone.topic, [bytes(CREATE_VOLUME)]);

    let cast = zone.observed();
    assert_eq!(cast.routing_key.as_str(), "volume.store-1");
    assert_eq!(
        Message(unwrapped(&cast.data)).without("zonecast"),
        sample(CREATE_VOLUME).without("args.topic")
    );
    assert_eq!(zone.outcome(&sample(CREATE_VOLUME)).result.placements[0].instance, 88);
}

/// Checks that `ours` has all that `theirs` has, with the same values.
#[track_caller]
fn assert_includes(ours: &Value, theirs: &Value, path: &str) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, value) in theirs {
                let path = format!("{path}.{key}");
                assert_includes(ours.get(key).unwrap_or_else(|| panic!("{path} is missing")), value, &path);
            }
        }
        (Value::Number(ours), Value::Number(theirs)) => assert_eq!(ours.as_f64(), theirs.as_f64(), "{path}"),
        _ => assert_eq!(ours, theirs, "{path}"),
    }
}

#[test]
#[ignore = "needs the samples"]
fn casts_have_all_that_novas_have() {
    for &(cast, request) in CASTS {
        let (_, ours) = place(request, &[("kvm-07", 96)]);

        let mut theirs = sample(cast).without("_unique_id");
        // Nova fetched the rest of the instance from its database.
        if let Some(uuid) = theirs.0.pointer("/args/instance/uuid").cloned() {
            theirs = theirs.with("args.instance", json!({"uuid": uuid}));
        }
        assert_includes(&ours[0], &theirs.0, cast);
    }
}

/// Sends a call to a fresh cloud, and returns `count` replies. One with no `_msg_id` gets one.
fn call(name: &str, only_host: Option<&str>, count: usize) -> Vec<Value> {
    let (zone, _worker) = Zone::serving(IN_EAST);
    zone.report(only_host.map(|name| host(name, 96)));
    zone.catch_up();
    let request = unwrapped(&bytes(name));
    let (body, queue) = match request["_reply_q"].as_str().or(request["_msg_id"].as_str()) {
        Some(queue) => (bytes(name), queue),
        None => (sample(name).with("_msg_id", "sample-caller").bytes(), "sample-caller"),
    };
    let mut inbox = zone.client.inbox(queue);

    zone.client.publish_all(&zone.exchange, &zone.topic, [body]);

    let replies = (0..count).map(|_| serde_json::from_slice(&inbox.receive().data).unwrap()).collect();
    zone.client.delete_queue(queue);
    replies
}

/// A reply without what is bound to differ: its own id, and the wording of a failure.
fn essence(reply: &Value) -> Value {
    let mut inner = Message(unwrapped(&Message(reply.clone()).bytes())).without("_unique_id").0;
    let keys = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    inner["failure"] = match inner["failure"].take() {
        Value::Array(parts) => json!([parts[0], parts[1].is_string(), parts[2].is_array()]),
        Value::String(text) => {
            let failure: Value = serde_json::from_str(&text).unwrap();
            json!([failure["class"], failure["module"], keys(&failure), keys(&failure["kwargs"])])
        }
        other => other,
    };
    json!({"envelope": reply["oslo.version"], "reply": inner})
}

// One test, since the samples share the names of their reply queues.
#[test]
#[ignore = "needs the samples"]
fn calls_get_the_replies_that_nova_gave() {
    for &(name, only_host, theirs) in CALLS {
        for (ours, theirs) in call(name, only_host, theirs.len()).iter().zip(theirs) {
            assert_includes(&essence(ours), &essence(&sample(theirs).0), theirs);
        }
    }
    let pong = essence(&call(PING, None, 1)[0]);
    assert_eq!(pong["reply"]["result"]["arg"], "hello");
}

#[test]
#[ignore = "needs the samples"]
fn select_offers_what_novas_did_and_a_blob_is_built() {
    let [select, their_plan, their_terminator, build] = SELECT.map(sample);
    let key = format!("build_plan_encryption_key = '{}'", unique_id().repeat(2));
    let child = Zone::with_settings(&key);
    let parent = Zone::with_settings(&format!("{key}\n{}", child.as_child("child")));
    let _workers = (child.worker(), parent.worker());
    child.report([host("below", 96)]);
    parent.report([host("here", 96)]);
    let mut inbox = parent.client.inbox(select.0["_msg_id"].as_str().unwrap());

    parent.cast([&select]);

    let [plan, terminator] = [(); 2].map(|()| unwrapped(&inbox.receive().data));
    assert_includes(&terminator, &their_terminator.0, "terminator");
    let items = plan["result"].as_array().unwrap();
    for theirs in their_plan.0["result"].as_array().unwrap() {
        let is_like = |ours: &Value| theirs.as_object().unwrap().keys().all(|key| ours.get(key).is_some());
        assert!(items.iter().any(is_like), "nothing like {theirs} in {plan}");
    }
    let offer = items.iter().find(|item| item["child_zone"] == "child").unwrap();
    let outcome = parent.ask(&build.clone().spec("blob", offer["blob"].clone()));
    assert_eq!(outcome.result.placements[0].host, "below");
    assert_eq!(
        unwrapped(&child.observed().data)["args"]["injected_files"],
        build.0["args"]["injected_files"]
    );
}

#[test]
#[ignore = "needs the samples"]
fn a_zone_describes_itself_and_its_child_as_novas_did() {
    let [ranges, children] = SURVEYS.map(|name| sample(name).0["result"].take());
    let key = format!("build_plan_encryption_key = '{}'", unique_id().repeat(2));
    let child = Zone::with_settings(&format!("{key}\nzone_capabilities = ['hypervisor=xenserver']"));
    let parent = Zone::with_settings(&format!("{key}\n{}", child.as_child("east")));
    let _workers = (child.worker(), parent.worker());
    child.report([
        host("small", 4).capability("local_gb", 120),
        host("large", 12).capability("local_gb", 640),
    ]);
    let call = |zone: &Zone, method| zone.call(Message::request(method, json!({}))).unwrap();

    assert_includes(&call(&child, "get_zone_capabilities"), &ranges, "ranges");

    let (ours, theirs) = (&call(&parent, "get_zone_list")[0], &children[0]);
    assert!(ours.as_object().unwrap().keys().eq(theirs.as_object().unwrap().keys()), "{ours}");
    assert_eq!((&ours["name"], &ours["is_active"]), (&theirs["name"], &theirs["is_active"]));
    let our_capabilities: Vec<_> = ours["capabilities"].as_str().unwrap().split(", ").collect();
    for capability in theirs["capabilities"].as_str().unwrap().split(", ") {
        assert!(our_capabilities.contains(&capability), "{ours} lacks {capability}");
    }
}
