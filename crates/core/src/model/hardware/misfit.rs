//! Why a guest does not fit a host's cells or devices.

use std::fmt;

use super::PageSize;
use crate::model::Name;

/// It is only numbers, since the index judges thousands of hosts and words none of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Misfit {
    pub lack: Lack,
    pub wanted: i64,
    /// The most that any cell which is too small has, or else what the host has.
    pub free: i64,
    /// The first node that gets no cell.
    pub node: usize,
    /// How many cells have just `free`.
    pub cells: usize,
    /// How many cells would do for the node, if the other nodes did not need them.
    pub contested_cells: usize,
}

/// A cell is checked for these in order, so one that has a later lack came closer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    Cells,
    DividedCpus,
    /// No pages of the size that is asked for divide the node's memory.
    PageSize(PageSize),
    /// In MB.
    Pages(PageSize),
    /// A guest's vCPUs never share a CPU with each other.
    SharedCpus,
    SharedVcpus,
    /// In MB.
    Memory,
    DedicatedCpus,
    Siblings,
    WholeCores,
    Networks,
    Devices(Name),
    NearDevices(Name),
    /// The search for cells that have the devices tried too many.
    Time,
}

impl Misfit {
    pub fn new(lack: Lack, wanted: i64, free: i64) -> Self {
        Self { lack, wanted, free: free.max(0), node: 0, cells: 1, contested_cells: 0 }
    }

    /// Passes if `free` is enough.
    pub fn unless_within(lack: Lack, wanted: i64, free: i64) -> Result<(), Self> {
        if wanted <= free.max(0) { Ok(()) } else { Err(Self::new(lack, wanted, free)) }
    }

    /// Greater for a cell or a host that came closer to fitting.
    pub fn closeness(&self) -> impl Ord + use<> {
        (self.lack.stage(), self.contested_cells, self.free - self.wanted)
    }

    /// The figures, as a sentence: "2 cells have 6 free dedicated CPUs, and node 0 wants 8".
    pub fn figures(&self) -> Option<String> {
        let Self { wanted, free, node, cells, contested_cells, .. } = *self;
        let have = if cells == 1 { "cell has" } else { "cells have" };
        let what = match &self.lack {
            Lack::DividedCpus | Lack::Networks | Lack::Time => return None,
            Lack::Cells => return Some(format!("the host has {free}, and the guest wants {wanted}")),
            Lack::Devices(_) => return Some(format!("{free} free, and the guest wants {wanted}")),
            Lack::NearDevices(_) => {
                return Some(format!(
                    "{free} free near the cells that have room, and the guest wants {wanted}"
                ));
            }
            Lack::PageSize(_) => return Some(format!("none divides the {wanted} MB of node {node}")),
            Lack::Pages(PageSize::Any) => "MB free in pages of one size".into(),
            Lack::Pages(size) => format!("MB free in {size} pages"),
            Lack::SharedCpus => "shared CPUs".into(),
            Lack::SharedVcpus => "shared vCPUs free".into(),
            Lack::Memory => "MB free".into(),
            Lack::DedicatedCpus => format!("free dedicated CPU{}", if free == 1 { "" } else { "s" }),
            Lack::Siblings => "free dedicated CPUs that are siblings".into(),
            Lack::WholeCores => format!("free core{} to isolate", if free == 1 { "" } else { "s" }),
        };
        let contest = match contested_cells {
            0 => String::new(),
            1 => "another node needs the one cell with room, ".into(),
            _ => format!("other nodes need the {contested_cells} cells with room, "),
        };
        Some(format!("{contest}{cells} {have} {free} {what}, and node {node} wants {wanted}"))
    }
}

impl Lack {
    fn stage(&self) -> u8 {
        match self {
            Self::Cells | Self::DividedCpus | Self::PageSize(_) => 0,
            Self::Pages(_) => 1,
            Self::SharedCpus => 2,
            Self::SharedVcpus => 3,
            Self::Memory => 4,
            Self::DedicatedCpus => 5,
            Self::Siblings | Self::WholeCores => 6,
            Self::Networks | Self::Devices(_) | Self::NearDevices(_) | Self::Time => 7,
        }
    }

    pub fn is_of_devices(&self) -> bool {
        matches!(self, Self::Devices(_) | Self::NearDevices(_) | Self::Time)
    }

    /// Whether the host would lack it however empty it was.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Cells | Self::DividedCpus | Self::PageSize(_) | Self::SharedCpus)
    }
}

/// Words that can follow a count of hosts.
impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cells => f.write_str("with too few NUMA cells"),
            Self::DividedCpus => f.write_str("without dedicated CPUs apart from the shared ones"),
            Self::PageSize(PageSize::Any) => f.write_str("without suitable pages"),
            Self::PageSize(size) => write!(f, "without suitable {size} pages"),
            Self::Pages(PageSize::Any) => f.write_str("short of pages"),
            Self::Pages(size) => write!(f, "short of {size} pages"),
            Self::SharedCpus => f.write_str("with too few shared CPUs in a cell"),
            Self::SharedVcpus => f.write_str("short of shared vCPUs in a cell"),
            Self::Memory => f.write_str("short of RAM in a cell"),
            Self::DedicatedCpus => f.write_str("short of dedicated CPUs"),
            Self::Siblings => f.write_str("short of sibling threads"),
            Self::WholeCores => f.write_str("short of whole cores"),
            Self::Networks => f.write_str("short of room in the cells that serve its networks"),
            Self::Devices(alias) => write!(f, "short of the PCI device {alias}"),
            Self::NearDevices(alias) => write!(f, "short of the PCI device {alias} near its cells"),
            Self::Time => f.write_str("with too many ways to combine cells and devices"),
        }
    }
}
