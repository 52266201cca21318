//! Makes, resizes and removes guests.
//!
//! A domain is defined before its files are made, and undefined after they are removed. So whatever a
//! crash leaves is listed, and no file is ever removed but through a domain that zonecast built.

use uuid::Uuid;

use super::definition::Definition;
use super::domain::{self, Domain};
use super::files::{cannot, exists, install};
use super::image::{self, Image};
use super::seed::Seed;
use super::virsh::Virsh;
use super::{Libvirt, capabilities};
use crate::node::drivers::{Error, Guest, Launch, Power};

impl Libvirt {
    pub(super) async fn build(&self, guest: &Guest, launch: &Launch) -> Result<(), Error> {
        let uuid = match domain::find(&self.virsh, &guest.uuid).await? {
            Some(domain) if !domain.is_ours => {
                return Err(failed!("a guest that zonecast did not build has this id"));
            }
            present if launch.storage().is_some() => return self.take_disk(present, guest, launch).await,
            None => new_uuid(),
            // It may have run, so its disk is neither made again nor removed on a failure.
            Some(domain) if exists(&self.files(domain.uuid).disk).await? => {
                return self.build_on_own_disk(&domain, guest, launch).await;
            }
            Some(domain) => domain.uuid,
        };
        let built = self.assemble(uuid, guest, launch).await;
        if built.is_err()
            && let Err(error) = self.destroy(guest).await
        {
            tracing::warn!(instance = ?guest.uuid, %error, "cannot clean up after a failed build");
        }
        built
    }

    async fn assemble(&self, uuid: Uuid, guest: &Guest, launch: &Launch) -> Result<(), Error> {
        let image = self.image_of(guest).await?;
        let size_bytes = image.size_within(guest.size.disk_gb)?;
        let seed = Seed::of(guest, launch)?;
        let files = self.files(uuid);
        self.define(uuid, guest, seed.is_some()).await?;

        let folder = &self.settings.instance_dir;
        tokio::fs::create_dir_all(folder).await.map_err(cannot("make", folder))?;
        files.begin_work().await?;
        if let Some(seed) = seed {
            seed.write(&files, self.virsh.limit).await?;
        }
        let disk = files.scratch.join("disk");
        image.overlay(&disk, size_bytes, self.virsh.limit).await?;
        install(&disk, &files.disk).await?;
        files.end_work().await?;
        self.shared_folder.record(&guest.uuid, &[uuid]).await?;
        self.first_start(uuid, launch).await
    }

    /// Finishes a build that was cut short, or brings a leftover back into use.
    pub(super) async fn build_on_own_disk(
        &self,
        domain: &Domain,
        guest: &Guest,
        launch: &Launch,
    ) -> Result<(), Error> {
        self.shared_folder.record(&guest.uuid, &[domain.uuid]).await?;
        if launch.evacuation.is_some() && !domain.is_running {
            // A leftover has the size, CPUs and devices of its earlier stay.
            self.resize(domain, guest).await?;
        }
        if launch.is_stopped() { Ok(()) } else { self.start(domain).await }
    }

    pub(super) async fn define(&self, uuid: Uuid, guest: &Guest, has_seed: bool) -> Result<(), Error> {
        let (files, uses_kvm) = (&self.files(uuid), self.uses_kvm().await?);
        let definition =
            Definition { uuid, guest, files, has_seed, uses_kvm, network: &self.settings.network };
        let xml = self.tuning(guest, true).await.apply(&definition.xml())?;
        self.virsh.feed(&["define", "--file", "/dev/stdin"], &xml).await.map(drop)
    }

    pub(super) async fn first_start(&self, uuid: Uuid, launch: &Launch) -> Result<(), Error> {
        if launch.is_stopped() { Ok(()) } else { self.virsh.on(uuid, "start", &[]).await }
    }

    pub(super) async fn image_of(&self, guest: &Guest) -> Result<Image, Error> {
        Image::find(&self.settings.image_dir, guest.image_ref.as_deref()).await
    }

    async fn uses_kvm(&self) -> Result<bool, Error> {
        if self.settings.virt_type != "auto" {
            return Ok(self.settings.virt_type == "kvm");
        }
        let capabilities = self.virsh.run(&["capabilities"]).await?;
        let capabilities = capabilities::parse(&capabilities)?;
        let mut offers = capabilities.descendants().filter(|node| node.has_tag_name("domain"));
        let has_kvm = offers.any(|offer| offer.attribute("type") == Some("kvm"));
        if !has_kvm {
            tracing::warn!("libvirt offers no KVM, so the guest is emulated, and slow");
        }
        Ok(has_kvm)
    }

    pub(super) async fn destroy(&self, guest: &Guest) -> Result<(), Error> {
        let Some(domain) = domain::find(&self.virsh, &guest.uuid).await? else { return Ok(()) };
        self.power_off(&domain).await?;
        // One that is arriving still runs on its source, perhaps from these very files.
        if domain.is_ours && domain.power != Power::Arriving {
            self.remove_files(&guest.uuid, domain.uuid).await?;
        }
        undefine(&self.virsh, &domain).await
    }

    pub(super) async fn remove_files(&self, instance: &str, domain: Uuid) -> Result<(), Error> {
        if self.shared_folder.locate(instance).await? == Some(domain) {
            self.shared_folder.forget(instance).await?;
        }
        self.files(domain).remove().await
    }

    /// The disk grows last, so the old size can be restored after any failure before that.
    pub(super) async fn resize(&self, domain: &Domain, guest: &Guest) -> Result<(), Error> {
        if domain.is_running || domain.power == Power::Suspended {
            return Err(failed!("only a stopped guest can be resized"));
        }
        let disk = self.files(domain.uuid).disk;
        let mut growth = None;
        if domain.is_ours {
            let present = Image::open(disk.clone()).await?;
            growth =
                Some(present.size_within(guest.size.disk_gb)?).filter(|&bytes| bytes > present.size_bytes);
        }
        let mut tuning = self.tuning(guest, true).await;
        for address in domain.foreign_devices().iter().filter(|it| !guest.pci_addresses.contains(it)) {
            // The agent would take it for free, and might give it to another guest.
            if self.lists_devices {
                return Err(failed!(
                    "the guest has the PCI device {address}, which zonecast did not give it; detach it first"
                ));
            }
            tuning.devices.push((address.clone(), true));
        }
        self.redefine(domain.uuid, &tuning).await?;
        match growth {
            Some(size_bytes) => image::grow(&disk, size_bytes, self.virsh.limit).await,
            None => Ok(()),
        }
    }
}

pub fn new_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid()
}

/// Removes a domain from either host of a migration, and leaves its files.
pub async fn remove_domain(virsh: &Virsh, domain: &Domain) -> Result<(), Error> {
    if domain.is_running {
        virsh.on(domain.uuid, "destroy", &[]).await?;
    }
    undefine(virsh, domain).await
}

async fn undefine(virsh: &Virsh, domain: &Domain) -> Result<(), Error> {
    let flags = ["--managed-save", "--snapshots-metadata", "--checkpoints-metadata", "--keep-nvram"];
    match virsh.on(domain.uuid, "undefine", &flags).await {
        // A transient domain went with its power.
        Err(error) if domain::find(virsh, &domain.guest.uuid).await?.is_some() => Err(error),
        _ => Ok(()),
    }
}
