//! Input that is wrong, or at the edge of what its types can hold.

use fastrand::Rng;

use super::random::{self, seeds};
use super::*;

#[test]
fn a_malformed_problem_is_refused() {
    type Damage = fn(&mut Problem);
    let cases: [(&str, Damage); 9] = [
        ("a host's room", |problem| problem.rooms[0].clear()),
        ("a size", |problem| problem.kinds[0].size[0] = -1),
        ("an offer's host", |problem| problem.kinds[0].offers[0].host = 2),
        ("an offer's host", |problem| problem.kinds[0].offers[0].host = 1),
        ("an offer's cost", |problem| problem.kinds[0].offers[0].step = f64::NAN),
        ("a request's kind", |problem| problem.requests[0].kind = 1),
        ("a constraint's requests", |problem| problem.constraints[0].requests.push(1)),
        ("a constraint's domains", |problem| problem.constraints[0].domains = Domains::Sets([].into())),
        ("a domain's number", |problem| {
            problem.constraints[0].domains = Domains::Sets([vec![usize::MAX], vec![]].into());
        }),
    ];
    for (part, damage) in cases {
        let mut problem = batch(&[[8], [8]], &[[1]]);
        problem.constraints.push(anti_affinity("group", &[0]));
        damage(&mut problem);
        for (name, solver) in SOLVERS {
            let answer = solver.solve(&problem, &Assignment::empty(&problem), &ample());
            assert_eq!(answer, Err(Failure::Malformed(part)), "{name}");
        }
        assert_eq!(conflict(&problem, &ample()), None, "{part}");
    }
}

#[test]
fn an_invalid_start_is_refused() {
    let problem = batch(&[[8]], &[[5], [5]]);
    for hosts in [vec![], vec![vec![0], vec![0]], vec![vec![usize::MAX], vec![]], vec![vec![0, 0], vec![]]] {
        for (name, solver) in SOLVERS {
            let answer = solver.solve(&problem, &Assignment { hosts: hosts.clone() }, &ample());
            assert!(matches!(answer, Err(Failure::BadStart(_))), "{name}, {hosts:?}");
        }
    }
}

#[test]
fn nothing_to_place_or_nowhere_to_go_is_proved_at_once() {
    for problem in [Problem::default(), batch(&[[8]], &[]), batch(&[], &[[1]])] {
        for (name, solver) in SOLVERS {
            let solution = from_nothing(solver, &problem);
            assert_eq!((solution.bound, solution.cost_proved), (0, true), "{name}");
        }
    }
}

fn exaggerate(problem: &mut Problem, rng: &mut Rng) {
    fn perhaps<T: Copy>(value: &mut T, extremes: &[T], rng: &mut Rng) {
        if rng.u8(..4) == 0 {
            *value = extremes[rng.usize(..extremes.len())];
        }
    }
    for room in problem.rooms.iter_mut().flatten() {
        perhaps(room, &[i64::MIN, i64::MAX, i64::MAX - 1, 1 << 53], rng);
    }
    for kind in &mut problem.kinds {
        kind.size.iter_mut().for_each(|size| perhaps(size, &[i64::MAX, i64::MAX / 2, (1 << 52) + 1], rng));
        for cost in kind.offers.iter_mut().flat_map(|offer| [&mut offer.cost, &mut offer.step]) {
            perhaps(cost, &[f64::MAX, f64::MIN, f64::MIN_POSITIVE, 1e30], rng);
        }
    }
    for request in &mut problem.requests {
        perhaps(&mut request.min_count, &[0, u32::MAX], rng);
    }
    for constraint in &mut problem.constraints {
        match &mut constraint.limit {
            Limit::AtMost { each, taken } => {
                perhaps(each, &[0, u32::MAX], rng);
                taken.iter_mut().for_each(|taken| perhaps(taken, &[(usize::MAX, 1), (0, u32::MAX)], rng));
            }
            Limit::Within { most, .. } => perhaps(most, &[u32::MAX], rng),
            Limit::Apart { .. } => {}
        }
    }
}

#[test]
fn extreme_numbers_give_a_valid_answer_and_a_true_bound() {
    for seed in seeds(100) {
        let rng = &mut Rng::with_seed(seed);
        let mut problem = random::problem(rng);
        exaggerate(&mut problem, rng);
        let most = random::all_valid(&problem).iter().map(|valid| valid.0.placed()).max().unwrap();
        let solution = from_nothing(&Exact, &problem);
        assert!(problem.cost(&solution.assignment).is_ok() && solution.bound >= most, "seed {seed}");
        conflict(&problem, &ample());
    }
}

#[test]
fn billions_of_instances_end_with_the_budget() {
    for seed in seeds(30) {
        let rng = &mut Rng::with_seed(seed);
        let mut problem = random::problem(rng);
        exaggerate(&mut problem, rng);
        problem.requests.iter_mut().for_each(|request| request.count = u32::MAX);
        let solution = Exact.solve(&problem, &Assignment::empty(&problem), &Steps::new(10_000)).unwrap();
        assert!(problem.cost(&solution.assignment).is_ok(), "seed {seed}");
        conflict(&problem, &Steps::new(10_000));
    }
}
