use std::collections::BTreeSet;

use super::*;
use crate::waiting::queued;

#[test]
fn a_request_waits_at_the_zone_that_was_asked_for_room_anywhere_below() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[1024]), ("west", "root", &[1024])]);
    tree.wait(2);
    tree.ask(&run_instance(&["a", "b"], 1024));
    assert_eq!(tree.ask(&queued(run_instance(&["c", "d"], 1024), 50, 0))["waiting"], json!(["c", "d"]));
    assert_says(&tree.ask(&queued(run_instance(&["huge"], 2048), 50, 0))["reason"], "even in an empty zone");
    tree.serve("root", &release("a"));
    tree.wait(3);
    assert_eq!(
        (tree.results().len(), tree.claims(), tree.ledger("root").wait_queue().instance_count()),
        (0, 1, 2)
    );
    tree.serve("root", &release("b"));
    tree.wait(2);
    let result = tree.result();
    assert_eq!(BTreeSet::from_iter(hosts(&result)), ["east1", "west1"].into());
    assert!(tree.ledger("root").wait_queue().is_empty());
}

#[test]
fn a_copy_of_a_request_that_a_child_has_built_does_not_join_the_queue() {
    let mut tree = Tree::new(&[("root", "", &[]), ("east", "root", &[4096])]);
    tree.wait(2);
    let request = queued(run_instance(&["a"], 1024), 50, 0);
    tree.ask(&request);
    assert_eq!(tree.ask(&queued(run_instance(&["large"], 4096), 50, 0))["waiting"], json!(["large"]));
    assert_eq!(hosts(&tree.ask(&request)), ["east1"]);
}

/// Workers are killed at any step, while requests join, start, are deleted and run out of time.
#[test]
fn every_waiting_instance_gets_one_end_however_workers_die() {
    let mut seen = BTreeMap::<&str, usize>::new();
    for seed in 0..60 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let plots: &[Plot] = match seed % 2 {
            0 => &[("root", "", &[2048, 1024])],
            _ => &[("root", "", &[1024]), ("east", "root", &[2048]), ("west", "root", &[1024])],
        };
        let mut tree = Tree::new(plots);
        tree.wait(2);
        let (mut results, mut ids) = (Vec::new(), Vec::<String>::new());
        let mut deleted = BTreeSet::new();
        for turn in 0..30 {
            let known = rng.choice(&ids).cloned().unwrap_or_default();
            let message = match rng.u8(..6) {
                0..2 if !known.is_empty() => release(&known),
                2 if !known.is_empty() => {
                    deleted.insert(known.clone());
                    admin("delete", json!({"instance_uuid": known}))
                }
                _ => {
                    let new = Vec::from_iter((0..rng.u8(1..3)).map(|at| format!("vm{turn}-{at}")));
                    let request =
                        run_instance(&Vec::from_iter(new.iter().map(|id| &**id)), 512 << rng.u8(..2));
                    ids.extend(new);
                    with(
                        queued(request, rng.u32(2..20), rng.i32(-1..2)),
                        "_context_request_id",
                        json!(format!("boot{turn}")),
                    )
                }
            };
            tree.send("root", &with(message, "_unique_id", json!(format!("u{turn}"))));
            tree.now += Duration::from_millis(rng.u64(..700));
            (0..rng.u8(..12)).for_each(|_| _ = tree.step());
            if rng.u8(..8) == 0 {
                let victim = plots[rng.usize(..plots.len())].0;
                tree.kill(victim);
                tree.boot(victim);
            }
            results.extend(tree.results());
        }
        tree.wait(40);
        results.extend(tree.results());
        assert!(tree.ledger("root").wait_queue().is_empty(), "seed {seed}");
        assert_eq!(
            tree.rejections("root").iter().find(|cause| !cause.contains("did not answer")),
            None,
            "seed {seed}"
        );

        let casts = tree.casts();
        let names = |list: &Value, id: &str| {
            list.as_array().into_iter().flatten().any(|it| it == id || it["instance"] == id)
        };
        for id in &ids {
            let is_built =
                |cast: &Value| cast["method"] == "run_instance" && cast["args"]["instance"]["uuid"] == **id;
            let homes = casts.values().filter(|casts| casts.iter().any(is_built)).count();
            let told = |key: &str| {
                let of_boots =
                    results.iter().filter(|it| it["request_id"].as_str().unwrap().starts_with("boot"));
                of_boots.into_iter().any(|result| names(&result[key], id))
            };
            let end = match (told("placements"), told("unplaced"), homes) {
                (true, false, 0 | 1) => "placed",
                (false, true, 0) => "refused",
                (false, false, 0) if deleted.contains(id) => "deleted",
                other => panic!("seed {seed}: {id} ends as {other:?}"),
            };
            *seen.entry(end).or_default() += usize::from(told("waiting"));
        }
    }
    assert!(["placed", "refused", "deleted"].iter().all(|end| seen.get(end) > Some(&0)), "{seen:?}");
}
