//! `zonecast boot`: asks for instances, and waits until they run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use serde_json::json;

use super::client::{Unanswered, ZoneClient};
use super::instance::{Goal, Progress, Row, WaitArgs, Waiter, report_rows};
use super::launch::LaunchArgs;
use super::lease::clock;
use super::render::Plain;
use super::repeat::{self, Earlier};
use super::{ExitReason, client, flavor, outcome};
use crate::api::{GetAll, RunInstance, RunInstanceReply, Server};
use crate::model::{ErrorClass, Name, numbered_name};
use crate::settings::Settings;
use crate::wire::Exception;

/// How long a repeat looks for instances that may be between two attempts, or on their way to a zone.
const SEARCH_TIME: Duration = Duration::from_secs(5);
const SEARCH_PAUSE: Duration = Duration::from_millis(250);

const HELP: &str = "\
It waits until each instance runs or has finally failed, following it from host to host if a build fails.
Interrupting it cancels nothing. With --queue it also waits while the request does, and `delete` cancels that.
If it evicts preemptible instances, it is built once their notice has run out.

With --id it is safe to run again: a repeat follows the instances that exist, and ends as the first would.
The same id with other terms, or in another project, is refused.

Examples:
  zonecast boot web --flavor m1.small --image debian-12 --ssh-key id_ed25519.pub
  zonecast boot web --flavor m1.small --count 2 --id deploy-4411 --json
  zonecast boot db --memory 16G --vcpus 4 --disk 200G --count 3 --group db --policy anti-affinity
  zonecast boot batch --flavor m1.large --count 50 --min-count 10 --no-wait --json
  zonecast boot render --flavor m1.xlarge --queue 2h --priority 10 --no-wait
  zonecast boot crunch --flavor m1.large --count 20 --preemptible --queue 1d --no-wait";

/// Start new instances, and print their hosts
#[derive(clap::Args)]
#[command(after_help = HELP, mut_group(flavor::SIZE, |size| size.required(true)))]
pub struct Args {
    /// What to call them. Several are numbered, as `web-1` and `web-2`. Each also gets an id
    name: Option<String>,
    /// Makes it safe to repeat. One instance has this id, and several have ids that follow from it
    #[arg(long, value_name = "ID", value_parser = repeat::read_id)]
    id: Option<Name>,
    /// If there is no room or quota, let the request wait this long, such as 90s, 10m or 2h
    #[arg(long, value_name = "TIME", value_parser = clock::seconds)]
    queue: Option<i64>,
    /// The highest starts first if it waits, and is evicted last: -1000 to 1000 [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i64>,
    /// Let them be evicted, and deleted, when an ordinary instance or a reservation needs their room
    #[arg(long)]
    preemptible: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    ask: client::AskArgs,
    #[command(flatten)]
    launch: LaunchArgs,
}

pub fn run(args: Args) -> Result<(), ExitReason> {
    let settings = args.ask.or_outcome(args.ask.broker.load())?;
    let mut call = args.ask.or_outcome(args.call(&settings))?;
    let reservation = call.request_spec.instance_properties.reservation_id.clone().unwrap_or_default();
    let booted = args.ask.connect_with(&settings, async |client| {
        let mut waiter = Waiter::begin(client, args.wait.limit()).await?;
        let mut rows = args.place(&mut call, client).await?;
        if rows.iter().any(Row::is_waiting) {
            waiter.extend(Duration::from_secs(args.queue.unwrap_or(0).unsigned_abs()));
        }
        let interruption = waiter.until(Goal::Built { reservation: &reservation }, &mut rows).await;
        Ok((rows, interruption))
    });
    let (rows, interruption) =
        outcome::print_error(booted, args.ask.json, json!({"reservation_id": reservation}))?;
    report_rows(&rows, interruption, args.ask.json)
}

impl Args {
    fn call(&self, settings: &Settings) -> Result<RunInstance, ExitReason> {
        let mut call = self.launch.call(settings, self.name.as_deref())?;
        call.filter_properties.zonecast_queue = self.queue;
        call.filter_properties.zonecast_priority = self.priority;
        call.filter_properties.zonecast_preemptible = self.preemptible;
        if let Some(id) = &self.id {
            call.request_spec.instance_uuids = match call.request_spec.instance_uuids.len() {
                1 => vec![id.clone()],
                count => (0..count).map(|index| repeat::instance_id("boot", id, index)).collect(),
            };
            repeat::set_reservation(&mut call, ());
        }
        Ok(call)
    }

    /// Has the instances placed, unless an earlier boot with the same id has.
    async fn place(&self, call: &mut RunInstance, client: ZoneClient<'_>) -> Result<Vec<Row>, ExitReason> {
        if let Some(id) = &self.id
            && let Some(rows) = rows_of_repeat(id, call, client).await?
        {
            return Ok(rows);
        }
        // This also checks the whole call.
        self.launch.resolve_hints(call, client).await?;
        let reply = client.try_call(call).await;
        // Another command with this id may have come between the search and the call.
        match (&self.id, &reply) {
            (Some(id), Ok(_)) => {
                if let Err(taken @ ExitReason::RefusedFor(_)) = find_earlier(id, call, client).await {
                    return Err(taken);
                }
            }
            (Some(id), Err(error)) if Exception::class_of(error) == Some(ErrorClass::InstanceExists) => {
                if let Some(rows) = rows_of_repeat(id, call, client).await? {
                    return Ok(rows);
                }
            }
            _ => {}
        }
        Ok(rows_of_reply(reply.map_err(|error| self.not_placed(error, call))?, call))
    }

