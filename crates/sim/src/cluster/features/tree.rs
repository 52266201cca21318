//! The zone has children, and they may have their own.

use fastrand::Rng;

use super::{Feature, NOTHING};
use crate::cluster::layout::Layout;
use crate::cluster::zones::ROOT;

pub const FEATURE: Feature = Feature { name: "tree", percent: 16, lay_out, ..NOTHING };

fn lay_out(layout: &mut Layout, rng: &mut Rng) {
    layout.hosts.truncate([0, 0, 1, 2][rng.usize(..4)]);
    layout.zones[ROOT].workers = rng.usize(1..=2);
    for _ in 0..rng.usize(1..=2) {
        let has_children = rng.u8(..4) == 0;
        let hosts = rng.usize(1..=2) - usize::from(has_children);
        let child = layout.add_zone(Some(ROOT), rng.usize(1..=2), hosts, rng);
        for _ in 0..if has_children { rng.usize(1..=2) } else { 0 } {
            layout.add_zone(Some(child), rng.usize(1..=2), rng.usize(1..=2), rng);
        }
    }
    if rng.u8(..8) == 0 {
        // This child never answers.
        layout.add_zone(Some(rng.usize(..layout.zones.len())), 0, 0, rng);
    }
}
