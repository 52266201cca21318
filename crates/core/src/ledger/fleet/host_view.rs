//! The sums over one host that both the fit check and the rules read.

use std::borrow::Cow;

use super::draft::{Draft, Drafted, DraftedGuest};
use super::host::Load;
use super::{Guest, Host, HostId};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Rules, Vacancy};
use crate::model::{Gauge, InstanceSpec, Name, Resource, Resources};

/// One host, with all that is claimed and drafted on it.
#[derive(Debug, Clone, Copy)]
pub struct HostView<'a> {
    pub id: HostId,
    pub host: &'a Host,
    pub rules: &'a Rules,
    drafted: Option<&'a Drafted>,
    peak: Option<&'a Resources>,
    shared_disk: bool,
}

impl<'a> HostView<'a> {
    pub(in crate::ledger) fn new(id: HostId, host: &'a Host, rules: &'a Rules, draft: &'a Draft) -> Self {
        let peak = match draft.is_for_spot {
            true => host.leased.as_ref().map(|leased| &leased.peak_soon),
            false => draft.peaks.get(&id),
        };
        Self { id, host, rules, drafted: draft.on(id), peak, shared_disk: false }
    }

    /// With `shared`, the host's disk is not its own, so claims neither need nor lessen it.
    pub fn sharing_disk(self, shared: bool) -> Self {
        Self { shared_disk: shared, ..self }
    }

    /// The figures of a resource that claims must fit in.
    pub fn enforced(&self, resource: &Resource) -> Option<Gauge> {
        self.gauge(resource).filter(|_| !(self.shared_disk && *resource == Resource::Disk))
    }

    /// The reported figures. A host has none of a custom resource that it does not report, while
    /// RAM, CPUs and disk that it does not report are not enforced.
    pub fn gauge(&self, resource: &Resource) -> Option<Gauge> {
        let gauge = self.host.readings.gauge(resource).copied();
        gauge.or_else(|| matches!(resource, Resource::Custom(_)).then(Gauge::default))
    }

    pub fn allocation_ratio(&self, resource: &Resource) -> f64 {
        let reported = self.gauge(resource).and_then(|gauge| gauge.ratio);
        reported.unwrap_or_else(|| self.rules.allocation_ratio(resource))
    }

    /// How much may be in use at once.
    pub fn limit(&self, resource: &Resource) -> Option<i64> {
        let gauge = self.enforced(resource)?;
        Some(gauge.limit.unwrap_or_else(|| scaled(gauge.total, self.allocation_ratio(resource))))
    }

    /// What is in use apart from leases, and from the spot instances that would give way to them.
    pub fn used_without_end(&self, resource: &Resource) -> i64 {
        let plain = self.count(resource, |reported| self.in_plain_use(reported, self.amount_of(resource)));
        plain - self.used_by_spot(resource)
    }

    pub fn used_by_spot(&self, resource: &Resource) -> i64 {
        self.spot_loads().map(|load| self.amount_in(load, resource)).sum()
    }

    pub fn used_by(&self, guest: &Guest, resource: &Resource) -> i64 {
        let mut load = Load::default();
        guest.spec.iter().for_each(|spec| load.add(&spec.size, guest.assignment.as_ref(), 1));
        self.amount_in(&load, resource)
    }

    /// What the guests of leases are known to be using.
    pub fn held_by_leases(&self, resource: &Resource) -> i64 {
        self.host.leased.as_ref().map_or(0, |it| it.confirmed.amount(resource) - it.asleep.amount(resource))
    }

