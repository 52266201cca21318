//! Plans a resize on the host that has the instance already.

use std::sync::Arc;

use super::context::Context;
use super::{Candidate, ClusterView, Pick};
use crate::ledger::{Guest, HostId, View};
use crate::model::{InstanceSpec, LabelsRef, Refusal, Request};

impl ClusterView<'_> {
    /// Picks the instance's own host, if that passes every rule once the old size is out of the way.
    /// Returns `None` if the host is not to be tried.
    pub(super) fn pick_in_place(self, request: &Request, home: HostId) -> Option<Result<Pick, Refusal>> {
        let (id, host) = (&request.instances[0], self.ledger().host(home));
        let is_allowed =
            self.policy.settings().general.allow_resize_to_same_host && host.profile.confirms_moves;
        let guest = host
            .guest(id)
            .filter(|guest| is_allowed && !guest.is_building() && changes_flavor(request, guest))?;

        let draft = self.view.draft.without(home, guest);
        let view = ClusterView { view: View { ledger: self.ledger(), draft: &draft }, ..self };
        let (context, hosts) = (Context::new(view, request, id, &[], None), [view.host(home)]);
        let verdict =
            context.rules().flat_map(|(_, rule)| context.verdicts(rule, &hosts)).collect::<Result<(), _>>();
        Some(verdict.map(|()| context.pick(id, Candidate { host: home, weight: 0.0 }, self.choice_of(id))))
    }
}

/// Nova asks for a cold migration as a resize to the flavor that the instance has.
pub(super) fn changes_flavor(request: &Request, guest: &Guest) -> bool {
    let is_resize = request.journey.as_ref().is_some_and(|journey| journey.has_size && !journey.is_live);
    let is_renamed =
        LabelsRef::of(request.labels.as_ref()).flavor != LabelsRef::of(guest.labels.as_ref()).flavor;
    let differs = |spec: &Arc<InstanceSpec>| spec.size != request.size || spec.needs != request.needs;
    is_resize && guest.spec.as_ref().is_some_and(|spec| differs(spec) || is_renamed)
}
