//! The host to which a guest goes: its daemon, and the files in its instance folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::fs;

use super::Settings;
use super::files::{Files, cannot};
use super::virsh::Virsh;
use crate::model::Name;
use crate::node::drivers::Error;
use crate::node::drivers::program::seconds;

/// A transient storage pool over the destination's instance folder.
const POOL: &str = "zonecast";

pub struct Destination {
    pub host: Name,
    pub virsh: Virsh,
    instance_dir: PathBuf,
}

/// The files in the destination's instance folder, at one moment.
pub struct Volumes {
    listing: String,
    /// A file that is made on this host shows there.
    pub are_shared: bool,
}

impl Volumes {
    pub fn contains(&self, path: &Path) -> bool {
        self.listing.lines().any(|row| row.split_whitespace().next() == Some(volume(path)))
    }
}

impl Destination {
    pub fn new(settings: &Settings, host: &Name) -> Result<Self, Error> {
        // The name comes from a report, and must add no user, path or option to a URI.
        let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        if !is_plain || !host.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(failed!("cannot migrate to {host:?}, which is no host name"));
        }
        let uri = settings.live_migration_uri.replace("%s", host);
        let virsh = Virsh { uri, limit: seconds(settings.command_timeout) };
        Ok(Self { host: host.clone(), virsh, instance_dir: settings.instance_dir.clone() })
    }

    /// Sharing is measured, since a mistake either way would cost a guest its disk.
    pub async fn volumes(&self, files: &Files) -> Result<Volumes, Error> {
        let probe = files.probe(fastrand::u128(..));
        fs::write(&probe, []).await.map_err(cannot("write", &probe))?;
        let listing = self.list().await;
        files.remove_probes().await?;
        let mut volumes = Volumes { listing: listing?, are_shared: false };
        volumes.are_shared = volumes.contains(&probe);
        Ok(volumes)
    }

    async fn list(&self) -> Result<String, Error> {
        let folder = self.instance_dir.to_string_lossy();
        let create = ["pool-create-as", "--name", POOL, "--type", "dir", "--target", &folder, "--build"];
        // Creating the pool fails if it is there already.
        let created = self.virsh.run(&create).await;
        if let Err(error) = self.virsh.run(&["pool-refresh", "--pool", POOL]).await {
            return Err(created.err().unwrap_or(error));
        }
        self.virsh.run(&["vol-list", "--pool", POOL]).await
    }

    /// Fails if the file exists.
    pub async fn create(&self, path: &Path, format: &str, size_bytes: u64) -> Result<(), Error> {
        let (name, capacity) = (volume(path), size_bytes.to_string());
        let create =
            ["vol-create-as", "--pool", POOL, "--name", name, "--format", format, "--capacity", &capacity];
        self.virsh.run(&create).await.map(drop)
    }

    pub async fn upload(&self, from: &Path, to: &Path, limit: Duration) -> Result<(), Error> {
        self.create(to, "raw", 0).await?;
        let upload = ["vol-upload", "--pool", POOL, "--vol", volume(to), "--file", &from.to_string_lossy()];
        self.virsh.within(limit).run(&upload).await.map(drop)
    }

    /// Removes the destination's copies of a guest's files, and never the files themselves.
    pub async fn remove_copies(&self, files: &Files) -> Result<(), Error> {
        let volumes = self.volumes(files).await?;
        for path in [&files.disk, &files.seed, &files.console] {
            if volumes.contains(path) && !volumes.are_shared {
                self.virsh.run(&["vol-delete", "--pool", POOL, "--vol", volume(path)]).await?;
            }
        }
        Ok(())
    }
}

fn volume(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).expect("a guest's files are named after a UUID")
}
