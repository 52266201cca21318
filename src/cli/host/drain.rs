//! `zonecast host drain`: disables hosts, and moves their instances to others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::anyhow;

use crate::api::{DisableHosts, HostEntry, ListHosts};
use crate::cli::client::ZoneClient;
use crate::cli::mover::{Move, MoveOutcome, MoveProblem, Mover};
use crate::cli::render::{Plain, counted, progress, some_of};
use crate::cli::{ExitReason, client};
use crate::ledger::{AdminChange, AdminRequest, ClaimState, Op};
use crate::model::{COMPUTE, Name, RequestKey};
use crate::plan::Sandbox;
use crate::policy::Registry;
use crate::wire::limits::MAX_HOSTS_NAMED;

const HELP: &str = "\
The scheduler chooses each destination, and the largest instances go first. The hosts stay disabled until
`zonecast host enable`. It is safe to interrupt a drain, and to run it again: it waits for the moves that
are under way, and tries the rest.

Examples:
  zonecast host drain kvm-07 --dry-run
  zonecast host drain kvm-07 --reason 'kernel update'
  zonecast host drain --aggregate rack-7 --at-once 8

Exit codes:
  0  the hosts are empty, or with --dry-run, would be
  1  a move failed, or no broker or worker answered
  2  bad usage or settings, or there is no such host or aggregate
  3  the scheduler refused to move some instances
  4  time ran out for some, which may still move; or no answer came, and the hosts may still be disabled";

/// Disable hosts, and live-migrate their instances to others
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// The name under which the host reports
    #[arg(required_unless_present = "aggregate", conflicts_with = "aggregate")]
    name: Option<Name>,
    /// Drain all the hosts of this aggregate
    #[arg(long, value_name = "NAME")]
    aggregate: Option<Name>,
    /// Why, for `hosts` to show. A host that is disabled already keeps its reason
    #[arg(long, value_name = "TEXT", default_value = "drained")]
    reason: Name,
    /// Show where the instances would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    mover: Mover,
    #[command(flatten)]
    ask: client::AskArgs,
}

/// Prints each move as it ends, and keeps count.
struct Log<'a> {
    args: &'a Args,
    /// Sorted.
    hosts: Vec<Name>,
    moved: usize,
    /// The instances that are still there, by reason.
    left: BTreeMap<String, Vec<Name>>,
    worst: MoveProblem,
}

pub fn run(args: &Args, registry: &Registry) -> Result<(), ExitReason> {
    // An empty filter would match every host.
    if args.name.iter().chain(&args.aggregate).any(|name| name.is_empty()) {
        return args.ask.or_outcome(Err(ExitReason::BadInput(anyhow!(
            "the name of the host or the aggregate is empty"
        ))));
    }
    let mut log =
        Log { args, hosts: Vec::new(), moved: 0, left: BTreeMap::new(), worst: MoveProblem::default() };
    args.ask.change(async |client| {
        let hosts = args.hosts(client).await?;
        if args.dry_run {
            let mut planner = disabled_copy(client, registry, &hosts).await?;
            let moves = moves_from(&hosts);
            log.begin(&hosts, &moves).map_err(ExitReason::Output)?;
            return moves.iter().try_for_each(|step| log.note(step, args.mover.rehearse(&mut planner, step)));
        }
        let enabled = names(hosts.iter().filter(|host| host.row.disabled_reason.is_none()));
        for hosts in enabled.chunks(MAX_HOSTS_NAMED) {
            client.call(&DisableHosts { hosts: hosts.to_vec(), reason: Some(args.reason.clone()) }).await?;
        }
        // Only now can no claim be added to them.
        let hosts = args.hosts(client).await?;
        let moves = moves_from(&hosts);
        log.begin(&hosts, &moves).map_err(ExitReason::Output)?;
        let bar = progress::bar("moving", moves.len());
        let report = |step: &Move, outcome| {
            bar.inc(1);
            bar.suspend(|| log.note(step, outcome))
        };
        args.mover.run(client, &moves, report).await
    })?;
    log.end()
}

impl Args {
    async fn hosts(&self, client: ZoneClient<'_>) -> Result<Vec<HostEntry>, ExitReason> {
        let call = ListHosts {
            host: self.name.clone(),
            aggregate: self.aggregate.clone(),
            with_host_snapshots: true,
            ..ListHosts::default()
        };
        let mut hosts = client.all_items(call).await?;
        hosts.retain(|host| *host.row.topic == *COMPUTE);
        if hosts.is_empty() {
            return Err(ExitReason::BadInput(anyhow!("that names no compute host that has reported")));
        }
        Ok(hosts)
    }
}

