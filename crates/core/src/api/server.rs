//! An instance's record, and the calls `get` and `get_all` that give it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::MoveView;
use crate::ledger::{FailedInstance, Guest, Host, Ledger, Resize, Tick, WaitingRequest};
use crate::model::{
    ActionResult, Failure, InstanceSpec, Labels, LabelsRef, Name, Resources, Status, is_default,
};
use crate::plan::guest_state::{GuestState, SCHEDULED, Task, UNKNOWN};
use crate::wire::lenient;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Get {
    /// A worker reads it by itself, under each of its names.
    #[serde(skip_deserializing)]
    pub instance_uuid: Name,
    /// Also find an instance that has finally failed, or was lost with its host.
    #[serde(deserialize_with = "lenient::flag")]
    pub include_failed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct GetReply {
    pub server: Server,
}

/// Asks for one page of instances. An instance must meet every filter that is given.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GetAll {
    #[serde(deserialize_with = "lenient::optional_name")]
    pub reservation_id: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub project_id: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub fixed_ip: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub host: Option<Name>,
    /// An instance's name, or the one that the numbered instances of a boot share.
    #[serde(deserialize_with = "lenient::optional_name")]
    pub name: Option<Name>,
    /// A state, `scheduled` or a task.
    #[serde(deserialize_with = "lenient::optional_name")]
    pub state: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub flavor: Option<Name>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub group: Option<Name>,
    /// Only the members of server groups.
    #[serde(deserialize_with = "lenient::flag")]
    pub in_any_group: bool,
    /// Only these, unless it is empty.
    #[serde(deserialize_with = "lenient::names")]
    pub instance_uuids: Vec<Name>,
    /// Also those that have finally failed, or were lost with their hosts.
    #[serde(deserialize_with = "lenient::flag")]
    pub include_failed: bool,
    #[serde(deserialize_with = "lenient::legacy_flag")]
    pub recurse_zones: bool,
    #[serde(deserialize_with = "lenient::amount")]
    pub limit: Option<i64>,
    #[serde(deserialize_with = "lenient::optional_name")]
    pub marker: Option<Name>,
}

/// An instance. Whatever neither its request nor its host has said is null.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub id: Name,
    pub name: Option<Name>,
    /// Its name without its number, if the instances of its boot are numbered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base_name: Option<Name>,
    /// The last of `zone_path`, or else the `zone_name` of the zone that was called.
    pub zone: Name,
    /// The children that lead to it, from the zone that was called.
    pub zone_path: Vec<Name>,
    pub host: Name,
    pub project_id: Option<Name>,
    pub user_id: Option<Name>,
    pub reservation_id: Option<Name>,
    pub flavor: Option<Name>,
    pub size: Option<Resources>,
    /// A report has listed it.
    pub confirmed: bool,
    /// As its host last reported it, or `unknown` while that is silent or down.
    pub state: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Task>,
    /// The id of its server group, which is its project's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub group_policy: Option<Name>,
    pub fixed_ips: Vec<IpAddr>,
    /// That of the cast which brought it to its host. It names this build in `release_instance`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub position: Option<u64>,
    /// Why it has finally failed or was lost. It then holds no room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// How its latest commands ended, oldest first. A list gives only the last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: Vec<ActionResult>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_move: Option<MoveView>,
    /// It was adopted, or booted before format 2, so some of what was asked for it may not be known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial_spec: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub preemptible: bool,
    /// Present once it has been told of its eviction: the seconds until it is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicted_in: Option<Tick>,
    /// It has its room, and is built once the preemptible instances in that have left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_eviction: bool,
    /// Present while it waits for room. Its host is then empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<WaitView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitView {
    /// That of its request in the queue, from 1.
    pub place: usize,
    pub priority: i32,
    /// Null for an instance that is evacuated, which waits for as long as it takes.
    pub seconds_left: Option<Tick>,
    pub lacks: Name,
}

impl Server {
    /// The states of instances that hold no room.
    pub const WAITING: &str = "waiting";
    pub const LOST: &str = "lost";
    pub const ERROR: &str = "error";

    pub fn of(zone: &Name, host: &Host, guest: &Guest) -> Self {
        let booked = LabelsRef::of(guest.labels.as_ref());
        Self {
            id: guest.id.clone(),
            name: booked.name.map(Name::from),
            base_name: booked.base_name.map(Name::from),
            zone: zone.clone(),
            zone_path: Vec::new(),
            host: host.name.clone(),
            project_id: guest.project().cloned(),
            user_id: booked.user.map(Name::from),
            reservation_id: booked.reservation.map(Name::from),
            flavor: booked.flavor.map(Name::from),
            size: guest.spec.as_ref().map(|spec| spec.size.clone()),
            confirmed: guest.is_listed(),
            state: guest.status.as_ref().and_then(Status::state).map(Name::from),
            task: None,
            group: guest.group().cloned(),
            group_policy: None,
            fixed_ips: guest.status.iter().flat_map(Status::fixed_ips).collect(),
            position: guest.claim.map(|claim| claim.position),
            partial_spec: !guest.spec.as_ref().is_some_and(|spec| spec.is_whole),
            priority: guest.spec.as_ref().map_or(0, |spec| spec.priority),
            preemptible: guest.is_spot(),
            evicted_in: None,
            awaits_eviction: false,
            failure: None,
            actions: Vec::new(),
            last_move: None,
            waiting: None,
        }
    }

