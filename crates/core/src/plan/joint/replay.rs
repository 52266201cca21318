//! Turns a solver's suggestions into ordinary plans, under the ordinary rules.

use super::{Aim, Seat};
use crate::ledger::{HostId, Ledger};
use crate::model::{Name, Request};
use crate::plan::context::Context;
use crate::plan::no_pick::NoPick;
use crate::plan::tally::Tally;
use crate::plan::{Candidate, ClusterView, Pick, Plan, Planner, Purpose};

/// A plan for each request, with its place in the batch. Each counts those before it.
pub struct Replay {
    /// Those that are whole, on their seats.
    pub seated: Vec<(usize, Plan)>,
    /// The others, for which every host was searched.
    pub rest: Vec<(usize, Plan)>,
}

impl Replay {
    pub fn plans(&self) -> impl Iterator<Item = &(usize, Plan)> {
        self.seated.iter().chain(&self.rest)
    }
}

impl Planner {
    /// Leaves everything as it was.
    pub(super) fn replay(
        &mut self,
        ledger: &Ledger,
        requests: &[&Request],
        seats: &[Vec<Seat>],
        aim: Aim,
    ) -> Replay {
        let (mut seated, mut short) = (Vec::new(), Vec::new());
        let mut waiting: Vec<usize> = (0..requests.len()).collect();
        // A request may have to follow a later one that its hint names, so failures get a second turn.
        for _ in 0..2 {
            waiting.retain(|&at| {
                let plan = self.plan_seated(ledger, requests[at], &seats[at], false);
                let is_short = plan.shortfall.is_some();
                if !is_short {
                    self.hold(ledger, &plan);
                    seated.push((at, plan));
                }
                is_short
            });
        }
        // A worker plans what is not whole like any other request, so there it keeps no seats.
        let kept = |at: usize| if aim == Aim::Most { &seats[at][..] } else { &[] };
        for at in waiting {
            let part = self.plan_seated(ledger, requests[at], kept(at), false);
            self.hold(ledger, &part);
            short.push((at, part));
        }
        for (at, plan) in &mut short {
            self.release(plan);
            *plan = self.plan_seated(ledger, requests[*at], kept(*at), true);
            self.hold(ledger, plan);
        }
        let replay = Replay { seated, rest: short };
        replay.plans().for_each(|(_, plan)| self.release(plan));
        replay
    }

    /// Gives the instances those seats that will do, and the rest the best hosts if it `searches`.
    fn plan_seated(&mut self, ledger: &Ledger, request: &Request, seats: &[Seat], searches: bool) -> Plan {
        let request = &*self.view(ledger).with_defaults(request);
        let mut seats = seats.iter();
        self.plan_by(ledger, request, Purpose::Build, |planner, id, taken| {
            match seats.find_map(|seat| planner.view(ledger).take_seat(request, id, taken, seat)) {
                Some(pick) => Ok(pick),
                None if searches => planner.pick(ledger, request, id, taken, None),
                None => Err(NoPick::NoSeat),
            }
        })
    }
}

impl ClusterView<'_> {
    fn take_seat(self, request: &Request, id: &Name, taken: &[HostId], seat: &Seat) -> Option<Pick> {
        // A new epoch may have numbered the hosts afresh during the solve.
        self.ledger().hosts().get(seat.host.index()).filter(|host| host.topic == request.topic)?;
        let context = Context::new(self, request, id, taken, None);
        context.filter([seat.host].into_iter(), &mut Tally::default()).pop()?;
        Some(context.pick(id, Candidate { host: seat.host, weight: seat.weight }, seat.choice))
    }
}
