//! A ledger with a planner of its own, for commands and tests that follow no journal.

use super::explanation::Explanation;
use super::{ClusterView, Plan, Planner, Purpose};
use crate::ledger::{Draft, Ledger};
use crate::model::Request;
use crate::policy::{HostPartition, Policy};

/// Its methods are those of [`Planner`], which it keeps told of the ledger's changes.
pub struct Sandbox {
    pub(super) ledger: Ledger,
    pub(super) planner: Planner,
}

impl Sandbox {
    pub fn new(ledger: Ledger, policy: Policy, seed: u64) -> Self {
        Self { planner: Planner::new(&ledger, policy, seed), ledger }
    }

    /// A sandbox in which a held plan counts as built, and not as being built.
    pub fn rehearsal(ledger: Ledger, policy: Policy) -> Self {
        let mut sandbox = Self::new(ledger, policy, 0);
        sandbox.planner.draft = Draft::settled();
        sandbox
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    pub fn policy(&self) -> &Policy {
        self.planner.policy()
    }

    pub fn view(&self) -> ClusterView<'_> {
        self.planner.view(&self.ledger)
    }

    pub fn warm_up(&mut self) {
        let (planner, ledger) = self.parts();
        planner.warm_up(ledger);
    }

    pub fn hold(&mut self, plan: &Plan) {
        let (planner, ledger) = self.parts();
        planner.hold(ledger, plan);
    }

    pub fn release(&mut self, plan: &Plan) {
        self.parts().0.release(plan);
    }

    pub fn plan(&mut self, request: &Request, purpose: Purpose, share: Option<HostPartition>) -> Plan {
        let (planner, ledger) = self.parts();
        planner.plan(ledger, request, purpose, share)
    }

    /// Plans as a worker would, which evicts for a build.
    pub fn plan_as_worker(&mut self, request: &Request, purpose: Purpose) -> Plan {
        let (planner, ledger) = self.parts();
        match purpose {
            Purpose::Build => planner.plan_or_evict(ledger, request, request.min_count, None),
            _ => planner.plan(ledger, request, purpose, None),
        }
    }

    pub fn explain(
        &mut self,
        request: &Request,
        purpose: Purpose,
        why_not: Option<&str>,
    ) -> (Plan, Explanation) {
        let (planner, ledger) = self.parts();
        planner.explain(ledger, request, purpose, why_not)
    }

    /// The planner, up to date, and its ledger.
    pub(super) fn parts(&mut self) -> (&mut Planner, &Ledger) {
        self.planner.note_changes(self.ledger.take_changes());
        (&mut self.planner, &self.ledger)
    }
}
