//! What the node agent asks of a worker, and what a worker casts in return.
//!
//! Nodes talk to each other, and hear answers, only by way of a worker. So a node's account needs
//! no queue but its own, and no key but the scheduler's.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::MoveStep;
use crate::model::hardware::Assignment;
use crate::model::{Access, ActionResult, ErrorClass, Failure, InstanceSpec, Labels, Name, Resources};
use crate::wire::field_error::FieldError;
use crate::wire::lease::Moment;
use crate::wire::limits::{MAX_HOST_BYTES, MAX_NAME_BYTES};
use crate::wire::request::Origin;
use crate::wire::scalar::check_name;
use crate::wire::{Method, Place, json};

/// The most instances in one check. With the longest ids it still fits in a request.
pub const MAX_CHECKED: usize = 1000;

/// Marks a [`Notice`]. A routed call cannot carry a namespace, so no caller can have one sent.
pub(super) const NAMESPACE: &str = "zonecast";

/// A node's cast to the scheduler.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "method", content = "args", rename_all = "snake_case")]
pub enum NodeCall {
    /// Have any of these guests of `host` been placed elsewhere? The answer repeats `question`.
    CheckInstances { host: Name, question: u64, instances: Vec<Name> },
    /// `host` has accepted a `prep_resize`, so the source may send the guest.
    FetchInstance { instance_uuid: Name, host: Name },
    /// `host` is ready for the move that was cast at `position`, and does nothing before it is answered.
    BeginMove { instance_uuid: Name, host: Name, position: u64, live: bool, copy_disks: bool },
    /// What `host` knows of the end of that move.
    ReportMove { instance_uuid: Name, host: Name, position: u64, step: MoveStep },
    /// The source has sent the guest to `host`.
    InstanceMoved { instance_uuid: Name, host: Name, arrival: Arrival },
    /// `host` has carried out a command, or has failed to.
    ActionEnded {
        instance_uuid: Name,
        host: Name,
        #[serde(flatten)]
        result: ActionResult,
    },
}

/// What a host must know if it has been declared down.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fence {
    /// The claims behind all casts before this position have ended.
    pub position: u64,
    /// The guests that nobody has a claim for, each with another host that lists it.
    pub adopted_elsewhere: BTreeMap<Name, Name>,
    /// No report of the host has come since, so its guests may yet be placed elsewhere.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_closed: bool,
}

/// Whether a host may start a guest that has crashed, or has stopped with the machine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permit {
    Granted,
    /// It was deleted or lost, or its lease is not running.
    Denied,
    /// The zone cannot tell yet, as during a move. The host asks again.
    #[default]
    Deferred,
}

/// A worker's cast to a node, because of a [`NodeCall`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "method", content = "args", rename_all = "snake_case")]
pub enum Notice {
    /// The guest's lease is now to end at this time. The host only keeps it, and lists it.
    SetLeaseEnd { instance_uuid: Name, ends_at: Moment },
    InstancesChecked {
        question: u64,
        elsewhere: BTreeMap<Name, Rival>,
        /// Those that the host may send, or has sent. A worker of the released version does not say.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        moving: Option<Vec<Name>>,
        /// Present if the host has ever been declared down.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fence: Option<Fence>,
        /// Whether the host may start each guest of its own accord.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        permits: BTreeMap<Name, Permit>,
    },
    /// To the source of a resize.
    SendInstance {
        instance_uuid: Name,
        dest: Name,
        /// The size of the root and ephemeral disks that it is to have there.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        disk_gb: Option<i64>,
    },
    /// To the destination of a live migration, which answers with `begin_move` if it is ready.
    PrepareMove { instance_uuid: Name, copy_disks: bool },
    /// To the source: the move has begun.
    StartMove {
        instance_uuid: Name,
        dest: Name,
        live: bool,
        copy_disks: bool,
        disk_gb: Option<i64>,
        /// What a guest that keeps its size is to have on the destination.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
        assignment: Option<Arc<Assignment>>,
    },
    /// To the host of a resize in place that has begun, with what the instance is to become.
    ResizeInstance {
        instance_uuid: Name,
        #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
        #[serde(rename = "details")]
        spec: Arc<InstanceSpec>,
        #[schemars(with = "Option<String>")]
        labels: Option<Labels>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
        assignment: Option<Arc<Assignment>>,
    },
    /// To the source, which is to call the move off if it can. It is repeated until the move has ended.
    StopMove { instance_uuid: Name, is_destination_down: bool },
    /// To the destination, which is to say whether the guest has come.
    FindInstance {
        instance_uuid: Name,
        /// If it has, the move goes on only with `receive_instance`, which follows once a report lists it.
        #[serde(default, skip_serializing_if = "crate::model::is_default")]
        is_one_way: bool,
    },
    /// To the destination of any move, with the instance as it was claimed there.
    ReceiveInstance {
        instance_uuid: Name,
        #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
        #[serde(rename = "details")]
        spec: Arc<InstanceSpec>,
        #[schemars(with = "Option<String>")]
        #[serde(rename = "booking")]
        labels: Option<Labels>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
        assignment: Option<Arc<Assignment>>,
        arrival: Arrival,
    },
    /// To the destination, if the instance was deleted on its way.
    DiscardInstance { instance_uuid: Name },
    /// To a host that lists the instance among its `leftovers`. Unless it is deleted, its shared disks are in use.
    ClearLeftover { instance_uuid: Name, is_deleted: bool },
}

