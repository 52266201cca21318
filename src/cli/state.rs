//! `zonecast state`: a zone's ledger, to and from a file.

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use foldhash::HashSet;
use jiff::Timestamp;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::client::{self, within};
use super::render::counted;
use super::{ClientArgs, ExitReason, outcome};
use crate::bus::Bus;
use crate::ledger::{Anchor, Ledger};
use crate::service::run_transfer;

/// Far above the largest zone. It keeps a wrong file, such as a disk image, out of memory.
const MAX_FILE_BYTES: u64 = 1 << 30;

const HELP: &str = "\
Neither command needs a running worker.

Examples:
  zonecast state export zone.state
  zonecast state import zone.state --url amqp://new-broker
  zonecast state export - --config old.toml | zonecast state import - --config new.toml

Exit codes:
  0  success
  1  the broker did not answer, the zone to export does not exist, or the file could not be written
  2  bad usage or settings, a file that is damaged or of a newer format, or an import that needs --merge
  3  the leases of the file and of the zone cannot all be kept; nothing was changed
  4  an import began and did not end, and may be partial";

/// Back a zone up, restore it, or move it to another broker
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// Save the zone's hosts, claims, leases and outcomes in a file that only you can read
    #[command(after_help = HELP)]
    Export(Args),
    /// Bring an exported file into the zone. Each host is then closed until it reports again
    #[command(after_help = HELP)]
    Import {
        /// Import even if the zone has instances or leases, and keep those too
        #[arg(long)]
        merge: bool,
        #[command(flatten)]
        args: Args,
    },
}

#[derive(clap::Args)]
pub struct Args {
    /// The file, or - for standard output or input
    file: PathBuf,
    /// Print the summary as one line of JSON
    #[arg(long)]
    json: bool,
    /// How long to wait for the broker at each stage
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = client::seconds)]
    timeout: Duration,
    #[command(flatten)]
    broker: ClientArgs,
}

#[derive(Serialize)]
struct Summary {
    hosts: usize,
    instances: usize,
    /// Those that have not ended.
    #[serde(skip_serializing_if = "is_zero")]
    leases: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Summary {
    fn of(ledger: &Ledger) -> Self {
        // One that is moving has two hosts.
        let instances: HashSet<_> =
            ledger.hosts().iter().flat_map(|host| host.guests()).map(|guest| &guest.id).collect();
        Self {
            hosts: ledger.host_count(),
            instances: instances.len(),
            leases: ledger.leases().live().count(),
        }
    }

    fn print(&self, mut out: impl Write, done: &str, json: bool) -> Result<(), ExitReason> {
        let line = if json { serde_json::json!(self).to_string() } else { format!("{done} {self}.") };
        writeln!(out, "{line}").map_err(ExitReason::Output)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hosts, instances) = (counted(self.hosts, "host"), counted(self.instances, "instance"));
        match self.leases {
            0 => write!(f, "{hosts} and {instances}"),
            leases => write!(f, "{hosts}, {instances} and {}", counted(leases, "lease")),
        }
    }
}

pub fn run(command: Command) -> Result<(), ExitReason> {
    match command {
        Command::Export(args) => export(&args),
        Command::Import { merge, args } => {
            outcome::print_error(import(&args, merge), args.json, serde_json::Value::Null)
        }
    }
}

fn export(args: &Args) -> Result<(), ExitReason> {
    let is_piped = args.file == Path::new("-");
    if is_piped && io::stdout().is_terminal() {
        return Err(ExitReason::BadInput(anyhow!(
            "the state is not text; name a file, or redirect the output"
        )));
    }
    let transfer = client::with_bus(&args.broker.load()?, async |bus| {
        // A transfer would declare the zone, and a mistyped name would pass for an empty backup.
        within(args.timeout, bus.visitor()).await?;
        Ok(within(args.timeout, run_transfer(bus, None)).await?)
    })?;
    let ledger = transfer.ledger();
    if ledger.is_recovering() {
        tracing::warn!("a new epoch has just begun; if workers are running, they may have claims yet to add");
    }
    let (state, summary) = (ledger.snapshot(Anchor::default()), Summary::of(ledger));
    if is_piped {
        // Unlike other output, a backup that its reader cut short is a failure.
        let written = io::stdout().write_all(&state).and_then(|()| io::stdout().flush());
        written.context("cannot write standard output")?;
        return summary.print(io::stderr(), "Exported", args.json);
    }
    replace(&args.file, &state).with_context(|| format!("cannot write {}", args.file.display()))?;
    summary.print(io::stdout(), "Exported", args.json)
}

/// Leaves either the old file or the whole of the new one, which only its owner can read.
fn replace(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    // The rename must not put a file in the place of a link or a device.
    let path = if path.exists() { path.canonicalize()? } else { std::path::absolute(path)? };
    ensure!(path.is_file() || !path.exists(), "it is not a regular file; use - for standard output");
    let folder = path.parent().context("it is not in a folder")?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(File::open(folder)?.sync_all()?)
}

fn import(args: &Args, merge: bool) -> Result<(), ExitReason> {
    let imported = match args.file == Path::new("-") {
        true => load(Ok(io::stdin())).context("cannot import standard input"),
        false => {
            load(File::open(&args.file)).with_context(|| format!("cannot import {}", args.file.display()))
        }
    };
    let imported = imported.map_err(ExitReason::BadInput)?;
    let summary = Summary::of(&imported);
    client::with_bus(&args.broker.load()?, async |bus| {
        // Unlike a transfer, it does not try again if the broker is away.
        within(args.timeout, bus.client()).await?;
        let zone = within(args.timeout, run_transfer(bus, None)).await?;
        let present = Summary::of(zone.ledger());
        if !merge && present.instances + present.leases > 0 {
            let topic = bus.topic();
            let problem = anyhow!("zone `{topic}` already has {present}; to add the file's, use --merge");
            return Err(ExitReason::BadInput(problem));
        }
        check_leases(zone.ledger(), &imported)?;
        drop(zone);
        let finished = within(args.timeout, run_transfer(bus, Some(imported))).await;
        finished
            .context("the import may be partial; run it again with --merge")
            .map_err(ExitReason::Unfinished)
    })?;
    summary.print(io::stdout(), "Imported", args.json)
}

fn check_leases(zone: &Ledger, imported: &Ledger) -> Result<(), ExitReason> {
    let conflicts = zone.lease_conflicts(imported, Timestamp::now().as_second());
    if conflicts.is_empty() {
        return Ok(());
    }
    let lines: String = conflicts.iter().map(|conflict| format!("\n  {conflict}")).collect();
    Err(ExitReason::RefusedFor(format!(
        "the file and the zone conflict, so nothing was imported:{lines}\n\
         In the zone, cancel or move the leases that are in the way, or move those hosts' instances."
    )))
}

fn load(source: io::Result<impl Read>) -> anyhow::Result<Ledger> {
    let mut bytes = Vec::new();
    let length = source?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= MAX_FILE_BYTES, "it is over {} GiB, which no export is", MAX_FILE_BYTES >> 30);
    Ok(Ledger::load(&bytes)?)
}
