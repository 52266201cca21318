//! What callers are told of a lease.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Name, Resources};
use crate::wire::lease::Moment;

/// The reply to `create_lease`, `update_lease`, `cancel_lease` and `get_lease`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LeaseView {
    pub id: Name,
    pub name: Option<Name>,
    pub project_id: Option<Name>,
    pub user_id: Option<Name>,
    /// That of its instances.
    pub reservation_id: Option<Name>,
    /// `best-effort`, `reservation`, `immediate` or `deadline`.
    pub kind: Name,
    /// Such as `queued`, `scheduled`, `active`, `done`, `cancelled` or `failed`.
    pub state: Name,
    /// It will not change again.
    pub has_ended: bool,
    /// It has nowhere to run, whatever its state. `reason` says why.
    pub at_risk: bool,
    /// Why it failed, or what last befell it.
    pub reason: Option<Name>,
    pub preemptible: bool,
    pub flavor: Option<Name>,
    /// Of each instance.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub size: Resources,
    pub image: Option<Name>,
    /// The server group of its instances.
    pub group: Option<Name>,
    pub group_policy: Option<Name>,
    pub instances: Vec<LeaseInstance>,
    pub created_at: Moment,
    /// In seconds of running.
    pub duration: i64,
    /// When it began or is planned to. A queued lease has none.
    pub start: Option<Moment>,
    /// When it ended or is planned to.
    pub end: Option<Moment>,
    pub deadline: Option<Moment>,
    /// For a lease that waits in the queue: an estimate, and no promise.
    pub expected_start: Option<Moment>,
    /// The runs that are under way or planned, in order.
    pub periods: Vec<Period>,
}

/// One instance of a lease.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Seat")]
pub struct LeaseInstance {
    pub uuid: Name,
    /// Where it is, or is next to run.
    pub host: Option<Name>,
}

/// A stretch of time in which a lease's instances run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Period {
    pub start: Moment,
    pub end: Moment,
    /// The host of each instance, in their order.
    pub hosts: Vec<Name>,
}
