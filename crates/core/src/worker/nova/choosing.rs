//! The stages of a call that choose its hosts: prepare, guess and check, or ask for every candidate; then plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::mirror::Ticket;
use super::refusing::Doubts;
use super::selecting::{RETRY_AFTER, Selecting, Stage, Step};
use crate::ledger::{ClaimRef, Host, HostId, Ledger};
use crate::model::{ApiError, ErrorClass, GroupPolicy, Mirrored, Name, Narrowing, Offered, Request};
use crate::nova::{Ask, Candidates, Demand, Network, move_id};
use crate::plan::{Plan, Purpose};
use crate::worker::job::Next;

/// Each host of a guess is checked by itself, so a larger batch asks for every candidate at once.
const MAX_SERVERS_GUESSED: usize = 8;

/// Each costs a plan.
const MAX_HOSTS_TRIED_TOGETHER: usize = 16;

pub const BRIEFLY: Duration = Duration::from_millis(100);

/// A plan from the mirror, which the planner holds while its hosts are checked.
pub struct Guess {
    demand: Demand,
    pub plan: Plan,
    /// The uuids of its hosts and their alternates.
    shortlist: Vec<Name>,
    alternates: usize,
}

/// What Placement offers for a demand.
pub struct Offers {
    pub demand: Demand,
    pub candidates: Candidates,
    offered: Arc<Offered>,
    /// Present if Placement was asked only about the hosts of a guess.
    pub guessed: Option<Guessed>,
}

#[derive(Clone, Copy)]
pub struct Guessed {
    alternates: usize,
    /// Placement offers all of its hosts.
    was_right: bool,
}

/// A plan, with the request that it was made for.
pub struct Choice {
    pub request: Request,
    pub plan: Plan,
    /// For each pick, best first.
    pub alternates: Vec<Vec<HostId>>,
}

pub fn mirrored(host: &Host) -> Option<&Mirrored> {
    host.profile.mirrored.as_deref()
}

/// The lowest version of any compute service.
pub fn oldest_service(ledger: &Ledger) -> u32 {
    ledger.hosts().iter().filter_map(|host| mirrored(host)?.service_version).min().unwrap_or(0)
}

impl Offers {
    fn new(demand: Demand, candidates: Candidates, count: usize, guessed: Option<Guessed>) -> Box<Self> {
        Box::new(Self { demand, offered: Arc::new(candidates.offered(count)), candidates, guessed })
    }

    pub fn nodes<'a>(&'a self, ledger: &'a Ledger) -> impl Iterator<Item = HostId> + 'a {
        let is_offered = |node: &Mirrored| {
            self.candidates.has(&node.uuid) && self.demand.narrowing.cells.contains(&node.cell)
        };
        ledger.known_ids().filter(move |&id| mirrored(ledger.host(id)).is_some_and(is_offered))
    }
}

impl Step<'_, '_> {
    fn is_small_cloud(&self) -> bool {
        self.cx.ledger.host_count() <= self.settings.read_whole_up_to
    }

    fn may_guess(&self) -> bool {
        self.selecting.guesses < Selecting::MAX_GUESSES
            && !self.is_small_cloud()
            && !self.call.has_target()
            && self.call.request.instances.len() <= MAX_SERVERS_GUESSED
    }

    /// A guess trusts the casts to tell of changed aggregates. What may end in a refusal does not.
    pub fn prepare(&mut self) -> Next {
        if !self.may_guess() {
            self.mirror.catalog.invalidate();
        }
        let round = self.mirror.catalog.needed(self.cx);
        self.await_readings(vec![Ticket::Catalog(round)]);
        self.then(Stage::ReadingCatalog)
    }

    fn stop_guessing(&mut self) -> Next {
        self.selecting.guesses = Selecting::MAX_GUESSES;
        self.prepare()
    }

