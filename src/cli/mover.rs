//! Live-migrates instances through the scheduler, a few at a time, and sees each move to its end.
//!
//! It keeps nothing: each move goes on from where the zone says that its instance is. So the same
//! moves may be given to it again, after it was interrupted or ran out of time.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::client::ZoneClient;
use super::instance::find_server;
use super::render::{BAD, NORMAL, Plain, output};
use super::{ExitReason, client};
use crate::api::{Busy, Get, LiveMigration, LocateInstance, Location, MovedInstance, ShowHost};
use crate::model::{ErrorClass, Failure, Name};
use crate::plan::roster::HostDetail;
use crate::plan::{Migration, Sandbox};
use crate::wire::{self, Exception};

pub const PARTIAL_SPEC_NOTE: &str =
    "its spec is only partly known, so any extra specs and hints were not obeyed";

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The flags of a command that moves instances.
#[derive(clap::Args)]
pub struct Mover {
    /// How many moves may be under way at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=64))]
    at_once: u16,
    /// How long to wait for one instance. Its move goes on after that, unless `instance cancel-move` ends it
    #[arg(long, value_name = "SECONDS", default_value = "900", value_parser = client::seconds)]
    move_timeout: Duration,
    /// The hosts share the disks, so do not copy them
    #[arg(long)]
    shared_storage: bool,
    #[arg(long, help = super::instance::IGNORE_SPEC_HELP)]
    ignore_spec: bool,
}

/// One instance that is to leave its host.
#[derive(Debug, Clone, Serialize)]
pub struct Move {
    pub instance: Name,
    /// If the instance is found anywhere else, the move is done.
    pub source: Name,
    /// `None` leaves the choice to the scheduler.
    #[serde(skip)]
    pub destination: Option<Name>,
    #[serde(skip_serializing_if = "crate::model::is_default")]
    pub partial_spec: bool,
}

/// How a move ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum MoveOutcome {
    Moved {
        destination: Name,
    },
    /// The instance has ceased to exist.
    Gone,
    /// The scheduler refused the move.
    Stuck {
        reason: String,
    },
    /// The hosts failed it, or it was cancelled.
    Failed {
        reason: String,
    },
    /// It may yet move, or was not tried.
    Unfinished {
        reason: String,
    },
}

impl MoveOutcome {
    pub fn stuck(reason: impl Into<String>) -> Self {
        Self::Stuck { reason: reason.into() }
    }

    fn unfinished(reason: impl Into<String>) -> Self {
        Self::Unfinished { reason: reason.into() }
    }

    /// Why the instance has not moved, and how bad that is.
    pub fn problem(&self) -> Option<(MoveProblem, &str)> {
        match self {
            Self::Moved { .. } | Self::Gone => None,
            Self::Stuck { reason } => Some((MoveProblem::Refused, reason)),
            Self::Failed { reason } => Some((MoveProblem::Failed, reason)),
            Self::Unfinished { reason } => Some((MoveProblem::Unfinished, reason)),
        }
    }
}

/// Of several problems, the last in this order decides the exit code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MoveProblem {
    #[default]
    Refused,
    Unfinished,
    Failed,
}

impl MoveProblem {
    pub fn exit_reason(self, text: String) -> ExitReason {
        match self {
            Self::Refused => ExitReason::RefusedFor(text),
            Self::Unfinished => ExitReason::Unfinished(anyhow::Error::msg(text)),
            Self::Failed => ExitReason::Failed(anyhow::Error::msg(text)),
        }
    }
}

impl From<&Migration> for Move {
    fn from(planned: &Migration) -> Self {
        let (instance, source) = (planned.instance.clone(), planned.source.clone());
        Self {
            instance,
            source,
            destination: Some(planned.destination.clone()),
            partial_spec: planned.partial_spec,
        }
    }
}

impl Move {
    pub fn print(&self, outcome: &MoveOutcome, json: bool) -> Result<(), ExitReason> {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            step: &'a Move,
            #[serde(flatten)]
            outcome: &'a MoveOutcome,
        }
        let (style, end) = match outcome {
            MoveOutcome::Moved { destination } if self.partial_spec => {
                (NORMAL, format!("-> {destination} ({PARTIAL_SPEC_NOTE})"))
            }
            MoveOutcome::Moved { destination } => (NORMAL, format!("-> {destination}")),
            MoveOutcome::Gone => (NORMAL, "no longer exists".into()),
            MoveOutcome::Stuck { .. } => (BAD, "cannot move".into()),
            MoveOutcome::Failed { reason } => (BAD, format!("failed to move: {reason}")),
            MoveOutcome::Unfinished { .. } => (BAD, "has not moved".into()),
        };
        output(json, [Line { step: self, outcome }], |out| {
            let (instance, source) = (Plain(&self.instance), Plain(&self.source));
            writeln!(out, "  {style}{instance} on {source} {}{style:#}", Plain(&end))
        })
    }
}

