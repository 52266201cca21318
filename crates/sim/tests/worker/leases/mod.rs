//! Leases, on hosts that do as they are told. The wall clock shows the cloud's own time.

mod calls;
mod capacity;
mod clocks;
mod evacuations;
mod groups;
mod hosts;
mod lifecycle;
mod moves;
mod quotas;
mod recovery;
mod rules;
mod specs;
mod spot;

use super::*;
use zonecast_core::wire::lease::Moment;

/// A cloud whose hosts keep the guests that they are sent, and report each second.
#[derive(Default)]
struct Site {
    cloud: Cloud,
    /// The hosts that report, each with its memory.
    live: Vec<(&'static str, i64)>,
    /// By host and id.
    guests: BTreeMap<(String, String), Value>,
    /// When each cast was sent, its method and its host.
    log: Vec<(u64, String, String)>,
    obeyed: usize,
    /// The hosts whose reports bear a time, and how far ahead that is.
    stamps_ahead_s: BTreeMap<&'static str, i64>,
    /// The size of each host's disk, if hosts report one.
    disk_gb: Option<i64>,
    keeps_lease_ends: bool,
    confirms_moves: bool,
    /// The hosts that have the trait `CUSTOM_NVME`.
    with_nvme: Vec<&'static str>,
}

fn at(second: i64) -> Value {
    json!(Moment(second))
}

fn create(name: &str, count: usize, memory_mb: i64, mut lease: Value) -> Value {
    lease["name"] = name.into();
    let spec = json!({"instance_type": {"memory_mb": memory_mb}, "num_instances": count});
    json!({"method": "create_lease", "args": {"lease": lease, "request_spec": spec}})
}

fn reserve(name: &str, memory_mb: i64, start: i64, end: i64) -> Value {
    create(name, 1, memory_mb, json!({"start": at(start), "end": at(end)}))
}

fn best_effort(name: &str, memory_mb: i64, duration: i64) -> Value {
    create(name, 1, memory_mb, json!({"duration": duration}))
}

fn about(method: &str, name: &str) -> Value {
    admin(method, json!({"lease_id": name}))
}

fn update(name: &str, change: Value) -> Value {
    json!({"method": "update_lease", "args": with(change, "lease_id", name.into())})
}

fn of(project: &str, message: Value) -> Value {
    with(with(message, "_context_project_id", project.into()), "_context_is_admin", false.into())
}

fn settings() -> LeaseSettings {
    let (override_suspend_time, override_resume_time) = (Some(1), Some(1));
    LeaseSettings { override_suspend_time, override_resume_time, notice_time: 3, ..LeaseSettings::default() }
}

impl Site {
    /// The first worker leads.
    fn new(workers: u64, hosts_mb: &[(&'static str, i64)]) -> Self {
        let (cloud, live) = (Cloud::new(workers, hosts_mb), hosts_mb.to_vec());
        Self { cloud, live, ..Self::default() }.with(settings())
    }

    fn with(mut self, settings: LeaseSettings) -> Self {
        self.cloud.workers.iter_mut().for_each(|worker| worker.set_leases(settings.clone()));
        self
    }

    /// Makes a message a call that no other is like.
    fn as_call(&self, message: Value) -> Value {
        let id = json!(format!("call-{}", self.cloud.last_tag));
        with(with(with(message, "_msg_id", id.clone()), "_unique_id", id), "_timeout", json!(null))
    }

    /// The result, or the exception's class and message.
    fn reply_to(&self, call: &Value) -> Result<Value, String> {
        let mut replies = self.cloud.sent.iter().filter(|(to, _)| matches!(to, Destination::Reply { .. }));
        let (_, reply) = replies.rfind(|(_, body)| body["_msg_id"] == call["_msg_id"]).unwrap();
        let Some(failure) = reply["failure"].as_str() else { return Ok(reply["result"].clone()) };
        let failure: wire::Exception = serde_json::from_str(failure).unwrap();
        Err(format!("{}: {}", failure.class, failure.message))
    }

    fn call(&mut self, message: Value) -> Result<Value, String> {
        let call = self.as_call(message);
        self.cloud.deliver(self.cloud.workers.len() - 1, &call, false);
        self.settle();
        self.reply_to(&call)
    }

    #[track_caller]
    fn book(&mut self, message: Value) -> Value {
        self.call(message).unwrap()
    }

    #[track_caller]
    fn refusal(&mut self, message: Value) -> String {
        self.call(message).unwrap_err()
    }

    #[track_caller]
    fn refuses(&mut self, message: Value, words: &str) {
        assert_says(&self.refusal(message), words);
    }

    #[track_caller]
    fn lease(&mut self, name: &str) -> Value {
        self.book(about("get_lease", name))
    }

    /// Gives two workers a call each. Both plan before either reads of the other, and the first lands first.
    fn race(&mut self, messages: [Value; 2]) -> [Result<Value, String>; 2] {
        let before = self.cloud.journal.len();
        let calls = messages.map(|message| {
            self.cloud.last_tag += 1;
            self.as_call(message)
        });
        // A boot is planned on arrival, and a lease once its worker has caught up with the journal.
        let is_boot = |worker: usize| calls[worker]["method"] == "run_instance";
        (0..2).filter(|&worker| !is_boot(worker)).for_each(|it| self.cloud.deliver(it, &calls[it], false));
        let end = self.cloud.journal.len();
        for (worker, call) in calls.iter().enumerate() {
            for at in std::mem::replace(&mut self.cloud.read[worker], end)..end {
                self.cloud.tell(worker, Input::Journal(self.cloud.journal[at].clone()));
            }
            if is_boot(worker) {
                self.cloud.deliver(worker, call, false);
            }
        }
        let is_plan = |entry: &&Entry| {
            ["\"decide\"", "\"changes\""].iter().any(|op| str::from_utf8(&entry.body).unwrap().contains(op))
        };
        assert_eq!(self.cloud.journal[before..].iter().filter(is_plan).count(), 2);
        self.settle();
        [0, 1].map(|worker| self.reply_to(&calls[worker]))
    }

    fn settle(&mut self) {
        self.cloud.settle();
        for (to, cast) in &self.cloud.sent[self.obeyed..] {
            let Destination::Host { host, .. } = to else { continue };
            let (method, args) = (cast["method"].as_str().unwrap(), &cast["args"]);
            self.log.push((
                self.cloud.now.as_secs(),
                method.trim_end_matches("_instance").into(),
                host.to_string(),
            ));
            let id = args["instance"]["uuid"].as_str().or(args["instance_uuid"].as_str()).unwrap_or_default();
            let key = (host.to_string(), id.to_owned());
            let guest = match (method, self.guests.remove(&key)) {
                ("run_instance", _) => {
                    let memory_mb = &args["instance"]["memory_mb"];
                    Some(json!({"uuid": id, "memory_mb": memory_mb, "lease_id": cast["lease_id"]}))
                }
                ("suspend_instance", guest) => guest.map(|guest| with(guest, "state", "suspended".into())),
                ("resume_instance", guest) => guest.map(|guest| with(guest, "state", "active".into())),
                ("stop_instance", guest) => guest.map(|guest| with(guest, "state", "stopped".into())),
                ("set_lease_end", guest) => {
                    guest.map(|it| with(it, "lease_ends_at", args["ends_at"].clone()))
                }
                ("terminate_instance", _) => None,
                (_, guest) => guest,
            };
            self.guests.extend(guest.map(|guest| (key, guest)));
        }
        self.obeyed = self.cloud.sent.len();
    }

    fn report(&mut self) {
        for &(host, memory_mb) in &self.live {
            let guests: Vec<_> =
                self.guests.iter().filter(|((on, _), _)| on == host).map(|(_, guest)| guest).collect();
            let awake = guests.iter().filter(|guest| guest["state"] != "suspended");
            let used: i64 = awake.filter_map(|guest| guest["memory_mb"].as_i64()).sum();
            let mut capabilities =
                json!({"memory_mb": memory_mb, "memory_mb_used": used, "instances": guests});
            capabilities["keeps_lease_ends"] = self.keeps_lease_ends.into();
            capabilities["confirms_moves"] = self.confirms_moves.into();
            if self.with_nvme.contains(&host) {
                capabilities["traits"] = json!(["CUSTOM_NVME"]);
            }
            if let Some(disk_gb) = self.disk_gb {
                (capabilities["local_gb"], capabilities["local_gb_used"]) = (disk_gb.into(), 0.into());
            }
            self.cloud.describe("compute", host, capabilities);
            let stamp = |ahead_s: &i64| self.cloud.now.as_secs().saturating_add_signed(*ahead_s);
            self.cloud.journal.last_mut().unwrap().stamp_s = self.stamps_ahead_s.get(host).map(stamp);
        }
        self.settle();
    }

    fn run_to(&mut self, second: u64) {
        while self.cloud.now.as_secs() < second {
            self.cloud.wait(1);
            self.settle();
            self.report();
        }
        assert!(self.cloud.workers.iter().all(|worker| worker.stats().disagreements == 0));
    }

    /// Such as `10 run h`.
    fn casts(&self) -> Vec<String> {
        self.log.iter().map(|(second, method, host)| format!("{second} {method} {host}")).collect()
    }

    /// The kinds of a lease's own events, without their prefix.
    fn told(&self, name: &str) -> Vec<&str> {
        let own = self.cloud.events.iter().filter(|(_, event)| event.name.as_deref() == Some(name));
        own.filter_map(|(_, event)| event.kind.strip_prefix("lease_")).collect()
    }

    /// Carries a guest over, as a migration would.
    fn carry(&mut self, instance: &str, from: &str, to: &str) {
        let guest = self.guests.remove(&(from.into(), instance.into())).unwrap();
        self.guests.insert((to.into(), instance.into()), guest);
        self.report();
    }

    fn instance_of(&mut self, name: &str) -> String {
        self.lease(name)["instances"][0]["uuid"].as_str().unwrap().into()
    }

    fn host_of(&mut self, name: &str) -> Value {
        self.lease(name)["instances"][0]["host"].clone()
    }
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

#[test]
fn a_host_may_restart_a_guest_only_while_its_lease_runs() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(best_effort("batch", 4096, 100));
    site.run_to(3);
    site.book(reserve("urgent", 4096, 10, 20));
    let instance = site.instance_of("batch");
    for (second, permit) in [(4, "granted"), (12, "denied"), (25, "granted")] {
        site.run_to(second);
        assert_eq!(site.cloud.permit("h", &instance).0, permit, "at {second}");
    }
}
