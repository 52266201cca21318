//! A whole ledger as bytes, so that the journal before it can be dropped. This is a stored format:
//! one line of JSON, the [`Header`], and then an LZ4 frame of JSON with a checksum.

use std::hash::Hash;
use std::io::{BufReader, BufWriter};
use std::sync::Arc;

use foldhash::HashMap;
use lz4_flex::frame::{FrameDecoder, FrameEncoder, FrameInfo};
use serde::{Deserialize, Serialize, Serializer};

use super::action_log::ActionLog;
use super::build_failures::BuildFailures;
use super::failed_instances::FailedGroup;
use super::fleet::Claim;
use super::fleet_config::FleetConfig;
use super::launches::LaunchGroup;
use super::leader::Leadership;
use super::leases::Leases;
use super::outcomes::Outcomes;
use super::redeliveries::{Redeliveries, RedeliveryCount};
use super::sabotage::Sabotage;
use super::tree::Tree;
use super::unreleased::Unreleased;
use super::writers::Writers;
use super::{
    Epoch, Evictions, FORMAT, Guest, Host, Ledger, Moves, Outcome, Position, Rules, Tick, Unpublished,
    WaitingRequest,
};
use crate::model::hardware::Assignment;
use crate::model::{
    GroupKey, GroupPolicy, InstanceSpec, Labels, Name, Platform, RequestKey, Status, is_default,
};

/// What can be known of a snapshot without loading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub position: Position,
    /// The last entry that was folded into it.
    pub anchor: Anchor,
}

/// One entry of the journal. An offset alone proves nothing, so it is found again by its hash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Anchor {
    pub offset: u64,
    pub hash: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unloadable {
    #[error("it has format {0}, and this release of zonecast reads up to {FORMAT}; upgrade zonecast")]
    Newer(u32),
    #[error("it is damaged, or is no zonecast snapshot: {0}")]
    Damaged(String),
}

/// The ledger without what can be worked out again. Generic, so that writing it borrows the bulk.
#[derive(Serialize, Deserialize)]
struct Stored<H, G, O, U, L> {
    rules: Rules,
    loosened_at: Position,
    tick: Tick,
    digest: u64,
    #[serde(rename = "mended_at")]
    recovered_at: Tick,
    writers: Writers,
    platforms: Vec<Arc<Platform>>,
    #[serde(rename = "details")]
    specs: Vec<Arc<InstanceSpec>>,
    bookings: Vec<Labels>,
    /// Each with its platform's place, and its guests.
    hosts: Vec<(H, usize, G)>,
    /// Each with the places of its host and of its guest, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    assignments: Vec<(usize, usize, Arc<Assignment>)>,
    #[serde(default, rename = "charter")]
    fleet_config: FleetConfig,
    groups: Vec<(GroupKey, GroupPolicy)>,
    outcomes: Vec<(RequestKey, O)>,
    ended: Vec<(RequestKey, Position)>,
    #[serde(rename = "blame")]
    build_failures: BuildFailures,
    #[serde(default)]
    tree: Tree,
    #[serde(rename = "suspects")]
    redeliveries: Vec<(RequestKey, RedeliveryCount)>,
    #[serde(default)]
    leadership: Leadership,
    #[serde(default)]
    unpublished: U,
    #[serde(default)]
    leases: L,
    #[serde(default)]
    failed: Vec<FailedGroup>,
    #[serde(default)]
    actions: ActionLog,
    #[serde(default)]
    moves: Option<Moves>,
    #[serde(default)]
    unreleased: Unreleased,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<WaitingRequest>,
    #[serde(default, skip_serializing_if = "is_default")]
    evictions: Evictions,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    launches: Vec<LaunchGroup>,
}

/// Its id, the place of its spec, its claim, whether it is confirmed, the place of its labels, and its status.
type StoredGuest = (Name, Option<usize>, Option<Claim>, bool, Option<usize>, Option<Status>);

