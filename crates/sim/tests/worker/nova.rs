//! Workers that stand in for nova-scheduler, over a cloud whose answers the test can hold back.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use zonecast_core::ledger::Rules;
use zonecast_core::model::Role;
use zonecast_core::nova::{Ask, AskId, Settings};
use zonecast_core::worker::{Input, Worker};
use zonecast_sim::broker::{Broker, Lane, Mailbox, SessionId};
use zonecast_sim::nova::*;

const PLAIN: Spec = Spec { kind: Kind::Plain, memory_mb: 512, wants_fast: false, zone: None, group: None };
const APART: Spec = Spec { group: Some(Group::Apart), ..PLAIN };

struct Rig {
    broker: Broker,
    workers: Vec<(Worker, SessionId)>,
    cloud: Arc<Cloud>,
    services: Services,
    /// Says which asks of which worker get no answer for now.
    holds: fn(usize, &Ask) -> bool,
    held: Vec<(usize, AskId, Ask)>,
    now: Duration,
    calls: usize,
}

impl Rig {
    /// Each node has one device.
    fn new(workers: usize, memories_mb: &[i64]) -> Self {
        let node = |&memory_mb| Node { memory_mb, slots: Some([[0; 2], [0; 2], [1, 0]]), ..Node::default() };
        let nodes = memories_mb.iter().map(node).collect();
        let mut rig = Self {
            broker: Broker::new(64),
            workers: Vec::new(),
            cloud: Arc::new(Cloud { cells: 1, shares_conductor: true, nodes, ..Cloud::default() }),
            services: Services::default(),
            holds: |_, _| false,
            held: Vec::new(),
            now: Duration::ZERO,
            calls: 0,
        };
        rig.broker.declare(Mailbox::Reply { queue: REPLY_QUEUE.into() });
        for id in 1..=workers as u64 {
            let mut worker = new_worker(id, Rules::default(), Settings::default());
            worker.handle(Input::Connected, rig.now);
            rig.workers.push((worker, rig.broker.connect()));
        }
        rig.pass(5);
        rig
    }

    fn cloud(&mut self) -> &mut Cloud {
        Arc::make_mut(&mut self.cloud)
    }

    /// Returns whether anything happened.
    fn take_turn(&mut self, at: usize) -> bool {
        let ((worker, session), mut inputs) = (&mut self.workers[at], Vec::new());
        for (_, id, ask) in self.held.extract_if(.., |(of, _, ask)| *of == at && !(self.holds)(at, ask)) {
            let answer = self.services.answer(&ask, &mut self.cloud);
            inputs.extend(answer.map(|answer| Input::Answer { id, answer: Box::new(Ok(answer)) }));
        }
        for lane in Lane::ALL {
            inputs.extend(std::iter::from_fn(|| self.broker.next_input(*session, lane).unwrap()));
        }
        let had_input = !inputs.is_empty();
        for mut input in inputs {
            if let Input::Request(delivery) = &mut input {
                delivery.role = Role::Nova;
            }
            worker.handle(input, self.now);
        }
        let (commands, asks) = (worker.advance(self.now), worker.take_asks());
        let is_busy = had_input || !commands.is_empty() || !asks.is_empty();
        commands.into_iter().for_each(|command| self.broker.apply(*session, command).unwrap());
        self.held.extend(asks.into_iter().map(|(id, ask)| (at, id, ask)));
        is_busy
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds * 4 {
            while (0..self.workers.len()).filter(|&at| self.take_turn(at)).count() > 0 {}
            self.now += Duration::from_millis(250);
        }
    }

    fn reconnect(&mut self, at: usize) {
        let (worker, session) = &mut self.workers[at];
        self.broker.disconnect(std::mem::take(session));
        *session = self.broker.connect();
        worker.handle(Input::Disconnected, self.now);
        worker.handle(Input::Connected, self.now);
        self.held.retain(|(of, ..)| *of != at);
    }

