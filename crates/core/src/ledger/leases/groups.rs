//! The rule of a server group among its leases. The scheduler plans by it, and the fold checks it.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{LeaseSpec, Leases, Revision, host_id};
use crate::ledger::Peers;
use crate::ledger::calendar::{Calendar, Lease, Run};
use crate::ledger::fleet::Fleet;
use crate::model::GroupKey;
use crate::model::lease::{HostNumber, LeaseId, Seconds};

/// A group's hard policy, where a filter enforces it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupRule {
    /// All its members have one host, whenever they run.
    Together,
    /// At most this many run on a host at once.
    Apart(u32),
}

/// The members of a group, other than the lease that is being placed.
pub struct Members<'a> {
    pub rule: GroupRule,
    pub plain: &'a Peers,
    pub leases: Vec<&'a Lease>,
}

impl Members<'_> {
    /// How many of a lease's instances may run on a host throughout `window`. Plain members do not
    /// displace the `settled` ones that it has there already, though other leases may keep them waiting.
    pub fn room(&self, host: HostNumber, window: &Range<Seconds>, settled: u32) -> u32 {
        let runs = self.leases.iter().flat_map(|lease| &lease.runs);
        let stays = runs.map(|run| (run.window(), count_on(&run.seating.hosts, host)));
        self.room_beside(peak(stays, window), host, settled)
    }

    /// The same, but it also leaves suspended members their places: those that are to migrate to the host, and
    /// those that lie there, unless the lease's own instances do too.
    pub fn room_beside_suspended(&self, host: HostNumber, window: &Range<Seconds>, settled: u32) -> u32 {
        let stay = |run: &Run| (run.arrival_on(host)..run.end, count_on(&run.seating.hosts, host));
        let planned = self.leases.iter().flat_map(|lease| &lease.runs).map(stay);
        let present = self.leases.iter().flat_map(|lease| {
            let lying = lease.hosts().map_or(0, |hosts| count_on(hosts, host));
            let further =
                lease.runs.iter().map(stay).map(move |(time, count)| (time, count.saturating_sub(lying)));
            further.chain([(Seconds::MIN..lease.planned_stop().unwrap_or(Seconds::MAX), lying)])
        });
        let room = self.room_beside(peak(planned, window), host, settled);
        room.min(self.room_beside(peak(present, window), host, settled).max(settled))
    }

    /// `leased` is the most instances that the other leases have on the host at once.
    fn room_beside(&self, leased: u32, host: HostNumber, settled: u32) -> u32 {
        let plain_here = u32::try_from(self.plain.on(host_id(host))).unwrap_or(0);
        match self.rule {
            GroupRule::Apart(limit) => limit.saturating_sub(plain_here).max(settled).saturating_sub(leased),
            GroupRule::Together => {
                let suits_plain = self.plain.is_empty() || plain_here > 0 || settled > 0;
                let suits_leases = self.leases.iter().all(|lease| lease.is_only_on(host));
                if suits_plain && suits_leases { u32::MAX } else { 0 }
            }
        }
    }
}

/// The most instances at once, among the stays that reach into `window`.
fn peak(stays: impl Iterator<Item = (Range<Seconds>, u32)>, window: &Range<Seconds>) -> u32 {
    let mut changes = Vec::new();
    for (time, count) in stays.filter(|(time, _)| time.start < window.end && window.start < time.end) {
        changes.extend([(time.start, i64::from(count)), (time.end, -i64::from(count))]);
    }
    changes.sort_unstable();
    let (mut present, mut peak) = (0, 0);
    for (_, change) in changes {
        present += change;
        peak = peak.max(present);
    }
    peak as u32
}

/// How many of a lease's instances a seating has on a host.
pub fn count_on(hosts: &[HostNumber], host: HostNumber) -> u32 {
    hosts.iter().filter(|&&it| it == host).count() as u32
}

impl Lease {
    /// Whether no instance of it lies, or is planned, on another host.
    pub fn is_only_on(&self, host: HostNumber) -> bool {
        let mut seatings = self.runs.iter().map(|run| &run.seating.hosts).chain(self.hosts());
        seatings.all(|hosts| hosts.iter().all(|&it| it == host))
    }
}

impl Leases {
    /// Whether the plans that a revision brings keep the rules that it names. Only what a plan gains is
    /// judged, so that a conflict which the calendar has already does not stop every later change.
    pub(super) fn keeps_group_rules(&self, revision: &Revision, fleet: &Fleet) -> bool {
        let Some(changes) = &revision.changes else { return true };
        let calendar = &self.calendar;
        revision.group_rules.iter().all(|(group, rule)| {
            let (numbers, plain) = (self.lease_numbers(group, revision), fleet.plain_peers(group));
            let changed: Vec<_> = changes.leases().filter(|(number, _)| numbers.contains(number)).collect();
            let new_plan = |number: LeaseId| match changed.iter().find(|(it, _)| *it == number) {
                Some((_, plan)) => *plan,
                None => calendar.lease(number),
            };
            changed.iter().filter_map(|(_, plan)| *plan).all(|plan| {
                let leases = numbers.iter().filter(|&&it| it != plan.id).filter_map(|&it| new_plan(it));
                let members = Members { rule: *rule, plain: &plain, leases: leases.collect() };
                has_room_for_gains(&members, calendar, plan, changes.now())
            })
        })
    }

    /// The numbers that a group's leases have, before a revision or after it.
    fn lease_numbers(&self, group: &GroupKey, revision: &Revision) -> BTreeSet<LeaseId> {
        let is_member = |spec: &LeaseSpec| spec.group().is_some_and(|it| it.overlaps(group));
        self.specs_with(revision).into_iter().filter(|(_, spec)| is_member(spec)).map(|(it, _)| it).collect()
    }
}

/// Checks each host of a new plan, for the times from `now` on at which the old plan had less there.
fn has_room_for_gains(members: &Members, before: &Calendar, plan: &Lease, now: Seconds) -> bool {
    let old_runs = before.lease(plan.id).map_or(&[][..], |old| &old.runs);
    plan.runs.iter().all(|run| {
        BTreeSet::from_iter(run.seating.hosts.iter().copied()).into_iter().all(|host| {
            let count = count_on(&run.seating.hosts, host);
            let kept = old_runs.iter().filter(|old| count_on(&old.seating.hosts, host) >= count);
            let mut from = run.begin.max(now);
            let mut gains = Vec::new();
            for old in kept {
                gains.push(from..old.begin.min(run.end));
                from = from.max(old.end);
            }
            gains.push(from..run.end);
            // `Revision::peers` has shown that the plain members are as the scheduler found them.
            gains.iter().all(|gain| gain.is_empty() || members.room(host, gain, count) >= count)
        })
    })
}
