//! Commands waiting for the driver, and who waits for each publication's confirm.

use bytes::Bytes;
use foldhash::HashMap;

use super::job::JobId;
use super::{Command, DeliveryTag, Destination, Publication, PublicationId};
use crate::ledger::Position;
use crate::model::Name;

/// What a confirm moves forward.
pub enum Owner {
    Cast {
        job: JobId,
        instance: Name,
    },
    /// A result or a reply.
    Answer(JobId),
    Rejection(DeliveryTag),
    /// The record of this number.
    Record(u64),
    /// The event for the happening of this number.
    Event(u64),
    /// The cast for the lease's errand at this position.
    Errand(Position),
}

#[derive(Default)]
pub struct Outbox {
    commands: Vec<Command>,
    last_id: PublicationId,
    owners: HashMap<PublicationId, Owner>,
}

impl Outbox {
    pub fn push(&mut self, command: Command) {
        self.commands.push(command);
    }

    pub fn publish(&mut self, to: Destination, body: Bytes, owner: Option<Owner>) {
        self.last_id += 1;
        if let Some(owner) = owner {
            self.owners.insert(self.last_id, owner);
        }
        self.push(Command::Publish(Publication { id: self.last_id, to, body }));
    }

    pub fn settle(&mut self, id: PublicationId) -> Option<Owner> {
        self.owners.remove(&id)
    }

    pub fn is_rejecting(&self) -> bool {
        self.owners.values().any(|owner| matches!(owner, Owner::Rejection(_)))
    }

    pub fn take(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    /// Drops all that belonged to a session that has ended.
    pub fn abandon(&mut self) {
        self.commands.clear();
        self.owners.clear();
    }
}
