//! `zonecast delete` and `zonecast instance`: one call for each instance, then a wait for its effect.

mod leftovers;
mod row;
mod selector;
mod wait;
mod waiter;

use anyhow::Context;

use super::flavor::{self, FlavorArgs};
use super::{ExitReason, client};
use crate::api::{
    Call, CancelMove, CommandReply, FilterProperties, InstanceAction, InstanceCommand, LiveMigration,
    MoveReply, PrepResize, Server,
};
use crate::model::{Flavor, Name, Resources};
use crate::settings::Settings;
use crate::wire::Exception;
pub use row::{Progress, Row, report_rows};
use selector::{Finding, Selector};
pub use selector::{find_server, ids_of};
pub use waiter::{Goal, LONGEST_PAUSE, WaitArgs, Waiter};

pub const DELETE_HELP: &str = "\
It waits until the hosts have destroyed the guests, and their room is free. An instance that was lost with its
host can be deleted too, and is then never evacuated.

Examples:
  zonecast delete web
  zonecast delete 0b8f6a52-7c1e-4d0a-9a57-3f1c2d4e5b6a db
  zonecast delete batch --all --project shop --no-wait";

pub const IGNORE_SPEC_HELP: &str =
    "Use any host that has room, even if that breaks extra specs, hints, a zone or a group";

const HELP: &str = "\
Examples:
  zonecast instance stop web db
  zonecast instance start batch --all
  zonecast instance resize db --flavor m1.large
  zonecast instance resize db --vcpus 8
  zonecast instance migrate db --to kvm-07
  zonecast instance wait web --all";

fn examples(command: &str) -> String {
    format!(
        "Examples:\n  zonecast instance {command} web db\n  zonecast instance {command} batch --all --json"
    )
}

/// Stop, start, resize, move or wait for instances
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// Shut instances down. They keep their disks and their room
    #[command(after_help = examples("stop"))]
    Stop(Args),
    /// Start instances that are stopped
    #[command(after_help = examples("start"))]
    Start(Args),
    /// Restart instances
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
    /// Give instances another size, on their own hosts if those have room. Without --flavor, what is not given stays
    #[command(after_help = examples("resize --flavor m1.large"))]
    #[command(mut_group(flavor::SIZE, |size| size.args(["vcpus", "disk", "spec"]).required(true)))]
    Resize {
        #[command(flatten)]
        flavor: FlavorArgs,
        #[arg(long, help = IGNORE_SPEC_HELP)]
        ignore_spec: bool,
        #[command(flatten)]
        args: Args,
    },
    /// Move running instances to other hosts
    #[command(after_help = examples("migrate --to kvm-07"))]
    Migrate {
        /// The destination [default: the best host]
        #[arg(long, value_name = "HOST")]
        to: Option<Name>,
        /// The hosts share the disks, so do not copy them
        #[arg(long)]
        shared_storage: bool,
        #[arg(long, help = IGNORE_SPEC_HELP)]
        ignore_spec: bool,
        #[command(flatten)]
        args: Args,
    },
    /// Call off instances' moves or resizes, and wait until their spare room is free
    #[command(after_help = examples("cancel-move"))]
    CancelMove(Args),
    /// Wait until instances are in a state, and nothing is under way
    Wait(wait::Args),
    /// Remove what a host that was down has kept of the instances that it lost
    ClearLeftovers(leftovers::Args),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selector: Selector,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn delete(args: &Args) -> Result<(), ExitReason> {
    args.command(InstanceAction::Delete, Goal::Gone)
}

pub fn run(command: Command) -> Result<(), ExitReason> {
    match command {
        Command::Stop(args) => args.command(InstanceAction::Stop, Goal::State("stopped")),
        Command::Start(args) => args.command(InstanceAction::Start, Goal::State("active")),
        Command::Reboot(args) => args.command(InstanceAction::Reboot, Goal::Answered),
        Command::Pause(args) => args.command(InstanceAction::Pause, Goal::State("paused")),
        Command::Unpause(args) => args.command(InstanceAction::Unpause, Goal::State("active")),
        Command::Suspend(args) => args.command(InstanceAction::Suspend, Goal::State("suspended")),
        Command::Resume(args) => args.command(InstanceAction::Resume, Goal::State("active")),
        Command::Resize { flavor, ignore_spec, args } => {
            let settings = args.settings()?;
            let named = args.ask.or_outcome(flavor.named(&settings))?;
            args.call_each(&settings, Goal::Moved, |server, row| {
                let unknown = || format!("the size of {:?} is unknown; give --flavor", server.id);
                let base =
                    named.clone().or_else(|| server.size.clone().map(flavor_of)).with_context(unknown)?;
                let mut wanted = flavor.amend(base);
                // What came with the old flavor goes with it. What was asked for besides stays.
                let mut drop_extra_specs = match named.as_ref().and(server.flavor.as_ref()) {
                    Some(old) => {
                        settings.flavor(old).ok().map(|old| Vec::from_iter(old.extra_specs.into_keys()))
                    }
                    None => Some(Vec::new()),
                };
                let emptied =
                    wanted.extra_specs.iter().filter(|(_, value)| value.is_empty()).map(|(key, _)| key);
                drop_extra_specs.iter_mut().for_each(|keys| keys.extend(emptied.clone().cloned()));
                wanted.extra_specs.retain(|_, value| !value.is_empty());
                row.old_size = server.size.clone().filter(|size| changes_size(&wanted, size));
                Ok(PrepResize {
                    instance: server.into(),
                    instance_type: wanted.into(),
                    request_spec: Default::default(),
                    drop_extra_specs,
                    ignore_spec,
                    filter_properties: FilterProperties {
                        zonecast_strict: !flavor.allow_ignored,
                        ..Default::default()
                    },
                })
            })
        }
        Command::Wait(args) => wait::run(&args),
        Command::ClearLeftovers(args) => leftovers::run(&args),
        Command::CancelMove(args) => args.call_each(&args.settings()?, Goal::MoveCancelled, |server, _| {
            Ok(CancelMove { instance_uuid: server.id.clone() })
        }),
        Command::Migrate { to, shared_storage, ignore_spec, args } => {
            args.call_each(&args.settings()?, Goal::Moved, |server, _| {
                Ok(LiveMigration {
                    instance: server.into(),
                    dest: to.clone(),
                    block_migration: !shared_storage,
                    ignore_spec,
                    together: true,
                })
            })
        }
    }
}

