//! The report, for a person.

use std::io::{self, Write};

use super::resilience::{Case, Resilience};
use super::{Project, Report, Total};
use crate::cli::render::amounts::{amount, out_of, percent};
use crate::cli::render::{self, BAD, GOOD, HEADING, NORMAL, Plain, Table, counted, heading, sized};
use crate::model::Resource;
use crate::plan::{ByEviction, Headroom};

const PROJECTS_SHOWN: usize = 15;

pub fn report(out: &mut impl Write, report: &Report) -> io::Result<()> {
    if report.hosts == 0 {
        return writeln!(out, "No compute host has reported. `zonecast node` makes one.");
    }
    let (fit, size) = (report.headroom.fit, sized(&report.size));
    let what = report.flavor.as_ref().map_or(format!("of {size}"), |name| format!("{name} ({size})"));
    writeln!(out, "{HEADING}Room for {fit} more {}{HEADING:#}", Plain(&what))?;
    stops(out, &report.headroom)?;
    if let Some(ByEviction { fit, victims }) = &report.headroom.by_eviction {
        heading(
            out,
            &format!("Room for {fit} by evicting {}", counted(victims.len(), "preemptible instance")),
        )?;
        render::victims(out, victims)?;
    }

    heading(out, &format!("In service: {} of {}", report.hosts_in_service, counted(report.hosts, "host")))?;
    totals(out, &report.resources)?;
    if !report.projects.is_empty() {
        heading(out, "Use by project, out of any quota")?;
        projects(out, &report.projects)?;
    }
    report.losses.iter().try_for_each(|losses| resilience(out, losses))
}

fn stops(out: &mut impl Write, headroom: &Headroom) -> io::Result<()> {
    match (headroom.quota_allows, headroom.stops.first().filter(|stop| stop.runs_out)) {
        (Some(quota), _) if quota < headroom.hosts_allow => {
            writeln!(
                out,
                "The project's quota runs out first. The hosts would take {}.",
                headroom.hosts_allow
            )?;
        }
        (_, Some(first)) => match first.cause.strip_prefix("short of ") {
            Some(resource) => writeln!(out, "What runs out first: {}.", Plain(resource))?,
            None => writeln!(out, "Hosts are first {}.", Plain(&first.cause))?,
        },
        (_, None) => {}
    }
    let mut table = Table::titled(["hosts", "take", "and then are"]);
    for stop in &headroom.stops {
        table.row(NORMAL, [&stop.hosts.to_string(), &stop.fit.to_string(), &stop.cause]);
    }
    table.write(out, |column| column < 2)
}

fn totals(out: &mut impl Write, totals: &[Total]) -> io::Result<()> {
    let mut table = Table::default();
    for Total { resource, used, limit } in totals {
        table.row(NORMAL, [resource.to_string(), out_of(resource, *used, *limit), percent(*used, *limit)]);
    }
    table.write(out, |column| column > 0)
}

fn projects(out: &mut impl Write, projects: &[Project]) -> io::Result<()> {
    let cell = |resource, used, quota: Option<i64>| match quota {
        Some(quota) => out_of(&resource, used, quota),
        None => amount(&resource, used),
    };
    let mut table = Table::titled(["project", "instances", "vCPUs", "RAM"]);
    for Project { project_id, instances, cores, ram_mb, quota } in projects.iter().take(PROJECTS_SHOWN) {
        let instances = quota.instances.map_or(instances.to_string(), |most| format!("{instances}/{most}"));
        let (cores, ram) =
            (cell(Resource::Vcpu, *cores, quota.cores), cell(Resource::Ram, *ram_mb, quota.ram_mb));
        table.row(NORMAL, [&**project_id, &instances, &cores, &ram]);
    }
    table.write(out, |column| column > 0)?;
    match projects.len().saturating_sub(PROJECTS_SHOWN) {
        0 => Ok(()),
        rest => writeln!(out, "  and {rest} more, which --json has"),
    }
}

fn resilience(
    out: &mut impl Write,
    Resilience { by, tried, not_absorbed, worst }: &Resilience,
) -> io::Result<()> {
    heading(out, &format!("Losing any one {by}"))?;
    let Some(Case { name, loss }) = worst.first() else {
        return writeln!(out, "Not tried: no host's aggregates have the key {}. See --by.", Plain(by));
    };
    if *not_absorbed == 0 {
        let (instances, memory) =
            (counted(loss.instances, "instance"), amount(&Resource::Ram, loss.memory_mb));
        write!(out, "{GOOD}Absorbed{GOOD:#}, whichever of the {tried} it is. ")?;
        return writeln!(out, "The largest is {}, with {instances} and {memory}.", Plain(name));
    }
    writeln!(out, "{BAD}Not absorbed{BAD:#} for {not_absorbed} of {tried}. The worst:")?;
    let mut table = Table::titled([by, "instances", "stranded", "why"]);
    for Case { name, loss } in worst.iter().take(*not_absorbed) {
        let reason = loss.reason.as_deref().unwrap_or_default();
        table.row(NORMAL, [name, &loss.instances.to_string(), &loss.stranded.to_string(), reason]);
    }
    table.write(out, |column| matches!(column, 1 | 2))
}
