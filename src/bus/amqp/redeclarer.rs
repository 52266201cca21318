//! Declares the zone again and again while a session lasts.
//!
//! Nothing tells a worker that an exchange or a binding was deleted. It would merely hear no more
//! reports or requests.

use std::{sync::Arc, time::Duration};

use lapin::Connection;
use tracing::warn;

use super::{in_time, topology::Topology};
use crate::bus::Error;

/// It is well within `service_down_time`, so that no host falls silent over a lost binding.
pub const INTERVAL: Duration = Duration::from_secs(5);

/// Runs beside the worker's thread, and never returns.
pub async fn run(connection: Arc<Connection>, topology: Arc<Topology>, has_roles: bool) {
    let mut last_failure = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let outcome = in_time(declare(&connection, &topology, has_roles)).await;
        match &outcome {
            Ok(created) if created.is_empty() => {}
            Ok(created) => warn!("{} had been deleted; declared again", created.join(", ")),
            // The session goes on: it may still serve, and a new one would meet the same refusal.
            Err(error) if last_failure.as_ref() != Some(error) => warn!("{error}; trying again"),
            Err(_) => {}
        }
        last_failure = outcome.err();
    }
}

/// Makes sure of all that a worker needs, and names what was not there.
pub async fn declare(
    connection: &Connection,
    topology: &Topology,
    has_roles: bool,
) -> Result<Vec<String>, Error> {
    let created = topology.declare_zone(connection).await?;
    if has_roles {
        topology.bind_nodes(connection).await?;
    }
    Ok(created)
}
