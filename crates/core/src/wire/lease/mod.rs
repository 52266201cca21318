//! The five calls about leases, and the casts that carry a lease out.

mod calls;
mod casts;
mod launch;
mod moment;

pub use calls::{LeaseCall, Start};
pub(super) use calls::{METHODS, read};
pub(super) use casts::CACHE_IMAGE;
pub use casts::{HostCommand, cast};
pub use launch::without_secrets;
pub use moment::Moment;