    pub fn ask_networks(&mut self) -> Next {
        let with_segments = self.settings.query_placement_for_routed_network_aggregates;
        let matters = |network: &&Network| with_segments || matches!(network, Network::Port(_));
        let networks: Vec<Network> = self.call.networks.iter().filter(matters).cloned().collect();
        if networks.is_empty() || self.call.is_rebuild || self.selecting.networks.is_some() {
            return self.read_named();
        }
        self.ask(Ask::Networks { networks, with_segments });
        self.then(Stage::AskingNetworks)
    }

    /// Reads the nodes that are known to be out of date, and that a check of the winner would not reach.
    pub fn read_named(&mut self) -> Next {
        let ledger = self.cx.ledger;
        let mut nodes = self.target_nodes();
        nodes.extend(self.mirror.nodes_of_deleted(self.cx));
        if let Some(group) = &self.call.request.group {
            let peers = ledger.view().peers(group);
            let is_unconfirmed = |&id: &HostId| !self.call.group_hosts.contains(&ledger.host(id).name);
            nodes.extend(peers.hosts().filter(is_unconfirmed));
            let of_conductor =
                self.call.group_hosts.iter().filter_map(|host| ledger.hosts_named(host).first());
            nodes.extend(of_conductor.filter(|&&id| peers.on(id) == 0));
        }
        let is_unknown = |host: &Name| ledger.hosts_named(host).is_empty();
        let cells = match self.call.group_hosts.iter().any(is_unknown) {
            true => self.mirror.cells().collect(),
            false => self.mirror.unread_cells(ledger),
        };
        let tickets = [self.mirror.read_nodes(nodes, ledger), self.mirror.read_cells(cells)].concat();
        self.await_readings(tickets);
        self.then(Stage::ReadingNamed { has_read_all: false })
    }

    fn target_nodes(&self) -> Vec<HostId> {
        if !self.call.has_target() {
            return Vec::new();
        }
        let ((host, node), ledger) = (self.call.target(), self.cx.ledger);
        let is_it = |it: &Host| {
            mirrored(it).is_some()
                && host.is_none_or(|name| name.eq_ignore_ascii_case(&it.name))
                && node.is_none_or(|name| name == it.node_name())
        };
        ledger.known_ids().filter(|&id| is_it(ledger.host(id))).collect()
    }

    pub fn choose(&mut self, has_read_all: bool) -> Next {
        if self.is_overtaken() {
            return self.arrive();
        }
        let (ledger, targets) = (self.cx.ledger, self.target_nodes());
        if self.call.has_target() && targets.is_empty() {
            return self.find_target(has_read_all);
        }
        let networks = self.selecting.networks.clone().unwrap_or_default();
        let mut demand =
            match Demand::new(self.call, &networks, &self.catalog(), oldest_service(ledger), self.settings) {
                Ok(demand) => demand,
                Err(_) if self.may_guess() => return self.stop_guessing(),
                Err(error) => return self.withdraw(Some(error)),
            };
        if self.call.is_rebuild {
            return self.check_rebuild(&demand);
        }
        if let [only] = targets[..]
            && let Some(node) = mirrored(ledger.host(only))
        {
            demand.query = Arc::new(demand.query.within(&node.uuid));
        }
        if let Some(next) = self.end_earlier_claims() {
            return self.after(next, Stage::ReadingNamed { has_read_all });
        }
        if self.may_guess() { self.guess(demand) } else { self.ask_for_all(Box::new(demand)) }
    }

    fn find_target(&mut self, has_read_all: bool) -> Next {
        let outage = self.unreachable().first().map(|&(_, outage)| outage);
        match outage {
            None if has_read_all => {
                let (host, node) = self.call.target();
                let [host, node] = [host, node].map(|name| name.map_or("None", |name| name));
                let reason = format!("No such host - host: {host} node: {node} ");
                return self.withdraw(Some(ApiError::new(ErrorClass::NoValidHost, reason)));
            }
            Some(outage) if self.is_out_of_patience() => return self.fail(outage),
            Some(_) if has_read_all => self.pause(RETRY_AFTER),
            _ => {}
        }
        let tickets = self.mirror.read_cells(self.mirror.cells().collect::<Vec<_>>());
        self.await_readings(tickets);
        self.then(Stage::ReadingNamed { has_read_all: true })
    }

