//! Each generation of caller and driver is understood, and answered in its own form.

use serde_json::{Map, Value, json};

use crate::harness::{
    Caller, Message, Zone, assert_mentions, boot, report, select_hosts, unique_id, unwrapped,
};

/// A `run_instance` of 2011, which has integer ids and no version.
fn boot_2011(instance_id: impl Into<Value>, count: usize) -> Message {
    let flavor = json!({"memory_mb": 1024, "vcpus": 1, "local_gb": 10});
    let args = json!({
        "topic": "compute", "instance_id": instance_id.into(), "availability_zone": null,
        "request_spec": {"instance_type": flavor, "num_instances": count},
    });
    Message::request("run_instance", args).without("_unique_id")
}

fn boot_as(caller: Caller) -> Message {
    if caller == Caller::Nova2011 { boot_2011(fastrand::u32(1..), 1) } else { boot(&[&unique_id()]) }
}

/// Makes a call, and returns all its replies. It checks what every reply must have.
fn replies(zone: &Zone, caller: Caller, request: Message) -> Vec<Value> {
    let queue = unique_id();
    let mut inbox = zone.client.inbox(&queue);
    let request = request.called_by(caller, &queue);
    zone.cast([&request]);
    let mut deliveries = vec![inbox.receive()];
    zone.call(select_hosts(1)).ok(); // Answered later, so any further reply is in by then.
    deliveries.extend(inbox.drain());

    let check = |delivery: lapin::message::Delivery| {
        assert_eq!(delivery.properties.content_type(), &Some("application/json".into()));
        let outer: Value = serde_json::from_slice(&delivery.data).unwrap();
        assert_eq!(outer["oslo.version"] == "2.0", caller == Caller::Oslo, "wrapped if the call was");
        let reply = unwrapped(&delivery.data);
        assert!(reply.get("result").is_some() && reply.get("failure").is_some(), "{reply}");
        assert_eq!(reply["_msg_id"], unwrapped(&request.bytes())["_msg_id"]);
        reply
    };
    deliveries.into_iter().map(check).collect()
}

#[test]
fn old_callers_get_a_result_and_then_an_ending_and_oslo_gets_both_in_one() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 3)]);
    for (caller, count) in [(Caller::Nova2011, 2), (Caller::Nova2013, 2), (Caller::Oslo, 1)] {
        let replies = replies(&zone, caller, boot_as(caller));

        assert_eq!(replies.len(), count, "{caller:?}: {replies:?}");
        assert_eq!(replies[0]["result"]["placements"][0]["host"], "h1", "{caller:?}");
        for (index, reply) in replies.iter().enumerate() {
            assert_eq!(reply["failure"], Value::Null, "{caller:?}");
            assert_eq!(reply["result"].is_null(), index > 0, "{caller:?}");
            assert_eq!(reply["ending"] == true, index == count - 1, "{caller:?}");
        }
    }
}

#[test]
fn each_caller_gets_no_valid_host_in_the_form_that_it_can_raise() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 0)]);
    zone.catch_up();
    for caller in [Caller::Nova2011, Caller::Nova2013, Caller::Oslo] {
        let [reply] = replies(&zone, caller, boot_as(caller)).try_into().expect("one reply");

        assert_eq!((&reply["result"], &reply["ending"]), (&Value::Null, &json!(true)), "{caller:?}");
        let reason = if caller == Caller::Nova2011 {
            let (class, message, _): (String, String, Vec<String>) =
                serde_json::from_value(reply["failure"].clone()).unwrap();
            assert_eq!(class, "NoValidHost");
            message
        } else {
            let failure: Value = serde_json::from_str(reply["failure"].as_str().unwrap()).unwrap();
            assert_eq!([&failure["class"], &failure["module"]], ["NoValidHost", "nova.exception"]);
            failure["kwargs"]["reason"].as_str().unwrap().to_owned()
        };
        assert_mentions(&reason, &["short of RAM"]);
    }
}

#[test]
fn a_2011_cast_has_the_requests_arguments_without_the_topic() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 4)]);

    let one = zone.ask(&boot_2011(42, 1).with("args.admin_password", "hunter2"));
    let three = zone.ask(&boot_2011(Value::Null, 3));

    assert_eq!(one.hosts(), ["h1"]);
    let args = &one.casts[0].body["args"];
    assert_eq!([&args["instance_id"], &args["admin_password"]], [&json!(42), &json!("hunter2")]);
    assert_eq!(args.get("topic"), None);
    assert_eq!(three.hosts(), ["h1"; 3]);
    let ids: std::collections::BTreeSet<_> = three.casts.iter().map(|cast| cast.instance()).collect();
    assert_eq!(ids.len(), 3, "each instance gets an id of its own");
}

