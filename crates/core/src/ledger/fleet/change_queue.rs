//! The hosts that have changed, for an index to follow.

use super::HostId;

/// How much of a host changed. The larger includes the smaller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Its amounts, its guests or its liveness.
    Usage,
    /// Its profile too, or it is new.
    Profile,
}

/// Holds each host at most once, in the order of their first changes.
#[derive(Debug, Clone, Default)]
pub(crate) struct ChangeQueue {
    changes: Vec<(HostId, Change)>,
    /// By host, its last place in `changes`. A stale place does no harm, so none is ever cleared.
    places: Vec<u32>,
}

impl ChangeQueue {
    pub fn push(&mut self, host: HostId, change: Change) {
        if self.places.len() <= host.index() {
            self.places.resize(host.index() + 1, 0);
        }
        let place = &mut self.places[host.index()];
        match self.changes.get_mut(*place as usize) {
            Some((queued, largest)) if *queued == host => *largest = change.max(*largest),
            _ => {
                *place = self.changes.len() as u32;
                self.changes.push((host, change));
            }
        }
    }

    pub fn pop_newest(&mut self) -> Option<(HostId, Change)> {
        self.changes.pop()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (HostId, Change)> + '_ {
        self.changes.drain(..)
    }
}
