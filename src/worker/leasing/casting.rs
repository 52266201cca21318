//! The leader casts the leases' errands, and journals those that the broker has confirmed. A
//! successor repeats the rest, unchanged.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use bytes::Bytes;

use crate::ledger::leases::{Deed, Errand, Launch};
use crate::ledger::{HostId, Lead, Ledger, Position, Tick};
use crate::model::{COMPUTE, Name, RequestKey, Retry};
use crate::wire::lease::{self, Steward};
use crate::wire::{Cast, Limits, Place};
use crate::worker::job::message_id;
use crate::worker::outbox::Owner;
use crate::worker::scribe::Waiter;
use crate::worker::{Destination, Worker};
use crate::zones::Sealer;

/// Plain instances' casts share the channel, and must not wait behind a backlog of these.
const MAX_UNCONFIRMED: usize = 256;

/// This session's progress.
#[derive(Debug, Default)]
pub struct Runner {
    unconfirmed: BTreeMap<Position, HostId>,
    /// Those that need no more doing, until the ledger has dropped them.
    done: BTreeSet<Position>,
    unnoted: Vec<Position>,
    /// The hosts that had no queue, and when.
    pub(super) unreachable: BTreeMap<HostId, Tick>,
    /// The leases whose launch arguments no key of this worker opens.
    pub(super) unopened: BTreeSet<Name>,
}

enum Readiness {
    Due,
    Early,
    Void,
}

impl Runner {
    fn finish(&mut self, position: Position) {
        self.done.insert(position);
        self.unnoted.push(position);
    }
}

impl Worker {
    pub(in crate::worker) fn run_errands(&mut self) {
        let (ledger, mut runner) = (self.planner.ledger(), std::mem::take(&mut self.leasing.runner));
        let errands = ledger.leases().errands();
        runner.done.retain(|position| errands.contains_key(position));
        // Casts may overtake each other, so a host is sent the next kind of deed only once the last is
        // confirmed. A start then never arrives before the stop that makes room for it.
        let mut waiting: BTreeSet<HostId> = runner.unconfirmed.values().copied().collect();
        waiting
            .extend(runner.unreachable.iter().filter(|(_, at)| **at == ledger.tick()).map(|(host, _)| host));
        let mut kinds = BTreeMap::new();
        for (&position, errand) in errands {
            if self.draining || runner.unconfirmed.len() >= MAX_UNCONFIRMED {
                break;
            }
            if runner.done.contains(&position) || waiting.contains(&errand.host) {
                continue;
            }
            let kind = discriminant(&errand.deed);
            match readiness(ledger, position, errand) {
                Readiness::Early => {}
                Readiness::Void => runner.finish(position),
                Readiness::Due if *kinds.entry(errand.host).or_insert(kind) != kind => {
                    waiting.insert(errand.host);
                }
                Readiness::Due => match self.errand_cast(position, errand) {
                    Some(body) => {
                        let host = ledger.host(errand.host).name.clone();
                        let to = Destination::Host { topic: COMPUTE.into(), host };
                        self.outbox.publish(to, body, Some(Owner::Errand(position)));
                        runner.unconfirmed.insert(position, errand.host);
                    }
                    None => _ = runner.unopened.insert(errand.lease_id.clone()),
                },
            }
        }
        if !runner.unnoted.is_empty() {
            self.append_as_leader(Lead::Cast(std::mem::take(&mut runner.unnoted)), Waiter::Nobody);
        }
        self.leasing.runner = runner;
    }

    /// One that came back is sent again each tick, until its host is declared down.
    pub(in crate::worker) fn errand_confirmed(&mut self, position: Position, returned: bool) {
        let (ledger, runner) = (self.planner.ledger(), &mut self.leasing.runner);
        let Some(id) = runner.unconfirmed.remove(&position) else { return };
        let host = ledger.host(id);
        if returned && !host.closed {
            if runner.unreachable.insert(id, ledger.tick()).is_none() {
                tracing::warn!(
                    host = &*host.name,
                    "a lease's cast came back: its host has no queue, or a full one"
                );
            }
        } else {
            runner.unreachable.remove(&id);
            runner.finish(position);
        }
    }

    /// `None` if it needs launch arguments that cannot be opened.
    fn errand_cast(&self, position: Position, errand: &Errand) -> Option<Bytes> {
        let ledger = self.planner.ledger();
        let tenancy = ledger.leases().get(&errand.lease_id);
        let launch = match tenancy.and_then(|tenancy| tenancy.contract.launch.as_ref()) {
            _ if errand.deed != Deed::Start => Cow::Borrowed(&[][..]),
            Some(Launch::Open(text)) => Cow::Borrowed(text.as_bytes()),
            Some(Launch::Sealed(text)) => Cow::Owned(Sealer::open_text(text, &self.zones)?.0),
            None => return None,
        };
        let task = match errand.deed {
            Deed::Fetch => lease::Errand::Fetch { image: tenancy?.contract.request.image.id.as_deref()? },
            Deed::Start => lease::Errand::Start,
            Deed::Suspend => lease::Errand::Suspend,
            Deed::Resume => lease::Errand::Resume,
            Deed::MigrateTo(host) => lease::Errand::Migrate { destination: &ledger.host(host).name },
            Deed::Stop => lease::Errand::Stop,
        };
        let (view, host) = (self.planner.host(errand.host), ledger.host(errand.host));
        let instances = tenancy.map_or(&[][..], |tenancy| &tenancy.standing.instances);
        let cast = Cast {
            instance: &errand.instance,
            index: instances.iter().position(|id| *id == errand.instance).unwrap_or(0),
            host: &host.name,
            node: host.profile.accepts_node.then(|| &**host.node_name()),
            limits: Limits::of(&view),
            retry: Some(&Retry { attempts: 1, hosts: vec![host.as_tried()] }),
            parents: &[],
            place: Place::at(position),
            unique_id: message_id(RequestKey::of(errand.lease_id.as_bytes()), position, &errand.instance),
        };
        Some(Steward::new(&errand.lease_id, &launch).cast(task, &cast))
    }
}

fn readiness(ledger: &Ledger, position: Position, errand: &Errand) -> Readiness {
    let host = ledger.host(errand.host);
    match (errand.deed, host.guest(&errand.instance)) {
        _ if host.is_forgotten() => Readiness::Void,
        (Deed::Fetch | Deed::Stop, _) => Readiness::Due,
        (_, None) => Readiness::Void,
        // A suspension stands, since what follows it may need its room before the stop is cast.
        (deed, Some(guest)) if deed != Deed::Suspend && host.is_deleting(guest) => Readiness::Void,
        (Deed::Start, Some(guest)) if guest.claim.is_none_or(|claim| claim.position != position) => {
            Readiness::Void
        }
        (_, Some(guest)) if guest.is_arriving() => Readiness::Early,
        _ => Readiness::Due,
    }
}
