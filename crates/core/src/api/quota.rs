//! An operator's call about quotas.

use serde::{Deserialize, Serialize};

use crate::ledger::{Quota, Usage};
use crate::model::Name;
use crate::wire::lenient;

/// Asks for one page of the projects that use something in this zone, or have limits of their own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListQuotas {
    /// Only this one, even if it uses nothing.
    #[serde(deserialize_with = "lenient::optional_name")]
    pub project_id: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub marker: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QuotaRow {
    pub project_id: Name,
    /// Its plain instances, and the most that its leases will use at once.
    pub used: Usage,
    pub limits: Quota,
}
