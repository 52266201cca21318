//! Gives the plain scan's answer while looking at few hosts.
//!
//! Each host is a row in a [`Tree`]. Filters that read only the host decide whether it has a row,
//! filters that read a class of request are cached as [`Verdicts`], and capacity is a minimum on
//! three columns. Each weigher's span, and then the best weight, is a search of the tree.

mod columns;
mod extremes;
mod guide;
mod search;
mod shape;
mod tree;
mod verdicts;

use foldhash::HashMap;

pub use search::Search;

use super::ClusterView;
use crate::ledger::fit::STANDARD;
use crate::ledger::{Change, HostId};
use crate::model::Name;
use crate::policy::{ClassKey, Host, Instance, Kind};
use columns::Columns;
use extremes::LastExtremes;
use guide::Guide;
use shape::{FAN, Shape, Slot};
use tree::Tree;
use verdicts::Verdicts;

/// The hosts of one topic, under one policy.
pub struct Index {
    topic: Name,
    /// By slot.
    hosts: Vec<HostId>,
    kinds: Vec<Kind>,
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
    extremes: LastExtremes,
    key: ClassKey,
    /// How many changes [`Self::take_changed`] has passed on.
    changes_taken: Option<usize>,
}

impl Index {
    pub fn new(cluster_view: ClusterView, topic: &Name) -> Self {
        let pipeline = cluster_view.policy.pipeline(topic);
        let blank = Instance::blank(cluster_view.view);
        let gates = (0..pipeline.rules.len()).filter(|&at| pipeline.rules[at].reads_host_alone()).collect();
        let mut hosts: Vec<HostId> = cluster_view.hosts_of(topic).collect();
        let columns = Columns::new(pipeline, hosts.iter().map(|&id| cluster_view.host(id)), &blank);

        let mut kinds = HashMap::default();
        hosts.sort_by_cached_key(|&id| {
            // Numbered in order of appearance, so that the layout does not depend on addresses.
            let (host, next) = (cluster_view.host(id), kinds.len());
            likeness(&host, *kinds.entry(host.kind()).or_insert(next))
        });
        // Newcomers go on the end, unsorted, until this margin is used up.
        let shape = Shape::holding(hosts.len() + hosts.len() / 8 + 1);
        let mut index = Self {
            topic: topic.clone(),
            hosts: Vec::new(),
            kinds: Vec::new(),
            slots: Vec::new(),
            gates,
            barred_by: Vec::new(),
            tree: Tree::new(shape, columns.guide + 1),
            guide: Guide::new(columns.guide),
            extremes: LastExtremes::new(columns.guide),
            columns,
            verdicts: Verdicts::new(shape),
            key: ClassKey::default(),
            changes_taken: None,
        };
        for id in hosts {
            let slot = index.append(id);
            index.read_host(cluster_view, slot);
        }
        index
    }

    pub fn topic(&self) -> &Name {
        &self.topic
    }

    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    /// The hosts that have changed since the last call, unless that is not known.
    pub fn take_changed(&mut self) -> Option<Vec<HostId>> {
        let slots = self.verdicts.usage_changes.catch_up(&mut self.changes_taken)?;
        Some(slots.iter().map(|&slot| self.hosts[slot]).collect())
    }

    /// Takes in a host that is new or has changed.
    pub fn update(&mut self, cluster_view: ClusterView, id: HostId, change: Change) {
        let has_room = self.hosts.len() < self.tree.shape.leaves() * FAN;
        match self.slot(id).or_else(|| has_room.then(|| self.append(id))) {
            Some(slot) if self.read_host(cluster_view, slot) => {
                self.verdicts.note(slot, change, self.hosts.len())
            }
            _ => *self = Self::new(cluster_view, &self.topic),
        }
    }

    fn slot(&self, id: HostId) -> Option<Slot> {
        self.slots.get(id.index()).copied().flatten().map(|slot| slot as Slot)
    }

    fn append(&mut self, id: HostId) -> Slot {
        let slot = self.hosts.len();
        self.hosts.push(id);
        self.kinds.push(Kind::default());
        self.barred_by.push(0);
        self.slots.resize(self.slots.len().max(id.index() + 1), None);
        self.slots[id.index()] = Some(slot as u32);
        slot
    }

    /// Returns false if the host needs a column that the index lacks.
    fn read_host(&mut self, cluster_view: ClusterView, slot: Slot) -> bool {
        let pipeline = cluster_view.policy.pipeline(&self.topic);
        let (host, blank) = (cluster_view.host(self.hosts[slot]), Instance::blank(cluster_view.view));
        self.kinds[slot] = host.kind();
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
        self.columns.suit(pipeline, &host, &blank)
    }
}

/// Sorts like hosts together. A node of like hosts has tight bounds, and filters pass or refuse it
/// whole.
fn likeness(host: &Host, kind: usize) -> impl Ord + use<> {
    let totals = STANDARD.each_ref().map(|resource| host.total(resource));
    (totals, host.platform().hypervisor_version, kind, host.free_ram_mb())
}
