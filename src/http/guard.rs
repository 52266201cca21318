//! Who may read what the server knows of the fleet.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::failure::Failure;
use super::settings::Token;

pub const METRICS_PATH: &str = "/metrics";
pub const METRICS_ONLY: &str = "beyond loopback and without a token, only /healthz, /readyz and /metrics are served; \
                                set ZONECAST_HTTP__TOKEN to use the dashboard";

#[derive(Clone)]
pub enum Guard {
    Token(Token),
    /// Only this machine can connect. But a page from elsewhere can make a browser here do so, by
    /// pointing its own name at loopback, and then that name is in the `Host` header.
    Loopback,
    /// Anyone can connect, and nobody can prove a right to more than the metrics.
    MetricsOnly,
}

impl Guard {
    pub fn new(address: IpAddr, token: Option<Token>) -> Self {
        token.map_or(if is_loopback(address) { Self::Loopback } else { Self::MetricsOnly }, Self::Token)
    }

    fn admit(&self, path: &str, headers: &HeaderMap) -> Result<(), Failure> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        match self {
            Self::Token(token)
                if !header(AUTHORIZATION).and_then(bearer).is_some_and(|given| token.matches(given)) =>
            {
                Err(Failure::new(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`"))
            }
            Self::Loopback if !header(HOST).is_none_or(names_loopback) => Err(Failure::new(
                StatusCode::FORBIDDEN,
                "without a token this server answers only to localhost; set ZONECAST_HTTP__TOKEN to use another name",
            )),
            Self::MetricsOnly if path != METRICS_PATH => {
                Err(Failure::new(StatusCode::FORBIDDEN, METRICS_ONLY))
            }
            _ => Ok(()),
        }
    }
}

pub async fn check(State(guard): State<Guard>, request: Request, next: Next) -> Result<Response, Failure> {
    guard.admit(request.uri().path(), request.headers())?;
    Ok(next.run(request).await)
}

fn bearer(credentials: &str) -> Option<&str> {
    let (scheme, token) = credentials.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    })
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;

    use super::*;

    #[test]
    fn beyond_loopback_the_metrics_need_a_token_only_if_there_is_one() {
        let admits = |token: Option<&str>| {
            let guard =
                Guard::new([0, 0, 0, 0].into(), token.map(|token| token.to_owned().try_into().unwrap()));
            guard.admit(METRICS_PATH, &HeaderMap::new()).is_ok()
        };
        assert_eq!([None, Some("sesame")].map(admits), [true, false]);
    }

    #[test]
    fn a_token_is_needed_if_there_is_one_and_else_loopback_needs_its_own_name() {
        let cases = [
            // listening on, token, Host, Authorization, status
            ("127.0.0.1", None, "localhost:8080", "", 200),
            ("127.0.0.1", None, "LOCALHOST", "", 200),
            ("127.0.0.1", None, "127.0.0.1:8080", "", 200),
            ("::1", None, "[::1]:8080", "", 200),
            ("127.0.0.1", None, "rebound.example:8080", "", 403),
            ("127.0.0.1", None, "localhost.example", "", 403),
            ("127.0.0.1", None, "127.0.0.1.example", "", 403),
            ("::ffff:127.0.0.1", None, "rebound.example", "", 403),
            ("127.0.0.1", None, "", "", 403),
            ("0.0.0.0", None, "scheduler.example", "", 403),
            ("0.0.0.0", None, "localhost", "Bearer sesame", 403),
            ("127.0.0.1", Some("sesame"), "proxy.example", "Bearer sesame", 200),
            ("0.0.0.0", Some("sesame"), "localhost", "bearer  sesame", 200),
            ("127.0.0.1", Some("sesame"), "localhost", "", 401),
            ("127.0.0.1", Some("sesame"), "localhost", "Bearer sesame2", 401),
            ("127.0.0.1", Some("sesame"), "localhost", "Basic sesame", 401),
        ];
        for case @ (address, token, host, credentials, expected) in cases {
            let guard =
                Guard::new(address.parse().unwrap(), token.map(|token| token.to_owned().try_into().unwrap()));
            let headers = [(HOST, host), (AUTHORIZATION, credentials)]
                .map(|(name, text)| (name, text.parse().unwrap()));
            assert_eq!(
                guard.admit("/api/v1/hosts", &HeaderMap::from_iter(headers)).into_response().status(),
                expected,
                "{case:?}"
            );
        }
    }
}