/// The host on which an instance has been placed, which is not the one that asked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rival {
    pub host: Name,
    /// The asker's reports have listed it too, since it was last declared down.
    pub is_listed_here: bool,
}

/// How a guest reaches its destination, and what is left to do there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Arrival {
    pub live: bool,
    pub resize: bool,
    pub start: bool,
    /// It came live, but was not running, so nothing is to start it if it turns out to have stopped on the way.
    #[serde(default, skip_serializing_if = "crate::model::is_default")]
    pub is_paused: bool,
    /// A worker sets this if an operator moved a lease's guest, which its lease has then not suspended.
    #[serde(default, skip_serializing_if = "crate::model::is_default")]
    pub is_unparked: bool,
    /// A worker sets this if only the new size of a resize was claimed, so that the guest may not run with the old.
    #[serde(default, skip_serializing_if = "crate::model::is_default")]
    pub is_one_way: bool,
}

impl NodeCall {
    pub(in crate::wire) fn read(origin: &Origin<'_>) -> Result<Method, FieldError> {
        if matches!(origin.access, Access::Tenant { .. }) {
            return Err(FieldError::new("_context_is_admin: this method is for nodes")
                .with_class(ErrorClass::AdminRequired));
        }
        let mut call: Self = json::parse(origin.text)?;
        if let Self::ActionEnded { result, .. } = &mut call {
            check_name(&result.action, MAX_NAME_BYTES)
                .map_err(|problem| FieldError::at("args.action", problem))?;
            result.failure = result.failure.take().map(|given| Failure::new(given.class, given.message()));
        }
        if let Self::ReportMove { step, .. } = &mut call {
            clean(step);
        }
        let (Self::CheckInstances { host, .. }
        | Self::FetchInstance { host, .. }
        | Self::ActionEnded { host, .. }
        | Self::BeginMove { host, .. }
        | Self::ReportMove { host, .. }
        | Self::InstanceMoved { host, .. }) = &call;
        check_name(host, MAX_HOST_BYTES).map_err(|problem| FieldError::at("args.host", problem))?;
        if matches!(&call, Self::CheckInstances { instances, .. } if instances.len() > MAX_CHECKED) {
            return Err(FieldError::at("args.instances", format!("has more than {MAX_CHECKED} ids")));
        }
        Ok(Method::Node(call))
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a call is plain JSON")
    }
}

/// Makes a node's words fit to be stored and shown, and its sizes fit to be charged.
fn clean(step: &mut MoveStep) {
    let failure = match step {
        MoveStep::Begin | MoveStep::Sent { .. } | MoveStep::Miss => None,
        MoveStep::Cancel { failure } | MoveStep::Stay { failure } => Some(failure),
        MoveStep::Finish { kept_size, failure, .. } => {
            if let Some(size) = kept_size {
                size.custom.retain(|_, amount| *amount > 0);
                size.raise_to(&Resources::default());
            }
            failure.as_mut()
        }
    };
    if let Some(given) = failure {
        *given = Failure::new(given.class, given.message());
    }
}

impl Notice {
    pub fn cast_at(&self, place: Place) -> Bytes {
        let mut cast = serde_json::json!(self);
        cast["namespace"] = NAMESPACE.into();
        cast["zonecast"] = serde_json::json!(place);
        cast.to_string().into()
    }
}
