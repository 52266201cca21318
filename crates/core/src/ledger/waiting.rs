//! The requests that wait for room. These types are a stored format.
//!
//! Each is tried as an ordinary build under a key of its own, and the outcome under that key says how far it has come.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::leases::Launch;
use super::{Position, Refused, Tick};
use crate::model::{Evacuation, InstanceSpec, Labels, Name, Numbers, RequestId, RequestKey, Tie, is_default};

/// The most instances that may wait in a zone. One project may have half of each limit.
const MAX_INSTANCES: usize = 40_000;
const MAX_LAUNCH_BYTES: usize = 128 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitingRequest {
    /// The `_unique_id` of its attempts, which gives their key.
    pub unique_id: Name,
    pub request_id: RequestId,
    /// Those that have not been deleted.
    pub instances: Vec<Name>,
    pub min_count: usize,
    /// Requests of one class fit the same hosts.
    pub class: RequestKey,
    pub spec: Arc<InstanceSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Option<Labels>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub numbers: Numbers,
    /// Its message. One instance that is to be built again has none, and its attempts are written from its spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch: Option<Launch>,
    /// An evacuee waits for as long as it takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evacuation: Option<Evacuation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    pub queue_seconds: Tick,
    /// Why it was last refused.
    pub lacks: Refused,
    /// No plan has been made for it yet, so `lacks` says only why it is here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_untried: bool,
    /// Orders those that joined at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rank: u32,
    /// The fold sets this and the next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joined_at: Position,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Tick,
}

/// What a decision that places nothing does about the queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitStep {
    Join(Box<WaitingRequest>),
    /// An attempt has failed, and its request waits on.
    Stay,
    /// An instance is deleted that waits, or that an evacuation would bring back.
    Cancel(Name),
}

/// What an outcome keeps of its [`WaitStep`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waited {
    Joined,
    Stayed,
    Cancelled,
}

/// Orders the queue: by precedence, then evacuees before the rest, and then by age.
pub type Turn = (Precedence, bool, Position, u32, RequestKey);

/// Spot instances come last, since an ordinary request would evict them. Then the highest priority is first.
type Precedence = (bool, Reverse<i32>);

#[derive(Debug, Clone, Copy, Default)]
struct Size {
    instances: usize,
    launch_bytes: usize,
}

#[derive(Debug, Clone, Default)]
pub struct WaitQueue {
    by_key: HashMap<RequestKey, WaitingRequest>,
    turns: BTreeSet<Turn>,
    expiries: BTreeSet<(Tick, RequestKey)>,
    /// An instance that has started may lose its room again, and so be in a later request too.
    by_instance: HashMap<Name, SmallVec<[RequestKey; 1]>>,
    /// The class and key of each that no plan has been made for.
    untried: BTreeSet<(RequestKey, RequestKey)>,
    evacuees_by_bond: HashMap<Tie, BTreeSet<RequestKey>>,
    total: Size,
    by_project: HashMap<Option<Name>, Size>,
}

impl WaitStep {
    pub(super) fn waited(&self) -> Waited {
        match self {
            Self::Join(_) => Waited::Joined,
            Self::Stay => Waited::Stayed,
            Self::Cancel(_) => Waited::Cancelled,
        }
    }
}

impl WaitingRequest {
    pub fn labels_of(&self, instance: &str) -> Option<Labels> {
        self.numbers.label(instance, self.labels.as_ref())
    }

    pub fn key(&self) -> RequestKey {
        RequestKey::of(self.unique_id.as_bytes())
    }

    pub fn turn(&self) -> Turn {
        let precedence = (self.spec.is_preemptible, Reverse(self.priority));
        (precedence, self.evacuation.is_none(), self.joined_at, self.rank, self.key())
    }

    /// Whether it is an evacuee that some hosts have failed to build. When its time is up, it may try them again.
    pub fn has_failed(&self) -> bool {
        self.evacuation.as_ref().is_some_and(|evacuation| !evacuation.failed_on.is_empty())
    }

    fn launch_bytes(&self) -> usize {
        self.launch.as_ref().map_or(0, Launch::bytes)
    }

    /// What may bind an evacuee to others.
    fn bonds(&self) -> Vec<Tie> {
        if self.evacuation.is_some() { self.spec.bonds(&self.instances[0]) } else { Vec::new() }
    }
}

impl Size {
    fn plus(self, request: &WaitingRequest) -> Self {
        Self {
            instances: self.instances + request.instances.len(),
            launch_bytes: self.launch_bytes + request.launch_bytes(),
        }
    }

    fn minus(self, request: &WaitingRequest) -> Self {
        Self {
            instances: self.instances - request.instances.len(),
            launch_bytes: self.launch_bytes - request.launch_bytes(),
        }
    }

    fn is_within(self, divisor: usize) -> bool {
        self.instances <= MAX_INSTANCES / divisor && self.launch_bytes <= MAX_LAUNCH_BYTES / divisor
    }
}

