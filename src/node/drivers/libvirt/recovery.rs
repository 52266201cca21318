//! Finishes or undoes a migration that has broken off, by what libvirt has at both ends.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::{debug, info, warn};

use super::Libvirt;
use super::attempts::{Attempt, Phase};
use super::destination::Destination;
use super::domain::{self, Domain};
use super::lifecycle::remove_domain;
use super::virsh::Virsh;
use crate::model::Name;
use crate::node::drivers::{Error, Power};

const CLEANUP_INTERVAL: Duration = Duration::from_secs(30);

/// No domain has metadata in this namespace.
const UNUSED_NAMESPACE: &str = "urn:zonecast:nothing";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Moved,
    Stayed,
}

impl Libvirt {
    /// Leaves the guest on one host, and nothing of it on the other. After any error but
    /// [`Error::Undecided`] the guest has stayed, and the cleanup is still to be done.
    pub(super) async fn recover(&self, attempt: &Attempt, there: &Destination) -> Result<Outcome, Error> {
        if attempt.phase == Phase::InTransit {
            if self.resolve(attempt, there).await.map_err(Error::undecided)? == Outcome::Moved {
                info!(instance = &*attempt.instance, "an interrupted migration has been finished");
                return Ok(Outcome::Moved);
            }
            self.attempts.put(&Attempt { phase: Phase::AtSource, ..attempt.clone() }).await?;
        }
        let files = self.files(attempt.domain);
        files.end_work().await?;
        if attempt.copies_files {
            match find(&there.virsh, attempt).await? {
                None => there.remove_copies(&files).await?,
                Some(copy) if copy.power == Power::Arriving => {
                    return Err(failed!("{} has not yet dropped its copy of the guest", there.host));
                }
                // libvirt resumes the source if the link breaks at the hand-over, though the copy may run.
                Some(copy) if copy.is_running && self.runs_here(attempt).await? => {
                    warn!(instance = &*attempt.instance, host = %there.host, "stopping a second copy of a guest");
                    there.virsh.on(copy.uuid, "destroy", &[]).await?;
                }
                // The guest has come there in some other way, so the files are its own.
                Some(_) => {}
            }
        }
        self.attempts.remove(attempt).await?;
        Ok(Outcome::Stayed)
    }

    /// Settles a migration whose destination is fenced. The cleanup of that host waits until it is back.
    pub(super) async fn take_back(&self, attempt: &Attempt) -> Result<(), Error> {
        let Some(source) = self.end_job(attempt).await? else {
            self.clear_source(attempt).await;
            return Ok(());
        };
        if source.is_frozen_by_migration && !attempt.copies_files {
            // The destination may have run it, and written to the disk that this memory describes.
            warn!(instance = &*attempt.instance, "a guest that was being handed over boots afresh");
            self.virsh.on(source.uuid, "destroy", &[]).await?;
            self.virsh.on(source.uuid, "start", &[]).await?;
        } else {
            unfreeze(&self.virsh, &source).await?;
        }
        self.attempts.put(&Attempt { phase: Phase::AtSource, ..attempt.clone() }).await
    }

    async fn runs_here(&self, attempt: &Attempt) -> Result<bool, Error> {
        Ok(find(&self.virsh, attempt).await?.is_some_and(|source| source.runs_here()))
    }

    /// Removes the domain at one end, and lets that at the other run.
    async fn resolve(&self, attempt: &Attempt, there: &Destination) -> Result<Outcome, Error> {
        let Some(source) = self.end_job(attempt).await? else {
            return self.resolve_departed(attempt, there).await;
        };
        let copy = match whole_copy(attempt, there).await {
            Ok(copy) => copy,
            // libvirt lets the source run on only once it has given the migration up.
            Err(_) if source.runs_here() => None,
            Err(error) => {
                return Err(failed!(
                    "{} may have the guest; if that host is dead, fence it and run `zonecast host down`: {error}",
                    there.host
                ));
            }
        };
        match copy {
            // The destination lists a whole guest, and the zone then takes that one for the instance.
            Some(copy) if copy.is_running || !source.runs_here() => {
                remove_domain(&self.virsh, &source).await?;
                unfreeze(&there.virsh, &copy).await?;
                self.clear_source(attempt).await;
                return Ok(Outcome::Moved);
            }
            Some(copy) => remove_domain(&there.virsh, &copy).await?,
            None => unfreeze(&self.virsh, &source).await?,
        }
        Ok(Outcome::Stayed)
    }

