//! `zonecast node`, with the simulated driver.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::harness::{
    Message, Process, Proxy, SLOT_MB, Zone, assert_mentions, boot, unique_id, wait_for, wait_until,
};
use crate::moves::resize;

/// Hosts' queues are shared by the whole broker, so each test has its own names.
pub fn host(label: &str) -> String {
    format!("{label}-{}", &unique_id()[..8])
}

/// `options` are those of `[simulated]`, in upper case.
pub fn spawn(zone: &Zone, host: &str, state: &Path, options: &[(&str, &str)]) -> Process {
    let mut command = zone.command(&["node", "--driver", "simulated", "--host", host]);
    command.envs(options.iter().map(|(name, value)| (format!("ZONECAST_SIMULATED__{name}"), value)));
    Process::spawn(command.arg("--state-dir").arg(state))
}

pub fn ready(mut node: Process) -> Process {
    node.logged(&["INFO", "ready"]);
    node
}

/// The record of an instance, or null.
fn record(zone: &Zone, instance: &str) -> Value {
    let get = Message::request("get", json!({"instance_uuid": instance})).with("_context_is_admin", true);
    zone.call(get).map_or(Value::Null, |mut reply| reply["server"].take())
}

#[track_caller]
fn wait_for_state(zone: &Zone, instance: &str, host: &str, state: &str) -> Value {
    wait_for(&format!("{instance} to be {state} on {host}"), || {
        Some(record(zone, instance)).filter(|record| record["host"] == host && record["state"] == state)
    })
}

fn command(zone: &Zone, method: &str, instance: &str) {
    zone.call(Message::request(method, json!({"instance_uuid": instance}))).unwrap();
}

fn boot_on(zone: &Zone, instance: &str, host: &str) {
    zone.call(boot(&[instance]).with("args.filter_properties.force_hosts", host)).unwrap();
}

fn used_slots(zone: &Zone, host: &str) -> usize {
    resource(zone, host, "memory_mb_used") / SLOT_MB
}

/// One of the figures that `show_host_resources` gives for a host.
pub fn resource(zone: &Zone, host: &str, key: &str) -> usize {
    let shown = zone.call(Message::request("show_host_resources", json!({"host": host}))).unwrap();
    shown["resource"][key].as_u64().unwrap() as usize
}

/// The state of a guest as the simulated hypervisor has it, or null.
pub fn truth(state: &Path, host: &str, instance: &str) -> Value {
    let guests = fs::read(state.join(format!("{host}.simulated"))).unwrap_or(b"{}".into());
    serde_json::from_slice::<Value>(&guests).unwrap()[instance]["state"].take()
}

