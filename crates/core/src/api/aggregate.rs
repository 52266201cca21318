//! An operator's calls about aggregates.

use serde::{Deserialize, Serialize};

use crate::model::{Name, Properties};
use crate::plan::roster::AggregateRow;
use crate::wire::lenient;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ListAggregates {
    #[serde(deserialize_with = "lenient::optional_name")]
    pub name: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub marker: Option<Name>,
}

#[derive(Serialize)]
pub struct CreateAggregate {
    pub name: Name,
    pub hosts: Vec<Name>,
    pub metadata: Properties,
}

/// Adds `hosts`, sets `metadata`, and leaves the rest as it is. A worker reads the metadata as raw JSON
/// first, so that it can name a bad key.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UpdateAggregate<Metadata = Properties> {
    #[serde(deserialize_with = "lenient::name")]
    pub name: Name,
    #[serde(deserialize_with = "lenient::names")]
    pub hosts: Vec<Name>,
    #[serde(deserialize_with = "lenient::names")]
    pub remove_hosts: Vec<Name>,
    pub metadata: Metadata,
    #[serde(deserialize_with = "lenient::names")]
    pub remove_keys: Vec<Name>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeleteAggregate {
    #[serde(deserialize_with = "lenient::name")]
    pub name: Name,
}

/// An aggregate, after it was created or updated.
#[derive(Serialize, Deserialize)]
pub struct AmendedAggregate {
    #[serde(flatten)]
    pub row: AggregateRow,
    /// A sentence for each key that the call set, and that no rule in force reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
}
