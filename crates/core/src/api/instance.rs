//! The calls that act on an instance which exists: commands and moves.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Call, FilterProperties, InstanceType, Server};
use crate::ledger::{Move, MoveState, Position};
use crate::model::{Failure, Name, is_default};
use crate::wire::lenient;

/// Tells an instance's host to do something to it.
#[derive(Serialize)]
pub struct InstanceCommand {
    #[serde(skip)]
    pub action: InstanceAction,
    pub instance_uuid: Name,
}

#[derive(Debug, Clone, Copy)]
pub enum InstanceAction {
    Delete,
    Stop,
    Start,
    Reboot,
    Pause,
    Unpause,
    Suspend,
    Resume,
}

impl Call for InstanceCommand {
    type Reply = CommandReply;

    fn method(&self) -> &'static str {
        match self.action {
            InstanceAction::Delete => "delete",
            InstanceAction::Stop => "stop",
            InstanceAction::Start => "start",
            InstanceAction::Reboot => "reboot",
            InstanceAction::Pause => "pause",
            InstanceAction::Unpause => "unpause",
            InstanceAction::Suspend => "suspend",
            InstanceAction::Resume => "resume",
        }
    }
}

/// Where a command was sent.
#[derive(Serialize, Deserialize)]
pub struct CommandReply {
    pub host: Option<Name>,
    pub zone: Name,
    /// Present if the host will tell how the command ended. It finds that among the instance's `actions`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
}

#[derive(Serialize)]
pub struct PrepResize {
    pub instance: MovedInstance,
    pub instance_type: InstanceType,
    /// It may be empty, since `instance` and `instance_type` say all that a worker needs.
    pub request_spec: Map<String, Value>,
    pub filter_properties: FilterProperties,
    /// The instance keeps its other extra specs, beside those of `instance_type`. `None` keeps none.
    pub drop_extra_specs: Option<Vec<Name>>,
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_spec: bool,
}

#[derive(Serialize)]
pub struct LiveMigration {
    pub instance: MovedInstance,
    /// `None` leaves the choice to the scheduler.
    pub dest: Option<Name>,
    /// The hosts do not share the disks, and must copy them.
    pub block_migration: bool,
    /// It may go to any host that has room. Only an admin may say so.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_spec: bool,
    /// The instances that must share its host go too. Without this, the reply is null.
    pub together: bool,
}

#[derive(Serialize, Deserialize)]
pub struct MoveReply {
    /// The [position](MoveView::position) of the move.
    pub position: Position,
    /// The instances that go along.
    pub companions: Vec<Name>,
}

/// Calls off an instance's move or resize. The reply comes before its hosts have done so.
#[derive(Serialize)]
pub struct CancelMove {
    pub instance_uuid: Name,
}

/// An instance's move or resize that is under way, or has ended in the last ten minutes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MoveView {
    /// Tells it from the instance's other moves.
    pub position: Position,
    pub state: MoveState,
    pub source: Option<Name>,
    pub destination: Name,
    /// Why it is being called off, or has failed.
    pub failure: Option<Failure>,
}

impl From<&Move> for MoveView {
    fn from(it: &Move) -> Self {
        let (source, destination) = (it.source.clone(), it.destination.clone());
        Self { position: it.position, state: it.state, source, destination, failure: it.failure.clone() }
    }
}

/// The argument `instance` of a move. Only `uuid` is required.
#[derive(Serialize)]
pub struct MovedInstance {
    pub uuid: Name,
    #[serde(flatten)]
    pub details: Option<InstanceDetails>,
}

#[derive(Serialize)]
pub struct InstanceDetails {
    host: Name,
    display_name: Option<Name>,
    project_id: Option<Name>,
    user_id: Option<Name>,
    reservation_id: Option<Name>,
}

impl From<&Server> for MovedInstance {
    fn from(server: &Server) -> Self {
        let Server { id, host, name, project_id, user_id, reservation_id, .. } = server.clone();
        let details = InstanceDetails { host, display_name: name, project_id, user_id, reservation_id };
        Self { uuid: id, details: Some(details) }
    }
}

/// Asks where an instance is. The reply is null if the zone has no such instance.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LocateInstance {
    #[serde(deserialize_with = "lenient::name")]
    pub instance_uuid: Name,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// During a move, this is the source.
    pub host: Name,
    /// Why the instance cannot move now, if that will pass by itself.
    pub busy: Option<Busy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_move: Option<MoveView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Busy {
    Building,
    Deleting,
    MovingTo(Name),
}
