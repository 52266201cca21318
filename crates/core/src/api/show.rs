//! The call `show`: an instance, a request or a reservation, with its history.

use serde::{Deserialize, Serialize};

use super::Server;
use crate::ledger::Tick;
use crate::model::hardware::Assignment;
use crate::model::{InstanceSpec, Name, RequestId};
use crate::plan::Why;
use crate::wire::lenient;

/// The most instances, and the most entries of history, in one reply.
pub const MAX_SHOWN: usize = 500;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Show {
    /// An instance's id or name, a request id or a reservation id.
    #[serde(deserialize_with = "lenient::name")]
    pub id: Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Instance,
    Request,
    Reservation,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ShowReply {
    pub subject: Subject,
    pub id: Name,
    /// The subject's instances that hold room now, or wait for it, in this zone or below it.
    pub instances: Vec<Server>,
    /// How many there are, of which `instances` may be only the first.
    pub instance_count: usize,
    /// What was asked for the subject, if that is an instance which holds room, has failed or was lost.
    #[serde(default)]
    pub spec: Option<InstanceSpec>,
    /// The cells and devices that such an instance has on its host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Assignment>,
    /// How its host was chosen, if the planner chose it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<Why>,
    /// Those that have finally failed, or were lost with their hosts.
    #[serde(default)]
    pub failed: Vec<Server>,
    /// The zones below that did not answer.
    #[serde(default)]
    pub unanswered: Vec<Name>,
    /// The child zone to which the instance was handed.
    pub child_zone: Option<Name>,
    /// Why the request's instances, or some of them, were refused.
    pub refusal: Option<Name>,
    /// The oldest line comes first.
    pub history: Vec<HistoryLine>,
}

impl ShowReply {
    /// Why the subject is where it is, if it is an instance that has a host.
    pub fn why_there(&self) -> Option<String> {
        let server =
            self.instances.first().filter(|it| self.subject == Subject::Instance && !it.host.is_empty())?;
        Some(match (&self.why, &self.spec) {
            (Some(why), _) => why.to_string(),
            _ if server.position.is_none() => "its host reported it, and zonecast did not place it".into(),
            (None, Some(spec)) if spec.lease_id.is_some() => "its lease has room booked there".into(),
            (None, _) => "no choice among hosts is on record".into(),
        })
    }
}

/// One entry of a worker's history. Whatever does not apply is null.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HistoryLine {
    /// The entry's place in one worker's history.
    pub number: u64,
    /// The age is counted in ticks, which do not pass while no worker runs.
    pub age_seconds: Tick,
    pub kind: String,
    pub request_id: Option<RequestId>,
    /// The first instance, if the entry is about several.
    pub instance: Option<Name>,
    /// How many instances it is about.
    pub count: u32,
    pub name: Option<Name>,
    pub flavor: Option<Name>,
    pub reservation_id: Option<Name>,
    pub project_id: Option<Name>,
    pub host: Option<Name>,
    /// The child zone that it is about.
    pub zone: Option<Name>,
    /// The worker that decided it.
    pub worker: Option<String>,
    /// The kind of a refusal, such as `ram` or `quota`.
    pub cause: Option<String>,
    /// What was refused, such as `stop` or `migrate`, unless that was a build.
    #[serde(default)]
    pub action: Option<Name>,
    pub explanation: String,
}