    pub fn of_waiting(zone: &Name, id: &Name, request: &WaitingRequest, place: usize, now: Tick) -> Self {
        let waiting = WaitView {
            place,
            priority: request.priority,
            seconds_left: request.evacuation.is_none().then(|| request.expires_at.saturating_sub(now)),
            lacks: request.lacks.reason.clone(),
        };
        Self {
            state: Some(Self::WAITING.into()),
            waiting: Some(waiting),
            ..Self::without_room(zone, id, request.labels_of(id).as_ref(), Some(&request.spec))
        }
    }

    /// A tenant is not told the host, which is then empty.
    pub fn of_failed(zone: &Name, failed: &FailedInstance, is_admin: bool) -> Self {
        Self {
            host: if is_admin { failed.host.clone() } else { Name::default() },
            state: Some(Self::state_of_failed(failed).into()),
            failure: Some(failed.failure.seen_by(is_admin)),
            ..Self::without_room(zone, &failed.id, failed.labels.as_ref(), failed.spec.as_deref())
        }
    }

    pub fn state_of_failed(failed: &FailedInstance) -> &'static str {
        if failed.is_lost() { Self::LOST } else { Self::ERROR }
    }

    pub fn is_lost(&self) -> bool {
        self.failure.is_some() && self.state.as_deref() == Some(Self::LOST)
    }

    /// Whether a report has listed it, and has not said that it is still being built.
    pub fn is_built(&self) -> bool {
        self.confirmed && !matches!(self.state.as_deref(), Some("building" | UNKNOWN))
    }

    /// Its state, or `scheduled` until a report has listed it.
    pub fn shown_state(&self) -> Option<&str> {
        self.state.as_deref().or((!self.confirmed).then_some(SCHEDULED))
    }

    /// Whether this is its name, or the name of its boot.
    pub fn is_called(&self, name: &str) -> bool {
        [&self.name, &self.base_name].into_iter().flatten().any(|own| **own == *name)
    }

    fn without_room(zone: &Name, id: &Name, labels: Option<&Labels>, spec: Option<&InstanceSpec>) -> Self {
        let booked = LabelsRef::of(labels);
        Self {
            id: id.clone(),
            name: booked.name.map(Name::from),
            base_name: booked.base_name.map(Name::from),
            zone: zone.clone(),
            zone_path: Vec::new(),
            host: Name::default(),
            project_id: spec.and_then(|spec| spec.project.clone()),
            user_id: booked.user.map(Name::from),
            reservation_id: booked.reservation.map(Name::from),
            flavor: booked.flavor.map(Name::from),
            size: spec.map(|spec| spec.size.clone()),
            confirmed: false,
            state: None,
            task: None,
            group: spec.and_then(|spec| spec.group.clone()),
            group_policy: None,
            fixed_ips: Vec::new(),
            position: None,
            partial_spec: false,
            priority: spec.map_or(0, |spec| spec.priority),
            preemptible: spec.is_some_and(|spec| spec.is_preemptible),
            evicted_in: None,
            awaits_eviction: false,
            failure: None,
            waiting: None,
            actions: Vec::new(),
            last_move: None,
        }
    }

    pub fn with_actions(self, actions: &[ActionResult], is_admin: bool) -> Self {
        Self { actions: actions.iter().map(|result| result.seen_by(is_admin)).collect(), ..self }
    }

    /// Adds what the rest of the ledger knows: its state and task, its group's policy, its latest move, and its
    /// part in an eviction.
    pub fn with_progress(mut self, ledger: &Ledger, is_admin: bool) -> Self {
        if let Some(home) = ledger.view().home(&self.id, &[])
            && let Some(guest) = ledger.host(home).guest(&self.id)
        {
            let GuestState { state, task } = GuestState::of(guest, home, ledger);
            (self.state, self.task) = (state.map(Name::from), task);
            let policy = guest.spec.as_ref().and_then(|spec| ledger.group_policy(&spec.group_key()?));
            self.group_policy = policy.map(|policy| policy.to_string().into());
        }
        for host in ledger.view().homes(&self.id) {
            self.evicted_in =
                ledger.evictions().get(host, &self.id).and_then(|it| it.state.ticks_left(ledger.tick()));
            self.awaits_eviction = ledger.is_uncast(host, &self.id);
        }
        let Some(it) = ledger.moves().latest(&self.id) else { return self };
        if let Some(Resize { from: (spec, labels), .. }) = it.resize.as_deref() {
            // It is charged for both sizes, and has the old one until the resize has ended.
            self.size = Some(spec.size.clone());
            self.flavor = LabelsRef::of(labels.as_ref()).flavor.map(Name::from);
        }
        self.last_move = Some(MoveView {
            failure: it.failure.as_ref().map(|failure| failure.seen_by(is_admin)),
            ..it.into()
        });
        self
    }

    /// A child's record, as its parent passes it on.
    pub fn below(mut self, child: &Name) -> Self {
        if self.zone_path.is_empty() {
            self.zone = child.clone();
        }
        self.zone_path.insert(0, child.clone());
        self
    }
}
