//! Runs guests under libvirt and QEMU, through `virsh`.

mod affinity;
mod assigning;
mod attempts;
mod capabilities;
mod definition;
mod destination;
mod devices;
mod domain;
mod evacuees;
mod files;
mod holdings;
mod image;
mod lifecycle;
mod migration;
mod power;
mod recovery;
mod seed;
mod settings;
mod shared_folder;
mod survey;
#[cfg(test)]
mod tests;
mod transport;
mod tuning;
mod tunnel;
mod virsh;
mod xml;

use std::collections::HashMap;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::program::seconds;
use super::{Action, Driver, Error, Guest, Power, Survey};
use crate::node::Store;
use attempts::Attempts;
use devices::Devices;
use files::Files;
pub use settings::Settings;
use shared_folder::SharedFolder;
use virsh::Virsh;

pub struct Libvirt {
    settings: Settings,
    virsh: Virsh,
    attempts: Attempts,
    shared_folder: SharedFolder,
    /// The last measured disks of guests that zonecast did not build. libvirt cannot measure a busy one.
    foreign_disks_gb: Mutex<HashMap<Uuid, i64>>,
    capabilities: tokio::sync::OnceCell<capabilities::Capabilities>,
    lists_devices: bool,
    devices: Devices,
}

impl Libvirt {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let bad_option = |option, problem| Err(Error::BadOption { section: "libvirt", option, problem });
        let mut settings = settings.clone();
        settings.virt_type.make_ascii_lowercase();
        if !["auto", "kvm", "qemu"].contains(&settings.virt_type.as_str()) {
            return bad_option("virt_type", "must be auto, kvm or qemu");
        }
        for (option, path) in [("image_dir", &settings.image_dir), ("instance_dir", &settings.instance_dir)] {
            // The daemon and the other hosts have working folders of their own.
            if !path.is_absolute() {
                return bad_option(option, "must be an absolute path");
            }
        }
        if !settings.migration_socket_dir.starts_with('/')
            || !tunnel::is_plain(&settings.migration_socket_dir)
        {
            return Err(failed!(
                "`migration_socket_dir` in section [libvirt] must be an absolute path of letters, digits and /.-_"
            ));
        }
        let uri =
            Some(&*settings.connection_uri).filter(|uri| !uri.is_empty()).unwrap_or(settings::DEFAULT_URI);
        let virsh = Virsh { uri: uri.to_owned(), limit: seconds(settings.command_timeout) };
        Ok(Self {
            shared_folder: SharedFolder::new(&settings.instance_dir),
            settings,
            virsh,
            attempts: Attempts::default(),
            foreign_disks_gb: Mutex::default(),
            capabilities: Default::default(),
            lists_devices: false,
            devices: Devices::default(),
        })
    }

    /// Its surveys list every PCI device, the host's own too, so a `device_spec` must select among them.
    pub fn with_devices(self) -> Self {
        Self { lists_devices: true, ..self }
    }

    /// With a store that keeps them, the migrations that a crash interrupts can be cleaned up.
    pub fn with_store(self, store: Store) -> anyhow::Result<Self> {
        Ok(Self { attempts: Attempts::load(store)?, ..self })
    }

    async fn act(&self, guest: &Guest, action: &Action) -> Result<(), Error> {
        let domain = async {
            domain::find(&self.virsh, &guest.uuid).await?.ok_or(failed!("libvirt has no such guest"))
        };
        match action {
            Action::FetchImage => self.image_of(guest).await.map(drop),
            Action::Build(launch) => self.build(guest, launch).await,
            Action::Destroy => self.destroy(guest).await,
            Action::Stop => self.stop(&domain.await?).await,
            Action::ClearLeftover => self.clear_leftover(guest).await,
            Action::PowerOff => match domain::find(&self.virsh, &guest.uuid).await? {
                Some(domain) => self.power_off(&domain).await,
                None => Ok(()),
            },
            Action::Start | Action::Unpause | Action::Resume => {
                let domain = domain.await?;
                if matches!(domain.power, Power::Stopped | Power::Error) {
                    self.prepare_boot(&domain, guest).await?;
                }
                self.start(&domain).await
            }
            Action::Reboot => {
                let domain = domain.await?;
                self.prepare_boot(&domain, guest).await?;
                self.reboot(&domain).await
            }
            Action::Pause => self.pause(&domain.await?).await,
            Action::Suspend => self.suspend(&domain.await?).await,
            Action::Resize => self.resize(&domain.await?, guest).await,
            Action::Migrate(migration) => self.migrate(guest, migration).await,
            Action::AbortMigration => self.virsh.on(domain.await?.uuid, "domjobabort", &[]).await,
            Action::Receive { .. } => {
                let domain = domain.await?;
                self.receive(&domain, guest).await?;
                if domain.is_ours {
                    self.shared_folder.record(&guest.uuid, &[domain.uuid]).await
                } else {
                    Ok(())
                }
            }
        }
    }

    fn files(&self, domain: Uuid) -> Files {
        Files::of(&self.settings.instance_dir, domain)
    }

    /// Runs a command that moves a guest's memory or disk.
    async fn transfer(&self, domain: Uuid, verb: &str, arguments: &[&str]) -> Result<(), Error> {
        self.virsh.within(seconds(self.settings.transfer_timeout)).on(domain, verb, arguments).await
    }
}

impl Driver for Libvirt {
    fn survey(&self) -> BoxFuture<'_, Result<Survey, Error>> {
        Box::pin(self.take_survey())
    }

    fn perform<'a>(&'a self, guest: &'a Guest, action: &'a Action) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.act(guest, action))
    }

    fn run_cleanup(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.keep_cleaning_up())
    }
}
