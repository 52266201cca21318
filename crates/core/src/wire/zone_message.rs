//! What one zone sends another: a note of its own, around a message that it passes on byte for byte.
//!
//! So the context and every launch argument reach the host, whatever the message's generation, and a
//! child reads a request just as its parent did.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::field_error::FieldError;
use super::json;
use super::limits::{MAX_TRAIL, MAX_ZONE_MESSAGE_BYTES};
use super::scalar::check_name;
use crate::ledger::{Account, Position, Verb, ZoneId};
use crate::model::{ApiError, Blob, ErrorClass, Name, Request, RequestKey, is_default};

/// Every zone message begins with this, so a plain request is told apart without parsing.
const OPENING: &str = r#"{"zonecast_post":"#;

/// A zone message ends with this once it has been taken out of the rejected queue.
const RESENT_ENDING: &[u8] = br#","resent":true}"#;

/// The note that a zone puts around a message.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ZoneMessage {
    /// A parent wants a reply to the message, sent to the asking worker alone. Nobody keeps a record.
    Question(Question),
    /// A parent orders a child to place, commit or cancel the share that the trail's last hop names.
    Order {
        trail: Vec<Hop>,
        verb: Verb,
        #[serde(default, skip_serializing_if = "is_default")]
        blob: Option<Blob>,
    },
    /// A child tells its parent what became of a share.
    Answer { trail: Vec<Hop>, account: Account },
    /// A parent passes a message on, for the child to handle as its own.
    Relay {
        trail: Vec<Hop>,
        #[serde(rename = "is_afresh")]
        is_new: bool,
        /// The parent's key for this use of the message, which all its copies share. Format 1's relays have none.
        #[serde(default, skip_serializing_if = "is_default")]
        key: Option<RequestKey>,
        /// The message is a release that may be for an earlier build in another zone.
        #[serde(default, skip_serializing_if = "crate::model::is_default")]
        may_be_late: bool,
    },
    /// A child tells its parent what a relayed message's caller is to hear.
    #[serde(rename = "echo")]
    RelayedReply { trail: Vec<Hop>, results: Vec<Box<RawValue>>, replies: Vec<Box<RawValue>> },
    /// A child sends a failed build up. `parents` are the addresses of the zones that it has yet to pass.
    #[serde(rename = "rebound")]
    Reschedule {
        parents: Vec<Name>,
        #[serde(rename = "is_afresh")]
        is_new: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub number: u64,
    /// The zones that have asked in turn, from the first.
    pub path: Vec<ZoneId>,
    /// How long the asker will wait.
    #[serde(rename = "patience_ms")]
    pub timeout_ms: u32,
}

/// One step of a message's way down the tree. The hops come back with the answer, so a parent needs
/// to keep nothing but its ledger.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    pub zone: ZoneId,
    /// Where that zone listens for answers.
    pub address: Name,
    /// That zone's name for the child.
    pub child: Name,
    /// A relay has no share.
    #[serde(default, skip_serializing_if = "is_default")]
    pub share: Option<OrderedShare>,
}

/// A share of a request, as the child learns of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OrderedShare {
    /// The parent's key for the request.
    pub request: RequestKey,
    /// Where the hand-over stands in the parent's journal.
    pub position: Position,
    /// The instances' places in the message, in rising order.
    pub indices: Vec<usize>,
    pub min_count: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_hold: bool,
    /// The child may evict spot instances, to reach `min_count`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evicts: bool,
    /// The attempts that other zones have used up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
}

/// A child's reply to a question.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub question: u64,
    /// The result, or an exception's class and reason.
    pub outcome: Result<Box<RawValue>, (ErrorClass, Name)>,
}

