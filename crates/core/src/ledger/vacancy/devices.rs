//! Takes a guest's devices from a host's pools, near the guest's cells where a policy wants that.

use smallvec::SmallVec;

use super::Vacancy;
use super::matching::{Cells, ranks};
use crate::model::hardware::{DeviceKind, DeviceRequest, Lack, Misfit, NumaPolicy};

/// The pools that have something free for one of the requests.
pub struct Devices<'a> {
    requests: &'a [DeviceRequest],
    sources: SmallVec<[Source<'a>; 8]>,
    /// For each cell, those on its socket. It is empty if no request asks, or if any cell has no socket.
    sockets: SmallVec<[Cells; 8]>,
}

struct Source<'a> {
    pool: usize,
    kind: &'a DeviceKind,
    free: i64,
    /// One bit for each request that it would serve.
    serves: u64,
    /// Its cell, if it has one that the host reports.
    cell: Cells,
}

/// Where a request may look.
#[derive(Clone, Copy)]
struct Reach {
    cells: Cells,
    /// Also among the pools that are in no cell.
    has_unplaced: bool,
}

impl Source<'_> {
    fn is_within(&self, reach: Reach) -> bool {
        self.cell & reach.cells != 0 || (reach.has_unplaced && self.kind.numa_node.is_none())
    }
}

fn bit_of(request: usize) -> u64 {
    1_u64.checked_shl(request as u32).unwrap_or(0)
}

impl<'a> Devices<'a> {
    /// `order` ranks the host's cells.
    pub fn new(vacancy: &'a Vacancy, requests: &'a [DeviceRequest], order: &[usize]) -> Self {
        let cells = vacancy.topology.cells();
        let those = |is_in: &dyn Fn(usize) -> bool| {
            order.iter().enumerate().fold(0, |all, (rank, &at)| all | Cells::from(is_in(at)) << rank)
        };
        let mut sources = SmallVec::new();
        for (pool, kind) in vacancy.topology.pools().iter().map(|pool| &pool.kind).enumerate() {
            let served = requests.iter().zip(0..u64::BITS).filter(|(request, _)| request.accepts(kind));
            let (serves, free) = (served.fold(0, |all, (_, at)| all | 1 << at), vacancy.free_devices(pool));
            if serves != 0 && free > 0 {
                let cell = those(&|at| Some(cells[at].id) == kind.numa_node);
                sources.push(Source { pool, kind, free, serves, cell });
            }
        }
        let minds_sockets = requests.iter().any(|request| request.numa_policy == NumaPolicy::Socket)
            && cells.iter().all(|cell| cell.socket.is_some());
        let on_socket = |&own: &usize| those(&|at| cells[at].socket == cells[own].socket);
        let sockets = if minds_sockets { order.iter().map(on_socket).collect() } else { SmallVec::new() };
        Self { requests, sources, sockets }
    }

    /// How many devices to take of which pools, for a guest whose nodes are in these `cells`, if it has nodes.
    pub fn take(&self, cells: Option<Cells>) -> Result<SmallVec<[(usize, i64); 4]>, Misfit> {
        let mut left: SmallVec<[i64; 8]> = self.sources.iter().map(|source| source.free).collect();
        let mut taken = SmallVec::<[(usize, i64); 4]>::new();
        for (number, request) in self.requests.iter().enumerate() {
            let mut wanted = i64::from(request.count);
            for at in self.allowed(number, cells, &left)? {
                let (source, count) = (&self.sources[at], wanted.min(left[at]));
                if count == 0 {
                    continue;
                }
                (wanted, left[at]) = (wanted - count, left[at] - count);
                match taken.iter_mut().find(|(pool, _)| *pool == source.pool) {
                    Some((_, earlier)) => *earlier += count,
                    None => taken.push((source.pool, count)),
                }
                let rivals =
                    self.sources.iter().zip(&mut left).filter(|(other, _)| other.kind.excludes(source.kind));
                rivals.for_each(|(_, left)| *left = 0);
            }
        }
        Ok(taken)
    }

