//! `zonecast explain`: asks a worker where a request would go, and why.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};

use super::input::Input;
use super::render::{self, BAD, GOOD, Plain, output};
use super::request::{self, RequestArgs};
use super::{ExitReason, client, flavor};
use crate::api::Explain;
use crate::model::{ErrorClass, Name, Request};
use crate::plan::explanation::Explanation;

const HOSTS_SHOWN: usize = 10;

const EXAMPLES: &str = "\
Examples:
  zonecast explain --flavor m1.small --count 20
  zonecast explain --memory 4G --vcpus 2 --disk 40G
  zonecast explain --memory 16G --spec resources:VGPU=1 --host kvm-07
  zonecast explain request.json --json";

/// Ask a live zone where a request would go and why, claiming nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file with one run_instance or select_hosts message, in place of the flags; - for standard input
    #[arg(required_unless_present = flavor::SIZE, conflicts_with_all = request::flags())]
    request: Option<PathBuf>,
    /// Also say why this host was not chosen
    #[arg(long, value_name = "NAME")]
    host: Option<Name>,
    /// Ask for preemptible instances, which evict nothing and may use room that is reserved for later
    #[arg(long, conflicts_with = "request")]
    preemptible: bool,
    #[command(flatten)]
    ask: client::AskArgs,
    #[command(flatten)]
    flags: RequestArgs,
}

pub fn run(args: Args) -> Result<(), ExitReason> {
    let settings = args.ask.broker.load()?;
    let mut request = match &args.request {
        Some(path) => read_file(path).map_err(ExitReason::BadInput)?,
        None => request::to_request(&args.flags.call(&settings)?)?,
    };
    request.is_preemptible |= args.preemptible;
    let explanation = args.ask.connect_with(&settings, async |client| {
        request.hints.extend(args.flags.instance_hints(client).await?);
        Ok(client.try_call(&Explain::new(&request, args.host.clone())).await?)
    })?;
    if explanation.error.is_some_and(ErrorClass::is_invalid_request) {
        let reason = Plain(explanation.reason.as_deref().unwrap_or_default());
        return Err(ExitReason::BadInput(anyhow!("{reason}")));
    }
    render::check_host(&explanation)?;
    output(args.ask.json, [&explanation], |out| print(out, &explanation))?;
    if explanation.error.is_some() { Err(ExitReason::Refused) } else { Ok(()) }
}

fn read_file(path: &Path) -> anyhow::Result<Request> {
    let input = Input::read(path)?;
    match input.messages().take(2).collect::<Vec<_>>()[..] {
        [body] => request::read(&input.locate(body), body),
        [] => bail!("{}: there is no request in it", input.name()),
        [.., second] => {
            bail!("{}: a second request starts here, and explain takes one", input.locate(second))
        }
    }
}

fn print(out: &mut impl Write, explanation: &Explanation) -> io::Result<()> {
    let Explanation { hosts, error, reason, .. } = explanation;
    if !hosts.is_empty() {
        let (shown, rest) = hosts.split_at(hosts.len().min(HOSTS_SHOWN));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        writeln!(out, "{GOOD}Would go to{GOOD:#} {}{more}", Plain(&shown.join(", ")))?;
    }
    if let Some(reason) = reason {
        let outcome = error.map_or("Left out".into(), |class| class.to_string());
        writeln!(out, "{BAD}{outcome}{BAD:#}: {}", Plain(reason))?;
    }
    render::explanation(out, explanation)
}
