//! The leader's watch on moves. It calls off those that cannot go on, and asks the host that can tell how
//! each of the others has ended.

use std::collections::BTreeMap;

use super::Destination;
use super::context::Context;
use super::journal::Waiter;
use super::node_calls::arrival_notice;
use crate::ledger::{Host, Ledger, Move, MoveState, MoveStep, Op, Position, Tick};
use crate::model::{COMPUTE, Failure, FailureClass, Name};
use crate::wire::Place;
use crate::wire::node::{Arrival, Notice};

/// Nothing waits for the broker's confirm of a question, so it is repeated until the move goes on.
const REPEAT_TICKS: Tick = 10;

#[derive(Debug, Default)]
pub struct MoveWatch {
    looked_at: Option<Tick>,
    /// When this session last acted on each move, and in which state.
    acted: BTreeMap<(Position, Name), (MoveState, Tick)>,
}

enum Action<'a> {
    Record(MoveStep),
    /// Casts each notice with its position.
    Ask(&'a Host, Vec<(Position, Notice)>),
}

impl MoveWatch {
    pub fn run(&mut self, cx: &mut Context) {
        let (ledger, tick) = (cx.ledger, cx.ledger.tick());
        if cx.is_draining || self.looked_at.replace(tick) == Some(tick) {
            return;
        }
        self.acted.retain(|_, (_, at)| tick.saturating_sub(*at) < REPEAT_TICKS);
        for (instance, it) in ledger.moves().all() {
            let key = (it.position, instance.clone());
            if self.acted.get(&key).is_some_and(|(state, _)| *state == it.state) {
                continue;
            }
            match (Watched { ledger, instance, it }).action() {
                None => continue,
                Some(Action::Record(step)) => {
                    let op = Op::Move { instance: instance.clone(), position: it.position, step };
                    cx.journal.append(&op, Waiter::Nobody);
                }
                Some(Action::Ask(host, notices)) => {
                    for (position, notice) in notices {
                        let to = Destination::Host { topic: COMPUTE.into(), host: host.name.clone() };
                        cx.outbox.publish(to, notice.cast_at(Place::at(position)), None);
                    }
                }
            }
            self.acted.insert(key, (it.state, tick));
        }
    }
}

struct Watched<'a> {
    ledger: &'a Ledger,
    instance: &'a Name,
    it: &'a Move,
}

impl<'a> Watched<'a> {
    fn action(&self) -> Option<Action<'a>> {
        let (rules, it) = (self.ledger.rules(), self.it);
        let source = it.source.as_ref().and_then(|name| self.ledger.compute_host(name));
        let destination = self.ledger.compute_host(&it.destination);
        let can_stop = self.ledger.can_stop(it);
        let cancel = |words| Some(Action::Record(MoveStep::Cancel { failure: overdue(words) }));
        let is_deleted_there = destination.is_some_and(|host| {
            host.profile.confirms_moves
                && host.guest(self.instance).is_some_and(|guest| host.is_deleting(guest))
        });
        match it.state {
            // The guest may have come after the delete, from a source that did not live to say so.
            MoveState::Resizing | MoveState::Done if is_deleted_there && !it.is_in_place() => ask(
                destination?,
                Vec::from_iter(arrival_notice(
                    self.ledger,
                    self.instance,
                    &it.destination,
                    Arrival::default(),
                )),
            ),
            MoveState::Departed if is_deleted_there && can_stop => self.find(destination?, 0),
            MoveState::Requested if self.is_away(source) => {
                cancel("its host went down before the move began")
            }
            MoveState::Requested if self.is_away(destination) => {
                cancel("its destination went down before the move began")
            }
            MoveState::Requested if self.age() > rules.settle_time => {
                cancel("the hosts did not begin the move within settle_time")
            }
            MoveState::Sending if !can_stop => self.is_idle_after(source?, rules.move_timeout).then(|| {
                Action::Record(MoveStep::Stay {
                    failure: overdue("its host did not move it within move_timeout"),
                })
            }),
            // An agent that only restarts must not cost the move.
            MoveState::Sending if self.is_away(destination) && destination.is_none_or(|host| host.silent) => {
                cancel("its destination stopped reporting")
            }
            MoveState::Sending if self.age() > rules.move_timeout => {
                cancel("it took longer than move_timeout")
            }
            MoveState::Sending if self.is_idle_after(source?, rules.settle_time) => {
                cancel("its host is not sending it")
            }
            MoveState::Cancelling | MoveState::DestinationDown => {
                let is_destination_down = it.state == MoveState::DestinationDown;
                let instance_uuid = self.instance.clone();
                ask(source?, vec![(it.position, Notice::StopMove { instance_uuid, is_destination_down })])
            }
            MoveState::SourceDown => self.find(destination?, 0),
            // Only a source that confirms moves is known to list a guest until all of it has been sent.
            MoveState::Departed if can_stop => self.find(destination?, rules.settle_time),
            MoveState::Departed => self.find(destination?, rules.move_timeout),
            MoveState::Resizing if source.is_some_and(|host| host.silent) => self.find(destination?, 0),
            MoveState::Resizing => self.find(destination?, rules.settle_time),
            MoveState::Requested | MoveState::Sending | MoveState::Done | MoveState::Failed => None,
        }
    }

    /// After `wait`, asks the destination whether it has the guest. One that cannot be asked has until
    /// `settle_time` to list it.
    fn find(&self, destination: &'a Host, wait: Tick) -> Option<Action<'a>> {
        if self.age() < wait {
            return None;
        }
        if destination.profile.confirms_moves {
            let (instance_uuid, is_one_way) = (self.instance.clone(), self.it.is_one_way());
            let find = (self.it.position, Notice::FindInstance { instance_uuid, is_one_way });
            return ask(destination, self.repeated_arrival().into_iter().chain([find]).collect());
        }
        let wait = wait.max(self.ledger.rules().settle_time);
        (destination.lists_instances && self.has_reported_after(destination, wait))
            .then_some(Action::Record(MoveStep::Miss))
    }

    /// A destination that has missed its source's word would neither resize the guest nor start it.
    fn repeated_arrival(&self) -> Option<(Position, Notice)> {
        if self.it.state != MoveState::Resizing {
            return None;
        }
        // A guest that cannot keep its old size is resized even if its source never says whether it ran.
        let start = self.it.resize.as_ref()?.start.or(self.it.is_one_way().then_some(false))?;
        let arrival = Arrival { resize: true, start, ..Arrival::default() };
        arrival_notice(self.ledger, self.instance, &self.it.destination, arrival)
    }

    fn age(&self) -> Tick {
        self.ledger.tick().saturating_sub(self.it.since)
    }

    fn has_reported_after(&self, host: &Host, wait: Tick) -> bool {
        !is_down(host) && host.heard_at().saturating_sub(self.it.since) > wait
    }

    /// Whether a host has had this long, and then reported that it has no operation under way.
    fn is_idle_after(&self, host: &Host, wait: Tick) -> bool {
        self.has_reported_after(host, wait) && host.readings.num_io_ops == 0
    }

    fn is_away(&self, host: Option<&Host>) -> bool {
        host.is_none_or(|host| is_down(host) && !self.ledger.awaits_report(host))
    }
}

/// Questions must not pile up in the queue of a host that is down.
fn ask(host: &Host, notices: Vec<(Position, Notice)>) -> Option<Action<'_>> {
    (!is_down(host)).then_some(Action::Ask(host, notices))
}

fn is_down(host: &Host) -> bool {
    host.silent || host.profile.forced_down
}

fn overdue(words: &str) -> Failure {
    Failure::new(FailureClass::HostUnreachable, words)
}
