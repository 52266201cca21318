//! Reads nodes of one cell into the ledger: first the servers that have claims there, then the nodes.
//!
//! In that order, a node's figures count every server whose claim the reading ends.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::asks::{Asker, Asks};
use super::rounds::{PATIENCE, Progress, Round, Rounds};
use super::updates::{Found, Sightings};
use crate::ledger::{Guest, HostId, Ledger, MirrorOp, Op, Position, Verdict};
use crate::model::{Name, plain_id};
use crate::nova::{Answer, Ask, Node, Outage, Server, Sighting, Tree};
use crate::worker::context::Context;
use crate::worker::journal::Waiter;

const PATIENCE_PER_NODE: Duration = Duration::from_millis(3);

/// A lane's place in the mirror's list.
pub type LaneId = usize;

/// A cell has two lanes, so that a reading of all its nodes holds up none of a few.
pub struct Lane {
    pub cell: Name,
    pub is_whole: bool,
    rounds: Rounds,
    /// What the next reading is to cover.
    wanted: Scope,
    reading: Option<Reading>,
}

#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub is_whole: bool,
    pub nodes: BTreeSet<HostId>,
    /// Also the nodes of any claims in the cell that have ended.
    pub follows_claims: bool,
}

struct Reading {
    scope: Scope,
    read_at: Position,
    sightings: Sightings,
    unfolded_ops: usize,
    /// The nodes that it has journalled, and those that another reading has overtaken.
    journalled: Vec<(Name, Name)>,
    overtaken: BTreeSet<HostId>,
}

impl Scope {
    fn add(&mut self, other: Self) {
        self.is_whole |= other.is_whole;
        self.follows_claims |= other.follows_claims;
        self.nodes.extend(other.nodes);
    }
}

impl Lane {
    pub fn new(cell: Name, is_whole: bool) -> Self {
        Self { cell, is_whole, rounds: Rounds::default(), wanted: Scope::default(), reading: None }
    }

    pub fn request(&mut self, scope: Scope) -> Round {
        self.wanted.add(scope);
        self.rounds.request()
    }

    pub fn progress(&self, round: Round, now: Duration) -> Progress {
        self.rounds.progress(round, now)
    }

    pub fn has_failed(&self) -> bool {
        self.rounds.has_failed()
    }

    pub fn has_read(&self) -> bool {
        self.rounds.has_read()
    }

    pub fn begin_reading(&mut self, id: LaneId, asks: &mut Asks, cx: &Context) {
        let nodes = if self.is_whole { cx.ledger.host_count() } else { 0 };
        if self.rounds.begin(PATIENCE + PATIENCE_PER_NODE * nodes as u32, cx.now) {
            let scope = std::mem::take(&mut self.wanted);
            self.read(scope, id, asks, cx.ledger);
        }
    }

    fn read(&mut self, scope: Scope, id: LaneId, asks: &mut Asks, ledger: &Ledger) {
        let nodes: Vec<HostId> = match scope.is_whole || scope.follows_claims {
            true => nodes_of(&self.cell, ledger).collect(),
            false => scope.nodes.iter().copied().collect(),
        };
        let mut sightings = Sightings::default();
        for (host, guest) in nodes.iter().flat_map(|&host| claims_on(host, ledger).map(move |it| (host, it)))
        {
            // Nova knows nothing of a claim until it is allocated.
            if is_allocated(guest, ledger) || has_lapsed(guest, ledger.rules().settle_time, ledger) {
                sightings.insert(host, guest, Sighting::Pending);
            }
        }
        let ids: BTreeSet<Name> = sightings.claims().map(|(_, instance)| plain_id(instance).into()).collect();
        let (journalled, overtaken) = Default::default();
        self.reading = Some(Reading {
            scope,
            read_at: ledger.position(),
            sightings,
            unfolded_ops: 0,
            journalled,
            overtaken,
        });
        if ids.is_empty() {
            return self.ask_for_nodes(id, asks, ledger);
        }
        asks.send(
            Ask::Servers { cell: self.cell.clone(), ids: ids.into_iter().collect() },
            Some(Asker::Lane(id)),
        );
    }

    pub fn on_answer(
        &mut self,
        id: LaneId,
        answer: Result<Answer, Outage>,
        trees: &mut HashMap<Name, Tree>,
        asks: &mut Asks,
        cx: &mut Context,
    ) {
        match answer {
            Ok(Answer::Servers(servers)) => {
                if let Some(reading) = &mut self.reading {
                    reading.take_servers(&servers, cx.ledger);
                }
                self.ask_for_nodes(id, asks, cx.ledger);
            }
            Ok(Answer::Nodes(nodes)) => self.journal(id, nodes, trees, asks, cx),
            Ok(_) => unreachable!("a lane asks only for servers and nodes"),
            Err(outage) => {
                self.reading.take().into_iter().for_each(|reading| self.wanted.add(reading.scope));
                self.rounds.fail(outage, cx.now);
            }
        }
    }

    fn ask_for_nodes(&mut self, id: LaneId, asks: &mut Asks, ledger: &Ledger) {
        let Some(Reading { scope, .. }) = &mut self.reading else { return };
        // A host's instances are kept on its first node.
        let names: Vec<&Name> = scope.nodes.iter().map(|&node| &ledger.host(node).name).collect();
        scope.nodes.extend(names.into_iter().filter_map(|name| ledger.hosts_named(name).first()));
        let mirrored = scope.nodes.iter().filter_map(|&node| ledger.host(node).profile.mirrored.as_ref());
        let uuids: Vec<Name> = mirrored.filter(|it| it.cell == self.cell).map(|it| it.uuid.clone()).collect();
        if uuids.is_empty() && !scope.is_whole {
            self.reading = None;
            return self.rounds.finish();
        }
        let only = (!scope.is_whole).then_some(uuids);
        asks.send(Ask::Nodes { cell: self.cell.clone(), only }, Some(Asker::Lane(id)));
    }

