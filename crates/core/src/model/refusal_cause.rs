//! Sorts refusals into a few causes, for counting.

use serde::{Deserialize, Serialize};

use super::ErrorClass;

/// What ruled out the hosts that came closest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalCause {
    Ram,
    Vcpus,
    Disk,
    /// NUMA cells, their dedicated CPUs or their pages.
    Cells,
    /// PCI devices.
    Devices,
    Quota,
    Group,
    NoLiveHost,
    Attempts,
    /// Any other rule, such as a trait that no host has.
    Filter,
    /// No search for a host failed: the instance was not found, say. It also stands for any
    /// cause that a newer release has added.
    #[default]
    #[serde(other)]
    Other,
}

impl RefusalCause {
    /// In the order of their declaration.
    pub const ALL: [Self; 11] = [
        Self::Ram,
        Self::Vcpus,
        Self::Disk,
        Self::Cells,
        Self::Devices,
        Self::Quota,
        Self::Group,
        Self::NoLiveHost,
        Self::Attempts,
        Self::Filter,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ram => "ram",
            Self::Vcpus => "vcpus",
            Self::Disk => "disk",
            Self::Cells => "cells",
            Self::Devices => "devices",
            Self::Quota => "quota",
            Self::Group => "group",
            Self::NoLiveHost => "no_live_host",
            Self::Attempts => "attempts",
            Self::Filter => "filter",
            Self::Other => "other",
        }
    }

    /// The cause of an error of which only the class is known.
    pub fn of_class(class: ErrorClass) -> Self {
        match class {
            ErrorClass::InstanceLimitExceeded => Self::Quota,
            ErrorClass::NoValidHost => Self::Filter,
            _ => Self::Other,
        }
    }

    /// Of several hosts' or zones' causes, the first of those that came closest to fitting.
    pub fn closest(causes: impl IntoIterator<Item = Self>) -> Option<Self> {
        causes.into_iter().min_by_key(|cause| cause.distance())
    }

    /// How far a host was from fitting. Room is checked last, so one that lacks it was otherwise right.
    fn distance(self) -> u8 {
        match self {
            Self::Cells => 0,
            Self::Devices => 1,
            Self::Ram | Self::Vcpus | Self::Disk => 2,
            Self::Group => 3,
            Self::Filter => 4,
            Self::NoLiveHost => 5,
            Self::Quota | Self::Attempts | Self::Other => 6,
        }
    }
}