impl Mover {
    /// Tells of each move as it ends.
    pub async fn run(
        &self,
        client: ZoneClient<'_>,
        moves: &[Move],
        mut report: impl FnMut(&Move, MoveOutcome) -> Result<(), ExitReason>,
    ) -> Result<(), ExitReason> {
        // Without this, each move that is left would wait out a zone that is away.
        let is_cut_off = &Cell::new(false);
        let attempt = async |step| {
            if is_cut_off.get() {
                return (step, MoveOutcome::unfinished("not tried, since the zone stopped answering"));
            }
            let outcome = self.move_instance(client, step).await.unwrap_or_else(|error| {
                is_cut_off.set(true);
                MoveOutcome::unfinished(format!("{error:#}"))
            });
            (step, outcome)
        };
        let mut ended = stream::iter(moves).map(attempt).buffer_unordered(self.at_once.into());
        while let Some((step, outcome)) = ended.next().await {
            report(step, outcome)?;
        }
        Ok(())
    }

    /// Makes moves that may need the room which earlier ones leave. Once one has gone wrong it begins
    /// no more, and still waits for those under way.
    pub async fn follow_plan(
        &self,
        client: ZoneClient<'_>,
        mut moves: &[Move],
        mut report: impl FnMut(&Move, MoveOutcome),
    ) {
        let has_failed = &Cell::new(false);
        let attempt = async |step| {
            if has_failed.get() {
                return None;
            }
            let outcome = self.move_and_await_room(client, step).await;
            let outcome = outcome.unwrap_or_else(|error| MoveOutcome::unfinished(format!("{error:#}")));
            has_failed
                .set(has_failed.get() || !matches!(outcome, MoveOutcome::Moved { .. } | MoveOutcome::Gone));
            Some((step, outcome))
        };
        while !moves.is_empty() && !has_failed.get() {
            let wave;
            (wave, moves) = moves.split_at(independent_count(moves));
            let mut ended = stream::iter(wave).map(attempt).buffer_unordered(self.at_once.into());
            while let Some(ending) = ended.next().await {
                ending.into_iter().for_each(|(step, outcome)| report(step, outcome));
            }
        }
    }

    /// Sees a move through to its planned destination, and waits until its room at the source is free.
    async fn move_and_await_room(&self, client: ZoneClient<'_>, step: &Move) -> anyhow::Result<MoveOutcome> {
        let (deadline, mut pause) = (Instant::now() + self.move_timeout, FIRST_PAUSE);
        let show_source = async || client.try_call(&ShowHost { host: step.source.clone() }).await;
        let usual_mb = unexplained_mb(&show_source().await?);
        let outcome = self.move_instance(client, step).await?;
        let MoveOutcome::Moved { destination } = &outcome else { return Ok(outcome) };
        if step.destination.as_ref() != Some(destination) {
            return Ok(MoveOutcome::stuck(format!("something else has moved it to {destination}")));
        }
        let arrived_at = Instant::now();
        loop {
            // The source's last report may still count the guest, in its list or only in its usage.
            let nodes = show_source().await?;
            let is_listed = nodes.iter().flat_map(|node| &node.guests).any(|guest| guest.id == step.instance);
            let is_later = |age_s: u32| u64::from(age_s) + 1 < arrived_at.elapsed().as_secs();
            let has_reported = nodes.iter().all(|node| node.row.report_age_s.is_some_and(is_later));
            if !is_listed && (has_reported || unexplained_mb(&nodes) <= usual_mb) {
                return Ok(outcome);
            }
            if Instant::now() >= deadline {
                return Ok(MoveOutcome::unfinished(format!(
                    "it has arrived, but {} still counts it",
                    step.source
                )));
            }
            back_off(&mut pause).await;
        }
    }

    /// What would come of a move, on a planner that keeps the moves before it in mind.
    pub fn rehearse(&self, planner: &mut Sandbox, step: &Move) -> MoveOutcome {
        if let Some(destination) = planner.ledger().destination_of(&step.instance) {
            return MoveOutcome::Moved { destination: destination.name.clone() };
        }
        if let Some(host) = planner.view().drafted_destination(&step.instance) {
            return MoveOutcome::Moved { destination: planner.ledger().host(host).name.clone() };
        }
        let call = wire::check_call(&self.call_for(step));
        let Some((request, purpose)) = call.as_ref().ok().and_then(wire::Method::placing) else {
            return MoveOutcome::stuck("no call can name it");
        };
        let plan = planner.plan(request, purpose, None);
        planner.hold(&plan);
        match (plan.picks.first(), plan.shortfall) {
            (Some(pick), _) => {
                MoveOutcome::Moved { destination: planner.ledger().host(pick.host).name.clone() }
            }
            (None, shortfall) => MoveOutcome::stuck(shortfall.map(|it| it.reason).unwrap_or_default()),
        }
    }

