//! The filters and weighers that the settings ask for, in the order in which they run.

use std::sync::Arc;

use super::aggregates::Aggregates;
use super::under_nova::UnderNova;
use super::{ClassKey, Filter, Host, Instance, Scope, Weigher, filters};
use crate::ledger::Ledger;
use crate::model::{Consumption, ErrorClass, Name, Request};

/// No multiplier counts for more than this, so that weights stay finite.
const LARGEST_MULTIPLIER: f64 = 1e100;

/// A driver fills it in, and [`Self::finish`] adds the checks that are always on.
#[derive(Default)]
pub struct Pipeline {
    /// The order changes no result, only which rule is said to have removed a host. Those that
    /// read only the host come first, as they do in the index.
    pub rules: Vec<Rule>,
    pub weighings: Vec<Weighing>,
    /// The winner is drawn from this many of the best.
    pub subset_size: usize,
    /// The winner is drawn from all that tie for first, if those are more than `subset_size`.
    pub shuffles_ties: bool,
    /// Whether the only candidate is weighed. If not, it has the weight 0.
    pub weighs_sole_host: bool,
    /// The error when a forced host will not do, if the driver has its own.
    pub(super) forced_error: Option<ErrorClass>,
    pub(super) consumption: Consumption,
    /// The filters and weighers that the settings name, with the weighers whose multiplier is 0.
    pub(super) listed: Vec<Name>,
}

/// A filter in force.
#[derive(Clone)]
pub struct Rule {
    pub name: Name,
    pub filter: Arc<dyn Filter>,
    /// The filter's verdict for a request's first instance stands for the rest.
    pub once: bool,
    /// The filter applies even to `force_hosts`.
    pub always: bool,
}

/// A weigher in force.
#[derive(Clone)]
pub struct Weighing {
    pub name: Name,
    pub weigher: Arc<dyn Weigher>,
    pub multiplier: Multiplier,
    pub scaling: Scaling,
}

/// How much a weigher counts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Multiplier {
    value: f64,
    sign: f64,
    /// The metadata key under which some aggregate gives its hosts another value.
    key: Option<&'static str>,
}

/// How raw values are brought to a common scale.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scaling {
    /// From 0 at the floor, or else at the lowest candidate, to 1 at the highest.
    Span { floor: Option<f64> },
    /// Divided by the highest, if that is positive.
    Highest,
    /// Divided by the largest in size, so that values below zero are still told apart.
    Largest,
    /// Not scaled.
    Raw,
}

impl Pipeline {
    /// `required_metrics` holds a host to the metrics weigher's demands, if that is in force.
    pub(super) fn finish(mut self, required_metrics: Option<&Rule>) -> Self {
        let weighers = self.weighings.iter().map(|weighing| &weighing.name);
        self.listed = self.rules.iter().map(|rule| &rule.name).chain(weighers).cloned().collect();
        let mut rules = filters::always_first();
        rules.push(Rule::always("unsupported", filters::Unsupported { enabled: self.listed.clone() }));
        rules.append(&mut self.rules);
        rules.push(Rule::always(
            "other instances' hints",
            filters::OthersRules { enabled: self.listed.clone() },
        ));
        if self.lists("MetricsWeigher") {
            rules.extend(required_metrics.cloned());
        }
        rules.extend(filters::always_last());
        rules.sort_by_key(|rule| !rule.reads_host_alone());
        self.weighings.retain(|weighing| weighing.multiplier.uniform() != Some(0.0));
        Self { rules, subset_size: self.subset_size.max(1), ..self }
    }

    /// Whether the settings name this filter or weigher.
    pub fn lists(&self, name: &str) -> bool {
        self.listed.iter().any(|listed| **listed == *name)
    }

