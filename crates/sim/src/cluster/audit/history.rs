//! Sorts a trace's facts by what they are about.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use serde_json::Value;

use super::messages::{Ask, Kind, ScheduleResult, first_text, instance_of, items, parse, size, text, texts};
use super::{Findings, Promise};
use crate::cluster::config::Config;
use crate::cluster::coverage::{Excuse, Fault, Outcome};
use crate::cluster::layout;
use crate::cluster::network::{is_question, mentions};
use crate::cluster::trace::{Fact, GuestState, Millis, Moment, Size, Trace};

pub type Span = RangeInclusive<Moment>;

/// Later than all that happened.
pub const NEVER: Moment = Moment::MAX;

/// A request, with all its copies.
#[derive(Default)]
pub struct Request {
    pub ask: Ask,
    pub zone: usize,
    /// The host that sent it, if one did.
    pub sender: Option<String>,
    pub sent: Vec<Moment>,
    /// These and the acknowledgements are of the zone that it was sent to.
    pub deliveries: Vec<Delivery>,
    pub acknowledged: Vec<Moment>,
    /// The last moment at which any zone was at work on it.
    pub last_seen: Moment,
    /// It was passed on to another zone.
    pub is_posted: bool,
    /// Each result that says which of its instances wait. Those are not among the `results`.
    pub waits: Vec<(Moment, Vec<String>)>,
    pub results: Vec<(Moment, ScheduleResult)>,
    pub replies: Vec<(Moment, Value)>,
    pub rejected: Option<Moment>,
    /// A zone that it was passed on to has it among its rejected messages.
    pub is_rejected_below: bool,
    /// The leader made it, so no broker ever had it.
    pub is_leaders: bool,
}

pub struct Delivery {
    pub moment: Moment,
    pub worker: u64,
    pub session: usize,
    /// When the last entry that the worker had read reached the journal.
    pub informed_at: Moment,
}

pub struct Cast {
    pub moment: Moment,
    pub method: String,
    pub instance: String,
    /// Where the instance is to be.
    pub host: String,
    pub position: u64,
    pub is_returned: bool,
    /// Its request's place in the history.
    pub request: Option<usize>,
    pub lease_id: Option<String>,
    pub message: Value,
}

/// A heartbeat is one too, and says what its report did.
#[derive(Clone)]
pub struct Report {
    pub moment: Moment,
    /// Where it was spelt out.
    pub whole_at: Moment,
    sequence: u64,
    /// Any use beyond that of the listed guests is here too, under an empty id.
    pub listed: Vec<(String, Size)>,
    pub is_disabled: bool,
    /// A later report of its host's had reached the journal before it, or the broker lost it unread.
    pub may_not_count: bool,
    is_lost: bool,
}

/// A worker's bid to put an instance on a host, or a lease's step for one. It may or may not have held.
pub struct Bid {
    pub moment: Moment,
    pub worker: u64,
    pub session: usize,
    pub instance: String,
    pub step: Step,
    /// Its record reached the journal.
    pub is_kept: bool,
}

#[derive(PartialEq)]
pub enum Step {
    Place {
        host: String,
        request: Option<usize>,
    },
    LeaseStart,
    LeaseResume,
    LeaseMigrate,
    /// A lease stops or suspends it.
    LeaseLeave,
}

/// A worker's bid to evict, for a request or else for leases. It may or may not have held.
pub struct Eviction {
    pub moment: Moment,
    pub zone: usize,
    /// Each with its host, unless the bid is for leases, and has only the ledger's number for that.
    pub victims: Vec<(String, Option<String>)>,
    pub request: Option<usize>,
    /// The places in the history of the bids of the same decision.
    pub bids: Range<usize>,
}

/// An entry of a journal.
pub struct Entry {
    pub moment: Moment,
    /// `None` for a report.
    pub session: Option<usize>,
    pub has_tick: bool,
}

#[derive(Default)]
pub struct Zone {
    pub path: Vec<String>,
    pub entries: Vec<Entry>,
    /// The allocation ratios that were announced to it.
    ratios: Vec<(Moment, f64)>,
    pub epochs: Vec<Moment>,
    pub breaks: Vec<Moment>,
    /// When it may have forgotten claims: at a break with no sure survivor, and at each epoch after
    /// one, since nothing then keeps a survivor for it.
    pub lapses: Vec<Moment>,
}

