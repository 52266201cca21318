//! The API tier and the operator: who asks for what, and when.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde_json::{Value, json};

use super::config::POISON_PROJECT;
use super::coverage::Outcome;
use super::trace::Millis;
use super::world::{Action, STORM_MS, World};

/// The requests of one burst come within this time.
const BURST_MS: Millis = 40;

#[derive(Default)]
pub struct Clients {
    pub has_sent_poison: bool,
    requests: usize,
    bursts: Vec<Millis>,
    specs: BTreeMap<String, InstanceSpec>,
    /// The instances that have been deleted, moved or requested again. Each gets only one of these.
    acted_on: BTreeSet<String>,
    /// By request id, those that are sent afresh if they are refused.
    to_resend: BTreeMap<String, Bytes>,
}

/// What its request said of an instance.
#[derive(Clone)]
struct InstanceSpec {
    size: Value,
    group: Value,
    project: Option<&'static str>,
}

impl Clients {
    pub fn group_of(&self, instance: &str) -> Value {
        self.specs[instance].group["uuid"].clone()
    }

    pub fn project_of(&self, instance: &str) -> Option<&'static str> {
        self.specs[instance].project
    }
}

impl World {
    pub fn plan_requests(&mut self) {
        for _ in 0..self.rng.usize(3..10) {
            let at = self.rng.u64(500..STORM_MS - 1000);
            self.clients.bursts.push(at);
            for _ in 0..self.rng.usize(1..if self.has_leases { 3 } else { 7 }) {
                let delay = at + self.rng.u64(..BURST_MS);
                if self.one_in(25) {
                    self.send_unreadable(delay);
                } else {
                    self.order_instances(delay);
                }
            }
        }
    }

    /// A time in the storm: as often as not, one at which a burst is being dealt with.
    pub fn around_a_burst(&mut self) -> Millis {
        let burst = self.clients.bursts[self.rng.usize(..self.clients.bursts.len())];
        if self.rng.bool() { burst + self.rng.u64(..2 * BURST_MS) } else { self.rng.u64(..STORM_MS) }
    }

    fn order_instances(&mut self, delay: Millis) {
        let batch_odds = self.site.as_ref().map_or(3, |site| site.batch_odds);
        let count = if self.one_in(batch_odds) { self.rng.usize(2..=4) } else { 1 };
        let first = self.clients.specs.len();
        let instances: Vec<String> = (first..first + count).map(|number| format!("vm{number}")).collect();
        let size = self.draw_size();
        // Zones race for a group only while it has no members, so a tree gets new groups as it goes.
        let (kinds, era) = match &self.site {
            Some(site) => (site.group_odds, (self.clients.bursts.len() / 2).to_string()),
            None => (10, String::new()),
        };
        let group = match self.rng.u8(..kinds) {
            0 => json!({"uuid": format!("together{era}"), "policy": "affinity"}),
            1 => json!({"uuid": format!("apart{era}"), "policy": "anti-affinity"}),
            2 => {
                json!({"uuid": format!("pairs{era}"), "policy": "anti-affinity", "rules": {"max_server_per_host": 2}})
            }
            _ => Value::Null,
        };
        let project = self.has_quotas.then(|| ["red", "blue"][self.rng.usize(..2)]);
        let instance_spec = InstanceSpec { size, group, project };
        self.clients.specs.extend(instances.iter().map(|id| (id.clone(), instance_spec.clone())));
        let mut args = build_args(&instances, &instance_spec);
        if self.rng.bool() {
            args["request_spec"]["min_count"] = self.rng.usize(1..=count).into();
        }
        let is_call = self.one_in(5);
        let (id, body) = self.send(delay, "run_instance", args, is_call);
        if self.one_in(3) {
            self.clients.to_resend.insert(id, body);
        }
    }

    fn draw_size(&mut self) -> Value {
        json!({"memory_mb": 512 << self.rng.u8(..4), "vcpus": self.rng.u8(1..=2)})
    }

    fn send_unreadable(&mut self, delay: Millis) {
        if self.rng.bool() {
            self.clients.requests += 1;
            self.after(delay, Action::Send(format!("{{torn {}", self.clients.requests).into()));
        } else {
            let is_call = self.rng.bool();
            self.send(delay, "run_instance", json!({"request_spec": {"instance_type": {}}}), is_call);
        }
    }

    pub fn send_poison(&mut self) {
        self.clients.has_sent_poison = true;
        let instance_spec =
            InstanceSpec { size: self.draw_size(), group: Value::Null, project: Some(POISON_PROJECT) };
        self.send(0, "run_instance", build_args(&["vm-bad".into()], &instance_spec), false);
    }

