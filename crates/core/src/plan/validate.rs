//! Completes a request from what the zone knows, and validates it before any host is considered.

use std::borrow::Cow;

use super::ClusterView;
use crate::ledger::sabotage::Sabotage;
use crate::model::{
    ApiError, COMPUTE, ErrorClass, Group, GroupPolicy, INSTANCE_HINTS, Name, RefusalCause, Request,
};
use crate::policy::{Cause, Ignored, Source};

impl ClusterView<'_> {
    /// Fills in what a request for new instances leaves to the zone.
    pub fn with_defaults<'r>(self, request: &'r Request) -> Cow<'r, Request> {
        let owner = request.project_id.as_deref().unwrap_or_default();
        if let Some(group) = request.group.as_ref().filter(|group| group.owner.as_deref() != Some(owner)) {
            let group = Some(Group { owner: Some(owner.into()), ..group.clone() });
            return Cow::Owned(self.with_defaults(&Request { group, ..request.clone() }).into_owned());
        }
        let mut request = self.with_needs(self.with_group_policy(request));
        if request.is_replanned() && request.batch.is_none() && request.spread_batch().is_some() {
            // The rest of its boot is no longer in the request.
            request.to_mut().batch = request.spread_batch();
        }
        if let Some(zone) = &self.policy.default_schedule_zone
            && request.availability_zone.is_none()
            && *request.topic == *COMPUTE
            && !request.is_forced()
        {
            request.to_mut().availability_zone = Some(zone.clone());
        }
        request
    }

    /// Fills in the policy of a server group that the request only names.
    pub(super) fn with_group_policy<'r>(self, request: &'r Request) -> Cow<'r, Request> {
        let Some(group) = request.group.as_ref().filter(|group| group.policy.is_none()) else {
            return Cow::Borrowed(request);
        };
        let policy = self.ledger().group_policy(&group.key()).or(self.policy.default_group_policy);
        Cow::Owned(Request { group: Some(Group { policy, ..group.clone() }), ..request.clone() })
    }

    /// Checks a request for a lease as one for instances is checked, and completes it.
    pub fn accept_lease<'r>(self, request: &'r Request) -> Result<Cow<'r, Request>, ApiError> {
        let request = self.with_defaults(request);
        self.validate(&request, true).map(|()| request)
    }

    /// Checks a request for new instances, whatever the hosts are like.
    pub fn check(self, request: &Request) -> Result<(), ApiError> {
        self.validate(&self.with_defaults(request), false)
    }

    /// Refuses a completed request outright, with the reason.
    pub(super) fn vet(self, request: &Request) -> Result<(), String> {
        self.validate(request, false).map_err(|shortfall| shortfall.reason)
    }

    pub(super) fn validate(self, request: &Request, is_lease: bool) -> Result<(), ApiError> {
        let (attempts, most) = (request.retry.attempts, self.policy.max_attempts);
        if attempts >= most && !Sabotage::MaxAttempts.is_on() {
            let reason = format!("no attempt is left: {attempts} failed, and max_attempts is {most}");
            return Err(ApiError::new(ErrorClass::NoValidHost, reason).with_cause(RefusalCause::Attempts));
        }
        if let Some(policy) = request.group.as_ref().and_then(|group| self.ledger().conflicting_policy(group))
        {
            let reason = format!(
                "its server group has the policy {policy}, which cannot change while the group has members; \
                 leave out the policy, or name another group"
            );
            return Err(ApiError::invalid(reason));
        }
        if request
            .group
            .as_ref()
            .is_some_and(|it| it.policy == Some(GroupPolicy::Affinity) && self.view.is_group_moving(it))
        {
            let reason = "its affinity group is moving to another host; try again once that has arrived";
            return Err(ApiError::new(ErrorClass::NoValidHost, reason).with_cause(RefusalCause::Group));
        }
        if request.is_preemptible && (is_lease || *request.topic != *COMPUTE) {
            let reason = "zonecast_preemptible: is only for instances that are booted without a lease";
            return Err(ApiError::invalid(reason));
        }
        self.check_needs(request, is_lease)?;
        if request.is_strict {
            self.check_obeyed(request, is_lease)?;
        }
        let error = if request.is_strict { ErrorClass::InvalidRequest } else { ErrorClass::NoValidHost };
        let mut rules = self.policy.pipeline(&request.topic).rules_for(request);
        rules
            .try_for_each(|(_, rule)| rule.filter.vet(request))
            .map_err(|reason| ApiError::new(error, reason))
    }

    fn check_obeyed(self, request: &Request, is_lease: bool) -> Result<(), ApiError> {
        /// A reason is journalled and logged, so it stays short however much was asked.
        const MOST_NAMED: usize = 5;
        let mut ignored = self.policy.ignored(request, is_lease);
        if request.journey.is_some() {
            // What comes from the instance, its mover cannot change.
            let kept = self.kept_spec(&request.instances[0]);
            ignored.retain(|it| match it.source {
                Source::ExtraSpec => {
                    let had = kept.and_then(|spec| spec.flavor.as_ref()?.extra_specs.get(&it.key));
                    had != request.flavor.extra_specs.get(&it.key)
                }
                Source::Hint => kept.is_none_or(|spec| !spec.hints.contains_key(&it.key)),
                _ => false,
            });
        }
        if ignored.is_empty() {
            return Ok(());
        }
        let named: Vec<String> = ignored.iter().take(MOST_NAMED).map(Ignored::to_string).collect();
        let reason = format!("{} (--allow-ignored goes on regardless)", named.join("; and "));
        Err(ApiError::invalid(reason))
    }

    /// What a request asks for that has no effect on where it goes.
    pub fn ignored(self, request: &Request, is_lease: bool) -> Vec<Ignored> {
        let mut ignored = self.policy.ignored(&self.with_needs(self.with_group_policy(request)), is_lease);
        let is_unknown = |id: &&Name| {
            self.view.homes(id).next().is_none()
                && self.ledger().whereabouts(id).is_none()
                && !request.instances.contains(id)
        };
        for (hint, ids) in request.hints.iter().filter(|(hint, _)| INSTANCE_HINTS.contains(&&***hint)) {
            if let Some(id) = ids.iter().find(is_unknown)
                && !ignored.iter().any(|it| it.source == Source::Hint && it.key == *hint)
            {
                ignored.push(Ignored::new(Source::Hint, hint, Cause::NoSuchInstance(id.clone())));
            }
        }
        ignored
    }

    /// Warns of what was ignored of a request that has been served.
    pub fn log_ignored(self, request_id: &str, request: &Request, is_lease: bool) {
        /// One request may not flood the log.
        const MOST_LINES: usize = 10;
        for ignored in self.ignored(request, is_lease).iter().take(MOST_LINES) {
            tracing::warn!(request_id, "{ignored}");
        }
    }
}
