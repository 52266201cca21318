//! A copy of the zone on which moves are made and taken back.
//!
//! Its plain numbers only narrow the search. Whether a move may be made is the move planner's word.

use std::array::from_fn;
use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use crate::ledger::fit::STANDARD;
use crate::ledger::{Guest, Host, HostId};
use crate::model::hardware::Assignment;
use crate::model::{Access, COMPUTE, InstanceSpec, Journey, Name, Request, Resources, Tie};
use crate::plan::roster::HostState;
use crate::plan::{Purpose, Sandbox};
use crate::solve::Budget;

/// Of each standard resource. RAM is first.
pub type Amounts = [i64; STANDARD.len()];

/// The room in a resource that a host does not enforce: above any limit, and safe to add to.
const UNLIMITED: i64 = 1 << 56;

/// About how many of a budget's steps it takes to ask the planner.
const STEPS_TO_PLAN: u64 = 50;

/// An instance that can move.
pub struct Movable {
    pub id: Name,
    pub spec: Arc<InstanceSpec>,
    pub size: Amounts,
    /// No rule tells two of one kind apart.
    pub kind: usize,
    pub host: usize,
}

/// A host.
pub struct TrialHost {
    /// Negative where it is over its limit.
    pub free: Amounts,
    /// The movable ones, in order, and so smallest first.
    pub guests: Vec<usize>,
    pub takes_guests: bool,
    /// It holds nothing but its movable guests.
    pub is_clearable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hop {
    pub guest: usize,
    pub from: usize,
    pub to: usize,
}

pub struct Trial<'a> {
    pub sandbox: &'a mut Sandbox,
    budget: &'a dyn Budget,
    /// By size, and then by kind.
    pub guests: Vec<Movable>,
    /// By the index of the host's id.
    pub sites: Vec<TrialHost>,
    pub left_alone: usize,
    hops: Vec<Hop>,
    /// For each of those, what its guest had on the host that it left.
    left_assignments: Vec<Option<Arc<Assignment>>>,
}

impl<'a> Trial<'a> {
    pub fn new(sandbox: &'a mut Sandbox, budget: &'a dyn Budget) -> Self {
        let (mut guests, mut sites, mut kinds) = (Vec::new(), Vec::new(), HashMap::default());
        let mut left_alone = 0;
        for (at, account) in sandbox.ledger.hosts().iter().enumerate() {
            let (host, state) = (sandbox.view().host(HostId::from_index(at)), HostState::of(account));
            let is_compute = *account.topic == *COMPUTE;
            let is_up = is_compute && matches!(state, HostState::Up | HostState::Disabled);
            let mut staying = host.num_instances();
            for guest in account.guests().iter().filter(|guest| is_up && can_move(sandbox, account, guest)) {
                let Some(spec) = guest.spec.clone() else { continue };
                // One that another's hint names is like no other.
                let is_named = !sandbox.view().view.tied(&Tie::Instance(guest.id.clone())).is_empty();
                let (likeness, next) = ((spec.clone(), is_named.then(|| guest.id.clone())), kinds.len());
                let kind = *kinds.entry(likeness).or_insert(next);
                let mut size = amounts(&spec.size);
                if account.readings.memory_excludes_huge_pages {
                    size[0] -= guest.assignment.as_ref().map_or(0, |it| it.huge_mb(spec.size.memory_mb));
                }
                guests.push(Movable { id: guest.id.clone(), spec, size, kind, host: at });
                staying -= 1;
            }
            left_alone += if is_compute { staying as usize } else { 0 };
            sites.push(TrialHost {
                free: STANDARD
                    .each_ref()
                    .map(|it| host.limit(it).map_or(UNLIMITED, |all| all - host.used(it))),
                guests: Vec::new(),
                takes_guests: is_up && state == HostState::Up,
                is_clearable: is_up
                    && staying == 0
                    && !sandbox.ledger.leases().is_booked_ahead(HostId::from_index(at)),
            });
        }
        guests.sort_unstable_by(|a, b| (a.size, a.kind, &a.id).cmp(&(b.size, b.kind, &b.id)));
        guests.iter().enumerate().for_each(|(at, guest)| sites[guest.host].guests.push(at));
        Self { sandbox, budget, guests, sites, left_alone, hops: Vec::new(), left_assignments: Vec::new() }
    }

    pub fn name(&self, host: usize) -> &Name {
        &self.sandbox.ledger.hosts()[host].name
    }

    /// The moves that stand.
    pub fn hops(&self) -> &[Hop] {
        &self.hops
    }

    /// Whether the budget has run out, after this many more steps.
    pub fn is_spent(&self, steps: usize) -> bool {
        self.budget.left(steps as u64).is_zero()
    }

    /// Whether a worker would grant the move now. Once the budget is spent, it allows none.
    pub fn allows(&mut self, guest: usize, to: usize) -> bool {
        let (guest, site) = (&self.guests[guest], &self.sites[to]);
        if guest.host == to || !site.takes_guests || !fits(guest.size, site.free) {
            return false;
        }
        let journey =
            Journey { is_live: true, destination: Some(self.name(to).clone()), ..Journey::default() };
        let request = Request {
            topic: COMPUTE.into(),
            instances: vec![guest.id.clone()],
            journey: Some(Box::new(journey)),
            ..Request::default()
        };
        // A move names only a host. Of its hypervisors, the planner may prefer another.
        !self.budget.left(STEPS_TO_PLAN).is_zero()
            && self.sandbox.plan(&request, Purpose::Move, None).picks.iter().any(|it| it.host.index() == to)
    }

