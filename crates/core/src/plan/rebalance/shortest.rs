//! Finds the fewest moves that reach a score, by an A* search of all sequences of moves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::Goal;
use super::trial::{Hop, Trial};

/// Keeps the search under about 100 MB.
const MOST_LAYOUTS: usize = 500_000;

pub enum Search {
    Found(Vec<Hop>),
    Impossible,
    /// Time or memory ran out. It takes `at_least` so many moves.
    Stopped {
        at_least: usize,
    },
}

/// A layout of guests, by the last move that leads to it.
struct Node {
    /// With the node that it follows.
    last: Option<(usize, Hop)>,
    /// Layouts that only exchange like guests have the same one.
    fingerprint: u128,
}

pub fn shortest(trial: &mut Trial, goal: &dyn Goal, score: usize, most_moves: usize) -> Search {
    let mut nodes = vec![Node { last: None, fingerprint: 0 }];
    let mut fewest_to = HashMap::from_iter([(0, 0)]);
    // The lowest bound on the whole plan is first, and of equals the one that is furthest on.
    let mut frontier = BinaryHeap::from([(Reverse(1), 0, Reverse(0))]);
    while let Some((Reverse(at_least), made, Reverse(node))) = frontier.pop() {
        if at_least == made {
            return Search::Found(path(&nodes, node));
        }
        if fewest_to[&nodes[node].fingerprint] < made {
            continue;
        }
        trial.go_to(&path(&nodes, node));
        let hosts = trial.sites.len();
        for (guest, to) in (0..trial.guests.len()).flat_map(|guest| (0..hosts).map(move |to| (guest, to))) {
            let (kind, from) = (trial.guests[guest].kind, trial.guests[guest].host);
            let fingerprint =
                nodes[node].fingerprint.wrapping_add(mark(kind, to)).wrapping_sub(mark(kind, from));
            if fewest_to.get(&fingerprint).is_some_and(|&it| it <= made + 1) || !trial.allows(guest, to) {
                continue;
            }
            fewest_to.insert(fingerprint, made + 1);
            trial.hop(guest, to);
            let whole = goal.outlook(trial).moves_to(score).map(|more| made + 1 + more);
            trial.rewind(made);
            if let Some(whole) = whole.filter(|&whole| whole <= most_moves) {
                frontier.push((Reverse(whole), made + 1, Reverse(nodes.len())));
                nodes.push(Node { last: Some((node, Hop { guest, from, to })), fingerprint });
            }
        }
        // A spent budget allows no move, which must not pass for a dead end.
        if trial.is_spent(trial.guests.len() * hosts) || fewest_to.len() > MOST_LAYOUTS {
            return Search::Stopped { at_least };
        }
    }
    Search::Impossible
}

fn path(nodes: &[Node], end: usize) -> Vec<Hop> {
    let links = std::iter::successors(nodes[end].last, |&(before, _)| nodes[before].last);
    let mut hops: Vec<Hop> = links.map(|(_, hop)| hop).collect();
    hops.reverse();
    hops
}

fn mark(kind: usize, host: usize) -> u128 {
    xxh3_128([kind, host].map(usize::to_le_bytes).as_flattened())
}
