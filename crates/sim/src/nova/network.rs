//! Carries asks to the services and their answers back, through whatever outage there is.

use super::coverage::{Fault, Outcome};
use super::messages::number_in;
use super::trace::{Fact, Millis};
use super::world::World;
use crate::broker::SessionId;
use zonecast_core::nova::{Allocated, Answer, Ask, AskId, Outage, Service};
use zonecast_core::worker::Input;

const POLL_MS: Millis = 500;
const SLOW_MS: Millis = 10_000;
const TIMEOUT_MS: Millis = 30_000;

#[derive(Clone, Copy)]
struct Sender {
    slot: usize,
    session: SessionId,
    id: AskId,
    sent_at: Millis,
}

impl World {
    pub fn send_ask(&mut self, slot: usize, session: SessionId, id: AskId, ask: Ask) {
        let sender = Sender { slot, session, id, sent_at: self.now };
        if matches!(ask, Ask::Allocate(_) | Ask::Notify { .. }) {
            self.note(Fact::Acted);
        }
        match ask {
            Ask::Notify { .. } => {}
            Ask::Candidates { .. } | Ask::Held { .. } | Ask::Allocate(_) => {
                self.through_placement(move |world| world.reach_placement(sender, &ask));
            }
            _ => self.soon(move |world| world.reach_conductor(sender, ask)),
        }
    }

    fn through_placement(&mut self, action: impl FnOnce(&mut Self) + 'static) {
        if self.is_under(Fault::PlacementSlow, 0) { self.within(3000, action) } else { self.soon(action) }
    }

    fn reach_placement(&mut self, sender: Sender, ask: &Ask) {
        if self.is_under(Fault::PlacementDown, 0) {
            let is_unanswered = self.spells.are_silent;
            return self.fail_ask(sender, Outage { service: Service::Placement, is_unanswered });
        }
        let is_write = matches!(ask, Ask::Allocate(_));
        if is_write && self.is_under(Fault::PlacementConflict, 0) && self.one_in(2) {
            return self.answer(sender, Ok(Answer::Allocate(Allocated::Conflict)));
        }
        let answer = self.services.answer(ask, &mut self.cloud).expect("Placement answers");
        match (ask, &answer) {
            (Ask::Allocate(consumers), Answer::Allocate(Allocated::Done)) => {
                let servers = consumers.keys().map(|server| number_in(server)).collect();
                self.note(Fact::Wrote { servers, is_stray: !self.broker.is_connected(sender.session) });
                self.note_state();
                if consumers.values().any(|consumer| consumer.allocations.is_empty()) {
                    self.count(Outcome::Released);
                }
            }
            (_, Answer::Allocate(Allocated::NoRoom)) => self.count(Outcome::NoRoom),
            (_, Answer::Allocate(Allocated::Conflict)) => self.count(Outcome::Conflict),
            (Ask::Candidates { only: Some(_), .. }, _) => self.count(Outcome::Checked),
            (Ask::Candidates { query, .. }, _) if query.amount("MEMORY_MB") > Some(1) => {
                self.count(Outcome::AskedForAll);
            }
            _ => {}
        }
        self.log_ask(sender, ask);
        if is_write && self.is_under(Fault::LostAnswer, 0) && self.one_in(2) {
            return self.fail_ask(sender, Outage { service: Service::Placement, is_unanswered: true });
        }
        self.through_placement(move |world| world.answer(sender, Ok(answer)));
    }

    fn reach_conductor(&mut self, sender: Sender, ask: Ask) {
        let cell = match &ask {
            Ask::Servers { cell, .. } | Ask::Nodes { cell, .. } => Some(number_in(cell)),
            _ => None,
        };
        let is_top = cell.is_none() || (cell == Some(0) && self.cloud.shares_conductor);
        let is_down = match cell {
            Some(cell) if !is_top => self.is_under(Fault::CellDown, cell),
            _ => self.is_under(Fault::ConductorDown, 0),
        };
        if is_down && !self.spells.are_silent {
            let service = if is_top { Service::Conductor } else { Service::Broker };
            return self.fail_ask(sender, Outage { service, is_unanswered: false });
        }
        if is_down || (is_top && self.conductor.is_starved()) {
            return self.keep_waiting(sender, ask);
        }
        self.log_ask(sender, &ask);
        if let Ask::Nodes { cell, only } = ask {
            let earlier = self.cloud.clone();
            return self.soon(move |world| {
                let nodes = world.services.nodes(&cell, only.as_deref(), &earlier, &world.cloud);
                world.soon(move |world| world.answer(sender, Ok(Answer::Nodes(nodes))));
            });
        }
        let answer = self.services.answer(&ask, &mut self.cloud).expect("a conductor answers");
        if matches!(answer, Answer::IsAbandoned(true)) {
            self.count(Outcome::Abandoned);
        }
        self.soon(move |world| world.answer(sender, Ok(answer)));
    }

    fn keep_waiting(&mut self, sender: Sender, ask: Ask) {
        self.disturb(POLL_MS);
        let waited = self.now - sender.sent_at;
        if waited >= TIMEOUT_MS {
            return self.fail_ask(sender, Outage { service: Service::Conductor, is_unanswered: true });
        }
        // A worker's clock runs from the start of a reading, which may have had an ask before this one.
        if waited + 2 * POLL_MS >= SLOW_MS {
            self.note(Fact::Outage { service: "a conductor", is_unanswered: true });
        }
        self.after(POLL_MS, move |world| world.reach_conductor(sender, ask));
    }

    fn fail_ask(&mut self, sender: Sender, outage: Outage) {
        let service = match outage.service {
            Service::Placement => "Placement",
            Service::Broker => "a cell's broker",
            _ => "a conductor",
        };
        let delay = if outage.is_unanswered { self.rng.u64(..4000) } else { 1 };
        self.disturb(delay);
        self.after(delay, move |world| {
            world.note(Fact::Outage { service, is_unanswered: outage.is_unanswered });
            world.answer(sender, Err(outage));
        });
    }

    fn answer(&mut self, Sender { session, id, .. }: Sender, answer: Result<Answer, Outage>) {
        if let Some(process) = self.process_of(session) {
            process.inbox.push_back(Input::Answer { id, answer: Box::new(answer) });
        }
    }

    fn log_ask(&mut self, sender: Sender, ask: &Ask) {
        let numbers = |names: &[_]| {
            Vec::from_iter(names.iter().map(|name: &zonecast_core::model::Name| number_in(name)))
        };
        let what = match ask {
            Ask::Servers { ids, .. } => format!("the rows of {:?}", numbers(ids)),
            Ask::Nodes { cell, only } => {
                format!("nodes {:?} of cell {}", only.as_deref().map(numbers), number_in(cell))
            }
            Ask::Candidates { only, .. } => format!("candidates on {:?}", only.as_deref().map(numbers)),
            Ask::Held { servers, .. } => format!("what {:?} hold", numbers(servers)),
            Ask::Allocate(consumers) => {
                format!("to write for {:?}", numbers(&Vec::from_iter(consumers.keys().cloned())))
            }
            other => format!("{other:?}"),
        };
        self.note(Fact::Log(format!("worker {} has asked {what}", sender.slot)));
    }
}
