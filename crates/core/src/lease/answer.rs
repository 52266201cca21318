//! What the scheduler says to a request.

use crate::ledger::Excess;
use crate::model::lease::Seconds;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Accepted {
    /// When its VMs are planned to start. None if it joined the queue.
    pub start: Option<Seconds>,
    /// None if leases are free.
    pub price: Option<Price>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Price {
    /// For one VM and hour.
    pub rate: f64,
    /// For the hours that were asked for.
    pub base: f64,
    /// For the time that its victims spend suspending and resuming.
    pub surcharge: f64,
}

impl Price {
    pub fn total(&self) -> f64 {
        self.base + self.surcharge
    }
}

/// Why a lease, or a change to one, was refused.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("a lease with this id exists already")]
    Duplicate,
    #[error("there is no such lease")]
    Unknown,
    #[error("the lease has ended")]
    Ended,
    #[error("the lease has begun, so its start is fixed")]
    Begun,
    #[error("the admission policy does not accept it")]
    NotAdmitted,
    #[error("the hosts that it may use could not take it even if no lease held anything")]
    TooLarge,
    #[error("its start is past, or too near to prepare for")]
    TooSoon { could_start: Option<Seconds> },
    #[error("its image cannot reach the hosts in time")]
    ImageLate { could_start: Option<Seconds> },
    #[error("the hosts have no room for it at that time")]
    NoRoom { could_start: Option<Seconds> },
    #[error("it cannot end by its deadline")]
    Deadline { could_start: Option<Seconds> },
    #[error("over quota: {excess}, at the time that it asks for")]
    OverQuota { excess: Excess, could_start: Option<Seconds> },
    #[error("its price of {:.2} is more than its owner will pay", .0.total())]
    Declined(Price),
}

impl Denial {
    /// The earliest later start at which the lease would fit without preempting anything.
    pub fn could_start(&self) -> Option<Seconds> {
        match *self {
            Self::TooSoon { could_start }
            | Self::ImageLate { could_start }
            | Self::NoRoom { could_start }
            | Self::OverQuota { could_start, .. }
            | Self::Deadline { could_start } => could_start,
            _ => None,
        }
    }
}

/// A change to a lease's times. What is None stays as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Revision {
    pub start: Option<Seconds>,
    /// The whole running time, with what has been run already.
    pub duration_s: Option<Seconds>,
    pub deadline: Option<Seconds>,
}
