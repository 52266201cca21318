//! The journals and snapshots in `tests/fixtures`: a pair for each format, as its release wrote them.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::*;
use zonecast_core::ledger::fit::Condition;
use zonecast_core::ledger::{
    About, Account, Answered, Carryover, Cause, ClaimRef, Decision, Delegation, DeliveryNote, FORMAT,
    Fencing, Handover, Header, HostId, Intent, LeaseEviction, MirrorOp, MirroredNode, MoveStep, NodeUpdates,
    Peers, Placement, Precondition, Record, Remote, Settlement,
};
use zonecast_core::model::{
    ErrorClass, InstanceSpec, LabelsRef, Mirrored, Profile, RequestKey, Resources, Status,
};

const DRIFT: &str = "the stored format has changed: raise FORMAT, and see tests/fixtures/README.md";

fn folder(format: u32) -> PathBuf {
    format!("{}/../../tests/fixtures/format-{format}", env!("CARGO_MANIFEST_DIR")).into()
}

fn stored_journal(format: u32) -> Vec<Entry> {
    let entry = |(offset, line): (u64, &str)| {
        let (kind, body) = line.split_once(' ').unwrap();
        let origin = if kind == "report" { Origin::Fanout } else { Origin::Worker };
        Entry { offset, origin, stamp_s: None, body: body.to_owned().into() }
    };
    (0..).zip(fs::read_to_string(folder(format).join("journal")).expect(DRIFT).lines()).map(entry).collect()
}

fn stored_snapshot(format: u32) -> Vec<u8> {
    fs::read(folder(format).join("snapshot")).expect(DRIFT)
}

/// A new worker that has read a stored journal.
fn replay(format: u32) -> Worker {
    let policy = Policy::new(&Settings::default(), &Registry::default()).unwrap();
    let mut worker = Worker::new(u64::MAX, "scheduler", Rules::default(), policy);
    let entries = stored_journal(format).into_iter().map(Input::Journal);
    for input in [Input::Connected, Input::Snapshot(None), Input::Archive(Archive::default())]
        .into_iter()
        .chain(entries)
    {
        worker.handle(input, Duration::ZERO);
    }
    worker
}

fn key(unique_id: &str) -> RequestKey {
    RequestKey::of(unique_id.as_bytes())
}

/// Its `_unique_id` is the instance's name.
fn boot(instance: &str, memory_mb: i64, filter_properties: Value) -> Value {
    let request = with(run_instance(&[instance], memory_mb), "_unique_id", json!(instance));
    with(filtered(request, filter_properties), "_context_user_id", json!("owner"))
}

/// No one policy asks for them all.
fn conditions_that_hold_once() -> Vec<Condition> {
    vec![
        Condition::InstancesBelow(10),
        Condition::SizedInstancesBelow(10),
        Condition::IoOpsBelow(10),
        Condition::PeersBelow(1),
        Condition::WithPeers,
        Condition::Apart,
        Condition::Ratio(Resource::Ram, 0.5),
        Condition::UseAtMost(Resource::Ram, 5000),
        Condition::GrownDisk { wanted_mb: 1024, ratio: 1.5 },
        Condition::Given(Precondition::PeersAtMost(Peers::default())),
        Condition::Given(Precondition::Homes(vec!["absent".into()], Peers::default())),
        Condition::Given(Precondition::ProjectWithin("absent".into(), vec![HostId::from_index(0)])),
    ]
}

fn claim(instance: &str, memory_mb: i64, conditions: Vec<Condition>) -> Op {
    let size = Resources { memory_mb, ..Resources::default() };
    let placement = Placement { instance: instance.into(), host: "big".into(), conditions, ..<_>::default() };
    Op::Decide(Box::new(Decision {
        request: key(instance),
        topic: "compute".into(),
        spec: Arc::new(InstanceSpec { size, ..InstanceSpec::default() }),
        apart_from: vec!["b".into()],
        attempt: 1,
        placements: vec![placement],
        ..Decision::default()
    }))
}

