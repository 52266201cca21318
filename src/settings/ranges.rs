//! The lower bounds of numbers, where a type allows more than makes sense.

use super::{Error, Settings};

pub fn check(settings: &Settings) -> Result<(), Error> {
    let Settings { rules, policy, .. } = settings;
    let bounds = [
        // option, value, least
        ("DEFAULT.service_down_time", rules.service_down_time.into(), 1.0),
        ("DEFAULT.settle_time", rules.settle_time.into(), 1.0),
        ("DEFAULT.ram_allocation_ratio", rules.ram_allocation_ratio, 0.0),
        ("DEFAULT.cpu_allocation_ratio", rules.cpu_allocation_ratio, 0.0),
        ("DEFAULT.disk_allocation_ratio", rules.disk_allocation_ratio, 0.0),
        ("scheduler.max_attempts", policy.scheduler.max_attempts.into(), 1.0),
    ];
    match bounds.into_iter().find(|(_, value, least)| value < least) {
        Some((key, value, least)) => {
            Err(settings.origins.blame(key, format!("must be at least {least}, but is {value}")))
        }
        None => Ok(()),
    }
}
