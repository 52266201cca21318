//! Keeps hosts whose aggregates' metadata matches the flavor's extra specs.

use std::borrow::Cow;

use super::check_one;
use super::specs::{self, Spec, Values};
use crate::model::{Refusal, Request};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct AggregateExtraSpecs;

const SCOPE: &str = "aggregate_instance_extra_specs";

fn values<'h>(host: &Host<'h>, spec: &Spec) -> Option<Values<'h>> {
    Some(host.metadata(spec.subject).map(Cow::Borrowed).collect())
}

impl Filter for AggregateExtraSpecs {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        let specs: Vec<Spec> = specs::in_scope(instance.request(), SCOPE).collect();
        specs::check_all(hosts, &specs, values)
    }

    fn passes_all(&self, hosts: &[Host], instance: &Instance) -> Vec<bool> {
        let specs: Vec<Spec> = specs::in_scope(instance.request(), SCOPE).collect();
        specs::passes_all(hosts, &specs, values)
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        specs::vet(specs::in_scope(request, SCOPE))
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, specs::in_scope(instance.request(), SCOPE).map(|spec| (spec.key, spec.value)))
    }
}
