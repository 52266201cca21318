use std::collections::{HashMap, VecDeque};

use super::*;
use crate::ledger::Restorer;
use crate::model::GroupPolicy;
use crate::solve::Steps;

const NO_CAP: usize = usize::MAX;

fn guest(id: &str, gb: i64) -> Value {
    json!({"uuid": id, "memory_mb": gb * 1024})
}

fn host(gb: i64, guests: &[Value]) -> Value {
    let used_mb: i64 = guests.iter().filter_map(|guest| guest["memory_mb"].as_i64()).sum();
    json!({"memory_mb": gb * 1024, "memory_mb_used": used_mb, "instances": guests})
}

/// By way of host snapshots, as the command gets it. `edit` changes that of the first host.
fn copy(settings: Value, hosts: &[Value], edit: &Value) -> Sandbox {
    let (zone, mut ledger, mut restorer) = (fleet(settings, hosts), Ledger::default(), Restorer::default());
    for at in 0..hosts.len() {
        let host_snapshot = json!(zone.view().host_snapshot(HostId::from_index(at)));
        let host_snapshot = if at == 0 { patched(host_snapshot, edit) } else { host_snapshot };
        restorer.restore(serde_json::from_value(host_snapshot).unwrap(), &mut ledger).unwrap();
    }
    Sandbox::rehearsal(ledger, zone.planner.policy)
}

fn zone(hosts: &[Value]) -> Sandbox {
    copy(json!({}), hosts, &json!({}))
}

fn room(zone: &mut Sandbox, count: usize, gb: i64) -> Proposal {
    let aim = Aim::Room { request: &instances(1, gb * 1024), count };
    zone.rebalance(aim, NO_CAP, &Steps::new(u64::MAX)).unwrap()
}

fn empty(zone: &mut Sandbox, most_moves: usize) -> Proposal {
    zone.rebalance(Aim::Empty, most_moves, &Steps::new(u64::MAX)).unwrap()
}

#[track_caller]
fn proved_moves(proposal: &Proposal) -> Vec<String> {
    assert!(proposal.is_proved_best() && proposal.is_proved_fewest(), "{proposal:?}");
    proposal.moves.iter().map(|step| format!("{} to {}", step.instance, step.destination)).collect()
}

#[test]
fn room_is_made_by_the_smallest_guest_that_will_do_and_the_copy_stays_as_it_was() {
    let mut zone =
        zone(&[host(8, &[guest("a", 1), guest("b", 2), guest("c", 3)]), host(8, &[guest("d", 5)])]);
    assert!(proved_moves(&room(&mut zone, 1, 3)).is_empty());
    let proposal = room(&mut zone, 1, 4);
    assert_eq!((proved_moves(&proposal), &proposal.hosts), (vec!["b to h2".into()], &vec!["h1".into()]));
    assert_eq!(room(&mut zone, 1, 4), proposal);
    assert_eq!(room(&mut zone, 1, 6).after_at_most, 0);
}

#[test]
fn one_move_makes_room_for_another() {
    let hosts = [host(8, &[guest("a", 4)]), host(5, &[guest("b", 3)]), host(3, &[])];
    assert_eq!(proved_moves(&room(&mut zone(&hosts), 1, 8)), ["b to h3", "a to h2"]);
}

#[test]
fn a_guest_counts_at_both_ends_so_two_cannot_simply_change_places() {
    let full = [host(8, &[guest("a", 5)]), host(5, &[guest("b", 4)])];
    assert!(proved_moves(&room(&mut zone(&full), 1, 4)).is_empty());
}

#[test]
fn what_cannot_move_is_left_alone() {
    let with = |change| host(8, &[patched(guest("a", 2), &change)]);
    let instance_set =
        |claim_state, spec| json!({"guests": [{"ids": ["a"], "tenure": claim_state, "details": spec}]});
    let (plain, size) = (with(json!({})), json!({"memory_mb": 2048, "vcpus": 0, "disk_gb": 0}));
    let affinity = json!({"groups": {"g": GroupPolicy::Affinity}});
    let leased = |is_last: bool| {
        let booking = json!({"reserved": size, "has_only_current_runs": is_last});
        patched(instance_set("confirmed", json!({"size": size, "lease_id": "l"})), &booking)
    };
    let cases = [
        ("nothing is in the way", plain.clone(), json!({}), 1),
        ("a disabled host", plain.clone(), json!({"disabled_for": ""}), 1),
        ("a silent host", plain.clone(), json!({"silent": true}), 0),
        ("a host that is down", plain.clone(), json!({"closed": true}), 0),
        ("building", with(json!({"state": "building"})), json!({}), 0),
        ("not listed yet", plain.clone(), instance_set("scheduled", json!({"size": size})), 0),
        ("a lease's", plain.clone(), leased(true), 1),
        ("a lease's, before a later booking", plain.clone(), leased(false), 0),
        ("alone in an affinity group", with(json!({"group": "g"})), affinity.clone(), 1),
        (
            "an affinity group",
            host(8, &["a", "c"].map(|id| patched(guest(id, 1), &json!({"group": "g"})))),
            affinity,
            0,
        ),
        ("of unknown size", patched(plain.clone(), &json!({"instances": [{"uuid": "a"}]})), json!({}), 0),
        ("reserved for later", plain.clone(), json!({"reserved": size}), 0),
        ("from a newer hypervisor", patched(plain, &json!({"hypervisor_version": 9})), json!({}), 0),
    ];
    for (name, first, edit, expected) in cases {
        let mut zone = copy(json!({}), &[first, host(9, &[guest("b", 7)])], &edit);
        assert_eq!(proved_moves(&empty(&mut zone, NO_CAP)).len(), expected, "{name}");
    }
}

