//! The five calls about leases, their replies, and the casts that carry a lease out.

mod calls;
mod casts;
mod launch;
mod moment;
mod replies;

pub use calls::{Asked, LeaseCall, LeaseChange, LeaseQuery, Start};
pub(super) use calls::{read, serves};
pub(super) use casts::CACHE_IMAGE;
pub use casts::{HostCommand, LeaseCastEncoder};
pub use launch::without_secrets;
pub use moment::Moment;
pub use replies::{LeaseView, Period, Seat};
