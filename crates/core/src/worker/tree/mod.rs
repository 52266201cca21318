//! A zone's part in a tree of zones.
//!
//! A worker asks its children [`questions`], gathers their offers in an [`offer_batcher`], and divides a
//! build among them by [`delegation`]. It makes [`offers`] to its own parent, and exchanges orders and
//! answers as [`messages`]. It finds an instance below it by a [`search`].

mod delegation;
mod job;
mod messages;
mod offer_batcher;
mod offers;
mod own_questions;
mod questions;
mod reading;
mod search;
mod show;

use std::collections::BTreeMap;
use std::time::Duration;

pub use delegation::{Build, Choice, is_room_only_held, settlement, wait_for_hold};
pub use job::{Sender, TreeJob};
pub use messages::{answer_parent, on_answer_recorded, on_relay_recorded, orders, receive};
pub use own_questions::{ChildAnswers, Ticket};

use super::context::Context;
use super::job::{Job, JobId, Next, Proposal, State};
use super::jobs::Jobs;
use super::queries::{self, instances};
use super::reply;
use crate::api::{
    Call, Findings, GetReply, Inquiry, Show, Subject, ZoneListEntry, ZoneTree, capacity_ranges,
};
use crate::ledger::{Handed, Ledger, Op, Position, Settlement};
use crate::model::{ApiError, ErrorClass, Name, Request};
use crate::plan::ClusterView;
use crate::wire::{Extent, Listing, Lookup};
use crate::zones::{Children, Config, Silence, Summary};
use delegation::Divider;
use offer_batcher::OfferBatcher;
use own_questions::OwnQuestions;
use questions::{Answer, Asker, Questions, Scope};
use search::Search;

/// How often each child is asked for its summary.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The summary reads every host, so a busy zone makes it no more often than this.
const SUMMARY_LIFETIME: Duration = Duration::from_millis(250);

const SUMMARY_QUESTION: &[u8] = br#"{"method":"zone_summary"}"#;

#[derive(Default)]
pub struct Tree {
    children: Children,
    questions: Questions,
    offers: OfferBatcher,
    poll_due: Duration,
    /// The summary of the zone's own hosts, with the ledger's position and the time when it was made.
    own_summary: Option<(Summary, Position, Duration)>,
    own_questions: OwnQuestions,
    /// The last job to have planned a hold.
    last_holder: Option<JobId>,
}

// The children, and the questions to them.
impl Tree {
    pub fn configure(&mut self, config: &Config) {
        self.children.configure(config);
    }

    pub fn disconnect(&mut self) {
        self.questions.disconnect();
        self.own_questions.disconnect();
        self.offers = OfferBatcher::default();
        self.last_holder = None;
    }

    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub fn children(&self) -> impl Iterator<Item = (&Name, bool)> {
        self.children.names().map(|child| (child, self.children.is_live(child)))
    }

    /// A zone that has no children is spared the search.
    fn handed(&self, ledger: &Ledger) -> BTreeMap<Name, Handed> {
        if self.has_children() { ledger.handed() } else { BTreeMap::new() }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.questions.deadline().into_iter().chain(self.has_children().then_some(self.poll_due)).min()
    }

    /// Gives up on the questions that are past their deadline, and polls the children if it is time.
    pub fn run_timers(&mut self, jobs: &mut Jobs, cx: &mut Context) {
        while let Some(question) = self.questions.pop_overdue(cx.now) {
            // A relayed question has a shorter deadline, so missing it does not count against the child.
            let had_its_time = question.deadline - question.asked_at >= cx.config.zones.offer_timeout;
            if had_its_time && self.children.note_miss(&question.child, question.asked_at, cx.now) {
                tracing::warn!(
                    zone = &*question.child,
                    "a child zone does not answer, and is marked offline"
                );
            }
            self.deliver(question.child, question.asker, Err(Silence::Late), jobs);
        }
        if self.has_children() && self.poll_due <= cx.now {
            self.poll_due = cx.now + POLL_INTERVAL;
            let scope = Scope::of(&Sender::Caller, cx);
            for child in self.children.names() {
                self.questions.ask(child, SUMMARY_QUESTION, &scope, Asker::Poll, cx);
            }
        }
    }

