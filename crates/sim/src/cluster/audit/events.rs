//! Whatever any worker took for an event was published, and was the same each time.

use std::collections::BTreeMap;

use super::messages::{parse, text};
use super::{Findings, Promise};
use crate::cluster::trace::{Fact, Moment, Trace};

/// `may_be_forgotten` tells whether the journal broke, with no survivor, after a moment.
pub fn check(trace: &Trace, may_be_forgotten: impl Fn(Moment) -> bool, findings: &mut Findings) {
    let facts = || trace.0.iter().map(|(_, fact)| fact).enumerate();
    let mut published = BTreeMap::new();
    for (moment, fact) in facts() {
        if let Fact::Event(body) = fact
            && published.insert(text(&parse(body)["args"]["id"]), body).is_some_and(|earlier| earlier != body)
        {
            findings.violate(
                Promise::NoLostEvent,
                moment,
                "an event differs from another with its id".into(),
            );
        }
    }
    for (moment, fact) in facts() {
        if let Fact::EventDue(id) = fact
            && !published.contains_key(id)
            && !may_be_forgotten(moment)
        {
            findings.violate(Promise::NoLostEvent, moment, format!("event {id} was never published"));
        }
    }
}
