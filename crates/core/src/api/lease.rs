//! The calls about leases. Each struct is read by the worker, written by the commands, and gives the schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunInstance;
use crate::model::Name;
use crate::wire::lease::{Moment, Start};
use crate::wire::lenient::{self, Amount, Flag, Label, Signed};
use crate::wire::schema::{given, without_defaults};

#[derive(Serialize)]
pub struct CreateLease {
    #[serde(flatten)]
    pub request: RunInstance,
    pub lease: LeaseArgs,
}

// `args.lease` of `create_lease`. Doc comments in this file become descriptions in the schema.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Terms", transform = without_defaults, transform = given(&[]))]
#[schemars(extend("anyOf" = [{ "required": ["duration"] }, { "required": ["end", "start"] }]))]
pub struct LeaseArgs {
    /// The lease's id. If the zone remembers a lease that has it, the call fails with `LeaseExists`.
    #[serde(deserialize_with = "lenient::optional_name")]
    #[schemars(with = "Label")]
    pub id: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    #[schemars(with = "Label")]
    pub name: Option<Name>,
    /// With neither this nor a deadline, the lease is best-effort.
    pub start: Option<Start>,
    /// In seconds.
    #[serde(deserialize_with = "lenient::amount")]
    #[schemars(with = "Amount")]
    pub duration: Option<i64>,
    pub end: Option<Moment>,
    pub deadline: Option<Moment>,
    #[serde(deserialize_with = "lenient::optional_flag")]
    #[schemars(with = "Flag")]
    pub preemptible: Option<bool>,
    /// With it, the hosts fetch the image ahead of the start.
    #[serde(deserialize_with = "lenient::amount")]
    #[schemars(with = "Amount")]
    pub image_size_mb: Option<i64>,
}

/// What is left out stays. At most one of `duration`, `end` and `extend_by` is given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Change", transform = without_defaults, transform = given(&["lease_id"]))]
pub struct UpdateLease {
    #[serde(deserialize_with = "lenient::name")]
    #[schemars(with = "Label")]
    pub lease_id: Name,
    #[serde(deserialize_with = "lenient::optional_name")]
    #[schemars(with = "Label")]
    pub name: Option<Name>,
    pub start: Option<Start>,
    #[serde(deserialize_with = "lenient::amount")]
    #[schemars(with = "Amount")]
    pub duration: Option<i64>,
    pub end: Option<Moment>,
    /// In seconds; a negative number shortens the lease.
    #[serde(deserialize_with = "lenient::signed")]
    #[schemars(with = "Signed")]
    pub extend_by: Option<i64>,
    pub deadline: Option<Moment>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Named", transform = without_defaults, transform = given(&["lease_id"]))]
pub struct GetLease {
    /// Or its name, if no other lease has that.
    #[serde(deserialize_with = "lenient::name")]
    #[schemars(with = "Label")]
    pub lease_id: Name,
}

/// A worker reads it as it reads a [`GetLease`].
#[derive(Serialize)]
pub struct CancelLease {
    pub lease_id: Name,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Query", transform = without_defaults, transform = given(&[]))]
pub struct ListLeases {
    #[serde(deserialize_with = "lenient::optional_name")]
    #[schemars(with = "Label")]
    pub project_id: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    #[schemars(with = "Label")]
    pub host: Option<Name>,
    /// Also those that have ended.
    #[serde(deserialize_with = "lenient::flag")]
    #[schemars(with = "Flag")]
    pub all: bool,
    #[serde(deserialize_with = "lenient::optional_name")]
    #[schemars(with = "Label")]
    pub marker: Option<Name>,
}
