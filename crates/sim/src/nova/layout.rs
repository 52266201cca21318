//! Draws a seed's cloud, and the servers that its tenants ask for.

use fastrand::Rng;

use super::cloud::{Cloud, Group, Kind, Node, Spec};
use super::coverage::Feature;
use zonecast_core::ledger::Rules;
use zonecast_core::nova;
use zonecast_core::policy::{Policy, Registry, Settings};
use zonecast_core::worker::Worker;

pub struct Layout {
    pub features: Vec<Feature>,
    pub workers: usize,
    snapshot_entries: u32,
    /// Most servers are of this kind and in this group, so that they compete.
    usual: (Kind, Option<Group>),
}

impl Layout {
    pub fn draw(rng: &mut Rng) -> Self {
        use Feature::*;
        let mut features = vec![if rng.bool() { Guessing } else { ReadingWhole }];
        let percents = [(Workers, 70), (Cells, 40), (Hardware, 60), (Nested, 30), (Groups, 60), (Labels, 50)];
        for (feature, percent) in
            percents.into_iter().chain([(SlowJournal, 50), (HostCasts, 50), (Stock, 30), (Shadow, 4)])
        {
            features.extend((rng.u32(..100) < percent).then_some(feature));
        }
        let workers = if features.contains(&Workers) { rng.usize(2..=3) } else { 1 };
        let snapshot_entries = [30, 15_000][rng.usize(..2)];
        let mut layout = Self { features, workers, snapshot_entries, usual: Default::default() };
        layout.usual = (layout.draw_kind(rng), layout.draw_group(rng));
        layout
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn draw_cloud(&self, rng: &mut Rng) -> Cloud {
        let cells = if self.has(Feature::Cells) { 2 } else { 1 };
        let shares_conductor = cells == 1 || rng.bool();
        let count = rng.usize(2..=5);
        let node = |at: usize| Node {
            cell: at % cells,
            memory_mb: 1024 * rng.i64(2..=6),
            gpus: if self.has(Feature::Nested) { rng.i64(0..=2) } else { 0 },
            slots: (self.has(Feature::Hardware) && rng.u8(..4) > 0)
                .then(|| [(); 3].map(|()| [rng.usize(0..=1), rng.usize(0..=2)])),
            zone: rng.bool().then(|| rng.usize(..2)),
            is_fast: rng.bool(),
            ..Node::default()
        };
        Cloud { cells, shares_conductor, nodes: (0..count).map(node).collect(), ..Cloud::default() }
    }

    fn draw_kind(&self, rng: &mut Rng) -> Kind {
        let mut kinds = vec![Kind::Plain];
        kinds.extend(self.has(Feature::Hardware).then_some(Kind::HARDWARE).into_iter().flatten());
        kinds.extend(self.has(Feature::Nested).then_some(Kind::Gpu));
        kinds[rng.usize(..kinds.len())]
    }

    fn draw_group(&self, rng: &mut Rng) -> Option<Group> {
        let groups = [None, None, Some(Group::Apart), Some(Group::Apart), Some(Group::Together)];
        if self.has(Feature::Groups) { groups[rng.usize(..groups.len())] } else { None }
    }

    pub fn draw_spec(&self, rng: &mut Rng) -> Spec {
        let (kind, group) = if rng.bool() { self.usual } else { (self.draw_kind(rng), self.draw_group(rng)) };
        let has_labels = self.has(Feature::Labels);
        Spec {
            kind,
            memory_mb: if kind == Kind::Paged { 512 } else { 512 << rng.u8(..3) },
            wants_fast: has_labels && rng.u8(..4) == 0,
            zone: (has_labels && rng.u8(..3) == 0).then(|| rng.usize(..2)),
            group,
        }
    }

    pub fn worker(&self, id: u64) -> Worker {
        let settings = nova::Settings {
            read_whole_up_to: if self.has(Feature::Guessing) { 0 } else { 32 },
            is_shadow: self.has(Feature::Shadow),
            sends_notifications: true,
            ..nova::Settings::default()
        };
        new_worker(id, Rules { snapshot_entries: self.snapshot_entries, ..Rules::default() }, settings)
    }
}

/// A worker that stands in for nova-scheduler, with the filters for cells and devices.
pub fn new_worker(id: u64, rules: Rules, own: nova::Settings) -> Worker {
    let mut settings = Settings { serves_nova: true, ..Settings::default() };
    let filters = ["NUMATopologyFilter", "PciPassthroughFilter"];
    settings.filter_scheduler.enabled_filters.extend(filters.map(String::from));
    let policy = Policy::new(&settings, &Registry::default()).expect("these settings are good");
    let mut worker = Worker::new(id, "zonecast", rules, policy);
    worker.set_nova(own);
    worker
}
