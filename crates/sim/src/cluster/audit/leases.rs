//! Judges a run with leases by what its hosts really held, and by what its callers were told.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::messages::{Size, parse, size, text};
use super::{Findings, Promise, Violation, events};
use crate::cluster::coverage::{Coverage, Fault, Outcome};
use crate::cluster::trace::{Fact, Moment, Trace};

#[derive(Default)]
struct Audit {
    ratio: f64,
    totals: BTreeMap<String, Size>,
    /// What each host held when it last changed, and when that was.
    guests: BTreeMap<String, (Moment, Vec<Value>)>,
    /// The hosts that may have lost casts, or no longer count.
    unreliable_hosts: BTreeSet<String>,
    /// A host has given cause for a reservation to fail.
    has_host_fault: bool,
    /// The kind of each lease that was accepted, and when.
    accepted: BTreeMap<String, (Moment, String)>,
    /// The events of each lease: their kinds and reasons.
    told: BTreeMap<String, Vec<(Moment, String, String)>>,
    started_on: BTreeMap<String, String>,
}

pub fn audit_leases(trace: &Trace, coverage: &mut Coverage) -> Vec<Violation> {
    let (mut audit, mut findings) = (Audit::default(), Findings { violations: Vec::new(), coverage });
    let facts = || trace.0.iter().map(|(_, fact)| fact).enumerate();
    // What the zone forgets in a break that nobody survives, the promises do not cover.
    let lapse = facts().find(|(_, fact)| **fact == Fact::Broken { is_rescued: false }).map(|(at, _)| at);
    for (moment, fact) in facts() {
        match fact {
            Fact::Alarm(alarm) => findings.violate(Promise::Soundness, moment, alarm.clone()),
            _ if lapse.is_some_and(|lapse| lapse < moment) => {}
            _ => audit.read(moment, fact, &mut findings),
        }
    }
    if lapse.is_none() {
        audit.check_ends(&mut findings);
    }
    events::check(trace, |_| lapse.is_some(), &mut findings);
    findings.violations.sort_by_key(|violation| violation.moment);
    findings.violations
}

impl Audit {
    fn read(&mut self, moment: Moment, fact: &Fact, findings: &mut Findings) {
        match fact {
            Fact::Configured { config, .. } => self.ratio = config.allocation_ratio,
            Fact::Reported(body) => {
                let args = &parse(body)["args"];
                self.totals.insert(text(&args["host"]), size(&args["capabilities"]));
            }
            Fact::Fault(Fault::NoQueue | Fault::Fence, host) => {
                self.unreliable_hosts.insert(host.clone());
                self.has_host_fault = true;
            }
            Fact::Fault(Fault::SilentNode | Fault::FailingNode, _) => self.has_host_fault = true,
            Fact::Reply { body, .. } => {
                let lease = &parse(body)["result"];
                if let Some(kind) = lease["kind"].as_str() {
                    self.accepted.entry(text(&lease["id"])).or_insert((moment, kind.into()));
                }
            }
            Fact::Event(body) => {
                let event = &parse(body)["args"];
                let told = (moment, text(&event["kind"]), text(&event["reason"]));
                findings.coverage.count_if(Outcome::LeaseMoved, told.1 == "lease_moved");
                self.told.entry(text(&event["lease_id"])).or_default().push(told);
            }
            Fact::Cast { queue, body, .. } => self.read_cast(moment, queue, &parse(body), findings),
            Fact::Hosting { host, guests } => {
                if !self.unreliable_hosts.contains(host) {
                    self.check_host(moment, host, guests, findings);
                }
                self.guests.insert(host.clone(), (moment, guests.clone()));
            }
            _ => {}
        }
    }

    fn read_cast(&mut self, moment: Moment, host: &str, cast: &Value, findings: &mut Findings) {
        match cast["method"].as_str().filter(|_| cast["lease_id"].is_string()) {
            Some("run_instance") => {
                findings.coverage.count(Outcome::LeaseStarted);
                let instance = text(&cast["args"]["instance"]["uuid"]);
                if self.started_on.insert(instance.clone(), host.into()).is_some_and(|first| first != host) {
                    findings.violate(
                        Promise::NoSecondHost,
                        moment,
                        format!("{instance} is started on {host} too"),
                    );
                }
            }
            Some("resume_instance") => findings.coverage.count(Outcome::LeaseResumed),
            Some("cache_image") => findings.coverage.count(Outcome::ImageFetched),
            _ => {}
        }
    }

    fn check_host(&self, moment: Moment, host: &str, guests: &[Value], findings: &mut Findings) {
        let awake = || guests.iter().filter(|guest| guest["state"] != "suspended");
        for (at, total) in self.totals.get(host).into_iter().flatten().enumerate() {
            let (used, limit) =
                (awake().map(|guest| size(guest)[at]).sum::<i64>(), *total as f64 * self.ratio);
            if used as f64 > limit {
                findings.violate(Promise::NoOverbooking, moment, format!("{host} runs {used} of {limit}"));
            }
        }
        let members = || awake().filter(|guest| guest["group"] == "apart");
        if members().count() > 1 && members().any(|guest| guest["lease_id"].is_string()) {
            findings.violate(Promise::NoOverbooking, moment, format!("{host} runs two that must be apart"));
        }
    }

    fn check_ends(&self, findings: &mut Findings) {
        for (lease, (accepted_at, kind)) in &self.accepted {
            let mut told = self.told.get(lease).into_iter().flatten();
            match told.rfind(|(_, kind, _)| kind == "lease_ended" || kind == "lease_failed") {
                None => findings.violate(Promise::LeaseEnds, *accepted_at, format!("{lease} never ends")),
                // Workers may be down for the whole of a short one.
                Some((moment, end, reason))
                    if end == "lease_failed" && !reason.contains("its time passed") =>
                {
                    if kind == "reservation" && !self.has_host_fault {
                        findings.violate(
                            Promise::ReservationKept,
                            *moment,
                            format!("{lease} fails: {reason}"),
                        );
                    }
                }
                Some(_) => findings.coverage.count(Outcome::LeaseEnded),
            }
        }
        for (host, (moment, guests)) in
            self.guests.iter().filter(|(host, _)| !self.unreliable_hosts.contains(*host))
        {
            for guest in guests.iter().filter(|guest| guest["lease_id"].is_string()) {
                findings.violate(
                    Promise::LeaseEnds,
                    *moment,
                    format!("{host} is left with {}", guest["uuid"]),
                );
            }
        }
    }
}
