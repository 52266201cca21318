//! Takes a guest's disk over from a dead host, and clears what that host has kept once it is back.
//!
//! The evacuee is a new domain, and the disk is renamed after it. So the old host's domain has no disk any
//! more: nobody can start it, and destroying it removes nothing of the new one's.

use tokio::fs;
use uuid::Uuid;

use super::Libvirt;
use super::domain::{self, Domain};
use super::files::{cannot, exists, gone, install};
use super::lifecycle::{new_uuid, remove_domain};
use crate::node::drivers::{Error, Guest, Launch};

impl Libvirt {
    /// However this ends, the disk is whole and can be found by the next host to try.
    pub(super) async fn take_disk(
        &self,
        present: Option<Domain>,
        guest: &Guest,
        launch: &Launch,
    ) -> Result<(), Error> {
        let Some(old) = self.shared_folder.locate(&guest.uuid).await? else {
            return Err(failed!("its disk is not in {}", self.settings.instance_dir.display()));
        };
        match present {
            Some(domain) if domain.uuid == old => {
                return self.build_on_own_disk(&domain, guest, launch).await;
            }
            Some(_) => self.clear_leftover(guest).await?,
            None => {}
        }
        let new = new_uuid();
        let has_seed = exists(&self.files(old).seed).await?;
        self.define(new, guest, has_seed).await?;
        self.shared_folder.record(&guest.uuid, &[new, old]).await?;
        self.move_files(old, new, has_seed).await?;
        self.first_start(new, launch).await
    }

    /// Whichever domain has the disk must have the seed too, so that is copied first.
    async fn move_files(&self, old: Uuid, new: Uuid, has_seed: bool) -> Result<(), Error> {
        let (from, to) = (self.files(old), self.files(new));
        if has_seed {
            to.begin_work().await?;
            let copy = to.scratch.join("seed");
            fs::copy(&from.seed, &copy).await.map_err(cannot("copy", &from.seed))?;
            install(&copy, &to.seed).await?;
            to.end_work().await?;
        }
        fs::rename(&from.disk, &to.disk).await.map_err(cannot("rename", &from.disk))?;
        gone(fs::rename(&from.console, &to.console).await).map_err(cannot("rename", &from.console))?;
        from.remove().await
    }

    /// A migration that was cut short leaves one domain on two hosts, and then its files are the other's.
    pub(super) async fn clear_leftover(&self, guest: &Guest) -> Result<(), Error> {
        let Some(domain) = domain::find(&self.virsh, &guest.uuid).await? else { return Ok(()) };
        let attempts = self.attempts.of(&guest.uuid).await;
        let has_left_in_place = attempts.iter().any(|it| it.domain == domain.uuid && !it.copies_files);
        if has_left_in_place || self.shared_folder.locate(&guest.uuid).await? == Some(domain.uuid) {
            return remove_domain(&self.virsh, &domain).await;
        }
        self.destroy(guest).await
    }
}
