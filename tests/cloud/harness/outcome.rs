//! What the nodes and the results queue received.

use std::collections::BTreeMap;

use lapin::message::Delivery;
use serde::Deserialize;
use serde_json::Value;

use super::unwrapped;

/// The arguments of a `schedule_result`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct ScheduleResult {
    pub request_id: String,
    pub reservation_id: Option<String>,
    pub placements: Vec<Placement>,
    pub unplaced: Vec<Value>,
    pub error: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Placement {
    /// A uuid, or the 2011 generation's integer.
    pub instance: Value,
    pub host: String,
    /// For a host below the zone that was asked, its zone and the way there.
    pub zone: Option<String>,
    #[serde(default)]
    pub zone_path: Vec<String>,
}

/// A message that reached a compute node.
#[derive(Debug, Clone, PartialEq)]
pub struct Cast {
    pub host: String,
    pub body: Value,
}

impl Cast {
    /// The id of the one instance that it builds.
    pub fn instance(&self) -> String {
        let args = &self.body["args"];
        match args["request_spec"]["instance_uuids"].as_array().map(Vec::as_slice) {
            Some([id]) => text(id),
            Some(ids) => panic!("a cast must build one instance, not {ids:?}"),
            None => text(&args["instance_id"]),
        }
    }
}

fn text(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), str::to_owned)
}

/// One request's result, and the casts that came before it.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub result: ScheduleResult,
    pub casts: Vec<Cast>,
}

impl Outcome {
    /// The host of each placed instance. It checks that the casts say the same as the result.
    #[track_caller]
    pub fn hosts(&self) -> Vec<&str> {
        let mut promised: Vec<_> =
            self.result.placements.iter().map(|p| (text(&p.instance), &p.host)).collect();
        let mut cast: Vec<_> = self.casts.iter().map(|cast| (cast.instance(), &cast.host)).collect();
        promised.sort();
        cast.sort();
        assert_eq!(cast, promised, "the casts differ from the result");
        self.result.placements.iter().map(|placement| placement.host.as_str()).collect()
    }

    /// The reason of a refusal. It checks that nothing was cast.
    #[track_caller]
    pub fn refusal(&self) -> &str {
        assert_eq!(self.result.error.as_deref(), Some("NoValidHost"), "{self:?}");
        assert!(self.hosts().is_empty(), "{self:?}");
        self.result.reason.as_deref().expect("a refusal has a reason")
    }
}

/// The results of many requests, by request id, and all their casts.
#[derive(Debug, Default)]
pub struct Tally {
    pub results: BTreeMap<String, ScheduleResult>,
    pub casts: Vec<Cast>,
}

impl Tally {
    /// Adds a cast or a result.
    #[track_caller]
    pub fn add(&mut self, delivery: &Delivery) {
        let mut body = unwrapped(&delivery.data);
        if let Some(host) = delivery.routing_key.as_str().strip_prefix("compute.") {
            self.casts.push(Cast { host: host.to_owned(), body });
        } else {
            assert_eq!(body["method"], "schedule_result");
            self.add_result(serde_json::from_value(body["args"].take()).expect("a well-formed result"));
        }
    }

    /// Checks that a result which repeats is unchanged.
    fn add_result(&mut self, result: ScheduleResult) {
        let first = self.results.entry(result.request_id.clone()).or_insert_with(|| result.clone());
        assert_eq!(*first, result, "a request had two outcomes");
    }

    pub fn refusals(&self) -> usize {
        self.results.values().filter(|result| result.error.as_deref() == Some("NoValidHost")).count()
    }

    /// The instances on each host, going by the casts. It checks that no instance went to two
    /// hosts, that no host got more than `slots`, and that the results say the same.
    #[track_caller]
    pub fn audit(&self, slots: usize) -> BTreeMap<&str, Vec<String>> {
        let mut host_of = BTreeMap::new();
        for cast in &self.casts {
            let first = *host_of.entry(cast.instance()).or_insert(cast.host.as_str());
            assert_eq!(first, cast.host, "{} went to two hosts", cast.instance());
        }
        let placements = self.results.values().flat_map(|result| &result.placements);
        let promised: BTreeMap<_, _> = placements.map(|p| (text(&p.instance), p.host.as_str())).collect();
        assert_eq!(host_of, promised, "the casts differ from the results");

        let mut guests = BTreeMap::<_, Vec<_>>::new();
        for (instance, host) in host_of {
            guests.entry(host).or_default().push(instance);
        }
        for (host, instances) in &guests {
            assert!(instances.len() <= slots, "{host} is overbooked: {instances:?}");
        }
        guests
    }
}
