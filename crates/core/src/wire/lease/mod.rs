//! The five calls about leases, and the casts that carry a lease out.

mod calls;
mod casts;
mod moment;

pub use calls::{LeaseCall, Start};
pub(super) use calls::{METHODS, read};
pub(super) use casts::{CACHE_IMAGE, MARK};
pub use casts::{HostCommand, cast, with_lease_id};
pub use moment::Moment;
