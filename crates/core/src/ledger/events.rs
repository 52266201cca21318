//! What befalls instances and hosts after the cast. The fold notes it, so every worker notes the
//! same, under the same ids, and the leader publishes it as events.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Guest, Host, HostId, Ledger, Position, Unpublished};
use crate::model::{Booking, COMPUTE, Name, RequestId, RequestKey, Status, is_default};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Active,
    Failed,
    Rescheduled,
    Gone,
    HostSilent,
    HostDown,
    HostUp,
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
    pub const ALL: [Self; 16] = [
        Self::Active,
        Self::Failed,
        Self::Rescheduled,
        Self::Gone,
        Self::HostSilent,
        Self::HostDown,
        Self::HostUp,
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
            Self::Gone => "gone",
            Self::HostSilent => "host_silent",
            Self::HostDown => "host_down",
            Self::HostUp => "host_up",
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
    /// Empty if it befalls a lease as a whole.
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub booking: Option<Booking>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: Option<Status>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease_id: Option<Name>,
}

impl Event {
    /// One about a host, with no id or position yet.
    pub(super) fn new(kind: EventKind, host: &Host, reason: &'static str) -> Self {
        Self {
            id: RequestKey::default(),
            position: 0,
            kind,
            reason: reason.into(),
            host: host.name.clone(),
            node: host.node.clone(),
            instance: None,
            request_id: None,
            project: None,
            booking: None,
            status: None,
            lease_id: None,
        }
    }
}

impl Ledger {
    pub fn unpublished(&self) -> &Unpublished {
        &self.unpublished
    }

    pub(super) fn tell_of_host(&mut self, kind: EventKind, host: HostId, reason: &'static str) {
        if self.is_told_of(host) {
            self.tell(Event::new(kind, self.host(host), reason));
        }
    }

    /// Call it while the instance is still the host's guest.
    pub(super) fn tell_of_guest(&mut self, kind: EventKind, host: HostId, id: &str, reason: &'static str) {
        let Some(guest) = self.host(host).guest(id).filter(|_| self.is_told_of(host)) else { return };
        self.tell(Event {
            instance: Some(guest.id.clone()),
            request_id: guest.claim.and_then(|claim| self.outcome(claim.request)?.request_id.clone()),
            project: guest.project().cloned(),
            booking: guest.booking.clone(),
            status: guest.status.clone(),
            lease_id: guest.lease_id().cloned(),
            ..Event::new(kind, self.host(host), reason)
        });
    }

    /// Frees the room of an instance that a host no longer has. It is gone once no host has it.
    pub(super) fn lose_guest(&mut self, host: HostId, id: &str, reason: &'static str) {
        let is_awaited = |guest: &Guest| guest.is_arriving() && !self.is_deleting(id);
        if self.fleet.homes(id) == [host] {
            self.tell_of_guest(EventKind::Gone, host, id, reason);
        } else if self.host(host).guest(id).is_some_and(is_awaited) {
            self.tell_of_guest(EventKind::Failed, host, id, reason);
        }
        self.remove_guest(host, id);
    }

    /// Frees the room of an attempt that came to nothing. Another may follow.
    pub(super) fn fail_guest(&mut self, host: HostId, id: &str, reason: &'static str) {
        if self.is_deleting(id) {
            return self.lose_guest(host, id, "it was deleted");
        }
        self.note_unbuilt(host, id);
        self.tell_of_guest(EventKind::Failed, host, id, reason);
        self.remove_guest(host, id);
    }

    /// A ledger that no worker has written to is an offline planner's, and nobody would publish.
    fn is_told_of(&self, host: HostId) -> bool {
        !self.writers.is_empty() && *self.host(host).topic == *COMPUTE
    }

    pub(super) fn tell(&mut self, event: Event) {
        // Positions alone would repeat in another zone, and in a journal that was lost and begun anew.
        let place = [self.zone_id(), self.position, self.unpublished.end()].map(u64::to_le_bytes);
        let subject = event.instance.as_ref().unwrap_or(&event.host);
        let seed = [place.as_flattened(), event.kind.name().as_bytes(), subject.as_bytes()].concat();
        self.unpublished.push(Event { id: RequestKey::of(&seed), position: self.position, ..event });
    }
}
