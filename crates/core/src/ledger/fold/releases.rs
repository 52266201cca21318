//! Decides which claims a `release_instance` can have meant, and ends those.

use crate::ledger::fleet::HostIds;
use crate::ledger::unreleased::ReleaseKey;
use crate::ledger::{Answered, ChildLocation, Guest, HostId, Ledger, Meant, Verdict};
use crate::model::{ApiError, ErrorClass, Name};

impl Ledger {
    /// Frees an instance's room on one host, or on all, and says whether it held any.
    pub fn release(&mut self, instance: &str, host_name: Option<&str>) -> bool {
        let homes = self.homes_on(instance, host_name);
        self.owing_no_release(|ledger| ledger.release_from(&homes, instance));
        !homes.is_empty()
    }

    pub(super) fn release_meant(
        &mut self,
        instance: &str,
        host_name: Option<&str>,
        meant: Meant,
    ) -> Result<(), ApiError> {
        let key = ReleaseKey::of(instance, host_name);
        let mut homes = self.homes_on(instance, host_name);
        let guest_on = |host: HostId| self.host(host).guest(instance);
        // No host has heard of a claim that is only held, so no guest of it can be gone.
        let is_held = self.is_on_hold(instance);
        match meant {
            Meant::Any => {}
            Meant::UpTo(position) => {
                let is_meant = |guest: &Guest| guest.predates(position.saturating_add(1));
                homes.retain(|host| !is_held && guest_on(*host).is_some_and(is_meant));
            }
            Meant::Unnamed if !is_held && !self.unreleased.contains(key) => {}
            Meant::Unnamed | Meant::Earlier => {
                // If a listed guest is gone, the next report shows that. Nothing shows it of an unlisted one.
                if !is_held
                    && homes.iter().any(|&host| guest_on(host).is_some_and(|guest| !guest.is_listed()))
                {
                    let reason = "this id was built more than once, and the release may be an earlier build's; to \
                                  free the present one, send its `position`, which `get` gives";
                    return Err(ApiError::new(ErrorClass::InstanceInvalidState, reason));
                }
                self.unreleased.remove_one(key);
                return Ok(());
            }
        }
        if homes.is_empty() || host_name.is_some_and(|host| self.cancel_for_release(instance, host)) {
            return Ok(());
        }
        for &id in &homes {
            let host = self.fleet.host(id);
            if host.guest(instance).is_some_and(Guest::is_unbuilt) {
                self.unreleased.add(ReleaseKey::of_unfinished(instance, &host.name));
            }
        }
        match meant {
            // Another caller's release, which names no build, may still follow.
            Meant::UpTo(_) => self.release_from(&homes, instance),
            _ => _ = self.release(instance, host_name),
        }
        Ok(())
    }

    fn homes_on(&self, instance: &str, host_name: Option<&str>) -> HostIds {
        let mut homes = HostIds::from_slice(self.fleet.homes(instance));
        homes.retain(|id| host_name.is_none_or(|name| *self.host(*id).name == *name));
        homes
    }

    fn release_from(&mut self, homes: &[HostId], instance: &str) {
        homes.iter().for_each(|&host| self.lose_guest(host, instance, "it was released"));
    }

    /// Follows the end of each claim. Nobody releases the source of a move, or a claim that was only held.
    pub(super) fn await_release(&mut self, host: HostId, guest: &Guest) {
        let is_gone = self.fleet.homes(&guest.id).is_empty();
        if self.is_held(guest) || !(is_gone || guest.is_arriving()) {
            return;
        }
        self.unreleased.add(ReleaseKey::of(&guest.id, Some(&self.fleet.host(host).name)));
        if is_gone {
            self.unreleased.add(ReleaseKey::of(&guest.id, None));
        }
    }

    /// Ends claims for which no release can follow.
    pub(super) fn owing_no_release(&mut self, end_claims: impl FnOnce(&mut Self)) {
        let unreleased = std::mem::take(&mut self.unreleased);
        end_claims(self);
        self.unreleased = unreleased;
    }

    /// A child that hands back an instance which it had placed has ended that build. The next may be in
    /// another zone, which knows of no earlier one.
    pub(in crate::ledger) fn take_answer(&mut self, answered: &Answered) -> Verdict {
        let was_placed =
            |ledger: &Self, id: &str| ledger.whereabouts(id).is_some_and(ChildLocation::was_placed);
        let delegated = self.outcome(answered.request).and_then(|outcome| outcome.delegated.as_deref());
        let ordered = delegated.iter().flat_map(|it| &it.shares).filter(|share| share.zone == answered.zone);
        let placed: Vec<Name> =
            ordered.flat_map(|share| &share.instances).filter(|id| was_placed(self, id)).cloned().collect();
        let now = self.now();
        let verdict =
            self.outcomes.update(answered.request, |outcome| self.tree.take_answer(answered, outcome, now));
        for id in placed {
            if !was_placed(self, &id) {
                self.unreleased.add(ReleaseKey::of(&id, None));
            }
        }
        verdict
    }
}
