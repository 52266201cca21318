//! Reads what each call about a lease asks for, and answers it.

use super::bookings::Application;
use super::transaction::{Transaction, derived_id};
use super::viewer::Viewer;
use crate::api::{LeaseArgs, LeaseView, UpdateLease};
use crate::ledger::Ledger;
use crate::ledger::leases::LeaseRecord;
use crate::model::lease::LeaseId;
use crate::model::{Access, ApiError, ErrorClass, Name, RequestId, RequestKey};
use crate::wire::lease::LeaseCall;
use crate::worker::context::Context;
use crate::worker::job::{Job, Next};
use crate::worker::{launch, reply, schedule};

/// What a call would change.
pub enum Change<'a> {
    Create(Application<'a>),
    Update(LeaseId, &'a UpdateLease),
    Cancel(LeaseId),
}

impl<'a> Change<'a> {
    pub fn of(
        call: &'a LeaseCall,
        access: &Access,
        job: &'a Job,
        cx: &mut Context,
    ) -> Result<Self, ApiError> {
        let key = job.message.key;
        let number = || subject(key, call, access, cx.ledger).map(|record| record.status.number);
        match call {
            LeaseCall::Create { request, asked } => {
                let (request_id, launch) =
                    (&*job.message.request_id, launch::keep(&job.body, "a lease", cx)?);
                Ok(Self::Create(Application { id: lease_id(key, asked), request_id, request, asked, launch }))
            }
            LeaseCall::Update(update) => Ok(Self::Update(number()?, update)),
            _ => Ok(Self::Cancel(number()?)),
        }
    }

    pub fn make(self, transaction: &mut Transaction) -> Result<(), ApiError> {
        match self {
            Self::Create(application) => transaction.create(application),
            Self::Update(number, update) => transaction.update(number, update),
            Self::Cancel(number) => transaction.cancel(number),
        }
    }
}

/// Replies to a call, unless it is for a change that has no outcome yet.
pub fn answer(call: &LeaseCall, access: &Access, job: &Job, viewer: &Viewer, cx: &Context) -> Option<Next> {
    let key = job.message.key;
    let is_booked = |asked: &LeaseArgs| {
        cx.ledger.leases().get(&lease_id(key, asked)).is_some_and(|record| {
            // An id that the caller chose may be another request's.
            let is_own =
                asked.id.is_none() || record.spec.request_id == RequestId::from(&*job.message.request_id);
            is_own && !record.has_ended()
        })
    };
    let result = match call {
        LeaseCall::List(query) => return Some(reply::with(Ok(viewer.page(query, access)), job, cx)),
        LeaseCall::Get { .. } => return Some(reply::with(describe(key, call, access, viewer), job, cx)),
        LeaseCall::Create { asked, .. } if is_booked(asked) => describe(key, call, access, viewer),
        _ if job.is_new => return None,
        _ => match &cx.ledger.outcome(key)?.refused {
            Some(refused) => Err(refused.to_error()),
            None => describe(key, call, access, viewer),
        },
    };
    let request_id = &*job.message.request_id;
    match &result {
        Ok(lease) => {
            tracing::info!(request_id, lease = &*lease.id, state = &*lease.state, "answered about a lease")
        }
        Err(error) => tracing::info!(request_id, "refused: {}", error.reason),
    }
    Some(reply::with(result, job, cx))
}

/// Takes the build of a lease's instance that a host has sent back. The leader will see it in the ledger.
pub fn take_failed_build(job: &mut Job, cx: &mut Context) -> Next {
    if job.placing().0.retry.hosts.is_empty() {
        let problem = "args.filter_properties.zonecast_lease: is only for a build that a host sends back";
        return Next::Reject(ApiError::invalid(problem));
    }
    if job.build.has_noted_failure { reply::with(Ok(()), job, cx) } else { schedule::note_failure(job, cx) }
}

/// The id of the lease that a request books.
fn lease_id(request: RequestKey, asked: &LeaseArgs) -> Name {
    asked.id.clone().unwrap_or_else(|| derived_id(&format!("lease {request:?}")))
}

fn describe(
    request: RequestKey,
    call: &LeaseCall,
    access: &Access,
    viewer: &Viewer,
) -> Result<LeaseView, ApiError> {
    let ledger = viewer.view.ledger();
    let record = match (subject(request, call, access, ledger), call) {
        // The call named the lease by the name that it had before.
        (Err(_), LeaseCall::Update(UpdateLease { name: Some(name), .. })) => find(name, access, ledger),
        (found, _) => found,
    };
    Ok(viewer.describe([record?]).pop().unwrap_or_default())
}

/// The lease that a call is about.
fn subject<'a>(
    request: RequestKey,
    call: &LeaseCall,
    access: &Access,
    ledger: &'a Ledger,
) -> Result<&'a LeaseRecord, ApiError> {
    match call {
        LeaseCall::Update(update) => find(&update.lease_id, access, ledger),
        LeaseCall::Cancel { lease_id } | LeaseCall::Get { lease_id } => find(lease_id, access, ledger),
        LeaseCall::Create { asked, .. } => find(&lease_id(request, asked), access, ledger),
        LeaseCall::List(_) => Err(ApiError::invalid("a list is about no one lease")),
    }
}

/// Of the leases with a name, one that has not ended outranks the rest, and then the last to end.
fn find<'a>(id_or_name: &Name, access: &Access, ledger: &'a Ledger) -> Result<&'a LeaseRecord, ApiError> {
    let is_visible = |record: &&LeaseRecord| access.covers(record.spec.request.project_id.as_ref());
    if let Some(record) = ledger.leases().get(id_or_name).filter(is_visible) {
        return Ok(record);
    }
    let visible = ledger.leases().all().values().filter(is_visible);
    let named = visible.filter(|record| record.status.name.as_ref() == Some(id_or_name));
    match named.clone().filter(|record| !record.has_ended()).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [first, second, ..] => {
            let (first, second) = (&first.spec.id, &second.spec.id);
            Err(ApiError::invalid(format!(
                "several leases have that name; give an id, such as {first} or {second}"
            )))
        }
        [] => (named.max_by_key(|record| record.status.ended_at))
            .ok_or_else(|| ApiError::new(ErrorClass::LeaseNotFound, "no lease has that id or name")),
    }
}
