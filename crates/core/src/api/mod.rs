//! The typed calls, replies and pages that the worker, the commands, HTTP and the schemas share.
//!
//! A call's struct is its `args`. To add a call, write its struct, give it a row in the table below, and
//! read it with `origin.args()` in `wire::message`, or in `wire::fleet` if it is for operators.

mod aggregate;
mod evacuation;
mod health;
mod host;
mod inquiry;
mod instance;
mod lease;
mod lease_view;
mod leftovers;
mod page;
mod quota;
mod request;
mod server;
mod server_page;
mod show;
mod status;
mod survey;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::aggregate::*;
pub use self::evacuation::*;
pub use self::health::*;
pub use self::host::*;
pub use self::inquiry::*;
pub use self::instance::*;
pub use self::lease::*;
pub use self::lease_view::*;
pub use self::leftovers::*;
pub use self::page::*;
pub use self::quota::*;
pub use self::request::*;
pub use self::server::*;
pub use self::server_page::*;
pub use self::show::*;
pub use self::status::*;
pub use self::survey::*;
use crate::plan::explanation::Explanation;
use crate::plan::roster::{AggregateRow, HostDetail, HostRow};

/// The arguments of a method that a worker answers.
pub trait Call: Serialize {
    type Reply: DeserializeOwned;

    fn method(&self) -> &'static str;
}

macro_rules! calls {
    ($($method:literal: $call:ty => $reply:ty,)*) => {$(
        impl $call {
            pub const METHOD: &'static str = $method;
        }

        impl Call for $call {
            type Reply = $reply;

            fn method(&self) -> &'static str {
                Self::METHOD
            }
        }
    )*};
}

calls! {
    "run_instance": RunInstance => RunInstanceReply,
    "explain": Explain => Explanation,
    "prep_resize": PrepResize => (),
    "live_migration": LiveMigration => Option<MoveReply>,
    "cancel_move": CancelMove => (),
    "get": Get => GetReply,
    "get_all": GetAll => ServerPage,
    "locate_instance": LocateInstance => Option<Location>,
    "show": Show => ShowReply,

    "status": GetStatus => ZoneStatus,
    "zone_tree": ZoneTree => Survey,
    "inquire": Inquiry => Findings,
    "get_policy": GetPolicy => PolicyInForce,

    "list_hosts": ListHosts => Page<HostEntry>,
    "show_host": ShowHost => Vec<HostDetail>,
    "probe_host": ProbeHost => ProbeReply,
    "host_down": HostDown => HostDownReply,
    "get_evacuation": GetEvacuation => EvacuationReply,
    "clear_leftovers": ClearLeftovers => Vec<Leftover>,
    "disable_hosts": DisableHosts => Vec<HostRow>,
    "enable_hosts": EnableHosts => Vec<HostRow>,
    "forget_hosts": ForgetHosts => Vec<HostRow>,

    "list_aggregates": ListAggregates => Page<AggregateRow>,
    "create_aggregate": CreateAggregate => Vec<AmendedAggregate>,
    "update_aggregate": UpdateAggregate => Vec<AmendedAggregate>,
    "delete_aggregate": DeleteAggregate => Vec<AggregateRow>,
    "list_quotas": ListQuotas => Page<QuotaRow>,

    "create_lease": CreateLease => LeaseView,
    "update_lease": UpdateLease => LeaseView,
    "cancel_lease": CancelLease => LeaseView,
    "get_lease": GetLease => LeaseView,
    "list_leases": ListLeases => Page<LeaseView>,
}
