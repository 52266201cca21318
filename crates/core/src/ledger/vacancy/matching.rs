//! Gives each node a cell of its own.
//!
//! Nova walks every permutation of the cells. Here a node takes the first cell that leaves the later nodes a
//! matching, which gives the same answer with no going back. Only devices and networks can force a step back. They depend
//! just on the set of cells, so no set is tried twice, and none that could not hold enough of them.

use foldhash::HashSet;
use smallvec::SmallVec;

use super::Order;
use super::devices::Devices;
use crate::model::hardware::{Lack, MAX_CELLS, Misfit};

/// One bit for each cell, by its rank in the order of the search.
pub type Cells = u128;

/// Covering several kinds of device at once is a hard problem, so the search gives up after this many sets.
/// A host of 16 cells has fewer.
const MAX_SETS_TRIED: usize = 1 << 16;

pub fn ranks(cells: Cells) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(cells), |&rest| Some(rest & rest.checked_sub(1)?));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}

/// The first node that cannot have one of `among` while all before it do.
pub fn first_unmatched(fits: &[Cells], among: Cells) -> Option<usize> {
    let mut matching = Matching { fits, holders: [0; MAX_CELLS], taken: 0 };
    (0..fits.len()).find(|&node| !matching.seat(node, &mut { among }))
}

struct Matching<'a> {
    fits: &'a [Cells],
    /// The node of each cell that is taken.
    holders: [u8; MAX_CELLS],
    taken: Cells,
}

impl Matching<'_> {
    /// Finds the node one of the `unseen` cells, moving other nodes on if it must.
    fn seat(&mut self, node: usize, unseen: &mut Cells) -> bool {
        let cells = self.fits[node] & *unseen;
        *unseen &= !cells;
        let open = ranks(cells & !self.taken).next();
        let Some(cell) =
            open.or_else(|| ranks(cells).find(|&cell| self.seat(self.holders[cell].into(), unseen)))
        else {
            return false;
        };
        self.taken |= 1 << cell;
        self.holders[cell] = node as u8;
        true
    }
}

/// The lexicographically first cells of nodes that have a matching, in which any `devices` are found. They
/// include one of each set in `networks`.
pub fn first_cells(fits: &[Cells], devices: Option<&Devices>, networks: &[Cells]) -> Result<Order, Misfit> {
    let mut search =
        Search { fits, devices, networks, chosen: Order::new(), failed: HashSet::default(), misfit: None };
    if search.may_succeed(0) && search.complete(0) {
        return Ok(search.chosen);
    }
    let gave_up = Misfit::new(Lack::Time, 0, 0);
    Err(search.misfit.filter(|_| search.failed.len() < MAX_SETS_TRIED).unwrap_or(gave_up))
}

struct Search<'s, 'a> {
    fits: &'s [Cells],
    devices: Option<&'s Devices<'a>>,
    networks: &'s [Cells],
    chosen: Order,
    failed: HashSet<Cells>,
    /// Of the sets that lacked devices, the one that came closest.
    misfit: Option<Misfit>,
}

impl Search<'_, '_> {
    /// Chooses for the nodes that come after those which have the cells `taken`.
    fn complete(&mut self, taken: Cells) -> bool {
        let Some(&fitting) = self.fits.get(self.chosen.len()) else {
            return self.accept(self.devices.map_or(Ok(()), |devices| devices.take(Some(taken)).map(drop)));
        };
        let mut tried = SmallVec::<[usize; 16]>::new();
        for cell in ranks(fitting & !taken) {
            let next = taken | 1 << cell;
            if self.failed.len() >= MAX_SETS_TRIED {
                return false;
            }
            if self.failed.contains(&next) || tried.iter().any(|&other| self.are_alike(cell, other)) {
                continue;
            }
            tried.push(cell);
            self.chosen.push(cell);
            if self.may_succeed(next) && self.complete(next) {
                return true;
            }
            self.failed.insert(next);
            self.chosen.pop();
        }
        false
    }

    fn may_succeed(&mut self, taken: Cells) -> bool {
        let later = &self.fits[self.chosen.len()..];
        if first_unmatched(later, !taken).is_some() {
            return false;
        }
        let open = later.iter().fold(0, |cells, fitting| cells | fitting) & !taken;
        if self.networks.iter().any(|serving| serving & (taken | open) == 0) {
            return self.accept(Err(Misfit::new(Lack::Networks, 1, 0)));
        }
        self.accept(self.devices.map_or(Ok(()), |devices| devices.could_be_near(taken, open, later.len())))
    }

    /// Whether one cell fails wherever the other does.
    fn are_alike(&self, a: usize, b: usize) -> bool {
        self.fits[self.chosen.len()..]
            .iter()
            .chain(self.networks)
            .all(|cells| cells >> a & 1 == cells >> b & 1)
            && self.devices.is_none_or(|devices| devices.are_alike(a, b))
    }

    fn accept(&mut self, verdict: Result<(), Misfit>) -> bool {
        let Err(misfit) = verdict else { return true };
        self.misfit = self.misfit.take().into_iter().chain([misfit]).max_by_key(Misfit::closeness);
        false
    }
}
