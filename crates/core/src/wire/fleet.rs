//! An operator's calls about hosts and aggregates, and their replies.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fault::Fault;
use super::json::{self, Members, Object};
use super::limits::{MAX_HOSTS_NAMED, MAX_METADATA_VALUE_BYTES, MAX_NAME_BYTES};
use super::message::Method;
use super::request::{Args, Origin};
use super::scalar::{Flag, Id, Label, check_name, names};
use crate::ledger::{AdminChange, Amendment, HostSnapshot, Rules};
use crate::model::{ApiError, ErrorClass, Name, Properties};
use crate::plan::roster::{AggregateRow, HostRow, HostState};
use crate::policy;

#[derive(Debug, Clone, PartialEq)]
pub enum FleetCall {
    Change(AdminChange),
    ListHosts(HostQuery),
    ShowHost {
        host: Name,
    },
    /// Asks a host for a report, and says whether one came.
    ProbeHost {
        host: Name,
    },
    ListAggregates {
        name: Option<Name>,
        marker: Option<Name>,
    },
    /// What another process needs, beside the hosts, to plan as this worker does.
    GetPolicy,
    Locate {
        instance: Name,
    },
}

/// A call for one page of hosts. A host must meet every filter that is given.
#[derive(Debug, Clone, PartialEq)]
pub struct HostQuery {
    pub host: Option<Name>,
    pub aggregate: Option<Name>,
    pub state: Option<HostState>,
    pub with_host_snapshots: bool,
    pub marker: Option<Name>,
}

/// A part of a list.
#[derive(Serialize, Deserialize)]
pub struct Sheet<T> {
    pub items: Vec<T>,
    pub next_marker: Option<Name>,
}

/// An item of the reply to `list_hosts`, and a line of `hosts --json`.
#[derive(Serialize, Deserialize)]
pub struct HostEntry {
    #[serde(flatten)]
    pub row: HostRow,
    #[serde(skip_serializing_if = "Option::is_none", rename = "dossier")]
    pub host_snapshot: Option<HostSnapshot>,
}

/// `probe_host` waits until the host's last report is this old, since a node that ignores the question
/// still reports by itself, every ten seconds by default.
pub const PROBE_TIME: Duration = Duration::from_secs(15);

/// The reply to `probe_host`.
#[derive(Serialize, Deserialize)]
pub struct Probed {
    pub answered: bool,
}

/// An item of the reply to `create_aggregate` and `update_aggregate`.
#[derive(Serialize, Deserialize)]
pub struct AmendedAggregate {
    #[serde(flatten)]
    pub row: AggregateRow,
    /// A sentence for each key that the call set, and that no rule in force reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
}

/// The reply to `get_policy`.
#[derive(Serialize, Deserialize)]
pub struct PolicyInForce {
    pub rules: Rules,
    pub settings: policy::Settings,
}

/// The reply to `locate_instance`, unless the zone has no such instance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// During a move, the source.
    pub host: Name,
    /// Why it cannot move now, if that will pass by itself.
    pub busy: Option<Busy>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Busy {
    Building,
    Deleting,
    MovingTo(Name),
}

#[derive(Deserialize)]
struct Call<'a> {
    #[serde(default, borrow)]
    args: Object<Arguments<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    host: Label,
    hosts: Option<Vec<Id>>,
    reason: Label,
    aggregate: Label,
    state: Option<HostState>,
    #[serde(rename = "dossiers")]
    host_snapshots: Flag,
    marker: Label,
    instance_uuid: Label,
    name: Label,
    remove_hosts: Option<Vec<Id>>,
    #[serde(borrow)]
    metadata: Members<'a>,
    remove_keys: Option<Vec<Id>>,
}