/// Has the child `east` hold an instance, and then build it.
fn hand_over(cloud: &mut Cloud, instance: &str) {
    let (request, zone) = (key(instance), Name::from("east"));
    let handovers =
        vec![Handover { zone: zone.clone(), instances: vec![instance.into()], min_count: 1, evicts: false }];
    let delegation = Some(Box::new(Delegation { handovers, holds: true, ..Delegation::default() }));
    let decision = Decision { request, topic: "compute".into(), attempt: 1, delegation, ..<_>::default() };
    append(cloud, Op::Decide(Box::new(decision)));
    let position = cloud.workers[0].ledger().outcome(request).unwrap().position;
    let answer = |is_held| {
        let placements = vec![Remote { instance: instance.into(), host: "east1".into(), path: Vec::new() }];
        let account = Account { is_held, placements, hand_back: None };
        Op::Answered(Box::new(Answered { request, zone: zone.clone(), position, account }))
    };
    append(cloud, answer(true));
    append(cloud, Op::Settle { request, follows: Some(position), how: Settlement::Commit });
    append(cloud, answer(false));
}

fn append(cloud: &mut Cloud, mut op: Op) {
    if let Op::Decide(decision) = &mut op {
        decision.regrouped_at = cloud.workers[0].ledger().regrouped_at();
    }
    let (number, after) = (cloud.journal.len() as u64, cloud.workers[0].ledger().position());
    let record =
        Record { format: FORMAT, worker: 99, number, after, archived: 0, begins: None, ops: vec![op] };
    cloud.append(Origin::Worker, serde_json::to_vec(&record).unwrap().into());
    cloud.wait(1);
}

/// Boots a guest that has every part of an assignment, on a host that it fills.
fn boot_pinned(cloud: &mut Cloud) {
    let pages = json!([{"size_kb": 4, "total": 0}, {"size_kb": 2048, "total": 32}]);
    let cell =
        json!({"id": 0, "socket": 0, "cpuset": [0], "pcpuset": [1, 2], "memory": 64, "mempages": pages});
    let pool = json!({"vendor_id": "10de", "product_id": "20b5", "address": "a", "numa_node": 0, "count": 1, "tag": "x"});
    let report = json!({"memory_mb": 64, "numa_topology": {"cells": [cell]}, "pci_device_pools": [pool]});
    cloud.describe("compute", "cells", report);
    cloud.settle();
    let mut request = boot("pinned", 64, json!({"force_hosts": ["cells"]}));
    let extra_specs = json!({
        "hw:cpu_policy": "mixed", "hw:cpu_realtime": "yes", "hw:cpu_realtime_mask": "^0", "hw:mem_page_size": "large",
        "hw:emulator_threads_policy": "isolate", "pci_passthrough:alias": "gpu:1",
    });
    request["args"]["request_spec"]["instance_type"] =
        json!({"memory_mb": 64, "vcpus": 2, "extra_specs": extra_specs});
    assert_eq!(cloud.ask(&request, false)["reason"], json!(null));
}

/// Does each thing that a worker does under Nova, on a node of its own.
fn mirror_a_node(cloud: &mut Cloud) {
    let mirror = |cloud: &mut Cloud, op| append(cloud, Op::Mirror(Box::new(op)));
    let node = Mirrored { uuid: "uuid".into(), cell: "cell".into(), service_version: Some(74) };
    let mut profile = Profile::default();
    profile.mirrored = Some(node.into());
    let (host, node, arrived) = ("nova".into(), "nova.node".into(), vec!["server".into()]);
    let nodes = vec![MirroredNode { host, node, profile, arrived, ..MirroredNode::default() }];
    let read_at = cloud.workers[0].ledger().position();
    let updates = NodeUpdates { read_at, platforms: vec![Arc::default()], nodes, ..NodeUpdates::default() };
    mirror(cloud, MirrorOp::Nodes(updates));
    mirror(cloud, MirrorOp::Aggregates(vec![("gone".into(), None)]));
    append(cloud, claim("withdrawn", 512, Vec::new()));
    let request = key("withdrawn");
    let position = cloud.workers[0].ledger().outcome(request).unwrap().position;
    mirror(cloud, MirrorOp::Allocated { request, position, selections: "[]".into() });
    let claims = vec![ClaimRef { instance: "withdrawn".into(), position: Some(position) }];
    mirror(cloud, MirrorOp::Withdraw { request, claims, is_abandoned: true });
}

/// Leaves one request in the queue, and has another leave it.
fn queue_two(cloud: &mut Cloud) {
    for instance in ["patient", "cancelled"] {
        let request = boot(instance, 16384, json!({"force_hosts": ["big"], "zonecast_queue": 600}));
        assert_eq!(cloud.ask(&request, false)["waiting"], json!([instance]));
    }
    cloud.serve(0, &admin("delete", json!({"instance_uuid": "cancelled"})), false);
    cloud.wait(2);
}

