//! Keeps hosts that report every metric that is weighed.

use super::quote;
use crate::model::Refusal;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Metrics {
    names: Vec<String>,
}

impl Metrics {
    pub fn new(ratios: &[(String, f64)]) -> Self {
        Self { names: ratios.iter().map(|(name, _)| name.clone()).collect() }
    }
}

impl Filter for Metrics {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        match self.names.iter().find(|name| !host.readings().metrics.contains_key(name.as_str())) {
            Some(missing) => {
                let cause = format!("not reporting the metrics {}", quote(&self.names));
                Err(Refusal::with_detail(cause, format!("{missing} is missing")))
            }
            None => Ok(()),
        }
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
