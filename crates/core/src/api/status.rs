//! The calls about a zone's workers: `status`, `get_policy` and `ping`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Problem, Totals};
use crate::ledger::{About, Rules, Tick};
use crate::model::Name;
use crate::model::lease::Seconds;
use crate::plan::roster::HostState;
use crate::policy;

/// An idle worker is heard every 30 seconds.
pub const QUIET_SECONDS: Tick = 40;

#[derive(Serialize)]
pub struct GetStatus {}

/// The zone's health, as one worker sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ZoneStatus {
    /// Its own, and then those of the zones below it.
    #[serde(default)]
    pub problems: Vec<Problem>,
    /// With the zones below it, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<Totals>,
    pub workers: Vec<Member>,
    /// The seconds since the worker's ledger last differed from another's, if it ever has.
    pub disagreed_seconds_ago: Option<Tick>,
    pub hosts_by_state: BTreeMap<HostState, usize>,
    /// Compute hosts, with the likeliest to have unread casts first: the silent, then those that are building.
    pub some_hosts: Vec<(Name, HostState)>,
    pub instances: usize,
    /// The instances that wait for room.
    #[serde(default)]
    pub waiting: usize,
    pub overdue_claims: usize,
    /// The overdue claims that are for the destination of a move.
    #[serde(default)]
    pub overdue_moves: usize,
    /// The oldest comes first.
    pub some_overdue: Vec<Overdue>,
    #[serde(default)]
    pub clocks: Clocks,
}

/// The clocks that the last poll found to differ from the zone's time, and the number that did not.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Clocks {
    /// The zone's time of day, in seconds since 1970, once that is settled.
    #[serde(default)]
    pub time: Option<Seconds>,
    pub in_step: usize,
    /// The seconds by which each worker's clock is ahead, by the worker's id.
    pub workers_ahead: BTreeMap<String, Seconds>,
    pub hosts_ahead: BTreeMap<Name, Seconds>,
}

/// Words by how much a clock is out.
pub fn skew(ahead_s: Seconds) -> String {
    format!("{} s {}", ahead_s.unsigned_abs(), if ahead_s > 0 { "ahead" } else { "behind" })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    #[serde(flatten)]
    pub about: About,
    pub heard_seconds_ago: Tick,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overdue {
    pub instance: Name,
    pub host: Name,
    pub age_seconds: Tick,
    /// The instance is on another host, and is to move to this one.
    #[serde(default)]
    pub is_move: bool,
}

/// Asks for what another process needs, beside the hosts, to plan as the workers do.
#[derive(Serialize)]
pub struct GetPolicy {}

#[derive(Serialize, Deserialize)]
pub struct PolicyInForce {
    pub rules: Rules,
    pub settings: policy::Settings,
}

#[derive(Serialize)]
pub struct PingReply {
    pub arg: Value,
    pub service: Name,
}
