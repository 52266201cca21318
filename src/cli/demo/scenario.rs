//! The demo's hosts, and the burst of requests that overfills them.

use std::ops::Add;

use bytes::Bytes;
use serde_json::json;

use crate::api::{InstanceType, RequestSpec, RunInstance};

/// What a host has or an instance takes. The demo does its own sums, so that its audit shares no
/// code with the scheduler that it judges.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub memory_mb: u64,
    pub vcpus: u64,
    pub disk_gb: u64,
}

impl Size {
    pub const fn new(memory_gb: u64, vcpus: u64, disk_gb: u64) -> Self {
        Self { memory_mb: memory_gb * 1024, vcpus, disk_gb }
    }

    /// The call for instances of this size.
    pub fn run_instance(self, flavor: &str, instances: &[String]) -> RunInstance {
        let [memory_mb, vcpus, root_gb] = self.amounts().map(u64::cast_signed);
        RunInstance::from(RequestSpec {
            instance_type: InstanceType {
                name: Some(flavor.into()),
                memory_mb,
                vcpus,
                root_gb,
                ..InstanceType::default()
            },
            instance_uuids: instances.iter().map(|id| id.as_str().into()).collect(),
            ..RequestSpec::default()
        })
    }

    pub fn amounts(self) -> [u64; 3] {
        [self.memory_mb, self.vcpus, self.disk_gb]
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            memory_mb: self.memory_mb + other.memory_mb,
            vcpus: self.vcpus + other.vcpus,
            disk_gb: self.disk_gb + other.disk_gb,
        }
    }
}

/// The kinds of host, and how many there are of each. They run out of different things first.
const FLEET: [(&str, Size, usize); 3] = [
    ("general", Size::new(512, 320, 6000), 6),
    ("highmem", Size::new(1024, 256, 8000), 3),
    ("compact", Size::new(384, 192, 2400), 3),
];

/// The flavors, and how common each is.
const FLAVORS: [(&str, Size, usize); 5] = [
    ("small", Size::new(2, 1, 20), 6),
    ("medium", Size::new(4, 2, 40), 6),
    ("large", Size::new(8, 4, 80), 4),
    ("xlarge", Size::new(16, 8, 160), 2),
    ("database", Size::new(32, 4, 200), 1),
];

/// How many instances a request asks for.
const COUNTS: [usize; 10] = [1, 1, 1, 1, 1, 1, 1, 1, 2, 4];

const REQUESTS: usize = 1000;

/// Every run sends the same burst. What differs is how the workers race for it.
const SEED: u64 = 2011;

/// The name and capacity of each host. A host's queue is visible to the whole broker, so the names
/// end in the demo's own `domain`.
pub fn hosts(domain: &str) -> Vec<(String, Size)> {
    let of_kind =
        |(kind, size, count)| (1..=count).map(move |number| (format!("{kind}-{number}.{domain}"), size));
    FLEET.into_iter().flat_map(of_kind).collect()
}

/// A request for all of its instances or none.
pub struct Request {
    pub id: String,
    pub flavor: &'static str,
    pub size: Size,
    pub instances: Vec<String>,
}

pub fn burst() -> Vec<Request> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let flavors: Vec<_> = FLAVORS
        .into_iter()
        .flat_map(|(name, size, share)| std::iter::repeat_n((name, size), share))
        .collect();
    let request = |number| {
        let (flavor, size) = flavors[random.usize(..flavors.len())];
        let count = COUNTS[random.usize(..COUNTS.len())];
        let instances = (1..=count).map(|index| format!("vm-{number:04}-{index}")).collect();
        Request { id: format!("req-{number:04}"), flavor, size, instances }
    };
    (1..=REQUESTS).map(request).collect()
}

impl Request {
    pub fn message(&self) -> Bytes {
        let call = self.size.run_instance(self.flavor, &self.instances);
        let message = json!({"method": RunInstance::METHOD, "args": call, "_context_request_id": self.id});
        message.to_string().into()
    }
}
