//! `zonecast host`: looks at one host, or takes hosts out of service and back.

mod down;
mod drain;
mod evacuation;
mod show;

use std::io::Write;

use serde_json::json;

use super::render::{Plain, counted, output};
use super::{ExitReason, client};
use crate::api::{Call, DisableHosts, EnableHosts, ForgetHosts};
use crate::model::Name;
use crate::plan::roster::{HostRow, HostState};
use crate::policy::Registry;

const HELP: &str = "\
Examples:
  zonecast host show kvm-07
  zonecast host drain kvm-07
  zonecast host enable kvm-07";

const DISABLE_HELP: &str = "\
A disabled host gets no new instance and no move, even by force_hosts. Its instances keep running, and still
take commands. It stays disabled through its own restarts and those of the workers.

Examples:
  zonecast host disable kvm-07 --reason 'bad DIMM, ticket 4411'
  zonecast host enable kvm-07 kvm-08

Exit codes:
  0  success
  1  the broker did not take the call; nothing was changed
  2  bad usage or settings, or a host has not reported; nothing was changed
  4  no answer came, and the change may still happen";

const FORGET_HELP: &str = "\
The host must hold no instance, and must be silent or down. If it reports again, it is a new host: enabled,
and in no live aggregate.

Examples:
  zonecast host forget kvm-07

Exit codes:
  0  success
  1  the broker did not take the call; nothing was changed
  2  bad usage or settings, or a host has not reported; nothing was changed
  3  a host holds instances or is still reporting; nothing was changed
  4  no answer came, and the change may still happen";

/// Show a host, or take hosts out of service and back
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    Show(show::Args),
    /// Place nothing more on these hosts
    #[command(after_help = DISABLE_HELP)]
    Disable {
        /// Why, for `hosts` to show
        #[arg(long, value_name = "TEXT")]
        reason: Option<Name>,
        #[command(flatten)]
        named: Named,
    },
    /// Undo a disable or a drain
    #[command(after_help = DISABLE_HELP)]
    Enable(Named),
    Drain(drain::Args),
    Down(down::Args),
    /// Drop hosts that have been retired from the zone's lists
    #[command(after_help = FORGET_HELP)]
    Forget(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The names under which the hosts report
    #[arg(required = true, value_name = "NAME")]
    hosts: Vec<Name>,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(command: Command, registry: &Registry) -> Result<(), ExitReason> {
    match command {
        Command::Show(args) => show::run(&args),
        Command::Disable { reason, named } => {
            named.switch(&DisableHosts { hosts: named.hosts.clone(), reason })
        }
        Command::Enable(named) => named.switch(&EnableHosts { hosts: named.hosts.clone() }),
        Command::Drain(args) => drain::run(&args, registry),
        Command::Down(args) => down::run(&args),
        Command::Forget(named) => named.forget(),
    }
}

impl Named {
    fn switch(&self, call: &impl Call<Reply = Vec<HostRow>>) -> Result<(), ExitReason> {
        let rows = self.ask.change(async |client| client.call(call).await)?;
        output(self.ask.json, &rows, |out| {
            rows.iter().try_for_each(|row| writeln!(out, "{} {}", Plain(&row.host), describe(row)))
        })
    }

    fn forget(&self) -> Result<(), ExitReason> {
        self.ask.change(async |client| client.call(&ForgetHosts { hosts: self.hosts.clone() }).await)?;
        output(self.ask.json, self.hosts.iter().map(|host| json!({"host": host, "forgotten": true})), |out| {
            self.hosts.iter().try_for_each(|host| writeln!(out, "{} is forgotten.", Plain(host)))
        })
    }
}

fn describe(row: &HostRow) -> String {
    match (&row.disabled_reason, row.state) {
        (Some(_), _) if row.instances > 0 => {
            let instances = counted(row.instances as usize, "instance");
            format!("is disabled. It still has {instances}; `zonecast host drain` empties it.")
        }
        (Some(_), _) => "is disabled.".into(),
        (None, _) if row.disabled => "is enabled, but its own report still asks for no work.".into(),
        (None, HostState::Up) => "is enabled.".into(),
        (None, state) => format!("is enabled, but takes no work while it is {state}."),
    }
}