    /// Makes a move that is allowed, and lets it end.
    pub fn hop(&mut self, guest: usize, to: usize) {
        let Movable { id, spec, host: from, .. } = &self.guests[guest];
        let had = self.sandbox.ledger.hosts()[*from].guest(id).and_then(|guest| guest.assignment.clone());
        let needs = spec.needs.as_ref().zip(had.as_ref()).map(|(needs, had)| needs.keeping_pages(had));
        let assignment = self.sandbox.view().assign(needs.as_ref(), HostId::from_index(to));
        self.hops.push(Hop { guest, from: *from, to });
        self.left_assignments.push(had);
        self.shift(guest, to, assignment);
    }

    /// Takes back all but the first moves.
    pub fn rewind(&mut self, kept: usize) {
        for hop in self.hops.split_off(kept).into_iter().rev() {
            let assignment = self.left_assignments.pop().expect("each move has left one");
            self.shift(hop.guest, hop.from, assignment);
        }
    }

    /// Returns to where an earlier series of moves led.
    pub fn go_to(&mut self, hops: &[Hop]) {
        let shared = hops.iter().zip(&self.hops).take_while(|(a, b)| a == b).count();
        self.rewind(shared);
        hops[shared..].iter().for_each(|hop| self.hop(hop.guest, hop.to));
    }

    /// Comes to the same end with no guest moving twice, if its first turn or its last allows that.
    pub fn straighten(&mut self) {
        let (winding, mut turns) = (self.hops.clone(), HashMap::default());
        for (at, hop) in winding.iter().enumerate() {
            turns.entry(hop.guest).or_insert([at; 2])[1] = at;
        }
        if turns.len() == winding.len() {
            return;
        }
        for end in [0, 1] {
            self.rewind(0);
            let is_valid = winding.iter().enumerate().all(|(at, &Hop { guest, .. })| {
                let to = winding[turns[&guest][1]].to;
                let is_due = at == turns[&guest][end] && to != self.guests[guest].host;
                !is_due || self.allows(guest, to).then(|| self.hop(guest, to)).is_some()
            });
            if is_valid {
                return;
            }
        }
        self.go_to(&winding);
    }

    /// Upper bounds on what is free, once none of these guests has left, then one, and so on.
    pub fn freed(&self, free: Amounts, guests: &[usize]) -> Vec<Amounts> {
        let mut freed = vec![free; guests.len() + 1];
        for resource in 0..STANDARD.len() {
            let mut sizes: Vec<i64> = guests.iter().map(|&guest| self.guests[guest].size[resource]).collect();
            sizes.sort_unstable_by_key(|&size| Reverse(size));
            let mut sum = 0;
            for (freed, size) in freed[1..].iter_mut().zip(sizes) {
                sum += size;
                freed[resource] += sum;
            }
        }
        freed
    }

    /// Looks at a host as it would be without its movable guests.
    pub fn without_guests<T>(&mut self, host: usize, look: impl FnOnce(&Sandbox) -> T) -> T {
        let (id, ledger) = (HostId::from_index(host), &mut self.sandbox.ledger);
        let lift = |&guest: &usize| ledger.trial().lift(id, &self.guests[guest].id);
        let lifted: Vec<Guest> = self.sites[host].guests.iter().map(lift).collect();
        let seen = look(self.sandbox);
        lifted.into_iter().for_each(|guest| self.sandbox.ledger.trial().set_down(id, guest));
        seen
    }

    fn shift(&mut self, guest: usize, to: usize, assignment: Option<Arc<Assignment>>) {
        let Movable { id, size, host, .. } = &mut self.guests[guest];
        let from = std::mem::replace(host, to);
        let mut lifted = self.sandbox.ledger.trial().lift(HostId::from_index(from), id);
        lifted.assignment = assignment;
        self.sandbox.ledger.trial().set_down(HostId::from_index(to), lifted);

        let source = &mut self.sites[from];
        source.free = from_fn(|at| source.free[at] + size[at]);
        source.guests.retain(|&other| other != guest);
        let destination = &mut self.sites[to];
        destination.free = less(destination.free, *size);
        destination.guests.insert(destination.guests.partition_point(|&other| other < guest), guest);
    }
}

fn can_move(sandbox: &Sandbox, host: &Host, guest: &Guest) -> bool {
    let ledger = &sandbox.ledger;
    !guest.is_building()
        && guest.fixed_device(host).is_none()
        && guest.spec.as_ref().is_some_and(|spec| spec.size.memory_mb > 0)
        && sandbox.view().companions(&guest.id, &Access::All).is_empty()
        && (guest.lease_id().is_none() || frees_its_booking(sandbox, guest))
        && !ledger.is_deleting(&guest.id)
        && sandbox.view().view.homes(&guest.id).count() == 1
}

/// Where a later run is booked, moving a lease's guest away may free nothing.
fn frees_its_booking(sandbox: &Sandbox, guest: &Guest) -> bool {
    let is_booked_ahead = |host| sandbox.ledger.leases().is_booked_ahead(host);
    !guest.is_asleep() && !sandbox.ledger.view().homes(&guest.id).any(is_booked_ahead)
}

fn amounts(size: &Resources) -> Amounts {
    STANDARD.each_ref().map(|resource| size.amount(resource))
}

pub fn less(amounts: Amounts, taken: Amounts) -> Amounts {
    from_fn(|at| amounts[at] - taken[at])
}

pub fn fits(size: Amounts, free: Amounts) -> bool {
    size.iter().zip(free).all(|(&wanted, free)| wanted <= free.max(0))
}
