//! Which hosts each project's instances are on.

use std::sync::OnceLock;

use foldhash::HashMap;

use super::host::Guest;
use super::{HostId, Ledger, Peers, View};
use crate::model::{COMPUTE, Name};

/// Counted when first asked for, and only from then on kept in step, so a zone without a rule that
/// asks never pays for it.
#[derive(Debug, Clone, Default)]
pub struct Tenants(OnceLock<HashMap<Name, Peers>>);

impl Ledger {
    /// Notes that a guest joins its host, or leaves it.
    pub(super) fn count_tenant(&mut self, host: HostId, guest: &Guest, change: i64) {
        if let Some(tenants) = self.tenants.0.get_mut()
            && let Some(project) = guest.project()
            && *self.fleet.host(host).topic == *COMPUTE
        {
            let hosts = tenants.entry(project.clone()).or_default();
            hosts.add(host, change);
            if hosts.is_empty() {
                tenants.remove(project);
            }
        }
    }

    fn count_tenants(&self) -> HashMap<Name, Peers> {
        let mut tenants: HashMap<Name, Peers> = HashMap::default();
        for (at, host) in self.hosts().iter().enumerate().filter(|(_, host)| *host.topic == *COMPUTE) {
            for project in host.guests().iter().filter_map(Guest::project) {
                tenants.entry(project.clone()).or_default().add(HostId::from_index(at), 1);
            }
        }
        tenants
    }
}

impl View<'_> {
    /// How many of a project's instances each compute host has.
    pub fn hosts_of_project(&self, project: &Name) -> Peers {
        let tenants = self.ledger.tenants.0.get_or_init(|| self.ledger.count_tenants());
        let mut hosts = tenants.get(project).cloned().unwrap_or_default();
        for (&host, drafted) in &self.draft.hosts {
            let own = drafted.guests.iter().filter(|(_, details)| details.project.as_ref() == Some(project));
            if *self.ledger.host(host).topic == *COMPUTE {
                own.for_each(|_| hosts.add(host, 1));
            }
        }
        hosts
    }
}
