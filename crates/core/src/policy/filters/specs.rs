//! What the filters that match extra specs have in common.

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

/// Judges each host by each spec, parsed once. `values` gives what the host has for a spec, of which
/// any one may match, or `None` if the spec is not for that host.
pub fn check_all(
    hosts: &[Host],
    specs: &[Spec],
    values: impl Fn(&Host, &Spec) -> Option<Vec<String>>,
) -> Vec<Result<(), Refusal>> {
    let matchers: Vec<_> = specs.iter().map(|spec| Matcher::parse(spec.value).ok()).collect();
    let wanted = quote(specs.iter().map(|spec| format!("{} {}", spec.key, spec.value)));
    let cause = format!("not matching the extra specs ({wanted})");
    let check = |host| {
        for (spec, matcher) in specs.iter().zip(&matchers) {
            let Some(values) = values(host, spec) else { continue };
            if !matcher.as_ref().is_some_and(|matcher| values.iter().any(|value| matcher.matches(value))) {
                let found = if values.is_empty() { "missing".into() } else { quote(&values) };
                return Err(Refusal::with_detail(
                    cause.clone(),
                    format!("{} is {found}", quote([spec.subject])),
                ));
            }
        }
        Ok(())
    };
    hosts.iter().map(check).collect()
}
