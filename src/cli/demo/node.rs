//! A host of the demo: a real agent on a simulated hypervisor, and what the audit knows of it.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, try_join, try_join_all};
use serde::Deserialize;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::hardware::Dedicated;
use super::scenario::Size;
use crate::bus::Bus;
use crate::model::Resources;
use crate::node::drivers::{Action, Driver, Error, Guest, Simulated, Survey, simulated};
use crate::node::{self, Config, Store};

pub struct Node {
    pub host: String,
    /// Its zone's place in the layout.
    pub site: usize,
    /// That zone's name, unless it is the root.
    pub zone: Option<&'static str>,
    pub capacity: Size,
    pub dedicated: Dedicated,
    /// The instances that it has built.
    pub guests: BTreeMap<String, Built>,
}

/// What a hypervisor was told to give a guest.
#[derive(Debug, Clone, Default)]
pub struct Built {
    /// Without its pinned vCPUs.
    pub size: Size,
    pub cpus: Vec<u32>,
    /// The addresses of its GPUs.
    pub gpus: Vec<String>,
}

/// The part of a message that matters once its queue has told what it is.
#[derive(Deserialize)]
pub struct Message<Args> {
    pub args: Args,
}

/// An instance that a node has built.
pub struct Build {
    /// The node's place in the list.
    pub node: usize,
    pub instance: String,
    pub guest: Built,
}

impl Node {
    pub fn new(host: String, capacity: Size) -> Self {
        Self { host, site: 0, zone: None, capacity, dedicated: Dedicated::NONE, guests: BTreeMap::new() }
    }

    /// Its agent builds whatever it is cast, room or no room, so that it hides no mistake from the audit.
    fn agent(&self, node: usize, builds: UnboundedSender<Build>) -> anyhow::Result<node::Node> {
        let (settings, offer) = self.dedicated.host(self.capacity)?;
        let settings = simulated::Settings { build_time: 0.0, ..settings };
        let witness = Witness { hypervisor: Simulated::new(settings, Store::default())?, node, builds };
        let config =
            Config { host: self.host.as_str().into(), offer, ignores_limits: true, ..Config::default() };
        node::Node::new(config, Arc::new(witness), Store::default())
    }

    pub fn used(&self) -> Size {
        self.guests.values().fold(Size::default(), |sum, guest| sum + guest.size)
    }

    pub fn dedicated_used(&self) -> Dedicated {
        let count = |of: fn(&Built) -> usize| self.guests.values().map(of).sum::<usize>() as u64;
        Dedicated::new(count(|guest| guest.cpus.len()), count(|guest| guest.gpus.len()))
    }

    /// The used and the total amount of each resource.
    pub fn gauges(&self) -> impl Iterator<Item = (u64, u64)> {
        self.used().amounts().into_iter().zip(self.capacity.amounts())
    }

    /// The host's name without the demo's domain.
    pub fn label(&self) -> &str {
        self.host.split_once('.').map_or(&self.host, |(label, _)| label)
    }
}

/// Two futures: one runs each node's agent on its zone's bus, and one ends once all have reported. The last node
/// dies at `power_off`.
pub fn run_agents<'a, B: Bus>(
    buses: &'a [Arc<B>],
    nodes: &[Node],
    builds: &UnboundedSender<Build>,
    power_off: oneshot::Receiver<()>,
) -> anyhow::Result<(impl Future<Output = anyhow::Result<()>> + use<'a, B>, impl Future + use<B>)> {
    let mut crews: BTreeMap<(bool, usize), Vec<node::Node>> = BTreeMap::new();
    for (at, node) in nodes.iter().enumerate() {
        crews.entry((at + 1 == nodes.len(), node.site)).or_default().push(node.agent(at, builds.clone())?);
    }
    let (mut runs, mut reports) = (Vec::new(), Vec::new());
    for ((_, site), agents) in crews {
        let (ready, reported) = oneshot::channel();
        runs.push(node::run(&*buses[site], agents, move || _ = ready.send(()), pending()));
        reports.push(reported);
    }
    let last = runs.pop().context("the demo has no host")?;
    let doomed = async {
        tokio::select! {
            ended = last => ended,
            _ = power_off => Ok(()),
        }
    };
    Ok((try_join(try_join_all(runs), doomed).map(|outcome| outcome.map(drop)), join_all(reports)))
}

/// A hypervisor that tells of each build.
struct Witness {
    hypervisor: Simulated,
    node: usize,
    builds: UnboundedSender<Build>,
}

impl Driver for Witness {
    fn survey(&self) -> BoxFuture<'_, Result<Survey, Error>> {
        self.hypervisor.survey()
    }

    fn perform<'a>(&'a self, guest: &'a Guest, action: &'a Action) -> BoxFuture<'a, Result<(), Error>> {
        if let Action::Build(_) = action {
            let Resources { memory_mb, vcpus, disk_gb, .. } = guest.size;
            let [memory_mb, vcpus, disk_gb] = [memory_mb, vcpus, disk_gb].map(i64::cast_unsigned);
            let nodes = guest.assignment.iter().flat_map(|assignment| &assignment.numa);
            let cpus: Vec<u32> = nodes.flat_map(|node| node.pinning.values().copied()).collect();
            let size = Size { memory_mb, vcpus: vcpus.saturating_sub(cpus.len() as u64), disk_gb };
            let built =
                Built { size, cpus, gpus: guest.pci_addresses.iter().map(ToString::to_string).collect() };
            _ = self.builds.send(Build { node: self.node, instance: guest.uuid.to_string(), guest: built });
        }
        self.hypervisor.perform(guest, action)
    }
}
