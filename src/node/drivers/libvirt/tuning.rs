//! Rewrites a domain's XML so that it has a guest's assignment, and nothing of an earlier one.

use roxmltree::{Document, Node};

use super::affinity::Affinity;
use super::definition::{facts_element, read_facts};
use super::holdings::passed_through;
use super::xml::{Edits, all_at, child, ids, number, wrapped};
use crate::model::Name;
use crate::model::hardware::{AssignedNode, CpuSet, Pages};
use crate::node::drivers::{Error, Guest, kept};
use crate::node::pci_address::{FIELDS, PciAddress};

/// The lowest, which is Nova's default.
const REALTIME_PRIORITY: u32 = 1;

pub struct Tuning<'a> {
    /// Its assignment, its devices and the shared CPUs. The domain's metadata, if it has any, becomes this.
    pub guest: &'a Guest,
    /// Whether the domain also takes the guest's size, and a cell for each of its nodes. A guest can see
    /// those, so a migration must not change them.
    pub reshapes: bool,
    /// The devices to attach, and whether libvirt is to take each from the host's driver.
    pub devices: Vec<(Name, bool)>,
}

impl Tuning<'_> {
    /// XML that has no assignment, and is to have none, comes back the same.
    pub fn apply(&self, xml: &str) -> Result<String, Error> {
        let document =
            Document::parse(xml).map_err(|error| failed!("cannot read a domain's XML: {error}"))?;
        let (domain, mut edits) = (document.root_element(), Edits::default());
        let affinity = Affinity::of(self.guest);
        if self.reshapes {
            self.set_shape(domain, &mut edits);
        }
        self.set_vcpus(domain, &affinity, &mut edits)?;
        set_pins(domain, &affinity, &mut edits);
        self.set_memory(domain, &affinity, &mut edits);
        self.set_devices(domain, &mut edits)?;
        if let Some((element, facts)) = read_facts(domain)
            && facts.uuid == self.guest.uuid
            && facts != kept(self.guest)
        {
            edits.replace(element, facts_element(self.guest));
        }
        Ok(edits.apply(xml))
    }

    fn nodes(&self) -> &[AssignedNode] {
        self.guest.assignment.as_ref().map_or(&[], |assignment| &assignment.numa)
    }

    fn set_shape(&self, domain: Node, edits: &mut Edits) {
        for path in ["memory", "currentMemory", "vcpus", "cpu/numa"] {
            edits.remove_all(domain, path);
        }
        edits.append(domain, &format!("<memory unit='MiB'>{}</memory>", self.guest.size.memory_mb));
        let cell = |(id, AssignedNode { vcpus, memory_mb, .. }): (usize, &AssignedNode)| {
            format!("<cell id='{id}' cpus='{vcpus}' memory='{memory_mb}' unit='MiB'/>")
        };
        let cells: String = self.nodes().iter().enumerate().map(cell).collect();
        edits.add_within(domain, "cpu", &wrapped("numa", &cells));
    }

    fn set_vcpus(&self, domain: Node, affinity: &Affinity, edits: &mut Edits) -> Result<(), Error> {
        let vcpu = child(domain, "vcpu").ok_or(failed!("a domain's XML has no vCPUs"))?;
        let mut attributes = String::new();
        let count = if self.reshapes {
            self.guest.size.vcpus.max(1).to_string()
        } else if ids(vcpu, "cpuset").unwrap_or_default() == affinity.floating {
            return Ok(());
        } else {
            attributes.extend(number::<u32>(vcpu, "current").map(|current| format!(" current='{current}'")));
            vcpu.text().unwrap_or_default().to_owned()
        };
        if !affinity.floating.is_empty() {
            attributes += &format!(" cpuset='{}'", affinity.floating);
        }
        edits.replace(vcpu, format!("<vcpu placement='static'{attributes}>{count}</vcpu>"));
        Ok(())
    }

    fn set_memory(&self, domain: Node, affinity: &Affinity, edits: &mut Edits) {
        let mut bindings = String::new();
        let mut pages = String::new();
        let cells = self.guest_cells(domain);
        for (id, vcpus) in &cells {
            let nodes =
                Vec::from_iter(self.nodes().iter().filter(|node| !node.vcpus.intersection(vcpus).is_empty()));
            let Some(first) = nodes.first() else { continue };
            let host_cells: CpuSet = nodes.iter().map(|node| node.host_cell).collect();
            bindings += &format!("<memnode cellid='{id}' mode='strict' nodeset='{host_cells}'/>");
            pages.extend(
                huge_page_kb(first).map(|size| format!("<page size='{size}' unit='KiB' nodeset='{id}'/>")),
            );
        }
        if let Some(first) = self.nodes().first() {
            let host_cells: CpuSet = self.nodes().iter().map(|node| node.host_cell).collect();
            bindings.insert_str(0, &format!("<memory mode='strict' nodeset='{host_cells}'/>"));
            if cells.is_empty() {
                pages.extend(huge_page_kb(first).map(|size| format!("<page size='{size}' unit='KiB'/>")));
            }
        }
        // With `placement='auto'` libvirt chooses cells at each start, so that binds it to no host.
        let is_automatic =
            all_at(domain, "numatune/memory").iter().any(|it| it.attribute("placement") == Some("auto"));
        if !is_automatic || !bindings.is_empty() {
            edits.remove_all(domain, "numatune");
            edits.append(domain, &wrapped("numatune", &bindings));
        }

        let mut backing = wrapped("hugepages", &pages);
        edits.remove_all(domain, "memoryBacking/hugepages");
        let is_realtime = !affinity.realtime_vcpus.is_empty();
        if is_realtime || !all_at(domain, "cputune/vcpusched").is_empty() {
            edits.remove_all(domain, "memoryBacking/nosharepages");
            edits.remove_all(domain, "memoryBacking/locked");
        }
        if is_realtime {
            backing += "<nosharepages/><locked/>";
        }
        edits.add_within(domain, "memoryBacking", &backing);
    }

    /// The id and the vCPUs of each cell that the guest will see.
    fn guest_cells(&self, domain: Node) -> Vec<(u32, CpuSet)> {
        if self.reshapes {
            return (0..).zip(self.nodes().iter().map(|node| node.vcpus.clone())).collect();
        }
        let cells = all_at(domain, "cpu/numa/cell").into_iter();
        cells.filter_map(|cell| Some((number(cell, "id")?, ids(cell, "cpus")?))).collect()
    }

    /// A device that stays keeps its element, and so its address in the guest.
    fn set_devices(&self, domain: Node, edits: &mut Edits) -> Result<(), Error> {
        let mut missing = Vec::from_iter(&self.devices);
        for (element, address) in passed_through(domain) {
            match missing.iter().position(|(wanted, _)| wanted.eq_ignore_ascii_case(&address)) {
                Some(at) => _ = missing.remove(at),
                None if element.has_tag_name("hostdev") => edits.replace(element, String::new()),
                None => {}
            }
        }
        let elements = missing.into_iter().map(|(address, is_managed)| hostdev(address, *is_managed));
        edits.add_within(domain, "devices", &elements.collect::<Result<String, _>>()?);
        Ok(())
    }
}

