//! Holds what a reading has found against the ledger, and writes down the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::lane::{is_allocated, is_counted};
use crate::ledger::{ClaimRef, Guest, Host, HostId, Ledger, MirroredNode, NodeUpdates, Position};
use crate::model::{Gauge, Name, Platform, Readings, Resource, Resources};
use crate::nova::{Node, Sighting, Tree};
use crate::wire::limits::MAX_AMOUNT;

/// This keeps an operation far below the size of a record.
const NODES_PER_OP: usize = 100;

/// What was seen of the claims that a reading has looked up, each with its position.
#[derive(Default)]
pub struct Sightings(BTreeMap<(HostId, Name), (Position, Sighting)>);

impl Sightings {
    pub fn insert(&mut self, host: HostId, guest: &Guest, sighting: Sighting) {
        self.0.extend(guest.claim.map(|claim| ((host, guest.id.clone()), (claim.position, sighting))));
    }

    pub fn claims(&self) -> impl Iterator<Item = (HostId, &Name)> {
        self.0.keys().map(|(host, instance)| (*host, instance))
    }

    /// The guest of a claim that was looked up, unless that claim has ended since.
    pub fn standing<'a>(&self, host: HostId, instance: &str, ledger: &'a Ledger) -> Option<&'a Guest> {
        ledger.host(host).guest(instance).filter(|guest| self.of(host, guest).is_some())
    }

    fn of(&self, host: HostId, guest: &Guest) -> Option<Sighting> {
        let &(position, sighting) = self.0.get(&(host, guest.id.clone()))?;
        (guest.claim?.position == position).then_some(sighting)
    }
}

pub struct Found<'a> {
    pub nodes: Vec<Node>,
    /// The ledger's nodes that the reading would have found, if Nova still had them.
    pub expected: BTreeSet<HostId>,
    pub whole_cell: Option<Name>,
    pub read_at: Position,
    pub sightings: &'a Sightings,
}

impl Found<'_> {
    /// Also returns the nodes that differ, but that another reading has changed since this one began. It uses up
    /// the `trees` of the nodes that it journals.
    pub fn into_updates(
        mut self,
        trees: &mut HashMap<Name, Tree>,
        ledger: &Ledger,
        packs_cells: bool,
    ) -> (Vec<NodeUpdates>, BTreeSet<HostId>) {
        let read_at = self.read_at;
        let blank = NodeUpdates { read_at, packs_cells, ..NodeUpdates::default() };
        let (mut parts, mut overtaken) = (vec![blank.clone()], BTreeSet::new());
        let is_overtaken = |id: &HostId| ledger.host(*id).mirrored_at() > read_at;
        let mut new_hosts = HashSet::default();
        for node in std::mem::take(&mut self.nodes) {
            let id = ledger.node(&node.host, &node.name);
            id.iter().for_each(|id| _ = self.expected.remove(id));
            let lists = match ledger.hosts_named(&node.host).first() {
                Some(&first) => id == Some(first),
                None => new_hosts.insert(node.host.clone()),
            };
            let uuid = node.profile.mirrored.as_ref().map(|it| it.uuid.clone()).unwrap_or_default();
            let mut update = self.update_of(node, id, lists, trees.get(&uuid), ledger);
            if id.is_some_and(|id| changes_nothing(&update, ledger.host(id))) {
                trees.remove(&uuid);
            } else if let Some(id) = id.filter(is_overtaken) {
                overtaken.insert(id);
            } else {
                trees.remove(&uuid);
                parts.extend(
                    parts.last().is_some_and(|last| last.nodes.len() == NODES_PER_OP).then(|| blank.clone()),
                );
                let part = parts.last_mut().expect("there is always one");
                let known = part.platforms.iter().position(|platform| *platform == update.profile.platform);
                update.platform = known.unwrap_or(part.platforms.len());
                part.platforms.extend(known.is_none().then(|| update.profile.platform.clone()));
                part.nodes.push(update);
            }
        }
        let (changed, gone): (Vec<HostId>, _) = self.expected.into_iter().partition(is_overtaken);
        overtaken.extend(changed);
        parts[0].gone = gone
            .into_iter()
            .map(|id| ledger.host(id))
            .map(|it| (it.name.clone(), it.node_name().clone()))
            .collect();
        // That nothing has changed is worth an entry only now and then.
        let is_aged =
            |cell: &Name| super::lane::nodes_of(cell, ledger).any(|id| ledger.report_age(id) > Some(5));
        parts[0].whole_cell = self.whole_cell.filter(is_aged);
        parts.retain(|part| *part != blank);
        (parts, overtaken)
    }

    /// `lists` says that this is the node on which its host's instances are kept.
    fn update_of(
        &self,
        node: Node,
        id: Option<HostId>,
        lists: bool,
        tree: Option<&Tree>,
        ledger: &Ledger,
    ) -> MirroredNode {
        let Node { host, name, profile, readings, is_silent, instances } = node;
        let mut update =
            MirroredNode { host, node: name, profile, readings, is_silent, ..MirroredNode::default() };
        let mut unseen: BTreeSet<&Name> = if lists { instances.iter().collect() } else { BTreeSet::new() };
        let mut allocated = Resources::default();
        for (id, guest) in
            id.into_iter().flat_map(|id| ledger.host(id).guests().iter().map(move |it| (id, it)))
        {
            let claim =
                || ClaimRef { instance: guest.id.clone(), position: guest.claim.map(|claim| claim.position) };
            match (guest.claim, self.sightings.of(id, guest).unwrap_or(Sighting::Pending)) {
                (None, _) if unseen.remove(&guest.id) => {}
                (None, _) | (_, Sighting::Ended) => update.ended.push(claim()),
                (_, Sighting::Counted) if is_counted(guest) => {}
                (_, Sighting::Counted) => update.counted.push(claim()),
                (_, sighting @ (Sighting::Pending | Sighting::Landing)) => {
                    unseen.remove(&guest.id);
                    let is_landing = sighting == Sighting::Landing || instances.contains(&guest.id);
                    if is_landing && guest.status.is_none() {
                        update.landing.push(claim());
                    }
                    if let Some(spec) = guest.spec.as_ref().filter(|_| is_allocated(guest, ledger)) {
                        allocated.add(&spec.size, 1);
                    }
                }
            }
        }
        update.arrived = unseen.into_iter().cloned().collect();

        let old = id.map(|id| ledger.host(id));
        let traits = tree.map(|tree| &*tree.traits).or(old.map(|old| &old.profile.platform.traits));
        let platform = &mut update.profile.platform;
        *platform =
            Arc::new(Platform { traits: traits.cloned().unwrap_or_default(), ..Platform::clone(platform) });
        match (tree, old) {
            (Some(tree), _) => take_inventories(&mut update.readings, tree, &allocated),
            (None, Some(old)) => keep_inventories(&mut update.readings, &old.readings),
            (None, None) => {}
        }
        update
    }
}

