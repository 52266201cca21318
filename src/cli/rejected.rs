//! `zonecast rejected`: the messages that no worker could serve.

use std::io::{self, Write};

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::lease::clock;
use super::render::{NORMAL, Plain, Table, counted, output, some_of};
use super::{ExitReason, client};
use crate::bus::{self, Bus, Rejected, Review};
use crate::model::{RequestKey, is_default};
use crate::wire;

/// A sender may have written the header itself.
const MAX_CAUSE_CHARS: usize = 500;

const HELP: &str = "\
Examples:
  zonecast rejected list
  zonecast rejected list --method run_instance --newer-than 1h
  zonecast rejected retry 3f9a1c07be42
  zonecast rejected drop --all --cause expired --older-than 7d
  zonecast rejected drop --all

Exit codes:
  0  success
  1  the broker did not answer, or has no such zone; no message is lost
  2  bad usage or settings, or an id that is not in the queue; nothing was changed
  4  the broker did not confirm a retry or a drop, which may still have happened";

/// List, retry or drop the requests that were unreadable, expired, or kept crashing workers
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// Show the messages, and leave them as they are
    #[command(after_help = HELP)]
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        args: client::AskArgs,
    },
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
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with_all = ["all", "Filter"])]
    ids: Vec<String>,
    /// Every message in the queue that meets the filters
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    args: client::AskArgs,
}

/// A message must meet every filter that is given.
#[derive(clap::Args)]
pub struct Filter {
    /// Only those whose cause has this text in it, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    cause: Option<String>,
    /// Only those of this method, such as run_instance
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    method: Option<String>,
    /// Only those of at least this age, such as 90s, 10m or 2d
    #[arg(long, value_name = "LENGTH", value_parser = clock::seconds)]
    older_than: Option<i64>,
    /// Only those under this age
    #[arg(long, value_name = "LENGTH", value_parser = clock::seconds)]
    newer_than: Option<i64>,
}

impl Filter {
    /// A message whose age is not known meets no filter by age.
    fn admits(&self, line: &Line) -> bool {
        let has_cause = |text: &String| {
            line.cause.as_ref().is_some_and(|cause| cause.to_lowercase().contains(&text.to_lowercase()))
        };
        let has_method =
            |name: &String| line.method.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name));
        self.cause.as_ref().is_none_or(has_cause)
            && self.method.as_ref().is_none_or(has_method)
            && self
                .older_than
                .is_none_or(|least| line.age_seconds.is_some_and(|age| age >= least.unsigned_abs()))
            && self
                .newer_than
                .is_none_or(|most| line.age_seconds.is_some_and(|age| age < most.unsigned_abs()))
    }

    fn is_given(&self) -> bool {
        self.cause.is_some()
            || self.method.is_some()
            || self.older_than.is_some()
            || self.newer_than.is_some()
    }
}

/// All that is shown of a message. Its text is safe for a terminal, in JSON too.
#[derive(Serialize)]
struct Line {
    id: String,
    age_seconds: Option<u64>,
    bytes: usize,
    method: Option<String>,
    /// The instances, hosts, lease or aggregate that it is about.
    subject: Option<String>,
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
        let subjects = wire::subjects_of(body);
        let is_awaited = wire::ZoneMessage::is_awaited(body);
        Self {
            // 48 bits tell apart all that the queue can hold.
            id: format!("{:012x}", RequestKey::of(body).as_u128() >> 80),
            age_seconds: message.age().map(|age| age.as_secs()),
            bytes: body.len(),
            method: summary.method.as_deref().map(plain),
            subject: (!subjects.is_empty()).then(|| plain(&some_of(&subjects))),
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
    let (args, filter, done) = match &command {
        Command::List { args, filter } if filter.is_given() => (args, filter, "The filters match"),
        Command::List { args, filter } => (args, filter, "The queue has"),
        Command::Retry(choice) => (&choice.args, &choice.filter, "Retried"),
        Command::Drop(choice) => (&choice.args, &choice.filter, "Dropped"),
    };
    let is_change = !matches!(command, Command::List { .. });
    let lines = client::with_bus(&args.broker.load()?, async |bus| {
        let mut review = client::within(args.timeout, bus.visitor()).await?.review(args.timeout);
        let outcome = carry_out(&command, filter, &mut review).await;
        let finished = review.finish().await;
        let lines = outcome?;
        finished.map_err(if is_change { unconfirmed } else { ExitReason::from })?;
        Ok(lines)
    });
    let lines = if is_change { args.or_outcome(lines) } else { lines }?;
    output(args.json, &lines, |out| print(out, &lines, done))
}

fn unconfirmed(error: bus::Error) -> ExitReason {
    match error {
        bus::Error::Unavailable(_) => ExitReason::Unfinished(anyhow!(
            "{error}\nThe change may still happen. See `zonecast rejected list`."
        )),
        bus::Error::Misconfigured(_) | bus::Error::NotTaken(_) => error.into(),
    }
}

/// Returns the messages that the command applied to.
async fn carry_out(command: &Command, filter: &Filter, review: &mut Review) -> Result<Vec<Line>, ExitReason> {
    let mut messages: Vec<_> =
        review.take_all().await?.into_iter().map(|message| (Line::of(&message), message)).collect();
    if let Command::Retry(Choice { ids, all, .. }) | Command::Drop(Choice { ids, all, .. }) = command {
        if let Some(unknown) = ids.iter().find(|id| !messages.iter().any(|(line, _)| line.is(id))) {
            let problem = anyhow!("no rejected message has the id {unknown:?}; see `zonecast rejected list`");
            return Err(ExitReason::BadInput(problem));
        }
        messages.retain(|(line, _)| *all || ids.iter().any(|id| line.is(id)));
    }
    messages.retain(|(line, _)| filter.admits(line));
    let mut lines = Vec::new();
    for (line, message) in messages {
        match command {
            Command::List { .. } => {}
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
            Command::Retry(_) => review.retry(&message).await.map_err(unconfirmed)?,
            Command::Drop(_) => review.discard(&message).await.map_err(unconfirmed)?,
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
    let mut table = Table::titled(["id", "age", "bytes", "method", "subject", "request id", "cause"]);
    for Line { id, age_seconds, bytes, method, subject, request_id, cause, .. } in lines {
        let (age, bytes) = (age_seconds.map(rounded), bytes.to_string());
        let cells = [
            Some(id),
            age.as_ref(),
            Some(&bytes),
            method.as_ref(),
            subject.as_ref(),
            request_id.as_ref(),
            cause.as_ref(),
        ];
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
