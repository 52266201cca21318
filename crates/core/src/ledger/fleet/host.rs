//! One host's account: its last report, and the instances that hold room on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::deletions::Deletion;
use super::guest::{Guest, tag_of};
use super::topology_use::CachedUse;
use crate::ledger::{Now, Position, Rules, Tick};
use crate::model::hardware::Assignment;
use crate::model::{Listed, Name, Profile, Readings, Resources, Tried, is_default};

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
    #[serde(default, skip_serializing_if = "is_default")]
    pub declared_down: Option<DeclaredDown>,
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
    /// The sequence of its last whole report, if heartbeats have followed that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) whole_sequence: Option<u64>,
    /// The instances that it has lately been told to delete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) deletions: BTreeMap<Name, Deletion>,
    /// The guests of known size that a report has listed.
    #[serde(skip)]
    pub(super) confirmed: Load,
    /// The claims that no report has listed yet.
    #[serde(skip)]
    pub(super) unconfirmed: Load,
    /// How many of its guests have crashed, and how many may have another home: the arriving and the adopted.
    #[serde(skip)]
    pub(crate) crashed: i32,
    #[serde(skip)]
    pub(in crate::ledger) unsure: i32,
    /// Its spot instances, listed or not. Absent until it has had one.
    #[serde(skip)]
    pub(super) spot: Option<Box<Load>>,
    #[serde(skip)]
    pub(super) cached_use: CachedUse,
    /// The sum of the digests of its guests' assignments.
    #[serde(skip)]
    pub(super) assignments_digest: i64,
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

/// The last time that an operator declared a host down. Of two, the greater is the newer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeclaredDown {
    pub position: Position,
    pub has_returned: bool,
    /// Where it was first declared down, since it last reported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Position,
    /// Whatever it has lost is to be built again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evacuates: bool,
}

/// Tells one of a host's reports from an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReportMark {
    tick: Tick,
    sequence: Option<u64>,
}

/// A number of instances and their summed size.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Load {
    pub count: i64,
    pub size: Resources,
    /// The part of their memory that is in huge pages.
    pub huge_mb: i64,
}

impl Load {
    pub fn add(&mut self, size: &Resources, assignment: Option<&Arc<Assignment>>, times: i64) {
        self.huge_mb += assignment.map_or(0, |it| it.huge_mb(size.memory_mb) * times);
        self.count += times;
        self.size.add(size, times);
    }
}

/// The part of a host that is its leases'.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LeasedShare {
    /// The most of each resource that is reserved at any time from now on.
    pub peak: Resources,
    /// The same, until a spot instance that was evicted now would have left.
    pub peak_soon: Resources,
    /// The guests of leases that a report has listed.
    pub confirmed: Resources,
    pub unconfirmed: Resources,
    /// What those that are listed as suspended have given back to the host.
    pub asleep: Resources,
}

impl LeasedShare {
    pub fn charge(&mut self, guest: &Guest, size: &Resources, times: i64) {
        if guest.is_listed() { &mut self.confirmed } else { &mut self.unconfirmed }.add(size, times);
        if guest.is_asleep() {
            self.asleep.memory_mb += size.memory_mb * times;
            self.asleep.vcpus += size.vcpus * times;
        }
    }
}

impl Host {
    pub(in crate::ledger) fn unheard(topic: &Name, name: &Name) -> Self {
        Self { topic: topic.clone(), name: name.clone(), silent: true, ..Self::default() }
    }

    /// Whether an operator, or its own report, asks that it get no new work.
    pub fn is_disabled(&self) -> bool {
        self.disabled_for.is_some() || self.profile.disabled
    }

    /// Whether a guest is off, and its host does not mean to start it.
    pub fn keeps_off(&self, guest: &Guest) -> bool {
        guest.status.as_ref().and_then(|status| status.state()) == Some("stopped")
            && !self.profile.to_start.contains(&guest.id)
    }

    /// Whether a break in the journal has closed it, and it has not reported since.
    pub fn is_unheard(&self) -> bool {
        self.closed && self.heard_at() == 0 && !self.is_declared_down()
    }

    /// Whether an operator has declared it down, and it has not reported since.
    pub fn is_declared_down(&self) -> bool {
        self.declared_down.is_some_and(|down| !down.has_returned)
    }

