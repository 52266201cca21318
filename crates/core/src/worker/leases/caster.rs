//! Casts the leases' commands to hosts, and journals those that the broker has confirmed. The next leader
//! repeats the rest, unchanged.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use bytes::Bytes;

use crate::ledger::leases::{HostAction, HostCommand};
use crate::ledger::sabotage::Sabotage;
use crate::ledger::{HostId, Lead, Ledger, Position, Tick};
use crate::model::{COMPUTE, Name, RequestKey, Retry};
use crate::wire::lease;
use crate::wire::{Cast, Limits, Place};
use crate::worker::context::Context;
use crate::worker::job::message_id;
use crate::worker::outbox::Owner;
use crate::worker::{Destination, launch};

/// Plain instances' casts share the channel, and must not wait behind a backlog of these.
const MAX_UNCONFIRMED: usize = 256;

/// This session's progress. A command is known by its position.
#[derive(Debug, Default)]
pub struct Caster {
    unconfirmed: BTreeMap<Position, HostId>,
    /// The commands that are done with, until the ledger has dropped them.
    done: BTreeSet<Position>,
    /// Those of them that the journal has yet to be told of.
    unrecorded: Vec<Position>,
    /// The hosts that had no queue, and when.
    unreachable: BTreeMap<HostId, Tick>,
    /// The leases whose launch arguments no key of this worker opens.
    unopened: BTreeSet<Name>,
}

enum Readiness {
    Due,
    Early,
    Void,
}

impl Caster {
    pub fn cannot_reach(&self, host: HostId) -> bool {
        self.unreachable.contains_key(&host)
    }

    pub fn cannot_open(&self, lease_id: &Name) -> bool {
        self.unopened.contains(lease_id)
    }

    pub fn cast_due(&mut self, cx: &mut Context) {
        let (ledger, commands) = (cx.ledger, cx.ledger.leases().host_commands());
        self.done.retain(|position| commands.contains_key(position));
        // Casts may overtake each other, so a host is sent the next kind of action only once the last is
        // confirmed. A start then never arrives before the stop that makes room for it.
        let mut waiting: BTreeSet<HostId> = self.unconfirmed.values().copied().collect();
        waiting.extend(self.unreachable.iter().filter(|(_, at)| **at == ledger.tick()).map(|(host, _)| host));
        let (mut kinds, mut kept_back) = (BTreeMap::new(), BTreeSet::new());
        let lacking_room = self.lacking_room(cx);
        for (&position, command) in commands {
            if cx.is_draining || self.unconfirmed.len() >= MAX_UNCONFIRMED {
                break;
            }
            if self.done.contains(&position) || waiting.contains(&command.host) {
                continue;
            }
            let (kind, guest) = (discriminant(&command.action), (command.host, &command.instance));
            if matches!(command.action, HostAction::Start | HostAction::Resume)
                && lacking_room.contains(&guest)
            {
                kept_back.insert(guest);
            }
            match readiness(position, command, ledger) {
                Readiness::Early => {}
                // Nothing but its stop overtakes a guest's start.
                Readiness::Due if command.action != HostAction::Stop && kept_back.contains(&guest) => {}
                Readiness::Void => self.finish(position),
                Readiness::Due if *kinds.entry(command.host).or_insert(kind) != kind => {
                    waiting.insert(command.host);
                }
                Readiness::Due => self.cast(position, command, cx),
            }
        }
        if !self.unrecorded.is_empty() {
            cx.append_as_leader(Lead::Cast(std::mem::take(&mut self.unrecorded)));
        }
    }

