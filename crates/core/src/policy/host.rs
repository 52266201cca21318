//! A host, as a rule sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::aggregates::Membership;
use crate::ledger::HostView;
use crate::model::{Name, Platform, Profile, Readings, Resource};

/// Tells apart hosts that a filter of [`super::Scope::Kind`] might judge differently.
pub type Kind = (usize, usize);

/// A host's last report, with the claims on it counted in.
#[derive(Debug, Clone, Copy)]
pub struct Host<'a> {
    pub(crate) view: HostView<'a>,
    pub(super) membership: &'a Membership,
}

impl<'a> Host<'a> {
    /// The name under which it reports.
    pub fn name(&self) -> &'a str {
        &self.view.host.name
    }

    /// Its `hypervisor_hostname`, or else its name.
    pub fn node(&self) -> &'a str {
        self.view.host.node_name()
    }

    /// What kind of machine it is.
    pub fn platform(&self) -> &'a Platform {
        &self.profile().platform
    }

    /// The rest of its report, other than amounts.
    pub fn profile(&self) -> &'a Profile {
        &self.view.host.profile
    }

    /// Its amounts as last reported, without the claims made since.
    pub fn readings(&self) -> &'a Readings {
        &self.view.host.readings
    }

    /// The values that its aggregates give for a metadata key, each split at commas.
    pub fn metadata(&self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.membership.values(key)
    }

    pub(crate) fn all_metadata(&self) -> &'a BTreeMap<Name, Vec<Name>> {
        &self.membership.values
    }

    /// The names of its aggregates, sorted.
    pub(crate) fn aggregates(&self) -> &'a [Name] {
        &self.membership.names
    }

    /// The physical amount of a resource; 0 if not reported.
    pub fn total(&self, resource: &Resource) -> i64 {
        self.view.gauge(resource).map_or(0, |gauge| gauge.total)
    }

    /// How much of a resource is in use or claimed.
    pub fn used(&self, resource: &Resource) -> i64 {
        self.view.used(resource)
    }

    /// The vCPUs of its guests, with the pinned ones that [`Self::used`] leaves out.
    pub fn vcpus_used(&self) -> i64 {
        self.used(&Resource::Vcpu) + self.view.pinned_vcpus()
    }

    /// How many times over a resource may be promised.
    pub fn allocation_ratio(&self, resource: &Resource) -> f64 {
        self.view.allocation_ratio(resource)
    }

    /// The most of a resource that one more instance can have; `None` if it is not enforced here.
    pub fn room(&self, resource: &Resource) -> Option<i64> {
        self.view.room(resource)
    }

    /// How much of a resource may be in use at once; `None` if it is not enforced here.
    pub fn limit(&self, resource: &Resource) -> Option<i64> {
        self.view.limit(resource)
    }

    /// Physical memory less what is in use. Negative on a host that is overcommitted.
    pub fn free_ram_mb(&self) -> i64 {
        self.total(&Resource::Ram) - self.used(&Resource::Ram)
    }

    /// Physical disk less what is in use, or `disk_available_least` if that is smaller.
    pub fn free_disk_mb(&self) -> i64 {
        self.view.free_disk_gb().saturating_mul(1024)
    }

    /// Its guests, with those that are on their way.
    pub fn num_instances(&self) -> i64 {
        self.view.num_instances()
    }

    /// Its builds, moves and snapshots under way, with the claims that it has not listed yet.
    pub fn num_io_ops(&self) -> i64 {
        self.view.num_io_ops()
    }

    /// The builds that have failed on it lately: those that it reports, and those that were rescheduled.
    pub fn failed_builds(&self) -> i64 {
        self.readings().failed_builds + self.view.host.penalty
    }

    /// Whether this instance runs here or is on its way.
    pub fn has_instance(&self, id: &str) -> bool {
        self.view.has(id)
    }

    /// Hosts have equal kinds if they are in the same aggregates and share one copy of their platform.
    pub(crate) fn kind(&self) -> Kind {
        (self.membership.id, Arc::as_ptr(&self.profile().platform).addr())
    }

    /// The lowest of the numbers that its aggregates give for a key.
    pub(super) fn lowest_number(&self, key: &str) -> Option<f64> {
        self.membership.lowest(key).filter(|number: &f64| number.is_finite())
    }

    /// Whether its guests' disks are on shared storage, and so are not counted.
    pub(crate) fn shares_disk(&self) -> bool {
        self.membership.shared_disk
    }

    /// Whether any of `names` is its own, in any letter case.
    pub(crate) fn is_among(&self, names: &[Name]) -> bool {
        names.iter().any(|name| name.eq_ignore_ascii_case(self.name()))
    }
}
