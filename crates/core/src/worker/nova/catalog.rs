//! A worker's copy of the cells and the aggregates, which it also keeps the ledger's aggregates in step with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::asks::{Asker, Asks};
use super::rounds::{PATIENCE, Progress, Round, Rounds};
use crate::ledger::{Aggregate, Ledger, MirrorOp, Op, Position};
use crate::model::{Name, lower_case};
use crate::nova::{Ask, Catalog, Outage};
use crate::worker::context::Context;
use crate::worker::journal::Waiter;

/// No cast tells of a new or a disabled cell.
pub const MAX_AGE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct CatalogCopy {
    catalog: Option<Arc<Catalog>>,
    rounds: Rounds,
    /// The first reading that is known to have every change.
    needed: Round,
    expires_at: Duration,
    /// Where the ledger's aggregates had last changed when they were found to match. `None` during a reading.
    matched_at: Option<Position>,
    unfolded_ops: usize,
}

impl CatalogCopy {
    pub fn get(&self) -> Option<&Arc<Catalog>> {
        self.catalog.as_ref()
    }

    /// A copy that is to be read again before any call, unless the conductor is starved.
    pub fn outdated(&self) -> Self {
        Self { catalog: self.catalog.clone(), ..Self::default() }
    }

    pub fn lacks(&self, cell: &Name) -> bool {
        self.catalog.as_ref().is_some_and(|catalog| catalog.cells.iter().all(|it| it.uuid != *cell))
    }

    pub fn invalidate(&mut self) {
        self.needed = self.rounds.request();
    }

    /// The reading that a call which arrives now must wait for.
    pub fn needed(&mut self, cx: &Context) -> Round {
        // Another worker has journalled aggregates, which may be older or newer than these.
        let is_overwritten = self.matched_at.take_if(|at| *at != cx.ledger.regrouped_at()).is_some();
        if is_overwritten || self.needed == 0 {
            self.invalidate();
        }
        self.needed
    }

    pub fn progress(&self, round: Round, now: Duration) -> Progress {
        self.rounds.progress(round, now)
    }

    pub fn begin_reading(&mut self, asks: &mut Asks, cx: &Context) {
        self.needed(cx);
        if self.matched_at.is_some() && cx.now >= self.expires_at {
            self.rounds.request();
        }
        if self.rounds.begin(PATIENCE, cx.now) {
            (self.matched_at, self.expires_at) = (None, cx.now + MAX_AGE);
            asks.send(Ask::Catalog, Some(Asker::Catalog));
        }
    }

    pub fn on_answer(&mut self, answer: Result<Catalog, Outage>, cx: &mut Context) {
        let catalog = match answer {
            Ok(catalog) => catalog,
            Err(outage) => return self.rounds.fail(outage, cx.now),
        };
        // One a record, since each may name thousands of hosts.
        for change in changes(&catalog, cx.ledger) {
            cx.journal
                .append(&Op::Mirror(Box::new(MirrorOp::Aggregates(vec![change]))), Waiter::Mirror(None));
            self.unfolded_ops += 1;
        }
        self.catalog = Some(Arc::new(catalog));
        self.finish_if_folded(cx.ledger);
    }

    pub fn on_folded(&mut self, ledger: &Ledger) {
        self.unfolded_ops -= 1;
        self.finish_if_folded(ledger);
    }

    fn finish_if_folded(&mut self, ledger: &Ledger) {
        if self.unfolded_ops > 0 {
            return;
        }
        if self.catalog.as_ref().is_some_and(|catalog| changes(catalog, ledger).is_empty()) {
            self.matched_at = Some(ledger.regrouped_at());
            self.rounds.finish();
        } else {
            self.rounds.repeat();
        }
    }
}

fn changes(catalog: &Catalog, ledger: &Ledger) -> Vec<(Name, Option<Aggregate>)> {
    let mut wanted: BTreeMap<Name, Option<Aggregate>> =
        ledger.aggregates().map(|(name, _)| (name.clone(), None)).collect();
    for aggregate in &catalog.aggregates {
        let hosts = aggregate.hosts.iter().map(|host| lower_case(host).into()).collect();
        wanted
            .insert(aggregate.name.clone(), Some(Aggregate { hosts, metadata: aggregate.metadata.clone() }));
    }
    wanted.into_iter().filter(|(name, aggregate)| ledger.aggregate(name) != aggregate.as_ref()).collect()
}
