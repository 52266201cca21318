//! Checks the promises against a trace. It uses nothing of the product, so that it cannot share its mistakes.
//!
//! Like Nova, a worker reads the cloud in several parts. So a host is judged by each rule apart, and passes if that
//! rule allowed it at some moment of the call. A refusal is judged by the room that no moment of the call lacked.

mod allocations;
mod answers;
mod clashes;
mod hosts;
mod room;

use std::fmt;
use std::ops::Range;

use super::cloud::{Call, Cloud};
use super::coverage::{Excuse, Outcome};
use super::messages::{Reply, SECRET};
use super::trace::{Fact, Millis, Trace};
use crate::cluster::{Coverage, labelled};

labelled! {
    Promise {
        Answered: "every call is answered, and a copy of it alike",
        Allocations: "Placement holds just what callers were told",
        AllowedHost: "no host is named that Nova would rule out",
        TrueRefusal: "no call is refused that had room",
        NoGroupClash: "zonecast's choices break no group's rule",
        NoHardwareClash: "zonecast's choices find their CPUs, pages and devices",
        TrueFailure: "a call fails only in an outage, and says which",
        TrueMirror: "all claims end, and the ledgers agree with the cloud",
        NoSecret: "no token or cell URL is stored",
        Discreet: "a reason names no host",
        SilentShadow: "a shadow writes and answers nothing",
        Soundness: "workers agree, and all work ends",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub promise: Promise,
    moment: usize,
    detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "\"{}\" at #{}: {}", self.promise.label(), self.moment, self.detail)
    }
}

/// A call, from when it was sent to its first answer.
struct Exchange<'a> {
    call: &'a Call,
    moments: Range<usize>,
    /// Each answer, with its moment.
    replies: Vec<(usize, &'a Reply)>,
    has_given_up: bool,
    /// It was set aside, after as many redeliveries as a call that crashes workers would have.
    set_aside: Option<Excuse>,
    /// All that the cloud was meanwhile.
    states: Vec<&'a Cloud>,
}

struct Audit<'a> {
    facts: &'a [(Millis, Fact)],
    exchanges: &'a [Exchange<'a>],
    coverage: &'a mut Coverage,
    violations: Vec<Violation>,
}

pub fn audit(trace: &Trace, coverage: &mut Coverage) -> Vec<Violation> {
    let exchanges = exchanges(&trace.0);
    let mut audit = Audit { facts: &trace.0, exchanges: &exchanges, coverage, violations: Vec::new() };
    audit.check_facts();
    for exchange in &exchanges {
        audit.check_answers(exchange);
        audit.check_allocations(exchange);
        match exchange.replies.first() {
            Some((_, Reply::Hosts(hosts))) => audit.check_hosts(exchange, hosts),
            Some((_, Reply::Exception { class, .. })) if class == "NoValidHost" => {
                audit.check_refusal(exchange)
            }
            Some((_, Reply::Exception { message, .. })) => audit.check_failure(exchange, message),
            None => {}
        }
    }
    audit.check_writes();
    audit.check_clashes();
    audit.violations.sort_by_key(|violation| violation.moment);
    audit.violations
}

fn states(facts: &[(Millis, Fact)]) -> impl DoubleEndedIterator<Item = &Cloud> {
    facts.iter().filter_map(|(_, fact)| if let Fact::State(cloud) = fact { Some(&**cloud) } else { None })
}

fn exchanges(facts: &[(Millis, Fact)]) -> Vec<Exchange<'_>> {
    let mut all = Vec::new();
    for (start, (_, fact)) in facts.iter().enumerate() {
        let Fact::Called(call) = fact else { continue };
        let replies = Vec::from_iter(facts.iter().enumerate().filter_map(|(at, (_, fact))| match fact {
            Fact::Replied(id, reply) if *id == call.id => Some((at, reply)),
            _ => None,
        }));
        let moments = start..replies.first().map_or(facts.len() - 1, |(at, _)| *at);
        let times = |it: Fact| facts.iter().filter(|(_, fact)| *fact == it).count();
        let has_given_up = times(Fact::GaveUp(call.id)) > 0;
        let is_set_aside = times(Fact::SetAside(call.id)) > 0 && times(Fact::Redelivered(call.id)) >= 5;
        let set_aside = is_set_aside.then_some(Excuse::SetAside);
        let states = states(&facts[..start]).next_back().into_iter().chain(states(&facts[moments.clone()]));
        all.push(Exchange { call, states: states.collect(), moments, replies, has_given_up, set_aside });
    }
    all
}

