//! Both solvers against brute force.

use super::random::{case, seeds};
use super::*;

#[test]
fn fast_is_sound_and_seldom_misses_the_most() {
    let mut missed = Vec::new();
    for seed in seeds(250) {
        let case = case(seed);
        let solution = Fast.solve(&case.problem, &case.start, &ample()).unwrap();
        case.assert_sound(&solution, &format!("seed {seed}"));
        missed.extend((solution.placed() < case.most_placed).then_some(seed));
    }
    println!("missed: {missed:?}");
    assert!(missed.len() as u64 <= seeds(250).end / 200, "seeds {missed:?}");
}

#[test]
fn exact_proves_the_most_instances_at_the_least_cost() {
    for seed in seeds(150) {
        let case = case(seed);
        let solution = Exact.solve(&case.problem, &case.start, &ample()).unwrap();
        case.assert_sound(&solution, &format!("seed {seed}"));
        assert_eq!((solution.cost_proved, solution.warning), (true, None), "seed {seed}");
    }
}

#[test]
fn an_answer_is_sound_wherever_the_budget_ends() {
    for seed in seeds(100) {
        let case = case(seed);
        for steps in [0, 1, 2_500, 6_000] {
            let solution = Fast.solve(&case.problem, &case.start, &Steps::new(steps)).unwrap();
            case.assert_sound(&solution, &format!("seed {seed}, {steps} steps"));
        }
    }
}
