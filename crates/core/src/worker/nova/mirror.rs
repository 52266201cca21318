//! Decides what of Nova to read into the ledger, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::asks::{Asker, Asks};
use super::catalog::{self, CatalogCopy};
use super::lane::{Lane, LaneId, Scope, claims_on, nodes_of};
use super::rounds::{Progress, Round};
use crate::ledger::{HostId, Ledger, MirrorOp, NodeUpdates, Op, Verdict};
use crate::model::Name;
use crate::nova::{Answer, Ask, Candidates, Outage, Query, Settings, Tree};
use crate::worker::context::Context;
use crate::worker::journal::Waiter;

/// Each node has a call of its own for its service, so past this many the whole cell is cheaper.
const MAX_NODES_NAMED: usize = 64;

/// The leader reads everything at an interval that grows with the cloud, so that this costs about the same always.
const SWEEP_INTERVAL_PER_NODE: Duration = Duration::from_millis(120);
const SWEEP_INTERVALS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(600));

/// How often the leader follows up claims and casts.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(3);

/// A host tells of a delete shortly before its list loses the instance.
const DELETE_REMEMBERED: Duration = Duration::from_secs(10);

/// A reading that a call waits for.
#[derive(Debug, Clone, Copy)]
pub enum Ticket {
    Catalog(Round),
    Lane(LaneId, Round),
}

#[derive(Default)]
pub struct Mirror {
    pub catalog: CatalogCopy,
    lanes: Vec<Lane>,
    /// Placement's summaries, by root, until their nodes are next read.
    trees: HashMap<Name, Tree>,
    /// The nodes whose hosts have told of new servers.
    changed: BTreeSet<HostId>,
    /// The instances whose hosts have told of their deletes, and when.
    deleted: BTreeMap<Name, Duration>,
    follow_at: Duration,
    sweep: Sweep,
}

#[derive(Default)]
enum Sweep {
    #[default]
    Due,
    /// Placement is being asked, and the cells come next.
    Asking,
    Asked,
    EndedAt(Duration),
}

impl Mirror {
    pub fn disconnect(&mut self) {
        *self = Self { catalog: self.catalog.outdated(), ..Self::default() };
    }

    pub fn note_change(&mut self, host: &str, all: Option<&[Name]>, ledger: &Ledger) {
        let Some(&node) = ledger.hosts_named(host).first() else { return };
        let guests = ledger.host(node).guests();
        let is_known = |all: &[Name]| {
            all.len() == guests.len() && all.iter().all(|id| ledger.guest_on(id, host).is_some())
        };
        if !all.is_some_and(is_known) {
            self.changed.insert(node);
        }
    }

    pub fn note_delete(&mut self, instance: Name, now: Duration) {
        self.deleted.insert(instance, now);
    }

    /// The nodes on which the ledger still has an instance that was deleted.
    pub fn nodes_of_deleted(&mut self, cx: &Context) -> Vec<HostId> {
        self.deleted.retain(|_, at| cx.now < *at + DELETE_REMEMBERED);
        self.deleted.keys().flat_map(|instance| cx.ledger.view().homes(instance)).collect()
    }

    pub fn take_trees(&mut self, candidates: &mut Candidates) {
        self.trees.extend(candidates.take_trees());
    }

    /// The cells of which the ledger has no node, and that this worker has never read.
    pub fn unread_cells(&self, ledger: &Ledger) -> Vec<Name> {
        let was_read =
            |cell: &Name| self.lanes.iter().any(|it| it.cell == *cell && it.is_whole && it.has_read());
        self.cells().filter(|cell| nodes_of(cell, ledger).next().is_none() && !was_read(cell)).collect()
    }

