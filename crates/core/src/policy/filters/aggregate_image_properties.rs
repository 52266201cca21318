//! Keeps an image off hosts whose aggregates ask for other values of its properties.

use super::{is_open_to, quote};
use crate::model::Refusal;
use crate::policy::settings::FilterScheduler;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Isolation {
    /// Only metadata keys that start with this are read.
    prefix: String,
}

impl Isolation {
    pub fn new(options: &FilterScheduler) -> Self {
        let namespace =
            options.aggregate_image_properties_isolation_namespace.iter().filter(|name| !name.is_empty());
        let separator = &options.aggregate_image_properties_isolation_separator;
        Self { prefix: namespace.map(|name| format!("{name}{separator}")).collect() }
    }

    fn properties<'a>(&self, instance: &Instance<'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
        let is_unset = |value: &str| matches!(value, "" | "0") || value.eq_ignore_ascii_case("false");
        let properties = instance.request().image.properties.iter().map(|(key, value)| (&**key, &**value));
        properties.filter(move |(key, value)| key.starts_with(&self.prefix) && !is_unset(value))
    }
}

impl Filter for Isolation {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        match self.properties(instance).find(|&(key, value)| !is_open_to(host.metadata(key), Some(value))) {
            Some((key, _)) => {
                let detail = format!("{} must be {}", quote([key]), quote(host.metadata(key)));
                Err(Refusal::with_detail("kept for images with other properties", detail))
            }
            None => Ok(()),
        }
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Kind, self.properties(instance))
    }
}
