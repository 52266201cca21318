//! How far a command has come with each instance, and the exit code that sums them up.

use std::io::{self, Write};
use std::net::IpAddr;

use anyhow::anyhow;
use serde::Serialize;

use crate::api::Server;
use crate::cli::ExitReason;
use crate::cli::mover::PARTIAL_SPEC_NOTE;
use crate::cli::render::{BAD, NORMAL, Table, counted, output};
use crate::model::{Failure, Name, Resources};
use crate::plan::guest_state::{SCHEDULED, Task, UNKNOWN};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    #[default]
    NotSent,
    /// The call may or may not have been carried out.
    Unanswered,
    Refused,
    /// Its boot was placed without it, as `--min-count` allows.
    LeftOut,
    /// It is yet to reach the state that is waited for.
    Pending,
    /// It is in the queue, and has no host.
    Waiting,
    /// The cast is in the host's queue.
    Sent,
    Done,
    Failed,
}

#[derive(Default, Serialize)]
pub struct Row {
    pub(super) id: Name,
    name: Option<Name>,
    reservation_id: Option<Name>,
    pub(super) host: Name,
    pub(super) state: Option<Name>,
    fixed_ips: Vec<IpAddr>,
    #[serde(rename = "outcome")]
    pub(super) progress: Progress,
    reason: Option<String>,
    /// It moves by a spec that is only partly known.
    #[serde(skip_serializing_if = "crate::model::is_default")]
    pub(super) partial_spec: bool,
    /// The host and the state that it had when the command found it.
    #[serde(skip)]
    pub(super) origin: Option<(Name, Option<Name>)>,
    /// When its build was first seen to have vanished from its host.
    #[serde(skip)]
    pub(super) vanished_at: Option<std::time::Instant>,
    /// The size that a resize must have changed.
    #[serde(skip)]
    pub(super) old_size: Option<Resources>,
    /// The command's position, if its host will tell how it ended.
    #[serde(skip)]
    pub(super) command: Option<u64>,
    /// The position of its last move when the command found it.
    #[serde(skip)]
    pub(super) earlier_move: Option<u64>,
    /// The reason in a result that refused something of it since the last look.
    #[serde(skip)]
    pub(super) refusal: Option<String>,
}

impl Row {
    pub fn new(id: Name, name: Option<Name>, reservation_id: Option<Name>) -> Self {
        Self { id, name, reservation_id, ..Self::default() }
    }

    pub fn scheduled(self, host: Name) -> Self {
        Self { host, state: Some(SCHEDULED.into()), progress: Progress::Sent, ..self }
    }

    pub fn waiting(self, reason: &str) -> Self {
        Self { state: Some(Server::WAITING.into()), ..self.ended(Progress::Waiting, reason) }
    }

    pub fn ended(mut self, progress: Progress, reason: &str) -> Self {
        self.end(progress, reason);
        self
    }

    /// Takes up an instance that an earlier boot has asked for.
    pub fn found(mut self, server: &Server) -> Self {
        self.progress = Progress::Waiting;
        self.update(server);
        match &server.failure {
            // A build that has vanished may yet be sent back by its host.
            Some(failure) if *failure != Failure::vanished() => {
                self.end(Progress::Failed, failure.to_string())
            }
            _ if server.task == Some(Task::Deleting) => {
                self.end(Progress::Refused, "it is being deleted; boot it again once it is gone")
            }
            _ => {}
        }
        self
    }

    pub fn is_waiting(&self) -> bool {
        self.progress == Progress::Waiting
    }

    pub(super) fn of(server: &Server) -> Self {
        let origin = Some((server.host.clone(), server.state.clone()));
        let mut row = Self { id: server.id.clone(), name: server.name.clone(), origin, ..Self::default() };
        row.earlier_move = server.last_move.as_ref().map(|it| it.position);
        row.update(server);
        row
    }

