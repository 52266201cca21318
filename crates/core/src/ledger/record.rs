//! What workers append to the journal. These types are a stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fit::Condition;
use super::leases::{ClockOp, Revision};
use super::{
    About, AdminRequest, Answered, Carryover, Choice, Delegation, DeliveryNote, Ending, Epoch, Fencing,
    HostId, ImageUse, KeptLaunch, Lead, LeaseEviction, MirrorOp, MoveStep, Position, Quota, Rules,
    Settlement, Term, Tick, WaitStep,
};
use crate::model::hardware::Assignment;
use crate::model::lease::Seconds;
use crate::model::{
    ActionResult, ApiError, ErrorClass, Failure, Group, InstanceSpec, Labels, Name, Numbers, RefusalCause,
    RequestId, RequestKey, SpecId, Tried, is_default,
};

/// A random number that a worker draws when it starts.
pub type WorkerId = u64;

/// The format of the records and snapshots that this release writes. It reads every earlier one.
/// The number must rise with any change to what they hold, and with any change to how the fold or the
/// reading of reports comes out. A worker of an older release then stops at the first such record.
pub const FORMAT: u32 = 2;

/// The format of a record or of a snapshot's header, however the rest of it looks.
pub fn format_of(json: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    serde_json::from_slice(json).ok().map(|Versioned { format }| format)
}

/// One message of the journal: all that a worker had ready.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record<O = Op> {
    pub format: u32,
    pub worker: WorkerId,
    /// Counts this worker's records from 1.
    pub number: u64,
    /// Where its writer's ledger stood; 0 if it was not yet in step with the journal.
    pub after: Position,
    /// How far its writer knew the archive to reach. No verdict depends on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub archived: Position,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begins: Option<Epoch>,
    pub ops: Vec<O>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Decide(Box<Decision>),
    /// A worker is about to send a request's casts again.
    Repeat {
        request: RequestKey,
    },
    /// The broker found no queue for a cast of the decision at `position`. It holds only if that cast was never repeated.
    Returned {
        request: RequestKey,
        position: Position,
        instance: Name,
        /// The hosts that did get a delete. Format 1 does not say, and so voids every delete of the instance.
        #[serde(default, skip_serializing_if = "is_default")]
        reached: Option<Vec<Name>>,
    },
    /// A request gives up the claims that it has not cast, as its outcome stood at `follows`.
    Unclaim {
        request: RequestKey,
        follows: Position,
    },
    /// A host failed this attempt to build an instance.
    Failed {
        instance: Name,
        host: Tried,
        attempt: u32,
        image: ImageUse,
        /// The attempt was to take in an instance that moves.
        #[serde(default, skip_serializing_if = "is_default")]
        of_move: bool,
        /// The position of the claim, unless the node did not say.
        #[serde(default, skip_serializing_if = "is_default")]
        position: Option<Position>,
        #[serde(default = "Failure::unexplained")]
        failure: Failure,
    },
    /// A host has carried out a command, or has failed to.
    ActionEnded {
        instance: Name,
        host: Name,
        result: Box<ActionResult>,
    },
    Answered(Box<Answered>),
    /// A call about an instance goes to the child `zone`, and so does every copy of it.
    Relay {
        request: RequestKey,
        follows: Option<Position>,
        zone: Name,
    },
    /// A hold ends.
    Settle {
        request: RequestKey,
        follows: Option<Position>,
        how: Settlement,
    },
    End(Box<Ending>),
    Fence(Box<Fencing>),
    /// Of the move whose claim has this position.
    Move {
        instance: Name,
        position: Position,
        step: MoveStep,
    },
    #[serde(rename = "decree")]
    AdminRequest(Box<AdminRequest>),
    Lease(Box<Revision>),
    Clock(Box<ClockOp>),
    Mirror(Box<MirrorOp>),
    /// The last result of the waiting request whose attempts have this key has been sent.
    WaitEnded(RequestKey),
    Evict(Box<LeaseEviction>),
    #[serde(rename = "bequest")]
    Carryover(Box<Carryover>),
    /// Of the message whose body has this hash.
    #[serde(rename = "suspect")]
    Redelivery(RequestKey, DeliveryNote),
    Lead {
        term: Term,
        step: Lead,
    },
    /// A worker has taken a snapshot, so no other need for a while.
    Snapshot,
    /// A worker says who it is, or with `None`, that it is leaving.
    #[serde(rename = "introduce")]
    Register {
        worker: WorkerId,
        about: Option<About>,
    },
    /// A second has passed. `digest` is that of the writer's ledger at the tick before.
    Tick {
        number: Tick,
        digest: u64,
    },
    Rules(Box<Rules>),
}

