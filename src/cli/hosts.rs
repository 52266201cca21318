//! `zonecast hosts`: the hosts of a zone, and how full they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};

use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::render::amounts::{age, natural_order, out_of, percent, style_of};
use super::render::{Table, counted, some_of};
use super::{ExitReason, client};
use crate::api::{Call, ListHosts, Page, PagedCall};
use crate::model::{COMPUTE, Name, Resource};
use crate::plan::roster::{HostRow, HostState, Meter};

/// On a terminal, unless `--all` is given.
const ROWS_SHOWN: usize = 50;

const HELP: &str = "\
Each amount is what is used or claimed, out of what the host's allocation ratio allows. A terminal gets the
first 50 rows, beginning with the hosts that are not up; a pipe gets them all.

Examples:
  zonecast hosts
  zonecast hosts --aggregate rack-7 --sort memory
  zonecast hosts --state silent
  zonecast hosts --json > hosts.jsonl && zonecast plan --hosts hosts.jsonl request.json

Exit codes:
  0  success, even if no host was found
  1  no broker or worker answered
  2  bad usage or settings, or there is no such aggregate";

/// List the hosts, with their states, availability zones and how full they are
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Only the hosts of this aggregate
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    aggregate: Option<String>,
    /// Only those in this state; `disabled` includes those that are silent or down as well
    #[arg(long, ignore_case = true, value_parser = ["up", "disabled", "failing", "silent", "down"])]
    state: Option<String>,
    /// Order the table by this, fullest first [default: by name]
    #[arg(long, value_name = "COLUMN", ignore_case = true, conflicts_with = "json")]
    sort: Option<Column>,
    /// Show every row on a terminal too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    ask: client::AskArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Column {
    Instances,
    Memory,
    Vcpus,
    Disk,
}

/// `list_hosts`, with its items left as the worker wrote them.
#[derive(Serialize)]
struct ListRawHosts(ListHosts);

impl Call for ListRawHosts {
    type Reply = Page<Box<RawValue>>;

    fn method(&self) -> &'static str {
        ListHosts::METHOD
    }
}

impl PagedCall for ListRawHosts {
    fn set_marker(&mut self, marker: Name) {
        self.0.set_marker(marker);
    }
}

pub fn run(args: &Args) -> Result<(), ExitReason> {
    let state = args.state.as_ref().map(|state| Value::from(state.to_ascii_lowercase()));
    let call = ListHosts {
        aggregate: args.aggregate.as_deref().map(Name::from),
        state: state.map(|state| serde_json::from_value(state).expect("clap has checked the state")),
        with_host_snapshots: args.ask.json,
        ..ListHosts::default()
    };
    if args.ask.json {
        let out = &mut io::stdout().lock();
        let print = |line: Box<RawValue>| writeln!(out, "{line}").map_err(ExitReason::Output);
        return args.ask.connect(async |client| client.each_item(ListRawHosts(call), print).await);
    }
    let hosts = args.ask.connect(async |client| client.all_items(call).await)?;
    let rows = hosts.into_iter().map(|host| host.row).collect();
    let most = if io::stdout().is_terminal() && !args.all { ROWS_SHOWN } else { usize::MAX };
    let out = &mut BufWriter::new(anstream::stdout().lock());
    args.print(out, rows, most).and_then(|()| out.flush()).map_err(ExitReason::Output)
}

impl Args {
    fn print(&self, out: &mut impl Write, mut rows: Vec<HostRow>, most: usize) -> io::Result<()> {
        if rows.is_empty() {
            let is_filtered = self.aggregate.is_some() || self.state.is_some();
            let none = if is_filtered {
                "No host matches."
            } else {
                "No host has reported. `zonecast node` makes one."
            };
            return writeln!(out, "{none}");
        }
        rows.sort_by_cached_key(|row| (natural_order(&row.host), row.node.clone()));
        match self.sort {
            Some(column) => rows.sort_by(|a, b| column.fullness(b).total_cmp(&column.fullness(a))),
            None if rows.len() > most => rows.sort_by_key(|row| Reverse(row.state)),
            None => {}
        }
        let titles = [
            "host",
            "node",
            "topic",
            "state",
            "instances",
            "memory",
            "",
            "vCPUs",
            "disk",
            "zone",
            "aggregates",
            "note",
        ];
        let shown = rows.iter().take(most).map(|row| (style_of(row.state), cells(row))).collect();
        let table = Table::sparse(titles, shown);
        table.write(out, |column| titles[4..9].contains(&table.title(column)))?;
        if rows.len() > most {
            let rest = rows.len() - most;
            writeln!(out, "  and {rest} more; see --all, --sort, --state and --aggregate")?;
        }
        writeln!(out, "\n{}", summary(&rows))
    }
}

impl Column {
    fn fullness(self, row: &HostRow) -> f64 {
        let share = |meter: Option<Meter>| Some(meter?.used as f64 / meter?.limit?.max(1) as f64);
        match self {
            Self::Instances => Some(row.instances as f64),
            Self::Memory => share(row.memory_mb),
            Self::Vcpus => share(row.vcpus),
            Self::Disk => share(row.disk_gb),
        }
        .unwrap_or(0.0)
    }
}

fn cells(row: &HostRow) -> [Option<String>; 12] {
    let filled = |resource, meter: Option<Meter>| {
        meter.map(|it| it.limit.map_or("shared".into(), |limit| out_of(&resource, it.used, limit)))
    };
    [
        Some(row.host.to_string()),
        row.node.as_deref().filter(|node| **node != *row.host).map(String::from),
        (*row.topic != *COMPUTE).then(|| row.topic.to_string()),
        Some(row.state.to_string()),
        Some(row.instances.to_string()),
        filled(Resource::Ram, row.memory_mb),
        row.memory_mb.and_then(|memory| Some(percent(memory.used, memory.limit?))),
        filled(Resource::Vcpu, row.vcpus),
        filled(Resource::Disk, row.disk_gb),
        (!row.availability_zone.is_empty()).then(|| row.availability_zone.to_string()),
        (!row.aggregates.is_empty()).then(|| some_of(&row.aggregates)),
        note(row),
    ]
}

/// What a host's state leaves unsaid.
pub fn note(row: &HostRow) -> Option<String> {
    let absence = match (row.state, row.report_age_s) {
        (HostState::Up | HostState::Disabled | HostState::Failing, _) => None,
        (_, None) => Some("closed until it reports again".into()),
        (_, Some(seconds)) => Some(format!("last report {} ago", age(seconds))),
    };
    let disabling = match (row.disabled_reason.as_deref(), absence.is_some()) {
        (None, _) => {
            (row.disabled && row.driver_error.is_none()).then(|| "disabled by its own report".into())
        }
        (Some(""), is_absent) => is_absent.then(|| "disabled".into()),
        (Some(reason), true) => Some(format!("disabled: {reason}")),
        (Some(reason), false) => Some(reason.into()),
    };
    let failure = row.driver_error.as_ref().map(|error| format!("its driver fails: {error}"));
    absence.into_iter().chain(failure).chain(disabling).reduce(|first, second| format!("{first}; {second}"))
}

/// "12 hosts: 11 up, 1 silent. 40 instances."
fn summary(rows: &[HostRow]) -> String {
    let mut by_state = BTreeMap::new();
    rows.iter().for_each(|row| *by_state.entry(row.state).or_insert(0) += 1);
    let states: Vec<_> = by_state.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let instances = rows.iter().map(|row| row.instances.max(0) as usize).sum();
    format!("{}: {}. {}.", counted(rows.len(), "host"), states.join(", "), counted(instances, "instance"))
}
