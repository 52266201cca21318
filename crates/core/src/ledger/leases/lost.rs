//! Guests that their hosts list as a lease's, and that no lease of this ledger has started.
//!
//! They may be all that is left of a lease that was lost with the journal.

use serde::{Deserialize, Serialize};

use super::Leases;
use crate::ledger::{Host, HostId};
use crate::model::lease::Seconds;
use crate::model::{Listed, Name};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AdoptedGuest {
    pub id: Name,
    pub lease_id: Name,
    /// When its host was last told that the lease ends.
    pub ends_at: Option<Seconds>,
}

impl Leases {
    /// The guests, as their hosts last listed them, of the leases of which there is no record.
    pub fn guests_of_lost_leases(&self) -> impl Iterator<Item = (HostId, &AdoptedGuest)> {
        let all =
            self.adopted.iter().flat_map(|(&host, guests)| guests.iter().map(move |guest| (host, guest)));
        all.filter(|(_, guest)| self.get(&guest.lease_id).is_none())
    }

    /// Whether the leader has anything to watch.
    pub fn need_watching(&self) -> bool {
        !self.calendar.is_empty() || !self.adopted.is_empty()
    }

    /// Follows a host's list, once its guests have been brought into line with that.
    pub(in crate::ledger) fn note_list(&mut self, id: HostId, host: &Host, listed: &[Listed]) {
        let adopted = |entry: &Listed| {
            let lease_id = entry.details.as_ref()?.lease_id.as_ref()?;
            host.guest(&entry.id).filter(|guest| guest.claim.is_none())?;
            Some(AdoptedGuest {
                id: entry.id.clone(),
                lease_id: lease_id.clone(),
                ends_at: entry.lease_ends_at,
            })
        };
        let guests: Vec<_> = listed.iter().filter_map(adopted).collect();
        if guests.is_empty() {
            self.adopted.remove(&id);
        } else {
            self.adopted.insert(id, guests);
        }
    }
}
