//! One host's account: its last report, and the instances that hold room on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::deletions::Deletion;
use super::leases::LeasedShare;
use super::{Intent, Position, Slot, Tick};
use crate::model::{
    Booking, Details, Listed, Name, Profile, Readings, RequestKey, Resources, Status, Tried, is_default,
};

/// A host's number in the ledger, in order of first report. It never changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostId(u32);

impl HostId {
    pub fn from_index(index: usize) -> Self {
        Self(u32::try_from(index).expect("the number of hosts is limited"))
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One hypervisor, or one host of a topic other than compute.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub topic: Name,
    pub name: Name,
    /// Tells apart the hypervisors of one host.
    pub node: Option<Name>,
    pub profile: Profile,
    pub readings: Readings,
    /// It has not reported within `service_down_time`.
    pub silent: bool,
    /// Its last report no longer counts, because the journal broke or it was declared down.
    pub closed: bool,
    /// Present, though perhaps empty, if an operator has disabled it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled_for: Option<Name>,
    /// Its last report had an `instances` key, so it has no guest that the ledger lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lists_instances: bool,
    /// The failed builds that count against it, beyond those that it reports.
    pub penalty: i64,
    pub(super) heard_at: Tick,
    pub(super) sequence: Option<u64>,
    /// The instances that it has lately been told to delete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) deletions: BTreeMap<Name, Deletion>,
    /// The guests of known size that a report has listed.
    #[serde(skip)]
    pub(super) confirmed: Load,
    /// The claims that no report has listed yet.
    #[serde(skip)]
    pub(super) unconfirmed: Load,
    /// Absent until a lease has needed it.
    #[serde(skip)]
    pub(super) leased: Option<Box<LeasedShare>>,
    /// Unsorted, so that a claim touches only the end.
    #[serde(skip)]
    pub(super) guests: Vec<Guest>,
    /// The hash of the last report's list, for as long as that list would tell nothing new.
    #[serde(skip)]
    pub(super) list_hash: Option<u64>,
}

/// Tells one of a host's reports from an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReportMark {
    tick: Tick,
    sequence: Option<u64>,
}

/// An instance that holds room on a host.
#[derive(Debug, Clone, PartialEq)]
pub struct Guest {
    pub id: Name,
    /// `None` for a stranger of which a report gives only the id.
    pub details: Option<Arc<Details>>,
    /// `None` for a guest that zonecast did not place.
    pub claim: Option<Claim>,
    /// A report has listed it.
    pub confirmed: bool,
    /// From its request, or for a stranger from its host.
    pub booking: Option<Booking>,
    pub status: Option<Status>,
    /// A hash of its id, so that a search need not follow every pointer.
    tag: u32,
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
    pub(super) fn behind(request: RequestKey, intent: Intent, slot: &Slot, made_at: Tick) -> Self {
        Self {
            request,
            position: slot.position,
            made_at,
            attempt: slot.attempt,
            is_move: intent == Intent::Move,
            is_built: false,
        }
    }
}

/// A number of instances and their summed size.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Load {
    pub count: i64,
    pub size: Resources,
}

impl Load {
    pub fn add(&mut self, size: &Resources, times: i64) {
        self.count += times;
        self.size.add(size, times);
    }
}

impl Guest {
    /// One that is known only because a report lists it.
    pub(super) fn stranger(entry: &Listed) -> Self {
        Self::new(entry.id.clone(), entry.details.clone(), None, true)
            .labelled(entry.booking.clone(), entry.status.clone())
    }

    pub(super) fn new(
        id: Name,
        details: Option<Arc<Details>>,
        claim: Option<Claim>,
        confirmed: bool,
    ) -> Self {
        Self { tag: tag_of(&id), id, details, claim, confirmed, booking: None, status: None }
    }

    pub(super) fn labelled(self, booking: Option<Booking>, status: Option<Status>) -> Self {
        Self { booking, status, ..self }
    }

    /// Whether a report's entry would leave its labels as they are.
    pub(super) fn is_labelled_as(&self, entry: &Listed) -> bool {
        self.status == entry.status && self.booking.as_ref() == self.booking_after(entry)
    }

    /// A request knows better than a host, and an entry that says nothing erases nothing.
    fn booking_after<'a>(&'a self, entry: &'a Listed) -> Option<&'a Booking> {
        entry.booking.as_ref().filter(|_| self.claim.is_none()).or(self.booking.as_ref())
    }

    /// Whether it is claimed, and its host has yet to say that it is built.
    pub(super) fn is_unbuilt(&self) -> bool {
        self.claim.is_some_and(|claim| !claim.is_built)
    }

    /// Whether its host has yet to list it, or lists it as `building`.
    pub fn is_building(&self) -> bool {
        !self.confirmed || self.status.as_ref().is_some_and(Status::is_building)
    }