fn set_pins(domain: Node, Affinity { vcpus, emulator, realtime_vcpus, .. }: &Affinity, edits: &mut Edits) {
    for path in ["cputune/vcpupin", "cputune/emulatorpin", "cputune/iothreadpin", "cputune/vcpusched"] {
        edits.remove_all(domain, path);
    }
    let mut pins: String =
        vcpus.iter().map(|(vcpu, cpus)| format!("<vcpupin vcpu='{vcpu}' cpuset='{cpus}'/>")).collect();
    if !emulator.is_empty() {
        pins += &format!("<emulatorpin cpuset='{emulator}'/>");
    }
    if !realtime_vcpus.is_empty() {
        pins +=
            &format!("<vcpusched vcpus='{realtime_vcpus}' scheduler='fifo' priority='{REALTIME_PRIORITY}'/>");
    }
    edits.add_within(domain, "cputune", &pins);
}

fn hostdev(address: &str, is_managed: bool) -> Result<String, Error> {
    let digits = PciAddress::parse(address).ok_or_else(|| failed!("{address:?} is no PCI address"))?.digits();
    let fields: String =
        FIELDS.iter().zip(digits).map(|((name, ..), digits)| format!(" {name}='0x{digits}'")).collect();
    let managed = if is_managed { "yes" } else { "no" };
    Ok(format!(
        "<hostdev mode='subsystem' type='pci' managed='{managed}'><source><address{fields}/></source></hostdev>"
    ))
}

fn huge_page_kb(node: &AssignedNode) -> Option<i64> {
    node.page_size_kb.filter(|&size_kb| Pages { size_kb, ..Pages::default() }.is_huge())
}
