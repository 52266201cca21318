//! What zonecast knows of Nova and Placement when it stands in for nova-scheduler. `docs/nova.md` describes it.
//!
//! A [`Call`] is one `select_destinations`. The pre-filters make a [`Demand`] of it, which has the [`Query`] for
//! Placement and the request for the planner. Whatever a worker needs from outside leaves it as an [`Ask`].

mod ask;
mod call;
mod candidates;
mod catalog;
mod demand;
mod query;
mod server;
#[cfg(test)]
mod tests;

pub use ask::{
    Allocated, Answer, Ask, AskId, Consumer, Held, NetworkNeeds, Node, Outage, Phase, Sealed, Service,
};
pub use call::{Call, Destination, Network};
pub use candidates::{Allocation, Candidates, Inventory, Provider, Share, Tree};
pub use catalog::{Aggregate, Catalog, Cell};
pub use demand::Demand;
pub use query::{Group, Query, Traits};
pub use server::{Server, Sighting, move_id};

/// The name of nova-scheduler's queue, and of its service's topic.
pub const TOPIC: &str = "scheduler";

/// The options of `nova.conf` that only this mode reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub limit_tenants_to_placement_aggregate: bool,
    pub placement_aggregate_required_for_tenants: bool,
    pub enable_isolated_aggregate_filtering: bool,
    pub query_placement_for_image_type_support: bool,
    pub query_placement_for_routed_network_aggregates: bool,
    pub image_metadata_prefilter: bool,
    pub disable_fallback_pcpu_query: bool,
    /// A cloud of up to this many nodes is read whole for each call, which costs no more than checking a guess.
    pub read_whole_up_to: usize,
    pub sends_notifications: bool,
    /// The calls are copies, to be compared with nova-scheduler's answers.
    pub is_shadow: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            limit_tenants_to_placement_aggregate: false,
            placement_aggregate_required_for_tenants: false,
            enable_isolated_aggregate_filtering: false,
            query_placement_for_image_type_support: false,
            query_placement_for_routed_network_aggregates: false,
            image_metadata_prefilter: false,
            disable_fallback_pcpu_query: false,
            read_whole_up_to: 32,
            sends_notifications: false,
            is_shadow: false,
        }
    }
}
