//! Spreads a request, or its server group, over the values of the aggregate key in the hint `spread_by`.

use std::borrow::Cow;
use std::num::NonZeroU32;

use super::quote;
use super::related::RelationFilter;
use crate::model::Request;
use crate::policy::{Instance, Limit, Relation, Selector};

pub struct Spread;

/// The hint `spread_max`.
fn spread_max(request: &Request) -> Result<Option<NonZeroU32>, &'static str> {
    const PROBLEM: &str = "the hint spread_max must be one whole number, of at least 1";
    match request.hint("spread_max") {
        [] => Ok(None),
        [most] => most.trim().parse().map(Some).map_err(|_| PROBLEM),
        _ => Err(PROBLEM),
    }
}

impl RelationFilter for Spread {
    fn relation<'a>(&self, instance: &Instance<'a>) -> Option<Relation<'a>> {
        let request = instance.request();
        let key = request.spread_by().first()?.trim();
        let selector = request
            .group
            .as_ref()
            .map_or(Selector::Named(&request.instances), |group| Selector::Group(&group.id));
        let limit = match spread_max(request).ok()? {
            Some(most) => Limit::PerDomain(most.get()),
            None => Limit::Evenly { domains: instance.aggregates.count_values(key) },
        };
        Some(Relation { key: Some(key), selector, limit })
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
        match (request.spread_by(), spread_max(request)?) {
            ([], Some(_)) => Err("the hint spread_max needs the hint spread_by".into()),
            ([_, _, ..], _) => Err("the hint spread_by must name one aggregate key".into()),
            _ => Ok(()),
        }
    }
}
