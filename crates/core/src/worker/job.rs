//! One request in a worker's hands, from its delivery to its acknowledgement.

use std::time::Duration;

use bytes::Bytes;

use super::commit::VictimWait;
use super::permissions::Denial;
use super::probe::Probe;
use super::tree::{Sender, TreeJob};
use super::{Delivery, Destination, RejectedQueue};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Op, Position};
use crate::model::{ApiError, Name, Request, RequestKey, Role};
use crate::plan::{Plan, Purpose};
use crate::wire::nova::NovaMessage;
use crate::wire::{Message, Method, OfferMode, ZoneMessage};

/// Counts a session's requests in order of arrival.
pub type JobId = u64;

pub type Messages = Vec<(Destination, Bytes)>;

pub struct Job {
    pub id: JobId,
    pub state: State,
    pub delivery: Delivery,
    pub arrived_at: Duration,
    /// The message, without another zone's wrapping. It holds the request's secrets, which go nowhere
    /// else but into casts and to other zones.
    pub body: Bytes,
    pub message: Message,
    pub sender: Sender,
    /// Nothing says that the message was seen before, so an ended outcome under its key is another request's.
    pub is_new: bool,
    /// The ledger is known to hold all that the journal did when the message arrived.
    pub is_synced: bool,
    pub build: BuildProgress,
    pub tree: TreeJob,
}

/// How far a job has come. Each state that sends waits for the broker's confirms, so a crash can repeat
/// a message but never lose one.
pub enum State {
    /// The sender's permission has yet to be checked. It is checked once, since the job's own steps
    /// change the evidence. A message from another zone may then call for a first step of its own.
    Received {
        first_step: Option<Box<Next>>,
    },
    Ready,
    Probing(Probe),
    /// The job's operation is in the journal, and only its answer is left.
    Appended,
    /// The job waits for the verdict on its operation.
    Proposing(Proposal),
    Casting {
        unconfirmed: usize,
        reply: PendingReply,
    },
    /// Some casts came back or were overtaken, and the journal is being told. The reply stands unless that
    /// leaves an instance to be placed again.
    Retracting(PendingReply),
    /// The last messages are out. The delivery is acknowledged once they are confirmed.
    Replying {
        unconfirmed: usize,
    },
}

/// What a job has asked the journal to accept.
pub enum Proposal {
    /// A step of its outcome. If that claims room, the planner holds this plan until the verdict.
    Outcome(Option<Box<Plan>>),
    Release,
    ChildAnswer,
    Relay,
}

/// What is to happen after a job's step.
pub enum Next {
    /// Take another step at once.
    Again,
    /// Take another step once the ledger holds all that the journal holds now.
    Sync,
    /// Take another step once this has been folded.
    Append(Op),
    /// Take another step shortly.
    Postpone,
    /// Take another step after a pause, in which another request's hold may end, or victims may leave. Other
    /// messages go on meanwhile.
    AwaitHold,
    /// Take another step once some of this worker's claims have landed. Newer jobs wait behind it.
    Blocked,
    /// The tree, the batcher or the leases will wake the job.
    Wait,
    Propose(Op, Proposal),
    /// Send these casts, each about an instance, and then the reply.
    Cast(Vec<(Name, Destination, Bytes)>, PendingReply),
    Reply(Messages),
    /// Tell the caller, and put the message in the rejected queue.
    Reject(ApiError),
    /// Put the message in the rejected queue, and tell nobody: another copy may yet be answered.
    GiveUp(&'static str),
    Forbid(Denial),
}

/// What to say once a job's casts are safe.
pub struct PendingReply {
    /// The position of the outcome that it tells of.
    pub position: Position,
    /// The casts were certainly the first, so one that comes back has reached nobody.
    pub is_first: bool,
    /// The instance and the host of each cast that came back.
    pub returned: Vec<(Name, Name)>,
    /// The failures of commands that a move has overtaken. The journal must have them before the reply goes.
    pub overtaken: Vec<Op>,
    pub messages: Messages,
}

/// What a job that places instances remembers across its attempts.
#[derive(Default)]
pub struct BuildProgress {
    /// The journal has been told of the failed build behind this reschedule.
    pub has_noted_failure: bool,
    /// The job has had its one chance to be solved with others.
    pub was_batched: bool,
    /// The casts of an earlier decision may not have been sent, so they go with those of the next.
    pub owes_casts: bool,
    /// The leader has made the job, for a request that waits.
    pub is_attempt: bool,
    pub has_sent_result: bool,
    /// Present while its casts wait for victims to leave.
    pub victim_wait: Option<VictimWait>,
    /// Its caller has had the reply ahead of the result.
    pub has_replied: bool,
}

impl Delivery {
    /// What a rejected queue may keep of it. Nova's messages hold tokens and passwords.
    pub(super) fn body_to_keep(&self) -> Bytes {
        match self.role {
            Role::Nova => {
                Bytes::from_static(br#"{"withheld": "a message of Nova's, which may hold secrets"}"#)
            }
            _ => self.body.clone(),
        }
    }

    /// Whether a worker may have had this message, and stopped half way.
    pub(super) fn may_be_begun(&self) -> bool {
        self.redelivered || ZoneMessage::is_resent(&self.body)
    }
}

impl Job {
    pub fn new(id: JobId, delivery: Delivery, body: Bytes, message: Message, arrived_at: Duration) -> Self {
        let may_be_repeat = delivery.may_be_begun() || message.has_unique_id;
        Self {
            id,
            state: State::Received { first_step: None },
            is_new: !may_be_repeat || Sabotage::Redelivery.is_on(),
            // The quarantine has taken a redelivery through the journal already.
            is_synced: delivery.redelivered,
            delivery,
            arrived_at,
            body,
            sender: Sender::Caller,
            build: BuildProgress::default(),
            tree: TreeJob::of(&message),
            message,
        }
    }

