//! Cells, huge pages and devices, which a test machine need not have. libvirt's schema, its `test:///` driver
//! and stopped guests stand in for them.

use std::collections::BTreeSet;
use std::fs;

use roxmltree::Document;
use serde_json::{Value, from_value, json};
use uuid::Uuid;

use super::super::affinity::Affinity;
use super::super::definition::Definition;
use super::super::files::Files;
use super::super::holdings::Holdings;
use super::super::{Libvirt, Settings};
use super::daemon::{Daemon, Stall};
use super::live::{Host, build, guest};
use crate::model::Resources;
use crate::model::hardware::CpuSet;
use crate::node::drivers::{Action, Driver, Guest, Migration, Power, kept};

const GPU: &str = "0000:18:00.0";

/// The host's cell 0 shares CPUs 0 and 1, and its cell 1 shares 8 and 9.
fn assigned(assignment: Value, addresses: &[&str]) -> Guest {
    Guest {
        size: Resources { memory_mb: 64, vcpus: 4, disk_gb: 1, ..Resources::default() },
        assignment: from_value(assignment).unwrap(),
        pci_addresses: addresses.iter().map(|&address| address.into()).collect(),
        shared_cpus: [(0, CpuSet::span(0, 2)), (1, CpuSet::span(8, 10))].into(),
        ..guest("vm", "deaf")
    }
}

/// A mixed guest with two nodes, of which the first has huge pages, and a GPU.
fn elaborate(cells: [u32; 2], cpus: [u32; 3], address: &str) -> Guest {
    let assignment = json!({
        "numa": [
            {"host_cell": cells[0], "vcpus": [0, 1], "memory_mb": 48, "page_size_kb": 2048,
             "pinning": {"0": cpus[0], "1": cpus[1]}, "emulator_cpu": cpus[2], "realtime_vcpus": [1]},
            {"host_cell": cells[1], "vcpus": [2, 3], "memory_mb": 16},
        ],
        "pci": [{"address": address, "vendor_id": "10de", "product_id": "20b5", "count": 1, "tags": {"managed": "false"}}],
        "emulator_threads": "isolate",
    });
    assigned(assignment, &[address])
}

fn driver(connection_uri: String) -> Libvirt {
    Libvirt::new(&Settings { connection_uri, ..Settings::default() }).unwrap()
}

#[track_caller]
fn assert_has(xml: &str, present: &[&str], absent: &[&str]) {
    present.iter().for_each(|part| assert!(xml.contains(part), "no {part} in {xml}"));
    absent.iter().for_each(|part| assert!(!xml.contains(part), "{part} in {xml}"));
}

#[test]
fn the_emulator_runs_where_its_policy_says() {
    let cases = [
        // policy, the CPU of vCPU 0, the emulator's own, the realtime vCPUs, expected
        (None, 4, None, vec![], "0-1,4"),
        (None, 4, None, vec![0], "0-1"),
        (Some("isolate"), 4, Some(5), vec![], "5"),
        (Some("share"), 4, None, vec![], "0-1,8-9"),
        // This host is undivided.
        (Some("share"), 1, None, vec![], "0-1"),
    ];
    for (policy, cpu, own, realtime, expected) in cases {
        let node =
            json!({"vcpus": [0, 1], "pinning": {"0": cpu}, "emulator_cpu": own, "realtime_vcpus": realtime});
        let guest = assigned(json!({"numa": [node], "emulator_threads": policy}), &[]);
        assert_eq!(Affinity::of(&guest).emulator.to_string(), expected, "{policy:?}");
    }
}

