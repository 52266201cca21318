//! Gives domains their assignments: as they are defined, as they start, and at both ends of a migration.

use std::collections::BTreeMap;
use std::io::Write;

use tempfile::NamedTempFile;
use uuid::Uuid;

use super::Libvirt;
use super::affinity::Affinity;
use super::domain::Domain;
use super::tuning::Tuning;
use crate::model::flag;
use crate::model::hardware::AssignedDevices;
use crate::node::drivers::{Error, Guest, Migration, Power};

impl Libvirt {
    /// Attaches the guest's devices.
    pub(super) async fn tuning<'a>(&self, guest: &'a Guest, reshapes: bool) -> Tuning<'a> {
        let pools = guest.assignment.as_ref().map_or(&[][..], |assignment| &assignment.pci);
        let mut devices = Vec::new();
        for address in &guest.pci_addresses {
            let port = self.devices.port_of(address).await;
            let is_own = |pool: &&AssignedDevices| {
                pool.kind.address.as_ref() == Some(port.as_ref().unwrap_or(address))
            };
            let tag = pools.iter().filter(is_own).find_map(|pool| flag(pool.kind.tags.get("managed")?));
            devices.push((address.clone(), tag.unwrap_or(true)));
        }
        Tuning { guest, reshapes, devices }
    }

    /// Changes what the domain will have from its next start, in one step.
    pub(super) async fn redefine(&self, domain: Uuid, tuning: &Tuning<'_>) -> Result<(), Error> {
        match self.changed_xml(domain, "--inactive", tuning).await? {
            Some(xml) => self.virsh.feed(&["define", "--file", "/dev/stdin"], &xml).await.map(drop),
            None => Ok(()),
        }
    }

    /// Before a guest boots, gives it the shared CPUs of today, and the devices that a failed move took from it.
    pub(super) async fn prepare_boot(&self, domain: &Domain, guest: &Guest) -> Result<(), Error> {
        if !domain.is_ours || (guest.shared_cpus.is_empty() && domain.guest.pci_addresses.is_empty()) {
            return Ok(());
        }
        let guest = Guest { shared_cpus: guest.shared_cpus.clone(), ..domain.guest.clone() };
        self.redefine(domain.uuid, &self.tuning(&guest, false).await).await
    }

    /// The options of `virsh migrate` that give the destination a domain without this host's CPUs, cells and
    /// devices. Each comes with the file that it is to name.
    pub(super) async fn prepare_departure(
        &self,
        domain: &Domain,
        migration: &Migration,
    ) -> Result<Vec<(&'static str, NamedTempFile)>, Error> {
        if !domain.guest.pci_addresses.is_empty() {
            // libvirt lets no migration change the number of devices. The metadata still lists them.
            self.redefine(
                domain.uuid,
                &Tuning { guest: &domain.guest, reshapes: false, devices: Vec::new() },
            )
            .await?;
        }
        let guest = Guest {
            assignment: migration.assignment.clone(),
            pci_addresses: Vec::new(),
            ..domain.guest.clone()
        };
        let tuning = Tuning { guest: &guest, reshapes: false, devices: Vec::new() };
        // A stopped guest is defined from `--xml`, and libvirt does not send the other.
        let views: &[_] = match domain.is_running {
            true => &[("--xml", "--migratable"), ("--persistent-xml", "--inactive")],
            false => &[("--xml", "--inactive")],
        };
        let mut options = Vec::new();
        for &(option, view) in views {
            let Some(xml) = self.changed_xml(domain.uuid, view, &tuning).await? else { continue };
            let file =
                NamedTempFile::new().and_then(|mut file| file.write_all(xml.as_bytes()).map(|()| file));
            options.push((option, file.map_err(|error| failed!("cannot write a temporary file: {error}"))?));
        }
        Ok(options)
    }

    /// Adds what the source could not know: this host's shared CPUs, and the addresses of its devices.
    pub(super) async fn receive(&self, domain: &Domain, guest: &Guest) -> Result<(), Error> {
        let mut arrived = Guest { shared_cpus: guest.shared_cpus.clone(), ..domain.guest.clone() };
        let (old, new) = (&arrived.size, &guest.size);
        // An assignment for another size is left to the resize that follows.
        if (old.memory_mb, old.vcpus) == (new.memory_mb, new.vcpus.max(1)) {
            arrived.assignment.clone_from(&guest.assignment);
            arrived.pci_addresses.clone_from(&guest.pci_addresses);
        }
        self.redefine(domain.uuid, &self.tuning(&arrived, false).await).await?;
        if matches!(domain.power, Power::Active | Power::Paused) {
            self.virsh.batch(&pin_commands(domain, Affinity::of(&arrived))).await?;
        }
        Ok(())
    }

    async fn changed_xml(
        &self,
        domain: Uuid,
        view: &str,
        tuning: &Tuning<'_>,
    ) -> Result<Option<String>, Error> {
        let xml =
            self.virsh.run(&["dumpxml", "--domain", &domain.to_string(), view, "--security-info"]).await?;
        Ok(Some(tuning.apply(&xml)?).filter(|tuned| *tuned != xml))
    }
}

/// The commands that move the threads of a running domain.
fn pin_commands(Domain { uuid, guest, .. }: &Domain, affinity: Affinity) -> Vec<String> {
    let Affinity { floating, mut vcpus, mut emulator, .. } = affinity;
    if !floating.is_empty() {
        vcpus = BTreeMap::from_iter((0..guest.size.vcpus as u32).map(|vcpu| (vcpu, floating.clone())));
        emulator = floating;
    }
    let mut commands =
        Vec::from_iter(vcpus.iter().map(|(vcpu, cpus)| format!("vcpupin {uuid} {vcpu} {cpus} --live")));
    if !emulator.is_empty() {
        commands.push(format!("emulatorpin {uuid} {emulator} --live"));
    }
    commands
}
