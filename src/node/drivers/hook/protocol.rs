//! The JSON that a hook reads and writes.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::hardware::{Cell, Topology};
use crate::model::{Name, Resources};
use crate::node::drivers::{Action, Device, Found, Guest, Survey};
use crate::node::pci_address::{PciAddress, pci_id};

/// It rises only with a change that would break a hook. New keys and actions do not.
const VERSION: u32 = 1;

pub fn survey(host: &str) -> Value {
    json!({"version": VERSION, "host": host, "action": "survey"})
}

/// The action's own fields, if it has any, lie beside its name.
pub fn action(host: &str, guest: &Guest, action: &Action) -> Value {
    let mut request = json!(action);
    request["version"] = json!(VERSION);
    request["host"] = json!(host);
    request["guest"] = json!(guest);
    request
}

/// Unlike [`Survey`] it needs `guests`: `{}` must not pass for an empty host.
#[derive(Deserialize)]
#[serde(expecting = "an object with `guests`")]
struct Answer {
    guests: Vec<Found>,
    hypervisor_type: Option<Name>,
    hypervisor_version: Option<u32>,
    capacity: Option<Resources>,
    cells: Option<Vec<Cell>>,
    pci_devices: Option<Vec<Device>>,
    moves_devices_cold: Option<bool>,
    shared_storage: Option<Name>,
}

pub fn read_survey(output: &str) -> Result<Survey, String> {
    let mut json = serde_json::Deserializer::from_str(output.trim_start_matches('\u{feff}'));
    let answer: Answer = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string())?;
    json.end().map_err(|error| error.to_string())?;

    let mut seen = BTreeSet::new();
    for (index, Found { guest, .. }) in answer.guests.iter().enumerate() {
        if guest.uuid.is_empty() || !seen.insert(&guest.uuid) {
            return Err(format!("guests[{index}] needs a `uuid` of its own"));
        }
        check_amounts(&guest.size).map_err(|problem| format!("guests[{index}].size {problem}"))?;
    }
    if let Some(capacity) = &answer.capacity {
        check_amounts(capacity).map_err(|problem| format!("capacity {problem}"))?;
    }
    let cells = answer.cells.unwrap_or_default();
    Topology::new(cells.clone(), Vec::new())
        .map_err(|bad| format!("{}: {}", bad.field.trim_start_matches("numa_topology."), bad.problem))?;
    let pci_devices = answer.pci_devices.unwrap_or_default();
    check_devices(&pci_devices)?;
    Ok(Survey {
        cells,
        pci_devices,
        moves_devices_cold: answer.moves_devices_cold.unwrap_or(false),
        shared_storage: answer.shared_storage.filter(|name| !name.is_empty()),
        hypervisor_type: answer.hypervisor_type,
        hypervisor_version: answer.hypervisor_version.unwrap_or(0),
        capacity: answer.capacity,
        guests: answer.guests,
        ..Survey::default()
    })
}

fn check_devices(devices: &[Device]) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for (index, device) in devices.iter().enumerate() {
        let has_port = device.parent_address.as_ref().is_none_or(|port| PciAddress::parse(port).is_some());
        if !PciAddress::parse(&device.address).is_some_and(|address| seen.insert(address)) || !has_port {
            return Err(format!(
                "pci_devices[{index}] needs an `address` of its own; write each as 0000:18:00.0"
            ));
        }
        let is_id = |id: &Name| pci_id(id).is_some_and(|plain| plain.eq_ignore_ascii_case(id));
        if !is_id(&device.vendor_id) || !is_id(&device.product_id) {
            return Err(format!(
                "pci_devices[{index}] needs four hexadecimal digits in `vendor_id` and `product_id`"
            ));
        }
    }
    Ok(())
}

fn check_amounts(size: &Resources) -> Result<(), &'static str> {
    let standard = [size.memory_mb, size.vcpus, size.disk_gb, size.swap_gb];
    let is_negative = standard.iter().chain(size.custom.values()).any(|&amount| amount < 0);
    if is_negative { Err("has a negative amount") } else { Ok(()) }
}
