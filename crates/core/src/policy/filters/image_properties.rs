//! Keeps hosts that can run the image: its architecture, hypervisor and VM mode, and then the
//! hypervisor's version and the width of its addresses.

use std::cmp::Ordering;

use super::quote;
use crate::model::{Name, Platform, Refusal, Request, canonical_image_property};
use crate::policy::settings::FilterScheduler;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct ImageProperties {
    default_architecture: Option<String>,
}

/// What an image asks of a host.
#[derive(Hash)]
struct Needs<'a> {
    platform: [Option<&'a str>; 3],
    /// Terms such as `>=6.2, <10`.
    version: Option<&'a str>,
    address_bits: Option<&'a str>,
}

type VersionTerm = (fn(Ordering) -> bool, [i64; 3]);

impl ImageProperties {
    pub fn new(options: &FilterScheduler) -> Self {
        let default =
            options.image_properties_default_architecture.as_deref().filter(|name| !name.is_empty());
        Self {
            default_architecture: default
                .map(|name| canonical_image_property("hw_architecture", name).into()),
        }
    }

    /// `None` if the image names no platform. As in Nova, nothing else is checked then.
    fn needs<'a>(&'a self, request: &'a Request) -> Option<Needs<'a>> {
        if request.image.properties.is_empty() && self.default_architecture.is_none() {
            return None;
        }
        let get =
            |key| request.image.properties.get(key).map(|value| &**value).filter(|value| !value.is_empty());
        let architecture = get("hw_architecture").or(self.default_architecture.as_deref());
        let platform = [architecture, get("img_hv_type"), get("hw_vm_mode")];
        platform.iter().any(Option::is_some).then(|| Needs {
            platform,
            version: get("img_hv_requested_version"),
            address_bits: get("hw_maxphysaddr_bits"),
        })
    }
}

impl Needs<'_> {
    fn version_terms(&self) -> Result<Vec<VersionTerm>, &'static str> {
        let terms = self.version.into_iter().flat_map(|terms| terms.split(','));
        terms
            .map(version_term)
            .collect::<Option<_>>()
            .ok_or("img_hv_requested_version is not like >=6.2, <10")
    }

    fn address_bits(&self) -> Result<u64, &'static str> {
        self.address_bits
            .map_or(Ok(0), |bits| bits.trim().parse())
            .map_err(|_| "hw_maxphysaddr_bits is no number")
    }

    /// What the platform has instead, if it will not do. What a host does not report is not held
    /// against it.
    fn mismatch(&self, platform: &Platform) -> Option<String> {
        let rows = &platform.supported_instances;
        let has_all = |row: &Vec<Name>| {
            self.platform.iter().flatten().all(|&need| row.iter().any(|has| **has == *need))
        };
        if !rows.iter().any(has_all) {
            let supported =
                if rows.is_empty() { "nothing".into() } else { quote(rows.iter().map(|row| row.join("/"))) };
            return Some(format!("it supports {supported}"));
        }
        let number = platform.hypervisor_version;
        let version = [number / 1_000_000, number / 1000 % 1000, number % 1000];
        if number != 0 && !self.version_terms().ok()?.iter().all(|(test, bound)| test(version.cmp(bound))) {
            return Some(format!("its hypervisor is version {}.{}.{}", version[0], version[1], version[2]));
        }
        let bits = platform.cpu_info["maxphysaddr"]["bits"].as_u64()?;
        (bits < self.address_bits().ok()?).then(|| format!("its addresses have {bits} bits"))
    }
}

fn version_term(term: &str) -> Option<VersionTerm> {
    let term = term.trim();
    let (operator, version) = term.split_at(term.find(|c| !"<>=!".contains(c))?);
    let test = match operator {
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        "==" => Ordering::is_eq,
        "!=" => Ordering::is_ne,
        ">=" => Ordering::is_ge,
        ">" => Ordering::is_gt,
        _ => return None,
    };
    let mut parts = [0; 3];
    for (at, part) in version.trim().split('.').enumerate() {
        *parts.get_mut(at)? = part.parse().ok()?;
    }
    Some((test, parts))
}

impl Filter for ImageProperties {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let Some(needs) = self.needs(instance.request()) else { return Ok(()) };
        let Some(detail) = needs.mismatch(host.platform()) else { return Ok(()) };
        let wanted = quote(needs.platform.iter().chain([&needs.version]).flatten());
        Err(Refusal::with_detail(format!("unable to run the image ({wanted})"), detail))
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        let Some(needs) = self.needs(request) else { return Ok(()) };
        let readable = needs.version_terms().and(needs.address_bits());
        readable.map(drop).map_err(|problem| format!("the image property {problem}"))
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, self.needs(instance.request()))
    }
}
