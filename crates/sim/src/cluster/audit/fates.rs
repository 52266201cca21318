//! Checks what became of each plain instance: that it exists once, unless its owner was told otherwise, and
//! that it did as it was told.

use std::collections::BTreeSet;

use super::accounts::{Account, excuse};
use super::claims::{Claims, Purpose};
use super::history::{Event, History, NEVER, Request};
use super::messages::{Kind, items};
use super::{Findings, Promise};
use crate::cluster::coverage::Outcome;
use crate::cluster::trace::{Fact, Moment, Power};

pub fn check(claims: &Claims, findings: &mut Findings) {
    let history = claims.history;
    let accounts: Vec<_> =
        history.hosts.keys().filter_map(|&it| Some((it, Account::of(history, it)?))).collect();
    let instances: BTreeSet<_> =
        claims.all.iter().filter(|it| !it.is_leased()).map(|it| it.instance).collect();
    for instance in instances {
        let is_counted = |host: &str| {
            let mut accounts = accounts.iter().filter(|(name, account)| *name == host && !account.is_down);
            accounts.any(|(_, account)| account.guests.iter().any(|(id, _)| id == instance))
        };
        let homes = history.stays_of(instance).filter(|(host, _)| is_counted(host));
        let homes: Vec<_> = homes.filter_map(|(host, stay)| Some((host, stay.last_state()?.power))).collect();
        let mut builds = claims.of_instance(instance).filter(|claim| claim.purpose == Purpose::Build);
        let Some(build) = builds.next_back() else { continue };
        let life = Life { history, instance, since: *build.made.start() };
        let mut violate = |promise, what: &str| {
            let what = format!("{instance} {what}, and ends as {homes:?}");
            findings.violate_unless(excuse(claims, instance), promise, build.cast_at(), what);
        };
        let is_deleted = life.accepted(Kind::Delete).any(|request| request.sent[0] > *build.made.end());
        let commands: Vec<_> = life.requests(Kind::Command).collect();
        match homes[..] {
            [] if !life.has_told_end() => violate(Promise::NoLostInstance, "is gone, and nobody was told"),
            [] => findings.coverage.count_if(Outcome::Deleted, is_deleted),
            // A host that returns keeps what it had, whatever was decided while it was down.
            [_] if life.was_declared_down(claims) => {}
            [_] if is_deleted => violate(Promise::NoLostInstance, "was deleted"),
            [_] if life.has_suffered() => {}
            [(_, power)] => match commands[..] {
                [] if power != Power::Running => violate(Promise::NoLostInstance, "was never told to stop"),
                // A resize boots a guest afresh.
                [command]
                    if command.ask.method == "pause" && life.accepted(Kind::Resize).next().is_some() => {}
                [command] if is_accepted(command) && command.sent[0] > *build.made.end() => {
                    if (power == Power::Running) == matches!(&*command.ask.method, "start" | "reboot") {
                        findings.coverage.count(Outcome::Commanded);
                    } else {
                        violate(Promise::NoLostInstance, &format!("was told to {}", command.ask.method));
                    }
                }
                _ => {}
            },
            // A guest that returns to a zone that has never heard of its copy is adopted.
            [_, _, ..] if homes.iter().filter(|(_, power)| *power != Power::Off).count() < 2 => {}
            [_, _, ..] => violate(Promise::NoSecondHost, "runs twice"),
        }
    }
}

/// An instance, from its last build on.
struct Life<'a> {
    history: &'a History<'a>,
    instance: &'a str,
    since: Moment,
}

fn is_accepted(request: &Request) -> bool {
    !request.results.is_empty() && request.results.iter().all(|(_, result)| result.error.is_none())
}

impl<'a> Life<'a> {
    fn requests(&self, kind: Kind) -> impl Iterator<Item = &'a Request> {
        self.history.about(self.instance).filter(move |it| it.ask.kind == kind && it.last_seen > self.since)
    }

    fn accepted(&self, kind: Kind) -> impl Iterator<Item = &'a Request> {
        self.requests(kind).filter(|request| is_accepted(request))
    }

    /// Whether its owner ended it, or was told that its last attempt failed, or that it was evicted or lost with its host.
    fn has_told_end(&self) -> bool {
        let is_unplaced = |request: &Request| {
            let mut results = request.results.iter().filter(|(moment, _)| *moment > self.since);
            request.rejected.is_some()
                || results.any(|(_, result)| result.unplaced.iter().any(|id| id == self.instance))
        };
        // No call lists what the leader's fencing loses.
        let is_lost_by_fence = |event: &Event| {
            event.moment > self.since
                && event.args["failure"] == "host_lost"
                && self
                    .history
                    .events
                    .iter()
                    .any(|it| it.kind == "host_fenced" && it.position <= event.position)
        };
        let declared = self.history.requests.iter().filter(|request| request.ask.kind == Kind::HostDown);
        let mut replies = declared.flat_map(|call| &call.replies).filter(|(moment, _)| *moment > self.since);
        self.requests(Kind::Delete).next().is_some()
            || self.history.told_of(self.instance, "evicting").any(|event| event.moment > self.since)
            || self.requests(Kind::Release).any(|request| request.sender.is_none())
            || self.requests(Kind::Build).chain(self.requests(Kind::Rebuild)).any(is_unplaced)
            || self.history.told_of(self.instance, "gone").any(is_lost_by_fence)
            || replies.any(|(_, reply)| {
                items(&reply["result"]["lost"])
                    .chain(items(&reply["result"]["undecided"]))
                    .any(|id| id == self.instance)
            })
    }

    fn was_declared_down(&self, claims: &Claims) -> bool {
        claims
            .of_instance(self.instance)
            .any(|it| self.history.declared_down(it.host, *it.made.start()) != NEVER)
    }

    /// Whether a failing driver has had a say in what its guest is doing, or its owner was told that a command or a
    /// resize failed. [`super::restarts`] judges a guest that has halted.
    fn has_suffered(&self) -> bool {
        let is_told = |kind| self.history.told_of(self.instance, kind).any(|event| event.moment > self.since);
        let is_resized = self.requests(Kind::Resize).next().is_some();
        is_told("command_failed")
            || (is_resized && is_told("failed"))
            || self.history.trace.0.iter().skip(self.since).any(|entry| match &entry.fact {
                Fact::DriverFailed { instance, verb, .. } => instance == self.instance && *verb != "migrate",
                Fact::Halted { instance, .. } => instance == self.instance,
                _ => false,
            })
    }
}
