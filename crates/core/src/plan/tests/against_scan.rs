//! Holds the index to the plain scan, over random fleets, policies and histories.

use fastrand::Rng;

use super::super::tally::Tally;
use super::*;

/// Checks every pick of a plan against the scan's ranking at its turn.
fn check(planner: &mut Sandbox, request: &Request, plan: &Plan, label: &str) {
    let mut taken = Vec::new();
    for pick in &plan.picks {
        let context = Context::new(planner.view(), request, &pick.instance, &taken, None);
        let ranking = choose::Ranking::new(&context).candidates;
        let close = |a: f64, b: f64| (a - b).abs() < 1e-6;
        let ranked = ranking.iter().find(|candidate| candidate.host == pick.host);
        assert!(
            ranked.is_some_and(|ranked| close(ranked.weight, pick.weight)),
            "{label}: {pick:?}, not {ranked:?}"
        );
        let cut = ranking[context.pipeline.subset_size.min(ranking.len()) - 1];
        assert!(
            pick.weight > cut.weight || close(pick.weight, cut.weight),
            "{label}: {pick:?} is below {cut:?}"
        );
        let choice = pick.choice.expect("the planner keeps choices");
        let next_best = ranking.iter().find(|candidate| candidate.host != pick.host);
        let runner_up = ranking.iter().find(|candidate| Some(candidate.host) == choice.runner_up);
        assert_eq!(usize::from(choice.passed), ranking.len().min(1000), "{label}");
        assert_eq!(runner_up.is_some(), next_best.is_some(), "{label}");
        assert!(
            runner_up.zip(next_best).is_none_or(|(a, b)| close(a.weight, b.weight)),
            "{label}: {choice:?}"
        );
        planner.planner.draft_pick(&planner.ledger, pick, &plan.spec);
        taken.push(pick.host);
        taken.sort();
    }
    if let Some(shortfall) = plan.shortfall.as_ref().filter(|_| planner.view().vet(request).is_ok()) {
        let context =
            Context::new(planner.view(), request, &request.instances[plan.picks.len()], &taken, None);
        let mut tally = Tally::default();
        assert!(
            context.filter(context.cluster_view.hosts_of("compute"), &mut tally).is_empty(),
            "{label}: an untrue refusal"
        );
        assert!(shortfall.reason.ends_with(&tally.to_string()), "{label}: {}, not {tally}", shortfall.reason);
    }
    planner.release(plan);
}

/// Returns how many requests were placed whole, and how many were not.
fn run(seed: u64, hosts: usize, steps: usize) -> (usize, usize) {
    let rng = &mut Rng::with_seed(seed);
    let mut planner = Sandbox::with_settings(random::settings(rng, hosts), &Registry::default());
    planner.planner.keeps_choices = true;
    // Some hosts first report later, so that the index must grow.
    for host in 0..hosts - hosts / 4 {
        planner.hear(&random::host_name(host), &random::capabilities(rng, host));
    }
    let (mut placed, mut refused, mut held, mut known) = (0, 0, Vec::new(), Vec::new());
    for step in 0..steps {
        match rng.u8(..20) {
            0..5 => {
                let host = rng.usize(..hosts);
                planner.hear(&random::host_name(host), &random::capabilities(rng, host));
            }
            5 if !known.is_empty() => {
                let instance: &Name = &known[rng.usize(..known.len())];
                planner.ledger.release(instance, None);
            }
            6 if hosts < 100 => {
                (0..rng.u8(..12)).for_each(|_| _ = planner.ledger.apply(&planner.ledger.next_tick()))
            }
            7 => held.drain(..).for_each(|plan| planner.release(&plan)),
            _ => {
                // With no minimum, a plan keeps the picks that came before its refusal.
                let request = Request { min_count: 0, ..read(&random::request(rng, step, hosts, &known)) };
                let request = planner.view().with_needs(std::borrow::Cow::Owned(request)).into_owned();
                let plan = planner.plan(&request, Purpose::Build, None);
                check(&mut planner, &request, &plan, &format!("seed {seed}, step {step}"));
                *if plan.shortfall.is_none() { &mut placed } else { &mut refused } += 1;
                known.extend(plan.picks.iter().map(|pick| pick.instance.clone()));
                if held.is_empty() && rng.u8(..8) > 0 {
                    assert_eq!(planner.commit(&request, &plan), Verdict::Held, "seed {seed}, step {step}");
                } else {
                    planner.hold(&plan);
                    held.push(plan);
                }
            }
        }
    }
    (placed, refused)
}

#[test]
fn the_index_gives_the_scans_answers_on_small_fleets() {
    let runs = (0..150).map(|seed| run(seed, [1, 4, 9, 30, 70][seed as usize % 5], 120));
    let (placed, refused) = runs.fold((0, 0), |sum, run| (sum.0 + run.0, sum.1 + run.1));
    assert!(placed > 1000 && refused > 1000, "{placed} placed and {refused} refused prove little");
}

#[test]
fn the_index_gives_the_scans_answers_on_thousands_of_hosts() {
    let placed: usize =
        [(1, 600), (2, 1500), (3, 2500), (4, 6000)].map(|(seed, hosts)| run(seed, hosts, 120).0).iter().sum();
    assert!(placed > 100, "{placed} placements prove little");
}
