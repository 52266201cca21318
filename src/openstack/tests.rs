//! The clients of Keystone, Placement and Neutron, against a server of the test's own.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use super::*;
use crate::nova::{Allocated, Network, Query};

const SEGMENT: &str = "68fab8b9-ecc7-4629-b287-caa95bb27014";

#[derive(Default)]
struct Mock {
    url: String,
    logins: AtomicU32,
    /// The tokens up to this number are turned down.
    revoked: AtomicU32,
    lifetime_s: u32,
    status_of_post: AtomicU32,
    queries: Mutex<Vec<String>>,
}

type Shared = State<Arc<Mock>>;

async fn log_in(State(mock): Shared) -> ([(&'static str, String); 1], Json<Value>) {
    let endpoint = |interface, region, path| json!({"interface": interface, "region_id": region, "url": format!("{}{path}", mock.url)});
    let endpoints = [
        endpoint("public", "one", "/wrong"),
        endpoint("internal", "two", "/wrong"),
        endpoint("internal", "one", "/"),
    ];
    let catalog = json!([{"type": "placement", "endpoints": endpoints}]);
    let expires_at = format!("2001-01-01T00:{:02}:00.000000Z", mock.lifetime_s / 60);
    let token =
        json!({"issued_at": "2001-01-01T00:00:00.000000Z", "expires_at": expires_at, "catalog": catalog});
    ([("X-Subject-Token", (mock.logins.fetch_add(1, SeqCst) + 1).to_string())], Json(json!({"token": token})))
}

async fn providers(
    State(mock): Shared,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> (StatusCode, Json<Value>) {
    if headers["X-Auth-Token"].to_str().unwrap().parse::<u32>().unwrap() <= mock.revoked.load(SeqCst) {
        return (StatusCode::UNAUTHORIZED, Json::default());
    }
    mock.queries.lock().unwrap().extend(query);
    (StatusCode::OK, Json(json!({"resource_providers": [{"uuid": "a"}]})))
}

/// Only the tree of `a` has one, and Placement rejects any other query.
async fn candidates(State(mock): Shared, RawQuery(query): RawQuery) -> (StatusCode, Json<Value>) {
    let is_of_a = query.as_ref().is_some_and(|query| query.ends_with("&in_tree=a"));
    mock.queries.lock().unwrap().extend(query);
    let requests = json!([{"allocations": {"a": {"resources": {"MEMORY_MB": 1}}}, "mappings": {}}]);
    let status = if is_of_a { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    (status, Json(json!({"allocation_requests": requests, "provider_summaries": {}})))
}

async fn allocate(State(mock): Shared) -> (StatusCode, Json<Value>) {
    let status = mock.status_of_post.load(SeqCst) as u16;
    let code = if status == 409 { "placement.concurrent_update" } else { "placement.undefined_code" };
    (StatusCode::from_u16(status).unwrap(), Json(json!({"errors": [{"code": code}]})))
}

async fn port(Path(id): Path<String>) -> Json<Value> {
    Json(json!({"port": {"network_id": "n", "fixed_ips": [{"subnet_id": id}], "binding:vnic_type": id}}))
}

async fn serve(lifetime_s: u32) -> (Arc<Mock>, Endpoint) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mock = Arc::new(Mock { url: url.clone(), lifetime_s, ..Mock::default() });
    let subnets = json!({"subnets": [{"id": "normal", "segment_id": SEGMENT}, {"id": "remote-managed", "segment_id": null}]});
    let router = Router::new()
        .route("/v3/auth/tokens", post(log_in))
        .route("/resource_providers", get(providers))
        .route("/resource_providers/{uuid}/aggregates", get(Json(json!({"aggregates": ["rack"]}))))
        .route("/allocation_candidates", get(candidates))
        .route("/allocations", post(allocate))
        .route("/v2.0/ports/{id}", get(port))
        .route("/v2.0/subnets", get(Json(subnets)))
        .with_state(mock.clone());
    tokio::spawn(async { axum::serve(listener, router).await });
    (mock, endpoint(Login::Keystone { auth_url: format!("{url}/v3/"), auth: json!({}) }))
}

fn endpoint(login: Login) -> Endpoint {
    Endpoint {
        section: "placement",
        login,
        service_type: "placement".into(),
        region: Some("one".into()),
        interfaces: vec!["internal".into(), "public".into()],
        timeout: Duration::from_secs(60),
        ..Endpoint::default()
    }
}

#[tokio::test]
async fn a_token_is_kept_until_it_is_revoked_or_about_to_expire() {
    let (mock, endpoint) = serve(3000).await;
    let placement = Placement::new(&endpoint).unwrap();
    for (revoked, logins) in [(0, 1), (0, 1), (1, 2)] {
        mock.revoked.store(revoked, SeqCst);
        assert_eq!((placement.count_providers().await.unwrap(), mock.logins.load(SeqCst)), (1, logins));
    }
    mock.revoked.store(u32::MAX, SeqCst);
    assert!(placement.count_providers().await.unwrap_err().detail.contains("401"));

    let (mock, endpoint) = serve(0).await;
    let placement = Placement::new(&endpoint).unwrap();
    for logins in 1..=2 {
        assert_eq!((placement.count_providers().await.unwrap(), mock.logins.load(SeqCst)), (1, logins));
    }
    let elsewhere = Placement::new(&Endpoint { region: Some("three".into()), ..endpoint }).unwrap();
    assert!(
        elsewhere
            .count_providers()
            .await
            .unwrap_err()
            .detail
            .contains("no internal or public placement in three")
    );
}

#[tokio::test]
async fn placements_answers_are_told_apart() {
    let (mock, endpoint) = serve(3000).await;
    let placement = Placement::new(&endpoint).unwrap();
    let may_have_acted = |is_unanswered| Err(Outage { service: Service::Placement, is_unanswered });
    for (status, expected) in [
        (204, Ok(Allocated::Done)),
        (409, Ok(Allocated::Conflict)),
        (400, Ok(Allocated::NoRoom)),
        (403, may_have_acted(false)),
        (504, may_have_acted(true)),
    ] {
        mock.status_of_post.store(status, SeqCst);
        assert_eq!(placement.allocate(&Default::default()).await.map_err(|failure| failure.outage), expected);
    }
    let mut query = Query::of_any_node();
    query.root_traits.require("A&uuid=b");
    let found = placement.candidates(&query, Some(vec!["a".into(), "b".into()])).await.unwrap();
    assert_eq!((found.has("a"), found.has("b")), (true, false));
    assert!(
        mock.queries
            .lock()
            .unwrap()
            .contains(&"root_required=A%26uuid%3Db&resources=MEMORY_MB%3A1&in_tree=a".into())
    );
}

#[tokio::test]
async fn a_port_is_bound_to_its_own_subnets_segment() {
    let (_mock, endpoint) = serve(3000).await;
    let (neutron, placement) = (Neutron::new(&endpoint).unwrap(), Placement::new(&endpoint).unwrap());
    for (network, is_remote, segments) in [
        (Network::Port("normal".into()), false, 1),
        (Network::Port("remote-managed".into()), true, 0),
        (Network::Network("n".into()), false, 1),
    ] {
        let needs = neutron.needs(&[network], Some(&placement)).await.unwrap();
        assert_eq!(
            (needs.has_remote_managed_port, needs.segments),
            (is_remote, vec![["rack".into()].into(); segments])
        );
    }
}

/// Answers with no providers, over TLS, to a client that has a certificate from the authority in `folder`.
fn serve_tls(folder: &std::path::Path) -> u16 {
    for (name, issuer) in
        [("ca", ""), ("own", " -addext subjectAltName=DNS:localhost -CA ca.pem -CAkey ca.key")]
    {
        let line = format!(
            "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem{issuer}"
        );
        assert!(
            Command::new("openssl")
                .args(line.split(' '))
                .current_dir(folder)
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate("ca.pem")).unwrap();
    #[expect(deprecated, reason = "the program has no other provider")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), ring.clone());
    let config = rustls::ServerConfig::builder_with_provider(ring)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(
            vec![certificate("own.pem")],
            PrivateKeyDer::from_pem_file(folder.join("own.key")).unwrap(),
        );
    let (config, listener) = (Arc::new(config.unwrap()), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream =
                rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
            let reply = b"HTTP/1.1 200 OK\r\ncontent-length: 25\r\n\r\n{\"resource_providers\":[]}";
            // A client that distrusts it, or that it distrusts, ends the connection.
            let _ = stream.read(&mut [0; 4096]).and_then(|_| stream.write_all(reply));
        }
    });
    port
}

#[tokio::test]
async fn tls_takes_an_authority_and_a_certificate_of_the_sites_own() {
    let folder = tempfile::tempdir().unwrap();
    let url = Some(format!("https://localhost:{}", serve_tls(folder.path())));
    let file = |name| Some(folder.path().join(name));
    let own = Tls { cert_file: file("own.pem"), key_file: file("own.key"), ..Tls::default() };
    for (tls, is_let_in) in [
        (Tls { ca_file: file("ca.pem"), ..own.clone() }, true),
        (Tls { is_insecure: true, ..own.clone() }, true),
        (own, false),
        (Tls { ca_file: file("ca.pem"), ..Tls::default() }, false),
    ] {
        let endpoint = Endpoint { url: url.clone(), tls, ..endpoint(Login::Token("hunter2".into())) };
        let outcome = Placement::new(&endpoint).unwrap().count_providers().await;
        assert_eq!(outcome.is_ok(), is_let_in, "{outcome:?}");
        assert!(!format!("{outcome:?}").contains("hunter2"));
    }
}
