//! What people are told of a guest's state. A host's last word counts only while that host is in touch.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::roster::HostState;
use crate::ledger::{EvictionState, Guest, HostId, Ledger, MoveState};
use crate::model::Status;

/// The state of a guest whose host is silent or down, or cannot list its guests.
pub const UNKNOWN: &str = "unknown";

/// Stands in for the state of a guest that no report has listed.
pub const SCHEDULED: &str = "scheduled";

/// What is being done to a guest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Moving,
    Resizing,
    Deleting,
}

impl Task {
    pub fn name(self) -> &'static str {
        match self {
            Self::Moving => "moving",
            Self::Resizing => "resizing",
            Self::Deleting => "deleting",
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub struct GuestState<'a> {
    /// `None` if its host is in touch, and has given none.
    pub state: Option<&'a str>,
    pub task: Option<Task>,
}

impl<'a> GuestState<'a> {
    pub fn of(guest: &'a Guest, host: HostId, ledger: &Ledger) -> Self {
        let state = match HostState::of(ledger.host(host)) {
            HostState::Failing | HostState::Silent | HostState::Down => Some(UNKNOWN),
            HostState::Up | HostState::Disabled => guest.status.as_ref().and_then(Status::state),
        };
        Self { state, task: task_of(guest, host, ledger) }
    }
}

fn task_of(guest: &Guest, host: HostId, ledger: &Ledger) -> Option<Task> {
    let eviction = ledger.evictions().get(host, &guest.id);
    let is_evicted = eviction.is_some_and(|it| matches!(it.state, EvictionState::Deleting { .. }));
    if is_evicted || ledger.host(host).is_deleting(guest) {
        return Some(Task::Deleting);
    }
    match ledger.moves().get(&guest.id) {
        Some(it) if it.resize.is_some() || it.state == MoveState::Resizing => Some(Task::Resizing),
        _ => ledger.is_moving(&guest.id).then_some(Task::Moving),
    }
}
