//! `zonecast show`: an instance, a request or a reservation, and what has happened to it.

use std::io::{self, Write};

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;

use super::render::amounts::age;
use super::render::{BAD, HEADING, NORMAL, Plain, Table, hardware, heading, output};
use super::{ExitReason, client, events, list};
use crate::api::{HistoryLine, MoveView, Server, Show, ShowReply, Subject};
use crate::ledger::MoveState;
use crate::model::{ActionResult, ErrorClass, FailureClass, InstanceSpec, Resources};
use crate::wire::Exception;

const HELP: &str = "\
The history is what the worker that answers has in memory: about the zone's last 10,000 decisions and events,
and none from before the snapshot that it started from. The zones below are searched too.
An instance that has finally failed, or was lost with its host, is shown with the reason.

Examples:
  zonecast show web-1
  zonecast show req-0a1b2c3d-7f10-4c55-9e21-5d0c3b6a8f42
  zonecast show r-7hq2m0zd --json

Exit codes:
  0  it was found, even if only in the history
  1  no broker or worker answered
  2  bad usage or settings, a name that several instances have, or nothing was found";

/// Show an instance, a request or a reservation, with its recent history and the reasons
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// An instance's id or name, a request id, or a reservation id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    ask: client::AskArgs,
}

pub fn run(args: Args) -> Result<(), ExitReason> {
    let reply = args.ask.connect(async |client| {
        client.try_call(&Show { id: args.id.as_str().into() }).await.map_err(|error| {
            match error.downcast_ref::<Exception>().map(|it| (it.class, &it.message)) {
                Some((ErrorClass::NotFound, _)) => ExitReason::BadInput(anyhow!(
                    "this zone knows no instance, request or reservation {:?}",
                    args.id
                )),
                Some((ErrorClass::InvalidRequest, message)) => {
                    ExitReason::BadInput(anyhow!("{}", Plain(message)))
                }
                _ => ExitReason::Failed(error),
            }
        })
    })?;
    output(args.ask.json, [&reply], |out| print(out, &reply))
}

fn print(out: &mut impl Write, reply: &ShowReply) -> io::Result<()> {
    writeln!(out, "{HEADING}{:?} {}{HEADING:#}", reply.subject, Plain(&reply.id))?;
    let servers = [&reply.instances[..], &reply.failed[..]].concat();
    let is_below = servers.iter().any(|server| !server.zone_path.is_empty());
    match (&servers[..], &reply.child_zone) {
        ([], Some(zone)) => {
            writeln!(out, "  It went to the child zone {}, and was not found there.", Plain(zone))?
        }
        ([], None) => writeln!(out, "  It holds no room in this zone.")?,
        (servers, _) => list::print_table(out, servers, is_below)?,
    }
    if let more @ 1.. = reply.instance_count.saturating_sub(reply.instances.len()) {
        writeln!(out, "  ... and {more} more")?;
    }
    for zone in &reply.unanswered {
        writeln!(out, "  The zone {} did not answer.", Plain(zone))?;
    }
    servers
        .iter()
        .try_for_each(|server| print_failure(out, server).and_then(|()| print_move(out, server)))?;
    if let Some(reason) = &reply.refusal {
        writeln!(out, "  {BAD}Refused:{BAD:#} {}", Plain(reason))?;
    }
    if let Some(why) = reply.why_there() {
        writeln!(out, "  Why it is there: {}.", Plain(&why))?;
    }
    if let Some(spec) = &reply.spec {
        heading(out, "Spec")?;
        print_spec(out, spec)?;
    }
    if let Some(assignment) = &reply.assignment {
        heading(out, "On its host")?;
        for (label, text) in hardware::assignment(assignment) {
            writeln!(out, "  {label:<16}{}", Plain(&text))?;
        }
    }
    heading(out, "History")?;
    print_history(out, reply)
}

