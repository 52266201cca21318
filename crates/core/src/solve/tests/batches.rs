//! Batches whose best answer is known.

use fastrand::Rng;

use super::*;

#[test]
fn mixed_batches_that_greedy_loses_are_placed_whole() {
    let mut grouped = batch(&[[8], [8]], &[[2], [6], [2], [6]]);
    grouped.constraints.push(anti_affinity("group", &[2, 3]));
    let cases = [
        ("the largest comes last", batch(&[[8], [6]], &[[3], [5], [6]])),
        ("largest first fails too", batch(&[[12], [12]], &[[5], [3], [3], [5], [4], [4]])),
        ("two dimensions", batch(&[[16, 8], [12, 8]], &[[4, 2], [2, 2], [8, 6], [12, 6]])),
        ("anti-affinity", grouped),
    ];
    for (name, problem) in cases {
        for (solver_name, solver) in SOLVERS {
            let solution = from_nothing(solver, &problem);
            assert_eq!(solution.placed(), problem.asked(), "{name}, {solver_name}");
            assert!(solution.cost_proved, "{name}, {solver_name}");
        }
    }
}

#[test]
fn a_required_request_is_not_dropped_for_more_small_ones() {
    let mut problem = batch(&[[8]], &[[8], [2], [2], [2]]);
    let start = Assignment { hosts: vec![vec![0], vec![], vec![], vec![]] };
    for (required, expected) in [(0, 3), (1, 1)] {
        problem.requests[0].required = required;
        for (name, solver) in SOLVERS {
            let solution = solver.solve(&problem, &start, &ample()).unwrap();
            assert_eq!((solution.placed(), solution.bound), (expected, expected), "{name}");
        }
    }
}

#[test]
fn a_request_gets_its_min_count_or_nothing() {
    let mut problem = batch(&[[4], [3]], &[[2]]);
    for (min_count, expected) in [(1, 3), (3, 3), (4, 0)] {
        problem.requests[0] = Request { kind: 0, count: 5, min_count, required: 0 };
        for (name, solver) in SOLVERS {
            let solution = from_nothing(solver, &problem);
            assert_eq!((solution.placed(), solution.bound), (expected, expected), "{name}, {min_count}");
        }
    }
}

#[test]
fn steps_spread_or_pack() {
    let mut problem = batch(&[[1], [1], [1], [3]], &[[1]]);
    problem.requests[0] = Request::all_or_none(0, 3);
    for (step, hosts_touched) in [(1.0, 3), (-1.0, 1)] {
        problem.kinds[0].offers.iter_mut().for_each(|offer| offer.step = step);
        for (name, solver) in SOLVERS {
            let mut hosts = from_nothing(solver, &problem).assignment.hosts.remove(0);
            hosts.sort_unstable();
            hosts.dedup();
            assert_eq!(hosts.len(), hosts_touched, "{name}, step {step}");
        }
    }
}

/// Hosts whose rooms are cut to fit the batch exactly.
fn jigsaw(hosts: usize, seed: u64) -> Problem {
    const FLAVORS: [[i64; 3]; 6] =
        [[2, 1, 20], [4, 4, 20], [4, 2, 320], [12, 6, 60], [16, 2, 40], [8, 2, 500]];
    let (mut rng, mut rooms, mut sizes) = (Rng::with_seed(seed), vec![[0; 3]; hosts], Vec::new());
    for room in &mut rooms {
        for _ in 0..rng.usize(1..=4) {
            let size = FLAVORS[rng.usize(..FLAVORS.len())];
            room.iter_mut().zip(size).for_each(|(room, size)| *room += size);
            sizes.push(size);
        }
    }
    rng.shuffle(&mut sizes);
    batch(&rooms, &sizes)
}

#[test]
fn hosts_with_no_room_to_spare_are_filled() {
    // The last has more hosts than there are blocks.
    for (seed, hosts) in [(0, 12), (1, 20), (2, 30), (3, 60)] {
        let problem = jigsaw(hosts, seed);
        assert_eq!(from_nothing(&Fast, &problem).placed(), problem.asked(), "seed {seed}");
    }
}

#[test]
fn the_bound_sees_room_that_no_mix_can_use() {
    // The sizes add up to the room, and each alone fits, but no two share a host.
    let problem = batch(&[[10]; 4], &[[6], [6], [7], [7], [7], [7]]);
    let solution = from_nothing(&Fast, &problem);
    assert_eq!((solution.placed(), solution.bound), (4, 4));
}

#[test]
fn a_budget_of_steps_gives_the_same_answer_every_time() {
    let problem = jigsaw(30, 4);
    let start = Assignment::empty(&problem);
    for steps in [5_000, 50_000, 500_000] {
        let solve = || {
            let budget = Steps::new(steps);
            (Fast.solve(&problem, &start, &budget), budget.left(0))
        };
        assert_eq!(solve(), solve(), "{steps} steps");
    }
}
