//! Finds the host for a call that the scheduler only passes on.

use super::{ClusterView, Pick, Plan, Planner, Purpose};
use crate::ledger::{HostId, Intent, Ledger};
use crate::model::{ApiError, COMPUTE, ErrorClass, Request, Resources};

impl Planner {
    /// A call goes to the host that has its subject. Otherwise the topic's rules choose one.
    pub(super) fn plan_route(&mut self, ledger: &Ledger, request: &Request) -> Result<Plan, ApiError> {
        let id = &request.instances[0];
        let is_instance = request.names_subject && *request.topic == *COMPUTE;
        match self.view(ledger).view.home(id, &[]) {
            _ if is_instance && !request.access.covers(ledger.project_of(id)) => {
                return Err(ApiError::instance_not_found());
            }
            Some(_) if ledger.is_on_hold(id) => return Err(ApiError::on_hold()),
            Some(home) if request.deletes => return self.view(ledger).plan_delete(request, home),
            Some(_) if ledger.is_dormant(id) => {
                return Err(ApiError::new(
                    ErrorClass::InstanceInvalidState,
                    "its lease has suspended it, or has ended",
                ));
            }
            Some(home) if ledger.is_uncast(home, id) => {
                let reason = "it is not built until preemptible instances have left";
                return Err(ApiError::new(ErrorClass::InstanceInvalidState, reason));
            }
            Some(_) if ledger.is_moving(id) => {
                let reason = "it is being moved or resized; try again afterwards, or cancel the move";
                return Err(ApiError::new(ErrorClass::InstanceInvalidState, reason));
            }
            Some(home) => return self.view(ledger).plan_forward(request, [home], Intent::Forward),
            // On a host of our choosing it could start a guest that holds no room.
            None if is_instance => return Err(ApiError::instance_not_found()),
            None => {}
        }
        let consumes =
            request.size != Resources::default() || self.policy.consumption(&request.topic).is_counted;
        let intent = if consumes { Intent::Build } else { Intent::NoClaim };
        Ok(Plan { intent, ..self.plan_within(ledger, request, Purpose::Route, None) })
    }
}

impl ClusterView<'_> {
    /// Goes to the instance's home, and then to the other end of its move.
    fn plan_delete(self, request: &Request, home: HostId) -> Result<Plan, ApiError> {
        let id = &request.instances[0];
        let others = self.view.homes(id).filter(|&other| other != home);
        self.plan_forward(request, [home].into_iter().chain(others), Intent::Delete)
    }

    fn plan_forward(
        self,
        request: &Request,
        hosts: impl IntoIterator<Item = HostId>,
        intent: Intent,
    ) -> Result<Plan, ApiError> {
        let pick = |host| {
            // A delete waits in the host's queue, and its room is held until the host has done it.
            if !self.is_up(host) && intent != Intent::Delete {
                return Err(ApiError::new(ErrorClass::ComputeServiceUnavailable, "its host is down"));
            }
            if request.retry.hosts.iter().any(|tried| self.ledger().host(host).was(tried)) {
                return Err(ApiError::new(ErrorClass::ComputeServiceUnavailable, "its host has no queue"));
            }
            Ok(Pick::present(&request.instances[0], host))
        };
        Ok(Plan { picks: hosts.into_iter().map(pick).collect::<Result<_, _>>()?, intent, ..Plan::default() })
    }
}
