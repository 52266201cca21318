//! What one zone's broker hands out for another's. Whoever drives them carries it across.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::SessionId;
use zonecast_core::model::Name;

/// A zone next to this one in the tree.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Neighbour {
    Child { name: Name },
    Parent { address: Name },
}

/// A message between zones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkMessage {
    pub kind: LinkKind,
    pub body: Bytes,
}

/// Real links may delay and repeat orders and answers, and may also lose questions and replies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkKind {
    Order,
    Answer,
    Question { asker: Asker },
    Reply { session: SessionId },
}

/// Where the reply to a question goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Asker {
    pub(super) address: Name,
    pub(super) session: SessionId,
}

/// A zone's neighbours, and what waits to be carried to them.
#[derive(Default)]
pub(super) struct Links {
    /// What its children call this zone.
    pub address: Name,
    pub neighbours: BTreeSet<Neighbour>,
    pub outgoing: Vec<(Neighbour, LinkMessage)>,
}

impl Links {
    /// Returns whether there is such a neighbour.
    pub fn send(&mut self, to: Neighbour, kind: LinkKind, body: Bytes) -> bool {
        let is_known = self.neighbours.contains(&to);
        if is_known {
            self.outgoing.push((to, LinkMessage { kind, body }));
        }
        is_known
    }
}
