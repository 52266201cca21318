//! `zonecast group`: server groups, which exist for as long as they have instances or leases.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::client::ZoneClient;
use super::render::amounts::natural_order;
use super::render::{HEADING, NORMAL, Plain, Table, output, some_of};
use super::{ExitReason, client, list};
use crate::api::{GetAll, ListLeases, Server};
use crate::model::Name;

const HELP: &str = "\
A group belongs to its project, and `boot --group` or `lease create --group` makes it. The zones below are
searched too, for instances and not for leases.

Examples:
  zonecast group list
  zonecast group show db --project shop

Exit codes:
  0  success
  1  no broker or worker answered, or a zone did not
  2  bad usage or settings, or the group has no instance and no lease";

/// List server groups, and show their members
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// List the server groups, with their policies and hosts
    #[command(after_help = HELP)]
    List(Args),
    /// Show a server group's instances and leases, for each project that has a group of this id
    #[command(after_help = HELP)]
    Show {
        /// The group's id
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        group: String,
        #[command(flatten)]
        args: Args,
    },
}

#[derive(clap::Args)]
pub struct Args {
    /// Only this project's
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    project: Option<String>,
    #[command(flatten)]
    ask: client::AskArgs,
}

#[derive(Default, Serialize)]
struct Group {
    id: Name,
    project_id: Option<Name>,
    policy: Option<Name>,
    instance_count: usize,
    hosts: BTreeSet<Name>,
    /// The ids of its leases that have not ended.
    leases: Vec<Name>,
    /// Only `show` has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    instances: Vec<Server>,
}

/// By id and project.
#[derive(Default)]
struct Groups(BTreeMap<(Name, Option<Name>), Group>);

impl Groups {
    fn note(&mut self, id: &Name, project_id: &Option<Name>, policy: &Option<Name>) -> &mut Group {
        let new = || Group { id: id.clone(), project_id: project_id.clone(), ..Group::default() };
        let group = self.0.entry((id.clone(), project_id.clone())).or_insert_with(new);
        group.policy = group.policy.take().or_else(|| policy.clone());
        group
    }
}

pub fn run(command: Command) -> Result<(), ExitReason> {
    match command {
        Command::List(args) => {
            let groups = args.ask.connect(async |client| args.find(None, client).await)?;
            output(args.ask.json, &groups, |out| print_table(out, &groups))
        }
        Command::Show { group, args } => {
            let groups = args.ask.connect(async |client| args.find(Some(&group), client).await)?;
            if groups.is_empty() {
                let problem =
                    anyhow!("no instance or lease is in a group {group:?}; see `zonecast group list`");
                return Err(ExitReason::BadInput(problem));
            }
            output(args.ask.json, &groups, |out| groups.iter().try_for_each(|group| print_one(out, group)))
        }
    }
}

impl Args {
    async fn find(&self, wanted: Option<&str>, client: ZoneClient<'_>) -> Result<Vec<Group>, ExitReason> {
        let project_id = self.project.as_deref().map(Name::from);
        let mut groups = Groups::default();
        let members = GetAll {
            project_id: project_id.clone(),
            group: wanted.map(Name::from),
            in_any_group: true,
            recurse_zones: true,
            ..GetAll::default()
        };
        client::check(&members)?;
        for server in client.all_servers(members, "list the groups").await? {
            let Some(id) = &server.group else { continue };
            let group = groups.note(id, &server.project_id, &server.group_policy);
            group.instance_count += 1;
            if !server.host.is_empty() {
                group.hosts.insert(server.host.clone());
            }
            if wanted.is_some() {
                group.instances.push(server);
            }
        }
        for lease in client.all_items(ListLeases { project_id, ..ListLeases::default() }).await? {
            if let Some(id) = lease.group.as_ref().filter(|id| wanted.is_none_or(|wanted| ***id == *wanted)) {
                groups.note(id, &lease.project_id, &lease.group_policy).leases.push(lease.id);
            }
        }
        Ok(groups.0.into_values().collect())
    }
}

fn print_table(out: &mut impl Write, groups: &[Group]) -> io::Result<()> {
    if groups.is_empty() {
        return writeln!(out, "There is no server group. `zonecast boot --group` makes one.");
    }
    let row = |group: &Group| {
        let mut hosts = Vec::from_iter(&group.hosts);
        hosts.sort_by_cached_key(|host| natural_order(host));
        let cells = [
            Some(group.id.clone()),
            group.project_id.clone(),
            group.policy.clone(),
            Some(group.instance_count.to_string().into()),
            (!group.leases.is_empty()).then(|| group.leases.len().to_string().into()),
            (!hosts.is_empty()).then(|| some_of(hosts).into()),
        ];
        (NORMAL, cells)
    };
    let titles = ["group", "project", "policy", "instances", "leases", "hosts"];
    let table = Table::sparse(titles, groups.iter().map(row).collect());
    table.write(out, |column| titles[3..5].contains(&table.title(column)))
}

fn print_one(out: &mut impl Write, group: &Group) -> io::Result<()> {
    writeln!(out, "Group {HEADING}{}{HEADING:#}", Plain(&group.id))?;
    let facts = Table::labelled([
        ("project", group.project_id.as_deref().map(String::from)),
        ("policy", group.policy.as_deref().map(String::from)),
        ("leases", (!group.leases.is_empty()).then(|| group.leases.join(", "))),
    ]);
    facts.write(out, |_| false)?;
    writeln!(out)?;
    if group.instances.is_empty() {
        return writeln!(out, "  None of its instances has started.");
    }
    let is_below = group.instances.iter().any(|server| !server.zone_path.is_empty());
    list::print_table(out, &group.instances, is_below)
}
