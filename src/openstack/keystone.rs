//! Reaches one of OpenStack's HTTP services, with a token and an address from Keystone.

use std::error::Error as _;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use reqwest::header::HeaderValue;
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, Response, StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use super::{Endpoint, Failure, Login};
use crate::nova::Service;

/// More at once would only queue in the service, and time out there.
const MAX_REQUESTS_AT_ONCE: usize = 16;

/// Servers close idle connections after as little as two seconds, and a request on one would then be lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A token is renewed this long before it expires, or half way if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(120);

/// Those who have queued behind a login that failed share its failure.
const FAILURE_SHARED_FOR: Duration = Duration::from_millis(500);

type LoginResult = Result<Arc<Access>, Failure>;

pub struct Session {
    service: Service,
    endpoint: Endpoint,
    http: Client,
    turns: Semaphore,
    /// The last login, and until when it counts.
    login: Mutex<Option<(LoginResult, Option<Instant>)>>,
}

struct Access {
    token: HeaderValue,
    /// It ends with no slash.
    url: String,
}

#[derive(Deserialize)]
struct Issued {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Option<String>,
    expires_at: String,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct CatalogEntry {
    r#type: String,
    name: Option<String>,
    endpoints: Vec<CatalogEndpoint>,
}

#[derive(Deserialize)]
struct CatalogEndpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Session {
    pub fn new(service: Service, endpoint: &Endpoint) -> anyhow::Result<Self> {
        let http = client(endpoint)
            .with_context(|| format!("cannot use the TLS options of [{}]", endpoint.section))?;
        let turns = Semaphore::new(MAX_REQUESTS_AT_ONCE);
        Ok(Self { service, endpoint: endpoint.clone(), http, turns, login: Mutex::default() })
    }

    /// The service's address.
    pub async fn url(&self) -> Result<String, Failure> {
        Ok(self.access(None).await?.url.clone())
    }

    /// Sends a request, and again with a new token if that one is turned down. It returns any other answer but a
    /// fault of the server's.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let _turn = self.turns.acquire().await;
        let mut refused = None;
        loop {
            let access = self.access(refused.as_ref()).await?;
            let request = self.http.request(method.clone(), format!("{}{path}", access.url));
            let sent = complete(request.header("X-Auth-Token", &access.token)).send().await;
            let response = sent.map_err(|error| failure(self.service, error))?;
            match response.status() {
                StatusCode::UNAUTHORIZED if refused.is_none() => refused = Some(access),
                status if status.is_server_error() => {
                    return Err(Failure::unanswered(self.service, format!("it answered {status}")));
                }
                _ => return Ok(response),
            }
        }
    }

    /// Reads the body of an answer that must be a success.
    pub async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T, Failure> {
        if !response.status().is_success() {
            return Err(self.refusal(&response));
        }
        response.json().await.map_err(|error| failure(self.service, error))
    }

    pub fn refusal(&self, response: &Response) -> Failure {
        let cure = match response.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "check the account and its roles in",
            _ => "check the address that the catalog gives, or endpoint_override in",
        };
        Failure::of(
            self.service,
            format!("it answered {}; {cure} [{}]", response.status(), self.endpoint.section),
        )
    }

    async fn access(&self, refused: Option<&Arc<Access>>) -> Result<Arc<Access>, Failure> {
        let mut login = self.login.lock().await;
        if let Some((last, until)) = &*login
            && until.is_none_or(|until| Instant::now() < until)
            && !last.as_ref().is_ok_and(|access| refused.is_some_and(|refused| Arc::ptr_eq(access, refused)))
        {
            return last.clone();
        }
        let (outcome, lifetime) = match self.log_in().await {
            Ok((access, lifetime)) => (Ok(Arc::new(access)), lifetime),
            Err(failure) => (Err(failure), Some(FAILURE_SHARED_FOR)),
        };
        login.insert((outcome, lifetime.and_then(|it| Instant::now().checked_add(it)))).0.clone()
    }

    /// Also says for how long the token is to be used.
    async fn log_in(&self) -> Result<(Access, Option<Duration>), Failure> {
        let section = self.endpoint.section;
        let fault = |detail: String| Failure::of(Service::Keystone, detail);
        let (token, issued) = match &self.endpoint.login {
            Login::Unset => return Err(Failure::of(self.service, format!("[{section}] has no auth_type"))),
            Login::Token(token) => (HeaderValue::from_str(token).ok(), None),
            Login::Keystone { auth_url, auth } => {
                let root = auth_url.trim_end_matches('/').trim_end_matches("/v3");
                let sent =
                    self.http.post(format!("{root}/v3/auth/tokens")).json(&json!({"auth": auth})).send();
                let response = sent.await.map_err(|error| failure(Service::Keystone, error))?;
                if !response.status().is_success() {
                    return Err(fault(format!(
                        "it answered {} to the login of [{section}]",
                        response.status()
                    )));
                }
                let token = response.headers().get("X-Subject-Token").cloned();
                let issued: Issued =
                    response.json().await.map_err(|error| failure(Service::Keystone, error))?;
                (token, Some(issued.token))
            }
        };
        let mut token =
            token.ok_or_else(|| fault(format!("the login of [{section}] gave no usable token")))?;
        token.set_sensitive(true);
        let url = self.endpoint.url.as_deref().or_else(|| issued.as_ref()?.url_of(&self.endpoint)).ok_or_else(|| {
            let Endpoint { service_type, interfaces, region, .. } = &self.endpoint;
            let (interfaces, region) = (interfaces.join(" or "), region.as_deref().unwrap_or("any region"));
            fault(format!("the catalog has no {interfaces} {service_type} in {region}; see endpoint_override in [{section}]"))
        })?;
        Ok((
            Access { token, url: url.trim_end_matches('/').into() },
            issued.as_ref().and_then(Token::usable_for),
        ))
    }
}