    /// Whether this filter or weigher has any effect.
    pub fn has(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| *rule.name == *name)
            || self.weighings.iter().any(|weighing| *weighing.name == *name)
    }

    /// The class of error for a refusal of this request, if it is not the usual one.
    pub fn error_for(&self, request: &Request) -> Option<ErrorClass> {
        let forced = self.forced_error.filter(|_| request.is_forced());
        forced.or_else(|| self.rules_for(request).find_map(|(_, rule)| rule.filter.error(request)))
    }

    /// The rules that apply to a request, each with its place.
    pub fn rules_for(&self, request: &Request) -> impl Iterator<Item = (usize, &Rule)> + use<'_> {
        let is_forced = request.is_forced();
        let under_nova = request.narrowing.as_deref().map(UnderNova::of);
        self.rules.iter().enumerate().filter(move |(_, rule)| match under_nova {
            None => rule.always || !is_forced,
            Some(under_nova) => under_nova.applies(rule, is_forced),
        })
    }
}

impl Rule {
    pub fn new(name: &str, filter: impl Filter) -> Self {
        Self { name: name.into(), filter: Arc::new(filter), once: false, always: false }
    }

    pub(super) fn once(name: &str, filter: impl Filter) -> Self {
        Self { once: true, ..Self::new(name, filter) }
    }

    pub(super) fn always(name: &str, filter: impl Filter) -> Self {
        Self { always: true, ..Self::new(name, filter) }
    }

    /// Whether its verdict on a host is the same for every request.
    pub fn reads_host_alone(&self) -> bool {
        let ledger = Ledger::default();
        self.filter.scope(&Instance::blank(ledger.view()), &mut ClassKey::default()) == Scope::Host
    }
}

impl Weighing {
    pub(super) fn new(name: &str, weigher: impl Weigher, multiplier: Multiplier) -> Self {
        let scaling = Scaling::Span { floor: weigher.floor().filter(|floor| floor.is_finite()) };
        Self { name: name.into(), weigher: Arc::new(weigher), multiplier, scaling }
    }

    pub fn raw(&self, host: &Host, instance: &Instance) -> f64 {
        self.bounded(self.weigher.weigh(host, instance))
    }

    /// One raw value for each host, whatever a user's weigher returns.
    pub fn raws(&self, hosts: &[Host], instance: &Instance) -> Vec<f64> {
        let mut raws = self.weigher.weigh_all(hosts, instance);
        raws.resize(hosts.len(), 0.0);
        raws.iter_mut().for_each(|raw| *raw = self.bounded(*raw));
        raws
    }

    /// What a host loses against an ideal one, whatever other hosts there are. It ranks hosts as the
    /// raw value does, and lies between 0 and the multiplier's size unless that value is negative.
    pub fn cost(&self, host: &Host, instance: &Instance) -> f64 {
        let (raw, multiplier) = (self.raw(host, instance), self.multiplier.on(host));
        multiplier.max(0.0) - multiplier * self.weigher.score(raw)
    }

    fn bounded(&self, raw: f64) -> f64 {
        /// Leaves room to multiply and sum without overflow.
        const LARGEST: f64 = 1e100;
        let raw = if raw.is_finite() { raw.clamp(-LARGEST, LARGEST) } else { 0.0 };
        match self.scaling {
            Scaling::Span { floor: Some(floor) } => raw.max(floor),
            _ => raw,
        }
    }
}

impl Multiplier {
    pub(super) fn fixed(value: f64) -> Self {
        let value = if value.is_nan() { 0.0 } else { value.clamp(-LARGEST_MULTIPLIER, LARGEST_MULTIPLIER) };
        Self { value, sign: 1.0, key: None }
    }

    pub(super) fn overridable(value: f64, key: &'static str, aggregates: &Aggregates) -> Self {
        Self { key: aggregates.mention(key).then_some(key), ..Self::fixed(value) }
    }

    pub(super) fn negated(self) -> Self {
        Self { sign: -self.sign, ..self }
    }

    /// Its value, if that is the same for every host.
    pub fn uniform(self) -> Option<f64> {
        self.key.is_none().then_some(self.sign * self.value)
    }

    pub fn on(self, host: &Host) -> f64 {
        let own = self.key.and_then(|key| host.lowest_number(key));
        self.sign * own.map_or(self.value, |own| Self::fixed(own).value)
    }
}

impl Scaling {
    /// Whether it depends on the candidates' lowest raw value, and on their highest.
    pub fn needs(self) -> (bool, bool) {
        match self {
            Self::Span { floor } => (floor.is_none(), true),
            Self::Highest => (false, true),
            Self::Largest => (true, true),
            Self::Raw => (false, false),
        }
    }
}
