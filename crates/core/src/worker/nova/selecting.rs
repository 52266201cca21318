//! The stages of one `select_destinations`, and what it waits for between them.
//!
//! A call first guesses from the mirror, checks the few hosts that it would name, and plans among those. If that
//! fails, it asks Placement for every candidate, reads them all, and plans among those. Only then may it refuse.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::allocating::Allotment;
use super::asks::{Asker, Asks};
use super::choosing::{Guess, Offers};
use super::lane::nodes_of;
use super::mirror::{Mirror, Ticket};
use super::refusing::Doubts;
use super::rounds::{PATIENCE, Progress};
use super::shadow::Comparison;
use crate::ledger::{Position, Verdict};
use crate::model::{ApiError, ErrorClass, Name};
use crate::nova::{Answer, Ask, Call, Catalog, Demand, NetworkNeeds, Outage, Service, Settings};
use crate::plan::Plan;
use crate::worker::contention::Contention;
use crate::worker::context::Context;
use crate::worker::job::{Job, Next};

/// A call waits this long for a service that is down, and then fails with that cause.
pub const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

pub const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Each call ties up one of a conductor's threads, and a reading needs one too. With this many calls in hand, a
/// conductor that does not answer may be waiting for them.
const CALLS_THAT_MAY_STARVE: usize = 8;

/// What the last step has set going.
#[derive(Default)]
pub enum Stage {
    #[default]
    Arrived,
    /// The call is redelivered. Nova is being asked whether it still waits for the server at this place.
    Resuming(usize),
    ReadingCatalog,
    AskingNetworks,
    /// The nodes that the call names, and that recent deletes and its group say are out of date.
    ReadingNamed {
        has_read_all: bool,
    },
    Checking(Box<Guess>),
    /// It waits its turn to ask for every candidate.
    Queued(Box<Demand>),
    Asking(Box<Demand>),
    /// The candidates' nodes are being read.
    Planning(Box<Offers>, Doubts),
    /// Placement is being asked whether the claims that stand in the way of a refusal are still allocated.
    Doubting(Box<Offers>, Doubts),
    /// The offers are kept in case it loses.
    Claiming(Box<Allotment>, Box<Offers>),
    Allocating(Box<Allotment>),
    /// A server holds something already, and Placement is being asked what.
    Merging(Box<Allotment>),
    Recording(Position),
    /// Its claims are being withdrawn. It is then refused with the error, or else starts again.
    Withdrawing(Option<ApiError>),
    /// What it may hold in Placement is being read, and then given back.
    ReadingHeld(Option<ApiError>),
    Releasing(Option<ApiError>),
    /// Its refusal is on its way through the journal.
    Refusing,
    Comparing(Box<Comparison>),
}

#[derive(Default)]
pub struct Selecting {
    stage: Stage,
    waits: Waits,
    /// The verdict on what it last proposed.
    pub verdict: Option<Verdict>,
    /// Where that verdict was given.
    pub claimed_at: Position,
    pub networks: Option<NetworkNeeds>,
    /// How often it has guessed. At [`Self::MAX_GUESSES`] it asks for every candidate.
    pub guesses: u32,
    /// How often Placement has turned its allocations down.
    pub setbacks: u32,
    /// The roots of the trees on which it may hold allocations that nobody was told of.
    pub may_hold: BTreeSet<Name>,
    /// Those that it has given back. Another copy's write may yet land there.
    pub released: BTreeSet<Name>,
    /// The outcome that is its own, and no other copy's.
    pub own_outcome: Option<Position>,
    pub has_begun: bool,
    pub has_asked_fate: bool,
    /// Nova waits for none of its servers.
    pub is_abandoned: bool,
}

#[derive(Default)]
struct Waits {
    ask: Option<Ask>,
    is_asking: bool,
    answer: Option<Result<Answer, Outage>>,
    tickets: Vec<Ticket>,
    /// The cells whose last readings did not come.
    unreachable: Vec<(Name, Outage)>,
    /// It has gone on without a reading.
    is_starved: bool,
    not_before: Duration,
    wake_at: Duration,
    outage_since: Option<Duration>,
}

impl Selecting {
    pub const MAX_GUESSES: u32 = 3;

    pub fn on_verdict(&mut self, verdict: Verdict, position: Position) {
        (self.verdict, self.claimed_at) = (Some(verdict), position);
    }

    pub fn on_answer(&mut self, answer: Result<Answer, Outage>) {
        (self.waits.answer, self.waits.is_asking) = (Some(answer), false);
    }

