//! Workers solve their waiting requests together.

use super::{Feature, NOTHING};

pub const FEATURE: Feature =
    Feature { name: "solver", percent: 12, lay_out: |layout, _| layout.has_solver = true, ..NOTHING };