pub struct Host<'a> {
    pub layout: &'a layout::Host,
    pub reports: Vec<Report>,
    /// Each time that its hypervisor had a guest.
    pub stays: Vec<Stay<'a>>,
    /// Each time that it was told that another host has one of its instances.
    pub supersessions: Vec<(Moment, String)>,
}

pub struct Stay<'a> {
    pub instance: &'a str,
    pub states: Vec<(Moment, GuestState)>,
    pub until: Moment,
}

pub struct Event {
    pub moment: Moment,
    pub kind: String,
    pub position: u64,
    pub args: Value,
}

pub struct History<'a> {
    pub trace: &'a Trace,
    pub zones: Vec<Zone>,
    pub hosts: BTreeMap<&'a str, Host<'a>>,
    pub requests: Vec<Request>,
    by_body: BTreeMap<&'a Bytes, usize>,
    by_id: BTreeMap<String, usize>,
    pub casts: Vec<Cast>,
    /// The instances of which a cast was lost with its queue.
    lost_casts: Vec<String>,
    pub bids: Vec<Bid>,
    pub evictions: Vec<Eviction>,
    /// The results of the leader's requests that it never made a bid for, with their ids.
    other_results: Vec<(String, ScheduleResult)>,
    pub events: Vec<Event>,
    /// Each worker's zone and settings, from when it took them.
    configs: Vec<(Moment, usize, u64, Config)>,
    /// Each fault, with its zone and its victim.
    pub faults: Vec<(Moment, usize, Fault, &'a str)>,
    pub poisoned_sessions: Vec<usize>,
    pub is_at_rest: bool,
}

impl Request {
    /// Whether the leader may have tried it, from the queue.
    pub fn may_have_waited(&self) -> bool {
        self.is_leaders || !self.waits.is_empty()
    }
}

impl Eviction {
    pub fn names(&self, victim: &str) -> bool {
        self.victims.iter().any(|(id, _)| id == victim)
    }
}

impl Zone {
    /// A moment before the last tick that a worker can have read by `by`, if it is at most one behind.
    pub fn before_last_tick(&self, by: Moment) -> Moment {
        let mut ticks = self.entries.iter().filter(|entry| entry.has_tick && entry.moment < by);
        ticks.nth_back(2).map_or(0, |entry| entry.moment)
    }
}

impl Stay<'_> {
    pub fn from(&self) -> Moment {
        self.states[0].0
    }

    pub fn state_at(&self, moment: Moment) -> Option<GuestState> {
        let state = self.states.iter().rfind(|(at, _)| *at <= moment).filter(|_| moment < self.until);
        state.map(|(_, state)| *state)
    }

    /// Its state at the end of the run, if it is still there.
    pub fn last_state(&self) -> Option<GuestState> {
        self.state_at(NEVER - 1)
    }
}

impl Report {
    pub fn lists(&self, instance: &str) -> bool {
        self.listed.iter().any(|(id, _)| id == instance)
    }
}

impl<'a> History<'a> {
    pub fn read(trace: &'a Trace, findings: &mut Findings) -> Self {
        let (zones, hosts, requests, by_body, by_id, casts, lost_casts) = Default::default();
        let (bids, events, configs, faults, poisoned_sessions, is_at_rest) = Default::default();
        let mut history = Self {
            trace,
            zones,
            hosts,
            requests,
            by_body,
            by_id,
            casts,
            lost_casts,
            bids,
            evictions: Vec::new(),
            other_results: Vec::new(),
            events,
            configs,
            faults,
            poisoned_sessions,
            is_at_rest,
        };
        for (moment, entry) in trace.0.iter().enumerate() {
            if history.take(moment, entry.zone, &entry.fact, findings).is_none() {
                findings.violate(Promise::Soundness, moment, "a message answers no request".into());
            }
        }
        history
    }