/// Fills a new host with two spot instances, and has one evicted for an instance and the other for leases.
fn evict_two(cloud: &mut Cloud, host: &str) {
    let [first, second, ordinary] = ["first", "second", "ordinary"].map(|it| format!("{it} on {host}"));
    cloud.report(host, 128);
    cloud.settle();
    for (instance, priority) in [(&first, -1), (&second, 0)] {
        let terms = json!({
            "force_hosts": [host], "zonecast_preemptible": true, "zonecast_priority": priority, "zonecast_queue": 60,
        });
        assert_eq!(cloud.ask(&boot(instance, 64, terms), false)["reason"], json!(null));
    }
    cloud.serve(0, &boot(&ordinary, 64, json!({"force_hosts": [host]})), false);
    let ledger = cloud.workers[0].ledger();
    let (host, planned_at) = (ledger.hosts_named(host)[0], ledger.position());
    append(cloud, Op::Evict(Box::new(LeaseEviction { host, victims: vec![second.into()], planned_at })));
    append(cloud, Op::Unclaim { request: key(&ordinary), follows: planned_at });
}

/// A zone to which everything has happened once.
fn eventful_zone() -> Cloud {
    let alias = json!({"name": "gpu", "vendor_id": "10de", "product_id": "20b5"});
    let hosts = [("big", 16384), ("small", 8192), ("unplugged", 65536)];
    let mut cloud = Cloud::new(2, &hosts).under(json!({"pci": {"alias": [alias]}}));
    let only = |host| json!({"force_hosts": [host]});
    cloud.without_queue = vec!["unplugged"];
    cloud.describe("volume", "store", json!({"total_capacity_gb": 100, "free_capacity_gb": 100}));

    let group = json!({"uuid": "g", "policy": "anti-affinity"});
    let first = boot("a", 4096, json!({"ignore_hosts": ["unplugged"], "instance_group": group}));
    cloud.ask(&first, false);
    cloud.ask(&first, true);
    cloud.ask(&boot("b", 2048, json!({"ignore_hosts": ["big"]})), false);
    cloud.ask(&boot("huge", 1 << 20, json!({})), false);
    cloud.ask(&boot("failed", 1024, json!({"force_hosts": ["unplugged"]})), false);
    cloud.ask(&boot("released", 1024, only("big")), false);
    cloud.wait(1);
    cloud.deliver(1, &admin("release_instance", json!({"instance_uuid": "released"})), false);
    cloud.ask(&boot("deleted", 1024, only("big")), false);
    cloud.ask(&admin("delete", json!({"instance_uuid": "deleted"})), false);
    let done =
        json!({"instance_uuid": "deleted", "host": "big", "position": cloud.workers[0].ledger().position()});
    cloud.deliver(1, &admin("instance_deleted", done), false);
    cloud.deliver(1, &admin("host_down", json!({"host": "unplugged"})), false);
    cloud.deliver(1, &admin("disable_hosts", json!({"hosts": ["unplugged"], "reason": "no power"})), false);
    cloud.serve(1, &admin("create_aggregate", json!({"name": "r1", "hosts": ["big"]})), false);
    cloud.ask(&admin("start_instance", json!({"topic": "compute", "instance_id": "b"})), false);
    let position = cloud.workers[0].ledger().position();
    let failure = json!({"class": "driver_error", "message": "no luck"});
    let ended = json!({"instance_uuid": "b", "host": "small", "action": "start", "position": position, "failure": failure});
    cloud.serve(1, &call("action_ended", ended), false);
    cloud.ask(&admin("create_volume", json!({"topic": "volume", "volume_id": 1})), false);
    let resize = json!({"instance": {"uuid": "a"}, "instance_type": {"memory_mb": 5000}});
    cloud.ask(&with(admin("prep_resize", resize), "version", json!("2.0")), false);
    append(&mut cloud, claim("fussy", 512, conditions_that_hold_once()));
    append(&mut cloud, claim("loser", 512, conditions_that_hold_once()));
    append(&mut cloud, claim("loser", 512, vec![Condition::Alike]));
    append(&mut cloud, claim("loser", 512, vec![Condition::ExactlyFree(Resource::Ram, 512)]));
    boot_pinned(&mut cloud);
    hand_over(&mut cloud, "emigrant");
    append(&mut cloud, Op::Relay { request: key("relayed"), follows: None, zone: "east".into() });
    append(&mut cloud, Op::Move { instance: "a".into(), position: 0, step: MoveStep::Miss });
    cloud.serve(0, &admin("cancel_move", json!({"instance_uuid": "a"})), false);
    let lease = |name, start| {
        let spec = json!({"instance_type": {"memory_mb": 256}, "instance_uuids": [name]});
        let lease = json!({"name": name, "start": start, "duration": 3600});
        admin("create_lease", json!({"lease": lease, "request_spec": spec, "filter_properties": only("big")}))
    };
    cloud.deliver(0, &lease("running", "now"), false);
    cloud.deliver(1, &lease("booked", "1970-01-02T00:00:00Z"), false);
    evict_two(&mut cloud, "spot");
    queue_two(&mut cloud);
    cloud.wait(1);
    cloud.replace(1, Rules { snapshot_entries: 1, ..Rules::default() });
    cloud.wait(2);

    let mut other = Cloud::new(1, &[("far", 4096)]);
    let imported = boot("imported", 2048, json!({}));
    other.ask(&in_spec(imported, "instance_properties", json!({"hostname": "web"})), false);
    evict_two(&mut other, "far spot");
    // Its leader has yet to publish this.
    other.report("farther", 1024);
    other.read_journal();
    cloud.import(7, other.workers[0].ledger().clone());
    cloud.wait(4);

    cloud.report("big", 16384);
    let listed = json!([{"uuid": "b", "state": "active", "fixed_ips": ["10.0.0.2"]}, {"uuid": "stranger", "memory_mb": 100}]);
    cloud.list("small", 8192, listed);
    cloud.ask(&boot("c", 1024, only("big")), false);
    let again = boot("c", 1024, json!({"retry": {"num_attempts": 1, "hosts": ["big"]}}));
    cloud.ask(&with(again, "_unique_id", json!("c again")), false);
    let (platform, report) = Default::default();
    let late = Carryover::Report { topic: "compute".into(), host: "big".into(), platform, report };
    append(&mut cloud, Op::Carryover(Box::new(late)));
    mirror_a_node(&mut cloud);
    append(&mut cloud, Op::Fence(Box::new(Fencing { host: "unplugged".into(), heard_at: 0, failure: None })));
    append(&mut cloud, Op::Redelivery(key("poison"), DeliveryNote::Tried));
    let (worker, about) = (cloud.workers[0].id(), About { machine: "ctl".into(), version: "0.1.0".into() });
    append(&mut cloud, Op::Register { worker, about: Some(about) });
    // The digest of one tick is checked by the next.
    cloud.wait(2);
    cloud
}

