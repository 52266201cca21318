//! What the server knows of one worker. It asks no more often however many read.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{self, Instant, Interval, MissedTickBehavior};

use super::cache::Cache;
use super::failure::Failure;
use super::host_table::HostTable;
use super::overview::Overview;
use super::recent_history::{HistoryFilter, RecentHistory};
use super::series::{self, Reading, Sample, Series};
use crate::api::{Call, Findings, Inquiry, Show, ShowReply, Survey, ZoneTree};
use crate::ledger::EventKind;
use crate::model::{ErrorClass, Name};
use crate::service::Monitor;
use crate::wire::lease::Moment;
use crate::worker::{ChildAnswers, HistoryKind, Worker};

const FRESH_FOR: Duration = Duration::from_secs(1);

/// There are too many hosts and instances to keep each one's detail, so it is rationed instead.
const DETAIL_INTERVAL: Duration = Duration::from_millis(20);

/// A search reads every guest of the tree.
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);

/// This is less than the ten seconds that Prometheus gives a scrape.
const WORKER_TIMEOUT: Duration = Duration::from_secs(8);

/// A child that takes longer is shown as late, however long a placement would wait for it.
const CHILD_TIMEOUT: Duration = Duration::from_secs(4);
const CHILD_CHECK_INTERVAL: Duration = Duration::from_millis(20);

type Cached<T> = Cache<Result<T, Failure>>;

pub struct Watch {
    pub zone: Name,
    pub monitor: Monitor,
    survey: Cached<Arc<Survey>>,
    hosts: Cached<Bytes>,
    recent_history: Cached<Arc<RecentHistory>>,
    calendar: Cached<Value>,
    overview: Cached<Arc<Overview>>,
    detail_turns: Mutex<Interval>,
    search_turns: Mutex<Interval>,
    series: Mutex<Series>,
}

impl Watch {
    /// `None` if the worker has stopped.
    pub async fn new(monitor: Monitor) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            zone: monitor.inspect(|worker| worker.zone_name().clone()).await?,
            monitor,
            survey: Cache::new(FRESH_FOR),
            hosts: Cache::new(FRESH_FOR),
            recent_history: Cache::new(FRESH_FOR),
            calendar: Cache::new(FRESH_FOR),
            overview: Cache::new(FRESH_FOR),
            detail_turns: Mutex::new(paced(DETAIL_INTERVAL)),
            search_turns: Mutex::new(paced(SEARCH_INTERVAL)),
            series: Mutex::default(),
        }))
    }

    /// Ends when the worker does.
    pub async fn keep_sampling(&self) {
        let mut turns = paced(series::INTERVAL);
        turns.tick().await;
        while let Some((reading, is_parent)) =
            self.monitor.inspect(|worker| (reading(worker), worker.children().next().is_some())).await
        {
            let time_ms = now_ms();
            let tree = if is_parent { self.inquire(Inquiry::Departures).await.ok() } else { None };
            self.series.lock().await.add(reading, tree.map(|it| it.gone_per_second), time_ms);
            turns.tick().await;
        }
    }

    pub async fn samples_after(&self, time_ms: i64) -> Vec<Sample> {
        self.series.lock().await.after(time_ms)
    }

    pub async fn overview(&self) -> Result<Arc<Overview>, Failure> {
        let make = async {
            let (survey, health) = (self.survey().await?, self.monitor.health());
            self.inspect(move |worker| Arc::new(Overview::of(worker, &survey, health))).await
        };
        self.overview.get(make).await
    }

    /// The hosts as JSON, which takes a while to write for a large fleet.
    pub async fn hosts(&self) -> Result<Bytes, Failure> {
        let make = async {
            let host_table = in_time(HostTable::take(&self.monitor)).await?;
            let write =
                move || serde_json::to_vec(&host_table.columns()).expect("columns are plain JSON").into();
            tokio::task::spawn_blocking(write).await.map_err(|_| Failure::no_answer())
        };
        self.hosts.get(make).await
    }

    pub async fn host(&self, host: Name) -> Result<Findings, Failure> {
        self.detail_turns.lock().await.tick().await;
        self.inquire(Inquiry::Host { host }).await
    }

    pub async fn matches(&self, text: Name) -> Result<Findings, Failure> {
        self.search_turns.lock().await.tick().await;
        self.inquire(Inquiry::Matches { text }).await
    }

    pub async fn show(&self, id: Name) -> Result<ShowReply, Failure> {
        self.detail_turns.lock().await.tick().await;
        let answers = self.ask_children(Show { id: id.clone() }).await?;
        self.inspect(move |worker| worker.show(&id, answers)).await?.map_err(|error| {
            let status = match error.class {
                ErrorClass::NotFound => StatusCode::NOT_FOUND,
                ErrorClass::InvalidRequest => StatusCode::BAD_REQUEST,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            Failure::new(status, error.reason)
        })
    }

    pub async fn history(&self, filter: HistoryFilter) -> Result<Value, Failure> {
        let make = self.inspect(|worker| Arc::new(RecentHistory::of(worker)));
        Ok(json!(self.recent_history.get(make).await?.about(filter)))
    }

    pub async fn calendar(&self) -> Result<Value, Failure> {
        let make = async {
            let Findings { leases, total, unanswered, .. } = self.inquire(Inquiry::Leases).await?;
            Ok(
                json!({"now": Moment(now_ms() / 1000), "total": total, "leases": leases, "unanswered": unanswered}),
            )
        };
        self.calendar.get(make).await
    }

    pub async fn survey(&self) -> Result<Arc<Survey>, Failure> {
        let make = async {
            let answers = self.ask_children(ZoneTree {}).await?;
            self.inspect(|worker| Arc::new(worker.survey(answers))).await
        };
        self.survey.get(make).await
    }

    async fn inquire(&self, inquiry: Inquiry) -> Result<Findings, Failure> {
        let answers = self.ask_children(inquiry.clone()).await?;
        self.inspect(move |worker| worker.inquire(&inquiry, answers)).await
    }

    async fn ask_children(&self, call: impl Call + Send + 'static) -> Result<ChildAnswers, Failure> {
        let deadline = Instant::now() + CHILD_TIMEOUT;
        let ticket = self.inspect(move |worker| worker.ask_children(&call)).await?;
        loop {
            let is_out_of_time = Instant::now() >= deadline;
            match self.inspect(move |worker| worker.take_answers(ticket, is_out_of_time)).await? {
                Some(answers) => return Ok(answers),
                None if is_out_of_time => return Err(Failure::no_answer()),
                None => time::sleep(CHILD_CHECK_INTERVAL).await,
            }
        }
    }

    async fn inspect<T: Send + 'static>(
        &self,
        inspect: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        in_time(self.monitor.inspect(inspect)).await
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

async fn in_time<T>(asking: impl Future<Output = Option<T>>) -> Result<T, Failure> {
    time::timeout(WORKER_TIMEOUT, asking).await.ok().flatten().ok_or_else(Failure::no_answer)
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