    /// `None` if the fact names a request that nobody sent.
    fn take(&mut self, moment: Moment, zone: usize, fact: &'a Fact, findings: &mut Findings) -> Option<()> {
        match fact {
            Fact::Zone { path } => self.zones.push(Zone { path: path.clone(), ..Zone::default() }),
            Fact::Host(layout) => {
                let (reports, stays, supersessions) = Default::default();
                self.hosts.insert(&layout.name, Host { layout, reports, stays, supersessions });
            }
            &Fact::Configured { worker, config } => self.configs.push((moment, zone, worker, config)),
            Fact::Sent { host, body } => self.take_request(moment, zone, host, body),
            Fact::Delivered { body, .. } | Fact::Acknowledged(body) | Fact::Rejected { body, .. } => {
                return self.take_handling(moment, zone, fact, body);
            }
            Fact::Posted { body, .. } => {
                let post = parse(body);
                let note = &post["zonecast_post"];
                findings.coverage.count_if(Outcome::Committed, note["order"]["verb"] == "commit");
                findings.coverage.count_if(Outcome::Cancelled, note["order"]["verb"] == "cancel");
                findings
                    .coverage
                    .count_if(Outcome::HandedBack, note["answer"]["account"]["rebuff"].is_object());
                if let Some(request) = self.named_in(&post["message"]) {
                    (self.requests[request].is_posted, self.requests[request].last_seen) = (true, moment);
                }
            }
            Fact::Reported(body) => match &parse(body)["args"] {
                args if args["since"].is_u64() => self.take_heartbeat(moment, zone, args, findings)?,
                args => self.take_report(moment, zone, args, findings)?,
            },
            &Fact::Recorded { session, is_kept, ref body } => {
                self.take_record(moment, zone, session, is_kept, body, findings);
            }
            &Fact::Cast { ref queue, is_returned, ref body } => {
                let message = parse(body);
                let args = &message["args"];
                for (instance, _) in args["elsewhere"].as_object().into_iter().flatten() {
                    self.hosts.get_mut(&**queue)?.supersessions.push((moment, instance.clone()));
                }
                let Some(instance) = instance_of(args) else {
                    findings.coverage.count_if(Outcome::ImageFetched, message["method"] == "cache_image");
                    return Some(());
                };
                let position = message["zonecast"]["position"].as_u64().unwrap_or(0);
                if let Some(request) = self.named_in(&message).map(|at| &mut self.requests[at])
                    && request.is_leaders
                {
                    let Ask { spec, is_evacuation, .. } = Ask::read(body);
                    (request.ask.spec, request.ask.is_evacuation) = (spec, is_evacuation);
                }
                self.casts.push(Cast {
                    moment,
                    method: text(&message["method"]),
                    instance,
                    host: args["dest"].as_str().unwrap_or(queue).to_owned(),
                    position,
                    is_returned,
                    request: self.named_in(&message),
                    lease_id: first_text([&message["lease_id"]]),
                    message,
                });
            }
            Fact::CastLost(body) => self.lost_casts.extend(instance_of(&parse(body)["args"])),
            Fact::Result(body) => {
                let message = parse(body);
                let (result, waiting) = (ScheduleResult::read(&message), texts(&message["args"]["waiting"]));
                // A node's word that has no request id may be refused too.
                let Some(request) = self.named_in(&message).map(|at| &mut self.requests[at]) else {
                    self.other_results.push((text(&message["_context_request_id"]), result));
                    return Some(());
                };
                request.last_seen = moment;
                match waiting.is_empty() {
                    true => request.results.push((moment, result)),
                    false => request.waits.push((moment, waiting)),
                }
            }
            Fact::Reply { queue, body } => {
                self.requests[*self.by_id.get(queue)?].replies.push((moment, parse(body)))
            }
            Fact::Event(body) => {
                let args = parse(body)["args"].take();
                let (kind, position) = (text(&args["kind"]), args["position"].as_u64().unwrap_or(0));
                let fences =
                    self.requests.iter_mut().filter(|it| it.is_leaders && it.ask.kind == Kind::HostDown);
                if let Some(fence) = fences.rev().find(|it| it.ask.host.as_deref() == args["host"].as_str())
                    && kind == "host_fenced"
                {
                    fence.replies.push((moment, Value::Null));
                    fence.last_seen = moment;
                }
                self.events.push(Event { moment, kind, position, args });
            }
            Fact::Guest { host, instance, state } => {
                let stays = &mut self.hosts.get_mut(&**host)?.stays;
                match (
                    stays.iter_mut().rfind(|stay| stay.instance == instance && stay.until == NEVER),
                    *state,
                ) {
                    (Some(stay), Some(state)) => stay.states.push((moment, state)),
                    (Some(stay), None) => stay.until = moment,
                    (None, state) => {
                        stays.push(Stay { instance, states: vec![(moment, state?)], until: NEVER })
                    }
                }
            }
            Fact::LostUnread(entries) => self.lose_entries(moment, zone, *entries),
            Fact::Broken { is_rescued } => {
                self.zones[zone].breaks.push(moment);
                self.zones[zone].lapses.extend((!is_rescued).then_some(moment));
            }
            Fact::Poisoned { session } => self.poisoned_sessions.push(*session),
            Fact::Fault(fault, victim) => self.faults.push((moment, zone, *fault, victim)),
            Fact::AtRest { open_delegations } => {
                self.is_at_rest = true;
                if *open_delegations > 0 {
                    let what = format!("{open_delegations} requests have a hold or a hand-over left");
                    findings.violate_unless(self.lapse(0..=moment), Promise::Soundness, moment, what);
                }
            }
            Fact::Alarm(alarm) => findings.violate(Promise::Soundness, moment, alarm.clone()),
            Fact::EventDue { .. }
            | Fact::Disk { .. }
            | Fact::Halted { .. }
            | Fact::DriverFailed { .. }
            | Fact::Log(_) => {}
        }
        Some(())
    }