    pub fn wake_at(&self) -> Duration {
        self.waits.wake_at
    }

    pub fn awaits_reading(&self) -> bool {
        !self.waits.tickets.is_empty()
    }

    pub fn holds_whole_answer(&self) -> bool {
        matches!(self.stage, Stage::Asking(_) | Stage::Planning(..) | Stage::Doubting(..))
    }

    /// The plan that the planner holds for it.
    pub fn into_guess(self) -> Option<Plan> {
        if let Stage::Checking(guess) = self.stage { Some(guess.plan) } else { None }
    }
}

/// One step of one call, with all that it may use.
pub struct Step<'a, 'c> {
    pub call: &'a Call,
    pub job: &'a mut Job,
    pub selecting: &'a mut Selecting,
    pub settings: &'a Settings,
    pub asks: &'a mut Asks,
    pub mirror: &'a mut Mirror,
    pub contention: &'a mut Contention,
    pub calls_in_hand: usize,
    pub may_ask_for_all: bool,
    pub cx: &'a mut Context<'c>,
}

enum Waiting {
    Over(Option<Answer>),
    Until(Duration),
    InVain(Outage),
}

impl Step<'_, '_> {
    pub fn take(mut self) -> Next {
        let answer = match self.wait() {
            Waiting::Over(answer) => answer,
            Waiting::Until(at) => {
                self.selecting.waits.wake_at = at;
                return Next::Wait;
            }
            Waiting::InVain(outage) => {
                if let Stage::Checking(guess) = std::mem::take(&mut self.selecting.stage) {
                    self.cx.planner.release(&guess.plan);
                }
                self.selecting.waits = Waits::default();
                return self.fail(outage);
            }
        };
        match (std::mem::take(&mut self.selecting.stage), answer) {
            (Stage::Arrived, _) => self.arrive(),
            (Stage::Resuming(at), Some(Answer::IsAbandoned(is_abandoned))) => self.resume(at, is_abandoned),
            (Stage::ReadingCatalog, _) => self.ask_networks(),
            (Stage::AskingNetworks, Some(Answer::Networks(networks))) => {
                self.selecting.networks = Some(networks);
                self.read_named()
            }
            (Stage::ReadingNamed { has_read_all }, _) => self.choose(has_read_all),
            (Stage::Checking(guess), Some(Answer::Candidates(candidates))) => {
                self.confirm(*guess, candidates)
            }
            (Stage::Queued(demand), _) => self.ask_for_all(demand),
            (Stage::Asking(demand), Some(Answer::Candidates(candidates))) => {
                self.read_offered(*demand, candidates)
            }
            (Stage::Planning(offers, doubts), _) => self.plan_among(offers, doubts),
            (Stage::Doubting(offers, doubts), Some(Answer::Held(held))) => {
                self.drop_unallocated(offers, doubts, &held)
            }
            (Stage::Claiming(allotment, offers), _) => self.on_claimed(allotment, offers),
            (Stage::Allocating(allotment), Some(Answer::Allocate(result))) => {
                self.on_allocated(allotment, result)
            }
            (Stage::Merging(allotment), Some(Answer::Held(held))) => self.allocate(allotment, held),
            (Stage::Recording(position), _) => self.on_recorded(position),
            (Stage::Withdrawing(then), _) => self.on_withdrawn(then),
            (Stage::ReadingHeld(then), Some(Answer::Held(held))) => self.release(then, held),
            (Stage::Releasing(then), Some(Answer::Allocate(result))) => self.on_released(then, result),
            (Stage::Refusing, _) => self.arrive(),
            (Stage::Comparing(comparison), Some(Answer::Held(held))) => self.compare(*comparison, &held),
            _ => unreachable!("each ask has an answer of its own kind"),
        }
    }

    /// Goes on to a stage, once all that has been set going has come.
    pub fn then(&mut self, stage: Stage) -> Next {
        self.selecting.stage = stage;
        Next::Again
    }

    /// Goes on to a stage, once the journal has done what `next` says.
    pub fn after(&mut self, next: Next, stage: Stage) -> Next {
        self.selecting.stage = stage;
        next
    }

    pub fn ask(&mut self, ask: Ask) {
        self.selecting.waits.ask = Some(ask);
    }

    pub fn await_readings(&mut self, tickets: Vec<Ticket>) {
        self.selecting.waits.tickets.extend(tickets);
    }

    pub fn pause(&mut self, time: Duration) {
        self.selecting.waits.not_before = self.cx.now + time;
    }

