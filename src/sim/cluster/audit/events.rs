//! Whatever any worker took for an event was published, and was the same each time.

use std::collections::BTreeMap;

use super::history::{History, NEVER};
use super::messages::{parse, text};
use super::{Findings, Promise};
use crate::sim::cluster::trace::{Fact, Trace};

pub fn check(trace: &Trace, history: &History, findings: &mut Findings) {
    let facts = || trace.0.iter().map(|(_, fact)| fact).enumerate();
    let mut published = BTreeMap::new();
    for (moment, fact) in facts() {
        if let Fact::Event(body) = fact
            && published.insert(text(&parse(body)["args"]["id"]), body).is_some_and(|earlier| earlier != body)
        {
            findings.convict(
                Promise::NoLostEvent,
                moment,
                "an event differs from another with its id".into(),
            );
        }
    }
    for (moment, fact) in facts() {
        if let Fact::EventDue(id) = fact
            && !published.contains_key(id)
            && !history.has_lapse(moment..=NEVER)
        {
            findings.convict(Promise::NoLostEvent, moment, format!("event {id} was never published"));
        }
    }
}
