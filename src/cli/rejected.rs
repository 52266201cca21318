//! `zonecast rejected`: the messages that no worker could serve.

use std::io::{self, Write};

use anyhow::anyhow;
use serde::Serialize;

use super::render::{NORMAL, Plain, Table, counted, output};
use super::{ExitReason, client};
use crate::bus::{Bus, Rejected, Review};
use crate::model::{RequestKey, is_default};
use crate::wire;

/// A sender may have written the header itself.
const MAX_CAUSE_CHARS: usize = 500;

const HELP: &str = "\
Examples:
  zonecast rejected list
  zonecast rejected retry 3f9a1c07be42
  zonecast rejected drop --all

Exit codes:
  0  success
  1  the broker did not answer, or has no such zone; no message is lost
  2  bad usage or settings, or an id that is not in the queue; nothing was changed";

/// List, retry or drop the requests that were unreadable, expired, or kept crashing workers
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// Show the messages, and leave them as they are
    #[command(after_help = HELP)]
    List(client::AskArgs),
    /// Send messages to the workers again. One whose sender has stopped waiting is sent only by its id
    #[command(after_help = HELP)]
    Retry(Choice),
    /// Delete messages for good. One that a hand-over between zones waits for is deleted only by its id
    #[command(after_help = HELP)]
    Drop(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// As `list` shows them. Copies of one message share an id
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
    ids: Vec<String>,
    /// Every message in the queue
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    args: client::AskArgs,
}

/// All that is shown of a message. Its text is safe for a terminal, in JSON too.
#[derive(Serialize)]
struct Line {
    id: String,
    age_seconds: Option<u64>,
    bytes: usize,
    method: Option<String>,
    request_id: Option<String>,
    cause: Option<String>,
    /// A hand-over between zones waits for it.
    #[serde(skip_serializing_if = "is_default")]
    is_awaited: bool,
    /// Its sender has stopped waiting, and may have done something else instead.
    #[serde(skip_serializing_if = "is_default")]
    is_abandoned: bool,
}

impl Line {
    fn of(message: &Rejected) -> Self {
        let (body, plain) = (message.body(), |text: &str| Plain(text).to_string());
        let summary = wire::summarize(body);
        let is_awaited = wire::ZoneMessage::is_awaited(body);
        Self {
            // 48 bits tell apart all that the queue can hold.
            id: format!("{:012x}", RequestKey::of(body).as_u128() >> 80),
            age_seconds: message.age().map(|age| age.as_secs()),
            bytes: body.len(),
            method: summary.method.as_deref().map(plain),
            request_id: summary.request_id.as_deref().map(plain),
            cause: message
                .cause()
                .map(|cause| plain(&cause.chars().take(MAX_CAUSE_CHARS).collect::<String>())),
            is_awaited,
            is_abandoned: !is_awaited && (summary.is_call || message.had_deadline()),
        }
    }

    fn is(&self, id: &str) -> bool {
        self.id.eq_ignore_ascii_case(id)
    }
}

pub fn run(command: Command) -> Result<(), ExitReason> {
    let (args, done) = match &command {
        Command::List(args) => (args, "The queue has"),
        Command::Retry(choice) => (&choice.args, "Retried"),
        Command::Drop(choice) => (&choice.args, "Dropped"),
    };
    let lines = client::with_bus(&args.broker.load()?, async |bus| {
        let mut review = client::within(args.timeout, bus.visitor()).await?.review(args.timeout);
        let outcome = carry_out(&command, &mut review).await;
        let finished = review.finish().await;
        let lines = outcome?;
        finished?;
        Ok(lines)
    })?;
    output(args.json, &lines, |out| print(out, &lines, done))
}

/// Returns the messages that the command applied to.
async fn carry_out(command: &Command, review: &mut Review) -> Result<Vec<Line>, ExitReason> {
    let mut messages: Vec<_> =
        review.take_all().await?.into_iter().map(|message| (Line::of(&message), message)).collect();
    if let Command::Retry(Choice { ids, all, .. }) | Command::Drop(Choice { ids, all, .. }) = command {
        if let Some(unknown) = ids.iter().find(|id| !messages.iter().any(|(line, _)| line.is(id))) {
            let problem = anyhow!("no rejected message has the id {unknown:?}; see `zonecast rejected list`");
            return Err(ExitReason::BadInput(problem));
        }
        messages.retain(|(line, _)| *all || ids.iter().any(|id| line.is(id)));
    }
    let mut lines = Vec::new();
    for (line, message) in messages {
        match command {
            Command::List(_) => {}
            Command::Retry(Choice { all: true, .. }) if line.method.as_deref() == Some("host_down") => {
                tracing::warn!(id = line.id, "left a host_down call alone: its host may be back in service");
                continue;
            }
            Command::Retry(Choice { all: true, .. }) if message.is_forbidden() => {
                tracing::warn!(
                    id = line.id,
                    "left a message alone: its sender may not send it, and a retry is in your name"
                );
                continue;
            }
            Command::Retry(Choice { all: true, .. }) if line.is_abandoned => {
                tracing::warn!(
                    id = line.id,
                    method = line.method,
                    "left a message alone: its sender has stopped waiting; retry it by its id if it is still wanted"
                );
                continue;
            }
            Command::Drop(Choice { all: true, .. }) if line.is_awaited => {
                tracing::warn!(id = line.id, "left a message alone: a hand-over between zones waits for it");
                continue;
            }
            Command::Retry(_) => review.retry(&message).await?,
            Command::Drop(_) => review.discard(&message).await?,
        }
        lines.push(line);
    }
    Ok(lines)
}

fn print(out: &mut impl Write, lines: &[Line], done: &str) -> io::Result<()> {
    writeln!(out, "{done} {}.", counted(lines.len(), "message"))?;
    if lines.is_empty() {
        return Ok(());
    }
    let mut table = Table::titled(["id", "age", "bytes", "method", "request id", "cause"]);
    for Line { id, age_seconds, bytes, method, request_id, cause, .. } in lines {
        let (age, bytes) = (age_seconds.map(rounded), bytes.to_string());
        let cells =
            [Some(id), age.as_ref(), Some(&bytes), method.as_ref(), request_id.as_ref(), cause.as_ref()];
        table.row(NORMAL, cells.map(|cell| cell.map_or("-", String::as_str)));
    }
    table.write(out, |column| matches!(column, 1 | 2))?;
    let mut awaited = lines.iter().filter(|line| line.is_awaited);
    awaited.try_for_each(|line| {
        writeln!(out, "{} is part of a hand-over between zones, which cannot end without it.", line.id)
    })
}

fn rounded(seconds: u64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "min")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{} {unit}", seconds / length)
}
