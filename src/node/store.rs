//! Keeps files that must outlive the agent, in a folder that only one agent can use.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::Serialize;

const DRAFT_SUFFIX: &str = ".draft";

/// A folder, locked for as long as this or any of its stores exists.
#[derive(Clone)]
pub struct StateDir {
    path: PathBuf,
    _lock: Arc<File>,
}

impl StateDir {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let cannot = || format!("cannot use {} for the node's state; see --state-dir", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(cannot)?;
        let lock = File::create(path.join("lock")).with_context(cannot)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: Arc::new(lock) }),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another agent is using {}; stop it, or give this one its own --state-dir",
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

fn replace(dir: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    use std::os::unix::fs::OpenOptionsExt;
    // The draft has a fixed name, so that one left by a crash, with its secrets, is overwritten.
    let mut draft = path.as_os_str().to_owned();
    draft.push(DRAFT_SUFFIX);
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test]
    async fn a_folder_serves_one_agent_and_keeps_its_files_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        let read = |store: &Store| store.load(|bytes| Ok(serde_json::from_slice::<u32>(bytes)?));
        let mut store = StateDir::open(&path).unwrap().store("h1.json");
        assert_eq!(read(&store).unwrap(), 0);

        store.save(&7).await.unwrap();

        assert_eq!(read(&store).unwrap(), 7);
        assert_eq!(fs::metadata(path.join("h1.json")).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(StateDir::open(&path).is_err_and(|error| error.to_string().contains("another agent")));
        fs::write(path.join("h1.json"), "{").unwrap();
        assert!(read(&store).is_err_and(|error| error.to_string().ends_with("state/h1.json")));
    }
}
