//! The endpoints that a supervisor or a load balancer asks about a worker.

use axum::{Router, extract::State, http::StatusCode, routing::get};

use crate::service::{Health, Monitor};

pub fn routes(monitor: Monitor) -> Router {
    Router::new()
        .route("/healthz", get(|State(monitor): State<Monitor>| async move { liveness(monitor.health()) }))
        .route("/readyz", get(|State(monitor): State<Monitor>| async move { readiness(monitor.health()) }))
        .with_state(monitor)
}

/// A worker that is waiting for its broker is alive: restarting it would not help.
fn liveness(health: Health) -> (StatusCode, String) {
    match health {
        Health::Stopped => readiness(health),
        _ => (StatusCode::OK, "ok\n".to_owned()),
    }
}

fn readiness(health: Health) -> (StatusCode, String) {
    let code = if health == Health::Ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{health}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_worker_is_alive_but_only_a_consuming_one_is_ready() {
        let cases = [
            // health, /healthz, /readyz
            (Health::Disconnected, 200, 503),
            (Health::CatchingUp, 200, 503),
            (Health::Ready, 200, 200),
            (Health::Draining, 200, 503),
            (Health::Stopped, 503, 503),
        ];
        for (health, alive, ready) in cases {
            assert_eq!(
                (liveness(health).0.as_u16(), readiness(health).0.as_u16()),
                (alive, ready),
                "{health}"
            );
        }
    }
}