    pub fn take_reply(&mut self, body: &[u8], jobs: &mut Jobs, now: Duration) {
        let Some((question, answer)) = self.questions.take_reply(body) else { return };
        if self.children.note_reply(&question.child, now) {
            tracing::info!(zone = &*question.child, "a child zone is back");
        }
        self.deliver(question.child, question.asker, answer, jobs);
    }

    fn deliver(&mut self, child: Name, asker: Asker, answer: Answer, jobs: &mut Jobs) {
        match asker {
            Asker::Poll => match questions::read(&answer) {
                Ok(summary) => self.children.note_summary(&child, summary),
                Err(silence) => self.children.log_fault(&child, &silence),
            },
            Asker::Own(ticket, place) => self.own_questions.note(ticket, place, answer),
            Asker::Offers(requests) => {
                offer_batcher::take_bids(&child, &requests, &answer, &mut self.children, jobs)
            }
            Asker::Job(id, place) => {
                if jobs.get_mut(id).is_some_and(|job| job.tree.note_answer(place, answer)) {
                    jobs.wake(id);
                }
            }
        }
    }

    /// Asks each child about the offers that this round of jobs has requested.
    pub fn request_offers(&mut self, cx: &mut Context) {
        self.offers.send(&mut self.questions, cx);
    }

    /// Asks every live child a job's question. The job runs again once all have answered, or are late.
    fn ask_all(&mut self, question: &[u8], job: &mut Job, cx: &mut Context) -> Next {
        let scope = Scope::of(&job.sender, cx);
        let mut asked = 0;
        for (place, child) in self.children.names().enumerate() {
            if self.children.is_live(child) {
                self.questions.ask(child, question, &scope, Asker::Job(job.id, place), cx);
                asked += 1;
            }
        }
        job.tree.await_answers(self.children.names().cloned(), asked);
        if asked == 0 { Next::Again } else { Next::Wait }
    }
}

// Builds and commands.
impl Tree {
    /// Whether a job that places instances concerns no other zone. One that is built again stays in this.
    pub fn is_local(&self, job: &Job, ledger: &Ledger) -> bool {
        let (request, _) = job.placing();
        if request.is_rebuild() && job.sender == Sender::Caller {
            return true;
        }
        !self.has_children()
            && job.sender == Sender::Caller
            && !job.tree.has_parents()
            && request.blob.is_none()
            && request.instances.iter().all(|instance| ledger.whereabouts(instance).is_none())
            && request.group.as_ref().is_none_or(|group| ledger.group_whereabouts(group).is_none())
            && ledger.outcome(job.message.key).is_none_or(|outcome| outcome.delegated.is_none())
    }

    /// Of the zones below it knows only the largest host.
    pub fn might_ever_fit(&self, request: &Request, view: ClusterView) -> bool {
        let asks_own_hosts = !self.has_children() || view.ledger().host_count() > 0;
        (asks_own_hosts && view.might_ever_fit(request)) || self.children.might_ever_fit(&request.size)
    }

    /// Divides a build between the zone's own hosts and its children.
    pub fn divide(&mut self, build: &Build, job: &mut TreeJob, cx: &mut Context) -> Choice {
        let choice = Divider { build, job, children: &self.children, offers: &mut self.offers, cx }.choose();
        if matches!(&choice, Choice::Decide(plan, delegation) if delegation.holds && !plan.picks.is_empty()) {
            self.last_holder = Some(build.job);
        }
        choice
    }

    /// Whether one of this worker's claims in flight may be a hold, which the ledger does not show yet.
    pub fn may_be_claiming_hold(&self, jobs: &Jobs) -> bool {
        self.last_holder
            .and_then(|id| jobs.get(id))
            .is_some_and(|job| matches!(job.state, State::Proposing(_)))
    }

    /// Whether a job is about an instance that a child may have.
    pub fn may_forward(&self, job: &Job, config: &Config) -> bool {
        self.has_children() && config.reroutes && search::subject(&job.message.method).is_some()
    }

