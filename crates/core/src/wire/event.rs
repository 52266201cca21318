//! `scheduler_event`: what an API tier hears after the cast.

use std::net::IpAddr;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::Fields;
use crate::ledger::{Epoch, Event};
use crate::model::{FailureClass, LabelsRef, Name, Status};

pub(super) const METHOD: &str = "scheduler_event";

/// The arguments of a `scheduler_event`. Whatever is unknown, or does not apply, is null.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SchedulerEvent {
    /// The same in every repeat of this event, and in no other event.
    pub id: String,
    /// `active`, `failed`, `rescheduled`, `given_up`, `command_failed`, `gone`, `host_silent`, `host_down` or
    /// `host_up`; or `lease_` and `started`, `suspended`, `resumed`, `ending`, `ended`, `moved`, `failed`,
    /// `requeued` or `at_risk`; or `crashed`, `restarted`, `restart_given_up`, `waiting`, `wait_expired`, `evicting`,
    /// `evacuating`, `host_fenced` or `fence_failed`. More may come.
    pub kind: String,
    pub instance: Option<Name>,
    /// The instance's display name.
    pub name: Option<Name>,
    /// That name without its number, if it has one.
    pub base_name: Option<Name>,
    pub host: Option<Name>,
    /// The host's hypervisor, if it names one.
    pub node: Option<Name>,
    /// Of the request that put the instance on the host.
    pub request_id: Option<Name>,
    pub reservation_id: Option<Name>,
    pub project_id: Option<Name>,
    /// The lease that it befalls, or whose instance it befalls.
    pub lease_id: Option<Name>,
    /// A few words for operators. After a failure they are the host's own.
    pub reason: Option<Name>,
    /// The class of the failure that it tells of.
    pub failure: Option<FailureClass>,
    /// What the host last said of the instance.
    pub state: Option<Name>,
    pub fixed_ips: Vec<IpAddr>,
    pub epoch: u32,
    /// Its place in the zone's journal, as in a cast. A later event never has a lower one.
    pub position: u64,
}

impl SchedulerEvent {
    /// The message that tells of an event. Every worker writes the same bytes.
    pub fn cast(event: &Event) -> Bytes {
        let booked = LabelsRef::of(event.labels.as_ref());
        let args = Self {
            id: format!("{:032x}", event.id.as_u128()),
            kind: event.kind.name().into(),
            instance: event.instance.clone(),
            name: booked.name.map(Name::from),
            base_name: booked.base_name.map(Name::from),
            host: Some(event.host.clone()).filter(|host| !host.is_empty()),
            lease_id: event.lease_id.clone(),
            node: event.node.clone(),
            request_id: event.request_id.as_ref().map(|id| id.to_string().into()),
            reservation_id: booked.reservation.map(Name::from),
            project_id: event.project.clone(),
            reason: Some(Name::from(&*event.reason)),
            failure: event.failure,
            state: event.status.as_ref().and_then(Status::state).map(Name::from),
            fixed_ips: event.status.iter().flat_map(Status::fixed_ips).collect(),
            epoch: Epoch::of(event.position),
            position: event.position,
        };
        Fields::default()
            .with("method", METHOD)
            .with("args", &args)
            .with_unique_id(event.id.as_u128())
            .into_body()
    }

    /// `None` if the message is no event.
    pub fn read(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Cast {
            method: String,
            args: SchedulerEvent,
        }
        serde_json::from_slice(body).ok().filter(|cast: &Cast| cast.method == METHOD).map(|cast| cast.args)
    }
}
