//! One worker with most filters on, on a broker that delivers everything at once.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use serde_json::value::RawValue;

use crate::broker::{Broker, Lane, LinkKind, LinkMessage, Mailbox, SessionId};
use zonecast_core::ledger::{Ledger, Rules};
use zonecast_core::policy::{Policy, Registry};
use zonecast_core::wire::ZoneMessage;
use zonecast_core::worker::{Command, Destination, Input, Publication, Worker};
use zonecast_core::zones::{Child, Config, Key};

const PREFETCH: usize = 64;

/// This is far longer than a worker takes to give up on a child.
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
    broker: Broker,
    session: SessionId,
    now: Duration,
    /// All that the worker has published, other than records.
    pub sent: Vec<(Destination, Bytes)>,
}

impl Solo {
    pub fn new() -> Self {
        Self::in_zone(Config::default())
    }

    /// The worker's first question, number 1, asks the child `east` for its summary.
    pub fn with_child() -> Self {
        Self::in_zone(Config {
            children: vec![Child::named("east")],
            keys: vec![Key([7; 32])],
            ..Config::default()
        })
    }

    fn in_zone(config: Config) -> Self {
        let mut broker = Broker::new(PREFETCH);
        for child in &config.children {
            broker.attach(&config.address("scheduler"), &child.name, &mut Broker::new(PREFETCH));
        }
        let mut worker = Worker::new(1, "scheduler", Rules::default(), POLICY.clone());
        worker.set_zones(config);
        worker.handle(Input::Connected, Duration::ZERO);
        let mut solo =
            Self { worker, session: broker.connect(), broker, now: Duration::ZERO, sent: Vec::new() };
        solo.settle();
        HOSTS.iter().for_each(|host| solo.report(host.as_bytes()));
        assert_eq!(solo.ledger().hosts().len(), HOSTS.len());
        solo
    }

    pub fn ledger(&self) -> &Ledger {
        self.worker.ledger()
    }

    pub fn report(&mut self, body: &[u8]) {
        self.broker.report(Bytes::copy_from_slice(body));
        self.settle();
    }

    pub fn serve(&mut self, body: &[u8]) {
        self.deliver(body);
        assert_eq!(self.broker.unfinished(), 0, "each request is acknowledged");
    }

    pub fn deliver(&mut self, body: &[u8]) {
        self.broker.cast(Bytes::copy_from_slice(body));
        self.settle();
    }

    /// Delivers a child's reply.
    pub fn reply(&mut self, body: &[u8]) {
        let kind = LinkKind::Reply { session: self.session };
        self.broker.receive(LinkMessage { kind, body: Bytes::copy_from_slice(body) });
        self.settle();
    }

    /// Lets time pass until nothing waits for the child, which says no more.
    pub fn finish(&mut self) {
        while self.broker.unfinished() > 0 {
            assert!(self.now < PATIENCE, "each request is acknowledged");
            self.now += Duration::from_secs(1);
            self.settle();
        }
    }

    /// The trail of the worker's last order, as JSON.
    pub fn last_trail(&self) -> String {
        let order = self.sent.iter().rfind(|(to, _)| matches!(to, Destination::Child { .. }));
        match order.and_then(|(_, body)| ZoneMessage::open(body).ok()?.0) {
            Some(ZoneMessage::Order { trail, .. } | ZoneMessage::Relay { trail, .. }) => {
                json!(trail).to_string()
            }
            _ => "[]".into(),
        }
    }

    fn settle(&mut self) {
        loop {
            for lane in Lane::ALL {
                while let Some(input) = self.broker.next_input(self.session, lane).expect("the session lasts")
                {
                    self.worker.handle(input, self.now);
                }
            }
            let commands = self.worker.advance(self.now);
            if commands.is_empty() {
                return;
            }
            for command in commands {
                if let Command::Publish(publication) = &command {
                    self.on_publish(publication);
                }
                self.broker.apply(self.session, command).expect("no command ends the session");
            }
        }
    }

    /// Checks a publication, and makes its host or parent exist, since the input may name any.
    fn on_publish(&mut self, Publication { to, body, .. }: &Publication) {
        if !matches!(to, Destination::Rejected { .. } | Destination::Snapshots | Destination::Archive) {
            serde_json::from_slice::<&RawValue>(body).expect("a worker sends JSON");
        }
        match to.clone() {
            Destination::Journal | Destination::Archive => return,
            Destination::Host { topic, host } => self.broker.declare(Mailbox::Host { topic, host }),
            Destination::Parent { address } => {
                Broker::new(PREFETCH).attach(&address, &"solo".into(), &mut self.broker)
            }
            _ => {}
        }
        self.sent.push((to.clone(), body.clone()));
    }
}
