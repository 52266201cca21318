//! One worker with most filters on, on a bus that does at once what it is told.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::ledger::{Ledger, Rules};
use crate::model::Role;
use crate::policy::{Policy, Registry};
use crate::wire::ZoneMessage;
use crate::worker::{Command, Delivery, Destination, Entry, Input, Origin, Publication, Worker};
use crate::zones::{Child, Config, Key};

/// Far longer than it takes to give up on a child.
const PATIENCE: Duration = Duration::from_secs(120);

pub const HOSTS: [&str; 3] = [
    r#"{"method": "update_service_capabilities", "version": "2.4", "args": {"host": "h1", "capabilities": {
        "memory_mb": 8192, "memory_mb_used": 512, "vcpus": 8, "local_gb": 100, "host_ip": "10.0.0.1",
        "hypervisor_type": "QEMU", "hypervisor_version": 8002002, "traits": ["SSD"], "resources": {"VGPU": 2},
        "supported_instances": [["x86_64", "kvm", "hvm"]], "cpu_info": {"arch": "x86_64", "features": ["aes"]},
        "stats": {"rack": "7"}, "instances": [{"uuid": "old", "memory_mb": 512}]}}}"#,
    r#"{"method": "update_service_capabilities", "args": {"host": "h2", "capabilities":
        {"host_memory_total": 4096, "host_memory_free": 4096, "hypervisor_type": "QEMU"}}}"#,
    r#"{"method": "update_service_capabilities", "args": {"service_name": "volume", "host": "v1",
        "capabilities": {"total_capacity_gb": 100, "free_capacity_gb": 50}}}"#,
];

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let filters = "Compute ComputeCapabilities ImageProperties Json AggregateInstanceExtraSpecs SameHost \
        DifferentHost SimpleCIDRAffinity ServerGroupAntiAffinity ServerGroupAffinity Disk NumInstances";
    let filters: Vec<_> = filters.split(' ').map(|name| format!("{name}Filter")).collect();
    let settings = json!({
        "filter_scheduler": {"enabled_filters": filters},
        "aggregates": [{"name": "fast", "hosts": ["h1"], "metadata": {"ssd": "true"}}],
    });
    let settings = serde_json::from_value(settings).expect("they are settings");
    Policy::new(&settings, &Registry::default()).expect("the filters exist")
});

pub struct Solo {
    worker: Worker,
    next_offset: u64,
    last_tag: u64,
    acknowledged: u64,
    now: Duration,
    /// All that it has published, other than records.
    pub sent: Vec<(Destination, Bytes)>,
}

impl Solo {
    pub fn new() -> Self {
        Self::in_zone(Config::default())
    }

    /// Its first question, number 1, asks the child `east` for its summary.
    pub fn with_child() -> Self {
        Self::in_zone(Config {
            children: vec![Child::named("east")],
            keys: vec![Key([7; 32])],
            ..Config::default()
        })
    }

    fn in_zone(config: Config) -> Self {
        let mut worker = Worker::new(1, "scheduler", Rules::default(), POLICY.clone());
        worker.set_zones(config);
        let mut solo = Self {
            worker,
            next_offset: 0,
            last_tag: 0,
            acknowledged: 0,
            now: Duration::ZERO,
            sent: Vec::new(),
        };
        solo.tell(Input::Connected);
        HOSTS.iter().for_each(|host| solo.report(host.as_bytes()));
        assert_eq!(solo.ledger().hosts().len(), HOSTS.len());
        solo
    }

    pub fn ledger(&self) -> &Ledger {
        self.worker.ledger()
    }

    pub fn report(&mut self, body: &[u8]) {
        let entry = self.entry(Origin::Fanout, Bytes::copy_from_slice(body));
        self.tell(entry);
    }

    pub fn serve(&mut self, body: &[u8]) {
        self.deliver(body);
        assert_eq!(self.acknowledged, self.last_tag, "each request is acknowledged once");
    }

    pub fn deliver(&mut self, body: &[u8]) {
        self.last_tag += 1;
        let body = Bytes::copy_from_slice(body);
        self.tell(Input::Request(Delivery {
            tag: self.last_tag,
            body,
            redelivered: false,
            role: Role::Trusted,
        }));
    }

    pub fn hear(&mut self, reply: &[u8]) {
        self.tell(Input::Reply(Bytes::copy_from_slice(reply)));
    }

    /// Lets time pass until nothing waits for the child, which says no more.
    pub fn finish(&mut self) {
        while self.acknowledged != self.last_tag {
            assert!(self.now < PATIENCE, "each request is acknowledged once");
            self.now += Duration::from_secs(1);
            self.run(Vec::new());
        }
    }

    /// As JSON.
    pub fn last_trail(&self) -> String {
        let order = self.sent.iter().rfind(|(to, _)| matches!(to, Destination::Child { .. }));
        match order.and_then(|(_, body)| ZoneMessage::open(body).ok()?.0) {
            Some(ZoneMessage::Order { trail, .. } | ZoneMessage::Relay { trail, .. }) => {
                json!(trail).to_string()
            }
            _ => "[]".into(),
        }
    }

    fn entry(&mut self, origin: Origin, body: Bytes) -> Input {
        self.next_offset += 1;
        Input::Journal(Entry { offset: self.next_offset - 1, origin, stamp_s: None, body })
    }

    fn tell(&mut self, event: Input) {
        self.run(vec![event]);
    }

    fn run(&mut self, mut events: Vec<Input>) {
        loop {
            events.drain(..).for_each(|event| self.worker.handle(event, self.now));
            for command in self.worker.advance(self.now) {
                match command {
                    Command::Publish(Publication { id, to, body }) => {
                        if !matches!(to, Destination::Rejected { .. } | Destination::Snapshots) {
                            serde_json::from_slice::<IgnoredAny>(&body).expect("a worker sends JSON");
                        }
                        match to {
                            Destination::Journal => events.push(self.entry(Origin::Worker, body)),
                            to => self.sent.push((to, body)),
                        }
                        events.push(Input::Confirmed { id, returned: false });
                    }
                    Command::ReadSnapshot => events.push(Input::Snapshot(None)),
                    Command::Acknowledge(_) => self.acknowledged += 1,
                    Command::Reconnect(reason) => panic!("the worker gave up its session: {reason}"),
                    _ => {}
                }
            }
            if events.is_empty() {
                return;
            }
        }
    }
}
