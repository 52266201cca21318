//! Sends a guest to another host's daemon, with its files unless that host sees them already.

use super::Libvirt;
use super::attempts::{Attempt, Phase};
use super::destination::Destination;
use super::domain::{self, Domain};
use super::files::exists;
use super::image::{self, Image};
use super::recovery::Outcome;
use super::transport::Transport;
use crate::node::drivers::program::seconds;
use crate::node::drivers::{Error, Guest, Migration, Power, Recall};

impl Libvirt {
    pub(super) async fn migrate(&self, guest: &Guest, migration: &Migration) -> Result<(), Error> {
        let there = Destination::new(&self.settings, &migration.destination)?;
        let _lock = self.attempts.lock(&guest.uuid).await;
        let earlier = self.attempts.of(&guest.uuid).await;
        let attempt = earlier.iter().find(|attempt| attempt.destination == there.host);
        if let Some(attempt) = attempt.filter(|attempt| attempt.phase == Phase::InTransit)
            && migration.recall == Some(Recall::DestinationDown)
        {
            self.take_back(attempt).await.map_err(Error::undecided)?;
        } else if let Some(attempt) = attempt
            && self.recover(attempt, &there).await? == Outcome::Moved
        {
            return Ok(());
        }

        let here = domain::find(&self.virsh, &guest.uuid).await?;
        if migration.recall.is_some() {
            return if here.is_some() { Err(failed!("the migration was called off")) } else { Ok(()) };
        }
        let domain = match (here, domain::find(&there.virsh, &guest.uuid).await) {
            (Some(domain), Ok(None)) => domain,
            (Some(_), Ok(Some(_))) => {
                return Err(failed!("the destination has a guest with this id already"));
            }
            (Some(_), Err(error)) => return Err(error),
            // The guest left before the agent restarted.
            (None, Ok(Some(_))) => return Ok(()),
            (None, Ok(None)) => return Err(failed!("neither host has this guest")),
            (None, Err(error)) => return Err(error.undecided()),
        };
        check(&domain, migration)?;
        let mut attempt = Attempt {
            instance: guest.uuid.clone(),
            domain: domain.uuid,
            destination: there.host.clone(),
            copies_files: domain.is_ours && self.needs_copies(&domain, &there).await?,
            phase: Phase::AtSource,
        };
        let Err(cause) = self.send(&mut attempt, &domain, &there, migration).await else {
            self.clear_source(&attempt).await;
            return Ok(());
        };
        tracing::warn!(instance = ?guest.uuid, %cause, "a migration has broken off");
        match self.recover(&attempt, &there).await {
            Ok(Outcome::Moved) => Ok(()),
            Ok(Outcome::Stayed) => Err(cause),
            Err(error @ Error::Undecided(_)) => Err(error),
            Err(error) => {
                tracing::warn!(instance = ?guest.uuid, %error, "its destination will be cleaned up later");
                Err(cause)
            }
        }
    }

    /// Fails if the destination has such files already, since they may be somebody's only copy.
    async fn needs_copies(&self, domain: &Domain, there: &Destination) -> Result<bool, Error> {
        let files = self.files(domain.uuid);
        let volumes = there.volumes(&files).await?;
        if volumes.are_shared {
            return Ok(false);
        }
        match [&files.disk, &files.seed].into_iter().find(|path| volumes.contains(path)) {
            Some(path) => {
                Err(failed!("{} exists on {} already; remove it there", path.display(), there.host))
            }
            None => Ok(true),
        }
    }

    async fn send(
        &self,
        attempt: &mut Attempt,
        domain: &Domain,
        there: &Destination,
        migration: &Migration,
    ) -> Result<(), Error> {
        let copy_disks = if domain.is_ours { attempt.copies_files } else { migration.copy_disks };
        self.attempts.put(attempt).await?;
        if attempt.copies_files {
            self.send_files(domain, there).await?;
        }
        // With `--p2p` the daemon leads the migration, and ends it cleanly whatever happens to `virsh`.
        let mut arguments = vec!["--desturi", &there.virsh.uri, "--p2p", "--persistent", "--undefinesource"];
        let mut transport = Transport::default();
        if domain.is_running {
            transport = Transport::open(&self.settings, &self.virsh, there, domain).await?;
            arguments.extend(["--live", "--auto-converge", "--abort-on-error"]);
            arguments.extend(copy_disks.then_some("--copy-storage-all"));
        } else {
            arguments.push("--offline");
        }
        let mut options = transport.options(copy_disks);
        let definitions = self.prepare_departure(domain, migration).await?;
        options
            .extend(definitions.iter().map(|(option, file)| format!("{option}={}", file.path().display())));
        arguments.extend(options.iter().map(String::as_str));
        attempt.phase = Phase::InTransit;
        self.attempts.put(attempt).await?;
        transport.carry(self.transfer(domain.uuid, "migrate", &arguments)).await
    }

    /// QEMU copies a running guest's disk, into an empty one. Either way it arrives without its image.
    async fn send_files(&self, domain: &Domain, there: &Destination) -> Result<(), Error> {
        let files = self.files(domain.uuid);
        let limit = seconds(self.settings.transfer_timeout);
        if exists(&files.seed).await? {
            there.upload(&files.seed, &files.seed, limit).await?;
        }
        if domain.is_running {
            let size_bytes = Image::open(files.disk.clone()).await?.size_bytes;
            return there.create(&files.disk, "qcow2", size_bytes).await;
        }
        files.begin_work().await?;
        let flat = files.scratch.join("disk");
        image::flatten(&files.disk, &flat, limit).await?;
        there.upload(&flat, &files.disk, limit).await
    }
}

fn check(domain: &Domain, migration: &Migration) -> Result<(), Error> {
    if domain.power == Power::Suspended {
        return Err(Error::Unsupported { driver: "libvirt", verb: "move the saved memory of" });
    }
    if domain.is_running && !migration.live {
        return Err(failed!("a guest must be stopped to move, or run and move live"));
    }
    if let Some(address) = domain.foreign_devices().first() {
        return Err(failed!(
            "a guest cannot move with the PCI device {address}, which zonecast did not give it"
        ));
    }
    if let Some(address) = domain.guest.pci_addresses.first().filter(|_| domain.is_running) {
        return Err(failed!("a guest cannot move live with the PCI device {address}; stop it first"));
    }
    if !domain.is_ours && migration.copy_disks && !domain.is_running {
        return Err(failed!("the disks of a guest that zonecast did not build can only move live"));
    }
    Ok(())
}
