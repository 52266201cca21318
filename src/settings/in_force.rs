//! Every option's value and origin, fit to be shown.

use serde_json::Value;

use super::{
    BUS, FLAVORS, HOOK, HTTP, Key, LEASES, LIBVIRT, LOGGING, NODE, NOVA_NODE, Origin, POLICY, RABBIT, RULES,
    SIMULATED, Settings, TREE, ZONE,
};

pub struct InForce {
    pub key: Key,
    /// With any password or key hidden.
    pub value: Value,
    pub origin: Origin,
}

impl Settings {
    /// Sorted by section and name.
    pub fn in_force(&self) -> Vec<InForce> {
        let mut values = [
            RULES.values(&self.rules),
            POLICY.values(&self.policy),
            ZONE.values(&self.zone),
            TREE.values(&self.tree),
            FLAVORS.values(&self.catalogue),
            LEASES.values(&self.leases),
            HTTP.values(&self.http),
            NODE.values(&self.node),
            NOVA_NODE.values(&self.nova_node),
            LIBVIRT.values(&self.libvirt),
            HOOK.values(&self.hook),
            SIMULATED.values(&self.simulated),
            self.read_at_start(),
        ]
        .concat();
        values.sort_by(|a, b| a.0.cmp(&b.0));
        let show = |(key, value): (Key, Value)| InForce {
            value: if key.name == "transport_url" {
                self.bus.transport_url.to_string().into()
            } else {
                value
            },
            origin: self.origins.of(&key.to_string()).clone(),
            key,
        };
        values.into_iter().map(show).collect()
    }

    /// The options that `newer` changes, and that a running worker cannot follow.
    pub fn needing_restart(&self, newer: &Self) -> Vec<String> {
        let pairs = self.read_at_start().into_iter().zip(newer.read_at_start());
        let changed = pairs.filter(|(old, new)| old != new).map(|((key, _), _)| key.to_string());
        // A token's value is hidden, so it is compared apart.
        changed.chain((self.http != newer.http).then(|| "http.token".to_owned())).collect()
    }

    fn read_at_start(&self) -> Vec<(Key, Value)> {
        [BUS.values(&self.bus), RABBIT.values(&self.rabbit), LOGGING.values(&self.logging)].concat()
    }
}
