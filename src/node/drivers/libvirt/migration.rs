//! Sends a guest to another host's daemon, with its files unless that host sees them already.

use std::path::Path;
use std::time::Duration;

use tokio::fs;

use super::Libvirt;
use super::domain::{self, Domain};
use super::files::{Files, cannot, exists};
use super::image::{self, Image};
use super::virsh::Virsh;
use crate::node::drivers::program::seconds;
use crate::node::drivers::{Error, Guest, Migration, Power};

/// A transient storage pool over the destination's instance folder.
const POOL: &str = "zonecast";

/// The other host.
struct Destination {
    virsh: Virsh,
    data_uri: String,
    listen_address: String,
    /// The volumes that this migration has made. No other is ever removed.
    created: Vec<String>,
}

impl Libvirt {
    pub(super) async fn migrate(&self, guest: &Guest, migration: &Migration) -> Result<(), Error> {
        let mut there = self.destination(&migration.destination)?;
        let here = domain::find(&self.virsh, &guest.uuid).await?;
        let domain = match (here, domain::find(&there.virsh, &guest.uuid).await?) {
            (Some(domain), None) => domain,
            // It left before the agent restarted.
            (None, Some(_)) => return Ok(()),
            (None, None) => return Err(failed!("neither host has this guest")),
            (Some(_), Some(_)) => return Err(failed!("the destination has a guest with this id already")),
        };
        if domain.power == Power::Suspended {
            return Err(Error::Unsupported { driver: "libvirt", verb: "move the saved memory of" });
        }
        if domain.is_running && !migration.live {
            return Err(failed!("a guest must be stopped to move, or run and move live"));
        }
        if !domain.is_ours {
            if migration.copy_disks && !domain.is_running {
                return Err(failed!("the disks of a guest that zonecast did not build can only move live"));
            }
            return self.send(&domain, &there, migration.copy_disks).await;
        }

        // Measured, not taken on trust: a mistake either way would cost the guest its disk.
        if self.shares_files(&there).await? {
            return self.send(&domain, &there, false).await;
        }
        let files = self.files(domain.uuid);
        let sent = async {
            self.send_files(&domain, &files, &mut there).await?;
            self.send(&domain, &there, true).await
        };
        if let Err(error) = sent.await {
            let _ = files.end_work().await;
            if let Ok(None) = domain::find(&there.virsh, &guest.uuid).await {
                there.remove_created().await;
            }
            return Err(error);
        }
        // The guest has moved, so nothing may fail the migration any more.
        if let Err(error) = files.remove().await {
            tracing::warn!(instance = ?guest.uuid, %error, "a guest that moved has left files behind");
        }
        Ok(())
    }

    fn destination(&self, host: &str) -> Result<Destination, Error> {
        // It comes from a report, and must add no user, path or option to a URI.
        let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        if !is_plain || !host.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(failed!("cannot migrate to {host:?}, which is no host name"));
        }
        Ok(Destination {
            virsh: Virsh {
                uri: self.settings.live_migration_uri.replace("%s", host),
                limit: self.virsh.limit,
            },
            data_uri: self.settings.migration_data_uri.replace("%s", host),
            listen_address: self.settings.migration_listen_address.replace("%s", host),
            created: Vec::new(),
        })
    }

    /// Whether a file made here shows there.
    async fn shares_files(&self, there: &Destination) -> Result<bool, Error> {
        let folder = &self.settings.instance_dir;
        let name = format!("{:032x}.probe", fastrand::u128(..));
        let probe = folder.join(&name);
        fs::write(&probe, []).await.map_err(cannot("write", &probe))?;
        let volumes = there.volumes(folder).await;
        fs::remove_file(&probe).await.map_err(cannot("remove", &probe))?;
        Ok(volumes?.contains(&name))
    }

    /// QEMU copies a running guest's disk, into an empty one. Either way it arrives without its image.
    async fn send_files(&self, domain: &Domain, files: &Files, there: &mut Destination) -> Result<(), Error> {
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

    async fn send(&self, domain: &Domain, there: &Destination, copy_disks: bool) -> Result<(), Error> {
        let mut arguments = vec!["--desturi", &there.virsh.uri, "--persistent", "--undefinesource"];
        if domain.is_running {
            arguments.extend([
                "--live",
                "--auto-converge",
                "--abort-on-error",
                "--migrateuri",
                &there.data_uri,
            ]);
            if !there.listen_address.is_empty() {
                arguments.extend(["--listen-address", &there.listen_address]);
            }
            arguments.extend(copy_disks.then_some("--copy-storage-all"));
        } else {
            arguments.push("--offline");
        }
        let Err(error) = self.transfer(domain.uuid, "migrate", &arguments).await else { return Ok(()) };
        // After a time-out the job may still run, or have just ended well.
        let _ = self.virsh.on(domain.uuid, "domjobabort", &[]).await;
        let id = &domain.guest.uuid;
        match (domain::find(&self.virsh, id).await, domain::find(&there.virsh, id).await) {
            (Ok(None), Ok(Some(_))) => Ok(()),
            _ => Err(error),
        }
    }
}

impl Destination {
    /// Lists the files in the instance folder, as the other host sees it now.
    async fn volumes(&self, folder: &Path) -> Result<String, Error> {
        let folder = folder.to_string_lossy();
        let create = ["pool-create-as", "--name", POOL, "--type", "dir", "--target", &folder, "--build"];
        // It fails if the pool is there already.
        let created = self.virsh.run(&create).await;
        if let Err(error) = self.virsh.run(&["pool-refresh", "--pool", POOL]).await {
            return Err(created.err().unwrap_or(error));
        }
        self.virsh.run(&["vol-list", "--pool", POOL]).await
    }

    /// It fails if the file exists.
    async fn create(&mut self, path: &Path, format: &str, size_bytes: u64) -> Result<(), Error> {
        let (name, capacity) = (volume(path), size_bytes.to_string());
        let create =
            ["vol-create-as", "--pool", POOL, "--name", name, "--format", format, "--capacity", &capacity];
        self.virsh.run(&create).await?;
        self.created.push(name.to_owned());
        Ok(())
    }

    async fn upload(&mut self, from: &Path, to: &Path, limit: Duration) -> Result<(), Error> {
        self.create(to, "raw", 0).await?;
        let upload = ["vol-upload", "--pool", POOL, "--vol", volume(to), "--file", &from.to_string_lossy()];
        self.virsh.within(limit).run(&upload).await.map(drop)
    }

    async fn remove_created(&self) {
        for name in &self.created {
            if let Err(error) = self.virsh.run(&["vol-delete", "--pool", POOL, "--vol", name]).await {
                tracing::warn!(%error, "a failed migration has left {name} on its destination");
            }
        }
    }
}

fn volume(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).expect("a guest's files are named after a UUID")
}
