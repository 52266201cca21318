//! Placements that are not in the ledger yet.

use std::sync::Arc;

use foldhash::HashMap;

use super::groups::Groups;
use super::host::{HostId, Load};
use super::specs::Specs;
use super::{Guest, HostIds, Peers};
use crate::ledger::{Ledger, Usage};
use crate::model::hardware::Assignment;
use crate::model::{COMPUTE, InstanceSpec, Name, Resources};

/// Instances laid over a ledger, so that later picks see earlier ones: a request's own, and a
/// worker's claims in flight.
#[derive(Debug, Clone, Default)]
pub struct Draft {
    hosts: HashMap<HostId, Drafted>,
    homes: HashMap<Name, HostIds>,
    groups: Groups,
    /// What its instances add to each project's usage, and the compute hosts that they are on.
    projects: HashMap<Name, (Usage, Peers)>,
    /// Only the specs that have ties.
    tied_specs: Specs,
    /// Its instances are taken to be built already.
    is_settled: bool,
    /// Replaces the most that leases will hold of these hosts, for an instance that itself has an end.
    pub peaks: HashMap<HostId, Resources>,
    /// A spot instance is to fit, so only what leases will need soon is kept from it.
    pub is_for_spot: bool,
}

/// What a draft puts on one host.
#[derive(Debug, Clone, Default)]
pub struct Drafted {
    pub load: Load,
    /// The part of that which is spot instances.
    pub spot: Load,
    /// How many count as builds under way.
    pub building: i64,
    pub guests: Vec<DraftedGuest>,
    /// Each with how many guests have it, since guests that share CPUs get the same one over and over.
    pub assignments: Vec<(Arc<Assignment>, i64)>,
    /// The guests of the host that are taken to be absent.
    pub lifted: Vec<Name>,
}

#[derive(Debug, Clone)]
pub struct DraftedGuest {
    pub id: Name,
    pub spec: Arc<InstanceSpec>,
    /// What it added to its project's usage, as the ledger stood then. `None` if it counts against none.
    growth: Option<Usage>,
}

impl Drafted {
    fn charge(&mut self, spec: &InstanceSpec, assignment: Option<&Arc<Assignment>>, times: i64) {
        self.load.add(&spec.size, assignment, times);
        if spec.is_preemptible {
            self.spot.add(&spec.size, assignment, times);
        }
    }

    fn lift(&mut self, guest: &Guest) {
        self.lifted.push(guest.id.clone());
        guest.spec.iter().for_each(|spec| self.charge(spec, guest.assignment.as_ref(), -1));
    }

    fn count_assignment(&mut self, assignment: &Arc<Assignment>, times: i64) {
        match self.assignments.iter().position(|(it, _)| it == assignment) {
            Some(at) if self.assignments[at].1 + times == 0 => _ = self.assignments.swap_remove(at),
            Some(at) => self.assignments[at].1 += times,
            None => self.assignments.push((assignment.clone(), times)),
        }
    }
}

impl Draft {
    pub fn settled() -> Self {
        Self { is_settled: true, ..Self::default() }
    }

    /// A copy in which a host has built this many nameless instances, the first with these assignments.
    pub fn supposing(
        &self,
        host: HostId,
        size: &Resources,
        count: i64,
        assignments: &[Arc<Assignment>],
    ) -> Self {
        let mut draft = self.clone();
        draft.suppose(host, size, count, assignments);
        draft
    }

    /// Like [`Self::supposing`], in place. Only [`Self::restore`] undoes it.
    pub fn suppose(&mut self, host: HostId, size: &Resources, count: i64, assignments: &[Arc<Assignment>]) {
        let drafted = self.hosts.entry(host).or_default();
        drafted.building += if self.is_settled { 0 } else { count };
        assignments.iter().for_each(|it| drafted.load.add(size, Some(it), 1));
        drafted.load.add(size, None, count - assignments.len() as i64);
        drafted.assignments.extend(assignments.iter().map(|it| (it.clone(), 1)));
    }

    /// Takes a victim's room to be free. It still counts for server groups and hints, as it does until it is gone.
    /// Returns false if it had been lifted already.
    pub fn evict(&mut self, host: HostId, guest: &Guest) -> bool {
        let drafted = self.hosts.entry(host).or_default();
        let is_new = !drafted.lifted.contains(&guest.id);
        if is_new {
            drafted.lift(guest);
        }
        is_new
    }

    /// What [`Self::restore`] needs to undo each [`Self::suppose`] and [`Self::evict`] on a host.
    pub fn save(&self, host: HostId) -> Option<Drafted> {
        self.hosts.get(&host).cloned()
    }

