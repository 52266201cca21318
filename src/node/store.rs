//! Keeps files that must outlive the agent, in a folder that other hosts' agents may use too.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::Serialize;

const DRAFT_SUFFIX: &str = ".draft";

/// A folder, locked for one host for as long as this or any of its stores exists.
#[derive(Clone)]
pub struct StateDir {
    path: PathBuf,
    _lock: Arc<File>,
}

impl StateDir {
    pub fn open(path: &Path, host: &str) -> anyhow::Result<Self> {
        let cannot = || format!("cannot use {} for the node's state; see --state-dir", path.display());
        make_folder(path).with_context(cannot)?;
        let lock = private_file().open(path.join(format!("{host}.lock"))).with_context(cannot)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: Arc::new(lock) }),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another agent is using {} for the host {host}; stop it, or give this one its own --host",
                    path.display()
                )
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
        }
    }

    pub fn store(&self, name: &str) -> Store {
        Store { file: Some((self.clone(), self.path.join(name))), saved: Vec::new() }
    }
}

/// One JSON file, which is replaced whole or not at all. The default store keeps nothing.
#[derive(Default)]
pub struct Store {
    file: Option<(StateDir, PathBuf)>,
    saved: Vec<u8>,
}

impl Store {
    /// What `read` makes of the file, or the default if there is none yet.
    pub fn load<T: Default>(&self, read: impl FnOnce(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let Some((_, path)) = &self.file else { return Ok(T::default()) };
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
            bytes => (bytes.map_err(Into::into).and_then(|bytes| read(&bytes)))
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Returns once the value is on the disk.
    pub async fn save(&mut self, value: &(impl Serialize + Sync)) -> anyhow::Result<()> {
        let Some((dir, path)) = &self.file else { return Ok(()) };
        let bytes = serde_json::to_vec(value)?;
        if bytes != self.saved {
            let (dir, target) = (dir.clone(), path.clone());
            let write = move || replace(&dir.path, &target, &bytes).map(|()| bytes);
            let written = tokio::task::spawn_blocking(write).await?;
            self.saved = written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

/// Makes a folder, and those above it, if they are missing. Other users can pass through them, as
/// QEMU's must on its way to the guests' disks, but cannot list them.
pub(super) fn make_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    for folder in missing.into_iter().rev() {
        match fs::create_dir(folder) {
            // Another host's agent was first.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            // A mode that is given at the making would be subject to the umask.
            made => made.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o711)))?,
        }
    }
    Ok(())
}

fn private_file() -> OpenOptions {
    File::options().write(true).create(true).truncate(true).mode(0o600).clone()
}

fn replace(dir: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    // The draft has a fixed name, so that one left by a crash, with its secrets, is overwritten.
    let mut draft = path.as_os_str().to_owned();
    draft.push(DRAFT_SUFFIX);
    let mut file = private_file().open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_folder_serves_one_agent_for_each_host_and_lets_others_through_but_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lib/state");
        let read = |store: &Store| store.load(|bytes| Ok(serde_json::from_slice::<u32>(bytes)?));
        let mut store = StateDir::open(&path, "h1").unwrap().store("h1.json");
        assert_eq!(read(&store).unwrap(), 0);

        store.save(&7).await.unwrap();

        assert_eq!(read(&store).unwrap(), 7);
        let mode = |name| fs::metadata(path.join(name)).unwrap().permissions().mode() & 0o777;
        assert_eq!(["..", ".", "h1.json", "h1.lock"].map(mode), [0o711, 0o711, 0o600, 0o600]);
        assert_eq!(read(&StateDir::open(&path, "h2").unwrap().store("h2.json")).unwrap(), 0);
        assert!(StateDir::open(&path, "h1").is_err_and(|error| error.to_string().contains("another agent")));
        fs::write(path.join("h1.json"), "{").unwrap();
        assert!(read(&store).is_err_and(|error| error.to_string().ends_with("state/h1.json")));
    }
}
