//! Books a lease, and changes one, as a caller asks.

use std::sync::Arc;

use super::transaction::Transaction;
use crate::api::{LeaseArgs, UpdateLease};
use crate::lease::{self, Denial};
use crate::ledger::leases::{Launch, LeaseRecord, LeaseSpec, LeaseStatus, amounts, host_id};
use crate::model::lease::{DiskImage, Kind, LeaseId, Seconds, Start, Terms, VmGroup};
use crate::model::{ApiError, ErrorClass, LabelsRef, Name, Request};
use crate::wire::lease::{self as wire, Moment};

/// What the leases that have not ended may come to. The ledger holds them all in memory, and a new
/// epoch must get their calendar in one message.
const MAX_INSTANCES: usize = 100_000;
const MAX_LAUNCH_BYTES: usize = 64 << 20;

/// A `create_lease` that has been read.
pub struct Application<'a> {
    pub id: Name,
    pub request_id: &'a str,
    pub request: &'a Request,
    pub asked: &'a LeaseArgs,
    pub launch: Launch,
}

fn refusal(denial: Denial) -> ApiError {
    let class = match denial {
        Denial::Invalid(problem) => return ApiError::invalid(problem),
        Denial::OverQuota { .. } => ErrorClass::InstanceLimitExceeded,
        _ => ErrorClass::LeaseRefused,
    };
    let could_start_at = denial.could_start();
    let offer = could_start_at.map(|start| format!("; it could start at {}", Moment(start)));
    ApiError { could_start_at, ..ApiError::new(class, format!("{denial}{}", offer.unwrap_or_default())) }
}

