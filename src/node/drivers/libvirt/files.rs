//! The files of a guest that zonecast built.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::fs;
use uuid::Uuid;

use crate::node::drivers::Error;

/// They are named after the domain's UUID. So no tenant's text is in a path, and where hosts share
/// the folder, removing one build of an instance leaves a later one alone. They lie side by side,
/// so that a migration can reach them as volumes of one storage pool.
pub struct Files {
    pub disk: PathBuf,
    pub seed: PathBuf,
    pub console: PathBuf,
    /// A folder for what is half made, so that a file under its real name is whole.
    pub scratch: PathBuf,
}

impl Files {
    pub fn of(instance_dir: &Path, domain: Uuid) -> Self {
        let path = |extension| instance_dir.join(format!("{domain}.{extension}"));
        Self { disk: path("qcow2"), seed: path("iso"), console: path("log"), scratch: path("tmp") }
    }

    /// A file that shows whether another host sees this folder. A new number defeats that host's cache.
    pub fn probe(&self, number: u128) -> PathBuf {
        self.disk.with_extension(format!("{number:032x}.probe"))
    }

    /// Removes those that a crash has left, too.
    pub async fn remove_probes(&self) -> Result<(), Error> {
        let folder = self.disk.parent().expect("a guest's files lie in a folder");
        let prefix = self.disk.with_extension("").to_string_lossy().into_owned();
        let mut entries = fs::read_dir(folder).await.map_err(cannot("list", folder))?;
        while let Some(entry) = entries.next_entry().await.map_err(cannot("list", folder))? {
            let path = entry.path();
            if path.to_string_lossy().starts_with(&prefix) && path.extension() == Some("probe".as_ref()) {
                gone(fs::remove_file(&path).await).map_err(cannot("remove", &path))?;
            }
        }
        Ok(())
    }

    /// Makes the scratch folder, empty and private.
    pub async fn begin_work(&self) -> Result<(), Error> {
        self.end_work().await?;
        fs::DirBuilder::new().mode(0o700).create(&self.scratch).await.map_err(cannot("make", &self.scratch))
    }

    pub async fn end_work(&self) -> Result<(), Error> {
        gone(fs::remove_dir_all(&self.scratch).await).map_err(cannot("remove", &self.scratch))
    }

    pub async fn remove(&self) -> Result<(), Error> {
        let rotated = (0..10).map(|age| self.console.with_extension(format!("log.{age}")));
        for path in [&self.disk, &self.seed, &self.console].into_iter().cloned().chain(rotated) {
            gone(fs::remove_file(&path).await).map_err(cannot("remove", &path))?;
        }
        self.end_work().await
    }
}

/// Gives a finished file its real name, out of other users' sight. libvirt lends it to QEMU.
pub async fn install(made: &Path, path: &Path) -> Result<(), Error> {
    fs::set_permissions(made, Permissions::from_mode(0o600)).await.map_err(cannot("protect", made))?;
    fs::rename(made, path).await.map_err(cannot("make", path))
}

pub async fn exists(path: &Path) -> Result<bool, Error> {
    fs::try_exists(path).await.map_err(cannot("look for", path))
}

pub fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| failed!("cannot {verb} {}: {error}", path.display())
}

pub fn gone(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
