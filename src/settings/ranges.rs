//! The bounds of options whose types allow more than makes sense.

use std::collections::BTreeSet;

use super::error::quoted;
use super::{Error, Settings};
use crate::bus::{MAX_TOPIC_BYTES, is_routable};
use crate::lease::BadSetting;
use crate::model::COMPUTE;
use crate::wire::limits::MAX_NAME_BYTES;

pub fn check(settings: &Settings) -> Result<(), Error> {
    [check_numbers, check_names, check_topics, check_aggregates, check_node, check_leases, check_fencing]
        .into_iter()
        .try_for_each(|check| check(settings))
}

fn check_leases(settings: &Settings) -> Result<(), Error> {
    settings.leases.scheduler().map(drop).map_err(|BadSetting { option, range }| {
        settings.origins.error_at(&format!("leases.{option}"), format!("must be {range}"))
    })
}

fn check_fencing(Settings { fencing, origins, .. }: &Settings) -> Result<(), Error> {
    if fencing.command.is_empty() || fencing.names_host() {
        return Ok(());
    }
    Err(origins.error_at("fencing.command", "must have {host} in it, to say which host is to be fenced"))
}

fn check_names(Settings { bus, origins, .. }: &Settings) -> Result<(), Error> {
    let check =
        |key, name| check_name(name, MAX_TOPIC_BYTES).map_err(|problem| origins.error_at(key, problem));
    check("DEFAULT.control_exchange", &bus.control_exchange)?;
    check("DEFAULT.scheduler_topic", &bus.scheduler_topic)
}

/// Checks a name that goes into routing keys.
pub fn check_name(name: &str, max_bytes: usize) -> Result<(), String> {
    if is_routable(name) && name.len() <= max_bytes {
        return Ok(());
    }
    Err(format!("must be 1 to {max_bytes} letters, digits, `-`, `_`, `.` or `:`"))
}

fn check_topics(settings: &Settings) -> Result<(), Error> {
    for topic in settings.policy.topics.keys() {
        let is_miscased = |usual: &&str| usual != topic && usual.eq_ignore_ascii_case(topic);
        let problem = match [COMPUTE, "volume", "network"].into_iter().find(is_miscased) {
            Some(usual) => format!("would match no `{usual}` host; write it in lower case"),
            None => match check_name(topic, MAX_TOPIC_BYTES) {
                Ok(()) => continue,
                Err(problem) => problem,
            },
        };
        return Err(settings.origins.error_at("topics", format!("the name {} {problem}", quoted(topic))));
    }
    Ok(())
}

fn check_aggregates(settings: &Settings) -> Result<(), Error> {
    let is_one_name =
        |host: &str| !host.is_empty() && !host.contains(|c: char| c == ',' || c.is_whitespace());
    let mut names = BTreeSet::new();
    for (at, aggregate) in settings.policy.aggregates.iter().enumerate() {
        let error_at = |field, problem: &str| {
            Err(settings.origins.error_at(&format!("aggregates[{at}].{field}"), problem))
        };
        let name = aggregate.name.trim();
        if name.is_empty() || name.contains(char::is_control) {
            return error_at("name", "each aggregate needs a name, on one line");
        }
        if !names.insert(name) {
            return error_at("name", &format!("an earlier aggregate is also called {}", quoted(name)));
        }
        if let Some(host) = aggregate.hosts.iter().find(|host| !is_one_name(host.trim())) {
            return error_at("hosts", &format!("expected the name of one host, found {}", quoted(host)));
        }
        if aggregate.metadata.keys().any(|key| key.trim().is_empty()) {
            return error_at("metadata", "a key is empty");
        }
    }
    Ok(())
}

