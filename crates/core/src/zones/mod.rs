//! What a zone knows of its children, apart from the journal: who is up, what each offers, and
//! which offers to take.

mod blob;
mod children;
mod config;
mod eviction_offers;
mod offer_set;
mod summary;

pub use blob::{Sealer, Target};
pub use children::{Children, Silence};
pub use config::{Child, Config, Key};
pub use eviction_offers::Seat;
pub use offer_set::{Bid, Home, OfferSet, Source};
pub use summary::Summary;
