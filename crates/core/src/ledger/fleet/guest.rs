//! An instance on one host, and its claim to the room.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Host;
use crate::ledger::{Intent, Position, Slot, Tick};
use crate::model::hardware::{Assignment, DeviceRequest};
use crate::model::{GroupKey, InstanceSpec, Labels, Listed, Name, RequestKey, Status, is_default};

/// An instance that holds room on a host.
#[derive(Debug, Clone, PartialEq)]
pub struct Guest {
    pub id: Name,
    /// `None` for an adopted guest of which a report gives only the id.
    pub spec: Option<Arc<InstanceSpec>>,
    /// Its cells and devices on this host.
    pub assignment: Option<Arc<Assignment>>,
    /// `None` for a guest that zonecast did not place.
    pub claim: Option<Claim>,
    /// From its request, or for an adopted guest from its host.
    pub labels: Option<Labels>,
    pub status: Option<Status>,
    /// A hash of its id, so that a search need not follow every pointer.
    pub(super) tag: u32,
}

/// Where a guest's right to its room comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredClaim")]
pub struct Claim {
    pub request: RequestKey,
    pub position: Position,
    pub made_at: Tick,
    pub attempt: u32,
    /// The instance came, or is coming, from another host.
    #[serde(skip_serializing_if = "is_default")]
    pub is_move: bool,
    pub state: ClaimState,
}

/// Format 1 has `is_built` in place of a state, and says beside the claim whether its guest is listed.
#[derive(Deserialize)]
struct StoredClaim {
    request: RequestKey,
    position: Position,
    made_at: Tick,
    attempt: u32,
    #[serde(default)]
    is_move: bool,
    #[serde(default)]
    is_built: bool,
    state: Option<ClaimState>,
}

impl From<StoredClaim> for Claim {
    fn from(
        StoredClaim { request, position, made_at, attempt, is_move, is_built, state }: StoredClaim,
    ) -> Self {
        let implied = if is_built { ClaimState::Confirmed } else { ClaimState::claimed(is_move) };
        Self { request, position, made_at, attempt, is_move, state: state.unwrap_or(implied) }
    }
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
            state: ClaimState::claimed(intent == Intent::Move),
        }
    }

    /// A claim that no request's outcome counts: a lease's, or one read from a host snapshot.
    pub(in crate::ledger) fn without_request(position: Position, made_at: Tick, is_move: bool) -> Self {
        Self {
            request: RequestKey::default(),
            position,
            made_at,
            attempt: 1,
            is_move,
            state: ClaimState::claimed(is_move),
        }
    }
}

/// By what right a guest holds its room. A move has a [state](crate::ledger::MoveState) of its own, which
/// spans two claims.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimState {
    /// It is claimed, and no report has listed it yet.
    Scheduled,
    /// It is moving here, and its host has yet to show that it has come.
    Arriving,
    /// A report lists it, and none has yet done so in a state other than `building`.
    Building,
    Confirmed,
    /// A report lists it, and zonecast did not place it.
    Adopted,
}

impl ClaimState {
    fn claimed(is_move: bool) -> Self {
        if is_move { Self::Arriving } else { Self::Scheduled }
    }

    fn after_listing(self) -> Self {
        if self.is_listed() { self } else { Self::Building }
    }

    fn after_build(self) -> Self {
        if self == Self::Building { Self::Confirmed } else { self }
    }

    pub fn is_listed(self) -> bool {
        !matches!(self, Self::Scheduled | Self::Arriving)
    }

    /// Outputs give the guest's own state beside this, and so call every listed claim confirmed.
    pub fn as_shown(self) -> Self {
        self.after_build()
    }
}

impl Guest {
    /// A guest that is known only because a report lists it.
    pub(in crate::ledger) fn adopted(entry: &Listed) -> Self {
        Self::new(entry.id.clone(), entry.spec.clone(), None, true)
            .labelled(entry.labels.clone(), entry.status.clone())
            .assigned(entry.assignment.clone())
    }

