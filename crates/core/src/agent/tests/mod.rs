//! Drives one agent by hand, playing its hypervisor, its broker and a worker.

mod autostart;
mod builds;
mod commands;
mod evacuees;
mod hardware;
mod leases;
mod moves;
mod restarts;
mod surveys;

use std::mem;

use serde_json::{Value, json};

use super::*;
use crate::agent::driver::{Found, Power};
use crate::wire::Place;
use crate::wire::node::{Fence, Notice, Permit, Rival};

const GUEST_MB: i64 = 1024;
/// Room for three guests.
const LIMIT_MB: i64 = 3 * GUEST_MB;
/// Past every cast of a test.
const JOURNAL_END: u64 = 1000;

/// Surveys, confirms and answers come at once. An action lasts until the test ends it.
#[derive(Default)]
struct Rig {
    agent: Agent,
    now: Duration,
    hypervisor: BTreeMap<Name, Found>,
    /// What a survey gives, apart from the guests.
    platform: Survey,
    is_hypervisor_down: bool,
    in_hand: BTreeMap<Name, (Guest, Action)>,
    /// The guests that the worker has on another host.
    elsewhere: Vec<&'static str>,
    /// The guests whose moves the worker knows of, if it says.
    moving: Option<Vec<Name>>,
    fence: Option<Fence>,
    /// The guests that the worker does not simply let start.
    permits: BTreeMap<&'static str, Permit>,
    is_worker_down: bool,
    /// The destination of the moves that the worker lets begin. Without one, `begin_move` is left in `sent`.
    destination: Option<&'static str>,
    abort_count: usize,
    /// The actions that were cut short.
    cancelled: Vec<Action>,
    /// The `capabilities` of each report.
    reports: Vec<Value>,
    heartbeats: Vec<Value>,
    /// The casts to the scheduler, apart from the agent's questions and answers.
    sent: Vec<Value>,
    /// The arguments of each `action_ended`.
    answers: Vec<Value>,
}

impl Rig {
    fn new() -> Self {
        Self::with(|_| ())
    }

    fn with(prepare: impl FnOnce(&mut Self)) -> Self {
        let now = Duration::from_secs(1_000_000);
        let config = Config {
            host: "h1".into(),
            report_interval: Duration::from_secs(10),
            max_concurrent_builds: 10,
            ..Config::default()
        };
        let mut rig = Self { agent: Agent::new(config, State::default(), now), now, ..Self::default() };
        rig.destination = Some("h2");
        prepare(&mut rig);
        rig.start();
        rig
    }

    /// With `vm` built by the cast at position 1.
    fn with_guest() -> Self {
        let mut rig = Self::new();
        rig.build("vm", 1);
        rig.succeed("vm");
        rig
    }

    fn start(&mut self) {
        self.wait(0);
        if self.agent.can_connect() {
            self.handle(Input::Connected);
        }
    }

    /// Kills the agent, and starts another from what it had stored.
    fn restart(&mut self) {
        let state = State::read(&serde_json::to_vec(self.agent.state()).unwrap()).unwrap();
        self.agent = Agent::new(self.agent.config.clone(), state, self.now);
        self.in_hand.clear();
        self.start();
    }

    fn handle(&mut self, input: Input) {
        self.agent.handle(input, self.now);
        self.wait(2);
    }

    /// Polls as the runner does: after each input, and at each deadline.
    fn wait(&mut self, seconds: u64) {
        let until = self.now + Duration::from_secs(seconds);
        for _ in 0..1000 {
            let inputs = self.poll();
            if inputs.is_empty() {
                let Some(deadline) = self.agent.deadline().filter(|&deadline| deadline <= until) else {
                    return self.now = until;
                };
                self.now = self.now.max(deadline);
            }
            inputs.into_iter().for_each(|input| self.agent.handle(input, self.now));
        }
        panic!("the agent never comes to rest");
    }

    fn poll(&mut self) -> Vec<Input> {
        let Effects { survey, actions, aborts, cancels, messages } = self.agent.poll(self.now);
        self.abort_count += aborts.len();
        let sent = Input::Sent { casts_taken: messages.len() };
        let mut inputs = Vec::from_iter((!messages.is_empty()).then_some(sent));
        for instance in cancels {
            self.cancelled.extend(self.in_hand.remove(&instance).map(|(_, action)| action));
            inputs.push(Input::Performed { instance, outcome: Err(Error::Cancelled) });
        }
        if survey {
            inputs.push(self.survey());
        }
        for (guest, action) in actions {
            assert!(
                self.in_hand.insert(guest.uuid.clone(), (guest, action)).is_none(),
                "two actions at once"
            );
        }
        for Message::Report(body) | Message::Cast(body) in messages {
            let mut message: Value = serde_json::from_slice(&body).unwrap();
            match message["method"].as_str().unwrap() {
                "update_service_capabilities" => self.reports.push(message["args"]["capabilities"].take()),
                "service_unchanged" => self.heartbeats.push(message),
                "check_instances" => inputs.extend(self.answer(&message["args"])),
                "action_ended" => self.answers.push(message["args"].take()),
                "begin_move" if self.destination.is_some() => {
                    inputs.extend(self.start_move(&message["args"]))
                }
                _ => self.sent.push(message),
            }
        }
        inputs
    }

