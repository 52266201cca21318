//! What a seed may switch on. To add a feature, write a file with its [`Feature`], and list it in [`ALL`].

mod commands;
mod deletes;
mod drains;
mod evacuations;
mod groups;
mod hardware;
mod hints;
mod leases;
mod migrations;
mod projects;
mod resizes;
mod solver;
mod specs;
mod spot;
mod storage;
mod tree;
mod waiting;

use fastrand::Rng;
use serde_json::Value;

use super::layout::Layout;
use super::world::{World, stream};

/// Each step runs for one feature after another, in the order of [`ALL`].
pub struct Feature {
    pub name: &'static str,
    /// So many seeds in a hundred have it.
    percent: u8,
    /// Changes the zones, their hosts or their settings.
    pub lay_out: fn(&mut Layout, &mut Rng),
    /// Adds to the arguments of a build or a lease that is about to be sent.
    pub shape: fn(&World, &mut Value, &mut Rng),
    /// Plans its own requests.
    pub plan: fn(&mut World, &mut Rng),
}

const NOTHING: Feature =
    Feature { name: "", percent: 0, lay_out: |_, _| {}, shape: |_, _, _| {}, plan: |_, _| {} };

pub const ALL: &[Feature] = &[
    tree::FEATURE,
    projects::FEATURE,
    groups::FEATURE,
    specs::FEATURE,
    hints::FEATURE,
    hardware::FEATURE,
    storage::FEATURE,
    waiting::FEATURE,
    spot::FEATURE,
    solver::FEATURE,
    leases::FEATURE,
    migrations::FEATURE,
    resizes::FEATURE,
    drains::FEATURE,
    commands::FEATURE,
    deletes::FEATURE,
    evacuations::FEATURE,
];

/// A seed's features, each with its random stream.
pub fn draw(seed: u64) -> impl Iterator<Item = (&'static Feature, Rng)> {
    ALL.iter().filter_map(move |feature| {
        let mut rng = stream(seed, feature.name);
        (rng.u8(..100) < feature.percent).then_some((feature, rng))
    })
}
