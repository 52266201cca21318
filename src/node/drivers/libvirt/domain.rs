//! Reads libvirt's domains, and tells those that zonecast built from the rest.

use roxmltree::{Document, Node};
use uuid::Uuid;

use super::definition::{domain_name, read_facts};
use super::holdings::{Holdings, passed_through};
use super::virsh::Virsh;
use super::xml::child;
use crate::model::{Name, Resources};
use crate::node::drivers::{Error, Guest, Power};

/// A guest that goes between the listing and its description fails an attempt.
const ATTEMPTS: usize = 3;

pub struct Domain {
    /// libvirt's own, which commands take. Each build draws a new one.
    pub uuid: Uuid,
    pub name: String,
    /// A guest that zonecast did not build has libvirt's UUID as its id, and no disk size or assignment yet.
    pub guest: Guest,
    pub is_ours: bool,
    pub holdings: Holdings,
    pub power: Power,
    /// Whether it has a process. One that crashed may have, or not.
    pub is_running: bool,
    /// A migration has paused it. If that migration has broken off, nothing else will resume it.
    pub is_frozen_by_migration: bool,
    /// Where `virsh domifaddr` may find its addresses.
    pub address_source: Option<&'static str>,
}

impl Domain {
    /// The addresses of the PCI devices that zonecast did not give it.
    pub fn foreign_devices(&self) -> &[Name] {
        self.guest.pci_addresses.get(assigned_devices(&self.guest)..).unwrap_or_default()
    }
}

/// Every domain, in two processes for the first 300.
pub async fn all(virsh: &Virsh) -> Result<Vec<Domain>, Error> {
    matching(virsh, |_, _| true).await
}

/// The domain of the guest with this id.
pub async fn find(virsh: &Virsh, id: &str) -> Result<Option<Domain>, Error> {
    let (own_name, as_uuid) = (domain_name(id), Uuid::try_parse(id).ok());
    let domains = matching(virsh, |uuid, name| name == own_name || Some(uuid) == as_uuid).await?;
    Ok(domains.into_iter().find(|domain| &*domain.guest.uuid == id))
}

async fn matching(virsh: &Virsh, wanted: impl Fn(Uuid, &str) -> bool) -> Result<Vec<Domain>, Error> {
    let listings =
        ["--name", "--with-managed-save", "--transient"].map(|it| format!("list --all --uuid {it}"));
    let mut attempt = 1;
    loop {
        let lists = virsh.batch(&listings).await?;
        let mut uuids = Vec::new();
        for line in lists[0].lines() {
            let (uuid, name) = line.split_once(' ').unwrap_or((line, ""));
            let uuid = Uuid::try_parse(uuid).map_err(|_| failed!("`virsh list` printed {line:?}"))?;
            uuids.extend(wanted(uuid, name.trim()).then_some(uuid));
        }
        let ask = |uuid| [format!("dumpxml {uuid}"), format!("domstate {uuid} --reason")];
        let answers = match virsh.try_batch(&Vec::from_iter(uuids.iter().flat_map(ask))).await? {
            (answers, None) => answers,
            (_, Some(error)) if attempt == ATTEMPTS => return Err(error),
            (_, Some(_)) => {
                attempt += 1;
                continue;
            }
        };
        let describe = |(uuid, answers): (Uuid, &[String])| {
            let is_in = |list: &str| list.contains(&uuid.to_string());
            let power = power(&answers[1], is_in(&lists[1]), is_in(&lists[2]));
            read(uuid, &answers[0], &answers[1], power)
                .map_err(|problem| failed!("cannot read libvirt's domain {uuid}: {problem}"))
        };
        return uuids.into_iter().zip(answers.chunks(2)).map(describe).collect();
    }
}

/// `state` is as in `paused (migrating)`.
pub fn power(state: &str, is_saved: bool, is_transient: bool) -> Option<Power> {
    let (state, reason) = state.strip_suffix(')')?.split_once(" (")?;
    Some(match (state, reason) {
        // The destination defines a guest only once it has all of it.
        ("paused", "migrating" | "starting up") if is_transient => Power::Arriving,
        ("paused", "starting up" | "saving" | "dumping" | "creating snapshot") => Power::Active,
        ("running" | "idle" | "in shutdown" | "no state", _) => Power::Active,
        ("shut off", _) if is_saved => Power::Suspended,
        ("crashed", _) | ("shut off" | "paused", "crashed") => Power::Error,
        ("paused" | "pmsuspended", _) => Power::Paused,
        ("shut off", _) => Power::Stopped,
        _ => return None,
    })
}

fn read(uuid: Uuid, xml: &str, state: &str, power: Option<Power>) -> Result<Domain, String> {
    let document = Document::parse(xml).map_err(|error| error.to_string())?;
    let root = document.root_element();
    let name = child(root, "name").and_then(|name| name.text()).ok_or("it has no name")?;
    let facts = read_facts(root).map(|(_, guest)| guest);
    // A clone has the metadata of its original, but not the name.
    let ours = facts.filter(|guest| domain_name(&guest.uuid) == name);
    let interface = child(root, "devices").and_then(|devices| child(devices, "interface"));
    let size = size(root).ok_or("its memory or vCPUs are no number")?;
    // The metadata lists the devices that a move has detached, and the XML those that were attached by hand.
    let mut pci_addresses = ours.as_ref().map(|guest| guest.pci_addresses.clone()).unwrap_or_default();
    pci_addresses.truncate(ours.as_ref().map_or(0, assigned_devices));
    for (_, address) in passed_through(root) {
        if !pci_addresses.contains(&address) {
            pci_addresses.push(address);
        }
    }
    Ok(Domain {
        uuid,
        name: name.to_owned(),
        is_ours: ours.is_some(),
        holdings: Holdings::read(root, &size),
        guest: match ours {
            // The metadata is out of date after a resize by hand.
            Some(guest) => Guest {
                size: Resources { memory_mb: size.memory_mb, vcpus: size.vcpus, ..guest.size },
                pci_addresses,
                ..guest
            },
            None => Guest {
                uuid: uuid.to_string().into(),
                size,
                display_name: Some(name.into()),
                pci_addresses,
                ..Guest::default()
            },
        },
        power: power.ok_or_else(|| format!("its state is {state:?}"))?,
        is_running: !state.starts_with("shut off"),
        is_frozen_by_migration: state == "paused (migrating)",
        address_source: interface
            .map(|it| if it.attribute("type") == Some("network") { "lease" } else { "arp" }),
    })
}

/// How many of a guest's `pci_addresses`, from the first, zonecast gave it.
fn assigned_devices(guest: &Guest) -> usize {
    guest.assignment.iter().flat_map(|assignment| &assignment.pci).map(|devices| devices.count as usize).sum()
}

fn size(domain: Node) -> Option<Resources> {
    let memory_kb: u64 = child(domain, "memory")?.text()?.parse().ok()?;
    let vcpu = child(domain, "vcpu")?;
    let vcpus: u32 = vcpu.attribute("current").or(vcpu.text())?.parse().ok()?;
    let memory_mb = memory_kb.div_ceil(1024).try_into().ok()?;
    Some(Resources { memory_mb, vcpus: vcpus.into(), ..Resources::default() })
}