    pub fn cells(&self) -> impl Iterator<Item = Name> + use<'_> {
        self.catalog.get().into_iter().flat_map(|catalog| &catalog.cells).map(|cell| cell.uuid.clone())
    }

    pub fn read_cells(&mut self, cells: impl IntoIterator<Item = Name>) -> Vec<Ticket> {
        cells
            .into_iter()
            .map(|cell| self.request(cell, Scope { is_whole: true, ..Scope::default() }))
            .collect()
    }

    pub fn read_nodes(&mut self, nodes: impl IntoIterator<Item = HostId>, ledger: &Ledger) -> Vec<Ticket> {
        let mut by_cell: BTreeMap<Name, Scope> = BTreeMap::new();
        for node in nodes {
            if let Some(mirrored) = &ledger.host(node).profile.mirrored {
                let scope = by_cell.entry(mirrored.cell.clone()).or_default();
                scope.nodes.insert(node);
                scope.is_whole = scope.nodes.len() > MAX_NODES_NAMED;
            }
        }
        by_cell.into_iter().map(|(cell, scope)| self.request(cell, scope)).collect()
    }

    fn request(&mut self, cell: Name, scope: Scope) -> Ticket {
        let found = self.lanes.iter().position(|lane| lane.cell == cell && lane.is_whole == scope.is_whole);
        let id = found.unwrap_or(self.lanes.len());
        self.lanes.extend(found.is_none().then(|| Lane::new(cell, scope.is_whole)));
        Ticket::Lane(id, self.lanes[id].request(scope))
    }

    /// Also names the cell that the ticket is for.
    pub fn progress(&self, ticket: Ticket, now: Duration) -> (Option<&Name>, Progress) {
        match ticket {
            Ticket::Catalog(round) => (None, self.catalog.progress(round, now)),
            Ticket::Lane(id, round) => (Some(&self.lanes[id].cell), self.lanes[id].progress(round, now)),
        }
    }

    /// Asks for the readings that keep the ledger near the truth between calls.
    pub fn keep_up(&mut self, settings: &Settings, asks: &mut Asks, cx: &mut Context) {
        if self.catalog.get().is_none() {
            return;
        }
        let (shortest, longest) = SWEEP_INTERVALS;
        let interval = (SWEEP_INTERVAL_PER_NODE * cx.ledger.host_count() as u32).clamp(shortest, longest);
        match self.sweep {
            Sweep::Asking => {}
            Sweep::EndedAt(at) if cx.now < at + interval => {}
            Sweep::Due | Sweep::EndedAt(_) => {
                asks.send(
                    Ask::Candidates { query: Arc::new(Query::of_any_node()), only: None },
                    Some(Asker::Sweep),
                );
                self.sweep = Sweep::Asking;
            }
            Sweep::Asked => {
                self.read_cells(self.cells().collect::<Vec<_>>());
                self.forget_deleted_cells(cx);
                self.sweep = Sweep::EndedAt(cx.now);
            }
        }
        if cx.now < self.follow_at {
            return;
        }
        self.follow_at = cx.now + FOLLOW_INTERVAL;
        let mut nodes = std::mem::take(&mut self.changed);
        nodes.extend(self.nodes_of_deleted(cx));
        self.read_nodes(nodes, cx.ledger);
        if !settings.is_shadow {
            let has_claims =
                |cell: &Name| nodes_of(cell, cx.ledger).any(|it| claims_on(it, cx.ledger).next().is_some());
            for cell in self.cells().filter(has_claims).collect::<Vec<_>>() {
                self.request(cell, Scope { follows_claims: true, ..Scope::default() });
            }
        }
    }

    /// A node that was read lately may be of a cell that is newer than this worker's catalog.
    fn forget_deleted_cells(&self, cx: &mut Context) {
        let ledger = cx.ledger;
        let is_gone = |&id: &HostId| {
            ledger.host(id).profile.mirrored.as_ref().is_some_and(|node| self.catalog.lacks(&node.cell))
                && ledger.report_age(id).is_none_or(|age| u64::from(age) > 2 * catalog::MAX_AGE.as_secs())
        };
        let nodes = ledger.known_ids().filter(is_gone).map(|id| ledger.host(id));
        let gone: Vec<_> = nodes.map(|node| (node.name.clone(), node.node_name().clone())).collect();
        if !gone.is_empty() {
            let updates = NodeUpdates { read_at: ledger.position(), gone, ..NodeUpdates::default() };
            cx.journal.append(&Op::Mirror(Box::new(MirrorOp::Nodes(updates))), Waiter::Nobody);
        }
    }

    pub fn begin_readings(&mut self, asks: &mut Asks, cx: &Context) {
        self.deleted.retain(|_, at| cx.now < *at + DELETE_REMEMBERED);
        self.catalog.begin_reading(asks, cx);
        for (id, lane) in self.lanes.iter_mut().enumerate() {
            // A cell that was deleted would fail for ever.
            if !(lane.has_failed() && self.catalog.lacks(&lane.cell)) {
                lane.begin_reading(id, asks, cx);
            }
        }
    }

    pub fn on_answer(
        &mut self,
        asker: Asker,
        answer: Result<Answer, Outage>,
        asks: &mut Asks,
        cx: &mut Context,
    ) {
        match (asker, answer) {
            (Asker::Lane(id), answer) => self.lanes[id].on_answer(id, answer, &mut self.trees, asks, cx),
            (Asker::Catalog, Ok(Answer::Catalog(catalog))) => self.catalog.on_answer(Ok(catalog), cx),
            (Asker::Catalog, Err(outage)) => self.catalog.on_answer(Err(outage), cx),
            (Asker::Sweep, answer) => {
                if let Ok(Answer::Candidates(mut candidates)) = answer {
                    self.take_trees(&mut candidates);
                }
                self.sweep = Sweep::Asked;
            }
            (Asker::Catalog | Asker::Call(_), _) => unreachable!("each ask has an answer of its own kind"),
        }
    }

    pub fn on_folded(&mut self, lane: Option<LaneId>, verdict: Verdict, asks: &mut Asks, cx: &Context) {
        match lane {
            Some(id) => self.lanes[id].on_folded(id, verdict, asks, cx.ledger),
            None => self.catalog.on_folded(cx.ledger),
        }
    }
}