/// A worker's answer to a request: claims, a refusal, or some of each. All of it holds, or none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub request: RequestKey,
    /// The position of the outcome that this one follows, if the request has had one. Of several
    /// decisions that follow the same outcome, the first wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: Option<Position>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub intent: Intent,
    /// The host that a move leaves. It is `present` unless only the caller says that the instance is there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<Box<Placement>>,
    /// The move is a resize, and so its host may be its source. Format 1 does not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_resize: bool,
    /// A move was asked for, and is refused. Only the history reads this.
    #[serde(default, skip_serializing_if = "is_default", rename = "of_move")]
    pub is_move_request: bool,
    pub topic: Name,
    /// The spec of its instances. It is blank if `spec_id` names it. Read it with [`super::Ledger::spec_of`].
    #[serde(default, skip_serializing_if = "is_default", rename = "details")]
    pub spec: Arc<InstanceSpec>,
    #[serde(default, skip_serializing_if = "is_default", rename = "spec")]
    pub spec_id: Option<SpecId>,
    #[serde(default, skip_serializing_if = "is_default", rename = "booking")]
    pub labels: Option<Labels>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub numbers: Numbers,
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<Group>,
    /// It neither changes the policy of a group that has members, nor defines a group by a refusal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_group_policy: bool,
    /// It holds only if no other request holds an instance that it takes for present, or has a child hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heeds_holds: bool,
    /// The instances that [`Condition::Apart`] speaks of, unless they are those in its spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub apart_from: Vec<Name>,
    /// The limits of its project that it was planned under.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quota: Option<Quota>,
    /// Under that quota, leases count with their peak. In format 1 they counted all at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts_lease_peak: bool,
    /// Placement has found room for it, whatever the ledger's figures say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skips_capacity: bool,
    /// Where the live aggregates that it was planned under last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub regrouped_at: Position,
    /// Counts from 1.
    pub attempt: u32,
    /// The hosts of earlier attempts. One of them may still list an instance that it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tried: Vec<Tried>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placements: Vec<Placement>,
    /// Present if any instance is left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused: Option<Refused>,
    #[serde(default, skip_serializing_if = "is_default", rename = "dealings")]
    pub delegation: Option<Box<Delegation>>,
    /// What it refuses goes back to the parent, which may place that in another zone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hands_back: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<Box<WaitStep>>,
    /// If it has victims, the ledger that they were chosen on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub victims_as_of: Position,
    /// For a build, its instances' launch arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch: Option<Arc<KeptLaunch>>,
    /// Its instance is built again, and keeps the launch arguments that it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_rebuild: bool,
    /// This and the fields below are for people. No verdict depends on them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_id: Option<RequestId>,
    /// The method of a command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub call: Option<Name>,
    /// The instances that are refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unplaced: Vec<Name>,
    /// Why the last attempt failed. A refusal has it only if no parent zone will try again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
}

impl Decision {
    pub fn labels_of(&self, instance: &str) -> Option<Labels> {
        self.numbers.label(instance, self.labels.as_ref())
    }

    /// Whether one of its placements takes new room.
    pub(super) fn claims(&self, placement: &Placement) -> bool {
        self.intent.claims() && !placement.present
    }
}

/// What a decision's placements are for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// Each claims room for something new.
    #[default]
    Build,
    /// It claims a second place for an instance, which keeps its first until it arrives.
    Move,
    /// A call about something goes to the host that has it, and claims nothing.
    #[serde(rename = "visit")]
    Forward,
    /// A delete goes to every host that has the instance.
    Delete,
    /// A call goes to any host, and claims nothing.
    #[serde(rename = "errand")]
    NoClaim,
}

impl Intent {
    pub fn claims(self) -> bool {
        matches!(self, Self::Build | Self::Move)
    }
}

/// One instance's host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub instance: Name,
    pub host: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<Name>,
    /// Spares a look-up by name, where a decision is folded by the ledger that it was planned on.
    #[serde(skip)]
    pub id: Option<HostId>,
    /// The limits that it was planned under, beyond the host's capacity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub assignment: Option<Arc<Assignment>>,
    /// The spot instances that must leave the host before this and the later placements fit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub victims: Vec<Name>,
    /// The host's disk is shared storage, and is not checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_disk: bool,
    /// The instance is there already, through another request, and claims nothing more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub present: bool,
    /// It moves along with the decision's first instance, and has the spec and labels that it has at the source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_companion: bool,
    #[serde(default, skip_serializing_if = "is_default", rename = "why")]
    pub choice: Option<Choice>,
}

/// Why instances were left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refused {
    /// The class of error that a caller sees.
    pub error: ErrorClass,
    pub reason: Name,
    /// The ledger that it was true of.
    pub as_of: Position,
    /// That ledger was known to be newer than the request, and none of the worker's own claims
    /// was in flight. A refusal that is not firm holds only if no room has appeared since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub firm: bool,
    /// Absent if the class implies it, and in records of format 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<RefusalCause>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub could_start_at: Option<Seconds>,
}

impl Refused {
    pub fn new(error: &ApiError, as_of: Position, firm: bool) -> Self {
        Self {
            error: error.class,
            reason: error.reason.as_str().into(),
            as_of,
            firm,
            cause: error.stated_cause(),
            could_start_at: error.could_start_at,
        }
    }

    /// A refusal that no later change to the ledger makes void.
    pub fn firm(error: ApiError, as_of: Position) -> Self {
        Self::new(&error, as_of, true)
    }

    /// Whether an instance that it refuses after a failed attempt has finally failed. One that was deleted
    /// meanwhile has not, nor one whose id is another's.
    pub fn leaves_failed(&self) -> bool {
        !matches!(self.error, ErrorClass::InstanceNotFound | ErrorClass::InstanceExists)
    }

    pub fn cause(&self) -> RefusalCause {
        self.cause.unwrap_or(RefusalCause::of_class(self.error))
    }

    pub fn to_error(&self) -> ApiError {
        let error = ApiError::new(self.error, &*self.reason).with_cause(self.cause());
        ApiError { could_start_at: self.could_start_at, ..error }
    }
}
