//! Answers an inquiry with what this zone has itself.

use crate::api::{
    BookedHost, Booking, Findings, InZone, Inquiry, MAX_LEASES_SHOWN, MAX_MATCHES, Match, MatchKind,
};
use crate::ledger::{EventKind, Ledger, Tick};
use crate::model::{COMPUTE, Labels, LabelsRef, Name, plain_id};
use crate::worker::HistoryKind;
use crate::worker::context::Context;
use crate::worker::leases::Leases;

const MAX_BOOKINGS: usize = 50;

/// Fewer letters than this would match the start of too many ids.
const MIN_ID_PREFIX: usize = 4;

/// The rate of departures is the mean over this time.
const RATE_TICKS: Tick = 3;

pub fn answer(inquiry: &Inquiry, leases: &Leases, cx: &Context) -> Findings {
    let viewer = leases.viewer(cx.view(), cx.config, cx.now);
    let first = |count, host| viewer.first(count, host).into_iter().map(Booking::from);
    let mut findings = Findings::default();
    match inquiry {
        Inquiry::Matches { text } => return matches(text, cx),
        Inquiry::Host { host } => {
            let nodes =
                cx.ledger.hosts_named(host).iter().filter(|&&id| *cx.ledger.host(id).topic == *COMPUTE);
            let booked = |&id| BookedHost {
                detail: cx.view().host_detail(id),
                bookings: first(MAX_BOOKINGS, Some(id)).collect(),
            };
            findings.nodes = nodes.map(booked).map(InZone::here).collect();
        }
        Inquiry::Leases => {
            findings.leases = first(MAX_LEASES_SHOWN, None).map(InZone::here).collect();
            findings.total = cx.ledger.leases().live().count();
        }
        Inquiry::Departures => {
            let gone = cx.history.count_within(HistoryKind::Event(EventKind::Gone), RATE_TICKS);
            findings.gone_per_second = gone as f32 / RATE_TICKS as f32;
        }
    }
    findings
}

/// It reads every guest. An index would cost each placement.
fn matches(text: &Name, cx: &Context) -> Findings {
    let mut search = Search { text: text.trim(), findings: Findings::default() };
    search.scan(cx.ledger);
    if let Some(reply) = super::show::by_request(&search.text.into(), cx) {
        search.add(Match { kind: MatchKind::Request, id: reply.id, name: None, host: None, is_exact: true });
    }
    search.findings.keep_first();
    search.findings
}

struct Search<'a> {
    text: &'a str,
    findings: Findings,
}

impl Search<'_> {
    fn scan(&mut self, ledger: &Ledger) {
        for (host, id) in
            ledger.known_ids().map(|id| (ledger.host(id), id)).filter(|it| *it.0.topic == *COMPUTE)
        {
            // A host with several hypervisors is one match.
            if self.is_in(&host.name)
                && ledger.compute_host(&host.name).is_some_and(|it| it.node == host.node)
            {
                let is_exact = self.is(&host.name);
                self.add(Match {
                    kind: MatchKind::Host,
                    id: host.name.clone(),
                    name: None,
                    host: None,
                    is_exact,
                });
            }
            for guest in host.guests() {
                let is_home = || ledger.view().home(&guest.id, &[]) == Some(id);
                self.try_instance(&guest.id, guest.labels.as_ref(), Some(&host.name), is_home);
            }
        }
        for request in ledger.wait_queue().iter().filter(|it| ledger.is_waiting(it)) {
            request
                .instances
                .iter()
                .for_each(|id| self.try_instance(id, request.labels_of(id).as_ref(), None, || true));
        }
        for failed in ledger.failed_instances() {
            self.try_instance(&failed.id, failed.labels.as_ref(), None, || {
                ledger.waiting_for(&failed.id).is_none()
            });
        }
    }

    fn try_instance(
        &mut self,
        id: &str,
        labels: Option<&Labels>,
        host: Option<&Name>,
        counts: impl FnOnce() -> bool,
    ) {
        let (id, name) = (plain_id(id), LabelsRef::of(labels).name);
        let is_exact = self.is(id) || name.is_some_and(|name| self.is(name));
        let is_prefix =
            self.text.len() >= MIN_ID_PREFIX && id.get(..self.text.len()).is_some_and(|it| self.is(it));
        if (is_exact || is_prefix || name.is_some_and(|name| self.is_in(name))) && counts() {
            let (name, host) = (name.map(Name::from), host.cloned());
            self.add(Match { kind: MatchKind::Instance, id: id.into(), name, host, is_exact });
        }
    }

    fn add(&mut self, found: Match) {
        self.findings.total += 1;
        self.findings.matches.push(InZone::here(found));
        if self.findings.matches.len() >= 4 * MAX_MATCHES {
            self.findings.keep_first();
        }
    }

    fn is(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case(self.text)
    }

    fn is_in(&self, name: &str) -> bool {
        let text = self.text.as_bytes();
        !text.is_empty() && name.as_bytes().windows(text.len()).any(|part| part.eq_ignore_ascii_case(text))
    }
}
