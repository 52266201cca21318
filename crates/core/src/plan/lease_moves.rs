//! What differs when the instance that moves is a lease's: it needs room only for as long as it is booked.

use foldhash::HashMap;

use super::Planner;
use super::resizes::changes_flavor;
use crate::ledger::{Change, HostId, Ledger};
use crate::model::{ApiError, ErrorClass, Journey, Name, Request, Resources};

/// The request by which a lease's instance may move. Its booking is for one size, so it keeps that.
pub(super) fn within_lease(
    request: &Request,
    journey: &Journey,
    ledger: &Ledger,
) -> Result<Option<Request>, ApiError> {
    let id = &request.instances[0];
    let Some(lease_id) = ledger.lease_of(id) else { return Ok(None) };
    let guest = ledger.home_in_lease(id, lease_id).and_then(|home| ledger.host(home).guest(id));
    let refuse = |reason| Err(ApiError::new(ErrorClass::MigrationError, reason));
    if guest.is_some_and(|guest| changes_flavor(request, guest)) {
        return refuse("the instance is a lease's, and keeps the size that was booked");
    }
    if !ledger.may_move_in_lease(lease_id, id) {
        return refuse("its lease has suspended it, or has ended; it can move while the lease runs");
    }
    Ok(Some(Request {
        journey: Some(Journey { has_size: false, ..journey.clone() }.into()),
        ..request.clone()
    }))
}

impl Planner {
    /// Lets `plan` see only what is reserved while the lease runs, if all that moves is one lease's.
    pub(super) fn during_lease<T>(
        &mut self,
        ledger: &Ledger,
        request: &Request,
        journey: &Journey,
        plan: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let id = &request.instances[0];
        let is_shared =
            |lease_id: &_| journey.companions.iter().all(|it| ledger.lease_of(it) == Some(*lease_id));
        self.beside_bookings(ledger, ledger.lease_of(id).filter(is_shared), id, plan)
    }

    /// Lets `plan` see only what is reserved while an instance of this lease runs, if it is one's.
    pub(super) fn beside_bookings<T>(
        &mut self,
        ledger: &Ledger,
        lease_id: Option<&Name>,
        id: &Name,
        plan: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let Some(lease_id) = lease_id else { return plan(self) };
        self.set_peaks(ledger.leases().peaks_beside(lease_id, id, ledger.leases().reserved_hosts()));
        let planned = plan(self);
        self.set_peaks(HashMap::default());
        planned
    }

    fn set_peaks(&mut self, peaks: HashMap<HostId, Resources>) {
        let mut hosts: Vec<_> = self.draft.peaks.keys().chain(peaks.keys()).copied().collect();
        hosts.sort_unstable();
        hosts.into_iter().for_each(|host| self.stale.push(host, Change::Usage));
        self.draft.peaks = peaks;
    }
}