    fn survey(&self) -> Input {
        let found = Survey { guests: self.hypervisor.values().cloned().collect(), ..self.platform.clone() };
        let survey =
            if self.is_hypervisor_down { Err(Error::Failed("it is down".into())) } else { Ok(found) };
        Input::Surveyed { survey, load: 0.0 }
    }

    fn answer(&self, check: &Value) -> Option<Input> {
        let rival = |&id: &&str| (id.into(), Rival { host: "h2".into(), is_listed_here: false });
        let elsewhere = self.elsewhere.iter().map(rival).collect();
        let asked = check["instances"].as_array().unwrap().iter().map(|id| id.as_str().unwrap());
        let permit = |id: &str| (id.into(), self.permits.get(id).copied().unwrap_or(Permit::Granted));
        let answer = Notice::InstancesChecked {
            permits: asked.map(permit).collect(),
            question: check["question"].as_u64().unwrap(),
            elsewhere,
            moving: self.moving.clone(),
            fence: self.fence.clone(),
        };
        (!self.is_worker_down).then(|| Input::Cast(answer.cast_at(Place::at(JOURNAL_END))))
    }

    fn start_move(&self, call: &Value) -> Option<Input> {
        let start = Notice::StartMove {
            instance_uuid: call["instance_uuid"].as_str()?.into(),
            dest: self.destination?.into(),
            live: call["live"] == true,
            copy_disks: call["copy_disks"] == true,
            disk_gb: None,
            assignment: None,
        };
        Some(Input::Cast(start.cast_at(Place::at(call["position"].as_u64()?))))
    }

    fn cast(&mut self, method: &str, position: u64, args: Value) {
        let cast = json!({"method": method, "version": "2.0", "args": args, "zonecast": Place::at(position)});
        self.handle(Input::Cast(cast.to_string().into()));
    }

    fn notify(&mut self, position: u64, notice: &Notice) {
        self.handle(Input::Cast(notice.cast_at(Place::at(position))));
    }

    fn build(&mut self, id: &str, position: u64) {
        let args = json!({
            "request_spec": {"instance_type": {"memory_mb": GUEST_MB}, "instance_uuids": [id]},
            "filter_properties": {"limits": {"memory_mb": LIMIT_MB}},
        });
        self.cast("run_instance", position, args);
    }

    fn command(&mut self, verb: &str, id: &str, position: u64) {
        self.cast(&format!("{verb}_instance"), position, json!({"instance_uuid": id}));
    }

    /// Puts a guest on the hypervisor, behind the agent's back.
    fn plant(&mut self, id: &str, state: Power) {
        let guest = Guest { uuid: id.into(), size: guests(1), ..Guest::default() };
        self.hypervisor.insert(id.into(), Found { guest, state, fixed_ips: Vec::new() });
    }

    #[track_caller]
    fn succeed(&mut self, id: &str) -> Action {
        let (guest, action) = self.in_hand.remove(id).expect("an action is in hand");
        let found = self.hypervisor.remove(id);
        let before = found.as_ref().map(|found| found.state);
        let guest = found.filter(|_| action != Action::Resize).map_or(guest, |found| found.guest);
        if !matches!(action, Action::Destroy | Action::ClearLeftover | Action::Migrate(_)) {
            let state = action.leaves().or(before).unwrap_or(Power::Stopped);
            self.hypervisor.insert(id.into(), Found { guest, state, fixed_ips: Vec::new() });
        }
        self.handle(Input::Performed { instance: id.into(), outcome: Ok(()) });
        action
    }

    #[track_caller]
    fn fail(&mut self, id: &str) -> Action {
        let (_, action) = self.in_hand.remove(id).expect("an action is in hand");
        self.handle(Input::Performed { instance: id.into(), outcome: Err(Error::Failed("no luck".into())) });
        action
    }

    /// Lets all of a guest's steps succeed.
    fn finish(&mut self, id: &str) -> Vec<&'static str> {
        std::iter::from_fn(|| self.in_hand.contains_key(id).then(|| self.succeed(id).verb())).collect()
    }

    /// Such as `build vm, stop db`.
    fn doing(&self) -> String {
        let each = self.in_hand.iter().map(|(id, (_, action))| format!("{} {id}", action.verb()));
        each.collect::<Vec<_>>().join(", ")
    }

    fn report(&self) -> &Value {
        self.reports.last().expect("it has reported")
    }

    /// The last report's, such as `db active, vm building`.
    fn listed(&self) -> String {
        let entry = |entry: &Value| ["uuid", "state"].map(|key| entry[key].as_str().unwrap()).join(" ");
        self.report()["instances"].as_array().unwrap().iter().map(entry).collect::<Vec<_>>().join(", ")
    }

    /// The arguments of the one message that has been sent since the last look.
    #[track_caller]
    fn sent_only(&mut self, method: &str) -> Value {
        let [mut message]: [Value; 1] = mem::take(&mut self.sent).try_into().expect("one message");
        assert_eq!(message["method"], method);
        message["args"].take()
    }
}

/// The host was declared down at `position`, and another now lists these guests.
fn fence(position: u64, adopted: &[&str]) -> Option<Fence> {
    let adopted_elsewhere = adopted.iter().map(|&id| (id.into(), "h2".into())).collect();
    Some(Fence { position, adopted_elsewhere, is_closed: false })
}

fn guests(count: i64) -> Resources {
    Resources { memory_mb: count * GUEST_MB, ..Resources::default() }
}
