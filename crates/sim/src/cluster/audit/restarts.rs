//! Checks what became of each guest that stopped without its agent. It returns, and runs nowhere else, unless it
//! shut itself down or was lost with its host.

use std::ops::Range;

use super::accounts::excuse;
use super::claims::{Claims, Purpose};
use super::history::{History, NEVER, Stay};
use super::messages::{Kind, items, parse};
use super::{Findings, Promise};
use crate::cluster::config::LONGEST_SHUTDOWN_MS;
use crate::cluster::coverage::{Fault, Outcome};
use crate::cluster::trace::{Fact, Moment, Power};

struct Halt<'a> {
    claims: &'a Claims<'a>,
    history: &'a History<'a>,
    host: &'a str,
    instance: &'a str,
    stay: &'a Stay<'a>,
    moment: Moment,
}

pub fn check(claims: &Claims, findings: &mut Findings) {
    let history = claims.history;
    for (moment, entry) in history.trace.0.iter().enumerate() {
        let Fact::Halted { host, instance, is_own_wish } = &entry.fact else { continue };
        let mut stays = history.hosts[&**host].stays.iter();
        let stay = stays.find(|stay| stay.instance == instance && stay.state_at(moment).is_some());
        let halt = Halt { claims, history, host, instance, stay: stay.expect("it was running"), moment };
        let mut violate = |promise, at, what: &str| {
            let what = format!("{instance} halts on {host} at #{moment}, and {what}");
            findings.violate_unless(excuse(claims, instance), promise, at, what);
        };
        let outcome = match running_after(stay.into_iter(), moment) {
            Some(back) if halt.may_have_been_told_to_run(back) => None,
            Some(back) if halt.runs_elsewhere(back) => {
                violate(Promise::NoSecondHost, back, "is started while it runs on another host");
                None
            }
            Some(back) if halt.was_lost_by(back) => {
                violate(Promise::GuestsReturn, back, "is started though it was lost");
                None
            }
            Some(back) if *is_own_wish && halt.was_seen_stopped_by(back) => {
                violate(Promise::GuestsReturn, back, "is started though it shut itself down");
                None
            }
            Some(_) => Some(Outcome::GuestReturned),
            None if *is_own_wish || halt.was_lost_by(NEVER) => Some(Outcome::GuestLeftOff),
            None if halt.has_other_reason_to_be_off() => None,
            None => {
                violate(Promise::GuestsReturn, moment, "never runs again");
                None
            }
        };
        outcome.into_iter().for_each(|outcome| findings.coverage.count(outcome));
    }
}

/// When a guest first runs after some moment, in any of these stays.
fn running_after<'a>(stays: impl Iterator<Item = &'a Stay<'a>>, moment: Moment) -> Option<Moment> {
    let states = stays.flat_map(|stay| &stay.states);
    states.filter(|(at, state)| *at > moment && state.power == Power::Running).map(|(at, _)| *at).min()
}

impl Halt<'_> {
    fn was_commanded(&self, methods: &[&str], by: Moment) -> bool {
        let mut requests = self.history.about(self.instance);
        requests
            .any(|it| it.ask.kind == Kind::Command && methods.contains(&&*it.ask.method) && it.sent[0] < by)
    }

    /// A build, a move, a lease and a command all have steps that start a guest, and those outlive a boot.
    fn may_have_been_told_to_run(&self, by: Moment) -> bool {
        let mut claims = self.claims.of_instance(self.instance).filter(|claim| claim.cast_at() < by);
        let is_built_again = |host, cast_at| host == self.host && cast_at > self.stay.from();
        self.was_commanded(&["start", "reboot"], by)
            || claims.any(|it| it.purpose != Purpose::Build || is_built_again(it.host, it.cast_at()))
            || !self.was_listed_as("active", self.stay.from()..self.moment)
    }

    /// A host that is fenced from the network runs its guests on, to no effect.
    fn runs_elsewhere(&self, moment: Moment) -> bool {
        self.history.stays_of(self.instance).any(|(host, stay)| {
            host != self.host
                && stay.state_at(moment).is_some_and(|state| state.power == Power::Running)
                && self.history.declared_down(host, stay.from()) > moment
        })
    }

    /// Whether the operator was told, after the halt and by some moment, that it was lost with its host.
    fn was_lost_by(&self, by: Moment) -> bool {
        let calls =
            self.history.calls_on(Kind::HostDown, self.host).filter(|call| call.sent[0] > self.moment);
        let mut replies = calls.flat_map(|call| &call.replies).filter(|(moment, _)| *moment < by);
        replies.any(|(_, reply)| items(&reply["result"]["lost"]).any(|id| id == self.instance))
    }

    /// Whether its agent listed it as stopped before the machine began to go down. Later, it cannot tell why it stopped.
    fn was_seen_stopped_by(&self, by: Moment) -> bool {
        let history = self.history;
        let outage = history.faults.iter().find(|&&(at, _, fault, victim)| {
            victim == self.host
                && match fault {
                    Fault::PowerCut | Fault::Fence => at > self.moment,
                    Fault::Reboot => history.time(at) + LONGEST_SHUTDOWN_MS >= history.time(self.moment),
                    _ => false,
                }
        });
        self.was_listed_as("stopped", self.moment..outage.map_or(by, |outage| outage.0.min(by)))
    }

    fn was_listed_as(&self, state: &str, span: Range<Moment>) -> bool {
        let mut reports = self.history.hosts[self.host].reports.iter().filter(|it| span.contains(&it.moment));
        reports.any(|report| {
            let Fact::Reported(body) = &self.history.trace.0[report.whole_at].fact else { return false };
            let report = parse(body);
            let mut listed = items(&report["args"]["capabilities"]["instances"]);
            listed.any(|it| it["uuid"] == self.instance && it["state"] == state)
        })
    }

    /// It has gone or runs elsewhere, a host of its was declared down, it was told to stop, or it could not start.
    fn has_other_reason_to_be_off(&self) -> bool {
        let (history, stays) = (self.history, self.history.stays_of(self.instance));
        let is_told = |kind| history.told_of(self.instance, kind).any(|event| event.moment > self.moment);
        // Nothing tries a command or a resize again, and its owner hears that it failed.
        let has_failed_step = history.trace.0.iter().any(|entry| {
            matches!(&entry.fact, Fact::DriverFailed { instance, verb, .. }
                if instance == self.instance && *verb != "migrate")
        });
        let has_steps =
            history.about(self.instance).any(|it| it.ask.kind != Kind::Build && it.sender.is_none());
        stays.clone().all(|(_, stay)| stay.until != NEVER)
            || running_after(stays.clone().map(|(_, stay)| stay), self.moment).is_some()
            || stays.clone().any(|(host, stay)| history.declared_down(host, stay.from()) != NEVER)
            || history.may_be_deleting(self.instance, NEVER)
            || self.was_commanded(&["stop", "pause", "suspend"], NEVER)
            || self.claims.of_instance(self.instance).any(|claim| claim.is_leased())
            || is_told("restart_given_up")
            || (has_failed_step && (has_steps || is_told("failed")))
    }
}