    pub fn unreachable(&self) -> &[(Name, Outage)] {
        &self.selecting.waits.unreachable
    }

    pub fn is_starved(&self) -> bool {
        self.selecting.waits.is_starved
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.mirror.catalog.get().cloned().unwrap_or_default()
    }

    /// Whether the call has waited long enough for services that are down. The first question starts the clock.
    pub fn is_out_of_patience(&mut self) -> bool {
        self.cx.now >= *self.selecting.waits.outage_since.get_or_insert(self.cx.now) + OUTAGE_PATIENCE
    }

    pub fn fail(&mut self, outage: Outage) -> Next {
        self.withdraw(Some(ApiError::new(ErrorClass::NovaException, outage.to_string())))
    }

    fn wait(&mut self) -> Waiting {
        let now = self.cx.now;
        let may_starve = self.calls_in_hand >= CALLS_THAT_MAY_STARVE && now >= self.job.arrived_at + PATIENCE;
        if may_starve && self.selecting.waits.is_asking && matches!(self.selecting.stage, Stage::Resuming(_))
        {
            // The conductor's threads may all be waiting for these calls, which shows that it wants them.
            self.asks.forget(Asker::Call(self.job.id));
            self.selecting.on_answer(Ok(Answer::IsAbandoned(false)));
        }
        if let Some(Err(outage)) = self.selecting.waits.answer.take_if(|answer| answer.is_err()) {
            let may_have_acted = outage.service == Service::Placement && outage.is_unanswered;
            if let (Stage::Allocating(allotment), true) = (&self.selecting.stage, may_have_acted) {
                self.selecting.may_hold.extend(allotment.roots());
            }
            // What may be held must be given back before anyone is told of a failure.
            let may_end = self.selecting.may_hold.is_empty() || outage.service != Service::Placement;
            if self.is_out_of_patience() && may_end {
                return Waiting::InVain(outage);
            }
            self.pause(RETRY_AFTER);
        }
        let waits = &mut self.selecting.waits;
        if now < waits.not_before {
            return Waiting::Until(waits.not_before);
        }
        if let Some(ask) = waits.ask.as_ref().filter(|_| !waits.is_asking && waits.answer.is_none()) {
            self.asks.send(ask.clone(), Some(Asker::Call(self.job.id)));
            waits.is_asking = true;
        }
        if let Some(outage) = self.strike_tickets().filter(|_| !self.selecting.waits.is_asking)
            && self.is_out_of_patience()
        {
            return Waiting::InVain(outage);
        }
        let waits = &mut self.selecting.waits;
        if waits.is_asking || !waits.tickets.is_empty() {
            return Waiting::Until(now + RETRY_AFTER);
        }
        waits.ask = None;
        Waiting::Over(waits.answer.take().and_then(Result::ok))
    }

    /// Drops the tickets that are no longer waited for. Returns the outage of the catalog, which no call can do without.
    fn strike_tickets(&mut self) -> Option<Outage> {
        let (catalog, may_starve) = (self.mirror.catalog.get(), self.calls_in_hand >= CALLS_THAT_MAY_STARVE);
        let is_starved = |cell: Option<&Name>, outage: Outage| {
            let shares = |catalog: &Arc<Catalog>| {
                cell.is_none_or(|uuid| catalog.cells.iter().any(|it| it.uuid == *uuid && it.shares_conductor))
            };
            let is_mirrored = cell.is_none_or(|cell| nodes_of(cell, self.cx.ledger).next().is_some());
            may_starve && outage.is_unanswered && is_mirrored && catalog.is_some_and(shares)
        };
        let Waits { tickets, unreachable, is_starved: has_starved, .. } = &mut self.selecting.waits;
        let mut of_catalog = None;
        tickets.retain(|&ticket| {
            let (cell, progress) = self.mirror.progress(ticket, self.cx.now);
            if progress != Progress::Pending {
                unreachable.retain(|(other, _)| Some(other) != cell);
            }
            match (progress, cell) {
                (Progress::Done, _) => return false,
                (Progress::Pending, _) => {}
                // The mirror must do, or the conductor and its calls would wait for each other.
                (Progress::Stuck(outage), cell) if is_starved(cell, outage) => {
                    *has_starved = true;
                    return false;
                }
                (Progress::Stuck(outage), None) => of_catalog = Some(outage),
                (Progress::Stuck(outage), Some(cell)) => {
                    unreachable.push((cell.clone(), outage));
                    return false;
                }
            }
            true
        });
        of_catalog
    }
}
