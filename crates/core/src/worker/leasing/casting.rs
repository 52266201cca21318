//! The leader casts the leases' errands, and journals those that the broker has confirmed. A
//! successor repeats the rest, unchanged.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use bytes::Bytes;

use crate::ledger::leases::{HostAction, HostCommand, Launch};
use crate::ledger::{HostId, Lead, Ledger, Position, Tick};
use crate::model::{COMPUTE, Name, RequestKey, Retry};
use crate::wire::lease::{self, LeaseCastEncoder};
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
        let (ledger, mut runner) = (&self.ledger, std::mem::take(&mut self.leasing.runner));
        let host_commands = ledger.leases().host_commands();
        runner.done.retain(|position| host_commands.contains_key(position));
        // Casts may overtake each other, so a host is sent the next kind of deed only once the last is
        // confirmed. A start then never arrives before the stop that makes room for it.
        let mut waiting: BTreeSet<HostId> = runner.unconfirmed.values().copied().collect();
        waiting
            .extend(runner.unreachable.iter().filter(|(_, at)| **at == ledger.tick()).map(|(host, _)| host));
        let mut kinds = BTreeMap::new();
        for (&position, host_command) in host_commands {
            if self.draining || runner.unconfirmed.len() >= MAX_UNCONFIRMED {
                break;
            }
            if runner.done.contains(&position) || waiting.contains(&host_command.host) {
                continue;
            }
            let kind = discriminant(&host_command.action);
            match readiness(ledger, position, host_command) {
                Readiness::Early => {}
                Readiness::Void => runner.finish(position),
                Readiness::Due if *kinds.entry(host_command.host).or_insert(kind) != kind => {
                    waiting.insert(host_command.host);
                }
                Readiness::Due => match self.errand_cast(position, host_command) {
                    Some(body) => {
                        let host = ledger.host(host_command.host).name.clone();
                        let to = Destination::Host { topic: COMPUTE.into(), host };
                        self.outbox.publish(to, body, Some(Owner::Errand(position)));
                        runner.unconfirmed.insert(position, host_command.host);
                    }
                    None => _ = runner.unopened.insert(host_command.lease_id.clone()),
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
        let (ledger, runner) = (&self.ledger, &mut self.leasing.runner);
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
    fn errand_cast(&self, position: Position, host_command: &HostCommand) -> Option<Bytes> {
        let ledger = &self.ledger;
        let lease_record = ledger.leases().get(&host_command.lease_id);
        let launch = match lease_record.and_then(|lease_record| lease_record.spec.launch.as_ref()) {
            _ if host_command.action != HostAction::Start => Cow::Borrowed(&[][..]),
            Some(Launch::Open(text)) => Cow::Borrowed(text.as_bytes()),
            Some(Launch::Sealed(text)) => Cow::Owned(Sealer::open_text(text, &self.zones)?.0),
            None => return None,
        };
        let task = match host_command.action {
            HostAction::Fetch => {
                lease::HostCommand::Fetch { image: lease_record?.spec.request.image.id.as_deref()? }
            }
            HostAction::Start => lease::HostCommand::Start,
            HostAction::Suspend => lease::HostCommand::Suspend,
            HostAction::Resume => lease::HostCommand::Resume,
            HostAction::MigrateTo(host) => {
                lease::HostCommand::Migrate { destination: &ledger.host(host).name }
            }
            HostAction::Stop => lease::HostCommand::Stop,
        };
        let (view, host) =
            (self.planner.view(&self.ledger).host(host_command.host), ledger.host(host_command.host));
        let instances = lease_record.map_or(&[][..], |lease_record| &lease_record.status.instances);
        let cast = Cast {
            instance: &host_command.instance,
            index: instances.iter().position(|id| *id == host_command.instance).unwrap_or(0),
            host: &host.name,
            node: host.profile.accepts_node.then(|| &**host.node_name()),
            limits: Limits::of(&view),
            retry: Some(&Retry { attempts: 1, hosts: vec![host.as_tried()] }),
            parents: &[],
            place: Place::at(position),
            unique_id: message_id(
                RequestKey::of(host_command.lease_id.as_bytes()),
                position,
                &host_command.instance,
            ),
        };
        Some(LeaseCastEncoder::new(&host_command.lease_id, &launch).cast(task, &cast))
    }
}

fn readiness(ledger: &Ledger, position: Position, host_command: &HostCommand) -> Readiness {
    let host = ledger.host(host_command.host);
    match (host_command.action, host.guest(&host_command.instance)) {
        _ if host.is_forgotten() => Readiness::Void,
        (HostAction::Fetch | HostAction::Stop, _) => Readiness::Due,
        (_, None) => Readiness::Void,
        // A suspension stands, since what follows it may need its room before the stop is cast.
        (action, Some(guest)) if action != HostAction::Suspend && host.is_deleting(guest) => Readiness::Void,
        (HostAction::Start, Some(guest)) if guest.claim.is_none_or(|claim| claim.position != position) => {
            Readiness::Void
        }
        (_, Some(guest)) if guest.is_arriving() => Readiness::Early,
        _ => Readiness::Due,
    }
}