    /// Takes the step of a job that should not have come to this zone, or that belongs in a child.
    pub fn intercept(&mut self, job: &mut Job, cx: &mut Context) -> Option<Next> {
        // An order is refused through the journal, like any other build.
        if let Some(veto) = job.tree.veto().filter(|_| job.sender.share().is_none()) {
            return Some(Next::Reject(veto.clone()));
        }
        if !self.may_forward(job, &cx.config.zones) {
            return None;
        }
        // The zone that has the instance checks the caller's project, which travels with the message.
        let instance = search::subject(&job.message.method)?.clone();
        let deletes = job.message.method.placing().is_some_and(|(request, _)| request.deletes);
        let lookup = Lookup { instance, project: None, is_admin: true, includes_failed: deletes };
        // A copy goes the way of the first, wherever the instance is by now.
        if let Some(first) = cx.ledger.outcome(job.message.key).filter(|it| !job.is_new || !it.has_ended()) {
            let child = first.relayed_to()?;
            if self.children.get(child).is_some() {
                return Some(messages::relay(child, job, cx));
            }
        }
        if instances::get(&lookup, cx).is_some() {
            return None;
        }
        let last_known = cx.ledger.whereabouts(&lookup.instance);
        if let Some(location) = last_known.filter(|location| location.is_under_way()) {
            return Some(messages::propose_relay(location.zone.clone(), job, cx));
        }
        let Some(answers) = job.tree.answers() else {
            return Some(self.ask_all(&search::question(&lookup), job, cx));
        };
        let child = match (Search::of(answers), last_known.map(|location| &location.zone)) {
            (Search::Found { child, .. }, _) => child,
            // It may be gone because of this very message, and only that zone has the outcome to repeat.
            (Search::Absent, Some(zone)) if !job.is_new && self.children.get(zone).is_some() => zone.clone(),
            (Search::Absent, _) => return None,
            (Search::Unanswered(children), Some(zone)) if children.contains(zone) => zone.clone(),
            (Search::Unanswered(children), _) => return Some(Next::Reject(search::unavailable(&children))),
        };
        Some(messages::propose_relay(child, job, cx))
    }
}

/// Takes the step of a build that must go up to the root, or whose hold across zones must end.
pub fn step_before_plan(job: &Job, cx: &Context) -> Option<Next> {
    let (request, _) = job.placing();
    if job.tree.has_parents()
        && !cx.ledger.is_deleted(request)
        && !cx.ledger.is_overtaken_by_evacuation(request)
    {
        return Some(messages::reschedule_above(job));
    }
    let outcome = cx.ledger.outcome(job.message.key)?;
    let mut how = settlement(outcome, job)?;
    if outcome.placed() - cx.ledger.lost_holds(outcome) < job.placing().0.min_count {
        how = Settlement::Withdraw;
    }
    let settle = Op::Settle { request: job.message.key, follows: Some(outcome.position), how };
    Some(Next::Propose(settle, Proposal::Outcome(None)))
}

// The calls that read this zone and those below it.
impl Tree {
    pub fn get(&mut self, lookup: &Lookup, job: &mut Job, cx: &mut Context) -> Next {
        let failed_here = instances::get_failed(lookup, cx);
        let server = match (instances::get(lookup, cx), job.tree.answers()) {
            (Some(server), _) => Ok(server),
            (None, _) if !cx.config.zones.reroutes => failed_here.ok_or_else(ApiError::instance_not_found),
            (None, None) => return self.ask_all(&search::question(lookup), job, cx),
            (None, Some(answers)) => match Search::of(answers) {
                Search::Found { child, server } => Ok(server.below(&child)),
                Search::Absent => failed_here.ok_or_else(ApiError::instance_not_found),
                Search::Unanswered(children) => Err(search::unavailable(&children)),
            },
        };
        reply::with(server.map(|server| GetReply { server }), job, cx)
    }

    /// Answers `show` with what this zone and those below it know.
    pub fn show(&mut self, id: &Name, job: &mut Job, cx: &mut Context) -> Next {
        let own = queries::show(id, cx);
        let is_here =
            own.as_ref().is_ok_and(|own| own.subject == Subject::Instance && own.instance_count > 0);
        if is_here || !self.has_children() || !cx.config.zones.reroutes {
            return reply::with(own, job, cx);
        }
        match job.tree.answers() {
            None => {
                let id = own.as_ref().map_or(id, |own| &own.id).clone();
                self.ask_all(&question(&Show { id }), job, cx)
            }
            Some(answers) => reply::with(show::merge(own, answers), job, cx),
        }
    }