type Reader = fn(Arguments<'_>) -> Result<FleetCall, Fault>;

pub(super) fn serves(method: &str) -> bool {
    find(method).is_some()
}

fn find(method: &str) -> Option<Reader> {
    use FleetCall::Change;
    Some(match method {
        "disable_hosts" => |args| {
            let reason = args.reason.0.unwrap_or_default();
            Ok(Change(AdminChange::Disable { hosts: some_hosts(args.hosts)?, reason }))
        },
        "enable_hosts" => |args| Ok(Change(AdminChange::Enable { hosts: some_hosts(args.hosts)? })),
        "forget_hosts" => |args| Ok(Change(AdminChange::Forget { hosts: some_hosts(args.hosts)? })),
        "create_aggregate" => |args| Ok(Change(AdminChange::CreateAggregate(args.amendment()?))),
        "update_aggregate" => |args| Ok(Change(AdminChange::AmendAggregate(args.amendment()?))),
        "delete_aggregate" => {
            |args| Ok(Change(AdminChange::DeleteAggregate { name: given(args.name, "name")? }))
        }
        "list_aggregates" => {
            |args| Ok(FleetCall::ListAggregates { name: args.name.0, marker: args.marker.0 })
        }
        "list_hosts" => |args| {
            Ok(FleetCall::ListHosts(HostQuery {
                host: args.host.0,
                aggregate: args.aggregate.0,
                state: args.state,
                with_host_snapshots: args.host_snapshots.0 == Some(true),
                marker: args.marker.0,
            }))
        },
        "show_host" => |args| Ok(FleetCall::ShowHost { host: given(args.host, "host")? }),
        "probe_host" => |args| Ok(FleetCall::ProbeHost { host: given(args.host, "host")? }),
        "get_policy" => |_| Ok(FleetCall::GetPolicy),
        "locate_instance" => {
            |args| Ok(FleetCall::Locate { instance: given(args.instance_uuid, "instance_uuid")? })
        }
        _ => return None,
    })
}

/// Reads a method that it [`serves`].
pub(super) fn read(_: Args<'_>, origin: &Origin<'_>) -> Result<Method, ApiError> {
    #[derive(Deserialize)]
    struct Named {
        method: Label,
    }
    if !origin.is_admin {
        return Err(ApiError::new(
            ErrorClass::AdminRequired,
            "_context_is_admin: this method is for operators",
        ));
    }
    let method = json::parse::<Named>(origin.text)?.method.0;
    let reader = method.as_deref().and_then(find).ok_or_else(|| Fault::at("method", "is unknown"))?;
    Ok(Method::Fleet(reader(json::parse::<Call<'_>>(origin.text)?.args.or_empty())?))
}

/// The host snapshot in a line of `hosts --json`. `None` if the text is no such line.
pub fn read_host_snapshot(line: &[u8]) -> Option<Result<HostSnapshot, Fault>> {
    memchr::memmem::find(line, b"\"dossier\"")?;
    let members: Members<'_> = json::parse(json::admit(line, usize::MAX).ok()?).ok()?;
    Some(json::parse(members.get("dossier")?.get()).map_err(|fault| fault.under("dossier")))
}

impl Arguments<'_> {
    fn amendment(self) -> Result<Amendment, Fault> {
        let name = given(self.name, "name")?;
        if name.trim() != &*name {
            return Err(Fault::at("args.name", "must not begin or end with a space"));
        }
        Ok(Amendment {
            name,
            add: listed(self.hosts, "hosts")?,
            remove: listed(self.remove_hosts, "remove_hosts")?,
            set: metadata(&self.metadata).map_err(|fault| fault.under("args.metadata"))?,
            unset: listed(self.remove_keys, "remove_keys")?,
        })
    }
}

fn metadata(members: &Members<'_>) -> Result<Properties, Fault> {
    let metadata = members.to_properties()?;
    for (key, value) in &metadata {
        if key.trim().is_empty() {
            return Err(Fault::new("a key is empty"));
        }
        check_name(key, MAX_NAME_BYTES).map_err(|problem| Fault::new(format!("a key {problem}")))?;
        check_name(value, MAX_METADATA_VALUE_BYTES).map_err(|problem| Fault::at(key, problem))?;
    }
    Ok(metadata)
}

fn given(Label(name): Label, key: &str) -> Result<Name, Fault> {
    name.ok_or_else(|| Fault::at(key, "is missing").under("args"))
}

fn listed(ids: Option<Vec<Id>>, key: &str) -> Result<Vec<Name>, Fault> {
    match ids.unwrap_or_default() {
        ids if ids.len() <= MAX_HOSTS_NAMED => Ok(names(ids)),
        _ => Err(Fault::at(key, format!("has more than {MAX_HOSTS_NAMED} names")).under("args")),
    }
}

fn some_hosts(ids: Option<Vec<Id>>) -> Result<Vec<Name>, Fault> {
    let hosts = listed(ids, "hosts")?;
    if hosts.is_empty() { Err(Fault::at("args.hosts", "must name a host")) } else { Ok(hosts) }
}