impl Transaction<'_> {
    pub fn create(
        &mut self,
        Application { id, request_id, request, asked, launch }: Application,
    ) -> Result<(), ApiError> {
        let (view, ledger) = (self.rules.view, self.ledger());
        if asked.id.is_some() && ledger.leases().get(&id).is_some() {
            return Err(ApiError::new(ErrorClass::LeaseExists, format!("a lease has the id {id:?} already")));
        }
        // An id outranks a name, so it would capture the calls that are meant for that lease.
        let is_namesake = |it: &LeaseRecord| !it.has_ended() && it.status.name.as_ref() == Some(&id);
        if asked.id.is_some() && ledger.leases().all().values().any(is_namesake) {
            return Err(ApiError::invalid(format!("the id {id:?} is the name of another lease")));
        }
        self.check_name(asked.name.as_ref(), &id)?;
        let request = &*view.accept_lease(request)?;
        view.log_ignored(request_id, request, true);
        let request =
            view.vet_for_lease(request).map_err(|reason| ApiError::new(ErrorClass::NoValidHost, reason))?;
        let terms = self.terms(&request, asked)?;
        let (kind, request_id, launch) = (terms.kind(), request_id.into(), Some(launch));
        let spec = Arc::new(LeaseSpec { id, request_id, kind, created_at: self.now, request, launch });
        let (request, number) = (&spec.request, self.next_number());
        self.check_limits(&spec)?;
        // Any other kind is held to the quota as it is planned. This one would wait in the queue without end.
        if kind == Kind::BestEffort
            && let Some(((project, wanted), quota)) = spec.usage().zip(view.quota_of(request))
            && let Err(excess) = quota.check(ledger.view().plain_usage(project), wanted)
        {
            let reason = format!("over quota: {excess}, even while no other lease runs");
            return Err(ApiError::new(ErrorClass::InstanceLimitExceeded, reason));
        }
        let view = ledger.view();
        if let Some(instance) = request.instances.iter().find(|id| view.homes(id).next().is_some()) {
            return Err(ApiError::new(
                ErrorClass::InstanceExists,
                format!("instance {instance} exists already"),
            ));
        }
        if let Some(reason) = self.rules.admit(request).refusal(self.rules.view) {
            return Err(ApiError::new(ErrorClass::NoValidHost, reason));
        }
        let (name, instances) = (asked.name.clone(), request.instances.clone());
        let status = LeaseStatus { number, name, instances, ..LeaseStatus::default() };
        self.rules.enter(LeaseRecord::new(spec.clone(), status));
        let is_too_soon_to_evict = !ledger.spot_hosts().is_empty()
            && asked.start.is_some_and(|start| self.second_of(start) < self.rules.soonest_after_eviction);
        if let Err(denial) = self.act(|moment| moment.submit(number, terms)) {
            self.rules.revised.remove(&number);
            let mut error = refusal(denial);
            if is_too_soon_to_evict && error.class == ErrorClass::LeaseRefused {
                let soonest = Moment(self.rules.soonest_after_eviction);
                error.reason +=
                    &format!("; preemptible instances can give way only to a start from {soonest} on");
            }
            return Err(error);
        }
        // The same message, sent afresh once its lease has ended, makes a new lease with that id.
        if let Some(earlier) = ledger.leases().get(&spec.id) {
            self.calendar.forget(earlier.status.number);
        }
        self.revision.keeps_group_policy = request.group.is_some();
        self.revision.signed = Some((spec, None));
        Ok(())
    }

    pub fn update(&mut self, number: LeaseId, change: &UpdateLease) -> Result<(), ApiError> {
        let plan = self.calendar.lease(number).ok_or(Denial::Unknown).map_err(refusal)?;
        if let Some(record) = self.rules.lease_record(number) {
            self.check_name(change.name.as_ref(), &record.spec.id)?;
        }
        let start = change.start.map(|start| self.second_of(start));
        let duration_s = match (change.end, change.extend_by, start) {
            (Some(Moment(end)), _, Some(start)) => Some(end - start),
            (Some(Moment(end)), _, None) if plan.ended.is_none() => {
                let stop = plan.planned_stop().ok_or_else(|| {
                    ApiError::invalid("args.end: the lease has no planned end; give duration")
                })?;
                Some(plan.terms.duration_s + end - stop)
            }
            (_, Some(more), _) => Some(plan.terms.duration_s + more),
            (end, None, _) => change.duration.or(end.map(|_| plan.terms.duration_s)),
        };
        let revision = lease::Revision { start, duration_s, deadline: change.deadline.map(|Moment(at)| at) };
        if revision != lease::Revision::default() {
            self.check_times(duration_s, start.max(revision.deadline))?;
            self.act(|moment| moment.update(number, revision))
                .map_err(|it| self.refusal_of_update(number, it))?;
        }
        if let Some(name) = &change.name {
            self.amend(number, |status| status.name = Some(name.clone()));
        }
        Ok(())
    }

    /// An id outranks a name, so no call would reach a lease by a name that is another's id.
    fn check_name(&self, name: Option<&Name>, own_id: &Name) -> Result<(), ApiError> {
        match name.filter(|&name| name != own_id && self.ledger().leases().get(name).is_some()) {
            Some(name) => Err(ApiError::invalid(format!("the name {name:?} is the id of another lease"))),
            None => Ok(()),
        }
    }

    /// To cancel a lease that has ended is no error, and cuts its grace period short.
    pub fn cancel(&mut self, number: LeaseId) -> Result<(), ApiError> {
        self.end_grace(number);
        match self.act(|moment| moment.cancel(number)) {
            Ok(()) | Err(Denial::Ended) => Ok(()),
            Err(denial) => Err(refusal(denial)),
        }
    }

    /// To the scheduler, a host that has ceased to suit a lease is one without room.
    fn refusal_of_update(&self, number: LeaseId, denial: Denial) -> ApiError {
        let objection = || {
            let (view, hosts) = (self.rules.view, self.calendar.lease(number)?.hosts()?);
            let rules = view.lease_rules(self.rules.lease_record(number)?);
            hosts.iter().find_map(|&host| view.objection(&rules, host_id(host), true))
        };
        match (denial, objection()) {
            (Denial::NoRoom { .. }, Some(objection)) => ApiError::new(
                ErrorClass::LeaseRefused,
                format!(
                    "one of its hosts no longer suits it, being {objection}; migrate its instances first"
                ),
            ),
            _ => refusal(denial),
        }
    }

    fn second_of(&self, start: wire::Start) -> Seconds {
        match start {
            wire::Start::Now => self.soonest(),
            wire::Start::At(Moment(at)) => at,
        }
    }

    fn terms(&self, request: &Request, asked: &LeaseArgs) -> Result<Terms, ApiError> {
        let (begins, deadline) =
            (asked.start.map(|start| self.second_of(start)), asked.deadline.map(|Moment(at)| at));
        let duration_s =
            asked.end.zip(begins).map(|(Moment(end), start)| end - start).or(asked.duration).unwrap_or(0);
        self.check_times(Some(duration_s), begins.max(deadline))?;
        let image = asked.image_size_mb.map(|size_mb| {
            let id = request
                .image
                .id
                .clone()
                .ok_or_else(|| ApiError::invalid("args.lease.image_size_mb: there is no image"))?;
            Ok::<_, ApiError>(DiskImage { id, size_mb })
        });
        Ok(Terms {
            vms: vec![VmGroup { count: request.instances.len() as u32, demand: amounts(&request.size) }],
            duration_s,
            start: match asked.start {
                None => Start::Whenever,
                Some(wire::Start::Now) => Start::Now,
                Some(wire::Start::At(Moment(at))) => Start::At(at),
            },
            deadline,
            image: image.transpose()?,
            preemptible: asked.preemptible.unwrap_or(asked.start.is_none() || deadline.is_some()),
            user: LabelsRef::of(request.labels.as_ref()).user.map(Name::from),
            ..Terms::default()
        })
    }

    fn check_times(&self, duration_s: Option<Seconds>, latest: Option<Seconds>) -> Result<(), ApiError> {
        let (longest, furthest) = (self.settings.max_duration, self.settings.max_advance);
        match duration_s {
            Some(..1) => Err(ApiError::invalid("the lease would not end after it starts")),
            Some(seconds) if seconds > longest.into() => {
                Err(ApiError::invalid(format!("a lease may last at most {longest} s (leases.max_duration)")))
            }
            _ if latest.is_some_and(|at| at - self.now > furthest.into()) => Err(ApiError::invalid(format!(
                "a lease may be at most {furthest} s ahead (leases.max_advance)"
            ))),
            _ => Ok(()),
        }
    }

    fn check_limits(&self, new: &LeaseSpec) -> Result<(), ApiError> {
        let specs = || self.ledger().leases().live().map(|(_, record)| &*record.spec).chain([new]);
        let project = new.request.project_id.as_ref();
        let own = specs().filter(|it| project.is_some() && it.request.project_id.as_ref() == project);
        let launch_bytes = specs().flat_map(|it| &it.launch).map(Launch::bytes).sum();
        let limits = [
            (
                own.count(),
                self.settings.max_leases_per_project as usize,
                "leases in a project (leases.max_leases_per_project)",
            ),
            (specs().count(), self.settings.max_leases as usize, "leases in the zone (leases.max_leases)"),
            (
                specs().map(|it| it.request.instances.len()).sum(),
                MAX_INSTANCES,
                "instances in the zone's leases",
            ),
            (launch_bytes, MAX_LAUNCH_BYTES, "bytes of launch arguments in the zone's leases"),
        ];
        match limits.into_iter().find(|(count, most, _)| count > most) {
            Some((_, most, what)) => Err(ApiError::new(
                ErrorClass::LeaseLimitExceeded,
                format!("there may be at most {most} {what}"),
            )),
            None => Ok(()),
        }
    }
}