    pub fn list(&mut self, listing: &Listing, job: &mut Job, cx: &mut Context) -> Next {
        if listing.recurses && job.tree.answers().is_none() {
            return self.ask_all(&listing.for_child(), job, cx);
        }
        let mut page = instances::list(listing, cx);
        for (child, answer) in job.tree.answers().unwrap_or_default() {
            page.add(child, questions::read(answer));
        }
        page.settle(listing.limit, |instance| cx.ledger.whereabouts(instance).map(|location| &location.zone));
        let seeks_address = listing.fixed_ip.is_some() && !listing.recurses && listing.marker.is_none();
        if seeks_address && page.servers.is_empty() {
            let reason = "no instance of this zone is known to have the address";
            return reply::with(Err::<(), _>(ApiError::new(ErrorClass::FixedIpNotFound, reason)), job, cx);
        }
        reply::with(Ok(page), job, cx)
    }

    /// Answers `zone_offers` or `select`.
    pub fn offer(&mut self, job: &mut Job, cx: &mut Context) -> Next {
        offers::answer(job, &self.children, &mut self.offers, cx)
    }

    pub fn summary(&mut self, cx: &mut Context) -> Summary {
        let position = cx.ledger.position();
        let is_fresh =
            |(_, as_of, made_at): &(_, _, _)| *as_of == position || cx.now < *made_at + SUMMARY_LIFETIME;
        let cached = self.own_summary.take().filter(is_fresh);
        let own = cached.unwrap_or_else(|| (Summary::of(cx.planner, cx.ledger), position, cx.now));
        self.children.roll_up(self.own_summary.insert(own).0.clone())
    }

    pub fn answer_survey(&mut self, extent: Extent, job: &mut Job, cx: &mut Context) -> Next {
        if extent == Extent::Capabilities {
            return reply::with(Ok(capacity_ranges(cx.view())), job, cx);
        }
        let Some(answers) = job.tree.answers() else { return self.ask_all(&question(&ZoneTree {}), job, cx) };
        if extent == Extent::Children {
            let children = reading::children(self, answers, cx);
            let entries: Vec<_> =
                (1..).zip(&children).map(|(id, child)| ZoneListEntry::new(id, child)).collect();
            return reply::with(Ok(entries), job, cx);
        }
        let mut survey = reading::survey(self, answers, cx);
        if !job.message.is_admin {
            survey.hide_problems();
        }
        reply::with(Ok(survey), job, cx)
    }

    /// Answers `status`, with the problems of the zones below.
    pub fn status(&mut self, job: &mut Job, cx: &mut Context) -> Next {
        let Some(answers) = job.tree.answers() else { return self.ask_all(&question(&ZoneTree {}), job, cx) };
        let mut status = queries::status(cx.ledger, cx.metrics, self.has_children());
        if self.has_children() {
            let survey = reading::survey(self, answers, cx);
            (status.problems, status.tree) = (survey.all_problems(), Some(survey.all_totals()));
        }
        reply::with(Ok(status), job, cx)
    }

    /// `own` gives this zone's part of the answer.
    pub fn inquire(
        &mut self,
        inquiry: &Inquiry,
        own: impl FnOnce(&Context) -> Findings,
        job: &mut Job,
        cx: &mut Context,
    ) -> Next {
        let Some(answers) = job.tree.answers() else { return self.ask_all(&question(inquiry), job, cx) };
        reply::with(Ok(reading::findings(own(cx), answers)), job, cx)
    }

    /// Puts a call to every child, for [`Self::take_answers`].
    pub fn ask_children(&mut self, call: &impl Call, is_connected: bool, cx: &mut Context) -> Ticket {
        let (ticket, scope) =
            (self.own_questions.open(self.children.names()), Scope::of(&Sender::Caller, cx));
        for (place, child) in self.children.names().enumerate() {
            if is_connected && self.children.is_live(child) {
                self.questions.ask(child, &question(call), &scope, Asker::Own(ticket, place), cx);
            } else {
                self.own_questions.note(ticket, place, Err(Silence::Offline));
            }
        }
        ticket
    }

    pub fn take_answers(&mut self, ticket: Ticket, is_out_of_time: bool) -> Option<ChildAnswers> {
        self.own_questions.take(ticket, is_out_of_time)
    }
}

fn question(call: &impl Call) -> Vec<u8> {
    serde_json::json!({"method": call.method(), "args": call, "_context_is_admin": true})
        .to_string()
        .into_bytes()
}
