//! Finds an instance's disk in an instance folder that hosts share. The records are a stored format.
//!
//! Files are named after a domain, which only its own host knows. So each instance has a record there too, with
//! one domain's UUID to a line. Its disk is that of the first domain that has one.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::definition::domain_name;
use super::domain::Domain;
use super::files::{Files, cannot, exists, gone};
use crate::model::Name;
use crate::node::drivers::{Error, Power};
use crate::node::machine::storage_id_path;

const RECORDS_FOLDER: &str = ".zonecast-disks";

pub struct SharedFolder {
    instance_dir: PathBuf,
    /// The domains whose instances a survey has seen to have a record.
    recorded: Mutex<HashSet<Uuid>>,
}

impl SharedFolder {
    pub fn new(instance_dir: &Path) -> Self {
        Self { instance_dir: instance_dir.to_owned(), recorded: Mutex::default() }
    }

    /// Returns the folder's id if it is shared, once other hosts can find the disks of these domains. It fails if
    /// it cannot tell, since an evacuation from a host without an id leaves the disks behind.
    pub async fn survey(&self, domains: &[Domain], limit: Duration) -> Result<Option<Name>, Error> {
        let survey = async {
            let id = self.id().await?;
            if id.is_some() {
                self.record_older_guests(domains).await?;
            }
            Ok(id)
        };
        let late = |_| Err(failed!("{} does not answer", self.instance_dir.display()));
        tokio::time::timeout(limit, survey).await.unwrap_or_else(late)
    }

    /// They were built before the folder was known to be shared. A leftover must not displace a later record.
    async fn record_older_guests(&self, domains: &[Domain]) -> Result<(), Error> {
        let mut recorded = self.recorded.lock().await;
        let mut seen = HashSet::new();
        for domain in domains.iter().filter(|domain| domain.is_ours && domain.power != Power::Arriving) {
            if !recorded.contains(&domain.uuid) && !exists(&self.record_path(&domain.guest.uuid)).await? {
                if !self.has_disk(domain.uuid).await? {
                    continue;
                }
                self.record(&domain.guest.uuid, &[domain.uuid]).await?;
            }
            seen.insert(domain.uuid);
        }
        *recorded = seen;
        Ok(())
    }

    /// Notes which domains may have an instance's disk, unless the folder is this host's alone.
    pub async fn record(&self, instance: &str, domains: &[Uuid]) -> Result<(), Error> {
        if self.id().await?.is_none() {
            return Ok(());
        }
        let path = self.record_path(instance);
        let draft = path.with_file_name(format!("{:032x}.draft", fastrand::u128(..)));
        let lines: String = domains.iter().map(|domain| format!("{domain}\n")).collect();
        let write = async {
            fs::create_dir_all(self.instance_dir.join(RECORDS_FOLDER)).await?;
            let mut file = File::create(&draft).await?;
            file.write_all(lines.as_bytes()).await?;
            file.flush().await?;
            file.sync_all().await?;
            fs::rename(&draft, &path).await
        };
        write.await.map_err(cannot("write", &path))
    }

    pub async fn forget(&self, instance: &str) -> Result<(), Error> {
        let path = self.record_path(instance);
        gone(fs::remove_file(&path).await).map_err(cannot("remove", &path))
    }

    /// The domain that has an instance's disk.
    pub async fn locate(&self, instance: &str) -> Result<Option<Uuid>, Error> {
        let record = read(&self.record_path(instance)).await?;
        for line in record.lines() {
            if let Ok(domain) = Uuid::try_parse(line)
                && self.has_disk(domain).await?
            {
                return Ok(Some(domain));
            }
        }
        Ok(None)
    }

    async fn id(&self) -> Result<Option<Name>, Error> {
        let text = read(&storage_id_path(&self.instance_dir)).await?;
        Ok(Some(text.trim()).filter(|id| !id.is_empty()).map(Name::from))
    }

    async fn has_disk(&self, domain: Uuid) -> Result<bool, Error> {
        exists(&Files::of(&self.instance_dir, domain).disk).await
    }

    fn record_path(&self, instance: &str) -> PathBuf {
        self.instance_dir.join(RECORDS_FOLDER).join(domain_name(instance))
    }
}

/// A file that is missing reads as empty.
async fn read(path: &Path) -> Result<String, Error> {
    match fs::read_to_string(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(cannot("read", path)),
    }
}