    /// Nova asks again for a server only once it has given up the host that it was last told.
    fn end_earlier_claims(&mut self) -> Option<Next> {
        let ledger = self.cx.ledger;
        let (request, servers) = (self.job.message.key, &self.call.request.instances);
        let mut ids: Vec<Name> = servers.iter().map(move_id).collect();
        // The claim of a boot stands for a server that moves, until its host's list does.
        if !self.call.is_move() {
            ids.extend(servers.iter().cloned());
        }
        let mut claims = Vec::new();
        for instance in &ids {
            let all =
                ledger.view().homes(instance).filter_map(|host| ledger.host(host).guest(instance)?.claim);
            let of_others = all.filter(|claim| claim.request != request);
            claims.extend(
                of_others
                    .map(|claim| ClaimRef { instance: instance.clone(), position: Some(claim.position) }),
            );
        }
        (!claims.is_empty()).then(|| Next::Append(self.withdrawal(claims)))
    }

    /// The request for the planner.
    pub fn request(&self, demand: &Demand, offered: Option<&Arc<Offered>>, skips_capacity: bool) -> Request {
        let view = self.cx.ledger.view();
        let claim_id = |id: &Name| match self.call.is_move() || view.homes(id).next().is_some() {
            true => move_id(id),
            false => id.clone(),
        };
        let unreachable_cells = self.unreachable().iter().map(|(cell, _)| cell.clone()).collect();
        let narrowing = Narrowing {
            unreachable_cells,
            offered: offered.cloned(),
            skips_capacity,
            ..demand.narrowing.clone()
        };
        let mut request = self.call.request.clone();
        request.instances = request.instances.iter().map(claim_id).collect();
        request.ignore_hosts.extend(self.hosts_to_keep_from());
        request.ignore_hosts.extend(self.hosts_astray());
        (request.size, request.narrowing) = (demand.size.clone(), Some(Arc::new(narrowing)));
        request
    }

    /// The filters keep instances apart by node, and Nova's by host. These are the hosts of several nodes where
    /// that makes a difference.
    fn hosts_to_keep_from(&self) -> Vec<Name> {
        let (request, ledger) = (&self.call.request, self.cx.ledger);
        let pipeline = self.cx.planner.policy().pipeline(&request.topic);
        let mut members: BTreeMap<&Name, u32> = BTreeMap::new();
        if let Some(group) =
            request.group.as_ref().filter(|_| pipeline.lists("ServerGroupAntiAffinityFilter"))
            && let Some(GroupPolicy::AntiAffinity { max_server_per_host }) = group.policy
        {
            for (node, count) in ledger.view().peers(group).counts() {
                *members.entry(&ledger.host(node).name).or_default() += count as u32;
            }
            let has_own = |host: &str| request.instances.iter().any(|id| ledger.guest_on(id, host).is_some());
            members.retain(|host, count| *count >= max_server_per_host && !has_own(host));
        }
        let named = request.apart_from().iter().filter(|_| pipeline.lists("DifferentHostFilter"));
        let of_named = named.flat_map(|id| ledger.view().homes(id)).map(|node| &ledger.host(node).name);
        let is_split = |host: &&Name| ledger.hosts_named(host).len() > 1 && !request.is_forced();
        members.into_keys().chain(of_named).filter(is_split).cloned().collect()
    }

    /// An affinity group may be split, by an alternate or by another scheduler. While it has members where the
    /// conductor saw them, Nova allows no other host.
    fn hosts_astray(&self) -> Vec<Name> {
        let (request, ledger) = (&self.call.request, self.cx.ledger);
        let is_filtered =
            self.cx.planner.policy().pipeline(&request.topic).lists("ServerGroupAffinityFilter");
        let Some(group) = request.group.as_ref().filter(|it| it.policy == Some(GroupPolicy::Affinity)) else {
            return Vec::new();
        };
        let peers = ledger.view().peers(group);
        let hosts = peers.hosts().map(|node| ledger.host(node).name.clone());
        let (seen, unseen): (Vec<Name>, _) = hosts.partition(|host| self.call.group_hosts.contains(host));
        if is_filtered && !request.is_forced() && !seen.is_empty() { unseen } else { Vec::new() }
    }

