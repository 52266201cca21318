//! `zonecast list`: the instances of a zone, or of the whole tree below it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::IpAddr;

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;

use super::render::amounts::age;
use super::render::{BAD, NORMAL, Plain, Table, json_lines, state_and_task};
use super::{ExitReason, client};
use crate::api::{GetAll, Server, ServerPage, WaitView};
use crate::model::{ErrorClass, Name};
use crate::plan::guest_state::UNKNOWN;
use crate::wire::Exception;

const STATES: [&str; 15] = [
    "scheduled",
    "building",
    "active",
    "stopped",
    "paused",
    "suspended",
    "rescued",
    "resized",
    "error",
    "unknown",
    "waiting",
    "lost",
    "moving",
    "resizing",
    "deleting",
];

const HELP: &str = "\
An instance must meet every filter that is given. Its state and addresses are what its host last reported.
Until a report lists it, its state shows as `scheduled`. One that is `waiting` has its place in the queue, and what it lacks.
While its host is silent or down, its state is `unknown`. A move, a resize or a delete shows beside the state.
Those that were lost with a host, or never built, are listed only by --state lost and --state error.
One that is preemptible is marked, with the time that it has left if it is being evicted.

Examples:
  zonecast list
  zonecast list --name web --state unknown
  zonecast list --recurse-zones --project shop
  zonecast list --recurse-zones --fixed-ip 10.0.0.7
  zonecast list --reservation-id r-7hq2m0zd --json

Exit codes:
  0  the list is whole, even if it is empty
  1  the list is partial because a zone did not answer, or no broker or worker answered
  2  bad usage or settings, or no host of that name has reported";

/// List instances, with their hosts, states and addresses
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Only the instances of one boot, in whichever zones they are
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    reservation_id: Option<String>,
    /// Only this project's
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    project: Option<String>,
    /// Only those with this address
    #[arg(long, value_name = "ADDRESS")]
    fixed_ip: Option<IpAddr>,
    /// Only those on this host
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// Only those of this name. `web` also finds `web-1` and `web-2` of one boot
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Only those in this state, or with this under way
    #[arg(long, ignore_case = true, value_parser = STATES)]
    state: Option<String>,
    /// Only those of this flavor
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    flavor: Option<String>,
    /// Only the members of this server group
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Include all zones below this one
    #[arg(long)]
    recurse_zones: bool,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: Args) -> Result<(), ExitReason> {
    let out = &mut anstream::stdout().lock();
    let (mut servers, mut unanswered) = (Vec::new(), BTreeMap::new());
    args.ask.connect(async |client| {
        let take = |page: ServerPage| {
            if let Some(problem) = page.unknown_host {
                let scope = if args.recurses() { "" } else { ". --recurse-zones includes the zones below" };
                return Err(ExitReason::BadInput(anyhow!("--host: {}{scope}", Plain(&problem))));
            }
            unanswered
                .extend(page.unanswered.into_iter().map(|zone| (zone.zone_path.join("/"), zone.problem)));
            match args.ask.json {
                true => json_lines(out, &page.servers).map_err(ExitReason::Output)?,
                false => servers.extend(page.servers),
            }
            Ok(())
        };
        match client.each_server_page(args.call(), take).await {
            Err(ExitReason::Failed(error))
                if Exception::class_of(&error) == Some(ErrorClass::FixedIpNotFound) =>
            {
                Ok(())
            }
            listed => listed,
        }
    })?;
    // To say that nothing was found would be to claim too much of a partial list.
    let has_table = !servers.is_empty() || unanswered.is_empty();
    if has_table && !args.ask.json {
        print_table(out, &servers, args.recurses()).map_err(ExitReason::Output)?;
    }
    if unanswered.is_empty() {
        return Ok(());
    }
    let lines = unanswered.iter().map(|(zone, problem)| format!("\n  {}: {}", Plain(zone), Plain(problem)));
    Err(anyhow!(
        "the list is partial; it lacks these zones, and any below them:{}",
        lines.collect::<String>()
    )
    .into())
}

impl Args {
    fn recurses(&self) -> bool {
        self.recurse_zones || self.reservation_id.is_some()
    }

    fn call(&self) -> GetAll {
        GetAll {
            reservation_id: self.reservation_id.as_deref().map(Name::from),
            project_id: self.project.as_deref().map(Name::from),
            fixed_ip: self.fixed_ip.map(|address| address.to_string().into()),
            host: self.host.as_deref().map(Name::from),
            name: self.name.as_deref().map(Name::from),
            state: self.state.as_deref().map(Name::from),
            flavor: self.flavor.as_deref().map(Name::from),
            group: self.group.as_deref().map(Name::from),
            // Only the states `lost` and `error` admit any of them.
            include_failed: self.state.is_some(),
            recurse_zones: self.recurse_zones,
            ..GetAll::default()
        }
    }
}

pub(super) fn print_table(out: &mut impl Write, servers: &[Server], recurses: bool) -> io::Result<()> {
    if servers.is_empty() {
        let scope = if recurses { "" } else { " in this zone. --recurse-zones includes those below it" };
        return writeln!(out, "No instance was found{scope}.");
    }
    let titles = [
        "instance",
        "name",
        "state",
        "zone",
        "host",
        "project",
        "flavor",
        "addresses",
        "reservation",
        "preemptible",
        "queue",
    ];
    let style = |server: &Server| {
        if matches!(server.state.as_deref(), Some(Server::ERROR | Server::LOST | UNKNOWN)) {
            BAD
        } else {
            NORMAL
        }
    };
    let rows = servers.iter().map(|server| (style(server), cells(server, recurses))).collect();
    Table::sparse(titles, rows).write(out, |_| false)
}

fn cells(server: &Server, recurses: bool) -> [Option<Name>; 11] {
    let path = Some(&server.zone_path).filter(|path| !path.is_empty());
    let addresses: Vec<_> = server.fixed_ips.iter().map(IpAddr::to_string).collect();
    [
        Some(server.id.clone()),
        server.name.clone(),
        state_and_task(server.shown_state(), server.task),
        recurses.then(|| path.map_or_else(|| server.zone.clone(), |path| path.join("/").into())),
        (!server.host.is_empty()).then(|| server.host.clone()),
        server.project_id.clone(),
        server.flavor.clone().or_else(|| {
            let size = server.size.as_ref().filter(|size| size.memory_mb > 0)?;
            Some(format!("{} MB", size.memory_mb).into())
        }),
        (!addresses.is_empty()).then(|| addresses.join(", ").into()),
        server.reservation_id.clone(),
        server.preemptible.then(|| match server.evicted_in {
            Some(0) => "being deleted".into(),
            Some(seconds) => format!("evicted in {}", age(seconds)).into(),
            None => "yes".into(),
        }),
        wait_of(server),
    ]
}

fn wait_of(server: &Server) -> Option<Name> {
    let Some(WaitView { place, priority, seconds_left, lacks }) = &server.waiting else {
        return server.awaits_eviction.then(|| "built once preemptible instances have left".into());
    };
    let terms = seconds_left.map_or("evacuated".to_owned(), |seconds| format!("{} left", age(seconds)));
    Some(format!("place {place}, priority {priority}, {terms}: {lacks}").into())
}
