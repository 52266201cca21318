//! NUMA cells, pinned CPUs, huge pages and PCI devices. A host has *cells*, and a guest has *nodes*.
//!
//! A host reports its [`Topology`]. A flavor and an image give a guest its [`Needs`]. An [`Assignment`] is the
//! part of one host's topology that meets them.

mod aliases;
mod assignment;
mod clash;
mod cpu_set;
mod layout;
mod misfit;
mod needs;
mod networks;
mod topology;
mod topology_use;

pub use aliases::{Aliases, JsonObjects};
pub use assignment::{AssignedDevices, AssignedNode, Assignment};
pub use clash::Clash;
pub use cpu_set::{CpuSet, MAX_CPUS};
pub use layout::{HARDWARE_PROPERTIES, HARDWARE_SPECS};
pub use misfit::{Lack, Misfit};
pub use needs::{
    CpuPolicy, DeviceMatch, DeviceRequest, EmulatorPolicy, Needs, Node, NumaPolicy, PageSize, ThreadPolicy,
};
pub use networks::{Network, networks_in};
pub use topology::{BadTopology, Cell, Core, DeviceKind, DeviceType, MAX_CELLS, Pages, Pool, Topology};
pub use topology_use::{CellUse, TopologyUse};
