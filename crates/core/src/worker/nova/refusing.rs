//! The stages of a call that stand between a plan that falls short and a refusal.

use std::collections::BTreeSet;
use std::time::Duration;

use super::choosing::{BRIEFLY, Choice, Offers, mirrored};
use super::lane::{claims_on, is_allocated};
use super::selecting::{RETRY_AFTER, Stage, Step};
use crate::ledger::{ClaimRef, Delegation, Host, HostId, Op};
use crate::model::{ApiError, Request, plain_id};
use crate::nova::{Ask, Held};
use crate::plan::Plan;
use crate::worker::job::{Next, Proposal};
use crate::worker::journal::Waiter;
use crate::worker::schedule;

/// How long a refusal waits for the plans and claims that may yet go elsewhere.
const WAIT_FOR_TENTATIVE: Duration = Duration::from_secs(5);

/// How long it waits for a node to say whether its figures count a server.
const WAIT_FOR_LANDING: Duration = Duration::from_secs(30);

/// Each is looked up by itself.
const MAX_CLAIMS_DOUBTED: usize = 256;

#[derive(Default)]
pub struct Doubts {
    since: Option<Duration>,
    /// The claims that Placement was asked about, once it has been.
    asked_about: Option<Vec<ClaimRef>>,
}

impl Step<'_, '_> {
    /// Refuses once nothing that stands in the way may be out of date.
    pub fn doubt_refusal(&mut self, choice: Choice, offers: Box<Offers>, mut doubts: Doubts) -> Next {
        // Its own earlier allocations may be what stands in the way.
        if !self.selecting.may_hold.is_empty() {
            return self.read_held(None);
        }
        let (ledger, cells) = (self.cx.ledger, &offers.demand.narrowing.cells);
        let waited = self.cx.now - *doubts.since.get_or_insert(self.cx.now);
        if offers.candidates.is_empty() || self.settings.is_shadow {
            return self.refuse_as_planned(choice, &offers);
        }
        if let Some(&(_, outage)) = self.unreachable().iter().find(|(cell, _)| cells.contains(cell)) {
            if self.is_out_of_patience() {
                return self.fail(outage);
            }
            self.pause(RETRY_AFTER);
            return self.then(Stage::Queued(Box::new(offers.demand)));
        }
        let nodes = self.nodes_with_claims(&offers);
        let claims = || nodes.iter().flat_map(|&node| claims_on(node, ledger));
        // A claim may end only if its node can be read, since the figures must count the server in its place.
        if doubts.asked_about.is_none() && !nodes.is_empty() && !self.is_starved() {
            let allocated = claims().filter(|guest| is_allocated(guest, ledger)).take(MAX_CLAIMS_DOUBTED);
            let refs = allocated.map(|it| ClaimRef {
                instance: it.id.clone(),
                position: it.claim.map(|claim| claim.position),
            });
            let asked_about = doubts.asked_about.insert(refs.collect());
            let servers = asked_about.iter().map(|claim| plain_id(&claim.instance).into()).collect();
            self.ask(Ask::Held { servers, without: Vec::new() });
            return self.then(Stage::Doubting(offers, doubts));
        }
        let is_landing = claims().any(|guest| guest.status.is_some()) && waited < WAIT_FOR_LANDING;
        let is_tentative = self.cx.planner.is_holding() || claims().any(|guest| !is_allocated(guest, ledger));
        let may_clear = is_landing || (is_tentative && waited < WAIT_FOR_TENTATIVE);
        if !may_clear {
            return self.refuse_as_planned(choice, &offers);
        }
        self.pause(BRIEFLY);
        if is_landing {
            let tickets = self.mirror.read_nodes(nodes, ledger);
            self.await_readings(tickets);
        }
        self.then(Stage::Planning(offers, doubts))
    }

    /// Those of the nodes that are offered, or that its group is on.
    fn nodes_with_claims(&self, offers: &Offers) -> BTreeSet<HostId> {
        let ledger = self.cx.ledger;
        let peers =
            self.call.request.group.as_ref().map(|group| ledger.view().peers(group)).unwrap_or_default();
        offers
            .nodes(ledger)
            .chain(peers.hosts())
            .filter(|&node| claims_on(node, ledger).next().is_some())
            .collect()
    }

    /// Ends the claims whose allocations have left their nodes. Those nodes are read again, since one may have begun to count
    /// a server between the last reading's two parts.
    pub fn drop_unallocated(&mut self, offers: Box<Offers>, doubts: Doubts, held: &[Held]) -> Next {
        let asked_about = doubts.asked_about.iter().flatten().zip(held);
        let ledger = self.cx.ledger;
        let has_left = |(claim, held): &(&ClaimRef, &Held)| {
            let has_claim = |host: &&Host| host.guest(&claim.instance).is_some_and(|it| it.claim.is_some());
            let hosts = ledger.view().homes(&claim.instance).map(|id| ledger.host(id));
            let mut nodes = hosts.filter(has_claim).filter_map(mirrored);
            !nodes.any(|node| held.allocations.contains_key(&node.uuid))
        };
        let claims: Vec<ClaimRef> = asked_about.filter(has_left).map(|(it, _)| it.clone()).collect();
        let tickets = self.mirror.read_nodes(self.nodes_with_claims(&offers), self.cx.ledger);
        self.await_readings(tickets);
        if !claims.is_empty() {
            let op = self.withdrawal(claims);
            self.cx.journal.append(&op, Waiter::Nobody);
        }
        self.after(Next::Sync, Stage::Planning(offers, doubts))
    }

    fn refuse_as_planned(&mut self, choice: Choice, offers: &Offers) -> Next {
        if self.settings.is_shadow {
            return self.begin_comparison(choice, offers);
        }
        self.propose_refusal(&choice.request, &choice.plan)
    }

    /// The call must have no claim and no allocation.
    pub fn refuse(&mut self, error: ApiError) -> Next {
        if self.settings.is_shadow {
            return self.compare_error(error);
        }
        self.propose_refusal(&self.call.request, &Plan::refused(error))
    }

    /// A refusal is journalled, so that a copy of the call places nothing that its caller has given up.
    fn propose_refusal(&mut self, request: &Request, plan: &Plan) -> Next {
        if self.is_overtaken() {
            return self.arrive();
        }
        let mut decision = schedule::decide(self.job, request, plan, Delegation::default(), self.cx);
        decision.unplaced = self.call.request.instances.clone();
        decision.refused.iter_mut().for_each(|refused| refused.firm = true);
        self.selecting.verdict = None;
        self.after(Next::Propose(Op::Decide(Box::new(decision)), Proposal::Outcome(None)), Stage::Refusing)
    }
}
