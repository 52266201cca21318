//! Takes the leases into a new epoch.
//!
//! Plans from two calendars could not share the hosts, so the calendar that was revised last stands
//! whole, and its leases follow it one by one. Only an import adds leases to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{HostCommand, LeaseRecord, Leases, host_id, host_number};
use crate::ledger::calendar::{Calendar, Lease};
use crate::ledger::epoch::HostName;
use crate::ledger::fleet::{Claim, Fleet};
use crate::ledger::{Carryover, Guest, HostId, Position, Tick};
use crate::model::lease::Seconds;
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
    /// A lease of an export, which joins the calendar that stands.
    Merged {
        plan: Box<Lease>,
        /// The time of the export's calendar.
        planned_at: Seconds,
        lease_record: Box<LeaseRecord>,
        carried_guests: Vec<CarriedGuest>,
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
    pub(in crate::ledger) fn renumbered(
        mut self,
        mut new_id: impl FnMut(HostId) -> Option<HostId>,
    ) -> Option<Self> {
        if let Self::Merged { plan, .. } = &mut self {
            plan.renumber(|host| new_id(host_id(host)).map(host_number))?;
        }
        match &mut self {
            Self::Calendar(calendar) => {
                **calendar = calendar.renumbered(|host| new_id(host_id(host)).map(host_number))?;
            }
            Self::Lease { lease_record, carried_guests, host_commands }
            | Self::Merged { lease_record, carried_guests, host_commands, .. } => {
                let of_guests = carried_guests.iter_mut().map(|guest| &mut guest.host);
                let of_commands = host_commands.iter_mut().flat_map(|(_, command)| command.hosts_mut());
                for host in lease_record.hosts_mut().chain(of_guests).chain(of_commands) {
                    *host = new_id(*host)?;
                }
            }
        }
        Some(self)
    }
}

impl CarriedGuest {
    pub(in crate::ledger) fn into_guest(self, record: &LeaseRecord, tick: Tick) -> (HostId, Guest) {
        let mut guest = record.guest(self.id, self.claim.map(|claim| Claim { made_at: tick, ..claim }));
        guest.status = self.status;
        if self.confirmed {
            guest.note_listed();
        }
        (self.host, guest)
    }
}

impl Leases {
    pub(in crate::ledger) fn carryovers(&self, fleet: &Fleet) -> Vec<Carryover> {
        let calendar =
            (self.revised_at > 0).then(|| CarriedLeases::Calendar(Box::new(self.calendar.clone())));
        let all = calendar.into_iter().chain(self.carried_leases(fleet));
        all.filter_map(|carried| self.carryover(carried, fleet)).collect()
    }

    pub(super) fn carried_leases(&self, fleet: &Fleet) -> Vec<CarriedLeases> {
        let mut by_lease: BTreeMap<&Name, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for host in fleet.known_ids() {
            for (guest, lease_id) in fleet.host(host).leased_guests() {
                let Guest { id, claim, status, .. } = guest.clone();
                by_lease.entry(lease_id).or_default().0.push(CarriedGuest {
                    id,
                    host,
                    claim,
                    confirmed: guest.is_listed(),
                    status,
                });
            }
        }
        for (&position, command) in &self.host_commands {
            by_lease.entry(&command.lease_id).or_default().1.push((position, command.clone()));
        }
        let each = self.lease_records.iter().map(|(id, record)| {
            let (carried_guests, host_commands) = by_lease.remove(id).unwrap_or_default();
            CarriedLeases::Lease { lease_record: Box::new(record.clone()), carried_guests, host_commands }
        });
        each.collect()
    }

    pub(super) fn carryover(&self, carried: CarriedLeases, fleet: &Fleet) -> Option<Carryover> {
        let (mut places, mut hosts) = (BTreeMap::new(), Vec::new());
        let carried_leases = carried.renumbered(|id| {
            let name = HostName::of(fleet.hosts().get(id.index())?);
            Some(*places.entry(id).or_insert_with(|| {
                hosts.push(name);
                HostId::from_index(hosts.len() - 1)
            }))
        })?;
        Some(Carryover::Leases { carried_leases, revised_at: self.revised_at, hosts })
    }

    /// Drops every lease, and takes a calendar of an earlier epoch, which names these `hosts`.
    pub(in crate::ledger) fn inherit_calendar(
        &mut self,
        calendar: Calendar,
        revised_at: Position,
        hosts: &[HostId],
        fleet: &mut Fleet,
    ) {
        let hosts: Vec<_> = self.reserved_hosts().chain(hosts.iter().copied()).collect();
        let Self { clock, listed, .. } = std::mem::take(self);
        *self = Self { calendar, revised_at, clock, listed, ..Self::default() };
        self.copy_peaks(hosts, fleet);
    }

    pub(in crate::ledger) fn inherit_lease(
        &mut self,
        mut record: LeaseRecord,
        commands: Vec<(Position, HostCommand)>,
        tick: Tick,
    ) {
        self.host_commands.extend(commands);
        if let Some(grace) = &mut record.status.grace {
            grace.since = tick;
        }
        self.insert(record);
    }
}
