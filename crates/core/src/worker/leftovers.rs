//! Decides which of a host's leftovers no instance can need again, and tells the host to clear those.

use super::context::Context;
use super::job::{Job, Next};
use super::{Destination, reply};
use crate::api::{ClearLeftovers, Leftover, LeftoverFate};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{Host, Ledger, Tick};
use crate::model::{ApiError, ErrorClass, Name};
use crate::plan::roster::HostState;
use crate::wire::Place;
use crate::wire::node::Notice;

const SWEEP_TICKS: Tick = 10;

/// The leader's clearing of the leftovers of leases that have ended, since a lease leaves no guest.
#[derive(Default)]
pub struct LeftoverSweep {
    swept_at: Tick,
}

impl LeftoverSweep {
    pub fn run(&mut self, cx: &mut Context) {
        let ledger = cx.ledger;
        if ledger.tick() < self.swept_at + SWEEP_TICKS {
            return;
        }
        self.swept_at = ledger.tick();
        for host in
            ledger.hosts().iter().filter(|host| !host.profile.leftovers.is_empty() && is_in_touch(host))
        {
            for id in host.profile.leftovers.iter().filter(|id| ledger.has_ended_with_lease(id)) {
                order(id, true, host, cx);
            }
        }
    }
}

pub fn clear(call: &ClearLeftovers, job: &Job, cx: &mut Context) -> Next {
    let ledger = cx.ledger;
    let nodes = match ledger.known_hosts(&call.host) {
        Ok(nodes) => nodes.iter().map(|&id| ledger.host(id)),
        Err(error) => return reply::with(Err::<(), _>(error), job, cx),
    };
    let mut leftovers = Vec::new();
    for host in nodes {
        // An order that waited in its queue might no longer be true when it was read.
        if !is_in_touch(host) {
            let reason = format!("{:?} is not reporting; try again once it is back", host.name);
            return reply::with(
                Err::<(), _>(ApiError::new(ErrorClass::ComputeServiceUnavailable, reason)),
                job,
                cx,
            );
        }
        for id in &host.profile.leftovers {
            let leftover = judge(id, host, cx.ledger);
            if leftover.fate.allows_clearing() && !call.dry_run {
                let is_deleted = leftover.fate == LeftoverFate::Deleted || Sabotage::SharedDisks.is_on();
                order(id, is_deleted, host, cx);
            }
            leftovers.push(leftover);
        }
    }
    reply::with(Ok(leftovers), job, cx)
}

/// An order that is lost does no harm, since the host's reports go on naming the leftover.
fn order(id: &Name, is_deleted: bool, host: &Host, cx: &mut Context) {
    let notice = Notice::ClearLeftover { instance_uuid: id.clone(), is_deleted };
    let to = Destination::Host { topic: host.topic.clone(), host: host.name.clone() };
    cx.outbox.publish(to, notice.cast_at(Place::at(cx.ledger.position())), None);
}

fn judge(id: &Name, keeper: &Host, ledger: &Ledger) -> Leftover {
    let home = ledger.view().home(id, &[]).map(|home| ledger.host(home));
    let is_settled_on = |home: &Host| {
        let is_built = home.guest(id).is_some_and(|guest| !guest.is_building());
        is_built && home.name != keeper.name && is_in_touch(home) && !ledger.is_moving(id)
    };
    let fate = match home {
        _ if ledger.is_recovering() || ledger.awaits_reports() => LeftoverFate::Unsettled,
        _ if ledger.waiting_for(id).is_some() => LeftoverFate::Waiting,
        _ if ledger.is_evacuating(id) => LeftoverFate::Unsettled,
        Some(home) if is_settled_on(home) => LeftoverFate::Elsewhere,
        Some(_) => LeftoverFate::Unsettled,
        None if ledger.failed_instance(id).is_some() => LeftoverFate::Lost,
        None => match ledger.whereabouts(id) {
            Some(child) if child.is_under_way() => LeftoverFate::Unsettled,
            Some(_) => LeftoverFate::Elsewhere,
            // A host that lists nothing may have it.
            None if ledger.may_outlive_its_host(id) => LeftoverFate::Elsewhere,
            None if ledger.was_abandoned(id) => LeftoverFate::Released,
            None => LeftoverFate::Deleted,
        },
    };
    Leftover { id: id.clone(), fate, lives_on: home.map(|home| home.name.clone()) }
}

fn is_in_touch(host: &Host) -> bool {
    !matches!(HostState::of(host), HostState::Silent | HostState::Down)
}
