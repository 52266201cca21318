//! Reads and checks an operator's calls about hosts and aggregates.

use super::field_error::FieldError;
use super::json::{self, Members};
use super::limits::{MAX_HOSTS_NAMED, MAX_METADATA_VALUE_BYTES, MAX_NAME_BYTES};
use super::message::Method;
use super::request::{Args, Origin, required};
use super::scalar::check_name;
use crate::api::{
    ClearLeftovers, CreateAggregate, DeleteAggregate, DisableHosts, EnableHosts, ForgetHosts, GetEvacuation,
    GetPolicy, ListAggregates, ListHosts, ListQuotas, LocateInstance, ProbeHost, ShowHost, UpdateAggregate,
};
use crate::ledger::{AdminChange, Amendment, HostSnapshot};
use crate::model::{Name, Properties};

#[derive(Debug, Clone, PartialEq)]
pub enum FleetCall {
    Change(AdminChange),
    ListHosts(ListHosts),
    ListQuotas(ListQuotas),
    ShowHost { host: Name },
    ProbeHost { host: Name },
    ClearLeftovers(ClearLeftovers),
    ListAggregates { name: Option<Name>, marker: Option<Name> },
    GetEvacuation(GetEvacuation),
    GetPolicy,
    Locate { instance: Name },
}

type Reader = fn(&Origin<'_>) -> Result<FleetCall, FieldError>;

/// The reader of a method, if it is an operator's call.
pub(super) fn find(method: &str) -> Option<Reader> {
    use FleetCall::Change;
    Some(match method {
        DisableHosts::METHOD => |origin| {
            let DisableHosts { hosts, reason } = origin.args()?;
            Ok(Change(AdminChange::Disable { hosts: some_hosts(hosts)?, reason: reason.unwrap_or_default() }))
        },
        EnableHosts::METHOD => |origin| {
            let EnableHosts { hosts } = origin.args()?;
            Ok(Change(AdminChange::Enable { hosts: some_hosts(hosts)? }))
        },
        ForgetHosts::METHOD => |origin| {
            let ForgetHosts { hosts } = origin.args()?;
            Ok(Change(AdminChange::Forget { hosts: some_hosts(hosts)? }))
        },
        CreateAggregate::METHOD => |origin| Ok(Change(AdminChange::CreateAggregate(amendment(origin)?))),
        <UpdateAggregate>::METHOD => |origin| Ok(Change(AdminChange::AmendAggregate(amendment(origin)?))),
        DeleteAggregate::METHOD => |origin| {
            let DeleteAggregate { name } = origin.args()?;
            Ok(Change(AdminChange::DeleteAggregate { name: required(name, "name")? }))
        },
        ListAggregates::METHOD => |origin| {
            let ListAggregates { name, marker } = origin.args()?;
            Ok(FleetCall::ListAggregates { name, marker })
        },
        ListHosts::METHOD => |origin| origin.args().map(FleetCall::ListHosts),
        ListQuotas::METHOD => |origin| origin.args().map(FleetCall::ListQuotas),
        ShowHost::METHOD => |origin| {
            let ShowHost { host } = origin.args()?;
            Ok(FleetCall::ShowHost { host: required(host, "host")? })
        },
        ProbeHost::METHOD => |origin| {
            let ProbeHost { host } = origin.args()?;
            Ok(FleetCall::ProbeHost { host: required(host, "host")? })
        },
        ClearLeftovers::METHOD => |origin| {
            let ClearLeftovers { host, dry_run } = origin.args()?;
            Ok(FleetCall::ClearLeftovers(ClearLeftovers { host: required(host, "host")?, dry_run }))
        },
        GetEvacuation::METHOD => |origin| {
            let GetEvacuation { host, dry_run } = origin.args()?;
            Ok(FleetCall::GetEvacuation(GetEvacuation { host: required(host, "host")?, dry_run }))
        },
        GetPolicy::METHOD => |_| Ok(FleetCall::GetPolicy),
        LocateInstance::METHOD => |origin| {
            let LocateInstance { instance_uuid } = origin.args()?;
            Ok(FleetCall::Locate { instance: required(instance_uuid, "instance_uuid")? })
        },
        _ => return None,
    })
}

/// Reads a method that [`find`] knows.
pub(super) fn read(_: Args<'_>, origin: &Origin<'_>) -> Result<Method, FieldError> {
    origin.require_admin("this method")?;
    let reader = find(origin.method).ok_or_else(|| FieldError::at("method", "is unknown"))?;
    Ok(Method::Fleet(reader(origin)?))
}

/// The host snapshot in a line of `hosts --json`. `None` if the text is no such line.
pub fn read_host_snapshot(line: &[u8]) -> Option<Result<HostSnapshot, FieldError>> {
    memchr::memmem::find(line, b"\"dossier\"")?;
    let members: Members<'_> = json::parse(json::admit(line, usize::MAX).ok()?).ok()?;
    Some(json::parse(members.get("dossier")?.get()).map_err(|error| error.under("dossier")))
}

fn amendment(origin: &Origin<'_>) -> Result<Amendment, FieldError> {
    let args: UpdateAggregate<Members<'_>> = origin.args()?;
    let name = required(args.name, "name")?;
    if name.trim() != &*name {
        return Err(FieldError::at("args.name", "must not begin or end with a space"));
    }
    Ok(Amendment {
        name,
        add: within_limit(args.hosts, "hosts")?,
        remove: within_limit(args.remove_hosts, "remove_hosts")?,
        set: metadata(&args.metadata).map_err(|error| error.under("args.metadata"))?,
        unset: within_limit(args.remove_keys, "remove_keys")?,
    })
}

fn metadata(members: &Members<'_>) -> Result<Properties, FieldError> {
    let metadata = members.to_properties()?;
    for (key, value) in &metadata {
        if key.trim().is_empty() {
            return Err(FieldError::new("a key is empty"));
        }
        check_name(key, MAX_NAME_BYTES).map_err(|problem| FieldError::new(format!("a key {problem}")))?;
        check_name(value, MAX_METADATA_VALUE_BYTES).map_err(|problem| FieldError::at(key, problem))?;
    }
    Ok(metadata)
}

fn within_limit(names: Vec<Name>, key: &str) -> Result<Vec<Name>, FieldError> {
    if names.len() > MAX_HOSTS_NAMED {
        return Err(FieldError::at(key, format!("has more than {MAX_HOSTS_NAMED} names")).under("args"));
    }
    Ok(names)
}

fn some_hosts(hosts: Vec<Name>) -> Result<Vec<Name>, FieldError> {
    if hosts.is_empty() {
        return Err(FieldError::at("args.hosts", "must name a host"));
    }
    within_limit(hosts, "hosts")
}