#[track_caller]
fn assert_is_the_eventful_zone(ledger: &Ledger) {
    let account = |name| {
        let host = ledger.view().host(ledger.hosts_named(name)[0]);
        (host.used(&Resource::Ram), host.room(&Resource::Ram), host.host.closed, host.host.penalty)
    };
    assert_eq!(account("big"), (4096 + 512 + 256, Some(11_520), false, 1));
    assert_eq!(account("small"), (2048 + 5000 + 100 + 1024, Some(20), false, 0));
    assert_eq!(account("far"), (2048, Some(2048), true, 0));
    assert_eq!(account("unplugged"), (0, Some(65_536), true, 0));

    let outcome = |unique_id| {
        let outcome = ledger.outcome(key(unique_id))?;
        let placed = outcome.slots.first().map(|slot| (&*ledger.host(slot.host).name, slot.attempt));
        let is_short =
            outcome.refused.as_ref().is_some_and(|refused| refused.error == ErrorClass::NoValidHost);
        placed.or(is_short.then_some(("NoValidHost", 0)))
    };
    let outcomes = [
        ("a", Some(("big", 1))),
        ("b", Some(("small", 2))),
        ("huge", Some(("NoValidHost", 0))),
        ("released", Some(("big", 1))),
        ("fussy", Some(("big", 1))),
        ("loser", None),
        ("imported", Some(("far", 1))),
        ("c again", Some(("small", 2))),
    ];
    assert_eq!(outcomes.map(|(unique_id, _)| (unique_id, outcome(unique_id))), outcomes);
    assert_eq!((ledger.epoch(), ledger.redelivery_count(key("poison")).trials), (1, 1));
    let b = ledger.host(ledger.hosts_named("small")[0]).guest("b").unwrap();
    assert_eq!(LabelsRef::of(b.labels.as_ref()).user, Some("owner"));
    assert_eq!(b.status, Status::new(Some("active"), [[10, 0, 0, 2].into()]));
    assert_eq!(ledger.host(ledger.hosts_named("unplugged")[0]).disabled_for.as_deref(), Some("no power"));
    assert!(ledger.aggregate("r1").is_some_and(|it| it.hosts.contains("big")));
    assert_eq!((ledger.leases().live().count(), ledger.lease_of("running").is_some()), (2, true));
    assert!(ledger.is_moving("a") && ledger.group_policy(&group_key("g")).is_some());
    assert!(ledger.whereabouts("emigrant").is_some_and(|it| &*it.zone == "east" && !it.is_under_way()));
}

