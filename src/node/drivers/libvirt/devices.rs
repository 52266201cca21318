//! Lists the host's PCI devices. Each is described once, so a survey costs one process while none comes.

use std::collections::{BTreeMap, BTreeSet};

use roxmltree::{Document, Node};
use tokio::sync::Mutex;

use super::virsh::Virsh;
use super::xml::{child, children, number, pci_address, text};
use crate::model::Name;
use crate::model::hardware::DeviceType;
use crate::node::drivers::{Device, Error};
use crate::node::offer::INTERFACES_TAG;
use crate::node::pci_address::{FIELDS, PciAddress, pci_id};

/// What is known of libvirt's node devices, by their names.
#[derive(Default)]
pub struct Devices(Mutex<BTreeMap<String, NodeDevice>>);

enum NodeDevice {
    Pci(Device),
    Interface { parent: String, name: String },
    Vdpa { parent: String },
    Other,
}

impl Devices {
    pub async fn list(&self, virsh: &Virsh) -> Result<Vec<Device>, Error> {
        self.describe(virsh, &virsh.run(&["nodedev-list", "--cap", "pci,net,vdpa"]).await?).await
    }

    /// `listing` has the names of all the node devices that there are now.
    pub async fn describe(&self, virsh: &Virsh, listing: &str) -> Result<Vec<Device>, Error> {
        // libvirt makes a name of these characters alone, which is what a batch needs.
        let is_plain = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let listed: BTreeSet<&str> = listing.split_whitespace().filter(is_plain).collect();

        let mut known = self.0.lock().await;
        let new: Vec<&str> = listed.iter().copied().filter(|&name| !known.contains_key(name)).collect();
        let questions = Vec::from_iter(new.iter().map(|name| format!("nodedev-dumpxml --device {name}")));
        // One that has gone meanwhile has no answer.
        for (name, xml) in new.into_iter().zip(virsh.try_batch(&questions).await?.0) {
            if let Ok(document) = Document::parse(&xml) {
                known.insert(name.to_owned(), read(document.root_element()).unwrap_or(NodeDevice::Other));
            }
        }
        known.retain(|name, device| match device {
            // A device has no interface while a guest has it, and `devname` must go on selecting it.
            NodeDevice::Interface { parent, .. } => listed.contains(&**name) || listed.contains(&**parent),
            _ => listed.contains(&**name),
        });
        Ok(assemble(&known))
    }

    /// The port of a virtual function.
    pub async fn port_of(&self, address: &str) -> Option<Name> {
        self.0.lock().await.values().find_map(|device| match device {
            NodeDevice::Pci(device) if &*device.address == address => device.parent_address.clone(),
            _ => None,
        })
    }
}

/// The PCI devices, with what their children tell of them.
fn assemble(known: &BTreeMap<String, NodeDevice>) -> Vec<Device> {
    let mut devices = BTreeMap::new();
    for (name, device) in known {
        if let NodeDevice::Pci(device) = device {
            devices.insert(name, device.clone());
        }
    }
    for below in known.values() {
        let (NodeDevice::Interface { parent, .. } | NodeDevice::Vdpa { parent }) = below else { continue };
        let Some(device) = devices.get_mut(parent) else { continue };
        if let NodeDevice::Interface { name, .. } = below {
            let names =
                device.tags.get(INTERFACES_TAG).map_or(name.clone(), |others| format!("{others},{name}"));
            device.tags.insert(INTERFACES_TAG.into(), names.into());
        } else {
            device.dev_type = DeviceType::Vdpa;
        }
    }
    devices.into_values().collect()
}

fn read(device: Node) -> Option<NodeDevice> {
    let capability = child(device, "capability")?;
    let parent = || text(device, "parent").map(str::to_owned);
    match capability.attribute("type")? {
        "pci" => read_pci(capability).map(NodeDevice::Pci),
        "net" => {
            Some(NodeDevice::Interface { parent: parent()?, name: text(capability, "interface")?.into() })
        }
        "vdpa" => Some(NodeDevice::Vdpa { parent: parent()? }),
        _ => None,
    }
}

fn read_pci(pci: Node) -> Option<Device> {
    let address = PciAddress::from_fields(|at| text(pci, FIELDS[at].0)?.parse().ok())?;
    let id = |tag| pci_id(child(pci, tag)?.attribute("id")?);
    let capability = |kind| children(pci, "capability").find(|it| it.attribute("type") == Some(kind));
    let port = capability("phys_function").and_then(|port| pci_address(child(port, "address")?));
    let dev_type = match (port, capability("virt_functions")) {
        (Some(_), _) => DeviceType::Virtual,
        (None, Some(_)) => DeviceType::Physical,
        (None, None) => DeviceType::Plain,
    };
    Some(Device {
        address: address.to_string().into(),
        parent_address: port.map(|port| port.to_string().into()),
        vendor_id: id("vendor")?.into(),
        product_id: id("product")?.into(),
        dev_type,
        numa_node: child(pci, "numa").and_then(|numa| number(numa, "node")),
        tags: Default::default(),
    })
}
