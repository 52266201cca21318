//! What callers ask. Each type is written as the arguments that it is read from.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Moment;
use crate::model::{Access, ApiError, COMPUTE, Name, Request, is_default};
use crate::wire::Method;
use crate::wire::fault::Fault;
use crate::wire::json::{self, Object};
use crate::wire::limits::{MAX_LEASE_INSTANCES, MAX_LEASE_REQUEST_BYTES};
use crate::wire::request::{Args, Origin};
use crate::wire::scalar::{Amount, Flag, Label, Signed};

#[derive(Debug, Clone, PartialEq)]
pub enum LeaseCall {
    Create { request: Box<Request>, asked: Asked },
    Update(LeaseChange),
    Cancel { lease_id: Name },
    Get { lease_id: Name },
    List(LeaseQuery),
}

/// When a lease is to begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Now,
    At(Moment),
}

/// `args.lease` of `create_lease`, whose other arguments are those of `run_instance`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Asked {
    #[serde(deserialize_with = "label")]
    pub name: Option<Name>,
    /// With neither this nor a deadline, the lease is best-effort.
    pub start: Option<Start>,
    /// In seconds. Either this or `end` is given.
    #[serde(deserialize_with = "amount")]
    pub duration: Option<i64>,
    pub end: Option<Moment>,
    pub deadline: Option<Moment>,
    /// By default a lease is, unless it has a fixed start.
    #[serde(deserialize_with = "flag")]
    pub preemptible: Option<bool>,
    /// With it, the hosts are told to fetch the image ahead of the start.
    #[serde(deserialize_with = "amount")]
    pub image_size_mb: Option<i64>,
}

/// The arguments of `update_lease`. What is left out stays, and a new start keeps the duration.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeaseChange {
    /// Here and in the other calls, the name of a lease will do if no other has it.
    #[serde(deserialize_with = "id")]
    pub lease_id: Name,
    #[serde(deserialize_with = "label")]
    pub name: Option<Name>,
    pub start: Option<Start>,
    /// In seconds. At most one of this, `end` and `extend_by` is given.
    #[serde(deserialize_with = "amount")]
    pub duration: Option<i64>,
    pub end: Option<Moment>,
    /// In seconds; a negative number shortens the lease.
    #[serde(deserialize_with = "signed")]
    pub extend_by: Option<i64>,
    pub deadline: Option<Moment>,
}

