//! `zonecast aggregate`: shows all aggregates, and changes the live ones.

use std::io::{self, Write};

use anyhow::anyhow;
use clap::builder::{NonEmptyStringValueParser, TypedValueParser};
use serde_json::json;

use super::flavor::pair;
use super::render::amounts::natural_order;
use super::render::{HEADING, NORMAL, Plain, Table, counted, output};
use super::{ExitReason, client};
use crate::api::{AmendedAggregate, Call, CreateAggregate, DeleteAggregate, ListAggregates, UpdateAggregate};
use crate::model::{Name, Properties};
use crate::plan::roster::AggregateRow;
use crate::policy::misspelt_metadata;

const HELP: &str = "\
An aggregate is a set of hosts, with metadata for the rules to read. A live one is kept in the journal, and a
change to it counts on every worker at once. Those in the workers' settings count beside them, and can be changed
only there. No change moves an instance.

Examples:
  zonecast aggregate create rack-7 kvm-07 kvm-08 --set rack=7 --set availability_zone=east
  zonecast aggregate add rack-7 kvm-09
  zonecast aggregate remove rack-7 kvm-08
  zonecast aggregate set rack-7 ssd=true
  zonecast aggregate unset rack-7 ssd
  zonecast aggregate list
  zonecast aggregate show rack-7
  zonecast aggregate delete rack-7

Exit codes:
  0  success
  1  no broker answered, or no worker answered a question; nothing was changed
  2  bad usage or settings, an unknown host, key or aggregate, a name that is taken, a misspelt key, or a change
     that an availability zone does not allow; nothing was changed
  4  no answer came to a change, and it may still happen";

/// Group hosts, and give them metadata for the rules to read
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// List the aggregates, both live and in the settings
    #[command(after_help = HELP)]
    List(client::AskArgs),
    /// Show an aggregate's hosts and metadata
    #[command(after_help = HELP)]
    Show(Named),
    /// Make a live aggregate
    #[command(after_help = HELP)]
    Create {
        #[command(flatten)]
        named: Named,
        /// Its first hosts
        #[arg(value_name = "HOST")]
        hosts: Vec<Name>,
        /// Its metadata; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        set: Vec<(Name, Name)>,
        #[command(flatten)]
        spelling: Spelling,
    },
    /// Delete a live aggregate, whatever hosts it has
    #[command(after_help = HELP)]
    Delete(Named),
    /// Put hosts in it
    #[command(after_help = HELP)]
    Add(Members),
    /// Take hosts out of it
    #[command(after_help = HELP)]
    Remove(Members),
    /// Set keys of its metadata
    #[command(after_help = HELP)]
    Set {
        #[command(flatten)]
        named: Named,
        /// Several values go between commas
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = pair)]
        metadata: Vec<(Name, Name)>,
        #[command(flatten)]
        spelling: Spelling,
    },
    /// Remove keys of its metadata
    #[command(after_help = HELP)]
    Unset {
        #[command(flatten)]
        named: Named,
        /// The keys
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<Name>,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The aggregate
    #[arg(value_parser = NonEmptyStringValueParser::new().map(Name::from))]
    name: Name,
    #[command(flatten)]
    ask: client::AskArgs,
}

#[derive(clap::Args)]
pub struct Members {
    #[command(flatten)]
    named: Named,
    /// The names under which the hosts report
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<Name>,
}

#[derive(clap::Args)]
pub struct Spelling {
    /// Set a key even if it looks like a slip for one that a rule reads
    #[arg(long)]
    allow_ignored: bool,
}

impl Spelling {
    /// The argument `metadata`, unless a key is misspelt.
    fn check(&self, pairs: Vec<(Name, Name)>) -> Result<Properties, ExitReason> {
        match pairs.iter().find_map(|(key, _)| misspelt_metadata(key)) {
            Some(ignored) if !self.allow_ignored => {
                Err(ExitReason::BadInput(anyhow!("{ignored} (--allow-ignored sets it regardless)")))
            }
            _ => Ok(pairs.into_iter().collect()),
        }
    }
}

