//! `zonecast worker`: places instances until it is told to stop.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::bail;
use tokio::runtime::Runtime;
use tracing::{error, info, warn};

use super::args::HttpArgs;
use super::signals::{HANGUP, INTERRUPT, Signals, TERMINATE};
use super::{BrokerArgs, ExitReason, client};
use crate::bus::{AmqpBus, Links};
use crate::http;
use crate::policy::{Policy, Registry};
use crate::service::{Reload, Service};
use crate::settings::{Settings, Sources};
use crate::worker::Stats;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  zonecast worker --url amqp://guest:guest@localhost --http
  zonecast worker --config /etc/zonecast/zonecast.toml --log-json")]
pub struct Args {
    #[command(flatten)]
    broker: BrokerArgs,
    #[command(flatten)]
    http: HttpArgs,
}

/// Returns the runtime of a process that runs a worker, and its SIGHUPs.
pub fn prepare_process() -> anyhow::Result<(Runtime, Signals)> {
    // Huge pages speed up `plan`, but here they would only round memory up by half. Failing is harmless.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    // The worker and each connection have their own threads. This one watches sockets and timers.
    let runtime = client::runtime()?;
    // Before anything slow, since a SIGHUP that is not caught ends the process.
    let hangups = runtime.block_on(async { Signals::catch(&[HANGUP]) })?;
    Ok((runtime, hangups))
}

pub fn run(args: Args, registry: &Registry) -> Result<(), ExitReason> {
    let (runtime, hangups) = prepare_process()?;
    let settings = args.broker.load()?;
    let policy = settings.build_policy(registry)?;
    let links = settings.links(&settings.bus)?;
    let bus = AmqpBus::new(&settings.bus, &settings.rabbit).and_then(|bus| bus.with_links(&links));
    let bus = Arc::new(bus.map_err(|error| ExitReason::BadInput(error.into()))?);
    let sources = args.broker.sources();
    let reloader = Reloader { hangups, sources, at_start: &settings, registry, bus: bus.clone(), links };

    info!(
        version = env!("CARGO_PKG_VERSION"),
        broker = %settings.bus.transport_url,
        topic = settings.bus.scheduler_topic,
        "starting"
    );
    let Stats {
        placed,
        refused,
        rejected,
        claims,
        claims_lost,
        claims_solved,
        bad_reports,
        disagreements,
        hosts,
        ..
    } = client::block_on(runtime, serve(bus, &settings, policy, args.http.http, reloader))?;
    info!(
        placed,
        refused, rejected, claims, claims_lost, claims_solved, bad_reports, disagreements, hosts, "stopped"
    );
    Ok(())
}

async fn serve(
    bus: Arc<AmqpBus>,
    settings: &Settings,
    policy: Policy,
    http: Option<SocketAddr>,
    mut reloader: Reloader<'_>,
) -> anyhow::Result<Stats> {
    let mut stops = Signals::catch(&[TERMINATE, INTERRUPT])?;
    let shutdown = async move { stops.next().await };
    // A port that is taken must stop us before we hold any request.
    let server = match http {
        Some(address) => Some(http::Server::bind(address, &settings.http).await?),
        None => None,
    };
    crate::service::forgo_huge_pages();
    let service = Service::spawn(
        bus,
        settings.rules.clone(),
        policy,
        settings.zones(),
        settings.leases.clone(),
        settings.fencing.clone(),
        shutdown,
    )?;
    if let Some(server) = server {
        tokio::spawn(server.serve(vec![service.monitor()]));
    }
    let monitor = service.monitor();
    loop {
        tokio::select! {
            () = monitor.stopped() => return Ok(service.join().await?),
            () = reloader.hangups.next() => match reloader.reload(&service) {
                Ok(()) => info!("reloaded the settings"),
                Err(error) => error!("cannot reload, so the settings stay as they were: {error}"),
            },
        }
    }
}

/// Reads the settings again on SIGHUP. It runs on the main thread, which has nothing else to do.
struct Reloader<'a> {
    hangups: Signals,
    sources: Sources,
    at_start: &'a Settings,
    registry: &'a Registry,
    bus: Arc<AmqpBus>,
    /// The links that the worker was last given.
    links: Links,
}

impl Reloader<'_> {
    fn reload(&mut self, service: &Service) -> anyhow::Result<()> {
        // A pipe would block, or read as empty and so put every option back to its default.
        if let Some(path) = self.sources.files.iter().find(|path| path.exists() && !path.is_file()) {
            bail!("{}: only a regular file can be read again", path.display());
        }
        let settings = Settings::load(&self.sources)?;
        let policy = settings.build_policy(self.registry)?;
        let links = settings.links(&self.at_start.bus)?;
        let relink = (links != self.links).then(|| self.bus.relinker(&links)).transpose()?;
        self.links = links;
        for warning in &settings.warnings {
            warn!("{warning}");
        }
        let unheeded = self.at_start.needing_restart(&settings);
        if !unheeded.is_empty() {
            warn!("these changes need a restart: {}", unheeded.join(", "));
        }
        let (zones, relink) = (settings.zones(), relink.map(|relink| Box::new(relink) as _));
        let Settings { rules, leases, fencing, .. } = settings;
        service.reload(Reload { rules, policy, zones, leases, fencing, relink });
        Ok(())
    }
}
