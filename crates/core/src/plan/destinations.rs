//! The rules that a move adds to those of the instance. Each has one cause, so that the index can apply it.

use std::sync::Arc;

use crate::ledger::fit;
use crate::model::{ErrorClass, Name, Platform, Refusal, Resources};
use crate::policy::{ClassKey, Filter, Host, Instance, Rule, Scope};

/// Nova's exception for a host that will not do, and the cause.
type Objection = (ErrorClass, &'static str);

const AT_HOME: Objection = (ErrorClass::UnableToMigrateToSelf, "holding the instance already");
const OTHER_TYPE: Objection = (ErrorClass::InvalidHypervisorType, "on another type of hypervisor");
const TOO_OLD: Objection = (ErrorClass::DestinationHypervisorTooOld, "on an older hypervisor");

/// Which hosts one instance may move to.
pub(super) struct Destinations {
    pub route: Route,
    /// The hypervisor that a running guest comes from.
    pub runs_on: Option<Arc<Platform>>,
    /// The size with which a guest that is being resized arrives.
    pub old_size: Option<Resources>,
}

/// The hosts that a move names.
pub(super) struct Route {
    /// The hosts that have the instance.
    pub origins: Vec<Name>,
    /// The only host to consider, if the request names one.
    pub destination: Option<Name>,
    /// Why it cannot be resized in place, if that was tried.
    pub refusal_at_home: Option<Refusal>,
}

/// Keeps the hosts to which a running guest cannot raise this objection.
struct Hypervisor(Arc<Platform>, Objection);

struct RoomForOldSize(Resources);

impl Destinations {
    pub fn objection(&self, host: &Host) -> Option<Objection> {
        if host.is_among(&self.route.origins) {
            return Some(AT_HOME);
        }
        hypervisor_objection(self.runs_on.as_ref()?, host.platform())
    }

    pub fn into_rules(self) -> Vec<Rule> {
        let mut rules = vec![Rule::new("destination", self.route)];
        if let Some(from) = self.runs_on {
            rules.extend(
                [OTHER_TYPE, TOO_OLD].map(|it| Rule::new("hypervisor", Hypervisor(from.clone(), it))),
            );
        }
        rules.extend(self.old_size.map(|size| Rule::new("old size", RoomForOldSize(size))));
        rules
    }
}

fn hypervisor_objection(from: &Platform, to: &Platform) -> Option<Objection> {
    if from.hypervisor_type != to.hypervisor_type {
        return Some(OTHER_TYPE);
    }
    (to.hypervisor_version < from.hypervisor_version).then_some(TOO_OLD)
}

impl Filter for Route {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        if self.destination.is_some() && !host.is_among(self.destination.as_slice()) {
            return Err(Refusal::because("not the destination"));
        }
        if host.is_among(&self.origins) {
            return Err(self.refusal_at_home.clone().unwrap_or(Refusal::because(AT_HOME.1)));
        }
        Ok(())
    }

    fn scope(&self, instance: &Instance, _: &mut ClassKey) -> Scope {
        match &self.destination {
            Some(name) => Scope::Only(instance.hosts_named([name])),
            None => Scope::Except(instance.hosts_named(&self.origins)),
        }
    }
}

impl Filter for Hypervisor {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        let Self(from, objection) = self;
        if hypervisor_objection(from, host.platform()) == Some(*objection) {
            return Err(Refusal::because(objection.1));
        }
        Ok(())
    }

    fn scope(&self, _: &Instance, key: &mut ClassKey) -> Scope {
        key.push((&self.0.hypervisor_type, self.0.hypervisor_version));
        Scope::Kind
    }
}

impl Filter for RoomForOldSize {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        fit::room_for_old_size(&host.view, &self.0)
    }

    fn scope(&self, _: &Instance, key: &mut ClassKey) -> Scope {
        key.push(&self.0);
        Scope::Usage
    }
}