    fn body(&mut self, call: Call) -> Bytes {
        self.calls += 1;
        select_destinations(&Call { id: self.calls, ..call }, &self.cloud)
    }

    /// Makes servers, and the call for them.
    fn boot(&mut self, spec: Spec, count: usize, target: Option<usize>) -> Bytes {
        let servers = (self.cloud.servers.len()..).take(count).collect();
        self.cloud().servers.extend(vec![Server { spec, ..Server::default() }; count]);
        self.body(Call { servers, spec, target, ..Call::default() })
    }

    fn send(&mut self, body: Bytes) {
        self.broker.cast(body);
        self.pass(1);
    }

    /// The hosts and the alternates that each new answer names, which are none for an exception.
    fn answers(&mut self) -> Vec<Vec<usize>> {
        let messages = self.broker.mailbox(&Mailbox::Reply { queue: REPLY_QUEUE.into() }).unwrap();
        let nodes = |(_, reply)| match reply {
            Reply::Hosts(hosts) => hosts.concat().into_iter().map(|(node, _)| node).collect(),
            Reply::Exception { .. } => Vec::new(),
        };
        messages.drain(..).filter_map(|message| read_reply(&message.body)).map(nodes).collect()
    }

    fn place(&mut self, spec: Spec, target: Option<usize>) -> Vec<Vec<usize>> {
        let body = self.boot(spec, 1, target);
        self.send(body);
        self.answers()
    }

    fn build(&mut self, server: usize, node: usize) {
        let cloud = self.cloud();
        let spec = cloud.servers[server].spec;
        cloud.servers[server].row = Some(Row { host: Some(node), vm_state: "active", ..Row::default() });
        cloud.nodes[node].saved.push(Guest { server, spec, numa_cell: 0 });
        cloud.hold(server, spec.shares_on(node));
        self.pass(5);
    }

    fn claims(&self) -> usize {
        let guests = self.workers[0].0.ledger().hosts().iter().flat_map(|host| host.guests());
        guests.filter(|guest| guest.claim.is_some()).count()
    }
}

#[test]
fn a_member_that_is_newer_than_a_call_still_counts_once_its_claim_has_ended() {
    let mut rig = Rig::new(1, &[4096]);
    let slow = rig.boot(APART, 1, None);
    assert_eq!(rig.place(APART, None), [[0]]);
    rig.build(1, 0);
    assert_eq!(rig.claims(), 0);
    rig.send(slow);
    assert_eq!(rig.answers(), [[0; 0]]);
}

#[test]
fn a_slow_copy_of_a_call_refuses_nothing_that_another_has_placed() {
    let mut rig = Rig::new(2, &[512]);
    rig.holds = |worker, ask| worker == 1 && matches!(ask, Ask::Candidates { .. });
    let body = rig.boot(PLAIN, 1, None);
    rig.broker.cast(body.clone());
    rig.send(body);
    assert_eq!(rig.answers(), [[0]]);
    rig.build(0, 0);
    assert_eq!((rig.claims(), rig.broker.unfinished()), (0, 1));
    rig.holds = |_, _| false;
    rig.pass(2);
    assert_eq!((rig.answers().len(), rig.broker.unfinished()), (0, 0));
}

#[test]
fn a_copy_that_takes_over_just_too_late_withdraws_nothing() {
    let mut rig = Rig::new(2, &[512]);
    rig.holds = |_, ask| matches!(ask, Ask::Allocate(_) | Ask::IsAbandoned(_));
    let body = rig.boot(PLAIN, 1, None);
    rig.send(body.clone());
    rig.send(body);
    rig.reconnect(1);
    rig.pass(1);
    assert!(matches!(rig.held[..], [(0, _, Ask::Allocate(_)), (0, _, Ask::IsAbandoned(_))]));
    rig.holds = |_, _| false;
    rig.pass(1);
    assert_eq!((rig.answers(), rig.claims()), (vec![vec![0], vec![0]], 1));
}

