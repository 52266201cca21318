//! A zone's figures and problems, as the page and the metrics read them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::api::{Problem, Survey, Totals};
use crate::ledger::EventKind;
use crate::model::Name;
use crate::service::Health;
use crate::worker::{HistoryKind, Latencies, Worker};

#[derive(Debug, Serialize)]
pub struct Overview {
    version: &'static str,
    zone: Name,
    pub ready: bool,
    health: String,
    /// Its own, and then those of the zones below it.
    pub problems: Vec<Problem>,
    #[serde(flatten)]
    pub totals: Totals,
    /// With the zones below it.
    tree: Totals,
    /// How many events of each kind the worker has seen.
    pub events: BTreeMap<&'static str, u64>,
    pub overdue_handovers: usize,
    /// Whether each child zone answers.
    pub children: BTreeMap<Name, bool>,
    /// All workers' refusals, by cause.
    refusals: BTreeMap<&'static str, u64>,
    pub worker: WorkerTotals,
}

/// One worker's part, since it started.
#[derive(Debug, Serialize)]
pub struct WorkerTotals {
    pub placed: u64,
    pub refused: BTreeMap<&'static str, u64>,
    pub rejected: u64,
    pub claims: u64,
    pub claims_lost: u64,
    pub bad_reports: u64,
    pub disagreements: u64,
    pub journal_lag_seconds: f64,
    #[serde(skip)]
    pub latencies: Latencies,
}

impl Overview {
    pub fn of(worker: &Worker, survey: &Survey, health: Health) -> Self {
        let stats = worker.stats();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            zone: worker.zone_name().clone(),
            ready: health == Health::Ready,
            health: health.to_string(),
            problems: survey.all_problems(),
            totals: survey.totals.clone(),
            tree: survey.all_totals(),
            events: EventKind::ALL
                .map(|kind| (kind.name(), worker.history().total(HistoryKind::Event(kind))))
                .into(),
            overdue_handovers: survey.children.iter().map(|child| child.handed.overdue).sum(),
            children: worker.children().map(|(name, is_up)| (name.clone(), is_up)).collect(),
            refusals: worker.history().refusals().map(|(cause, count)| (cause.name(), count)).collect(),
            worker: WorkerTotals {
                placed: stats.placed,
                refused: worker.own_refusals().map(|(cause, count)| (cause.name(), count)).collect(),
                rejected: stats.rejected,
                claims: stats.claims,
                claims_lost: stats.claims_lost,
                bad_reports: stats.bad_reports,
                disagreements: stats.disagreements,
                journal_lag_seconds: worker.journal_lag().as_secs_f64(),
                latencies: worker.latencies(),
            },
        }
    }
}
