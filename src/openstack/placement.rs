//! Placement's API, at the microversion that nova-scheduler uses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use super::keystone::Session;
use super::{Endpoint, Failure};
use crate::model::Name;
use crate::nova::{Allocated, Allocation, Candidates, Consumer, Held, Provider, Query, Service};
use crate::wire::nova::ALLOCATION_VERSION;

const CONCURRENT_UPDATE: &str = "placement.concurrent_update";

pub struct Placement {
    session: Session,
    standard_traits: OnceCell<Arc<BTreeSet<Name>>>,
}

#[derive(Default, Deserialize)]
struct CandidateList {
    allocation_requests: Vec<Allocation>,
    provider_summaries: HashMap<Name, Provider>,
}

#[derive(Default, Deserialize)]
struct ProviderList {
    resource_providers: Vec<ListedProvider>,
}

#[derive(Deserialize)]
struct ListedProvider {
    uuid: Name,
}

#[derive(Default, Deserialize)]
struct Errors {
    errors: Vec<Fault>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fault {
    code: String,
    detail: String,
}

fn versioned(request: RequestBuilder) -> RequestBuilder {
    request
        .header("OpenStack-API-Version", format!("placement {ALLOCATION_VERSION}"))
        .header("Accept", "application/json")
}

async fn fault_of(response: Response) -> Fault {
    response.json::<Errors>().await.unwrap_or_default().errors.pop().unwrap_or_default()
}

impl Placement {
    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        Ok(Self { session: Session::new(Service::Placement, endpoint)?, standard_traits: OnceCell::new() })
    }

    /// Returns its address, without any account in that.
    pub async fn log_in(&self) -> Result<String, Failure> {
        Ok(crate::model::mask_credentials(&self.session.url().await?))
    }

    async fn get(&self, path: &str, parameters: &[(String, String)]) -> Result<Response, Failure> {
        self.session.send(Method::GET, path, |request| versioned(request).query(parameters)).await
    }

    /// As for Nova, a query for a trait or a class that does not exist finds nothing.
    async fn search<T: DeserializeOwned + Default>(
        &self,
        path: &str,
        parameters: &[(String, String)],
    ) -> Result<T, Failure> {
        let response = self.get(path, parameters).await?;
        if response.status() == StatusCode::BAD_REQUEST {
            let Fault { detail, .. } = fault_of(response).await;
            tracing::warn!(?detail, "Placement rejected a query");
            return Ok(T::default());
        }
        self.session.read(response).await
    }

    async fn providers(&self, parameters: &[(String, String)]) -> Result<Vec<Name>, Failure> {
        let list: ProviderList = self.search("/resource_providers", parameters).await?;
        Ok(list.resource_providers.into_iter().map(|provider| provider.uuid).collect())
    }

    pub async fn count_providers(&self) -> Result<usize, Failure> {
        Ok(self.providers(&[]).await?.len())
    }

    pub async fn standard_traits(&self) -> Result<Arc<BTreeSet<Name>>, Failure> {
        #[derive(Deserialize)]
        struct Traits {
            traits: BTreeSet<Name>,
        }
        let read = async || {
            let Traits { mut traits } = self.session.read(self.get("/traits", &[]).await?).await?;
            traits.retain(|name| !name.starts_with("CUSTOM_"));
            Ok(Arc::new(traits))
        };
        self.standard_traits.get_or_try_init(read).await.cloned()
    }

    /// `None` if there is no such provider.
    pub async fn aggregates_of(&self, provider: &str) -> Result<Option<BTreeSet<Name>>, Failure> {
        #[derive(Deserialize)]
        struct Aggregates {
            aggregates: BTreeSet<Name>,
        }
        let response = self.get(&format!("/resource_providers/{provider}/aggregates"), &[]).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(self.session.read::<Aggregates>(response).await?.aggregates))
    }

    /// No limit is asked for, since it could leave out the one host that passes the filters.
    pub async fn candidates(&self, query: &Query, only: Option<Vec<Name>>) -> Result<Candidates, Failure> {
        let Some(roots) = only else { return self.all_candidates(query).await };
        let mut candidates = Candidates::default();
        let in_tree = async |root: &Name| self.all_candidates(&query.within(root)).await;
        for found in try_join_all(roots.iter().map(in_tree)).await? {
            candidates.append(found);
        }
        Ok(candidates)
    }

    async fn all_candidates(&self, query: &Query) -> Result<Candidates, Failure> {
        let ask = async |query: &Query| {
            let list: CandidateList = self.search("/allocation_candidates", &query.parameters()).await?;
            Ok::<_, Failure>(Candidates::new(list.allocation_requests, list.provider_summaries))
        };
        let mut candidates = ask(query).await?;
        if let Some(fallback) = &query.fallback {
            candidates.append_fallback(ask(fallback).await?);
        }
        Ok(candidates)
    }

    pub async fn held(&self, servers: &[Name], without: &[Name]) -> Result<Vec<Held>, Failure> {
        let tree_of = async |root: &Name| self.providers(&[("in_tree".into(), root.to_string())]).await;
        let left_out = try_join_all(without.iter().map(tree_of)).await?.concat();
        let read = async |server: &Name| {
            let mut held: Held =
                self.session.read(self.get(&format!("/allocations/{server}"), &[]).await?).await?;
            held.kept = held.allocations.clone();
            held.kept.retain(|provider, _| !left_out.contains(provider));
            Ok(held)
        };
        try_join_all(servers.iter().map(read)).await
    }

    pub async fn allocate(&self, consumers: &BTreeMap<Name, Consumer>) -> Result<Allocated, Failure> {
        let response = self
            .session
            .send(Method::POST, "/allocations", |request| versioned(request).json(consumers))
            .await?;
        match response.status() {
            status if status.is_success() => Ok(Allocated::Done),
            StatusCode::CONFLICT | StatusCode::BAD_REQUEST => {
                let Fault { code, detail } = fault_of(response).await;
                tracing::debug!(?detail, "Placement turned allocations down");
                Ok(if code == CONCURRENT_UPDATE { Allocated::Conflict } else { Allocated::NoRoom })
            }
            _ => Err(self.session.refusal(&response)),
        }
    }
}
