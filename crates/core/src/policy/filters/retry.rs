//! Drops the hosts on which an earlier attempt failed.

use super::require;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Retry;

impl Filter for Retry {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let tried = &instance.request().retry.hosts;
        require(
            !tried.iter().any(|tried| host.view.host.was(tried)),
            "already tried (the build failed, or the host has no queue)",
        )
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match instance.request().retry.hosts.as_slice() {
            [] => Scope::Nothing,
            tried => Scope::Except(instance.hosts_named(tried.iter().map(|tried| &tried.host))),
        }
    }
}