#[test]
fn a_cast_names_the_node_only_to_a_host_that_is_new_enough() {
    let (zone, _worker) = Zone::serving("");
    for (host, reports, casts, node) in [("2012", "2.0", "2.0", None), ("2013", "2.4", "2.19", Some("n1"))] {
        zone.report([report(host, 1).with("version", reports).capability("hypervisor_hostname", "n1")]);

        let outcome = zone.ask(&boot(&[host]).with("version", "2.0"));

        assert_eq!(outcome.hosts(), [host]);
        let cast = &outcome.casts[0].body;
        assert_eq!((cast["version"].as_str(), cast["args"]["node"].as_str()), (Some(casts), node));
    }
}

#[test]
fn casts_carry_the_context_and_the_secrets_and_no_other_key_of_the_call() {
    let (zone, _worker) = Zone::with_hosts([report("h1", 2).enveloped()]);
    let files = json!([["/etc/motd", "aGVsbG8="]]);
    let request = boot(&["a", "b"])
        .with("_context_auth_token", "token")
        .with("_context_roles", json!(["member", "réader"]))
        .with("_context_quota_class", Value::Null)
        .with("args.admin_password", "hunter2")
        .with("args.injected_files", files.clone());
    let underscored = |body: &Value| -> Map<_, _> {
        let keys = body.as_object().unwrap().clone().into_iter();
        keys.filter(|(key, _)| key.starts_with('_') && key != "_unique_id").collect()
    };

    let outcome = zone.ask(&request.clone().called_by(Caller::Oslo, &unique_id()));

    assert_eq!(outcome.hosts(), ["h1"; 2]);
    for cast in &outcome.casts {
        assert_eq!(underscored(&cast.body), underscored(&request.0));
        assert_eq!(cast.body["args"]["admin_password"], "hunter2");
        assert_eq!(cast.body["args"]["injected_files"], files);
        assert_ne!(cast.body["_unique_id"], request.0["_unique_id"]);
    }
    assert_ne!(
        outcome.casts[0].body["_unique_id"], outcome.casts[1].body["_unique_id"],
        "nodes drop repeats"
    );
}

/// Checks that a zone's only host has exactly this much room.
#[track_caller]
pub fn assert_room(zone: &Zone, name: &str, memory_mb: u64, disk_gb: u64) {
    zone.catch_up();
    let fits = |memory_mb: u64, disk_gb: u64| {
        zone.call(select_hosts(1).flavor("memory_mb", memory_mb).flavor("root_gb", disk_gb)).is_ok()
    };
    assert!(fits(memory_mb, disk_gb), "{name}: less room than {memory_mb} MB and {disk_gb} GB");
    assert!(!fits(memory_mb + 1, disk_gb), "{name}: more than {memory_mb} MB");
    assert!(!fits(memory_mb, disk_gb + 1), "{name}: more than {disk_gb} GB");
}

#[test]
fn each_drivers_units_give_the_same_room() {
    const MIB: u64 = 1 << 20;
    let cases = [
        // name, the key that tells the driver, units in a MiB of memory, units in a GiB of disk
        ("XenServer", ("host_uuid", "5e1f"), MIB, 1024 * MIB),
        ("bytes, by their size alone", ("host_ip", "192.0.2.1"), MIB, 1024 * MIB),
        ("libvirt", ("hypervisor_type", "QEMU"), 1, 1),
        ("Hyper-V", ("hypervisor_hostname", "hv"), 1, 1),
        ("VMware", ("hypervisor_type", "VMware ESXi"), 1, 1024),
        ("PowerVM", ("hypervisor_type", "powervm"), 1, 1024),
    ];
    for (name, (key, value), mb, gb) in cases {
        let (zone, _worker) = Zone::serving("");
        let capabilities = json!({
            key: value, "host_memory_total": 8192 * mb, "host_memory_free": 3000 * mb,
            "disk_total": 100 * gb, "disk_used": 30 * gb, "disk_available": 70 * gb,
        });

        zone.report([report("h1", 0).with("args.capabilities", capabilities)]);

        assert_room(&zone, name, 3000, 70);
    }
}
