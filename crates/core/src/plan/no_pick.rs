//! Why an instance got no host, and the error that its caller sees.

use super::ClusterView;
use super::tally::Tally;
use crate::ledger::HostId;
use crate::model::{ApiError, ErrorClass, Name, RefusalCause, Request};

pub enum NoPick {
    /// The request was refused before any host was considered.
    Rejected(ApiError),
    /// No host of the request's topic has reported.
    NoHosts,
    Filtered(Tally),
    /// No host that the solver suggested will do, and no other was searched.
    NoSeat,
}

impl ClusterView<'_> {
    /// The error for a request of which only `placed` instances got a host.
    pub(super) fn shortfall(self, request: &Request, placed: usize, no_pick: NoPick) -> ApiError {
        let class =
            self.policy.pipeline(&request.topic).error_for(request).unwrap_or(ErrorClass::NoValidHost);
        let (mut reason, cause) = match no_pick {
            NoPick::Rejected(error) if error.class.is_invalid_request() => return error,
            NoPick::Rejected(error) => {
                let cause = error.stated_cause().unwrap_or(RefusalCause::of_class(class));
                (error.reason, cause)
            }
            NoPick::NoHosts => {
                (format!("0 hosts: no {} host has reported", request.topic), RefusalCause::NoLiveHost)
            }
            NoPick::Filtered(tally) => (tally.to_string(), tally.cause()),
            NoPick::NoSeat => (String::new(), RefusalCause::of_class(class)),
        };
        if placed > 0 {
            reason =
                format!("only {placed} of {} instances fit; for the next, {reason}", request.instances.len());
        }
        reason += self.note_on_leases(request);
        ApiError::new(class, reason).with_cause(cause)
    }

    /// The error for a request that names an instance which is on a host, but is not the one asked for,
    /// or whose claim there may yet be given up.
    pub(super) fn clash(self, request: &Request, id: &Name, host: HostId) -> Option<ApiError> {
        let spec = self.view.host(host).spec_of(id);
        let owner = spec.and_then(|spec| spec.project.as_ref());
        let reason = if owner.is_some() && owner != request.project_id.as_ref() {
            format!("the id {id} is taken")
        } else if spec.is_some_and(|spec| spec.size.memory_mb != request.size.memory_mb) {
            format!("instance {id} exists already, with another size")
        } else if self.ledger().is_deleting(id) {
            format!("instance {id} is still being deleted")
        } else {
            return self.ledger().is_provisional(id).then(ApiError::on_hold);
        };
        Some(ApiError::new(ErrorClass::InstanceExists, reason))
    }
}