pub fn run(command: Command) -> Result<(), ExitReason> {
    match command {
        Command::List(ask) => print_table(&ask, list(&ask, None)?),
        Command::Show(Named { name, ask }) => {
            let rows = sorted(list(&ask, Some(name))?);
            output(ask.json, &rows, |out| rows.iter().try_for_each(|row| print_one(out, row)))
        }
        Command::Create { named, hosts, set, spelling } => named.change(&CreateAggregate {
            name: named.name.clone(),
            hosts,
            metadata: named.ask.or_outcome(spelling.check(set))?,
        }),
        Command::Delete(named) => named.delete(),
        Command::Add(Members { named, hosts }) => {
            named.change(&UpdateAggregate { hosts, ..named.no_change() })
        }
        Command::Remove(Members { named, hosts }) => {
            named.change(&UpdateAggregate { remove_hosts: hosts, ..named.no_change() })
        }
        Command::Set { named, metadata, spelling } => named.change(&UpdateAggregate {
            metadata: named.ask.or_outcome(spelling.check(metadata))?,
            ..named.no_change()
        }),
        Command::Unset { named, keys } => {
            named.change(&UpdateAggregate { remove_keys: keys, ..named.no_change() })
        }
    }
}

fn list(ask: &client::AskArgs, name: Option<Name>) -> Result<Vec<AggregateRow>, ExitReason> {
    ask.connect(async |client| client.all_items(ListAggregates { name, marker: None }).await)
}

impl Named {
    fn no_change(&self) -> UpdateAggregate {
        UpdateAggregate { name: self.name.clone(), ..UpdateAggregate::default() }
    }

    fn change(&self, call: &impl Call<Reply = Vec<AmendedAggregate>>) -> Result<(), ExitReason> {
        let mut rows = Vec::new();
        for AmendedAggregate { row, ignored } in self.ask.change(async |client| client.call(call).await)? {
            ignored.iter().for_each(|ignored| tracing::warn!("{}", Plain(ignored)));
            rows.push(row);
        }
        print_table(&self.ask, rows)
    }

    fn delete(&self) -> Result<(), ExitReason> {
        self.ask.change(async |client| client.call(&DeleteAggregate { name: self.name.clone() }).await)?;
        output(self.ask.json, [json!({"name": self.name, "deleted": true})], |out| {
            writeln!(out, "Deleted the live aggregate {}.", Plain(&self.name))
        })
    }
}

fn sorted(mut rows: Vec<AggregateRow>) -> Vec<AggregateRow> {
    rows.sort_by_cached_key(|row| natural_order(&row.name));
    rows.iter_mut().for_each(|row| row.hosts.sort_by_cached_key(|host| natural_order(host)));
    rows
}

fn print_table(ask: &client::AskArgs, rows: Vec<AggregateRow>) -> Result<(), ExitReason> {
    let rows = sorted(rows);
    output(ask.json, &rows, |out| {
        if rows.is_empty() {
            return writeln!(out, "There is no aggregate. `zonecast aggregate create` makes one.");
        }
        let mut table = Table::titled(["aggregate", "source", "hosts", "metadata"]);
        for row in &rows {
            let metadata: Vec<_> = row.metadata.iter().map(|(key, value)| format!("{key}={value}")).collect();
            table.row(NORMAL, [&row.name, source(row), &row.hosts.len().to_string(), &metadata.join("  ")]);
        }
        table.write(out, |column| column == 2)
    })
}

fn print_one(out: &mut impl Write, row: &AggregateRow) -> io::Result<()> {
    writeln!(out, "{HEADING}{}{HEADING:#} ({})", Plain(&row.name), source(row))?;
    row.metadata.iter().try_for_each(|(key, value)| writeln!(out, "  {}={}", Plain(key), Plain(value)))?;
    writeln!(out, "\n{}", counted(row.hosts.len(), "host"))?;
    row.hosts.iter().try_for_each(|host| writeln!(out, "  {}", Plain(host)))
}

fn source(row: &AggregateRow) -> &'static str {
    if row.live { "live" } else { "settings" }
}
