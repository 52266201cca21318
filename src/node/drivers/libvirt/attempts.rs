//! Remembers each attempt at a migration until both hosts are clear of it. These types are a stored format.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

use crate::model::Name;
use crate::node::Store;
use crate::node::drivers::Error;

/// It is stored once the destination is known to have nothing of the guest. So whatever the
/// destination has later is this attempt's to remove.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub instance: Name,
    pub domain: Uuid,
    pub destination: Name,
    /// The hosts share no folder, so each may have a copy of the guest's files.
    pub copies_files: bool,
    pub phase: Phase,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The guest is this host's, and the destination has at most copies of its files.
    AtSource,
    /// libvirt may have been told to migrate, so the guest may be at either end.
    InTransit,
}

#[derive(Default)]
pub struct Attempts {
    stored: Mutex<(Vec<Attempt>, Store)>,
    locks: Mutex<HashMap<Name, Arc<Mutex<()>>>>,
}

impl Attempts {
    pub fn load(store: Store) -> anyhow::Result<Self> {
        let attempts = store.load(|bytes| Ok(serde_json::from_slice(bytes)?))?;
        Ok(Self { stored: Mutex::new((attempts, store)), locks: Mutex::default() })
    }

    /// Only the holder of a guest's lock may act on its attempts.
    pub async fn lock(&self, instance: &Name) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.locks.lock().await;
            locks.retain(|_, lock| Arc::strong_count(lock) > 1);
            locks.entry(instance.clone()).or_default().clone()
        };
        lock.lock_owned().await
    }

    pub async fn all(&self) -> Vec<Attempt> {
        self.stored.lock().await.0.clone()
    }

    /// A guest has at most one for each destination.
    pub async fn of(&self, instance: &Name) -> Vec<Attempt> {
        self.all().await.into_iter().filter(|attempt| attempt.instance == *instance).collect()
    }

    pub async fn put(&self, attempt: &Attempt) -> Result<(), Error> {
        self.change(|attempts| {
            attempts.retain(|other| !other.has_route_of(attempt));
            attempts.push(attempt.clone());
        })
        .await
    }

    pub async fn remove(&self, attempt: &Attempt) -> Result<(), Error> {
        self.change(|attempts| attempts.retain(|other| !other.has_route_of(attempt))).await
    }

    /// Once a guest has left, this host can no longer tell its stale copies from its only disk.
    pub async fn remove_all(&self, instance: &Name) -> Result<(), Error> {
        self.change(|attempts| attempts.retain(|other| other.instance != *instance)).await
    }

    async fn change(&self, change: impl FnOnce(&mut Vec<Attempt>)) -> Result<(), Error> {
        let (attempts, store) = &mut *self.stored.lock().await;
        change(attempts);
        store.save(attempts).await.map_err(|error| failed!("{error:#}"))
    }
}

impl Attempt {
    fn has_route_of(&self, other: &Self) -> bool {
        self.instance == other.instance && self.destination == other.destination
    }
}