#[test]
#[ignore = "it writes the fixtures of the present format"]
fn write_the_stored_pair() {
    let (cloud, folder) = (eventful_zone(), folder(FORMAT));
    let ledger = cloud.workers[0].ledger();
    assert_is_the_eventful_zone(ledger);
    let line = |entry: &Entry| {
        let kind = if entry.origin == Origin::Fanout { "report " } else { "record " };
        [kind.as_bytes(), &entry.body, b"\n"].concat()
    };
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("journal"), cloud.journal.iter().flat_map(line).collect::<Vec<_>>()).unwrap();
    fs::write(folder.join("snapshot"), ledger.snapshot(Anchor::default())).unwrap();
}

#[test]
fn the_journal_and_the_snapshot_of_every_format_give_the_same_zone() {
    for format in 1..=FORMAT {
        let worker = replay(format);
        let Stats { disagreements, bad_reports, .. } = worker.stats();
        assert_eq!((worker.fault(), disagreements, bad_reports), (None, 0, 0), "{DRIFT}");
        assert_is_the_eventful_zone(worker.ledger());
        let loaded = Ledger::load(&stored_snapshot(format)).expect(DRIFT);
        assert_is_the_eventful_zone(&loaded);
        // Format 1 had no cells.
        for ledger in [worker.ledger(), &loaded].into_iter().filter(|_| format > 1) {
            let vacancy = ledger.view().host(ledger.hosts_named("cells")[0]).vacancy();
            assert_eq!((vacancy.free_dedicated_cpus(), vacancy.free_devices_for(None)), (0, 0));
            assert!(ledger.guest_on("server", "nova").is_some());
            assert!(ledger.waiting_for("patient").is_some() && ledger.wait_queue().instance_count() == 1);
            assert_eq!(ledger.evictions().iter().count(), 4);
        }
    }
}

#[test]
fn the_present_format_is_written_as_it_was_stored() {
    for entry in stored_journal(FORMAT).iter().filter(|entry| entry.origin == Origin::Worker) {
        let record: Record = serde_json::from_slice(&entry.body).expect(DRIFT);
        assert_eq!(serde_json::to_string(&record).unwrap(), str::from_utf8(&entry.body).unwrap(), "{DRIFT}");
    }
    // A compressor may change its mind, and that is no change of format.
    let unpacked = |snapshot: &[u8]| {
        let ((header, body), mut json) = (Header::split(snapshot).unwrap(), String::new());
        lz4_flex::frame::FrameDecoder::new(body).read_to_string(&mut json).unwrap();
        (header, json)
    };
    let stored = stored_snapshot(FORMAT);
    for ledger in [replay(FORMAT).ledger(), &Ledger::load(&stored).expect(DRIFT)] {
        assert_eq!(unpacked(&ledger.snapshot(Anchor::default())), unpacked(&stored), "{DRIFT}");
    }
}

/// The stored names of an enum's variants, which serde lists when it meets an unknown one.
fn variants<T: DeserializeOwned>() -> Vec<String> {
    let error = serde_json::from_str::<T>("\"\"").err().unwrap().to_string();
    let names: Vec<_> = error.split('`').skip(3).step_by(2).map(str::to_owned).collect();
    assert!(names.len() > 1, "{error}");
    names
}

#[test]
fn the_stored_journal_has_every_kind_of_operation() {
    let journal = fs::read_to_string(folder(FORMAT).join("journal")).expect(DRIFT);
    let kinds = [
        ("", variants::<Op>()),
        ("", variants::<Condition>()),
        ("", variants::<DeliveryNote>()),
        ("\"mirror\":{", variants::<MirrorOp>()),
        ("\"cause\":{", variants::<Cause>()),
        ("\"bequest\":{", variants::<Carryover>()),
        // The first is the default, which is not written.
        ("\"intent\":", variants::<Intent>().split_off(1)),
    ];
    for (before, names) in kinds {
        for name in names {
            assert!(journal.contains(&format!("{before}\"{name}\"")), "no `{name}`; {DRIFT}");
        }
    }
}
