//! Version 1 of the JSON API. Within it, fields may be added, and none is removed or changes its meaning.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::problem::Problem;
use super::recent_history::HistoryFilter;
use super::watch::Watch;

/// A worker of each zone that the server shows, the root first.
pub type Watches = Arc<[Arc<Watch>]>;

/// A query, whose errors are written as JSON like all others.
type QueryResult<T> = Result<Query<T>, QueryRejection>;

pub fn routes() -> Router<Watches> {
    Router::new()
        .route("/api/v1/overview", get(async |Zone(watch)| watch.overview().await.map(Json)))
        .route("/api/v1/hosts", get(hosts))
        .route("/api/v1/host", get(host))
        .route("/api/v1/series", get(series))
        .route("/api/v1/history", get(history))
        .route("/api/v1/leases", get(async |Zone(watch)| watch.calendar().await.map(Json)))
        .route("/api/v1/zones", get(zones))
}

/// The zone that the parameter `zone` names, or else the root.
pub struct Zone(pub Arc<Watch>);

impl FromRequestParts<Watches> for Zone {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, watches: &Watches) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Named {
            zone: Option<String>,
        }
        let Query(Named { zone }) = Query::try_from_uri(&request.uri)?;
        let found = watches.iter().find(|watch| zone.as_deref().is_none_or(|zone| *zone == *watch.zone));
        found
            .cloned()
            .map(Self)
            .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "this server shows no such zone"))
    }
}

async fn hosts(Zone(watch): Zone) -> Result<impl IntoResponse, Problem> {
    Ok(([(CONTENT_TYPE, "application/json")], watch.hosts().await?))
}

#[derive(Deserialize)]
struct HostQuery {
    name: String,
}

async fn host(Zone(watch): Zone, query: QueryResult<HostQuery>) -> Result<Json<Value>, Problem> {
    let nodes = watch.host(query?.0.name).await?;
    if nodes.is_empty() {
        return Err(Problem::new(StatusCode::NOT_FOUND, "the zone has no host of that name"));
    }
    Ok(Json(json!({"nodes": nodes})))
}

#[derive(Deserialize)]
struct SeriesQuery {
    #[serde(default)]
    since_ms: i64,
}

async fn series(Zone(watch): Zone, query: QueryResult<SeriesQuery>) -> Result<Json<Value>, Problem> {
    Ok(Json(json!({"samples": watch.samples_after(query?.since_ms).await})))
}

#[derive(Deserialize)]
struct HistoryQuery {
    #[serde(default)]
    of: HistoryFilter,
}

async fn history(Zone(watch): Zone, query: QueryResult<HistoryQuery>) -> Result<Json<Value>, Problem> {
    Ok(Json(json!({"entries": watch.history(query?.of).await?})))
}

async fn zones(State(watches): State<Watches>) -> Result<Json<Value>, Problem> {
    let served: Vec<_> = watches.iter().map(|watch| &watch.zone).collect();
    Ok(Json(json!({"tree": watches[0].tree().await?, "served": served})))
}
