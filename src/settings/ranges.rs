//! The bounds of options whose types allow more than makes sense.

use super::{Error, Settings};

/// AMQP allows 255, and names derived from a topic add a suffix.
const MAX_NAME_BYTES: usize = 200;

pub fn check(settings: &Settings) -> Result<(), Error> {
    check_numbers(settings).and_then(|()| check_names(settings))
}

fn check_names(settings: &Settings) -> Result<(), Error> {
    let names = [
        ("DEFAULT.control_exchange", &settings.bus.control_exchange),
        ("DEFAULT.scheduler_topic", &settings.bus.scheduler_topic),
    ];
    // `*` and `#` would turn a binding into a wildcard, which takes other services' messages.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    let is_good = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_allowed);
    match names.into_iter().find(|(_, name)| !is_good(name)) {
        Some((key, _)) => {
            let problem = format!("must be 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_`, `.` or `:`");
            Err(settings.origins.blame(key, problem))
        }
        None => Ok(()),
    }
}

fn check_numbers(settings: &Settings) -> Result<(), Error> {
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