    fn plan(&mut self, request: Request) -> Choice {
        let plan = self.cx.planner.plan(self.cx.ledger, &request, Purpose::Advice, None);
        let alternates = if plan.shortfall.is_none() { self.alternates(&request, &plan) } else { Vec::new() };
        Choice { request, plan, alternates }
    }

    /// As in Nova, a lone server's are the next best as things were, and a batch's as it leaves them.
    fn alternates(&mut self, request: &Request, plan: &Plan) -> Vec<Vec<HostId>> {
        let count = self.cx.planner.policy().max_attempts.saturating_sub(1) as usize;
        if !self.call.returns_alternates || count == 0 {
            return vec![Vec::new(); plan.picks.len()];
        }
        let is_batch = plan.picks.len() > 1;
        if is_batch {
            self.cx.planner.hold(self.cx.ledger, plan);
        }
        let ranked = self.cx.view().candidates(request);
        if is_batch {
            self.cx.planner.release(plan);
        }
        let cell_of = |host| mirrored(self.cx.ledger.host(host)).map(|node| &node.cell);
        let chosen: HashSet<HostId> = plan.picks.iter().map(|pick| pick.host).collect();
        let mut by_cell: BTreeMap<_, Vec<HostId>> = BTreeMap::new();
        for host in ranked.iter().map(|candidate| candidate.host).filter(|host| !chosen.contains(host)) {
            let best = by_cell.entry(cell_of(host)).or_default();
            best.extend((best.len() < count).then_some(host));
        }
        plan.picks.iter().map(|pick| by_cell.get(&cell_of(pick.host)).cloned().unwrap_or_default()).collect()
    }

    /// Whether another job of this worker's is planning one of these servers, or has claimed it since.
    fn is_being_placed(&self, request: &Request) -> bool {
        request.instances.iter().any(|id| self.cx.view().is_placed(id))
    }

    fn wait_for_other_copy(&mut self) -> Next {
        self.pause(BRIEFLY);
        self.then(Stage::Arrived)
    }

    fn guess(&mut self, demand: Demand) -> Next {
        self.selecting.guesses += 1;
        let request = self.request(&demand, None, false);
        if self.is_being_placed(&request) {
            return self.wait_for_other_copy();
        }
        let Choice { plan, alternates, .. } = self.plan(request);
        if plan.shortfall.is_some() {
            return self.stop_guessing();
        }
        let ledger = self.cx.ledger;
        let nodes: BTreeSet<HostId> =
            plan.picks.iter().map(|pick| pick.host).chain(alternates.concat()).collect();
        let shortlist: Vec<Name> =
            nodes.iter().filter_map(|&id| Some(mirrored(ledger.host(id))?.uuid.clone())).collect();
        self.cx.planner.hold(self.cx.ledger, &plan);
        self.ask(Ask::Candidates { query: demand.query.clone(), only: Some(shortlist.clone()) });
        let tickets = self.mirror.read_nodes(nodes, ledger);
        self.await_readings(tickets);
        self.then(Stage::Checking(Box::new(Guess {
            demand,
            plan,
            shortlist,
            alternates: alternates.concat().len(),
        })))
    }

    /// Plans again among the hosts of a guess, now that Placement and their rows have been read.
    pub fn confirm(&mut self, guess: Guess, mut candidates: Candidates) -> Next {
        self.cx.planner.release(&guess.plan);
        self.mirror.take_trees(&mut candidates);
        let was_right = guess.shortlist.iter().all(|uuid| candidates.has(uuid));
        let guessed = Some(Guessed { alternates: guess.alternates, was_right });
        let offers = Offers::new(guess.demand, candidates, self.call.request.instances.len(), guessed);
        self.plan_among(offers, Doubts::default())
    }

