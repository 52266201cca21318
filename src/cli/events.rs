//! `zonecast events`: follows a zone's events as they happen.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use futures_util::StreamExt;
use tokio::io::Interest;
use tokio::net::unix::pipe;

use super::render::{BAD, FAINT, NORMAL, Plain, output, remark};
use super::signals::{INTERRUPT, Signals, TERMINATE};
use super::{ExitReason, client, lease};
use crate::bus::{AmqpBus, Bus, Client, Inbox};
use crate::ledger::EventKind;
use crate::model::Name;
use crate::wire::SchedulerEvent;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// More than a new leader repeats, unless it starts with a backlog.
const REMEMBERED_IDS: usize = 10_000;

const HELP: &str = "\
It shows what happens from now on, in this zone alone, and drops repeats. An event must meet every filter that is
given, and any one of a filter's values. If the broker goes away it waits for it, and misses the events in between.

Examples:
  zonecast events
  zonecast events --kind failed,gone --project shop
  zonecast events --instance web-1 --json

Exit codes:
  0  it was interrupted, or its reader closed the pipe
  1  at the start, no broker answered within --timeout, or the broker has no such zone
  2  bad usage or settings";

/// Follow what happens to instances, hosts and leases, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Only events of these kinds
    #[arg(long, value_delimiter = ',', ignore_case = true,
          value_parser = PossibleValuesParser::new(EventKind::ALL.map(EventKind::name)))]
    kind: Vec<String>,
    /// Only those on this host
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Only those of the instance with this id or name
    #[arg(long, value_name = "ID")]
    instance: Vec<String>,
    /// Only those of the lease with this id or name, and of its instances
    #[arg(long, value_name = "ID")]
    lease: Vec<String>,
    /// Only this project's
    #[arg(long, value_name = "ID")]
    project: Vec<String>,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: Args) -> Result<(), ExitReason> {
    client::with_bus(&args.ask.broker.load()?, async |bus| {
        let mut signals = Signals::catch(&[INTERRUPT, TERMINATE])?;
        tokio::select! {
            () = signals.next() => Ok(()),
            () = reader_leaves() => Ok(()),
            failure = args.follow(bus) => failure,
        }
    })
}

pub(super) fn is_bad_news(kind: &str) -> bool {
    [
        EventKind::Failed,
        EventKind::GivenUp,
        EventKind::WaitExpired,
        EventKind::Evicting,
        EventKind::CommandFailed,
        EventKind::Crashed,
        EventKind::RestartGivenUp,
        EventKind::HostSilent,
        EventKind::HostDown,
        EventKind::FenceFailed,
        EventKind::LeaseFailed,
    ]
    .iter()
    .any(|bad| bad.name() == kind)
}

impl Args {
    async fn follow(&self, bus: &AmqpBus) -> Result<(), ExitReason> {
        let (mut inbox, mut seen) = (self.listen(bus).await?, Seen::default());
        remark(format_args!("following the events of zone `{}`", bus.topic()));
        loop {
            while let Some(body) = inbox.next().await {
                if let Some(event) = SchedulerEvent::read(&body)
                    && self.wants(&event)
                    && seen.is_new(&event.id)
                {
                    output(self.ask.json, [&event], |out| print(out, &event))?;
                }
            }
            remark("lost the broker; events are missed until it is back");
            inbox = loop {
                tokio::time::sleep(RETRY_PAUSE).await;
                if let Ok(inbox) = self.listen(bus).await {
                    break inbox;
                }
            };
            remark("the broker is back");
        }
    }

    async fn listen(&self, bus: &AmqpBus) -> anyhow::Result<Inbox> {
        client::within(self.ask.timeout, async { bus.visitor().await?.events_inbox().await }).await
    }

    fn wants(&self, event: &SchedulerEvent) -> bool {
        let passes = |filter: &[String], is_it: &dyn Fn(&str) -> bool| {
            filter.is_empty() || filter.iter().any(|value| is_it(value))
        };
        let is = |field: &Option<Name>, value: &str| field.as_deref() == Some(value);
        let is_called = |name: &str| is(&event.name, name) || is(&event.base_name, name);
        passes(&self.kind, &|kind| kind.eq_ignore_ascii_case(&event.kind))
            && passes(&self.host, &|name| {
                event.host.as_ref().is_some_and(|host| host.eq_ignore_ascii_case(name))
            })
            && passes(&self.instance, &|id| is(&event.instance, id) || is_called(id))
            && passes(&self.lease, &|id| {
                is(&event.lease_id, id) || (event.lease_id.is_some() && is_called(id))
            })
            && passes(&self.project, &|id| is(&event.project_id, id))
    }
}

/// The ids of the latest events.
#[derive(Default)]
struct Seen {
    ids: HashSet<Name>,
    oldest_first: VecDeque<Name>,
}

impl Seen {
    fn is_new(&mut self, id: &str) -> bool {
        let id = Name::from(id);
        let is_new = self.ids.insert(id.clone());
        self.oldest_first.extend(is_new.then_some(id));
        if self.ids.len() > REMEMBERED_IDS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ids.remove(&oldest);
        }
        is_new
    }
}

/// Completes when standard output is a pipe that nobody reads. A quiet zone might never make a write fail.
async fn reader_leaves() {
    // Unchecked, or standard output would be made non-blocking.
    match io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd_unchecked) {
        Ok(out) if out.ready(Interest::ERROR).await.is_ok() => {}
        _ => std::future::pending().await,
    }
}

fn print(out: &mut impl Write, event: &SchedulerEvent) -> io::Result<()> {
    let style = if is_bad_news(&event.kind) { BAD } else { NORMAL };
    let (time, kind) = (jiff::ZonedDateTime::now().strftime("%H:%M:%S"), Plain(&event.kind).to_string());
    write!(out, "{FAINT}{time}{FAINT:#}  {style}{kind:15}{style:#}  ")?;
    let subject = event.instance.as_ref().or(event.lease_id.as_ref()).map(|id| match &event.name {
        Some(name) => format!("{name} ({id})"),
        None => id.to_string(),
    });
    let about: Vec<_> = [subject.as_deref(), event.host.as_deref()].into_iter().flatten().collect();
    writeln!(
        out,
        "{}: {}",
        Plain(&about.join(" on ")),
        lease::in_local_time(event.reason.as_deref().unwrap_or("-"))
    )
}
