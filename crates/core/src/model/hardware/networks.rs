//! The networks that a host's virtual switch serves from one cell, and that a guest must therefore be near.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::Name;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    Physical(Name),
    /// All tunnelled networks share one endpoint.
    Tunnels,
}

/// Reads the fields of Nova's NetworkMetadata.
pub fn networks_in(metadata: &Value) -> Vec<Network> {
    let names = metadata["physnets"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut networks: Vec<_> = names.map(|name| Network::Physical(name.into())).collect();
    networks.extend((metadata["tunneled"] == true).then_some(Network::Tunnels));
    networks.sort();
    networks
}
