//! The availability zones that the settings lay down.

use std::collections::BTreeMap;

use super::{BadSetting, Settings};
use crate::model::{AVAILABILITY_ZONE, Name, check_zone_name, lower_case};

impl Settings {
    /// The zone of each host that an aggregate puts in one, by its name in lower case. It fails if a
    /// host is in two, or if no request could name a zone.
    pub(super) fn zones_by_host(&self) -> Result<BTreeMap<Name, Name>, BadSetting> {
        let check = |key: &str, name: &str| {
            check_zone_name(name).map_err(|bad| BadSetting::new(key, bad.to_string()))
        };
        check("DEFAULT.default_availability_zone", &self.general.default_availability_zone)?;
        if let Some(zone) = self.default_schedule_zone() {
            check("DEFAULT.default_schedule_zone", zone)?;
        }
        let mut zones = BTreeMap::<Name, Name>::new();
        for (at, aggregate) in self.aggregates.iter().enumerate() {
            let Some(zone) = aggregate.metadata.get(AVAILABILITY_ZONE) else { continue };
            check(&format!("aggregates[{at}].metadata.{AVAILABILITY_ZONE}"), zone)?;
            let zone = Name::from(zone.trim());
            for host in &aggregate.hosts {
                let other = zones.entry(lower_case(host.trim()).into()).or_insert_with(|| zone.clone());
                if *other != zone {
                    let problem = format!(
                        "{host:?} is in the availability zone {other:?}, so it cannot also be in {zone:?}; \
                         take it out of one of the aggregates"
                    );
                    return Err(BadSetting::new(format!("aggregates[{at}].hosts"), problem));
                }
            }
        }
        Ok(zones)
    }

    /// The zone of a new instance whose request names none.
    pub(super) fn default_schedule_zone(&self) -> Option<&str> {
        self.general.default_schedule_zone.as_deref().map(str::trim).filter(|zone| !zone.is_empty())
    }
}
