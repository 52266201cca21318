//! What a conflict names.

use super::random::{self, all_valid, seeds};
use super::*;

#[test]
fn a_conflict_names_only_what_stands_in_the_way() {
    let with = |mut problem: Problem, groups: &[(&str, &[usize])]| {
        problem.constraints = groups.iter().map(|(name, requests)| anti_affinity(name, requests)).collect();
        problem
    };
    let mut unwanted = batch(&[[8]], &[[1]]);
    unwanted.kinds[0].offers.clear();
    let cases: [(_, _, Option<&[&str]>); 6] = [
        ("it fits", batch(&[[8], [6]], &[[3], [5], [6]]), None),
        ("one dimension", batch(&[[8, 2], [1, 2]], &[[1, 2], [1, 2], [1, 2]]), Some(&["vcpus"])),
        ("two together", batch(&[[8, 1], [1, 8]], &[[2, 2]]), Some(&["ram", "vcpus"])),
        ("a group", with(batch(&[[2], [2]], &[[1]; 3]), &[("a", &[0, 1]), ("b", &[0, 1, 2])]), Some(&["b"])),
        ("a group and room", with(batch(&[[8], [1]], &[[2]; 2]), &[("a", &[0, 1])]), Some(&["ram", "a"])),
        ("no candidate", unwanted, Some(&[])),
    ];
    for (name, problem, names) in cases {
        let names = names.map(|names| names.iter().map(|&name| name.into()).collect());
        assert_eq!(
            conflict(&problem, &ample()),
            names.map(|names| Conflict { names, proved: true }),
            "{name}"
        );
    }
}

#[test]
fn a_conflict_is_not_called_proved_for_want_of_budget() {
    let fits = batch(&[[8], [6]], &[[3], [5], [6]]);
    assert_eq!(conflict(&fits, &Steps::new(0)), Some(Conflict { names: vec!["ram".into()], proved: false }));
}

fn fits_under(problem: &Problem, is_kept: impl Fn(&String) -> bool) -> bool {
    let mut problem = problem.clone();
    problem.constraints.retain(|constraint| is_kept(&constraint.name));
    for (at, _) in problem.dimensions.iter().enumerate().filter(|(_, name)| !is_kept(name)) {
        problem.rooms.iter_mut().for_each(|room| room[at] = i64::MAX);
    }
    all_valid(&problem).iter().any(|valid| valid.0.placed() == problem.asked())
}

#[test]
fn a_conflict_is_impossible_and_needs_every_name() {
    for seed in seeds(100) {
        let problem = random::problem(&mut fastrand::Rng::with_seed(seed));
        let Some(Conflict { names, proved }) = conflict(&problem, &ample()) else {
            assert!(fits_under(&problem, |_| true), "seed {seed}");
            continue;
        };
        assert!(proved && !fits_under(&problem, |name| names.contains(name)), "seed {seed}");
        for lifted in &names {
            assert!(fits_under(&problem, |name| name != lifted && names.contains(name)), "seed {seed}");
        }
    }
}
