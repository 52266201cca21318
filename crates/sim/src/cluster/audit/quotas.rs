//! Checks quotas: a claim by the least that its project used, and a refusal by the most.

use std::collections::BTreeMap;

use super::bounds::{Bounds, Claim};
use super::history::Span;
use super::messages::{Kind, RequestSpec, Size};
use super::{Findings, Promise};

/// Instances, memory in MB, and vCPUs.
type Amounts = [i64; 3];

const UNITS: [&str; 3] = ["instances", "MB", "vCPUs"];

pub fn check(bounds: &Bounds, claim: &Claim, findings: &mut Findings) {
    let (spec, project) = (&claim.request.spec, bounds.project_of(claim.instance));
    let quotas: Option<Vec<Amounts>> = bounds.configs_behind(claim).map(|config| config.quota).collect();
    let Some(quotas) = quotas.filter(|_| !spec.is_live_migration) else { return };
    let own = bounds.certain_beside(claim).filter(|other| bounds.project_of(other.instance) == project);
    let used = usage(own.chain([claim]).map(|claim| (claim.instance, claim.request.spec.size)));
    // A claim that may have added nothing is allowed even to a project that is over.
    let elsewhere = bounds.at_most(claim.made.clone(), |possible| {
        possible.instance == claim.instance && possible.host != claim.host && !possible.is_draft
    });
    let (before, after) = (usage(elsewhere.sizes()), amounts(spec.size));
    for part in limited_parts(spec).filter(|&part| after[part] > before[part]) {
        if let Some(most) = quotas.iter().map(|quota| quota[part]).max().filter(|&most| used[part] > most) {
            let what =
                format!("{} brings its project to {} {} of {most}", claim.instance, used[part], UNITS[part]);
            findings.violate(Promise::WithinQuota, claim.casts[0].moment, what);
        }
    }
}

/// How many instances like this one a quota would certainly have admitted within a span.
pub fn room(bounds: &Bounds, spec: &RequestSpec, instance: &str, quota: Amounts, span: Span) -> usize {
    let others = bounds.at_most(span, |possible| {
        !possible.is_draft
            && possible.instance != instance
            && bounds.project_of(possible.instance) == bounds.project_of(instance)
    });
    let (used, each) = (usage(others.sizes()), amounts(spec.size));
    let rooms = limited_parts(spec).map(|part| (quota[part] - used[part]).max(0) / each[part]);
    rooms.min().unwrap_or(0) as usize
}

/// A resize is not held to the limit of instances.
fn limited_parts(spec: &RequestSpec) -> impl Iterator<Item = usize> {
    usize::from(spec.kind == Kind::Move)..UNITS.len()
}

fn amounts([memory_mb, vcpus]: Size) -> Amounts {
    [1, memory_mb, vcpus]
}

/// Each instance counts once, at its largest.
fn usage<'a>(sizes: impl Iterator<Item = (&'a str, Size)>) -> Amounts {
    let mut largest: BTreeMap<&str, Amounts> = BTreeMap::new();
    for (instance, size) in sizes {
        let most = largest.entry(instance).or_default();
        *most = [0, 1, 2].map(|part| most[part].max(amounts(size)[part]));
    }
    [0, 1, 2].map(|part| largest.values().map(|most| most[part]).sum())
}
