//! Keeps hosts that have the traits which the flavor or the image requires, and none that the
//! flavor forbids. A feature such as encrypted memory implies traits too.

use super::{check_one, quote};
use crate::model::{Refusal, Request};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

/// Every host counts as having it, since the planner itself keeps devices to a socket.
const SOCKET_AFFINITY: &str = "COMPUTE_SOCKET_PCI_NUMA_AFFINITY";

pub struct Traits;

/// The traits that a request names, each with what it says of it.
fn named(request: &Request) -> impl Iterator<Item = (&str, &str)> {
    let from_image = request.image.properties.iter().filter(|(_, value)| is_required(value));
    request.flavor.extra_specs.iter().chain(from_image).filter_map(|(key, value)| {
        // A suffix, as in `trait1:`, names a group of demands. All are met by the one host here.
        let (_suffix, name) = key.strip_prefix("trait")?.split_once(':')?;
        Some((name, &**value))
    })
}

/// The traits that it names or implies, each with whether a host must have it or else must lack it.
fn wanted(request: &Request) -> impl Iterator<Item = (&str, bool)> {
    let implied = request.implied_traits().unwrap_or_default().into_iter().map(|name| (name, true));
    named(request).map(|(name, value)| (name, is_required(value))).chain(implied)
}

fn is_required(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("required")
}

fn first_unmet<'a>(wanted: &[(&'a str, bool)], host: &Host) -> Option<(&'a str, bool)> {
    let has = |name| name == SOCKET_AFFINITY || host.platform().traits.contains(name);
    wanted.iter().copied().find(|&(name, required)| has(name) != required)
}

impl Filter for Traits {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        let wanted: Vec<_> = wanted(instance.request()).collect();
        let check = |host: &Host| {
            let Some((name, required)) = first_unmet(&wanted, host) else { return Ok(()) };
            let all = wanted.iter().map(|&(name, required)| {
                format!("{name} {}", if required { "required" } else { "forbidden" })
            });
            let detail = format!("it {} {}", if required { "lacks" } else { "has" }, quote([name]));
            Err(Refusal::with_detail(format!("with the wrong traits ({})", quote(all)), detail))
        };
        hosts.iter().map(check).collect()
    }

    fn passes_all(&self, hosts: &[Host], instance: &Instance) -> Vec<bool> {
        let wanted: Vec<_> = wanted(instance.request()).collect();
        hosts.iter().map(|host| first_unmet(&wanted, host).is_none()).collect()
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        let is_known = |value: &str| is_required(value) || value.trim().eq_ignore_ascii_case("forbidden");
        match named(request).find(|(_, value)| !is_known(value)) {
            Some((name, _)) => {
                Err(format!("the extra spec trait:{} must be required or forbidden", quote([name])))
            }
            None => request.implied_traits().map(drop),
        }
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, wanted(instance.request()))
    }
}
