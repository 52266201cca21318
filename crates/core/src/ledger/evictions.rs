//! The spot instances that are to leave, and the claims that wait for their room. These types are a stored format.
//!
//! A victim and the claim that displaces it both hold room until the victim is gone. So nobody else can take that
//! room, and the claim is cast only afterwards.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{HostId, Position, Tick};
use crate::model::{Name, is_default};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Eviction {
    pub instance: Name,
    /// The position of its claim, which tells it from a later instance with its id.
    pub(super) claimed_at: Position,
    pub state: EvictionState,
    /// The instances on its host that are cast once it is gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) awaited_by: Vec<Name>,
    /// Its owner has deleted or released it, so it does not wait for room again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) is_unwanted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvictionState {
    /// Only a hold needs its room. Its owner is told once that is committed.
    Held,
    /// Its owner has been told. It is deleted after this tick.
    Noticed { until: Tick },
    /// The leader casts its delete, with this position, until it is gone.
    Deleting { position: Position, since: Tick },
}

/// The leader's word that spot instances must leave a host, since leases will soon need their room.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseEviction {
    pub host: HostId,
    pub victims: Vec<Name>,
    pub planned_at: Position,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Evictions {
    by_host: BTreeMap<HostId, Vec<Eviction>>,
    /// A victim may free more than was needed, so a plan that missed the last eviction may evict in vain.
    decided_at: Position,
}

impl EvictionState {
    /// How long it still has, once it has been told.
    pub fn ticks_left(self, now: Tick) -> Option<Tick> {
        match self {
            Self::Held => None,
            Self::Noticed { until } => Some(until.saturating_sub(now)),
            Self::Deleting { .. } => Some(0),
        }
    }

    /// Counts its time from another tick, as a new epoch must.
    pub(super) fn rebased(self, from: Tick, to: Tick) -> Self {
        match self {
            Self::Held => self,
            Self::Noticed { until } => Self::Noticed { until: until.saturating_sub(from).saturating_add(to) },
            Self::Deleting { position, .. } => Self::Deleting { position, since: to },
        }
    }
}

impl Evictions {
    pub fn is_empty(&self) -> bool {
        self.by_host.is_empty()
    }

    pub fn decided_at(&self) -> Position {
        self.decided_at
    }

    pub fn iter(&self) -> impl Iterator<Item = (HostId, &Eviction)> {
        self.by_host.iter().flat_map(|(&host, evictions)| evictions.iter().map(move |it| (host, it)))
    }

    pub fn get(&self, host: HostId, instance: &str) -> Option<&Eviction> {
        self.on(host).iter().find(|eviction| *eviction.instance == *instance)
    }

    /// Whether an instance's claim on a host waits for a victim to leave.
    pub fn delay(&self, host: HostId, instance: &str) -> bool {
        self.on(host).iter().any(|eviction| eviction.awaited_by.iter().any(|id| **id == *instance))
    }

    pub(super) fn on(&self, host: HostId) -> &[Eviction] {
        self.by_host.get(&host).map_or(&[], Vec::as_slice)
    }

    pub(super) fn get_mut(&mut self, host: HostId, instance: &str) -> Option<&mut Eviction> {
        self.by_host.get_mut(&host)?.iter_mut().find(|eviction| *eviction.instance == *instance)
    }

    pub(super) fn note_decision(&mut self, position: Position) {
        self.decided_at = position;
    }

    /// Of two accounts of one victim, the further state stands.
    pub(super) fn merge(&mut self, host: HostId, new: Eviction) {
        let Some(known) = self.get_mut(host, &new.instance) else {
            return self.by_host.entry(host).or_default().push(new);
        };
        known.state = known.state.max(new.state);
        known.is_unwanted |= new.is_unwanted;
        known.awaited_by.extend(new.awaited_by);
        known.awaited_by.sort_unstable();
        known.awaited_by.dedup();
    }

    /// Follows the end of a claim, whether that was a victim's or waited for one.
    pub(super) fn forget(&mut self, host: HostId, instance: &str) {
        let Some(evictions) = self.by_host.get_mut(&host) else { return };
        evictions.retain_mut(|eviction| {
            eviction.awaited_by.retain(|id| **id != *instance);
            let is_called_off = eviction.state == EvictionState::Held && eviction.awaited_by.is_empty();
            *eviction.instance != *instance && !is_called_off
        });
        if evictions.is_empty() {
            self.by_host.remove(&host);
        }
    }

    pub(super) fn note_unwanted(&mut self, host: HostId, instance: &str) {
        if let Some(eviction) = self.get_mut(host, instance) {
            eviction.is_unwanted = true;
        }
    }
}
