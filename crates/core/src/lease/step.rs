//! What the scheduler did, for hosts to carry out and for accounts to record.

use serde::{Deserialize, Serialize};

use crate::ledger::calendar::{Hosts, Move, Payload};
use crate::model::lease::{Fate, HostNumber, LeaseId, Seconds};

/// Steps are to be carried out in their order: one may need the room that an earlier one gives back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub at: Seconds,
    pub lease: LeaseId,
    pub action: Action,
}

/// `Hosts` name the host of each VM. `until` is when the action is planned to be over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Its image sets out for these hosts. Of the leases that share a transfer, all but the first
    /// are `shared`.
    FetchImage {
        hosts: Vec<HostNumber>,
        until: Seconds,
        shared: bool,
    },
    /// The VMs start from zero.
    Start {
        hosts: Hosts,
        until: Seconds,
    },
    /// The VMs stop working and are saved.
    Suspend {
        hosts: Hosts,
        until: Seconds,
    },
    /// The suspension is over, and its room is free.
    Suspended,
    Migrate {
        #[serde(rename = "cargo")]
        payload: Payload,
        moves: Vec<Move>,
        until: Seconds,
    },
    Resume {
        hosts: Hosts,
        until: Seconds,
    },
    /// The resumption is over, and the VMs work again.
    Resumed {
        hosts: Hosts,
        until: Seconds,
    },
    /// The VMs, running or suspended, are destroyed for good. `End` follows at `until`.
    Stop {
        hosts: Hosts,
        until: Seconds,
    },
    /// The VMs, running or suspended, are destroyed and their work is lost. The lease starts again,
    /// unless it then fails.
    Kill {
        hosts: Hosts,
    },
    /// A host was lost or shrank, and the lease has this plan instead.
    Moved {
        hosts: Hosts,
        start: Seconds,
    },
    /// The last step of every lease that was not refused.
    End(Fate),
}