impl<'a> Audit<'a> {
    fn fail(&mut self, promise: Promise, moment: usize, detail: String) {
        self.violations.push(Violation { promise, moment, detail });
    }

    /// Counts the excuse if there is one, and otherwise the violation.
    fn fail_unless(&mut self, excuse: Option<Excuse>, promise: Promise, moment: usize, detail: String) {
        match excuse {
            Some(excuse) => self.coverage.count_label(excuse.label(), 1),
            None => self.fail(promise, moment, detail),
        }
    }

    fn count_if(&mut self, outcome: Outcome, is_seen: bool) {
        self.coverage.count_label(outcome.label(), is_seen.into());
    }

    fn state_at(&self, moment: usize) -> &'a Cloud {
        states(&self.facts[..moment]).next_back().expect("a trace begins with the cloud")
    }

    fn time(&self, moment: usize) -> Millis {
        self.facts[moment].0
    }

    /// The outages during a call, and those just before, which a worker has yet to see the end of.
    fn outages(&self, exchange: &Exchange) -> impl Iterator<Item = (&'static str, bool)> + use<'a> {
        let since = self.time(exchange.moments.start).saturating_sub(12_000);
        self.facts[..exchange.moments.end].iter().filter_map(move |(at, fact)| match *fact {
            Fact::Outage { service, is_unanswered } if *at >= since => Some((service, is_unanswered)),
            _ => None,
        })
    }

    fn starvation(&self, exchange: &Exchange) -> Option<Excuse> {
        let open_at = |moment| self.exchanges.iter().filter(|it| it.moments.contains(&moment)).count();
        let is_silent = self.outages(exchange).any(|outage| outage == ("a conductor", true));
        (is_silent && exchange.moments.clone().any(|moment| open_at(moment) >= 8)).then_some(Excuse::Starved)
    }

    /// The promises that one fact can break.
    fn check_facts(&mut self) {
        let is_shadow = self.facts.iter().any(|(_, fact)| matches!(fact, Fact::Shadowing));
        for (moment, (_, fact)) in self.facts.iter().enumerate() {
            match fact {
                Fact::Alarm(alarm) => self.fail(Promise::Soundness, moment, alarm.clone()),
                Fact::Acted | Fact::Replied(..) if is_shadow => {
                    self.fail(Promise::SilentShadow, moment, format!("{fact:?}"));
                }
                Fact::Stored(body) if memchr::memmem::find(body, SECRET.as_bytes()).is_some() => {
                    self.fail(Promise::NoSecret, moment, String::from_utf8_lossy(body).into());
                }
                Fact::Replied(_, Reply::Exception { message, .. })
                    if ["host-", "node-", "c0000000", "aggregate-"]
                        .iter()
                        .any(|name| message.contains(name)) =>
                {
                    self.fail(Promise::Discreet, moment, message.clone());
                }
                Fact::AtRest(accounts) => {
                    let cloud = self.state_at(moment);
                    for (at, (account, node)) in accounts.iter().zip(&cloud.nodes).enumerate() {
                        let is_up = !(node.is_disabled || node.is_forced_down || node.is_silent);
                        let has_same = cloud.servers_on(at).eq(account.servers.iter().copied());
                        if account.claims > 0 || account.is_up != is_up || !has_same {
                            self.fail(
                                Promise::TrueMirror,
                                moment,
                                format!("node {at} is taken for {account:?}"),
                            );
                        }
                    }
                }
                _ => {}
            }
        }
    }
}
