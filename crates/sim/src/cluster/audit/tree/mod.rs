//! Checks a tree's promises by what its callers and its hosts see. It reads no journal.
//!
//! An instance stands on a host from the first cast that reaches the host's queue until the host
//! lets it go. Its claim lasts at least that long.

mod casts;
mod results;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::Value;

use super::messages::{self, RequestSpec, Size, parse, text};
use super::{Findings, Promise, Violation};
use crate::cluster::config::Config;
use crate::cluster::coverage::{Coverage, Fault, Outcome};
use crate::cluster::trace::{Fact, Moment, Trace};

/// The names that lead from the root to a zone.
type Path<'a> = &'a [String];

struct Host<'a> {
    zone: Path<'a>,
    total: Size,
    known_from: Moment,
}

/// A request, with all its copies.
#[derive(Default)]
struct Request {
    spec: RequestSpec,
    sent: Vec<Moment>,
    results: Vec<(Moment, Value)>,
    is_rejected: bool,
}

/// One decision to build an instance on a host, however often it was cast.
struct Placement {
    request: String,
    instance: String,
    host: String,
    position: u64,
    cast_at: Moment,
    has_arrived: bool,
    has_come_back: bool,
    is_standing: bool,
}

#[derive(Default)]
struct Observer<'a> {
    /// Every worker of a tree has the same settings.
    config: Option<Config>,
    hosts: BTreeMap<String, Host<'a>>,
    /// By request id.
    requests: BTreeMap<String, Request>,
    placements: Vec<Placement>,
    faults: Vec<Fault>,
    has_freed_room: bool,
}

pub fn audit_tree(trace: &Trace, coverage: &mut Coverage) -> Vec<Violation> {
    let mut findings = Findings { violations: Vec::new(), coverage };
    let mut observer = Observer::default();
    for (moment, (_, fact)) in trace.0.iter().enumerate() {
        match fact {
            Fact::In { path, fact } => observer.take(moment, path, fact, &mut findings),
            fact => observer.take(moment, &[], fact, &mut findings),
        }
    }
    observer.requests.values().for_each(|request| observer.check_request(request, &mut findings));
    findings.violations.sort_by_key(|violation| violation.moment);
    findings.violations
}

impl<'a> Observer<'a> {
    fn take(&mut self, moment: Moment, zone: Path<'a>, fact: &Fact, findings: &mut Findings) {
        match fact {
            Fact::Configured { config, .. } => self.config = Some(*config),
            Fact::Fault(fault, _) => self.faults.push(*fault),
            Fact::Alarm(alarm) => findings.violate(Promise::Soundness, moment, alarm.clone()),
            Fact::Reported(body) => {
                let args = &parse(body)["args"];
                let host = Host { zone, total: messages::size(&args["capabilities"]), known_from: moment };
                self.hosts.entry(text(&args["host"])).or_insert(host);
            }
            Fact::Sent(body) => {
                let request = self.requests.entry(request_id(body)).or_default();
                request.spec = RequestSpec::read(body);
                request.sent.push(moment);
            }
            Fact::Cast { queue, is_returned, body } => {
                self.take_cast(moment, queue, *is_returned, &parse(body), findings);
            }
            Fact::Vacated { host, instance } => {
                let there =
                    self.placements.iter_mut().filter(|it| it.host == *host && it.instance == *instance);
                there.for_each(|placement| placement.is_standing = false);
                self.has_freed_room = true;
            }
            Fact::Result(body) => {
                match self.requests.get_mut(&request_id(body)).filter(|_| zone.is_empty()) {
                    Some(request) => request.results.push((moment, parse(body)["args"].take())),
                    None => {
                        let what = "a result is not the root's, or answers no request".into();
                        findings.violate(Promise::TrueResult, moment, what);
                    }
                }
            }
            Fact::Rejected { cause, body } => self.take_rejection(moment, cause, body, findings),
            Fact::Posted { body, .. } => {
                let post = &parse(body)["zonecast_post"];
                findings.coverage.count_if(Outcome::Committed, post["order"]["verb"] == "commit");
                findings.coverage.count_if(Outcome::Cancelled, post["order"]["verb"] == "cancel");
                let is_handed_back = post["answer"]["account"]["rebuff"].is_object();
                findings.coverage.count_if(Outcome::HandedBack, is_handed_back);
            }
            _ => {}
        }
    }

    fn config(&self) -> Config {
        self.config.expect("a worker has started")
    }

    /// Whether any fault could make a message come twice.
    fn may_repeat(&self) -> bool {
        use Fault::*;
        self.faults.iter().any(|fault| {
            !matches!(
                fault,
                SlowNode
                    | SilentNode
                    | FailingNode
                    | NoQueue
                    | LateReports
                    | MuteChild
                    | SlowLink
                    | LossyLink
            )
        })
    }
}

/// The request id of a message, or of the one inside a zone message. One that has none is known by its whole text.
fn request_id(body: &Bytes) -> String {
    let outer = parse(body);
    let id = outer.get("message").unwrap_or(&outer)["_context_request_id"].as_str();
    id.map_or_else(|| String::from_utf8_lossy(body).into(), String::from)
}
