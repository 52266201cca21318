//! `zonecast flavor`: the sizes that `--flavor` can name.

use super::render::amounts::amount;
use super::render::{NORMAL, Table, output};
use super::{ClientArgs, ExitReason};
use crate::model::{Flavor, Resource};

const HELP: &str = "\
They are the built-in ones and those of the settings, so no broker is asked.

Examples:
  zonecast flavor list
  zonecast flavor list --config zonecast.toml --json";

/// List the sizes that --flavor can name
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// List the flavors, smallest first
    #[command(after_help = HELP)]
    List {
        /// Print JSON, one object a line
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        settings: ClientArgs,
    },
}

pub fn run(Command::List { json, settings }: Command) -> Result<(), ExitReason> {
    let mut flavors = settings.load()?.flavors();
    flavors.sort_by_key(|flavor| (flavor.memory_mb, flavor.vcpus, flavor.root_gb));
    output(json, &flavors, |out| {
        let titles = ["flavor", "memory", "vCPUs", "disk", "ephemeral", "swap", "extra specs"];
        let table = Table::sparse(titles, flavors.iter().map(|flavor| (NORMAL, cells(flavor))).collect());
        table.write(out, |column| titles[1..6].contains(&table.title(column)))
    })
}

fn cells(flavor: &Flavor) -> [Option<String>; 7] {
    let unless_zero = |resource, size| (size > 0).then(|| amount(&resource, size));
    let specs: Vec<_> = flavor.extra_specs.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        flavor.name.as_deref().map(String::from),
        unless_zero(Resource::Ram, flavor.memory_mb),
        Some(flavor.vcpus.to_string()),
        unless_zero(Resource::Disk, flavor.root_gb),
        unless_zero(Resource::Disk, flavor.ephemeral_gb),
        unless_zero(Resource::Ram, flavor.swap_mb),
        (!specs.is_empty()).then(|| specs.join("  ")),
    ]
}