#[test]
fn room_that_leases_have_reserved_takes_no_guest() {
    let hosts = [host(8, &[guest("a", 4)]), host(2, &[guest("b", 2)])];
    for (reserved_mb, expected) in [(2048, 1), (2049, 0)] {
        let edit = json!({"reserved": {"memory_mb": reserved_mb, "vcpus": 0, "disk_gb": 0}});
        assert_eq!(empty(&mut copy(json!({}), &hosts, &edit), NO_CAP).after, expected);
    }
}

#[test]
fn an_empty_host_is_used_only_if_that_empties_more() {
    let hosts = [host(2, &[guest("a", 2)]), host(2, &[guest("b", 2)]), host(8, &[])];
    assert_eq!(proved_moves(&empty(&mut zone(&hosts), 2)), ["a to h3", "b to h3"]);
    assert!(proved_moves(&empty(&mut zone(&hosts), 1)).is_empty());
}

#[test]
fn no_move_gets_round_a_quota() {
    let mut zone = copy(json!({"quota": {"instances": 1}}), &[host(8, &[])], &json!({}));
    let request = &small(&json!({"request_spec": {"instance_properties": {"project_id": "p"}}}));
    let refusal = zone.rebalance(Aim::Room { request, count: 2 }, NO_CAP, &Steps::new(1)).unwrap_err();
    assert!(refusal.contains("quota allows 1 more"), "{refusal}");
}

#[test]
fn a_zone_too_large_to_search_is_settled_by_guesses_and_bounds() {
    let half_full = |at| host(8, &[guest(&format!("a{at}"), 1), guest(&format!("b{at}"), 3)]);
    let mut zone = zone(&(0..200).map(half_full).collect::<Vec<_>>());
    assert_eq!(proved_moves(&room(&mut zone, 20, 7)).len(), 20);
    let proposal = empty(&mut zone, NO_CAP);
    assert_eq!((proposal.after, proved_moves(&proposal).len()), (100, 200));
    assert_eq!(empty(&mut zone, 21).after, 10);

    let chain = [host(8, &[guest("a", 4)]), host(5, &[guest("b", 3)]), host(3, &[])];
    let full = (0..200).map(|at| host(6, &[guest(&format!("c{at}"), 6)]));
    let proposal = room(&mut self::zone(&chain.into_iter().chain(full).collect::<Vec<_>>()), 1, 8);
    assert_eq!((proposal.after, proposal.moves.len(), proposal.moves_at_least), (1, 2, 1));
}

/// A small zone in plain numbers, which shares no code with the planner.
struct Model {
    /// GB of RAM, vCPUs, and whether it is disabled.
    hosts: Vec<(i64, i64, bool)>,
    /// GB of RAM, vCPUs, and `apart`, `building` or nothing.
    guests: Vec<(i64, i64, &'static str)>,
    /// GB of RAM and a count, of one vCPU each; `None` to empty hosts.
    wanted: Option<(i64, usize)>,
}

impl Model {
    /// With the host of each guest.
    fn random(rng: &mut fastrand::Rng) -> (Self, Vec<usize>) {
        let hosts =
            (0..rng.usize(3..=4)).map(|_| (rng.i64(4..10), rng.i64(3..7), rng.u8(..10) == 0)).collect();
        let wanted = rng.bool().then(|| (rng.i64(3..8), rng.usize(1..=3)));
        let (mut model, mut layout) = (Self { hosts, guests: Vec::new(), wanted }, Vec::new());
        for _ in 0..rng.usize(4..=7) {
            let tie = ["apart", "apart", "building"].get(rng.usize(..10)).unwrap_or(&"");
            let (guest, host) = ((rng.i64(1..5), rng.i64(1..3), *tie), rng.usize(..model.hosts.len()));
            if model.takes(&layout, host, guest) {
                model.guests.push(guest);
                layout.push(host);
            }
        }
        (model, layout)
    }

    fn on(&self, layout: &[usize], host: usize) -> Vec<usize> {
        (0..layout.len()).filter(|&guest| layout[guest] == host).collect()
    }

    fn free(&self, layout: &[usize], host: usize) -> (i64, i64) {
        let sizes = self.on(layout, host).into_iter().map(|guest| self.guests[guest]);
        sizes.fold((self.hosts[host].0, self.hosts[host].1), |free, it| (free.0 - it.0, free.1 - it.1))
    }

