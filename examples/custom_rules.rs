//! zonecast with a filter and two weighers of your own.

use std::collections::HashMap;
use std::process::ExitCode;

use zonecast::{Filter, Host, Instance, Refusal, Registry, Weigher};

fn rack<'a>(host: &Host<'a>) -> Option<&'a str> {
    host.profile().stats.get("rack").map(|rack| &**rack)
}

/// Keeps an instance out of the racks that its hint `avoid_rack` names.
struct AvoidRack;

impl Filter for AvoidRack {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let avoided = instance.request().hint("avoid_rack");
        match avoided.iter().find(|avoided| rack(host) == Some(avoided)) {
            Some(rack) => Err(Refusal::with_detail("in a rack to avoid", format!("rack {rack}"))),
            None => Ok(()),
        }
    }
}

/// Weighs the power that a host draws. A negative multiplier prefers less.
struct Power;

impl Weigher for Power {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.readings().metrics.get("watts").copied().unwrap_or(0.0)
    }
}

/// Prefers the rack whose candidates have most free memory between them.
struct RoomyRack;

impl Weigher for RoomyRack {
    fn weigh(&self, host: &Host, _: &Instance) -> f64 {
        host.free_ram_mb() as f64
    }

    fn weigh_all(&self, hosts: &[Host], instance: &Instance) -> Vec<f64> {
        let mut free_mb = HashMap::new();
        for host in hosts {
            *free_mb.entry(rack(host)).or_default() += self.weigh(host, instance);
        }
        hosts.iter().map(|host| free_mb[&rack(host)]).collect()
    }
}

fn main() -> ExitCode {
    let registry = Registry::default()
        .filter("AvoidRackFilter", AvoidRack)
        .weigher("PowerWeigher", Power, -1.0)
        .weigher("RoomyRackWeigher", RoomyRack, 2.0);
    zonecast::run(registry)
}
