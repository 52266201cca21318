//! The agent that makes a machine a compute node. `docs/node.md` describes what it does.
//!
//! [`zonecast_core::agent`] decides. [`runner`] carries out its effects on the [`store`], a
//! [driver](drivers) and the bus.

pub mod drivers;
mod link;
mod machine;
mod offer;
mod pci_address;
mod runner;
mod settings;
mod store;

pub use machine::{DiskShare, Machine};
pub use offer::{BadHardwareOption, ComputeSettings, CpuList, Offer, PciSettings, ReservedPages};
pub use runner::{Config, Node, run};
pub use settings::{DriverKind, NovaSettings, Settings};
pub use store::{StateDir, Store};
