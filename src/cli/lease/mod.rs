//! `zonecast lease`: books instances for a time, and shows, changes and ends those bookings.

pub(super) mod clock;
mod create;
mod print;
mod time_args;

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::json;

use super::client::ZoneClient;
use super::render::output;
use super::{ExitReason, client, flavor, outcome};
use crate::api::{Call, CancelLease, GetLease, LeaseView, ListLeases};
use crate::wire::Exception;
use crate::wire::lease::Moment;
use clock::Clock;
use create::Create;
use time_args::ChangeArgs;

const HELP: &str = "\
A TIME is `2027-03-01 09:00`, `tomorrow 09:00`, `17:30`, `+2h`, `now` or RFC 3339, and may end in a zone such as
Europe/Berlin. A LENGTH is 45s, 90m, 1h30m, 2d or 1w.

  With --start TIME   a reservation, which runs exactly then or is refused
  With --start now    an immediate lease, which runs at once or is refused
  With --deadline     it runs whenever it can end by then, or is refused
  With neither        a best-effort lease, which waits in the queue

Examples:
  zonecast lease create exam --flavor m1.large --count 30 --start '2027-03-01 09:00' --duration 3h
  zonecast lease create render --flavor m1.xlarge --duration 90m --deadline 'tomorrow 08:00'
  zonecast lease create batch --memory 4G --count 8 --duration 2d
  zonecast lease create ci --flavor m1.small --start now --duration 1h --id build-4411 --wait --json
  zonecast lease list --all --tz UTC
  zonecast lease show exam
  zonecast lease update exam --extend 30m
  zonecast lease update exam --start '2027-03-02 09:00 Europe/Berlin'
  zonecast lease cancel exam

Exit codes:
  0  success
  1  no broker answered, or no worker answered a question; or with --wait, the lease failed or was cancelled
  2  bad usage or settings, or an unknown lease; nothing was changed
  3  the lease or the change was refused; nothing was changed
  4  no answer came to a change, and a worker may still make it; or --wait ran out";

/// Book instances for a time: reservations, deadlines and a queue
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Command {
    /// Book a lease. The workers start and end its instances
    #[command(after_help = HELP, mut_group(flavor::SIZE, |size| size.required(true)))]
    #[command(mut_arg("min_count", |flag| flag.hide(true).conflicts_with(time_args::LENGTH)))]
    Create(Box<Create>),
    /// List the leases that have not ended, in the order of their starts
    #[command(after_help = HELP)]
    List(List),
    /// Show a lease, with its plan and its instances
    #[command(after_help = HELP)]
    Show(Named),
    /// Extend, shorten, move or rename a lease
    #[command(after_help = HELP)]
    Update {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Give up a lease. If it runs, its instances are destroyed, with their disks
    #[command(after_help = HELP, visible_alias = "end")]
    Cancel(Named),
}

#[derive(clap::Args)]
pub struct List {
    /// Also those that have lately ended
    #[arg(long, short)]
    all: bool,
    /// Only this project's
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    project: Option<String>,
    /// Only those with room booked on this host
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
pub struct Named {
    /// The lease's id, or its name if no other has it
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    lease: String,
    #[command(flatten)]
    common: CommonArgs,
}

/// What all five share.
#[derive(clap::Args)]
struct CommonArgs {
    /// The time zone in which times are read and shown, such as Europe/Berlin [default: this machine's]
    #[arg(long, value_name = "NAME", value_parser = clock::zone)]
    tz: Option<TimeZone>,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(command: Command) -> Result<(), ExitReason> {
    match command {
        Command::Create(create) => create.run(),
        Command::List(list) => list.run(),
        Command::Show(Named { lease, common }) => {
            common.show(&common.ask.call(&GetLease { lease_id: lease.into() })?)
        }
        Command::Update { named: Named { lease, common }, change } => {
            common.change(&common.ask.or_outcome(change.to(&lease, &common.clock()))?)
        }
        Command::Cancel(Named { lease, common }) => common.change(&CancelLease { lease_id: lease.into() }),
    }
}

/// A worker's words, with their times in this machine's zone.
pub fn in_local_time(text: &str) -> String {
    print::reason(text, &Clock::new(Timestamp::now(), TimeZone::system()))
}

impl List {
    fn run(&self) -> Result<(), ExitReason> {
        let call = ListLeases {
            project_id: self.project.as_deref().map(Into::into),
            host: self.host.as_deref().map(Into::into),
            all: self.all,
            marker: None,
        };
        let mut leases = self.common.ask.connect(async |client| client.all_items(call).await)?;
        leases.sort_by_key(|it| (it.start.or(it.expected_start).unwrap_or(Moment(i64::MAX)), it.created_at));
        output(self.common.ask.json, &leases, |out| print::table(out, &leases, &self.common.clock()))
    }
}

impl CommonArgs {
    fn clock(&self) -> Clock {
        Clock::new(Timestamp::now(), self.tz.clone().unwrap_or_else(TimeZone::system))
    }

    fn show(&self, lease: &LeaseView) -> Result<(), ExitReason> {
        output(self.ask.json, [lease], |out| print::lease(out, lease, &self.clock()))
    }

    /// Makes a call that changes a lease, and shows the lease.
    fn change(&self, call: &impl Call<Reply = LeaseView>) -> Result<(), ExitReason> {
        let mut could_start_at = None;
        let reply = self.ask.connect(async |client| self.send(call, &mut could_start_at, client).await);
        let lease = outcome::print_error(reply, self.ask.json, json!({"could_start_at": could_start_at}))?;
        self.show_change(&lease, "done")
    }

    fn show_change(&self, lease: &LeaseView, outcome: &str) -> Result<(), ExitReason> {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            lease: &'a LeaseView,
            outcome: &'a str,
        }
        output(self.ask.json, [Line { lease, outcome }], |out| print::lease(out, lease, &self.clock()))
    }

    /// Makes a call that changes a lease. If that is refused, `could_start_at` gets the start that is offered.
    async fn send(
        &self,
        call: &impl Call<Reply = LeaseView>,
        could_start_at: &mut Option<Moment>,
        client: ZoneClient<'_>,
    ) -> Result<LeaseView, ExitReason> {
        let note_offer = |error: anyhow::Error| {
            *could_start_at = error.downcast_ref().and_then(Exception::could_start_at);
            client::exit_reason_of_change(error)
        };
        let reply = match client::check(call) {
            Ok(()) => client.try_call(call).await.map_err(note_offer),
            Err(slip) => Err(slip),
        };
        reply.map_err(|exit_reason| match exit_reason {
            ExitReason::RefusedFor(reason) if !self.ask.json => {
                ExitReason::RefusedFor(print::reason(&reason, &self.clock()))
            }
            // A worker's reason starts with the path of the field, whose `args` means nothing to a user.
            ExitReason::BadInput(error) => ExitReason::BadInput(anyhow!(print::reason(
                error.to_string().trim_start_matches("args."),
                &self.clock()
            ))),
            ExitReason::Unfinished(error) => {
                ExitReason::Unfinished(anyhow!("{error:#} See `zonecast lease list`."))
            }
            other => other,
        })
    }
}
