//! Waits until hosts have done what they were told.
//!
//! It asks again and again rather than listen for events, which a child zone's instances do not
//! send here. A build that has finally failed comes as a result.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures_util::{FutureExt, StreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;

use super::row::{Progress, Row};
use super::selector::find_server;
use crate::api::{Get, GetAll, MoveView, Server};
use crate::bus::{Bus, Client, Inbox};
use crate::cli::client::{self, ZoneClient};
use crate::ledger::MoveState;
use crate::model::{Failure, FailureClass, Name};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);
pub const DELETED: &str = "deleted";
const RESCHEDULE_WAIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct WaitArgs {
    /// How long to wait for the hosts to finish
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = client::seconds)]
    wait: Duration,
    /// Return as soon as the hosts have been told
    #[arg(long, conflicts_with = "wait")]
    no_wait: bool,
}

impl WaitArgs {
    /// `None` with `--no-wait`.
    pub fn limit(&self) -> Option<Duration> {
        (!self.no_wait).then_some(self.wait)
    }
}

/// What shows that a host has finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal<'a> {
    /// Only the host's answer shows it. There is no wait for a host that gives none.
    Answered,
    Built {
        reservation: &'a str,
    },
    State(&'static str),
    /// It is in this state, and nothing is under way. No command has been sent for that.
    Settled(&'a str),
    Moved,
    MoveCancelled,
    Gone,
}

pub struct Waiter<'a> {
    client: ZoneClient<'a>,
    wait: Duration,
    /// `None` with `--no-wait`.
    results: Option<Inbox>,
}

impl<'a> Waiter<'a> {
    /// Call it before sending anything, so that no result is missed. Without a `limit` it waits for nothing.
    pub async fn begin(client: ZoneClient<'a>, limit: Option<Duration>) -> anyhow::Result<Self> {
        let listener = client::within(client.timeout, client.bus.visitor()).await?;
        let results = match limit {
            None => None,
            Some(_) => Some(client::within(client.timeout, listener.results_inbox()).await?),
        };
        Ok(Self { client, wait: limit.unwrap_or_default(), results })
    }

    /// Allows for the time that a request spends in the queue.
    pub fn extend(&mut self, time: Duration) {
        self.wait += time;
    }

