//! The filters and weighers that the settings ask for, in the order in which they run.

use std::sync::Arc;

use super::{BadSetting, Filter, Host, Instance, Registry, Settings, Weigher, filters};
use crate::model::{Name, Request};

pub struct Pipeline {
    /// The order changes no result, only which rule is said to have removed a host. Those that
    /// read only the host come first, as they do in the index.
    pub rules: Vec<Rule>,
    pub weighings: Vec<Weighing>,
    /// The winner is drawn from this many of the best.
    pub subset_size: usize,
    /// It is drawn from all that tie for first, if those are more.
    pub shuffles_ties: bool,
    /// Otherwise a host without a rival has the weight 0.
    pub weighs_sole_host: bool,
}

/// A filter in force.
#[derive(Clone)]
pub struct Rule {
    pub name: Name,
    pub filter: Arc<dyn Filter>,
    /// Its verdict for a request's first instance stands for the rest.
    pub once: bool,
    /// It holds even for `force_hosts`.
    pub always: bool,
}

/// A weigher in force.
#[derive(Clone)]
pub struct Weighing {
    pub name: Name,
    pub weigher: Arc<dyn Weigher>,
    pub multiplier: f64,
    pub scaling: Scaling,
}

/// How raw values are brought to a common scale.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scaling {
    /// From 0 at the floor, or else at the lowest candidate, to 1 at the highest.
    Span { floor: Option<f64> },
    /// Divided by the highest, if that is positive.
    Highest,
    /// Not at all.
    Raw,
}

impl Pipeline {
    pub(super) fn new(settings: &Settings, registry: &Registry) -> Result<Self, BadSetting> {
        let mut rules = filters::always_first();
        rules.extend(registry.filters());
        rules.extend(filters::always_last());
        let mut weighings = registry.weighings(settings)?;
        weighings.retain(|weighing| weighing.multiplier != 0.0);
        Ok(Self { rules, weighings, subset_size: 1, shuffles_ties: false, weighs_sole_host: false })
    }

    /// The rules that apply to a request, each with its place.
    pub fn rules_for(&self, request: &Request) -> impl Iterator<Item = (usize, &Rule)> + use<'_> {
        let is_forced = !request.force_hosts.is_empty();
        self.rules.iter().enumerate().filter(move |(_, rule)| rule.always || !is_forced)
    }
}

impl Rule {
    pub fn new(name: &str, filter: impl Filter) -> Self {
        Self { name: name.into(), filter: Arc::new(filter), once: false, always: false }
    }

    pub(super) fn always(name: &str, filter: impl Filter) -> Self {
        Self { always: true, ..Self::new(name, filter) }
    }
}

impl Weighing {
    pub(super) fn new(name: &str, weigher: impl Weigher, multiplier: f64) -> Self {
        let scaling = Scaling::Span { floor: weigher.floor().filter(|floor| floor.is_finite()) };
        Self { name: name.into(), weigher: Arc::new(weigher), multiplier, scaling }
    }

    /// Whether some aggregate gives its hosts another multiplier.
    pub fn varies(&self) -> bool {
        false
    }

    pub fn multiplier_on(&self, _host: &Host) -> f64 {
        self.multiplier
    }

    pub fn raw(&self, host: &Host, instance: &Instance) -> f64 {
        self.tame(self.weigher.weigh(host, instance))
    }

    /// One raw value for each host, whatever a user's weigher returns.
    pub fn raws(&self, hosts: &[Host], instance: &Instance) -> Vec<f64> {
        let mut raws = self.weigher.weigh_all(hosts, instance);
        raws.resize(hosts.len(), 0.0);
        raws.iter_mut().for_each(|raw| *raw = self.tame(*raw));
        raws
    }

    fn tame(&self, raw: f64) -> f64 {
        /// Leaves room to multiply and sum without overflow.
        const LARGEST: f64 = 1e100;
        let raw = if raw.is_finite() { raw.clamp(-LARGEST, LARGEST) } else { 0.0 };
        match self.scaling {
            Scaling::Span { floor: Some(floor) } => raw.max(floor),
            _ => raw,
        }
    }
}

impl Scaling {
    /// Whether it depends on the candidates' lowest raw value, and on their highest.
    pub fn needs(self) -> (bool, bool) {
        match self {
            Self::Span { floor } => (floor.is_none(), true),
            Self::Highest => (false, true),
            Self::Raw => (false, false),
        }
    }
}
