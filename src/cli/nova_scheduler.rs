//! `zonecast nova-scheduler`: stands in for nova-scheduler, or shadows it.

use std::net::SocketAddr;
use std::sync::Arc;

use tracing::{error, info, warn};

use super::args::{HttpArgs, LogArgs};
use super::nova_files::NovaFiles;
use super::signals::{INTERRUPT, Signals, TERMINATE};
use super::{ExitReason, client, logging};
use crate::bus::AmqpBus;
use crate::http;
use crate::openstack::{self, Cloud};
use crate::policy::{Policy, Registry};
use crate::service::Service;
use crate::settings::{Settings, nova_scheduler};
use crate::worker::Stats;

const HELP: &str = "\
Without --config-file it reads nova.conf and nova-scheduler.conf, and without --config-dir their .conf.d, from
~/.nova, ~, /etc/nova or /etc. SIGHUP reloads the filters, the weighers and the cells.

Examples:
  zonecast nova-scheduler --config-file /etc/nova/nova.conf --shadow
  zonecast nova-scheduler --config-file /etc/nova/nova.conf --http";

/// Take nova-scheduler's place in an OpenStack cloud, until SIGTERM. Run as many as you like
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    #[command(flatten)]
    files: NovaFiles,
    /// Only decide copies of the calls, and log where nova-scheduler's answers differ. Nothing is written to Nova or Placement
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    http: HttpArgs,
    #[command(flatten)]
    log: LogArgs,
}

struct Loaded {
    settings: Settings,
    cloud: openstack::Settings,
    policy: Policy,
}

impl Args {
    fn load(&self, registry: &Registry) -> Result<Loaded, crate::settings::Error> {
        let (settings, cloud) =
            nova_scheduler::load(&self.files.0, &self.log.sources(), self.shadow, registry)?;
        Ok(Loaded { policy: settings.build_policy(registry)?, settings, cloud })
    }
}

pub fn run(args: &Args, registry: &Registry) -> Result<(), ExitReason> {
    let (runtime, hangups) = super::worker::prepare_process()?;
    let loaded = args.load(registry)?;
    let Loaded { settings, cloud, .. } = &loaded;
    logging::start(&settings.logging);
    settings.warnings.iter().for_each(|warning| warn!("{warning}"));
    let bus = Arc::new(client::open_bus(settings)?.serving_nova(&cloud.queues));
    let cloud = Cloud::new(cloud.clone(), &settings.bus.transport_url, &settings.rabbit)
        .map_err(ExitReason::BadInput)?;

    info!(version = env!("CARGO_PKG_VERSION"), broker = %settings.bus.transport_url, shadow = args.shadow, "starting");
    let reload = || args.load(registry);
    let Stats { placed, refused, claims_lost, compared, differed, hosts, .. } =
        client::block_on(runtime, serve(bus, cloud, &loaded, args.http.http, hangups, reload))?;
    if args.shadow {
        info!(compared, differed, hosts, "stopped");
    } else {
        info!(placed, refused, claims_lost, hosts, "stopped");
    }
    Ok(())
}

async fn serve(
    bus: Arc<AmqpBus>,
    cloud: Arc<Cloud>,
    at_start: &Loaded,
    http: Option<SocketAddr>,
    mut hangups: Signals,
    reload: impl Fn() -> Result<Loaded, crate::settings::Error>,
) -> anyhow::Result<Stats> {
    let mut stops = Signals::catch(&[TERMINATE, INTERRUPT])?;
    let shutdown = async move { stops.next().await };
    let server = match http {
        Some(address) => Some(http::Server::bind(address, &at_start.settings.http).await?),
        None => None,
    };
    let (rules, policy, own) =
        (at_start.settings.rules.clone(), at_start.policy.clone(), at_start.cloud.worker.clone());
    crate::service::forgo_huge_pages();
    let service = Service::spawn_for_nova(bus, rules, policy, own, cloud.clone(), shutdown)?;
    let monitor = service.monitor();
    if let Some(server) = server {
        tokio::spawn(server.serve(vec![monitor.clone()]));
    }
    let ready = monitor.clone();
    tokio::spawn(async move {
        if ready.ready().await {
            cloud.do_duties().await;
        }
    });
    loop {
        tokio::select! {
            () = monitor.stopped() => return Ok(service.join().await?),
            () = hangups.next() => match reload() {
                Ok(Loaded { settings, cloud, policy }) => {
                    let is_same = openstack::Settings { worker: cloud.worker.clone(), ..at_start.cloud.clone() } == cloud;
                    if !is_same || !at_start.settings.needing_restart(&settings).is_empty() {
                        warn!("changes to how the broker and the services are reached need a restart");
                    }
                    monitor.inspect(|worker| {
                        worker.reload(settings.rules, policy);
                        worker.set_nova(cloud.worker);
                    }).await;
                    info!("reloaded the settings");
                }
                Err(error) => error!("cannot reload, so the settings stay as they were: {error}"),
            },
        }
    }
}