fn changes_nothing(update: &MirroredNode, host: &Host) -> bool {
    let MirroredNode { profile, readings, is_silent, arrived, ended, counted, landing, .. } = update;
    (profile, readings, *is_silent) == (&host.profile, &host.readings, host.silent)
        && !host.closed
        && arrived.is_empty()
        && [ended, counted, landing].iter().all(|claims| claims.is_empty())
}

fn standard(readings: &mut Readings) -> impl Iterator<Item = (&'static str, Resource, &mut Gauge)> {
    let Readings { memory_mb, vcpus, disk_gb, .. } = readings;
    let all = [
        ("MEMORY_MB", Resource::Ram, memory_mb),
        ("VCPU", Resource::Vcpu, vcpus),
        ("DISK_GB", Resource::Disk, disk_gb),
    ];
    all.into_iter().filter_map(|(class, resource, gauge)| Some((class, resource, gauge.as_mut()?)))
}

/// The weighers read the node's own figures, so only its limits are Placement's. They leave it the room that
/// Placement does. The ledger adds the claims that are `allocated`, which Placement counts already.
fn take_inventories(readings: &mut Readings, tree: &Tree, allocated: &Resources) {
    let mut others = tree.resources.clone();
    for (class, resource, gauge) in standard(readings) {
        let free = others.remove(class).map(|inventory| inventory.free().clamp(-MAX_AMOUNT, MAX_AMOUNT));
        gauge.limit = free.map(|free| gauge.used + allocated.amount(&resource) + free);
    }
    for (class, inventory) in others {
        let used = inventory.used.saturating_sub(allocated.amount(&Resource::Custom(class.clone())));
        let [total, used] = [inventory.capacity, used].map(|amount| amount.clamp(0, MAX_AMOUNT));
        readings.custom.insert(class, Gauge { total, used, ..Gauge::default() });
    }
}

fn keep_inventories(readings: &mut Readings, old: &Readings) {
    for (_, resource, gauge) in standard(readings) {
        gauge.limit = old.gauge(&resource).and_then(|old| old.limit);
    }
    readings.custom = old.custom.clone();
}
