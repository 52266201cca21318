//! The exchanges and queues through which Nova reaches its scheduler.

use lapin::{ExchangeKind, types::AMQPValue};

use super::declarer::{Argument, Kind, Object, QUEUE_TYPE, text};
use crate::bus::{NovaQueues, SHADOW_ZONE};
use crate::nova::TOPIC;

/// A shadow that falls behind drops its oldest copies, and never holds up Nova's publishers.
const MAX_COPIES: i64 = 1000;
const COPY_TTL_MS: i64 = 30_000;

/// A queue, its exchange and its key.
#[derive(Clone)]
pub struct Binding {
    pub exchange: Object,
    pub queue: Object,
    pub key: String,
}

impl NovaQueues {
    /// Those of one scheduler. Its fanout queue gets a new name each time.
    pub(super) fn of_scheduler(&self) -> Vec<Binding> {
        let mut bindings = vec![self.fanout()];
        if self.is_shadow {
            let bounds = [("x-max-length", MAX_COPIES), ("x-message-ttl", COPY_TTL_MS)].map(number);
            let arguments = bounds.into_iter().chain([(QUEUE_TYPE, text("classic"))]);
            let queue = Object {
                auto_delete: true,
                ..Object::durable_queue(&format!("{SHADOW_ZONE}.calls"), arguments)
            };
            bindings.push(Binding { queue, ..self.of_topic(TOPIC) });
        } else {
            bindings.extend([self.of_topic(&format!("{TOPIC}.{}", self.host)), self.of_topic(TOPIC)]);
        }
        bindings
    }

    /// The queue that has a topic's name, on the control exchange.
    pub(super) fn of_topic(&self, topic: &str) -> Binding {
        let (durable, auto_delete) = (self.is_durable || self.is_quorum, self.is_auto_delete);
        let kind = Kind::Exchange(ExchangeKind::Topic);
        Binding {
            exchange: Object { name: self.control_exchange.clone(), kind, durable, auto_delete },
            queue: Object {
                durable,
                auto_delete,
                ..Object::durable_queue(topic, self.arguments(self.is_quorum))
            },
            key: topic.into(),
        }
    }

    /// Under `rabbit_stream_fanout` the casts go to the same exchange, so a queue of its own gets them too.
    fn fanout(&self) -> Binding {
        let (name, durable) = (format!("{TOPIC}_fanout"), self.is_fanout_quorum);
        let mut arguments = self.arguments(durable);
        if self.transient_ttl_s > 0 {
            arguments.push(number(("x-expires", self.transient_ttl_s.saturating_mul(1000))));
        }
        let queue = Object::durable_queue(&format!("{name}_{:032x}", fastrand::u128(..)), arguments);
        Binding {
            exchange: Object { durable, auto_delete: true, ..Object::own_exchange(&name) },
            queue: Object { durable, auto_delete: !durable, ..queue },
            key: TOPIC.into(),
        }
    }

    fn arguments(&self, is_quorum: bool) -> Vec<Argument> {
        if is_quorum {
            return self
                .quorum_limits
                .iter()
                .copied()
                .map(number)
                .chain([(QUEUE_TYPE, text("quorum"))])
                .collect();
        }
        self.is_mirrored.then(|| ("x-ha-policy", text("all"))).into_iter().collect()
    }
}

fn number((name, value): (&'static str, i64)) -> Argument {
    (name, AMQPValue::LongLongInt(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The flags of the exchange and of the queue, and the queue's arguments.
    fn describe(Binding { exchange, queue, .. }: &Binding) -> String {
        let flags = |it: &Object| {
            format!("{}{}", if it.durable { "D" } else { "-" }, if it.auto_delete { "A" } else { "-" })
        };
        let Kind::Queue { arguments, .. } = &queue.kind else { panic!("it is no queue") };
        let names = Vec::from_iter(arguments.inner().keys().map(|name| format!(" {name}")));
        format!("{} {}{}", flags(exchange), flags(queue), names.concat())
    }

    #[test]
    fn queues_are_declared_as_oslo_messaging_would() {
        let plain = NovaQueues {
            transient_ttl_s: 1800,
            quorum_limits: vec![("x-delivery-limit", 3)],
            ..NovaQueues::default()
        };
        let quorum = NovaQueues { is_quorum: true, ..plain.clone() };
        let cases = [
            (plain.clone(), "-- --", "-A -A x-expires"),
            (
                NovaQueues { is_durable: true, is_auto_delete: true, is_mirrored: true, ..plain.clone() },
                "DA DA x-ha-policy",
                "-A -A x-expires x-ha-policy",
            ),
            (quorum.clone(), "D- D- x-delivery-limit x-queue-type", "-A -A x-expires"),
            (
                NovaQueues { is_fanout_quorum: true, ..quorum },
                "D- D- x-delivery-limit x-queue-type",
                "DA D- x-delivery-limit x-expires x-queue-type",
            ),
        ];
        for (queues, of_calls, of_casts) in cases {
            assert_eq!(
                Vec::from_iter(queues.of_scheduler().iter().map(describe)),
                [of_casts, of_calls, of_calls]
            );
        }
        let of_shadow = NovaQueues { is_shadow: true, ..plain }.of_scheduler();
        assert_eq!(
            (&*of_shadow[1].queue.name, &*of_shadow[1].key, of_shadow.len()),
            ("zonecast-shadow.calls", TOPIC, 2)
        );
    }
}
