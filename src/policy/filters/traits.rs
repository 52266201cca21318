//! Keeps hosts that have the traits which the flavor or the image requires, and none that the
//! flavor forbids.

use super::quote;
use crate::model::{Refusal, Request};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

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

fn is_required(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("required")
}

impl Filter for Traits {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let is_unmet =
            |&(name, value): &(&str, &str)| host.platform().traits.contains(name) != is_required(value);
        let Some((name, value)) = named(instance.request()).find(is_unmet) else { return Ok(()) };
        let wanted = named(instance.request()).map(|(name, value)| format!("{name} {value}"));
        let detail = format!("it {} {}", if is_required(value) { "lacks" } else { "has" }, quote([name]));
        Err(Refusal::with_detail(format!("with the wrong traits ({})", quote(wanted)), detail))
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        let is_known = |value: &str| is_required(value) || value.trim().eq_ignore_ascii_case("forbidden");
        match named(request).find(|(_, value)| !is_known(value)) {
            Some((name, _)) => {
                Err(format!("the extra spec trait:{} must be required or forbidden", quote([name])))
            }
            None => Ok(()),
        }
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, named(instance.request()))
    }
}