    fn not_placed(&self, error: anyhow::Error, call: &RunInstance) -> ExitReason {
        let reservation = call.request_spec.instance_properties.reservation_id.as_deref().unwrap_or_default();
        match error.downcast_ref::<Exception>() {
            Some(refusal) if refusal.class.is_invalid_request() => {
                ExitReason::BadInput(anyhow!("{}", Plain(&refusal.message)))
            }
            Some(refusal) => ExitReason::RefusedFor(Plain(&refusal.message).to_string()),
            None if error.is::<Unanswered>() => {
                let advice = match self.id {
                    Some(_) => "It is safe to run the same command again.".to_owned(),
                    None => {
                        format!("Before you boot again, see `zonecast list --reservation-id {reservation}`.")
                    }
                };
                ExitReason::Unfinished(anyhow!(
                    "{error:#}\nThe request expires if no worker has taken it, but one that has may still place it. \
                     {advice}"
                ))
            }
            None => ExitReason::Failed(error),
        }
    }
}

/// A row for each instance of the call, in their order.
fn new_rows(call: &RunInstance) -> impl Iterator<Item = (&Name, Row)> {
    let properties = &call.request_spec.instance_properties;
    call.request_spec.instance_uuids.iter().enumerate().map(|(at, id)| {
        let name = match (&properties.display_name, call.filter_properties.zonecast_numbers.get(at)) {
            (Some(name), Some(&number)) => Some(numbered_name(name, number).into()),
            (name, _) => name.clone(),
        };
        (id, Row::new(id.clone(), name, properties.reservation_id.clone()))
    })
}

fn rows_of_reply(reply: RunInstanceReply, call: &RunInstance) -> Vec<Row> {
    let RunInstanceReply { placements, unplaced, waiting, reason } = reply;
    let reason = reason.unwrap_or_default();
    if !unplaced.is_empty() {
        tracing::warn!("left out {} of the instances: {}", unplaced.len(), Plain(&reason));
    }
    let mut hosts: BTreeMap<_, _> = placements.into_iter().map(|it| (it.instance, it.host)).collect();
    let waiting = BTreeSet::from_iter(waiting);
    let row = |(id, row): (&Name, Row)| match hosts.remove(id) {
        Some(host) => row.scheduled(host),
        None if waiting.contains(id) => row.waiting(&reason),
        None => row.ended(Progress::LeftOut, &reason),
    };
    new_rows(call).map(row).collect()
}

/// `None` if the zones know of no earlier boot with this id.
async fn rows_of_repeat(
    id: &Name,
    call: &RunInstance,
    client: ZoneClient<'_>,
) -> Result<Option<Vec<Row>>, ExitReason> {
    let spec = &call.request_spec;
    let min_count = spec.min_count.unwrap_or(usize::MAX).min(spec.instance_uuids.len());
    let began = Instant::now();
    let mut found = find_earlier(id, call, client).await?;
    while (1..min_count).contains(&found.len()) && began.elapsed() < SEARCH_TIME {
        tokio::time::sleep(SEARCH_PAUSE).await;
        found = find_earlier(id, call, client).await?;
    }
    let row = |(id, row): (&Name, Row)| match found.get(id) {
        Some(server) => row.found(server),
        None if found.len() < min_count => {
            row.ended(Progress::Failed, "it has ended since the first boot with this id")
        }
        None => {
            row.ended(Progress::LeftOut, "the first boot with this id left it out, or it has ended since")
        }
    };
    Ok((!found.is_empty()).then(|| new_rows(call).map(row).collect()))
}

/// The instances of an earlier boot with this id, by their own. It fails if that was not the same boot.
async fn find_earlier(
    id: &Name,
    call: &RunInstance,
    client: ZoneClient<'_>,
) -> Result<BTreeMap<Name, Server>, ExitReason> {
    // The last two show a boot with another count.
    let mut instance_uuids = call.request_spec.instance_uuids.clone();
    instance_uuids.extend([id.clone(), repeat::instance_id("boot", id, 0)]);
    let search = GetAll { instance_uuids, include_failed: true, recurse_zones: true, ..GetAll::default() };
    let mut found = BTreeMap::new();
    for server in client.all_servers(search, "tell whether the id is in use").await? {
        let Server { project_id, reservation_id, .. } = &server;
        match (Earlier { what: "an instance", project_id, reservation_id }).check(id, call) {
            Ok(()) => drop(found.insert(server.id.clone(), server)),
            // A build that failed has left nothing, so its id is free for other terms.
            Err(_) if server.failure.is_some() && !server.is_lost() => {}
            Err(taken) => return Err(taken),
        }
    }
    Ok(found)
}
