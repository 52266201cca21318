//! What hosts list of leases' guests. After the loss of the journal, that may be all that is left of a
//! lease, or of its extension.

use serde::{Deserialize, Serialize};

use super::{LeaseRecord, Leases};
use crate::ledger::HostId;
use crate::model::lease::Seconds;
use crate::model::{Listed, Name};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedGuest {
    pub id: Name,
    pub lease_id: Name,
    /// When its host was last told that the lease ends.
    pub ends_at: Option<Seconds>,
}

impl Leases {
    /// The guests of the leases of which there is no record.
    pub fn guests_of_lost_leases(&self) -> impl Iterator<Item = (HostId, &ListedGuest)> {
        self.listed_guests().filter(|(_, guest)| self.get(&guest.lease_id).is_none())
    }

    /// The leases for which a host lists a later end than this ledger ever told it, each with that end.
    pub fn lost_extensions(&self) -> impl Iterator<Item = (&LeaseRecord, Seconds)> {
        self.listed_guests().filter_map(|(_, guest)| {
            let (end, record) = (guest.ends_at?, self.get(&guest.lease_id)?);
            let is_news = end > record.status.furthest_end? && !record.has_ended();
            (is_news && record.has_instance(&guest.id)).then_some((record, end))
        })
    }

    /// Whether the leader has anything to watch.
    pub fn need_watching(&self) -> bool {
        !self.calendar.is_empty() || !self.listed.is_empty()
    }

    pub(in crate::ledger) fn note_list(&mut self, host: HostId, listed: &[Listed]) {
        let of_lease = |entry: &Listed| {
            let lease_id = entry.spec.as_ref()?.lease_id.clone()?;
            Some(ListedGuest { id: entry.id.clone(), lease_id, ends_at: entry.lease_ends_at })
        };
        let guests: Vec<_> = listed.iter().filter_map(of_lease).collect();
        if guests.is_empty() {
            self.listed.remove(&host);
        } else {
            self.listed.insert(host, guests);
        }
    }

    fn listed_guests(&self) -> impl Iterator<Item = (HostId, &ListedGuest)> {
        self.listed.iter().flat_map(|(&host, guests)| guests.iter().map(move |guest| (host, guest)))
    }
}
