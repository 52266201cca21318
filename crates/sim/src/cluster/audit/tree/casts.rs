//! Checks each cast against the instances that stand when it arrives.

use serde_json::Value;

use super::{Observer, Placement};
use crate::cluster::audit::bounds::{limit, sum};
use crate::cluster::audit::messages::{RequestSpec, text};
use crate::cluster::audit::{Findings, Promise};
use crate::cluster::coverage::Outcome;
use crate::cluster::trace::Moment;

impl Observer<'_> {
    pub(super) fn take_cast(
        &mut self,
        moment: Moment,
        host: &str,
        is_returned: bool,
        cast: &Value,
        findings: &mut Findings,
    ) {
        let instance = text(&cast["args"]["instance"]["uuid"]);
        let position = cast["zonecast"]["position"].as_u64().unwrap_or(0);
        let is_same = |it: &Placement| it.instance == instance && it.host == host && it.position == position;
        let at = self.placements.iter().position(is_same).unwrap_or_else(|| {
            self.placements.push(Placement {
                request: text(&cast["_context_request_id"]),
                instance,
                host: host.into(),
                position,
                cast_at: moment,
                has_arrived: false,
                has_come_back: false,
                is_standing: false,
            });
            self.check_attempts(cast, findings);
            self.placements.len() - 1
        });
        if is_returned {
            self.placements[at].has_come_back = true;
        } else if !std::mem::replace(&mut self.placements[at].has_arrived, true) {
            self.check_arrival(moment, &self.placements[at], findings);
            self.placements[at].is_standing = true;
        }
    }

    /// Checks the attempts of the newest placement.
    fn check_attempts(&self, cast: &Value, findings: &mut Findings) {
        let Some(Placement { instance, cast_at, .. }) = self.placements.last() else { return };
        let stated = cast["args"]["filter_properties"]["retry"]["num_attempts"].as_u64().unwrap_or(u64::MAX);
        // A body that is sent again may be a new request, with attempts of its own.
        let is_single = !self.may_repeat() && !self.is_sent_again(instance);
        let counted = self.placements.iter().filter(|it| is_single && it.instance == *instance).count();
        let attempts = stated.max(counted as u64);
        if attempts > self.config().max_attempts.into() {
            findings.violate(
                Promise::BoundedAttempts,
                *cast_at,
                format!("{instance} has attempt {attempts}"),
            );
        }
    }

    fn check_arrival(&self, moment: Moment, new: &Placement, findings: &mut Findings) {
        let (Placement { instance, host, .. }, zone) = (new, self.hosts[&new.host].zone);
        let mut earlier = self.placements.iter().filter(|it| it.instance == *instance && it.has_arrived);
        findings.coverage.count_if(Outcome::PlacedInChild, zone.len() == 1);
        findings.coverage.count_if(Outcome::PlacedInGrandchild, zone.len() == 2);
        findings.coverage.count_if(Outcome::ChangedZone, earlier.any(|it| self.hosts[&it.host].zone != zone));

        let standing = self.placements.iter().filter(|it| it.is_standing);
        if let Some(rival) = standing.clone().find(|it| it.instance == *instance) {
            let what = format!("{instance} goes to {host}, though {} has not failed it", rival.host);
            return findings.violate(Promise::NoSecondHost, moment, what);
        }
        if self.room(host, self.spec(new)) == 0 {
            findings.violate(Promise::NoOverbooking, moment, format!("{host} has no room for {instance}"));
        }
        let Some(group) = &self.spec(new).group else { return };
        let mut peers = standing.filter(|it| self.spec(it).group.as_ref() == Some(group));
        let abroad = peers.clone().find(|peer| self.hosts[&peer.host].zone != zone);
        let (promise, peer) = match group.most_per_host {
            _ if abroad.is_some() => (Promise::GroupInOneZone, abroad),
            Some(most) => (Promise::NoOverbooking, peers.filter(|peer| peer.host == *host).nth(most - 1)),
            None => (Promise::NoOverbooking, peers.find(|peer| peer.host != *host)),
        };
        if let Some(Placement { instance: peer, host: there, .. }) = peer {
            let what = format!("{instance} on {host} and {peer} on {there} break the group `{}`", group.id);
            findings.violate(promise, moment, what);
        }
    }

    /// How many instances of a request fit on a host, beside those that stand there.
    pub(super) fn room(&self, host: &str, spec: &RequestSpec) -> usize {
        let there = self.placements.iter().filter(|it| it.is_standing && it.host == host);
        let (used, config) = (sum(there.clone().map(|it| self.spec(it).size)), self.config());
        let fit = |at: usize| {
            (limit(self.hosts[host].total[at], config.allocation_ratio) - used[at]) / spec.size[at]
        };
        let slots = i64::from(config.max_instances_per_host.unwrap_or(u32::MAX)) - there.count() as i64;
        fit(0).min(fit(1)).min(slots).max(0) as usize
    }

    fn spec(&self, placement: &Placement) -> &RequestSpec {
        &self.requests[&placement.request].spec
    }
}
