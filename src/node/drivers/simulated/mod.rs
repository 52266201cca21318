//! A hypervisor whose guests exist only on paper.

mod hardware;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, broadcast};
use tokio::time::sleep;

use super::{Action, Device, Driver, Error, Found, Guest, Migration, Power, Survey, kept};
use crate::model::hardware::Cell;
use crate::model::{Name, Resources};
use crate::node::Store;

const ABORTED: &str = "the migration was aborted";

/// The simulated driver, which runs no real guests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Each simulated host's memory. Nothing is reserved from it.
    pub memory_mb: u32,
    /// Each simulated host's CPUs.
    pub vcpus: u32,
    /// Each simulated host's disk.
    pub disk_gb: u32,
    /// Hosts with the same name here pretend to [share their disks](node.md#shared-storage).
    pub shared_storage: Option<String>,
    /// Its NUMA cells, one to a socket. They divide its memory evenly, and its CPUs in runs.
    pub cells: u32,
    /// This many CPUs in a row are the threads of one core.
    pub threads_per_core: u32,
    /// The pages of 2 MB in each cell, out of its memory.
    pub huge_pages_2mb: u32,
    /// The pages of 1 GB in each cell, out of its memory.
    pub huge_pages_1gb: u32,
    /// Its devices, as `vendor:product:count`, such as `["10de:20b5:4"]`. They go to the cells in turn.
    pub pci_devices: Vec<String>,
    /// Seconds that a build, a migration or a resize takes, from 0 to 86400.
    pub build_time: f64,
    /// The share of builds that fail, from 0 to 1.
    pub failure_rate: f64,
    /// The share of migrations and resizes that fail, from 0 to 1.
    pub migration_failure_rate: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            memory_mb: 65_536,
            vcpus: 32,
            disk_gb: 2000,
            shared_storage: None,
            cells: 0,
            threads_per_core: 2,
            huge_pages_2mb: 0,
            huge_pages_1gb: 0,
            pci_devices: Vec::new(),
            build_time: 0.2,
            failure_rate: 0.0,
            migration_failure_rate: 0.0,
        }
    }
}

pub struct Simulated {
    settings: Settings,
    cells: Vec<Cell>,
    devices: Vec<Device>,
    /// With a store that keeps them, they outlive the agent as real guests do.
    guests: Mutex<(BTreeMap<Name, Found>, Store)>,
    /// The guests whose migrations are to end early. The agent repeats an abort that is missed.
    aborts: broadcast::Sender<Name>,
}

impl Simulated {
    pub fn new(settings: Settings, store: Store) -> anyhow::Result<Self> {
        let guests = store.load(|bytes| Ok(serde_json::from_slice(bytes)?))?;
        let (cells, devices) = settings.hardware()?;
        Ok(Self {
            settings,
            cells,
            devices,
            guests: Mutex::new((guests, store)),
            aborts: broadcast::Sender::new(64),
        })
    }

    async fn act(&self, guest: &Guest, action: &Action) -> Result<(), Error> {
        let failure_rate = match action {
            Action::AbortMigration => return Ok(_ = self.aborts.send(guest.uuid.clone())),
            Action::Migrate(Migration { recall: Some(_), .. }) => {
                let is_here = self.guests.lock().await.0.contains_key(&guest.uuid);
                return if is_here { Err(failed!("{ABORTED}")) } else { Ok(()) };
            }
            Action::Build(_) => Some(self.settings.failure_rate),
            Action::Migrate(_) | Action::Resize => Some(self.settings.migration_failure_rate),
            _ => None,
        };
        if let Some(rate) = failure_rate {
            tokio::select! {
                () = sleep(Duration::from_secs_f64(self.settings.build_time)) => {}
                () = self.abort_of(guest), if matches!(action, Action::Migrate(_)) => return Err(failed!("{ABORTED}")),
            }
            if fastrand::f64() < rate {
                return Err(Error::Failed("a simulated failure".into()));
            }
        }
        let (guests, store) = &mut *self.guests.lock().await;
        let before = guests.get(&guest.uuid).map(|found| found.state);
        match (action, before) {
            (Action::FetchImage, _) | (Action::PowerOff, None) => {}
            (Action::Destroy | Action::ClearLeftover | Action::Migrate(_), _) => {
                _ = guests.remove(&guest.uuid)
            }
            // There is nothing to carry, so a guest arrives by being announced.
            (Action::Build(_) | Action::Receive { .. }, _) | (Action::Resize, Some(_)) => {
                let state = action.leaves().or(before).unwrap_or(Power::Stopped);
                guests.insert(guest.uuid.clone(), Found { guest: kept(guest), state, fixed_ips: Vec::new() });
            }
            (_, Some(before)) => {
                guests
                    .entry(guest.uuid.clone())
                    .and_modify(|found| found.state = action.leaves().unwrap_or(before));
            }
            (_, None) => return Err(Error::Failed("there is no such guest".into())),
        }
        store.save(guests).await.map_err(|error| failed!("{error:#}"))
    }

    async fn abort_of(&self, guest: &Guest) {
        let mut aborts = self.aborts.subscribe();
        while aborts.recv().await.ok().as_ref() != Some(&guest.uuid) {}
    }
}

impl Driver for Simulated {
    fn survey(&self) -> BoxFuture<'_, Result<Survey, Error>> {
        let Settings { memory_mb, vcpus, disk_gb, .. } = self.settings;
        let (memory_mb, vcpus, disk_gb) = (memory_mb.into(), vcpus.into(), disk_gb.into());
        Box::pin(async move {
            Ok(Survey {
                hypervisor_type: Some("simulated".into()),
                hypervisor_version: 1_000_000,
                capacity: Some(Resources { memory_mb, vcpus, disk_gb, ..Resources::default() }),
                shared_storage: self.settings.shared_storage.as_deref().map(Name::from),
                cells: self.cells.clone(),
                pci_devices: self.devices.clone(),
                guests: self.guests.lock().await.0.values().cloned().collect(),
                ..Survey::default()
            })
        })
    }

    fn perform<'a>(&'a self, guest: &'a Guest, action: &'a Action) -> BoxFuture<'a, Result<(), Error>> {
        self.act(guest, action).boxed()
    }
}
