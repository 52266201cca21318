//! `zonecast lease create`: books a lease once, and may wait until it runs.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use serde_json::json;

use super::CommonArgs;
use super::time_args::TimeArgs;
use crate::api::{CreateLease, GetAll, GetLease, LeaseArgs, LeaseView, RunInstance, Server};
use crate::cli::client::{self, ZoneClient};
use crate::cli::instance::LONGEST_PAUSE;
use crate::cli::launch::LaunchArgs;
use crate::cli::repeat::{self, Earlier};
use crate::cli::{ExitReason, outcome};
use crate::model::{ErrorClass, Name};
use crate::settings::Settings;
use crate::wire::Exception;
use crate::wire::lease::Moment;

/// How long a bare `--wait` gives the hosts, once the lease is active.
const BUILD_TIME: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Create {
    /// What to call it and its instances. Several are numbered, as `exam-1` and `exam-2`. It also gets an id
    name: Option<String>,
    /// Its id, which makes it safe to repeat. The same id with other terms, or in another project, is refused
    #[arg(long, value_name = "ID", value_parser = repeat::read_id)]
    id: Option<Name>,
    /// Wait until its instances run: for this long, or else until its start and 300 seconds more
    #[arg(long, value_name = "SECONDS", value_parser = client::seconds)]
    wait: Option<Option<Duration>>,
    #[command(flatten)]
    times: TimeArgs,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    launch: LaunchArgs,
}

impl Create {
    pub fn run(&self) -> Result<(), ExitReason> {
        let ask = &self.common.ask;
        let settings = ask.or_outcome(ask.broker.load())?;
        let request = ask.or_outcome(self.request(&settings))?;
        let reservation = request.request_spec.instance_properties.reservation_id.clone();
        let mut could_start_at = None;
        let booked = ask.connect_with(&settings, async |client| {
            let mut lease = self.book(request, &mut could_start_at, client).await?;
            let waited = match self.wait {
                Some(limit) => await_instances(&mut lease, limit, client).await,
                None => Ok(()),
            };
            Ok((lease, waited))
        });
        let details = json!({"reservation_id": reservation, "could_start_at": could_start_at});
        let (lease, waited) = outcome::print_error(booked, ask.json, details)?;
        let outcome = match waited {
            Ok(()) => "done",
            Err(ExitReason::Unfinished(_)) => "pending",
            Err(_) => "failed",
        };
        self.common.show_change(&lease, outcome)?;
        waited
    }

    fn request(&self, settings: &Settings) -> Result<RunInstance, ExitReason> {
        let mut request = self.launch.call(settings, self.name.as_deref())?;
        if let Some(id) = &self.id {
            for (index, instance) in request.request_spec.instance_uuids.iter_mut().enumerate() {
                *instance = repeat::instance_id("lease", id, index);
            }
            // The times count as they were typed, since `+2h` is another time at each repeat.
            let time_zone = self.common.tz.as_ref().and_then(|zone| zone.iana_name());
            repeat::set_reservation(&mut request, (&self.times, time_zone));
        } else {
            // A bad time is reported without a broker.
            self.times.lease_args(self.name.as_deref(), &self.common.clock())?;
        }
        Ok(request)
    }

    async fn book(
        &self,
        mut request: RunInstance,
        could_start_at: &mut Option<Moment>,
        client: ZoneClient<'_>,
    ) -> Result<LeaseView, ExitReason> {
        // This comes before the times are read, since the start of a repeat may be past.
        if let Some(earlier) = self.find_earlier(&request, client).await? {
            return Ok(earlier);
        }
        let times = self.times.lease_args(self.name.as_deref(), &self.common.clock())?;
        self.launch.resolve_hints(&mut request, client).await?;
        let call = CreateLease { request, lease: LeaseArgs { id: self.id.clone(), ..times } };
        match self.common.send(&call, could_start_at, client).await {
            // Another command with this id may have come between the search and the call.
            Err(refusal @ ExitReason::RefusedFor(_)) => {
                self.find_earlier(&call.request, client).await?.ok_or(refusal)
            }
            other => other,
        }
    }

    /// The lease that has the id. It fails if that was not asked for in the same way.
    async fn find_earlier(
        &self,
        request: &RunInstance,
        client: ZoneClient<'_>,
    ) -> Result<Option<LeaseView>, ExitReason> {
        let Some(id) = &self.id else { return Ok(None) };
        match client.try_call(&GetLease { lease_id: id.clone() }).await {
            Ok(lease) if lease.id == *id => {
                let LeaseView { project_id, reservation_id, .. } = &lease;
                Earlier { what: "a lease", project_id, reservation_id }.check(id, request)?;
                Ok(Some(lease))
            }
            // One lease has the id as its name, or several have, or none.
            Ok(_) => Ok(None),
            Err(error) => match Exception::class_of(&error) {
                Some(ErrorClass::InvalidRequest | ErrorClass::LeaseNotFound) => Ok(None),
                _ => Err(error.into()),
            },
        }
    }
}

/// Keeps `lease` up to date until all of its instances are built, or it has ended.
async fn await_instances(
    lease: &mut LeaseView,
    limit: Option<Duration>,
    client: ZoneClient<'_>,
) -> Result<(), ExitReason> {
    let unfollowed = |error| ExitReason::Failed(error).after_change();
    let mut deadline = limit.map(|limit| Instant::now() + limit);
    loop {
        match &*lease.state {
            "done" => return Ok(()),
            state if lease.has_ended => return Err(anyhow!("the lease has ended as {state:?}").into()),
            "active" if is_built(lease, client).await.map_err(unfollowed)? => return Ok(()),
            "active" => _ = deadline.get_or_insert(Instant::now() + BUILD_TIME),
            _ => {}
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            let problem = anyhow!("the lease is booked, but its instances do not run yet; see --wait");
            return Err(ExitReason::Unfinished(problem));
        }
        tokio::time::sleep(LONGEST_PAUSE).await;
        *lease = client.try_call(&GetLease { lease_id: lease.id.clone() }).await.map_err(unfollowed)?;
    }
}

async fn is_built(lease: &LeaseView, client: ZoneClient<'_>) -> anyhow::Result<bool> {
    let instance_uuids = lease.instances.iter().map(|instance| instance.uuid.clone()).collect();
    let servers =
        client.all_servers(GetAll { instance_uuids, ..GetAll::default() }, "list its instances").await?;
    let runs = |server: &&Server| server.is_built() && server.state.as_deref() != Some(Server::ERROR);
    let running: BTreeSet<_> = servers.iter().filter(runs).map(|server| &server.id).collect();
    Ok(lease.instances.iter().all(|instance| running.contains(&instance.uuid)))
}
