//! What a run is made of before it begins: its zones, their hosts, and what is switched on.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::hardware::Hardware;
use super::trace::Size;

#[derive(Default)]
pub struct Layout {
    /// The root is first, and each zone comes after its parent.
    pub zones: Vec<ZoneLayout>,
    pub hosts: Vec<Host>,
    /// The filters that are enabled beside the default ones.
    pub filters: Vec<&'static str>,
    pub has_quotas: bool,
    pub has_solver: bool,
    /// An operator who declares a host down has it evacuated.
    pub evacuates: bool,
    pub has_fencing: bool,
}

pub struct ZoneLayout {
    pub parent: Option<usize>,
    pub workers: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    pub name: String,
    pub zone: usize,
    pub total: Size,
    pub hardware: Option<Hardware>,
    /// The storage that it shares with other hosts of its zone.
    pub storage: Option<String>,
    pub traits: Vec<String>,
    /// That of its aggregate.
    pub metadata: BTreeMap<String, String>,
}

impl Host {
    /// What its guests share. That leaves out its huge pages, as `total` does its dedicated CPUs.
    pub fn shared(&self) -> Size {
        [self.total[0] - self.hardware.map_or(0, |hardware| 2 * hardware.huge_mb), self.total[1]]
    }
}

impl Layout {
    pub fn lone_zone(rng: &mut Rng) -> Self {
        let mut layout = Self::default();
        layout.add_zone(None, rng.usize(1..=3), rng.usize(2..=4), rng);
        layout
    }

    pub fn add_zone(&mut self, parent: Option<usize>, workers: usize, hosts: usize, rng: &mut Rng) -> usize {
        let zone = self.zones.len();
        self.zones.push(ZoneLayout { parent, workers });
        for _ in 0..hosts {
            self.hosts.push(Host {
                name: format!("h{}", self.hosts.len()),
                zone,
                total: [rng.i64(4..=12) * 1024, rng.i64(4..=12)],
                hardware: None,
                storage: None,
                traits: Vec::new(),
                metadata: BTreeMap::new(),
            });
        }
        zone
    }

    pub fn is_tree(&self) -> bool {
        self.zones.len() > 1
    }
}