    /// The sources that a request is to drain, in order. They hold enough.
    fn allowed(
        &self,
        number: usize,
        cells: Option<Cells>,
        left: &[i64],
    ) -> Result<SmallVec<[usize; 8]>, Misfit> {
        let request = &self.requests[number];
        let (wanted, free) =
            (i64::from(request.count), |sources: &[usize]| sources.iter().map(|&at| left[at]).sum());
        let mut all: SmallVec<[usize; 8]> = self.serving(number).map(|(at, _)| at).collect();
        if free(&all) < wanted {
            return Err(Misfit::new(Lack::Devices(request.alias.clone()), wanted, free(&all)));
        }
        let Some(cells) = cells else { return Ok(all) };
        let wider = self.reach(request, cells);
        let mut most_free = 0;
        for reach in [Reach { cells, has_unplaced: false }, wider] {
            let near: SmallVec<_> =
                all.iter().copied().filter(|&at| self.sources[at].is_within(reach)).collect();
            most_free = free(&near);
            if most_free >= wanted {
                return Ok(near);
            }
        }
        if request.numa_policy != NumaPolicy::Preferred {
            return Err(Misfit::new(Lack::NearDevices(request.alias.clone()), wanted, most_free));
        }
        all.sort_by_key(|&at| !self.sources[at].is_within(wider));
        Ok(all)
    }

    /// Fails if no `more` of the `open` cells could bring a guest that has the cells `taken` near enough devices.
    pub fn could_be_near(&self, taken: Cells, open: Cells, more: usize) -> Result<(), Misfit> {
        let is_bound = |&number: &usize| self.requests[number].numa_policy != NumaPolicy::Preferred;
        let bound: SmallVec<[usize; 8]> = (0..self.requests.len()).filter(is_bound).collect();
        // Requests that could each be served may yet want more than there is together.
        let mut groups = bound.chunks(1).chain((bound.len() > 1).then_some(&bound[..]));
        groups.try_for_each(|numbers| self.could_serve(numbers, taken, open, more))
    }

    fn could_serve(&self, numbers: &[usize], taken: Cells, open: Cells, more: usize) -> Result<(), Misfit> {
        let requests = || numbers.iter().map(|&number| &self.requests[number]);
        let reach = |cells| {
            let reaches = requests().map(|request| self.reach(request, cells));
            reaches.fold(Reach { cells, has_unplaced: false }, |a, b| Reach {
                cells: a.cells | b.cells,
                has_unplaced: a.has_unplaced || b.has_unplaced,
            })
        };
        let bits = numbers.iter().fold(0, |bits, &number| bits | bit_of(number));
        let within = |reach| -> i64 {
            let serving = self.sources.iter().filter(|it| it.serves & bits != 0);
            serving.filter(|it| it.is_within(reach)).map(|it| it.free).sum()
        };
        let (wanted, near) = (requests().map(|request| i64::from(request.count)).sum(), within(reach(taken)));
        if near >= wanted {
            return Ok(());
        }
        let (mut counted, mut gains) = (reach(taken).cells, SmallVec::<[i64; 16]>::new());
        for cell in ranks(open) {
            let cells = reach(1 << cell).cells & !counted;
            counted |= cells;
            gains.push(within(Reach { cells, has_unplaced: false }));
        }
        gains.sort_unstable();
        let most = near + gains.iter().rev().take(more).sum::<i64>();
        if most >= wanted {
            return Ok(());
        }
        let mut aliases: SmallVec<[&str; 4]> = requests().map(|request| &*request.alias).collect();
        aliases.dedup();
        Err(Misfit::new(Lack::NearDevices(aliases.join(" and ").into()), wanted, most))
    }

    /// Whether a guest finds the same devices from either cell.
    pub fn are_alike(&self, a: usize, b: usize) -> bool {
        self.sockets.get(a) == self.sockets.get(b)
            && self.sources.iter().all(|it| it.cell & (1 << a | 1 << b) == 0)
    }

    fn serving(&self, number: usize) -> impl Iterator<Item = (usize, &Source<'a>)> {
        self.sources.iter().enumerate().filter(move |(_, source)| source.serves & bit_of(number) != 0)
    }

    /// How far a request's policy lets it look, short of everywhere.
    fn reach(&self, request: &DeviceRequest, cells: Cells) -> Reach {
        match request.numa_policy {
            NumaPolicy::Required => Reach { cells, has_unplaced: false },
            NumaPolicy::Legacy | NumaPolicy::Preferred => Reach { cells, has_unplaced: true },
            NumaPolicy::Socket => {
                let sockets = ranks(cells).filter_map(|cell| self.sockets.get(cell));
                Reach { cells: sockets.fold(cells, |all, socket| all | socket), has_unplaced: false }
            }
        }
    }
}
