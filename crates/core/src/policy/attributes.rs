//! A host's properties by name, for the rules that let a request name any of them.

use serde_json::{Value, json};

use super::{Host, Scope};
use crate::model::Resource::{Disk, Ram, Vcpu};

/// One of the attributes of Nova's host state.
pub struct Attribute {
    name: &'static str,
    dependence: Dependence,
    read: fn(&Host) -> Value,
}

/// How much of a host an attribute depends on. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependence {
    Kind,
    Profile,
    Usage,
}

impl Dependence {
    pub fn scope(self) -> Scope {
        match self {
            Self::Kind => Scope::Kind,
            Self::Profile => Scope::Profile,
            Self::Usage => Scope::Usage,
        }
    }
}

const fn kind(name: &'static str, read: fn(&Host) -> Value) -> Attribute {
    Attribute { name, dependence: Dependence::Kind, read }
}

const fn fixed(name: &'static str, read: fn(&Host) -> Value) -> Attribute {
    Attribute { name, dependence: Dependence::Profile, read }
}

const fn usage(name: &'static str, read: fn(&Host) -> Value) -> Attribute {
    Attribute { name, dependence: Dependence::Usage, read }
}

static ATTRIBUTES: [Attribute; 22] = [
    fixed("host", |host| json!(host.name())),
    fixed("nodename", |host| json!(host.node())),
    fixed("hypervisor_hostname", |host| json!(host.node())),
    fixed("host_ip", |host| json!(host.profile().host_ip)),
    fixed("stats", |host| json!(host.profile().stats)),
    kind("cpu_info", |host| host.platform().cpu_info.clone()),
    kind("hypervisor_type", |host| json!(host.platform().hypervisor_type)),
    kind("hypervisor_version", |host| json!(host.platform().hypervisor_version)),
    kind("supported_instances", |host| json!(host.platform().supported_instances)),
    usage("free_ram_mb", |host| json!(host.free_ram_mb())),
    usage("free_disk_mb", |host| json!(host.free_disk_mb())),
    usage("disk_mb_used", |host| json!(host.used(&Disk).saturating_mul(1024))),
    usage("total_usable_ram_mb", |host| json!(host.total(&Ram))),
    usage("total_usable_disk_gb", |host| json!(host.total(&Disk))),
    usage("vcpus_total", |host| json!(host.total(&Vcpu))),
    usage("vcpus_used", |host| json!(host.vcpus_used())),
    usage("num_instances", |host| json!(host.num_instances())),
    usage("num_io_ops", |host| json!(host.num_io_ops())),
    usage("failed_builds", |host| json!(host.failed_builds())),
    usage("ram_allocation_ratio", |host| json!(host.allocation_ratio(&Ram))),
    usage("cpu_allocation_ratio", |host| json!(host.allocation_ratio(&Vcpu))),
    usage("disk_allocation_ratio", |host| json!(host.allocation_ratio(&Disk))),
];

impl Attribute {
    pub fn named(name: &str) -> Option<&'static Self> {
        ATTRIBUTES.iter().find(|attribute| attribute.name == name)
    }
}

/// What an attribute depends on, or else a key of the host's `stats`.
pub fn dependence(name: &str) -> Dependence {
    Attribute::named(name).map_or(Dependence::Profile, |attribute| attribute.dependence)
}

/// The value at `path`, which starts with an attribute's name. Null counts as missing.
pub fn attribute(host: &Host, path: &[&str]) -> Option<Value> {
    let (name, rest) = path.split_first()?;
    if *name == "cpu_info" {
        // It can be large, so it is not copied whole.
        return descend(&host.platform().cpu_info, rest);
    }
    descend(&(Attribute::named(name)?.read)(host), rest)
}

/// The value at `path`, which starts with a key of the host's report, as the schedulers of 2011
/// read it.
pub fn capability(host: &Host, path: &[&str]) -> Option<Value> {
    let (name, rest) = path.split_first()?;
    if let Some(value) = host.profile().other.get(*name) {
        return descend(value, rest);
    }
    let amount = match *name {
        "memory_mb" => host.total(&Ram),
        "memory_mb_used" => host.used(&Ram),
        "vcpus" => host.total(&Vcpu),
        "local_gb" => host.total(&Disk),
        "local_gb_used" => host.used(&Disk),
        _ => return attribute(host, path),
    };
    descend(&json!(amount), rest)
}

/// Follows keys into objects, and into text that holds a JSON object.
pub fn descend(value: &Value, path: &[&str]) -> Option<Value> {
    match (value, path.split_first()) {
        (Value::Null, _) => None,
        (_, None) => Some(value.clone()),
        (Value::Object(members), Some((key, rest))) => descend(members.get(*key)?, rest),
        (Value::String(text), _) => descend(&Value::Object(serde_json::from_str(text).ok()?), path),
        _ => None,
    }
}

/// A value as Python prints it, which is what extra specs were written to match.
pub fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => python_repr(other),
    }
}

fn python_repr(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => format!("'{text}'"),
        Value::Array(items) => format!("[{}]", items.iter().map(python_repr).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => {
            let members = members.iter().map(|(key, value)| format!("'{key}': {}", python_repr(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_python_prints_them() {
        let cases = [
            (json!(16.0), "16.0"),
            (json!(16), "16"),
            (json!(true), "True"),
            (json!("aes"), "aes"),
            (json!(["aes", "avx2"]), "['aes', 'avx2']"),
            (json!({"bits": null}), "{'bits': None}"),
        ];
        for (value, expected) in cases {
            assert_eq!(as_text(&value), expected);
        }
    }
}