fn check_node(settings: &Settings) -> Result<(), Error> {
    let Settings { node, simulated, origins, .. } = settings;
    let traits = node.traits.iter().map(|name| ("node.traits", name));
    for (key, name) in traits.chain(node.resources.keys().map(|name| ("node.resources", name))) {
        check_name(name, MAX_NAME_BYTES).map_err(|problem| {
            origins.error_at_entry(key, name, format!("the name {} {problem}", quoted(name)))
        })?;
    }
    settings.offer()?;
    simulated.hardware().map_err(|bad| settings.blame(&bad))?;
    let bounds = [
        // option, value, most
        ("simulated.build_time", simulated.build_time, 86_400.0),
        ("simulated.failure_rate", simulated.failure_rate, 1.0),
        ("simulated.migration_failure_rate", simulated.migration_failure_rate, 1.0),
    ];
    match bounds.into_iter().find(|(_, value, most)| !(0.0..=*most).contains(value)) {
        Some((key, value, most)) => {
            Err(origins.error_at(key, format!("must be from 0 to {most}, but is {value}")))
        }
        None => Ok(()),
    }
}

fn check_numbers(settings: &Settings) -> Result<(), Error> {
    let Settings { rules, policy, .. } = settings;
    let options = &policy.filter_scheduler;
    let bounds = [
        // option, value, least
        ("DEFAULT.service_down_time", rules.service_down_time.into(), 1.0),
        ("DEFAULT.settle_time", rules.settle_time.into(), 1.0),
        ("DEFAULT.move_timeout", rules.move_timeout.into(), 1.0),
        ("DEFAULT.max_hosts", rules.max_hosts.into(), 1.0),
        ("DEFAULT.snapshot_entries", rules.snapshot_entries.into(), 1.0),
        ("DEFAULT.journal_max_mb", settings.bus.journal_max_mb.into(), 1.0),
        ("DEFAULT.snapshots_max_mb", settings.bus.snapshots_max_mb.into(), 1.0),
        ("DEFAULT.ram_allocation_ratio", rules.ram_allocation_ratio, 0.0),
        ("DEFAULT.cpu_allocation_ratio", rules.cpu_allocation_ratio, 0.0),
        ("DEFAULT.disk_allocation_ratio", rules.disk_allocation_ratio, 0.0),
        ("DEFAULT.zone_failures_to_offline", settings.zone.zone_failures_to_offline.into(), 1.0),
        ("DEFAULT.report_interval", settings.nova_node.report_interval.into(), 1.0),
        ("fencing.max_hosts", settings.fencing.max_hosts.into(), 1.0),
        ("fencing.timeout", settings.fencing.timeout.into(), 1.0),
        ("zones.max_hops", settings.tree.max_hops.into(), 1.0),
        ("zones.blob_lifetime", settings.tree.blob_lifetime.into(), 1.0),
        ("zones.asked_first", settings.tree.asked_first.into(), 1.0),
        ("scheduler.max_attempts", policy.scheduler.max_attempts.into(), 1.0),
        ("scheduler.max_placement_results", policy.scheduler.max_placement_results.into(), 1.0),
        ("solver_scheduler.max_batch_requests", policy.solver_scheduler.max_batch_requests.into(), 1.0),
        ("solver_scheduler.max_racks_per_tenant", policy.solver_scheduler.max_racks_per_tenant.into(), 1.0),
        ("filter_scheduler.host_subset_size", options.host_subset_size.into(), 1.0),
        ("filter_scheduler.max_instances_per_host", options.max_instances_per_host.into(), 1.0),
        ("filter_scheduler.soft_affinity_weight_multiplier", options.soft_affinity_weight_multiplier, 0.0),
        (
            "filter_scheduler.soft_anti_affinity_weight_multiplier",
            options.soft_anti_affinity_weight_multiplier,
            0.0,
        ),
        ("filter_scheduler.pci_weight_multiplier", options.pci_weight_multiplier, 0.0),
    ];
    // A worker keeps the evicting request in hand meanwhile, and the broker limits that.
    if rules.preemption_notice_time > 300 {
        let problem = format!("must be at most 300, but is {}", rules.preemption_notice_time);
        return Err(settings.origins.error_at("DEFAULT.preemption_notice_time", problem));
    }
    match bounds.into_iter().find(|(_, value, least)| value < least) {
        Some((key, value, least)) => {
            Err(settings.origins.error_at(key, format!("must be at least {least}, but is {value}")))
        }
        None => Ok(()),
    }
}