/// Has a call redelivered while it waits for such an ask, once these of its servers are abandoned.
fn redeliver(count: usize, holds: fn(usize, &Ask) -> bool, abandoned: &[usize]) -> Rig {
    let mut rig = Rig::new(1, &[4096]);
    rig.holds = holds;
    let body = rig.boot(PLAIN, count, None);
    rig.send(body);
    assert!(!rig.held.is_empty());
    abandoned.iter().for_each(|&server| rig.cloud().servers[server].is_abandoned = true);
    rig.reconnect(0);
    rig.holds = |_, _| false;
    rig.pass(3);
    rig
}

#[test]
fn a_redelivered_batch_is_served_unless_all_its_servers_are_abandoned() {
    let holds = |_, ask: &Ask| matches!(ask, Ask::Allocate(_));
    assert_eq!(redeliver(2, holds, &[0]).answers(), [[0, 0]]);
    assert_eq!(redeliver(2, holds, &[0, 1]).answers(), [[0; 0]]);
}

#[test]
fn nothing_is_allocated_for_a_server_that_was_buried_before_its_call_had_a_claim() {
    let mut rig = redeliver(1, |_, ask| matches!(ask, Ask::Candidates { .. }), &[0]);
    assert_eq!((rig.answers(), rig.cloud.consumers.len()), (vec![vec![]], 0));
}

#[test]
fn redelivered_calls_do_not_wait_for_a_conductor_whose_threads_they_hold() {
    let mut rig = Rig::new(1, &[4096]);
    rig.holds = |_, ask| matches!(ask, Ask::Allocate(_) | Ask::IsAbandoned(_));
    for _ in 0..8 {
        assert!(rig.place(PLAIN, None).is_empty());
    }
    rig.reconnect(0);
    rig.holds = |_, ask| matches!(ask, Ask::IsAbandoned(_));
    rig.pass(15);
    assert_eq!((rig.held.len(), rig.answers()), (8, vec![vec![0]; 8]));
    rig.holds = |_, _| false;
    rig.pass(1);
}

#[test]
fn a_moves_device_stays_claimed_until_its_destination_has_saved_its_figures() {
    let (mut rig, spec) = (Rig::new(1, &[4096, 4096]), Spec { kind: Kind::Device, ..PLAIN });
    assert_eq!(rig.place(spec, Some(0)), [[0]]);
    rig.build(0, 0);
    rig.cloud().row(0).task = Some("rebuilding");
    let operation = Operation::Evacuate;
    let body = rig.body(Call { operation, servers: vec![0], spec, source: Some(0), ..Call::default() });
    rig.send(body);
    assert_eq!(rig.answers(), [[1]]);
    rig.cloud().row(0).has_migration_context = true;
    rig.pass(5);
    assert!(rig.place(spec, None).is_empty(), "it waits to see whether the figures count the move");

    rig.cloud().nodes[1].saved.push(Guest { server: 0, spec, numa_cell: 0 });
    rig.cloud().row(0).task = Some("rebuild_spawning");
    rig.pass(1);
    assert_eq!(rig.answers(), [[0; 0]]);
}

#[test]
fn a_claim_whose_server_has_gone_to_an_alternate_causes_no_refusal() {
    let mut rig = Rig::new(1, &[4096, 4096]);
    assert_eq!(rig.place(APART, Some(0)), [[0]]);
    rig.cloud().servers[0].row =
        Some(Row { vm_state: "building", task: Some("scheduling"), ..Row::default() });
    rig.cloud().hold(0, APART.shares_on(1));
    rig.pass(5);
    assert_eq!(rig.claims(), 1);
    assert_eq!(rig.place(APART, Some(0)), [[0]]);
}

