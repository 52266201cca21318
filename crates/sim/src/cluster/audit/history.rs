//! Sorts a trace's messages by what they are about.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use serde_json::Value;

use super::messages::{self, RequestSpec, ScheduleResult, Size, items, parse, text};
use super::{Findings, Promise};
use crate::cluster::config::Config;
use crate::cluster::coverage::Outcome;
use crate::cluster::trace::{Fact, Millis, Moment, Trace};

pub type Span = RangeInclusive<Moment>;

/// Later than all that happened.
pub const NEVER: Moment = Moment::MAX;

/// A request, with all its copies.
#[derive(Default)]
pub struct Request {
    pub spec: RequestSpec,
    pub sent: Vec<Moment>,
    pub deliveries: Vec<Delivery>,
    pub acknowledged: Vec<Moment>,
    pub casts: Vec<Cast>,
    pub results: Vec<(Moment, ScheduleResult)>,
    pub replied: Option<Moment>,
    pub rejected: Option<Moment>,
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
    pub instance: String,
    /// Where the instance is to be.
    pub host: String,
    pub position: u64,
    pub is_returned: bool,
    pub message: Value,
}

pub struct Report {
    pub moment: Moment,
    pub sequence: u64,
    pub total: Size,
    pub listed: Vec<String>,
    /// A later report of its host's had reached the journal before it.
    pub is_stale: bool,
    /// The broker lost it before anyone had read it.
    pub is_lost: bool,
}

/// A worker's bid to put an instance on a host. It may or may not have held.
pub struct Bid {
    pub moment: Moment,
    pub worker: u64,
    pub session: usize,
    pub instance: String,
    pub host: String,
    /// Its record reached the journal.
    pub is_kept: bool,
}

/// An entry of the journal.
pub struct Entry {
    pub moment: Moment,
    /// `None` for a report.
    pub session: Option<usize>,
    pub has_tick: bool,
}

#[derive(Default)]
pub struct History {
    times: Vec<Millis>,
    pub requests: Vec<Request>,
    pub reports: BTreeMap<String, Vec<Report>>,
    pub bids: Vec<Bid>,
    pub entries: Vec<Entry>,
    /// Each worker's settings, from when it took them.
    configs: Vec<(Moment, u64, Config)>,
    /// The allocation ratios that were announced to the zone.
    ratios: Vec<(Moment, f64)>,
    pub epochs: Vec<Moment>,
    pub breaks: Vec<Moment>,
    /// When the zone may have forgotten claims: at a break with no sure survivor, and at each epoch
    /// after one, since nothing then keeps a survivor for it.
    lapses: Vec<Moment>,
    pub poisoned_sessions: Vec<usize>,
}

impl History {
    pub fn read(trace: &Trace, findings: &mut Findings) -> Self {
        let mut history = Self { times: trace.0.iter().map(|(at, _)| *at).collect(), ..Self::default() };
        let mut by_body: BTreeMap<&Bytes, usize> = BTreeMap::new();
        for (moment, (_, fact)) in trace.0.iter().enumerate() {
            match fact {
                Fact::Sent(body) => {
                    let at = *by_body.entry(body).or_insert_with(|| {
                        history
                            .requests
                            .push(Request { spec: RequestSpec::read(body), ..Request::default() });
                        history.requests.len() - 1
                    });
                    history.requests[at].sent.push(moment);
                }
                &Fact::Delivered { worker, session, unread, ref body } => {
                    let informed_at = history.entries.iter().nth_back(unread).map_or(0, |entry| entry.moment);
                    let delivery = Delivery { moment, worker, session, informed_at };
                    history.requests[by_body[body]].deliveries.push(delivery);
                }
                Fact::Acknowledged(body) => history.requests[by_body[body]].acknowledged.push(moment),
                Fact::Rejected { body, .. } => match by_body.get(body) {
                    Some(&at) => _ = history.requests[at].rejected.get_or_insert(moment),
                    None => findings.violate(
                        Promise::NoLostRequest,
                        moment,
                        "a rejected request is changed".into(),
                    ),
                },
                _ => {
                    if history.take(moment, fact, findings).is_none() {
                        findings.violate(Promise::Soundness, moment, "a message answers no request".into());
                    }
                }
            }
        }
        history
    }

