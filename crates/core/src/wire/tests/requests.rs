use super::*;
use crate::model::{Group, GroupPolicy, RequestKey, Retry, Tried};
use crate::wire::limits::{MAX_DEPTH, MAX_INSTANCES, MAX_QUERY_BYTES, MAX_REQUEST_BYTES};

const FLAVOR: &str = "args.request_spec.instance_type";
const IDS: &str = "args.request_spec.instance_uuids";

fn ids(count: usize) -> Value {
    (0..count).map(|n| format!("{n:036}")).collect()
}

#[test]
fn sizes_follow_the_flavor_its_extra_specs_and_its_root_device() {
    let disks = json!({"memory_mb": 512, "vcpus": 2, "root_gb": 10, "ephemeral_gb": 5, "swap": 1025});
    let volume = |device: Value| json!({"block_device_mapping": [device]});
    let overrides = json!({"resources:VCPU": 0, "resources:MEMORY_MB": "64", "resources:DISK_GB": "1"});
    let cases = [
        // name, flavor, more of the spec, (memory, vCPUs, disk, swap)
        ("memory alone", json!({"memory_mb": 1}), json!({}), (1, 0, 0, 0)),
        ("swap rounds up", disks.clone(), json!({}), (512, 2, 15, 2)),
        ("generation A's disk", json!({"memory_mb": 1, "local_gb": 20}), json!({}), (1, 0, 20, 0)),
        (
            "as typed",
            json!({"memory_mb": " 64", "vcpus": 2.0, "swap": "", "root_gb": null}),
            json!({}),
            (64, 2, 0, 0),
        ),
        ("is_bfv", disks.clone(), json!({"is_bfv": true}), (512, 2, 5, 2)),
        (
            "boot volume",
            disks.clone(),
            volume(json!({"boot_index": 0, "destination_type": "volume"})),
            (512, 2, 5, 2),
        ),
        (
            "old boot volume",
            disks.clone(),
            volume(json!({"device_name": "/dev/vda", "volume_id": 7})),
            (512, 2, 5, 2),
        ),
        ("data volume", disks.clone(), volume(json!({"boot_index": -1, "volume_id": "v"})), (512, 2, 15, 2)),
        (
            "local root",
            disks.clone(),
            volume(json!({"boot_index": 0, "destination_type": "local"})),
            (512, 2, 15, 2),
        ),
        ("overridden", changed(disks, &[("extra_specs", overrides)]), json!({}), (64, 0, 1, 0)),
    ];
    for (name, flavor, spec, expected) in cases {
        let size = request(&boot(&[("args.request_spec", spec), (FLAVOR, flavor)])).size;
        assert_eq!((size.memory_mb, size.vcpus, size.disk_gb, size.swap_gb), expected, "{name}");
        assert!(size.custom.is_empty(), "{name}");
    }
}

#[test]
fn extra_specs_become_text_and_custom_resources() {
    let specs =
        json!({"resources:VGPU": 1, "resources2:VGPU": "2", "resources:CUSTOM_X": 0, "a": true, "b": null});
    let request = request(&boot(&[("args.request_spec.instance_type.extra_specs", specs)]));
    assert_eq!(json!(request.size.custom), json!({"VGPU": 3}));
    assert_eq!(request.flavor.extra_specs.get("a").map(|a| &**a), Some("true"));
    assert!(!request.flavor.extra_specs.contains_key("b"));
}

#[test]
fn image_properties_get_their_current_names_and_spellings() {
    let cases = [
        (
            json!({"architecture": "AMD64", "vm_mode": "hv"}),
            json!({"hw_architecture": "x86_64", "hw_vm_mode": "hvm"}),
        ),
        (json!({"architecture": "arm", "hw_architecture": "i386"}), json!({"hw_architecture": "i686"})),
        (
            json!({"hypervisor_type": "XAPI", "os_type": "Linux"}),
            json!({"img_hv_type": "xen", "os_type": "linux"}),
        ),
        (json!({"os_distro": "Ubuntu", "mappings": [1]}), json!({"os_distro": "Ubuntu", "mappings": "[1]"})),
    ];
    for (given, expected) in cases {
        let image = request(&boot(&[("args.request_spec.image.properties", given)])).image;
        assert_eq!(json!(image.properties), expected);
    }
}

