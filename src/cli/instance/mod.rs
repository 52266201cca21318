//! `zonecast delete` and `zonecast instance`: one call for each instance, then a wait for its effect.

mod choice;
mod row;
mod watch;

use anyhow::Context;
use serde_json::{Value, json};

use super::flavor::{self, FlavorArgs};
use super::{Failure, remote};
use crate::api::Server;
use crate::model::{ErrorClass, Flavor, Name, Resources};
use crate::settings::Settings;
use crate::wire::{self, Exception};
use choice::Choice;
pub use choice::ids_of;
use row::Progress;
pub use row::{Row, conclude};
pub use watch::{Goal, WaitArgs, Watch};

pub const DELETE_HELP: &str = "\
It waits until the hosts have destroyed the guests, and their room is free.

Examples:
  zonecast delete web
  zonecast delete 0b8f6a52-7c1e-4d0a-9a57-3f1c2d4e5b6a db
  zonecast delete batch --all --project shop --no-wait";

const HELP: &str = "\
Examples:
  zonecast instance stop web db
  zonecast instance start batch --all
  zonecast instance resize db --flavor m1.large
  zonecast instance resize db --vcpus 8
  zonecast instance migrate db --to kvm-07";

fn examples(command: &str) -> String {
    format!(
        "Examples:\n  zonecast instance {command} web db\n  zonecast instance {command} batch --all --json"
    )
}

/// Stop, start, resize or move instances
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// Shut instances down. They keep their disks and their room
    #[command(after_help = examples("stop"))]
    Stop(Args),
    /// Start instances that are stopped
    #[command(after_help = examples("start"))]
    Start(Args),
    /// Restart instances. It ends once their hosts have been told
    #[command(after_help = examples("reboot"))]
    Reboot(Args),
    /// Freeze instances in memory
    #[command(after_help = examples("pause"))]
    Pause(Args),
    /// Thaw instances that are paused
    #[command(after_help = examples("unpause"))]
    Unpause(Args),
    /// Save instances' memory to disk, and stop them. They keep their room
    #[command(after_help = examples("suspend"))]
    Suspend(Args),
    /// Wake instances that are suspended
    #[command(after_help = examples("resume"))]
    Resume(Args),
    /// Give instances another size, on another host. Without --flavor, what is not given stays
    #[command(after_help = examples("resize --flavor m1.large"))]
    #[command(mut_group(flavor::SIZE, |size| size.args(["vcpus", "disk", "spec"]).required(true)))]
    Resize {
        #[command(flatten)]
        flavor: FlavorArgs,
        #[command(flatten)]
        args: Args,
    },
    /// Move running instances to other hosts
    #[command(after_help = examples("migrate --to kvm-07"))]
    Migrate {
        /// The destination [default: the best host]
        #[arg(long, value_name = "HOST")]
        to: Option<String>,
        /// The hosts share the disks, so do not copy them
        #[arg(long)]
        shared_storage: bool,
        #[command(flatten)]
        args: Args,
    },
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    ask: remote::AskArgs,
}

pub fn delete(args: &Args) -> Result<(), Failure> {
    args.command("delete", Goal::Gone)
}

pub fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Stop(args) => args.command("stop", Goal::State("stopped")),
        Command::Start(args) => args.command("start", Goal::State("active")),
        Command::Reboot(args) => args.command("reboot", Goal::Sent),
        Command::Pause(args) => args.command("pause", Goal::State("paused")),
        Command::Unpause(args) => args.command("unpause", Goal::State("active")),
        Command::Suspend(args) => args.command("suspend", Goal::State("suspended")),
        Command::Resume(args) => args.command("resume", Goal::State("active")),
        Command::Resize { flavor, args } => {
            let settings = args.ask.broker.load()?;
            let named = flavor.named(&settings)?;
            args.call_each(&settings, "prep_resize", Goal::Moved, |server| {
                let unknown = || format!("the size of {:?} is unknown; give --flavor", server.id);
                let base =
                    named.clone().or_else(|| server.size.clone().map(flavor_of)).with_context(unknown)?;
                Ok(json!({
                    "instance": record(server), "instance_type": crate::api::InstanceType::from(flavor.amend(base)),
                    "request_spec": {}, "filter_properties": {"zonecast_strict": !flavor.allow_ignored},
                }))
            })
        }
        Command::Migrate { to, shared_storage, args } => {
            args.call_each(&args.ask.broker.load()?, "live_migration", Goal::Moved, |server| {
                Ok(json!({"instance": record(server), "dest": to, "block_migration": !shared_storage}))
            })
        }
    }
}

