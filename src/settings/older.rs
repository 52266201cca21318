//! The names that options had in earlier releases of Nova and oslo.messaging.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::error::Error;
use super::layers::Assignment;
use super::lenient::Lenient;
use super::schema::{DEFAULT, Key, RABBIT_SECTION as RABBIT};

const FILTERS: &str = "filter_scheduler";
const SOLVER: &str = "solver_scheduler";

/// The older section and name, then today's.
const RENAMED: &[(&str, &str, &str, &str)] = &[
    (DEFAULT, "scheduler_default_filters", FILTERS, "enabled_filters"),
    (DEFAULT, "scheduler_available_filters", FILTERS, "available_filters"),
    (DEFAULT, "scheduler_host_subset_size", FILTERS, "host_subset_size"),
    (DEFAULT, "scheduler_tracks_instance_changes", FILTERS, "track_instance_changes"),
    (DEFAULT, "scheduler_max_attempts", "scheduler", "max_attempts"),
    (DEFAULT, "quota_instances", "quota", "instances"),
    (DEFAULT, "quota_cores", "quota", "cores"),
    (DEFAULT, "quota_ram", "quota", "ram"),
    (DEFAULT, "compute_scheduler_driver", DEFAULT, "scheduler_driver"),
    ("scheduler", "driver", DEFAULT, "scheduler_driver"),
    (DEFAULT, "max_racks_per_tenant", SOLVER, "max_racks_per_tenant"),
    (DEFAULT, "rack_config", SOLVER, "rack_config"),
    (DEFAULT, "rack_config_prefix", SOLVER, "rack_config_prefix"),
    (DEFAULT, "pci_alias", "pci", "alias"),
    (DEFAULT, "pci_passthrough_whitelist", "pci", "device_spec"),
    ("pci", "passthrough_whitelist", "pci", "device_spec"),
    // These names are current in Nova, which falls back on them. That has the effect of an alias.
    (DEFAULT, "initial_ram_allocation_ratio", DEFAULT, "ram_allocation_ratio"),
    (DEFAULT, "initial_cpu_allocation_ratio", DEFAULT, "cpu_allocation_ratio"),
    (DEFAULT, "initial_disk_allocation_ratio", DEFAULT, "disk_allocation_ratio"),
];

/// Options that left `[DEFAULT]` for `[filter_scheduler]` under the same name.
const MOVED: &[&str] = &[
    "ram_weight_multiplier",
    "disk_weight_multiplier",
    "io_ops_weight_multiplier",
    "soft_affinity_weight_multiplier",
    "soft_anti_affinity_weight_multiplier",
    "max_io_ops_per_host",
    "max_instances_per_host",
    "isolated_hosts",
    "isolated_images",
    "restrict_isolated_hosts_to_isolated_images",
    "aggregate_image_properties_isolation_namespace",
    "aggregate_image_properties_isolation_separator",
];

/// Names in `[DEFAULT]` or in `[oslo_messaging_rabbit]`, then today's in the latter.
const OF_RABBIT: &[(&str, &str)] = &[
    ("rabbit_durable_queues", "amqp_durable_queues"),
    ("amqp_durable_queues", "amqp_durable_queues"),
    ("amqp_auto_delete", "amqp_auto_delete"),
    ("rabbit_use_ssl", "ssl"),
    ("kombu_ssl_ca_certs", "ssl_ca_file"),
    ("kombu_ssl_certfile", "ssl_cert_file"),
    ("kombu_ssl_keyfile", "ssl_key_file"),
];

/// What `transport_url` replaced, in either of those sections.
pub const URL_PARTS: &[&str] = &[
    "rabbit_hosts",
    "rabbit_host",
    "rabbit_port",
    "rabbit_userid",
    "rabbit_password",
    "rabbit_virtual_host",
];

/// Every older name, with the option that it stands for.
pub fn aliases() -> BTreeMap<Key, Key> {
    let moved = MOVED.iter().map(|&name| (DEFAULT, name, FILTERS, name));
    let of_rabbit = [DEFAULT, RABBIT].into_iter().flat_map(|section| {
        let parts = URL_PARTS.iter().map(move |&part| (section, part, DEFAULT, "transport_url"));
        OF_RABBIT.iter().map(move |&(old, new)| (section, old, RABBIT, new)).chain(parts)
    });
    (RENAMED.iter().copied().chain(moved).chain(of_rabbit))
        .map(|(was_in, was, section, name)| (Key::new(Some(was_in), was), Key::new(Some(section), name)))
        .filter(|(old, new)| old != new)
        .collect()
}

/// Gives one file's options today's names. As in Nova, today's name wins if the file has both.
pub fn modernise(file: Vec<Assignment>, aliases: &BTreeMap<Key, Key>) -> Result<Vec<Assignment>, Error> {
    let (older, mut current): (Vec<_>, Vec<_>) =
        file.into_iter().partition(|it| aliases.contains_key(&it.key));
    // From the last, so that `[oslo_messaging_rabbit]` wins over `[DEFAULT]`.
    for assignment in older.iter().rev() {
        let key = aliases[&assignment.key].clone();
        if current.iter().any(|set| set.key == key) {
            continue;
        }
        if URL_PARTS.contains(&&*assignment.key.name) {
            // The port is checked apart and the rest is escaped, so only a host can spoil the URL.
            let hosts = last(&older, "rabbit_hosts").or(last(&older, "rabbit_host")).unwrap_or(assignment);
            current.push(Assignment::new(key, url_from(&older)?.into(), hosts.origin.clone()));
        } else {
            current.push(Assignment { key, ..assignment.clone() });
        }
    }
    Ok(current)
}

fn last<'a>(older: &'a [Assignment], name: &str) -> Option<&'a Assignment> {
    older.iter().rfind(|it| it.key.name == name)
}

fn url_from(older: &[Assignment]) -> Result<String, Error> {
    let part = |name: &str, default: &str| match last(older, name) {
        Some(Assignment { key, value, origin, .. }) => {
            Lenient::from(value.clone()).text().ok_or_else(|| Error::at(origin, key, "expected text"))
        }
        None => Ok(default.to_owned()),
    };
    let escaped =
        |name, default| Ok(utf8_percent_encode(&part(name, default)?, NON_ALPHANUMERIC).to_string());
    let (user, password) = (escaped("rabbit_userid", "guest")?, escaped("rabbit_password", "guest")?);
    let (hosts, port) = (part("rabbit_hosts", &part("rabbit_host", "localhost")?)?, part("rabbit_port", "")?);
    if let Some(Assignment { key, origin, .. }) = last(older, "rabbit_port")
        && !port.is_empty()
        && port.parse::<std::num::NonZeroU16>().is_err()
    {
        return Err(Error::at(origin, key, "expected a port from 1 to 65535"));
    }
    let node = |host: &str| {
        let has_port = host.contains(':') && !host.ends_with(']');
        let port = if has_port || port.is_empty() { String::new() } else { format!(":{port}") };
        format!("{user}:{password}@{host}{port}")
    };
    let nodes: Vec<_> = hosts.split(',').map(str::trim).map(node).collect();
    Ok(format!("rabbit://{}/{}", nodes.join(","), escaped("rabbit_virtual_host", "/")?))
}
