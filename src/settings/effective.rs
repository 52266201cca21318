//! Every option's value and origin, fit to be shown.

use serde_json::Value;

use super::{Key, Origin, Settings};

pub struct EffectiveOption {
    pub key: Key,
    /// With any password or key hidden.
    pub value: Value,
    pub origin: Origin,
}

impl Settings {
    /// Every option, sorted by section and name.
    pub fn in_force(&self) -> Vec<EffectiveOption> {
        let mut values = self.values(|_| true);
        values.sort_by(|a, b| a.0.cmp(&b.0));
        let show = |(key, value): (Key, Value)| EffectiveOption {
            value: match self.fencing.command.first() {
                _ if key.name == "transport_url" => self.bus.transport_url.to_string().into(),
                // Its arguments may hold a password.
                Some(program) if key.to_string() == "fencing.command" => [program, "***"].into(),
                _ => value,
            },
            origin: self.origins.of(&key.to_string()).clone(),
            key,
        };
        values.into_iter().map(show).collect()
    }

    /// The options that `newer` changes, and that a running worker cannot follow.
    pub fn needing_restart(&self, newer: &Self) -> Vec<String> {
        let [old, new] = [self, newer].map(|settings| settings.values(|part| part.needs_restart));
        let changes = old.into_iter().zip(new).filter(|(old, new)| old != new);
        let mut changed: Vec<_> = changes.map(|((key, _), _)| key.to_string()).collect();
        // All tokens serialise as the same stars, so two of them are compared here.
        if self.http.token.as_ref().zip(newer.http.token.as_ref()).is_some_and(|(old, new)| old != new) {
            changed.push("http.token".to_owned());
        }
        changed
    }
}