    /// The position before which its casts are void, because it was declared down. An earlier claim stands only
    /// if a break in the journal has brought it back.
    pub fn void_before(&self) -> Option<Position> {
        let claims = self.guests.iter().filter_map(|guest| guest.claim);
        self.declared_down.map(|down| claims.map(|claim| claim.position).fold(down.position, Position::min))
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

    /// The part of [`Self::reserved`] that no spot instance may use.
    pub fn reserved_soon(&self) -> Option<&Resources> {
        self.leased.as_ref().map(|leased| &leased.peak_soon).filter(|&peak| !is_default(peak))
    }

    pub(in crate::ledger) fn spot_count(&self) -> i64 {
        self.spot.as_ref().map_or(0, |spot| spot.count)
    }

    pub fn guests(&self) -> &[Guest] {
        &self.guests
    }

    pub fn guest(&self, id: &str) -> Option<&Guest> {
        self.seek(id).map(|at| &self.guests[at])
    }

    pub(super) fn insert(&mut self, guest: Guest) {
        self.charge(&guest, 1);
        self.list_hash = self.list_hash.filter(|_| !guest.is_listed());
        // Doubling would leave megabytes unused across a fleet.
        if self.guests.len() == self.guests.capacity() {
            self.guests.reserve_exact((self.guests.len() / 4).max(2));
        }
        self.guests.push(guest);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Guest> {
        let guest = self.guests.swap_remove(self.seek(id)?);
        self.charge(&guest, -1);
        self.list_hash = self.list_hash.filter(|_| !guest.is_listed());
        Some(guest)
    }

    pub(super) fn note_built(&mut self, id: &str) {
        if let Some(at) = self.seek(id) {
            self.guests[at].note_built();
        }
    }

    pub(super) fn relabel(&mut self, entry: &Listed) {
        if let Some(at) = self.seek(&entry.id) {
            let mut guest = self.guests[at].clone();
            self.charge(&guest, -1);
            (guest.labels, guest.status) = (guest.labels_after(entry).cloned(), entry.status.clone());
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
        self.crashed += i32::from(guest.has_crashed()) * times as i32;
        self.unsure += i32::from(guest.may_live_elsewhere()) * times as i32;
        if let Some(assignment) = &guest.assignment {
            let digest = assignment.digest().cast_signed().wrapping_mul(times);
            self.assignments_digest = self.assignments_digest.wrapping_add(digest);
            self.forget_topology_use();
        }
        if let Some(spec) = &guest.spec {
            let load = if guest.is_listed() { &mut self.confirmed } else { &mut self.unconfirmed };
            load.add(&spec.size, guest.assignment.as_ref(), times);
            if spec.is_preemptible {
                self.spot.get_or_insert_default().add(&spec.size, guest.assignment.as_ref(), times);
            }
            if guest.lease_id().is_some() {
                self.leased.get_or_insert_default().charge(guest, &spec.size, times);
            }
        }
    }

    /// Whether no run of a lease may be planned on it.
    pub fn is_unfit_for_leases(&self) -> bool {
        self.silent || self.is_disabled() || self.profile.forced_down
    }

    /// The sequence below which a report is stale. A host that fell silent may have reset its counter.
    pub(in crate::ledger) fn last_sequence(&self, rules: &Rules, now: Now) -> Option<u64> {
        self.sequence.filter(|_| !now.has_passed(rules.service_down_time, self.heard_at))
    }

    /// Where the mirror of one of Nova's nodes last changed.
    pub fn mirrored_at(&self) -> Position {
        self.sequence.unwrap_or_default()
    }

    /// The tick of its last report; 0 if it has sent none in this epoch.
    pub(crate) fn heard_at(&self) -> Tick {
        self.heard_at
    }

    /// Its guests that a lease started, each with that lease's id.
    pub(crate) fn leased_guests(&self) -> impl Iterator<Item = (&Guest, &Name)> {
        let guests = if self.leased.is_some() { &self.guests[..] } else { &[] };
        guests.iter().filter_map(|guest| Some((guest, guest.lease_id()?)))
    }

    pub(super) fn assert_invariants(&self) {
        let LeasedShare { peak, peak_soon, .. } = self.leased.as_deref().cloned().unwrap_or_default();
        let leased = LeasedShare { peak, peak_soon, ..LeasedShare::default() };
        let mut fresh = Self { leased: Some(Box::new(leased)), ..Self::default() };
        self.guests.iter().for_each(|guest| fresh.charge(guest, 1));
        let sums = |host: &Self| {
            (host.confirmed.clone(), host.unconfirmed.clone(), host.leased.clone().unwrap_or_default())
        };
        assert_eq!(sums(self), sums(&fresh), "{}", self.name);
        assert_eq!(self.spot.clone().unwrap_or_default(), fresh.spot.unwrap_or_default(), "{}", self.name);
        assert_eq!(self.assignments_digest, fresh.assignments_digest, "{}", self.name);
        self.assert_topology_use();
    }
}
