//! `zonecast nova-scheduler`: stands in for nova-scheduler, or shadows it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, value_parser};
use tracing::{error, info, warn};

use super::args::{HttpArgs, LogArgs};
use super::signals::{INTERRUPT, Signals, TERMINATE};
use super::{ExitReason, client, logging};
use crate::bus::AmqpBus;
use crate::http;
use crate::openstack::{self, Cloud};
use crate::policy::{Policy, Registry};
use crate::service::Service;
use crate::settings::{Settings, Source, nova_scheduler};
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
    files: Files,
    /// Only decide copies of the calls, and log where nova-scheduler's answers differ. Nothing is written to Nova or Placement
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    http: HttpArgs,
    #[command(flatten)]
    log: LogArgs,
}

/// The files and the folders, in the order in which they were given.
struct Files(Vec<Source>);

const FILE: &str = "config-file";
const FOLDER: &str = "config-dir";

impl FromArgMatches for Files {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |id, source: fn(PathBuf) -> Source| {
            let paths = matches.get_many::<PathBuf>(id).into_iter().flatten().cloned().map(source);
            matches.indices_of(id).into_iter().flatten().zip(paths)
        };
        let mut all: Vec<_> = given(FILE, Source::File).chain(given(FOLDER, Source::Folder)).collect();
        all.sort_by_key(|&(index, _)| index);
        Ok(Self(all.into_iter().map(|(_, source)| source).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|files| *self = files)
    }
}

impl clap::Args for Files {
    fn augment_args(command: Command) -> Command {
        let path = |id| Arg::new(id).long(id).action(ArgAction::Append).value_parser(value_parser!(PathBuf));
        command.arg(path(FILE).value_name("FILE").help("A nova.conf. Repeat it to lay one over another")).arg(
            path(FOLDER).value_name("DIR").help("A folder whose *.conf are read in the order of their names"),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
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
