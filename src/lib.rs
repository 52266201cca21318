//! A virtual-machine scheduler on RabbitMQ whose racing workers never overbook.

// The proof that a future which holds a lapin channel is `Send` runs deep.
#![recursion_limit = "256"]
#![warn(missing_docs)]

#[doc(hidden)]
pub mod bench;
mod bus;
mod cli;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod http;
#[cfg(test)]
mod manual;
mod node;
mod openstack;
mod replay;
mod service;
mod settings;

use zonecast_core::{api, lease, ledger, model, nova, plan, policy, solve, wire, worker, zones};

pub use cli::run;
pub use model::{
    Flavor, Gauge, Group, GroupPolicy, Image, Name, Platform, Profile, Properties, Readings, Refusal,
    Request, Resource, Resources, Retry, Tried,
};
pub use policy::Registry;
pub use policy::{Filter, Host, Instance, Weigher};
