//! Works out how much of a request its project's quota admits, before any host is considered.

use super::{ClusterView, Purpose};
use crate::ledger::{Quota, Usage};
use crate::model::{ApiError, COMPUTE, ErrorClass, InstanceSpec, Request};

/// Where a quota cuts a request short.
pub struct Cut {
    /// From this place in the request on, no instance gets a new host.
    pub at: usize,
    /// Fewer than `min_count` are admitted.
    pub is_refusal: bool,
    pub shortfall: ApiError,
}

impl ClusterView<'_> {
    /// The limits that a request's claims are held to, if there are any.
    pub(super) fn quota_for(self, request: &Request, purpose: Purpose) -> Option<Quota> {
        let quota = self.quota_of(request)?;
        match &request.journey {
            _ if purpose == Purpose::Route || *request.topic != *COMPUTE => None,
            // It had its room already.
            None if request.evacuation.is_some() => None,
            None => Some(quota),
            // The instance exists, even if the ledger knows nothing of it.
            Some(resize) if resize.has_size && !resize.is_live => Some(Quota { instances: None, ..quota }),
            // No quota may keep an operator from emptying a host.
            Some(_) => None,
        }
    }

    /// What a project uses without end, with the claims that are on their way.
    pub fn plain_usage(self, project: &str) -> Usage {
        self.view.plain_usage(project)
    }

    /// `None` if the quota admits every instance.
    pub(super) fn cut(self, request: &Request, purpose: Purpose) -> Option<Cut> {
        let quota = self.quota_for(request, purpose)?;
        let project = request.project_id.as_ref()?;
        let used = self.view.usage(project);
        let spec = InstanceSpec {
            size: request.size.clone(),
            project: request.project_id.clone(),
            ..InstanceSpec::default()
        };
        let is_present = |id| purpose == Purpose::Build && self.where_present(request, id).is_some();

        let (mut wanted, mut first_over, mut admitted) = (Usage::default(), None, 0);
        let mut excess = None;
        for (at, id) in request.instances.iter().enumerate() {
            if is_present(id) {
                admitted += 1;
                continue;
            }
            wanted = wanted.plus(self.ledger().growth(id, &spec));
            match quota.check(used, wanted) {
                Ok(()) => admitted += 1,
                Err(over) => (first_over, excess) = (first_over.or(Some(at)), Some(over)),
            }
        }
        let (at, excess, count) = (first_over?, excess?, request.instances.len());
        let mut reason = match admitted {
            0 => format!("over quota: {excess}"),
            _ => format!("the quota admits only {admitted} of {count} instances: {excess}"),
        };
        if self.ledger().leases().peak_usage(project) != Usage::default() {
            reason += "; that counts the most that its leases will use at once";
        }
        let (is_refusal, shortfall) =
            (admitted < request.min_count, ApiError::new(ErrorClass::InstanceLimitExceeded, reason));
        Some(Cut { at: if is_refusal { 0 } else { at }, is_refusal, shortfall })
    }
}