    fn takes(&self, layout: &[usize], host: usize, (gb, vcpus, tie): (i64, i64, &str)) -> bool {
        let free = self.free(layout, host);
        let has_peer = self.on(layout, host).iter().any(|&other| self.guests[other].2 == "apart");
        gb <= free.0 && vcpus <= free.1 && !(tie == "apart" && has_peer)
    }

    fn after(&self, layout: &[usize], guest: usize, to: usize) -> Option<Vec<usize>> {
        let is_free_to = layout[guest] != to && !self.hosts[to].2 && self.guests[guest].2 != "building";
        (is_free_to && self.takes(layout, to, self.guests[guest]))
            .then(|| [&layout[..guest], &[to], &layout[guest + 1..]].concat())
    }

    fn score(&self, layout: &[usize]) -> usize {
        let hosts = 0..self.hosts.len();
        let Some((gb, count)) = self.wanted else { return hosts.filter(|it| !layout.contains(it)).count() };
        let free = hosts.filter(|&host| !self.hosts[host].2).map(|host| self.free(layout, host));
        count.min(free.map(|free| (free.0 / gb).min(free.1) as usize).sum())
    }

    /// By score, the fewest moves that reach it.
    fn brute_force(&self, start: &[usize], most_moves: usize) -> Vec<usize> {
        let (mut seen, mut fewest) = (HashMap::from([(start.to_vec(), 0)]), Vec::new());
        let mut queue = VecDeque::from([start.to_vec()]);
        while let Some(layout) = queue.pop_front() {
            let moves = seen[&layout];
            fewest.resize(fewest.len().max(self.score(&layout) + 1), moves);
            for (guest, to) in (0..layout.len()).flat_map(|it| (0..self.hosts.len()).map(move |to| (it, to)))
            {
                let next = self.after(&layout, guest, to);
                if let Some(next) = next.filter(|next| moves < most_moves && !seen.contains_key(next)) {
                    seen.insert(next.clone(), moves + 1);
                    queue.push_back(next);
                }
            }
        }
        fewest
    }

    fn planner(&self, layout: &[usize]) -> Sandbox {
        let listed = |at: usize| {
            let (gb, vcpus, tie) = self.guests[at];
            let (group, state) = ((tie == "apart").then_some("g"), (tie == "building").then_some(tie));
            patched(guest(&at.to_string(), gb), &json!({"vcpus": vcpus, "group": group, "state": state}))
        };
        let report = |(at, &(gb, vcpus, disabled)): (usize, &(i64, i64, bool))| {
            let guests: Vec<Value> = self.on(layout, at).into_iter().map(listed).collect();
            patched(
                host(gb, &guests),
                &json!({"vcpus": vcpus, "cpu_allocation_ratio": 1, "disabled": disabled}),
            )
        };
        let policy = json!({"groups": {"g": GroupPolicy::AntiAffinity { max_server_per_host: 1 }}});
        copy(json!({}), &self.hosts.iter().enumerate().map(report).collect::<Vec<_>>(), &policy)
    }
}

#[test]
fn plans_are_valid_and_match_brute_force_and_bounds_hold_whenever_the_budget_ends() {
    let mut long_plans = 0;
    for seed in 0..1200 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (model, start) = Model::random(rng);
        let most_moves = if rng.u8(..3) == 0 { rng.usize(..4) } else { NO_CAP };
        let (fewest, mut planner) = (model.brute_force(&start, most_moves), model.planner(&start));
        let flavor = |gb| json!({"request_spec": {"instance_type": {"memory_mb": gb * 1024, "vcpus": 1}}});
        let wanted = model.wanted.map(|(gb, count)| (read(&flavor(gb)), count));
        let aim = wanted.as_ref().map_or(Aim::Empty, |(request, count)| Aim::Room { request, count: *count });
        for steps in [0, rng.u64(..1500), u64::MAX] {
            let proposal = planner.rebalance(aim, most_moves, &Steps::new(steps)).unwrap();
            let context = format!("seed {seed}, {steps} steps: {proposal:?}");
            let end = proposal.moves.iter().fold(start.clone(), |layout, step| {
                let to = step.destination[1..].parse::<usize>().unwrap() - 1;
                model.after(&layout, step.instance.parse().unwrap(), to).expect(&context)
            });
            assert_eq!(
                (proposal.before, proposal.after),
                (model.score(&start), model.score(&end)),
                "{context}"
            );
            assert!(proposal.moves.len() <= most_moves, "{context}");
            assert!(proposal.after_at_most >= fewest.len() - 1, "{context}");
            assert!(proposal.moves_at_least <= fewest[proposal.after], "{context}");
            if steps == u64::MAX {
                assert_eq!(proved_moves(&proposal).len(), fewest[fewest.len() - 1], "{context}");
                long_plans += usize::from(proposal.moves.len() > 2);
            }
        }
    }
    assert!(long_plans > 20, "only {long_plans} cases are hard");
}