    /// Waits until every row that was sent is done or has failed. Returns the error that ended the wait early.
    pub async fn until(mut self, goal: Goal<'_>, rows: &mut [Row]) -> Option<anyhow::Error> {
        let mut results = self.results.take()?;
        let style =
            ProgressStyle::with_template("{spinner} waiting for the hosts: {pos} of {len}, {elapsed}");
        // It draws only on a terminal.
        let bar = ProgressBar::new(rows.len() as u64).with_style(style.expect("the template is valid"));
        bar.enable_steady_tick(Duration::from_millis(100));
        let follow = async {
            let mut pause = FIRST_PAUSE;
            while rows.iter().any(|row| is_awaited(goal, row)) {
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 3 / 2);
                self.poll(goal, rows).await?;
                while let Some(result) = results.next().now_or_never() {
                    let result = result.context("the connection to the broker was lost")?;
                    note_failure(goal, &result, rows);
                }
                bar.set_position(rows.iter().filter(|row| !is_awaited(goal, row)).count() as u64);
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(self.wait, follow).await;
        bar.finish_and_clear();
        let late = |_| Err(anyhow!("the hosts did not finish within {} s; see --wait", self.wait.as_secs()));
        outcome.unwrap_or_else(late).err()
    }

    async fn poll(&self, goal: Goal<'_>, rows: &mut [Row]) -> anyhow::Result<()> {
        let awaited = rows.iter_mut().filter(|row| is_awaited(goal, row));
        if let Goal::Built { reservation } = goal {
            let mut servers = BTreeMap::new();
            let call = GetAll { reservation_id: Some(reservation.into()), ..GetAll::default() };
            let listed = self.client.each_server_page(call, |page| {
                servers.extend(page.servers.into_iter().map(|server| (server.id.clone(), server)));
                anyhow::Ok(())
            });
            listed.await?;
            for row in awaited {
                let server = match servers.remove(&row.id) {
                    // Any other failure comes as a result, which also says why no attempt followed.
                    None => {
                        let found = self.find(row).await.unwrap_or_default();
                        found.filter(|server| server.failure.as_ref().is_some_and(|it| is_final(it, row)))
                    }
                    listed => {
                        row.vanished_at = None;
                        listed
                    }
                };
                update_progress(goal, server.as_ref(), row);
            }
        } else {
            for row in awaited {
                update_progress(goal, self.find(row).await?.as_ref(), row);
            }
        }
        Ok(())
    }

    async fn find(&self, row: &Row) -> anyhow::Result<Option<Server>> {
        find_server(self.client, &Get { instance_uuid: row.id.clone(), include_failed: true }).await
    }
}

fn is_awaited(goal: Goal, row: &Row) -> bool {
    matches!(row.progress, Progress::Sent | Progress::Waiting | Progress::Pending)
        && (goal != Goal::Answered || row.command.is_some())
}

/// Whether no result will tell of a failure. A build that has vanished may yet be sent back by its host.
fn is_final(failure: &Failure, row: &mut Row) -> bool {
    if *failure == Failure::vanished() {
        return row.vanished_at.get_or_insert_with(Instant::now).elapsed() >= RESCHEDULE_WAIT;
    }
    failure.class == FailureClass::HostLost
}

fn update_settled(wanted: &str, server: Option<&Server>, row: &mut Row) {
    // A build that failed has left nothing to delete.
    let is_gone = server.is_none_or(|server| server.failure.is_some() && !server.is_lost());
    if wanted == DELETED && is_gone {
        (row.state, row.progress) = (Some(DELETED.into()), Progress::Done);
        return;
    }
    let Some(server) = server else {
        // It may be between two attempts.
        if row.vanished_at.get_or_insert_with(Instant::now).elapsed() >= RESCHEDULE_WAIT {
            row.state = None;
            row.end(Progress::Failed, "the instance is gone");
        }
        return;
    };
    row.update(server);
    match (&server.failure, server.state.as_deref()) {
        _ if wanted == DELETED => {}
        (Some(failure), _) if *failure == Failure::vanished() && !is_final(failure, row) => {}
        (Some(failure), _) => row.end(Progress::Failed, failure.to_string()),
        (None, Some(Server::ERROR)) => row.end(Progress::Failed, "its host reports an error"),
        (None, state) if server.confirmed && server.task.is_none() && state.is_none_or(|it| it == wanted) => {
            row.progress = Progress::Done;
        }
        (None, _) => row.vanished_at = None,
    }
}

fn update_progress(goal: Goal, server: Option<&Server>, row: &mut Row) {
    if let Goal::Settled(wanted) = goal {
        return update_settled(wanted, server, row);
    }
    let Some(server) = server.filter(|server| goal != Goal::Gone || server.failure.is_none()) else {
        match goal {
            // Its result comes before it leaves the queue, unless the rest of its request waits on.
            Goal::Built { .. } if row.progress == Progress::Waiting => {
                if row.vanished_at.get_or_insert_with(Instant::now).elapsed() >= RESCHEDULE_WAIT {
                    row.end(Progress::Failed, "it was deleted while it waited");
                }
            }
            // It may be between two attempts.
            Goal::Built { .. } => row.state = Some("unplaced".into()),
            Goal::Gone => (row.state, row.progress) = (Some(DELETED.into()), Progress::Done),
            _ => row.end(Progress::Failed, "the instance is gone"),
        }
        return;
    };
    let (source, state_before) = row.origin.clone().unzip();
    let was_running = state_before.flatten().as_deref() == Some("active");
    row.update(server);
    let answer = server.actions.iter().find(|result| Some(result.position) == row.command);
    if let Some(failure) = server.failure.as_ref().or(answer.and_then(|answer| answer.failure.as_ref())) {
        return row.end(Progress::Failed, failure.to_string());
    }
    if row.command.is_some() && answer.is_none() {
        return;
    }
    // A child zone of an earlier release says nothing of its moves, and only the new host shows one.
    let own_move = server.last_move.as_ref().filter(|it| Some(it.position) > row.earlier_move);
    // A refusal that leaves the move standing was of somebody else's call.
    if let Some(reason) = row.refusal.take().filter(|_| own_move.is_none()) {
        return row.end(Progress::Failed, reason);
    }
    let has_arrived = match own_move.filter(|_| goal == Goal::Moved) {
        Some(MoveView { state: MoveState::Failed, failure, .. }) => {
            return row
                .end(Progress::Failed, failure.clone().unwrap_or_else(Failure::unexplained).to_string());
        }
        Some(it) => it.state == MoveState::Done,
        None => server.confirmed && source.is_some_and(|source| source != server.host),
    };
    let move_state = server.last_move.as_ref().map(|it| it.state);
    let is_done = match (goal, server.state.as_deref()) {
        (Goal::Built { .. }, Some("error")) => return row.end(Progress::Failed, "its host reports an error"),
        (Goal::Built { .. }, _) => server.is_built(),
        // A host that reports no states will never say more.
        (Goal::State(wanted), state) => server.confirmed && state.is_none_or(|state| state == wanted),
        (Goal::Moved, Some("error")) if has_arrived => {
            return row.end(Progress::Failed, "its host reports an error");
        }
        (Goal::Moved, _) if has_arrived && row.old_size.is_some() && server.size == row.old_size => {
            return row.end(Progress::Failed, "it has moved, but its host could not resize it");
        }
        // A guest that is resized arrives stopped, and is started again if it ran.
        (Goal::Moved, state) => has_arrived && !(was_running && state == Some("stopped")),
        (Goal::MoveCancelled, _) if move_state == Some(MoveState::Done) => {
            return row.end(Progress::Failed, "it was too late, and the instance has moved");
        }
        (Goal::MoveCancelled, _) => move_state == Some(MoveState::Failed),
        (Goal::Answered, _) => true,
        (Goal::Gone | Goal::Settled(_), _) => false,
    };
    if is_done {
        row.progress = Progress::Done;
    }
}

/// Takes in a `schedule_result`, which may tell of a reschedule that found no host.
fn note_failure(goal: Goal, result: &[u8], rows: &mut [Row]) {
    #[derive(Deserialize)]
    struct Cast {
        args: Refusal,
    }
    #[derive(Deserialize)]
    struct Refusal {
        unplaced: Vec<Name>,
        reason: String,
        failure: Option<FailureClass>,
    }
    let can_reschedule = matches!(goal, Goal::Built { .. } | Goal::Moved);
    if can_reschedule && let Ok(Cast { args }) = serde_json::from_slice(result) {
        let failed = rows.iter_mut().filter(|row| is_awaited(goal, row) && args.unplaced.contains(&row.id));
        for row in failed {
            if goal == Goal::Moved {
                row.refusal = Some(args.reason.clone());
            } else if row.progress == Progress::Waiting && args.failure.is_none() {
                row.state = None;
                row.end(Progress::Refused, &args.reason);
            } else {
                row.state = Some("error".into());
                row.end(Progress::Failed, &args.reason);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Progress::{Done, Failed, Sent};
    use super::*;
    use crate::model::ActionResult;

    fn server(host: &str, confirmed: bool, state: Option<&str>) -> Server {
        let record = json!({
            "id": "vm", "zone": "z", "zone_path": [], "fixed_ips": [],
            "host": host, "confirmed": confirmed, "state": state,
        });
        serde_json::from_value(record).unwrap()
    }

    #[test]
    fn a_wait_ends_only_on_evidence() {
        let (built, stopped) = (Goal::Built { reservation: "r" }, Goal::State("stopped"));
        let cases = [
            // name, goal, (host, confirmed, state), expected
            ("claimed", built, Some(("h1", false, None)), Sent),
            ("between attempts", built, None, Sent),
            ("building", built, Some(("h1", true, Some("building"))), Sent),
            ("active on a second host", built, Some(("h2", true, Some("active"))), Done),
            ("listed without a state", built, Some(("h1", true, None)), Done),
            ("on a silent host", built, Some(("h1", true, Some("unknown"))), Sent),
            ("not yet settled", Goal::Settled("active"), Some(("h1", true, Some("building"))), Sent),
            ("crashed unsettled", Goal::Settled("active"), Some(("h1", true, Some("error"))), Failed),
            ("not yet deleted", Goal::Settled(DELETED), Some(("h1", true, None)), Sent),
            ("crashed", built, Some(("h1", true, Some("error"))), Failed),
            ("still running", stopped, Some(("h1", true, Some("active"))), Sent),
            ("not built yet", stopped, Some(("h1", false, None)), Sent),
            ("stopped", stopped, Some(("h1", true, Some("stopped"))), Done),
            ("deleted meanwhile", stopped, None, Failed),
            ("at the source", Goal::Moved, Some(("h1", true, Some("active"))), Sent),
            ("between the hosts", Goal::Moved, Some(("h2", false, None)), Sent),
            ("not started again", Goal::Moved, Some(("h2", true, Some("stopped"))), Sent),
            ("crashed on arrival", Goal::Moved, Some(("h2", true, Some("error"))), Failed),
            ("arrived", Goal::Moved, Some(("h2", true, Some("active"))), Done),
            ("holding room", Goal::Gone, Some(("h1", false, None)), Sent),
            ("gone", Goal::Gone, None, Done),
        ];
        for (name, goal, seen, expected) in cases {
            let server = seen.map(|(host, confirmed, state)| server(host, confirmed, state));
            let mut row = Row::new("vm".into(), None, None).scheduled("h1".into());
            row.origin = Some(("h1".into(), Some("active".into())));
            update_progress(goal, server.as_ref(), &mut row);
            assert_eq!(row.progress, expected, "{name}");
        }
    }

    #[test]
    fn a_command_ends_with_its_own_answer_and_no_other() {
        let failure = Failure::new(FailureClass::DriverError, "vg7 is full");
        let cases = [(6, Some(failure.clone()), Sent), (7, Some(failure), Failed), (7, None, Done)];
        for goal in [Goal::Answered, Goal::State("active")] {
            for (position, failure, expected) in cases.clone() {
                let actions = vec![ActionResult { action: "start".into(), position, failure }];
                let mut row = Row::new("vm".into(), None, None).scheduled("h1".into());
                row.command = Some(7);
                update_progress(
                    goal,
                    Some(&Server { actions, ..server("h1", true, Some("active")) }),
                    &mut row,
                );
                assert_eq!(row.progress, expected);
            }
        }
    }

    #[test]
    fn a_guest_that_arrives_with_its_old_size_was_not_resized() {
        let size = |memory_mb| crate::model::Resources { memory_mb, ..Default::default() };
        for (memory_mb, expected) in [(512, Failed), (1024, Done)] {
            let arrived = Server { size: Some(size(memory_mb)), ..server("h2", true, Some("active")) };
            let mut row = Row::new("vm".into(), None, None).scheduled("h1".into());
            (row.origin, row.old_size) = (Some(("h1".into(), None)), Some(size(512)));
            update_progress(Goal::Moved, Some(&arrived), &mut row);
            assert_eq!(row.progress, expected);
        }
    }
}
