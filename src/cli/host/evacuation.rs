//! Follows the evacuation of a host, and prints what has become of each instance.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep};

use crate::api::{BootSource, EvacuationReply, Evacuee, EvacueeState, GetEvacuation};
use crate::cli::ExitReason;
use crate::cli::client::ZoneClient;
use crate::cli::render::{BAD, NORMAL, Plain, Table, counted, output, remark, some_of};
use crate::model::Name;

const POLL_PAUSE: Duration = Duration::from_millis(500);

/// Warns of what a rehearsal shows that the instances will lose.
pub fn warn(rehearsal: &EvacuationReply) {
    let is_to_come = |it: &&Evacuee| it.state != EvacueeState::Lost && it.starts_from != BootSource::OwnDisk;
    let anew: Vec<_> = rehearsal.instances.iter().filter(is_to_come).collect();
    let names_where = |is_meant: fn(&Evacuee) -> bool| {
        let names: Vec<_> = anew.iter().filter(|it| is_meant(it)).map(|it| title(it)).collect();
        (!names.is_empty()).then(|| some_of(names))
    };
    if let Some(names) = names_where(|it| it.starts_from == BootSource::Image) {
        remark(format_args!(
            "These are not on shared storage, so they start from their images, without their data: {}",
            Plain(&names)
        ));
    }
    if let Some(names) = names_where(|it| it.starts_from == BootSource::OldDisk) {
        remark(format_args!(
            "These start from the disks that their new hosts have kept from an earlier stay, without later data: {}",
            Plain(&names)
        ));
    }
    if let Some(names) = names_where(|it| !it.missing.is_empty()) {
        remark(format_args!(
            "These lack some launch arguments, which were too large to keep, or which no build_plan_encryption_key seals or opens: {}",
            Plain(&names)
        ));
    }
}

/// Waits until each instance is built, waits for room, or is given up.
pub async fn follow(
    host: &Name,
    patience: Duration,
    client: ZoneClient<'_>,
) -> Result<EvacuationReply, ExitReason> {
    let deadline = Instant::now() + patience;
    loop {
        let reply = client.call(&GetEvacuation { host: host.clone(), dry_run: false }).await?;
        if !is_under_way(&reply) || Instant::now() >= deadline {
            return Ok(reply);
        }
        sleep(POLL_PAUSE).await;
    }
}

fn is_under_way(reply: &EvacuationReply) -> bool {
    let is_pending = |it: &Evacuee| matches!(it.state, EvacueeState::Queued | EvacueeState::Building);
    !reply.undecided.is_empty() || reply.instances.iter().any(is_pending)
}

pub fn report(
    host: &Name,
    reply: &EvacuationReply,
    is_dry_run: bool,
    as_json: bool,
) -> Result<(), ExitReason> {
    output(as_json, &reply.instances, |out| print(out, host, reply, is_dry_run))?;
    if !reply.undecided.is_empty() {
        let ids = some_of(&reply.undecided);
        remark(format_args!(
            "These are moving, and are evacuated only if the other host lacks them: {}",
            Plain(&ids)
        ));
    }
    let count = |state| reply.instances.iter().filter(|it| it.state == state).count();
    if count(EvacueeState::Failed) > 0 {
        Err(anyhow!("some builds failed; run the command again to retry them on the same hosts").into())
    } else if count(EvacueeState::Lost) > 0 {
        Err(ExitReason::Refused)
    } else if count(EvacueeState::Waiting) > 0 {
        let verb = if is_dry_run { "would wait" } else { "wait" };
        Err(ExitReason::Unfinished(anyhow!(
            "some instances {verb} for room, and start as soon as there is any"
        )))
    } else if !is_dry_run && is_under_way(reply) {
        Err(ExitReason::Unfinished(anyhow!("time ran out, and the evacuation goes on; see `zonecast list`")))
    } else {
        Ok(())
    }
}

fn print(out: &mut impl Write, host: &Name, reply: &EvacuationReply, is_dry_run: bool) -> io::Result<()> {
    let built = reply.instances.iter().filter(|it| it.state == EvacueeState::Built).count();
    let (lost, host) = (counted(reply.instances.len(), "instance"), Plain(host));
    match is_dry_run {
        true => writeln!(out, "Of {lost} on {host}, {built} would be built again. Nothing was changed.")?,
        false => writeln!(
            out,
            "{host} is closed until it reports again. Of {lost} that it lost, {built} built again."
        )?,
    }
    if reply.instances.is_empty() {
        return Ok(());
    }
    let titles = ["ID", "NAME", "FLAVOR", "PRIORITY", "FROM", "HOST", "MISSING", "NOTE"];
    Table::sparse(titles, reply.instances.iter().map(row).collect()).write(out, |_| false)
}

fn row(it: &Evacuee) -> (anstyle::Style, [Option<Name>; 8]) {
    let source = match it.starts_from {
        BootSource::OwnDisk => "own disk",
        BootSource::OldDisk => "old disk",
        BootSource::Volume => "volume",
        BootSource::Image => "image",
    };
    let (style, state) = match it.state {
        EvacueeState::Built => (NORMAL, None),
        EvacueeState::Queued => (NORMAL, Some("queued")),
        EvacueeState::Building => (NORMAL, Some("building")),
        EvacueeState::Waiting => (BAD, Some("waits")),
        EvacueeState::Failed => (BAD, Some("failed")),
        EvacueeState::Lost => (BAD, Some("stays lost")),
    };
    let note =
        state.map(|state| it.reason.as_ref().map_or(state.into(), |why| format!("{state}: {why}").into()));
    let needs_arguments =
        !matches!(it.starts_from, BootSource::OwnDisk | BootSource::OldDisk) && !it.missing.is_empty();
    let cells = [
        Some(it.id.clone()),
        it.name.clone(),
        it.flavor.clone(),
        (it.priority != 0).then(|| it.priority.to_string().into()),
        (it.state != EvacueeState::Lost).then(|| source.into()),
        it.host.clone(),
        needs_arguments.then(|| it.missing.join(", ").into()),
        note,
    ];
    (style, cells)
}

fn title(evacuee: &Evacuee) -> &Name {
    evacuee.name.as_ref().unwrap_or(&evacuee.id)
}
