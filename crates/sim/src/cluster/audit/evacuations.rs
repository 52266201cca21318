//! Checks that each instance of an evacuated host is built again as it was, or waits for lack of room, and never
//! runs beside its old guest.

use super::accounts::excuse;
use super::claims::{Claim, Claims};
use super::history::{Event, History, NEVER};
use super::messages::{Kind, items};
use super::room::{Newcomer, Room};
use super::{Findings, Promise};
use crate::cluster::coverage::{Fault, Outcome};
use crate::cluster::trace::{Moment, Power};

pub fn check_claim(claims: &Claims, claim: &Claim, findings: &mut Findings) {
    let history = claims.history;
    if !claim.is_evacuation() {
        return;
    }
    let asked =
        history.about(claim.instance).filter(|it| it.sender.is_none() && it.ask.kind != Kind::Rebuild);
    if asked.chain([claim.origin]).all(|request| request.ask.spec.size != claim.size) {
        let what =
            format!("{} is evacuated with the size {:?}, which nobody asked for", claim.instance, claim.size);
        let excuse = claims.excuse_for_spec(claim, *claim.made.end());
        findings.violate_unless(excuse, Promise::SpecHolds, claim.cast_at(), what);
    }
    // A leftover that it takes over has a past of its own.
    let mut states = claim.stay.iter().flat_map(|stay| &stay.states).filter(|(at, _)| *at > claim.cast_at());
    let Some(&(runs_at, _)) = states.find(|(_, state)| state.power == Power::Running) else { return };
    findings.coverage.count(Outcome::Evacuated);
    findings.coverage.count_if(Outcome::EvacuatedInLease, claim.is_leased());
    for (host, stay) in history.stays_of(claim.instance).filter(|(host, _)| *host != claim.host) {
        let is_running =
            stay.state_at(runs_at).is_some_and(|it| it.power == Power::Running && !it.is_arriving);
        if is_running && !was_fenced(history, host, stay.from(), runs_at) {
            let what = format!("{} is evacuated to {} while it runs on {host}", claim.instance, claim.host);
            findings.violate_unless(excuse(claims, claim.instance), Promise::NoSecondHost, runs_at, what);
        }
    }
}

/// Whether the host had really been cut off by some moment. It may finish a build while it is.
fn was_fenced(history: &History, host: &str, since: Moment, by: Moment) -> bool {
    let is_unheard_since = |at: Moment| {
        let reports =
            history.hosts[host].reports.iter().filter(|report| (at..since).contains(&report.moment));
        reports.into_iter().all(|report| report.moment < history.declared_down(host, at))
    };
    let mut fences = history.faults.iter().filter(|it| (it.2, it.3) == (Fault::Fence, host) && it.0 < by);
    fences.any(|it| is_unheard_since(it.0))
}

pub fn check_at_rest(room: &Room, findings: &mut Findings) {
    let (claims, history) = (room.claims, room.history);
    let fenced = history.events.iter().filter(|event| event.kind == "host_fenced");
    findings.coverage.count_times(Outcome::Fenced, fenced.count() as u64);
    for call in history.requests.iter().filter(|it| it.ask.kind == Kind::HostDown && it.ask.is_evacuation) {
        let lost = call.replies.iter().flat_map(|(_, reply)| items(&reply["result"]["lost"]));
        for instance in lost.filter_map(|id| id.as_str()) {
            let is_plain = claims.origin_of(instance).is_some_and(|it| it.ask.kind == Kind::Build);
            if is_plain && history.told_of(instance, "evacuating").all(|event| event.moment < call.sent[0]) {
                let excuse = claims.excuse_for_instance(instance, call.sent[0]).or(excuse(claims, instance));
                let what = format!("{instance} is lost, and is not evacuated");
                findings.violate_unless(excuse, Promise::NoLostInstance, call.sent[0], what);
            }
        }
    }
    for event in history.events.iter().filter(|event| event.kind == "evacuating") {
        check_evacuee(room, event, findings);
    }
}

fn check_evacuee(room: &Room, event: &Event, findings: &mut Findings) -> Option<()> {
    let (claims, history, instance) = (room.claims, room.history, event.args["instance"].as_str()?);
    let request_id = &event.args["request_id"];
    let was_placed = history.about(instance).any(|it| it.ask.id == *request_id.as_str().unwrap_or_default());
    let is_given_up = history.told_of(instance, "given_up").any(|it| it.args["request_id"] == *request_id);
    if was_placed || is_given_up || history.may_be_deleting(instance, NEVER) {
        return None;
    }
    let (host, excuse) = (event.args["host"].as_str()?, excuse(claims, instance));
    let mut lists =
        history.requests.iter().filter(|it| it.ask.method == "get_all" && it.zone == history.zone_of(host));
    let list = lists.next_back()?;
    let (moment, reply) = list.replies.first()?;
    if !items(&reply["result"]["servers"]).any(|it| it["id"] == instance && it["state"] == "waiting") {
        let what = format!("{instance} is neither evacuated nor waiting");
        findings.violate_unless(excuse, Promise::NoLostInstance, *moment, what);
        return None;
    }
    findings.coverage.count(Outcome::EvacueeWaits);
    let origin = claims.origin_of(instance)?;
    let spec = &origin.ask.spec;
    let is_earlier_loss = |it: &&Event| it.position <= event.position && it.args["failure"] == "host_lost";
    let lost_at =
        history.told_of(instance, "gone").filter(is_earlier_loss).map(|it| it.position).max().unwrap_or(0);
    // A whole group or a booking has more to meet than room, and so has one that hosts have failed to build.
    if origin.ask.kind != Kind::Build
        || history
            .told_of(instance, "failed")
            .any(|it| it.position > lost_at && it.position <= event.position)
        || spec.group.as_ref().is_some_and(|group| group.most_per_host.is_none())
    {
        return None;
    }
    let new = Newcomer {
        instance,
        size: room.greatest_size(instance, *moment),
        spec,
        barred: Vec::new(),
        most_instances: history.all_configs(*moment).filter_map(|config| config.max_instances_per_host).min(),
    };
    // The zone has been at rest since then, so the leader has had time to look.
    let since = history.trace.0.partition_point(|entry| entry.at + 1500 < history.time(list.sent[0]));
    let peak = room.at_most(since..=*moment, |_| true);
    let storage = &history.hosts[host].layout.storage;
    let mut hosts = history.hosts.iter().filter(|(_, other)| {
        other.layout.zone == history.zone_of(host) && (storage.is_none() || other.layout.storage == *storage)
    });
    let (free, _) = hosts.find(|(name, _)| peak.room(name, &new) > 0)?;
    findings.violate_unless(
        excuse,
        Promise::TrueRefusal,
        *moment,
        format!("{instance} waits, though {free} has room"),
    );
    None
}
