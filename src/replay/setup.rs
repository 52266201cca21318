//! What one run is to do, checked.

use jiff::civil::DateTime;

use super::options::Options;
use super::values::{self, MAX_SECONDS, Parsed, boolean, choice, shown, whole};
use super::workload::WorkloadSpec;
use crate::lease::Settings;
use crate::model::lease::Seconds;
use crate::settings::Error;

pub struct Setup {
    pub name: String,
    pub workload: WorkloadSpec,
    pub status_every_s: Option<Seconds>,
    pub(super) scheduling: Settings,
    pub(super) stop: Stop,
    /// The date at which the clock reads 0.
    pub(super) epoch: Option<DateTime>,
    pub(super) checks_sanity: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    AllDone,
    BestEffortSubmitted,
    BestEffortDone,
    At(Seconds),
}

impl Setup {
    /// With an empty `name`, the run is named after its trace.
    pub fn new(name: String, options: &Options) -> Result<Self, Error> {
        options.get("mode", |text| choice(text, &[("simulated", ())]))?;
        let workload = WorkloadSpec::new(options)?;
        let epoch = options.get("starttime", date)?;
        let minutes = options.get("status-message-interval", |text| whole(text, 0..=MAX_SECONDS))?;
        Ok(Self {
            name: if name.is_empty() { workload.trace_name() } else { name },
            workload,
            status_every_s: minutes.filter(|minutes| *minutes > 0).map(|minutes| minutes * 60),
            scheduling: options.scheduling()?,
            stop: stop(options, epoch)?,
            epoch,
            checks_sanity: options.get("sanity-check", boolean)?.unwrap_or(false),
        })
    }
}

fn date(text: &str) -> Parsed<DateTime> {
    text.parse().map_err(|_| format!("expected a date such as 2027-03-01 09:00:00, found {}", shown(text)))
}

fn stop(options: &Options, epoch: Option<DateTime>) -> Result<Stop, Error> {
    let choices = [
        ("all-leases-done", Some(Stop::AllDone)),
        ("besteffort-submitted", Some(Stop::BestEffortSubmitted)),
        ("besteffort-done", Some(Stop::BestEffortDone)),
        ("exact", None),
    ];
    if let Some(stop) =
        options.get("stop-when", |text| choice(text, &choices))?.unwrap_or(Some(Stop::AllDone))
    {
        return Ok(stop);
    }
    let time = options.get("stop-when-time", |text| match (date(text), epoch) {
        (Ok(date), Some(epoch)) if date >= epoch => Ok(date.duration_since(epoch).as_secs()),
        (Ok(_), _) => Err("a date needs a `starttime` before it".into()),
        (Err(_), _) => values::time(text),
    })?;
    time.map(Stop::At).ok_or_else(|| options.error("stop-when", "`exact` needs a `stop-when-time`"))
}
