//! The leader's fencing of hosts that have fallen silent. The fence program itself runs outside the worker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::journal::Waiter;
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Fencing, Host, Ledger, Op, Term, Tick};
use crate::model::{COMPUTE, Failure, FailureClass, Name};

/// A longer pause between two ticks shows an outage of the broker, or of this worker.
const LONGEST_TICK: Duration = Duration::from_secs(5);

const PLACEHOLDER: &str = "{host}";

/// How the leader [fences and evacuates](evacuating.md#fencing) a host that has fallen silent. Give all workers
/// the same values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FenceSettings {
    /// A program and its arguments, in which `{host}` stands for the host's name. It must exit with 0 only once
    /// the host is powered off. Without it, no host is fenced.
    pub command: Vec<String>,
    /// The seconds for which a host must have been silent, and at least `service_down_time`.
    pub silent_time: u32,
    /// If more hosts than this fall silent together, none of them is fenced.
    pub max_hosts: u32,
    /// The seconds after which the program is killed, and counts as failed.
    pub timeout: u32,
}

impl Default for FenceSettings {
    fn default() -> Self {
        Self { command: Vec::new(), silent_time: 120, max_hosts: 2, timeout: 60 }
    }
}

impl FenceSettings {
    /// A command that does not name its host would power off the same machine for every host.
    pub fn names_host(&self) -> bool {
        self.command.iter().any(|word| word.contains(PLACEHOLDER))
    }
}

/// One run of the fence program. Its arguments may hold a password, and so it has no `Debug`.
pub struct FenceRun {
    pub host: Name,
    pub command: Vec<String>,
    pub timeout: Duration,
}

/// A compute host that is expected to report, over all its nodes.
struct Watched {
    heard_at: Tick,
    has_guests: bool,
}

/// One session's fencing. A result that comes after the session has ended counts for nothing.
#[derive(Default)]
pub struct Fencer {
    /// The term and the tick of the last look, and when that was.
    looked: Option<(Term, Tick, Duration)>,
    /// Since when this worker has led, with the journal flowing.
    calm_since: Duration,
    /// The hosts whose program runs, each with the tick of its last report.
    running: BTreeMap<Name, Tick>,
    /// The hosts that are left alone until some time.
    spared_until: BTreeMap<Name, Duration>,
    /// The hosts that fell silent with too many others, and whose event has been published.
    crowded: BTreeSet<Name>,
    due: Vec<FenceRun>,
}

impl Fencer {
    /// Looks at the hosts, once a tick.
    pub fn run(&mut self, cx: &mut Context) {
        let (settings, ledger) = (&cx.config.fencing, cx.ledger);
        if settings.command.is_empty() || cx.is_draining || !self.begins_tick(ledger, cx.now) {
            return;
        }
        let wait_ticks = settings.silent_time.max(ledger.rules().service_down_time);
        let wait = Duration::from_secs(wait_ticks.into());
        // Hosts need as long to come back from an outage as they get at any other time.
        if cx.now < self.calm_since + wait {
            return;
        }
        let hosts = watched(ledger);
        let age = |host: &Watched| ledger.tick().saturating_sub(host.heard_at);
        let mut quiet: Vec<Tick> = hosts.values().map(age).filter(|&age| age > wait_ticks / 2).collect();
        quiet.sort_unstable();
        let most_together = (settings.max_hosts as usize).min(hosts.len() - quiet.len());
        self.spared_until.retain(|_, until| cx.now < *until);
        self.crowded.retain(|name| hosts.get(name).is_some_and(|host| age(host) > wait_ticks));

        for (&name, host) in hosts.iter().filter(|(_, host)| host.has_guests && age(host) > wait_ticks) {
            let together = quiet.partition_point(|&other| other <= age(host).saturating_add(wait_ticks))
                - quiet.partition_point(|&other| other < age(host) - wait_ticks);
            if self.running.contains_key(name) {
                continue;
            }
            if together > most_together {
                self.spared_until.insert(name.clone(), cx.now + wait);
                if self.crowded.insert(name.clone()) {
                    let words =
                        format!("it is not fenced: {together} of {} hosts fell silent together", hosts.len());
                    record(name, host.heard_at, Err(words), cx);
                }
            } else if !self.spared_until.contains_key(name) {
                self.spared_until.insert(name.clone(), cx.now + wait);
                self.begin(name, host.heard_at, cx);
            }
        }
    }

    pub fn take_due(&mut self) -> Vec<FenceRun> {
        std::mem::take(&mut self.due)
    }

    /// The error is what the program said.
    pub fn on_result(&mut self, host: &Name, result: Result<(), String>, cx: &mut Context) {
        if let Some(heard_at) = self.running.remove(host) {
            record(host, heard_at, if Sabotage::Fence.is_on() { Ok(()) } else { result }, cx);
        }
    }

    fn begins_tick(&mut self, ledger: &Ledger, now: Duration) -> bool {
        let is_calm = match self.looked {
            Some((term, tick, _)) if (term, tick) == (ledger.term(), ledger.tick()) => return false,
            Some((term, _, at)) => term == ledger.term() && now <= at + LONGEST_TICK,
            None => false,
        };
        self.looked = Some((ledger.term(), ledger.tick(), now));
        if !is_calm {
            self.calm_since = now;
        }
        true
    }

    fn begin(&mut self, host: &Name, heard_at: Tick, cx: &mut Context) {
        // A node chooses its own name, which must not pass for an option, a path or an address.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        if !host.starts_with(|c: char| c.is_ascii_alphanumeric()) || !host.chars().all(is_plain) {
            let words = "it is not fenced: its name is no plain host name".to_owned();
            return record(host, heard_at, Err(words), cx);
        }
        tracing::warn!(host = &**host, "fencing a host that has fallen silent");
        let settings = &cx.config.fencing;
        let command = settings.command.iter().map(|word| word.replace(PLACEHOLDER, host)).collect();
        self.running.insert(host.clone(), heard_at);
        self.due.push(FenceRun {
            host: host.clone(),
            command,
            timeout: Duration::from_secs(settings.timeout.into()),
        });
    }
}

fn record(host: &Name, heard_at: Tick, result: Result<(), String>, cx: &mut Context) {
    let failure = result.err().map(|words| Failure::new(FailureClass::HostUnreachable, &words));
    match &failure {
        Some(failure) => tracing::error!(host = &**host, "a silent host is not evacuated: {failure}"),
        None => tracing::warn!(host = &**host, "fenced a host"),
    }
    cx.journal
        .append(&Op::Fence(Box::new(Fencing { host: host.clone(), heard_at, failure })), Waiter::Nobody);
}

/// An operator has taken charge of a host that is disabled or declared down, or whose agent has signed off. Of one
/// that a break in the journal has closed, that is not known.
fn watched(ledger: &Ledger) -> BTreeMap<&Name, Watched> {
    let is_left_alone = |host: &Host| host.closed || host.profile.forced_down || host.is_disabled();
    let nodes = || ledger.hosts().iter().filter(|host| *host.topic == *COMPUTE);
    let mut hosts = BTreeMap::new();
    for node in nodes() {
        let host = hosts.entry(&node.name).or_insert(Watched { heard_at: 0, has_guests: false });
        host.heard_at = host.heard_at.max(node.heard_at());
        host.has_guests |= !node.guests().is_empty();
    }
    nodes().filter(|node| is_left_alone(node)).for_each(|node| _ = hosts.remove(&node.name));
    hosts
}