    /// The row of an instance that goes along with this one, in the move of this position.
    pub(super) fn companion(&self, id: &Name, position: u64) -> Self {
        let origin = Some((self.host.clone(), None));
        Self {
            origin,
            earlier_move: position.checked_sub(1),
            state: None,
            ..Self::new(id.clone(), None, None).scheduled(self.host.clone())
        }
    }

    pub(super) fn update(&mut self, server: &Server) {
        self.name = server.name.clone().or(self.name.take());
        self.reservation_id = server.reservation_id.clone().or(self.reservation_id.take());
        if self.progress == Progress::Waiting {
            self.reason = server.waiting.as_ref().map(|it| it.lacks.to_string());
            self.progress = if server.waiting.is_some() { Progress::Waiting } else { Progress::Sent };
        }
        let is_unknown = server.state.as_deref() == Some(UNKNOWN);
        self.state = if server.confirmed || is_unknown || server.failure.is_some() || server.waiting.is_some()
        {
            server.state.clone()
        } else {
            Some(SCHEDULED.into())
        };
        (self.host, self.fixed_ips) = (server.host.clone(), server.fixed_ips.clone());
    }

    pub(super) fn end(&mut self, progress: Progress, reason: impl Into<String>) {
        (self.progress, self.reason) = (progress, Some(reason.into()));
    }

    fn cells(&self) -> [Option<String>; 6] {
        let text = |name: &Name| name.to_string();
        let addresses: Vec<_> = self.fixed_ips.iter().map(IpAddr::to_string).collect();
        let reason = self.reason.as_deref().unwrap_or_default();
        let outcome = match self.progress {
            Progress::Done | Progress::Sent if self.partial_spec => Some(PARTIAL_SPEC_NOTE.into()),
            Progress::Done => None,
            Progress::NotSent => Some("not sent".into()),
            Progress::Unanswered => Some("no answer".into()),
            Progress::Sent => Some("sent to its host".into()),
            Progress::Pending => Some("not yet".into()),
            Progress::LeftOut => Some(format!("left out: {reason}")),
            Progress::Waiting => Some(format!("queued: {reason}")),
            Progress::Refused => Some(format!("refused: {reason}")),
            Progress::Failed => Some(format!("failed: {reason}")),
        };
        [
            Some(text(&self.id)),
            self.name.as_ref().map(text),
            (!self.host.is_empty()).then(|| text(&self.host)),
            self.state.as_ref().map(text),
            (!addresses.is_empty()).then(|| addresses.join(", ")),
            outcome,
        ]
    }
}

/// Prints the rows. `interruption` is what kept the command from seeing them through.
pub fn report_rows(rows: &[Row], interruption: Option<anyhow::Error>, json: bool) -> Result<(), ExitReason> {
    output(json, rows, |out| print(out, rows))?;
    let count = |progress| rows.iter().filter(|row| row.progress == progress).count();
    match (interruption, count(Progress::Failed), count(Progress::Refused)) {
        (Some(interruption), ..) => Err(ExitReason::Unfinished(anyhow!(
            "{interruption:#}\nNothing is cancelled: what was sent may still happen. See `zonecast list`."
        ))),
        (None, 0, 0) => Ok(()),
        (None, 0, _) => Err(ExitReason::Refused),
        (None, failed, _) => {
            Err(anyhow!("{} failed; `zonecast show ID` tells what happened", counted(failed, "instance"))
                .into())
        }
    }
}

fn print(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    let style =
        |row: &Row| if row.reason.is_some() && row.progress != Progress::Waiting { BAD } else { NORMAL };
    let titles = ["instance", "name", "host", "state", "addresses", "outcome"];
    // A warning has told people how many were left out, and there may be thousands.
    let shown = rows.iter().filter(|row| row.progress != Progress::LeftOut);
    Table::sparse(titles, shown.map(|row| (style(row), row.cells())).collect()).write(out, |_| false)
}
