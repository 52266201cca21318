//! Keeps hosts whose attributes and stats match the flavor's extra specs.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

use super::check_one;
use super::specs::{self, Spec, Values};
use crate::model::{Refusal, Request};
use crate::policy::attributes::{self, Attribute, Dependence};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct ComputeCapabilities;

const SCOPE: &str = "capabilities";

/// Short for `capabilities:cpu_info:maxphysaddr:bits` with `>=`.
const ADDRESS_BITS: &str = "hw:maxphysaddr_bits";

fn value<'h>(host: &Host<'h>, spec: &Spec) -> Option<Values<'h>> {
    let path: SmallVec<[&str; 4]> = spec.subject.split(':').collect();
    let value = match (Attribute::named(path[0]), host.profile().stats.get(path[0])) {
        (Some(_), _) => attributes::attribute(host, &path),
        (None, Some(stat)) if path.len() == 1 => return Some(smallvec![Cow::Borrowed(&**stat)]),
        (None, Some(stat)) => attributes::descend(&(**stat).into(), &path[1..]),
        (None, None) if spec.is_bare => return None,
        (None, None) => None,
    };
    Some(value.iter().map(|value| attributes::as_text(value).into()).collect())
}

/// Hands `work` the specs that this filter reads.
fn with_specs<T>(request: &Request, work: impl FnOnce(&[Spec]) -> T) -> T {
    let bits = request.flavor.extra_specs.get(ADDRESS_BITS).map(|bits| format!(">= {bits}"));
    let mut specs: Vec<Spec> = specs::in_scope(request, SCOPE).collect();
    let subject = "cpu_info:maxphysaddr:bits";
    specs.extend(bits.as_deref().map(|value| Spec { key: ADDRESS_BITS, value, subject, is_bare: false }));
    work(&specs)
}

impl Filter for ComputeCapabilities {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        with_specs(instance.request(), |specs| specs::check_all(hosts, specs, value))
    }

    fn passes_all(&self, hosts: &[Host], instance: &Instance) -> Vec<bool> {
        with_specs(instance.request(), |specs| specs::passes_all(hosts, specs, value))
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        specs::vet(specs::in_scope(request, SCOPE))
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        let request = instance.request();
        let bits = request.flavor.extra_specs.get(ADDRESS_BITS).map(|bits| (ADDRESS_BITS, &**bits));
        let heads = specs::in_scope(request, SCOPE).filter_map(|spec| spec.subject.split(':').next());
        let widest = heads.map(attributes::dependence).max().unwrap_or(Dependence::Kind);
        key.of(widest.scope(), specs::in_scope(request, SCOPE).map(|spec| (spec.key, spec.value)).chain(bits))
    }
}
