//! The agent that makes a machine a compute node. `docs/node.md` describes what it does.
//!
//! [`agent`] decides, and does no I/O. [`runner`] carries its wishes out: to the [`store`], to a
//! [driver](drivers), and to the bus.

mod agent;
pub mod drivers;
mod link;
mod machine;
mod runner;
mod settings;
mod store;

pub use agent::Config;
pub use machine::{DiskShare, Machine};
pub use runner::{Node, run};
pub use settings::{DriverKind, NovaSettings, Settings};
pub use store::{StateDir, Store};
