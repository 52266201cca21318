//! `zonecast capacity`: what more would fit, who uses the rest, and what the zone could afford to lose.
//!
//! It all runs in this process, on a copy of the zone, so that no request waits for it.

mod print;
mod resilience;

use std::cmp::Reverse;

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::flavor::FlavorArgs;
use super::render::output;
use super::{ExitReason, client, request};
use crate::ledger::Quota;
use crate::ledger::fit::STANDARD;
use crate::model::{COMPUTE, Name, Resource, Resources, nearest_hint};
use crate::plan::{Headroom, Sandbox};
use crate::policy::Registry;
use resilience::Resilience;

const DEFAULT_FLAVOR: &str = "m1.small";
const DEFAULT_KEY: &str = "rack";

const HELP: &str = "\
It copies the hosts and the rules from a worker, and works on that copy. Without a size it counts m1.small.
A rack is the hosts whose aggregates have one value for the key `rack`.

Examples:
  zonecast capacity
  zonecast capacity --flavor m1.large --project shop
  zonecast capacity --memory 64G --vcpus 16 --quick
  zonecast capacity --by availability_zone --json

Exit codes:
  0  success, even if nothing fits or a loss could not be absorbed
  1  no broker or worker answered
  2  bad usage or settings, a rule that the workers would not obey, or no host has the key of --by
  3  with --allow-ignored, the rules refuse such an instance outright";

/// Count how many more instances fit, and try the loss of each host and rack
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    #[command(flatten)]
    flavor: FlavorArgs,
    /// Count for this owner, under its quota and on the hosts that are open to it
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    project: Option<String>,
    /// Count in this availability zone
    #[arg(long, alias = "availability-zone", value_name = "NAME")]
    zone: Option<String>,
    /// Count preemptible instances, which may use room that is reserved for later
    #[arg(long)]
    preemptible: bool,
    /// The key of the aggregates' metadata that tells which hosts fail together [default: rack]
    #[arg(long, value_name = "KEY")]
    by: Option<String>,
    /// Try no losses. In a large zone they take most of the time
    #[arg(long, conflicts_with = "by")]
    quick: bool,
    #[command(flatten)]
    ask: client::AskArgs,
}

#[derive(Serialize)]
struct Report {
    flavor: Option<Name>,
    size: Resources,
    #[serde(flatten)]
    headroom: Headroom,
    hosts: usize,
    hosts_in_service: usize,
    /// Of the hosts in service.
    resources: Vec<Total>,
    /// By memory, largest first.
    projects: Vec<Project>,
    losses: Vec<Resilience>,
}

#[derive(Serialize)]
struct Total {
    resource: Resource,
    used: i64,
    limit: i64,
}

#[derive(Serialize)]
struct Project {
    project_id: Name,
    instances: i64,
    cores: i64,
    ram_mb: i64,
    quota: Quota,
}

pub fn run(mut args: Args, registry: &Registry) -> Result<(), ExitReason> {
    let settings = args.ask.broker.load()?;
    args.flavor.default_to(DEFAULT_FLAVOR);
    let mut call =
        request::call_for_one(&args.flavor, args.project.as_deref(), args.zone.as_deref(), &settings)?;
    call.filter_properties.zonecast_preemptible = args.preemptible;
    let request = request::to_request(&call)?;
    let (ledger, policy) =
        args.ask.connect_with(&settings, async |client| client.copy_zone(registry).await)?;
    let planner = &mut Sandbox::rehearsal(ledger, policy);
    request::check(planner, &request)?;
    let report = Report {
        headroom: planner.headroom(&request).map_err(ExitReason::RefusedFor)?,
        hosts: planner.ledger().hosts().iter().filter(|host| *host.topic == *COMPUTE).count(),
        hosts_in_service: planner.view().hosts_in_service(COMPUTE).count(),
        resources: totals(planner, &request.size),
        projects: projects(planner),
        losses: args.losses(planner)?,
        flavor: request.flavor.name,
        size: request.size,
    };
    output(args.ask.json, [&report], |out| print::report(out, &report))
}

impl Args {
    fn losses(&self, planner: &mut Sandbox) -> Result<Vec<Resilience>, ExitReason> {
        if self.quick {
            return Ok(Vec::new());
        }
        let key = self.by.as_deref().unwrap_or(DEFAULT_KEY);
        let domains = resilience::sharing(planner, key);
        if domains.is_empty() && self.by.is_some() {
            let keys: Vec<Name> =
                planner.view().aggregate_rows().flat_map(|row| row.metadata.into_keys()).collect();
            let hint = nearest_hint(key, keys.iter());
            return Err(ExitReason::BadInput(anyhow!(
                "--by: no host's aggregates have the key {key:?}{hint}"
            )));
        }
        let kinds = [("host", resilience::hosts(planner)), (key, domains)];
        Ok(kinds.iter().map(|(by, domains)| Resilience::of(planner, by, domains)).collect())
    }
}

/// Of the standard resources, and the countable ones in `size`.
fn totals(planner: &Sandbox, size: &Resources) -> Vec<Total> {
    let total = |resource| {
        let limited = planner
            .view()
            .hosts_in_service(COMPUTE)
            .filter_map(|it| Some((it.used(&resource), it.limit(&resource)?)));
        let (used, limit) = limited.reduce(|sum, host| (sum.0 + host.0, sum.1.saturating_add(host.1)))?;
        Some(Total { resource, used, limit })
    };
    STANDARD.into_iter().chain(size.custom.keys().cloned().map(Resource::Custom)).filter_map(total).collect()
}

fn projects(planner: &Sandbox) -> Vec<Project> {
    let mut projects: Vec<_> = (planner.ledger().usage_by_project().iter())
        .map(|(id, usage)| Project {
            project_id: id.clone(),
            instances: usage.instances,
            cores: usage.cores,
            ram_mb: usage.ram_mb,
            quota: planner.policy().quotas.of(id).unwrap_or_default(),
        })
        .collect();
    projects.sort_by_key(|project| (Reverse(project.ram_mb), project.project_id.clone()));
    projects
}
