//! `zonecast boot`: asks for instances, and waits until they run.

use anyhow::anyhow;

use super::instance::{Goal, Row, WaitArgs, Waiter, report_rows};
use super::launch::{self, LaunchArgs};
use super::render::Plain;
use super::{ExitReason, client, flavor};
use crate::api::Placement;
use crate::bus;
use crate::model::Name;
use crate::wire::Exception;

const HELP: &str = "\
It waits until each instance runs or has finally failed, following it from host to host if a build fails.
Interrupting it cancels nothing.

Examples:
  zonecast boot web --flavor m1.small --image debian-12 --ssh-key id_ed25519.pub
  zonecast boot db --memory 16G --vcpus 4 --disk 200G --count 3 --group db --policy anti-affinity
  zonecast boot batch --flavor m1.large --count 50 --min-count 10 --no-wait --json";

/// Start new instances, and print their hosts
#[derive(clap::Args)]
#[command(after_help = HELP, mut_group(flavor::SIZE, |size| size.required(true)))]
pub struct Args {
    /// What to call them. Each also gets an id
    name: Option<String>,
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
    let (rows, interruption) = args.ask.connect_with(&settings, async |client| {
        args.launch.resolve_hints(&mut call, client).await?;
        let waiter = Waiter::begin(client, &args.wait).await?;
        let placed = client.try_call(&call).await.map_err(|error| not_placed(error, &reservation))?;
        if !placed.unplaced.is_empty() {
            let reason = Plain(placed.reason.as_deref().unwrap_or_default());
            tracing::warn!("left out {} of the instances: {reason}", placed.unplaced.len());
        }
        let row = |Placement { instance, host }| {
            Row::scheduled(instance, args.name.as_deref().map(Name::from), host)
        };
        let mut rows: Vec<_> = placed.placements.into_iter().map(row).collect();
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
