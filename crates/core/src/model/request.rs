//! What a caller asks for, in one form for every generation. It holds no secret.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hardware::Needs;
use super::{
    Access, Evacuation, Failure, Group, InstanceSpec, Labels, Name, Narrowing, Numbers, Properties, Resource,
    Resources, is_default,
};

/// What a request is known by: a hash of its `_unique_id`, or else of its body.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestKey(u64, u64);

impl RequestKey {
    /// The key of these bytes. Keys are stored, so the hash may never change.
    pub fn of(bytes: &[u8]) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_128(bytes);
        Self((hash >> 64) as u64, hash as u64)
    }

    pub fn as_u128(self) -> u128 {
        u128::from(self.0) << 64 | u128::from(self.1)
    }
}

impl fmt::Debug for RequestKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.as_u128())
    }
}

/// The hint that names instances to be near, if possible. Given empty, it means the request's own.
pub const SOFT_SAME_HOST: &str = "soft_same_host";

/// The hint that names instances to avoid, if possible.
pub const SOFT_DIFFERENT_HOST: &str = "soft_different_host";

/// The hints whose values are the ids of instances.
pub const INSTANCE_HINTS: [&str; 6] =
    ["same_host", "different_host", "same_rack", "different_rack", SOFT_SAME_HOST, SOFT_DIFFERENT_HOST];

/// A request to place one or more like instances.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Request {
    /// The kind of host wanted: `compute`, `volume`, ...
    pub topic: Name,
    /// The instances to place, in order. No id appears twice.
    pub instances: Vec<Name>,
    /// Fewer placements than this are a refusal of them all.
    pub min_count: usize,
    /// The flavor, as given.
    pub flavor: Flavor,
    /// What each instance takes from its host.
    pub size: Resources,
    /// The image to boot.
    pub image: Image,
    /// The owner.
    pub project_id: Option<Name>,
    /// Shared by the instances of one boot.
    pub reservation_id: Option<Name>,
    /// The availability zone asked for.
    pub availability_zone: Option<Name>,
    /// Scheduler hints. A hint given as one value is a list of one.
    pub hints: BTreeMap<Name, Vec<Name>>,
    /// Hosts to leave out.
    pub ignore_hosts: Vec<Name>,
    /// If not empty, the only hosts to consider, whatever the filters say.
    pub force_hosts: Vec<Name>,
    /// If not empty, the only hypervisors to consider.
    pub force_nodes: Vec<Name>,
    /// Earlier attempts to build these instances.
    pub retry: Retry,
    /// The server group that the instances join.
    pub group: Option<Group>,
    /// What a listing is to show of its instances.
    #[doc(hidden)]
    #[serde(rename = "booking")]
    pub labels: Option<Labels>,
    /// The numbers in its instances' names.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "is_default")]
    pub numbers: Numbers,
    /// The class that generation A names for the host-filter driver.
    #[doc(hidden)]
    pub host_filter: Option<Name>,
    /// What its flavor and its image need of cells and devices. The planner reads it from those.
    #[serde(skip)]
    #[doc(hidden)]
    pub needs: Option<Arc<Needs>>,
    /// The request comes with a NUMA layout, apart from what its flavor or image asks for.
    #[doc(hidden)]
    pub has_numa_topology: bool,
    /// The request comes with PCI devices, apart from what its flavor asks for.
    #[doc(hidden)]
    pub has_pci_requests: bool,
    /// The request is refused if any of its rules would be ignored.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub is_strict: bool,
    /// The highest starts first, and is evicted last.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub priority: i32,
    /// Its instances give way to ordinary ones.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub is_preemptible: bool,
    /// For how long its instances wait for room again after an eviction.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub requeue_seconds: u32,
    /// Present if it may wait for room.
    #[serde(skip)]
    #[doc(hidden)]
    pub queueing: Option<Queueing>,
    /// Present if its one instance has lost its room, and is to be built again with this spec.
    #[serde(skip)]
    #[doc(hidden)]
    pub kept: Option<Arc<InstanceSpec>>,
    /// Present if its one instance was lost with a host.
    #[serde(skip)]
    #[doc(hidden)]
    pub evacuation: Option<Box<Evacuation>>,
    /// Present if its one instance exists, and is to move.
    #[serde(skip)]
    #[doc(hidden)]
    pub journey: Option<Box<Journey>>,
    /// The request is a routed call whose arguments name what it is about.
    #[serde(skip)]
    #[doc(hidden)]
    pub names_subject: bool,
    /// The request is a routed call that tells the host to delete its instance.
    #[serde(skip)]
    #[doc(hidden)]
    pub deletes: bool,
    /// For a move or a routed call, whose instances its sender may act on.
    #[serde(skip)]
    #[doc(hidden)]
    pub access: Access,
    /// An offer that `select` made for it.
    #[serde(skip)]
    #[doc(hidden)]
    pub blob: Option<Blob>,
    /// For a reschedule, the addresses of the zones that it first came through, from the root down.
    #[serde(skip)]
    #[doc(hidden)]
    pub parents: Vec<Name>,
    /// For a reschedule, the journal position of the cast that failed, if its node sent that back.
    #[serde(skip)]
    #[doc(hidden)]
    pub failed_position: Option<u64>,
    /// For a reschedule, why the last attempt failed.
    #[serde(skip)]
    #[doc(hidden)]
    pub failure: Option<Failure>,
    /// The lease that it starts an instance of. A worker sees one only in a build that has failed, or in an
    /// evacuation.
    #[doc(hidden)]
    pub lease_id: Option<Name>,
    /// The [batch](super::InstanceSpec::batch) of an instance that was planned before.
    #[serde(skip)]
    #[doc(hidden)]
    pub batch: Option<Name>,
    /// Present if the request is Nova's, and Placement has the last word on it.
    #[serde(skip)]
    #[doc(hidden)]
    pub narrowing: Option<Arc<Narrowing>>,
}