    fn named_in(&self, message: &Value) -> Option<usize> {
        self.by_id.get(message["_context_request_id"].as_str()?).copied()
    }

    fn take_request(&mut self, moment: Moment, zone: usize, sender: &Option<String>, body: &'a Bytes) {
        let at = *self.by_body.entry(body).or_insert(self.requests.len());
        if at == self.requests.len() {
            let ask = Ask::read(body);
            self.by_id.insert(ask.id.clone(), at);
            self.requests.push(Request { ask, zone, sender: sender.clone(), ..Request::default() });
        }
        self.requests[at].sent.push(moment);
        self.requests[at].last_seen = moment;
    }

    /// Takes a delivery, an acknowledgement or a rejection.
    fn take_handling(&mut self, moment: Moment, zone: usize, fact: &Fact, body: &Bytes) -> Option<()> {
        let Some(&at) = self.by_body.get(body) else {
            if let Some(at) = self.named_in(&parse(body)["message"]).filter(|_| !is_question(body)) {
                self.requests[at].last_seen = moment;
                self.requests[at].is_rejected_below |= matches!(fact, Fact::Rejected { .. });
            }
            return mentions(body, "\"zonecast_post\"").then_some(());
        };
        let request = &mut self.requests[at];
        request.last_seen = moment;
        match *fact {
            Fact::Delivered { worker, session, unread, .. } => {
                let informed_at = self.zones[zone].entries.iter().nth_back(unread).map_or(0, |it| it.moment);
                request.deliveries.push(Delivery { moment, worker, session, informed_at });
            }
            Fact::Acknowledged(_) => request.acknowledged.push(moment),
            _ => _ = request.rejected.get_or_insert(moment),
        }
        Some(())
    }

    fn take_report(
        &mut self,
        moment: Moment,
        zone: usize,
        args: &Value,
        findings: &mut Findings,
    ) -> Option<()> {
        let (capabilities, earlier) =
            (&args["capabilities"], &mut self.hosts.get_mut(args["host"].as_str()?)?.reports);
        let sequence = capabilities["sequence"].as_u64().unwrap_or(0);
        let is_stale = earlier.iter().any(|report| !report.is_lost && report.sequence > sequence);
        findings.coverage.count_if(Outcome::StaleReport, is_stale);
        let mut listed: Vec<_> =
            items(&capabilities["instances"]).map(|it| (text(&it["uuid"]), size(it))).collect();
        let used = ["memory_mb_used", "vcpus_used"].map(|key| capabilities[key].as_i64().unwrap_or(0));
        let unlisted =
            [0, 1].map(|part| (used[part] - listed.iter().map(|it| it.1[part]).sum::<i64>()).max(0));
        listed.extend((unlisted != [0; 2]).then_some((String::new(), unlisted)));
        earlier.push(Report {
            moment,
            whole_at: moment,
            sequence,
            listed,
            is_disabled: capabilities["disabled"] == true || capabilities["forced_down"] == true,
            may_not_count: is_stale,
            is_lost: false,
        });
        self.zones[zone].entries.push(Entry { moment, session: None, has_tick: false });
        Some(())
    }

