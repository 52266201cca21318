//! Keeps hosts for which the hint `query` is true.

use serde_json::Value;
use smallvec::SmallVec;

use super::{check_one, require};
use crate::model::{Refusal, Request};
use crate::policy::attributes;
use crate::policy::query::Query;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Json;

fn query(request: &Request) -> Result<Option<Query>, String> {
    match request.hint("query") {
        [] => Ok(None),
        [text] => Query::parse(text).map(Some),
        _ => Err("there is more than one".into()),
    }
}

/// A path starts at the host's attributes or, in the form of 2011, with its topic and then a key of
/// its report.
fn lookup(host: &Host, variable: &str) -> Option<Value> {
    match variable.split('.').collect::<SmallVec<[_; 4]>>().as_slice() {
        [topic, path @ ..] if **topic == *host.view.host.topic => attributes::capability(host, path),
        path => attributes::attribute(host, path),
    }
}

impl Filter for Json {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        check_one(self, host, instance)
    }

    fn check_all(&self, hosts: &[Host], instance: &Instance) -> Vec<Result<(), Refusal>> {
        let query = query(instance.request());
        let passes = |host| {
            query
                .as_ref()
                .is_ok_and(|query| query.iter().all(|query| query.holds(&|name| lookup(host, name))))
        };
        hosts.iter().map(|host| require(passes(host), "not matching the query")).collect()
    }

    fn vet(&self, request: &Request) -> Result<(), String> {
        query(request).map(drop).map_err(|problem| format!("the hint query is malformed: {problem}"))
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Usage, instance.request().hint("query"))
    }
}