#[tokio::test]
async fn a_foreign_domain_counts_in_the_cells_that_it_uses_and_keeps_its_other_tuning() {
    let cells: Vec<_> = from_value(json!([
        {"id": 0, "cpuset": [0, 1, 2, 3]},
        {"id": 1, "cpuset": [4, 5, 6, 7], "mempages": [{"size_kb": 2048, "total": 64}]},
    ]))
    .unwrap();
    let pins = "<cputune><shares>9</shares><vcpupin vcpu='0' cpuset='1'/><vcpupin vcpu='1' cpuset='2-3'/>\
                <vcpupin vcpu='2' cpuset='5'/><emulatorpin cpuset='6'/></cputune>";
    let cases = [
        ("", Value::Null),
        ("<cputune><vcpupin vcpu='0' cpuset='0-1'/></cputune>", Value::Null),
        (
            "<numatune><memory nodeset='1'/></numatune>",
            json!({"numa": [{"host_cell": 1, "vcpus": [0, 1, 2], "memory_mb": 64}]}),
        ),
        (
            "<memoryBacking><hugepages/></memoryBacking>",
            json!({"numa": [{"host_cell": 1, "vcpus": [0, 1, 2], "memory_mb": 64, "page_size_kb": 2048}]}),
        ),
        (
            pins,
            json!({"emulator_threads": "isolate", "numa": [
                {"host_cell": 0, "vcpus": [0, 1], "memory_mb": 42, "pinning": {"0": 1}},
                {"host_cell": 1, "vcpus": [2], "memory_mb": 22, "pinning": {"2": 5}, "emulator_cpu": 6},
            ]}),
        ),
    ];
    let size = Resources { memory_mb: 64, vcpus: 3, ..Resources::default() };
    let domain = |tuning| format!("<domain><vcpu>3</vcpu>{tuning}<devices/></domain>");
    for (tuning, expected) in cases {
        let holdings = Holdings::read(Document::parse(&domain(tuning)).unwrap().root_element(), &size);
        assert_eq!(json!(holdings.assignment(&cells)), expected, "{tuning}");
    }

    let (driver, plain) = (driver(String::new()), Guest::default());
    let tuning = driver.tuning(&plain, false).await;
    assert_eq!(tuning.apply(&domain("")), Ok(domain("")));
    assert_eq!(tuning.apply(&domain(pins)), Ok(domain("<cputune><shares>9</shares></cputune>")));
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn libvirt_takes_an_assignment_and_a_survey_reads_it_back() {
    let (folder, guest) = (tempfile::tempdir().unwrap(), elaborate([1, 0], [10, 11, 12], GPU));
    let (uuid, files) = (Uuid::from_u128(1), &Files::of(folder.path(), Uuid::nil()));
    let plain =
        Definition { uuid, guest: &guest, files, has_seed: false, uses_kvm: true, network: "none" }.xml();
    let driver = driver("test:///default".into());
    let xml = driver.tuning(&guest, true).await.apply(&plain).unwrap().replace("'kvm'", "'test'");
    let path = folder.path().join("domain.xml");
    fs::write(&path, xml).unwrap();

    let commands = [format!("define --validate {}", path.display()), format!("dumpxml {uuid}")];
    let xml = driver.virsh.batch(&commands).await.unwrap().pop().unwrap();

    let expected = [
        "<vcpupin vcpu='1' cpuset='11'/>",
        "<vcpupin vcpu='3' cpuset='0-1'/>",
        "<vcpusched vcpus='1' scheduler='fifo' priority='1'/>",
        "<memory mode='strict' nodeset='0-1'/>",
        "<page size='2048' unit='KiB' nodeset='0'/>",
        "<locked/>",
        "<hostdev mode='subsystem' type='pci' managed='no'>",
        "<address domain='0x0000' bus='0x18' slot='0x00' function='0x0'/>",
    ];
    assert_has(&xml, &expected, &[]);
    let cells = driver.survey().await.unwrap().cells;
    assert_eq!(Vec::from_iter(cells.iter().map(|cell| cell.cpuset.to_string())), ["0-7", "8-15"]);
    let holdings = Holdings::read(Document::parse(&xml).unwrap().root_element(), &guest.size);
    assert_eq!(holdings.assignment(&cells).unwrap().numa, guest.assignment.unwrap().numa);
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn ports_and_their_functions_are_told_from_plain_devices() {
    let pci = |slot: u32, product, rest: &str| {
        format!(
            "<device><name>pci_{slot}</name><parent>computer</parent><capability type='pci'><domain>0</domain>\
             <bus>59</bus><slot>{slot}</slot><function>0</function><product id='0x{product}'/><vendor id='0x8086'/>\
             {rest}</capability></device>"
        )
    };
    let port = "<address domain='0x0000' bus='0x3b' slot='0x00' function='0x0'/>";
    let devices = [
        pci(0, "1572", "<capability type='virt_functions' maxCount='8'/><numa node='1'/>"),
        pci(16, "154c", &format!("<capability type='phys_function'>{port}</capability>")),
        pci(17, "0d57", ""),
    ]
    .concat();
    let interface = "<device><name>net_eth0</name><parent>pci_0</parent><capability type='net'>\
                     <interface>eth0</interface></capability></device>";
    let folder = tempfile::tempdir().unwrap();
    let node = folder.path().join("node.xml");
    fs::write(&node, format!("<node>{devices}{interface}</node>")).unwrap();
    let driver = driver(format!("test://{}", node.display()));
    let expected = json!([
        {"address": "0000:3b:00.0", "vendor_id": "8086", "product_id": "1572", "dev_type": "type-PF", "numa_node": 1,
         "tags": {"devname": "eth0"}},
        {"address": "0000:3b:10.0", "vendor_id": "8086", "product_id": "154c", "dev_type": "type-VF", "numa_node": null,
         "parent_address": "0000:3b:00.0"},
        {"address": "0000:3b:11.0", "vendor_id": "8086", "product_id": "0d57", "dev_type": "type-PCI", "numa_node": null},
    ]);
    // The test driver of libvirt 9 cannot list its devices. The port's interface goes once a guest has the port.
    for listing in ["net_eth0 pci_0 pci_16 pci_17", "pci_0 pci_16 pci_17 pci_gone"] {
        assert_eq!(json!(driver.devices.describe(&driver.virsh, listing).await.unwrap()), expected);
    }
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn a_survey_has_the_machines_devices_and_what_a_foreign_domain_holds() {
    let Host { daemon, driver } = Host::new(Daemon::start());
    let xml = "<domain type='qemu'><name>g</name><memory>65536</memory><os><type>hvm</type></os>\
               <cputune><vcpupin vcpu='0' cpuset='0'/></cputune><devices><hostdev mode='subsystem' type='pci'>\
               <source><address bus='0x18' slot='0' function='0'/></source></hostdev></devices></domain>";
    driver.virsh.feed(&["define", "--file", "/dev/stdin"], xml).await.unwrap();

    let survey = driver.survey().await.unwrap();
    assert!(survey.moves_devices_cold);

    assert_eq!(survey.pci_devices, []);
    let Guest { pci_addresses, assignment, .. } = &survey.guests[0].guest;
    assert_eq!(json!(pci_addresses), json!([GPU]));
    assert_eq!(assignment.as_ref().unwrap().numa[0].to_string(), "cell 0: vCPUs 0, 64 MB, pinned 0:0");

    let resized = Guest { uuid: survey.guests[0].guest.uuid.clone(), ..guest("", "") };
    driver.perform(&resized, &Action::Resize).await.unwrap();
    assert_has(&daemon.virsh(&["dumpxml", "g"]), &[">32768</memory>", "bus='0x18'"], &["vcpupin"]);

    let driver = driver.with_devices();
    let refusal = driver.perform(&resized, &Action::Resize).await.unwrap_err().to_string();
    assert!(refusal.contains("0000:18:00.0, which zonecast did not give it"), "{refusal}");
    let devices = driver.survey().await.unwrap().pci_devices;
    let in_kernel = fs::read_dir("/sys/bus/pci/devices").unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(
        BTreeSet::from_iter(devices.iter().map(|device| device.address.to_string())),
        in_kernel.map(|name| name.into_string().unwrap()).collect()
    );
}

#[tokio::test]
#[ignore = "needs libvirt and QEMU"]
async fn a_stopped_guest_is_resized_and_moves_without_the_hardware_of_its_source() {
    let mut source = Host::new(Daemon::start());
    let destination = Host::new(Daemon::start_apart_from(&source.daemon));
    source.driver.settings.live_migration_uri = destination.daemon.serve_ssh_to(&source.daemon);
    let xml = |host: &Host| host.daemon.virsh(&["dumpxml", "--inactive", "zonecast-vm"]);
    let migrate = |live, guest: &Guest| {
        let assignment = guest.assignment.clone();
        Action::Migrate(Migration {
            destination: "127.0.0.1".into(),
            live,
            copy_disks: true,
            recall: None,
            assignment,
        })
    };
    let (here, there) = (elaborate([0, 1], [2, 3, 4], GPU), elaborate([1, 0], [10, 11, 12], "0000:af:00.0"));
    source.driver.perform(&guest("vm", "deaf"), &build()).await.unwrap();

    // This machine has no device to give, so only the running guest's metadata lists one.
    let facts = format!("<guest>{}</guest>", json!(kept(&here)));
    source.daemon.virsh(&[
        "metadata",
        "zonecast-vm",
        "--live",
        "urn:zonecast:guest:1",
        "--key=z",
        "--set",
        &facts,
    ]);
    assert!(
        source
            .failure(&here, migrate(true, &there))
            .await
            .contains("cannot move live with the PCI device 0000:18")
    );

    source.driver.perform(&here, &Action::PowerOff).await.unwrap();
    source.take(&here, Action::Resize, Some(Power::Stopped)).await;
    assert_eq!(source.found(&here).await.unwrap().guest, kept(&here));
    let of_source = ["cpuset='2'", "cpuset='4'", "cellid='0' mode='strict' nodeset='0'", "bus='0x18'"];
    assert_has(&xml(&source), &of_source, &[]);

    // A move that fails has detached the device, which the next start puts back.
    destination.daemon.stall(Stall::DaemonRefused);
    source.failure(&here, migrate(false, &there)).await;
    destination.daemon.release();
    assert_has(&xml(&source), &[], &["hostdev"]);
    assert_eq!(source.found(&here).await.unwrap().guest, kept(&here));
    source.failure(&here, Action::Start).await;
    assert_has(&xml(&source), &of_source, &[]);

    source.take(&here, migrate(false, &there), None).await;
    let of_destination = ["cpuset='10'", "cpuset='12'", "cellid='0' mode='strict' nodeset='1'"];
    assert_has(&xml(&destination), &of_destination, &[&of_source[..], &["hostdev", "vcpu='2'"]].concat());
    destination.take(&there, Action::Receive { live: false }, Some(Power::Stopped)).await;
    assert_has(&xml(&destination), &["bus='0xaf'", "vcpu='2' cpuset='0-1'"], &of_source);
    assert_eq!(destination.found(&there).await.unwrap().guest, kept(&there));

    let plain = Guest { size: guest("vm", "deaf").size, ..assigned(Value::Null, &[]) };
    destination.take(&plain, Action::Resize, Some(Power::Stopped)).await;
    let gone = ["cputune", "<numa", "memoryBacking", "hostdev"];
    assert_has(&xml(&destination), &["<vcpu placement='static' cpuset='0-1,8-9'>1</vcpu>"], &gone);
}
