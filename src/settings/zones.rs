//! A zone's place in a tree: the options, and what the worker and the bus each take from them.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::error::quoted;
use super::ranges::check_name;
use super::{Error, Settings};
use crate::bus::{self, Link, Links, MAX_KEY_BYTES, MAX_TOPIC_BYTES, Names, TransportUrl};
use crate::zones::{self, Config};

/// With the longest topic, it leaves room for the name of a child's outbox.
const MAX_ZONE_NAME_BYTES: usize = 40;

const OFFER_TIMEOUT_SECONDS: std::ops::RangeInclusive<f64> = 0.01..=3600.0;

/// This zone's identity in a [tree](zones.md).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Zone {
    /// This zone's name. Up to 40 letters, digits, `-`, `_`, `.` and `:`.
    zone_name: String,
    /// What the zone says of itself to its parent, as a list of `key=value`.
    zone_capabilities: Vec<String>,
    /// Seals the zone's offers, and its leases' launch arguments. It is 64 hex digits, and the same for all
    /// the zone's workers. In a list, the first key seals and any opens, which allows
    /// [rotation](configuring.md#rotating-the-key).
    build_plan_encryption_key: Vec<Key>,
    /// A child that leaves this many polls in a row unanswered is offline. At least 1.
    pub(super) zone_failures_to_offline: u32,
    /// Passes a command on an instance that is not here to the child that has it.
    enable_zone_routing: bool,
}

/// The [child zones](zones.md), and how they are asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tree {
    /// Seconds that a child may take to reply, from 0.01 to 3600.
    offer_timeout: f64,
    /// How many zones a request may pass through before it reaches this one. At least 1.
    pub(super) max_hops: u16,
    /// Seconds for which an offer can be built. At least 1.
    pub(super) blob_lifetime: u32,
    /// How many children are asked at first. All are asked before a refusal. At least 1.
    pub(super) asked_first: u16,
    /// Each child is a name, or a table with `name` and any of [`transport_url`, `scheduler_topic` and
    /// `control_exchange`](zones.md), `weight_scale` and `weight_offset`. A name is unique, and spelt like a
    /// `zone_name`. A URL with the parent's virtual host and one of its members means the same broker, and
    /// its account is not used. The cost of the child's offers is multiplied by `weight_scale` (1 by default,
    /// at least 0), and then `weight_offset` (0 by default) is added. No child may be this zone, or the same
    /// zone as another child.
    children: Vec<Child>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename = "NameOrTable")]
struct Child {
    name: String,
    scheduler_topic: Option<String>,
    #[serde(serialize_with = "without_password")]
    transport_url: Option<TransportUrl>,
    control_exchange: Option<String>,
    weight_offset: f64,
    weight_scale: f64,
}

/// A key is serialised only to be shown, so it becomes stars.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Key(zones::Key);

impl Default for Zone {
    fn default() -> Self {
        let config = Config::default();
        Self {
            zone_name: config.name.to_string(),
            zone_capabilities: Vec::new(),
            build_plan_encryption_key: Vec::new(),
            zone_failures_to_offline: config.failures_to_offline,
            enable_zone_routing: config.reroutes,
        }
    }
}

impl Default for Tree {
    fn default() -> Self {
        let config = Config::default();
        Self {
            offer_timeout: config.offer_timeout.as_secs_f64(),
            max_hops: config.max_hops as u16,
            blob_lifetime: config.blob_lifetime,
            asked_first: config.asked_first as u16,
            children: Vec::new(),
        }
    }
}

impl Default for Child {
    fn default() -> Self {
        let zones::Child { weight_offset, weight_scale, .. } = zones::Child::named("");
        let (scheduler_topic, transport_url, control_exchange) = (None, None, None);
        Self {
            name: String::new(),
            scheduler_topic,
            transport_url,
            control_exchange,
            weight_offset,
            weight_scale,
        }
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut key = [0; 32];
        // The decoder's own error would quote a character of the key.
        hex::decode_to_slice(text.trim(), &mut key)
            .map_err(|_| "a key must be 64 hex digits; make one with `openssl rand -hex 32`")?;
        Ok(Self(zones::Key(key)))
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("***")
    }
}

fn without_password<S: Serializer>(url: &Option<TransportUrl>, serializer: S) -> Result<S::Ok, S::Error> {
    url.as_ref().map(TransportUrl::to_string).serialize(serializer)
}

fn capability(text: &str) -> Option<(&str, &str)> {
    let (key, value) = text.split_once('=')?;
    (!key.trim().is_empty() && !text.contains(char::is_control)).then_some((key.trim(), value.trim()))
}

