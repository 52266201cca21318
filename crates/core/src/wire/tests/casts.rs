use super::*;
use crate::model::{Retry, Tried};
use crate::wire::{Cast, Forwarder, Limits, Outcome, Place};

pub const CAST: Cast<'static> = Cast {
    assignment: None,
    batch: None,
    parents: &[],
    instance: "vm-2",
    index: 1,
    host: "h1",
    node: None,
    limits: Limits { memory_mb: Some(1024), vcpus: Some(8), disk_gb: None },
    retry: None,
    place: Place { epoch: 1, position: 9 },
    unique_id: 0xab,
};

fn forwarder(body: &Value) -> Forwarder {
    Forwarder::new(body.to_string().as_bytes())
}

fn pair() -> Value {
    boot(&[
        ("args.request_spec.instance_uuids", json!(["vm-1", "vm-2"])),
        ("args.request_spec.instance_properties", json!({"project_id": "p", "launch_index": 5})),
        ("args.filter_properties.scheduler_hints", json!({"a": "b"})),
        ("args.admin_password", json!(SECRET)),
        ("_context_auth_token", json!(SECRET)),
        ("_msg_id", json!("m")),
        ("_unique_id", json!("u")),
    ])
}

#[test]
fn a_generation_b_cast_holds_one_instance_and_the_schedulers_additions() {
    let flavor = json!({"memory_mb": 512});
    let spec = json!({"instance_type": flavor, "instance_uuids": ["vm-2"], "instance_properties": {"project_id": "p", "launch_index": 1}});
    let expected = json!({
        "method": "run_instance", "version": "2.0", "zonecast": {"epoch": 1, "position": 9},
        "_context_auth_token": SECRET, "_unique_id": "000000000000000000000000000000ab",
        "args": {
            "request_spec": spec, "admin_password": SECRET, "injected_files": null,
            "requested_networks": null, "is_first_time": true,
            "instance": {"uuid": "vm-2", "host": "h1", "project_id": "p", "launch_index": 1, "memory_mb": 512},
            "filter_properties": {
                "scheduler_hints": {"a": "b"}, "limits": {"memory_mb": 1024, "vcpu": 8}, "project_id": "p",
                "os_type": null, "instance_type": flavor, "request_spec": spec, "config_options": {},
            },
        },
    });
    let bare = forwarder(&pair()).run_instance(&CAST);
    assert_eq!(decode(&bare), expected);
    assert_eq!(forwarder(&enveloped(&pair())).run_instance(&CAST), bare);
}

#[test]
fn a_cast_comes_back_as_a_reschedule_and_goes_out_again() {
    let tried = |host: &str| Tried { host: host.into(), node: Some("n".into()) };
    let first = Retry { attempts: 1, hosts: vec![tried("h1")] };
    let cast =
        decode(&forwarder(&pair()).run_instance(&Cast { node: Some("n"), retry: Some(&first), ..CAST }));
    assert_eq!((&cast["version"], &cast["args"]["node"]), (&json!("2.19"), &json!("n")));
    let back = changed(cast, &[("args.filter_properties.retry.exc", json!(["boom"]))]);
    assert_eq!(request(&back).retry, first);

    let second = Retry { attempts: 2, hosts: vec![tried("h1"), tried("h2")] };
    let body = forwarder(&back).run_instance(&Cast { index: 0, retry: Some(&second), ..CAST });
    let args = &decode(&body)["args"];
    assert_eq!(args["filter_properties"]["retry"], json!({"num_attempts": 2, "hosts": ["h1", "h2"]}));
    assert_eq!((&args["instance"]["launch_index"], args.get("node")), (&json!(1), None));
    // Parsing drops repeated keys, so printing it again would then be shorter.
    assert_eq!(decode(&body).to_string().len(), body.len());

    let last = decode(&forwarder(&back).run_instance(&CAST));
    assert_eq!(last["args"]["filter_properties"].get("retry"), None);
}

#[test]
fn generation_a_keeps_its_arguments_and_its_integer_id() {
    let spec = |count| json!({"instance_type": {"memory_mb": 1}, "num_instances": count});
    let args =
        json!({"topic": "compute", "instance_id": 42, "request_spec": spec(2), "admin_password": SECRET});
    let forwarder = forwarder(&json!({"method": "run_instance", "args": args, "_context_user": "u"}));
    assert_eq!(
        decode(&forwarder.run_instance(&Cast { instance: "42", ..CAST })),
        json!({
            "method": "run_instance", "_context_user": "u", "zonecast": {"epoch": 1, "position": 9},
            "args": {"instance_id": 42, "request_spec": spec(1), "admin_password": SECRET},
        })
    );
    assert_eq!(decode(&forwarder.run_instance(&CAST))["args"]["instance_id"], "vm-2");

    let outcome = Outcome {
        request_id: "r",
        placements: &[crate::ledger::Remote { instance: "42".into(), host: "h1".into(), path: Vec::new() }],
        unplaced: vec!["vm-2"],
        ..Outcome::default()
    };
    let result = decode(&forwarder.result(&outcome, 1));
    assert_eq!((&result["method"], &result["_context_user"]), (&json!("schedule_result"), &json!("u")));
    assert_eq!(
        result["args"],
        json!({
            "request_id": "r", "reservation_id": null, "placements": [{"instance": 42, "host": "h1"}],
            "unplaced": ["vm-2"], "error": null, "reason": null,
        })
    );
}

#[test]
fn values_are_passed_on_byte_for_byte() {
    let value = r#"[1.10, 123456789012345678901234567890, "\u00e9"]"#;
    let body = boot(&[("args.injected_files", json!("here"))]).to_string().replace(r#""here""#, value);
    let cast = Forwarder::new(format!("\u{feff}{body}").as_bytes()).run_instance(&CAST);
    assert!(str::from_utf8(&cast).unwrap().contains(value));
}
