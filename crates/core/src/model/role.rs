//! What the sender of a message may ask, as far as the broker can prove who sent it.

use super::Name;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Role {
    /// An operator, a worker or a parent zone; or anyone, in a zone whose accounts have no roles.
    #[default]
    Trusted,
    /// An API tier, which speaks for tenants.
    Api,
    /// The node of this host.
    Node(Name),
    /// A child zone, which only answers.
    Child,
    /// One of Nova's services, through Nova's own queues.
    Nova,
    /// The message came by a way that none of these uses.
    Unknown,
}

impl Role {
    /// An account's role is its name up to the first `-`, as in `operator-ana` or `node-kvm-1`.
    pub fn of_account(account: &str) -> Self {
        match account.split_once('-').unwrap_or((account, "")) {
            ("operator" | "worker" | "parent", _) => Self::Trusted,
            ("node", host) if !host.is_empty() => Self::Node(host.into()),
            _ => Self::Api,
        }
    }
}
