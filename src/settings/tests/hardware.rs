use serde_json::{Value, json};

use super::*;

fn hardware(settings: Settings) -> Value {
    assert_eq!(settings.warnings, [""; 0]);
    settings.build_policy(&policy::Registry::default()).map(drop).unwrap();
    let Settings { policy, compute, pci, nova_node, .. } = settings;
    json!([policy.compute, policy.pci, compute, pci, nova_node.reserved_huge_pages])
}

#[test]
fn every_source_can_hold_the_options_for_hardware() {
    let alias = json!([
        {"name": "a", "vendor_id": "10de", "product_id": "20b5"},
        {"name": "b", "vendor_id": "8086", "product_id": "154c"},
    ]);
    let device_spec =
        json!([{"vendor_id": "10de"}, {"address": {"function": "[0-2]$"}}, {"devname": "eth0"}]);
    let pages = ["node:0,size:2048,count:64", "node:1,size:1048576,count:1"];
    let expected = json!([
        {"packing_host_numa_cells_allocation_strategy": true},
        {"alias": alias},
        {"cpu_shared_set": "0-1", "cpu_dedicated_set": "2-7,9-15"},
        {"device_spec": device_spec},
        pages,
    ]);
    let conf = r#"[DEFAULT]
reserved_huge_pages = node:0,size:2048,count:64
reserved_huge_pages = node:1, size:1GB, count:1
[compute]
packing_host_numa_cells_allocation_strategy = True
cpu_shared_set = 0,1
cpu_dedicated_set = "2-15,^8"
max_concurrent_disk_ops = 1
[pci]
alias = {"name": "a", "vendor_id": "10de", "product_id": "20b5"}
device_spec = [{"vendor_id": "10de"}, {"address": {"function": "[0-2]$"}}]
alias = {
  "name": "b",
  "vendor_id": "8086", "product_id": "154c"
  }
device_spec = {"devname": "eth0"}
"#;
    let toml = r#"[DEFAULT]
reserved_huge_pages = ["node:0,size:2MB,count:64", { node = 1, size = "1GB", count = 1 }]
[compute]
packing_host_numa_cells_allocation_strategy = true
cpu_shared_set = [0, 1]
cpu_dedicated_set = "2-15, ^8"
[pci]
device_spec = [{ vendor_id = "10de" }, { address = { function = "[0-2]$" } }, '{"devname": "eth0"}']
[[pci.alias]]
name = "a"
vendor_id = "10de"
product_id = "20b5"
[[pci.alias]]
name = "b"
vendor_id = "8086"
product_id = "154c"
"#;
    let json = json!({
        "DEFAULT": {"reserved_huge_pages": pages},
        "compute": {"packing_host_numa_cells_allocation_strategy": true, "cpu_shared_set": "0-1", "cpu_dedicated_set": "2-15,^8"},
        "pci": {"alias": alias, "device_spec": device_spec},
    });
    let files = [
        ("nova.conf", conf.to_owned()),
        ("older.conf", conf.replace("device_spec", "passthrough_whitelist")),
        ("a.toml", toml.to_owned()),
        ("a.json", json.to_string()),
    ];
    for (name, text) in files {
        assert_eq!(load(name, &text).map(hardware), Ok(expected.clone()), "{name}");
    }
    let sources = variables(&[
        ("ZONECAST_RESERVED_HUGE_PAGES", &pages.join(";")),
        ("ZONECAST_COMPUTE__PACKING_HOST_NUMA_CELLS_ALLOCATION_STRATEGY", "1"),
        ("ZONECAST_COMPUTE__CPU_SHARED_SET", "0-1"),
        ("ZONECAST_COMPUTE__CPU_DEDICATED_SET", "2-15,^8"),
        ("ZONECAST_PCI__ALIAS", &alias.to_string()),
        ("ZONECAST_PCI__DEVICE_SPEC", &device_spec.to_string()),
    ]);
    assert_eq!(hardware(Settings::load(&sources).unwrap()), expected);
}

#[test]
fn a_bad_option_for_hardware_is_cited_by_its_own_line() {
    let specs = [
        (r#"{"vendor_id": "10de",}"#, "pci.device_spec: an entry is not valid JSON"),
        (r#"{"vendor_id": "nvidia"}"#, "pci.device_spec[2]: vendor_id must be four hexadecimal digits"),
        (r#"{"vendorid": "10de"}"#, "did you mean `vendor_id`?"),
        (r#"{"address": "0000:00:20.0"}"#, "address must be as in 0000:18:00.0"),
        (r#"{"address": "0:0:0:0.0"}"#, "address must be as in"),
        (r#"{"address": {"func": "1"}}"#, "address must be as in"),
        (r#"{"address": {"bus": "[0"}}"#, "a bad regular expression"),
        (r#"{"address": "1", "devname": "eth0"}"#, "but not both"),
        (r#"{"managed": "perhaps"}"#, "managed must be true or false"),
        (r#"{"numa_node": 1}"#, "cannot be a tag"),
        (r#"{"one_time_use": "yes"}"#, "one_time_use is not supported"),
    ];
    let specs = specs.map(|(spec, expected)| {
        (format!("[pci]\ndevice_spec = [{{}}, {{}}]\ndevice_spec = {spec}"), expected)
    });
    let others = [
        (
            "[DEFAULT]\nreserved_huge_pages = node:0,size:4,count:1\nreserved_huge_pages = node:1,size:2MB",
            "expected entries",
        ),
        ("[DEFAULT]\n\nreserved_huge_pages = node:0,size:large,count:1", "expected entries"),
        ("[compute]\n\ncpu_shared_set = 0-x", "compute.cpu_shared_set: expected CPUs"),
        ("[compute]\n\ncpu_shared_set = 1,^1", "names no CPU"),
        ("[compute]\ncpu_shared_set = 0-3\ncpu_dedicated_set = 3-7", "has 3, which cpu_shared_set has too"),
        ("[DEFAULT]\n\nreserved_host_cpus = 1\n[compute]\ncpu_shared_set = 1", "cannot stand beside"),
        ("[simulated]\nvcpus = 2\ncells = 3", "simulated.cells: must be at most 2"),
        ("[simulated]\ncells = 2\nhuge_pages_1gb = 33", "do not fit in a cell of 32768 MB"),
        (
            "[simulated]\npci_devices = 10de:20b5,\n gpu",
            "simulated.pci_devices[1]: expected vendor:product:count",
        ),
    ];
    for (text, expected) in
        specs.into_iter().chain(others.map(|(text, expected)| (text.to_owned(), expected)))
    {
        let error = load("nova.conf", &text).err().unwrap_or_default();
        assert!(error.starts_with("nova.conf:3: ") && error.contains(expected), "{text:?} gave {error:?}");
    }
}
