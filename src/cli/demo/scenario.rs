//! The demo's hosts, and the burst of requests that overfills them.

use std::ops::Add;

use bytes::Bytes;
use serde_json::json;

use super::hardware::Dedicated;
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

#[derive(Debug, Clone, Copy)]
pub struct Flavor {
    pub name: &'static str,
    /// It has no vCPUs if they are pinned.
    pub size: Size,
    pub dedicated: Dedicated,
}

impl Flavor {
    pub const fn shared(name: &'static str, size: Size) -> Self {
        Self { name, size, dedicated: Dedicated::NONE }
    }

    /// Each vCPU of `size` has a CPU to itself.
    pub const fn pinned(name: &'static str, size: Size, gpus: u64) -> Self {
        Self { name, size: Size { vcpus: 0, ..size }, dedicated: Dedicated::new(size.vcpus, gpus) }
    }

    /// Its size as a tenant sees it, with the pinned vCPUs.
    pub fn whole_size(self) -> Size {
        Size { vcpus: self.size.vcpus + self.dedicated.cpus, ..self.size }
    }

    /// The call for instances of this flavor.
    pub fn run_instance(self, instances: &[String]) -> RunInstance {
        let [memory_mb, vcpus, root_gb] = self.whole_size().amounts().map(u64::cast_signed);
        RunInstance::from(RequestSpec {
            instance_type: InstanceType {
                name: Some(self.name.into()),
                memory_mb,
                vcpus,
                root_gb,
                extra_specs: self.dedicated.extra_specs(),
                ..InstanceType::default()
            },
            instance_uuids: instances.iter().map(|id| id.as_str().into()).collect(),
            ..RequestSpec::default()
        })
    }
}

/// The kinds of host, and how many there are of each. They run out of different things first.
const FLEET: [(&str, Size, Dedicated, usize); 4] = [
    ("general", Size::new(512, 320, 6000), Dedicated::NONE, 5),
    ("gpu", Size::new(768, 256, 8000), Dedicated::new(48, 8), 2),
    ("highmem", Size::new(1024, 256, 8000), Dedicated::NONE, 2),
    ("compact", Size::new(384, 192, 2400), Dedicated::NONE, 3),
];

/// The flavors, and how common each is. A cell's dedicated CPUs run out long before its memory could.
const FLAVORS: [(Flavor, usize); 7] = [
    (Flavor::shared("small", Size::new(2, 1, 20)), 12),
    (Flavor::shared("medium", Size::new(4, 2, 40)), 12),
    (Flavor::shared("large", Size::new(8, 4, 80)), 8),
    (Flavor::shared("xlarge", Size::new(16, 8, 160)), 4),
    (Flavor::shared("database", Size::new(32, 4, 200)), 2),
    (Flavor::pinned("pinned", Size::new(4, 2, 40), 0), 1),
    (Flavor::pinned("gpu", Size::new(16, 4, 80), 1), 1),
];

/// How many instances a request asks for.
const COUNTS: [usize; 10] = [1, 1, 1, 1, 1, 1, 1, 1, 2, 4];

const REQUESTS: usize = 1000;

/// Every run sends the same burst. What differs is how the workers race for it.
const SEED: u64 = 2011;

/// The name and capacity of each host. A host's queue is visible to the whole broker, so the names
/// end in the demo's own `domain`.
pub fn hosts(domain: &str) -> Vec<(String, Size, Dedicated)> {
    let of_kind = |(kind, size, dedicated, count)| {
        (1..=count).map(move |number| (format!("{kind}-{number}.{domain}"), size, dedicated))
    };
    FLEET.into_iter().flat_map(of_kind).collect()
}

/// A request for all of its instances or none.
pub struct Request {
    pub id: String,
    pub flavor: Flavor,
    pub instances: Vec<String>,
}

pub fn burst() -> Vec<Request> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let flavors: Vec<_> =
        FLAVORS.into_iter().flat_map(|(flavor, share)| std::iter::repeat_n(flavor, share)).collect();
    let request = |number| {
        let flavor = flavors[random.usize(..flavors.len())];
        let count = COUNTS[random.usize(..COUNTS.len())];
        let instances = (1..=count).map(|index| format!("vm-{number:04}-{index}")).collect();
        Request { id: format!("req-{number:04}"), flavor, instances }
    };
    (1..=REQUESTS).map(request).collect()
}

impl Request {
    pub fn message(&self) -> Bytes {
        let call = self.flavor.run_instance(&self.instances);
        let message = json!({"method": RunInstance::METHOD, "args": call, "_context_request_id": self.id});
        message.to_string().into()
    }
}
