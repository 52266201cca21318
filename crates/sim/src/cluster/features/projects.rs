//! Instances and leases belong to two projects, which often have quotas.

use super::{Feature, NOTHING};

pub const FEATURE: Feature = Feature {
    name: "projects",
    percent: 40,
    lay_out: |layout, rng| layout.has_quotas = rng.bool(),
    shape: |_, args, rng| {
        args["request_spec"]["instance_properties"]["project_id"] = ["red", "blue"][rng.usize(..2)].into();
    },
    ..NOTHING
};
