//! `zonecast quota`: what each project uses, and what it may.

use std::io::{self, Write};

use clap::builder::NonEmptyStringValueParser;

use super::render::amounts::amount;
use super::render::{BAD, NORMAL, Table, output};
use super::{ExitReason, client};
use crate::api::{ListQuotas, QuotaRow};
use crate::model::{Name, Resource};

const HELP: &str = "\
A project's use counts its instances, spot ones too, and the most that its leases will use at once. Those that
wait for room do not count. In a tree, each zone has its own quotas, which cover its own hosts, so ask that zone.

Examples:
  zonecast quota
  zonecast quota --project shop --json

Exit codes:
  0  success
  1  no broker or worker answered
  2  bad usage or settings";

/// Show what each project uses of its quota
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Only this project, even if it uses nothing
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    project: Option<String>,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: &Args) -> Result<(), ExitReason> {
    let call = ListQuotas { project_id: args.project.as_deref().map(Name::from), marker: None };
    let rows = args.ask.connect(async |client| client.all_items(call).await)?;
    output(args.ask.json, &rows, |out| print(out, &rows))
}

fn print(out: &mut impl Write, rows: &[QuotaRow]) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "No project uses this zone's own hosts, or has a quota of its own.");
    }
    let mut table = Table::titled(["project", "instances", "limit", "vCPUs", "limit", "memory", "limit"]);
    for QuotaRow { project_id, used, limits } in rows {
        let count = |count: i64| count.to_string();
        let memory = |mb: i64| amount(&Resource::Ram, mb);
        let amounts: [(_, _, &dyn Fn(i64) -> String); 3] = [
            (used.instances, limits.instances, &count),
            (used.cores, limits.cores, &count),
            (used.ram_mb, limits.ram_mb, &memory),
        ];
        let is_full = amounts.iter().any(|(used, limit, _)| limit.is_some_and(|limit| *used >= limit));
        let cells = amounts
            .into_iter()
            .flat_map(|(used, limit, show)| [show(used), limit.map_or("none".into(), show)]);
        table.row(if is_full { BAD } else { NORMAL }, [project_id.to_string()].into_iter().chain(cells));
    }
    table.write(out, |column| column > 0)
}
