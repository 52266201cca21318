//! Takes each of the five calls as far as its reply.

use super::booking::Application;
use super::sitting::{Sitting, derived_id};
use crate::ledger::Refused;
use crate::ledger::leases::{Launch, LeaseRecord, Receipt};
use crate::model::{Access, ApiError, ErrorClass, Name, RequestKey};
use crate::wire::Method;
use crate::wire::lease::{self, LeaseCall, LeaseView};
use crate::worker::Worker;
use crate::worker::deciding::Step;
use crate::worker::job::{Job, JobId};
use crate::worker::scribe::Waiter;

/// The id of the lease that a request books.
fn lease_id(request: RequestKey) -> Name {
    derived_id(&format!("lease {request:?}"))
}

impl Worker {
    pub(in crate::worker) fn serve_lease(
        &mut self,
        id: JobId,
        job: &mut Job,
        call: &LeaseCall,
        access: &Access,
    ) -> Step {
        if !job.synced {
            self.scribe.mark(Waiter::Job(id));
            return Step::Taken;
        }
        let key = job.message.key;
        let outcome = self.ledger().outcome(key).filter(|_| !job.afresh);
        let is_booked = || self.ledger().leases().get(&lease_id(key)).is_some_and(|it| !it.has_ended());
        let answer = match call {
            LeaseCall::List(query) => {
                let sheet = self.lease_sheet(query, access);
                self.reply(id, job, Ok(&sheet));
                return Step::Taken;
            }
            LeaseCall::Get { .. } => self.subject_record(key, call, access),
            LeaseCall::Create { .. } if is_booked() => self.subject_record(key, call, access),
            _ => match outcome.map(|outcome| &outcome.refused) {
                Some(Some(refused)) => Err(ApiError::new(refused.error, &*refused.reason)),
                Some(None) => self.subject_record(key, call, access),
                None => return self.revise_for(id, job, call, access),
            },
        };
        let request_id = &*job.message.request_id;
        match &answer {
            _ if matches!(call, LeaseCall::Get { .. }) => {}
            Ok(lease) => tracing::info!(
                request_id,
                lease = &*lease.id,
                state = &*lease.state,
                "answered about a lease"
            ),
            Err(failure) => tracing::info!(request_id, "refused: {}", failure.reason.as_str()),
        }
        self.reply(id, job, answer.as_ref());
        Step::Taken
    }

    /// A host has sent back the build of a lease's instance. The leader will see it in the ledger.
    pub(in crate::worker) fn take_unbuilt(&mut self, id: JobId, job: &mut Job) -> Step {
        if matches!(&job.message.method, Method::RunInstance(request) if request.retry.hosts.is_empty()) {
            let problem = "args.filter_properties.zonecast_lease: is only for a build that a host sends back";
            return Step::TurnedAway(ApiError::invalid(problem));
        }
        if job.failure_noted {
            self.reply(id, job, Ok(&()))
        } else {
            self.note_failure(id, job)
        }
        Step::Taken
    }

    /// Journals the call's outcome, whatever that is. The job then runs again.
    fn revise_for(&mut self, id: JobId, job: &mut Job, call: &LeaseCall, access: &Access) -> Step {
        let Some(now) = self.time_of_day() else {
            // A poll of the clocks takes seconds, and other requests must not wait behind this one.
            self.postpone(id, job);
            return Step::Taken;
        };
        if self.leasing.is_revising {
            return Step::Blocked;
        }
        let request = job.message.key;
        let launch = matches!(call, LeaseCall::Create { .. }).then(|| self.keep_launch(&job.body));
        let subject = self.subject(request, call, access).map(|lease_record| lease_record.status.number);
        let carry_out = |sitting: &mut Sitting| match (call, launch) {
            (LeaseCall::Create { request: wanted, asked }, Some(launch)) => {
                let (id, request_id) = (lease_id(request), &*job.message.request_id);
                sitting.create(Application { id, request_id, request: wanted, asked, launch: launch? })
            }
            (LeaseCall::Update(change), _) => sitting.update(subject?, change),
            _ => sitting.cancel(subject?),
        };
        let (result, mut revision) = self.sit(now, |sitting| {
            sitting.catch_up();
            carry_out(sitting).inspect(|()| sitting.act(|moment| moment.advance()))
        });
        // Its own claims in flight took room from the calendar, and they may yet lose.
        if result.is_err() && self.planner.is_holding() {
            return Step::Blocked;
        }
        if result.as_ref().is_err_and(|failure| self.wait_for_reports(id, job, failure.class)) {
            return Step::Taken;
        }
        let (as_of, follows) =
            (self.ledger().position(), self.ledger().outcome(request).map(|it| it.position));
        let refused = |why: ApiError| Refused::firm(why, as_of);
        revision.receipt = Some(Receipt { request, follows, refused: result.err().map(refused) });
        self.append_revision(revision, Some(id));
        Step::Taken
    }

    fn keep_launch(&mut self, body: &[u8]) -> Result<Launch, ApiError> {
        if let Some(sealed) = self.sealer.seal_text(body, &self.zones, &self.ledger) {
            return Ok(Launch::Sealed(sealed));
        }
        let open = lease::without_secrets(body).map_err(|field| {
            let cure = "set build_plan_encryption_key for the zone's workers, or leave it out";
            ApiError::invalid(format!("{field}: a lease can keep it only if it is sealed; {cure}"))
        })?;
        Ok(Launch::Open(String::from_utf8_lossy(&open).into()))
    }

    fn subject_record(
        &self,
        request: RequestKey,
        call: &LeaseCall,
        access: &Access,
    ) -> Result<LeaseView, ApiError> {
        let found = self.subject(request, call, access).or_else(|missing| match call {
            // It was named by the name that it had before.
            LeaseCall::Update(change) => self.find_lease(change.name.as_ref().ok_or(missing)?, access),
            _ => Err(missing),
        });
        Ok(self.records([found?]).pop().unwrap_or_default())
    }

    /// The lease that a call is about.
    fn subject(
        &self,
        request: RequestKey,
        call: &LeaseCall,
        access: &Access,
    ) -> Result<&LeaseRecord, ApiError> {
        match call {
            LeaseCall::Update(change) => self.find_lease(&change.lease_id, access),
            LeaseCall::Cancel { lease_id } | LeaseCall::Get { lease_id } => self.find_lease(lease_id, access),
            LeaseCall::Create { .. } | LeaseCall::List(_) => self.find_lease(&lease_id(request), access),
        }
    }

    /// Of those with a name, one that has not ended outranks the rest, and then the last to end.
    fn find_lease(&self, wanted: &Name, access: &Access) -> Result<&LeaseRecord, ApiError> {
        let leases = self.ledger().leases();
        let is_visible =
            |lease_record: &&LeaseRecord| access.covers(lease_record.spec.request.project_id.as_ref());
        if let Some(lease_record) = leases.get(wanted).filter(is_visible) {
            return Ok(lease_record);
        }
        let named =
            leases.all().values().filter(is_visible).filter(|it| it.status.name.as_ref() == Some(wanted));
        match named.clone().filter(|lease_record| !lease_record.has_ended()).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [first, second, ..] => {
                let (first, second) = (&first.spec.id, &second.spec.id);
                let reason =
                    format!("several leases have that name; give an id, such as {first} or {second}");
                Err(ApiError::invalid(&reason))
            }
            [] => (named.max_by_key(|lease_record| lease_record.status.ended_at))
                .ok_or_else(|| ApiError::new(ErrorClass::LeaseNotFound, "no lease has that id or name")),
        }
    }
}
