//! The hosts that records name, for a calendar that must go by other numbers.

use std::sync::Arc;

use super::changes::Edit;
use super::{Calendar, Lease};
use crate::model::lease::HostNumber;

impl Lease {
    /// Every host that it names, some more than once.
    pub fn named_hosts(&self) -> impl Iterator<Item = HostNumber> {
        let lists =
            self.runs.iter().map(|run| &run.seating.hosts).chain(self.parked.iter().map(|it| &it.hosts));
        let rounds = self.runs.iter().flat_map(|run| &run.migrations).chain(self.migration_under_way());
        let moves = rounds.flat_map(|round| &round.moves);
        lists
            .flat_map(|hosts| hosts.iter())
            .chain(&self.copies)
            .copied()
            .chain(moves.flat_map(|it| [it.from, it.to]))
            .chain(self.runs.iter().flat_map(|run| &run.seating.spares).map(|&(_, host)| host))
    }

    /// None if a host has no new number.
    pub fn renumber(&mut self, mut number: impl FnMut(HostNumber) -> Option<HostNumber>) -> Option<()> {
        self.hosts_mut().try_for_each(|host| number(*host).map(|new| *host = new))?;
        self.copies.sort_unstable();
        Some(())
    }

    fn hosts_mut(&mut self) -> impl Iterator<Item = &mut HostNumber> {
        let of_runs = self.runs.iter_mut().flat_map(|run| {
            let moves = run.migrations.iter_mut().flat_map(|migration| &mut migration.moves);
            Arc::make_mut(&mut run.seating.hosts)
                .iter_mut()
                .chain(moves.flat_map(|it| [&mut it.from, &mut it.to]))
                .chain(run.seating.spares.iter_mut().map(|(_, host)| host))
        });
        let of_parked = self.parked.iter_mut().flat_map(|parked| {
            let moves = parked.moving.iter_mut().flat_map(|round| &mut round.moves);
            Arc::make_mut(&mut parked.hosts).iter_mut().chain(moves.flat_map(|it| [&mut it.from, &mut it.to]))
        });
        of_runs.chain(of_parked).chain(&mut self.copies)
    }
}

impl Calendar {
    /// The same records, without capacities. None if a host has no new number.
    pub fn renumbered(&self, mut number: impl FnMut(HostNumber) -> Option<HostNumber>) -> Option<Self> {
        let mut whole = self.whole();
        for edit in &mut whole.edits {
            match edit {
                Edit::Lease(_, Some(lease)) => Arc::make_mut(lease).renumber(&mut number)?,
                Edit::Transfer(_, Some(transfer)) => {
                    for (_, hosts) in &mut transfer.riders {
                        hosts.iter_mut().try_for_each(|host| number(*host).map(|new| *host = new))?;
                        hosts.sort_unstable();
                    }
                }
                Edit::Cache(host, _) => *host = number(*host)?,
                Edit::Lease(_, None) | Edit::Transfer(_, None) | Edit::RateHistory(..) => {}
            }
        }
        let mut calendar = Self::default();
        calendar.apply(&whole).ok().map(|()| calendar)
    }
}
