//! Spreads a request, or its server group, over the values of the aggregate key in the hint `spread_by`.

use std::borrow::Cow;
use std::num::NonZeroU32;

use super::quote;
use super::related::RelationFilter;
use crate::model::{Name, Request};
use crate::policy::{Instance, Limit, Relation, Selector};

pub struct Spread;

/// Reads the hint `spread_max`.
fn spread_max(values: &[Name]) -> Result<Option<NonZeroU32>, &'static str> {
    const PROBLEM: &str = "the hint spread_max must be one whole number, of at least 1";
    match values {
        [] => Ok(None),
        [most] => most.trim().parse().map(Some).map_err(|_| PROBLEM),
        _ => Err(PROBLEM),
    }
}

/// The relation that the hints `spread_by` and `spread_max` ask for.
pub(super) fn spread<'a>(
    key: &'a str,
    most: &[Name],
    selector: Selector<'a>,
    instance: &Instance<'a>,
) -> Option<Relation<'a>> {
    let key = key.trim();
    let limit = match spread_max(most).ok()? {
        Some(most) => Limit::PerDomain(most.get()),
        None => Limit::Evenly { domains: instance.aggregates.count_values(key) },
    };
    Some(Relation { key: Some(key), selector, limit })
}

impl RelationFilter for Spread {
    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        let request = instance.request();
        let key = request.spread_by().first()?;
        let selector = match (&request.group, &request.batch) {
            (Some(group), _) => Selector::of_group(group),
            (None, Some(batch)) => Selector::Batch(batch),
            (None, None) => Selector::Named(&request.instances),
        };
        spread(key, request.hint("spread_max"), selector, instance)
    }

    fn cause(&self, relation: &Relation) -> Cow<'static, str> {
        let key = quote(relation.key);
        match relation.limit {
            Limit::Evenly { domains: 0 } => format!("in no aggregate with the key {key}"),
            Limit::PerDomain(most) => format!("in no {key} that has fewer than spread_max, {most}"),
            _ => format!("in no {key} that has less than an even share, which spread_max can raise"),
        }
        .into()
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        match (request.spread_by(), spread_max(request.hint("spread_max"))?) {
            ([], Some(_)) => Err("the hint spread_max needs the hint spread_by".into()),
            ([_, _, ..], _) => Err("the hint spread_by must name one aggregate key".into()),
            _ => Ok(()),
        }
    }
}