    pub fn ask_for_all(&mut self, demand: Box<Demand>) -> Next {
        if !self.may_ask_for_all && !self.call.has_target() {
            self.pause(BRIEFLY);
            return self.then(Stage::Queued(demand));
        }
        self.ask(Ask::Candidates { query: demand.query.clone(), only: None });
        self.then(Stage::Asking(demand))
    }

    pub fn read_offered(&mut self, demand: Demand, mut candidates: Candidates) -> Next {
        self.mirror.take_trees(&mut candidates);
        let ledger = self.cx.ledger;
        let known: HashSet<&str> =
            ledger.hosts().iter().filter_map(|host| Some(&*mirrored(host)?.uuid)).collect();
        let reads_all = self.is_small_cloud() || candidates.has_strangers(|uuid| known.contains(uuid));
        let offers = Offers::new(demand, candidates, self.call.request.instances.len(), None);
        let tickets = match reads_all {
            true => self.mirror.read_cells(offers.demand.narrowing.cells.iter().cloned()),
            false => self.mirror.read_nodes(offers.nodes(ledger), ledger),
        };
        self.await_readings(tickets);
        self.then(Stage::Planning(offers, Doubts::default()))
    }

    pub fn plan_among(&mut self, offers: Box<Offers>, doubts: Doubts) -> Next {
        let request = self.request(&offers.demand, Some(&offers.offered), false);
        if self.is_being_placed(&request) {
            return self.wait_for_other_copy();
        }
        let mut choice = self.plan(request);
        if let Some(Guessed { alternates, was_right }) = offers.guessed {
            let is_last = was_right && self.selecting.guesses == Selecting::MAX_GUESSES;
            if choice.plan.shortfall.is_none() && (choice.alternates.concat().len() >= alternates || is_last)
            {
                return self.claim(choice, offers);
            }
            // Its rows are right now, but the mirror cannot learn why Placement has left a node out.
            return if was_right { self.prepare() } else { self.stop_guessing() };
        }
        // The ledger's room counts the claims that Placement has yet to see. But it is only an estimate.
        if choice.plan.shortfall.is_some() {
            choice = self.plan(self.request(&offers.demand, Some(&offers.offered), true));
        }
        if choice.plan.shortfall.is_some() {
            choice = self.plan_together(&choice.request, &offers).unwrap_or(choice);
        }
        match choice.plan.shortfall.is_some() {
            true => self.doubt_refusal(choice, offers, doubts),
            false => self.claim(choice, offers),
        }
    }

    /// A batch that founds an affinity group follows its first server, whose best host may be too small for all.
    fn plan_together(&mut self, request: &Request, offers: &Offers) -> Option<Choice> {
        let (ledger, count) = (self.cx.ledger, request.instances.len());
        request.group.as_ref().filter(|group| count > 1 && group.policy == Some(GroupPolicy::Affinity))?;
        let ranked = self.cx.view().candidates(request);
        let roots = ranked.iter().filter_map(|candidate| Some(&mirrored(ledger.host(candidate.host))?.uuid));
        let roomy = roots.filter(|root| offers.offered.get(*root).is_some_and(|&room| room >= count));
        roomy.take(MAX_HOSTS_TRIED_TOGETHER).find_map(|root| {
            let only = Arc::new(Offered::from_iter([(root.clone(), count)]));
            let choice = self.plan(self.request(&offers.demand, Some(&only), true));
            choice.plan.shortfall.is_none().then_some(choice)
        })
    }

    /// A rebuild claims nothing, so it needs no place in the journal.
    fn check_rebuild(&mut self, demand: &Demand) -> Next {
        if let Some(&(_, outage)) = self.unreachable().first() {
            if self.is_out_of_patience() {
                return self.fail(outage);
            }
            self.pause(RETRY_AFTER);
            return self.read_named();
        }
        let choice = self.plan(self.request(demand, None, true));
        match choice.plan.shortfall.clone() {
            _ if self.settings.is_shadow => Next::Reply(Vec::new()),
            Some(error) => self.withdraw(Some(error)),
            None => self.reply(&self.selections(&choice, None)),
        }
    }
}
