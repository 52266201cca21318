//! Keeps the hosts of the availability zone that was asked for.

use std::collections::BTreeSet;

use super::quote;
use crate::model::{AVAILABILITY_ZONE, Refusal, Request};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope, Settings};

pub struct Zone {
    /// The zone of a host that no aggregate puts in one.
    default: String,
    /// The default zone, and each that an aggregate with hosts names.
    known: BTreeSet<String>,
}

impl Zone {
    pub const NAME: &str = "availability zone";

    pub fn new(settings: &Settings) -> Self {
        let default = settings.general.default_availability_zone.trim().to_owned();
        let with_hosts = settings.aggregates.iter().filter(|aggregate| !aggregate.hosts.is_empty());
        let named = with_hosts.filter_map(|aggregate| aggregate.metadata.get(AVAILABILITY_ZONE));
        let known = named.chain([&default]).flat_map(|zones| zones.split(',')).map(|zone| zone.trim().into());
        Self { known: known.collect(), default }
    }

    pub fn exists(&self, zone: &str) -> bool {
        self.known.contains(zone)
    }

    /// `None` if the settings and a live aggregate put the host in different zones. It then serves
    /// neither, since their instances must not share a machine.
    pub fn of<'a>(&'a self, host: &Host<'a>) -> Option<&'a str> {
        let mut zones = host.metadata(AVAILABILITY_ZONE);
        let first = zones.next().unwrap_or(&self.default);
        zones.all(|zone| zone == first).then_some(first)
    }
}

impl Filter for Zone {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let Some(wanted) = instance.request().availability_zone.as_deref() else { return Ok(()) };
        let cause = || format!("outside the availability zone {}", quote([wanted]));
        match self.of(host) {
            Some(zone) if zone == wanted => Ok(()),
            Some(_) => Err(Refusal::because(cause())),
            None => {
                let zones = quote(host.metadata(AVAILABILITY_ZONE));
                Err(Refusal::with_detail(cause(), format!("it is in several, and serves none: {zones}")))
            }
        }
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        match request.availability_zone.as_deref() {
            Some(zone) if !self.exists(zone) => Err(format!(
                "the availability zone {} does not exist: no aggregate puts a host in it",
                quote([zone])
            )),
            _ => Ok(()),
        }
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, instance.request().availability_zone.as_ref())
    }
}