fn flavor_of(Resources { memory_mb, vcpus, pinned_vcpus: _, disk_gb, swap_gb, custom }: Resources) -> Flavor {
    let spec = |(name, amount): (Name, i64)| (format!("resources:{name}").into(), amount.to_string().into());
    let extra_specs = custom.into_iter().map(spec).collect();
    Flavor { memory_mb, vcpus, root_gb: disk_gb, swap_mb: swap_gb * 1024, extra_specs, ..Flavor::default() }
}

/// Whether a flavor differs from this size. A root disk on a volume has no size here.
fn changes_size(flavor: &Flavor, size: &Resources) -> bool {
    let grows_disk = size.disk_gb > 0 && flavor.root_gb > size.disk_gb;
    flavor.memory_mb != size.memory_mb || flavor.vcpus != size.vcpus || grows_disk
}

/// The reply to a call that a host is yet to carry out.
trait Receipt {
    /// The position under which the host will tell how it ended, if it will.
    fn command(&self) -> Option<u64> {
        None
    }

    /// The rows of other instances that the call for `row` has set going.
    fn companions(&self, _row: &Row) -> Vec<Row> {
        Vec::new()
    }
}

impl Receipt for () {}

impl Receipt for Option<MoveReply> {
    fn companions(&self, row: &Row) -> Vec<Row> {
        let Some(MoveReply { position, companions }) = self else { return Vec::new() };
        companions.iter().map(|id| row.companion(id, *position)).collect()
    }
}

impl Receipt for CommandReply {
    fn command(&self) -> Option<u64> {
        self.position
    }
}

impl Args {
    fn settings(&self) -> Result<Settings, ExitReason> {
        self.ask.or_outcome(self.ask.broker.load())
    }

    fn command(&self, action: InstanceAction, goal: Goal) -> Result<(), ExitReason> {
        self.call_each(&self.settings()?, goal, |server, _| {
            Ok(InstanceCommand { action, instance_uuid: server.id.clone() })
        })
    }

    /// A refusal concerns one instance, but after silence no more calls are made.
    fn call_each<C: Call<Reply: Receipt>>(
        &self,
        settings: &Settings,
        goal: Goal,
        call_for: impl Fn(&Server, &mut Row) -> anyhow::Result<C>,
    ) -> Result<(), ExitReason> {
        let finding = if goal == Goal::Gone { Finding::OrLost } else { Finding::Live };
        let called = self.ask.connect_with(settings, async |client| {
            let servers = self.selector.find(finding, client).await?;
            let mut rows: Vec<_> = servers.iter().map(Row::of).collect();
            let calls = servers.iter().zip(&mut rows).map(|(server, row)| call_for(server, row));
            let calls = calls.collect::<Result<Vec<_>, _>>().map_err(ExitReason::BadInput)?;
            let waiter = Waiter::begin(client, self.wait.limit()).await?;
            let mut companions: Vec<Row> = Vec::new();
            for (at, (call, row)) in calls.iter().zip(&mut rows).enumerate() {
                row.partial_spec = goal == Goal::Moved && servers[at].partial_spec;
                if let Some(taken) = companions.iter().position(|companion| companion.id == row.id) {
                    companions.remove(taken);
                    row.progress = Progress::Sent;
                    continue;
                }
                match client.try_call(call).await.map_err(anyhow::Error::downcast::<Exception>) {
                    Ok(reply) => {
                        (row.progress, row.command) = (Progress::Sent, reply.command());
                        companions.extend(reply.companions(row));
                    }
                    Err(Ok(refusal)) if at == 0 && refusal.class.is_invalid_request() => {
                        return Err(ExitReason::BadInput(anyhow::Error::msg(refusal.message)));
                    }
                    Err(Ok(refusal)) => row.end(Progress::Refused, refusal.message),
                    Err(Err(silence)) => {
                        row.progress = Progress::Unanswered;
                        return Ok((rows, Some(silence)));
                    }
                }
            }
            rows.retain(|row| companions.iter().all(|companion| companion.id != row.id));
            rows.append(&mut companions);
            let interruption = waiter.until(goal, &mut rows).await;
            Ok((rows, interruption))
        });
        let (rows, interruption) = self.ask.or_outcome(called)?;
        report_rows(&rows, interruption, self.ask.json)
    }
}