#[test]
fn a_claim_opens_no_second_host_to_an_affinity_group_that_has_one() {
    let (mut rig, spec) = (Rig::new(1, &[4096, 4096]), Spec { group: Some(Group::Together), ..PLAIN });
    assert_eq!(rig.place(spec, Some(0)), [[0]]);
    // Another scheduler has put this member elsewhere.
    rig.boot(spec, 1, None);
    rig.build(1, 1);
    assert_eq!(rig.claims(), 1);
    assert_eq!(rig.place(spec, None), [[1]]);
}

#[test]
fn a_call_on_trial_that_waits_for_a_service_holds_up_no_other() {
    let mut rig = Rig::new(1, &[4096]);
    rig.holds = |_, ask| matches!(ask, Ask::Allocate(_) | Ask::IsAbandoned(_));
    assert!(rig.place(PLAIN, None).is_empty());
    for _ in 0..2 {
        rig.reconnect(0);
        rig.pass(1);
    }
    rig.holds = |_, ask| matches!(ask, Ask::IsAbandoned(_));
    assert!(rig.place(PLAIN, None).is_empty(), "the first is on trial");
    rig.pass(3);
    assert_eq!((rig.held.len(), rig.answers()), (1, vec![vec![0]]));
}

#[test]
fn a_claim_causes_no_refusal_once_an_alternate_lists_its_server() {
    let mut rig = Rig::new(1, &[4096, 4096]);
    assert_eq!(rig.place(APART, Some(0)), [[0]]);
    rig.cloud().servers[0].row = Some(Row { host: Some(1), vm_state: "building", ..Row::default() });
    rig.cloud().hold(0, APART.shares_on(1));
    rig.pass(15);
    assert_eq!(rig.claims(), 1);
    assert_eq!(rig.place(APART, None), [[0]]);
}

#[test]
fn a_claim_stands_while_its_node_cannot_be_read() {
    let (mut rig, spec) = (Rig::new(1, &[4096]), Spec { kind: Kind::Device, ..PLAIN });
    let body = rig.boot(spec, 1, None);
    rig.holds = |_, ask| matches!(ask, Ask::Servers { .. });
    rig.send(body);
    assert_eq!(rig.answers(), [[0]]);
    // It is built, and a resize has given its allocations to the migration.
    rig.build(0, 0);
    rig.cloud().consumers.clear();
    for _ in 0..8 {
        let body = rig.boot(spec, 1, None);
        rig.broker.cast(body);
    }
    rig.pass(20);
    let answers = rig.answers();
    assert!(!answers.is_empty() && answers.iter().all(Vec::is_empty), "{answers:?}");
}

#[test]
fn a_batch_that_founds_an_affinity_group_takes_a_host_that_fits_it_whole() {
    let mut rig = Rig::new(1, &[8192, 2048]);
    // The first server prefers the node with more memory, which has huge pages for only one.
    rig.cloud().nodes[0].slots = Some([[0; 2], [1, 0], [0; 2]]);
    rig.cloud().nodes[1].slots = Some([[0; 2], [1, 1], [0; 2]]);
    assert_eq!(rig.place(PLAIN, None), [[0, 1]]);
    let body = rig.boot(Spec { kind: Kind::Paged, group: Some(Group::Together), ..PLAIN }, 2, None);
    rig.send(body);
    assert_eq!(rig.answers(), [[1, 1]]);
}

#[test]
fn a_boot_that_is_taken_over_empties_no_allocation_unless_it_needs_the_room() {
    for (memory_mb, is_emptied) in [(4096, false), (512, true)] {
        let mut rig = Rig::new(1, &[memory_mb]);
        rig.holds = |_, ask| matches!(ask, Ask::Allocate(_));
        assert!(rig.place(PLAIN, None).is_empty());
        rig.cloud().hold(0, PLAIN.shares_on(0));
        rig.reconnect(0);
        rig.holds =
            |_, ask| matches!(ask, Ask::Allocate(all) if all.values().any(|it| it.allocations.is_empty()));
        rig.pass(2);
        assert_eq!(!rig.held.is_empty(), is_emptied);
        rig.holds = |_, _| false;
        rig.pass(2);
        assert_eq!((rig.answers(), rig.cloud.held(0)), (vec![vec![0]], PLAIN.shares_on(0)));
    }
}

