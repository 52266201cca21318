//! An instance on one host, and its claim to the room.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ledger::{Intent, Position, Slot, Tick};
use crate::model::{Details, GroupKey, Labels, Listed, Name, RequestKey, Status, is_default};

/// An instance that holds room on a host.
#[derive(Debug, Clone, PartialEq)]
pub struct Guest {
    pub id: Name,
    /// `None` for an adopted guest of which a report gives only the id.
    pub details: Option<Arc<Details>>,
    /// `None` for a guest that zonecast did not place.
    pub claim: Option<Claim>,
    /// A report has listed it.
    pub confirmed: bool,
    /// From its request, or for an adopted guest from its host.
    pub labels: Option<Labels>,
    pub status: Option<Status>,
    /// A hash of its id, so that a search need not follow every pointer.
    pub(super) tag: u32,
}

/// Where a guest's right to its room comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub request: RequestKey,
    pub position: Position,
    pub made_at: Tick,
    pub attempt: u32,
    /// The instance came, or is coming, from another host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_move: bool,
    /// A report has listed it in a state other than `building`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_built: bool,
}

impl Claim {
    pub(in crate::ledger) fn of_slot(
        request: RequestKey,
        intent: Intent,
        slot: &Slot,
        made_at: Tick,
    ) -> Self {
        Self {
            request,
            position: slot.position,
            made_at,
            attempt: slot.attempt,
            is_move: intent == Intent::Move,
            is_built: false,
        }
    }

    /// A claim that no request's outcome counts: a lease's, or one read from a host snapshot.
    pub(in crate::ledger) fn without_request(position: Position, made_at: Tick, is_move: bool) -> Self {
        Self { request: RequestKey::default(), position, made_at, attempt: 1, is_move, is_built: false }
    }
}

/// By what right a guest holds its room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimState {
    /// It is claimed, and no report has listed it yet.
    Scheduled,
    /// It is moving here, and no report has listed it yet.
    Arriving,
    Confirmed,
    /// A report lists it, and zonecast did not place it.
    Adopted,
}

impl Guest {
    /// A guest that is known only because a report lists it.
    pub(in crate::ledger) fn adopted(entry: &Listed) -> Self {
        Self::new(entry.id.clone(), entry.details.clone(), None, true)
            .labelled(entry.labels.clone(), entry.status.clone())
    }

    pub(in crate::ledger) fn new(
        id: Name,
        details: Option<Arc<Details>>,
        claim: Option<Claim>,
        confirmed: bool,
    ) -> Self {
        Self { tag: tag_of(&id), id, details, claim, confirmed, labels: None, status: None }
    }

    pub(in crate::ledger) fn labelled(self, labels: Option<Labels>, status: Option<Status>) -> Self {
        Self { labels, status, ..self }
    }

    /// Whether a report's entry would leave its labels as they are.
    pub(in crate::ledger) fn is_labelled_as(&self, entry: &Listed) -> bool {
        self.status == entry.status && self.labels.as_ref() == self.labels_after(entry)
    }

    /// A request knows better than a host, and an entry that says nothing erases nothing.
    pub(super) fn labels_after<'a>(&'a self, entry: &'a Listed) -> Option<&'a Labels> {
        entry.labels.as_ref().filter(|_| self.claim.is_none()).or(self.labels.as_ref())
    }

    /// Whether it is claimed, and its host has yet to say that it is built.
    pub(in crate::ledger) fn is_unbuilt(&self) -> bool {
        self.claim.is_some_and(|claim| !claim.is_built)
    }

    /// Whether its host has yet to list it, or lists it as `building`.
    pub fn is_building(&self) -> bool {
        !self.confirmed || self.status.as_ref().is_some_and(Status::is_building)
    }

    /// Whether it is a lease's and is listed as suspended, so that it has given its memory back.
    pub fn is_asleep(&self) -> bool {
        self.confirmed
            && self.lease_id().is_some()
            && self.status.as_ref().and_then(Status::state) == Some("suspended")
    }

    /// Whether it is moving here, and has not been listed yet.
    pub fn is_arriving(&self) -> bool {
        !self.confirmed && self.claim.is_some_and(|claim| claim.is_move)
    }

    /// Whether it was there before `position`, as far as a claim can tell.
    pub(in crate::ledger) fn predates(&self, position: Position) -> bool {
        self.claim.is_none_or(|claim| claim.position < position)
    }

    pub fn project(&self) -> Option<&Name> {
        self.details.as_ref()?.project.as_ref()
    }

    /// The lease that started it. An adopted guest has no end, whatever its host says.
    pub fn lease_id(&self) -> Option<&Name> {
        self.claim.and(self.details.as_ref())?.lease_id.as_ref()
    }

    pub fn group(&self) -> Option<&Name> {
        self.details.as_ref()?.group.as_ref()
    }

    pub fn group_key(&self) -> Option<GroupKey> {
        self.details.as_ref()?.group_key()
    }

    pub fn is_in(&self, group: &GroupKey) -> bool {
        self.group_key().is_some_and(|own| own.overlaps(group))
    }

    pub fn claim_state(&self) -> ClaimState {
        match self.claim {
            None => ClaimState::Adopted,
            Some(_) if self.confirmed => ClaimState::Confirmed,
            Some(_) if self.is_arriving() => ClaimState::Arriving,
            Some(_) => ClaimState::Scheduled,
        }
    }
}

pub(super) fn tag_of(id: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(id.as_bytes()) as u32
}
