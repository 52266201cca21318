//! Keeps hosts in the network of the hint `build_near_host_ip`.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::{Refusal, Request};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Cidr;

fn network(request: &Request) -> Result<Option<IpNet>, &'static str> {
    let Some(address) = request.hint("build_near_host_ip").first() else { return Ok(None) };
    let address = address.trim().parse().map_err(|_| "the hint build_near_host_ip is not an IP address")?;
    let prefix = request.hint("cidr").first().map_or("24", |prefix| prefix.trim().trim_start_matches('/'));
    let network = prefix
        .parse()
        .ok()
        .or_else(|| ipnet::ip_mask_to_prefix(prefix.parse().ok()?).ok())
        .and_then(|prefix| IpNet::new(address, prefix).ok());
    Ok(Some(network.ok_or("the hint cidr is not a prefix length, such as /24")?.trunc()))
}

impl Filter for Cidr {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let Ok(Some(network)) = network(instance.request()) else { return Ok(()) };
        let detail = match host.profile().host_ip.as_deref().map(str::parse::<IpAddr>) {
            Some(Ok(address)) if network.contains(&address) => return Ok(()),
            Some(Ok(address)) => format!("host_ip is {address}"),
            Some(Err(_)) => "host_ip is not an IP address".into(),
            None => "host_ip is missing".into(),
        };
        Err(Refusal::with_detail(format!("outside the network {network}"), detail))
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        network(request).map(drop).map_err(String::from)
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Profile, network(instance.request()).ok().flatten())
    }
}