    /// Whether the next step needs a ledger that has caught up with the journal. A new claim does not,
    /// since the journal judges it. `may_forward` says that a child zone may have the instance.
    pub fn reads_ledger(&self, may_forward: bool) -> bool {
        if matches!(self.state, State::Received { .. }) {
            return matches!(self.delivery.role, Role::Node(_));
        }
        match self.message.method {
            _ if self.tree.veto().is_some() => false,
            Method::RunInstance(_) | Method::ZoneSummary | Method::Ping { .. } | Method::Inquire(_) => false,
            // A parent moves a server group elsewhere once a bid says that none of it is here.
            Method::ZoneOffers { mode, ref requests } => {
                mode != OfferMode::Cached || requests.iter().flatten().any(|request| request.group.is_some())
            }
            Method::End(_) => may_forward,
            Method::Nova(ref message) => matches!(message, NovaMessage::Select(_)),
            _ => true,
        }
    }

    /// Goes back to the first step after a lost race. The verdict has brought the ledger up to date.
    pub fn start_over(&mut self) -> Next {
        tracing::debug!(request_id = &*self.message.request_id, "the journal has moved on; planning again");
        self.is_synced = true;
        Next::Again
    }

    /// The request of a build, a move or a routed call.
    pub fn placing(&self) -> (&Request, Purpose) {
        self.message.method.placing().expect("only a job that places instances comes this way")
    }

    /// Maps an index among the job's instances to its index in the whole request.
    pub fn launch_index(&self, at: usize) -> usize {
        self.sender.share().map_or(at, |share| share.indices[at])
    }

    /// The message that puts the delivery in the rejected queue, where it is kept.
    pub fn rejection(&self, cause: String) -> (Destination, Bytes) {
        tracing::error!(request_id = &*self.message.request_id, "rejected a message: {cause}");
        let to = Destination::Rejected {
            delivery: self.delivery.tag,
            cause,
            queue: RejectedQueue::Kept,
            is_forbidden: false,
        };
        (to, self.delivery.body_to_keep())
    }

    /// Estimates the size of the job's casts, each of which repeats the request.
    pub fn cast_bytes(&self) -> usize {
        let instances = self.message.method.placing().map_or(0, |(request, _)| request.instances.len());
        instances * self.body.len()
    }
}

/// Makes the `_unique_id` of a message that a request causes. A repeat gets the same one, so that
/// receivers that drop duplicates drop it.
pub fn message_id(request: RequestKey, position: Position, what: &str) -> u128 {
    derived_key(request, position, what).as_u128()
}

/// Names something that a request's outcome at `position` has caused.
pub fn derived_key(request: RequestKey, position: Position, what: &str) -> RequestKey {
    RequestKey::of(&[&request.as_u128().to_le_bytes()[..], &position.to_le_bytes(), what.as_bytes()].concat())
}