    /// It counts only if the report that it stands for has, and nothing has taken that report's place or voided it.
    fn take_heartbeat(
        &mut self,
        moment: Moment,
        zone: usize,
        args: &Value,
        findings: &mut Findings,
    ) -> Option<()> {
        let (host, since, sequence) =
            (args["host"].as_str()?, args["since"].as_u64()?, args["sequence"].as_u64()?);
        self.zones[zone].entries.push(Entry { moment, session: None, has_tick: false });
        let earlier = &self.hosts.get(host)?.reports;
        let whole = earlier.iter().find(|it| it.sequence == since && it.whole_at == it.moment && !it.is_lost);
        findings.coverage.count_if(Outcome::LoneHeartbeat, whole.is_none());
        let Some(whole) = whole.cloned() else { return Some(()) };
        let is_replaced = |it: &Report| it.whole_at > whole.moment || (!it.is_lost && it.sequence > sequence);
        let may_not_count = whole.may_not_count || earlier.iter().any(is_replaced);
        let heartbeat = Report { moment, sequence, may_not_count, ..whole };
        self.hosts.get_mut(host)?.reports.push(heartbeat);
        Some(())
    }

    fn take_record(
        &mut self,
        moment: Moment,
        zone: usize,
        session: usize,
        is_kept: bool,
        body: &[u8],
        findings: &mut Findings,
    ) {
        let matters = ["\"placements\"", "\"errands\"", "\"rules\"", "\"fence\"", "\"victims\""]
            .iter()
            .any(|key| mentions(body, key));
        let record = if matters { parse(body) } else { Value::Null };
        let (worker, ops) = (record["worker"].as_u64().unwrap_or(0), || items(&record["ops"]));
        for op in ops() {
            self.take_leaders_request(moment, zone, op);
            let first_bid = self.bids.len();
            for (instance, step) in self.steps_in(op) {
                self.bids.push(Bid { moment, worker, session, instance, step, is_kept });
            }
            self.take_eviction(moment, zone, op, first_bid..self.bids.len());
        }
        if !is_kept {
            return;
        }
        let zone = &mut self.zones[zone];
        zone.entries.push(Entry { moment, session: Some(session), has_tick: mentions(body, "{\"tick\":") });
        let ratios =
            ops().chain([&record["begins"]]).filter_map(|op| op["rules"]["ram_allocation_ratio"].as_f64());
        zone.ratios.extend(ratios.map(|ratio| (moment, ratio)));
        if record["begins"].is_object() {
            findings.coverage.count(Outcome::Epoch);
            zone.epochs.push(moment);
            zone.lapses.extend(zone.lapses.first().map(|_| moment));
            if zone.breaks.is_empty() {
                findings.violate(Promise::Soundness, moment, "an epoch begins in a whole journal".into());
            }
        }
    }

    /// The leader's requests first show in its records. What one to rebuild asks for, its casts say.
    fn take_leaders_request(&mut self, moment: Moment, zone: usize, op: &Value) {
        let (decision, fence) = (&op["decide"], &op["fence"]);
        let (id, instance) = (text(&decision["request_id"]), text(&decision["placements"][0]["instance"]));
        let (ask, sent) = if fence.is_object() && fence["failure"].is_null() {
            (Ask { kind: Kind::HostDown, host: first_text([&fence["host"]]), ..Ask::default() }, moment)
        } else if decision["is_rebuild"] == true && !instance.is_empty() && !self.by_id.contains_key(&id) {
            self.by_id.insert(id.clone(), self.requests.len());
            let last_cast =
                self.casts.iter().rfind(|cast| cast.instance == instance).map_or(0, |it| it.moment);
            let instances = vec![instance];
            (Ask { id, kind: Kind::Rebuild, instances, count: 1, min_count: 1, ..Ask::default() }, last_cast)
        } else {
            return;
        };
        self.requests.push(Request {
            ask,
            zone,
            sent: vec![sent],
            last_seen: moment,
            is_leaders: true,
            ..Request::default()
        });
    }

