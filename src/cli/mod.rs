//! The command line. Each command has a module, with its `Args` and its `run`.

mod aggregate;
mod args;
mod boot;
mod capacity;
mod client;
mod completions;
mod config;
mod demo;
mod doctor;
mod events;
mod exit_reason;
mod explain;
mod flavor;
mod flavors;
mod group;
mod host;
mod hosts;
mod input;
mod instance;
mod launch;
mod lease;
mod list;
mod logging;
mod mover;
mod node;
mod nova_files;
mod nova_scheduler;
mod outcome;
mod plan;
mod quota;
mod rebalance;
mod rejected;
mod render;
mod repeat;
mod request;
mod schema;
mod show;
mod signals;
mod simulate;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod torture;
mod worker;
mod zones;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::policy::Registry;
use args::{BrokerArgs, ClientArgs, ConfigArgs};
use exit_reason::{EXIT_CODES, ExitReason};

const EXAMPLES: &str = "\
Examples:
  zonecast demo
  zonecast worker --url amqp://guest:guest@localhost --http 127.0.0.1:8080
  zonecast plan --config zonecast.toml --hosts hosts.jsonl requests.jsonl";

#[derive(Parser)]
#[command(name = "zonecast", version, about, after_help = format!("{EXAMPLES}\n\n{EXIT_CODES}"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Place instances until SIGTERM; SIGHUP reloads the policy. Run as many as you like
    Worker(worker::Args),
    NovaScheduler(nova_scheduler::Args),
    Node(node::Args),
    Demo(demo::Args),
    Plan(plan::Args),
    Simulate(simulate::Args),
    Explain(Box<explain::Args>),
    Boot(Box<boot::Args>),
    List(list::Args),
    /// Destroy instances, with their disks
    #[command(after_help = instance::DELETE_HELP)]
    Delete(instance::Args),
    #[command(subcommand)]
    Instance(instance::Command),
    #[command(subcommand)]
    Lease(lease::Command),
    #[command(subcommand)]
    Group(group::Command),
    #[command(subcommand)]
    Flavor(flavors::Command),
    Quota(quota::Args),
    Status(status::Args),
    Doctor(doctor::Args),
    Show(show::Args),
    Events(events::Args),
    Zones(zones::Args),
    #[command(subcommand)]
    Host(host::Command),
    Hosts(hosts::Args),
    #[command(subcommand)]
    Aggregate(aggregate::Command),
    Capacity(capacity::Args),
    Rebalance(Box<rebalance::Args>),
    #[command(subcommand)]
    Rejected(rejected::Command),
    #[command(subcommand)]
    State(state::Command),
    /// Check the settings, and show where each came from
    Config(config::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Torture(torture::Args),
}

/// Runs the `zonecast` command line, with the filters and weighers of `registry`.
///
/// This is the whole of the stock program. To add rules of your own, register them and call this
/// from your `main`:
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     zonecast::run(zonecast::Registry::default())
/// }
/// ```
pub fn run(registry: Registry) -> ExitCode {
    let outcome = dispatch(Cli::parse().command, &registry);
    logging::flush();
    outcome.map_or_else(ExitReason::report, |()| ExitCode::SUCCESS)
}

fn dispatch(command: Command, registry: &Registry) -> Result<(), ExitReason> {
    match command {
        Command::Worker(args) => worker::run(args, registry),
        Command::NovaScheduler(args) => nova_scheduler::run(&args, registry),
        Command::Node(args) => node::run(args),
        Command::Plan(args) => plan::run(args, registry),
        Command::Simulate(args) => simulate::run(&args),
        Command::Explain(args) => explain::run(*args),
        Command::Boot(args) => boot::run(*args),
        Command::Delete(args) => instance::delete(&args),
        Command::Instance(command) => instance::run(command),
        Command::Lease(command) => lease::run(command),
        Command::Group(command) => group::run(command),
        Command::Flavor(command) => flavors::run(command),
        Command::Quota(args) => quota::run(&args),
        Command::Completions(args) => completions::run(&args, Cli::command()),
        Command::List(args) => list::run(args),
        Command::Status(args) => status::run(args),
        Command::Doctor(args) => doctor::run(args, registry),
        Command::Show(args) => show::run(args),
        Command::Events(args) => events::run(args),
        Command::Zones(args) => zones::run(args),
        Command::Host(command) => host::run(command, registry),
        Command::Hosts(args) => hosts::run(&args),
        Command::Aggregate(command) => aggregate::run(command),
        Command::Capacity(args) => capacity::run(args, registry),
        Command::Rebalance(args) => rebalance::run(&args, registry),
        Command::Rejected(command) => rejected::run(command),
        Command::State(command) => state::run(command),
        Command::Config(args) => config::run(args, registry),
        Command::Schema(args) => schema::run(args),
        Command::Torture(args) => torture::run(args),
        Command::Demo(args) => demo::run(args, registry),
    }
}