impl Token {
    fn url_of(&self, wanted: &Endpoint) -> Option<&str> {
        let is_named =
            |entry: &CatalogEntry| wanted.service_name.is_none() || entry.name == wanted.service_name;
        let entries =
            self.catalog.iter().filter(|entry| entry.r#type == wanted.service_type && is_named(entry));
        let is_near = |it: &&CatalogEndpoint| {
            wanted.region.is_none() || [&it.region_id, &it.region].contains(&&wanted.region)
        };
        let endpoints: Vec<_> = entries.flat_map(|entry| &entry.endpoints).filter(is_near).collect();
        let first =
            wanted.interfaces.iter().find_map(|name| endpoints.iter().find(|it| it.interface == *name));
        first.map(|endpoint| &*endpoint.url)
    }

    /// Both times are Keystone's, so this machine's clock need not agree with it.
    fn usable_for(&self) -> Option<Duration> {
        let issued_at = self.issued_at.as_ref().and_then(|at| at.parse().ok()).unwrap_or_else(Timestamp::now);
        let lifetime =
            Duration::try_from(self.expires_at.parse::<Timestamp>().ok()?.duration_since(issued_at)).ok()?;
        Some(lifetime.saturating_sub(RENEWAL_MARGIN).max(lifetime / 2))
    }
}

fn client(endpoint: &Endpoint) -> anyhow::Result<Client> {
    // Another part of the program may have done this already.
    #[expect(deprecated, reason = "the client of the broker uses it, and one provider is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let read = |path: &Path| fs::read(path).with_context(|| path.display().to_string());
    // A redirect would take the token to another host.
    let mut builder = Client::builder()
        .user_agent(concat!("zonecast/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .connect_timeout(CONNECT_TIMEOUT.min(endpoint.timeout))
        .timeout(endpoint.timeout)
        .tls_danger_accept_invalid_certs(endpoint.tls.is_insecure);
    if let Some(path) = &endpoint.tls.ca_file {
        let authorities = Certificate::from_pem_bundle(&read(path)?)?;
        anyhow::ensure!(!authorities.is_empty(), "{}: it has no certificate in PEM", path.display());
        builder = builder.tls_certs_only(authorities);
    }
    if let Some(path) = &endpoint.tls.cert_file {
        let key = endpoint.tls.key_file.as_deref().map(read).transpose()?.unwrap_or_default();
        builder = builder.identity(Identity::from_pem(&[read(path)?, key].join(&b'\n'))?);
    }
    Ok(builder.build()?)
}

/// A URL may hold a password, so only its host is named.
fn failure(service: Service, error: reqwest::Error) -> Failure {
    let place =
        error.url().and_then(|url| Some(format!(" at {}:{}", url.host_str()?, url.port_or_known_default()?)));
    let (was_sent, error) = (!error.is_connect() && !error.is_builder(), error.without_url());
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let detail = format!(
        "{error}{}{}",
        place.unwrap_or_default(),
        cause.map_or(String::new(), |it| format!(": {it}"))
    );
    if was_sent { Failure::unanswered(service, detail) } else { Failure::of(service, detail) }
}
