//! What each project's guests use, and which hosts they are on.

use std::sync::OnceLock;

use foldhash::HashMap;

use super::{Fleet, Guest, Host, HostId, Peers};
use crate::ledger::{Usage, Usages};
use crate::model::{COMPUTE, InstanceSpec, Name};

/// Each table is counted when it is first asked for, and only from then on kept in step. So a zone
/// without quotas, or without a rule about projects, never pays for it.
#[derive(Debug, Clone, Default)]
pub struct Projects {
    usages: OnceLock<Usages>,
    hosts: OnceLock<HashMap<Name, Peers>>,
}

impl Fleet {
    /// Leaves out the guests of leases, since a lease counts in their place.
    pub fn usages(&self) -> &Usages {
        self.projects.usages.get_or_init(|| self.count_usages())
    }

    pub fn hosts_of_project(&self, project: &str) -> Option<&Peers> {
        self.projects.hosts.get_or_init(|| self.count_project_hosts()).get(project)
    }

    pub fn growth(&self, instance: &str, spec: &InstanceSpec) -> Usage {
        self.growth_over(self.homes(instance), instance, spec)
    }

    /// Counts a guest that is about to join its host (`sign` 1), or has just left it (`sign` -1).
    pub(super) fn count_in_project(&mut self, host: HostId, guest: &Guest, sign: i64) {
        let Some((project, spec)) = owner(self.host(host), guest) else { return };
        if let Some(projects) = self.projects.hosts.get_mut() {
            let hosts = projects.entry(project.clone()).or_default();
            hosts.add(host, sign);
            if hosts.is_empty() {
                projects.remove(project);
            }
        }
        if self.projects.usages.get().is_some() && guest.lease_id().is_none() {
            let growth = self.growth(&guest.id, spec);
            self.projects.usages.get_mut().expect("it is set").count(project, growth, sign);
        }
    }

    pub(super) fn assert_projects(&self) {
        if let Some(usages) = self.projects.usages.get() {
            assert_eq!(*usages, self.count_usages());
        }
        if let Some(hosts) = self.projects.hosts.get() {
            assert_eq!(*hosts, self.count_project_hosts());
        }
    }

    /// An instance on several hosts counts once, with the largest of each of its amounts.
    fn growth_over(&self, homes: &[HostId], instance: &str, spec: &InstanceSpec) -> Usage {
        let wanted = Usage::of(&spec.size);
        let held = homes.iter().filter_map(|&home| {
            let guest = self.host(home).guest(instance).filter(|guest| guest.lease_id().is_none())?;
            owner(self.host(home), guest).map(|(_, spec)| spec)
        });
        held.filter(|held| held.project == spec.project)
            .map(|held| wanted.beyond(Usage::of(&held.size)))
            .fold(wanted, Usage::least)
    }

    fn count_usages(&self) -> Usages {
        let mut usages = Usages::default();
        for (host, guest) in self.guests().filter(|(_, guest)| guest.lease_id().is_none()) {
            let Some((project, spec)) = owner(self.host(host), guest) else { continue };
            let homes = self.homes(&guest.id);
            let counted = &homes[..homes.partition_point(|&home| home < host)];
            usages.count(project, self.growth_over(counted, &guest.id, spec), 1);
        }
        usages
    }

    fn count_project_hosts(&self) -> HashMap<Name, Peers> {
        let mut projects: HashMap<Name, Peers> = HashMap::default();
        for (host, guest) in self.guests() {
            if let Some((project, _)) = owner(self.host(host), guest) {
                projects.entry(project.clone()).or_default().add(host, 1);
            }
        }
        projects
    }
}

/// The project that a guest counts against. Volumes and the like count against none.
fn owner<'a>(host: &Host, guest: &'a Guest) -> Option<(&'a Name, &'a InstanceSpec)> {
    let spec = guest.spec.as_deref()?;
    let project = spec.project.as_ref()?;
    (*host.topic == *COMPUTE).then_some((project, spec))
}