    /// The guests that may not start or resume yet, as spot instances are in their room. If another lease leaves
    /// them its room meanwhile, that is stopped first.
    fn lacking_room<'a>(&self, cx: &Context<'a>) -> BTreeSet<(HostId, &'a Name)> {
        let ledger = cx.ledger;
        let commands = ledger.leases().host_commands().iter().filter(|(position, command)| {
            ledger.spot_hosts().contains(&command.host) && !self.done.contains(position)
        });
        let (mut starts, mut being_cleared) = (BTreeSet::new(), BTreeSet::new());
        for (_, command) in commands {
            let guest = (command.host, &command.instance);
            match command.action {
                HostAction::Start | HostAction::Resume => _ = starts.insert(guest),
                HostAction::Stop | HostAction::Suspend if !starts.contains(&guest) => {
                    being_cleared.insert(command.host);
                }
                _ => {}
            }
        }
        let mut is_taken = BTreeMap::new();
        starts.retain(|&(host, _)| {
            being_cleared.contains(&host)
                || *is_taken.entry(host).or_insert_with(|| cx.view().without_draft().is_spot_in_the_way(host))
        });
        starts
    }

    fn cast(&mut self, position: Position, command: &HostCommand, cx: &mut Context) {
        let Some(body) = encode(position, command, cx) else {
            self.unopened.insert(command.lease_id.clone());
            return;
        };
        let to = Destination::Host { topic: COMPUTE.into(), host: cx.ledger.host(command.host).name.clone() };
        cx.outbox.publish(to, body, Some(Owner::LeaseCommand(position)));
        self.unconfirmed.insert(position, command.host);
    }

    /// A cast that came back is sent again each tick, until its host is declared down.
    pub fn on_confirm(&mut self, position: Position, returned: bool, ledger: &Ledger) {
        let Some(id) = self.unconfirmed.remove(&position) else { return };
        let host = ledger.host(id);
        if !returned || host.closed {
            self.unreachable.remove(&id);
            self.finish(position);
        } else if self.unreachable.insert(id, ledger.tick()).is_none() {
            tracing::warn!(
                host = &*host.name,
                "a lease's cast came back: its host has no queue, or a full one"
            );
        }
    }

    fn finish(&mut self, position: Position) {
        self.done.insert(position);
        self.unrecorded.push(position);
    }
}

/// Returns `None` if the cast needs launch arguments that cannot be opened.
fn encode(position: Position, command: &HostCommand, cx: &Context) -> Option<Bytes> {
    let record = cx.ledger.leases().get(&command.lease_id);
    let launch = match command.action {
        HostAction::Start => launch::open(record?.spec.launch.as_ref()?, cx)?,
        _ => Cow::Borrowed(&[][..]),
    };
    let action = match command.action {
        HostAction::Fetch => lease::HostCommand::Fetch { image: record?.spec.request.image.id.as_deref()? },
        HostAction::Start => lease::HostCommand::Start,
        HostAction::Suspend => lease::HostCommand::Suspend,
        HostAction::Resume => lease::HostCommand::Resume,
        HostAction::MigrateTo(host) => {
            lease::HostCommand::Migrate { destination: &cx.ledger.host(host).name }
        }
        HostAction::Stop => lease::HostCommand::Stop,
        HostAction::SetEnd(at) => lease::HostCommand::SetEnd { ends_at: lease::Moment(at) },
        HostAction::PowerOff => lease::HostCommand::PowerOff,
    };
    let host = cx.ledger.host(command.host);
    let instances = record.map_or(&[][..], |record| &record.status.instances);
    let cast = Cast {
        assignment: None,
        instance: &command.instance,
        index: instances.iter().position(|id| *id == command.instance).unwrap_or(0),
        host: &host.name,
        node: host.profile.accepts_node.then(|| &**host.node_name()),
        limits: Limits::of(&cx.view().host(command.host)),
        retry: Some(&Retry { attempts: 1, hosts: vec![host.as_tried()] }),
        parents: &[],
        batch: None,
        place: Place::at(position),
        unique_id: message_id(RequestKey::of(command.lease_id.as_bytes()), position, &command.instance),
    };
    Some(lease::cast(&command.lease_id, &launch, action, &cast))
}

fn readiness(position: Position, command: &HostCommand, ledger: &Ledger) -> Readiness {
    let host = ledger.host(command.host);
    match (command.action, host.guest(&command.instance)) {
        _ if host.is_forgotten() => Readiness::Void,
        (HostAction::Stop, _) if Sabotage::LeaseStop.is_on() => Readiness::Void,
        (HostAction::Fetch | HostAction::Stop, _) => Readiness::Due,
        (_, None) => Readiness::Void,
        // A suspension stands, since what follows it may need its room before the stop is cast.
        (action, Some(guest)) if action != HostAction::Suspend && host.is_deleting(guest) => Readiness::Void,
        (HostAction::Start, Some(guest)) if guest.claim.is_none_or(|claim| claim.position != position) => {
            Readiness::Void
        }
        (_, Some(guest)) if guest.is_arriving() => Readiness::Early,
        // An evacuee's build is cast by its own job, which this would overtake.
        (_, Some(guest)) if host.lists_instances && !guest.is_listed() && ledger.is_evacuating(&guest.id) => {
            Readiness::Early
        }
        _ => Readiness::Due,
    }
}
