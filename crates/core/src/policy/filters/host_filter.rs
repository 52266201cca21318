//! The host-filter driver's one rule: the filter that the request itself names.

use super::all_hosts::AllHosts;
use super::instance_type::InstanceType;
use super::json::Json;
use super::{check_one, quote};
use crate::model::{ErrorClass, Refusal, Request};
use crate::policy::registry::class_name;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct HostFilter;

fn named_by(request: &Request) -> Option<&'static dyn Filter> {
    match request.host_filter.as_deref().map(class_name) {
        None | Some("AllHostsFilter") => Some(&AllHosts),
        Some("InstanceTypeFilter") => Some(&InstanceType),
        Some("JsonFilter") => Some(&Json),
        Some(_) => None,
    }
}

impl Filter for HostFilter {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        named_by(instance.request()).unwrap_or(&AllHosts).check_all(hosts, instance)
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        let known = "AllHostsFilter, InstanceTypeFilter and JsonFilter";
        let unknown = || format!("the host filter {} is none of {known}", quote(&request.host_filter));
        named_by(request).ok_or_else(unknown)?.vet(request)
    }

    fn error(&self, request: &Request) -> Option<ErrorClass> {
        named_by(request).is_none().then_some(ErrorClass::SchedulerHostFilterNotFound)
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.push(&instance.request().host_filter);
        named_by(instance.request()).unwrap_or(&AllHosts).scope(instance, key)
    }
}