    /// Whether it is moving here, and has not been listed yet.
    pub fn is_arriving(&self) -> bool {
        !self.confirmed && self.claim.is_some_and(|claim| claim.is_move)
    }

    /// Whether it was there before `position`, as far as a claim can tell.
    pub(super) fn predates(&self, position: Position) -> bool {
        self.claim.is_none_or(|claim| claim.position < position)
    }

    pub fn project(&self) -> Option<&Name> {
        self.details.as_ref()?.project.as_ref()
    }

    /// The lease that started it. A stranger has no end, whatever its host says.
    pub fn lease_id(&self) -> Option<&Name> {
        self.claim.and(self.details.as_ref())?.lease_id.as_ref()
    }

    pub fn group(&self) -> Option<&Name> {
        self.details.as_ref()?.group.as_ref()
    }
}

impl Host {
    pub(super) fn unheard(topic: &Name, name: &Name) -> Self {
        Self { topic: topic.clone(), name: name.clone(), silent: true, ..Self::default() }
    }

    /// Whether an operator, or its own report, asks that it get no new work.
    pub fn is_disabled(&self) -> bool {
        self.disabled_for.is_some() || self.profile.disabled
    }

    /// `None` if it is closed, or last said that it is down.
    pub fn last_live_report(&self) -> Option<ReportMark> {
        let is_live = !self.closed && !self.profile.forced_down;
        is_live.then_some(ReportMark { tick: self.heard_at, sequence: self.sequence })
    }

    pub fn is_forgotten(&self) -> bool {
        self.topic.is_empty()
    }

    /// The name by which Nova knows the hypervisor.
    pub fn node_name(&self) -> &Name {
        self.node.as_ref().unwrap_or(&self.name)
    }

    pub fn as_tried(&self) -> Tried {
        Tried { host: self.name.clone(), node: Some(self.node_name().clone()) }
    }

    pub fn was(&self, tried: &Tried) -> bool {
        // A node that has the host's own name stands for a host that named none at the time.
        self.name == tried.host
            && tried.node.as_ref().is_none_or(|node| node == self.node_name() || *node == self.name)
    }

    /// The most of each resource that leases will hold at once, if they will hold any.
    pub fn reserved(&self) -> Option<&Resources> {
        self.leased.as_ref().map(|leased| &leased.peak).filter(|&peak| !is_default(peak))
    }

    pub fn guests(&self) -> &[Guest] {
        &self.guests
    }

    pub fn guest(&self, id: &str) -> Option<&Guest> {
        self.seek(id).map(|at| &self.guests[at])
    }

    pub(super) fn insert(&mut self, guest: Guest) {
        self.charge(&guest, 1);
        self.list_hash = self.list_hash.filter(|_| !guest.confirmed);
        // Doubling would leave megabytes unused across a fleet.
        if self.guests.len() == self.guests.capacity() {
            self.guests.reserve_exact((self.guests.len() / 4).max(2));
        }
        self.guests.push(guest);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Guest> {
        let guest = self.guests.swap_remove(self.seek(id)?);
        self.charge(&guest, -1);
        self.list_hash = self.list_hash.filter(|_| !guest.confirmed);
        Some(guest)
    }

    pub(super) fn confirm(&mut self, id: &str) {
        if let Some(guest) = self.remove(id) {
            self.insert(Guest { confirmed: true, ..guest });
        }
    }

    pub(super) fn note_built(&mut self, id: &str) {
        if let Some(claim) = self.seek(id).and_then(|at| self.guests[at].claim.as_mut()) {
            claim.is_built = true;
        }
    }

    pub(super) fn describe(&mut self, id: &str, details: Arc<Details>) {
        if let Some(mut guest) = self.remove(id) {
            guest.details = Some(details);
            self.insert(guest);
        }
    }

    pub(super) fn relabel(&mut self, entry: &Listed) {
        if let Some(at) = self.seek(&entry.id) {
            let mut guest = self.guests[at].clone();
            self.charge(&guest, -1);
            (guest.booking, guest.status) = (guest.booking_after(entry).cloned(), entry.status.clone());
            self.charge(&guest, 1);
            self.guests[at] = guest;
        }
    }

    /// From the end, where the newest are.
    fn seek(&self, id: &str) -> Option<usize> {
        let tag = tag_of(id);
        self.guests.iter().rposition(|guest| guest.tag == tag && *guest.id == *id)
    }

    fn charge(&mut self, guest: &Guest, times: i64) {
        if let Some(details) = &guest.details {
            let load = if guest.confirmed { &mut self.confirmed } else { &mut self.unconfirmed };
            load.add(&details.size, times);
            if guest.lease_id().is_some() {
                self.leased.get_or_insert_default().charge(guest, &details.size, times);
            }
        }
    }
}

fn tag_of(id: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(id.as_bytes()) as u32
}
