//! A virtual-machine scheduler on RabbitMQ whose racing workers never overbook.

mod bus;
mod cli;
mod http;
mod ledger;
mod model;
mod plan;
mod policy;
mod service;
mod settings;
mod wire;
mod worker;

pub use cli::run;
pub use policy::Registry;
