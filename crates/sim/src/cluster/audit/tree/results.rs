//! Checks, once the tree is at rest, how each request ended.

use bytes::Bytes;
use serde_json::Value;

use super::{Observer, Placement, Request, request_id};
use crate::cluster::audit::messages::{Kind, items, placements, text};
use crate::cluster::audit::{Findings, Promise};
use crate::cluster::coverage::{Fault, Outcome};
use crate::cluster::network::is_question;
use crate::cluster::trace::Moment;

impl Observer<'_> {
    /// Workers that crash while they hold a request may well take it for the cause. A build is then
    /// sent again, and must still get its result. A release is turned away if a silent child may have its instance.
    pub(super) fn take_rejection(
        &mut self,
        moment: Moment,
        cause: &str,
        body: &Bytes,
        findings: &mut Findings,
    ) {
        let is_suspect = self.may_repeat() && !cause.contains("zone");
        if is_suspect && is_question(body) {
            return;
        }
        let id = request_id(body);
        let request = self.requests.get_mut(&id).filter(|it| is_suspect || it.spec.kind != Kind::Build);
        match request {
            Some(request) => request.is_rejected = request.spec.kind != Kind::Build,
            None => findings.violate(Promise::NoLostRequest, moment, format!("{id} is rejected: {cause}")),
        }
    }

    pub(super) fn check_request(&self, request: &Request, findings: &mut Findings) {
        let Request { spec, sent, results, is_rejected } = request;
        if *is_rejected || spec.kind == Kind::Release {
            return;
        }
        if results.is_empty() {
            return findings.violate(Promise::NoLostRequest, sent[0], format!("{} has no result", spec.id));
        }
        if let Some((moment, _)) = results.get(sent.len()).filter(|_| !self.may_repeat()) {
            findings.violate(Promise::TrueResult, *moment, format!("{} has a result too many", spec.id));
        }
        for (moment, result) in results {
            self.check_result(request, *moment, result, findings);
        }
        let named: Vec<_> = results.iter().flat_map(|(_, result)| placements(result)).collect();
        let is_named = |it: &Placement| named.contains(&(it.instance.clone(), it.host.clone()));
        if let Some(stray) = self.placements_of(request).find(|it| it.has_arrived && !is_named(it)) {
            let promise = if named.is_empty() { Promise::AllOrNone } else { Promise::TrueResult };
            let what =
                format!("no result of {} tells that {} went to {}", spec.id, stray.instance, stray.host);
            findings.violate(promise, stray.cast_at, what);
        }
    }

    fn check_result(&self, request: &Request, moment: Moment, result: &Value, findings: &mut Findings) {
        let (spec, id) = (&request.spec, &request.spec.id);
        let mut zones = Vec::new();
        for (told, (instance, host)) in items(&result["placements"]).zip(placements(result)) {
            let path: Vec<String> = items(&told["zone_path"]).map(text).collect();
            let was_cast = self.placements.iter().any(|it| {
                // A cast that comes back stands if a copy of it may have got through.
                let stands = it.has_arrived || self.may_repeat() || self.is_sent_again(&instance);
                it.instance == instance && it.host == host && it.cast_at < moment && stands
            });
            if !was_cast
                || self.hosts[&host].zone != path
                || told["zone"].as_str() != path.last().map(|z| &**z)
            {
                findings.violate(
                    Promise::TrueResult,
                    moment,
                    format!("{id} is told {told}, which is not so"),
                );
            }
            zones.push(path);
        }
        findings.coverage.count_if(Outcome::Spanning, zones.iter().any(|zone| *zone != zones[0]));

        let mut told: Vec<String> = placements(result).map(|(instance, _)| instance).collect();
        told.extend(items(&result["unplaced"]).map(text));
        if told.len() != spec.instances.len() || spec.instances.iter().any(|it| !told.contains(it)) {
            findings.violate(Promise::TrueResult, moment, format!("{id} is told of {told:?}"));
        }
        let placed = zones.len();
        if result["error"].is_string() != (placed < spec.min_count) {
            findings.violate(Promise::TrueResult, moment, format!("{id} has {placed} placed, and {result}"));
        }
        // All or none covers placing, and not what happens to the casts.
        let is_excused = self.placements_of(request).any(|it| it.has_come_back);
        // A body that is sent again is told of the instances that are left from the last time.
        let earlier =
            || request.results.iter().filter(|(at, _)| *at < moment).flat_map(|(_, it)| placements(it));
        let is_left_over =
            request.sent.len() > 1 && placements(result).all(|(told, _)| earlier().any(|(it, _)| it == told));
        if (1..spec.min_count).contains(&placed) && !is_excused && !is_left_over {
            findings.violate(Promise::AllOrNone, moment, format!("{id} gets {placed} of {}", spec.min_count));
        }
        if placed < spec.instances.len() {
            self.check_refusal(request, moment, spec.min_count.saturating_sub(placed).max(1), findings);
        }
    }

    /// In a tree that only fills, the room that is left at the end was there all along, unless it was held.
    fn check_refusal(&self, request: &Request, moment: Moment, wanted: usize, findings: &mut Findings) {
        let (spec, since) = (&request.spec, request.sent[0]);
        let is_calm = !self.has_freed_room && self.faults.iter().all(|fault| *fault == Fault::MuteChild);
        if !is_calm || spec.group.is_some() {
            return;
        }
        let may_hold = |other: &&Request| {
            let is_over =
                other.results.len() >= other.sent.len() && other.results.iter().all(|(at, _)| *at < since);
            other.spec.id != spec.id && other.spec.instances.len() > 1 && other.sent[0] < moment && !is_over
        };
        // Each instance that is held can keep out as many as it is larger.
        let kept_out = |other: &Request| {
            let ratio = |at: usize| other.spec.size[at].unsigned_abs().div_ceil(spec.size[at].unsigned_abs());
            other.spec.instances.len() * ratio(0).max(ratio(1)) as usize
        };
        let held: usize = self.requests.values().filter(may_hold).map(kept_out).sum();
        let known = self.hosts.iter().filter(|(_, host)| host.known_from < since);
        let room: usize = known.map(|(name, _)| self.room(name, spec)).sum();
        if room >= held + wanted {
            findings.violate(
                Promise::TrueRefusal,
                moment,
                format!("{} is refused, and {room} more fit", spec.id),
            );
        }
        findings.coverage.count_if(Outcome::RefusedByTree, room < wanted);
    }

    fn placements_of(&self, request: &Request) -> impl Iterator<Item = &Placement> {
        self.placements.iter().filter(|placement| placement.request == request.spec.id)
    }

    pub(super) fn is_sent_again(&self, instance: &String) -> bool {
        self.requests
            .values()
            .any(|request| request.sent.len() > 1 && request.spec.instances.contains(instance))
    }
}