    async fn resolve_departed(&self, attempt: &Attempt, there: &Destination) -> Result<Outcome, Error> {
        let files = self.files(attempt.domain);
        let is_unclear = attempt.copies_files
            && find(&there.virsh, attempt).await?.is_none()
            && there.volumes(&files).await?.contains(&files.disk);
        if is_unclear {
            // Somebody has removed the domain by hand, so either disk may be the one that counts.
            warn!(disk = %files.disk.display(), "neither host has a guest that was moving, and both keep its disk");
            self.attempts.remove_all(&attempt.instance).await?;
        } else {
            self.clear_source(attempt).await;
        }
        Ok(Outcome::Moved)
    }

    /// Returns the source's domain once its daemon has stopped migrating it.
    async fn end_job(&self, attempt: &Attempt) -> Result<Option<Domain>, Error> {
        let Some(source) = find(&self.virsh, attempt).await? else { return Ok(None) };
        // Aborting fails if there is no job, or if the job is past the point of no return.
        let _ = self.virsh.on(source.uuid, "domjobabort", &[]).await;
        // A change waits for the domain's job, even a change of nothing. No query shows an offline one.
        let scope = if source.is_running { "--live" } else { "--config" };
        let waited =
            self.virsh.on(source.uuid, "metadata", &[scope, "--uri", UNUSED_NAMESPACE, "--remove"]).await;
        match find(&self.virsh, attempt).await? {
            Some(source) => waited.map(|()| Some(source)),
            None => Ok(None),
        }
    }

    /// The guest has moved, so a failure here only leaves the attempt for the next cleanup.
    pub(super) async fn clear_source(&self, attempt: &Attempt) {
        let cleared = async {
            if attempt.copies_files {
                self.remove_files(&attempt.instance, attempt.domain).await?;
            }
            self.attempts.remove_all(&attempt.instance).await
        };
        if let Err(error) = cleared.await {
            warn!(instance = &*attempt.instance, %error, "cannot yet clean up after a guest that has moved");
        }
    }

    pub(super) async fn keep_cleaning_up(&self) {
        loop {
            self.clean_up().await;
            tokio::time::sleep(CLEANUP_INTERVAL).await;
        }
    }

    /// Removes what is left of the migrations that the agent is done with.
    pub(super) async fn clean_up(&self) {
        let instances: BTreeSet<_> = self.attempts.all().await.into_iter().map(|it| it.instance).collect();
        for instance in instances {
            if let Err(error) = self.clean_up_after(&instance).await {
                debug!(instance = &*instance, %error, "cannot yet clean up after a migration");
            }
        }
    }

    async fn clean_up_after(&self, instance: &Name) -> Result<(), Error> {
        let _lock = self.attempts.lock(instance).await;
        let mut attempts = self.attempts.of(instance).await;
        if let Some(attempt) = attempts.iter().find(|attempt| attempt.phase == Phase::InTransit) {
            // The agent repeats this migration, once it has learnt that the guest may still run here.
            if find(&self.virsh, attempt).await?.is_some() {
                return Ok(());
            }
            attempts = vec![attempt.clone()];
        }
        let mut cleaned = Ok(());
        for attempt in &attempts {
            let there = Destination::new(&self.settings, &attempt.destination)?;
            cleaned = cleaned.and(self.recover(attempt, &there).await.map(drop));
        }
        cleaned
    }
}

/// Another build of the same instance has another UUID, and is no concern of this attempt.
async fn find(virsh: &Virsh, attempt: &Attempt) -> Result<Option<Domain>, Error> {
    Ok(domain::find(virsh, &attempt.instance).await?.filter(|domain| domain.uuid == attempt.domain))
}

/// The destination's domain, if all of it has arrived. One that is still arriving is ended.
async fn whole_copy(attempt: &Attempt, there: &Destination) -> Result<Option<Domain>, Error> {
    let copy = find(&there.virsh, attempt).await?;
    if copy.as_ref().is_none_or(|copy| copy.power != Power::Arriving) {
        return Ok(copy);
    }
    // Its daemon may end it first.
    let destroyed = there.virsh.on(attempt.domain, "destroy", &[]).await;
    match find(&there.virsh, attempt).await? {
        Some(copy) => destroyed.map(|()| Some(copy)),
        None => Ok(None),
    }
}

async fn unfreeze(virsh: &Virsh, domain: &Domain) -> Result<(), Error> {
    if domain.is_frozen_by_migration { virsh.on(domain.uuid, "resume", &[]).await } else { Ok(()) }
}

impl Domain {
    fn runs_here(&self) -> bool {
        self.is_running && !self.is_frozen_by_migration
    }
}