impl ZoneMessage {
    /// Takes a zone message apart. Any other body is a message with no note.
    pub fn open(body: &Bytes) -> Result<(Option<Self>, Bytes), String> {
        #[derive(Deserialize)]
        struct Parts<'a> {
            zonecast_post: ZoneMessage,
            #[serde(borrow)]
            message: &'a RawValue,
        }
        if !body.starts_with(OPENING.as_bytes()) {
            return Ok((None, body.clone()));
        }
        let read = || {
            let Parts { zonecast_post: note, message } =
                json::parse(json::text(body, MAX_ZONE_MESSAGE_BYTES)?)?;
            note.check().map_err(|problem| FieldError::at("zonecast_post", problem))?;
            Ok((Some(note), body.slice_ref(message.get().as_bytes())))
        };
        read().map_err(|error: FieldError| format!("a message from another zone is malformed: {error}"))
    }

    /// Wraps a message that has been read.
    pub fn around(&self, message: &[u8]) -> Bytes {
        let note = serde_json::to_vec(self).expect("a note is plain JSON");
        let message = json::trim(str::from_utf8(message).unwrap_or_default());
        [OPENING.as_bytes(), &note, br#","message":"#, message.as_bytes(), b"}"].concat().into()
    }

    /// Whether a body is an order or an answer, which a hand-over waits for with no deadline.
    pub fn is_awaited(body: &[u8]) -> bool {
        matches!(
            Self::open(&Bytes::copy_from_slice(body)),
            Ok((Some(Self::Order { .. } | Self::Answer { .. }), _))
        )
    }

    /// A rejected body as it is to be sent again. A zone message is marked, since the broker will not say that
    /// a worker has had it, and may have left its work half done.
    pub fn resent(body: &[u8]) -> Bytes {
        match body
            .strip_suffix(b"}")
            .filter(|_| body.starts_with(OPENING.as_bytes()) && !Self::is_resent(body))
        {
            Some(members) => [members, RESENT_ENDING].concat().into(),
            None => Bytes::copy_from_slice(body),
        }
    }

    pub fn is_resent(body: &[u8]) -> bool {
        body.starts_with(OPENING.as_bytes()) && body.ends_with(RESENT_ENDING)
    }

    /// A note's names go into routing keys, results and logs.
    fn check(&self) -> Result<(), String> {
        let is_name = |name: &Name| check_name(name, super::limits::MAX_NAME_BYTES);
        let trail = match self {
            Self::Question(_) => return Ok(()),
            Self::Reschedule { parents, .. } => return parents.iter().try_for_each(is_name),
            Self::Answer { trail, account } => {
                let mut names =
                    account.placements.iter().flat_map(|remote| remote.path.iter().chain([&remote.host]));
                names.try_for_each(is_name)?;
                if let Some(hand_back) = &account.hand_back {
                    check_name(&hand_back.reason, MAX_ZONE_MESSAGE_BYTES)?;
                }
                trail
            }
            Self::Order { trail, .. } | Self::Relay { trail, .. } | Self::RelayedReply { trail, .. } => trail,
        };
        let has_shares = matches!(self, Self::Order { .. } | Self::Answer { .. });
        if !(1..=MAX_TRAIL).contains(&trail.len())
            || trail.iter().any(|hop| hop.share.is_some() != has_shares)
        {
            return Err("its trail does not suit it".into());
        }
        trail.iter().flat_map(|hop| [&hop.address, &hop.child]).try_for_each(is_name)
    }
}

impl OrderedShare {
    /// What the child knows the share by. Each hand-over is a request of its own there.
    pub fn key(&self, child: &str) -> RequestKey {
        let (request, position) = (self.request.as_u128().to_le_bytes(), self.position.to_le_bytes());
        RequestKey::of(&[&request[..], &position, child.as_bytes()].concat())
    }

    /// Narrows the message's request to the share.
    pub fn narrow(&self, request: &mut Request) -> Result<(), &'static str> {
        request.batch = request.spread_batch();
        let instances =
            self.indices.iter().map(|&at| request.instances.get(at).cloned()).collect::<Option<Vec<_>>>();
        request.instances = instances
            .filter(|instances| !instances.is_empty() && self.indices.is_sorted_by(|a, b| a < b))
            .ok_or("its share names instances that its request does not have")?;
        request.min_count = self.min_count.min(request.instances.len());
        request.retry.attempts = request.retry.attempts.max(self.attempts);
        Ok(())
    }
}

impl Reply {
    pub fn to(question: &Question, result: Result<&impl Serialize, &ApiError>) -> Bytes {
        let outcome = result
            .map(|result| serde_json::value::to_raw_value(result).expect("a result is plain JSON"))
            .map_err(|failure| (failure.class, failure.reason.as_str().into()));
        serde_json::to_vec(&Self { question: question.number, outcome })
            .expect("a reply is plain JSON")
            .into()
    }

    pub fn read(body: &[u8]) -> Result<Self, String> {
        json::text(body, MAX_ZONE_MESSAGE_BYTES).and_then(json::parse).map_err(|error| error.to_string())
    }
}

/// Reads a child's result. The error names the field, and quotes no value.
pub fn read_result<'a, T: Deserialize<'a>>(result: &'a RawValue) -> Result<T, String> {
    json::parse(result.get()).map_err(|error| error.to_string())
}
