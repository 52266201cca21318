//! `zonecast worker`: places instances until it is told to stop.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::info;

use super::{BrokerArgs, Failure};
use crate::{
    bus::AmqpBus,
    http,
    ledger::Rules,
    policy::{Policy, Registry},
    service::Service,
    worker::Stats,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    broker: BrokerArgs,
    /// Serve /healthz and /readyz on this IP address and port, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
}

pub fn run(args: Args, registry: &Registry) -> Result<(), Failure> {
    let settings = args.broker.load()?;
    let policy = settings.build_policy(registry)?;
    let bus =
        AmqpBus::new(&settings.bus, &settings.rabbit).map_err(|error| Failure::BadInput(error.into()))?;
    // The worker and each connection have their own threads. This one watches sockets and timers.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;

    info!(
        version = env!("CARGO_PKG_VERSION"),
        broker = %settings.bus.transport_url,
        topic = settings.bus.scheduler_topic,
        "starting"
    );
    let outcome = runtime.block_on(serve(bus, settings.rules, policy, args.http));
    // Dropping it would wait for any name lookup that hangs.
    runtime.shutdown_background();

    let Stats { placed, refused, rejected, claims, claims_lost, bad_reports, hosts, .. } = outcome?;
    info!(placed, refused, rejected, claims, claims_lost, bad_reports, hosts, "stopped");
    Ok(())
}

async fn serve(
    bus: AmqpBus,
    rules: Rules,
    policy: Policy,
    http: Option<SocketAddr>,
) -> anyhow::Result<Stats> {
    let shutdown = stop_signal().context("cannot listen for signals")?;
    // A port that is taken must stop us before we hold any request.
    let listener = match http {
        Some(address) => {
            Some(listen(address).await.with_context(|| format!("cannot serve HTTP on {address}"))?)
        }
        None => None,
    };
    let service = Service::spawn(Arc::new(bus), rules, policy, shutdown)?;
    if let Some(listener) = listener {
        tokio::spawn(http::serve(listener, service.monitor()));
    }
    Ok(service.join().await?)
}

async fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address).await?;
    info!(address = %listener.local_addr()?, "serving HTTP");
    Ok(listener)
}

/// Completes on the first SIGTERM or SIGINT from now on.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