/// On what terms a request waits for room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Queueing {
    pub seconds: u32,
}

/// A sealed offer, as text. It is never logged.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob(pub Name);

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Blob(***)")
    }
}

/// What a resize or a live migration says of its move.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Journey {
    /// The guest keeps running, and its present host carries out the move.
    pub is_live: bool,
    /// The request gives a size. If not, the instance keeps the size that the ledger knows.
    pub has_size: bool,
    /// Where the caller says that the instance is.
    pub source: Option<Name>,
    pub destination: Option<Name>,
    /// An operator lets it go wherever it has room, whatever its spec and those of others say.
    pub ignores_spec: bool,
    /// For a resize that keeps the instance's extra specs, those that it does not keep.
    pub dropped_specs: Option<Vec<Name>>,
    /// The instances that must share its host may be moved too.
    pub is_together: bool,
    /// The instances that go with it, to the same host. The planner finds them.
    pub companions: Vec<Name>,
}

impl Request {
    /// The values of a scheduler hint; empty if it was not given.
    pub fn hint(&self, name: &str) -> &[Name] {
        self.hints.get(name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn set_needs(&mut self, needs: Option<Arc<Needs>>) {
        self.size.pinned_vcpus = needs.as_ref().map_or(0, |needs| needs.pinned_vcpus()).min(self.size.vcpus);
        self.needs = needs;
    }

    /// What one instance takes of a resource on any host. Some hosts count no memory that is in huge pages.
    pub(crate) fn least_amount(&self, resource: &Resource) -> i64 {
        let may_be_free =
            *resource == Resource::Ram && self.needs.as_deref().is_some_and(Needs::may_have_huge_pages);
        if may_be_free { 0 } else { self.size.amount(resource) }
    }

    /// Whether it names the only hosts to consider.
    #[doc(hidden)]
    pub fn is_forced(&self) -> bool {
        !self.force_hosts.is_empty() || !self.force_nodes.is_empty()
    }

    /// Whether its root disk takes no local disk, whatever its flavor.
    #[doc(hidden)]
    pub fn is_root_on_volume(&self) -> bool {
        self.flavor.root_gb > 0 && self.size.disk_gb == self.flavor.ephemeral_gb
    }

    /// The local disk of one instance, with its swap.
    #[doc(hidden)]
    pub fn disk_mb(&self) -> i64 {
        self.size.disk_gb * 1024 + self.flavor.swap_mb
    }

    /// The aggregate key over whose values it is to be spread. More than one is its sender's mistake.
    #[doc(hidden)]
    pub fn spread_by(&self) -> &[Name] {
        self.hint("spread_by")
    }

    /// Names the instances that it is spread among, where no server group does.
    #[doc(hidden)]
    pub fn spread_batch(&self) -> Option<Name> {
        if self.spread_by().is_empty() || self.group.is_some() {
            return None;
        }
        // A caller chooses its reservation's id, so that alone could name another project's instances.
        let boot = self.reservation_id.as_ref().or(self.instances.first())?;
        let project = self.project_id.as_deref().unwrap_or_default();
        Some(self.batch.clone().unwrap_or_else(|| format!("{project}/{boot}").into()))
    }

    /// Whether its instances were planned before, so that others may have been placed by them.
    #[doc(hidden)]
    pub fn is_replanned(&self) -> bool {
        self.journey.is_some() || self.retry.attempts > 0 || self.is_rebuild()
    }

    /// Whether its one instance has lost its room, and is to be built again.
    #[doc(hidden)]
    pub fn is_rebuild(&self) -> bool {
        self.kept.is_some() || self.evacuation.is_some()
    }

    /// Whether the hints of another instance bind it. Those of another project bind only an admin's move, so
    /// that no tenant can hold back another.
    #[doc(hidden)]
    pub fn heeds(&self, other: &InstanceSpec) -> bool {
        let is_foreign =
            self.project_id.is_some() && other.project.is_some() && self.project_id != other.project;
        !is_foreign || (self.journey.is_some() && self.access == Access::All)
    }

    /// The instances whose hosts it would avoid.
    #[doc(hidden)]
    pub fn apart_from(&self) -> &[Name] {
        self.hint("different_host")
    }
}

/// An instance type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Flavor {
    /// Such as `m1.small`.
    pub name: Option<Name>,
    /// Memory, in MiB.
    pub memory_mb: i64,
    /// Virtual CPUs.
    pub vcpus: i64,
    /// The root disk, in GiB.
    pub root_gb: i64,
    /// The ephemeral disk, in GiB.
    pub ephemeral_gb: i64,
    /// Swap, in MiB.
    pub swap_mb: i64,
    /// What else the flavor asks of a host.
    pub extra_specs: Properties,
}

/// The image that an instance boots.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    /// Its id, if the request gives one.
    pub id: Option<Name>,
    /// Its properties, under their current names and in their canonical spelling.
    pub properties: Properties,
}

/// The failed attempts behind a rescheduled request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retry {
    /// How many attempts came before this one. Zero for a new request.
    pub attempts: u32,
    /// Where they failed, oldest first.
    pub hosts: Vec<Tried>,
}

/// A host on which a build failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tried {
    /// The host's name.
    pub host: Name,
    /// One of its nodes, or `None` for all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<Name>,
}
