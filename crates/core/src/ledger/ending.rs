//! Ends claims on a caller's word: a release, a delete that is done, or a host that is down.

use serde::{Deserialize, Serialize};

use super::fleet::HostIds;
use super::{Change, EventKind, Guest, HostId, Intent, Ledger, Position, Refused, Slot, Verdict};
use crate::model::{Access, ApiError, Name, RequestKey, is_default};

/// A request that ends claims. It has an outcome like any other, or its redelivery could end the
/// claims of instances that were made again since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub request: RequestKey,
    /// As for a decision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: Option<Position>,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// An instance is gone from one host, or from all.
    Release {
        instance: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        host: Option<Name>,
        #[serde(default, skip_serializing_if = "is_default")]
        access: Access,
    },
    /// A host has carried out the delete that was cast at `position`.
    Deleted { instance: Name, host: Name, position: Position },
    /// An operator has made sure that a host runs nothing. The outcome's slots are what was lost.
    HostDown { host: Name },
}

impl Ledger {
    pub(super) fn end(&mut self, ending: &Ending) -> Verdict {
        if !self.awaits(ending.request, ending.follows) {
            return Verdict::Repeat;
        }
        let (position, mut slots, mut refused) = (self.position, Vec::new(), None);
        let refusal = |error| Box::new(Refused::firm(error, position));
        match &ending.cause {
            Cause::Release { instance, host, access }
                if !self.may_release(instance, host.as_deref(), access) =>
            {
                refused = Some(refusal(ApiError::instance_not_found()));
            }
            Cause::Release { instance, host, .. } => _ = self.release(instance, host.as_deref()),
            Cause::Deleted { instance, host, position } => self.confirm_deletion(instance, host, *position),
            Cause::HostDown { host } => {
                refused = self.known_hosts(host).err().map(refusal);
                for host in HostIds::from_slice(self.hosts_named(host)) {
                    let slot = |instance| Slot { instance, host, position, attempt: 0, repeated: true };
                    slots.extend(self.close(host).into_iter().map(slot));
                }
            }
        }
        self.outcomes.record(ending.request, |outcome| {
            (outcome.position, outcome.intent) = (position, Intent::Errand);
            (outcome.slots, outcome.refused) = (slots.into(), refused);
        });
        Verdict::Held
    }

    /// A node has no context, and its word that a move has failed frees only room where nothing runs.
    fn may_release(&self, instance: &str, host_name: Option<&str>, access: &Access) -> bool {
        let frees_no_guest = |name| self.guest_on(instance, name).is_none_or(Guest::is_arriving);
        access.covers(self.project_of(instance))
            || (*access == Access::Unowned && host_name.is_some_and(frees_no_guest))
    }

    /// Frees an instance's room on one host, or on all, and says whether it held any.
    pub fn release(&mut self, instance: &str, host_name: Option<&str>) -> bool {
        let mut homes = HostIds::from_slice(self.fleet.homes(instance));
        homes.retain(|id| host_name.is_none_or(|name| *self.host(*id).name == *name));
        for &host in &homes {
            self.lose_guest(host, instance, "it was released");
        }
        !homes.is_empty()
    }

    /// Empties a host and closes it until it reports again. Returns the instances that now have no host.
    fn close(&mut self, id: HostId) -> Vec<Name> {
        self.tell_of_host(EventKind::HostDown, id, "an operator declared it down");
        let mut guests: Vec<Name> = self.host(id).guests.iter().map(|guest| guest.id.clone()).collect();
        for instance in guests.iter().rev() {
            self.lose_guest(id, instance, "its host was declared down");
        }
        let host = self.fleet.host_mut(id);
        (host.closed, host.silent) = (true, true);
        self.fleet.touch(id, Change::Usage);
        guests.retain(|instance| self.fleet.homes(instance).is_empty());
        guests.sort();
        guests
    }
}
