//! The demo's zones, and the bus of each. The plain demo is a tree of one zone.

use std::sync::Arc;

use crate::bus::{self, AmqpBus, Link, Links, MemoryBus};
use crate::settings::Settings;
use crate::zones::{Child, Config};

/// A zone of the demo. In a list of them the root is first, and each is followed by those below it.
pub struct Site {
    pub name: &'static str,
    parent: Option<&'static str>,
}

pub const SINGLE: &[Site] = &[Site { name: "demo", parent: None }];

pub const TREE: &[Site] = &[
    Site { name: "world", parent: None },
    Site { name: "europe", parent: Some("world") },
    Site { name: "east", parent: Some("europe") },
    Site { name: "west", parent: Some("europe") },
    Site { name: "asia", parent: Some("world") },
];

/// Some sites, and the start of their topics, which no other run has.
pub struct Layout {
    pub sites: &'static [Site],
    pub prefix: String,
}

impl Layout {
    /// The places of the sites that have no children. They have the hosts.
    pub fn leaves(&self) -> Vec<usize> {
        (0..self.sites.len()).filter(|&site| self.children(site).next().is_none()).collect()
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        (0..self.sites.len()).filter(move |&site| self.sites[site].parent == Some(self.sites[parent].name))
    }

    /// Whether `inner` is that site, or below it.
    pub fn contains(&self, site: usize, inner: usize) -> bool {
        site == inner || self.children(site).any(|child| self.contains(child, inner))
    }

    pub fn config(&self, site: usize) -> Config {
        let children = self.children(site).map(|child| Child::named(self.sites[child].name)).collect();
        Config { name: self.sites[site].name.into(), children, ..Config::default() }
    }

    pub fn in_memory(&self) -> Vec<Arc<MemoryBus>> {
        let buses: Vec<_> =
            (0..self.sites.len()).map(|site| Arc::new(MemoryBus::new(&self.topic(site)))).collect();
        for (site, bus) in buses.iter().enumerate() {
            let address = self.config(site).address(&self.topic(site));
            for child in self.children(site) {
                bus.attach(&address, &self.sites[child].name.into(), &buses[child]);
            }
        }
        buses
    }

    pub fn on_broker(&self, settings: &Settings) -> Result<Vec<Arc<AmqpBus>>, bus::Error> {
        // Exchanges of their own keep the demo's casts away from any real cloud on the broker.
        let zone = |site| bus::Settings {
            control_exchange: self.topic(site),
            scheduler_topic: self.topic(site),
            ..settings.bus.clone()
        };
        let link = |child: usize| Link {
            name: self.sites[child].name.into(),
            names: zone(child).names(),
            far: None,
        };
        let bus = |site| {
            let address = self.config(site).address(&self.topic(site));
            let links = Links { address, children: self.children(site).map(link).collect() };
            AmqpBus::new(&zone(site), &settings.rabbit)?.with_links(&links).map(Arc::new)
        };
        (0..self.sites.len()).map(bus).collect()
    }

    fn topic(&self, site: usize) -> String {
        format!("{}-{}", self.prefix, self.sites[site].name)
    }
}