impl WaitQueue {
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn instance_count(&self) -> usize {
        self.total.instances
    }

    pub fn get(&self, key: RequestKey) -> Option<&WaitingRequest> {
        self.by_key.get(&key)
    }

    pub fn of_instance(&self, instance: &str) -> Option<&WaitingRequest> {
        let requests = self.by_instance.get(instance)?.iter().map(|key| &self.by_key[key]);
        requests.max_by_key(|request| (request.joined_at, request.key()))
    }

    /// The keys of the requests of a class that no plan has been made for.
    pub fn untried_in(&self, class: RequestKey) -> impl Iterator<Item = RequestKey> {
        let rest = self.untried.range((class, RequestKey::default())..);
        rest.take_while(move |it| it.0 == class).map(|it| it.1)
    }

    /// The evacuees that have this bond.
    pub fn evacuees_with(&self, bond: &Tie) -> impl Iterator<Item = &WaitingRequest> + use<'_> {
        self.evacuees_by_bond.get(bond).into_iter().flatten().map(|key| &self.by_key[key])
    }

    /// In turn.
    pub fn iter(&self) -> impl Iterator<Item = &WaitingRequest> {
        self.turns.iter().map(|(.., key)| &self.by_key[key])
    }

    /// The request whose turn follows, or else the first.
    pub fn after(&self, turn: Option<Turn>) -> Option<&WaitingRequest> {
        use std::ops::Bound::{Excluded, Unbounded};
        let (.., key) = self.turns.range((turn.map_or(Unbounded, Excluded), Unbounded)).next()?;
        self.get(*key)
    }

    /// Says why a request cannot join, if it cannot.
    pub fn check(&self, new: &WaitingRequest) -> Result<(), &'static str> {
        let own = self.by_project.get(&new.spec.project).copied().unwrap_or_default();
        if !own.plus(new).is_within(2) {
            Err("its project has as much waiting as it may")
        } else if !self.total.plus(new).is_within(1) {
            Err("the queue is full")
        } else if self.get(new.key()).is_some()
            || new.instances.iter().any(|id| self.by_instance.contains_key(id))
        {
            Err("an earlier request for its instances is being started")
        } else {
            Ok(())
        }
    }

    pub(super) fn expired_by(&self, tick: Tick) -> Vec<RequestKey> {
        self.expiries.iter().take_while(|(at, _)| *at < tick).map(|&(_, key)| key).collect()
    }

    pub(super) fn insert(&mut self, request: WaitingRequest) {
        let key = request.key();
        self.remove(key);
        self.turns.insert(request.turn());
        if request.evacuation.is_none() || request.has_failed() {
            self.expiries.insert((request.expires_at, key));
        }
        request
            .bonds()
            .into_iter()
            .for_each(|bond| _ = self.evacuees_by_bond.entry(bond).or_default().insert(key));
        request.instances.iter().for_each(|id| self.by_instance.entry(id.clone()).or_default().push(key));
        self.untried.extend(request.is_untried.then_some((request.class, key)));
        self.total = self.total.plus(&request);
        let own = self.by_project.entry(request.spec.project.clone()).or_default();
        *own = own.plus(&request);
        self.by_key.insert(key, request);
    }

    pub(super) fn remove(&mut self, key: RequestKey) -> Option<WaitingRequest> {
        let request = self.by_key.remove(&key)?;
        self.turns.remove(&request.turn());
        self.expiries.remove(&(request.expires_at, key));
        self.untried.remove(&(request.class, key));
        for id in &request.instances {
            if let Entry::Occupied(mut keys) = self.by_instance.entry(id.clone()) {
                keys.get_mut().retain(|other| *other != key);
                if keys.get().is_empty() {
                    keys.remove();
                }
            }
        }
        for bond in request.bonds() {
            if let Entry::Occupied(mut keys) = self.evacuees_by_bond.entry(bond) {
                keys.get_mut().remove(&key);
                if keys.get().is_empty() {
                    keys.remove();
                }
            }
        }
        self.total = self.total.minus(&request);
        let own = self.by_project.remove(&request.spec.project).unwrap_or_default().minus(&request);
        if own.instances + own.launch_bytes > 0 {
            self.by_project.insert(request.spec.project.clone(), own);
        }
        Some(request)
    }

    /// Those of its class that have not been tried would lack the same.
    pub(super) fn set_lacks(&mut self, key: RequestKey, lacks: &Refused) {
        let Some(class) = self.get(key).map(|request| request.class) else { return };
        for key in self.untried_in(class).chain([key]).collect::<Vec<_>>() {
            self.untried.remove(&(class, key));
            let request = self.by_key.get_mut(&key).expect("the index has only requests of the queue");
            (request.lacks, request.is_untried) = (lacks.clone(), false);
        }
    }
}
