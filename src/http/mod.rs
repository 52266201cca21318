//! A worker's read-only face on HTTP: health checks, metrics, a JSON API, and the dashboard that reads it.

mod api;
mod cache;
mod failure;
mod guard;
mod health;
mod host_table;
mod metrics;
mod overview;
mod page;
mod recent_history;
mod series;
mod settings;
mod watch;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tracing::{info, warn};

use crate::service::Monitor;
use guard::{Guard, METRICS_ONLY, METRICS_PATH};
pub use settings::{Settings, read_address};
use watch::Watch;

/// A port that is open, but not yet served.
pub struct Server {
    listener: TcpListener,
    guard: Guard,
    /// With the port that the system chose, if it was 0.
    pub address: SocketAddr,
}

impl Server {
    pub async fn bind(address: SocketAddr, settings: &Settings) -> anyhow::Result<Self> {
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot serve HTTP on {address}"))?;
        let address = listener.local_addr()?;
        info!(%address, "serving HTTP");
        let guard = Guard::new(address.ip(), settings.token.clone());
        if matches!(guard, Guard::MetricsOnly) {
            warn!("{METRICS_ONLY}");
        }
        Ok(Self { listener, guard, address })
    }

    /// Serves for as long as it is polled. It shows one worker of each zone, the root first.
    pub async fn serve(self, monitors: Vec<Monitor>) -> io::Result<()> {
        let checks = health::routes(monitors[0].clone());
        let watches: Option<Arc<[_]>> =
            join_all(monitors.into_iter().map(Watch::new)).await.into_iter().collect();
        let watches = watches.ok_or_else(|| io::Error::other("a worker has stopped"))?;
        let guarded = from_fn_with_state(self.guard.clone(), guard::check);
        // The page holds no data and asks for the token itself, so it is withheld only where it cannot work.
        let page = match self.guard {
            Guard::MetricsOnly => page::routes().route_layer(guarded.clone()),
            Guard::Token(_) | Guard::Loopback => page::routes(),
        };
        let routes = api::routes()
            .route(METRICS_PATH, get(metrics::scrape))
            .route_layer(guarded)
            .with_state(watches.clone())
            .merge(page)
            .merge(checks)
            .layer(map_response(hardened));
        let sampling = join_all(watches.iter().map(|watch| watch.keep_sampling()));
        tokio::join!(axum::serve(self.listener, routes), sampling).0
    }
}

async fn hardened(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, page::CONTENT_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
