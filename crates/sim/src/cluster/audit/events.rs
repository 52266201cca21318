//! Whatever any worker took for an event was published, and was the same each time.

use std::collections::BTreeMap;

use super::history::{History, NEVER};
use super::{Findings, Promise};
use crate::cluster::coverage::{Excuse, Fault};
use crate::cluster::trace::Fact;

pub fn check(history: &History, findings: &mut Findings) {
    let mut published = BTreeMap::new();
    for event in &history.events {
        let zone = history.trace.0[event.moment].zone;
        let earlier = published.insert((zone, event.args["id"].as_str()), event);
        if let Some(earlier) = earlier.filter(|earlier| earlier.args != event.args) {
            let excuse = history.lapse_in(zone, 0..=event.moment);
            let what = format!("an event differs from that at #{}, which has its id", earlier.moment);
            findings.violate_unless(excuse, Promise::NoLostEvent, event.moment, what);
        }
    }
    for (moment, entry) in history.trace.0.iter().enumerate().filter(|_| history.is_at_rest) {
        if let Fact::EventDue { id, epoch } = &entry.fact
            && !published.contains_key(&(entry.zone, Some(id)))
        {
            // The archive has only what something was sent on the strength of.
            // It also stops at an earlier overflow, which then costs the rest of that epoch.
            let epochs = &history.zones[entry.zone].epochs;
            let (begun, to_come) = epochs.split_at(epochs.partition_point(|&epoch| epoch < moment));
            let since = if to_come.is_empty() { moment } else { begun.last().copied().unwrap_or(0) };
            let mut later = history.faults.iter().filter(|it| it.0 > since && it.1 == entry.zone);
            let pushed_out = later.any(|it| it.2 == Fault::Overflow).then_some(Excuse::JournalLost);
            // A worker that was stalled may find it only after its epoch has ended.
            let due_by = begun.get(*epoch).copied().unwrap_or(moment);
            let excuse = history.lapse_in(entry.zone, due_by..=NEVER).or(pushed_out);
            let what = format!("event {id} was never published");
            findings.violate_unless(excuse, Promise::NoLostEvent, moment, what);
        }
    }
}
