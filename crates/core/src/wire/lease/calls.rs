//! Reads and checks the calls about leases.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Moment;
use crate::api::{CancelLease, CreateLease, GetLease, LeaseArgs, ListLeases, UpdateLease};
use crate::model::{Access, COMPUTE, Name, Request, is_default};
use crate::wire::Method;
use crate::wire::field_error::FieldError;
use crate::wire::json::{self, Object};
use crate::wire::limits::{MAX_LEASE_INSTANCES, MAX_LEASE_REQUEST_BYTES};
use crate::wire::request::{Args, Origin, required};

#[derive(Debug, Clone, PartialEq)]
pub enum LeaseCall {
    Create { request: Box<Request>, asked: LeaseArgs },
    Update(UpdateLease),
    Cancel { lease_id: Name },
    Get { lease_id: Name },
    List(ListLeases),
}

/// When a lease is to begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Now,
    At(Moment),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Creation {
    lease: Object<LeaseArgs>,
}

pub const METHODS: [&str; 5] =
    [CreateLease::METHOD, UpdateLease::METHOD, CancelLease::METHOD, GetLease::METHOD, ListLeases::METHOD];

/// Reads one of the [`METHODS`].
pub fn read(args: Args<'_>, origin: &Origin<'_>) -> Result<Method, FieldError> {
    let lease_id = || required(origin.args::<GetLease>()?.lease_id, "lease_id");
    let call = match origin.method {
        CreateLease::METHOD => creation(args, origin)?,
        UpdateLease::METHOD => LeaseCall::Update(origin.args::<UpdateLease>()?.checked()?),
        CancelLease::METHOD => LeaseCall::Cancel { lease_id: lease_id()? },
        GetLease::METHOD => LeaseCall::Get { lease_id: lease_id()? },
        _ => LeaseCall::List(origin.args()?),
    };
    Ok(Method::Lease { call, access: origin.access.clone() })
}

fn creation(args: Args<'_>, origin: &Origin<'_>) -> Result<LeaseCall, FieldError> {
    json::text(origin.text.as_bytes(), MAX_LEASE_REQUEST_BYTES)?;
    let asked = origin.args::<Creation>()?.lease.0.ok_or_else(|| FieldError::new("is missing"));
    let asked = asked.and_then(LeaseArgs::checked).map_err(|error| error.under("args.lease"))?;
    let request = args.run_instance(origin)?;
    let is_foreign = *origin.access != Access::All && request.project_id.as_deref() != origin.project;
    let (field, problem) = if request.instances.len() > MAX_LEASE_INSTANCES {
        ("args.request_spec", format!("a lease has at most {MAX_LEASE_INSTANCES} instances"))
    } else if *request.topic != *COMPUTE {
        ("args.topic", "only compute hosts are leased".into())
    } else if request.blob.is_some()
        || request.lease_id.is_some()
        || request.evacuation.is_some()
        || !is_default(&request.retry)
    {
        ("args", "a lease is neither an offer nor a reschedule".into())
    } else if is_foreign {
        ("args.request_spec.instance_properties.project_id", "must be the caller's project".into())
    } else {
        let min_count = request.instances.len();
        return Ok(LeaseCall::Create { request: Box::new(Request { min_count, ..request }), asked });
    };
    Err(FieldError::at(field, problem))
}

impl LeaseArgs {
    fn checked(self) -> Result<Self, FieldError> {
        match (self.duration, self.end) {
            (None, None) => Err(FieldError::at("duration", "is missing, and so is end")),
            (Some(_), Some(_)) => Err(FieldError::at("end", "cannot be given with duration")),
            (Some(0), _) => Err(FieldError::at("duration", "must be at least 1 second")),
            (_, Some(_)) if self.start.is_none() || self.deadline.is_some() => {
                Err(FieldError::at("end", "needs a start, and no deadline; otherwise give duration"))
            }
            _ => Ok(self),
        }
    }
}

impl UpdateLease {
    fn checked(self) -> Result<Self, FieldError> {
        let lease_id = required(self.lease_id.clone(), "lease_id")?;
        let lengths = [self.duration.is_some(), self.end.is_some(), self.extend_by.is_some()];
        if lengths.into_iter().filter(|&is_given| is_given).count() > 1 {
            Err(FieldError::at("args", "give only one of duration, end and extend_by"))
        } else if self == (Self { lease_id, ..Self::default() }) {
            Err(FieldError::at("args", "give a name, start, duration, end, extend_by or deadline"))
        } else {
            Ok(self)
        }
    }
}

impl Serialize for Start {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Now => serializer.serialize_str("now"),
            Self::At(moment) => moment.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Start {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)? {
            text if text.trim().eq_ignore_ascii_case("now") => Ok(Self::Now),
            text => text.parse().map(Self::At).map_err(D::Error::custom),
        }
    }
}