fn flavor_of(Resources { memory_mb, vcpus, disk_gb, swap_gb, custom }: Resources) -> Flavor {
    let spec = |(name, amount): (Name, i64)| (format!("resources:{name}").into(), amount.to_string().into());
    let extra_specs = custom.into_iter().map(spec).collect();
    Flavor { memory_mb, vcpus, root_gb: disk_gb, swap_mb: swap_gb * 1024, extra_specs, ..Flavor::default() }
}

/// Whether a call's flavor, if it has one, differs from this size. A root disk on a volume has no size here.
fn changes_size(flavor: &Value, size: &Resources) -> bool {
    let differs = |key: &str, amount| flavor[key].as_i64().is_some_and(|wanted| wanted != amount);
    let grows_disk = size.disk_gb > 0 && flavor["root_gb"].as_i64().is_some_and(|gb| gb > size.disk_gb);
    differs("memory_mb", size.memory_mb) || differs("vcpus", size.vcpus) || grows_disk
}

/// The argument `instance` of a move.
fn record(server: &Server) -> Value {
    let Server { id, host, name, project_id, user_id, reservation_id, .. } = server;
    json!({
        "uuid": id, "host": host, "display_name": name, "project_id": project_id, "user_id": user_id,
        "reservation_id": reservation_id,
    })
}

impl Args {
    fn command(&self, method: &str, goal: Goal) -> Result<(), Failure> {
        self.call_each(&self.ask.broker.load()?, method, goal, |server| {
            Ok(json!({"instance_uuid": server.id}))
        })
    }

    /// A refusal concerns one instance, but after silence no more calls are made.
    fn call_each(
        &self,
        settings: &Settings,
        method: &str,
        goal: Goal,
        args_for: impl Fn(&Server) -> anyhow::Result<Value>,
    ) -> Result<(), Failure> {
        let patience = self.ask.timeout;
        let (rows, hitch) = remote::visit_with(settings, async |bus| {
            let servers = self.choice.find(bus, patience).await?;
            let calls =
                servers.iter().map(args_for).collect::<Result<Vec<_>, _>>().map_err(Failure::BadInput)?;
            let watch = Watch::begin(bus, &self.wait, patience).await?;
            let mut rows: Vec<_> = servers.iter().map(Row::of).collect();
            for (at, (args, row)) in calls.iter().zip(&mut rows).enumerate() {
                row.old_size =
                    servers[at].size.clone().filter(|size| changes_size(&args["instance_type"], size));
                let write = |reply_queue: &str| wire::admin_call(method, args, reply_queue);
                match remote::call::<Value>(bus, patience, write)
                    .await
                    .map_err(anyhow::Error::downcast::<Exception>)
                {
                    Ok(_) => row.progress = Progress::Sent,
                    Err(Ok(refusal)) if at == 0 && refusal.class == ErrorClass::InvalidRequest => {
                        return Err(Failure::BadInput(anyhow::Error::msg(refusal.message)));
                    }
                    Err(Ok(refusal)) => row.end(Progress::Refused, refusal.message),
                    Err(Err(silence)) => {
                        row.progress = Progress::Unanswered;
                        return Ok((rows, Some(silence)));
                    }
                }
            }
            let hitch = watch.until(goal, &mut rows).await;
            Ok((rows, hitch))
        })?;
        conclude(&rows, hitch, self.ask.json)
    }
}
