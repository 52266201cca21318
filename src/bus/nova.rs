//! Nova's own queues, as `[oslo_messaging_rabbit]` describes them, and the zone that serves them.

/// The topic and the control exchange of the zone that stands in for nova-scheduler. Nothing of it bears a name
/// of Nova's, and above all its journal is not bound to `scheduler_fanout`, whose casts hold tokens.
pub const NOVA_ZONE: &str = "zonecast";

/// The same for a shadow, whose ledger has no claims.
pub const SHADOW_ZONE: &str = "zonecast-shadow";

/// The broker refuses Nova's own declarations if a queue was first declared otherwise.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NovaQueues {
    pub control_exchange: String,
    /// `[DEFAULT] host`.
    pub host: String,
    /// It takes copies of the calls, and none from Nova's queues.
    pub is_shadow: bool,
    pub is_durable: bool,
    pub is_auto_delete: bool,
    pub is_mirrored: bool,
    pub is_quorum: bool,
    /// The fanout's queues are quorum queues too.
    pub is_fanout_quorum: bool,
    /// For a quorum queue, each of its arguments that is set.
    pub quorum_limits: Vec<(&'static str, i64)>,
    /// How long a fanout's queue outlives its consumer.
    pub transient_ttl_s: i64,
}