    pub(in crate::ledger) fn new(
        id: Name,
        spec: Option<Arc<InstanceSpec>>,
        claim: Option<Claim>,
        is_listed: bool,
    ) -> Self {
        let mut guest =
            Self { tag: tag_of(&id), id, spec, assignment: None, claim, labels: None, status: None };
        if is_listed {
            guest.note_listed();
        }
        guest
    }

    /// A report lists it. A host's sums depend on this, so the guest must be on none.
    pub(in crate::ledger) fn note_listed(&mut self) {
        self.claim.iter_mut().for_each(|claim| claim.state = claim.state.after_listing());
    }

    /// A report lists it in a state other than `building`.
    pub(in crate::ledger) fn note_built(&mut self) {
        self.claim.iter_mut().for_each(|claim| claim.state = claim.state.after_build());
    }

    pub fn is_listed(&self) -> bool {
        self.claim_state().is_listed()
    }

    pub(in crate::ledger) fn labelled(self, labels: Option<Labels>, status: Option<Status>) -> Self {
        Self { labels, status, ..self }
    }

    pub(in crate::ledger) fn assigned(self, assignment: Option<Arc<Assignment>>) -> Self {
        Self { assignment, ..self }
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
        !matches!(self.claim_state(), ClaimState::Confirmed | ClaimState::Adopted)
    }

    /// Whether its host has yet to list it, or lists it as `building`.
    pub fn is_building(&self) -> bool {
        !self.is_listed() || self.status.as_ref().is_some_and(Status::is_building)
    }

    /// A device that keeps it on its host until it is stopped. A host that gives no state judges that itself.
    pub fn fixed_device(&self, host: &Host) -> Option<&DeviceRequest> {
        self.status.as_ref()?.state().filter(|&state| state != "stopped")?;
        let devices = &self.spec.as_ref()?.needs.as_ref()?.devices;
        devices.iter().find(|device| host.profile.moves_devices_cold || !device.is_live_migratable())
    }

    /// Whether it is a lease's and is listed as suspended, so that it has given its memory back.
    pub fn is_asleep(&self) -> bool {
        self.is_listed()
            && self.lease_id().is_some()
            && self.status.as_ref().and_then(Status::state) == Some("suspended")
    }

    pub(in crate::ledger) fn may_live_elsewhere(&self) -> bool {
        self.claim.is_none() || self.is_arriving()
    }

    pub fn has_crashed(&self) -> bool {
        self.status.as_ref().is_some_and(Status::is_crashed)
    }

    /// Whether it gives way to ordinary instances.
    pub fn is_spot(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.is_preemptible)
    }

    /// Whether it is moving here, and is not known to have come.
    pub fn is_arriving(&self) -> bool {
        self.claim_state() == ClaimState::Arriving
    }

    /// Whether it was there before `position`, as far as a claim can tell.
    pub(in crate::ledger) fn predates(&self, position: Position) -> bool {
        self.claim.is_none_or(|claim| claim.position < position)
    }

    pub fn project(&self) -> Option<&Name> {
        self.spec.as_ref()?.project.as_ref()
    }

    /// The lease that started it. An adopted guest has no end, whatever its host says.
    pub fn lease_id(&self) -> Option<&Name> {
        self.claim.and(self.spec.as_ref())?.lease_id.as_ref()
    }

    pub fn group(&self) -> Option<&Name> {
        self.spec.as_ref()?.group.as_ref()
    }

    pub fn group_key(&self) -> Option<GroupKey> {
        self.spec.as_ref()?.group_key()
    }

    pub fn is_in(&self, group: &GroupKey) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.is_in(group))
    }

    pub fn claim_state(&self) -> ClaimState {
        self.claim.map_or(ClaimState::Adopted, |claim| claim.state)
    }
}

pub(super) fn tag_of(id: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(id.as_bytes()) as u32
}