fn names<'a>(hosts: impl IntoIterator<Item = &'a HostEntry>) -> Vec<Name> {
    Vec::from_iter(hosts.into_iter().map(|host| host.row.host.clone()).collect::<BTreeSet<_>>())
}

async fn disabled_copy(
    client: ZoneClient<'_>,
    registry: &Registry,
    hosts: &[HostEntry],
) -> Result<Sandbox, ExitReason> {
    let (mut ledger, policy) = client.copy_zone(registry).await?;
    let admin_change = AdminChange::Disable { hosts: names(hosts), reason: Name::default() };
    ledger.apply(&Op::AdminRequest(Box::new(AdminRequest {
        request: RequestKey::default(),
        follows: None,
        admin_change,
        zones: None,
    })));
    Ok(Sandbox::rehearsal(ledger, policy))
}

/// Largest first, while there is most room. One that is moving between two of the hosts has to leave the second.
fn moves_from(hosts: &[HostEntry]) -> Vec<Move> {
    let mut guests = BTreeMap::new();
    for host_snapshot in hosts.iter().filter_map(|host| host.host_snapshot.as_ref()) {
        for instance_set in &host_snapshot.guests {
            let memory_mb = instance_set.spec.as_ref().map_or(0, |spec| spec.size.memory_mb);
            let is_partial = !instance_set.spec.as_ref().is_some_and(|spec| spec.is_whole);
            for id in &instance_set.ids {
                if instance_set.claim_state == ClaimState::Arriving || !guests.contains_key(id) {
                    guests.insert(id, (Reverse(memory_mb), id, &host_snapshot.host, is_partial));
                }
            }
        }
    }
    let ordered: BTreeSet<_> = guests.into_values().collect();
    let step = |(_, id, host, partial_spec): (_, &Name, &Name, _)| Move {
        instance: id.clone(),
        source: host.clone(),
        destination: None,
        partial_spec,
    };
    ordered.into_iter().map(step).collect()
}

impl Log<'_> {
    fn begin(&mut self, hosts: &[HostEntry], moves: &[Move]) -> io::Result<()> {
        self.hosts = names(hosts);
        for HostEntry { row, host_snapshot } in hosts {
            if row.instances > 0
                && host_snapshot.as_ref().is_some_and(|host_snapshot| host_snapshot.guests.is_empty())
            {
                let unlisted =
                    self.left.entry("its reports count them, but do not list them".into()).or_default();
                unlisted.push(format!("{} on {}", counted(row.instances as usize, "guest"), row.host).into());
            }
        }
        if self.args.ask.json {
            return Ok(());
        }
        let (hosts, instances) = (some_of(&self.hosts), counted(moves.len(), "instance"));
        let verb = if self.args.dry_run { "Would disable" } else { "Disabled" };
        writeln!(io::stdout(), "{verb} {}, with {instances} to move.", Plain(&hosts))
    }

    fn note(&mut self, step: &Move, mut outcome: MoveOutcome) -> Result<(), ExitReason> {
        if matches!(&outcome, MoveOutcome::Moved { destination } if self.hosts.binary_search(destination).is_ok())
        {
            outcome = MoveOutcome::stuck("an earlier move leaves it on a drained host; drain again");
        }
        step.print(&outcome, self.args.ask.json)?;
        self.moved += usize::from(matches!(outcome, MoveOutcome::Moved { .. }));
        if let Some((problem, reason)) = outcome.problem() {
            self.worst = self.worst.max(problem);
            self.left.entry(reason.into()).or_default().push(step.instance.clone());
        }
        Ok(())
    }

    fn end(self) -> Result<(), ExitReason> {
        if !self.args.ask.json {
            let verb = if self.args.dry_run { "Would move" } else { "Moved" };
            writeln!(io::stdout(), "{verb} {}.", counted(self.moved, "instance"))
                .map_err(ExitReason::Output)?;
        }
        if self.left.is_empty() {
            return Ok(());
        }
        let line =
            |(reason, ids): (&String, &Vec<Name>)| format!("\n  {}: {}", Plain(&some_of(ids)), Plain(reason));
        let verb = if self.args.dry_run { "would be" } else { "are" };
        let problem = format!("these {verb} left behind:{}", self.left.iter().map(line).collect::<String>());
        Err(self.worst.exit_reason(problem))
    }
}
