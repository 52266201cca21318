//! `zonecast boot`: asks for instances, and waits until they run.

use std::time::Duration;

use anyhow::anyhow;

use super::instance::{Goal, Row, WaitArgs, Waiter, report_rows};
use super::launch::{self, LaunchArgs};
use super::lease::clock;
use super::render::Plain;
use super::{ExitReason, client, flavor};
use crate::api::Placement;
use crate::bus;
use crate::model::Name;
use crate::wire::Exception;

const HELP: &str = "\
It waits until each instance runs or has finally failed, following it from host to host if a build fails.
Interrupting it cancels nothing. With --queue it also waits while the request does, and `delete` cancels that.
If it evicts preemptible instances, it is built once their notice has run out.

Examples:
  zonecast boot web --flavor m1.small --image debian-12 --ssh-key id_ed25519.pub
  zonecast boot db --memory 16G --vcpus 4 --disk 200G --count 3 --group db --policy anti-affinity
  zonecast boot batch --flavor m1.large --count 50 --min-count 10 --no-wait --json
  zonecast boot render --flavor m1.xlarge --queue 2h --priority 10 --no-wait
  zonecast boot crunch --flavor m1.large --count 20 --preemptible --queue 1d --no-wait";

/// Start new instances, and print their hosts
#[derive(clap::Args)]
#[command(after_help = HELP, mut_group(flavor::SIZE, |size| size.required(true)))]
pub struct Args {
    /// What to call them. Each also gets an id
    name: Option<String>,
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
    let settings = args.ask.broker.load()?;
    let reservation = launch::new_reservation();
    let mut call = args.launch.call(&settings, args.name.as_deref(), &reservation)?;
    (call.filter_properties.zonecast_queue, call.filter_properties.zonecast_priority) =
        (args.queue, args.priority);
    call.filter_properties.zonecast_preemptible = args.preemptible;
    let (rows, interruption) = args.ask.connect_with(&settings, async |client| {
        // This also checks the whole call.
        args.launch.resolve_hints(&mut call, client).await?;
        let mut waiter = Waiter::begin(client, &args.wait).await?;
        let placed = client.try_call(&call).await.map_err(|error| not_placed(error, &reservation))?;
        if !placed.unplaced.is_empty() {
            let reason = Plain(placed.reason.as_deref().unwrap_or_default());
            tracing::warn!("left out {} of the instances: {reason}", placed.unplaced.len());
        }
        let row = |Placement { instance, host }| {
            Row::scheduled(instance, args.name.as_deref().map(Name::from), host)
        };
        let mut rows: Vec<_> = placed.placements.into_iter().map(row).collect();
        if !placed.waiting.is_empty() {
            waiter.extend(Duration::from_secs(args.queue.unwrap_or(0).unsigned_abs()));
            let row = |id| Row::waiting(id, args.name.as_deref().map(Name::from), placed.reason.clone());
            rows.extend(placed.waiting.into_iter().map(row));
        }
        let interruption = waiter.until(Goal::Built { reservation: &reservation }, &mut rows).await;
        Ok((rows, interruption))
    })?;
    report_rows(&rows, interruption, args.ask.json)
}

fn not_placed(error: anyhow::Error, reservation: &str) -> ExitReason {
    match (error.downcast_ref::<Exception>(), error.downcast_ref()) {
        (Some(refusal), _) if refusal.class.is_invalid_request() => {
            ExitReason::BadInput(anyhow!("{}", Plain(&refusal.message)))
        }
        (Some(refusal), _) => ExitReason::RefusedFor(Plain(&refusal.message).to_string()),
        (_, Some(bus::Error::Misconfigured(_))) => ExitReason::Failed(error),
        _ => ExitReason::Unfinished(anyhow!(
            "{error:#}\nThe request expires if no worker has taken it, but one that has may still place it. \
             Before you boot again, see `zonecast list --reservation-id {reservation}`."
        )),
    }
}
