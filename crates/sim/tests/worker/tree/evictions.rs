//! A tree evicts only when no zone has room, and only once the whole request is sure of its hosts.

use super::*;
use crate::evictions::spot;

/// The spot instances `e1` and `e2` fill `east1`, and `w` fills `west1`.
fn full_of_spot(plots: &[Plot]) -> Tree {
    let mut tree = Tree::new(plots);
    tree.serve("east", &spot(run_instance(&["e1", "e2"], 1024)));
    tree.serve("west", &spot(run_instance(&["w"], 2048)));
    tree.have_listed("east", &["e1", "e2"]);
    tree.have_listed("west", &["w"]);
    tree.casts();
    tree
}

const TWO: &[Plot] = &[("root", "", &[]), ("east", "root", &[2048]), ("west", "root", &[2048])];

impl Tree {
    fn have_listed(&mut self, zone: &str, instances: &[&str]) {
        let capabilities = json!({"memory_mb": 2048, "memory_mb_used": 0, "instances": instances});
        self.report(zone, &format!("{zone}1"), capabilities);
        self.wait(2);
    }

    /// The instances that have had their notice, and then those that only a hold needs.
    fn victims(&mut self) -> [Vec<String>; 2] {
        let mut victims = [Vec::new(), Vec::new()];
        for zone in ["east", "west"] {
            for (_, eviction) in self.ledger(zone).evictions().iter() {
                victims[usize::from(eviction.state.ticks_left(0).is_none())]
                    .push(eviction.instance.to_string());
            }
        }
        victims.iter_mut().for_each(|ids| ids.sort());
        victims
    }
}

#[test]
fn free_room_anywhere_comes_first_and_then_the_zone_with_the_fewest_victims_however_deep() {
    let plots: &[Plot] =
        &[("root", "", &[2048]), ("east", "root", &[2048]), ("mid", "root", &[]), ("west", "mid", &[2048])];
    let mut tree = full_of_spot(plots);
    assert_eq!(hosts(&tree.ask(&run_instance(&["free"], 2048))), ["root1"]);
    assert_eq!(tree.call("root", &run_instance(&["a"], 2048)).unwrap()["waiting"], json!(["a"]));
    assert_eq!(
        (tree.victims(), tree.builds()),
        ([vec!["w".to_owned()], vec![]], vec!["root1:free".to_owned()])
    );
    tree.have_listed("west", &[]);
    assert_eq!((hosts(&tree.result()), tree.builds()), (vec!["west1"], vec!["west1:a".to_owned()]));
}

#[test]
fn a_request_that_spans_zones_gives_no_notice_until_all_of_it_is_held() {
    let mut tree = full_of_spot(TWO);
    assert_eq!(tree.ask(&run_instance(&["a", "b", "c"], 2048))["error"], "NoValidHost");
    tree.serve_up_to("west", &run_instance(&["a", "b"], 2048));
    assert_eq!(tree.victims(), [vec![], vec!["e1", "e2"]]);
    tree.free_slow_link();
    assert_eq!(tree.victims(), [vec!["e1", "e2", "w"], vec![]]);
    tree.have_listed("east", &[]);
    tree.have_listed("west", &[]);
    assert_eq!((hosts(&tree.result()).len(), tree.builds().len()), (2, 2));
}

#[test]
fn a_hold_that_is_withdrawn_evicts_nobody() {
    let mut tree = full_of_spot(TWO);
    tree.serve_up_to("west", &run_instance(&["a", "b"], 2048));
    assert_eq!(tree.victims()[1].len(), 2);
    tree.serve("west", &run_instance(&["rival"], 2048));
    tree.free_slow_link();
    tree.wait(2);
    assert_eq!(
        (&tree.result()["error"], tree.victims()),
        (&json!("NoValidHost"), [vec!["w".to_owned()], vec![]])
    );
}