#[test]
fn a_move_keeps_nothing_of_a_write_that_lands_after_it_was_taken_over() {
    let mut rig = Rig::new(1, &[4096; 3]);
    assert_eq!(rig.place(PLAIN, Some(0)), [[0]]);
    rig.build(0, 0);
    rig.cloud().consumers.clear();
    rig.cloud().row(0).task = Some("migrating");
    rig.cloud().nodes[2].is_disabled = true;
    rig.holds = |_, ask| matches!(ask, Ask::Allocate(_));
    let operation = Operation::LiveMigrate;
    let body =
        rig.body(Call { operation, servers: vec![0], spec: PLAIN, source: Some(0), ..Call::default() });
    rig.send(body);
    let (_, _, late) = rig.held.pop().unwrap();
    (rig.cloud().nodes[1].is_disabled, rig.cloud().nodes[2].is_disabled) = (true, false);
    rig.reconnect(0);
    rig.pass(2);
    rig.services.answer(&late, &mut rig.cloud);
    assert_eq!(rig.cloud.held(0), PLAIN.shares_on(1));
    rig.holds = |_, _| false;
    rig.pass(1);
    assert_eq!((rig.answers(), rig.cloud.held(0)), (vec![vec![2]], PLAIN.shares_on(2)));
}

#[test]
fn no_call_is_refused_from_the_mirror_of_a_cell_that_it_has_nothing_of() {
    let mut rig = Rig::new(1, &[]);
    rig.holds = |_, ask| matches!(ask, Ask::Nodes { .. });
    rig.cloud().nodes.push(Node { memory_mb: 4096, ..Node::default() });
    for _ in 0..8 {
        assert!(rig.place(PLAIN, None).is_empty());
    }
    rig.pass(15);
    assert!(rig.answers().is_empty());
    rig.holds = |_, _| false;
    rig.pass(3);
    assert_eq!(rig.answers(), vec![vec![0]; 8]);
}

#[test]
fn a_copy_whose_write_lands_after_anothers_refusal_gives_it_back() {
    let mut rig = Rig::new(2, &[4096]);
    rig.holds = |_, ask| matches!(ask, Ask::Allocate(_));
    let body = rig.boot(PLAIN, 1, None);
    rig.send(body.clone());
    rig.send(body);
    rig.cloud().nodes[0].is_disabled = true;
    rig.reconnect(1);
    rig.pass(2);
    assert_eq!((rig.answers(), rig.held.len()), (vec![vec![]], 1));
    rig.holds = |_, _| false;
    rig.pass(1);
    assert_eq!((rig.answers(), rig.cloud.consumers.len()), (vec![vec![]], 0));
}

#[test]
fn the_nodes_of_a_deleted_cell_leave_the_mirror() {
    let mut rig = Rig::new(1, &[4096, 4096]);
    let known = |rig: &Rig| rig.workers[0].0.ledger().known_ids().count();
    rig.cloud().nodes.push(Node { cell: 1, memory_mb: 4096, ..Node::default() });
    rig.cloud().cells = 2;
    rig.pass(80);
    assert_eq!(known(&rig), 3);
    rig.cloud().cells = 1;
    rig.pass(200);
    assert_eq!(known(&rig), 2);
}

#[test]
fn a_worker_that_reconnects_while_its_calls_starve_the_conductor_serves_them() {
    let mut rig = Rig::new(1, &[65_000]);
    rig.holds = |_, ask| matches!(ask, Ask::Catalog | Ask::Nodes { .. } | Ask::Servers { .. });
    rig.reconnect(0);
    for _ in 0..8 {
        assert!(rig.place(PLAIN, None).is_empty());
    }
    rig.pass(45);
    assert!(rig.answers().contains(&vec![0]));
}