    pub fn restore(&mut self, host: HostId, saved: Option<Drafted>) {
        match saved {
            Some(drafted) => self.hosts.insert(host, drafted),
            None => self.hosts.remove(&host),
        };
    }

    /// A copy in which a guest takes none of its host's room, so that its new size can be fitted there.
    pub fn without(&self, host: HostId, guest: &Guest) -> Self {
        let mut draft = self.clone();
        draft.lift(host, guest);
        draft
    }

    /// Takes a claim that is yet to be cast to have been let go.
    pub(in crate::ledger) fn cancel(&mut self, host: HostId, guest: &Guest) {
        self.lift(host, guest);
        self.hosts.entry(host).or_default().building -= 1;
    }

    fn lift(&mut self, host: HostId, guest: &Guest) {
        self.hosts.entry(host).or_default().lift(guest);
        if let Some(group) = guest.group_key() {
            self.groups.count(&group, host, -1);
        }
    }

    pub(in crate::ledger) fn with_peaks(&self, peaks: HashMap<HostId, Resources>) -> Self {
        Self { peaks, ..self.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub(super) fn on(&self, host: HostId) -> Option<&Drafted> {
        self.hosts.get(&host)
    }

    pub(in crate::ledger) fn homes(&self, instance: &str) -> &[HostId] {
        self.homes.get(instance).map_or(&[], |ids| ids)
    }

    pub(in crate::ledger) fn groups(&self) -> &Groups {
        &self.groups
    }

    pub(in crate::ledger) fn growth_of(&self, project: &str) -> Usage {
        self.projects.get(project).map(|(growth, _)| *growth).unwrap_or_default()
    }

    pub(in crate::ledger) fn hosts_of_project(&self, project: &str) -> Option<&Peers> {
        self.projects.get(project).map(|(_, hosts)| hosts)
    }

    pub(in crate::ledger) fn tied_specs(&self) -> &Specs {
        &self.tied_specs
    }

    pub fn add(
        &mut self,
        ledger: &Ledger,
        host: HostId,
        instance: &Name,
        spec: &Arc<InstanceSpec>,
        assignment: Option<&Arc<Assignment>>,
    ) {
        let drafted = self.hosts.entry(host).or_default();
        assignment.into_iter().for_each(|it| drafted.count_assignment(it, 1));
        drafted.charge(spec, assignment, 1);
        drafted.building += i64::from(!self.is_settled);
        let project = spec.project.as_ref().filter(|_| *ledger.host(host).topic == *COMPUTE);
        let growth = project.map(|_| ledger.growth(instance, spec));
        if let Some((project, growth)) = project.zip(growth) {
            let (usage, hosts) = self.projects.entry(project.clone()).or_default();
            *usage = usage.plus(growth);
            hosts.add(host, 1);
        }
        let held =
            if spec.ties().is_empty() { spec.clone() } else { self.tied_specs.add(spec.clone(), host) };
        drafted.guests.push(DraftedGuest { id: instance.clone(), spec: held, growth });
        self.homes.entry(instance.clone()).or_default().push(host);
        if let Some(group) = spec.group_key() {
            self.groups.count(&group, host, 1);
        }
    }

    /// Undoes an [`Self::add`].
    pub fn remove(&mut self, host: HostId, instance: &Name, assignment: Option<&Arc<Assignment>>) {
        const ADDED: &str = "only what was added is removed";
        let drafted = self.hosts.get_mut(&host).expect(ADDED);
        let at = drafted.guests.iter().position(|guest| guest.id == *instance).expect(ADDED);
        let DraftedGuest { spec, growth, .. } = drafted.guests.swap_remove(at);
        if let Some((project, growth)) = spec.project.as_ref().zip(growth) {
            let (usage, hosts) = self.projects.get_mut(project).expect(ADDED);
            *usage = usage.beyond(growth);
            hosts.add(host, -1);
            if hosts.is_empty() {
                self.projects.remove(project);
            }
        }
        if !spec.ties().is_empty() {
            self.tied_specs.remove(&spec, host);
        }
        assignment.into_iter().for_each(|it| drafted.count_assignment(it, -1));
        drafted.charge(&spec, assignment, -1);
        drafted.building -= i64::from(!self.is_settled);
        if drafted.guests.is_empty() && drafted.lifted.is_empty() {
            self.hosts.remove(&host);
        }
        let homes = self.homes.get_mut(instance).expect(ADDED);
        homes.remove(homes.iter().rposition(|&home| home == host).expect(ADDED));
        if homes.is_empty() {
            self.homes.remove(instance);
        }
        if let Some(group) = spec.group_key() {
            self.groups.count(&group, host, -1);
        }
    }
}
