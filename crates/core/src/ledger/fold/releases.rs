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
        // The zone cannot know what builds came before a guest that it has adopted.
        let is_adopted = homes.iter().any(|&host| {
            self.host(host).profile.confirms_deletes && guest_on(host).is_some_and(|it| it.claim.is_none())
        });
        match meant {
            Meant::Any => {}
            Meant::UpTo(position) => {
                let is_meant = |guest: &Guest| guest.predates(position.saturating_add(1));
                homes.retain(|host| !is_held && guest_on(*host).is_some_and(is_meant));
            }
            Meant::Unnamed if !is_held && !is_adopted && !self.unreleased.contains(key) => {}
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
        if meant != Meant::Any && homes.iter().any(|&host| self.may_yet_build(host, instance)) {
            let reason = "its host has not finished building it, and may still do so; delete it instead";
            return Err(ApiError::new(ErrorClass::InstanceInvalidState, reason));
        }
        if homes.is_empty() || host_name.is_some_and(|host| self.cancel_for_release(instance, host)) {
            return Ok(());
        }
        match meant {
            // Another caller's release, which names no build, may still follow.
            Meant::UpTo(_) => self.release_from(&homes, instance),
            _ => _ = self.release(instance, host_name),
        }
        Ok(())
    }

    /// Whether only the host can end a build. It may begin again after a crash, and a zone that has lost its
    /// journal cannot tell this build's release from an earlier one's. A host that confirms no deletes offers
    /// no other way to free the room.
    fn may_yet_build(&self, host: HostId, instance: &str) -> bool {
        let host = self.host(host);
        let is_unfinished = |guest: &Guest| guest.is_unbuilt() && guest.claim.is_some_and(|it| !it.is_move);
        host.profile.confirms_deletes && host.guest(instance).is_some_and(is_unfinished)
    }

    fn homes_on(&self, instance: &str, host_name: Option<&str>) -> HostIds {
        let mut homes = HostIds::from_slice(self.fleet.homes(instance));
        homes.retain(|id| host_name.is_none_or(|name| *self.host(*id).name == *name));
        homes
    }

    fn release_from(&mut self, homes: &[HostId], instance: &str) {
        for &host in homes {
            self.evictions.note_unwanted(host, instance);
            self.lose_guest(host, instance, "it was released");
        }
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