/// The arguments of `list_leases`. Its reply is a [`Sheet`](crate::wire::fleet::Sheet) of records.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeaseQuery {
    #[serde(deserialize_with = "label")]
    pub project_id: Option<Name>,
    /// Only those with room booked on this host.
    #[serde(deserialize_with = "label")]
    pub host: Option<Name>,
    /// Also those that have ended.
    #[serde(deserialize_with = "switch")]
    pub all: bool,
    #[serde(deserialize_with = "label")]
    pub marker: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Call<T> {
    method: Label,
    args: Object<T>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Creation {
    lease: Object<Asked>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subject {
    #[serde(deserialize_with = "id")]
    lease_id: Name,
}

pub fn serves(method: &str) -> bool {
    matches!(method, "create_lease" | "update_lease" | "cancel_lease" | "get_lease" | "list_leases")
}

/// Reads a method that it [`serves`].
pub fn read(args: Args<'_>, origin: &Origin<'_>) -> Result<Method, ApiError> {
    let method = json::parse::<Call<serde::de::IgnoredAny>>(origin.text)?.method.0.unwrap_or_default();
    let subject = || given(arguments::<Subject>(origin)?.lease_id);
    let call = match &*method {
        "create_lease" => creation(args, origin)?,
        "update_lease" => LeaseCall::Update(arguments::<LeaseChange>(origin)?.checked()?),
        "cancel_lease" => LeaseCall::Cancel { lease_id: subject()? },
        "get_lease" => LeaseCall::Get { lease_id: subject()? },
        _ => LeaseCall::List(arguments(origin)?),
    };
    Ok(Method::Lease { call, access: origin.access.clone() })
}

fn arguments<'a, T: Default + Deserialize<'a>>(origin: &Origin<'a>) -> Result<T, Fault> {
    Ok(json::parse::<Call<T>>(origin.text)?.args.or_empty())
}

fn given(lease_id: Name) -> Result<Name, Fault> {
    if lease_id.is_empty() { Err(Fault::at("args.lease_id", "is missing")) } else { Ok(lease_id) }
}

fn creation(args: Args<'_>, origin: &Origin<'_>) -> Result<LeaseCall, ApiError> {
    json::text(origin.text.as_bytes(), MAX_LEASE_REQUEST_BYTES)?;
    let asked = arguments::<Creation>(origin)?.lease.0.ok_or_else(|| Fault::new("is missing"));
    let asked = asked.and_then(Asked::checked).map_err(|fault| fault.under("args.lease"))?;
    let request = args.run_instance(origin)?;
    let is_foreign = *origin.access != Access::All && request.project_id.as_deref() != origin.project;
    let (field, problem) = if request.instances.len() > MAX_LEASE_INSTANCES {
        ("args.request_spec", format!("a lease has at most {MAX_LEASE_INSTANCES} instances"))
    } else if *request.topic != *COMPUTE {
        ("args.topic", "only compute hosts are leased".into())
    } else if request.blob.is_some() || request.lease_id.is_some() || !is_default(&request.retry) {
        ("args", "a lease is neither an offer nor a reschedule".into())
    } else if is_foreign {
        ("args.request_spec.instance_properties.project_id", "must be the caller's project".into())
    } else {
        let min_count = request.instances.len();
        return Ok(LeaseCall::Create { request: Box::new(Request { min_count, ..request }), asked });
    };
    Err(Fault::at(field, problem).into())
}

impl Asked {
    fn checked(self) -> Result<Self, Fault> {
        match (self.duration, self.end) {
            (None, None) => Err(Fault::at("duration", "is missing, and so is end")),
            (Some(_), Some(_)) => Err(Fault::at("end", "cannot be given with duration")),
            (Some(0), _) => Err(Fault::at("duration", "must be at least 1 second")),
            (_, Some(_)) if self.start.is_none() || self.deadline.is_some() => {
                Err(Fault::at("end", "needs a start, and no deadline; otherwise give duration"))
            }
            _ => Ok(self),
        }
    }
}

impl LeaseChange {
    fn checked(self) -> Result<Self, Fault> {
        let lease_id = given(self.lease_id.clone())?;
        let lengths = [self.duration.is_some(), self.end.is_some(), self.extend_by.is_some()];
        if lengths.into_iter().filter(|&is_given| is_given).count() > 1 {
            Err(Fault::at("args", "give only one of duration, end and extend_by"))
        } else if self == (Self { lease_id, ..Self::default() }) {
            Err(Fault::at("args", "give a name, start, duration, end, extend_by or deadline"))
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

fn label<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Name>, D::Error> {
    Ok(Label::deserialize(value)?.0)
}

fn id<'de, D: Deserializer<'de>>(value: D) -> Result<Name, D::Error> {
    label(value).map(Option::unwrap_or_default)
}

fn amount<'de, D: Deserializer<'de>>(value: D) -> Result<Option<i64>, D::Error> {
    Ok(Amount::deserialize(value)?.0)
}

fn signed<'de, D: Deserializer<'de>>(value: D) -> Result<Option<i64>, D::Error> {
    Ok(Signed::deserialize(value)?.0)
}

fn flag<'de, D: Deserializer<'de>>(value: D) -> Result<Option<bool>, D::Error> {
    Ok(Flag::deserialize(value)?.0)
}

fn switch<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
    flag(value).map(Option::unwrap_or_default)
}
