//! Starts, stops, pauses and suspends guests.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Libvirt;
use super::domain::Domain;
use crate::node::drivers::{Error, Power};

const SHUTDOWN_POLL: Duration = Duration::from_secs(1);
/// A guest that is still booting misses the power button, so it is pressed again.
const POLLS_PER_PRESS: u32 = 10;

impl Libvirt {
    /// Makes it run, from whatever state.
    pub(super) async fn start(&self, domain: &Domain) -> Result<(), Error> {
        match domain.power {
            Power::Active | Power::Arriving => Ok(()),
            Power::Paused => self.virsh.on(domain.uuid, "resume", &[]).await,
            Power::Suspended => self.transfer(domain.uuid, "start", &[]).await,
            Power::Stopped | Power::Error => {
                self.power_off(domain).await?;
                self.virsh.on(domain.uuid, "start", &[]).await
            }
        }
    }

    pub(super) async fn stop(&self, domain: &Domain) -> Result<(), Error> {
        if matches!(domain.power, Power::Active | Power::Paused) && self.shuts_down(domain).await? {
            return Ok(());
        }
        self.power_off(domain).await
    }

    /// Unlike `virsh reboot`, this also works on a guest that hangs.
    pub(super) async fn reboot(&self, domain: &Domain) -> Result<(), Error> {
        self.stop(domain).await?;
        self.virsh.on(domain.uuid, "start", &[]).await
    }

    async fn shuts_down(&self, domain: &Domain) -> Result<bool, Error> {
        let deadline = Instant::now() + Duration::from_secs(self.settings.stop_timeout.into());
        // If a request fails, the guest has stopped already or its power will be cut.
        if domain.power == Power::Paused {
            let _ = self.virsh.on(domain.uuid, "resume", &[]).await;
        }
        for poll in (0..).take_while(|_| Instant::now() < deadline) {
            if poll % POLLS_PER_PRESS == 0 {
                let _ = self.virsh.on(domain.uuid, "shutdown", &[]).await;
            }
            sleep(SHUTDOWN_POLL).await;
            if !self.still_runs(domain).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn power_off(&self, domain: &Domain) -> Result<(), Error> {
        if domain.power == Power::Suspended {
            return self.virsh.on(domain.uuid, "managedsave-remove", &[]).await;
        }
        if domain.is_running
            && let Err(error) = self.virsh.on(domain.uuid, "destroy", &[]).await
            && self.still_runs(domain).await?
        {
            return Err(error);
        }
        Ok(())
    }

    async fn still_runs(&self, domain: &Domain) -> Result<bool, Error> {
        let running = self.virsh.run(&["list", "--uuid"]).await?;
        Ok(running.contains(&domain.uuid.to_string()))
    }

    pub(super) async fn pause(&self, domain: &Domain) -> Result<(), Error> {
        // virsh calls this `suspend`, and suspending `managedsave`.
        self.virsh.on(domain.uuid, "suspend", &[]).await
    }

    pub(super) async fn suspend(&self, domain: &Domain) -> Result<(), Error> {
        if domain.power == Power::Suspended {
            return Ok(());
        }
        self.transfer(domain.uuid, "managedsave", &["--running"]).await
    }
}
