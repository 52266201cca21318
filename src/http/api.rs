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

use super::failure::Failure;
use super::recent_history::HistoryFilter;
use super::watch::Watch;
use crate::api::{Findings, Show};
use crate::model::Name;
use crate::wire;

/// A worker of each zone that the server shows, the root first.
pub type Watches = Arc<[Arc<Watch>]>;

/// A query, whose errors are written as JSON like all others.
type QueryResult<T> = Result<Query<T>, QueryRejection>;

pub fn routes() -> Router<Watches> {
    Router::new()
        .route("/api/v1/overview", get(async |Zone(watch)| watch.overview().await.map(Json)))
        .route("/api/v1/hosts", get(hosts))
        .route("/api/v1/host", get(host))
        .route("/api/v1/search", get(search))
        .route("/api/v1/instance", get(instance))
        .route("/api/v1/series", get(series))
        .route("/api/v1/history", get(history))
        .route("/api/v1/leases", get(async |Zone(watch)| watch.calendar().await.map(Json)))
        .route("/api/v1/zones", get(zones))
}

/// The zone that the parameter `zone` names, or else the root.
pub struct Zone(pub Arc<Watch>);

impl FromRequestParts<Watches> for Zone {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, watches: &Watches) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Named {
            zone: Option<String>,
        }
        let Query(Named { zone }) = Query::try_from_uri(&request.uri)?;
        let found = watches.iter().find(|watch| zone.as_deref().is_none_or(|zone| *zone == *watch.zone));
        found
            .cloned()
            .map(Self)
            .ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "this server shows no such zone"))
    }
}

async fn hosts(Zone(watch): Zone) -> Result<impl IntoResponse, Failure> {
    Ok(([(CONTENT_TYPE, "application/json")], watch.hosts().await?))
}

#[derive(Deserialize)]
struct HostQuery {
    name: String,
}

async fn host(Zone(watch): Zone, query: QueryResult<HostQuery>) -> Result<Json<Value>, Failure> {
    let Findings { nodes, unanswered, .. } = watch.host(name_in(&query?.name, "name")?).await?;
    if nodes.is_empty() && !unanswered.is_empty() {
        let error =
            format!("no zone that answers has that host, and {} did not answer", unanswered.join(", "));
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, error));
    }
    if nodes.is_empty() {
        return Err(Failure::new(StatusCode::NOT_FOUND, "the zone has no host of that name"));
    }
    Ok(Json(json!({"nodes": nodes})))
}

#[derive(Deserialize)]
struct SearchQuery {
    text: String,
}

async fn search(Zone(watch): Zone, query: QueryResult<SearchQuery>) -> Result<Json<Value>, Failure> {
    let Findings { matches, total, unanswered, .. } = watch.matches(name_in(&query?.text, "text")?).await?;
    Ok(Json(json!({"matches": matches, "total": total, "unanswered": unanswered})))
}

#[derive(Deserialize)]
struct InstanceQuery {
    id: String,
}

async fn instance(Zone(watch): Zone, query: QueryResult<InstanceQuery>) -> Result<Json<Value>, Failure> {
    let reply = watch.show(name_in(&query?.id, "id")?).await?;
    let mut answer = json!(reply);
    answer["why_there"] = json!(reply.why_there());
    Ok(Json(answer))
}

/// A child would reject a question with any other.
fn name_in(text: &str, parameter: &str) -> Result<Name, Failure> {
    let name = Name::from(text.trim());
    match wire::check_call(&Show { id: name.clone() }) {
        Ok(_) => Ok(name),
        Err(_) => {
            Err(Failure::new(StatusCode::BAD_REQUEST, format!("{parameter}: is empty, too long, or no name")))
        }
    }
}

#[derive(Deserialize)]
struct SeriesQuery {
    #[serde(default)]
    since_ms: i64,
}

async fn series(Zone(watch): Zone, query: QueryResult<SeriesQuery>) -> Result<Json<Value>, Failure> {
    Ok(Json(json!({"samples": watch.samples_after(query?.since_ms).await})))
}

#[derive(Deserialize)]
struct HistoryQuery {
    #[serde(default)]
    of: HistoryFilter,
}

async fn history(Zone(watch): Zone, query: QueryResult<HistoryQuery>) -> Result<Json<Value>, Failure> {
    Ok(Json(json!({"entries": watch.history(query?.of).await?})))
}

async fn zones(State(watches): State<Watches>) -> Result<Json<Value>, Failure> {
    let served: Vec<_> = watches.iter().map(|watch| &watch.zone).collect();
    Ok(Json(json!({"tree": &*watches[0].survey().await?, "served": served})))
}
