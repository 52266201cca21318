//! The filter of 2011: each extra spec equals the capability of that name. The capacity check does
//! the rest of what it did.

use super::quote;
use crate::model::Refusal;
use crate::policy::attributes;
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct InstanceType;

impl Filter for InstanceType {
    fn check(&self, host: &Host, instance: &Instance) -> Result<(), Refusal> {
        let specs = &instance.request().flavor.extra_specs;
        for (key, wanted) in specs {
            let found = attributes::capability(host, &[key]).map(|value| attributes::as_text(&value));
            if found.as_deref() != Some(&**wanted) {
                let wanted = quote(specs.iter().map(|(key, value)| format!("{key}={value}")));
                let detail =
                    format!("{} is {}", quote([key]), quote([found.as_deref().unwrap_or("missing")]));
                return Err(Refusal::with_detail(format!("without the capabilities {wanted}"), detail));
            }
        }
        Ok(())
    }

    fn scope(&self, instance: &Instance, key: &mut ClassKey) -> Scope {
        key.of(Scope::Usage, &instance.request().flavor.extra_specs)
    }
}