    fn take_eviction(&mut self, moment: Moment, zone: usize, op: &Value, bids: Range<usize>) {
        let decision = &op["decide"];
        let for_request = items(&decision["placements"])
            .flat_map(|it| texts(&it["victims"]).into_iter().map(|id| (id, first_text([&it["host"]]))));
        let for_leases = texts(&op["evict"]["victims"]).into_iter().map(|id| (id, None));
        let victims: Vec<_> = for_request.chain(for_leases).collect();
        if !victims.is_empty() {
            let request =
                self.by_id.get(&text(&decision["request_id"])).copied().filter(|_| !bids.is_empty());
            self.evictions.push(Eviction { moment, zone, victims, request, bids });
        }
    }

    fn steps_in(&self, op: &Value) -> Vec<(String, Step)> {
        let decision = &op["decide"];
        let request = decision["request_id"].as_str().and_then(|id| self.by_id.get(id)).copied();
        let claims = matches!(decision["intent"].as_str(), None | Some("build" | "move"));
        let placements = items(&decision["placements"]).filter(|it| claims && it["present"] != true);
        let placements =
            placements.map(|it| (text(&it["instance"]), Step::Place { host: text(&it["host"]), request }));
        let commands = items(&op["lease"]["errands"]).filter_map(|command| {
            let step = match command["deed"].as_str() {
                Some("start") => Step::LeaseStart,
                Some("resume") => Step::LeaseResume,
                Some("stop" | "suspend") => Step::LeaseLeave,
                _ => command["deed"].get("migrate_to").and(Some(Step::LeaseMigrate))?,
            };
            Some((text(&command["instance"]), step))
        });
        placements.chain(commands).collect()
    }

    fn lose_entries(&mut self, moment: Moment, index: usize, entries: usize) {
        let zone = &mut self.zones[index];
        let lost = zone.entries.drain(zone.entries.len() - entries..).next();
        let since = lost.map_or(NEVER, |entry| entry.moment);
        let hosts = self.hosts.values_mut().filter(|host| host.layout.zone == index);
        for report in hosts.flat_map(|host| &mut host.reports).filter(|report| report.moment >= since) {
            (report.is_lost, report.may_not_count) = (true, true);
        }
        // What was announced before is in force again.
        let in_force = zone.ratios.iter().rfind(|(at, _)| *at < since).map(|&(_, ratio)| (moment, ratio));
        zone.ratios.extend(in_force);
    }

    pub fn time(&self, moment: Moment) -> Millis {
        self.trace.0[moment].at
    }

    pub fn is_tree(&self) -> bool {
        self.zones.len() > 1
    }

    pub fn zone_of(&self, host: &str) -> usize {
        self.hosts[host].layout.zone
    }

