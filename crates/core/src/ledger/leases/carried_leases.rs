//! Takes the leases into a new epoch.
//!
//! Plans from two calendars could not share the hosts, so the calendar that was revised last stands
//! whole, and its leases follow it one by one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{HostCommand, LeaseRecord, host_id, host_number};
use crate::ledger::calendar::Calendar;
use crate::ledger::epoch::HostName;
use crate::ledger::host::Claim;
use crate::ledger::{Carryover, Guest, HostId, Ledger, Position};
use crate::model::{Name, Status};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CarriedLeases {
    Calendar(Box<Calendar>),
    Lease {
        #[serde(rename = "tenancy")]
        lease_record: Box<LeaseRecord>,
        #[serde(rename = "lodgers")]
        carried_guests: Vec<CarriedGuest>,
        #[serde(rename = "errands")]
        host_commands: Vec<(Position, HostCommand)>,
    },
}

/// A guest that a lease started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CarriedGuest {
    id: Name,
    host: HostId,
    claim: Option<Claim>,
    confirmed: bool,
    status: Option<Status>,
}

impl CarriedLeases {
    /// `None` if a host has no new id.
    fn renumbered(mut self, mut new_id: impl FnMut(HostId) -> Option<HostId>) -> Option<Self> {
        match &mut self {
            Self::Calendar(calendar) => {
                **calendar = calendar.renumbered(|host| new_id(host_id(host)).map(host_number))?;
            }
            Self::Lease { lease_record, carried_guests, host_commands } => {
                let hosts = lease_record
                    .hosts_mut()
                    .chain(carried_guests.iter_mut().map(|carried_guest| &mut carried_guest.host));
                for host in hosts
                    .chain(host_commands.iter_mut().flat_map(|(_, host_command)| host_command.hosts_mut()))
                {
                    *host = new_id(*host)?;
                }
            }
        }
        Some(self)
    }
}

impl Ledger {
    pub(in crate::ledger) fn lease_carryovers(&self) -> Vec<Carryover> {
        let leases = &self.leases;
        let mut belongings: BTreeMap<&Name, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (host, guest, lease_id) in self.leased_guests() {
            let Guest { id, claim, confirmed, status, .. } = guest.clone();
            belongings.entry(lease_id).or_default().0.push(CarriedGuest {
                id,
                host,
                claim,
                confirmed,
                status,
            });
        }
        for (&position, host_command) in &leases.host_commands {
            belongings.entry(&host_command.lease_id).or_default().1.push((position, host_command.clone()));
        }
        let calendar =
            (leases.revised_at > 0).then(|| CarriedLeases::Calendar(Box::new(leases.calendar.clone())));
        let each = leases.lease_records.iter().map(|(id, lease_record)| {
            let (carried_guests, host_commands) = belongings.remove(id).unwrap_or_default();
            CarriedLeases::Lease {
                lease_record: Box::new(lease_record.clone()),
                carried_guests,
                host_commands,
            }
        });
        calendar
            .into_iter()
            .chain(each)
            .filter_map(|carried_leases| self.carry_over(carried_leases))
            .collect()
    }

    fn carry_over(&self, carried_leases: CarriedLeases) -> Option<Carryover> {
        let (mut places, mut hosts) = (BTreeMap::new(), Vec::new());
        let carried_leases = carried_leases.renumbered(|id| {
            let name = HostName::of(self.hosts().get(id.index())?);
            Some(*places.entry(id).or_insert_with(|| {
                hosts.push(name);
                HostId::from_index(hosts.len() - 1)
            }))
        })?;
        Some(Carryover::Leases { carried_leases, revised_at: self.leases.revised_at, hosts })
    }

    /// `None` if it is damaged.
    pub(in crate::ledger) fn inherit_leases(
        &mut self,
        carried_leases: &CarriedLeases,
        revised_at: Position,
        hosts: &[HostId],
    ) -> Option<()> {
        match carried_leases.clone().renumbered(|place| hosts.get(place.index()).copied())? {
            CarriedLeases::Calendar(calendar) if revised_at > self.leases.revised_at => {
                let guests: Vec<_> =
                    self.leased_guests().map(|(host, guest, _)| (host, guest.id.clone())).collect();
                guests.iter().for_each(|(host, id)| self.remove_guest(*host, id));
                Vec::from_iter(self.leases.lease_records.keys().cloned())
                    .iter()
                    .for_each(|id| _ = self.take_lease_record(id));
                (self.leases.calendar, self.leases.revised_at) = (*calendar, revised_at);
                self.leases.host_commands.clear();
                self.recount_peaks(self.reserved_hosts().chain(hosts.iter().copied()).collect());
            }
            CarriedLeases::Lease { mut lease_record, carried_guests, host_commands }
                if revised_at == self.leases.revised_at
                    && self.leases.get(&lease_record.spec.id).is_none() =>
            {
                carried_guests
                    .into_iter()
                    .for_each(|carried_guest| self.inherit_carried_guest(&lease_record, carried_guest));
                self.leases.host_commands.extend(host_commands);
                if let Some(grace) = &mut lease_record.status.grace {
                    grace.since = self.tick;
                }
                self.put_lease_record(*lease_record);
            }
            _ => {}
        }
        Some(())
    }

    fn inherit_carried_guest(
        &mut self,
        LeaseRecord { spec, .. }: &LeaseRecord,
        CarriedGuest { id, host, claim, confirmed, status }: CarriedGuest,
    ) {
        // The host may have reported it already in this epoch, as a stranger.
        let is_listed = self.host(host).guest(&id).is_some();
        self.remove_guest(host, &id);
        let claim = claim.map(|claim| Claim { made_at: self.tick, ..claim });
        let guest = Guest::new(id, Some(Arc::new(spec.details())), claim, confirmed || is_listed);
        self.add_guest(host, guest.labelled(spec.request.booking.clone(), status));
    }

    fn leased_guests(&self) -> impl Iterator<Item = (HostId, &Guest, &Name)> {
        let hosts = self.known_ids().filter(|&id| self.host(id).leased.is_some());
        let guests = hosts.flat_map(|id| self.host(id).guests().iter().map(move |guest| (id, guest)));
        guests.filter_map(|(id, guest)| Some((id, guest, guest.lease_id()?)))
    }
}
