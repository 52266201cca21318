//! The tenants of the dashboard demo. They boot and delete without end, and now and then ask too much.

use std::collections::{BTreeMap, HashMap};
use std::f64::consts::TAU;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use super::audit::Answer;
use super::hardware::Dedicated;
use super::hosts::{DemoHosts, ROWS};
use super::scenario::{Flavor, Size};
use crate::api::{Call, InstanceAction, InstanceCommand};

const FLAVORS: [Flavor; 6] = [
    Flavor::shared("m1.small", Size::new(2, 1, 20)),
    Flavor::shared("m1.medium", Size::new(4, 2, 40)),
    Flavor::shared("m1.large", Size::new(8, 4, 80)),
    Flavor::shared("m1.large", Size::new(8, 4, 80)),
    Flavor::shared("m1.xlarge", Size::new(16, 8, 160)),
    Flavor::shared("r1.xlarge", Size::new(32, 4, 100)),
];

/// A row that has dedicated CPUs and GPUs gets these too.
const PINNED_FLAVORS: [Flavor; 3] = [
    Flavor::pinned("n1.pinned", Size::new(4, 2, 40), 0),
    Flavor::pinned("g1.large", Size::new(8, 4, 80), 1),
    Flavor::pinned("g1.xlarge", Size::new(16, 6, 160), 2),
];
const PINNED_SHARE: f64 = 0.4;

/// No host can take these.
const GIANTS: [Flavor; 4] = [
    Flavor::shared("r1.metal", Size::new(512, 16, 200)),
    Flavor::shared("r1.metal", Size::new(512, 16, 200)),
    Flavor::shared("c1.metal", Size::new(2, 96, 20)),
    Flavor::shared("d1.archive", Size::new(2, 1, 9000)),
];
const GIANT_SHARE: f64 = 0.025;

pub const PROJECTS: [&str; 6] = ["shop", "search", "billing", "analytics", "ci", "research"];
const ROLES: [&str; 7] = ["web", "api", "db", "cache", "batch", "runner", "queue"];

/// Demand rises and falls by this share of the RAM, each row in its own time.
const SWELL: f64 = 0.1;
const SWELL_PERIOD: Duration = Duration::from_secs(240);

/// The most instances in one request of the first rush.
const RUSH_COUNT: u64 = 8;
const MAX_UNANSWERED: usize = 32;

/// Some instances of one size in one row.
#[derive(Clone)]
struct Order {
    row: usize,
    memory_mb: u64,
    instances: Vec<String>,
    is_delete: bool,
}

/// What the tenants have in one row.
#[derive(Default)]
struct Holding {
    capacity_mb: u64,
    was_filled: bool,
    /// With the boots that have no answer yet, and without such deletes.
    used_mb: u64,
    /// Each one's RAM. The ids are random, so the first from a random id on is a random instance.
    instances: BTreeMap<String, u64>,
}

pub struct Tenants {
    holdings: [Holding; ROWS.len()],
    /// By request id.
    unanswered: HashMap<String, Order>,
    random: fastrand::Rng,
}

impl Tenants {
    pub fn new(hosts: DemoHosts, seed: u64) -> Self {
        let holdings =
            std::array::from_fn(|row| Holding { capacity_mb: hosts.memory_mb(row), ..Holding::default() });
        Self { holdings, unanswered: HashMap::new(), random: fastrand::Rng::with_seed(seed) }
    }

    /// A boot or a delete. A row that has less than is wanted leans to boots.
    pub fn whim(&mut self, now: Duration) -> Option<Bytes> {
        let row = self.random.usize(..ROWS.len());
        let boot_chance = (0.5 + 10.0 * self.shortfall(row, now)).clamp(0.25, 0.75);
        match self.random.f64() {
            _ if self.unanswered.len() >= MAX_UNANSWERED => None,
            roll if roll < GIANT_SHARE => Some(self.boot(row, &GIANTS, 1)),
            roll if roll < boot_chance => Some(self.boot_usual(row, 1)),
            _ => self.delete(row),
        }
    }

    /// A large boot in the row that is furthest from its demand, until each has met it once.
    pub fn rush(&mut self, now: Duration) -> Option<Bytes> {
        for row in 0..ROWS.len() {
            self.holdings[row].was_filled |= self.shortfall(row, now) <= 0.0;
        }
        let unfilled = (0..ROWS.len()).filter(|&row| !self.holdings[row].was_filled);
        let row = unfilled.max_by(|&a, &b| self.shortfall(a, now).total_cmp(&self.shortfall(b, now)))?;
        let count = (self.holdings[row].capacity_mb >> 20).clamp(1, RUSH_COUNT);
        (self.unanswered.len() < MAX_UNANSWERED).then(|| self.boot_usual(row, count))
    }