/// A host's guests, each of which becomes a [`StoredGuest`] only as it is written.
struct Guests<'a> {
    guests: &'a [Guest],
    specs: &'a HashMap<&'a Arc<InstanceSpec>, usize>,
    labels: &'a HashMap<&'a Labels, usize>,
}

impl Serialize for Guests<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.guests.iter().map(|guest| -> StoredGuest {
            let spec = guest.spec.as_ref().map(|spec| self.specs[spec]);
            let labels = guest.labels.as_ref().map(|labels| self.labels[labels]);
            (guest.id.clone(), spec, guest.claim, guest.is_listed(), labels, guest.status.clone())
        }))
    }
}

/// Distinct values, in order of first appearance.
struct Table<'a, T> {
    values: Vec<T>,
    places: HashMap<&'a T, usize>,
}

impl<'a, T: Clone + Eq + Hash> Table<'a, T> {
    fn new() -> Self {
        Self { values: Vec::new(), places: HashMap::default() }
    }

    fn place(&mut self, value: &'a T) -> usize {
        *self.places.entry(value).or_insert_with(|| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }
}

/// Orders snapshots and segments: by epoch, offset and position. Two workers can begin epochs of one number, if
/// the first's record is trimmed. Positions then say nothing, and the later epoch has the greater offsets.
pub type Rank = (u32, u64, Position);

impl Header {
    pub fn new(position: Position, anchor: Anchor) -> Self {
        Self { format: FORMAT, position, anchor }
    }

    pub fn rank(&self) -> Rank {
        (Epoch::of(self.position), self.anchor.offset, self.position)
    }

    /// Splits a snapshot into its header and the rest.
    pub fn split(snapshot: &[u8]) -> Result<(Self, &[u8]), Unloadable> {
        let end = memchr::memchr(b'\n', snapshot).ok_or_else(|| damaged("it has no header"))?;
        let (line, body) = (&snapshot[..end], &snapshot[end + 1..]);
        match super::format_of(line) {
            Some(format) if format > FORMAT => Err(Unloadable::Newer(format)),
            _ => Ok((serde_json::from_slice(line).map_err(|_| damaged("its header is unreadable"))?, body)),
        }
    }
}

impl Ledger {
    pub fn snapshot(&self, anchor: Anchor) -> Vec<u8> {
        let (mut platforms, mut specs, mut bookings) = (Table::new(), Table::new(), Table::new());
        for guest in self.hosts().iter().flat_map(Host::guests) {
            guest.spec.iter().for_each(|spec| _ = specs.place(spec));
            guest.labels.iter().for_each(|labels| _ = bookings.place(labels));
        }
        let mut hosts = Vec::with_capacity(self.hosts().len());
        let mut assignments = Vec::new();
        for host in self.hosts() {
            let assigned = |(at, guest): (usize, &Guest)| Some((hosts.len(), at, guest.assignment.clone()?));
            assignments.extend(host.guests().iter().enumerate().filter_map(assigned));
            let guests = Guests { guests: host.guests(), specs: &specs.places, labels: &bookings.places };
            hosts.push((host, platforms.place(&host.profile.platform), guests));
        }
        let stored = Stored {
            rules: self.rules.clone(),
            loosened_at: self.loosened_at,
            tick: self.tick,
            digest: self.digest,
            recovered_at: self.recovered_at,
            writers: self.writers.clone(),
            platforms: platforms.values,
            specs: specs.values,
            bookings: bookings.values,
            hosts,
            assignments,
            fleet_config: self.fleet_config.clone(),
            groups: self.fleet.groups().policies(),
            outcomes: self.outcomes.oldest_first(),
            ended: self.outcomes.ended(),
            build_failures: self.build_failures.clone(),
            tree: self.tree.clone(),
            redeliveries: self.redeliveries.to_stored(),
            leadership: self.leadership,
            unpublished: &self.unpublished,
            leases: &self.leases,
            failed: self.failed.to_stored(),
            actions: self.actions.clone(),
            moves: Some(self.moves.clone()),
            unreleased: self.unreleased.clone(),
            waiting: self.wait_queue.iter().cloned().collect(),
            evictions: self.evictions.clone(),
            launches: self.launches.to_stored(),
        };
        let header = Header::new(self.position, anchor);
        encode(&header, &stored).expect("it is plain JSON, written to memory")
    }