    fn spot_loads(&self) -> impl Iterator<Item = &'a Load> {
        self.host.spot.as_deref().into_iter().chain(self.drafted.map(|drafted| &drafted.spot))
    }

    fn amount_in(&self, load: &Load, resource: &Resource) -> i64 {
        self.amount_of(resource)(&load.size)
            - if self.excludes_huge_pages(resource) { load.huge_mb } else { 0 }
    }

    /// What [`Self::used`] counts only because leases will need it later.
    pub fn kept_for_leases(&self, resource: &Resource) -> i64 {
        let now = self.count(resource, |reported| self.in_use_now(reported, self.amount_of(resource)));
        self.used(resource) - now
    }

    pub fn used(&self, resource: &Resource) -> i64 {
        self.count(resource, |reported| {
            self.in_use(reported, self.amount_of(resource), || self.used_by_spot(resource))
        })
    }

    /// Whether the host's figures of a resource leave out its huge pages, and the guests in them.
    pub fn excludes_huge_pages(&self, resource: &Resource) -> bool {
        matches!(resource, Resource::Ram) && self.host.readings.memory_excludes_huge_pages
    }

    /// Gives the reported use to `add_claims`, which counts guests at their whole sizes.
    fn count(&self, resource: &Resource, add_claims: impl Fn(i64) -> i64) -> i64 {
        let reported = self.gauge(resource).map_or(0, |gauge| gauge.used);
        let (mut listed_mb, mut unlisted_mb) = (0, 0);
        if self.excludes_huge_pages(resource) {
            listed_mb = self.host.confirmed.huge_mb;
            unlisted_mb = self.host.unconfirmed.huge_mb + self.drafted.map_or(0, |it| it.load.huge_mb);
        }
        add_claims(reported + listed_mb) - listed_mb - unlisted_mb
    }

    /// The pinned vCPUs that [`Self::used`] leaves out.
    pub fn pinned_vcpus(&self) -> i64 {
        let is_plain = self.host.readings.topology.is_none() && self.host.readings.vcpus_pinned == 0;
        if is_plain || self.is_undivided() {
            return 0;
        }
        self.in_use_now(self.host.readings.vcpus_pinned, |size| size.pinned_vcpus)
    }

    /// Whether the same CPUs are both shared and dedicated.
    pub fn is_undivided(&self) -> bool {
        self.host.readings.topology.as_ref().is_some_and(|topology| topology.is_undivided())
    }

    /// What is free of its cells and devices.
    pub fn vacancy(&self) -> Vacancy<'a> {
        let Some(topology) = self.host.readings.topology.as_deref() else { return Vacancy::none() };
        let used = match self.lifted() {
            [] => Cow::Borrowed(self.host.topology_use(topology)),
            lifted => Cow::Owned(self.host.topology_use_without(topology, lifted)),
        };
        let [cpu_ratio, ram_ratio] = [Resource::Vcpu, Resource::Ram].map(|it| self.allocation_ratio(&it));
        let mut vacancy = Vacancy { topology, used, cpu_ratio, ram_ratio, ordinary_room_mb: None };
        let drafted = self.drafted.iter().flat_map(|drafted| &drafted.assignments);
        drafted.for_each(|(assignment, times)| vacancy.take(assignment, *times));
        if self.excludes_huge_pages(&Resource::Ram) {
            vacancy.ordinary_room_mb = self.room(&Resource::Ram);
        }
        vacancy
    }

    pub fn is_lifted(&self, instance: &Name) -> bool {
        self.lifted().contains(instance)
    }

    fn lifted(&self) -> &'a [Name] {
        self.drafted.map_or(&[], |drafted| &drafted.lifted)
    }

    /// What guests of some size take of a resource here.
    fn amount_of(&self, resource: &Resource) -> impl Fn(&Resources) -> i64 {
        let counts_pinned = matches!(resource, Resource::Vcpu) && self.is_undivided();
        move |size| if counts_pinned { size.vcpus } else { size.amount(resource) }
    }

    /// The most that one more instance can have. No ratio lets it exceed the physical total.
    pub fn room(&self, resource: &Resource) -> Option<i64> {
        Some(self.enforced(resource)?.total.min(self.limit(resource)? - self.used(resource)))
    }

    /// Free disk as Nova weighs it: without ratio or swap, and allowing for thin disks to grow.
    pub fn free_disk_gb(&self) -> i64 {
        let Some(gauge) = self.host.readings.disk_gb else { return 0 };
        let local_gb = |size: &Resources| if self.shared_disk { 0 } else { size.disk_gb };
        let spot_gb = || self.spot_loads().map(|load| local_gb(&load.size)).sum();
        let free_gb = gauge.total - self.in_use(gauge.used, local_gb, spot_gb);
        let least_gb = self.host.readings.disk_available_least_gb;
        least_gb.map_or(free_gb, |least_gb| free_gb.min(least_gb - self.unlisted(local_gb)))
    }

    /// A host has at least the guests that it lists, whatever figure it gives.
    pub fn num_instances(&self) -> i64 {
        let listed = self.host.guests.len() as i64 - self.host.unconfirmed.count;
        self.host.readings.running_vms.max(listed) + self.num_unlisted()
    }

    /// The number of instances, without the guests of which a report gives only the id.
    pub(in crate::ledger) fn num_sized_instances(&self) -> i64 {
        self.host.readings.running_vms.max(self.host.confirmed.count) + self.num_unlisted()
    }

    /// A claim counts as a build under way until a report lists it.
    pub fn num_io_ops(&self) -> i64 {
        let drafted = self.drafted.map_or(0, |drafted| drafted.building);
        self.host.readings.num_io_ops + self.host.unconfirmed.count + drafted
    }

    pub fn has(&self, instance: &str) -> bool {
        self.host.guest(instance).is_some()
            || self.drafted_guests().iter().any(|guest| *guest.id == *instance)
    }

    pub fn spec_of(&self, instance: &str) -> Option<&'a InstanceSpec> {
        match self.host.guest(instance) {
            Some(guest) => guest.spec.as_deref(),
            None => {
                self.drafted_guests().iter().find(|guest| *guest.id == *instance).map(|guest| &*guest.spec)
            }
        }
    }

    /// The spec of each instance that is here or on its way, where that is known.
    pub fn all_specs(&self) -> impl Iterator<Item = Option<&'a InstanceSpec>> + use<'a> {
        let drafted = self.drafted_guests().iter().map(|guest| Some(&*guest.spec));
        let lifted = self.lifted();
        let guests = self.host.guests().iter().filter(move |guest| !lifted.contains(&guest.id));
        guests.map(|guest| guest.spec.as_deref()).chain(drafted)
    }

    fn drafted_guests(&self) -> &'a [DraftedGuest] {
        self.drafted.map_or(&[], |drafted| &drafted.guests)
    }

    /// The most that is in use now or, with what leases have reserved, at any later time. Spot instances count
    /// only until they could have left.
    fn in_use(&self, reported: i64, amount: impl Fn(&Resources) -> i64, spot: impl Fn() -> i64) -> i64 {
        let now = self.in_use_now(reported, &amount);
        let Some(leased) = &self.host.leased else { return now };
        if Sabotage::ReservedRoom.is_on() {
            return now;
        }
        let (plain, spot) = (self.in_plain_use(reported, &amount), spot());
        let soon = if spot > 0 { plain + amount(&leased.peak_soon) } else { 0 };
        now.max(soon).max(plain - spot + amount(self.peak.unwrap_or(&leased.peak)))
    }

    fn in_plain_use(&self, reported: i64, amount: impl Fn(&Resources) -> i64) -> i64 {
        let Some(leased) = &self.host.leased else { return self.in_use_now(reported, amount) };
        self.in_use_now(reported + amount(&leased.asleep), &amount)
            - amount(&leased.confirmed)
            - amount(&leased.unconfirmed)
    }

    /// A report may predate a claim, and may understate an idle guest, so neither frees anything.
    fn in_use_now(&self, reported: i64, amount: impl Fn(&Resources) -> i64) -> i64 {
        reported.max(amount(&self.host.confirmed.size)) + self.unlisted(amount)
    }

    fn unlisted(&self, amount: impl Fn(&Resources) -> i64) -> i64 {
        amount(&self.host.unconfirmed.size) + self.drafted.map_or(0, |drafted| amount(&drafted.load.size))
    }

    fn num_unlisted(&self) -> i64 {
        self.host.unconfirmed.count + self.drafted.map_or(0, |drafted| drafted.load.count)
    }
}

/// One IEEE multiplication rounds alike on every platform, so a verdict may rest on it.
pub fn scaled(total: i64, ratio: f64) -> i64 {
    /// Far above any real amount, yet exact as a float and safe to add to.
    const CEILING: i64 = 1 << 52;
    ((total as f64 * ratio) as i64).clamp(-CEILING, CEILING)
}
