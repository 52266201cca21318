//! Gives the plain scan's answer while looking at few hosts.
//!
//! Each host is a row in a [`Tree`]. Filters that read only the host decide whether it has a row,
//! filters that read a class of request are cached as [`Verdicts`], and capacity is a minimum on
//! three columns. Each weigher's span, and then the best weight, is a search of the tree.

mod columns;
mod guide;
mod search;
mod shape;
mod tree;
mod verdicts;

use std::hash::BuildHasher;

use super::turn::{Scene, Turn};
use crate::ledger::fit::STANDARD;
use crate::ledger::{Change, HostId};
use crate::model::Name;
use crate::policy::{ClassKey, Instance};
use columns::Columns;
use guide::Guide;
use search::Search;
use shape::{FAN, Shape, Slot};
use tree::Tree;
use verdicts::Verdicts;

/// The hosts of one topic, under one policy.
pub struct Index {
    topic: Name,
    /// By slot.
    hosts: Vec<HostId>,
    /// By host.
    slots: Vec<Option<u32>>,
    /// The places in the pipeline of the rules that read only the host.
    gates: Vec<usize>,
    /// By slot, for a host without a row: the place of the first gate that it failed.
    barred_by: Vec<usize>,
    columns: Columns,
    tree: Tree,
    guide: Guide,
    verdicts: Verdicts,
    /// Hosts that changed since the last search.
    stale: Vec<(HostId, Change)>,
    key: ClassKey,
}

impl Index {
    pub fn new(scene: Scene, topic: &Name) -> Self {
        let pipeline = scene.policy.pipeline(topic);
        let blank = Instance::blank(scene.view);
        let gates = (0..pipeline.rules.len()).filter(|&at| pipeline.rules[at].reads_host_alone()).collect();
        let columns = Columns::new(pipeline, &blank);

        let mut hosts: Vec<HostId> = scene.hosts_of(topic).collect();
        hosts.sort_by_cached_key(|&id| likeness(scene, id));
        // Newcomers go on the end, unsorted, until this margin is used up.
        let shape = Shape::holding(hosts.len() + hosts.len() / 8 + 1);
        let mut index = Self {
            topic: topic.clone(),
            hosts: Vec::new(),
            slots: Vec::new(),
            gates,
            barred_by: Vec::new(),
            tree: Tree::new(shape, columns.guide + 1),
            guide: Guide::new(columns.guide),
            columns,
            verdicts: Verdicts::new(shape),
            stale: Vec::new(),
            key: ClassKey::default(),
        };
        for id in hosts {
            let slot = index.append(id);
            index.read_host(scene, slot);
        }
        index
    }

    pub fn topic(&self) -> &Name {
        &self.topic
    }

    /// Takes note of a host that is new or has changed.
    pub fn note(&mut self, host: HostId, change: Change) {
        self.stale.push((host, change));
    }

    /// Catches up with the changes noted, and begins one instance's search.
    pub fn search<'a>(&'a mut self, turn: &'a Turn) -> Search<'a> {
        while let Some((id, change)) = self.stale.pop() {
            let slot = match self.slot(id) {
                Some(slot) => slot,
                None if self.hosts.len() < self.tree.shape.leaves() * FAN => self.append(id),
                None => {
                    *self = Self::new(turn.scene, &self.topic);
                    break;
                }
            };
            self.read_host(turn.scene, slot);
            self.verdicts.note(slot, change, self.hosts.len());
        }
        Search::new(self, turn)
    }

    fn slot(&self, id: HostId) -> Option<Slot> {
        self.slots.get(id.index()).copied().flatten().map(|slot| slot as Slot)
    }

    fn append(&mut self, id: HostId) -> Slot {
        let slot = self.hosts.len();
        self.hosts.push(id);
        self.barred_by.push(0);
        self.slots.resize(self.slots.len().max(id.index() + 1), None);
        self.slots[id.index()] = Some(slot as u32);
        slot
    }

    fn read_host(&mut self, scene: Scene, slot: Slot) {
        let pipeline = scene.policy.pipeline(&self.topic);
        let (host, blank) = (scene.host(self.hosts[slot]), Instance::blank(scene.view));
        if let Some(&gate) =
            self.gates.iter().find(|&&at| pipeline.rules[at].filter.check(&host, &blank).is_err())
        {
            self.barred_by[slot] = gate;
            self.tree.set(slot, None);
        } else {
            let mut row = self.columns.row(pipeline, &host, &blank);
            row.push(self.guide.value(&row));
            self.tree.set(slot, Some(&row));
        }
    }
}

/// Sorts like hosts together. A node of like hosts has tight bounds, and filters pass or refuse it
/// whole.
fn likeness(scene: Scene, id: HostId) -> impl Ord + use<> {
    let host = scene.host(id);
    let kind = foldhash::fast::FixedState::default().hash_one(host.platform());
    let totals = STANDARD.each_ref().map(|resource| host.total(resource));
    (totals, host.platform().hypervisor_version, host.aggregates_id(), kind, host.free_ram_mb())
}
