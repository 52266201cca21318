//! The instance folder, as other hosts may see it too.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::fs;

use super::files::cannot;
use crate::model::Name;
use crate::node::drivers::Error;
use crate::node::machine::storage_id_path;

pub struct SharedFolder {
    instance_dir: PathBuf,
}

impl SharedFolder {
    pub fn new(instance_dir: &Path) -> Self {
        Self { instance_dir: instance_dir.to_owned() }
    }

    /// Its id, if it is shared. This fails if it cannot tell, or an evacuation would leave the guests' disks behind.
    pub async fn survey(&self, limit: Duration) -> Result<Option<Name>, Error> {
        let late = |_| Err(failed!("{} does not answer", self.instance_dir.display()));
        tokio::time::timeout(limit, self.id()).await.unwrap_or_else(late)
    }

    async fn id(&self) -> Result<Option<Name>, Error> {
        let text = read(&storage_id_path(&self.instance_dir)).await?;
        Ok(Some(text.trim()).filter(|id| !id.is_empty()).map(Name::from))
    }
}

/// A file that is missing reads as empty.
async fn read(path: &Path) -> Result<String, Error> {
    match fs::read_to_string(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(cannot("read", path)),
    }
}
