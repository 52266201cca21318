//! The API tier: it sends requests, hears their answers, and knows what it has asked for.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use serde_json::{Value, json};

use super::config::POISON_PROJECT;
use super::coverage::Fault;
use super::network::mentions;
use super::trace::{Fact, Millis};
use super::world::{STORM_MS, World};
use super::zones::ROOT;
use crate::broker::{LinkKind, LinkMessage};
use zonecast_core::wire::ZoneMessage;

/// The requests of one burst come within this time.
const BURST_MS: Millis = 40;

/// How often an operator sends a rejected message again.
const MAX_RETRIES: u32 = 3;

type OnReply = Box<dyn FnOnce(&mut World, &Value)>;

pub struct Clients {
    rng: Rng,
    requests: usize,
    /// The times at which much happens at once.
    bursts: Vec<Millis>,
    /// The arguments of the build that asked for each instance.
    pub builds: BTreeMap<String, Value>,
    /// The instance that an owner last acted on.
    last_picked: Option<String>,
    /// By request id, those that are sent again once they have a result.
    to_resend: BTreeMap<String, Bytes>,
    on_reply: BTreeMap<String, OnReply>,
    /// The ids that the nodes' reschedules were given.
    reschedules: BTreeMap<Bytes, usize>,
    /// The messages that have been redelivered, and how often each was retried after a rejection.
    retries: BTreeMap<Bytes, u32>,
}

impl Clients {
    pub fn new(mut rng: Rng) -> Self {
        Self {
            bursts: (0..rng.usize(3..8)).map(|_| rng.u64(800..STORM_MS - 1500)).collect(),
            rng,
            requests: 0,
            builds: BTreeMap::new(),
            last_picked: None,
            to_resend: BTreeMap::new(),
            on_reply: BTreeMap::new(),
            reschedules: BTreeMap::new(),
            retries: BTreeMap::new(),
        }
    }

    /// A time in the storm: more often than not, one at which a burst is being dealt with.
    pub fn busy_time(&self, rng: &mut Rng) -> Millis {
        let burst = self.bursts[rng.usize(..self.bursts.len())];
        match rng.u8(..3) {
            0 => burst + rng.u64(..2 * BURST_MS),
            1 => burst + rng.u64(..1000),
            _ => rng.u64(..STORM_MS),
        }
    }

    pub fn awaits_replies(&self) -> bool {
        !self.on_reply.is_empty()
    }

    pub fn note_redelivery(&mut self, body: &Bytes) {
        self.retries.entry(body.clone()).or_default();
    }
}

pub fn draw_size(rng: &mut Rng) -> Value {
    json!({"memory_mb": 512 << rng.u8(..4), "vcpus": rng.u8(1..=2)})
}

impl World {
    pub fn plan_builds(&mut self) {
        let mut rng = self.clients.rng.fork();
        // It takes many batches at once for a hold across zones to fall short.
        let batch_odds = [1, 3, 3][rng.usize(..3)];
        let most = rng.usize(2..6);
        for burst in self.clients.bursts.clone() {
            for _ in 0..rng.usize(1..=most) {
                let mut rng = rng.fork();
                self.after(burst + rng.u64(..BURST_MS), move |world| world.order_build(batch_odds, &mut rng));
            }
        }
    }

    pub fn order_build(&mut self, batch_odds: u32, rng: &mut Rng) {
        let count = if rng.u32(..batch_odds) == 0 { rng.usize(2..=3) } else { 1 };
        let first = self.clients.builds.len();
        let instances: Vec<String> = (first..first + count).map(|number| format!("vm{number}")).collect();
        let mut args =
            json!({"request_spec": {"instance_uuids": instances, "instance_type": draw_size(rng)}});
        self.shape(&mut args);
        self.clients.builds.extend(instances.into_iter().map(|id| (id, args.clone())));
        if rng.bool() {
            args["request_spec"]["min_count"] = rng.usize(1..=count).into();
        }
        let (id, body) = self.publish(ROOT, "run_instance", args, rng.u8(..5) == 0);
        if rng.u8(..5) == 0 {
            self.clients.to_resend.insert(id, body);
        }
    }

    /// Lets each feature add to the arguments of a build or a lease.
    pub fn shape(&mut self, args: &mut Value) {
        for at in 0..self.features.len() {
            let (feature, rng) = &mut self.features[at];
            let (shape, mut rng) = (feature.shape, rng.fork());
            shape(self, args, &mut rng);
        }
    }

    /// An instance for its owner to act on. It is often the last one again, so that the two acts race.
    pub fn pick_instance(&mut self, rng: &mut Rng) -> Option<String> {
        let running: Vec<_> = self.running_guests().map(|(_, guest)| guest.uuid.to_string()).collect();
        let picked = match rng.u8(..8) {
            0..3 if self.clients.last_picked.is_some() => self.clients.last_picked.clone(),
            3 => self.clients.builds.keys().nth(rng.usize(..=self.clients.builds.len())).cloned(),
            _ => rng.choice(running),
        };
        self.clients.last_picked.clone_from(&picked);
        picked
    }

