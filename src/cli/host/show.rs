//! `zonecast host show`: one host in full.

use std::io::{self, Write};

use crate::api::ShowHost;
use crate::cli::render::amounts::{amount, percent, style_of};
use crate::cli::render::{HEADING, NORMAL, Plain, Table, hardware, output, state_and_task};
use crate::cli::{ExitReason, client, hosts};
use crate::ledger::ClaimState;
use crate::model::{Name, Platform, Resource};
use crate::plan::guest_state::{SCHEDULED, UNKNOWN};
use crate::plan::roster::{GuestRow, HostDetail, Meter};

const HELP: &str = "\
A host with several hypervisors is shown once for each.

Examples:
  zonecast host show kvm-07
  zonecast host show kvm-07 --json

Exit codes:
  0  success
  1  no broker or worker answered
  2  bad usage or settings, or no host of that name has reported";

/// Show a host's state, resources, aggregates and instances
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// The name under which the host reports
    name: Name,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: &Args) -> Result<(), ExitReason> {
    let nodes = args.ask.call(&ShowHost { host: args.name.clone() })?;
    output(args.ask.json, &nodes, |out| nodes.iter().try_for_each(|node| print(out, node)))
}

fn print(out: &mut impl Write, host: &HostDetail) -> io::Result<()> {
    let (row, style) = (&host.row, style_of(host.row.state));
    let note = hosts::note(row).map(|note| format!(" ({})", Plain(&note))).unwrap_or_default();
    writeln!(out, "{HEADING}{}{HEADING:#} is {style}{}{style:#}{note}\n", Plain(&row.host), row.state)?;
    facts(host).write(out, |_| false)?;
    writeln!(out)?;
    resources(host).write(out, |column| column > 0)?;
    host.topology.iter().try_for_each(|topology| hardware::print_topology(out, topology))?;
    if host.guests.is_empty() {
        return writeln!(out, "\nNo instance is known to be on it.");
    }
    writeln!(out)?;
    let titles = [
        "instance",
        "name",
        "state",
        "project",
        "flavor",
        "memory",
        "vCPUs",
        "disk",
        "group",
        "cells and devices",
    ];
    let table = Table::sparse(titles, host.guests.iter().map(|it| (NORMAL, cells(it))).collect());
    table.write(out, |column| titles[5..8].contains(&table.title(column)))
}

fn facts(host: &HostDetail) -> Table {
    let HostDetail { row, platform, .. } = host;
    let count = |count: i64| Some(count.to_string()).filter(|_| count > 0);
    let metadata = host.metadata.iter().map(|(key, values)| format!("{key}={}", values.join(",")));
    let facts = [
        ("topic", Some(row.topic.to_string())),
        ("node", row.node.as_deref().map(String::from)),
        ("address", host.host_ip.as_deref().map(String::from)),
        ("hypervisor", hypervisor(platform)),
        ("shared storage", host.shared_storage.as_deref().map(String::from)),
        ("last report", row.report_age_s.map(|seconds| format!("{seconds} s ago"))),
        ("traits", Some(Vec::from_iter(platform.traits.iter().cloned()).join(", "))),
        ("availability zone", Some(row.availability_zone.to_string())),
        ("aggregates", Some(row.aggregates.join(", "))),
        ("metadata", Some(metadata.collect::<Vec<_>>().join("  "))),
        (
            "leftovers",
            count(host.leftovers.len() as i64).map(|it| it + " (see `zonecast instance clear-leftovers`)"),
        ),
        ("I/O operations", count(host.io_ops)),
        ("failed builds", count(host.failed_builds)),
    ];
    Table::labelled(facts.map(|(label, value)| (label, value.filter(|value| !value.is_empty()))))
}

fn hypervisor(platform: &Platform) -> Option<String> {
    let kind = platform.hypervisor_type.as_ref()?;
    Some(match platform.hypervisor_version {
        0 => kind.to_string(),
        version => format!("{kind} {}.{}.{}", version / 1_000_000, version / 1000 % 1000, version % 1000),
    })
}

fn resources(HostDetail { row, resources, .. }: &HostDetail) -> Table {
    let standard =
        [(Resource::Ram, row.memory_mb), (Resource::Vcpu, row.vcpus), (Resource::Disk, row.disk_gb)];
    let standard = standard.into_iter().filter_map(|(resource, meter)| Some((resource, meter?)));
    let custom = resources.iter().map(|(name, meter)| (Resource::Custom(name.clone()), *meter));
    let mut table = Table::titled(["resource", "used", "limit", "", "physical"]);
    for (resource, Meter { used, total, limit }) in standard.chain(custom) {
        let [used_text, total] = [used, total].map(|it| amount(&resource, it));
        let limit_text = limit.map_or("shared".into(), |limit| amount(&resource, limit));
        table.row(
            NORMAL,
            [resource.to_string(), used_text, limit_text, percent(used, limit.unwrap_or(0)), total],
        );
    }
    table
}

fn cells(guest: &GuestRow) -> [Option<Name>; 10] {
    let size = guest.size.as_ref().filter(|size| size.memory_mb > 0);
    let part = |resource| size.map(|size| amount(&resource, size.amount(&resource)).into());
    let state = match guest.claim_state {
        _ if guest.state.as_deref() == Some(UNKNOWN) => Some(UNKNOWN),
        ClaimState::Scheduled => Some(SCHEDULED),
        ClaimState::Arriving => Some("arriving"),
        ClaimState::Building | ClaimState::Confirmed | ClaimState::Adopted => guest.state.as_deref(),
    };
    [
        Some(guest.id.clone()),
        guest.name.clone(),
        state_and_task(state, guest.task),
        guest.project_id.clone(),
        guest.flavor.clone(),
        part(Resource::Ram),
        size.map(|size| amount(&Resource::Vcpu, size.vcpus).into()),
        part(Resource::Disk),
        guest.group.clone(),
        guest.assignment.as_ref().map(|it| hardware::summary(it.present()).into()),
    ]
}
