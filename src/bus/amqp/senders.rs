//! Who sent a message, by what the broker checks: its `user_id`, and the exchange that it came through.
//!
//! A sender may leave `user_id` out, so that alone holds nobody back. Where accounts have roles, a node
//! may therefore publish only to the nodes' exchange, on which a message without one counts for nothing.

use lapin::{BasicProperties, Connection, message::Delivery};
use tracing::warn;

use super::topology::Topology;
use crate::{bus::Names, model::Role, worker::Origin};

/// The keys on the nodes' exchange.
pub const REPORT_KEY: &str = "report";
pub const REQUEST_KEY: &str = "request";

/// The account of a connection, as it names itself in `user_id`.
pub struct Account {
    name: String,
    pub role: Role,
}

impl Account {
    pub fn of(connection: &Connection) -> Self {
        let name = connection.status().username();
        Self { role: Role::of_account(&name), name }
    }

    /// An account without a role gains nothing by it, and under a login by token or certificate the
    /// broker may know it by another name.
    pub fn sign(&self, properties: BasicProperties) -> BasicProperties {
        if self.role == Role::Api { properties } else { properties.with_user_id(self.name.as_str().into()) }
    }
}

/// The role behind a message from one of the queues that a zone's workers share.
pub fn role(delivery: &Delivery, queue: &str, topology: &Topology, has_roles: bool) -> Role {
    if topology.is_novas_queue(queue) {
        return Role::Nova;
    }
    let (signed, key, names) = (signed_role(delivery), delivery.routing_key.as_str(), &topology.names);
    if delivery.exchange.as_str() == names.nodes {
        return if matches!(signed, Role::Node(_)) { signed } else { Role::Unknown };
    }
    if !has_roles {
        return Role::Trusted;
    }
    let is_direct = came_through(delivery, &names.control_exchange);
    if queue == names.requests {
        return if is_direct { signed } else { Role::Unknown };
    }
    if is_dead_letter(delivery) {
        return Role::Unknown;
    }
    if queue != names.answers {
        return if is_direct && key == queue { Role::Trusted } else { Role::Unknown };
    }
    let is_from_child = is_direct
        || topology.children.iter().any(|child| came_through(delivery, &child.names.control_exchange));
    let is_answer =
        key == queue || key.split_once('.').is_some_and(|(topic, _)| Names::is_answer_topic(topic));
    if is_from_child && is_answer { Role::Child } else { Role::Unknown }
}

/// The broker stores the exchange to which a message was published, whatever its headers say.
pub fn origin(entry: &Delivery, names: &Names) -> Origin {
    let exchange = entry.exchange.as_str();
    if exchange == names.journal {
        return Origin::Worker;
    }
    if exchange == names.fanout {
        return Origin::Fanout;
    }
    match signed_role(entry) {
        Role::Node(host) if exchange == names.nodes => Origin::Node(host),
        _ => Origin::Unknown,
    }
}

/// Whether a message was published to this exchange with this key, and so by an account that may use the
/// key. The broker checks no key of a dead letter, none that another exchange passes on, and on RabbitMQ
/// 3.10 none in a `CC` header.
pub fn was_sent_to(delivery: &Delivery, exchange: &str, key: &str) -> bool {
    let was_sent =
        came_through(delivery, exchange) && delivery.routing_key.as_str() == key && !is_dead_letter(delivery);
    if !was_sent {
        warn!("dropped a message that reached `{key}` as a dead letter, or by another exchange or key");
    }
    was_sent
}

/// The default exchange counts too, since only workers may write to it.
fn came_through(delivery: &Delivery, exchange: &str) -> bool {
    [exchange, ""].contains(&delivery.exchange.as_str())
}

fn signed_role(delivery: &Delivery) -> Role {
    delivery.properties.user_id().as_ref().map_or(Role::Api, |account| Role::of_account(account.as_str()))
}

fn is_dead_letter(delivery: &Delivery) -> bool {
    delivery.properties.headers().as_ref().is_some_and(|headers| headers.contains_key("x-death"))
}