    /// It fails if the zone does not answer.
    async fn move_instance(&self, client: ZoneClient<'_>, step: &Move) -> anyhow::Result<MoveOutcome> {
        let (deadline, mut pause) = (Instant::now() + self.move_timeout, FIRST_PAUSE);
        let mut is_begun = false;
        loop {
            let busy = match client.try_call(&LocateInstance { instance_uuid: step.instance.clone() }).await {
                Ok(None) => return gone(client, &step.instance).await,
                // The source may let go of a guest before the destination lists it.
                Ok(Some(Location { busy: Some(busy @ (Busy::MovingTo(_) | Busy::Building)), .. })) => {
                    Ok(busy)
                }
                Ok(Some(Location { host, .. })) if host != step.source => {
                    return Ok(MoveOutcome::Moved { destination: host });
                }
                Ok(Some(Location { busy: Some(busy), .. })) => Ok(busy),
                Ok(Some(Location { last_move, .. })) if is_begun => {
                    let failure = last_move.and_then(|it| it.failure).unwrap_or_else(Failure::unexplained);
                    return Ok(MoveOutcome::Failed { reason: failure.to_string() });
                }
                Ok(Some(_)) => {
                    if let Some(outcome) = self.begin(client, step).await? {
                        return Ok(outcome);
                    }
                    is_begun = true;
                    continue;
                }
                // A move under way is worth the wait for a worker that restarts.
                Err(error) if is_begun => Err(error),
                Err(error) => return Err(error),
            };
            if Instant::now() >= deadline {
                return Ok(MoveOutcome::unfinished(self.overdue(&busy?)));
            }
            back_off(&mut pause).await;
        }
    }

    /// `None` if the move is under way.
    async fn begin(&self, client: ZoneClient<'_>, step: &Move) -> anyhow::Result<Option<MoveOutcome>> {
        let Err(error) = client.try_call(&self.call_for(step)).await else {
            return Ok(None);
        };
        let exception: Exception = error.downcast()?;
        // The move of another instance may just have taken this one along.
        let location = client.try_call(&LocateInstance { instance_uuid: step.instance.clone() }).await?;
        if location.is_some_and(|it| it.host != step.source || matches!(it.busy, Some(Busy::MovingTo(_)))) {
            return Ok(None);
        }
        Ok(Some(match exception.class {
            ErrorClass::InstanceNotFound => MoveOutcome::Gone,
            _ => MoveOutcome::stuck(exception.into_reason()),
        }))
    }

    fn call_for(&self, step: &Move) -> LiveMigration {
        LiveMigration {
            instance: MovedInstance { uuid: step.instance.clone(), details: None },
            dest: step.destination.clone(),
            block_migration: !self.shared_storage,
            ignore_spec: self.ignore_spec,
            together: true,
        }
    }

    fn overdue(&self, busy: &Busy) -> String {
        let doing = match busy {
            Busy::Building => "its host has still not listed it as built".into(),
            Busy::Deleting => "it is still being deleted".into(),
            Busy::MovingTo(destination) => format!("it is still on its way to {destination}"),
        };
        format!("after {} s {doing}", self.move_timeout.as_secs())
    }
}

/// An instance that the zone no longer has was deleted, or else lost.
async fn gone(client: ZoneClient<'_>, instance: &Name) -> anyhow::Result<MoveOutcome> {
    let server = find_server(client, &Get { instance_uuid: instance.clone(), include_failed: true }).await?;
    Ok(match server.and_then(|server| server.failure) {
        Some(failure) => MoveOutcome::Failed { reason: format!("it is lost: {failure}") },
        None => MoveOutcome::Gone,
    })
}

/// How many of the first moves may be made in any order: none takes room that another leaves, and no
/// instance moves twice.
fn independent_count(moves: &[Move]) -> usize {
    let (mut sources, mut instances) = (BTreeSet::new(), BTreeSet::new());
    let is_independent = |step: &&Move| {
        sources.insert(step.source.clone());
        step.destination.as_ref().is_none_or(|host| !sources.contains(host))
            && instances.insert(step.instance.clone())
    };
    moves.iter().take_while(is_independent).count().max(1)
}

/// The memory in use on a host beyond that of its guests.
fn unexplained_mb(nodes: &[HostDetail]) -> i64 {
    let used = nodes.iter().filter_map(|node| node.row.memory_mb.as_ref()).map(|meter| meter.used);
    let sizes = nodes.iter().flat_map(|node| &node.guests).filter_map(|guest| guest.size.as_ref());
    used.chain(sizes.map(|size| size.memory_mb.saturating_neg())).fold(0, i64::saturating_add)
}

async fn back_off(pause: &mut Duration) {
    sleep(*pause).await;
    *pause = LONGEST_PAUSE.min(*pause * 3 / 2);
}
