//! `zonecast instance wait`: waits for what another command, or a lease, has set going.

use std::time::Duration;

use super::selector::{Finding, Selector};
use super::waiter::DELETED;
use super::{Goal, Progress, Row, Waiter, report_rows};
use crate::api::Server;
use crate::cli::{ExitReason, client};

const HELP: &str = "\
It also waits for a move, a resize or an evacuation to end, and while an instance waits for room or its host is
silent. With --state deleted, an instance that is not found counts as deleted.

Examples:
  zonecast instance wait web --all
  zonecast instance wait db --state stopped --wait 60 --json

Exit codes:
  0  each instance is in the state
  1  an instance has failed, was lost or is gone; or no broker or worker answered
  2  bad usage or settings, or there is no such instance
  4  time ran out";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    #[command(flatten)]
    selector: Selector,
    /// The state to wait for
    #[arg(long, visible_alias = "for", default_value = "active", ignore_case = true)]
    #[arg(value_parser = ["active", "stopped", "paused", "suspended", DELETED])]
    state: String,
    /// How long to wait for the hosts to finish
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = client::seconds)]
    wait: Duration,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: &Args) -> Result<(), ExitReason> {
    let state = args.state.to_ascii_lowercase();
    let finding = if state == DELETED { Finding::Optional } else { Finding::OrFailed };
    let (rows, interruption) = args.ask.change(async |client| {
        let servers = args.selector.find(finding, client).await?;
        let mut rows: Vec<_> = servers.iter().map(Row::of).collect();
        rows.iter_mut().for_each(|row| row.progress = Progress::Pending);
        for word in args.selector.words() {
            if !servers.iter().any(|server: &Server| *server.id == **word || server.is_called(word)) {
                let mut row = Row::new(word.as_str().into(), None, None);
                (row.state, row.progress) = (Some(DELETED.into()), Progress::Done);
                rows.push(row);
            }
        }
        let waiter = Waiter::begin(client, Some(args.wait)).await?;
        let interruption = waiter.until(Goal::Settled(&state), &mut rows).await;
        Ok((rows, interruption))
    })?;
    report_rows(&rows, interruption, args.ask.json)
}
