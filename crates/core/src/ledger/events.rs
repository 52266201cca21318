//! What happens to instances and hosts after the cast. The fold notes it, so every worker notes the
//! same, under the same ids, and the leader publishes it as events.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Host, Position};
use crate::model::{Failure, FailureClass, Labels, Name, RequestId, RequestKey, Status, is_default};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Active,
    Failed,
    Rescheduled,
    GivenUp,
    CommandFailed,
    Crashed,
    Restarted,
    RestartGivenUp,
    Gone,
    Waiting,
    WaitExpired,
    Evicting,
    Evacuating,
    HostSilent,
    HostDown,
    HostUp,
    HostFenced,
    FenceFailed,
    LeaseStarted,
    LeaseSuspended,
    LeaseResumed,
    LeaseEnding,
    LeaseEnded,
    LeaseMoved,
    LeaseFailed,
    LeaseRequeued,
    LeaseAtRisk,
}

impl EventKind {
    pub const ALL: [Self; 27] = [
        Self::Active,
        Self::Failed,
        Self::Rescheduled,
        Self::GivenUp,
        Self::CommandFailed,
        Self::Crashed,
        Self::Restarted,
        Self::RestartGivenUp,
        Self::Gone,
        Self::Waiting,
        Self::WaitExpired,
        Self::Evicting,
        Self::Evacuating,
        Self::HostSilent,
        Self::HostDown,
        Self::HostUp,
        Self::HostFenced,
        Self::FenceFailed,
        Self::LeaseStarted,
        Self::LeaseSuspended,
        Self::LeaseResumed,
        Self::LeaseEnding,
        Self::LeaseEnded,
        Self::LeaseMoved,
        Self::LeaseFailed,
        Self::LeaseRequeued,
        Self::LeaseAtRisk,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Failed => "failed",
            Self::Rescheduled => "rescheduled",
            Self::GivenUp => "given_up",
            Self::CommandFailed => "command_failed",
            Self::Crashed => "crashed",
            Self::Restarted => "restarted",
            Self::RestartGivenUp => "restart_given_up",
            Self::Gone => "gone",
            Self::Waiting => "waiting",
            Self::WaitExpired => "wait_expired",
            Self::Evicting => "evicting",
            Self::Evacuating => "evacuating",
            Self::HostSilent => "host_silent",
            Self::HostDown => "host_down",
            Self::HostUp => "host_up",
            Self::HostFenced => "host_fenced",
            Self::FenceFailed => "fence_failed",
            Self::LeaseStarted => "lease_started",
            Self::LeaseSuspended => "lease_suspended",
            Self::LeaseResumed => "lease_resumed",
            Self::LeaseEnding => "lease_ending",
            Self::LeaseEnded => "lease_ended",
            Self::LeaseMoved => "lease_moved",
            Self::LeaseFailed => "lease_failed",
            Self::LeaseRequeued => "lease_requeued",
            Self::LeaseAtRisk => "lease_at_risk",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: RequestKey,
    pub position: Position,
    pub kind: EventKind,
    pub reason: Cow<'static, str>,
    /// Empty if it is about a lease as a whole, or an instance that waits.
    pub host: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<Name>,
    /// Of the request that claimed the instance's room on this host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_id: Option<RequestId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub project: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default", rename = "booking")]
    pub labels: Option<Labels>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: Option<Status>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease_id: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<FailureClass>,
}

impl Event {
    /// An event about a host, with no id or position yet.
    pub(super) fn new(kind: EventKind, host: &Host, reason: &'static str) -> Self {
        Self::on(kind, host.name.clone(), host.node.clone(), reason)
    }

    /// Like [`Self::new`], for a host that may be another zone's.
    pub(super) fn on(kind: EventKind, host: Name, node: Option<Name>, reason: &'static str) -> Self {
        Self {
            id: RequestKey::default(),
            position: 0,
            kind,
            reason: reason.into(),
            host,
            node,
            instance: None,
            request_id: None,
            project: None,
            labels: None,
            status: None,
            lease_id: None,
            failure: None,
        }
    }

    pub(super) fn because_of(self, failure: &Failure) -> Self {
        Self { reason: failure.to_string().into(), failure: Some(failure.class), ..self }
    }
}
