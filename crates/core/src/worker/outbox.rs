//! Commands waiting for the driver, and who waits for each publication's confirm.

use bytes::Bytes;
use foldhash::HashMap;

use super::job::JobId;
use super::{Command, DeliveryTag, Destination, FIRST_OWN_TAG, Publication, PublicationId};
use crate::ledger::Position;
use crate::model::Name;

/// What a confirm moves forward.
pub enum Owner {
    Cast {
        job: JobId,
        instance: Name,
        host: Name,
    },
    /// A result or a reply.
    Reply(JobId),
    Rejection(DeliveryTag),
    /// The record of this number.
    Record(u64),
    /// A segment or a snapshot that reaches this position.
    Archive(Position),
    /// The event of this number.
    Event(u64),
    /// The lease's command at this position.
    LeaseCommand(Position),
}

/// A publication whose confirm somebody waits for.
pub struct Sent {
    pub owner: Owner,
    pub to: Destination,
    /// An earlier copy was nacked.
    pub is_resend: bool,
    body: Bytes,
}

#[derive(Default)]
pub struct Outbox {
    commands: Vec<Command>,
    /// How many of the first commands are segments and snapshots.
    copies: usize,
    deferred_acknowledgements: Vec<DeliveryTag>,
    last_id: PublicationId,
    unconfirmed: HashMap<PublicationId, Sent>,
}

impl Outbox {
    pub fn push(&mut self, command: Command) {
        if !matches!(command, Command::Acknowledge(FIRST_OWN_TAG..)) {
            self.commands.push(command);
        }
    }

    pub fn publish(&mut self, to: Destination, body: Bytes, owner: Option<Owner>) {
        self.last_id += 1;
        if let Some(owner) = owner {
            let sent = Sent { owner, to: to.clone(), is_resend: false, body: body.clone() };
            self.unconfirmed.insert(self.last_id, sent);
        }
        self.push(Command::Publish(Publication { id: self.last_id, to, body }));
    }

    /// Publishes ahead of every command that waits, except those that were published in this way.
    pub fn publish_first(&mut self, to: Destination, body: Bytes, owner: Owner) {
        self.publish(to, body, Some(owner));
        self.commands[self.copies..].rotate_right(1);
        self.copies += 1;
    }

    /// Whether anyone but a worker will act on a publication that waits.
    pub fn has_outward_publications(&self) -> bool {
        self.commands[self.copies..].iter().any(|command| match command {
            Command::Publish(Publication { to, .. }) => {
                !matches!(to, Destination::Journal | Destination::AllNodes)
            }
            _ => false,
        })
    }

    /// Acknowledges a delivery once the archive has all that the ledger holds now.
    pub fn defer_acknowledgement(&mut self, tag: DeliveryTag) {
        self.deferred_acknowledgements.push(tag);
    }

    pub fn take_deferred_acknowledgements(&mut self) -> Vec<DeliveryTag> {
        std::mem::take(&mut self.deferred_acknowledgements)
    }

    pub fn resend(&mut self, message: Sent) {
        self.publish(message.to.clone(), message.body.clone(), None);
        self.unconfirmed.insert(self.last_id, Sent { is_resend: true, ..message });
    }

    pub fn settle(&mut self, id: PublicationId) -> Option<Sent> {
        self.unconfirmed.remove(&id)
    }

    pub fn is_rejecting(&self) -> bool {
        self.unconfirmed.values().any(|sent| matches!(sent.owner, Owner::Rejection(_)))
    }

    pub fn take(&mut self) -> Vec<Command> {
        self.copies = 0;
        std::mem::take(&mut self.commands)
    }

    /// Drops all that belonged to a session that has ended.
    pub fn disconnect(&mut self) {
        self.take();
        self.deferred_acknowledgements.clear();
        self.unconfirmed.clear();
    }
}