    /// The requests that name an instance.
    pub fn about<'s>(&'s self, instance: &str) -> impl Iterator<Item = &'s Request> + Clone {
        self.requests.iter().filter(move |request| request.ask.names(instance))
    }

    /// The events of one kind about an instance.
    pub fn told_of<'s>(&'s self, instance: &str, kind: &str) -> impl Iterator<Item = &'s Event> {
        self.events.iter().filter(move |event| event.kind == kind && event.args["instance"] == instance)
    }

    /// Whether an instance's owner had sent a delete by some moment, or a worker had bid to evict it.
    pub fn may_be_deleting(&self, instance: &str, by: Moment) -> bool {
        self.about(instance).any(|request| request.ask.kind == Kind::Delete && request.sent[0] < by)
            || self.evictions_of(instance).any(|eviction| eviction.moment < by)
    }

    pub fn evictions_of<'s>(&'s self, victim: &str) -> impl Iterator<Item = &'s Eviction> {
        self.evictions.iter().filter(move |eviction| eviction.names(victim))
    }

    pub fn evictions_for<'s>(&'s self, request: &Request) -> impl Iterator<Item = &'s Eviction> {
        let at = self.by_id.get(&request.ask.id).copied();
        self.evictions.iter().filter(move |eviction| at.is_some() && eviction.request == at)
    }

    /// The eviction that is part of the same decision as the bid at this place.
    pub fn eviction_with(&self, bid: usize) -> Option<&Eviction> {
        self.evictions.iter().find(|eviction| eviction.bids.contains(&bid))
    }

    /// The last results that have a request's id.
    pub fn results_of<'s>(&'s self, id: &str) -> impl Iterator<Item = &'s ScheduleResult> {
        let known = self.by_id.get(id).into_iter().flat_map(|&at| &self.requests[at].results);
        let others = self.other_results.iter().filter(move |(theirs, _)| theirs == id);
        known.map(|(_, result)| result).chain(others.map(|(_, result)| result))
    }

    /// The most seconds that a zone can have counted within a span.
    pub fn ticks_in(&self, zone: usize, span: Span) -> u32 {
        self.zones[zone].entries.iter().filter(|it| it.has_tick && span.contains(&it.moment)).count() as u32
    }

    /// The requests of one kind that name a host.
    pub fn calls_on<'s>(&'s self, kind: Kind, host: &str) -> impl Iterator<Item = &'s Request> + Clone {
        self.requests.iter().filter(move |it| it.ask.kind == kind && it.ask.host.as_deref() == Some(host))
    }

    /// When a host was first declared down by a call that may have taken effect after some moment.
    pub fn declared_down(&self, host: &str, since: Moment) -> Moment {
        let calls = self.calls_on(Kind::HostDown, host).filter(|call| call.last_seen >= since);
        calls.map(|call| call.sent[0]).min().unwrap_or(NEVER)
    }

    /// The stays of an instance, each with its host.
    pub fn stays_of<'s>(&'s self, instance: &str) -> impl Iterator<Item = (&'a str, &'s Stay<'a>)> + Clone {
        let stays = self.hosts.iter().flat_map(|(name, host)| host.stays.iter().map(|stay| (*name, stay)));
        stays.filter(move |(_, stay)| stay.instance == instance)
    }

    /// The excuse that any zone has if it may have forgotten something within a span.
    pub fn lapse(&self, span: Span) -> Option<Excuse> {
        (0..self.zones.len()).find_map(|zone| self.lapse_in(zone, span.clone()))
    }

    pub fn lapse_in(&self, zone: usize, span: Span) -> Option<Excuse> {
        self.zones[zone].lapses.iter().any(|lapse| span.contains(lapse)).then_some(Excuse::JournalLost)
    }

    pub fn lost_cast(&self, instance: &str) -> Option<Excuse> {
        self.lost_casts.iter().any(|id| id == instance).then_some(Excuse::QueueLost)
    }

    /// The settings that a worker had within a span.
    pub fn configs(&self, worker: u64, span: Span) -> impl Iterator<Item = Config> {
        let own = self.configs.iter().filter(move |(_, _, id, _)| *id == worker);
        in_force(own.map(|&(moment, _, _, config)| (moment, config)), span)
    }

    /// The settings that any worker had by some moment.
    pub fn all_configs(&self, by: Moment) -> impl Iterator<Item = Config> {
        self.configs.iter().take_while(move |(moment, ..)| *moment <= by).map(|&(.., config)| config)
    }

    /// The least and the greatest allocation ratio that may have been in force within a span.
    pub fn ratios(&self, zone: usize, span: Span) -> (f64, f64) {
        let zone = &self.zones[zone];
        // After a break, an announcement may be lost or outdated, and an older one be back.
        let is_sure = zone.breaks.first().is_none_or(|first| first > span.end());
        let span = if is_sure { span } else { 0..=*span.end() };
        let ratios = in_force([(0, 1.0)].into_iter().chain(zone.ratios.iter().copied()), span);
        ratios.fold((f64::MAX, 0.0), |(least, greatest), ratio| (ratio.min(least), ratio.max(greatest)))
    }
}

/// Of values that each replace the one before, those that stood at some moment of a span.
fn in_force<T>(changes: impl Iterator<Item = (Moment, T)>, span: Span) -> impl Iterator<Item = T> {
    let mut changes = changes.peekable();
    std::iter::from_fn(move || {
        loop {
            let (_, value) = changes.next_if(|(moment, _)| moment <= span.end())?;
            if changes.peek().is_none_or(|(next, _)| next >= span.start()) {
                return Some(value);
            }
        }
    })
}

pub fn overlap(one: &Span, other: &Span) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}