    /// A reschedule's result answers no order. If it loses an instance, the delete finds that one gone.
    pub fn hear(&mut self, answer: &Answer) {
        let Some(order) = self.unanswered.remove(&answer.request_id) else { return };
        let holding = &mut self.holdings[order.row];
        let memory_mb = order.memory_mb * order.instances.len() as u64;
        match (order.is_delete, answer.error.as_deref()) {
            (true, None | Some("InstanceNotFound")) => return,
            (false, Some(_)) => return holding.used_mb -= memory_mb,
            (true, Some(_)) => holding.used_mb += memory_mb,
            (false, None) => {}
        }
        holding.instances.extend(order.instances.into_iter().map(|id| (id, order.memory_mb)));
    }

    /// As a share of the row's RAM.
    fn shortfall(&self, row: usize, now: Duration) -> f64 {
        let Holding { capacity_mb, used_mb, .. } = self.holdings[row];
        let phase = now.div_duration_f64(SWELL_PERIOD) + row as f64 / 3.0;
        let demand = ROWS[row].mean_usage + SWELL * (TAU * phase).sin();
        demand - used_mb as f64 / capacity_mb as f64
    }

    fn boot_usual(&mut self, row: usize, count: u64) -> Bytes {
        let is_pinned = ROWS[row].dedicated != Dedicated::NONE && self.random.f64() < PINNED_SHARE;
        self.boot(row, if is_pinned { &PINNED_FLAVORS } else { &FLAVORS }, count)
    }

    fn boot(&mut self, row: usize, flavors: &[Flavor], count: u64) -> Bytes {
        let flavor = self.one_of(flavors);
        let memory_mb = flavor.size.memory_mb;
        let name = format!("{}-{}", self.one_of(&ROLES), self.random.u32(1..1000));
        let instances: Vec<_> = (0..count).map(|_| self.new_id()).collect();
        let project = self.one_of(&PROJECTS);
        let mut call = flavor.run_instance(&instances);
        let properties = &mut call.request_spec.instance_properties;
        properties.display_name = Some(name.into());
        properties.project_id = Some(project.into());
        properties.availability_zone = Some(ROWS[row].name.into());
        self.holdings[row].used_mb += memory_mb * count;
        self.send(&call, Order { row, memory_mb, instances, is_delete: false })
    }

    fn delete(&mut self, row: usize) -> Option<Bytes> {
        let (from, holding) = (self.new_id(), &mut self.holdings[row]);
        let id = holding.instances.range(from..).chain(&holding.instances).next()?.0.clone();
        let memory_mb = holding.instances.remove(&id)?;
        holding.used_mb -= memory_mb;
        let call = InstanceCommand { action: InstanceAction::Delete, instance_uuid: id.as_str().into() };
        Some(self.send(&call, Order { row, memory_mb, instances: vec![id], is_delete: true }))
    }

    fn send(&mut self, call: &impl Call, order: Order) -> Bytes {
        let id = format!("req-{}", self.new_id());
        let message = json!({"method": call.method(), "args": call, "_context_request_id": id, "_context_is_admin": true, "_unique_id": id});
        self.unanswered.insert(id, order);
        message.to_string().into()
    }

    fn new_id(&mut self) -> String {
        uuid::Uuid::from_u128(self.random.u128(..)).to_string()
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn tenants_keep_count_of_what_they_hold_and_stay_near_their_demand() {
        let (mut tenants, mut chance) =
            (Tenants::new(DemoHosts { count: 400 }, 1), fastrand::Rng::with_seed(2));
        for step in 0..8000 {
            let now = Duration::from_millis(step * 50);
            let Some(message) = tenants.rush(now).or_else(|| tenants.whim(now)) else { continue };
            let message: Value = serde_json::from_slice(&message).unwrap();
            let is_giant = GIANTS
                .iter()
                .any(|giant| message["args"]["request_spec"]["instance_type"]["name"] == giant.name);
            tenants.hear(&Answer {
                request_id: message["_context_request_id"].as_str().unwrap().into(),
                placements: Vec::new(),
                error: (is_giant || chance.f64() < 0.1).then(|| "NoValidHost".into()),
                reason: None,
            });
        }
        assert!(tenants.unanswered.is_empty());
        for (row, holding) in tenants.holdings.iter().enumerate() {
            assert_eq!(holding.used_mb, holding.instances.values().sum::<u64>());
            assert!(tenants.shortfall(row, Duration::from_secs(400)).abs() < 0.1, "row {row}");
        }
    }

    #[test]
    fn tenants_stop_asking_when_nothing_answers() {
        let mut tenants = Tenants::new(DemoHosts { count: 400 }, 1);
        let sent =
            (0..1000).filter_map(|_| tenants.rush(Duration::ZERO).or_else(|| tenants.whim(Duration::ZERO)));
        assert_eq!(sent.count(), MAX_UNANSWERED);
    }
}
