//! A busy zone for faults to strike, and the audit of what its hosts received.

use lapin::options::QueueDeclareOptions;

use super::{Message, Process, Tally, Zone, boot, report, unique_id, wait_until};

const HOSTS: usize = 30;
const SLOTS: usize = 10;

/// Requests in a wave. The cloud has room for three.
const WAVE: usize = HOSTS * SLOTS / 3;

/// Two workers, and hosts whose reports never list a guest, so that only claims keep them from
/// being overbooked. Casts and results wait in a durable queue, where no fault can drop them.
pub struct Load {
    pub workers: Vec<Process>,
    pub zone: Zone,
    worker_url: String,
    confirmed: Vec<Message>,
    tally: Tally,
}

impl Load {
    /// `rabbit` are lines of the section `[oslo_messaging_rabbit]`.
    pub fn start(client_url: &str, worker_url: &str, rabbit: &str) -> Self {
        // With few requests in hand a wave lasts longer, and a fault finds some at every stage.
        let settings = format!("[oslo_messaging_rabbit]\nrabbit_qos_prefetch_count = 8\n{rabbit}");
        Self::in_zone(Zone::on(client_url, &settings), worker_url)
    }

    pub fn in_zone(zone: Zone, worker_url: &str) -> Self {
        zone.client.declare_queue(&zone.name(".received"), QueueDeclareOptions::durable(), &[]);
        let (worker_url, tally) = (worker_url.to_owned(), Tally::default());
        let mut load = Self { workers: Vec::new(), zone, worker_url, confirmed: Vec::new(), tally };
        load.add_workers(2);
        load.listen();
        load.report();
        load
    }

    pub fn add_workers(&mut self, count: usize) {
        self.workers.extend((0..count).map(|_| self.zone.spawn_worker(&self.worker_url)));
        self.wait_ready();
    }

    pub fn wait_ready(&mut self) {
        self.workers.iter_mut().for_each(Process::wait_ready);
    }

    /// Waits until every worker has logged a line with these parts.
    #[track_caller]
    pub fn all_logged(&mut self, parts: &[&str]) {
        for worker in &mut self.workers {
            worker.logged(parts);
        }
    }

    /// Binds the hosts and the results to the control exchange.
    pub fn listen(&self) {
        for key in ["compute.#", &self.zone.name("_results")] {
            self.zone.client.bind(&self.zone.name(".received"), &self.zone.exchange, key);
        }
    }

    pub fn report(&self) {
        self.zone.fan_out((0..HOSTS).map(|n| report(&format!("host-{n}"), SLOTS).bytes()));
    }

    /// Stops the workers with a wave of confirmed requests begun, and lets them go on after `fault`.
    pub fn strike_mid_wave(&mut self, fault: impl FnOnce(&mut Self)) {
        self.signal("STOP");
        self.cast(WAVE);
        self.signal("CONT");
        let before = self.tally.results.len();
        wait_until("a result", || self.receive() && self.tally.results.len() > before);
        self.signal("STOP");
        fault(self);
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        self.workers.iter().for_each(|worker| worker.signal(name));
    }

    /// Returns once the broker has confirmed this many new requests.
    pub fn cast(&mut self, count: usize) {
        let requests: Vec<_> = (0..count).map(|_| boot(&[&unique_id()])).collect();
        self.zone.cast(&requests);
        self.confirmed.extend(requests);
    }

    /// Takes one cast or result, if any is waiting.
    fn receive(&mut self) -> bool {
        let delivery = self.zone.client.take(&self.zone.name(".received"));
        delivery.inspect(|delivery| self.tally.add(delivery)).is_some()
    }

    /// Checks that every confirmed request gets a result, that no host is overbooked and that no
    /// instance is on two hosts. Returns how many instances have been placed.
    #[track_caller]
    pub fn settle(&mut self) -> usize {
        wait_until("a result for every confirmed request", || {
            while self.receive() {}
            self.confirmed.iter().all(|request| self.tally.results.contains_key(&request.request_id()))
        });
        self.tally.audit(SLOTS).values().flatten().count()
    }

    /// Checks, on top of that, that the workers are ready by themselves, agree, and fill the cloud
    /// exactly: a forgotten claim would overbook a host, and a leaked one would leave a slot empty.
    #[track_caller]
    pub fn audit(mut self) {
        let placed = self.settle();
        self.wait_ready();
        self.report();
        self.cast(HOSTS * SLOTS - placed + 20);
        assert_eq!(self.settle(), HOSTS * SLOTS);
        for log in self.workers.iter().map(Process::log) {
            assert!(!log.contains("ledger differs"), "{log}");
        }
        self.zone.client.delete_queue(&self.zone.name(".received"));
    }
}
