//! A zone's delegation with its children, apart from the journal: who is up, what each offers, and
//! which offers to take.

mod blob;
mod children;
mod config;
mod offer_set;
mod page;
mod server;
mod summary;
mod survey;

pub use blob::{Sealer, Target};
pub use children::{Children, Silence};
pub use config::{Child, Config, Key};
pub use offer_set::{Bid, Home, OfferSet, Source};
pub use page::Page;
pub use server::Server;
pub use summary::Summary;
pub use survey::{Branch, Health, Room, Survey, ranges};
