//! Takes the leases into a new epoch.
//!
//! Plans from two calendars could not share the hosts, so the calendar that was revised last stands
//! whole, and its leases follow it one by one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Errand, Tenancy, host_id, host_number};
use crate::ledger::calendar::Calendar;
use crate::ledger::epoch::HostName;
use crate::ledger::host::Claim;
use crate::ledger::{Bequest, Guest, HostId, Ledger, Position};
use crate::model::{Name, Status};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Legacy {
    Calendar(Box<Calendar>),
    Lease { tenancy: Box<Tenancy>, lodgers: Vec<Lodger>, errands: Vec<(Position, Errand)> },
}

/// A guest that a lease started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lodger {
    id: Name,
    host: HostId,
    claim: Option<Claim>,
    confirmed: bool,
    status: Option<Status>,
}

impl Legacy {
    /// `None` if a host has no new id.
    fn renumbered(mut self, mut new_id: impl FnMut(HostId) -> Option<HostId>) -> Option<Self> {
        match &mut self {
            Self::Calendar(calendar) => {
                **calendar = calendar.renumbered(|host| new_id(host_id(host)).map(host_number))?;
            }
            Self::Lease { tenancy, lodgers, errands } => {
                let hosts = tenancy.hosts_mut().chain(lodgers.iter_mut().map(|lodger| &mut lodger.host));
                for host in hosts.chain(errands.iter_mut().flat_map(|(_, errand)| errand.hosts_mut())) {
                    *host = new_id(*host)?;
                }
            }
        }
        Some(self)
    }
}

impl Ledger {
    pub(in crate::ledger) fn lease_bequests(&self) -> Vec<Bequest> {
        let leases = &self.leases;
        let mut belongings: BTreeMap<&Name, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (host, guest, lease_id) in self.leased_guests() {
            let Guest { id, claim, confirmed, status, .. } = guest.clone();
            belongings.entry(lease_id).or_default().0.push(Lodger { id, host, claim, confirmed, status });
        }
        for (&position, errand) in &leases.errands {
            belongings.entry(&errand.lease_id).or_default().1.push((position, errand.clone()));
        }
        let calendar = (leases.revised_at > 0).then(|| Legacy::Calendar(Box::new(leases.calendar.clone())));
        let each = leases.tenancies.iter().map(|(id, tenancy)| {
            let (lodgers, errands) = belongings.remove(id).unwrap_or_default();
            Legacy::Lease { tenancy: Box::new(tenancy.clone()), lodgers, errands }
        });
        calendar.into_iter().chain(each).filter_map(|legacy| self.bequeath(legacy)).collect()
    }

    fn bequeath(&self, legacy: Legacy) -> Option<Bequest> {
        let (mut places, mut hosts) = (BTreeMap::new(), Vec::new());
        let legacy = legacy.renumbered(|id| {
            let name = HostName::of(self.hosts().get(id.index())?);
            Some(*places.entry(id).or_insert_with(|| {
                hosts.push(name);
                HostId::from_index(hosts.len() - 1)
            }))
        })?;
        Some(Bequest::Leases { legacy, revised_at: self.leases.revised_at, hosts })
    }

    /// `None` if it is damaged.
    pub(in crate::ledger) fn inherit_leases(
        &mut self,
        legacy: &Legacy,
        revised_at: Position,
        hosts: &[HostId],
    ) -> Option<()> {
        match legacy.clone().renumbered(|place| hosts.get(place.index()).copied())? {
            Legacy::Calendar(calendar) if revised_at > self.leases.revised_at => {
                let guests: Vec<_> =
                    self.leased_guests().map(|(host, guest, _)| (host, guest.id.clone())).collect();
                guests.iter().for_each(|(host, id)| self.remove_guest(*host, id));
                Vec::from_iter(self.leases.tenancies.keys().cloned())
                    .iter()
                    .for_each(|id| _ = self.take_tenancy(id));
                (self.leases.calendar, self.leases.revised_at) = (*calendar, revised_at);
                self.leases.errands.clear();
                self.recount_peaks(self.reserved_hosts().chain(hosts.iter().copied()).collect());
            }
            Legacy::Lease { mut tenancy, lodgers, errands }
                if revised_at == self.leases.revised_at
                    && self.leases.get(&tenancy.contract.id).is_none() =>
            {
                lodgers.into_iter().for_each(|lodger| self.inherit_lodger(&tenancy, lodger));
                self.leases.errands.extend(errands);
                if let Some(grace) = &mut tenancy.standing.grace {
                    grace.since = self.tick;
                }
                self.put_tenancy(*tenancy);
            }
            _ => {}
        }
        Some(())
    }

    fn inherit_lodger(
        &mut self,
        Tenancy { contract, .. }: &Tenancy,
        Lodger { id, host, claim, confirmed, status }: Lodger,
    ) {
        // The host may have reported it already in this epoch, as a stranger.
        let is_listed = self.host(host).guest(&id).is_some();
        self.remove_guest(host, &id);
        let claim = claim.map(|claim| Claim { made_at: self.tick, ..claim });
        let guest = Guest::new(id, Some(Arc::new(contract.details())), claim, confirmed || is_listed);
        self.add_guest(host, guest.labelled(contract.request.booking.clone(), status));
    }

    fn leased_guests(&self) -> impl Iterator<Item = (HostId, &Guest, &Name)> {
        let hosts = self.known_ids().filter(|&id| self.host(id).leased.is_some());
        let guests = hosts.flat_map(|id| self.host(id).guests().iter().map(move |guest| (id, guest)));
        guests.filter_map(|(id, guest)| Some((id, guest, guest.lease_id()?)))
    }
}
