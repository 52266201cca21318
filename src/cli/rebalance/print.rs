//! Prints a proposal, and how far it is proved.

use std::io::{self, Write};

use serde::Serialize;

use crate::cli::render::amounts::amount;
use crate::cli::render::{NORMAL, Plain, Table, counted, json_lines, sized, some_of};
use crate::model::Resource;
use crate::plan::{Aim, Proposal};

pub fn json(out: &mut impl Write, aim: Aim, proposal: &Proposal) -> io::Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        aim: &'a str,
        proved_best: bool,
        proved_fewest: bool,
        #[serde(flatten)]
        proposal: &'a Proposal,
    }
    let aim = if matches!(aim, Aim::Empty) { "empty" } else { "room" };
    let (proved_best, proved_fewest) = (proposal.is_proved_best(), proposal.is_proved_fewest());
    json_lines(out, [Line { aim, proved_best, proved_fewest, proposal }])
}

pub fn text(out: &mut impl Write, aim: Aim, proposal: &Proposal, max_moves: Option<usize>) -> io::Result<()> {
    let Proposal { before, after, after_at_most, moves_at_least, hosts, left_alone, moves } = proposal;
    if !moves.is_empty() {
        steps(out, proposal)?;
    }
    let (with, hosts) = (counted(moves.len(), "move"), some_of(hosts));
    let hosts = Plain(&hosts);
    let is_enough = matches!(aim, Aim::Room { count, .. } if *after >= count);
    match aim {
        Aim::Room { request, .. } => {
            let name = request.flavor.name.as_deref().unwrap_or("of that size");
            let room = format!("room for {after} {} ({})", Plain(name), sized(&request.size));
            match (moves.is_empty(), is_enough) {
                (true, true) => writeln!(out, "No move is needed: there is {room}."),
                (true, false) => writeln!(out, "There is {room}, and no moves were found that make more."),
                (false, _) => writeln!(out, "With {with} there is {room}, up from {before}, on {hosts}."),
            }
        }
        Aim::Empty if moves.is_empty() => writeln!(out, "No moves were found that empty a host."),
        Aim::Empty => {
            let empty = counted(*after, "host");
            writeln!(out, "With {with}, {empty} would be empty, up from {before}. It empties {hosts}.")
        }
    }?;
    let plan = max_moves.map_or("plan".into(), |most| format!("plan of up to {}", counted(most, "move")));
    if !proposal.is_proved_best() {
        writeln!(out, "Not proved best: another {plan} might reach {after_at_most}, but no more.")?;
    } else if !is_enough {
        writeln!(out, "Proved best: no {plan} does better.")?;
    }
    if !proposal.is_proved_fewest() {
        writeln!(out, "Not proved fewest: it takes at least {}.", counted(*moves_at_least, "move"))?;
    } else if !moves.is_empty() {
        writeln!(out, "Proved fewest: no shorter plan does as well.")?;
    }
    if *left_alone > 0 {
        writeln!(out, "{} cannot move.", counted(*left_alone, "instance"))?;
    }
    Ok(())
}

fn steps(out: &mut impl Write, proposal: &Proposal) -> io::Result<()> {
    let mut table = Table::titled(["step", "instance", "memory", "from", "to"]);
    for (at, step) in proposal.moves.iter().enumerate() {
        let (number, memory) = ((at + 1).to_string(), amount(&Resource::Ram, step.size.memory_mb));
        table.row(NORMAL, [&*number, &step.instance, &memory, &step.source, &step.destination]);
    }
    table.write(out, |column| matches!(column, 0 | 2))?;
    writeln!(out)
}