#[test]
fn hints_are_lists_of_text() {
    let cases = [
        (json!({"same_host": "a", "n": 1, "none": null}), json!({"same_host": ["a"], "n": ["1"]})),
        (json!({"different_host": ["a", "b"], "same_host": []}), json!({"different_host": ["a", "b"]})),
        (json!({"query": [">", "$a", 1]}), json!({"query": [r#"[">","$a",1]"#]})),
        (json!({"query": ["[1]"]}), json!({"query": ["[1]"]})),
    ];
    for (given, expected) in cases {
        assert_eq!(
            json!(request(&boot(&[("args.filter_properties.scheduler_hints", given)])).hints),
            expected
        );
    }
}

#[test]
fn a_group_comes_from_its_description_or_from_the_hint() {
    let group = |properties| request(&boot(&[("args.filter_properties", properties)])).group;
    let hinted = Group { id: "g".into(), policy: None, members: vec![], owner: Some("".into()) };
    assert_eq!(group(json!({"scheduler_hints": {"group": "g"}})), Some(hinted));
    let described = json!({"uuid": "g", "policy": "anti-affinity", "rules": {"max_server_per_host": "2"}, "members": ["m"]});
    let policy = Some(GroupPolicy::AntiAffinity { max_server_per_host: 2 });
    assert_eq!(
        group(json!({"instance_group": described})),
        Some(Group { id: "g".into(), policy, members: vec!["m".into()], owner: Some("".into()) })
    );
    assert_eq!(group(json!({"instance_group": {}})), None);
}

#[test]
fn a_retry_lists_names_or_pairs() {
    let retry = json!({"num_attempts": 2, "hosts": ["a", ["b", "n"]], "exc": [SECRET]});
    let hosts =
        vec![Tried { host: "a".into(), node: None }, Tried { host: "b".into(), node: Some("n".into()) }];
    assert_eq!(
        request(&boot(&[("args.filter_properties.retry", retry)])).retry,
        Retry { attempts: 2, hosts }
    );
}

#[test]
fn min_count_defaults_to_all_and_never_exceeds_it() {
    for (given, expected) in [(json!(null), 3), (json!(0), 3), (json!(""), 3), (json!("2"), 2), (json!(9), 3)]
    {
        assert_eq!(
            request(&boot(&[(IDS, ids(3)), ("args.request_spec.min_count", given)])).min_count,
            expected
        );
    }
    assert_eq!(request(&boot(&[(IDS, ids(3)), ("method", json!("select_hosts"))])).min_count, 1);
}

#[test]
fn generation_a_takes_its_ids_from_the_key() {
    let body = boot(&[
        (IDS, json!(null)),
        ("args.request_spec.num_instances", json!(3)),
        ("args.instance_id", json!(42)),
        ("args.availability_zone", json!("east")),
        ("_context_project", json!("p")),
    ]);
    let read = request(&body);
    assert_eq!((read.availability_zone.as_deref(), read.project_id.as_deref()), (Some("east"), Some("p")));
    assert_eq!(&*read.instances[0], "42");
    assert_ne!(read.instances[1], read.instances[2]);
    assert!(uuid::Uuid::parse_str(&read.instances[2]).is_ok());
    assert_eq!(request(&body).instances, read.instances);
    assert_ne!(request(&changed(body, &[("_unique_id", json!("u"))])).instances[1], read.instances[1]);
}

#[test]
fn an_envelope_or_an_editor_changes_nothing() {
    let body = boot(&[]);
    let plain = message(&body);
    assert_eq!((plain.key, plain.has_unique_id), (RequestKey::of(body.to_string().as_bytes()), false));
    assert_eq!(message(&enveloped(&body)), plain);
    assert_eq!(read_request(format!("\u{feff}{body}\r\n").as_bytes()), Ok(plain));
    let unique = message(&boot(&[("_unique_id", json!("u")), ("_context_request_id", json!("req-1"))]));
    assert_eq!(
        (unique.key, unique.has_unique_id, &*unique.request_id),
        (RequestKey::of(b"u"), true, "req-1")
    );
}

#[test]
fn release_and_ping_are_understood() {
    let release = json!({"method": "release_instance", "args": {"instance_uuid": "vm-1"}});
    assert_eq!(
        message(&release).method,
        Method::End(crate::ledger::Cause::Release {
            meant: crate::ledger::Meant::Unnamed,
            instance: "vm-1".into(),
            host: None,
            access: crate::model::Access::Unowned
        })
    );
    let ping = json!({"method": "ping", "namespace": "baseapi", "args": {"arg": [1]}});
    assert_eq!(message(&ping).method, Method::Ping { arg: json!([1]) });
}

#[test]
fn a_bad_field_is_named_and_never_quoted() {
    let cases = [
        ("args", json!(SECRET)),
        ("args.request_spec", json!([SECRET])),
        ("args.request_spec.instance_type", json!([512])),
        ("args.request_spec.instance_type.memory_mb", json!(null)),
        ("args.request_spec.instance_type.memory_mb", json!(SECRET)),
        ("args.request_spec.instance_type.memory_mb", json!(-1)),
        ("args.request_spec.instance_type.vcpus", json!(1.5)),
        ("args.request_spec.instance_type.vcpus", json!("NaN")),
        ("args.request_spec.instance_type.root_gb", json!(1_u64 << 40)),
        ("args.request_spec.instance_type.extra_specs", json!(format!("a, expected {SECRET} at line 1"))),
        ("args.request_spec.instance_type.extra_specs.resources:VGPU", json!(SECRET)),
        ("args.request_spec.instance_properties.project_id", json!(format!("a\n{SECRET}"))),
        ("args.request_spec.blob", json!(SECRET)),
        (IDS, json!(SECRET)),
        (IDS, json!([])),
        (IDS, json!([""])),
        (IDS, json!(["a", "b", "a"])),
        (IDS, ids(MAX_INSTANCES + 1)),
        ("args.filter_properties.retry.hosts", json!([["a", "b", "c"]])),
        ("args.filter_properties.instance_group.policy", json!(SECRET)),
        ("args.filter_properties.scheduler_hints.query", json!("x".repeat(MAX_QUERY_BYTES + 1))),
        ("args.filter_properties.scheduler_hints.query", json!("[".repeat(MAX_DEPTH + 1))),
        ("_reply_q", json!("q".repeat(256))),
    ];
    for (field, value) in cases {
        // A blob is bad only in a batch.
        let body = boot(&[(IDS, ids(2)), (field, value)]);
        for body in [enveloped(&body), body] {
            let refused = unreadable(&body);
            assert!(refused.cause.starts_with(field), "{field}: {refused}");
            assert!(!format!("{refused:?}").contains(SECRET), "{field}: {refused}");
        }
    }
}

#[test]
fn a_senders_text_in_a_cause_is_short_and_on_one_line() {
    let key = format!("resources:\n{}", "x".repeat(10_000));
    let cause = unreadable(&boot(&[("args.request_spec.instance_type.extra_specs", json!({key: 1}))])).cause;
    assert!(cause.len() < 200 && !cause.contains('\n'), "{cause}");
}

#[test]
fn what_is_not_a_message_is_unreadable() {
    for body in [&b""[..], b"null", b"[]", b"{}", b"{\"method\":", b"\xff", b"{} {}"] {
        assert!(read_request(body).is_err(), "{body:?}");
    }
}

#[test]
fn limits_hold_on_both_sides() {
    let padded = |bytes: usize| ("args.admin_password", json!("[".repeat(bytes)));
    let cases = [
        // within, beyond, cause
        (vec![padded(MAX_REQUEST_BYTES - 500)], vec![padded(MAX_REQUEST_BYTES)], "too large"),
        (vec![("x", nested(MAX_DEPTH - 1))], vec![("x", nested(MAX_DEPTH))], "too deep"),
        (
            vec![(IDS, ids(MAX_INSTANCES)), padded(10_000)],
            vec![(IDS, ids(MAX_INSTANCES)), padded(20_000)],
            "smaller batches",
        ),
    ];
    for (within, beyond, cause) in cases {
        for dress in [Value::clone, enveloped] {
            assert_eq!(request(&dress(&boot(&within))).size.memory_mb, 512, "{cause}");
            assert!(unreadable(&dress(&boot(&beyond))).cause.contains(cause), "{cause}");
        }
    }
}

#[test]
fn the_caller_of_an_unreadable_call_is_told_why() {
    let cases = [
        (vec![("method", json!("dance")), ("args", json!(1))], "NoSuchMethod", "dance"),
        (vec![("method", json!("update_service_capabilities"))], "NoSuchMethod", "fanout"),
        (vec![("version", json!("4.5")), ("args", json!(1))], "UnsupportedVersion", "4.5"),
        (vec![("namespace", json!("other"))], "UnsupportedVersion", "namespace"),
        (vec![(IDS, ids(2)), ("args.request_spec.blob", json!("x"))], "InvalidBlob", "blob"),
        (vec![(FLAVOR, json!(1))], "InvalidRequest", FLAVOR),
        (vec![("x", nested(200))], "InvalidRequest", "too deep"),
        (vec![("x", json!("x".repeat(MAX_REQUEST_BYTES)))], "InvalidRequest", "too large"),
    ];
    for (changes, class, cause) in cases {
        let body = changed(boot(&changes), &[("_msg_id", json!("m")), ("_context_request_id", json!("r"))]);
        for body in [enveloped(&body), body] {
            let refused = unreadable(&body);
            assert_eq!(
                (&*refused.failure.class.to_string(), refused.request_id.as_deref()),
                (class, Some("r"))
            );
            assert!(refused.cause.contains(cause), "{refused}");
            assert_eq!(&**refused.caller.unwrap().queue(), "m");
        }
    }
}
