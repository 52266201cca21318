//! `zonecast node`: makes this machine a compute node until it is told to stop.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use tracing::{info, warn};

use super::signals::{INTERRUPT, Signals, TERMINATE};
use super::{BrokerArgs, ExitReason, client};
use crate::bus::is_routable;
use crate::node::drivers::{self, Absent, Driver, Hook, Libvirt, Simulated};
use crate::node::{self, Config, DiskShare, DriverKind, Machine, Node, StateDir, Store};
use crate::settings::Settings;
use crate::wire::limits::MAX_HOST_BYTES;

const DEFAULT_STATE_DIR: &str = "/var/lib/zonecast";

/// Make this machine a compute node, until SIGTERM
///
/// The agent reports the machine, and builds and runs guests through a driver. Guests keep running
/// when it stops.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  zonecast node --driver libvirt --config /etc/zonecast/zonecast.toml
  zonecast node --driver simulated --host sim --count 100")]
pub struct Args {
    /// The host's name in the zone [default: the machine's]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// What runs the guests [default: driver in [node]]
    #[arg(long)]
    driver: Option<DriverKind>,
    /// Run this many simulated nodes, called NAME-1, NAME-2 and so on
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: Option<u16>,
    /// Where to keep the agent's state [default: /var/lib/zonecast; simulated nodes keep none]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    broker: BrokerArgs,
}

pub fn run(args: Args) -> Result<(), ExitReason> {
    let mut settings = args.broker.load()?;
    settings.node.driver = args.driver.unwrap_or(settings.node.driver);
    settings.node.state_dir = args.state_dir.or(settings.node.state_dir);
    let hosts = hosts(args.host, args.count, settings.node.driver).map_err(ExitReason::BadInput)?;
    settings.rabbit.fail_over_within(settings.rules.service_down_time);
    let bus = client::open_bus(&settings)?;
    let nodes = nodes(&hosts, &settings)?;

    let (version, count) = (env!("CARGO_PKG_VERSION"), hosts.len());
    info!(version, broker = %settings.bus.transport_url, topic = settings.bus.scheduler_topic, "starting");
    if settings.node.driver == DriverKind::None {
        warn!("no driver is configured, so this node reports the machine and cannot build; see --driver");
    }
    let served = client::block_on(client::runtime()?, async {
        let mut stops = Signals::catch(&[TERMINATE, INTERRUPT])?;
        node::run(&bus, nodes, || info!(host = hosts[0], count, "ready"), stops.next()).await
    });
    served.map_err(|error| match error.downcast() {
        Ok(bad) => ExitReason::from(settings.blame(&bad)),
        Err(error) => error.into(),
    })?;
    info!("stopped");
    Ok(())
}

fn hosts(name: Option<String>, count: Option<u16>, driver: DriverKind) -> anyhow::Result<Vec<String>> {
    let name =
        name.or_else(Machine::host_name).ok_or_else(|| anyhow!("this machine has no name; give --host"))?;
    ensure!(count.is_none() || driver == DriverKind::Simulated, "--count needs --driver simulated");
    let hosts = match count {
        Some(count) => (1..=count).map(|number| format!("{name}-{number}")).collect(),
        None => vec![name],
    };
    ensure!(
        hosts.iter().all(|host| is_routable(host) && host.len() <= MAX_HOST_BYTES),
        "a host's name must be 1 to {MAX_HOST_BYTES} letters, digits, `-`, `_`, `.` or `:`; see --host"
    );
    Ok(hosts)
}

fn nodes(hosts: &[String], settings: &Settings) -> Result<Vec<Node>, ExitReason> {
    let options = &settings.node;
    let state_path = options.state_dir.as_deref().unwrap_or(Path::new(DEFAULT_STATE_DIR));
    let keeps_state = match options.driver {
        // It would find none of the guests that the state speaks of.
        DriverKind::None => false,
        kind => kind != DriverKind::Simulated || options.state_dir.is_some(),
    };
    let dir = keeps_state.then(|| StateDir::open(state_path, &hosts[0])).transpose()?;
    let store = |name: String| dir.as_ref().map_or_else(Store::default, |dir| dir.store(&name));
    let disks =
        if options.driver == DriverKind::Libvirt { &settings.libvirt.instance_dir } else { state_path };
    let disks = options.disk_path.as_deref().unwrap_or(disks);
    let machine = Machine::measure(disks, &settings.nova_node);
    let offer = settings.offer()?;
    let bad_option = |error| match error {
        drivers::Error::BadOption { section, option, .. } => settings.error_at(section, option, error).into(),
        _ => ExitReason::BadInput(anyhow::Error::new(error)),
    };
    let node = |host: &String| {
        let driver: Arc<dyn Driver> = match options.driver {
            DriverKind::None => Arc::new(Absent),
            DriverKind::Libvirt => {
                let libvirt = Libvirt::new(&settings.libvirt).map_err(bad_option)?;
                let libvirt =
                    if settings.pci.device_spec.0.is_empty() { libvirt } else { libvirt.with_devices() };
                Arc::new(libvirt.with_store(store(format!("{host}.migrations")))?)
            }
            DriverKind::Hook => {
                Arc::new(Hook::new(&settings.hook, host.as_str().into()).map_err(bad_option)?)
            }
            DriverKind::Simulated => {
                Arc::new(Simulated::new(settings.simulated.clone(), store(format!("{host}.simulated")))?)
            }
        };
        let config = Config {
            host: host.as_str().into(),
            machine: machine.clone(),
            node: options.clone(),
            nova: settings.nova_node.clone(),
            offer: offer.clone(),
            is_driverless: options.driver == DriverKind::None,
            ignores_limits: false,
        };
        let node = Node::new(config, driver, store(format!("{host}.json")))?;
        if options.driver == DriverKind::None {
            return Ok(node);
        }
        let reserved_mb = settings.nova_node.reserved_host_disk_mb;
        Ok(node.with_disk(DiskShare::new(disks, host, reserved_mb, settings.rules.disk_allocation_ratio)))
    };
    hosts.iter().map(node).collect()
}