    /// `None` if the fact names a request that nobody sent.
    fn take(&mut self, moment: Moment, fact: &Fact, findings: &mut Findings) -> Option<()> {
        match fact {
            &Fact::Configured { worker, config } => self.configs.push((moment, worker, config)),
            Fact::Reported(body) => self.take_report(moment, &parse(body)["args"], findings),
            &Fact::Recorded { session, is_kept, ref body } => {
                self.take_record(moment, session, is_kept, &parse(body), findings);
            }
            &Fact::Cast { ref queue, is_returned, ref body } => {
                let message = parse(body);
                let args = &message["args"];
                let instance = text(&args["instance"]["uuid"]);
                let host = args["dest"].as_str().unwrap_or(queue).to_owned();
                let position = message["zonecast"]["position"].as_u64().unwrap_or(0);
                let request = self.request(message["_context_request_id"].as_str()?)?;
                request.casts.push(Cast { moment, instance, host, position, is_returned, message });
            }
            Fact::Result(body) => {
                let outcome = ScheduleResult::read(body);
                self.request(&outcome.request_id)?.results.push((moment, outcome));
            }
            Fact::Reply { queue, .. } => _ = self.request(queue)?.replied.get_or_insert(moment),
            Fact::LostUnread(entries) => {
                let lost = self.entries.drain(self.entries.len() - entries..).next();
                let since = lost.map_or(NEVER, |entry| entry.moment);
                self.reports
                    .values_mut()
                    .flatten()
                    .for_each(|report| report.is_lost |= report.moment >= since);
                // What was announced before is in force again.
                let in_force =
                    self.ratios.iter().rfind(|(at, _)| *at < since).map(|&(_, ratio)| (moment, ratio));
                self.ratios.extend(in_force);
            }
            Fact::Broken { is_rescued } => {
                self.breaks.push(moment);
                self.lapses.extend((!is_rescued).then_some(moment));
            }
            Fact::Poisoned { session } => self.poisoned_sessions.push(*session),
            Fact::Alarm(alarm) => findings.violate(Promise::Soundness, moment, alarm.clone()),
            _ => {}
        }
        Some(())
    }

    fn request(&mut self, id: &str) -> Option<&mut Request> {
        self.requests.iter_mut().find(|request| request.spec.id == id)
    }

    fn take_report(&mut self, moment: Moment, args: &Value, findings: &mut Findings) {
        let capabilities = &args["capabilities"];
        let earlier = self.reports.entry(text(&args["host"])).or_default();
        let sequence = capabilities["sequence"].as_u64().unwrap_or(0);
        let is_stale = earlier.iter().any(|report| !report.is_lost && report.sequence > sequence);
        findings.coverage.count_if(Outcome::StaleReport, is_stale);
        let listed = items(&capabilities["instances"]).map(|entry| text(entry.get("uuid").unwrap_or(entry)));
        let (total, listed) = (messages::size(capabilities), listed.collect());
        earlier.push(Report { moment, sequence, total, listed, is_stale, is_lost: false });
        self.entries.push(Entry { moment, session: None, has_tick: false });
    }

    fn take_record(
        &mut self,
        moment: Moment,
        session: usize,
        is_kept: bool,
        record: &Value,
        findings: &mut Findings,
    ) {
        let (worker, ops) = (record["worker"].as_u64().unwrap_or(0), || items(&record["ops"]));
        for (instance, host) in ops().flat_map(|op| messages::placements(&op["decide"])) {
            self.bids.push(Bid { moment, worker, session, instance, host, is_kept });
        }
        if !is_kept {
            return;
        }
        let has_tick = ops().any(|op| op["tick"].is_object());
        self.entries.push(Entry { moment, session: Some(session), has_tick });
        let ratios =
            ops().chain([&record["begins"]]).filter_map(|op| op["rules"]["ram_allocation_ratio"].as_f64());
        self.ratios.extend(ratios.map(|ratio| (moment, ratio)));
        if record["begins"].is_object() {
            findings.coverage.count(Outcome::Epoch);
            self.epochs.push(moment);
            self.lapses.extend(self.lapses.first().map(|_| moment));
            if self.breaks.is_empty() {
                findings.violate(Promise::Soundness, moment, "an epoch begins in a whole journal".into());
            }
        }
    }

    pub fn time(&self, moment: Moment) -> Millis {
        self.times[moment]
    }

    /// Whether the zone may have forgotten claims within a span. This alone relaxes a check.
    pub fn has_lapse(&self, span: Span) -> bool {
        self.lapses.iter().any(|lapse| span.contains(lapse))
    }

    /// Whether there was no lapse from the start of the earlier span to the end of the later.
    pub fn is_unbroken_across(&self, one: &Span, other: &Span) -> bool {
        !self.has_lapse(*one.start().min(other.start())..=*one.end().max(other.end()))
    }

    /// The settings that a worker had within a span.
    pub fn configs(&self, worker: u64, span: Span) -> impl Iterator<Item = Config> {
        let own = self.configs.iter().filter(move |(_, id, _)| *id == worker);
        in_force(own.map(|&(moment, _, config)| (moment, config)), span)
    }

    /// The least and the greatest allocation ratio that may have been in force within a span.
    pub fn ratios(&self, span: Span) -> (f64, f64) {
        // After a break, an announcement may be lost or outdated, and an older one be back.
        let is_sure = self.breaks.first().is_none_or(|first| first > span.end());
        let span = if is_sure { span } else { 0..=*span.end() };
        let ratios = in_force([(0, 1.0)].into_iter().chain(self.ratios.iter().copied()), span);
        ratios.fold((f64::MAX, 0.0), |(least, greatest), ratio| (ratio.min(least), ratio.max(greatest)))
    }
}

/// Of values that each replace the one before, those that stood at some moment of a span.
pub fn in_force<T>(changes: impl Iterator<Item = (Moment, T)>, span: Span) -> impl Iterator<Item = T> {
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
