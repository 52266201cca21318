//! `zonecast zones`: the tree of zones, with each one's health and free room.

use std::io::{self, Write};

use super::render::{BAD, NORMAL, Plain, Table, output};
use super::{ExitReason, client};
use crate::api::{Survey, ZoneHealth, ZoneTree};

const HELP: &str = "\
Each row counts that zone's own live, enabled hosts. `waiting` is the instances that its parent has handed to it
and has had no answer for, and `overdue` those of them that have waited too long.

Examples:
  zonecast zones
  zonecast zones --json

Exit codes:
  0  the tree was drawn, whatever the health of the children
  1  no broker or worker answered
  2  bad usage or settings";

/// Draw the tree of zones, with health and free room
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(Args { ask }: Args) -> Result<(), ExitReason> {
    let root = ask.connect(async |client| Ok(client.try_call(&ZoneTree {}).await?))?;
    output(ask.json, [&root], |out| print(out, &root))
}

fn print(out: &mut impl Write, root: &Survey) -> io::Result<()> {
    let mut table =
        Table::titled(["zone", "health", "hosts", "free MB", "free vCPUs", "free GB", "waiting", "overdue"]);
    table.row(NORMAL, [root.name.to_string(), "up".into()].into_iter().chain(figures(root)));
    add_children(&mut table, root, "");
    table.write(out, |column| (2..8).contains(&column))?;
    root.all_problems().iter().try_for_each(|problem| writeln!(out, "  - {}", Plain(&problem.placed())))
}

fn add_children(table: &mut Table, parent: &Survey, indent: &str) {
    for (at, child) in parent.children.iter().enumerate() {
        let (fork, stem) =
            if at + 1 == parent.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let health = format!("{:?}", child.health).to_lowercase();
        let problem = child.problem.clone().filter(|problem| *problem != health);
        let mut cells = vec![format!("{indent}{fork}{}", child.name), health];
        cells.extend(child.zone.as_ref().map_or_else(|| ["-"; 4].map(String::from), figures));
        cells.extend([child.handed.waiting, child.handed.overdue].map(|count| count.to_string()));
        cells.extend(problem);
        table.row(
            if child.health == ZoneHealth::Up && child.handed.overdue == 0 { NORMAL } else { BAD },
            cells,
        );
        if let Some(zone) = &child.zone {
            add_children(table, zone, &format!("{indent}{stem}"));
        }
    }
}

fn figures(Survey { hosts, free, .. }: &Survey) -> [String; 4] {
    [hosts.to_string(), free.memory_mb.to_string(), free.vcpus.to_string(), free.disk_gb.to_string()]
}