    /// The zone to ask about an instance. A root knows nothing of its children's leases.
    pub fn zone_to_ask(&self, instance: &str) -> usize {
        let host = self.host_of(instance).filter(|_| !self.clients.builds.contains_key(instance));
        host.map_or(ROOT, |node| self.nodes[node].zone)
    }

    /// Sends a request whose reply, if it has one, nobody reads.
    pub fn send(&mut self, zone: usize, method: &str, args: Value) {
        let is_call = self.clients.rng.u8(..4) == 0;
        self.publish(zone, method, args, is_call);
    }

    /// Makes a call, and gives its first reply to `then`.
    pub fn call(
        &mut self,
        zone: usize,
        method: &str,
        args: Value,
        then: impl FnOnce(&mut Self, &Value) + 'static,
    ) {
        let (id, _) = self.publish(zone, method, args, true);
        self.clients.on_reply.insert(id, Box::new(then));
    }

    fn publish(&mut self, zone: usize, method: &str, args: Value, is_call: bool) -> (String, Bytes) {
        self.clients.requests += 1;
        let id = format!("req{}", self.clients.requests);
        let mut request = json!({"method": method, "version": "2.0", "_context_request_id": id});
        request["args"] = args;
        let is_build = method == "run_instance";
        if !is_build {
            request["_context_is_admin"] = true.into();
        }
        if is_call {
            request["_msg_id"] = id.as_str().into();
        }
        // Without an id, a second copy of anything but a build would be a new wish.
        let has_unique_id = self.clients.rng.bool();
        if has_unique_id {
            request["_unique_id"] = id.as_str().into();
        }
        let body = Bytes::from(request.to_string());
        self.enqueue(zone, None, body.clone());
        if (has_unique_id || is_build) && self.clients.rng.u8(..8) == 0 {
            // As a publisher does that has missed its confirm.
            let delay = self.latency();
            self.enqueue_after(delay, zone, body.clone());
        }
        (id, body)
    }

    /// A build that is sent back has the id of its request. It gets its own, so that their results differ.
    pub fn send_from_node(&mut self, node: usize, mut body: Bytes) {
        const ID: &str = r#""_context_request_id":""#;
        if mentions(&body, ID) {
            let next = self.clients.reschedules.len();
            let number = self.clients.reschedules.entry(body.clone()).or_insert(next);
            body = String::from_utf8_lossy(&body).replacen(ID, &format!("{ID}back{number}-"), 1).into();
        }
        self.enqueue(self.nodes[node].zone, Some(self.nodes[node].name.to_string()), body);
    }

    pub fn enqueue(&mut self, zone: usize, host: Option<String>, body: Bytes) {
        self.note(zone, Fact::Sent { host, body: body.clone() });
        self.zones[zone].broker.cast(body);
    }

    fn enqueue_after(&mut self, delay: Millis, zone: usize, body: Bytes) {
        self.zones[zone].messages_due += 1;
        self.after(delay, move |world| {
            world.zones[zone].messages_due -= 1;
            if mentions(&body, "\"zonecast_post\"") {
                let body = ZoneMessage::resent(&body);
                world.zones[zone].broker.receive(LinkMessage { kind: LinkKind::Order, body });
            } else {
                world.enqueue(zone, None, body);
            }
        });
    }

    pub fn read_result(&mut self, body: &[u8]) {
        if self.clients.to_resend.is_empty() || self.now >= STORM_MS {
            return;
        }
        let result: Value = serde_json::from_slice(body).expect("a result is JSON");
        if let Some(request) =
            result["args"]["request_id"].as_str().and_then(|id| self.clients.to_resend.remove(id))
        {
            let delay = self.clients.rng.u64(..2000);
            self.enqueue_after(delay, ROOT, request);
        }
    }

    pub fn read_reply(&mut self, queue: &str, body: &[u8]) {
        if let Some(then) = self.clients.on_reply.remove(queue) {
            let reply: Value = serde_json::from_slice(body).expect("a reply is JSON");
            self.soon(move |world| then(world, &reply));
        }
    }

    /// An operator sends again a message that may have been blamed for crashes, as the manual says to.
    pub fn retry_rejected(&mut self, zone: usize, body: Bytes) {
        self.spells.end(Fault::CrashingZone, zone);
        let Some(retries) = self.clients.retries.get_mut(&body) else { return };
        *retries += 1;
        if *retries <= MAX_RETRIES && !mentions(&body, POISON_PROJECT) {
            let delay = self.clients.rng.u64(..2000);
            self.enqueue_after(delay, zone, body);
        }
    }
}