    /// A node gives back the arguments of a build that it failed.
    pub fn reschedule(&mut self, cast: &Value) {
        let mut filter_properties = cast["filter_properties"].clone();
        filter_properties["request_spec"].take();
        let args = json!({"request_spec": cast["request_spec"], "filter_properties": filter_properties});
        self.send(0, "run_instance", args, false);
    }

    /// Deletes, releases, moves or keeps a running instance.
    pub fn act_as_owner(&mut self, node: usize, instance: &str) {
        let is_there = self.nodes[node].guests.contains_key(instance);
        let choice = self.rng.u8(..8);
        // Nothing moves beside leases or in a tree, and a calm tree only fills.
        let choices = self
            .site
            .as_ref()
            .map_or(if self.has_leases { 4 } else { 6 }, |site| if site.is_calm { 0 } else { 4 });
        if !is_there
            || self.now >= STORM_MS
            || choice >= choices
            || !self.clients.acted_on.insert(instance.into())
        {
            return;
        }
        let InstanceSpec { size: mut record, group, project } = self.clients.specs[instance].clone();
        record["project_id"] = project.into();
        (record["uuid"], record["host"]) = (instance.into(), self.nodes[node].name.as_str().into());
        let is_call = self.one_in(4);
        match choice {
            0 | 1 => self.destroy(node, instance),
            2 | 3 => {
                self.destroy(node, instance);
                self.send(0, "release_instance", json!({"instance_uuid": instance}), is_call);
            }
            4 => {
                let (size, filters) = (self.draw_size(), json!({"instance_group": group}));
                let args = json!({"instance": record, "instance_type": size, "filter_properties": filters});
                self.send(0, "prep_resize", args, is_call);
            }
            _ => drop(self.send(0, "live_migration", json!({"instance": record, "dest": null}), is_call)),
        }
    }

    pub fn declare_down(&mut self, node: usize) {
        self.send(0, "host_down", json!({"host": self.nodes[node].name}), true);
    }

    pub fn read_result(&mut self, body: &[u8]) {
        if self.clients.to_resend.is_empty() || self.now >= STORM_MS {
            return;
        }
        let result: Value = serde_json::from_slice(body).expect("a result is JSON");
        let request = result["args"]["request_id"].as_str().and_then(|id| self.clients.to_resend.remove(id));
        // A root keeps no claim on what its children run, and yet must not have it built again.
        let is_resent = self.site.is_some() || result["args"]["placements"][0].is_null();
        if let Some(request) = request.filter(|_| is_resent) {
            self.within(2000, Action::Send(request));
        }
    }

    /// The operator asks again for the instances that were running on a host that is down.
    pub fn read_reply(&mut self, body: &[u8]) {
        let reply: Value = serde_json::from_slice(body).expect("a reply is JSON");
        let Some(host) = reply["result"]["host"].as_str() else { return };
        let node = self.node_named(host);
        for instance in reply["result"]["lost"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if self.clients.specs.contains_key(instance)
                && self.nodes[node].guests.contains_key(instance)
                && self.clients.acted_on.insert(instance.into())
            {
                let args = build_args(&[instance.into()], &self.clients.specs[instance]);
                self.send(0, "run_instance", args, false);
                self.coverage.count(Outcome::Replaced);
            }
        }
    }

    pub fn send(&mut self, delay: Millis, method: &str, args: Value, is_call: bool) -> (String, Bytes) {
        self.clients.requests += 1;
        let id = format!("req{}", self.clients.requests);
        let mut request =
            json!({"method": method, "version": "2.0", "args": args, "_context_request_id": id});
        if ["host_down", "release_instance", "prep_resize", "live_migration"].contains(&method) {
            request["_context_is_admin"] = true.into();
        }
        if is_call {
            request["_msg_id"] = id.as_str().into();
        }
        let has_unique_id = self.rng.bool();
        if has_unique_id {
            request["_unique_id"] = id.as_str().into();
        }
        let body = Bytes::from(request.to_string());
        self.after(delay, Action::Send(body.clone()));
        if (has_unique_id || self.site.is_some()) && self.one_in(8) {
            // As a publisher does that has missed its confirm.
            let again = delay + self.latency();
            self.after(again, Action::Send(body.clone()));
        }
        (id, body)
    }
}

fn build_args(instances: &[String], InstanceSpec { size, group, project }: &InstanceSpec) -> Value {
    let owner = json!({"project_id": project});
    let spec = json!({"instance_uuids": instances, "instance_type": size, "instance_properties": owner});
    json!({"request_spec": spec, "filter_properties": {"instance_group": group}})
}
