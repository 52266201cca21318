//! What the server knows of one worker. It asks no more often however many read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{self, Instant, Interval, MissedTickBehavior};

use super::cache::Cache;
use super::calendar;
use super::host_table::{HostTable, ZoneTotals};
use super::problem::Problem;
use super::recent_history::{HistoryFilter, RecentHistory};
use super::series::{self, Reading, Sample, Series};
use crate::ledger::{EventKind, EvictionState};
use crate::model::{COMPUTE, Name};
use crate::plan::roster::HostDetail;
use crate::service::{Health, Monitor};
use crate::wire::lease::Moment;
use crate::worker::{HistoryKind, Latencies, Worker};

const FRESH_FOR: Duration = Duration::from_secs(1);

/// A tree costs each zone in it a pass over its hosts.
const TREE_FRESH_FOR: Duration = Duration::from_secs(3);
const TREE_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// There are too many hosts to keep each one's detail, so it is rationed instead.
const DETAIL_INTERVAL: Duration = Duration::from_millis(20);

/// This is less than the ten seconds that Prometheus gives a scrape.
const WORKER_TIMEOUT: Duration = Duration::from_secs(8);

type Cached<T> = Cache<Result<T, Problem>>;

pub struct Watch {
    pub zone: Name,
    pub monitor: Monitor,
    host_table: Cached<Arc<HostTable>>,
    overview: Cached<Arc<Overview>>,
    hosts: Cached<Bytes>,
    recent_history: Cached<Arc<RecentHistory>>,
    calendar: Cached<Value>,
    tree: Cached<Value>,
    detail_turns: Mutex<Interval>,
    series: Mutex<Series>,
}

#[derive(Debug, Serialize)]
pub struct Overview {
    version: &'static str,
    zone: Name,
    pub ready: bool,
    health: String,
    #[serde(flatten)]
    pub totals: ZoneTotals,
    pub leases: BTreeMap<&'static str, usize>,
    pub waiting: usize,
    /// The spot instances that have had their notice.
    pub evicting: usize,
    /// Those of the waiting that were lost with a host.
    pub evacuating: usize,
    /// How many events of each kind the worker has seen.
    pub events: BTreeMap<&'static str, u64>,
    pub overdue_claims: usize,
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

impl Watch {
    /// `None` if the worker has stopped.
    pub async fn new(monitor: Monitor) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            zone: monitor.inspect(|worker| worker.zone_name().clone()).await?,
            monitor,
            host_table: Cache::new(FRESH_FOR),
            overview: Cache::new(FRESH_FOR),
            hosts: Cache::new(FRESH_FOR),
            recent_history: Cache::new(FRESH_FOR),
            calendar: Cache::new(FRESH_FOR),
            tree: Cache::new(TREE_FRESH_FOR),
            detail_turns: Mutex::new(paced(DETAIL_INTERVAL)),
            series: Mutex::default(),
        }))
    }

    /// Ends when the worker does.
    pub async fn keep_sampling(&self) {
        let mut turns = paced(series::INTERVAL);
        turns.tick().await;
        while let Some(reading) = self.monitor.inspect(|worker| reading(worker)).await {
            self.series.lock().await.add(reading, now_ms());
            turns.tick().await;
        }
    }

    pub async fn samples_after(&self, time_ms: i64) -> Vec<Sample> {
        self.series.lock().await.after(time_ms)
    }

    pub async fn overview(&self) -> Result<Arc<Overview>, Problem> {
        let make = async {
            let (totals, health) = (self.host_table().await?.totals(), self.monitor.health());
            self.inspect(move |worker| Arc::new(Overview::of(worker, totals, health))).await
        };
        self.overview.get(make).await
    }

    /// The hosts as JSON, which takes a while to write for a large fleet.
    pub async fn hosts(&self) -> Result<Bytes, Problem> {
        let make = async {
            let host_table = self.host_table().await?;
            let write =
                move || serde_json::to_vec(&host_table.columns()).expect("columns are plain JSON").into();
            tokio::task::spawn_blocking(write).await.map_err(|_| Problem::no_answer())
        };
        self.hosts.get(make).await
    }

    /// Gives a detail for each of the host's hypervisors.
    pub async fn host(&self, name: String) -> Result<Vec<HostDetail>, Problem> {
        self.detail_turns.lock().await.tick().await;
        self.inspect(move |worker| {
            let nodes = worker.ledger().hosts_named(&name).iter();
            let computes = nodes.filter(|&&id| *worker.ledger().host(id).topic == *COMPUTE);
            computes.map(|&id| worker.view().host_detail(id)).collect()
        })
        .await
    }

    pub async fn history(&self, filter: HistoryFilter) -> Result<Value, Problem> {
        let make = self.inspect(|worker| Arc::new(RecentHistory::of(worker.history())));
        Ok(json!(self.recent_history.get(make).await?.about(filter)))
    }

    pub async fn calendar(&self) -> Result<Value, Problem> {
        self.calendar.get(self.inspect(|worker| calendar::calendar(worker, Moment(now_ms() / 1000)))).await
    }

    pub async fn tree(&self) -> Result<Value, Problem> {
        let make = async {
            self.monitor.inspect(Worker::ask_for_tree).await?;
            loop {
                match self.monitor.inspect(|worker| worker.tree()).await? {
                    Some(tree) => return Some(json!(tree)),
                    None => time::sleep(TREE_CHECK_INTERVAL).await,
                }
            }
        };
        self.tree.get(in_time(make)).await
    }

    async fn host_table(&self) -> Result<Arc<HostTable>, Problem> {
        self.host_table.get(async { in_time(HostTable::take(&self.monitor)).await.map(Arc::new) }).await
    }

    async fn inspect<T: Send + 'static>(
        &self,
        inspect: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Result<T, Problem> {
        in_time(self.monitor.inspect(inspect)).await
    }
}

impl Overview {
    fn of(worker: &Worker, totals: ZoneTotals, health: Health) -> Self {
        let (ledger, stats) = (worker.ledger(), worker.stats());
        let children: BTreeMap<_, _> = worker.children().map(|(name, is_up)| (name.clone(), is_up)).collect();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            zone: worker.zone_name().clone(),
            ready: health == Health::Ready,
            health: health.to_string(),
            totals,
            leases: calendar::counts(ledger),
            waiting: ledger.wait_queue().instance_count(),
            evicting: ledger.evictions().iter().filter(|(_, it)| it.state != EvictionState::Held).count(),
            evacuating: ledger.wait_queue().iter().filter(|it| it.evacuation.is_some()).count(),
            events: EventKind::ALL
                .map(|kind| (kind.name(), worker.history().total(HistoryKind::Event(kind))))
                .into(),
            overdue_claims: ledger.overdue_claims().count(),
            overdue_handovers: worker.handed().values().map(|handed| handed.overdue).sum(),
            children,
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

fn reading(worker: &Worker) -> Option<Reading> {
    let total = |kind| worker.history().total(kind);
    worker.is_ready().then(|| Reading {
        at: Instant::now(),
        placed: total(HistoryKind::Placed) + total(HistoryKind::PlacedInChild),
        refused: total(HistoryKind::Refused),
        gone: total(HistoryKind::Event(EventKind::Gone)),
        latencies: worker.latencies(),
    })
}

async fn in_time<T>(asking: impl Future<Output = Option<T>>) -> Result<T, Problem> {
    time::timeout(WORKER_TIMEOUT, asking).await.ok().flatten().ok_or_else(Problem::no_answer)
}

/// Turns that were missed are not made up for.
fn paced(period: Duration) -> Interval {
    let mut turns = time::interval(period);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    turns
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