fn print_spec(out: &mut impl Write, spec: &InstanceSpec) -> io::Result<()> {
    let Resources { memory_mb, vcpus, disk_gb, custom, .. } = &spec.size;
    let mut rows = vec![("size", format!("{memory_mb} MB RAM, {vcpus} vCPUs, {disk_gb} GB disk"))];
    rows.extend(custom.iter().map(|(name, amount)| ("resource", format!("{name}={amount}"))));
    let flavor = spec.flavor.as_deref();
    let names = [
        ("flavor", flavor.and_then(|flavor| flavor.name.as_ref())),
        ("image", spec.image.as_ref()),
        ("zone", spec.zone.as_ref()),
        ("group", spec.group.as_ref()),
        ("lease", spec.lease_id.as_ref()),
    ];
    rows.extend(names.into_iter().filter_map(|(label, name)| Some((label, name?.to_string()))));
    rows.extend((spec.priority != 0).then(|| ("priority", spec.priority.to_string())));
    rows.extend(spec.is_preemptible.then(|| ("preemptible", "yes".into())));
    rows.extend((spec.requeue_seconds > 0).then(|| ("waits again", age(spec.requeue_seconds))));
    let extra_specs = flavor.into_iter().flat_map(|flavor| &flavor.extra_specs);
    rows.extend(extra_specs.map(|(key, value)| ("extra spec", format!("{key}={value}"))));
    rows.extend(
        spec.image_properties.iter().map(|(key, value)| ("image property", format!("{key}={value}"))),
    );
    rows.extend(spec.hints.iter().map(|(key, values)| ("hint", format!("{key}={}", values.join(",")))));
    for (label, value) in rows {
        writeln!(out, "  {label:<16}{}", Plain(&value))?;
    }
    if !spec.is_whole {
        writeln!(
            out,
            "  Only this much is known: the instance was adopted, or an earlier release booted it."
        )?;
    }
    Ok(())
}

/// Says where a move that is under way stands, or why the last one failed.
fn print_move(out: &mut impl Write, server: &Server) -> io::Result<()> {
    let Some(MoveView { state, source, destination, failure, .. }) = &server.last_move else { return Ok(()) };
    let is_in_place = source.as_ref() == Some(destination);
    let what = if is_in_place { "resize on" } else { "move to" };
    let standing = match state {
        MoveState::Requested => "waits for its hosts to begin",
        MoveState::Sending => "is under way",
        MoveState::Cancelling => "is being called off",
        MoveState::Departed | MoveState::SourceDown => "waits for that host to say whether it has the guest",
        MoveState::DestinationDown => "waits for the source to say whether it still has the guest",
        MoveState::Resizing => "waits for the new size",
        MoveState::Failed => "failed",
        MoveState::Done => return Ok(()),
    };
    let why = failure.as_ref().map(|failure| format!(": {}", Plain(failure.message()))).unwrap_or_default();
    writeln!(out, "  The {what} {} of {} {standing}{why}", Plain(destination), Plain(&server.id))
}

/// Says why the instance has ended, or else why its last action failed, if either has.
fn print_failure(out: &mut impl Write, server: &Server) -> io::Result<()> {
    let (what, failure) = match (&server.failure, server.actions.last()) {
        (Some(failure), _) if failure.class == FailureClass::HostLost => ("was lost".to_owned(), failure),
        (Some(failure), _) => ("failed to build".to_owned(), failure),
        (None, Some(ActionResult { action, failure: Some(failure), .. })) => {
            (format!("failed to {action}"), failure)
        }
        (None, _) => return Ok(()),
    };
    writeln!(out, "  {BAD}{} {}:{BAD:#} {}", Plain(&server.id), Plain(&what), Plain(failure.message()))
}

fn print_history(out: &mut impl Write, reply: &ShowReply) -> io::Result<()> {
    if reply.history.is_empty() {
        return writeln!(out, "  Nothing recent.");
    }
    // For an instance the column names the request, and for a request its instances.
    let is_instance = reply.subject == Subject::Instance;
    let other = |line: &HistoryLine| match (is_instance, line.instance.as_deref(), line.count) {
        (true, ..) => line.request_id.as_ref().map(ToString::to_string),
        (false, Some(first), count @ 2..) => Some(format!("{first} and {} more", count - 1)),
        (false, instance, _) => instance.map(str::to_owned),
    };
    let mut table =
        Table::titled(["age", "what", "where", if is_instance { "request" } else { "instance" }, "why"]);
    for line in &reply.history {
        let place: Vec<&str> = [&line.zone, &line.host].into_iter().flatten().map(|name| &**name).collect();
        let place = if place.is_empty() { "-".into() } else { place.join("/") };
        let style = if line.cause.is_some() || events::is_bad_news(&line.kind) { BAD } else { NORMAL };
        let other = other(line).unwrap_or_else(|| "-".into());
        let what = line.action.as_ref().map_or(line.kind.clone(), |action| format!("{} {action}", line.kind));
        table.row(style, [&age(line.age_seconds), &what, &place, &other, &line.explanation]);
    }
    table.write(out, |column| column == 0)
}