    pub fn load(snapshot: &[u8]) -> Result<Self, Unloadable> {
        let (header, body) = Header::split(snapshot)?;
        let stored: Stored<Host, Vec<StoredGuest>, Box<Outcome>, Unpublished, Leases> =
            serde_json::from_reader(BufReader::new(FrameDecoder::new(body))).map_err(damaged)?;
        if header.position > Position::MAX / 2 || stored.tick > Tick::MAX / 2 {
            return Err(damaged("its counters are out of range"));
        }
        let Stored { rules, loosened_at, tick, digest, recovered_at, writers, build_failures, tree, .. } =
            stored;
        let (position, redeliveries) = (header.position, Redeliveries::from_stored(stored.redeliveries));
        let mut ledger = Self {
            rules,
            position: position + Position::from(Sabotage::SameLedger.is_on()),
            loosened_at,
            tick,
            digest,
            recovered_at,
            writers,
            build_failures,
            redeliveries,
            tree,
            fleet_config: stored.fleet_config,
            leadership: stored.leadership,
            unpublished: stored.unpublished,
            leases: stored.leases,
            actions: stored.actions,
            unreleased: stored.unreleased,
            evictions: stored.evictions,
            ..Self::default()
        };
        stored.failed.iter().for_each(|group| ledger.failed.inherit(group));
        stored.launches.iter().for_each(|group| ledger.launches.inherit(group));
        stored.waiting.into_iter().for_each(|request| ledger.wait_queue.insert(request));

        let dangling = || damaged("it refers to something that it does not hold");
        let mut assignments = stored.assignments.into_iter().peekable();
        for (mut host, platform, guests) in stored.hosts {
            host.profile.platform = stored.platforms.get(platform).ok_or_else(dangling)?.clone();
            let host = ledger.fleet.add_host(host);
            ledger.fleet.reserve_guests(host, guests.len());
            for (at, (id, spec, claim, confirmed, labels, status)) in guests.into_iter().enumerate() {
                if ledger.fleet.homes(&id).contains(&host) {
                    return Err(damaged("it has an instance twice on one host"));
                }
                let spec = spec.map(|place| stored.specs.get(place).cloned().ok_or_else(dangling));
                let labels = labels.map(|place| stored.bookings.get(place).cloned().ok_or_else(dangling));
                let assignment = assignments.next_if(|it| (it.0, it.1) == (host.index(), at)).map(|it| it.2);
                let guest = Guest::new(id, spec.transpose()?, claim, confirmed).assigned(assignment);
                ledger.fleet.add_guest(host, guest.labelled(labels.transpose()?, status));
            }
        }
        ledger.outcomes =
            Outcomes::from_stored(stored.outcomes, stored.ended, &ledger.fleet).ok_or_else(dangling)?;
        stored.groups.iter().for_each(|(id, policy)| ledger.fleet.restore_group_policy(id, *policy));
        if !ledger.build_failures.hosts().all(|host| ledger.fleet.has(host))
            || assignments.next().is_some()
            || !ledger.evictions.iter().all(|(host, _)| ledger.fleet.has(host))
            || !ledger.leases.index(&mut ledger.fleet)
        {
            return Err(dangling());
        }
        match stored.moves {
            Some(moves) => ledger.moves = moves,
            None => ledger.match_moves_to_claims(),
        }
        // A planner indexes a loaded ledger afresh.
        ledger.take_changes().for_each(drop);
        Ok(ledger)
    }
}

fn encode(header: &Header, stored: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(header)?;
    bytes.push(b'\n');
    let mut body =
        BufWriter::new(FrameEncoder::with_frame_info(FrameInfo::new().content_checksum(true), bytes));
    serde_json::to_writer(&mut body, stored)?;
    Ok(body.into_inner()?.finish()?)
}

fn damaged(problem: impl ToString) -> Unloadable {
    Unloadable::Damaged(problem.to_string())
}