impl Settings {
    /// What the worker needs to know of the tree.
    pub fn zones(&self) -> Config {
        let (zone, tree) = (&self.zone, &self.tree);
        let capabilities = zone.zone_capabilities.iter().filter_map(|text| capability(text));
        let child = |child: &Child| zones::Child {
            name: child.name.as_str().into(),
            weight_offset: child.weight_offset,
            weight_scale: child.weight_scale,
        };
        Config {
            name: zone.zone_name.as_str().into(),
            capabilities: capabilities.map(|(key, value)| (key.into(), value.into())).collect(),
            keys: zone.build_plan_encryption_key.iter().map(|key| key.0.clone()).collect(),
            blob_lifetime: tree.blob_lifetime,
            offer_timeout: Duration::from_secs_f64(tree.offer_timeout),
            failures_to_offline: zone.zone_failures_to_offline,
            max_hops: tree.max_hops.into(),
            asked_first: tree.asked_first.into(),
            reroutes: zone.enable_zone_routing,
            children: tree.children.iter().map(child).collect(),
        }
    }

    /// The links to the children from a zone at `home`. After a reload, that is still where the
    /// worker started, whatever the files say now.
    pub fn links(&self, home: &bus::Settings) -> Result<Links, Error> {
        let address = self.zones().address(&home.scheduler_topic);
        let mut children: Vec<Link> = Vec::new();
        for (at, child) in self.tree.children.iter().enumerate() {
            let link = child.link(home);
            let checked = child.check().and_then(|()| check_place(&link, &children, home, &address));
            checked.map_err(|(field, problem)| {
                self.origins.error_at(&format!("zones.children[{at}]{field}"), problem)
            })?;
            children.push(link);
        }
        Ok(Links { address, children })
    }
}

pub fn check(settings: &Settings) -> Result<(), Error> {
    let Settings { zone, tree, origins, .. } = settings;
    check_name(&zone.zone_name, MAX_ZONE_NAME_BYTES)
        .map_err(|problem| origins.error_at("DEFAULT.zone_name", problem))?;
    let mut keys = std::collections::BTreeSet::new();
    for text in &zone.zone_capabilities {
        let problem = match capability(text) {
            Some((key, _)) if keys.insert(key) => continue,
            Some((key, _)) => format!("{} is given twice; put `;` between its values", quoted(key)),
            None => format!("expected `key=value` on one line, found {}", quoted(text)),
        };
        return Err(origins.error_at("DEFAULT.zone_capabilities", problem));
    }
    if !OFFER_TIMEOUT_SECONDS.contains(&tree.offer_timeout) {
        let (least, most) = OFFER_TIMEOUT_SECONDS.into_inner();
        return Err(
            origins.error_at("zones.offer_timeout", format!("must be from {least} to {most} seconds"))
        );
    }
    settings.links(&settings.bus).map(drop)
}

/// The rest of the path to a child's field, and what is wrong there.
type Fault = (&'static str, String);

impl Child {
    fn link(&self, home: &bus::Settings) -> Link {
        let far = self.transport_url.clone().filter(|url| !url.is_same_place(&home.transport_url));
        let usual_topic = if far.is_some() { bus::DEFAULT_TOPIC } else { &self.name };
        let topic = self.scheduler_topic.as_deref().unwrap_or(usual_topic);
        let exchange = self.control_exchange.as_ref().unwrap_or(&home.control_exchange);
        Link { name: self.name.as_str().into(), names: Names::new(exchange, topic), far }
    }

    fn check(&self) -> Result<(), Fault> {
        check_name(&self.name, MAX_ZONE_NAME_BYTES).map_err(|problem| (".name", problem))?;
        for (field, name) in
            [(".scheduler_topic", &self.scheduler_topic), (".control_exchange", &self.control_exchange)]
        {
            name.iter()
                .try_for_each(|name| check_name(name, MAX_TOPIC_BYTES))
                .map_err(|problem| (field, problem))?;
        }
        if self.weight_scale < 0.0 {
            return Err((".weight_scale", format!("must be at least 0, but is {}", self.weight_scale)));
        }
        Ok(())
    }
}

fn check_place(link: &Link, earlier: &[Link], home: &bus::Settings, address: &str) -> Result<(), Fault> {
    let (name, topic) = (quoted(&link.name), &link.names.requests);
    let is_same_zone = |other: &&Link| {
        let [here, there] = [link, other].map(|link| link.far.as_ref().unwrap_or(&home.transport_url));
        other.names.requests == *topic && here.is_same_place(there)
    };
    let cure = "give it its own scheduler_topic or transport_url";
    Err(if earlier.iter().any(|other| other.name == link.name) {
        (".name", format!("an earlier child is also called {name}"))
    } else if let Some(other) = earlier.iter().find(is_same_zone) {
        ("", format!("{name} is the same zone as {}; {cure}", quoted(&other.name)))
    } else if link.far.is_none() && *topic == home.scheduler_topic {
        ("", format!("{name} is this zone itself, which makes a cycle; {cure}"))
    } else if link.far.is_none() && home.names().is_own_queue(topic) {
        ("", format!("the topic of {name} is one of this zone's own queues; {cure}"))
    } else if link.names.answer_key(address).len() > MAX_KEY_BYTES {
        ("", "its topic, this zone's topic and zone_name are together too long for a routing key".to_owned())
    } else {
        return Ok(());
    })
}