#[test]
fn a_simulated_host_gives_each_page_cpu_and_device_once_and_remembers_to_whom() {
    let zone = Zone::with_settings(
        "reserved_huge_pages = 'node:1,size:1GB,count:1'\n\
         [simulated]\nvcpus = 8\ncells = 2\nhuge_pages_1gb = 2\npci_devices = ['10de:20b5:2', '8086:1572']\n\
         [compute]\ncpu_shared_set = '0,4'\ncpu_dedicated_set = '1-7,^4'\n\
         [pci]\nalias = { name = 'gpu', vendor_id = '10de', product_id = '20b5' }\ndevice_spec = { vendor_id = '10de' }",
    );
    let (state, h1) = (tempdir().unwrap(), host("h1"));
    let (_worker, node) = (zone.worker(), ready(spawn(&zone, &h1, state.path(), &[])));
    let specs = "--memory 1G --spec hw:cpu_policy=dedicated --spec hw:mem_page_size=1GB";
    let boot =
        |code, name: &str, more: &str| zone.says(code, format!("boot {name} {specs} {more}").trim_end());
    for name in ["a", "b"] {
        boot(0, name, "--vcpus 2 --spec pci_passthrough:alias=gpu:1");
    }
    let guests: Value =
        serde_json::from_slice(&fs::read(state.path().join(format!("{h1}.simulated"))).unwrap()).unwrap();
    let held = |guest: &Value| {
        format!("{} {}", guest["pci_addresses"][0], guest["assignment"]["numa"][0]["pinning"])
    };
    let mut held = Vec::from_iter(guests.as_object().unwrap().values().map(held));
    held.sort();
    assert_eq!(held, [r#""0000:01:00.0" {"0":2,"1":3}"#, r#""0000:02:00.0" {"0":6,"1":7}"#]);

    // An agent that has lost its own state learns it all from the hypervisor.
    drop(node);
    fs::remove_file(state.path().join(format!("{h1}.json"))).unwrap();
    let _node = ready(spawn(&zone, &h1, state.path(), &[]));
    assert_mentions(&boot(3, "c", "--spec pci_passthrough:alias=gpu:1"), &["gpu"]);
    assert_mentions(&boot(3, "d", "--vcpus 2"), &["dedicated CPUs"]);
    boot(0, "e", "");
    assert_mentions(&boot(3, "f", ""), &["pages"]);

    let variable = "ZONECAST_COMPUTE__CPU_SHARED_SET";
    let mut command = zone.command(&["node", "--driver", "simulated", "--host", &host("h2")]);
    Process::spawn(command.env(variable, "8")).ends(2, &[variable, "the host's CPUs are 0-7"]);
}

#[test]
fn a_guest_is_built_obeys_commands_outlives_its_agent_and_is_deleted() {
    let (zone, state, h1) = (Zone::new(), tempdir().unwrap(), host("h1"));
    let _worker = zone.worker();
    let slow = ready(spawn(&zone, &h1, state.path(), &[("BUILD_TIME", "3600")]));
    assert_mentions(&spawn(&zone, &h1, state.path(), &[]).fails(), &["another agent is using"]);
    zone.call(boot(&["vm"]).with("args.admin_password", "hunter2")).unwrap();
    wait_for_state(&zone, "vm", &h1, "building");

    drop(slow);
    let mut node = ready(spawn(&zone, &h1, state.path(), &[]));
    wait_for_state(&zone, "vm", &h1, "active");
    let stored = fs::read_to_string(state.path().join(format!("{h1}.json"))).unwrap();
    assert!(stored.contains("vm") && !stored.contains("hunter2") && !node.log().contains("hunter2"));
    command(&zone, "stop", "vm");
    wait_for_state(&zone, "vm", &h1, "stopped");

    node.terminate();
    assert_eq!(zone.call(boot(&["late"])).unwrap_err()["class"], "NoValidHost", "it said goodbye");
    let _node = ready(spawn(&zone, &h1, state.path(), &[]));
    assert_eq!((&record(&zone, "vm")["state"], used_slots(&zone, &h1)), (&json!("stopped"), 1));
    command(&zone, "delete", "vm");
    wait_until("its room to be free", || record(&zone, "vm").is_null() && used_slots(&zone, &h1) == 0);
    assert_eq!(truth(state.path(), &h1, "vm"), Value::Null);
}

#[test]
fn a_failed_build_goes_to_another_host() {
    let (zone, states) = (Zone::new(), [tempdir().unwrap(), tempdir().unwrap()]);
    let (roomy, small, _worker) = (host("roomy"), host("small"), zone.worker());
    let nodes = [
        spawn(&zone, &roomy, states[0].path(), &[("FAILURE_RATE", "1")]),
        spawn(&zone, &small, states[1].path(), &[("MEMORY_MB", "2048")]),
    ];
    let _nodes = nodes.map(ready);

    assert_eq!(zone.call(boot(&["vm"])).unwrap()["placements"][0]["host"], roomy);

    wait_for_state(&zone, "vm", &small, "active");
    wait_until("the first host to be empty", || used_slots(&zone, &roomy) == 0);
}

#[test]
fn a_host_that_returns_runs_nothing_that_was_placed_elsewhere_meanwhile() {
    let (zone, states, link) = (Zone::new(), [tempdir().unwrap(), tempdir().unwrap()], Proxy::start());
    let (dead, spare, _worker) = (host("dead"), host("spare"), zone.worker());
    let mut cut_off = zone.command_via(link.url(), &["node", "--driver", "simulated", "--host", &dead]);
    cut_off.arg("--state-dir").arg(states[0].path());
    let _nodes = [Process::spawn(&mut cut_off), spawn(&zone, &spare, states[1].path(), &[])].map(ready);
    for instance in ["rebuilt", "forgotten"] {
        boot_on(&zone, instance, &dead);
        wait_for_state(&zone, instance, &dead, "active");
    }

    link.cut();
    boot_on(&zone, "queued", &dead);
    assert_eq!(zone.operate(&["host", "down", &dead, "--timeout=90"]).0, Some(0));
    zone.call(boot(&["rebuilt", "queued"])).unwrap();
    link.mend();

    wait_for_state(&zone, "forgotten", &dead, "active");
    wait_until("the double to stop", || truth(states[0].path(), &dead, "rebuilt") == "stopped");
    wait_for_state(&zone, "queued", &spare, "active");
    // The double's memory counts until a report says that it is off.
    wait_until("only the forgotten guest to count", || used_slots(&zone, &dead) == 1);
    assert_eq!(truth(states[0].path(), &dead, "queued"), Value::Null);
}

#[test]
fn a_guest_moves_live_or_with_a_new_size_and_stays_if_that_fails() {
    let zone = Zone::with_settings("allow_resize_to_same_host = false");
    let states = [tempdir().unwrap(), tempdir().unwrap()];
    let (good, stuck, _worker) = (host("good"), host("stuck"), zone.worker());
    let nodes = [spawn(&zone, &good, states[0].path(), &[]), spawn(&zone, &stuck, states[1].path(), &[])];
    let [_good, mut stuck_node] = nodes.map(ready);
    let migrate = |id: &str| Message::request("live_migration", json!({"instance": {"uuid": id}}));
    for instance in ["live", "cold"] {
        boot_on(&zone, instance, &good);
    }

    zone.call(migrate("live")).unwrap();
    zone.call(resize("cold", 4)).unwrap();
    wait_for_state(&zone, "live", &stuck, "active");
    assert_eq!(wait_for_state(&zone, "cold", &stuck, "active")["size"]["memory_mb"], 4 * SLOT_MB);
    wait_until("the source to be empty", || used_slots(&zone, &good) == 0);
    wait_until("the resize to end", || record(&zone, "cold")["last_move"]["state"] == "done");

    stuck_node.terminate();
    let _stuck = ready(spawn(&zone, &stuck, states[1].path(), &[("MIGRATION_FAILURE_RATE", "1")]));
    for line in ["instance migrate live", "instance resize cold --memory 8G", &format!("host drain {stuck}")]
    {
        assert_mentions(&zone.says(1, line), &["a simulated failure"]);
    }
    for instance in ["live", "cold"] {
        wait_until("it to run again", || truth(states[1].path(), &stuck, instance) == "active");
    }
    wait_until("the destination to be free", || used_slots(&zone, &good) == 0);
    assert_eq!(used_slots(&zone, &stuck), 5);
}

#[test]
fn a_zone_of_one_host_resizes_in_place() {
    let (zone, state, h1) = (Zone::new(), tempdir().unwrap(), host("h1"));
    let _worker = zone.worker();
    let _node = ready(spawn(&zone, &h1, state.path(), &[("MEMORY_MB", "4096")]));
    zone.says(0, "boot web --memory 3G");

    assert_mentions(&zone.says(0, "instance resize web --memory 4G"), &["active"]);
    assert_eq!(resource(&zone, &h1, "memory_mb_used"), 4096);
    assert_mentions(&zone.says(3, "instance resize web --memory 5G"), &["short of RAM"]);
    zone.says(0, "instance resize web --memory 1G");
    wait_until("the room to be free", || resource(&zone, &h1, "memory_mb_used") == 1024);
}

#[test]
fn a_migration_under_way_refuses_commands_and_ends_by_a_cancel_or_with_its_source() {
    let (zone, state) = (Zone::new(), tempdir().unwrap());
    let (source, destination, _worker) = (host("source"), host("destination"), zone.worker());
    let [mut quick, _other] =
        [&source, &destination].map(|host| ready(spawn(&zone, host, state.path(), &[])));
    boot_on(&zone, "vm", &source);
    wait_for_state(&zone, "vm", &source, "active");
    quick.terminate();
    let slow = ready(spawn(&zone, &source, state.path(), &[("BUILD_TIME", "3600")]));
    let migrate = || {
        let migrating = zone.start("instance migrate vm");
        wait_until("it to be sent", || record(&zone, "vm")["last_move"]["state"] == "sending");
        migrating
    };

    let migrating = migrate();
    assert_mentions(&zone.says(3, "instance stop vm"), &["being moved"]);
    zone.says(0, "instance cancel-move vm");
    migrating.ends(1, &["cancelled"]);
    assert_eq!((truth(state.path(), &source, "vm"), used_slots(&zone, &destination)), (json!("active"), 0));

    let migrating = migrate();
    drop(slow);
    assert_mentions(&zone.says(0, &format!("host down {source} --force")), &["\n  vm"]);
    migrating.ends(1, &["never reached"]);
    assert_eq!(used_slots(&zone, &destination), 0);
}

#[test]
fn many_simulated_nodes_share_a_few_connections() {
    let (zone, name) = (Zone::new(), host("sim"));
    let _worker = zone.worker();
    let node = ready(Process::spawn(&mut zone.command(&[
        "node",
        "--driver=simulated",
        "--count=100",
        "--host",
        &name,
    ])));

    let placed = zone.call(boot(&[]).without("args.request_spec.instance_uuids").spec("num_instances", 100));

    let placements = placed.unwrap()["placements"].take();
    let last = placements.as_array().unwrap().iter().find(|placed| placed["host"] == format!("{name}-100"));
    wait_for_state(&zone, last.unwrap()["instance"].as_str().unwrap(), &format!("{name}-100"), "active");
    let open_files = fs::read_dir(format!("/proc/{}/fd", node.id())).map_or(0, Iterator::count);
    assert!(open_files < 50, "{open_files} files and sockets are open");
}

#[test]
fn without_a_driver_it_reports_the_machine_and_takes_no_build() {
    let (zone, h1) = (Zone::new(), host("h1"));
    let _worker = zone.worker();
    let node = ready(Process::spawn(&mut zone.command(&["node", "--host", &h1])));

    assert!(resource(&zone, &h1, "memory_mb") > 0 && resource(&zone, &h1, "vcpus") > 0);
    assert_mentions(zone.call(boot(&["vm"])).unwrap_err()["message"].as_str().unwrap(), &["disabled"]);
    assert_mentions(&node.log(), &["no driver", "cannot build"]);
    let mut twin = Process::spawn(&mut zone.command(&["node", "--host", &h1]));
    twin.logged(&["another agent is running as host"]);
}
