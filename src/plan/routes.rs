//! Finds the host for a call that the scheduler only passes on.

use super::{INSTANCE_NOT_FOUND, Pick, Plan, Planner, Purpose, SERVICE_UNAVAILABLE, Shortfall};
use crate::ledger::Intent;
use crate::model::{COMPUTE, Request, Resources};

impl Planner {
    /// A call goes to the host that has its subject. Otherwise the topic's rules choose one.
    pub(super) fn plan_route(&mut self, request: &Request) -> Result<Plan, Shortfall> {
        let id = &request.instances[0];
        if let Some(home) = self.view().home(id, &[]) {
            if !self.is_up(home) {
                return Err(Shortfall::new(SERVICE_UNAVAILABLE, "its host is down"));
            }
            if request.retry.hosts.iter().any(|tried| self.ledger.host(home).was(tried)) {
                return Err(Shortfall::new(SERVICE_UNAVAILABLE, "its host has no queue"));
            }
            return Ok(Plan {
                picks: vec![Pick::present(id, home)],
                intent: Intent::Visit,
                ..Plan::default()
            });
        }
        if request.names_subject && *request.topic == *COMPUTE {
            // On a host of our choosing it could start a guest that holds no room.
            return Err(Shortfall::new(INSTANCE_NOT_FOUND, "no host is known to have the instance"));
        }
        let consumes =
            request.size != Resources::default() || self.policy.consumption(&request.topic).is_counted;
        let intent = if consumes { Intent::Build } else { Intent::Errand };
        Ok(Plan { intent, ..self.plan_within(request, Purpose::Route, None) })
    }
}