    fn journal(
        &mut self,
        id: LaneId,
        nodes: Vec<Node>,
        trees: &mut HashMap<Name, Tree>,
        asks: &mut Asks,
        cx: &mut Context,
    ) {
        let Some(reading) = &mut self.reading else { return };
        let is_covered = |node: &HostId| reading.scope.is_whole || reading.scope.nodes.contains(node);
        let found = Found {
            nodes,
            expected: nodes_of(&self.cell, cx.ledger).filter(is_covered).collect(),
            whole_cell: reading.scope.is_whole.then(|| self.cell.clone()),
            read_at: reading.read_at,
            sightings: &reading.sightings,
        };
        let (parts, overtaken) = found.into_updates(trees, cx.ledger, cx.planner.policy().packs_cells());
        reading.overtaken = overtaken;
        for updates in parts {
            reading.journalled.extend(updates.nodes.iter().map(|it| (it.host.clone(), it.node.clone())));
            reading.journalled.extend(updates.gone.iter().cloned());
            reading.unfolded_ops += 1;
            cx.journal.append(&Op::Mirror(Box::new(MirrorOp::Nodes(updates))), Waiter::Mirror(Some(id)));
        }
        self.finish_if_folded(id, asks, cx.ledger);
    }

    pub fn on_folded(&mut self, id: LaneId, verdict: Verdict, asks: &mut Asks, ledger: &Ledger) {
        let Some(reading) = &mut self.reading else { return };
        reading.unfolded_ops -= 1;
        if verdict == Verdict::Lost {
            let nodes = reading.journalled.iter().filter_map(|(host, node)| ledger.node(host, node));
            let is_overtaken = |&node: &HostId| {
                (reading.read_at + 1..ledger.position()).contains(&ledger.host(node).mirrored_at())
            };
            reading.overtaken.extend(nodes.filter(is_overtaken));
        }
        self.finish_if_folded(id, asks, ledger);
    }

    /// Those who wait are owed a reading that is no older than their wish, so what was passed over is read again.
    fn finish_if_folded(&mut self, id: LaneId, asks: &mut Asks, ledger: &Ledger) {
        let Some(reading) = self.reading.take_if(|reading| reading.unfolded_ops == 0) else { return };
        if reading.overtaken.is_empty() {
            return self.rounds.finish();
        }
        self.read(Scope { nodes: reading.overtaken, ..Scope::default() }, id, asks, ledger);
    }
}

impl Reading {
    /// Judges each claim, and adds to the scope the nodes that a server has left or reached.
    fn take_servers(&mut self, servers: &[Server], ledger: &Ledger) {
        let servers: HashMap<&str, &Server> = servers.iter().map(|server| (&*server.uuid, server)).collect();
        let claims: Vec<(HostId, Name)> =
            self.sightings.claims().map(|(host, id)| (host, id.clone())).collect();
        for (host, instance) in claims {
            let Some(guest) = self.sightings.standing(host, &instance, ledger) else { continue };
            let server = servers.get(plain_id(&instance)).copied();
            let sighting = sight(guest, server, &ledger.host(host).name, ledger);
            self.sightings.insert(host, guest, sighting);
            if sighting == Sighting::Pending || (sighting == Sighting::Counted && is_counted(guest)) {
                continue;
            }
            self.scope.nodes.insert(host);
            self.scope.nodes.extend(ledger.view().homes(plain_id(&instance)));
            if let Some(Server { host: Some(host), node: Some(node), deleted: false, .. }) = server {
                match ledger.node(host, node) {
                    Some(home) => drop(self.scope.nodes.insert(home)),
                    None => self.scope.is_whole = true,
                }
            }
        }
    }
}

fn sight(guest: &Guest, server: Option<&Server>, host: &str, ledger: &Ledger) -> Sighting {
    let rules = ledger.rules();
    match server {
        // Nova makes a new server's row only once it has a host.
        None if has_lapsed(guest, rules.settle_time, ledger) => Sighting::Ended,
        None => Sighting::Pending,
        Some(_) if has_lapsed(guest, rules.move_timeout, ledger) => Sighting::Ended,
        Some(server) if *server.uuid == *guest.id => server.after_boot(),
        Some(server) => server.after_move(host),
    }
}

fn has_lapsed(guest: &Guest, seconds: u32, ledger: &Ledger) -> bool {
    guest.claim.is_some_and(|claim| ledger.tick().saturating_sub(claim.made_at) > seconds)
}

pub fn nodes_of<'a>(cell: &'a str, ledger: &'a Ledger) -> impl Iterator<Item = HostId> + 'a {
    ledger
        .known_ids()
        .filter(move |&id| ledger.host(id).profile.mirrored.as_ref().is_some_and(|it| *it.cell == *cell))
}

pub fn claims_on(host: HostId, ledger: &Ledger) -> impl Iterator<Item = &Guest> {
    ledger.host(host).guests().iter().filter(|guest| guest.claim.is_some())
}

pub fn is_allocated(guest: &Guest, ledger: &Ledger) -> bool {
    guest.claim.and_then(|claim| ledger.outcome(claim.request)).is_some_and(|outcome| outcome.is_allocated)
}

/// Whether a claim takes nothing, because its node's figures count it.
pub fn is_counted(guest: &Guest) -> bool {
    guest.assignment.is_none() && guest.spec.as_ref().is_none_or(|spec| crate::model::is_default(&spec.size))
}
