//! Counts the properties that a host's guests' images share with the image to boot.

use crate::policy::{Host, Instance, Scope, Weigher};

pub struct ImageProperties {
    /// What a match on each property is worth. With none listed, every match is worth 1.
    pub ratios: Vec<(String, f64)>,
}

impl Weigher for ImageProperties {
    fn weigh(&self, host: &Host, instance: &Instance) -> f64 {
        let worth = |property: &str| match self.ratios.iter().rfind(|(name, _)| name == property) {
            Some(&(_, ratio)) => ratio,
            None => f64::from(self.ratios.is_empty()),
        };
        let matches = |key, value| {
            let guests = host.view.host.guests().iter().filter_map(|guest| guest.spec.as_ref());
            guests.filter(|guest| guest.image_properties.get(key) == Some(value)).count() as f64
        };
        instance.request().image.properties.iter().map(|(key, value)| worth(key) * matches(key, value)).sum()
    }

    fn scope(&self, instance: &Instance) -> Scope {
        if instance.request().image.properties.is_empty() { Scope::Nothing } else { Scope::Anything }
    }
}
