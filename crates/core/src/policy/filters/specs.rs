//! What the filters that match extra specs have in common.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::quote;
use crate::model::{Refusal, Request};
use crate::policy::Host;
use crate::policy::operators::Matcher;

/// One extra spec that a filter reads.
pub struct Spec<'a> {
    pub key: &'a str,
    pub value: &'a str,
    /// The key without the filter's scope.
    pub subject: &'a str,
    /// The key has no scope, so it may be meant for something else.
    pub is_bare: bool,
}

/// The extra specs that have no scope, or this one.
pub fn in_scope<'a>(request: &'a Request, scope: &'static str) -> impl Iterator<Item = Spec<'a>> {
    request.flavor.extra_specs.iter().filter_map(move |(key, value)| match key.split_once(':') {
        None => Some(Spec { key, value, subject: key, is_bare: true }),
        Some((head, subject)) => (head == scope).then_some(Spec { key, value, subject, is_bare: false }),
    })
}

/// Refuses a request whose scoped spec could match nothing.
pub fn vet<'a>(specs: impl Iterator<Item = Spec<'a>>) -> Result<(), String> {
    specs.filter(|spec| !spec.is_bare).try_for_each(|spec| match Matcher::parse(spec.value) {
        Ok(_) => Ok(()),
        Err(problem) => Err(format!("the extra spec {} {problem}", quote([spec.key]))),
    })
}

/// What a host has for a spec, of which any one may match, or `None` if the spec is not for that host.
pub type Lookup = for<'h> fn(&Host<'h>, &Spec) -> Option<Values<'h>>;

pub type Values<'h> = SmallVec<[Cow<'h, str>; 1]>;

/// Judges each host by each spec.
pub fn check_all(hosts: &[Host], specs: &[Spec], lookup: Lookup) -> Vec<Result<(), Refusal>> {
    let wanted = quote(specs.iter().map(|spec| format!("{} {}", spec.key, spec.value)));
    let cause = format!("not matching the extra specs ({wanted})");
    judge(hosts, specs, lookup, |unmet| {
        let Some((spec, values)) = unmet else { return Ok(()) };
        let found = if values.is_empty() { "missing".into() } else { quote(&values) };
        Err(Refusal::with_detail(cause.clone(), format!("{} is {found}", quote([spec.subject]))))
    })
}

pub fn passes_all(hosts: &[Host], specs: &[Spec], lookup: Lookup) -> Vec<bool> {
    judge(hosts, specs, lookup, |unmet| unmet.is_none())
}

/// Parses each spec once, and tells `verdict` the first that each host does not meet, with the host's values.
fn judge<T>(
    hosts: &[Host],
    specs: &[Spec],
    lookup: Lookup,
    verdict: impl Fn(Option<(&Spec, Values)>) -> T,
) -> Vec<T> {
    let matchers: Vec<_> = specs.iter().map(|spec| Matcher::parse(spec.value).ok()).collect();
    let judge = |host| {
        verdict(specs.iter().zip(&matchers).find_map(|(spec, matcher)| {
            let values = lookup(host, spec)?;
            let is_met = matcher.as_ref().is_some_and(|it| values.iter().any(|value| it.matches(value)));
            (!is_met).then_some((spec, values))
        }))
    };
    hosts.iter().map(judge).collect()
}
