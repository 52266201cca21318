//! A server group's members, counted where they are kept. A copy would cost each placement as much as
//! the group is large.

use super::{HostId, Peers};

/// How many members of one group each host has.
#[derive(Debug, Clone, Default)]
pub struct GroupView<'a> {
    /// Those that hold room, in the ledger or in a draft. A change to one is a change to its host.
    pub(super) placed: Vec<&'a Peers>,
    /// Those that leases have booked, and those that only the request lists.
    pub others: Peers,
}

impl<'a> GroupView<'a> {
    pub fn of(peers: &'a Peers) -> Self {
        Self { placed: vec![peers], others: Peers::default() }
    }

    pub fn on(&self, host: HostId) -> i64 {
        self.tables().map(|peers| peers.on(host)).sum()
    }

    /// A draft that lifts a guest counts it negatively, so a table with entries proves nothing.
    pub fn is_empty(&self) -> bool {
        self.possible_hosts().all(|host| self.on(host) == 0)
    }

    /// Every host with a member, perhaps more than once, and perhaps some others.
    pub fn possible_hosts(&self) -> impl Iterator<Item = HostId> {
        self.tables().flat_map(Peers::hosts)
    }

    /// The length of [`Self::possible_hosts`].
    pub fn most_hosts(&self) -> usize {
        self.tables().map(Peers::host_count).sum()
    }

    pub fn to_peers(&self) -> Peers {
        let mut all = Peers::default();
        self.tables().for_each(|peers| all.add_all(peers));
        all
    }

    fn tables(&self) -> impl Iterator<Item = &Peers> {
        self.placed.iter().copied().chain([&self.others])
    }
}
